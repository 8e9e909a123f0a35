"""A state dict goes onto the tensors that it means, however the base spells them."""

import json

import numpy as np
import pytest

import weightbox as wb
from language_models import gpt2, llama
from models import weights


def history(folder, **options):
    wb.convert(folder, folder.with_suffix(".hk"), **options)
    return wb.Lineage(folder.with_suffix(".hk"))


def trained(folder):
    return {name: t.numpy() * 2 for name, t in wb.open(folder).items()}


@pytest.mark.parametrize("prefix", ["transformer.", "_orig_mod.transformer.", "module."])
def test_a_prefix_that_the_base_lacks_is_dropped(tmp_path, prefix):
    gpt2(tmp_path / "m")
    lineage, values = history(tmp_path / "m"), trained(tmp_path / "m")
    state = {prefix + name: value for name, value in values.items()}
    lineage.append_delta(state | {"lm_head.weight": values["wte.weight"]})
    assert wb.diff(lineage.checkout(), values).equal


def test_hugging_face_names_go_onto_gguf_names(tmp_path):
    llama(tmp_path / "m", dtype=np.float32)
    wb.convert(tmp_path / "m", tmp_path / "m.gguf")
    lineage, values = history(tmp_path / "m.gguf"), trained(tmp_path / "m")
    lineage.append_delta(values)
    base, head = lineage.checkout("base"), lineage.checkout()
    assert set(head) == set(base)
    for name in base:
        np.testing.assert_array_equal(head[name].numpy(), base[name].numpy() * 2)


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_other_names_are_new_tensors(tmp_path, prefix):
    gpt2(tmp_path / "m")
    lineage, values = history(tmp_path / "m"), trained(tmp_path / "m")
    new = {"ema.wpe.weight": values["wpe.weight"], "step": np.int64(3), "none": weights(0, 2)}
    lineage.append_delta(new | {prefix + "ln_f.bias": values["ln_f.bias"]})
    expected = dict(wb.open(tmp_path / "m")) | new | {"ln_f.bias": values["ln_f.bias"]}
    assert wb.diff(lineage.checkout(), expected).equal


def test_an_adapter_is_not_taken_for_weights(tmp_path):
    gpt2(tmp_path / "m")
    lineage = history(tmp_path / "m")
    pair = weights(2, 32), weights(96, 2)
    lineage.append_lora({"h.0.attn.c_attn.weight": pair}, transpose=True)
    lineage.export_adapter(tmp_path / "adapter")
    for adapter in (tmp_path / "adapter", dict(wb.open(tmp_path / "adapter"))):
        with pytest.raises(ValueError, match=r"lora_A.*append_lora"):
            lineage.append_delta(adapter)
    assert len(lineage.log()) == 1
    lineage.append_delta(tmp_path / "adapter", whole=True)
    assert set(lineage.checkout()) == set(wb.open(tmp_path / "adapter"))


def test_a_whole_peft_state_dict_asks_for_its_config(tmp_path):
    gpt2(tmp_path / "m")
    with pytest.raises(TypeError, match="needs config="):
        history(tmp_path / "m").append_lora({"base_model.model.wte.weight": weights(12, 32)})


def test_a_new_head_unties_a_gguf(tmp_path):
    llama(tmp_path / "m", dtype=np.float32, tied=True)
    wb.convert(tmp_path / "m", tmp_path / "m.gguf")
    lineage, head = history(tmp_path / "m.gguf"), weights(12, 32)
    lineage.append_delta({"lm_head.weight": head})
    expected = dict(lineage.checkout("base")) | {"output.weight": head}
    assert wb.diff(dict(lineage.checkout()), expected).equal


@pytest.mark.parametrize("prefix", ["", "transformer."])
def test_the_config_follows_a_grown_embedding(tmp_path, prefix):
    gpt2(tmp_path / "m")
    lineage = history(tmp_path / "m")
    rows, width = lineage.checkout()["wte.weight"].shape
    lineage.append_delta({prefix + "wte.weight": weights(rows + 3, width)})
    lineage.merge(tmp_path / "merged")
    assert json.loads((tmp_path / "merged/config.json").read_text())["vocab_size"] == rows + 3


def test_a_head_that_does_not_grow_with_the_embedding_is_warned_of(tmp_path):
    llama(tmp_path / "m", dtype=np.float32, tied=False)
    lineage, grown = history(tmp_path / "m"), {"model.embed_tokens.weight": weights(15, 32)}
    with pytest.warns(wb.LossWarning, match="15 rows, but 'lm_head.weight' is left with 12"):
        lineage.append_delta(grown)
    lineage.append_delta(grown | {"lm_head.weight": weights(15, 32)}, on="base")
