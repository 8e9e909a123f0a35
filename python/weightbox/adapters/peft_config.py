"""PEFT's adapter_config.json: reading it, checking it, and the scale that it gives a module."""

from __future__ import annotations

import json
import math
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from enum import Enum
from functools import cached_property
from pathlib import Path
from typing import Any

from .._configs import parse_object
from ..errors import Advice, FormatError, Hint, UnsupportedError, advise
from .patterns import Patterns

CONFIG_FILE = "adapter_config.json"
APPEND_DELTA = Hint("append_delta", is_call=True)
MERGE_IN_PEFT = advise(
    "merge it with PEFT's merge_and_unload(), and append that model with", APPEND_DELTA
)
_DEEPEST = 32

_KEEP_THE_BASE = ("gaussian", "eva", "orthogonal", "mica", "nora")
_CONVERT = advise(
    "save it with save_pretrained(..., path_initial_model_for_weight_conversion=...), "
    f"which makes it a plain LoRA, or {MERGE_IN_PEFT.lead}",
    APPEND_DELTA,
)
_CHANGE_THE_BASE = {
    "pissa": ("PiSSA", _CONVERT),
    "olora": ("OLoRA", _CONVERT),
    "corda": ("CorDA", _CONVERT),
    "astra": ("Astra", _CONVERT),
    "lora_ga": ("LoRA-GA", _CONVERT),
    "loftq": ("LoftQ", MERGE_IN_PEFT),
}
_NO_MERGE = advise("keep it as opaque bytes with", Hint("append_record", is_call=True))
_OTHER_FORMULAS = {
    "alora_invocation_tokens": ("aLoRA, which acts only after certain tokens", _NO_MERGE),
    "arrow_config": ("Arrow, which picks adapters for each token", _NO_MERGE),
    "use_qalora": ("QA-LoRA, which pools its inputs", _NO_MERGE),
    "layer_replication": ("layer replication, whose layers share their weights", _NO_MERGE),
    "use_bdlora": ("BD-LoRA, whose factors are block-diagonal", MERGE_IN_PEFT),
    "kasa_config": ("KaSA, which truncates the base", MERGE_IN_PEFT),
    "velora_config": ("VeLoRA, whose keys include a state for training", MERGE_IN_PEFT),
    "monteclora_config": ("MonteCLoRA, which samples its factors", MERGE_IN_PEFT),
}


def _is_rank(value: object) -> bool:
    return type(value) is int and value > 0


def _is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e38


def _is_names(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_rows(value: object) -> bool:
    return isinstance(value, list) and all(type(item) is int and item >= 0 for item in value)


def _map_of(check: Callable[[object], bool]) -> Callable[[object], bool]:
    return lambda value: isinstance(value, dict) and all(map(check, value.values()))


_FLAG = ("true or false", lambda value: isinstance(value, bool))
_TEXT = ("a string", lambda value: isinstance(value, str))
_FIELDS: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "peft_type": _TEXT,
    "peft_version": _TEXT,
    "task_type": _TEXT,
    "bias": _TEXT,
    "r": ("a positive integer", _is_rank),
    "lora_alpha": ("a finite number", _is_number),
    "use_rslora": _FLAG,
    "use_dora": _FLAG,
    "lora_bias": _FLAG,
    "fan_in_fan_out": _FLAG,
    "ensure_weight_tying": _FLAG,
    "init_lora_weights": ("true, false or a string", lambda value: isinstance(value, bool | str)),
    "rank_pattern": ("a map from patterns to positive integers", _map_of(_is_rank)),
    "alpha_pattern": ("a map from patterns to finite numbers", _map_of(_is_number)),
    "modules_to_save": ("a list of names", _is_names),
    "target_parameters": ("a list of names", _is_names),
    "trainable_token_indices": (
        "a list of token ids, or a map from modules to such lists",
        lambda value: _is_rows(value) or _map_of(_is_rows)(value),
    ),
}


def _plain(value: object) -> object:
    """JSON for what a LoraConfig holds beyond JSON's own types."""
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"config: a value of type {type(value).__name__} cannot be stored as JSON")


