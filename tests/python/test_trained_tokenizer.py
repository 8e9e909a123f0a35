"""A generation carries the tokenizer, templates and generation config that it was trained with."""

import json
import shutil

import numpy as np
import pytest

import weightbox as wb
from language_models import Q, llama, tokenizer
from models import weights
from peft_folders import adapter, pair

OLD, NEW, TOOLS = "{{ old }}", "{{ new }}<end>", "{{ tools }}"
TEMPLATE, EOS = "tokenizer.chat_template", "tokenizer.ggml.eos_token_id"
GENERATION = {"eos_token_id": 1, "temperature": 0.5}
OPTIONS = {"bos_token": "<s>", "eos_token": "</s>"}

# Where a folder may keep its default template.
PLACES = {
    "config": lambda text: {"tokenizer_config.json": OPTIONS | {"chat_template": text}},
    "list": lambda text: {
        "tokenizer_config.json": OPTIONS
        | {"chat_template": [{"name": "default", "template": text}]}
    },
    "jinja": lambda text: {"chat_template.jinja": text.encode()},
    "json": lambda text: {"chat_template.json": {"chat_template": text}},
}


def with_token(index, content="<end>"):
    added = {"id": index, "content": content, "special": True}
    return tokenizer(added_tokens=[*tokenizer()["added_tokens"], added])


def put(folder, files):
    for name, value in files.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(value if type(value) is bytes else json.dumps(value).encode())
    return folder


@pytest.fixture(params=["folder", "gguf", "gguf names and files"])
def start(request, tmp_path):
    """Makes a history whose base has its tokenizer in files, in metadata, or in both."""

    def start(files=None):
        usual = {"tokenizer_config.json": OPTIONS, "generation_config.json": GENERATION}
        source = put(llama(tmp_path / "base", dtype=np.float32), usual | (files or {}))
        if request.param == "gguf":
            source = wb.convert(source, tmp_path / "base.gguf").paths[0]
        wb.convert(source, tmp_path / "m.hk", names="gguf" if "names" in request.param else None)
        return wb.Lineage(tmp_path / "m.hk")

    return start


def lora(folder, files, more=None):
    return put(adapter(folder, pair(Q.removesuffix(".weight"), 32, 32)[0] | (more or {})), files)


def as_lora(lineage, folder, files):
    return lineage.append_lora(lora(folder, files), on="base")


def as_delta(lineage, folder, files, whole=None):
    tuned = llama(folder / "tuned", dtype=np.float32, extra={Q: weights(32, 32)})
    for name in ("tokenizer.json", "tokenizer_config.json"):
        (tuned / name).unlink()
    put(tuned, files)
    if whole is None and Q not in lineage.checkout("base"):  # a whole model brings its own names
        tuned = put(tuned, {"tokenizer.json": tokenizer()} | files)
        tuned = wb.convert(tuned, folder / "tuned.gguf").paths[0]
    return lineage.append_delta(tuned, on="base", whole=whole)


def as_partial_delta(lineage, folder, files):
    return as_delta(lineage, folder, files, whole=False)


def as_pairs(lineage, folder, files):
    (folder / "files").mkdir()
    pairs = {next(iter(lineage.checkout().select("*q*"))): (weights(2, 32), weights(32, 2))}
    return lineage.append_lora(pairs, tokenizer=put(folder / "files", files))


every_source = pytest.mark.parametrize("append", [as_lora, as_delta, as_partial_delta, as_pairs])


def keys_of(lineage, folder, ref="head"):
    """The metadata of a merged GGUF, once a merged folder is seen to say the same."""
    shutil.rmtree(folder / "merged", ignore_errors=True)
    lineage.merge(folder / "merged", ref)
    wb.convert(folder / "merged", folder / "again.gguf")
    lineage.merge(folder / "merged.gguf", ref)
    direct, again = (wb.open(folder / name).metadata for name in ("merged.gguf", "again.gguf"))
    for key in (TEMPLATE, f"{TEMPLATE}.tool_use", EOS, "tokenizer.ggml.bos_token_id"):
        assert direct.get(key) == again.get(key), key
    return direct


