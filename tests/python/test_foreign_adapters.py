"""The LoRA files of kohya, ComfyUI, diffusers and mlx-lm, built by hand, and mlx-lm's models."""

import json

import numpy as np
import pytest

import language_models
import weightbox as wb
from models import weights
from peft_folders import EMBED, Q, assert_changes, dora, history, llama, tensors
from weightbox.cli import main

A, B = weights(2, 8, seed=1), weights(8, 2, seed=2)
TO_Q, CONV, CLIP = "mid.attn_1.to_q", "mid.conv", "text_model.encoder.q_proj"
UNET, TEXT = "model.diffusion_model.", "cond_stage_model.transformer."


def lora(folder, keys, metadata=None):
    wb.save(folder / "lora.safetensors", keys, metadata)
    return folder / "lora.safetensors"


def kohya(module, a=A, b=B, alpha=1):
    parts = {"lora_down.weight": a, "lora_up.weight": b, "alpha": np.array(alpha, "f2")}
    return {f"{module}.{part}": value for part, value in parts.items()}


@pytest.fixture
def unet(tmp_path):
    shapes = {f"{TO_Q}.weight": (8, 8), f"{TO_Q}.bias": (8,), f"{CONV}.weight": (8, 4, 3, 3)}
    return (arrays := tensors(shapes)), history(tmp_path, arrays)


@pytest.mark.parametrize(
    ("kind", "down", "up"),
    [
        ("kohya", "lora_unet_mid_attn_1_to_q.lora_down.weight", "lora_up"),
        ("diffusers", f"unet.{TO_Q}.lora_A.weight", "lora_B"),
        ("diffusers", f"transformer.{TO_Q}.lora_A.weight", "lora_B"),
        ("diffusers", f"unet.{TO_Q}.lora.down.weight", "lora.up"),
        ("diffusers", f"{TO_Q}.lora_linear_layer.down.weight", "lora_linear_layer.up"),
        ("diffusers", "unet.mid.attn_1.processor.to_q_lora.down.weight", "lora.up"),
        ("comfyui", f"diffusion_model.{TO_Q}.lora_A.default.weight", "lora_B.default"),
    ],
)
def test_each_spelling_appends_with_a_scale_of_one(tmp_path, unet, kind, down, up):
    arrays, lineage = unet
    path = lora(tmp_path, {down: A, f"{down.rpartition('lora')[0]}{up}.weight": B})
    assert wb.Adapter(path).kind == kind
    assert main(["append", lineage.path, str(path)]) == 0
    assert_changes(lineage, arrays, {f"{TO_Q}.weight": arrays[f"{TO_Q}.weight"] + B @ A})


def test_convolutions_and_differences_apply_and_save_for_peft(tmp_path, unet):
    arrays, lineage = unet
    a, step = weights(2, 4, 3, 3), weights(8)
    keys = kohya("lora_unet_mid_conv", a, B[..., None, None], alpha=3)
    path = lora(tmp_path, keys | {f"diffusion_model.{TO_Q}.diff_b": step})
    changed = {
        f"{CONV}.weight": arrays[f"{CONV}.weight"] + 1.5 * np.tensordot(B, a, 1),
        f"{TO_Q}.bias": arrays[f"{TO_Q}.bias"] + step,
    }
    wb.Adapter(path, lineage.path).save(tmp_path / "peft")
    for given in (path, tmp_path / "peft"):
        lineage.append_lora(given)
        assert_changes(lineage, arrays, changed)


def test_each_network_of_a_pipeline_gets_its_own_keys(tmp_path, unet):
    path = lora(
        tmp_path, kohya("lora_unet_mid_attn_1_to_q") | kohya("lora_te_text_model_encoder_q_proj")
    )
    arrays, lineage = unet
    with pytest.raises(KeyError, match=r'lora_te_text_model.*component="unet"'):
        lineage.append_lora(path)
    assert main(["append", lineage.path, str(path), "--component", "unet"]) == 0
    assert_changes(lineage, arrays, {f"{TO_Q}.weight": arrays[f"{TO_Q}.weight"] + B @ A / 2})
    with pytest.raises(ValueError, match="it has text_encoder, unet"):
        wb.Adapter(path, component="vae")

    whole = tensors({f"{UNET}{TO_Q}.weight": (8, 8), f"{TEXT}{CLIP}.weight": (8, 8)})
    lineage = history(tmp_path, whole, discard_history=True)
    lineage.append_lora(path)
    assert_changes(lineage, whole, {name: value + B @ A / 2 for name, value in whole.items()})


KEYS = kohya("lora_unet_mid_attn_1_to_q")
DOWN, UP, ALPHA = KEYS


