"""Open, check, decode and write model-weight files: HK, P64, GGUF and safetensors."""

from . import _core
from ._encodings import ENCODINGS, Encoding
from .checking import diff, verify
from .errors import ChecksumError, Error, FormatError, LineageError, LossWarning, UnsupportedError
from .model import Model, open
from .results import Diff, Report, Stats, TensorDiff, TensorReport, Verification
from .tensor import Tensor, quantize
from .writing import Writer, convert, save, seal, set_metadata

__version__ = _core.VERSION

__all__ = [
    "ENCODINGS",
    "ChecksumError",
    "Diff",
    "Encoding",
    "Error",
    "FormatError",
    "LineageError",
    "LossWarning",
    "Model",
    "Report",
    "Stats",
    "Tensor",
    "TensorDiff",
    "TensorReport",
    "UnsupportedError",
    "Verification",
    "Writer",
    "convert",
    "diff",
    "isa",
    "open",
    "quantize",
    "save",
    "seal",
    "set_metadata",
    "verify",
]


def isa() -> str:
    """The kernels in use: "scalar", "avx2", "avx512" or "neon". WEIGHTBOX_ISA caps it."""
    return _core.isa()
