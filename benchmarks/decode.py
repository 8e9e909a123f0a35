"""Decoding, against ggml's to_float, gguf-py and memset. Draws docs/images/decode.svg.

Speeds are in billions of weights a second.
"""

import ctypes
import functools
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import gguf
import ml_dtypes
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
SWEEPS = 5  # over all the types, so that a busy moment cannot spoil all of one type's turns
HUGE_PAGE = 2 << 20

DTYPES = {"float32": np.float32, "float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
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


def shaped(room: np.ndarray, dtype: str, rows: int) -> np.ndarray:
    return room.view(DTYPES[dtype])[: rows * WIDTH].reshape(rows, WIDTH)


def repeated(function: Callable[..., object], *arguments: object) -> Callable[[], None]:
    def calls() -> None:
        for _ in range(CALLS):
            function(*arguments)

    return calls


def cached_times(name: str) -> list[float]:
    """Seconds a call: ours to each of DTYPES, then ggml's to float32 if it has the type."""
    tensor, room = tensor_of(name, CACHED_ROWS), cache_room()
    if name not in WHOLE_TENSOR:
        data = room[WEIGHTS.nbytes :][: tensor.nbytes]
        data[:] = tensor.raw
        tensor = wb.Tensor.from_bytes(data, name, tensor.shape)
    rivals = [
        repeated(tensor.dequantize, dtype, shaped(room, dtype, CACHED_ROWS), 1) for dtype in DTYPES
    ]
    if name in ggml.decoded_types():
        addresses = tensor.raw.ctypes.data, room.ctypes.data
        rivals.append(repeated(ggml.decoder(name), *addresses, tensor.size))
    return [seconds / CALLS for seconds in harness.race(*rivals, rounds=30)]


def in_cache(names: list[str]) -> dict[str, tuple[float, float]]:
    """Returns our speed and ggml's, for the types that both decode."""
    sweeps = [[cached_times(name) for name in names] for _ in range(SWEEPS)]
    rows, speeds = [], {}
    for name, *times in zip(names, *sweeps, strict=True):
        ours, half, brain, *theirs = (WEIGHTS.size / np.min(times, axis=0) / 1e9).tolist()
        if theirs:
            speeds[name] = ours, theirs[0]
        compared = (theirs[0], ours / theirs[0]) if theirs else ("", "")
        rows.append((name, ours, *compared, half, brain))
    harness.table(
        "Decoding in cache, one thread (G weights/s, each side's call from Python included)",
        ("type", "float32", "ggml", "ratio", "float16", "bfloat16"),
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


def large_times(
    name: str, room: np.ndarray, fills: list[Callable[..., object]]
) -> list[tuple[float, float]]:
    """Our seconds and memset's: into `room` as each of DTYPES, then into a new array."""
    tensor = tensor_of(name, HUGE_ROWS)

    def times(ours: Callable[[], object], buffer: Callable[[], np.ndarray]) -> tuple[float, float]:
        peers = (lambda fill=fill: fill(buffer()) for fill in fills)
        seconds, *filling = harness.race(ours, *peers, rounds=3)
        return seconds, min(filling)

    def reusing(dtype: str) -> tuple[float, float]:
        out = shaped(room, dtype, HUGE_ROWS)
        return times(lambda: tensor.dequantize(dtype, out), lambda: out)

    return [*map(reusing, DTYPES), times(tensor.dequantize, lambda: np.empty_like(room))]


def in_memory(names: list[str]) -> None:
    room = np.ones(4 * HUGE_ROWS * WIDTH, np.uint8)
    threads = min(len(os.sched_getaffinity(0)), 16)
    with ThreadPoolExecutor(threads) as pool:
        fills = [functools.partial(memset, pool, count) for count in {1, threads}]
        sweeps = [[large_times(name, room, fills) for name in names] for _ in range(SWEEPS)]
        best = np.min(sweeps, axis=0)
        percents = (100 * best[..., 1] / best[..., 0]).tolist()
        rows = [(name, *row) for name, row in zip(names, percents, strict=True)]
        filling, zeroing = (
            min(harness.race(*(functools.partial(fill, room, byte) for fill in fills)))
            for byte in (0x3C, 0)
        )
    columns = (*(f"reused {dtype}" for dtype in DTYPES), "new float32")
    harness.table(
        f"Decoding {HUGE_ROWS} x {WIDTH}, % of memset on the better of 1 and {threads} threads",
        ("type", *columns),
        rows,
    )
    speeds = (room.size / seconds / 1e9 for seconds in (filling, zeroing))
    print("memset writes a non-zero byte at {:.3g} GB/s, and zeros at {:.3g}.\n".format(*speeds))
    for column, label in enumerate(columns, 1):
        shares = [row[column] for row in rows]
        title = f"decoding into {label}, % of memset"
        harness.target(f"{title}, geometric mean", harness.geometric_mean(shares), at_least=90)
        harness.target(f"{title}, lowest", min(shares), at_least=65)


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
