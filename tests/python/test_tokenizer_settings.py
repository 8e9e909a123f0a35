"""Templates, stop tokens and sampling defaults in every format, and keys that were edited."""

import json

import pytest

import weightbox as wb
from language_models import TOKENS, llama, tokenizer
from tokenizer_files import KINDS

TEMPLATE, GGML, SAMPLING = "tokenizer.chat_template", "tokenizer.ggml.", "general.sampling."
GENERATION = "generation_config.json"


def read(folder, name):
    return json.loads((folder / name).read_bytes())


def metadata(source, tmp_path):
    wb.convert(source, tmp_path / "result.gguf")
    return wb.open(tmp_path / "result.gguf").metadata


@pytest.fixture(params=["m.hk", "gguf-names.hk", "m.gguf"])
def stored(request, tmp_path):
    """Gives a model in one format, with edits to its keys."""

    def store(edits, files=KINDS["byte-level"], config=None):
        path, names = tmp_path / request.param, "keep" if request.param == "m.hk" else "gguf"
        wb.convert(llama(tmp_path / "hf", config, files), path, names=names)
        if edits:
            wb.set_metadata(path, edits)
        return path

    return store


@pytest.fixture
def as_folder(tmp_path):
    def convert(path):
        wb.convert(path, tmp_path / "back")
        return tmp_path / "back"

    return convert


def test_files_stay_as_they_are_while_nobody_edits_the_keys(stored, as_folder, tmp_path):
    path = stored({})
    back = as_folder(path)
    assert read(back, GENERATION) == KINDS["byte-level"][GENERATION]
    for name in KINDS["byte-level"].keys() - {GENERATION} if path.suffix == ".hk" else ():
        assert (back / name).read_bytes() == (tmp_path / "hf" / name).read_bytes()
    keys = metadata(back, tmp_path)
    assert (keys[TEMPLATE], keys[f"{TEMPLATE}.tool_use"]) == ("plain", "with tools")
    assert keys[f"{TEMPLATE}s"] == ["tool_use"]


@pytest.mark.parametrize(
    "edits",
    [
        {TEMPLATE: "new"},
        {f"{TEMPLATE}.tool_use": "new", f"{TEMPLATE}.rag": "more"},
        {f"{TEMPLATE}.../up": "no file has this name"},
        {f"{GGML}eos_token_id": 0, f"{GGML}padding_token_id": 1},
        {f"{GGML}eom_token_id": 0},
        {f"{GGML}add_bos_token": True, f"{GGML}bos_token_id": 1},
        {f"{GGML}tokens": [*TOKENS, "<reason>", "[PAD10]", "[PAD11]"]},
        {f"{GGML}pre": "smollm"},
        {f"{SAMPLING}temp": 0.25, f"{SAMPLING}top_k": 5},
        {f"{SAMPLING}temp": 0.0},
    ],
    ids=lambda edits: next(iter(edits)),
)
@pytest.mark.filterwarnings("ignore:the tokenizer splits text as")
def test_an_edited_key_wins_in_every_later_format(stored, as_folder, tmp_path, edits):
    path = stored(edits)
    expected = {TEMPLATE: "plain", f"{GGML}eot_token_id": 9, f"{GGML}eos_token_id": 1} | edits
    for source in path, as_folder(path):
        keys = metadata(source, tmp_path)
        assert {key: keys[key] for key in expected} == expected
    assert not any(key in wb.open(tmp_path / "back").metadata for key in edits)


def test_an_edit_changes_only_what_it_must(stored, as_folder):
    path = stored({f"{GGML}eos_token_id": 0}, config={"eos_token_id": 1})
    back = as_folder(path)
    assert read(back, "config.json")["eos_token_id"] == 0
    assert read(back, GENERATION) == KINDS["byte-level"][GENERATION] | {"eos_token_id": [0, 9]}
    assert read(back, "tokenizer_config.json")["eos_token"] == "<s>"
    if path.suffix == ".hk":
        assert read(back, "tokenizer_config.json")["model_max_length"] == 99
        assert read(back, "tokenizer.json") == tokenizer()


