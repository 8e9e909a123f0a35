"""transformers casts every weight to the config's dtype, so the config follows what is written."""

import json

import pytest

import weightbox as wb
from language_models import Q, llama
from models import weights

CONFIG = {"dtype": "bfloat16", "audio_config": {"model_type": "x", "torch_dtype": "bfloat16"}}


@pytest.fixture(autouse=True)
def base(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wb.convert(llama("hf", CONFIG), "m.hk")


def dtypes(path):
    config = json.loads(wb.open(path).files["config.json"])
    return {config["dtype"], config["audio_config"]["torch_dtype"]}


@pytest.mark.parametrize("name", ["out", "out.hk"])
@pytest.mark.parametrize(("encoding", "dtype"), [("f32", "float32"), ("f16", "float16")])
def test_a_cast_of_every_matrix_is_named(name, encoding, dtype):
    wb.convert("m.hk", name, encoding=encoding)
    assert dtypes(name) == {dtype}


@pytest.mark.parametrize("encoding", [None, "bf16", "q8_0", {Q: "f32"}])
def test_any_other_write_keeps_the_configs_bytes(encoding):
    wb.convert("m.hk", "out.hk", encoding=encoding)
    assert wb.open("out.hk").files["config.json"] == wb.open("hf").files["config.json"]


def test_an_update_kept_in_f32_is_not_rounded_on_loading():
    lineage = wb.Lineage("m.hk")
    lineage.append_lora({Q: (weights(2, 32) / 1e4, weights(32, 2))})
    lineage.merge("one", encoding={Q: "f32"})
    wb.save("two", lineage.checkout(encoding="f32"))
    assert dtypes("one") == dtypes("two") == {"float32"}


@pytest.mark.parametrize(("encoding", "dtype"), [({Q: "f32"}, "float32"), ("f16", "float16")])
def test_nor_after_its_way_through_a_gguf(encoding, dtype):
    lineage = wb.Lineage("m.hk")
    lineage.append_lora({Q: (weights(2, 32), weights(32, 2))})
    lineage.merge("merged.gguf", encoding=encoding)
    wb.convert("merged.gguf", "back")
    assert dtypes("back") == {dtype}


def test_a_gguf_that_is_only_cast_keeps_the_config():
    wb.convert("m.hk", "cast.gguf", encoding="f16")
    wb.convert("cast.gguf", "back")
    assert dtypes("back") == {"bfloat16"}


def test_a_damaged_config_is_carried():
    wb.convert(
        llama("bad", files={"config.json": b'{"dtype": '}), "out", encoding="f32", names="keep"
    )
    assert wb.open("out").files["config.json"] == b'{"dtype": '
