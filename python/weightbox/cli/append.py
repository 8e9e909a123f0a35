"""append: telling what a source is by what it holds, and adding it to a history."""

from __future__ import annotations

import argparse
import math
import re
from pathlib import Path
from typing import Any

from ..adapters import diffusion
from ..adapters.adapter import Adapter
from ..adapters.peft_config import CONFIG_FILE
from ..adapters.peft_source import WEIGHTS_FILE
from ..adapters.reading import is_adapter, is_adapter_path
from ..adapters.weights import left_out
from ..display.figures import counted
from ..errors import Error, warn
from ..lineage import Lineage
from ..model import open
from ..record import Record
from . import files
from .command import (
    Arguments,
    Command,
    Outcome,
    Parser,
    UsageError,
    add_component,
    add_history,
    add_threads,
    ref,
)
from .history import appended
from .messages import flag_of

_KINDS = ("lora_adapter", "delta_patch", "new_layer", "code_eval", "kv_cache_sink", "topology_head")
_FIRST_FACTOR = re.compile(r"(?:^|\.)lora_(?:embedding_)?A(?:\.|$)")

# What a source can be, and the options that apply only to it.
_ADAPTER, _WEIGHTS, _BYTES = "an adapter", "a model's weights", "opaque bytes"
_OWN_OPTIONS = {
    _ADAPTER: ("alpha", "component", "config", "transpose"),
    _WEIGHTS: ("no_compress",),
    _BYTES: ("target",),
}


def _metric(word: str) -> tuple[str, float]:
    name, _, number = word.rpartition("=")
    try:
        if name:
            return name, float(number)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"expected a name and a number, as in loss=0.5, not '{word}'")


def _configure(parser: Parser) -> None:
    add_history(parser)
    add = parser.add_argument
    help = "an adapter's file or folder, or a fine-tuned model in any format"
    add("source", metavar="SOURCE", help=help)
    help = "the generation that it applies on (default: base for an adapter, head for a model)"
    add("--on", type=ref, metavar="REF", help=help)
    add("--name", metavar="N", help="a name to find it by")
    add("--run", metavar="LABEL", help="the training run that it belongs to")
    help = "a number to keep with it, such as loss=0.5; may be repeated"
    add("--metric", type=_metric, action="append", default=[], metavar="K=V", help=help)

    add = parser.add_mutually_exclusive_group().add_argument
    add("--delta", action="store_true", help="take SOURCE as the whole model, whatever it holds")
    add("--partial", action="store_true", help="take it as some tensors, and keep the others")
    help = f"take it as opaque bytes, in a record of this kind: {', '.join(_KINDS)}"
    add("--record", choices=_KINDS, metavar="KIND", help=help)

    add = parser.add_mutually_exclusive_group().add_argument
    help = f"for an adapter without an {CONFIG_FILE}: its scale is ALPHA over its rank"
    add("--alpha", type=float, help=help)
    add("--config", metavar="PATH", help=f"an adapter's {CONFIG_FILE}, if it is elsewhere")

    add = parser.add_argument
    help = "whether an adapter's targets are stored [in, out], where the model does not tell"
    add("--transpose", action=argparse.BooleanOptionalAction, help=help)
    add_component(parser)
    help = "store a model's changed tensors as they are, which needs no libzstd"
    add("--no-compress", action="store_true", default=None, help=help)
    add("--target", metavar="TEXT", help="what an opaque record is about")
    add_threads(parser)


def holds_adapter(source: str) -> bool:
    path = Path(source)
    has_model = any(path.glob("model*.safetensors*")) or any(path.glob("pytorch_model*.bin"))
    if not is_adapter_path(path):
        is_named = not has_model and any(path.glob(f"*/{CONFIG_FILE}"))
        return is_named or is_adapter(open(source))
    if has_model:
        raise Error(
            f"{path}: it holds both an adapter and a model: name the adapter's own file, or pass "
            "--delta for the model"
        )
    return True


def _source_kind(arguments: Arguments) -> str:
    if arguments.record:
        return _BYTES
    if arguments.delta or arguments.partial:
        return _WEIGHTS
    return _ADAPTER if holds_adapter(arguments.source) else _WEIGHTS


def _refuse_other_options(arguments: Arguments, kind: str) -> None:
    for other, names in _OWN_OPTIONS.items():
        for name in names:
            if other != kind and getattr(arguments, name) is not None:
                flag = flag_of(name)
                raise UsageError(f"{flag} is for {other}, but {arguments.source} is {kind}")
    if kind == _BYTES and arguments.on is not None:
        raise UsageError("--on does not go with --record: opaque bytes apply on nothing")
    if kind == _BYTES and arguments.run is not None:
        raise UsageError("--run does not go with --record: opaque bytes have no place for it")


