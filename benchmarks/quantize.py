"""The whole `weightbox convert` command against llama-quantize, on the same threads."""

import json
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np

import harness
import weightbox as wb

WIDTH, INNER, LAYERS, VOCABULARY = 1024, 3072, 16, 32768  # 285 million weights


def make_folder(path: Path) -> None:
    """A Llama whose rows are all whole K-quant blocks."""
    shapes = {"model.embed_tokens": (VOCABULARY, WIDTH), "lm_head": (VOCABULARY, WIDTH)}
    for layer in range(LAYERS):
        for module, shape in {
            "self_attn.q_proj": (WIDTH, WIDTH),
            "self_attn.k_proj": (WIDTH, WIDTH),
            "self_attn.v_proj": (WIDTH, WIDTH),
            "self_attn.o_proj": (WIDTH, WIDTH),
            "mlp.gate_proj": (INNER, WIDTH),
            "mlp.up_proj": (INNER, WIDTH),
            "mlp.down_proj": (WIDTH, INNER),
        }.items():
            shapes[f"model.layers.{layer}.{module}"] = shape
    random = np.random.default_rng(0)
    tensors = {
        f"{name}.weight": wb.quantize(random.standard_normal(shape, np.float32) / 50, "f16")
        for name, shape in shapes.items()
    }
    config = {
        "model_type": "llama",
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": 16,
    }
    wb.save(path, tensors, files={"config.json": json.dumps(config).encode()})


def command(*words: object) -> None:
    subprocess.run(list(map(str, words)), check=True, capture_output=True)


def main() -> None:
    if not os.environ.get("WEIGHTBOX_LLAMA_CPP"):
        print("quantize: skipped, as WEIGHTBOX_LLAMA_CPP is not set")
        return
    peer = Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin/llama-quantize")
    threads = min(len(os.sched_getaffinity(0)), 16)
    with harness.scratch() as scratch:
        folder, f16, out = scratch / "hf", scratch / "f16.gguf", scratch / "out.gguf"
        make_folder(folder)
        wb.convert(folder, f16)
        ours = partial(command, sys.executable, "-m", "weightbox", "convert", "--threads", threads)
        rows = []
        for mix in ("q4_k_m", "q5_k_m", "q3_k_m"):
            from_gguf, from_folder, theirs = harness.race(
                partial(ours, f16, out, "--encoding", mix),
                partial(ours, folder, out, "--encoding", mix),
                partial(command, peer, f16, out, mix, threads),
                rounds=2,
                between=partial(out.unlink, missing_ok=True),
            )
            rows.append((mix, theirs, from_gguf, theirs / from_gguf, from_folder))
    harness.table(
        f"Quantizing a Llama of 285M weights from f16, whole command, {threads} threads",
        ("Mix", "llama-quantize (s)", "weightbox (s)", "Ratio", "From the folder (s)"),
        rows,
    )
    harness.target("q4_k_m, whole command, against llama-quantize", rows[0][3], at_least=5)