def test_a_removed_template_stays_away(as_folder, tmp_path):
    wb.convert(llama(tmp_path / "hf", files=KINDS["byte-level"]), tmp_path / "m.hk", names="gguf")
    wb.set_metadata(tmp_path / "m.hk", {f"{TEMPLATE}.tool_use": None})
    assert f"{TEMPLATE}.tool_use" not in metadata(as_folder(tmp_path / "m.hk"), tmp_path)


def test_a_template_is_edited_over_a_tokenizer_that_llama_cpp_lacks(as_folder, tmp_path):
    files = {"tokenizer.json": tokenizer(model={"type": "WordLevel"})}
    wb.convert(llama(tmp_path / "hf", files=files), tmp_path / "m.hk")
    wb.set_metadata(tmp_path / "m.hk", {TEMPLATE: "new", f"{GGML}eos_token_id": 0})
    with pytest.warns(wb.LossWarning, match="do not follow the edited keys"):
        back = as_folder(tmp_path / "m.hk")
    assert read(back, "tokenizer_config.json")["chat_template"] == "new"


def test_a_listed_template_keeps_its_name(tmp_path):
    named = [{"name": "tool_use", "template": "two"}, {"name": "default", "template": "one"}]
    files = {"tokenizer_config.json": {"chat_template": named}}
    keys = metadata(llama(tmp_path / "hf", files=files), tmp_path)
    assert (keys[TEMPLATE], keys[f"{TEMPLATE}.tool_use"]) == ("one", "two")


def with_stops(tmp_path, last):
    added = [*tokenizer()["added_tokens"], {"id": 10, "content": last, "special": True}]
    files = {"tokenizer.json": tokenizer(added_tokens=added)}
    return llama(tmp_path / "hf", files=files | {GENERATION: {"eos_token_id": [1, 0, 9, 10]}})


def test_a_fourth_stop_token_is_a_loss_in_llama_cpp_and_comes_back(as_folder, tmp_path):
    with pytest.warns(wb.LossWarning, match="will not stop at '<stop>'"):
        wb.convert(with_stops(tmp_path, "<stop>"), tmp_path / "m.gguf")
    wb.set_metadata(tmp_path / "m.gguf", {f"{GGML}eot_token_id": 2})
    assert read(as_folder(tmp_path / "m.gguf"), GENERATION)["eos_token_id"] == [1, 2, 9, 10]


def test_a_stop_token_that_llama_cpp_knows_needs_no_key(tmp_path):
    assert not wb.convert(with_stops(tmp_path, "<|im_end|>"), tmp_path / "m.gguf").losses


def test_a_gguf_from_elsewhere_gives_its_stops_and_sampling_to_transformers(as_folder, tmp_path):
    wb.convert(llama(tmp_path / "hf"), path := tmp_path / "m.gguf")
    ours = dict.fromkeys(key for key in wb.open(path).metadata if key.startswith("hf."))
    wb.set_metadata(path, ours | {f"{GGML}eot_token_id": 9, f"{SAMPLING}top_p": 0.9})
    generation = read(as_folder(path), GENERATION)
    assert generation == {"eos_token_id": [1, 9], "do_sample": True, "top_p": 0.9}


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"top_k": 20, "repetition_penalty": 1.5}, {"top_k": 20, "penalty_repeat": 1.5}),
        ({"do_sample": False, "temperature": 0.5}, {"temp": 0}),
    ],
)
def test_sampling_defaults_become_keys(tmp_path, settings, expected):
    keys = metadata(llama(tmp_path / "hf", files={GENERATION: settings}), tmp_path)
    found = {key.removeprefix(SAMPLING): keys[key] for key in keys if key.startswith(SAMPLING)}
    assert found == expected


def test_a_sampling_default_that_no_key_can_hold_is_a_loss(tmp_path):
    with pytest.warns(wb.LossWarning, match="'top_k' is 1.5"):
        metadata(llama(tmp_path / "hf", files={GENERATION: {"top_k": 1.5}}), tmp_path)


def test_an_edit_that_safetensors_holds_as_text_gets_its_type(as_folder, tmp_path):
    folder = llama(tmp_path / "hf")
    wb.set_metadata(folder / "model.safetensors", {f"{GGML}eos_token_id": "0"})
    assert metadata(folder, tmp_path)[f"{GGML}eos_token_id"] == 0
    assert read(as_folder(folder), "tokenizer_config.json")["eos_token"] == "<s>"
