"""Runs the benchmarks that are named, or else all but quality, which takes longer than the rest.

python benchmarks/run.py [decode files ...]
"""

import importlib
import os
import re
import sys
from pathlib import Path

import harness
import weightbox as wb


def processor() -> str:
    found = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return found[1] if found else "unknown processor"


def main() -> None:
    scripts = sorted(Path(__file__).parent.glob("*.py"))
    topics = [path.stem for path in scripts if "\ndef main(" in path.read_text()]
    topics = [topic for topic in topics if topic not in ("run", "quality")]
    print(f"{processor()}, {len(os.sched_getaffinity(0))} cores, {wb.isa()} kernels")
    for topic in sys.argv[1:] or topics:
        importlib.import_module(topic).main()
    print("\nTargets missed:", *harness.missed or ["none"], sep="\n- ")


if __name__ == "__main__":
    main()