def unsupported(problem: str, way_out: Advice) -> UnsupportedError:
    return UnsupportedError(advise(f"{problem}: {way_out.lead}", way_out.hint))


def _faults(value: object, path: tuple[object, ...] = ()) -> Iterator[str]:
    """What Python's JSON allows and a record's does not, each with the key that has it."""
    key = ".".join(map(str, path[:3]))
    if len(path) > _DEEPEST:
        yield f"{key!r} is nested more than {_DEEPEST} deep"
    elif isinstance(value, float) and not math.isfinite(value):
        yield f"{key!r} must be a finite number, not {json.dumps(value)}"
    elif isinstance(value, str) and re.search("[\ud800-\udfff]", value):
        yield f"{key!r} holds half of a UTF-16 pair, which is no character"
    elif isinstance(value, dict | list):
        for inner, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _faults(inner, (*path, inner))
            yield from _faults(item, (*path, inner))


def _endings(text: str) -> Iterator[str]:
    return (text[start:] for start in range(len(text) + 1))


def _with_exceptions(values: dict[str, Any], usual: int | None) -> tuple[Any, dict[str, Any]]:
    """`usual` or else the commonest value, and patterns for the modules that have another."""
    usual = usual or Counter(values.values()).most_common(1)[0][0]
    return usual, {f"^{re.escape(name)}": values[name] for name in values if values[name] != usual}


def ranks_and_scales(
    ranks: dict[str, int], scales: dict[str, float], usual: int | None = None
) -> dict[str, Any]:
    """The fields that give each module its rank and its scale, without rsLoRA.

    `usual` is what r and lora_alpha must be.
    """
    products = {module: float(scales[module]) * rank for module, rank in ranks.items()}
    alphas = {module: int(a) if a.is_integer() else a for module, a in products.items()}
    fields = {}
    fields["r"], fields["rank_pattern"] = _with_exceptions(ranks, usual)
    fields["lora_alpha"], fields["alpha_pattern"] = _with_exceptions(alphas, usual)
    return fields


