"""Timing and tables for the benchmarks. Ours and each peer's are measured in the same run."""

import contextlib
import gc
import math
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.append(str(ROOT / "tests" / "interop"))  # the ggml oracle

missed: list[str] = []


def race(
    *rivals: Callable[[], object], rounds: int = 5, between: Callable[[], object] | None = None
) -> list[float]:
    """Each rival's best time in seconds. They take turns, so noise falls on all alike.

    The order changes each round, or a periodic stall would hit the same rival every time.
    `between` runs, untimed, before each turn.
    """
    best = [math.inf] * len(rivals)
    turns, dice = list(enumerate(rivals)), random.Random(0)
    for _ in range(rounds):
        dice.shuffle(turns)
        for index, rival in turns:
            if between:
                between()
            gc.disable()
            start = time.perf_counter()
            result = rival()
            best[index] = min(best[index], time.perf_counter() - start)
            gc.enable()
            del result
    return best


def geometric_mean(values: Iterable[float]) -> float:
    logs = [math.log(value) for value in values]
    return math.exp(sum(logs) / len(logs))


def table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Prints Markdown, as docs/benchmarks.md has it. Floats get three significant digits."""
    print(f"\n### {title}\n")
    for row in (columns, ["---"] * len(columns), *rows):
        cells = (
            f"{float(f'{cell:.3g}'):g}" if isinstance(cell, float) else str(cell) for cell in row
        )
        print("| " + " | ".join(cells) + " |", flush=True)
    print()


def target(
    name: str, value: float, *, at_least: float = -math.inf, at_most: float = math.inf
) -> None:
    """Prints a figure against its target, and remembers a miss for the summary."""
    bound = f"at least {at_least:g}" if at_least > -math.inf else f"at most {at_most:g}"
    met = at_least <= value <= at_most
    line = f"{name}: {value:.4g} (target: {bound})"
    print(f"- {line}{'' if met else ' MISSED'}", flush=True)
    if not met:
        missed.append(line)


@contextlib.contextmanager
def scratch() -> Iterator[Path]:
    """A temporary folder on the checkout's disk, since /tmp may be memory."""
    (ROOT / "build").mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=ROOT / "build", prefix="bench-") as folder:
        yield Path(folder)


def peak_private_mib(code: str) -> float:
    """The most anonymous memory that a new interpreter running `code` holds, sampled each ms."""
    peak = 0
    with subprocess.Popen(
        [sys.executable, "-c", f"{code}\nimport time; time.sleep(0.02)"]
    ) as child:
        while child.poll() is None:
            with contextlib.suppress(OSError, IndexError):
                status = Path(f"/proc/{child.pid}/status").read_text()
                peak = max(peak, int(status.split("RssAnon:")[1].split()[0]))
            time.sleep(0.001)
    if child.returncode:
        raise RuntimeError(f"the measured program failed:\n{code}")
    return peak / 1024
