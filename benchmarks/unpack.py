"""Unpacking a matrix to a new array, beside each scheme's own library on the same one thread."""

import numpy as np
import torch

import harness
import packing_libraries
import weightbox as wb

ROWS, COLUMNS = 2048, 4096
KINDS = [
    "fp8 blocks",
    "compressed-tensors fp8 rows",
    "compressed-tensors int4",
    "compressed-tensors nvfp4",
    "modelopt nvfp4",
    "gpt-oss mxfp4",
    "gptq int4",
    "gptq int4 act-order",
    "gptq int3",
    "awq",
    "bitsandbytes nf4",
    "bitsandbytes nf4 nested",
    "bitsandbytes fp4",
    "bitsandbytes int8",
    "mlx int4",
    "mlx int6",
]


def row(kind: str) -> tuple[str, float, float, float, float]:
    sample = packing_libraries.make(kind, ROWS, COLUMNS)
    dtype = "bfloat16" if sample.decode().dtype == torch.bfloat16 else "float32"
    with harness.scratch() as folder:
        sample.save(folder / "model")
        stored = wb.open(folder / "model")

        def unpack() -> object:
            (weight,) = stored.unpack().values()
            return weight.dequantize(dtype, threads=1)

        def fill() -> object:
            return np.ones((ROWS, COLUMNS), "f4" if dtype == "float32" else "u2")

        ours, theirs, least = harness.race(unpack, sample.decode, fill)
    billions = ROWS * COLUMNS / 1e9
    return kind, billions / ours, billions / theirs, theirs / ours, theirs / least


def main() -> None:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    rows = [row(kind) for kind in KINDS]
    torch.set_num_threads(threads)
    harness.table(
        "Unpacking on one thread, in billions of weights a second",
        ["scheme", "weightbox", "its library", "ratio", "ratio of only filling a new array"],
        rows,
    )
    for library in dict.fromkeys(kind.split()[0] for kind in KINDS):
        worst = min(each[3] for each in rows if each[0].startswith(library))
        harness.target(f"unpacking {library} against its library, worst", worst, at_least=5)
