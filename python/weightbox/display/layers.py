"""The structure in tensors' names: "blk.3.ffn_up.weight" is "blk.*.ffn_up.weight" of layer 3."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Sequence
from string import digits
from typing import TypeVar

from ..roles import role

_NUMBER = re.compile(r"([0-9](?<![^.][0-9])[0-9]{0,8})(?![^.])")  # digits first, for speed
_Item = TypeVar("_Item")

# Roles in the order in which a token meets them. None stands for all the others.
_MODEL_ORDER = (
    *("token_embd", "per_layer_token_embd", "position_embd", "token_types", "token_embd_norm"),
    *(None, "output_norm", "output"),
)
_LAYER_ORDER = (
    *("attn_norm", "attn_qkv", "attn_q", "attn_q_a", "attn_q_a_norm", "attn_q_b", "attn_q_norm"),
    *("attn_k", "attn_k_norm", "attn_v", "attn_kv_a_mqa", "attn_kv_a_norm", "attn_kv_b"),
    *("attn_gate", "attn_sub_norm", "attn_output", "attn_output_norm", None),
    *("ffn_norm", "ffn_gate_inp", "ffn_gate", "ffn_up", "ffn_sub_norm", "ffn_down"),
    *("ffn_gate_up_exps", "ffn_gate_exps", "ffn_up_exps", "ffn_down_exps"),
    *("ffn_gate_inp_shexp", "ffn_gate_shexp", "ffn_up_shexp", "ffn_down_shexp"),
    *("post_ffw_norm", "layer_output_norm"),
)


def pattern_of(name: str) -> tuple[str, ...]:
    """The text around the parts that are numbers."""
    return tuple(_NUMBER.split(name)[::2])


def layer_of(name: str) -> str:
    """The name up to the end of its layer's number, or "" if it has none."""
    return role(name).prefix


def stack_of(name: str) -> str | None:
    """The text before its layer's number, if it has one."""
    prefix = layer_of(name)
    return prefix.rstrip(digits) if prefix else None


def _place(order: Sequence[str | None], module: str | None) -> int:
    return order.index(module if module in order else None)


def place_in_layer(name: str) -> int:
    return _place(_LAYER_ORDER, role(name).name)


def sorted_by_name(items: Iterable[_Item], name_of: Callable[[_Item], str]) -> list[_Item]:
    """From the embeddings through each stack of layers to the head, and otherwise as they come."""
    stacks: dict[str, int] = {}

    def key(item: _Item) -> tuple[int, ...]:
        found = role(name := name_of(item))
        if found.layer is None:
            return _place(_MODEL_ORDER, found.name), stacks.setdefault(name, len(stacks))
        stack = stacks.setdefault(found.prefix.rstrip(digits), len(stacks))
        within = (found.layer, _place(_LAYER_ORDER, found.name), found.expert or 0)
        return _place(_MODEL_ORDER, None), stack, *within, found.parameter == "bias"

    return sorted(items, key=key)


def in_order(names: Iterable[str]) -> list[str]:
    return sorted_by_name(names, str)


def without_shared_ends(names: Sequence[str]) -> list[str]:
    """Less the leading parts that all of them have, and a ".weight" that all of them end in."""
    parts = [name.split(".") for name in names]
    if all(len(each) > 1 and each[-1] == "weight" for each in parts):
        parts = [each[:-1] for each in parts]
    while len({each[0] for each in parts}) == 1 and min(map(len, parts)) > 1:
        parts = [each[1:] for each in parts]
    return [".".join(each) for each in parts]


def ranges(numbers: Iterable[int]) -> str:
    """Such as "7" or "{0-3,8}", as a glob takes it."""
    runs: list[list[int]] = []
    for number in sorted(set(numbers)):
        if runs and runs[-1][1] == number - 1:
            runs[-1][1] = number
        else:
            runs.append([number, number])
    texts = [str(low) if low == high else f"{low}-{high}" for low, high in runs]
    return texts[0] if len(runs) == 1 and runs[0][0] == runs[0][1] else f"{{{','.join(texts)}}}"


def joint_name(names: Sequence[str]) -> str:
    """Names with one pattern as one name, such as "blk.{0-29}.ffn_up.weight"."""
    columns = map(set, zip(*map(_NUMBER.findall, names), strict=True))
    parts = (each.pop() if len(each) == 1 else ranges(map(int, each)) for each in columns)
    return _NUMBER.sub(lambda _: next(parts), names[0])
