"""Tokenizers from a folder's files to GGUF's keys, and back."""

import json

import pytest

import weightbox as wb
from language_models import BYTE_LEVEL, TOKENS, llama, tokenizer
from tokenizer_files import (
    CHARSMAP,
    KINDS,
    MARK_SPACES,
    PIECES,
    TEKKEN,
    character_bpe,
    sentencepiece,
    tekken,
    template,
    unigram,
    wordpiece,
)

NOTHING = {"tokenizer.json": None, "tokenizer_config.json": None}
PHI3 = [
    {"id": 0, "content": "<s>", "special": True},
    {"id": 1, "content": "</s>", "special": True, "rstrip": True},
    {"id": 9, "content": "<unk>", "special": True},
    {"id": 10, "content": "<|endoftext|>", "special": True},
]


def keys_in(path):
    return {
        key.removeprefix("tokenizer.ggml."): value for key, value in wb.open(path).metadata.items()
    }


@pytest.fixture
def keys_of(tmp_path):
    def convert(files=None, config=None, name="hf", **options):
        wb.convert(llama(tmp_path / name, config, files), tmp_path / "m.gguf", **options)
        return keys_in(tmp_path / "m.gguf")

    return convert


def steps(*listed):
    return tokenizer(pre_tokenizer={"type": "Sequence", "pretokenizers": listed})


def split(pattern, behavior="Isolated", invert=False):
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": behavior, "invert": invert}


ONLY_BYTES = BYTE_LEVEL | {"use_regex": False}


def test_byte_level_tokens_are_typed_and_fill_the_embedding(keys_of):
    keys = keys_of({"generation_config.json": {"eos_token_id": [1, 9]}}, {"bos_token_id": 0})
    assert keys["tokens"] == [*TOKENS, "<think>", "[PAD10]", "[PAD11]"]
    assert keys["token_type"] == [3, 3, 1, 1, 1, 1, 1, 1, 1, 4, 5, 5]
    assert keys["merges"] == ["a b", "ab c", "Ġ a"]
    assert (keys["model"], keys["pre"], keys["add_bos_token"]) == ("gpt2", "gpt-2", False)
    assert (keys["bos_token_id"], keys["eos_token_id"], keys["eot_token_id"]) == (0, 1, 9)
    assert keys["tokenizer.chat_template"] == "{{ x }}"


def test_falcons_steps_are_known_with_bytes_in_their_midst(keys_of):
    before = {"type": "Punctuation", "behavior": "Contiguous"}
    after = {"type": "Digits", "individual_digits": False}, split("[0-9][0-9][0-9]")
    assert keys_of({"tokenizer.json": steps(before, BYTE_LEVEL, *after)})["pre"] == "falcon"


@pytest.mark.parametrize(
    "listed",
    [
        [split("[0-9]+"), BYTE_LEVEL],
        [{"type": "Digits", "individual_digits": False}, BYTE_LEVEL],
        [{"type": "Punctuation"}, BYTE_LEVEL],
        [split(r"\p{N}", "Removed", True), BYTE_LEVEL],
        [ONLY_BYTES, split(TEKKEN)],
        [BYTE_LEVEL | {"add_prefix_space": True}],
    ],
)
@pytest.mark.parametrize("name", [None, "bloom"])
def test_an_unknown_pre_tokenizer_has_to_be_named(keys_of, listed, name):
    files = {"tokenizer.json": steps(*listed)}
    if name:
        assert keys_of(files, pre_tokenizer=name)["pre"] == name
        return
    with pytest.raises(wb.UnsupportedError, match="pre_tokenizer="):
        keys_of(files)


@pytest.mark.parametrize(
    ("name", "text"),
    [("smolm", "will not load.*nearest is smollm"), ("qwen2", "splits text as 'gpt-2' does")],
)
def test_a_wrong_name_for_the_pre_tokenizer_warns(keys_of, name, text):
    with pytest.warns(wb.LossWarning, match=text):
        keys_of(pre_tokenizer=name)


def test_a_misspelt_name_warns_for_a_gguf_too(keys_of, tmp_path):
    keys_of()
    with pytest.warns(wb.LossWarning, match="nearest is gpt-2"):
        wb.convert(tmp_path / "m.gguf", tmp_path / "named.gguf", pre_tokenizer="gpt2")


def test_taking_words_whole_matters_only_for_tokens_that_merging_misses(keys_of):
    merging = steps(split(TEKKEN), ONLY_BYTES)
    assert keys_of({"tokenizer.json": merging})["pre"] == "tekken"
    merging["model"]["vocab"]["bc"] = 10
    merging["model"]["merges"].insert(0, "b c")
    with pytest.warns(wb.LossWarning, match="1 tokens, such as 'abc'.*llama.cpp takes such a word"):
        keys_of({"tokenizer.json": merging}, name="other")


