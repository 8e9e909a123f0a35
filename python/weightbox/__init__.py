"""Open, check, decode and write model-weight files: HK, P64, GGUF and safetensors."""

from typing import TYPE_CHECKING, Any

from . import _core, operations
from ._encodings import ENCODINGS, Encoding
from ._extracting import extract_lora
from ._families import ARCHITECTURES
from .adapters.adapter import Adapter, Target
from .calibration import Calibration, calibrate
from .checking import diff, verify
from .combining import combine
from .errors import (
    ChecksumError,
    DataError,
    Error,
    FormatError,
    LineageError,
    LineageWarning,
    LossWarning,
    UnsupportedError,
)
from .lineage import Lineage
from .model import SCHEMES, Model, open
from .record import Record
from .results import (
    Diff,
    ModelStats,
    Outlier,
    Outliers,
    Profile,
    Report,
    Spectrum,
    Stats,
    TensorDiff,
    TensorReport,
    Verification,
)
from .roles import Role, role
from .tensor import Tensor, concat, quantize
from .writing import Writer, convert, save, seal, set_metadata

if TYPE_CHECKING:
    from .training import LineageCallback as LineageCallback

__version__ = _core.VERSION

__all__ = [
    "ARCHITECTURES",
    "ENCODINGS",
    "SCHEMES",
    "Adapter",
    "Calibration",
    "ChecksumError",
    "DataError",
    "Diff",
    "Encoding",
    "Error",
    "FormatError",
    "Lineage",
    "LineageError",
    "LineageWarning",
    "LossWarning",
    "Model",
    "ModelStats",
    "Outlier",
    "Outliers",
    "Profile",
    "Record",
    "Report",
    "Role",
    "Spectrum",
    "Stats",
    "Target",
    "Tensor",
    "TensorDiff",
    "TensorReport",
    "UnsupportedError",
    "Verification",
    "Writer",
    "calibrate",
    "combine",
    "concat",
    "convert",
    "diff",
    "extract_lora",
    "isa",
    "open",
    "operations",
    "quantize",
    "role",
    "save",
    "seal",
    "set_metadata",
    "verify",
]


def isa() -> str:
    """The kernels in use: "scalar", "avx2", "avx512" or "neon". WEIGHTBOX_ISA caps it."""
    return _core.isa()


def __getattr__(name: str) -> Any:
    """Gives `LineageCallback`, which needs transformers, only when it is asked for."""
    if name != "LineageCallback":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .training import LineageCallback

    return LineageCallback
