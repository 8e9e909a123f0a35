"""The index of rank and alpha patterns finds what trying each regular expression would."""

import random
import re

import numpy as np

from peft_folders import history
from weightbox.adapters import patterns

PIECES = ["a", "b", "1", "_", "-", ".", r"\.", ".*", r"\d", r"\x61", "[ab]", "(a|b)", "|", "?", "+"]
PIECES += ["^", "$", "{2}", r"\$", "(?i:A)", r"\141", "\\\\", "é"]


def test_the_index_agrees_with_the_regular_expressions():
    rng, index, plain = random.Random(0), patterns.Patterns(), []
    while len(plain) < 1500:
        text = "".join(rng.choices(PIECES, [6] * 7 + [1] * 16, k=rng.randint(0, 5)))
        try:
            plain.append(re.compile(rf"(?:.*\.)?(?:{text})"))
        except re.error:
            continue
        index.add(text, len(plain) - 1)
    for _ in range(200):
        path = "".join(rng.choices("aab1_-..é$", k=rng.randint(1, 7)))
        assert index.values(path) == [i for i, regex in enumerate(plain) if regex.fullmatch(path)]


def test_a_pattern_for_each_module_is_tried_on_few_others(tmp_path, monkeypatch):
    modules = [f"model.layers.{i // 50}.mlp.experts.{i % 50}.up_proj" for i in range(1000)]
    lineage = history(tmp_path, {f"{m}.weight": np.zeros((2, 4), "f4") for m in modules})
    state = {}
    for number, module in enumerate(modules):
        state[f"{module}.lora_A.weight"] = np.ones((1 + number % 3, 4), "f4")
        state[f"{module}.lora_B.weight"] = np.ones((2, 1 + number % 3), "f4")
    config = {
        "r": 9,
        "rank_pattern": {module: 1 + number % 3 for number, module in enumerate(modules)},
        "alpha_pattern": {f".*{re.escape(m[5:])}$": number for number, m in enumerate(modules)},
    }
    tries, compile = [], re.compile

    class Counted:
        def __init__(self, text):
            self.regex = compile(text)

        def fullmatch(self, path):
            tries.append(path)
            return self.regex.fullmatch(path)

    monkeypatch.setattr(patterns, "re", type("re", (), {"compile": Counted}))
    lineage.append_lora(state, config=config)
    assert len(modules) <= len(tries) <= 2 * len(modules)
    assert [tensor[0, 0] for tensor in lineage.checkout().values()] == list(range(len(modules)))
