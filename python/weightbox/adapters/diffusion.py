"""The LoRA files of kohya's scripts, diffusers and ComfyUI, which differ only in their spelling."""

from __future__ import annotations

import errno
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from .._configs import parse_object
from ..errors import DataError, FormatError, Hint, MissingNameError, UnsupportedError, advise
from ..operations import Add, Change, LowRank, Operation, Replace, Rescale
from .peft_config import CONFIG_FILE, Config
from .placing import oriented, placed
from .source import Listed
from .targets import Base

if TYPE_CHECKING:
    from ..model import Model
    from ..tensor import Tensor

FILES = ("pytorch_lora_weights.safetensors", "pytorch_lora_weights.bin")
_SETTINGS = "lora_adapter_metadata"

_PEFT_ENDINGS = {
    ".lora_A.weight": "a",
    ".lora_B.weight": "b",
    ".lora_A.default.weight": "a",
    ".lora_B.default.weight": "b",
    ".lora_B.bias": "bias",
    ".lora_magnitude_vector": "magnitude",
    ".lora_magnitude_vector.weight": "magnitude",
}
_OWN_PAIRS = {
    f"{lead}{side}.weight": part
    for lead in (".lora_", ".lora.", "_lora.", ".lora_linear_layer.")
    for side, part in (("down", "a"), ("up", "b"))
}
_ENDINGS = (
    _PEFT_ENDINGS
    | _OWN_PAIRS
    | {".alpha": "alpha", ".diff": "diff", ".diff_b": "diff_b", ".set_weight": "set_weight"}
)
_Parts: TypeAlias = "dict[str, Tensor]"


class _Component(NamedTuple):
    """One of the networks of a pipeline."""

    leads: tuple[str, ...]
    """What an adapter's keys start with."""
    roots: tuple[str, ...]
    """What its tensors start with in a checkpoint of the whole pipeline."""


COMPONENTS = {
    "unet": _Component(
        ("lora_unet_", "lora_transformer_", "unet.", "transformer.", "diffusion_model."),
        ("model.diffusion_model.", "diffusion_model."),
    ),
    "text_encoder": _Component(
        ("lora_te_", "lora_te1_", "text_encoder.", "text_encoders.clip_l.transformer."),
        (
            "cond_stage_model.transformer.",
            "conditioner.embedders.0.transformer.",
            "text_encoders.clip_l.transformer.",
        ),
    ),
    "text_encoder_2": _Component(
        ("lora_te2_", "text_encoder_2.", "text_encoders.clip_g.transformer."),
        ("text_encoders.clip_g.transformer.",),
    ),
    "text_encoder_3": _Component(
        ("lora_te3_", "text_encoder_3.", "text_encoders.t5xxl.transformer."),
        ("text_encoders.t5xxl.transformer.",),
    ),
}
_LEADS = {lead: name for name, component in COMPONENTS.items() for lead in component.leads}
_KOHYA = tuple(lead for lead in _LEADS if lead.startswith("lora_"))
_COMFYUI = ("diffusion_model.", "text_encoders.")


def _lead(name: str) -> str:
    return next((lead for lead in _LEADS if name.startswith(lead)), "")


def marks(name: str) -> bool:
    """Whether only an adapter of this kind, and neither PEFT's nor a model, has such a key."""
    is_difference = name.startswith(_COMFYUI) and name.endswith((".diff", ".diff_b"))
    return is_difference or name.startswith(_KOHYA) or name.endswith(tuple(_OWN_PAIRS))


def holds(file: Model) -> bool:
    """Whether it is such an adapter. Keys that PEFT could have written need another sign."""
    factors = [name for name in file if name.endswith(tuple(_PEFT_ENDINGS))]
    has_sign = _SETTINGS in file.metadata or all(map(_lead, factors))
    return any(map(marks, file)) or (bool(factors) and has_sign)


# Reading


def _modules(file: Model) -> dict[str, _Parts]:
    modules: dict[str, _Parts] = defaultdict(dict)
    for name, tensor in file.items():
        ending = next((ending for ending in _ENDINGS if name.endswith(ending)), None)
        if ending is None:
            raise UnsupportedError(
                f"{file.path}: {name!r} is no key of a plain LoRA, and would not be applied: "
                "merge the adapter with the program that made it"
            )
        parts = modules[name.removesuffix(ending)]
        if parts.setdefault(_ENDINGS[ending], tensor) is not tensor:
            raise DataError(f"{file.path}: {name!r} repeats another key: keep one of them")
    return modules


def _configs(file: Model) -> dict[str, Config]:
    """PEFT's settings, which diffusers keeps in the header, by the start of their keys."""
    text = file.metadata.get(_SETTINGS, "{}")
    origin = f"{file.path}: {_SETTINGS}"
    fields: dict[str, dict[str, object]] = defaultdict(dict)
    for key, value in parse_object(str(text).encode(), origin).items():
        component, dot, field = key.rpartition(".")
        fields[component + dot][field] = value
    return {lead: Config(own, origin) for lead, own in fields.items()}


def _scale(origin: str, module: str, parts: _Parts, configs: dict[str, Config]) -> float:
    rank = len(parts["a"])
    if (alpha := parts.get("alpha")) is not None:
        if alpha.size != 1 or not math.isfinite(value := float(alpha.numpy().item())):
            raise FormatError(f"{origin}: '{module}.alpha' must be one finite number")
        return value / rank if value else 1.0
    lead = max((lead for lead in configs if module.startswith(lead)), key=len, default=None)
    if lead is None:
        return 1.0
    path = module.removeprefix(lead)
    if configs[lead].rank(path) != rank:
        raise DataError(
            f"{origin}: the factors of {module!r} have the rank {rank}, but its {_SETTINGS} "
            f"says {configs[lead].rank(path)}"
        )
    return configs[lead].scale(path)


