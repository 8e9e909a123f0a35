"""Combining two bf16 fine-tunes of a Llama, file to file, beside mergekit.

python benchmarks/combine.py [LAYERS] runs it on models of another size.
"""

import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import harness
import merge
import weightbox as wb

METHODS = {
    "linear": {},
    "slerp": {"t": 0.5},
    "ties": {"density": 0.2},
    "dare_ties": {"density": 0.2},
}
TARGETS = {"linear": 3, "ties": 20}


def write_models(
    folder: Path, layers: int = merge.LAYERS, tuned: tuple[str, ...] = ("a", "b")
) -> None:
    """The folder "base", and full fine-tunes of it. As in training, some rows move more."""
    random = np.random.default_rng(0)
    merge.write_base(folder / "base", layers, random)
    base = wb.open(folder / "base")
    for path in tuned:
        tensors = {}
        for name, tensor in base.items():
            sizes = 0.002 * random.lognormal(0, 0.3, (*tensor.shape[:-1], 1)).astype(np.float32)
            change = sizes * random.standard_normal(tensor.shape, np.float32)
            tensors[name] = (tensor.dequantize() + change).astype(ml_dtypes.bfloat16)
        wb.save(folder / path, tensors, files=dict(base.files))


def _base(folder: Path, method: str) -> str | None:
    return str(folder / "base") if "density" in METHODS[method] else None


def ours(folder: Path, method: str) -> str:
    models = [str(folder / name) for name in "ab"]
    return f"""
import weightbox as wb
model = wb.combine({models!r}, {method!r}, base={_base(folder, method)!r}, **{METHODS[method]!r})
wb.convert(model, {str(folder / "ours")!r})
"""


def theirs(folder: Path, method: str) -> None:
    """In the models' own type, which is mergekit's default and its fastest."""
    from mergekit.config import MergeConfiguration
    from mergekit.merge import run_merge
    from mergekit.options import MergeOptions

    config = {
        "merge_method": method,
        "models": [{"model": str(folder / name), "parameters": {"weight": 1}} for name in "ab"],
        "base_model": _base(folder, method),
        "parameters": METHODS[method],
    }
    options = MergeOptions(quiet=True, copy_tokenizer=False, write_model_card=False)
    run_merge(MergeConfiguration.model_validate(config), str(folder / "theirs"), options)


def main(layers: int = merge.LAYERS) -> None:
    with harness.scratch() as folder:

        def clear() -> None:
            for name in ("ours", "theirs"):
                shutil.rmtree(folder / name, ignore_errors=True)

        def measure(method: str) -> list[float]:
            clear()
            memory = harness.peak_private_mib(ours(folder, method))
            return [*harness.race(lambda: exec(ours(folder, method), {}), between=clear), memory]

        def measure_theirs(method: str, rounds: int) -> float:
            return harness.race(lambda: theirs(folder, method), rounds=rounds, between=clear)[0]

        write_models(folder, layers)
        size = (folder / "base" / "model.safetensors").stat().st_size / merge.MIB
        (copy,) = harness.race(lambda: wb.convert(folder / "a", folder / "ours"), between=clear)
        found = {method: measure(method) for method in METHODS}
        # Imports are paid in the first round of all, which the best time leaves out.
        peer = {"linear": measure_theirs("linear", 3), "ties": measure_theirs("ties", 1)}
    rows = [
        [method, time, memory, peer.get(method, "")] for method, (time, memory) in found.items()
    ]
    harness.table(
        f"Combining two models of {size:.0f} MiB of bf16",
        ["", "Seconds, synced to disk", "Peak private MiB", "mergekit's seconds, not synced"],
        [["copying one model", copy, "", ""], *rows],
    )
    for method, times in TARGETS.items():
        seconds, memory = found[method]
        harness.target(
            f"{method}: times faster than mergekit", peer[method] / seconds, at_least=times
        )
        harness.target(f"{method}: private MiB", memory, at_most=256)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
