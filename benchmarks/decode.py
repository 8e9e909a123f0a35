"""Decoding to float32, against ggml's to_float, gguf-py and memset. Draws docs/images/decode.svg.

Speeds are in billions of weights a second.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import gguf
import numpy as np

import ggml
import harness
import weightbox as wb
from decode_chart import draw

WIDTH = 4096
CACHED_ROWS = 16  # 256 KiB of output: it stays in the second-level cache
MATRIX_ROWS = 4096
HUGE_ROWS = 16384  # 256 MiB of output
CALLS = 8
HUGE_PAGE = 2 << 20

OURS_ALONE = ("fp8_e4m3", "fp8_e5m2", "q2_0", "q8_1", "q4_k_soa")
WHOLE_TENSOR = ("ternary", "dq4", "dq8", "dqt")
GEOMETRIC_MEAN_TARGETS = {"avx2": 4, "avx512": 7}

WEIGHTS = np.random.default_rng(0).normal(0, 0.02, (CACHED_ROWS, WIDTH)).astype(np.float32)


@functools.cache
def stored(name: str) -> np.ndarray:
    """WEIGHTS as bytes. Where ggml has the type, it makes them."""
    if name in ggml.codes():
        return ggml.quantize(name, WEIGHTS)
    return np.array(wb.quantize(WEIGHTS, name).raw)


def tensor_of(name: str, rows: int) -> wb.Tensor:
    copies = rows // CACHED_ROWS
    if name in WHOLE_TENSOR:
        return wb.quantize(np.tile(WEIGHTS, (copies, 1)), name)
    return wb.Tensor.from_bytes(np.tile(stored(name), copies), name, (rows, WIDTH))


def cache_room() -> np.ndarray:
    """Bytes on one huge page, which NumPy asks for. Small pages would collide in the cache."""
    room = np.empty(3 * HUGE_PAGE, np.uint8)
    return room[-room.ctypes.data % HUGE_PAGE :][:HUGE_PAGE]


def repeated(function: Callable[..., object], *arguments: object) -> Callable[[], None]:
    def calls() -> None:
        for _ in range(CALLS):
            function(*arguments)

    return calls


def cached_times(name: str) -> list[float]:
    """Seconds a call: ours on a full tensor and on one block, then ggml's if it has the type."""
    full = tensor_of(name, CACHED_ROWS)
    room = cache_room()
    out = room[: WEIGHTS.nbytes].view(np.float32).reshape(full.shape)
    if name in WHOLE_TENSOR:
        least = wb.quantize(WEIGHTS[0, :32], name)
    else:
        data = room[out.nbytes :][: full.nbytes]
        data[:] = full.raw
        count = ggml.traits(name).block_elements if name in ggml.codes() else 256
        full = wb.Tensor.from_bytes(data, name, full.shape)
        least = wb.Tensor.from_bytes(data[: data.size * count // full.size], name, (count,))
    rivals = [
        repeated(full.dequantize, "float32", out, 1),
        repeated(least.dequantize, "float32", out[0, : least.size], 1),
    ]
    if name in ggml.decoded_types():
        addresses = full.raw.ctypes.data, out.ctypes.data
        rivals += [
            repeated(ggml.decoder(name), *addresses, tensor.size) for tensor in (full, least)
        ]
    return [seconds / CALLS for seconds in harness.race(*rivals, rounds=30)]


def in_cache(names: list[str]) -> dict[str, tuple[float, float]]:
    """Returns our speed and ggml's, for the types that both decode."""
    # Several sweeps, so that a busy moment cannot spoil all of one type's turns.
    sweeps = [[cached_times(name) for name in names] for _ in range(5)]
    rows, speeds = [], {}
    for name, *times in zip(names, *sweeps, strict=True):
        best = np.min(times, axis=0).tolist()
        ours = WEIGHTS.size / (best[0] - best[1]) / 1e9
        if len(best) == 2:
            rows.append((name, ours, "", "", ""))
            continue
        theirs = WEIGHTS.size / (best[2] - best[3]) / 1e9
        speeds[name] = ours, theirs
        rows.append((name, ours, theirs, ours / theirs, best[2] / best[0]))
    harness.table(
        "Decoding in cache, one thread (G weights/s, less each side's time for a one-block call)",
        ("type", "weightbox", "ggml", "ratio", "ratio with the calls' overhead"),
        rows,
    )
    ratios = {name: ours / theirs for name, (ours, theirs) in speeds.items()}
    harness.target(
        "decoding in cache against ggml, geometric mean",
        harness.geometric_mean(ratios.values()),
        at_least=GEOMETRIC_MEAN_TARGETS.get(wb.isa(), 1),
    )
    harness.target("decoding in cache against ggml, lowest", min(ratios.values()), at_least=1)
    harness.target("decoding q4_k in cache against ggml", ratios["q4_k"], at_least=3)
    return speeds


def memset(pool: ThreadPoolExecutor, threads: int, out: np.ndarray, byte: int = 0x3C) -> np.ndarray:
    """Not with zeros by default: some processors write those without moving the data."""
    parts = np.array_split(out, threads)
    list(pool.map(lambda part: ctypes.memset(part.ctypes.data, byte, part.nbytes), parts))
    return out


def memory_row(name: str, out: np.ndarray, fills: list[Callable[..., object]]) -> list[float]:
    """Our speed, memset's and the percentage: into `out`, then into a new array."""
    tensor, row = tensor_of(name, HUGE_ROWS), []
    for ours, buffer in (
        (lambda: tensor.dequantize(out=out), lambda: out),
        (tensor.dequantize, lambda: np.empty_like(out)),
    ):
        peers = (lambda fill=fill, buffer=buffer: fill(buffer()) for fill in fills)
        seconds, *filling = harness.race(ours, *peers, rounds=4)
        row += out.size / seconds / 1e9, out.size / min(filling) / 1e9, 100 * min(filling) / seconds
    return row


def in_memory(names: list[str]) -> None:
    out = np.ones((HUGE_ROWS, WIDTH), np.float32)
    threads = min(len(os.sched_getaffinity(0)), 16)
    with ThreadPoolExecutor(threads) as pool:
        fills = [functools.partial(memset, pool, count) for count in {1, threads}]
        rows = [(name, *memory_row(name, out, fills)) for name in names]
        zeroing = min(harness.race(*(functools.partial(fill, out, 0) for fill in fills)))
    harness.table(
        f"Decoding to 256 MiB (G weights/s; memset takes the better of 1 and {threads} threads)",
        ("type", "reused buffer", "memset", "%", "new array", "memset", "%"),
        rows,
    )
    print(f"memset writes a non-zero byte. With zeros it reaches {out.size / zeroing / 1e9:.3g}.\n")
    for label, column in (("a reused buffer", 3), ("a new array", 6)):
        shares = [row[column] for row in rows]
        title = f"decoding into {label}, % of memset"
        harness.target(f"{title}, geometric mean", harness.geometric_mean(shares), at_least=80)
        harness.target(f"{title}, lowest", min(shares), at_least=50)


def against_gguf_py(names: list[str]) -> None:
    rows = {}
    for name in names:
        kind = getattr(gguf.GGMLQuantizationType, name.upper(), None)
        if kind is None:
            continue
        tensor = tensor_of(name, MATRIX_ROWS)
        peer = functools.partial(gguf.dequantize, tensor.raw.reshape(MATRIX_ROWS, -1), kind)
        try:
            ours, theirs = harness.race(tensor.dequantize, peer, rounds=7)
        except NotImplementedError:
            continue
        rows[name] = name, tensor.size / ours / 1e9, tensor.size / theirs / 1e9, theirs / ours
    harness.table(
        f"Decoding {MATRIX_ROWS} x {WIDTH} into a new array (G weights/s)",
        ("type", "weightbox", "gguf-py", "ratio"),
        rows.values(),
    )
    harness.target("decoding q4_k against gguf-py", rows["q4_k"][3], at_least=10)


def main() -> None:
    shared = ggml.decoded_types()
    names = [*shared, *OURS_ALONE, *WHOLE_TENSOR]
    chart = harness.ROOT / "docs" / "images" / "decode.svg"
    chart.parent.mkdir(exist_ok=True)
    chart.write_text(draw(in_cache(names), wb.isa()))
    in_memory(names)
    against_gguf_py(shared)
