"""The lineage editor: the history of fine-tunes that an HK file carries."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any, SupportsFloat, TypeAlias

from . import _core, _linalg, _op_fields, adapters
from ._origin import open_origin
from ._running import quiet, watched
from ._shown import Shown
from ._text import path_bytes, to_bytes
from .adapters.cutting import to_rank
from .adapters.tokenizer import as_folder
from .adapters.weights import refuse_adapter, to_deltas
from .checking import verify
from .combining import for_core, listed
from .errors import Hint, LineageError, LineageWarning, UnsupportedError, advise, warn, warn_loss
from .hub import local_path
from .model import Model, open
from .operations import Change, Operation
from .record import Record, Ref, ref_fields
from .results import Report, Verification
from .writing import assemble, convert

if TYPE_CHECKING:
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from ._running import Progress
    from ._text import PathLike

Metrics: TypeAlias = Mapping[str, SupportsFloat]


def _metric_pairs(metrics: Metrics | None) -> tuple[tuple[bytes, float], ...]:
    if metrics is not None and not isinstance(metrics, Mapping):
        raise TypeError(f"metrics must be a mapping from names to numbers, not {metrics!r}")
    pairs = []
    for name, value in (metrics or {}).items():
        if isinstance(value, str) or not hasattr(value, "__float__"):
            raise TypeError(f"the metric {name!r} must be a number, not {value!r}")
        pairs.append((to_bytes(name), float(value.detach() if hasattr(value, "detach") else value)))
    return tuple(pairs)


def _announce(report: _core.Report, kinds: Iterable[str] = ("problem", "fallback", "info")) -> None:
    for kind, text in report[1]:
        if kind == "loss":
            warn_loss(text)
        elif kind in kinds:
            warn(text, LineageWarning)


def _log_of(model: Model) -> list[Record]:
    """The records of the file that a model was opened from, by ranges if the model is read so."""
    place = model._origin.place if model._origin else None
    if place is None or place.tree is None:
        return Lineage(model.path).log()
    records, report = _core.lineage_log_in(place.tree, place.path, quiet())
    _announce(report)
    return [Record._from_core(model.path, fields) for fields in records]


class Lineage(Shown):
    """The history of an HK file, or of a set of HK shards.

    It holds no lock and no open file, so every call sees the file as it is then, and any number of
    processes may use one history at once. A `ref` is a generation's number, a `Record`, a record's
    name (the newest with it), "<run>/<name>", an id, "base" or "head".
    """

    def __init__(self, path: PathLike) -> None:
        self.path = os.path.abspath(os.fsdecode(path_bytes(local_path(path))))
        """The absolute path."""
        self._path = path_bytes(self.path)
        _core.lineage_log(self._path, quiet(), ref_fields("base"))

    def __repr__(self) -> str:
        return f"<Lineage {self.path!r}>"

    def _records(self, result: tuple[list[_core.RecordFields], _core.Report]) -> list[Record]:
        _announce(result[1])
        return [Record._from_core(self.path, fields) for fields in result[0]]

    def log(self) -> list[Record]:
        """Every record, oldest first. A torn tail or a damaged manifest is a `LineageWarning`."""
        return self._records(_core.lineage_log(self._path, quiet()))

    def plot(self, *metrics: str) -> Figure:
        """These metrics, or all of them, with a line for each run, over steps or generations."""
        from .display import plots

        return plots.of_records(self.path, self.log(), metrics)

    def to_pandas(self) -> DataFrame:
        """A row for each record, by generation, with a column for each metric."""
        from .display import frames

        return frames.of_records(self.log())

    def find(self, ref: Ref) -> Record | None:
        """The record that `ref` names, or None for the base."""
        found = _core.lineage_log(self._path, quiet(), ref_fields(ref))[0]
        return Record._from_core(self.path, found[0]) if found else None

    @property
    def head(self) -> Record | None:
        """The newest active record that changes weights, or None at the base."""
        found = self._records(_core.lineage_log(self._path, quiet(), ref_fields("head")))
        return found[0] if found else None

    def best(self, metric: str, mode: str | None = None, run: str | None = None) -> Record:
        """The first record with the lowest (`mode="min"`) or highest ("max") value of a metric.

        `mode` may be left out only for a loss. `run` admits only the records with that label, and
        "" those without one.
        """
        within = () if run is None else (to_bytes(run),)
        fields = _core.lineage_best(self._path, to_bytes(metric), mode, quiet(), *within)
        return Record._from_core(self.path, fields)

    def _append(
        self,
        contents: tuple[_core.OpFields, ...] | memoryview | _core.ModelHandle,
        kind: str,
        *,
        name: str | None,
        metrics: Metrics | None,
        on: Ref | None = None,
        target: str = "",
        run: str | None = None,
        details: Any = None,
        tokenizer: Any = None,
        compress: bool = True,
        threads: int | None = None,
        progress: Progress = None,
    ) -> Record:
        options = (
            kind,
            ref_fields(on),
            to_bytes("" if name is None else name),
            to_bytes(target),
            _metric_pairs(metrics),
            b"" if details is None else json.dumps(details, allow_nan=False).encode(),
            not compress,
        )
        with as_folder(tokenizer) as folder, watched("append", threads, progress) as watch:
            source = path_bytes(folder) if folder else b""
            label = to_bytes("" if run is None else run)
            result = _core.lineage_append(self._path, contents, (*options, source, label), watch)
        return self._records(result)[0]

    def append(
        self,
        operations: Iterable[Operation],
        kind: str = "lora_adapter",
        on: Ref | None = None,
        name: str | None = None,
        metrics: Metrics | None = None,
        *,
        details: Any = None,
        compress: bool = True,
        threads: int | None = None,
        progress: Progress = None,
        tokenizer: Any = None,
        run: str | None = None,
    ) -> Record:
        """Appends one generation made of any `weightbox.operations`, which apply in order.

        `kind` is "lora_adapter", whose `on` works as in `append_lora`, or "delta_patch" or
        "new_layer", which go on head unless told. `details` is any JSON to keep with the record.
        `tokenizer` and `run` are as in `append_lora`.
        """
        if isinstance(operations, str | Mapping) or not isinstance(operations, Iterable):
            raise TypeError(
                f"append takes a list of weightbox.operations, not {type(operations).__name__}: "
                "an adapter goes in with append_lora, and new weights with append_delta"
            )
        return self._append(
            tuple(map(_op_fields.to_core, operations)),
            kind,
            on=on,
            name=name,
            metrics=metrics,
            run=run,
            details=details,
            tokenizer=tokenizer,
            compress=compress,
            threads=threads,
            progress=progress,
        )

    def append_lora(
        self,
        adapter: Any,
        alpha: float | None = None,
        config: Any = None,
        on: Ref | None = None,
        name: str | None = None,
        metrics: Metrics | None = None,
        transpose: bool | None = None,
        *,
        tokenizer: Any = None,
        run: str | None = None,
    ) -> Record:
        """Appends an adapter as one generation, durably or not at all, and makes it head.

        `adapter` maps tensor names to pairs (A, B), with A of shape [r, in] and B of [out, r]. Each
        adds `alpha / r * B @ A`, or `B @ A` without `alpha`, to a tensor stored [out, in], or
        [in, out] with `transpose`. Or it is a PEFT folder, a live PeftModel, or a state dict with
        its `config`; `transpose` then settles only square layers whose orientation nothing tells.

        It goes on the base, so checkpoints of one run replace one another. To stack it, name its
        parent in `on`, which is required when head is neither the base nor a LoRA on the base.

        The generation takes the tokenizer, chat templates and generation config in an adapter's
        folder, and a live model's generation config. `tokenizer` gives another: a folder, a model
        file, or a tokenizer or processor of transformers. False keeps all of the parent's.

        `run` labels the training run that it belongs to, for `best` and for refs.
        """

        def parent() -> Model:
            nonlocal on
            if on is not None:  # whatever others append meanwhile, it goes on what was read
                on = self.find(on) or "base"
            return self.checkout("base" if on is None else on).unpack()

        change = adapters.to_change(adapter, parent, alpha, config, transpose)
        given = change.tokenizer if tokenizer is None else tokenizer
        with as_folder(given, change.generation_config) as folder:
            options: dict[str, Any] = {"details": change.details, "tokenizer": folder, "run": run}
            return self.append(change.operations, "lora_adapter", on, name, metrics, **options)

    def append_delta(
        self,
        weights: PathLike | Mapping[str, Any],
        on: Ref | None = None,
        name: str | None = None,
        metrics: Metrics | None = None,
        compress: bool = True,
        *,
        whole: bool | None = None,
        threads: int | None = None,
        progress: Progress = None,
        tokenizer: Any = None,
        run: str | None = None,
    ) -> Record:
        """Appends new values, which check out bit for bit, on head unless told.

        A path is the whole model: tensors that it lacks are removed, and its metadata and config
        files are taken. A mapping is a part, and leaves the other tensors alone. `whole` overrides
        that. Tensors may be new or change shape, and those that equal the parent's cost nothing.
        `compress=False` stores the others as they are, and needs no libzstd.

        A part's names are matched as an adapter's are, so a state dict fits a base that lacks its
        "transformer." prefix or has GGUF names. If it resizes the embedding, `vocab_size` follows.

        A path's tokenizer is taken too. `tokenizer` and `run` are as in `append_lora`.
        """
        if hasattr(weights, "named_parameters"):
            raise TypeError(
                f"append_delta takes no live {type(weights).__name__}: give it the folder that "
                "save_pretrained writes, or a state dict"
            )
        is_path = isinstance(weights, str | os.PathLike)
        model = open(weights) if isinstance(weights, str | os.PathLike) else assemble(weights)
        contents: tuple[_core.OpFields, ...] | _core.ModelHandle = model._handle
        if not whole:
            parent = self.checkout("head" if on is None else on)
            if any(
                name not in parent or parent[name].encoding != model[name].encoding
                for name in model
            ):
                parent = parent.unpack()
            if whole is None:
                refuse_adapter(model, parent)
            if whole is not None or not is_path:
                contents = tuple(map(_op_fields.to_core, to_deltas(model, parent)))
                tokenizer = weights if is_path and tokenizer is None else tokenizer
        return self._append(
            contents,
            "delta_patch",
            on=on,
            name=name,
            metrics=metrics,
            run=run,
            tokenizer=tokenizer,
            compress=compress,
            threads=threads,
            progress=progress,
        )

    def append_record(
        self, kind: str, data: Any, name: str = "", target: str = "", metrics: Metrics | None = None
    ) -> Record:
        """Appends opaque bytes as any of HK's six kinds of record: see `Record.kind`.

        Its metrics are those of HK's header: "loss", "accuracy", "pass_rate" and "custom", as f32.
        """
        view = memoryview(data)
        view = view if view.c_contiguous else memoryview(view.tobytes())
        return self._append(view, kind, name=name, target=target, metrics=metrics)

    def combine(
        self,
        refs: Iterable[Ref],
        method: str = "linear",
        weights: Iterable[SupportsFloat] | None = None,
        *,
        rank: int | None = None,
        name: str | None = None,
        base: Ref | None = None,
        density: float = 1.0,
        t: float | None = None,
        normalize: bool | None = None,
        seed: int = 0,
        threads: int | None = None,
        progress: Progress = None,
    ) -> Record:
        """Appends what `weightbox.combine` makes of these generations, and makes it head.

        It goes on `base`, which is by default the newest generation that they all descend from, and
        does not need its sources afterwards. Its `details` name them.

        Adapters must have one parent. "linear" and "task_arithmetic" make one exact LoRA of them,
        whose rank is the sum of theirs. `rank` cuts the result of any method to the nearest LoRA.
        """
        how = for_core(method, weights, density, t, normalize, seed)
        sources = tuple(map(ref_fields, listed(refs, "refs")))
        rank = None if rank is None else _linalg.checked_rank(rank)
        with watched("combine", threads, progress) as run:
            plan = _core.lineage_combination(self._path, sources, ref_fields(base), how, run)
            kind, parent, notes, made, report = plan
            change = Change([], json.loads(notes))
            if isinstance(made, list):
                change = Change(list(map(_op_fields.from_core, made)), change.details)
                if rank is not None:
                    kind, change = "lora_adapter", to_rank(change, rank, run)
            elif rank is not None:
                raise ValueError(
                    f"{self.path}: rank is for adapters on one parent: combine these generations "
                    "without it, and give the result and its parent to extract_lora"
                )
        record = self._append(
            tuple(map(_op_fields.to_core, change.operations)) if isinstance(made, list) else made,
            kind,
            on=parent or "base",
            name=name,
            metrics=None,
            details=change.details,
            threads=threads,
            progress=progress,
        )
        _announce(report)
        return record

    def checkout(self, ref: Ref = "head", encoding: str | None = None) -> Model:
        """A lazy model of that generation: a read computes only what it needs.

        `encoding` is the float type of the tensors that adapters change: "f32" does not round them.
        """
        at = "head" if ref is None else ref
        if encoding is None:
            return open(self.path, at=at)
        origin = open_origin(self.path, at, {"encoding": encoding})
        return Model(origin.handle, origin)

    def merge(self, dst: PathLike, ref: Ref = "head", **options: Any) -> Report:
        """Writes a generation as a model of its own. The options are those of `convert`.

        Adapters add in f32 and round once. A changed quantized tensor becomes f16 unless `encoding`
        asks otherwise. The report gives the share of each update that survived, and
        `rounding="stochastic"` keeps one that is too light for the nearest values.
        """
        if options.get("at") is not None:
            raise ValueError(f"merge calls the generation ref, not at: pass ref={options['at']!r}")
        return convert(self.checkout(ref), dst, **options)

    def export_adapter(self, dst: PathLike, ref: Ref = "head", **options: Any) -> None:
        """Writes a LoRA as a folder that PEFT loads. The options are those of `save`."""
        record = self.find(ref)
        if record is None:
            raise LineageError(f"{self.path}: the base is no adapter: name a generation")
        origin = f"{self.path}: generation {record.generation}"
        if record.foreign:
            problem = f"{origin} is opaque bytes, not a LoRA: get them with"
            raise UnsupportedError(advise(problem, Hint("Record.data()", is_call=True)))
        if record.kind != "lora_adapter":
            raise UnsupportedError(
                f"{origin} is a {record.kind}, not a LoRA: merge writes it as a model"
            )
        change = Change(record.operations(), record.details)
        parent, tuned = self.checkout(record.parent or "base").unpack(), self.checkout(record)
        adapters.export(origin, change, parent, tuned, dst, options)
        if record.parent:
            warn_loss(
                f"{origin} applies on generation {record.parent}, which the adapter does not hold: "
                "load it on a merge of that one, not on the base"
            )

    def rollback(self, ref: Ref, discard: bool = False) -> None:
        """Makes `ref` head. Only flags move, so rolling forward undoes it.

        `discard=True` also cuts off every later record, for good.
        """
        if ref is None:
            raise TypeError('rollback needs a generation: the base is 0 or "base"')
        _announce(_core.lineage_rollback(self._path, ref_fields(ref), discard, quiet()))

    def drop(self, *refs: Ref, progress: Progress = None) -> None:
        """Replaces the file with one that lacks these records. The others keep their numbers.

        It refuses head, and any record that a survivor applies on.
        """
        with watched("drop", None, progress) as run:
            report = _core.lineage_drop(self._path, tuple(map(ref_fields, refs)), run)
        _announce(report)

    def verify(self, *, threads: int | None = None, progress: Progress = None) -> Verification:
        """Checks the base, every record, the chain of hashes and that every generation replays."""
        return verify(self.path, threads=threads, progress=progress)

    def repair(self, *, progress: Progress = None) -> Report:
        """Takes out a torn tail, damaged records and those that apply on them.

        Their bytes are saved in the file that the report's `paths` names, and its `notes` say what
        went. A sound file is left as it is.
        """
        with watched("repair", None, progress) as run:
            report = _core.lineage_repair(self._path, run)
        _announce(report, ())
        return Report._from_core(report)