def _pair(origin: str, module: str, parts: _Parts, configs: dict[str, Config]) -> LowRank:
    """A convolution's kernel is flattened, as the arithmetic sees it."""
    a, b = parts.get("a"), parts.get("b")
    if a is None or b is None:
        raise DataError(f"{origin}: {module!r} needs both of its factors, down and up")
    if min(a.ndim, b.ndim) < 2 or not a.size * b.size or len(a) != math.prod(b.shape[1:]):
        raise DataError(
            f"{origin}: the factors of {module!r} have the shapes {list(a.shape)} and "
            f"{list(b.shape)}, which make no product"
        )
    a, b = (factor.reshape((len(factor), -1)) for factor in (a, b))
    return LowRank(f"{module}.weight", a, b, _scale(origin, module, parts, configs))


def _steps(origin: str, module: str, parts: _Parts, configs: dict[str, Config]) -> list[Operation]:
    weight, bias = f"{module}.weight", f"{module}.bias"
    steps: list[Operation] = []
    if "set_weight" in parts:
        steps.append(Replace(weight, parts["set_weight"]))
    steps += [Add(n, parts[p]) for n, p in ((weight, "diff"), (bias, "diff_b")) if p in parts]
    if parts.keys() - {"set_weight", "diff", "diff_b"}:
        steps.append(pair := _pair(origin, module, parts, configs))
        if "magnitude" in parts:
            steps.append(Rescale(weight, parts["magnitude"]))
        if "bias" in parts:
            steps.append(Add(bias, parts["bias"], pair.scale))
    return steps


def read(file: Model, component: str | None) -> Diffusion:
    """With `component`, only the keys of that network."""
    modules, configs = _modules(file), _configs(file)
    if component is not None:
        held = {_LEADS.get(_lead(module), "") for module in modules}
        modules = {m: parts for m, parts in modules.items() if _LEADS.get(_lead(m)) == component}
        if not modules:
            names = ", ".join(sorted(held - {""})) or "none"
            raise ValueError(f"{file.path}: it has no component {component!r}: it has {names}")
    steps = [step for item in modules.items() for step in _steps(file.path, *item, configs)]
    if any(module.startswith(_KOHYA) for module in modules):
        kind = "kohya"
    else:
        kind = "comfyui" if any(m.startswith(_COMFYUI) for m in modules) else "diffusers"
    needs_config = not configs and all(name.endswith(tuple(_PEFT_ENDINGS)) for name in file)
    return Diffusion(file.path, kind, steps, needs_config and kind == "diffusers")


# Placing


class _Names:
    """A base's tensors by an adapter's names. kohya's have underscores for their dots."""

    def __init__(self, origin: str, base: Base) -> None:
        self._origin, self._base = origin, base
        self._by_flat: dict[str, list[str]] = defaultdict(list)
        for name in base.model:
            self._by_flat[name.replace(".", "_")].append(name)

    def find(self, name: str) -> str | None:
        lead = _lead(name)
        # The first LoRAs of diffusers lay in an attention's processor.
        path = name.removeprefix(lead).replace(".processor.to_out.", ".to_out.0.")
        path = path.replace(".processor.", ".")
        roots = (*COMPONENTS[_LEADS[lead]].roots, lead, "") if lead else ("",)
        # transformers has dropped "text_model." from CLIP's names.
        bare = path.removeprefix("text_model.").removeprefix("text_model_")
        for wanted in (*(root + path for root in roots), bare, f"text_model.{path}"):
            if wanted in self._base.model:
                return wanted
            found = self._by_flat.get(wanted.replace(".", "_"), []) if lead in _KOHYA else []
            if len(found) > 1:
                raise DataError(f"{self._origin}: {name!r} may mean {' or '.join(found)}")
            if found:
                return found[0]
        return None


@dataclass(frozen=True)
class Diffusion(Listed):
    may_be_peft: bool
    """Whether it could as well be PEFT's state dict, whose scale is in a config."""

    def _refuse(self, base: Base, name: str, found: dict[str, str | None]) -> Exception:
        problem = f"{self.origin}: {name!r} matches no tensor of {base.model.path}"
        parts = {own: _LEADS.get(_lead(own)) for own in found}
        fitting = set(parts.values()) - {parts[own] for own in found if found[own] is None}
        if component := min(filter(None, fitting), default=None):
            lead = f"{problem}: to leave out all but one network, give the adapter"
            return MissingNameError(advise(lead, Hint("component", component)))
        return MissingNameError(
            f"{problem}: check that this is the model that it was trained on, with the names of "
            "the same program"
        )

    def _check_origin(self, base: Base) -> None:
        """In a model of transformers, "transformer." starts a path and names no component."""
        is_of_transformers = "model_type" in base.config or base.has_gguf_names
        leads = {_lead(step.target) for step in self.operations}
        if self.may_be_peft and is_of_transformers and "transformer." in leads:
            problem = f"{self.origin}: it has no {CONFIG_FILE}, which holds its scale: pass"
            raise FileNotFoundError(errno.ENOENT, advise(problem, Hint("config")))

    def change(self, parent: Model, transpose: bool | None) -> Change:
        base = Base(parent, [step.target for step in self.operations])
        self._check_origin(base)
        names = _Names(self.origin, base)
        found = {step.target: names.find(step.target) for step in self.operations}
        for name in (name for name in found if found[name] is None):
            raise self._refuse(base, name, found)
        steps = [replace(step, target=found[step.target] or "") for step in self.operations]
        return placed(self.origin, base, oriented(base, steps, transpose))
