"""The whole conversion with second moments, beside llama-quantize --imatrix, on one thread."""

import os
import sys
import warnings
from pathlib import Path

import numpy as np

import harness
import weightbox as wb

WIDTH, INNER, LAYERS, TOKENS = 2048, 8192, 2, 256  # the layers of SmolLM2-1.7B
BLOCKS = {"blocks of 1,024": 1024, "whole": INNER}
SHAPES = {
    "attn_q": (WIDTH, WIDTH),
    "attn_k": (WIDTH, WIDTH),
    "attn_v": (WIDTH, WIDTH),
    "attn_output": (WIDTH, WIDTH),
    "ffn_gate": (INNER, WIDTH),
    "ffn_up": (INNER, WIDTH),
    "ffn_down": (WIDTH, INNER),
}
SHARING = {"attn_k": "attn_q", "attn_v": "attn_q", "ffn_up": "ffn_gate"}


def make_model(path: Path) -> None:
    random = np.random.default_rng(0)
    tensors = {
        f"blk.{layer}.{role}.weight": wb.quantize(random.standard_normal(shape, "f4") / 50, "f16")
        for layer in range(LAYERS)
        for role, shape in SHAPES.items()
    }
    keys = {
        "general.architecture": "llama",
        "llama.block_count": LAYERS,
        "llama.context_length": TOKENS,
        "llama.embedding_length": WIDTH,
        "llama.feed_forward_length": INNER,
        "llama.attention.head_count": 32,
        "llama.attention.layer_norm_rms_epsilon": 1e-5,
    }
    with warnings.catch_warnings(action="ignore", category=wb.LossWarning):  # it has only layers
        wb.save(path, tensors, keys)


def make_calibration(path: Path, block: int) -> None:
    """Of random inputs. With a block of 0, it is a plain importance matrix."""
    tensors = {}
    keys = {"imatrix.datasets": ["random"], "imatrix.chunk_count": 1, "imatrix.chunk_size": TOKENS}
    for layer in range(LAYERS):
        for role, (_, width) in SHAPES.items():
            name = f"blk.{layer}.{role}.weight"
            x = np.random.default_rng(layer).standard_normal((TOKENS, width), "f4")
            tensors[f"{name}.in_sum2"] = np.square(x).sum(0)[None]
            tensors[f"{name}.counts"] = np.full((1, 1), TOKENS, "f4")
            if block and role in SHARING:
                keys[f"imatrix.moments.{name}"] = f"blk.{layer}.{SHARING[role]}.weight"
            elif block:
                parts = np.hsplit(x, max(width // block, 1))
                tensors[f"{name}.moments"] = np.vstack([p.T @ p for p in parts])[None] / TOKENS
    wb.save(path, tensors, {"general.type": "imatrix"} | keys)


def cost(*words: object) -> tuple[float, float]:
    """A command's processor time, and its peak private memory in MiB."""
    argv = list(map(str, words))
    silence = "null = os.open(os.devnull, os.O_WRONLY); os.dup2(null, 1); os.dup2(null, 2)"
    before = sum(os.times()[2:4])
    memory = harness.peak_private_mib(f"import os; {silence}; os.execv({argv[0]!r}, {argv!r})")
    return sum(os.times()[2:4]) - before, memory


def main() -> None:
    if not os.environ.get("WEIGHTBOX_LLAMA_CPP"):
        print("calibrated: skipped, as WEIGHTBOX_LLAMA_CPP is not set")
        return
    peer = Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin/llama-quantize")
    rows = []
    with harness.scratch() as scratch:
        model, out = scratch / "f16.gguf", scratch / "out.gguf"
        make_model(model)
        for block in (0, *BLOCKS.values()):
            make_calibration(scratch / f"{block}.gguf", block)
        convert = (sys.executable, "-m", "weightbox", "convert", model, out, "--threads", 1)
        for mix in ("q4_k_m", "q3_k_m"):
            theirs = cost(peer, "--imatrix", scratch / "0.gguf", model, out, mix, 1)
            for title, block in BLOCKS.items():
                ours = cost(*convert, "--mix", mix, "--imatrix", scratch / f"{block}.gguf")
                rows.append((mix, title, *ours, *theirs, ours[0] / theirs[0]))
    harness.table(
        f"Quantizing {LAYERS} layers of {WIDTH} x {INNER} with second moments, in processor time",
        ("Mix", "Moments", "weightbox (s)", "MiB", "llama-quantize (s)", "MiB", "Time ratio"),
        rows,
    )
    for title in BLOCKS:
        slowest = max(row[6] for row in rows if row[1] == title)
        harness.target(f"time against llama-quantize --imatrix, {title}", slowest, at_most=1)
    layer_mib = 4 * (3 * WIDTH**2 + INNER**2) / 2**20
    harness.target("memory with moments, MiB", max(row[3] for row in rows), at_most=layer_mib)
