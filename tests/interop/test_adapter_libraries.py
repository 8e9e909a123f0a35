"""Adapters that diffusers and mlx-lm save, against those libraries' own merges."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers as hf
from diffusers import StableDiffusionPipeline, UNet2DConditionModel
from diffusers.utils import convert_state_dict_to_diffusers, convert_state_dict_to_kohya
from peft import LoraConfig, PeftModel, get_peft_model_state_dict

import weightbox as wb
from llama_tools import relative_error, torch_logits
from test_families import CASES

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")

TOKENS = list(range(2, 30))


def assert_merged(ours, theirs, base):
    assert ours.keys() == theirs.keys()
    for name, tensor in ours.items():
        np.testing.assert_allclose(tensor, theirs[name], rtol=0, atol=3e-6, err_msg=name)
    assert max(row.max_error for row in wb.diff(ours, base).values()) > 0.01


# diffusers


def unet():
    torch.manual_seed(0)
    return UNet2DConditionModel(
        block_out_channels=(8, 16),
        layers_per_block=1,
        down_block_types=("DownBlock2D", "CrossAttnDownBlock2D"),
        up_block_types=("CrossAttnUpBlock2D", "UpBlock2D"),
        cross_attention_dim=12,
        norm_num_groups=2,
        attention_head_dim=2,
    )


def clip():
    torch.manual_seed(0)
    sizes = {"hidden_size": 12, "intermediate_size": 20, "num_attention_heads": 2}
    tokens = {"vocab_size": 20, "bos_token_id": 0, "eos_token_id": 1}
    return hf.CLIPTextModel(hf.CLIPTextConfig(num_hidden_layers=1, **sizes, **tokens))


def tune(network, **settings):
    network.add_adapter(LoraConfig(**{"r": 4, "lora_alpha": 4} | settings))
    for name, parameter in network.named_parameters():
        if "lora_" in name:
            parameter.data += torch.randn_like(parameter) * 0.1
    return network


def fused(path, folder):
    """By a pipeline that loads the file, and so reads its scales for itself."""
    parts = dict.fromkeys(["vae", "tokenizer", "scheduler", "safety_checker", "feature_extractor"])
    pipeline = StableDiffusionPipeline(
        unet=unet(), text_encoder=clip(), requires_safety_checker=False, **parts
    )
    pipeline.load_lora_weights(path.parent, weight_name=path.name)
    pipeline.fuse_lora()
    pipeline.unload_lora_weights()
    for name in ("unet", "text_encoder"):
        getattr(pipeline, name).save_pretrained(folder / f"{name}.fused")


@pytest.mark.parametrize("spelling", ["with settings", "dora", "older", "kohya"])
def test_a_pipelines_lora_merges_as_diffusers_merges_it(tmp_path, spelling):
    settings = {
        "with settings": {"lora_alpha": 6, "rank_pattern": {"to_k": 2}, "use_rslora": True},
        "dora": {"use_dora": True},
    }.get(spelling, {})
    networks = {"unet": unet(), "text_encoder": clip()}
    modules = {"unet": ["to_q", "to_k", "to_out.0"], "text_encoder": ["q_proj", "out_proj"]}
    if spelling != "older":  # which has no name for a convolution
        modules["unet"].append("conv1")
    if spelling == "dora":  # diffusers loads a text encoder's without its magnitudes
        del networks["text_encoder"]
    options, states = {}, {}
    for name, network in networks.items():
        network.save_pretrained(tmp_path / name)
        state = get_peft_model_state_dict(tune(network, target_modules=modules[name], **settings))
        states |= {f"{name}.{key}": value for key, value in state.items()}
        is_older = spelling == "older"
        options[f"{name}_lora_layers"] = (
            convert_state_dict_to_diffusers(state) if is_older else state
        )
        if settings:
            options[f"{name}_lora_adapter_metadata"] = network.peft_config["default"].to_dict()
    StableDiffusionPipeline.save_lora_weights(tmp_path / "lora", **options)
    path = tmp_path / "lora" / "pytorch_lora_weights.safetensors"
    if spelling == "kohya":
        keys = convert_state_dict_to_kohya(states)
        wb.save(path, {k: v / 2 if k.endswith("alpha") else v for k, v in keys.items()})
    fused(path, tmp_path)
    for name in networks:
        ours = wb.open(tmp_path / name, adapters=wb.Adapter(path.parent, component=name))
        assert_merged(ours, wb.open(tmp_path / f"{name}.fused"), tmp_path / name)


def test_a_networks_own_lora_goes_on_to_peft(tmp_path):
    network = unet()
    network.save_pretrained(tmp_path / "base")
    tune(network, target_modules=["to_v", "conv2"], lora_alpha=7, use_dora=True)
    network.save_lora_adapter(tmp_path / "lora")
    network.fuse_lora()
    network.unload_lora()
    wanted = network.state_dict()
    assert_merged(wb.open(tmp_path / "base", adapters=tmp_path / "lora"), wanted, tmp_path / "base")
    wb.Adapter(tmp_path / "lora", tmp_path / "base").save(tmp_path / "peft")
    merged = PeftModel.from_pretrained(unet(), tmp_path / "peft").merge_and_unload()
    torch.testing.assert_close(merged.state_dict(), wanted, rtol=0, atol=3e-6)


# mlx-lm

SAME_LAYOUT = {"llama": "llama", "dora": "qwen3", "embedding": "gemma2", "quantized": "qwen2"}
OWN_LAYOUT = {name: name for name in ("gpt2", "mixtral", "qwen3_moe", "qwen3_5")}
# What mlx-lm still reads under older names.
OLDER_SETTINGS = {
    "gpt2": {"n_ctx": 256},
    "qwen3_5": {"model_type": "qwen3_5", "full_attention_interval": 2},
}


@pytest.fixture(scope="module")
def mlx(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mlx")
    for name, case in (SAME_LAYOUT | OWN_LAYOUT).items():
        CASES[case].save(folder / name)
        path = folder / name / "config.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | OLDER_SETTINGS.get(name, {})))
    as_published = wb.open(folder / "gpt2").rename(lambda name: name.removeprefix("transformer."))
    wb.convert(as_published, folder / "gpt2", overwrite=True)
    subprocess.run(
        [sys.executable, Path(__file__).with_name("mlx_lm_cases.py"), folder], check=True
    )
    return folder


@pytest.mark.parametrize("name", SAME_LAYOUT | OWN_LAYOUT)
def test_an_adapter_merges_into_mlx_lms_model_as_it_fuses_it(mlx, name):
    ours = wb.open(mlx / f"{name}.saved", adapters=mlx / f"{name}.adapter")
    wb.convert(ours, mlx / "ours.hk", "f32")
    found = wb.open(mlx / "ours.hk")
    assert_merged(found, wb.open(mlx / f"{name}.fused"), wb.open(mlx / f"{name}.saved").unpack())


@pytest.mark.parametrize("name", OWN_LAYOUT)
def test_it_merges_into_the_original_and_its_gguf_alike(mlx, name):
    """NAME.ours is our merge into the original, which mlx-lm has loaded and saved."""
    assert_merged(
        wb.open(mlx / f"{name}.ours"), wb.open(mlx / f"{name}.fused"), mlx / f"{name}.saved"
    )
    wb.convert(mlx / name, mlx / "base.gguf")
    on_gguf = wb.open(mlx / "base.gguf", adapters=mlx / f"{name}.adapter")
    on_folder = wb.open(mlx / name, names="gguf", adapters=mlx / f"{name}.adapter")
    assert_merged(on_gguf, on_folder, mlx / "base.gguf")


@pytest.mark.parametrize("base", ["", ".gguf"])
@pytest.mark.parametrize("name", ["dora", "embedding", "gpt2", "mixtral", "qwen3_moe"])
def test_peft_loads_it_once_it_is_saved_again(mlx, name, base, tmp_path):
    if base:
        wb.convert(mlx / name, mlx / f"{name}{base}")
    wb.Adapter(mlx / f"{name}.adapter", mlx / f"{name}{base}").save(tmp_path / "peft")
    load = hf.AutoModelForCausalLM.from_pretrained
    found = torch_logits(PeftModel.from_pretrained(load(mlx / name), tmp_path / "peft"), TOKENS)
    assert relative_error(found, torch_logits(load(mlx / f"{name}.merged"), TOKENS)) < 1e-4


@pytest.mark.parametrize("name", SAME_LAYOUT | OWN_LAYOUT)
def test_its_models_convert_as_their_originals_or_are_refused(mlx, name):
    if name in OWN_LAYOUT:
        with pytest.raises(wb.UnsupportedError, match="mlx-lm's own layout"):
            wb.convert(mlx / f"{name}.saved", mlx / "saved.gguf")
        return
    for source, dst in ((f"{name}.saved", "saved.gguf"), (name, "base.gguf")):
        wb.convert(mlx / source, mlx / dst, "f32")
    errors = [row.relative_error for row in wb.diff(mlx / "base.gguf", mlx / "saved.gguf").values()]
    assert max(errors) <= (0.12 if name == "quantized" else 0)
