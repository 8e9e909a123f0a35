"""What an append costs as the base and the history grow, and what a delta costs."""

import json
import mmap
import os
import statistics
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import harness
import weightbox as wb
from weightbox.operations import LowRank, Rescale

Arrays = dict[str, np.ndarray]
Row = tuple[object, ...]

MIB = 1 << 20
SIDE, TARGETS, RANK = 1024, 8, 64  # eight f32 pairs of this rank are 4 MiB
rng = np.random.default_rng(0)


def write_base(path: Path, size: int) -> wb.Lineage:
    """The targets, and zeros in tensors of 16 MiB up to about `size`."""
    tensors = {f"layer.{i}": rng.standard_normal((SIDE, SIDE), np.float32) for i in range(TARGETS)}
    for i in range((size - 32 * MIB) // (16 * MIB)):
        zeros = mmap.mmap(-1, 16 * MIB, flags=mmap.MAP_PRIVATE, prot=mmap.PROT_READ)
        tensors[f"filler.{i}"] = np.frombuffer(zeros, np.float32)
    wb.save(path, tensors, progress=False)
    return wb.Lineage(path)


def appends(folder: Path) -> None:
    adapter = {
        f"layer.{i}": (rng.random((RANK, SIDE), np.float32), rng.random((SIDE, RANK), np.float32))
        for i in range(TARGETS)
    }
    payload = rng.bytes(4 * MIB)

    def append(lineage: wb.Lineage) -> float:
        """Through a new handle, and taken back, so that every try appends the same record."""
        before, start = lineage.head or "base", time.perf_counter()
        wb.Lineage(lineage.path).append_lora(adapter)
        seconds = time.perf_counter() - start
        lineage.rollback(before, discard=True)
        return seconds

    def loose_file() -> float:
        start = time.perf_counter()
        with open(folder / "loose", "wb") as file:
            file.write(payload)
            os.fsync(file.fileno())
        seconds = time.perf_counter() - start
        os.remove(folder / "loose")
        return seconds

    def medians(*lineages: wb.Lineage) -> list[float]:
        rounds = [[*map(append, lineages), loose_file()] for _ in range(15)]
        return [1e3 * statistics.median(column) for column in zip(*rounds, strict=True)]

    small, large = write_base(folder / "small.hk", 50 * MIB), write_base(folder / "l.hk", 5 << 30)
    on_small, on_large, loose = medians(small, large)
    os.remove(large.path)
    long = write_base(folder / "long.hk", 50 * MIB)
    for lineage, count in ((small, 9), (long, 999)):
        for _ in range(count):
            lineage.append_lora(adapter)
    tenth, thousandth, _ = medians(small, long)
    os.remove(long.path)
    harness.table(
        "Appending a 4 MiB adapter, synced",
        ["", "ms"],
        [
            ("the first record, on 50 MiB", on_small),
            ("the first record, on 5 GiB", on_large),
            ("the 10th record", tenth),
            ("the 1,000th record", thousandth),
            ("writing and syncing as many bytes as a file", loose),
        ],
    )
    harness.target("append on 5 GiB / on 50 MiB", on_large / on_small, at_most=2)
    harness.target("1,000th append / 10th", thousandth / tenth, at_most=2)


def chains(folder: Path) -> None:
    values = rng.standard_normal((2048, SIDE), np.float32) * 0.02
    wb.save(folder / "chain.hk", {"w": values})
    lineage, step = wb.Lineage(folder / "chain.hk"), 1e-5 * values[::-1]
    for _ in range(200):
        values = values + step
        lineage.append_delta({"w": values}, progress=False)
    seconds = harness.race(*(lambda n=n: lineage.checkout(n)["w"].numpy() for n in (1, 8, 200)))
    harness.table(
        "Checking out and reading an 8 MiB tensor through a chain of deltas",
        ["generation", "ms"],
        zip((1, 8, 200), (1e3 * value for value in seconds), strict=True),
    )
    harness.target("reading generation 200 / generation 8", seconds[2] / seconds[1], at_most=2)


def reordered_delta(folder: Path) -> None:
    """GPT-2 stores its matrices [in, out], so a GGUF transposes each of them."""
    shapes = {
        "attn.c_attn": (768, 2304),
        "attn.c_proj": (768, 768),
        "mlp.c_fc": (768, 3072),
        "mlp.c_proj": (3072, 768),
    }
    base = {
        f"transformer.h.{layer}.{module}.weight": rng.standard_normal(shape, np.float32) * 0.02
        for layer in range(6)
        for module, shape in shapes.items()
    }
    config = {"model_type": "gpt2", "n_layer": 6, "n_embd": 768, "n_head": 12}
    wb.save(folder / "gpt2.hk", base, files={"config.json": json.dumps(config).encode()})
    lineage = wb.Lineage(folder / "gpt2.hk")
    lineage.append_delta({name: w * np.float32(1.01) for name, w in base.items()}, progress=False)
    outputs = ("merged.safetensors", "merged.gguf")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)  # the model is only its layers' matrices
        seconds = harness.race(
            *(lambda name=name: lineage.merge(folder / name, progress=False) for name in outputs)
        )
    size = sum(w.nbytes for w in base.values()) / MIB
    harness.table(
        f"Merging a delta of {size:.0f} MiB of GPT-2's layers",
        ["into", "seconds"],
        zip(("safetensors", "GGUF, transposed"), seconds, strict=True),
    )
    harness.target("delta into GGUF / into safetensors", seconds[1] / seconds[0], at_most=1.5)