@pytest.mark.parametrize(
    ("keys", "problem"),
    [
        (KEYS | {"lora_unet_mid_attn_1_to_q.dora_scale": A}, "dora_scale.*would not be applied"),
        ({"lora_unet_mid_conv.hada_w1_a": A}, "hada_w1_a"),
        ({DOWN: A, ALPHA: KEYS[ALPHA]}, "both of its factors"),
        (KEYS | {UP: weights(8, 3)}, "no product"),
        (KEYS | {UP: weights(9, 2)}, "another model"),
        (KEYS | {ALPHA: A}, "one finite number"),
        (KEYS | kohya(f"unet.{TO_Q}"), "two of its modules"),
        (kohya("lora_unet_mid_absent"), "mid_absent.*matches no tensor"),
    ],
)
def test_a_key_that_cannot_be_applied_is_an_error(tmp_path, unet, keys, problem):
    with pytest.raises((wb.Error, KeyError), match=problem):
        unet[1].append_lora(lora(tmp_path, keys))
    with pytest.raises(wb.DataError, match="append_lora"):
        unet[1].append_delta(lora(tmp_path, keys))
    assert unet[1].head is None


def test_a_flattened_name_must_mean_one_tensor(tmp_path):
    lineage = history(tmp_path, tensors({"a.b_c.weight": (8, 8), "a_b.c.weight": (8, 8)}))
    with pytest.raises(wb.DataError, match="may mean"):
        lineage.append_lora(lora(tmp_path, kohya("lora_unet_a_b_c")))


def test_gpt2s_keys_are_not_taken_for_those_of_diffusers(tmp_path):
    lineage = history(tmp_path, tensors({"h.0.c_proj.weight": (8, 8)}), {"model_type": "gpt2"})
    keys = {"transformer.h.0.c_proj.lora_A.weight": A, "transformer.h.0.c_proj.lora_B.weight": B}
    with pytest.raises(FileNotFoundError, match="config="):
        lineage.append_lora(lora(tmp_path, keys))


# mlx-lm


def mlx(folder, keys, parameters):
    (folder / "mlx").mkdir(exist_ok=True)
    wb.save(folder / "mlx" / "adapters.safetensors", keys)
    config = {"fine_tune_type": "lora", "lora_parameters": parameters}
    (folder / "mlx" / "adapter_config.json").write_text(json.dumps(config))
    return folder / "mlx"


def test_mlx_adapts_both_uses_of_a_tied_embedding(tmp_path):
    arrays, lineage = llama(tmp_path, tied=True)
    rows, norms = weights(10, 2), 1 + weights(8)
    keys = {f"{EMBED}.lora_a": rows, f"{EMBED}.lora_b": A}
    keys |= {f"{Q}.lora_a": A.T, f"{Q}.lora_b": B.T, f"{Q}.m": norms}
    assert main(["append", lineage.path, str(mlx(tmp_path, keys, {"scale": 5}))]) == 0
    changed = {
        f"{EMBED}.weight": arrays[f"{EMBED}.weight"] + 5 * rows @ A,
        f"{Q}.weight": dora(arrays[f"{Q}.weight"] + 5 * B @ A, norms),
    }
    assert_changes(lineage, arrays, changed)


@pytest.mark.parametrize(
    ("more", "parameters", "problem"),
    [
        ({}, {}, "scale must be a number"),
        ({"model.norm.weight": A}, {"scale": 1}, "model.norm.weight.*would not be applied"),
        ({f"{Q}.lora_b": B}, {"scale": 1}, "no product"),
        ({f"{EMBED}.m": A}, {"scale": 1}, "needs both"),
    ],
)
def test_a_bad_adapter_of_mlx_is_refused(tmp_path, more, parameters, problem):
    with pytest.raises(wb.Error, match=problem):
        wb.Adapter(mlx(tmp_path, {f"{Q}.lora_a": A.T, f"{Q}.lora_b": B.T} | more, parameters))


def test_an_empty_adapter_is_refused(tmp_path, unet):
    path = mlx(tmp_path, {}, {"scale": 1})
    with pytest.raises(wb.DataError, match="empty"):
        wb.Adapter(path)
    with pytest.raises(wb.DataError, match="empty"):
        wb.open(unet[1].path, adapters=path)


@pytest.mark.parametrize(
    ("name", "shape"),
    [("mlp.switch_mlp.up_proj.weight", (2, 8, 8)), ("linear_attn.conv1d.weight", (8, 4, 1))],
)
def test_a_model_in_mlx_layout_is_copied_as_such_and_not_renamed(tmp_path, name, shape):
    language_models.llama(tmp_path / "hf")
    usual = wb.open(tmp_path / "hf")
    files = dict(usual.files)
    config = json.loads(files["config.json"]) | {"quantization": {"bits": 4, "group_size": 64}}
    files["config.json"] = json.dumps(config).encode()
    own = dict(usual) | {f"model.layers.0.{name}": weights(*shape)}
    wb.save(tmp_path / "mlx", own, {"format": "mlx"}, files=files)
    for dst, names in (("out.gguf", None), ("out", "hf")):
        with pytest.raises(wb.UnsupportedError, match=f"mlx-lm's own layout.*{name}"):
            wb.convert(tmp_path / "mlx", tmp_path / dst, names=names)
    report = wb.convert(tmp_path / "mlx", tmp_path / "out", "f16")
    assert any("mlx-lm's own layout" in line for line in report.fallbacks)
    assert wb.open(tmp_path / "out").metadata["format"] == "mlx"
