"""The passes over a calibration's batches, and the hooks that watch them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

from ..errors import DataError
from .matrices import Matrix, embedding_of, latent_queries_of, matrices_of, stacks_of
from .sums import Sums, fit_blocks

_EMBEDDING, _HEAD = "token_embd.weight", "output.weight"


class Batch(NamedTuple):
    """The arguments of one call of the model."""

    ids: Any
    """The first argument; None if it is among the keywords."""
    keywords: dict[str, Any]
    mask: Any
    """[rows, length] of bool: false for padding."""

    @staticmethod
    def of(given: Any, model: Any) -> Batch:
        if isinstance(given, str | bytes):
            raise TypeError(
                "a batch is token ids or a mapping of arguments: tokenize the text first"
            )
        keywords = {"use_cache": False} if hasattr(model, "generation_config") else {}
        if not isinstance(given, Mapping):
            ids = torch.atleast_2d(torch.as_tensor(given))
            return Batch(ids, keywords, torch.ones(ids.shape[:2], dtype=torch.bool))
        keywords |= {key: value for key, value in given.items() if key != "labels"}
        for key in keywords.keys() & {"input_ids", "attention_mask"}:
            keywords[key] = torch.atleast_2d(torch.as_tensor(keywords[key]))
        first: Any = keywords.get("input_ids", keywords.get("inputs_embeds"))
        if first is None:
            raise ValueError(f"a batch needs input_ids or inputs_embeds, and has {sorted(given)}")
        mask: Any = keywords.get("attention_mask")
        is_padding = mask is not None and mask.shape == first.shape[:2]
        return Batch(None, keywords, (mask if is_padding else torch.ones(first.shape[:2])).bool())

    @property
    def rows(self) -> int:
        return len(self.mask)

    @property
    def tokens(self) -> int:
        return int(self.mask.sum())

    def run(self, model: Any) -> Any:
        device = next(model.parameters()).device
        keywords = {k: v.to(device) if torch.is_tensor(v) else v for k, v in self.keywords.items()}
        return model(*[] if self.ids is None else [self.ids.to(device)], **keywords)


class Collector:
    """The entries of one model, and the hooks that add to them."""

    def __init__(self, model: Any) -> None:
        self.entries: dict[str, Sums] = {}
        self.mask: Any = None
        # Every watched output depends on this zero, so the gradient by it alone reaches them all,
        # and no weight gets a gradient.
        self.anchor = torch.zeros((), requires_grad=True)
        self.embedding, tied = embedding_of(model)
        self.matrices = [
            matrix._replace(name=_EMBEDDING) if tied and matrix.name == _HEAD else matrix
            for matrix in matrices_of(model)
        ]
        for matrix in sorted(self.matrices, key=lambda matrix: matrix.expert or 0):
            self.entries[matrix.name] = Sums(matrix.name, matrix.width, (matrix.expert or 0) + 1)
        self.hooks: list[tuple[Any, Callable[..., None]]] = [
            (m.module, partial(self._see_matrix, m)) for m in self.matrices
        ]
        for module, layer in stacks_of(model):
            self._add_stack(module, layer)
        for attention, queries, layer in latent_queries_of(model):
            self._add_latent_keys(attention, queries, layer)
        if self.embedding is not None and not tied:
            self._add_embedding()

    def _add_stack(self, module: Any, layer: str) -> None:
        """A GGUF may have gate and up apart or fused, so both forms get entries."""
        experts, outer, inner = module.down_proj.shape
        if module.is_transposed:
            outer, inner = inner, outer
        widths = {"gate": outer, "up": outer, "gate_up": outer, "down": inner}
        sums = [Sums(f"{layer}.ffn_{part}_exps.weight", n, experts) for part, n in widths.items()]
        sums[2].owner = sums[0]
        self.entries |= {entry.name: entry for entry in sums}
        self.hooks.append((module, partial(self._see_stack, sums)))

    def _add_latent_keys(self, attention: Any, queries: Any, layer: str) -> None:
        """llama.cpp multiplies each head's queries by the keys' part of kv_b, transposed."""
        entry = Sums(f"{layer}.attn_k_b.weight", attention.qk_nope_head_dim, attention.num_heads)
        self.entries[entry.name] = entry

        def see(module: Any, inputs: Sequence[Any], output: Any) -> None:
            heads = self._unpadded(output).unflatten(-1, (entry.experts, -1))
            for head, rows in enumerate(heads.unbind(1)):
                entry.add_inputs(rows[:, : entry.width], head)

        self.hooks.append((queries, see))

    def _add_embedding(self) -> None:
        entry = self.entries[_EMBEDDING] = Sums(_EMBEDDING, self.embedding.weight.shape[1])
        entry.block = 0
        self.hooks.append((self.embedding, partial(self._see_embedding, entry)))

    def find_shared_inputs(self, model: Any, batch: Batch) -> None:
        """Matrices share an entry's sums if they are given one tensor in turn."""
        last: list[Any] = [None, None]

        def see(matrix: Matrix, module: Any, inputs: Sequence[Any], output: Any) -> None:
            entry = self.entries[matrix.name]
            if inputs[0] is not last[0] or entry is last[1]:
                last[:] = inputs[0], entry
            else:
                entry.owner = last[1]

        dense = [(m.module, partial(see, m)) for m in self.matrices if m.expert is None]
        with torch.no_grad(), _hooked(dense):
            batch.run(model)
        for name, entry in self.entries.items():
            if "ffn_up_exps" in name:
                entry.owner = self.entries.get(name.replace("ffn_up_exps", "ffn_gate_exps"))

    def _unpadded(self, values: Any) -> Any:
        """As rows, one for each token."""
        rows = values.flatten(0, -2)
        is_padded = self.mask is not None and len(rows) == len(self.mask)
        return rows[self.mask.to(rows.device)] if is_padded else rows

    def _watch(self, output: Any, see_gradient: Callable[[Any], None]) -> Any:
        if torch.is_grad_enabled():
            output = output + self.anchor
            output.register_hook(see_gradient)
        return output

    def _see_matrix(self, matrix: Matrix, module: Any, inputs: Sequence[Any], output: Any) -> Any:
        entry, expert = self.entries[matrix.name], matrix.expert or 0
        entry.add_inputs(matrix.in_gguf_order(self._unpadded(inputs[0])), expert)
        return self._watch(output, partial(entry.add_gradients, expert=expert))

    def _see_embedding(self, entry: Sums, module: Any, inputs: Sequence[Any], output: Any) -> Any:
        """A row's error reaches the loss directly, so its columns weigh as their gradients do."""

        def see_gradient(gradient: Any) -> None:
            rows = self._unpadded(gradient)
            entry.add_inputs(rows)
            entry.add_gradients(rows.new_ones((len(rows), 1)).float() / len(module.weight) ** 0.5)

        return self._watch(output, see_gradient)

    def _see_stack(self, sums: list[Sums], module: Any, inputs: Sequence[Any], output: Any) -> Any:
        """The experts run inside one call, so each is run again here to see its hidden values."""
        states, chosen, shares = (self._unpadded(value.detach()) for value in inputs[:3])
        gate, down = sums[0], sums[-1]
        runs = []
        for expert in chosen[chosen < gate.experts].unique().tolist():
            tokens, slots = torch.where(chosen == expert)
            fused = _project(module, "gate_up_proj", expert, states[tokens]).detach()
            hidden = module._apply_gate(fused.requires_grad_())
            gate.add_inputs(states[tokens], expert)
            down.add_inputs(hidden, expert)
            if torch.is_grad_enabled():
                result = _project(module, "down_proj", expert, hidden)
                runs.append((expert, tokens, shares[tokens, slots, None], fused, result))

        def see_gradient(gradient: Any) -> None:
            for expert, tokens, share, fused, result in runs:
                by_result = (self._unpadded(gradient)[tokens] * share).to(result.dtype)
                (by_fused,) = torch.autograd.grad(result, fused, by_result)
                halves = by_fused.unflatten(-1, (2, -1) if module.is_concatenated else (-1, 2))
                by_gate, by_up = halves.unbind(-2 if module.is_concatenated else -1)
                for entry, values in zip(sums, (by_gate, by_up, by_fused, by_result), strict=True):
                    entry.add_gradients(values, expert)

        return self._watch(output, see_gradient)

    def run(self, model: Any, batch: Batch, generator: Any) -> None:
        self.mask = None if batch.mask.all() else batch.mask.flatten()
        output = batch.run(model)
        logits = output if torch.is_tensor(output) else getattr(output, "logits", None)
        if logits is not None and logits.requires_grad and logits.shape[:-1] == batch.mask.shape:
            gradient = (
                _sampled_gradient(logits, generator) * batch.mask.to(logits.device)[..., None]
            )
            torch.autograd.grad(logits, self.anchor, gradient)


