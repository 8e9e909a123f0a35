"""inspect, stats, diff and verify."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from ..checking import diff, line_up, verify
from ..display.figures import bits, counted
from ..display.model_pages import architecture_of
from ..display.page import percent
from ..display.text import human_bytes, human_count
from ..errors import Error, warn
from ..lineage import _log_of
from ..model import Model
from ..results import Stats, TensorDiff
from ..tensor import Tensor
from ..writing import assemble
from . import values
from .command import (
    MODEL_HELP,
    Arguments,
    Command,
    Outcome,
    Parser,
    add_at,
    add_model,
    add_open_options,
    add_threads,
    open_model,
    ref,
)
from .history import generation_name, head_number
from .messages import describe
from .screen import Block, Fields, Table
from .strict_json import figure


def _add_select(parser: Parser, *measures: str) -> None:
    help = "only the tensors whose names match; may be repeated"
    parser.add_argument("--select", action="append", metavar="GLOB", help=help)
    help = (
        f"name (the default), stored, or {' or '.join(('size', *measures))} with the largest first"
    )
    orders = ("name", "stored", "size", *measures)
    parser.add_argument("--sort", choices=orders, default="name", metavar="ORDER", help=help)


def _selected(arguments: Arguments, *models: Model) -> dict[str, Tensor]:
    """The tensors that --select and --sort ask for. Of two with one name, the first model's."""
    tensors: dict[str, Tensor] = {}
    for model in models:
        tensors.update((name, model[name]) for name in model if name not in tensors)
    matches: set[str] = set()
    for glob in arguments.select or ():
        found = [name for model in models for name in model.select(glob)]
        if not found:
            raise Error(f"no tensor's name matches '{glob}': a glob must match the whole name")
        matches.update(found)
    names = [name for name in tensors if name in matches or not arguments.select]
    if arguments.sort != "stored":
        names.sort(key=values.by_name)
    if arguments.sort == "size":
        names.sort(key=lambda name: -tensors[name].nbytes)
    return {name: tensors[name] for name in names}


def _as_stored(arguments: Arguments) -> Model:
    model = open_model(arguments, arguments.file, arguments.at)
    for caution in model._packing():
        warn(caution, UserWarning)
    return model


def _number(value: float, form: str = ".3g") -> str:
    return "-" if math.isnan(value) else format(value, form)


def _bits(nbytes: int, size: int) -> str:
    return bits(nbytes, size) or "-"


# ---- inspect ------------------------------------------------------------------------------------


def _configure_inspect(parser: Parser) -> None:
    add_model(parser)
    _add_select(parser)
    add_at(parser)
    parser.flag("--summary", "leave out the table of tensors")
    parser.flag("--fingerprint", "also show the fingerprint, which may read every tensor")
    add_open_options(parser, download=False)


def _history(model: Model) -> dict[str, int] | None:
    if model.format != "hk":
        return None
    try:
        records = _log_of(model)
    except Error as error:  # the base is still worth listing
        warn(describe(error), UserWarning)
        return None
    return {"records": len(records), "head": head_number(records)}


def _by_encoding(tensors: Iterable[Tensor]) -> dict[str, dict[str, int]]:
    totals: dict[str, dict[str, int]] = {}
    for tensor in tensors:
        total = totals.setdefault(tensor.encoding, {"tensors": 0, "size": 0, "nbytes": 0})
        total["tensors"] += 1
        total["size"] += tensor.size
        total["nbytes"] += tensor.nbytes
    return dict(sorted(totals.items(), key=lambda item: -item[1]["nbytes"]))


def _summary(data: dict[str, Any], tensor_count: int) -> Fields:
    count, nbytes, encodings = data["tensor_count"], data["nbytes"], data["encodings"]
    fields = {
        "path": data["path"],
        "format": data["format"],
        "architecture": data["architecture"],
        "tensors": f"{count:,}" + (f" of {tensor_count:,}" if count != tensor_count else ""),
        "weights": human_count(data["size"]),
        "size": f"{human_bytes(nbytes)}, {_bits(nbytes, data['size'])} bits a weight",
        "encodings": ", ".join(f"{name} ({of['tensors']:,})" for name, of in encodings.items()),
        "metadata": counted(len(data["metadata"]), "key"),
        "files": ", ".join(data["files"]),
        "fingerprint": data.get("fingerprint"),
    }
    if (history := data["history"]) and history["records"]:
        head = generation_name(history["head"])
        shown = "the base" if data["at"] is None else f"--at {data['at']}"
        fields["history"] = f"{counted(history['records'], 'record')}, head is {head}"
        fields["showing"] = shown
    return Fields({label: text for label, text in fields.items() if text})