def stacked_doras(folder: Path) -> None:
    """Along columns, each DoRA's norms depend on all the values that the one before it gave."""
    wb.save(folder / "dora.hk", {"w": rng.standard_normal((SIDE, SIDE), np.float32)})
    lineage = wb.Lineage(folder / "dora.hk")
    a, b = rng.random((8, SIDE), np.float32), rng.random((SIDE, 8), np.float32)
    dora = [LowRank("w", a, b, 1e-3, True), Rescale("w", np.ones(SIDE, np.float32), True)]
    for _ in range(100):
        lineage.append(dora, on="head")
    seconds = harness.race(*(lambda n=n: lineage.checkout(n)["w"].numpy() for n in (10, 100)))
    harness.target("reading 100 stacked DoRAs / 10", seconds[1] / seconds[0], at_most=15)


def real_delta(folder: Path) -> None:
    from safetensors.numpy import load_file

    from test_lineage_delta import BASE, TUNED, download, plain_xor_size

    base, tuned = download(BASE), download(TUNED)
    arrays = [load_file(model / "model.safetensors") for model in (base, tuned)]
    wb.convert(base, folder / "bert.hk", progress=False)
    lineage, sizes = wb.Lineage(folder / "bert.hk"), {}
    ours, theirs = harness.race(
        lambda: sizes.update(ours=lineage.append_delta(tuned, on=0, progress=False).nbytes),
        lambda: sizes.update(theirs=plain_xor_size(*arrays)),
        rounds=2,
    )
    whole = sum(values.nbytes for values in arrays[1].values())
    harness.table(
        f"DistilBERT's SST-2 fine-tune ({whole / 1e6:.0f} MB) as an exact delta",
        ["", "MB", "seconds"],
        [
            ("append_delta, synced", sizes["ours"] / 1e6, ours),
            ("zstd level 3 of the plain XOR, in memory", sizes["theirs"] / 1e6, theirs),
        ],
    )
    harness.target("delta / zstd of the XOR", sizes["ours"] / sizes["theirs"], at_most=1)


def against_xor(folder: Path, label: str, base: Arrays, tuned: Arrays, at_most: float) -> Row:
    """The same bytes as integers are XORed and compressed by zstd, as all of version 1 is."""

    def history(name: str, view: Callable[[np.ndarray], np.ndarray]) -> Callable[[], wb.Record]:
        wb.save(folder / name, {k: view(w) for k, w in base.items()}, progress=False)
        lineage, new = wb.Lineage(folder / name), {k: view(w) for k, w in tuned.items()}
        return lambda: lineage.append_delta(new, on=0, progress=False)

    def check_out(record: wb.Record) -> None:
        for tensor in wb.open(record.path, at=record).values():
            tensor.numpy()

    def discard() -> None:
        for name in ("floats.hk", "bits.hk"):
            wb.Lineage(folder / name).rollback("base", discard=True)

    rivals = history("floats.hk", np.asarray), history("bits.hk", lambda w: w.view("u2"))
    appending = harness.race(*rivals, rounds=3, between=discard)
    discard()
    records = [append() for append in rivals]
    reading = harness.race(*(partial(check_out, record) for record in records), rounds=3)
    for record in records:
        os.remove(record.path)
    shares = [100 * record.nbytes / sum(w.nbytes for w in tuned.values()) for record in records]
    harness.target(f"{label}, % of its size", shares[0], at_most=at_most)
    harness.target(f"{label}, append / XOR's", appending[0] / appending[1], at_most=1.5)
    harness.target(f"{label}, checkout / XOR's", reading[0] / reading[1], at_most=1.5)
    return (label, *shares, *appending, *reading)


def differences(folder: Path) -> None:
    from test_lineage_delta import download

    def nudged(values: np.ndarray) -> np.ndarray:
        bits = values.view("u2").flatten()
        chosen = rng.choice(bits.size, bits.size // 100, replace=False)
        bits[chosen] += rng.choice(np.array([1, 0xFFFF], "u2"), chosen.size)
        return bits.view(values.dtype).reshape(values.shape)

    models = (wb.open(download(f"HuggingFaceTB/SmolLM2-135M{end}")) for end in ("", "-Instruct"))
    base, tuned = ({name: t.numpy() for name, t in model.items()} for model in models)
    step = {name: nudged(values) for name, values in base.items()}
    harness.table(
        "Exact deltas on SmolLM2-135M in bf16: differences, and the XOR with zstd",
        ["", "% of size", "XOR", "append, s", "XOR", "checkout, s", "XOR"],
        [
            against_xor(folder, "Instruct", base, tuned, at_most=47),
            against_xor(folder, "1% moved by one place", base, step, at_most=1),
        ],
    )


def main() -> None:
    for part in (appends, chains, reordered_delta, stacked_doras, real_delta, differences):
        with harness.scratch() as folder:
            part(folder)
