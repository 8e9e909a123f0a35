"""Models on which adding a LoRA to the weights would not give what PEFT computes."""

import numpy as np
import pytest

import weightbox as wb
from models import weights
from peft_folders import EMBED, HEAD, Q, adapter, config_of, embedding_pair, history, pair, tensors

E, H, DT = f"{EMBED}.weight", f"{HEAD}.weight", "model.layers.0.mamba.dt_proj"
LORA = pair(Q, 8, 8)[0]


def start(folder, model_type, more, **config):
    shapes = {E: (10, 8), f"{Q}.weight": (8, 8)} | more
    usual = {"model_type": model_type, "architectures": ["SomeForCausalLM"], "vocab_size": 10}
    return history(folder, tensors(shapes), usual | config)


@pytest.mark.parametrize(
    ("model_type", "more", "keys", "text"),
    [
        ("jamba", {f"{DT}.weight": (6, 8)}, pair(DT, 6, 8)[0], "dt_proj.*without calling it"),
        ("inkling_text", {H: (10, 8)}, embedding_pair(10, 8)[0], "embed_tokens.*normalizes"),
        ("dory", {H: (10, 8)}, pair(HEAD, 10, 8)[0], "lm_head.*scales"),
        ("prophetnet", {}, pair(HEAD, 10, 8)[0], "without untying.*decoder.word_embeddings"),
        ("next_year", {}, embedding_pair(10, 8)[0], "not known.*'next_year'.*live model"),
    ],
)
def test_what_cannot_be_merged_is_refused_by_name(model_type, more, keys, text, tmp_path):
    lineage = start(tmp_path, model_type, more)
    with pytest.raises(wb.UnsupportedError, match=text):
        lineage.append_lora(adapter(tmp_path, keys | LORA))
    assert lineage.log() == []


def test_a_layer_that_training_never_called_changes_nothing(tmp_path):
    lineage = start(tmp_path, "jamba", {f"{DT}.weight": (6, 8)})
    keys = pair(DT, 6, 8)[0] | {f"{DT}.lora_B.weight": np.zeros((6, 2), "f4")}
    lineage.append_lora(adapter(tmp_path, keys))
    assert wb.diff(lineage.checkout(), lineage.checkout("base")).equal


@pytest.mark.parametrize(
    ("model_type", "keys", "head"),
    [
        ("cohere_asr", embedding_pair(10, 8)[0], "proj_out"),
        ("next_year", pair("embed_out", 10, 8)[0], "embed_out"),
    ],
)
def test_an_untied_head_gets_the_name_that_its_model_reads(model_type, keys, head, tmp_path):
    lineage = start(tmp_path, model_type, {})
    lineage.append_lora(adapter(tmp_path, keys))
    assert set(lineage.checkout()) == {E, f"{Q}.weight", f"{head}.weight"}


def test_a_head_that_nothing_names_is_announced(tmp_path):
    lineage = history(tmp_path, tensors({E: (10, 8)}))
    with pytest.warns(wb.LossWarning, match="becomes 'lm_head.weight'"):
        lineage.append_lora(adapter(tmp_path, embedding_pair(10, 8)[0], task_type="CAUSAL_LM"))


@pytest.mark.parametrize(
    ("more", "grown", "text"),
    [
        ({H: (10, 8), "lm_head.scale": (10,)}, {H: (13, 8)}, "'lm_head.scale' is left with 10"),
        ({"unembed.weight": (10, 8)}, {}, "'unembed.weight' is left with 10"),
        ({H: (9, 8)}, {H: (13, 8)}, "from 9 to 13, which no vocab_size describes"),
    ],
)
def test_all_that_has_a_row_for_each_token_must_grow(more, grown, text, tmp_path):
    lineage = start(tmp_path, "next_year", more, tie_word_embeddings=False)
    with pytest.raises(wb.DataError, match=text):
        lineage.append_lora(adapter(tmp_path, LORA | tensors({E: (13, 8)} | grown)))


def test_spare_rows_stay_beyond_the_vocabulary(tmp_path):
    lineage = start(tmp_path, "moshi", {H: (9, 8)}, tie_word_embeddings=False, vocab_size=9)
    lineage.append_lora(adapter(tmp_path, LORA | tensors({E: (13, 8), H: (12, 8)})))
    assert config_of(lineage)["vocab_size"] == 12


def test_a_saved_head_is_not_added_beside_one_of_another_name(tmp_path):
    lineage = start(tmp_path, "next_year", {"unembed.weight": (10, 8)}, tie_word_embeddings=False)
    with pytest.raises(KeyError, match=r"'lm_head\.weight' matches no tensor"):
        lineage.append_lora(adapter(tmp_path, LORA | {H: weights(10, 8)}, modules_to_save=[HEAD]))


def test_a_saved_module_that_a_layer_lacks_is_announced(tmp_path):
    lineage = start(tmp_path, "next_year", {"model.layers.0.attention_norm.weight": (8,)})
    keys = LORA | {"model.layers.0.input_layernorm.weight": weights(8)}
    with pytest.warns(wb.LossWarning, match="input_layernorm.*new tensor"):
        lineage.append_lora(adapter(tmp_path, keys, modules_to_save=["input_layernorm"]))