def generation_config(folder):
    return json.loads((folder / "merged" / "generation_config.json").read_bytes())


@every_source
def test_a_template_and_a_stop_token_without_growth(start, append, tmp_path):
    lineage = start(PLACES["config"](OLD))
    files = {"tokenizer.json": with_token(10), "tokenizer_config.json": {"eos_token": "<end>"}}
    append(lineage, tmp_path, files | PLACES["jinja"](NEW))
    keys = keys_of(lineage, tmp_path)
    assert (keys[TEMPLATE], keys[EOS], keys["tokenizer.ggml.tokens"][10]) == (NEW, 10, "<end>")
    assert keys["tokenizer.ggml.bos_token_id"] == 0
    states_all_stops = (tmp_path / "tuned.gguf").exists()
    assert generation_config(tmp_path)["eos_token_id"] == (10 if states_all_stops else [10, 1])
    assert generation_config(tmp_path)["temperature"] == 0.5
    keys = keys_of(lineage, tmp_path, "base")
    assert (keys[TEMPLATE], keys[EOS]) == (OLD, 1)


@pytest.mark.parametrize("new", PLACES)
@pytest.mark.parametrize("old", PLACES)
def test_the_newest_template_wins_wherever_each_is_kept(start, old, new, tmp_path):
    lineage = start(PLACES[old](OLD))
    as_lora(lineage, tmp_path, PLACES[new](NEW))
    assert keys_of(lineage, tmp_path)[TEMPLATE] == NEW


@every_source
def test_a_template_that_is_not_mentioned_stays(start, append, tmp_path):
    lineage = start(PLACES["config"](OLD))
    options = OPTIONS | {"tokenizer_class": "PreTrainedTokenizerFast"}
    append(lineage, tmp_path, {"tokenizer.json": tokenizer(), "tokenizer_config.json": options})
    assert keys_of(lineage, tmp_path)[TEMPLATE] == OLD


@pytest.mark.parametrize("is_new", [False, True])
def test_named_templates_join_the_default(start, is_new, tmp_path):
    named = {"additional_chat_templates/tool_use.jinja": TOOLS.encode()}
    lineage = start(PLACES["config"](OLD) if is_new else PLACES["jinja"](OLD) | named)
    as_lora(lineage, tmp_path, named if is_new else PLACES["config"](NEW))
    keys = keys_of(lineage, tmp_path)
    assert (keys[TEMPLATE], keys[f"{TEMPLATE}.tool_use"]) == (OLD if is_new else NEW, TOOLS)


def test_a_grown_embedding_brings_its_token(start, tmp_path):
    lineage, rows = start(PLACES["config"](OLD)), weights(13, 32)
    files = {"tokenizer.json": with_token(12), "tokenizer_config.json": {"eos_token": "<end>"}}
    grown = {"model.embed_tokens.weight": rows, "lm_head.weight": 2 * rows}
    lineage.append_lora(lora(tmp_path, files, grown))
    keys = keys_of(lineage, tmp_path)
    assert (keys[TEMPLATE], keys[EOS], keys["llama.vocab_size"]) == (OLD, 12, 13)
    assert list(keys["tokenizer.ggml.tokens"])[12:] == ["<end>"]


def test_older_files_of_the_base_do_not_shadow_the_new_ones(start, tmp_path):
    decoder = {"added_tokens_decoder": {"10": {"content": "<spare>", "special": True}}}
    lineage = start(
        {
            "special_tokens_map.json": OPTIONS,
            "added_tokens.json": {"<spare>": 10},
            "tokenizer_config.json": OPTIONS | decoder,
        }
    )
    files = {"tokenizer.json": with_token(10), "tokenizer_config.json": {"eos_token": "<end>"}}
    as_lora(lineage, tmp_path, files)
    keys = keys_of(lineage, tmp_path)
    assert (keys[EOS], keys["tokenizer.ggml.tokens"][10]) == (10, "<end>")
    for name, data in wb.open(tmp_path / "merged").files.items():
        assert b"<spare>" not in data
        assert name != "special_tokens_map.json" or b"</s>" not in data


