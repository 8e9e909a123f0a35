"""Appending the checkpoints of a transformers Trainer to a model's history."""

from __future__ import annotations

import secrets
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from transformers import TrainerCallback

from .adapters import live, peft_source
from .adapters.tokenizer import as_folder, new_generation_config
from .errors import LineageError, warn_loss
from .lineage import Lineage

if TYPE_CHECKING:
    from ._text import PathLike
    from .record import Record, Ref

_TIMINGS = ("_runtime", "_per_second", "_preparation_time")
_SAVED_RUN = "weightbox.run"  # among the callbacks' states, which a resumed Trainer reads back


def _latest_metrics(state: Any) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for entry in state.log_history:
        numbers = {name: value for name, value in entry.items() if isinstance(value, int | float)}
        metrics |= {name: numbers[name] for name in numbers if not name.endswith(_TIMINGS)}
        if any(name.startswith("eval_") for name in numbers):
            metrics["eval_step"] = entry["step"]
    return metrics | {"step": state.global_step, "epoch": state.epoch or 0}


def _new_label(args: Any) -> str:
    """The random digits keep apart jobs that start together, and no seed repeats them."""
    return f"{Path(args.run_name or args.output_dir).name or 'run'}-{secrets.token_hex(3)}"


def _trainers_tokenizer(context: dict[str, Any]) -> Any:
    """The one that the Trainer saves: its own, or else its collator's."""
    if context.get("processing_class") is not None:
        return context["processing_class"]
    collator = getattr(context.get("train_dataloader"), "collate_fn", None)
    collator = getattr(collator, "data_collator", collator)  # inside the one that drops columns
    return getattr(collator, "tokenizer", None)


class LineageCallback(TrainerCallback):  # type: ignore[misc]
    """Appends each checkpoint that a Trainer saves, with its step and latest metrics.

    A PEFT model goes in as a LoRA, and any other as an exact delta. All go on one parent, fixed
    when training starts: `on`, or else the generation whose weights the model starts from. Training
    does not start if those weights are not the parent's, unless `check` is False. `name` may hold
    ``{step}``. Only the process of rank 0 touches the file.

    Each checkpoint takes the model's generation config, and the Trainer's tokenizer or processor
    with its chat templates. `tokenizer` gives another, as in `Lineage.append_lora`.

    `run` labels the checkpoints, and must be new to the history unless training resumes. Without
    it, a resumed run keeps its label, and any other gets the Trainer's `run_name`, or the name of
    its folder, and six random digits.
    """

    def __init__(
        self,
        lineage: Lineage | PathLike,
        on: Ref | None = None,
        name: str = "step-{step}",
        check: bool = True,
        *,
        tokenizer: Any = None,
        run: str | None = None,
    ) -> None:
        if run is not None and not isinstance(run, str):
            raise TypeError(f"run must be a string, not {run!r}")
        self.lineage = lineage if isinstance(lineage, Lineage) else Lineage(lineage)
        self.parent: Record | None = None
        """What the checkpoints apply on, once training has started; None is the base."""
        self.records: list[Record] = []
        """The checkpoints that this process has appended."""
        self.run = run
        """The label of the checkpoints, once training has started."""
        self._given_run = run
        self._on, self._name, self._check, self._tokenizer = on, name, check, tokenizer

    def _candidates(self) -> Iterator[Record | None]:
        yield self.lineage.find("base" if self._on is None else self._on)
        if self._on is None:
            yield from (record for record in reversed(self.lineage.log()) if not record.foreign)

    def _find_parent(self, model: Any) -> Record | None:
        problems, culprit = [], ""
        for record in self._candidates():
            if not self._check:
                return record
            stored = self.lineage.checkout(record or "base").unpack()
            problem, culprit, absent = live.compare(stored, model, culprit)
            if problem is None:
                if absent and peft_source.has_adapter(model):
                    warn_loss(
                        f"{self.lineage.path} lacks {absent[0]!r} and {len(absent) - 1} more of "
                        "the model's frozen weights, and so will its merges, unless transformers "
                        "only renamed them on loading: if they matter, add them to modules_to_save"
                    )
                return record
            problems.append(problem)
        which = "its base or any generation" if self._on is None else "the generation in `on`"
        raise LineageError(
            f"{self.lineage.path}: the model does not start from {which} ({problems[0]}): convert "
            "the model that you train to HK, or pass check=False if the difference is meant"
        )

    def _label(self, args: Any, state: Any) -> str:
        given = self._given_run
        if given is None:
            return str(state.stateful_callbacks.get(_SAVED_RUN) or _new_label(args))
        if not state.global_step and any(record.run == given for record in self.lineage.log()):
            raise LineageError(
                f"{self.lineage.path} already has a run {given!r}, whose steps would mix with "
                "these: give another label in `run`, or train with resume_from_checkpoint"
            )
        return given

    def _append(self, state: Any, model: Any, tokenizer: Any) -> None:
        on, metrics = self.parent or "base", _latest_metrics(state)
        name = self._name.replace("{step}", str(state.global_step))
        if peft_source.has_adapter(model):
            record = self.lineage.append_lora(
                model, on=on, name=name, metrics=metrics, tokenizer=tokenizer, run=self.run
            )
        else:
            parent = self.lineage.checkout(on).unpack()
            operations = live.to_delta(model, parent)
            generation = new_generation_config(peft_source.unwrap(model), parent)
            with as_folder(tokenizer, generation) as folder:
                record = self.lineage.append(
                    operations, "delta_patch", on, name, metrics, tokenizer=folder, run=self.run
                )
        self.records.append(record)

    def on_train_begin(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        model = context["model"]
        peft_source.require_whole(model)
        if peft_source.has_adapter(model):
            peft_source.active_config(model)  # refuse now what the first checkpoint would
        if state.is_world_process_zero:
            self.run = state.stateful_callbacks[_SAVED_RUN] = self._label(args, state)
            self.parent = self._find_parent(model)

    def on_save(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if state.is_world_process_zero:
            tokenizer = _trainers_tokenizer(context) if self._tokenizer is None else self._tokenizer
            self._append(state, context["model"], tokenizer)

    def on_train_end(self, args: Any, state: Any, control: Any, **context: Any) -> None:
        if args.save_strategy == "no":  # the result is then the only checkpoint
            self.on_save(args, state, control, **context)