def _inspect(arguments: Arguments) -> Outcome:
    model = _as_stored(arguments)
    tensors = _selected(arguments, model)
    encodings = _by_encoding(tensors.values())
    data: dict[str, Any] = {
        "path": model.path,
        "format": model.format,
        "architecture": architecture_of(model),
        "at": arguments.at,
        "tensor_count": len(tensors),
        "size": sum(total["size"] for total in encodings.values()),
        "nbytes": sum(total["nbytes"] for total in encodings.values()),
        "encodings": encodings,
        "header": values.listed(model.header) if arguments.json else model.header,
        "metadata": values.listed(model.metadata) if arguments.json else model.metadata,
        "files": list(model.files),
        "history": _history(model),
    }
    if arguments.fingerprint:
        data["fingerprint"] = model.fingerprint
    blocks: list[Block] = [_summary(data, len(model))]
    if not arguments.summary:
        data["tensors"] = (
            {"name": name, "shape": t.shape, "encoding": t.encoding, "nbytes": t.nbytes}
            for name, t in tensors.items()
        )
        rows = (
            (name, values.shape(t), t.encoding, _bits(t.nbytes, t.size), human_bytes(t.nbytes))
            for name, t in tensors.items()
        )
        blocks += ["", Table(("name", "shape", "encoding", ">bits", ">size"), rows)]
    return Outcome(data, blocks)


# ---- stats --------------------------------------------------------------------------------------


def _configure_stats(parser: Parser) -> None:
    add_model(parser)
    _add_select(parser)
    add_at(parser)
    add_threads(parser)
    add_open_options(parser)


def _stats_data(name: str, stats: Stats) -> dict[str, Any]:
    counts = ("count", "zero_count", "nan_count", "inf_count")
    return (
        {"name": name}
        | {key: getattr(stats, key) for key in counts}
        | {key: figure(getattr(stats, key)) for key in ("min", "max", "mean", "std", "kurtosis")}
        | {"histogram": stats.histogram.tolist()}
    )


def _stats_table(found: Mapping[str, Stats]) -> Table:
    all_finite = not any(stats.nan_count or stats.inf_count for stats in found.values())
    rows = (
        (
            name,
            *(_number(x) for x in (stats.min, stats.max, stats.mean, stats.std)),
            percent(stats.zeros),
            *(() if all_finite else (f"{stats.nan_count:,}", f"{stats.inf_count:,}")),
            _number(stats.kurtosis),
        )
        for name, stats in found.items()
    )
    flaws = () if all_finite else (">NaN", ">inf")
    return Table(("name", ">min", ">max", ">mean", ">std", ">zeros", *flaws, ">kurtosis"), rows)


def _stats(arguments: Arguments) -> Outcome:
    tensors = _selected(arguments, _as_stored(arguments))
    found = assemble(tensors).stats(threads=arguments.threads)
    data = {"tensors": (_stats_data(*item) for item in found.items())}
    return Outcome(data, [_stats_table(found)], remarks={"notes": list(found.skipped.values())})


# ---- diff ---------------------------------------------------------------------------------------


def _configure_diff(parser: Parser) -> None:
    parser.add_argument("a", metavar="A", help=MODEL_HELP)
    parser.add_argument("b", metavar="B", nargs="?", help="another (default: A itself)")
    help = "the generation of A (default: base)"
    parser.add_argument("--from", dest="at_a", type=ref, metavar="REF", help=help)
    help = "the generation of B (default: base, or without B, head)"
    parser.add_argument("--to", dest="at_b", type=ref, metavar="REF", help=help)
    _add_select(parser, "error")
    parser.flag("--all", "list the equal tensors too")
    parser.flag("--check", "exit with status 1 if the models differ")
    add_threads(parser)
    add_open_options(parser)


def _diff_data(row: TensorDiff) -> dict[str, Any]:
    keys = ("relative_error", "max_error", "rmse", "cosine")
    figures = {key: figure(getattr(row, key)) for key in keys}
    return {"name": row.name, "status": row.status} | figures


