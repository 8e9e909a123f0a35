"""Opening, converting and verifying files: time beside the peers, and private memory."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import gguf
import numpy as np

import weightbox as wb
from harness import peak_private_mib, race, scratch, table, target

import ggml  # isort: skip

GIB = 1 << 30
EXPERTS = 128
FORMATS = ("hk", "p64", "gguf", "safetensors")


class InitParameters(ctypes.Structure):
    _fields_ = (("no_alloc", ctypes.c_bool), ("context", ctypes.c_void_p))


def open_with_ggml(path: Path) -> None:
    library = ggml.library()
    library.gguf_init_from_file.restype = ctypes.c_void_p
    context = library.gguf_init_from_file(os.fsencode(path), InitParameters(True, None))
    assert context
    library.gguf_free(ctypes.c_void_p(context))


def opening_a_vocabulary(folder: Path) -> None:
    path = folder / "vocabulary.gguf"
    tokens = [f"t{i:x}{'abcdefgh'[: i % 9]}" for i in range(128_000)]
    merges = [f"{tokens[i % 5000]} {tokens[i // 3]}" for i in range(280_000)]
    tensors = {f"blk.{i}.weight": np.zeros(32, np.float32) for i in range(291)}
    wb.save(path, tensors, {"tokenizer.ggml.tokens": tokens, "tokenizer.ggml.merges": merges})
    ours, theirs = race(lambda: wb.open(path).close(), lambda: open_with_ggml(path), rounds=20)
    (python,) = race(lambda: gguf.GGUFReader(path), rounds=1)
    rows = [
        (name, 1e3 * time, time / ours)
        for name, time in (("weightbox", ours), ("ggml", theirs), ("gguf-py", python))
    ]
    table(
        "Opening a GGUF with 128,000 tokens and 280,000 merges",
        ("reader", "ms", "times ours"),
        rows,
    )
    target("opening, against ggml", theirs / ours, at_least=3)


def first_call_seconds(module: str, call: str) -> float:
    """In a new process, as users meet it: a warm heap would spare a small file its page faults."""
    code = f"import {module}; from time import perf_counter as now; t = now(); m = {call}"
    code += "; print(now() - t)"
    return min(float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(5))


def opening_many_tensors(folder: Path) -> None:
    values = np.zeros((100_000, 4), np.float32)
    rows = []
    for format in FORMATS:
        paths = [folder / f"{count}.{format}" for count in (10_000, 100_000)]
        for path in paths:
            options = {"page_size": 256} if format == "p64" else {}
            wb.save(path, {f"blk.{i}.weight": values[i] for i in range(int(path.stem))}, **options)
        few, many = (first_call_seconds("weightbox", f"weightbox.open({str(p)!r})") for p in paths)
        rows.append((format, 1e3 * few, 1e3 * many, many / few))
    peer = first_call_seconds(
        "numpy, safetensors", f"safetensors.safe_open({str(paths[1])!r}, 'np')"
    )
    rows.append(("the safetensors package", "", 1e3 * peer, ""))
    table("Opening many tensors", ("format", "10,000, ms", "100,000, ms", "ratio"), rows)
    target(
        "100,000 tensors against 10,000, worst format", max(row[3] for row in rows[:-1]), at_most=13
    )


def opening_a_state_dict(folder: Path) -> None:
    import torch

    path = folder / "pytorch_model.bin"
    matrix = torch.rand(1024, 2048).bfloat16()
    torch.save({f"layers.{i}.weight": matrix.clone() for i in range(GIB // matrix.nbytes)}, path)
    readers = {
        "weightbox": lambda: wb.open(path),
        "torch.load": lambda: torch.load(path, weights_only=True),
        "torch.load, mmap=True": lambda: torch.load(path, weights_only=True, mmap=True),
    }
    times = race(*readers.values())
    rows = [(name, 1e3 * time, time / times[0]) for name, time in zip(readers, times, strict=True)]
    table("Opening a state dict of 1 GiB in 256 tensors", ("reader", "ms", "times ours"), rows)
    target("opening, against torch.load", times[1] / times[0], at_least=100)


def make_model(path: Path, size: int) -> None:
    """Random bf16 matrices of 32 MiB."""
    bits = np.random.default_rng(0).integers(0x3000, 0x3F00, (4096, 4096), np.uint16)
    tensor = wb.Tensor.from_bytes(bits, "bf16", bits.shape)
    wb.save(path, {f"blk.{i}.ffn_up.weight": tensor for i in range(size // tensor.nbytes)})


def converting(folder: Path) -> None:
    source, copy = folder / "source.safetensors", folder / "copy"
    make_model(source, 2 * GIB)
    outputs = [folder / f"out.{format}" for format in FORMATS]

    def clear() -> None:
        for path in (copy, *outputs):
            path.unlink(missing_ok=True)
        os.sync()

    def cp_and_sync() -> None:
        subprocess.run(["cp", "--reflink=never", source, copy], check=True)
        subprocess.run(["sync", copy], check=True)

    ours = [lambda path=path: wb.convert(source, path) for path in outputs]
    peer, *times = race(cp_and_sync, *ours, between=clear)
    rows = [
        ("cp, then sync", peer, 1.0),
        *((f"to {f}", t, t / peer) for f, t in zip(FORMATS, times, strict=True)),
    ]
    table("Converting 2 GiB, bytes kept, synced", ("job", "s", "times cp's"), rows)
    target("conversion against cp and sync, worst format", max(times) / peer, at_most=1.3)
    clear()
    verifying(source, outputs[:2])
    source.unlink()


def plain_read(path: Path, threads: int) -> None:
    """The least that can be done with every byte of a fresh mapping."""
    words = np.memmap(path, np.uint8, "r")
    words = words[: words.size // 8 * 8].view(np.uint64)
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(np.bitwise_or.reduce, np.array_split(words, threads)))


def verifying(source: Path, paths: list[Path]) -> None:
    rows = []
    for path in paths:
        wb.convert(source, path)
        for threads in sorted({1, len(os.sched_getaffinity(0))}):
            read, ours = race(
                partial(plain_read, path, threads), partial(wb.verify, path, threads=threads)
            )
            rows.append(
                (path.suffix[1:], threads, 2 * GIB / ours / 1e9, 2 * GIB / read / 1e9, read / ours)
            )
        path.unlink()
    table(
        "Verifying 2 GiB in the page cache",
        ("format", "threads", "verify, GB/s", "plain read, GB/s", "share"),
        rows,
    )
    target("verify against a plain read, worst row", min(row[4] for row in rows), at_least=0.7)


def memory(folder: Path) -> None:
    bare = peak_private_mib("import numpy, weightbox")
    source, rows = folder / "source.safetensors", []
    wb.convert("hf://openai-community/gpt2", folder / "gpt2.hk")
    view_all = "import weightbox as wb; views = [t.numpy() for t in wb.open({!r}).values()]"
    viewing = peak_private_mib(view_all.format(str(folder / "gpt2.hk"))) - bare
    rows.append(
        ("viewing every tensor of GPT-2", (folder / "gpt2.hk").stat().st_size / GIB, viewing)
    )
    for size in (GIB // 2, 5 * GIB):
        make_model(source, size)
        jobs = {
            "converting to HK": (str(source), str(folder / "out.hk")),
            "converting to a q4_k GGUF": (str(source), str(folder / "out.gguf"), "q4_k"),
        }
        rows += [
            (
                job,
                size / GIB,
                peak_private_mib(f"import weightbox as wb; wb.convert{arguments}") - bare,
            )
            for job, arguments in jobs.items()
        ]
        for path in folder.glob("out.*"):
            path.unlink()
    table("Private memory above the interpreter's own", ("job", "model, GiB", "MiB"), rows)
    target("viewing, MiB", viewing, at_most=10)
    target("converting, MiB", max(row[2] for row in rows), at_most=64)


def random_tensor(*shape: int, encoding: str = "bf16") -> wb.Tensor:
    low, high, dtype = (0x3000, 0x3F00, "u2") if encoding == "bf16" else (118, 124, "u1")
    bits = np.random.default_rng(0).integers(low, high, shape, dtype)
    return wb.Tensor.from_bytes(bits, encoding, shape)


def make_experts(folder: Path, form: str, layers: int, width: int, inner: int) -> None:
    """The experts of a model, which are nearly all of it."""

    def stack(*shape: int, encoding: str = "bf16") -> wb.Tensor:
        return wb.concat([random_tensor(1, *shape, encoding=encoding)] * EXPERTS)

    config = {
        "model_type": "gpt_oss" if form in ("interleaved", "mxfp4") else "qwen3_moe",
        "num_hidden_layers": layers,
        "hidden_size": width,
        "num_attention_heads": 4,
        "num_local_experts": EXPERTS,
        "intermediate_size": inner,
        "moe_intermediate_size": inner,
        "norm_topk_prob": True,
    }
    shapes = {"gate_up_proj": (2 * inner, width), "down_proj": (width, inner)}
    if form == "apart":
        up, down = random_tensor(inner, width), random_tensor(width, inner)
        parts = {"gate": up, "up": up, "down": down}
        experts = {f"{i}.{part}_proj.weight": parts[part] for i in range(EXPERTS) for part in parts}
    elif form == "mxfp4":
        config["quantization_config"] = {"quant_method": "mxfp4"}
        experts = {
            name + suffix: stack(rows, columns // 32, *block, encoding="uint8")
            for name, (rows, columns) in shapes.items()
            for suffix, block in (("_blocks", [16]), ("_scales", []))
        }
    else:
        order = 1 if form == "fused" else -1
        experts = {name: stack(*shape[::order]) for name, shape in shapes.items()}
    tensors = {
        f"model.layers.{layer}.mlp.experts.{name}": tensor
        for layer in range(layers)
        for name, tensor in experts.items()
    }
    wb.save(folder, tensors, files={"config.json": json.dumps(config).encode()})


def memory_with_experts(folder: Path) -> None:
    """Each stack is larger than the bound. The last model has as many tensors as Qwen3-235B."""
    start = "import warnings, numpy, weightbox as wb; warnings.simplefilter('ignore')"
    bare = peak_private_mib(start)
    source, result, back = (str(folder / name) for name in ("hf", "m.gguf", "back"))
    jobs = ((source, result, "q8_0"), (source, result), (result, back))
    models = {
        "Qwen3, one tensor each": ("apart", 1, 1024, 768),
        "Qwen3, fused": ("fused", 1, 1024, 768),
        "Qwen3-VL, fused and transposed": ("transposed", 1, 1024, 768),
        "gpt-oss, bf16": ("interleaved", 1, 1024, 768),
        "gpt-oss, MXFP4": ("mxfp4", 1, 1024, 768),
        "Qwen3, 94 layers of small experts": ("apart", 94, 32, 32),
    }
    rows = []
    for name, model in models.items():
        make_experts(Path(source), *model)
        rows.append((name, *(peak_private_mib(f"{start}; wb.convert{job}") - bare for job in jobs)))
        shutil.rmtree(source)
        shutil.rmtree(back)
    table(
        f"Private memory while converting {EXPERTS} experts a layer, MiB",
        ("model", "to a q8_0 GGUF", "to a GGUF", "and back"),
        rows,
    )
    target("converting experts, MiB", max(max(row[1:]) for row in rows), at_most=128)


def main() -> None:
    for benchmark in (
        opening_a_vocabulary,
        opening_many_tensors,
        opening_a_state_dict,
        converting,
        memory,
        memory_with_experts,
    ):
        with scratch() as folder:
            benchmark(folder)
