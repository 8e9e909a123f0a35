"""Running a torch model over some text, to learn what each matrix's inputs are like."""

from __future__ import annotations

import operator
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from .. import _core
from .._optional import need
from .._running import watched
from .._text import to_bytes
from ..model import Model
from ..writing import assemble, save

if TYPE_CHECKING:
    from .._running import Progress
    from .._text import PathLike
    from ..results import Report


class Calibration(Model):
    """What `calibrate` collected, for the option `imatrix`."""

    def save(self, path: PathLike) -> Report:
        """Writes a GGUF, which llama-quantize reads as an importance matrix; or HK for a .hk."""
        return save(path, self, format="hk" if str(path).endswith(".hk") else "gguf")


def calibrate(
    model: Any,
    batches: Iterable[Any],
    *,
    memory: int | str = "2GB",
    sensitivity: bool = True,
    dataset: str = "",
    progress: Progress = None,
) -> Calibration:
    """Collects the second moments of each matrix's inputs, on the model's own device.

    `model` is a torch model, with or without PEFT's adapters, and is left as it was. A batch is
    token ids, or a mapping of the model's arguments, whose `attention_mask` leaves padding out.

    The moments take at most `memory` bytes: they are whole where they fit, and else in diagonal
    blocks. `sensitivity` also runs each batch backward, which doubles the time and helps `size`
    choose. `dataset` is a name for the text, which quantized files record.
    """
    need("torch", "calibrate")
    from .collecting import Batch, collect

    limit = (
        _core.parse_size(to_bytes(memory)) if isinstance(memory, str) else operator.index(memory)
    )
    if limit < 0:
        raise ValueError(f"memory cannot be negative, as {limit} is")
    ready = [Batch.of(batch, model) for batch in batches]
    if not sum(batch.tokens for batch in ready):
        raise ValueError("the batches hold no tokens")
    with watched("calibrate", None, progress, unit=" tokens") as (_, report):
        tensors, keys = collect(model, ready, limit, sensitivity, report)
    chunks = sum(batch.rows for batch in ready)
    header = {
        "general.type": "imatrix",
        "imatrix.datasets": [dataset],
        "imatrix.chunk_count": chunks,
        "imatrix.chunk_size": sum(batch.tokens for batch in ready) // chunks,
    }
    return Calibration(assemble(tensors, header | keys)._handle)
