"""KL divergence from f16, beside llama-quantize --imatrix on the same calibration text.

The calibrations, and what llama.cpp's programs make and measure, are kept in build/quality: remove
it to start afresh. The results go to docs/quality.json, from which the README's chart is drawn.
LARGE=1 adds a model of 1.7 billion weights.
"""

import gzip
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import harness
import quality_chart
import weightbox as wb

CACHE, RESULTS = harness.ROOT / "build/quality", harness.ROOT / "docs/quality.json"
CONTEXT = 512  # llama-perplexity judges the second half of each chunk of this many tokens
THREADS = int(os.environ.get("OMP_NUM_THREADS", min(len(os.sched_getaffinity(0)), 16)))
MIXES = ("q4_k_m", "iq4_xs", "q3_k_m", "q2_k", "iq2_m")
WAYS = ("imatrix", "calibration", "size")
JUDGED = ("prose", "manual", "code")
PEER = "llama-quantize"


@dataclass(frozen=True)
class Subject:
    """A model, and how much is done with it."""

    repository: str
    calibration_chunks: int = 16
    judged_chunks: int = 4
    mixes: tuple[str, ...] = MIXES
    ways: tuple[str, ...] = WAYS
    dtype: str = "float32"  # for calibrating

    @property
    def name(self) -> str:
        return self.repository.rpartition("/")[2]

    def file(self, name: str) -> Path:
        folder = CACHE / f"{self.name}-{self.calibration_chunks}-{self.judged_chunks}"
        folder.mkdir(parents=True, exist_ok=True)
        return folder / name


SMALL = (Subject("openai-community/gpt2"), Subject("HuggingFaceTB/SmolLM2-135M", judged_chunks=2))
LARGE = Subject(
    "HuggingFaceTB/SmolLM2-1.7B-Instruct",
    calibration_chunks=8,
    judged_chunks=1,
    mixes=("q4_k_m", "q2_k"),
    ways=("calibration",),
    dtype="bfloat16",
)


def installed(pattern: str) -> str:
    path = min(Path("/usr").glob(pattern))
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return data.decode(errors="ignore")


@cache
def texts() -> dict[str, Path]:
    """From Debian's packages. The calibration's three kinds take turns, so any start has all."""
    kinds = (
        "share/games/fortunes/science",
        "lib/python3*/pydoc_data/topics.py",
        "lib/python3*/zipfile.py",
    )
    sources = [re.sub(r"(?m)^%\n|^ +'|\\n'$", "", installed(kind)) for kind in kinds]
    pieces = (text[at : at + 1500] for at in range(3000, 30000, 1500) for text in sources)
    jargon = installed("share/doc/jargon-text/jargon.txt.gz")
    contents = {
        "calibration": "".join(pieces),
        "prose": re.sub(r"\n +", "\n", jargon[jargon.rindex("General Appearance") :]),
        "manual": installed("share/perl/*/pod/perlretut.pod"),
        "code": installed("share/perl/*/Text/Balanced.pm"),
    }
    CACHE.mkdir(parents=True, exist_ok=True)
    for name, text in contents.items():
        if not (CACHE / f"{name}.txt").exists():
            (CACHE / f"{name}.txt").write_text(text[:60000])
    return {name: CACHE / f"{name}.txt" for name in contents}


def timed(*words: object) -> tuple[str, float]:
    """What a command printed, and its processor time."""
    before = os.times()
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, errors="replace")
    if done.returncode:
        raise RuntimeError(f"{words[0]} failed:\n{done.stderr[-2000:]}")
    return done.stdout + done.stderr, sum(os.times()[2:4]) - sum(before[2:4])


def peer(program: str, *words: object) -> tuple[str, float]:
    return timed(Path(os.environ["WEIGHTBOX_LLAMA_CPP"], "bin", program), *words)


def ours(*words: object) -> float:
    return timed(sys.executable, "-m", "weightbox", *words)[1]


def run_model(program: str, model: Path, text: str, chunks: int, *words: object) -> str:
    sizes = ("-c", CONTEXT, "-b", CONTEXT, "--chunks", chunks, "-t", THREADS, "-fit", "off")
    return peer(program, "-m", model, "-f", texts()[text], *sizes, *words)[0]


def folder_of(subject: Subject) -> str:
    from huggingface_hub import snapshot_download

    wanted = ["model.safetensors", "*config.json", "tokenizer.json", "vocab.json", "merges.txt"]
    return snapshot_download(subject.repository, allow_patterns=wanted)


def f16_of(subject: Subject) -> Path:
    path = subject.file("f16.gguf")
    if not path.exists():
        wb.convert(folder_of(subject), path, "f16")
    return path


def imatrix_of(subject: Subject) -> Path:
    path, partial = subject.file("imatrix.gguf"), subject.file("partial.gguf")
    if not path.exists():
        chunks = subject.calibration_chunks
        run_model(
            "llama-imatrix", f16_of(subject), "calibration", chunks, "--no-ppl", "-o", partial
        )
        partial.rename(path)
    return path


def calibration_of(subject: Subject) -> Path:
    path = subject.file("calibration.gguf")
    if not path.exists():
        amount = ("--context", CONTEXT, "--chunks", subject.calibration_chunks)
        extra = ("--dtype", subject.dtype, *["--no-sensitivity"] * ("size" not in subject.ways))
        ours("calibrate", folder_of(subject), texts()["calibration"], path, *amount, *extra)
    return path


