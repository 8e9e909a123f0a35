"""Encoding against ggml, and stats against gguf-py with NumPy, on GPT-2's matrices."""

from functools import partial
from pydoc_data.topics import topics

import gguf
import numpy as np
import torch
from huggingface_hub import hf_hub_download
from transformers import AutoModel, AutoTokenizer

import ggml
import harness
import weightbox as wb

SEARCHED = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
GRIDS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]
ROUNDED = ["f16", "bf16", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "tq2_0", "mxfp4", "nvfp4"]
MEASURED = ["f32", "f16", "bf16", "q8_0", "q4_0", "q4_k", "q6_k", "iq4_xs"]


def rmse(encoding: str, blocks: np.ndarray, values: np.ndarray) -> float:
    errors = ggml.to_float(encoding, blocks) - values.ravel()
    return float(np.sqrt(np.mean(np.square(errors), dtype=np.float64)))


def encoding_row(encoding: str, values: np.ndarray) -> tuple[str, float, float, float, float]:
    ours = partial(wb.quantize, values, encoding, threads=1)
    theirs = partial(ggml.quantize, encoding, values)
    our_time, their_time = harness.race(ours, theirs)
    error_ratio = rmse(encoding, ours().raw, values) / rmse(encoding, theirs(), values)
    millions = values.size / 1e6
    return encoding, millions / our_time, millions / their_time, their_time / our_time, error_ratio


def matrices_and_moments() -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows of a layer that the searches were not tuned on, and moments from Python's manual."""
    name = "openai-community/gpt2"
    model = AutoModel.from_pretrained(name, n_layer=8).eval()
    tokens = AutoTokenizer.from_pretrained(name)(
        topics["types"], return_tensors="pt", verbose=False
    )
    layer, pairs = model.h[7], []

    def record(module: torch.nn.Module, arguments: tuple[torch.Tensor]) -> None:
        x = arguments[0].flatten(0, 1).numpy()
        pairs.append((np.ascontiguousarray(module.weight.numpy().T[:384]), x.T @ x / len(x)))

    for module in (layer.attn.c_attn, layer.attn.c_proj, layer.mlp.c_fc):
        module.register_forward_pre_hook(record)
    model.requires_grad_(False)(tokens["input_ids"][0, :2048].reshape(4, 512))
    return pairs


def guided_figures(encoding: str, values: np.ndarray, moments: np.ndarray) -> list[float]:
    squares = np.diag(moments).copy()
    ours = partial(wb.quantize, values, encoding, threads=1, importance=squares)
    fed = partial(wb.quantize, values, encoding, threads=1, importance=moments)
    theirs = partial(ggml.quantize, encoding, values, squares)
    our_error, their_error = (
        ((ggml.to_float(encoding, blocks).reshape(values.shape) - values) ** 2 @ squares).sum()
        for blocks in (ours().raw, theirs())
    )
    our_time, fed_time, their_time = harness.race(ours, fed, theirs, rounds=2)
    millions = values.size / 1e6
    speeds = [millions / our_time, millions / their_time, their_time / our_time]
    return [*speeds, our_error / their_error, millions / fed_time]


def report_guided() -> None:
    pairs, rows = matrices_and_moments(), {}
    for encoding in SEARCHED + GRIDS:
        figures = zip(*(guided_figures(encoding, *pair) for pair in pairs), strict=True)
        rows[encoding] = [harness.geometric_mean(column) for column in figures]
    harness.table(
        "Encoding with an importance vector on one thread, in millions of weights a second",
        ["type", "weightbox", "ggml", "speed ratio", "weighted error ratio", "with second moments"],
        [(encoding, *row) for encoding, row in rows.items()],
    )
    for title, encodings, least in (("K-quants and iq4", SEARCHED, 20), ("grid types", GRIDS, 10)):
        speed = harness.geometric_mean(rows[encoding][2] for encoding in encodings)
        harness.target(f"{title} with importance against ggml's", speed, at_least=least)
    worst = max(row[3] for row in rows.values())
    harness.target("worst weighted error against ggml's", worst, at_most=1.02)


def numpy_stats(blocks: np.ndarray, encoding: str, bins: int) -> tuple[object, ...]:
    values = gguf.dequantize(blocks, gguf.GGMLQuantizationType[encoding.upper()])
    counts = [np.count_nonzero(mask) for mask in (values == 0, np.isnan(values), np.isinf(values))]
    span = values.min(), values.max()
    histogram = np.histogram(values, bins, span) if bins else None
    return counts, span, values.mean(), values.std(), histogram


def stats_row(encoding: str, values: np.ndarray) -> tuple[str, float, float, float, float, float]:
    tensor = wb.quantize(values, encoding)
    peer = partial(numpy_stats, tensor.raw.reshape(len(values), -1), encoding)
    ours, one_thread, theirs, our_moments, their_moments = harness.race(
        partial(tensor.stats, 64),
        partial(tensor.stats, 64, threads=1),
        partial(peer, 64),
        partial(tensor.stats, 0),
        partial(peer, 0),
        rounds=3,
    )
    millions = values.size / 1e6
    ratios = theirs / ours, theirs / one_thread, their_moments / our_moments
    return encoding, millions / ours, millions / theirs, *ratios


def main() -> None:
    model = wb.open(hf_hub_download("openai-community/gpt2", "model.safetensors"))
    matrix = np.ascontiguousarray(model["h.5.mlp.c_fc.weight"].numpy().T)
    searched = [encoding_row(encoding, matrix) for encoding in SEARCHED]
    harness.table(
        "Encoding on one thread, in millions of weights a second",
        ["type", "weightbox", "ggml", "speed ratio", "RMSE ratio"],
        searched + [encoding_row(encoding, matrix) for encoding in ROUNDED],
    )
    speed = harness.geometric_mean(row[3] for row in searched)
    harness.target("K-quant and iq4 encoding against ggml, geometric mean", speed, at_least=8)
    harness.target("worst RMSE against ggml's", max(row[4] for row in searched), at_most=1.005)

    report_guided()

    embeddings = model["wte.weight"][:16384]
    rows = [stats_row(encoding, embeddings) for encoding in MEASURED]
    harness.table(
        "Stats with a histogram, in millions of weights a second",
        ["type", "weightbox", "gguf-py + NumPy", "ratio", "on one thread", "without a histogram"],
        rows,
    )
    harness.target("stats against gguf-py and NumPy, worst", min(r[3] for r in rows), at_least=10)