def _config_from_alpha(source: Path, alpha: float) -> dict[str, Any]:
    """What PEFT would have saved beside a plain LoRA."""
    if not math.isfinite(alpha):
        raise UsageError(f"--alpha must be finite, not {alpha}")
    beside = source if source.is_dir() else source.parent
    weights = source / WEIGHTS_FILE if source.is_dir() else source
    model = None if (beside / CONFIG_FILE).exists() else open(weights)
    if model is None or model.format == "gguf" or any(map(diffusion.marks, model)):
        raise UsageError(f"{source} has its own alpha: leave --alpha out")
    ranks = {t.shape[0] for name, t in model.items() if t.ndim and _FIRST_FACTOR.search(name)}
    if len(ranks) != 1 or any("lora_magnitude_vector" in name for name in model):
        raise Error(f"{source}: it is not a plain LoRA of one rank: pass its --config")
    return {"peft_type": "LORA", "r": ranks.pop(), "lora_alpha": alpha}


def _append_adapter(lineage: Lineage, arguments: Arguments, common: dict[str, Any]) -> Record:
    config = arguments.config
    if arguments.alpha is not None:
        config = _config_from_alpha(Path(arguments.source), arguments.alpha)
    source = arguments.source
    if arguments.component is not None:
        source, config = Adapter(source, component=arguments.component, config=config), None
    return lineage.append_lora(
        source, config=config, on=arguments.on, transpose=arguments.transpose, **common
    )


def _removed(lineage: Lineage, arguments: Arguments) -> list[str]:
    """The parent's tensors that a whole model lacks. One that lacks them all is no fine-tune."""
    model = open(arguments.source)
    parent = lineage.checkout("head" if arguments.on is None else arguments.on)
    if model.unpack() is model:
        parent = parent.unpack()
    missing = left_out(model, parent)
    if missing and len(missing) == len(parent) and not arguments.delta:
        raise Error(
            f"{arguments.source}: it is no adapter, and has none of the model's tensors (such as "
            f"'{missing[0]}'): convert it to the same names, or pass --delta to replace them all, "
            "or --partial to add to them"
        )
    return missing


def _append_weights(lineage: Lineage, arguments: Arguments, common: dict[str, Any]) -> Record:
    missing = [] if arguments.partial else _removed(lineage, arguments)
    record = lineage.append_delta(
        arguments.source,
        on=arguments.on,
        compress=not arguments.no_compress,
        whole=not arguments.partial,
        threads=arguments.threads,
        **common,
    )
    if missing:
        warn(
            f"generation {record.generation} removes {counted(len(missing), 'tensor')} that "
            f"{arguments.source} lacks, such as '{missing[0]}': --partial would keep them",
            UserWarning,
        )
    return record


def _append(arguments: Arguments) -> Outcome:
    metrics = dict(arguments.metric)
    if len(metrics) < len(arguments.metric):
        raise UsageError("--metric gives one name twice")
    if not arguments.source:  # an unset shell variable, which Path takes for this folder
        raise UsageError("SOURCE is empty")
    lineage = Lineage(arguments.file)
    kind = _source_kind(arguments)
    _refuse_other_options(arguments, kind)
    common: dict[str, Any] = {"name": arguments.name or "", "metrics": metrics}
    if kind == _BYTES:
        data, target = files.read(arguments.source), arguments.target or ""
        record = lineage.append_record(arguments.record, data, target=target, **common)
    else:
        append = _append_adapter if kind == _ADAPTER else _append_weights
        record = append(lineage, arguments, common | {"run": arguments.run})
    return appended(record)


COMMANDS = (
    Command(
        "append",
        "FILE SOURCE",
        "add an adapter or a fine-tune to a history",
        "Adds one generation to an HK file's history, durably or not at all, and makes it head. An "
        "adapter of PEFT, llama.cpp, kohya, diffusers, ComfyUI or mlx-lm is known by its files or "
        "keys. Anything else is the whole model, and is stored as an exact, compressed delta.",
        (
            "model.hk checkpoint-500/ --name step-500 --metric loss=1.92",
            "model.hk second-stage/ --on head",
            "model.hk full-finetune/ --name sft",
            "model.hk results.json --record code_eval",
        ),
        _configure,
        _append,
    ),
)
