"""The whole `weightbox convert` command against llama-quantize, on a real model."""

import os
import resource
import subprocess
import sys
import time
from pathlib import Path

import harness
import quality
import weightbox as wb

MIX = "q4_k_m"


def run(out: Path, *words: object) -> tuple[float, float]:
    """The seconds of a command that writes `out`: on the clock, and of the processors."""
    out.unlink(missing_ok=True)
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run(list(map(str, words)), check=True, capture_output=True)
    seconds, after = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    return seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main() -> None:
    if not os.environ.get("WEIGHTBOX_LLAMA_CPP"):
        print("quantize: skipped, as WEIGHTBOX_LLAMA_CPP is not set")
        return
    peer = Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin/llama-quantize")
    threads = min(len(os.sched_getaffinity(0)), 16)
    ours = (sys.executable, "-m", "weightbox", "convert", "--threads", threads, "--mix", MIX)
    folder = quality.folder_of(quality.LARGE)
    with harness.scratch() as scratch:
        bf16, out = scratch / "bf16.gguf", scratch / "out.gguf"
        wb.convert(folder, bf16, progress=False)
        from_folder, from_gguf = (
            min(run(out, *ours, source, out) for _ in range(3)) for source in (folder, bf16)
        )
        theirs = run(out, peer, bf16, out, MIX, threads)  # once, as it takes a minute
    harness.table(
        f"{quality.LARGE.repository} from bf16 to {MIX}, whole command, {threads} threads",
        ("Command", "Seconds", "Processor seconds", "Ratio"),
        [
            (name, seconds, busy, theirs[0] / seconds)
            for name, (seconds, busy) in {
                "llama-quantize, from a GGUF": theirs,
                "weightbox, from that GGUF": from_gguf,
                "weightbox, from the folder": from_folder,
            }.items()
        ],
    )
    harness.target(f"{MIX} against llama-quantize", theirs[0] / from_gguf[0], at_least=22)