@every_source
def test_a_generation_config(start, append, tmp_path):
    lineage, config = start(), {"eos_token_id": [1, 9], "transformers_version": "5.0.0"}
    append(lineage, tmp_path, {"generation_config.json": config})
    assert keys_of(lineage, tmp_path)["tokenizer.ggml.eot_token_id"] == 9
    assert generation_config(tmp_path) == config


def test_an_adapter_outranks_an_edited_key(start, tmp_path):
    lineage = start(PLACES["config"](OLD))
    wb.set_metadata(lineage.path, {TEMPLATE: "{{ edited }}"})
    as_lora(lineage, tmp_path, PLACES["jinja"](NEW))
    assert keys_of(lineage, tmp_path)[TEMPLATE] == NEW


def test_only_the_tokenizer_is_taken_from_an_adapters_folder(start, tmp_path):
    lineage = start()
    record = as_lora(lineage, tmp_path, {"config.json": {"quantization_config": {}}})
    assert [type(op) for op in record.operations()] == [wb.operations.LowRank]
    as_lora(lineage, tmp_path, PLACES["jinja"](NEW))
    lineage.append_lora(tmp_path / "adapter", tokenizer=False)
    assert TEMPLATE not in keys_of(lineage, tmp_path)


def test_the_tokenizer_beside_a_named_adapter(start, tmp_path):
    (tmp_path / "run").mkdir()
    lineage = start()
    lora(tmp_path / "run", {})
    lineage.append_lora(put(tmp_path / "run", PLACES["jinja"](NEW)))
    assert keys_of(lineage, tmp_path)[TEMPLATE] == NEW


def test_checkpoints_share_one_copy_and_outlive_the_first(start, tmp_path):
    lineage, long = start(), NEW * 1000
    first, second = (as_lora(lineage, tmp_path, PLACES["jinja"](long)) for _ in range(2))
    assert first.nbytes > len(long) > 4 * second.nbytes
    lineage.drop(first)
    assert keys_of(lineage, tmp_path)[TEMPLATE] == long


def test_an_exported_adapter_brings_them_to_another_copy_of_the_base(start, tmp_path):
    lineage = start(PLACES["config"](OLD))
    other = wb.Lineage(shutil.copy(lineage.path, tmp_path / "other.hk"))
    files = {"tokenizer.json": with_token(10), "tokenizer_config.json": {"eos_token": "<end>"}}
    as_lora(lineage, tmp_path, files | PLACES["jinja"](NEW))
    lineage.export_adapter(tmp_path / "exported")
    other.append_lora(tmp_path / "exported")
    keys = keys_of(other, tmp_path)
    assert (keys[TEMPLATE], keys[EOS]) == (NEW, 10)


def test_a_llama_cpp_adapter_says_what_it_cannot_hold(start, tmp_path):
    lineage = start()
    as_lora(lineage, tmp_path, {"tokenizer.json": json.dumps(tokenizer(), indent=1).encode()})
    lineage.export_adapter(tmp_path / "same.gguf")
    as_lora(lineage, tmp_path, PLACES["jinja"](NEW))
    with pytest.warns(wb.LossWarning, match="tokenizer.chat_template.*merge"):
        lineage.export_adapter(tmp_path / "adapter.gguf")
    assert len(wb.open(tmp_path / "adapter.gguf")) == 2


def test_a_bad_tokenizer_is_refused_by_name(start, tmp_path):
    lineage = start()
    with pytest.raises(wb.FormatError, match=r"tokenizer_config\.json"):
        as_lora(lineage, tmp_path, {"tokenizer_config.json": b"{"})
    with pytest.raises(FileNotFoundError, match="nowhere"):
        lineage.append_lora(tmp_path / "adapter", tokenizer=tmp_path / "nowhere")
    with pytest.raises(TypeError, match="tokenizer must be"):
        lineage.append_lora(tmp_path / "adapter", tokenizer=3)
    assert lineage.log() == []
