"""Packed weights: their values, and what is refused."""

import json
import pickle
import re
from functools import partial

import numpy as np
import pytest

import packed_checkpoints as schemes
import weightbox as wb
from manual import ROOT
from packed_checkpoints import E2M1, KINDS, make, method, nibbles, save
from weightbox.cli import main


def unpacked(tmp_path, packed, **options):
    return wb.open(save(tmp_path / "m", packed, **options), unpack=True)


def assert_values(tensor, values):
    assert tensor.shape == values.shape
    np.testing.assert_array_equal(tensor.dequantize(), values)


@pytest.mark.parametrize("kind", KINDS)
def test_a_packed_weight_is_one_tensor_with_its_values(tmp_path, kind):
    packed = make(kind, (160, 192))
    model = unpacked(tmp_path, packed, extra={"layer.bias": np.ones(160, "f4")})
    assert sorted(model) == ["layer.bias", "layer.weight"]
    weight = model["layer.weight"]
    assert weight.encoding == packed.encoding
    assert_values(weight, packed.values)
    for rows in (slice(0, 1), slice(3, 141), slice(159, 160)):
        np.testing.assert_array_equal(weight[rows], packed.values[rows])
    np.testing.assert_array_equal(weight[77, 45:150], packed.values[77, 45:150])
    assert json.loads(model.files.get("config.json", b"{}")) == {}
    assert len(wb.open(tmp_path / "m")) == len(packed.members) + 1


@pytest.mark.parametrize(
    ("kind", "shape"),
    [
        ("fp8 blocks", (50, 101)),
        ("fp8 blocks", (3, 50, 101)),
        ("fp8 rows", (3, 5, 7)),
        ("fp8 tensor", (4, 3, 3, 3)),
        ("fp8 tensor", (5,)),
        ("compressed 3", (5, 70)),
        ("compressed 4", (2, 5, 64)),
        ("compressed zeros", (13, 70)),
        ("gptq 4", (24, 72)),
        ("gptq act-order", (40, 32 * 300)),
        ("awq", (8, 40)),
        ("mlx 4", (3, 5, 128)),
        ("modelopt nvfp4", (5, 48)),
        ("bnb nested", (331, 101)),
        *((kind, (8, 40_000)) for kind in ("fp8 blocks", "gptq 4", "awq", "compressed 3")),
    ],
)
def test_shapes_that_end_within_a_group_or_a_tile(tmp_path, kind, shape):
    packed = make(kind, shape)
    assert_values(unpacked(tmp_path, packed)["layer.weight"], packed.values)


def test_scales_that_f16_would_change_keep_the_weight_in_floats(tmp_path):
    packed = make("compressed 4", (4, 64))
    packed.values[3, 32:] /= packed.members["weight_scale"][3, 1].astype("f4")
    packed.members["weight_scale"][3, 1] = 2.0**-30
    packed.values[3, 32:] = packed.values[3, 32:].round() * 2.0**-30
    weight = unpacked(tmp_path, packed)["layer.weight"]
    assert weight.encoding == "f32"
    assert_values(weight, packed.values)


def test_gpt_oss_experts_have_the_shape_of_transformers_floats(tmp_path):
    rng = np.random.default_rng(0)
    codes, exponents = rng.integers(0, 16, (3, 10, 2, 32)), rng.integers(120, 130, (3, 10, 2), "u1")
    members = {"gate_up_proj_blocks": nibbles(codes), "gate_up_proj_scales": exponents}
    values = (E2M1[codes] * 2.0 ** (exponents[..., None] - 127.0)).reshape(3, 10, 64)
    model = unpacked(tmp_path, schemes.Packed(members, values, method("mxfp4")))
    assert list(model) == ["layer.gate_up_proj"]
    assert_values(model["layer.gate_up_proj"], values.transpose(0, 2, 1))


def test_gpt2s_layers_are_turned_back(tmp_path):
    packed = make("gptq 4", (64, 64))
    packed.config |= {"model_type": "gpt2"}
    weight = unpacked(tmp_path, packed, module="h.0.attn.c_proj")["h.0.attn.c_proj.weight"]
    assert_values(weight, packed.values.T)


