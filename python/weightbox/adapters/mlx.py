"""mlx-lm's adapters. Their factors are transposed, and their scale is not divided by the rank."""

from __future__ import annotations

import errno
import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .._configs import parse_object
from ..errors import DataError, FormatError, Hint, UnsupportedError, advise
from ..operations import Change, LowRank, Operation, Rescale
from .peft_config import CONFIG_FILE
from .placing import found_in, oriented, placed
from .source import Listed
from .targets import Base

if TYPE_CHECKING:
    from ..model import Model

FILE = "adapters.safetensors"
_GPT2_ROOT = re.compile(r"^model\.(?=h\.|wte\.|wpe\.)")
_STACK = ".switch_mlp."
_MIXTRAL_PARTS = {"gate_proj.weight": "w1", "down_proj.weight": "w2", "up_proj.weight": "w3"}


def holds(file: Model) -> bool:
    return any(name.endswith(".lora_a") for name in file)


def _scale(file: Model, config: Any) -> float:
    if isinstance(config, Mapping):
        origin, fields = "config", config
    else:
        path = Path(file.path).parent if config is None else Path(config).expanduser()
        path = path / CONFIG_FILE if path.is_dir() else path
        if config is None and not path.exists():
            problem = f"{path.parent}: it has no {CONFIG_FILE}, which holds mlx-lm's scale: pass"
            raise FileNotFoundError(errno.ENOENT, advise(problem, Hint("config")))
        origin, fields = str(path), parse_object(path.read_bytes(), str(path))
    parameters = fields.get("lora_parameters")
    scale = parameters.get("scale") if isinstance(parameters, Mapping) else None
    if isinstance(scale, bool) or not isinstance(scale, int | float) or not abs(scale) < 1e38:
        raise FormatError(f"{origin}: lora_parameters.scale must be a number, not {scale!r:.80}")
    return float(scale)


def _pair(file: Model, module: str, scale: float) -> LowRank:
    a, b = (file.get(f"{module}.lora_{side}") for side in "ab")
    if a is None or b is None:
        raise DataError(f"{file.path}: {module!r} needs both lora_a and lora_b")
    shapes = f"{list(a.shape)} and {list(b.shape)}"
    if a.ndim == b.ndim == 2:  # those of experts are not transposed
        a, b = a.transpose(), b.transpose()
    is_product = a.ndim == b.ndim and a.ndim in (2, 3) and math.prod((a.size, b.size))
    if not is_product or a.shape[:-1] != (*b.shape[:-2], b.shape[-1]):
        raise DataError(
            f"{file.path}: the factors of {module!r} have the shapes {shapes}, which make no "
            "product"
        )
    return LowRank(f"{module}.weight", a, b, scale)


def read(file: Model, config: Any) -> Mlx:
    for name in file:
        if not name.endswith((".lora_a", ".lora_b", ".m")):
            raise UnsupportedError(
                f"{file.path}: {name!r} is no key of mlx-lm's LoRA or DoRA, and would not be "
                "applied: fuse it with mlx_lm.fuse"
            )
    scale = _scale(file, config)
    steps: list[Operation] = []
    for module in dict.fromkeys(name.rpartition(".")[0] for name in file):
        steps.append(_pair(file, module, scale))
        if f"{module}.m" in file:
            steps.append(Rescale(f"{module}.weight", file[f"{module}.m"]))
    return Mlx(file.path, "mlx", steps)


def _with_experts_apart(step: Operation) -> Iterator[Operation]:
    """mlx-lm stacks each matrix of the experts as it loads them."""
    block, is_stack, part = step.target.partition(_STACK)
    if not is_stack or not isinstance(step, LowRank) or step.a.ndim != 3:
        yield step
        return
    if block.endswith("block_sparse_moe") and part in _MIXTRAL_PARTS:
        part = f"{_MIXTRAL_PARTS[part]}.weight"
    for expert, pair in enumerate(zip(step.a.numpy(), step.b.numpy(), strict=True)):
        yield LowRank(f"{block}.experts.{expert}.{part}", *pair, step.scale)


@dataclass(frozen=True)
class Mlx(Listed):
    def change(self, parent: Model, transpose: bool | None) -> Change:
        steps = self.operations
        if not any(_STACK in name for name in parent):
            steps = [part for step in steps for part in _with_experts_apart(step)]
        steps = [replace(step, target=_GPT2_ROOT.sub("", step.target)) for step in steps]
        base = Base(parent, [step.target for step in steps])
        steps = oriented(base, found_in(self.origin, base, steps), transpose)
        return placed(self.origin, base, steps)
