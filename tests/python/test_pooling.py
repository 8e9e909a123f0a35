"""sentence-transformers' modules and GGUF's pooling_type."""

import json

import pytest

import weightbox as wb
from language_models import llama

KEY, POOLING, PROMPTS = (
    "llama.pooling_type",
    "1_Pooling/config.json",
    "config_sentence_transformers.json",
)


def embedder(tmp_path, pooling, last="Normalize", files=None):
    folders = {"Transformer": "", "Pooling": "1_Pooling", last: f"2_{last}"}
    modules = [
        {"path": folders[kind], "type": f"sentence_transformers.models.{kind}"} for kind in folders
    ]
    return llama(tmp_path / "hf", files={"modules.json": modules, POOLING: pooling} | (files or {}))


@pytest.mark.parametrize(
    ("pooling", "number"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, 1),
        ({"word_embedding_dimension": 32}, 1),
        ({"pooling_mode_cls_token": True}, 2),
        ({"pooling_mode": "lasttoken"}, 3),
    ],
)
def test_the_modules_become_a_key_and_come_back(tmp_path, pooling, number):
    folder = embedder(tmp_path, pooling, files={PROMPTS: {"prompts": {"query": "Q: "}}})
    wb.convert(folder, tmp_path / "m.hk", names="gguf")
    for source in folder, tmp_path / "m.hk":
        wb.convert(source, tmp_path / "m.gguf")
        assert wb.open(tmp_path / "m.gguf").metadata[KEY] == number
    wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    for name in "modules.json", POOLING, PROMPTS:
        assert (tmp_path / "back" / name).read_bytes() == (folder / name).read_bytes()


@pytest.mark.parametrize("has_modules", [True, False])
@pytest.mark.parametrize("name", ["m.hk", "m.gguf"])
def test_an_edited_key_wins(tmp_path, name, has_modules):
    folder = embedder(tmp_path, {"pooling_mode": "mean"}) if has_modules else llama(tmp_path / "hf")
    wb.convert(folder, tmp_path / name)
    wb.set_metadata(tmp_path / name, {KEY: 3})
    wb.convert(tmp_path / name, tmp_path / "back")
    config = json.loads((tmp_path / "back" / POOLING).read_bytes())
    assert (config["word_embedding_dimension"], config["pooling_mode_lasttoken"]) == (32, True)
    for source in tmp_path / name, tmp_path / "back":
        wb.convert(source, tmp_path / "again.gguf")
        assert wb.open(tmp_path / "again.gguf").metadata[KEY] == 3


@pytest.mark.parametrize(
    ("pooling", "last", "files", "text"),
    [
        ({"pooling_mode": "max"}, "Normalize", {}, "a vector for each token"),
        ({"pooling_mode_cls_token": True, "pooling_mode_lasttoken": True}, "Normalize", {}, "each"),
        (None, "Normalize", {}, "config.json is missing"),
        ({"pooling_mode": "cls"}, "Dense", {}, "does not run the module.*Dense"),
        ({"pooling_mode": "cls"}, "Normalize", {PROMPTS: {"default_prompt_name": "q"}}, "'q'"),
    ],
)
@pytest.mark.filterwarnings("ignore:gguf cannot hold the folder's")
def test_what_llama_cpp_does_not_run_is_a_loss(tmp_path, pooling, last, files, text):
    with pytest.warns(wb.LossWarning, match=text):
        wb.convert(embedder(tmp_path, pooling, last, files), tmp_path / "m.gguf")


@pytest.mark.parametrize("value", ["true", 1])
@pytest.mark.parametrize("flag", ["pooling_mode_cls_token", "pooling_mode_max_tokens"])
def test_a_flag_of_another_type_is_named(tmp_path, flag, value):
    with pytest.raises(wb.FormatError, match=f"'{flag}' must be true or false"):
        wb.convert(embedder(tmp_path, {flag: value}), tmp_path / "m.gguf")


@pytest.mark.parametrize("modules", [b"[", {"type": "x"}, [3], [{"path": ""}]])
def test_a_damaged_list_of_modules_is_named(tmp_path, modules):
    with pytest.raises(wb.FormatError, match=r"modules\.json"):
        wb.convert(llama(tmp_path / "hf", files={"modules.json": modules}), tmp_path / "m.gguf")