def test_the_config_settles_the_width_of_a_few_codes(tmp_path):
    packed = make("compressed 1", (4, 16))
    assert_values(unpacked(tmp_path, packed)["layer.weight"], packed.values)


def test_mlx_modules_may_have_settings_of_their_own(tmp_path):
    packed = make(partial(schemes.mlx, bits=8, group=32), (4, 128))
    packed.config = {
        "quantization": {"bits": 4, "group_size": 64} | {"layer": packed.config["quantization"]}
    }
    assert_values(unpacked(tmp_path, packed)["layer.weight"], packed.values)


def test_older_tools_keep_their_settings_in_a_file_of_their_own(tmp_path):
    packed = make("gptq 4", (32, 64))
    packed.config = {"torch_dtype": "float16"}
    folder = save(tmp_path / "m", packed)
    with pytest.raises(wb.FormatError, match="no config gives the settings"):
        wb.open(folder, unpack=True)
    (folder / "quantize_config.json").write_text('{"bits": 4, "group_size": 32}')
    model = wb.open(folder, unpack=True)
    assert_values(model["layer.weight"], packed.values)
    assert list(model.files) == ["config.json"]


def test_comfy_names_its_formats_in_the_header_too(tmp_path):
    packed = make("comfy new", (4, 8))
    del packed.members["comfy_quant"]
    header = {
        "_quantization_metadata": json.dumps({"layers": {"layer": {"format": "float8_e4m3fn"}}})
    }
    extra = {"scaled_fp8": np.zeros(2, schemes.E4M3)}
    model = wb.open(
        save(tmp_path / "m.safetensors", packed, extra=extra, metadata=header), unpack=True
    )
    assert (list(model), dict(model.metadata)) == (["layer.weight"], {})
    assert_values(model["layer.weight"], packed.values)


def test_a_gguf_scale_multiplies_its_matrix_or_each_expert(tmp_path):
    codes = wb.quantize(np.random.default_rng(0).normal(size=(3, 4, 64)).astype("f4"), "nvfp4")
    scales, ones = np.float32([0.5, 3, 0.01]), np.ones(3, "f4")
    tensors = {"e.weight": codes, "e.scale": scales, "e.input_scale": ones}
    wb.save(tmp_path / "m.gguf", tensors | {"m.weight": codes, "m.scale": scales[:1]})
    model = wb.open(tmp_path / "m.gguf", unpack=True)
    assert list(model) == ["e.weight", "m.weight"]
    assert_values(model["e.weight"], codes.dequantize() * scales[:, None, None])
    assert_values(model["m.weight"], codes.dequantize() * scales[0])


def test_a_parameter_that_is_called_scale_is_left_alone(tmp_path):
    matrix, experts = np.ones((4, 32), "f4"), np.ones((4, 2, 32), "f4")
    gemma = {"blk.0.ffn_gate_inp.weight": matrix, "blk.0.ffn_gate_inp.scale": matrix[0]}
    gemma |= {"blk.0.ffn_down_exps.weight": experts, "blk.0.ffn_down_exps.scale": matrix[:, 0]}
    wb.save(tmp_path / "m.gguf", gemma, {"general.architecture": "gemma4"})
    wb.save(tmp_path / "m.safetensors", {"a.weight": matrix, "a.scale": matrix[0, :1]})
    wb.save(tmp_path / "m.hk", {"image": matrix.astype("u1"), "image_scale": matrix[0, :1]})
    for path in tmp_path.iterdir():
        assert list(wb.open(path, unpack=True)) == list(wb.open(path))


def test_an_unpacked_model_is_pickled_as_one(tmp_path):
    packed = make("awq", (8, 64))
    model = unpacked(tmp_path, packed)
    assert_values(pickle.loads(pickle.dumps(model))["layer.weight"], packed.values)
    assert model.__dask_tokenize__() != wb.open(tmp_path / "m").__dask_tokenize__()


OPTIONAL = ("input_scale", "weight_format", "weight_g_idx", "g_idx", "comfy_quant")


