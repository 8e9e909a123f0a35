"""Published models that have a known family's name and tensors, and yet are not quite of it."""

import json

import pytest

import weightbox as wb
from language_models import llama
from tokenizer_files import PIECES, character_bpe, numbered, sentencepiece


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def config_of(path):
    return json.loads(wb.open(path).files["config.json"])


def edited(folder, keys):
    wb.convert(folder, "m.hk")
    wb.set_metadata("m.hk", keys)
    wb.convert("m.hk", "edited")
    return "edited"


def foreign_gguf(architecture, keys):
    """A Llama's GGUF under another architecture, without the config that it was made from."""
    model = wb.open(llama("hf"), names="gguf")
    metadata = {
        key.replace("llama.", f"{architecture}."): value
        for key, value in model.metadata.items()
        if not key.startswith("hf.")
    }
    metadata["general.architecture"] = architecture
    metadata |= {f"{architecture}.{key}": value for key, value in keys.items()}
    wb.save("m.gguf", {name: model[name] for name in model}, metadata=metadata)
    return "m.gguf"


@pytest.mark.parametrize("config", [{"is_causal": False}, {"use_bidirectional_attention": True}])
def test_a_decoder_that_attends_both_ways_does_so_in_a_gguf(config):
    assert wb.open(llama("hf", config), names="gguf").metadata["llama.attention.causal"] is False


def test_a_gguf_that_attends_both_ways_does_so_in_a_folder():
    wb.convert(foreign_gguf("llama", {"attention.causal": False}), "back")
    assert config_of("back")["is_causal"] is False


def test_a_model_with_code_of_its_own_is_a_loss():
    llama("hf", {"auto_map": {"AutoModel": "modeling.BidirectionalModel"}})
    with pytest.warns(wb.LossWarning, match="modeling.BidirectionalModel"):
        wb.convert("hf", "m.gguf")


def test_a_glm_whose_rows_were_reordered_for_images_keeps_its_names():
    path = foreign_gguf("glm4", {"rope.dimension_sections": [1, 1, 0, 0]})
    with pytest.raises(wb.UnsupportedError, match="no description"):
        wb.open(path, names="hf")


def test_a_granite_without_rope_is_refused():
    scales = ("attention.scale", "embedding_scale", "residual_scale", "logit_scale")
    path = foreign_gguf("granite", dict.fromkeys(scales, 1.0) | {"rope.scaling.finetuned": False})
    with pytest.raises(wb.UnsupportedError, match="RoPE"):
        wb.convert(path, "back")


def test_an_edited_rope_base_keeps_the_rest_of_ropes_parameters():
    rope = {"rope_type": "default", "rope_theta": 100.0, "partial_rotary_factor": 0.5}
    llama("hf", {"model_type": "phi3", "rope_parameters": rope})
    config = config_of(edited("hf", {"phi3.rope.freq_base": 200.0}))
    assert "rope_parameters" not in config
    assert (config["rope_theta"], config["partial_rotary_factor"]) == (200, 0.5)


def test_an_edit_of_gemmas_local_rope_base_reaches_its_config():
    rope = {"full_attention": {"rope_theta": 1e6}, "sliding_attention": {"rope_theta": 100.0}}
    gemma = {"model_type": "gemma3_text", "head_dim": 8, "query_pre_attn_scalar": 8}
    llama("hf", gemma | {"rope_parameters": rope})
    folder = edited("hf", {"gemma3.rope.freq_base_swa": 200.0})
    assert wb.open(folder, names="gguf").metadata["gemma3.rope.freq_base_swa"] == 200


@pytest.mark.parametrize("pieces", [[*dict(PIECES), "aa"], [*dict(PIECES[:-2]), "a", "▁"]])
def test_tokenizer_json_wins_over_a_sentencepiece_model_that_it_has_outgrown(pieces):
    newer = character_bpe(added_tokens=[])
    newer["model"] |= {"vocab": numbered(pieces), "merges": [["▁", "a"]]}
    llama("hf", files={"tokenizer.json": newer, "tokenizer.model": sentencepiece()})
    tokens = wb.open("hf", names="gguf").metadata["tokenizer.ggml.tokens"]
    assert list(tokens[: len(pieces)]) == pieces


def test_a_sentencepiece_model_keeps_its_scores_where_added_tokens_rename_its_pieces():
    pieces = ["<unk>", "<|im_start|>", *dict(PIECES[2:])]
    added = [{"id": 1, "content": "<|im_start|>"}, {"id": 7, "content": "<pad>"}]
    newer = character_bpe(added_tokens=added)
    newer["model"] |= {"vocab": numbered(pieces), "merges": [["▁", "a"]]}
    llama("hf", files={"tokenizer.json": newer, "tokenizer.model": sentencepiece()})
    keys = wb.open("hf", names="gguf").metadata
    assert list(keys["tokenizer.ggml.tokens"][:8]) == [*pieces, "<pad>"]
    assert list(keys["tokenizer.ggml.scores"][:7]) == [0, -1, -2, -3, -4, -5, -6]


def test_a_list_for_more_layers_than_any_model_has_is_refused():
    config = {"model_type": "lfm2", "full_attn_idxs": list(range(5000))}
    with pytest.raises(wb.FormatError, match=r"'full_attn_idxs' must be no longer than 4096"):
        wb.open(llama("hf", config), names="gguf")
