"""Finding a torch model's matrices, and the names that they will have in a GGUF."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch

from ..roles import role

_WRAPPING = re.compile(r"^(?:module\.|_orig_mod\.|base_model\.model\.)+")
_TOWER = re.compile(r"(?:^|\.)(?:vision|visual|audio|multi_modal)")


class Matrix(NamedTuple):
    module: Any
    name: str
    width: int
    expert: int | None
    heads: tuple[int, int] | None = None
    """Where the columns are grouped by key head: how many groups, and the heads in each."""

    def in_gguf_order(self, rows: Any) -> Any:
        """llama.cpp wants the first value head of every group, then the second, and so on."""
        if self.heads is None:
            return rows
        return rows.unflatten(-1, (*self.heads, -1)).transpose(-3, -2).flatten(-3)


def _unwrapped(module: Any) -> Any:
    """The layer that PEFT has wrapped. The wrapper has the same inputs, and the true outputs."""
    inner = module._modules.get("base_layer") or module._modules.get("original_module")
    return module if inner is None else _unwrapped(inner)


def _width(module: Any) -> int | None:
    layer = _unwrapped(module)
    if type(layer).__name__ == "Conv1D":
        return int(layer.weight.shape[0])
    is_linear = isinstance(layer, torch.nn.Linear) or "in_features" in vars(layer)
    return int(layer.in_features) if is_linear else None


def _grouped_heads(model: Any, path: str) -> tuple[int, int] | None:
    """Of the output projection of Qwen3.5's linear attention, whose columns a GGUF reorders."""
    parent, _, own = path.rpartition(".")
    attention = model.get_submodule(parent)
    if own != "out_proj" or "in_proj_qkv" not in attention._modules:
        return None
    return attention.num_k_heads, attention.num_v_heads // attention.num_k_heads


def _layers(model: Any) -> Iterator[Matrix]:
    """Under their own names: neither PEFT's factors, nor towers that a text model leaves behind."""
    inside = None
    for path, module in model.named_modules():
        if (inside and path.startswith(inside)) or _TOWER.search(path):
            continue
        if width := _width(module):
            inside = f"{path}."
            name = f"{_WRAPPING.sub('', path)}.weight"
            yield Matrix(module, name, width, None, _grouped_heads(model, path))


def _renamed(matrix: Matrix) -> Matrix:
    found = role(matrix.name)
    if found.name is None or found.parameter != "weight":
        return matrix
    layer = "" if found.layer is None else f"blk.{found.layer}."
    return matrix._replace(name=f"{layer}{found.name}.weight", expert=found.expert)


def matrices_of(model: Any) -> list[Matrix]:
    """All but routers. A matrix keeps its own name if its role is unknown, or is another's too."""
    pairs = [(matrix, _renamed(matrix)) for matrix in _layers(model)]
    uses = Counter((new.name, new.expert) for _, new in pairs)
    return [
        new if uses[new.name, new.expert] == 1 else old._replace(heads=None)
        for old, new in pairs
        if "ffn_gate_inp" not in new.name
    ]


def stacks_of(model: Any) -> Iterator[tuple[Any, str]]:
    """The modules that hold all of a layer's experts as transformers does, each with "blk.N"."""
    for path, module in model.named_modules():
        if vars(module).get("has_gate") and not _TOWER.search(path):
            yield module, f"blk.{role(path).layer}"


def latent_queries_of(model: Any) -> Iterator[tuple[Any, Any, str]]:
    """DeepSeek's attention modules, each with the layer that makes its queries, and "blk.N"."""
    for path, module in model.named_modules():
        if "kv_b_proj" in module._modules:
            queries = module._modules.get("q_b_proj") or module.q_proj
            yield module, queries, f"blk.{role(path).layer}"


def embedding_of(model: Any) -> tuple[Any, bool]:
    """The module, if transformers names one, and whether the head shares its weight."""
    if not hasattr(model, "get_input_embeddings"):
        return None, False
    embedding, head = model.get_input_embeddings(), model.get_output_embeddings()
    return embedding, head is not None and _unwrapped(head).weight is _unwrapped(embedding).weight