def _project(stack: Any, name: str, expert: int, rows: Any) -> Any:
    weight = getattr(stack, name)[expert].detach()
    result = rows @ (weight if stack.is_transposed else weight.T)
    return result + getattr(stack, f"{name}_bias")[expert].detach() if stack.has_bias else result


def _sampled_gradient(logits: Any, generator: Any) -> Any:
    """Of the negative log-likelihood of tokens that are drawn from the model's own predictions."""
    chances = logits.detach().flatten(0, -2).softmax(-1, dtype=torch.float32)
    sums = chances.cumsum(-1)
    if not sums[:, -1].isfinite().all():
        raise DataError("the model's logits are not finite: run it in bfloat16 or float32")
    draws = torch.rand((len(sums), 1), generator=generator).to(sums.device) * sums[:, -1:]
    tokens = torch.searchsorted(sums, draws)
    chances.scatter_(-1, tokens, chances.gather(-1, tokens) - 1)
    return chances.reshape(logits.shape).to(logits.dtype)


@contextmanager
def _hooked(hooks: Sequence[tuple[Any, Callable[..., Any]]]) -> Iterator[None]:
    def by_position(hook: Any, module: Any, inputs: Any, keywords: Any, output: Any) -> Any:
        return hook(module, (*inputs, *keywords.values()), output)

    with ExitStack() as stack:
        for module, hook in hooks:
            handle = module.register_forward_hook(partial(by_position, hook), with_kwargs=True)
            stack.callback(handle.remove)
        yield