def _diff_row(row: TensorDiff) -> tuple[str, ...]:
    figures = _number(row.max_error), _number(row.rmse), _number(row.cosine, ".6f")
    return (row.name, row.status, *figures, _number(row.relative_error))


def _diff_blocks(rows: list[TensorDiff], counts: Counter[str]) -> Iterator[Block]:
    if rows:
        headings = ("name", "status", ">max error", ">rmse", ">cosine", ">relative")
        yield Table(headings, map(_diff_row, rows))
        yield ""
    tally = ", ".join(f"{count:,} {status}" for status, count in counts.most_common())
    yield counted(counts.total(), "tensor") + (f": {tally}" if tally else "")


def _diff(arguments: Arguments) -> Outcome:
    one_file = arguments.b is None
    first = open_model(arguments, arguments.a, arguments.at_a)
    if one_file and not _log_of(first):
        raise Error(f"{arguments.a}: it has no generations to compare: name a second model")
    at_b = "head" if one_file and arguments.at_b is None else arguments.at_b
    sides = line_up(  # before selecting, which would lose the metadata that pairs the names
        first,
        open_model(arguments, first.path if one_file else arguments.b, at_b),
    )
    models = [assemble(side) for side in sides]
    names = _selected(arguments, *models)
    a, b = ({name: model[name] for name in names if name in model} for model in models)
    found = diff(a, b, threads=arguments.threads)
    rows = found.worst_first() if arguments.sort == "error" else [found[name] for name in names]
    counts = Counter(row.status for row in rows)
    listed = [row for row in rows if arguments.all or row.status != "equal"]
    data = {"equal": found.equal, "counts": counts, "tensors": map(_diff_data, rows)}
    return Outcome(data, _diff_blocks(listed, counts), int(arguments.check and not found.equal))


# ---- verify -------------------------------------------------------------------------------------


def _configure_verify(parser: Parser) -> None:
    add_model(parser)
    help = "also prove that every tensor has the bytes that it has in this model"
    parser.add_argument("--source", metavar="MODEL", help=help)
    parser.flag("--strict", "also fail on departures from the letter of the specification")
    add_threads(parser)


def _verify(arguments: Arguments) -> Outcome:
    result = verify(arguments.file, arguments.source, arguments.strict, threads=arguments.threads)
    verdict = "ok" if result else f"failed, {counted(len(result.problems), 'problem')}"
    return Outcome(
        {"path": arguments.file, "ok": result.ok},
        [f"{arguments.file}: {verdict}"],
        int(not result),
        {"problems": result.problems, "notes": result.notes},
        remarks_are_output=True,
    )


COMMANDS = (
    Command(
        "inspect",
        "FILE",
        "summarise a model and list its tensors",
        "Summarises a model and lists its tensors, without reading the weights.",
        ("model.gguf", "model.hk --at head --select 'blk.0.*'", "my-model/ --summary --json"),
        _configure_inspect,
        _inspect,
    ),
    Command(
        "stats",
        "FILE",
        "show each tensor's range, mean, deviation and zeros",
        "Shows each tensor's range, mean, deviation and excess kurtosis, which are over its finite "
        "values, and its share of zeros. NaN and infinities get columns of their own if "
        "there are any.",
        ("model.gguf", "model.hk --at head --select '*.attn_q.*'"),
        _configure_stats,
        _stats,
    ),
    Command(
        "diff",
        "A [B]",
        "compare two models, or two generations of one",
        "Compares the values of tensors of the same name, whatever their formats and encodings. "
        "A GGUF is lined up with its Hugging Face original, under A's names. With one file, "
        "compares two generations of its history.",
        (
            "model.gguf model-q4.gguf --sort error",
            "model.hk --from 2 --to 3",
            "model.hk tuned/ --from head --check",
        ),
        _configure_diff,
        _diff,
    ),
    Command(
        "verify",
        "FILE",
        "check a model's structure, checksums, seal and history",
        "Checks a model's structure, checksums, seal and history, and names what is wrong. Exits "
        "with status 1 if anything is.",
        ("model.hk", "model.p64 --source model.gguf --strict"),
        _configure_verify,
        _verify,
    ),
)