def test_vocab_and_merges_serve_without_tokenizer_json(keys_of):
    keys = keys_of(NOTHING | KINDS["vocab and merges"])
    assert (keys["pre"], keys["merges"]) == ("qwen2", ["a b", "# #"])


def test_tekken_json_gives_tokens_and_merges(keys_of):
    keys = keys_of(NOTHING | KINDS["tekken"])
    strings = ["a", "b", "Ġ", "Ń", "ab", "Ġa", "Ġab"]
    assert keys["tokens"] == ["<unk>", "<s>", "</s>", "<SPECIAL_3>", *strings, "[PAD11]"]
    assert keys["merges"] == ["a b", "Ġ a", "Ġ ab", "Ġa b"]
    assert (keys["pre"], keys["add_bos_token"], keys["eos_token_id"]) == ("tekken", True, 2)


def test_a_sentencepiece_model_is_read(keys_of):
    keys = keys_of(NOTHING | KINDS["sentencepiece"])
    assert list(zip(keys["tokens"], keys["token_type"], strict=True))[:8] == [*PIECES, ("<pad>", 4)]
    assert keys["scores"][:7] == [0, -1, -2, -3, -4, -5, -6]
    assert (keys["model"], keys["add_bos_token"], keys["add_space_prefix"]) == ("llama", True, True)


def test_a_user_defined_piece_is_spelled_as_the_text_has_it(keys_of):
    keys = keys_of(NOTHING | {"tokenizer.model": sentencepiece(pieces=[*PIECES, ("▁▁", 4)])})
    assert keys["tokens"][7] == "  "


def test_gemmas_ranks_become_scores_and_its_runs_of_spaces_stay_merged(keys_of):
    keys = keys_of(KINDS["character bpe"])
    assert keys["token_type"][:9] == [2, 3, 3, 6, 1, 1, 1, 1, 3]
    assert (keys["tokens"][7], keys["scores"][7], keys["scores"][4]) == ("▁▁", 0, -1)
    assert (keys["model"], keys["add_space_prefix"], keys["bos_token_id"]) == ("llama", False, 1)


@pytest.mark.parametrize("kind", ["wordpiece", "vocab.txt"])
def test_wordpiece_marks_the_starts_of_words(keys_of, kind):
    keys = keys_of(NOTHING | KINDS[kind], {"eos_token_id": 7})
    assert keys["tokens"][4:10] == ["[MASK]", "▁a", "b", "▁#", "#", "▁[unused0]"]
    roles = "padding", "unknown", "bos", "seperator", "mask", "eos"
    assert [keys[f"{role}_token_id"] for role in roles] == [0, 1, 2, 3, 4, 3]
    assert (keys["model"], keys["token_type"][:6]) == ("bert", [3, 3, 3, 3, 3, 1])


def test_unigram_keeps_its_scores_and_its_table_of_characters(keys_of):
    keys = keys_of(KINDS["unigram"])
    assert (keys["model"], keys["scores"][3:5], keys["token_type"][0]) == ("t5", [-1.5, -2.25], 2)
    assert bytes(list(keys["precompiled_charsmap"])) == CHARSMAP
    assert keys["remove_extra_whitespaces"] and keys["add_space_prefix"] and keys["add_sep_token"]