@contextmanager
def _evaluating(model: Any) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()]
    model.eval()
    try:
        with torch.inference_mode(False):
            yield
    finally:
        for module, training in modes:
            module.training = training


def collect(
    model: Any,
    batches: Sequence[Batch],
    memory: int,
    sensitivity: bool,
    report: Callable[[int, int], object] | None,
) -> tuple[dict[str, Any], dict[str, str]]:
    """A calibration's tensors, and the keys that say which matrices share their moments."""
    done, total = 0, sum(batch.tokens for batch in batches)
    generator = torch.Generator().manual_seed(0)
    with _evaluating(model):
        collector = Collector(model)
        collector.find_shared_inputs(model, batches[0])
        fit_blocks(collector.entries.values(), memory)
        with torch.set_grad_enabled(sensitivity), _hooked(collector.hooks):
            for batch in batches:
                collector.run(model, batch, generator)
                done += batch.tokens
                if report:
                    report(done, total)
    entries = collector.entries.values()
    tensors = {name: values for entry in entries for name, values in entry.finish(total).items()}
    if not tensors:
        raise ValueError("the model ran no linear layer")
    sharing = {
        f"imatrix.moments.{entry.name}": entry.owner.name
        for entry in entries
        if entry.owner and f"{entry.owner.name}.moments" in tensors
    }
    return tensors, sharing