class Config:
    """The settings of a LoRA that can be merged. Any other is refused here, by name."""

    def __init__(self, fields: dict[str, Any], origin: str) -> None:
        self.fields, self.origin = fields, origin
        self._check_method()
        self._check_types()
        self._ranks = self._index("rank_pattern")
        self._alphas = self._index("alpha_pattern")
        self._check_variant()

    @classmethod
    def of(cls, source: Any) -> Config:
        """From a mapping, a LoraConfig, or the path of the file or of its folder."""
        if isinstance(source, str | os.PathLike):
            path = Path(source).expanduser()
            path = path / CONFIG_FILE if path.is_dir() else path
            fields = parse_object(path.read_bytes(), str(path))
            if not fields.keys() & {"peft_type", "r", "lora_alpha"}:
                raise FormatError(f"{path}: it has no peft_type, so it is not PEFT's config")
            return cls(fields, str(path))
        given = source.to_dict() if hasattr(source, "peft_type") else source
        if not isinstance(given, Mapping):
            raise TypeError(
                f"config must be a mapping, a LoraConfig or a path, not {type(source).__name__}"
            )
        return cls(json.loads(json.dumps(dict(given), default=_plain)), "config")

    def get(self, field: str, default: Any = None) -> Any:
        value = self.fields.get(field)
        return default if value is None else value

    def _check_method(self) -> None:
        method = self.get("peft_type", "LORA")
        if isinstance(method, str) and method.upper() != "LORA":
            raise unsupported(
                f"{self.origin}: peft_type is {method!r}, and only LoRA can be appended as an "
                "adapter",
                advise(f"keep it as an opaque record, or {MERGE_IN_PEFT.lead}", APPEND_DELTA),
            )

    def _check_types(self) -> None:
        for field, (wanted, fits) in _FIELDS.items():
            value = self.fields.get(field)
            needed = field in ("r", "lora_alpha") and field in self.fields
            if (value is not None or needed) and not fits(value):
                raise FormatError(
                    f"{self.origin}: {field} must be {wanted}, not {json.dumps(value):.80}"
                )
        if fault := next(_faults(self.fields), None):
            raise FormatError(f"{self.origin}: {fault}")

    def _index(self, field: str) -> Patterns:
        patterns = Patterns()
        for text, value in self.get(field, {}).items():
            try:
                patterns.add(text, value)
            except (re.error, OverflowError, RecursionError) as error:
                raise FormatError(
                    f"{self.origin}: {text!r} in {field} is no regular expression: {error}"
                ) from None
        return patterns

    def _check_variant(self) -> None:
        for field, (variant, way_out) in _OTHER_FORMULAS.items():
            if self.get(field):
                raise unsupported(f"{self.origin}: {field} selects {variant}", way_out)
        start = self.get("init_lora_weights", True)
        if isinstance(start, bool) or start.lower() in _KEEP_THE_BASE:
            return
        variant, way_out = _CHANGE_THE_BASE.get(
            start.lower().partition("_niter_")[0], ("an unknown start", MERGE_IN_PEFT)
        )
        raise unsupported(
            f"{self.origin}: init_lora_weights is {start!r} ({variant}), so its factors may belong "
            "to a base that PEFT altered",
            way_out,
        )

    def alphas(self, module: str) -> list[float]:
        """The values of the patterns that match a module. PEFT takes the first."""
        return self._alphas.values(module)

    def rank(self, module: str) -> int:
        return int([*self._ranks.values(module), self.get("r", 8)][0])

    def _divisor(self, module: str) -> float:
        return math.sqrt(self.rank(module)) if self.get("use_rslora") else self.rank(module)

    def scale(self, module: str) -> float:
        alpha = [*self.alphas(module), self.get("lora_alpha", 8)][0]
        return float(alpha) / self._divisor(module)

    def with_scales(self, scales: Mapping[str, float]) -> Config:
        """The same, but each module whose scale is another gets a pattern of its own."""
        own = {
            f"^{re.escape(module)}": float(scale) * self._divisor(module)
            for module, scale in scales.items()
            if not math.isclose(scale, self.scale(module), rel_tol=1e-12)
        }
        patterns = own | self.get("alpha_pattern", {}) | own
        return Config(self.fields | {"alpha_pattern": patterns}, self.origin) if own else self

    @cached_property
    def _saved_modules(self) -> set[str]:
        return set(self.get("modules_to_save", ()))

    def saves(self, tensor: str) -> bool:
        """Whether a tensor lies in a module that PEFT copied, to train the copy whole."""
        modules = (tensor[: dot.start()] for dot in re.finditer(r"\.", tensor))
        saved = self._saved_modules
        return bool(saved) and any(not saved.isdisjoint(_endings(module)) for module in modules)

    @cached_property
    def _parameters_by_module(self) -> dict[str, set[str]]:
        parameters = defaultdict(set)
        for target in self.get("target_parameters", ()):
            module, _, parameter = target.rpartition(".")
            parameters[module].add(parameter)
        return parameters

    def parameters(self, module: str) -> set[str]:
        """The names that target_parameters gives to a module, which need not have them all."""
        parts = module.split(".")
        endings = (".".join(parts[start:]) for start in range(len(parts) + 1))
        return {name for ending in endings for name in self._parameters_by_module.get(ending, ())}

    def token_rows(self, module: str) -> list[int] | None:
        """The ids of a module's trainable tokens."""
        rows: list[int] | dict[str, list[int]] | None = self.get("trainable_token_indices")
        if isinstance(rows, dict):
            return next((rows[name] for name in rows if module.endswith(name)), None)
        return rows

    @property
    def version(self) -> tuple[int, ...]:
        """The PEFT release that saved it. Those before 0.18 did not say, and give ()."""
        release = re.match(r"(\d{1,9})\.(\d{1,9})\.(\d{1,9})", self.get("peft_version", ""))
        return tuple(map(int, release.groups())) if release else ()
