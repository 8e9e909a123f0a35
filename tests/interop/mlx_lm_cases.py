"""Has mlx-lm tune each model in a folder, as a program: see packing_libraries.py for why.

For a model NAME it writes NAME.adapter, NAME.saved (the model as mlx-lm saves it, quantized if its
name says so), NAME.fused, and NAME.ours (weightbox's merge into NAME, loaded and saved).
"""

import json
import shutil
import sys
from pathlib import Path

import weightbox as wb

sys.path.append(str(Path(__file__).resolve().parents[2] / "build" / "packers"))

import mlx.core as mx
from mlx.utils import tree_flatten, tree_unflatten
from mlx_lm import utils
from mlx_lm.tuner.utils import linear_to_lora_layers


def save(model, config, source, folder):
    shutil.copytree(source, folder, ignore=shutil.ignore_patterns("*.safetensors*"))
    utils.save_model(folder, model)
    (folder / "config.json").write_text(json.dumps(config))


def tune(source):
    model, config = utils.load_model(source)
    saved = config
    if "quantized" in source.name:
        model, saved = utils.quantize_model(model, config, 32, 4)
    save(model, saved, source, source.with_suffix(".saved"))

    kind = "dora" if "dora" in source.name else "lora"
    parameters = {"rank": 3, "scale": 2.5, "dropout": 0.0}
    if "embedding" in source.name:
        parameters["keys"] = ["model.embed_tokens", "self_attn.k_proj"]
    model.freeze()
    linear_to_lora_layers(model, len(model.layers), parameters, use_dora=kind == "dora")
    trained = {
        name: value + mx.random.normal(value.shape) * 0.1
        for name, value in tree_flatten(model.trainable_parameters())
    }
    model.load_weights(list(trained.items()), strict=False)
    (adapter := source.with_suffix(".adapter")).mkdir()
    mx.save_safetensors(str(adapter / "adapters.safetensors"), trained)
    settings = {"fine_tune_type": kind, "num_layers": -1, "lora_parameters": parameters}
    (adapter / "adapter_config.json").write_text(json.dumps(settings))

    layers = [(n, m.fuse(dequantize=True)) for n, m in model.named_modules() if hasattr(m, "fuse")]
    model.update_modules(tree_unflatten(layers))
    save(utils.dequantize_model(model), config, source, source.with_suffix(".fused"))

    merged = source.with_suffix(".merged")
    wb.convert(wb.open(source, adapters=adapter), merged, format="folder")
    save(*utils.load_model(merged), source, source.with_suffix(".ours"))


if __name__ == "__main__":
    mx.random.seed(0)
    for source in sorted(Path(sys.argv[1]).iterdir()):
        tune(source)
