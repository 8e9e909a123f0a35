"""Merging a rank-16 adapter into a bf16 Llama, file to file, beside PEFT's load, merge and save.

python benchmarks/merge.py [LAYERS] runs it on a model of another size.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import ml_dtypes
import numpy as np

import harness
import weightbox as wb

WIDTH, INNER, VOCABULARY, RANK = 2048, 5632, 8192, 16
LAYERS = 10  # 98 MiB each, beside 64 MiB of embeddings
SHAPES = {
    **{f"self_attn.{name}_proj": (WIDTH, WIDTH) for name in "qkvo"},
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
}
MIB = 1 << 20


def normal(random: np.random.Generator, *shape: int) -> np.ndarray:
    return 0.02 * random.standard_normal(shape, np.float32)


def write_base(path: Path, layers: int, random: np.random.Generator) -> None:
    """A Hugging Face folder."""
    shapes = {f"{name}.weight": (VOCABULARY, WIDTH) for name in ("model.embed_tokens", "lm_head")}
    shapes["model.norm.weight"] = (WIDTH,)
    norms = dict.fromkeys(("input_layernorm", "post_attention_layernorm"), (WIDTH,))
    for layer in range(layers):
        for module, shape in (norms | SHAPES).items():
            shapes[f"model.layers.{layer}.{module}.weight"] = shape
    base = {
        name: normal(random, *shape).astype(ml_dtypes.bfloat16) for name, shape in shapes.items()
    }
    config = {
        "model_type": "llama",
        "architectures": ["LlamaForCausalLM"],
        "hidden_size": WIDTH,
        "intermediate_size": INNER,
        "num_hidden_layers": layers,
        "num_attention_heads": 16,
        "vocab_size": VOCABULARY,
        "tie_word_embeddings": False,
    }
    wb.save(path, base, files={"config.json": json.dumps(config).encode()})


def write_inputs(folder: Path, layers: int) -> None:
    """The base as a Hugging Face folder and as HK, and an adapter on every linear layer."""
    random, factors = np.random.default_rng(0), {}
    write_base(folder / "base", layers, random)
    for prefix in (f"base_model.model.model.layers.{layer}" for layer in range(layers)):
        for module, (outputs, inputs) in SHAPES.items():
            factors[f"{prefix}.{module}.lora_A.weight"] = normal(random, RANK, inputs)
            factors[f"{prefix}.{module}.lora_B.weight"] = normal(random, outputs, RANK)
    lora = {"peft_type": "LORA", "r": RANK, "lora_alpha": 32, "target_modules": list(SHAPES)}
    wb.save(folder / "adapter", factors, files={"adapter_config.json": json.dumps(lora).encode()})
    wb.convert(folder / "base", folder / "model.hk")
    wb.Lineage(folder / "model.hk").append_lora(folder / "adapter")


def ours(folder: Path, rounding: str = "nearest") -> str:
    return f"""
import weightbox as wb
wb.Lineage({str(folder / "model.hk")!r}).merge({str(folder / "ours")!r}, rounding={rounding!r})
"""


def theirs(folder: Path) -> str:
    return f"""
import peft, torch, transformers
transformers.logging.disable_progress_bar()
base = {str(folder / "base")!r}
model = transformers.LlamaForCausalLM.from_pretrained(base, dtype=torch.bfloat16)
model = peft.PeftModel.from_pretrained(model, {str(folder / "adapter")!r})
model.merge_and_unload().save_pretrained({str(folder / "theirs")!r})
"""


def sync(folder: Path) -> None:
    for path in (*folder.iterdir(), folder):
        descriptor = os.open(path, os.O_RDONLY)
        os.fsync(descriptor)
        os.close(descriptor)


def share_that_differs(a: Path, b: Path) -> float:
    first, second = wb.open(a), wb.open(b)
    assert first.keys() == second.keys()
    differing = sum(int((first[name].numpy() != second[name].numpy()).sum()) for name in first)
    return differing / sum(tensor.size for tensor in first.values())


def main(layers: int = LAYERS) -> None:
    with harness.scratch() as folder:

        def clear() -> None:
            for name in ("ours", "theirs"):
                shutil.rmtree(folder / name, ignore_errors=True)

        def theirs_durably() -> None:
            exec(theirs(folder), {})
            sync(folder / "theirs")

        write_inputs(folder, layers)
        size = (folder / "base" / "model.safetensors").stat().st_size / MIB
        adapter = (folder / "adapter" / "adapter_model.safetensors").stat().st_size / MIB
        idle = harness.peak_private_mib("import numpy, weightbox")
        memory = [harness.peak_private_mib(code(folder)) for code in (ours, theirs)]
        differing = share_that_differs(folder / "ours", folder / "theirs")
        clear()
        memory.append(harness.peak_private_mib(ours(folder, "stochastic")))
        # Imports are paid in the first round, which the best time leaves out.
        times = harness.race(
            lambda: exec(ours(folder), {}),
            lambda: exec(theirs(folder), {}),
            theirs_durably,
            lambda: exec(ours(folder, "stochastic"), {}),
            rounds=4,
            between=clear,
        )
    harness.table(
        f"Merging {adapter:.0f} MiB of rank-{RANK} adapter into {size:.0f} MiB of bf16",
        ["", "Seconds", "Synced to disk", "Peak private MiB"],
        [
            ["weightbox", times[0], "yes", memory[0]],
            ["weightbox, stochastic rounding", times[3], "yes", memory[2]],
            ["PEFT", times[1], "no", memory[1]],
            ["PEFT, then fsync", times[2], "yes", memory[1]],
        ],
    )
    harness.target("merge: times faster than PEFT", times[1] / times[0], at_least=3)
    harness.target("merge: stochastic rounding / nearest", times[3] / times[0], at_most=1.1)
    extra = memory[0] - idle - adapter
    harness.target("merge: private MiB beyond the interpreter and the adapter", extra, at_most=128)
    harness.target("merge: share of values that differ from PEFT's", differing, at_most=1e-3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