@pytest.mark.parametrize("kind", KINDS)
def test_the_keys_survive_a_trip_through_a_folder(keys_of, tmp_path, kind):
    before = keys_of(NOTHING | KINDS[kind])
    (tmp_path / "back").mkdir()  # under the same name, which the GGUF records
    wb.convert(tmp_path / "m.gguf", tmp_path / "back/hf")
    assert b"[PAD11]" not in (tmp_path / "back/hf/tokenizer.json").read_bytes()
    wb.convert(tmp_path / "back/hf", tmp_path / "again.gguf")
    after = keys_in(tmp_path / "again.gguf")
    if kind == "sentencepiece":  # tokenizer.json has ranks for scores, and names what was implied
        after |= {"scores": before["scores"]}
        before |= {"bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0}
    if kind == "character bpe":
        before |= {"eos_token_id": 2, "unknown_token_id": 0}
    assert after == before


def bpe(**model):
    return {"tokenizer.json": tokenizer(model=model)}


@pytest.mark.parametrize(
    ("files", "error", "text"),
    [
        ({"tokenizer.json": b"version https://git-lfs"}, wb.FormatError, "valid JSON"),
        (bpe(type="WordLevel", vocab={"a": 2}), wb.UnsupportedError, "WordLevel"),
        ({"tokenizer.json": tokenizer(added_tokens=[{"id": -1}])}, wb.FormatError, r"\]\.id"),
        (bpe(vocab={"a": 40}, merges=[]), wb.FormatError, "another model's tokenizer"),
        (bpe(vocab={"a": 2**40}, merges=[]), wb.FormatError, "which no model has"),
        (bpe(vocab={"a": 2, "b": 2}, merges=[]), wb.FormatError, "repeats the id 2"),
        (bpe(vocab={"a": "2"}, merges=[]), wb.FormatError, "'a' must be an integer"),
        (bpe(vocab={"\ud800": 2}, merges=[]), wb.FormatError, "not UTF-8"),
        (bpe(vocab={}, merges=[]), wb.FormatError, "is empty"),
        (bpe(vocab={"a": 2}, merges=[[1, 2]]), wb.FormatError, "pair of strings"),
        (bpe(vocab={"a": 2}, merges=["a a"]), wb.FormatError, "'a a' makes no token"),
        (bpe(vocab={"a": 2}, merges=["a"]), wb.FormatError, "not two tokens"),
        ({"tokenizer.json": unigram(b"\xff" * 9)}, wb.FormatError, "characters is cut short"),
        ({"chat_template.jinja": b"\xff"}, wb.FormatError, "chat_template.jinja is not UTF-8"),
        (NOTHING | {"tekken.json": tekken() | {"vocab": [{}]}}, wb.FormatError, "token_bytes"),
        (NOTHING | {"tokenizer.model": sentencepiece(3)}, wb.UnsupportedError, "neither Unigram"),
        (NOTHING | {"tokenizer.model": sentencepiece()[:25]}, wb.FormatError, "cut short"),
        (NOTHING | {"tokenizer.model": b"IQ== 0\n"}, wb.FormatError, "not a SentencePiece"),
    ],
)
def test_a_bad_tokenizer_is_named(keys_of, files, error, text):
    with pytest.raises(error, match=text):
        keys_of(files)


METASPACE = {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"}
LOWERCASE = {"type": "Sequence", "normalizers": [{"type": "Lowercase"}, MARK_SPACES]}


@pytest.mark.parametrize(
    ("whole", "text"),
    [
        (tokenizer(normalizer={"type": "Lowercase"}), "rewrites text"),
        (character_bpe(normalizer=LOWERCASE), "rewrites text"),
        (character_bpe(normalizer=None, pre_tokenizer=METASPACE), "follows a special token"),
        (wordpiece(lowercase=False), "keeps capitals"),
        (tokenizer(added_tokens=[{"id": 12, "content": "<pad>"}]), "'<pad>', have no row"),
        (tokenizer(added_tokens=[{"id": 9, "content": "c"}]), "'c', have the text of a later"),
        (tokenizer(added_tokens=PHI3), "spaces beside added tokens such as '</s>'"),
        (tokenizer(post_processor=template("<s> <think> A")), "more than one token on a side"),
    ],
)
def test_what_llama_cpp_cannot_follow_warns(keys_of, whole, text):
    with pytest.warns(wb.LossWarning, match=text):
        keys_of({"tokenizer.json": whole})


def test_llama_cpp_knows_phi3s_tokenizer_by_the_models_name(keys_of, tmp_path):
    keys_of({"tokenizer.json": tokenizer(added_tokens=PHI3)}, name="Phi-3-mini")
    wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    added = json.loads((tmp_path / "back/tokenizer.json").read_bytes())["added_tokens"]
    assert [token["rstrip"] for token in added] == [False, True, False, False]
    with pytest.warns(wb.LossWarning) as caught:
        keys_of(name="not-phi3")
    assert "set another name" in str(caught[0].message)


def test_the_token_that_ends_each_text_is_the_eos(keys_of):
    keys = keys_of({"tokenizer.json": tokenizer(post_processor=template("A <s>"))})
    assert (keys["add_eos_token"], keys["eos_token_id"], keys["eot_token_id"]) == (True, 0, 1)


def test_weights_convert_without_a_tokenizer_and_the_report_says_so(keys_of, tmp_path):
    with pytest.warns(wb.LossWarning, match="only token ids"):
        keys = keys_of({"tokenizer.json": None})
    assert (keys["model"], keys["tokenizer.chat_template"]) == ("none", "{{ x }}")
    assert "no tokenizer" in wb.convert(tmp_path / "m.gguf", tmp_path / "back").fallbacks[0]


@pytest.mark.parametrize(
    ("edits", "text"),
    [
        ({"pre": "bloom"}, "'bloom'.*pre_tokenizer="),
        ({"model": "rwkv"}, "'rwkv'"),
        ({"tokens": ["a"] * 12}, "same text"),
        ({"token_type": [1]}, "one for each token"),
    ],
)
def test_a_tokenizer_that_cannot_be_rebuilt_is_a_loss(keys_of, tmp_path, edits, text):
    keys_of()
    wb.set_metadata(tmp_path / "m.gguf", {f"tokenizer.ggml.{key}": edits[key] for key in edits})
    with pytest.warns(wb.LossWarning, match=f"tokenizer is left out.*{text}"):
        wb.convert(tmp_path / "m.gguf", tmp_path / "back")
    assert not (tmp_path / "back/tokenizer.json").exists()
