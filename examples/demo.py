"""The main job, end to end, on a small model made here: convert, decode, fine-tune, roll back."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import weightbox as wb

WIDTH, RANK = 512, 8
TARGET = "blk.0.attn_q.weight"
rng = np.random.default_rng(0)


def random(*shape: int, scale: float = 0.02) -> np.ndarray:
    return rng.standard_normal(shape, np.float32) * scale


def step(title: str) -> None:
    print(f"\n== {title}", flush=True)


def shell(folder: Path, *words: str) -> None:
    print("$ weightbox", *words, flush=True)
    subprocess.run([sys.executable, "-m", "weightbox", *words], cwd=folder, check=True)


def make_model(folder: Path) -> dict[str, np.ndarray]:
    step("Save a small model as safetensors")
    tensors = {"token_embd.weight": random(1000, WIDTH)}
    for layer in range(2):
        tensors[f"blk.{layer}.attn_norm.weight"] = np.ones(WIDTH, np.float32)
        tensors[f"blk.{layer}.attn_q.weight"] = random(WIDTH, WIDTH)
        tensors[f"blk.{layer}.ffn_up.weight"] = random(4 * WIDTH, WIDTH)
    report = wb.save(folder / "model.safetensors", tensors)
    print(f"{len(tensors)} tensors, {report.nbytes:,} bytes")
    return tensors


def convert(folder: Path) -> None:
    step("Convert it to HK as it is, and to P64 with q4_k matrices")
    for name, encoding in (("model.hk", None), ("model.p64", "q4_k")):
        report = wb.convert(folder / "model.safetensors", folder / name, encoding)
        print(f"{name}: {report.nbytes:,} bytes")
    shell(folder, "inspect", "model.p64")
    shell(folder, "verify", "model.hk", "--source", "model.safetensors")


def read(folder: Path) -> None:
    step("Read it from NumPy")
    dense = wb.open(folder / "model.hk")[TARGET].numpy()
    print("f32 is a view of the file, not a copy:", not dense.flags.owndata)
    blocks = wb.open(folder / "model.p64")[TARGET]
    error = np.abs(blocks.dequantize() - dense).max()
    print(f"q4_k decodes with the {wb.isa()} kernels; its largest error is {error:.4f}")
    print("a slice decodes only its rows:", blocks[100, :4])


def fine_tune(folder: Path, base: np.ndarray) -> None:
    step("Append three LoRA checkpoints inside the HK file")
    history = wb.Lineage(folder / "model.hk")
    adapters = {}
    for number, loss in ((100, 2.1), (200, 1.4), (300, 1.7)):  # made-up losses
        adapters[f"step-{number}"] = pair = random(RANK, WIDTH), random(WIDTH, RANK)
        history.append_lora({TARGET: pair}, alpha=16, name=f"step-{number}", metrics={"loss": loss})
    shell(folder, "log", "model.hk")

    step("Check out the best one, and merge it into a GGUF")
    best = history.best("loss")
    a, b = adapters[best.name]
    error = np.abs(history.checkout(best)[TARGET].numpy() - (base + 16 / RANK * b @ a)).max()
    print(f"{best.name} differs from W + (alpha / r) B A by at most {error:.1e}")
    history.merge(folder / "tuned.gguf", best)
    changes = wb.diff(folder / "model.hk", folder / "tuned.gguf").values()
    print("changed in tuned.gguf:", [row.name for row in changes if row.status != "equal"])

    step("Roll back")
    history.rollback("base")
    print("head is the base again:", np.array_equal(history.checkout()[TARGET], base))
    print("the file and its history verify:", history.verify().ok)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        tensors = make_model(folder)
        convert(folder)
        read(folder)
        fine_tune(folder, tensors[TARGET])


if __name__ == "__main__":
    main()
