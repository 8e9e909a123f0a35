"""Small bases and PEFT folders, built by hand, and LoRA's formulas in NumPy."""

import json

import numpy as np

import weightbox as wb
from models import weights

EMBED, HEAD = "model.embed_tokens", "lm_head"
Q, K, UP = (f"model.layers.0.{m}" for m in ("self_attn.q_proj", "self_attn.k_proj", "mlp.up_proj"))
LLAMA = {"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 10}


def tensors(shapes):
    return {name: weights(*shape, seed=100 + i) for i, (name, shape) in enumerate(shapes.items())}


def history(folder, arrays, config=None, metadata=None, **options):
    files = {"config.json": json.dumps(config).encode()} if config else None
    wb.save(folder / "model.hk", arrays, metadata, files=files, **options)
    return wb.Lineage(folder / "model.hk")


def llama(folder, tied=False, **options):
    """The arrays of a base, and its history."""
    shapes = {EMBED: (10, 8), Q: (8, 8), K: (4, 8), UP: (12, 8)} | ({} if tied else {HEAD: (10, 8)})
    arrays = tensors(
        {f"{module}.weight": shape for module, shape in shapes.items()}
        | {f"{Q}.bias": (8,), "model.norm.weight": (8,)}
    )
    return arrays, history(folder, arrays, LLAMA | {"tie_word_embeddings": tied}, **options)


def pair(module, outputs, inputs, rank=2, kind="lora_{}.weight"):
    """A module's two keys, and their product B @ A."""
    a, b = weights(rank, inputs, seed=len(module)), weights(outputs, rank, seed=outputs + 50)
    keys = {f"{module}.{kind.format('A')}": a, f"{module}.{kind.format('B')}": b}
    return keys, b.astype(np.float64) @ a


def embedding_pair(tokens, width):
    """The embedding's two keys, and their update as it is stored."""
    keys, product = pair(EMBED, width, tokens, kind="lora_embedding_{}")
    return keys, product.T


def dora(matrix, magnitude):
    return matrix * (magnitude / np.linalg.norm(matrix, axis=1))[:, None]


def adapter(folder, keys, **config):
    """A PEFT folder whose scale is 3 unless `config` changes it."""
    path = folder / "adapter"
    path.mkdir(exist_ok=True)
    arrays = {f"base_model.model.{key}": value for key, value in keys.items()}
    wb.save(path / "adapter_model.safetensors", arrays)
    fields = {"peft_type": "LORA", "r": 2, "lora_alpha": 6} | config
    (path / "adapter_config.json").write_text(json.dumps(fields, indent=2))
    return path


def assert_changes(lineage, base, changed):
    """Head has the `changed` values, and is otherwise exactly `base`."""
    model = lineage.checkout()
    assert model.keys() == (base | changed).keys()
    for name, wanted in (base | changed).items():
        tolerance = 1e-5 if name in changed else 0
        assert model[name].shape == wanted.shape
        np.testing.assert_allclose(model[name], wanted, tolerance, tolerance, err_msg=name)


def assert_exports(lineage, path):
    """Exporting head gives the folder at `path` again."""
    copy = path.with_name("exported")
    lineage.export_adapter(copy, overwrite=True)
    ours, theirs = (wb.open(folder / "adapter_model.safetensors") for folder in (copy, path))
    assert ours.fingerprint == theirs.fingerprint
    ours, theirs = (json.loads((f / "adapter_config.json").read_bytes()) for f in (copy, path))
    assert ours == theirs


def config_of(lineage):
    return json.loads(lineage.checkout().files["config.json"])