@pytest.mark.parametrize("kind", [kind for kind in KINDS if make(kind, (32, 64)).config])
def test_a_missing_or_misshapen_member_is_refused_by_its_name(tmp_path, kind):
    packed = make(kind, (96, 192))
    for end, member in list(packed.members.items())[1:]:
        others = {key: value for key, value in packed.members.items() if key != end}
        longer = np.concatenate([np.atleast_1d(member)] * 5)
        for members in (others, others | {end: longer}):
            if end in OPTIONAL and (members is others or end == "input_scale"):
                continue
            damaged = schemes.Packed(members, packed.values, packed.config)
            path = save(tmp_path / "m", damaged, overwrite=True)
            name = "weight_scale_inv" if end == "scale" and members is others else end
            name = name.replace("__fp4", "__")
            with pytest.raises(wb.Error, match=f"'layer.{re.escape(name)}"):
                wb.open(path, unpack=True)


def test_act_order_needs_its_groups(tmp_path):
    packed = make("gptq act-order", (32, 64))
    packed.members["g_idx"][5] = 2
    with pytest.raises(wb.FormatError, match=r"'layer\.g_idx' names group 2"):
        wb.open(save(tmp_path / "m.hk", packed), unpack=True)
    del packed.members["g_idx"]
    with pytest.raises(wb.FormatError, match=r"'layer\.g_idx' is missing"):
        wb.open(save(tmp_path / "m.hk", packed), unpack=True)


def test_awqs_scales_of_an_activation_are_not_left_behind(tmp_path):
    with pytest.raises(wb.UnsupportedError, match=r"'mlp\.act\.scales' has scales and no codes"):
        unpacked(tmp_path, make("awq", (8, 64)), extra={"mlp.act.scales": np.ones(8, "f2")})


def test_groups_are_not_guessed_from_shapes_that_two_sizes_fit(tmp_path):
    packed = make(partial(schemes.fp8_blocks, side=128), (300, 256))
    packed.config = {}
    with pytest.raises(wb.FormatError, match=r"'layer\.weight_scale_inv' is f32 \[3, 2\]"):
        wb.open(save(tmp_path / "m.hk", packed), unpack=True)


def test_floats_beside_a_scale_are_not_taken_for_either_codes_or_values(tmp_path):
    packed = make("fp8 blocks", (48, 48))
    packed.members["weight"] = packed.members["weight"].astype("f2")
    with pytest.raises(wb.FormatError, match=r"whether the scale 'layer\.weight_scale_inv'"):
        unpacked(tmp_path, packed)


@pytest.mark.parametrize(
    ("kind", "config", "name"),
    [
        ("fp8 rows", method("hqq"), "hqq"),
        ("awq", method("awq", version="gemv"), "gemv"),
        ("gptq 4", method("gptq", checkpoint_format="marlin"), "marlin"),
        ("compressed 4", method("compressed-tensors", format="marlin-24"), "marlin-24"),
        (
            "compressed 4",
            method("compressed-tensors", transform_config={"a": 1}),
            "transform_config",
        ),
        ("modelopt nvfp4", method("modelopt", quant_algo="NVFP4_AWQ"), "NVFP4_AWQ"),
        ("mlx 4", {"quantization": {"bits": 4, "group_size": 64, "mode": "new"}}, "new"),
        (partial(schemes.comfy, layout="int8_convrot"), {}, "int8_convrot"),
    ],
)
def test_an_unknown_scheme_is_refused_by_its_name_and_can_be_copied(tmp_path, kind, config, name):
    packed = make(kind, (32, 64))
    packed.config = config
    path = save(tmp_path / "m", packed)
    with pytest.raises(wb.UnsupportedError, match=f"'{name}'"):
        wb.open(path, unpack=True)
    for encoding in ("f16", {f"layer.{list(packed.members)[1]}": "skip"}):
        with pytest.raises(wb.UnsupportedError, match=f"'{name}'"):
            wb.convert(path, tmp_path / "out.hk", encoding)
    wb.convert(path, tmp_path / "out.hk")
    assert wb.open(tmp_path / "out.hk").fingerprint == wb.open(path).fingerprint


