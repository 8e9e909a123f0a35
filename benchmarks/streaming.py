"""The resident memory of passes over a large model, and a conversion of one that is not cached."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import harness
import weightbox as wb

SIDE = 4096  # a bf16 matrix is 32 MiB
TALL = 16  # the embedding is as large as this many


def write_model(path: Path, gib: float, scale: float) -> None:
    values = np.random.default_rng(0).standard_normal((SIDE, SIDE), np.float32) * scale
    block = wb.quantize(values, "bf16")
    rows = np.arange(SIDE)
    layers = {f"layer.{i}": block.take(np.roll(rows, i)) for i in range(int(gib * 32) - TALL)}
    wb.save(path, {"embedding": wb.concat([block] * TALL), **layers}, progress=False)


def peak_resident_mib(code: str) -> float:
    """Of a new interpreter that runs `code`: mapped pages, private memory and Python itself."""
    script = f"import weightbox as wb\n{code}\nprint(open('/proc/self/status').read())"
    status = subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.PIPE)
    return int(status.stdout.split(b"VmHWM:")[1].split()[0]) / 1024


def resident(folder: Path, base: Path, gib: float) -> None:
    tuned, history, out = folder / "tuned.safetensors", folder / "base.hk", folder / "out.gguf"
    write_model(tuned, gib, 0.02001)
    calls = {
        "convert": f"wb.convert('{base}', '{history}')",
        "convert to q8_0": f"wb.convert('{history}', '{out}', encoding='q8_0')",
        "diff": f"wb.diff('{base}', '{tuned}')",
        "append_delta": f"wb.Lineage('{history}').append_delta('{tuned}')",
        "merge": f"wb.Lineage('{history}').merge('{tuned}')",
    }
    peaks = {name: peak_resident_mib(code) for name, code in calls.items()}
    harness.table(
        f"Peak resident memory over {gib:g} GiB of bf16, whose largest tensor is 512 MiB",
        ("Call", "MiB"),
        [("import weightbox", peak_resident_mib("")), *peaks.items()],
    )
    harness.target("the most resident MiB", max(peaks.values()), at_most=300)
    for path in (tuned, history, out):
        path.unlink()


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def read(path: Path) -> None:
    buffer = bytearray(2 << 20)
    with path.open("rb", buffering=0) as file:
        while file.readinto(buffer):
            pass


def seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def cold_and_warm(source: Path, out: Path, encoding: str) -> list[float]:
    """The seconds of a cold read, then of a warm conversion, then of a cold one."""
    convert = partial(wb.convert, source, out, encoding=encoding, progress=False)
    times = []
    for is_cold, call in ((True, partial(read, source)), (False, convert), (True, convert)):
        if is_cold:
            evict(source)
        times.append(seconds(call))
        out.unlink(missing_ok=True)
    return times


def cold(folder: Path, base: Path, gib: float) -> None:
    rows = []
    for encoding in ("q4_0", "q4_k"):
        rounds = [cold_and_warm(base, folder / "out.gguf", encoding) for _ in range(3)]
        reading, warm, converting = map(min, zip(*rounds, strict=True))
        rows.append((encoding, reading, warm, converting, converting / max(reading, warm)))
    harness.table(
        f"Converting {gib:g} GiB of bf16 that is not in the page cache, in seconds",
        ("To", "Cold read", "Warm conversion", "Cold conversion", "Over the longer of those"),
        rows,
    )
    harness.target("cold conversion / the longer", max(row[-1] for row in rows), at_most=1.2)


def main(gib: float = 3) -> None:
    with harness.scratch() as folder:
        base = folder / "base.safetensors"
        write_model(base, gib, 0.02)
        cold(folder, base, gib)
        resident(folder, base, gib)
