"""Outliers, profiles and leading singular values, beside decoding and NumPy."""

import ml_dtypes
import numpy as np

import harness
import weightbox as wb

SIDE, LARGE_ROWS, K = 4096, 32768, 20


def numpy_outliers(tensor: wb.Tensor) -> object:
    values = tensor.dequantize().ravel()
    distances = np.abs(values - values.mean())
    top = np.argpartition(distances, -K)[-K:]
    return top[np.argsort(-distances[top])], values.std()


def numpy_profile(tensor: wb.Tensor, axis: int) -> object:
    values, other = tensor.dequantize(), 1 - axis
    return np.sqrt(np.square(values).mean(other)), np.abs(values).max(other), values.mean(other)


CALLS = {
    "outliers": (lambda t: t.outliers(K), numpy_outliers),
    "profile(0)": (lambda t: t.profile(0), lambda t: numpy_profile(t, 0)),
    "profile(1)": (lambda t: t.profile(1), lambda t: numpy_profile(t, 1)),
}


def kernels(values: np.ndarray) -> None:
    rows = []
    for encoding in ("bf16", "q8_0", "q4_k"):
        tensor = wb.quantize(values, encoding)
        for name, calls in CALLS.items():
            rivals = (lambda call=call, tensor=tensor: call(tensor) for call in calls)
            ours, theirs = harness.race(*rivals, rounds=7)
            rows.append([name, encoding, ours * 1e3, theirs * 1e3, theirs / ours])
    columns = ["", "Encoding", "ms", "Decoding and NumPy in float32, ms", "Times faster"]
    harness.table(f"Measuring a matrix of {SIDE} by {SIDE}", columns, rows)
    for name in CALLS:
        least = min(row[-1] for row in rows if row[0] == name)
        harness.target(f"{name}: times faster than decoding and NumPy", least, at_least=10)


def spectrum(values: np.ndarray) -> None:
    """Of noise, whose flat spectrum is the slowest to converge."""
    tensor, exact = wb.quantize(values, "bf16"), []
    (ours,) = harness.race(lambda: tensor.spectrum(16), rounds=3)
    decoded = tensor.dequantize()
    (theirs,) = harness.race(
        lambda: exact.extend(np.linalg.svd(decoded, compute_uv=False)), rounds=1
    )
    error = float(np.abs(tensor.spectrum(16) / exact[:16] - 1).max())
    harness.table(
        f"The 16 largest singular values of {SIDE} by {SIDE} of noise",
        ["Seconds", "numpy.linalg.svd without vectors", "Largest relative error"],
        [[ours, theirs, error]],
    )
    harness.target("spectrum: times faster than numpy.linalg.svd", theirs / ours, at_least=20)
    harness.target("spectrum: relative error", error, at_most=1e-3)


def memory(random: np.random.Generator) -> None:
    parts = (random.standard_normal((SIDE, SIDE), np.float32) for _ in range(LARGE_ROWS // SIDE))
    calls = ("nbytes", "outliers()", "profile(0)", "profile(1)", "spectrum(16)")
    with harness.scratch() as folder:
        path = folder / "large.safetensors"
        wb.save(path, {"w": wb.concat(part.astype(ml_dtypes.bfloat16) for part in parts)})
        start = f"import weightbox as wb; wb.open({str(path)!r})['w']."
        peaks = [harness.peak_private_mib(start + call) for call in calls]
    title = f"Peak private MiB, for a matrix that is {LARGE_ROWS * SIDE * 4 >> 20} MiB in float32"
    harness.table(title, ["Opening it", *calls[1:]], [peaks])
    harness.target("measuring: private MiB", max(peaks), at_most=128)


def main() -> None:
    random = np.random.default_rng(0)
    values = 0.02 * random.standard_normal((SIDE, SIDE), np.float32)
    kernels(values)
    spectrum(values)
    memory(random)


if __name__ == "__main__":
    main()