def test_no_rule_may_touch_what_could_be_a_member_of_an_unknown_scheme(tmp_path):
    packed = make("fp8 rows", (32, 64))
    packed.config = method("quark")
    path = save(tmp_path / "m", packed, extra={"layer.rotation": np.ones(4, "f4")})
    with pytest.raises(wb.UnsupportedError, match="'quark'"):
        wb.convert(path, tmp_path / "out.hk", {"layer.rotation": "skip"})


def test_the_manual_and_these_tests_have_every_scheme():
    page = (ROOT / "docs/packed.md").read_text()
    listed = re.findall(r"`([^`]+)`", "".join(re.findall(r"^\|[^|]*\|([^|]*)\|", page, re.M)))
    assert sorted(listed) == sorted(["quant_method", *wb.SCHEMES])
    configs = (make(kind, (32, 64)).config for kind in KINDS)
    tested = {c.get("quantization_config", {}).get("quant_method", "mlx") for c in configs if c}
    assert tested == set(wb.SCHEMES)


@pytest.mark.parametrize("kind", ["fp8 blocks", "gptq 4", "mlx 4"])
def test_figures_of_the_codes_say_that_they_are_not_the_weights(tmp_path, capsys, kind):
    path = save(tmp_path / "m", make(kind, (64, 64)))
    caution = f"{kind.split()[0]}'s codes and scales"
    with pytest.warns(UserWarning, match=f"{caution}.*unpack=True"):
        wb.open(path).stats()
    assert caution in str(wb.open(path)) and caution not in str(wb.open(path, unpack=True))
    for command in ("inspect", "stats"):
        assert main([command, str(path)]) == 0
        assert re.search(f"{caution}.*--unpack", capsys.readouterr().err)
        assert main([command, str(path), "--unpack"]) == 0
        assert not capsys.readouterr().err


def respelled(value, change):
    if isinstance(value, dict):
        return {key: respelled(item, change) for key, item in value.items()}
    return change(value)


@pytest.mark.parametrize(
    "change",
    [
        pytest.param(lambda value: value.upper() if type(value) is str else value, id="capitals"),
        pytest.param(lambda value: float(value) if type(value) is int else value, id="points"),
    ],
)
@pytest.mark.parametrize("kind", ["auto-round", "compressed int8", "compressed 3", "gptq 4", "awq"])
def test_another_spelling_of_the_settings_gives_the_same_values(tmp_path, kind, change):
    packed = make(kind, (32, 64))
    packed.config = respelled(packed.config, change)
    assert_values(unpacked(tmp_path, packed)["layer.weight"], packed.values)


@pytest.mark.parametrize(
    ("kind", "key"),
    [
        ("gptq 4", "bits"),
        ("gptq 4", "group_size"),
        ("compressed 4", "num_bits"),
        ("compressed 4", "group_size"),
    ],
)
def test_a_setting_in_quotes_is_named(tmp_path, kind, key):
    packed = make(kind, (32, 64))
    packed.config = json.loads(re.sub(rf'("{key}": )(\d+)', r'\1"\2"', json.dumps(packed.config)))
    with pytest.raises(wb.FormatError, match=rf"config\.json: .*{key}' must be an integer"):
        unpacked(tmp_path, packed)


def test_a_group_size_of_minus_one_is_a_whole_row(tmp_path):
    packed = make(partial(schemes.gptq, group=64, config=method("gptq", group_size=-1)), (32, 64))
    assert_values(unpacked(tmp_path, packed)["layer.weight"], packed.values)


def test_the_settings_are_found_in_a_stored_config_in_utf16(tmp_path):
    packed = make("gptq 4", (32, 64))
    tensors = {f"layer.{end}": member for end, member in packed.members.items()}
    files = {"config.json": json.dumps(packed.config).encode("utf-16")}
    wb.save(tmp_path / "m.hk", tensors, files=files)
    assert_values(wb.open(tmp_path / "m.hk", unpack=True)["layer.weight"], packed.values)
