"""extract_lora on tiny models whose changes have known ranks."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from language_models import K, Q, gpt2, llama, tokenizer
from models import weights
from packed_checkpoints import fp8_blocks, gptq, packed_llama
from weightbox.cli import main

EMBEDDING, HEAD, NORM = "model.embed_tokens.weight", "lm_head.weight", "model.norm.weight"


@pytest.fixture(autouse=True)
def _in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def tune(path, base="base", only="", files=None, **extra):
    """Adds rank 2 to each matrix whose name has `only` in it, and moves each such vector."""
    model, tensors = wb.open(base), {}
    for seed, (name, tensor) in enumerate(model.items()):
        tensors[name] = values = tensor.dequantize()
        if only in name and tensor.ndim == 2:
            values += weights(len(values), 2, seed=seed) @ weights(2, values.shape[1]) / 100
        elif only in name and tensor.ndim == 1:
            values += 0.25
    encoded = {name: json.dumps(value).encode() for name, value in (files or {}).items()}
    tensors = {name: value for name, value in (tensors | extra).items() if value is not None}
    wb.save(path, tensors, files=dict(model.files) | encoded)


def assert_gives(adapter, tuned="tuned", base="base"):
    merged = wb.open(base, adapters=[adapter])
    assert all(row.relative_error < 1e-5 for row in wb.diff(tuned, merged).values())
    return merged


def config(model):
    return json.loads(model.files["config.json"])


def test_pairs_and_whole_tensors_give_the_fine_tune():
    llama("base", dtype=np.float32)
    tune("tuned", files={"tokenizer_config.json": {"chat_template": "new"}})
    adapter = wb.extract_lora("base", "tuned", 2)
    assert {(each.rank, round(each.kept, 6)) for each in adapter.targets.values()} == {(2, 1)}
    assert list(adapter.others) == [name for name in wb.open("base") if "norm" in name]
    adapter.save("adapter")
    for given in (adapter, "adapter"):
        files = assert_gives(given).files
        assert json.loads(files["tokenizer_config.json"])["chat_template"] == "new"
    wb.convert("base", "m.hk")
    wb.Lineage("m.hk").append_lora(adapter)
    assert wb.diff(wb.open("m.hk", "head"), wb.open("base", adapters=[adapter])).equal


@pytest.mark.parametrize("shape", [(300, 260), (260, 300), (40, 30), (24, 4, 3, 3)])
def test_the_error_and_the_share_are_those_of_the_exact_svd(shape):
    before = weights(*shape)
    after = before + weights(*shape, seed=1)
    change = (after - before).reshape(len(before), -1).astype(float)
    squares = np.linalg.svd(change, compute_uv=False) ** 2
    wb.save("base.hk", {"w": before, "same": before})
    with ThreadPoolExecutor(1) as pool:
        adapter = wb.extract_lora("base.hk", {"w": after, "same": before}, executor=pool)
    left = np.sum((wb.open("base.hk", adapters=[adapter])["w"].numpy() - after) ** 2, dtype=float)
    assert (list(adapter.targets), adapter.targets["w"].rank) == (["w"], 16)
    assert left == pytest.approx(squares[16:].sum(), rel=0.01)
    assert adapter.targets["w"].kept == pytest.approx(1 - left / squares.sum(), abs=1e-5)


@pytest.mark.parametrize("energy", [0.3, 0.8, 0.99, 1])
def test_energy_gives_the_least_rank(energy):
    values = 0.97 ** np.arange(400)
    change = (np.linalg.qr(weights(400, 400))[0] * values).astype(np.float32)
    sides = {"w": np.zeros_like(change)}, {"w": change}
    found = wb.extract_lora(*sides, energy=energy).targets["w"]
    assert found.kept >= energy - 1e-6
    if energy < 1:
        assert found.rank == 1 + np.searchsorted(np.cumsum(values**2), energy * sum(values**2))
    assert wb.extract_lora(*sides, 5, energy=energy).targets["w"].rank == 5


def test_each_expert_of_a_stack_has_its_own_pair():
    name, change = "blk.0.ffn_up_exps.weight", np.zeros((3, 8, 6), np.float32)
    change[0], change[2] = weights(8, 1) @ weights(1, 6), weights(8, 3) @ weights(3, 6)
    wb.save("base.gguf", {name: weights(3, 8, 6)})
    tuned = {name: weights(3, 8, 6) + change}
    adapter = wb.extract_lora("base.gguf", tuned, energy=0.99999)
    assert adapter.targets[name].rank == 3
    assert_gives(adapter, tuned, "base.gguf")


def test_a_grown_vocabulary_is_kept_whole():
    llama("base", dtype=np.float32, tied=True)
    grown = config(wb.open("base")) | {"vocab_size": 14}
    words = tokenizer()
    words["added_tokens"].append({"id": 10, "content": "<new>", "special": True})
    files = {"config.json": grown, "tokenizer.json": words}
    tune("tuned", files=files, **{EMBEDDING: weights(14, 32)})
    adapter = wb.extract_lora("base", "tuned", 2)
    assert adapter.others[EMBEDDING] == "replaced"
    merged = assert_gives(adapter)
    assert config(merged) == grown and b"<new>" in merged.files["tokenizer.json"]


def test_a_head_that_is_stored_on_one_side_only():
    llama("base", dtype=np.float32, tied=True)
    tune("tied")
    embedding = wb.open("tied")[EMBEDDING].numpy()
    tune("twin", **{HEAD: embedding})
    assert HEAD not in assert_gives(wb.extract_lora("base", "twin", 2), "tied")
    untied = config(wb.open("base")) | {"tie_word_embeddings": False}
    tune("untied", files={"config.json": untied}, **{HEAD: wb.open("base")[EMBEDDING]})
    assert config(assert_gives(wb.extract_lora("base", "untied", 2), "untied")) == untied
    tune("base-twin", only="nothing", **{HEAD: wb.open("base")[EMBEDDING]})
    assert_gives(wb.extract_lora("base-twin", "tied", 2), "twin", "base-twin")


def test_gpt2_without_its_root_and_with_its_masks():
    gpt2("base", dtype=np.float32)
    gpt2("rooted", "transformer.", np.float32)
    tune("tuned", "rooted", **{f"transformer.h.0.attn.{n}": None for n in ("bias", "masked_bias")})
    with pytest.warns(wb.LossWarning, match="lacks 'h.0.attn.bias'"):
        wb.extract_lora("base", "tuned", 2).save("adapter")
    rows = wb.diff("tuned", wb.open("base", adapters=["adapter"])).values()
    assert max(row.relative_error for row in rows if row.status != "added") < 1e-5


@pytest.mark.parametrize("base", ["base", "base.gguf"])
@pytest.mark.parametrize("tuned", ["tuned", "tuned.gguf"])
@pytest.mark.parametrize("dst", ["adapter", "adapter.gguf"])
def test_either_side_may_be_a_gguf(base, tuned, dst):
    llama("base", dtype=np.float32)
    tune("tuned", only="_proj")
    for name in ("base", "tuned"):
        wb.convert(name, f"{name}.gguf", pre_tokenizer="gpt-2")
    wb.extract_lora(base, tuned, 2).save(dst)
    assert_gives(dst)


@pytest.mark.parametrize("kind", [gptq, fp8_blocks])
def test_a_packed_base_is_unpacked(kind):
    _, twin = packed_llama(Path("base"), kind)
    tune("tuned", twin, only="_proj")
    with pytest.warns(wb.LossWarning, match="error of quantizing"):
        adapter = wb.extract_lora("base", "tuned", 2)
    assert not adapter.others and all(each.kept > 0.9999 for each in adapter.targets.values())
    rows = wb.diff("tuned", wb.open("base", adapters=[adapter])).values()
    assert max(row.relative_error for row in rows) < 2**-11  # the sum is rounded to f16


def test_a_gguf_base_takes_the_new_template_and_head():
    llama("base", dtype=np.float32, tied=True)
    untied = config(wb.open("base")) | {"tie_word_embeddings": False}
    files = {"config.json": untied, "tokenizer_config.json": {"chat_template": "new"}}
    tune("tuned", files=files, **{HEAD: wb.open("base")[EMBEDDING]})
    wb.convert("base", "base.gguf", pre_tokenizer="gpt-2")
    merged = assert_gives(wb.extract_lora("base.gguf", "tuned", 2), base="base.gguf")
    assert merged.metadata["tokenizer.chat_template"] == "new"


def test_what_is_left_out_or_blurred_is_a_loss():
    llama("base", dtype=np.float32)
    tune("tuned")
    with pytest.warns(wb.LossWarning, match="leaves out the changes of .* and 16 more"):
        adapter = wb.extract_lora("base", "tuned", select=[Q, NORM])
    assert (list(adapter.targets), list(adapter.others)) == ([Q], [NORM])
    wb.convert("tuned", "q8.hk", encoding="q8_0")
    with pytest.warns(wb.LossWarning, match="error of quantizing"):
        wb.extract_lora("base", "q8.hk")
    tune("other", files={"config.json": config(wb.open("base")) | {"rms_norm_eps": 0.1}})
    with pytest.warns(wb.LossWarning, match="differ in rms_norm_eps"):
        assert (
            config(assert_gives(wb.extract_lora("base", "other"), "other"))["rms_norm_eps"] == 0.1
        )


@pytest.mark.parametrize(
    ("extra", "problem"),
    [
        ({K: None}, f"only the base has '{K}'"),
        ({"model.layers.2.mlp.up_proj.weight": weights(4, 4)}, "only the tuned model has"),
        ({K: weights(32, 32)}, rf"'{K}' has the shapes \[16, 32\] and \[32, 32\]"),
        ({K: np.full((16, 32), np.nan, np.float32)}, f"'{K}' holds 512 NaN"),
        ({}, "no matrix has changed"),
    ],
)
def test_models_that_make_no_adapter(extra, problem):
    llama("base", dtype=np.float32)
    tune("tuned", only="norm", **extra)
    with pytest.raises(wb.DataError, match=problem):
        wb.extract_lora("base", "tuned")


def test_bad_arguments():
    sides = {"w": weights(4, 4)}, {"w": weights(4, 4, seed=1)}
    for options in ({"rank": 0}, {"energy": 0}, {"energy": 90}, {"select": "v"}):
        with pytest.raises(ValueError, match=r"rank|energy|matches"):
            wb.extract_lora(*sides, **options)
    with pytest.raises(wb.DataError, match="no tensor in common"):
        wb.extract_lora(sides[0], {"v": weights(4, 4)})


def test_the_command(capsys):
    llama("base", dtype=np.float32)
    tune("tuned")
    assert main(["extract", "base", "tuned", "adapter", "--energy", "0.99999", "--json"]) == 0
    data = json.loads(capsys.readouterr().out)
    assert {each["rank"] for each in data["targets"]} == {2} and NORM in data["others"]
    assert_gives("adapter")
    assert main(["extract", "base", "adapter", "again"]) == 1
    assert "is an adapter" in capsys.readouterr().err
    assert main(["extract", "base", "tuned", "adapter", "--rank", "1", "--overwrite"]) == 0
    assert "16 pairs, and 5 tensors kept whole" in capsys.readouterr().out


@pytest.mark.parametrize("is_base_tied", [True, False])
def test_a_head_that_is_not_selected_keeps_the_bases_tie(is_base_tied):
    llama("base", dtype=np.float32, tied=is_base_tied)
    settings = config(wb.open("base")) | {"tie_word_embeddings": not is_base_tied}
    head = weights(12, 32) if is_base_tied else None
    tune("tuned", only="q_proj", files={"config.json": settings}, **{HEAD: head})
    with pytest.warns(wb.LossWarning, match="leaves out the changes of 'lm_head.weight'"):
        adapter = wb.extract_lora("base", "tuned", 2, select="*_proj.weight")
    merged = wb.open("base", adapters=[adapter])
    assert list(merged) == list(wb.open("base")) and not adapter.others
    assert config(merged)["tie_word_embeddings"] is is_base_tied
    adapter.save("adapter.gguf")