def divergence(subject: Subject, model: Path, text: str) -> list[float]:
    """The mean over the judged tokens, and its standard error."""

    def perplexity(path: Path, logits: Path, *words: str) -> str:
        options = ("--kl-divergence-base", logits, *words)
        return run_model("llama-perplexity", path, text, subject.judged_chunks, *options)

    logits, partial = subject.file(f"{text}.logits"), subject.file(f"{text}.partial")
    if not logits.exists():
        perplexity(f16_of(subject), partial)
        partial.rename(logits)
    printed = perplexity(model, logits, "--kl-divergence")
    return list(map(float, re.findall(r"Mean +KLD: +([\d.]+) +± +([\d.]+)", printed)[0]))


def judge(subject: Subject, model: Path, seconds: float) -> dict[str, Any]:
    """A file with the same tensors is judged once. The file is removed."""
    memory = subject.file(f"{wb.open(model).fingerprint[:16]}.json")
    if not memory.exists():
        found = {text: divergence(subject, model, text) for text in JUDGED}
        memory.write_text(json.dumps(found))
    result = {"bytes": model.stat().st_size, "seconds": round(seconds, 1)}
    model.unlink()
    return result | {"divergence": json.loads(memory.read_text())}


def their_result(subject: Subject, mix: str) -> dict[str, Any]:
    memory, model = subject.file(f"{mix}.json"), subject.file(f"their-{mix}.gguf")
    if not memory.exists():
        files = ("--imatrix", imatrix_of(subject), f16_of(subject), model)
        memory.write_text(json.dumps(judge(subject, model, peer(PEER, *files, mix, THREADS)[1])))
    return json.loads(memory.read_text())


def our_result(subject: Subject, mix: str, way: str) -> dict[str, Any]:
    imatrix = imatrix_of(subject) if way == "imatrix" else calibration_of(subject)
    types = ("--size", their_result(subject, mix)["bytes"]) if way == "size" else ("--mix", mix)
    model = subject.file(f"{way}-{mix}.gguf")
    options = (*types, "--imatrix", imatrix, "--threads", THREADS)
    return judge(subject, model, ours("convert", f16_of(subject), model, *options))


def measure(subject: Subject) -> None:
    found = {
        mix: {PEER: their_result(subject, mix)}
        | {way: our_result(subject, mix, way) for way in subject.ways}
        for mix in subject.mixes
    }
    RESULTS.write_text(json.dumps(results() | {subject.name: found}, indent=1) + "\n")


def results() -> dict[str, Any]:
    """By model, mix and way."""
    return json.loads(RESULTS.read_text()) if RESULTS.exists() else {}


def ratio(ways: dict[str, Any], way: str) -> float:
    return quality_chart.divergence(ways[way]) / quality_chart.divergence(ways[PEER])


def show(subject: Subject) -> None:
    rows = [
        (
            mix,
            f"{ways[PEER]['bytes'] / 1e6:.1f}",
            quality_chart.divergence(ways[PEER]),
            *(f"{ratio(ways, way):.2f}" for way in subject.ways),
            *(ways[way]["seconds"] for way in (PEER, *subject.ways)),
        )
        for mix, ways in results()[subject.name].items()
    ]
    times = (f"{way} (s)" for way in (PEER, *subject.ways))
    harness.table(subject.name, ("Mix", "MB", f"{PEER}'s KL", *subject.ways, *times), rows)


def show_each_text(every: list[dict[str, Any]]) -> None:
    def mean(way: str, text: str) -> float:
        return harness.geometric_mean(ways[way]["divergence"][text][0] for ways in every)

    rows = [(text, *(mean(way, text) / mean(PEER, text) for way in WAYS)) for text in JUDGED]
    harness.table("The ratios on each text, over the small models", ("Text", *WAYS), rows)


def check_targets(every: list[dict[str, Any]]) -> None:
    means = {way: harness.geometric_mean(ratio(ways, way) for ways in every) for way in WAYS}
    worst = max(ratio(ways, "calibration") for ways in every)
    largest = max(ways["size"]["bytes"] / ways[PEER]["bytes"] for ways in every)
    harness.target("divergence with its importance matrix", means["imatrix"], at_most=1)
    harness.target("divergence with our calibration", means["calibration"], at_most=0.7)
    harness.target("the same, for the worst mix", worst, at_most=1)
    harness.target("divergence with a size", means["size"], at_most=0.9 * means["calibration"])
    harness.target("size, for the largest file", largest, at_most=1)


def report() -> None:
    for subject in (*SMALL, LARGE):
        if subject.name in results():
            show(subject)
    every = [ways for subject in SMALL for ways in results()[subject.name].values()]
    show_each_text(every)
    check_targets(every)
    chart = quality_chart.draw({subject.name: results()[subject.name] for subject in SMALL})
    (harness.ROOT / "docs/images/quality.svg").write_text(chart)


def main() -> None:
    if not os.environ.get("WEIGHTBOX_LLAMA_CPP"):
        print("quality: skipped, as WEIGHTBOX_LLAMA_CPP is not set")
        return
    for subject in (*SMALL, LARGE) if os.environ.get("LARGE") else SMALL:
        measure(subject)
    report()
