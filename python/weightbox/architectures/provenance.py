"""What a GGUF made from a folder keeps, under `hf.` keys, to give that folder's tensors back."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass, field
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np

from .. import _core
from .._encodings import ENCODINGS, numpy_dtype
from .._running import quiet
from ..errors import FormatError
from ..tensor import Tensor, as_tensor
from .fields import Fields

if TYPE_CHECKING:
    from ..model import Model
    from .table import Architecture

PREFIX = "hf."
KEY = f"{PREFIX}tensors"
FILE_KEYS = {name: f"{PREFIX}{name}" for name in ("config.json", "generation_config.json")}

_MOST_BYTES, _LARGEST_MASK = 4096, 8192


@lru_cache(maxsize=1)
def _causal_mask(encoding: str, side: int) -> _core.Tensor:
    dtype = numpy_dtype(str(ENCODINGS[encoding].dtype))
    return as_tensor(np.tri(side, dtype=bool).astype(dtype).reshape(1, 1, side, side))


def _is_mask_form(encoding: str, shape: tuple[int, ...]) -> bool:
    square = len(shape) == 4 and shape == (1, 1, shape[3], shape[3])
    return square and shape[3] <= _LARGEST_MASK and ENCODINGS[encoding].dtype is not None


@dataclass
class Provenance:
    """How the folder's tensors differed from the GGUF's, besides what the table says."""

    rootless: bool = False
    """Whether the names lacked the leading "model." or "transformer."."""
    widened: dict[str, str] = field(default_factory=dict)
    """The encoding that each tensor had before it became f32, by GGUF name."""
    buffers: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The constants that llama.cpp would reject. Those without `data` are causal masks."""

    def remember(self, tensor: Tensor) -> bool:
        """Keeps a buffer, if it is small or can be computed again."""
        entry = {"encoding": tensor.encoding, "shape": tensor.shape}
        if tensor.nbytes <= _MOST_BYTES and tensor.layout == "row_major":
            entry["data"] = tensor.raw.tobytes().hex()
        elif not _is_mask_form(tensor.encoding, tensor.shape) or not same_values(
            tensor, _causal_mask(tensor.encoding, tensor.shape[3])
        ):
            return False
        self.buffers[tensor.name] = entry
        return True

    def metadata(self) -> dict[str, str]:
        _causal_mask.cache_clear()
        return {KEY: json.dumps(asdict(self), separators=(",", ":"))}

    @classmethod
    def of(cls, model: Model) -> Provenance:
        """Empty for a GGUF from elsewhere."""
        stored = Fields(model.metadata, model.path).document(KEY)
        widened, buffers = stored.part("widened"), stored.part("buffers")
        return cls(
            stored.get("rootless", bool, False),
            {name: widened.get(name, str) for name in widened.values},
            {name: buffers.get(name, dict) for name in buffers.values},
        )

    def narrow(self, name: str, tensor: _core.Tensor) -> _core.Tensor:
        """A widened tensor as it was, unless it has since taken values that need f32."""
        encoding = self.widened.get(name)
        if tensor.encoding != "f32" or encoding not in ("f16", "bf16"):
            return tensor
        narrow = as_tensor(Tensor(tensor).dequantize(encoding))
        return narrow if same_values(tensor, narrow) else tensor

    def restore(self, architecture: Architecture, where: str) -> dict[str, _core.Tensor]:
        """The buffers."""
        tensors = {}
        for name, values in self.buffers.items():
            entry = Fields(values, f"{where}: {KEY}: {name!r}")
            encoding, shape = entry.get("encoding", str), tuple(entry.array("shape", int))
            try:
                if not architecture.is_buffer(name):
                    raise ValueError("it is not a buffer")
                if "data" not in entry and _is_mask_form(encoding, shape):
                    tensors[name] = _causal_mask(encoding, shape[3])
                else:
                    data = bytes.fromhex(entry.get("data", str))
                    tensors[name] = Tensor.from_bytes(data, encoding, shape)
            except (ValueError, KeyError, OverflowError) as error:
                raise FormatError(f"{entry.where} is damaged ({error}): remove the key") from None
        _causal_mask.cache_clear()
        return tensors


def same_values(a: _core.Tensor, b: _core.Tensor) -> bool:
    return _core.tensor_diff(a, b, quiet())[0] == "equal"
