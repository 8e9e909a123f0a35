"""wb.combine: its methods beside NumPy, how it lines models up, and what it refuses."""

import json

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from histories import lora, new_history
from language_models import TOKENS, Q, gpt2, llama, tokenizer
from models import weights
from weightbox.cli import main

BF16 = ml_dtypes.bfloat16
EMBEDDING, HEAD = "model.embed_tokens.weight", "lm_head.weight"
SHAPE = (300, 1001)


def exact(tensor):
    return wb.quantize(tensor, "f32").numpy()


def tuned(base, path, seed, step=0.01, **options):
    """A fine-tune of a folder, in which every float has moved."""
    model = wb.open(base)
    arrays = {
        name: (tensor.dequantize() + step * weights(*tensor.shape, seed=seed + i)).astype(
            tensor.dtype
        )
        for i, (name, tensor) in enumerate(model.items())
    }
    wb.save(path, arrays, files=dict(model.files) | options.pop("files", {}), **options)
    return path


def assert_mean(model, *sources, atol=1e-7):
    opened = [wb.open(source) for source in sources]
    assert list(model) == list(opened[0])
    for name, tensor in model.items():
        mean = np.mean([source[name].dequantize() for source in opened], axis=0)
        np.testing.assert_allclose(exact(tensor), mean, 0, atol, err_msg=name)


@pytest.fixture(scope="module")
def arrays():
    """A base, and three fine-tunes."""
    base = weights(*SHAPE)
    return base, [base + 0.1 * weights(*SHAPE, seed=seed) for seed in (1, 2, 3)]


def combined(models, method, weights=None, base=None, **options):
    base = None if base is None else {"w": base}
    return exact(wb.combine([{"w": x} for x in models], method, weights, base=base, **options)["w"])


# ---- The methods --------------------------------------------------------------------------------


@pytest.mark.parametrize("normalize", [None, True, False])
def test_sums(arrays, normalize):
    base, models = arrays
    given = np.array([2, -0.5, 1])
    mean = np.tensordot(given / (1 if normalize is False else given.sum()), models, 1)
    np.testing.assert_allclose(
        combined(models, "linear", given, normalize=normalize), mean, 0, 3e-6
    )
    added = base + np.tensordot(given / (given.sum() if normalize else 1), models - base, 1)
    found = combined(models, "task_arithmetic", given, base, normalize=normalize)
    np.testing.assert_allclose(found, added, 0, 1e-6)


def test_slerp_follows_the_arc_unless_the_ends_are_parallel():
    x, y = np.float32([2, 0, 0]), np.float32([0, 2, 0])
    on_arc = [2 * np.cos(np.pi / 8), 2 * np.sin(np.pi / 8), 0]
    np.testing.assert_allclose(combined([x, y], "slerp", t=0.25), on_arc, 1e-6)
    np.testing.assert_allclose(combined([y], "slerp", base=x, t=0.25), on_arc, 1e-6)
    np.testing.assert_allclose(combined([x, 3 * x], "slerp", t=0.25), 1.5 * x)
    assert np.isfinite(combined([x, 0 * x], "slerp", t=0.25)).all()


def trimmed(change, density):
    order = np.argsort(-np.abs(change), axis=None, kind="stable")
    kept = change.flatten()
    kept[order[max(1, int(density * change.size)) :]] = 0
    return kept.reshape(change.shape)


@pytest.mark.parametrize(
    ("dtype", "density", "normalize"),
    [(np.float32, 0.2, None), (BF16, 0.5, False), (BF16, 1, None)],
)
def test_ties_keeps_exactly_its_share_and_the_first_of_equals(arrays, dtype, density, normalize):
    base, models = arrays[0].astype(dtype), [x.astype(dtype) for x in arrays[1]]
    given, start = np.float32([1, 0.5, -0.25])[:, None, None], base.astype(np.float32)
    changes = given * [trimmed(x.astype(np.float32) - start, density) for x in models]
    agrees = np.sign(changes) == np.where(changes.sum(0) >= 0, 1, -1)
    divisor = (given * agrees).sum(0) if normalize is None else np.ones(SHAPE)
    expected = start + (changes * agrees).sum(0) / np.where(divisor == 0, 1, divisor)
    found = combined(models, "ties", given.flat, base, density=density, normalize=normalize)
    np.testing.assert_allclose(found, expected, 0, 1e-6)


def test_dare_draws_apart_for_each_seed_tensor_and_model():
    zeros, change = np.zeros(SHAPE, np.float32), weights(*SHAPE)
    base, model = {"a": zeros, "b": zeros.copy()}, {"a": change, "b": change.copy()}

    def drawn(given, name="a", seed=0):
        options = {"base": base, "density": 0.25, "seed": seed}
        return wb.combine([model, model], "dare_linear", given, **options)[name].numpy()

    first = drawn([1, 0])
    kept = first != 0
    assert kept.mean() == pytest.approx(0.25, abs=0.004)
    np.testing.assert_allclose(
        np.abs(first).sum(dtype=float), np.abs(change).sum(dtype=float), 1e-6
    )
    assert np.ptp(first[kept] / change[kept]) < 1e-5
    assert np.array_equal(first, drawn([1, 0]))
    for other in (drawn([0, 1]), drawn([1, 0], "b"), drawn([1, 0], seed=1), np.roll(first, 1)):
        assert (kept & (other != 0)).mean() == pytest.approx(0.25**2, abs=0.003)


@pytest.mark.parametrize("method", ["task_arithmetic", "ties", "dare_ties"])
def test_a_nan_shows_and_does_not_spread(method):
    model = np.float32([1, np.nan, -2, 3])
    found = combined([model, -np.ones(4, np.float32)], method, base=np.zeros(4, np.float32))
    assert np.isnan(found).tolist() == [False, True, False, False]


@pytest.mark.parametrize("shape", [(), (0, 3), (1,)])
def test_scalars_and_empty_tensors(shape):
    base = np.zeros(shape, np.float32)
    models = [np.asarray(base + 2, np.float16), np.asarray(base + 4, np.float32)]
    assert np.array_equal(combined(models, "ties", base=base, density=0.5), base + 3)


def test_generations_are_read_unrounded_and_give_what_their_merges_do(tmp_path):
    lineage = new_history(tmp_path / "m.hk", {"wide": weights(24, 64).astype(BF16)})
    for seed in (1, 2):
        lineage.append_lora(lora(seed), alpha=0.004)
        lineage.merge(tmp_path / f"{seed}.hk", encoding="f32")
    options = {"method": "ties", "base": lineage.checkout(0), "density": 0.3}
    lazy = wb.combine([lineage.checkout(1), lineage.checkout(2)], **options)
    stored = wb.combine([tmp_path / "1.hk", tmp_path / "2.hk"], **options)
    assert lazy["wide"].encoding == "bf16"
    assert np.array_equal(exact(lazy["wide"]), stored["wide"])


# ---- Writing ------------------------------------------------------------------------------------


def test_a_write_rounds_once_and_says_what_is_left(tmp_path):
    base = llama(tmp_path / "base")
    light = wb.combine([tuned(base, tmp_path / "a", 1)], "task_arithmetic", [0.002], base=base)
    with pytest.warns(wb.LossWarning, match="rounding erases"):
        wb.convert(light, tmp_path / "nearest")
    assert np.array_equal(wb.open(tmp_path / "nearest")[Q], exact(light[Q]).astype(BF16))
    wb.convert(light, tmp_path / "full.hk", encoding={"*": "f32"})
    assert np.array_equal(wb.open(tmp_path / "full.hk")[Q], exact(light[Q]))
    assert not np.array_equal(exact(light[Q]), light[Q].dequantize())


def test_the_bytes_do_not_depend_on_the_threads(arrays, tmp_path):
    base, models = {"w": np.tile(arrays[0], 4)}, [{"w": np.tile(x, 4)} for x in arrays[1]]
    for threads in (1, 3):
        model = wb.combine(models, "dare_ties", base=base, density=0.4)
        wb.convert(model, tmp_path / f"{threads}.safetensors", threads=threads)
    assert (tmp_path / "1.safetensors").read_bytes() == (tmp_path / "3.safetensors").read_bytes()


def test_a_history_is_neither_carried_nor_overwritten(tmp_path):
    lineage = new_history(tmp_path / "m.hk")
    lineage.append_lora(lora())
    model = wb.combine([lineage.path, lineage.checkout()])
    wb.convert(model, tmp_path / "out.hk")
    assert wb.Lineage(tmp_path / "out.hk").log() == []
    with pytest.raises(wb.Error, match="discard_history"):
        wb.convert(model, lineage.path)


# ---- Lining up ----------------------------------------------------------------------------------


@pytest.mark.parametrize("tied", [False, True])
def test_a_quantized_gguf_and_a_folder_line_up_either_way(tied, tmp_path):
    first = llama(tmp_path / "a", tied=tied)
    gguf, back = tmp_path / "b.gguf", tmp_path / "back"
    wb.convert(tuned(first, tmp_path / "b", 1), gguf, encoding="q8_0")
    wb.convert(gguf, back, encoding="f32")
    assert_mean(wb.combine([first, gguf]), first, back)
    wb.convert(wb.combine([gguf, first]), tmp_path / "mean.gguf", encoding="f32")
    wb.convert(wb.combine([first, gguf]), tmp_path / "other.gguf", encoding="f32")
    assert wb.diff(tmp_path / "mean.gguf", tmp_path / "other.gguf").equal
    model = wb.combine([gguf, first])
    assert "general.file_type" not in model.metadata and not model.path


def test_packed_weights_are_unpacked(tmp_path):
    codes, scales = weights(8, 32).astype(ml_dtypes.float8_e4m3fn), np.float32([[0.5]])
    scheme = {"quant_method": "fp8", "weight_block_size": [128, 128]}
    files = {"config.json": json.dumps({"quantization_config": scheme}).encode()}
    wb.save(tmp_path / "fp8", {Q: codes, f"{Q}_scale_inv": scales}, files=files)
    model = wb.combine([tmp_path / "fp8", {Q: weights(8, 32, seed=1)}])
    assert list(model) == [Q] and "quantization_config" not in model.config
    np.testing.assert_allclose(
        exact(model[Q]), codes.astype(float) / 4 + weights(8, 32, seed=1) / 2
    )


def test_roots_and_buffers_may_differ(tmp_path):
    original = gpt2(tmp_path / "gpt2")
    model = wb.open(original)
    trained = {
        f"transformer.{name}": 3 * tensor.numpy()
        for name, tensor in model.items()
        if not name.endswith((".attn.bias", "masked_bias"))
    }
    trained[HEAD] = trained["transformer.wte.weight"].copy()
    total = wb.combine([original, trained], normalize=False)
    assert list(total) == list(model)
    assert np.array_equal(total["h.0.attn.bias"], model["h.0.attn.bias"])
    np.testing.assert_allclose(total["wte.weight"], 4 * model["wte.weight"].numpy(), 2e-3, 1e-6)
    assert list(wb.combine([trained, original])) == list(trained)


def test_tensors_that_no_model_changed_keep_their_bytes(tmp_path):
    for seed in (1, 2, 3):
        tensors = {"frozen": weights(4, 64), "trained": weights(4, 64, seed=seed)}
        wb.save(tmp_path / f"{seed}.gguf", tensors, encoding="q4_0")
    model = wb.combine(sorted(tmp_path.iterdir()))
    assert (model["frozen"].encoding, model["trained"].encoding) == ("q4_0", "f16")
    total = wb.combine(sorted(tmp_path.iterdir()), normalize=False)
    np.testing.assert_allclose(exact(total["frozen"]), 3 * model["frozen"].dequantize(), 1e-6)


def test_a_tie_that_all_models_have_stays(tmp_path):
    def model(seed):
        shared = weights(64, 64, seed=seed).astype(BF16)
        return {HEAD: shared.copy(), EMBEDDING: shared, "encoder": (x := shared + 1), "decoder": x}

    result = wb.combine([model(1), model(2)], "dare_linear", base=model(3), density=0.5)
    assert np.array_equal(result[HEAD], result[EMBEDDING])
    assert np.array_equal(result["encoder"], result["decoder"])
    assert wb.convert(result, tmp_path / "m.hk").nbytes < 3 * result[HEAD].nbytes


def test_a_head_that_one_model_unties_is_untied(tmp_path):
    tied, untied = wb.open(llama(tmp_path / "a", tied=True)), wb.open(llama(tmp_path / "b"))
    for order in ([tied, untied], [untied, tied]):
        model = wb.combine(order)
        mean = (tied[EMBEDDING].dequantize() + untied[HEAD].dequantize()) / 2
        assert np.array_equal(exact(model[HEAD]), mean)
        assert model.config["tie_word_embeddings"] is False
    wb.convert(wb.combine([tied, untied]), tmp_path / "out")
    with pytest.raises(wb.DataError, match=r"'lm_head\.weight' is only in the first"):
        wb.combine([untied, untied.select("model.*")])


def test_integers_are_carried_or_refused(tmp_path):
    def model(seed, **more):
        return {"w": weights(3, seed=seed), "ids": np.arange(3), "steps": np.array(seed)} | more

    result = wb.combine([model(1), model(2)], normalize=False)
    assert np.array_equal(result["ids"], [0, 1, 2]) and result["steps"].numpy() == 1
    with pytest.warns(wb.LossWarning, match="'steps' is an integer that differs"):
        wb.convert(result, tmp_path / "m.hk")
    with pytest.raises(wb.DataError, match=r"'ids' is int64.* differs"):
        wb.combine([model(1), model(2, ids=np.arange(1, 4))])
    with pytest.raises(wb.DataError, match="'w' is f64"):
        wb.combine([model(1), model(2, w=np.ones(3))])


def test_models_that_do_not_line_up_are_refused_by_name(tmp_path):
    first = llama(tmp_path / "a")
    with pytest.raises(
        wb.DataError, match=r"a and .*b do not line up: 'model\.layers\.1\..*5 more"
    ):
        wb.combine([first, llama(tmp_path / "b", layers=1)])
    with pytest.raises(wb.DataError, match=r"embed_tokens.weight' is \[12, 32\] .* and \[16, 32\]"):
        wb.combine([first], "ties", base=llama(tmp_path / "c", vocabulary=16))
    with pytest.raises(wb.DataError, match=r"model 1 and model 2 .*'b' is only in the second"):
        wb.combine([{"a": weights(2)}, {"a": weights(2), "b": weights(2)}])


@pytest.mark.parametrize("name", ["q.lora_A.weight", "q.weight.lora_a", "q.lora_down.weight"])
def test_the_factors_of_adapters_are_not_averaged(name):
    with pytest.raises(wb.DataError, match="is a factor of an adapter"):
        wb.combine([{name: weights(2, 8, seed=seed)} for seed in (1, 2)])


# ---- Tokenizers and settings --------------------------------------------------------------------


def test_other_vocabularies_are_refused_in_files_and_in_keys(tmp_path):
    swapped = tokenizer()
    swapped["model"]["vocab"] |= {"a": TOKENS.index("b"), "b": TOKENS.index("a")}
    first, other = llama(tmp_path / "a"), llama(tmp_path / "b", files={"tokenizer.json": swapped})
    wb.convert(other, tmp_path / "b.gguf")
    for source in (other, tmp_path / "b.gguf"):
        with pytest.raises(wb.DataError, match="token 2 is 'a' in the first and 'b' in the second"):
            wb.combine([first, source])
        with pytest.raises(wb.DataError, match="other vocabularies"):
            wb.combine([first], "task_arithmetic", base=source)


def test_only_the_first_model_may_have_put_spare_rows_to_use(tmp_path):
    longer = tokenizer()
    longer["added_tokens"].append({"id": 10, "content": "<tool>", "special": True})
    plain, more = llama(tmp_path / "a"), llama(tmp_path / "b", files={"tokenizer.json": longer})
    assert b"<tool>" in wb.combine([more, plain]).files["tokenizer.json"]
    with pytest.raises(wb.DataError, match="token 10 is unused in the first and '<tool>'"):
        wb.combine([plain, more])


def test_settings_are_those_of_the_first_and_a_loss_names_the_others(tmp_path):
    base = llama(tmp_path / "base", {"transformers_version": "4.0"})
    files = {
        "tokenizer_config.json": {"eos_token": "</s>", "chat_template": "{{ y }}"},
        "generation_config.json": {"eos_token_id": [0, 1]},
    }
    chat = llama(tmp_path / "chat", {"rms_norm_eps": 1e-6, "transformers_version": "5.0"}, files)
    with pytest.warns(wb.LossWarning) as caught:
        wb.convert(wb.combine([base, chat]), tmp_path / "out")
    assert str(caught[0].message).endswith(
        "chat: tokenizer.chat_template, rms_norm_eps in config.json, generation_config.json"
    )
    assert dict(wb.open(tmp_path / "out").files) == dict(wb.open(base).files)
    # What a fine-tune has left as the base had it is no loss.
    wb.convert(
        wb.combine([chat, tuned(base, tmp_path / "b", 1)], "ties", base=base), tmp_path / "t"
    )
    assert dict(wb.open(tmp_path / "t").files) == dict(wb.open(chat).files)


def test_checkpoints_without_a_tokenizer_or_a_config_get_those_of_the_base(tmp_path):
    base = llama(tmp_path / "base")
    bare = llama(tmp_path / "a", files={"tokenizer.json": None, "tokenizer_config.json": None})
    wb.convert(base, tmp_path / "base.gguf")
    expected = wb.open(tmp_path / "base.gguf").metadata
    for source in (bare, dict(wb.open(bare))):
        wb.convert(wb.combine([source], "task_arithmetic", base=base), tmp_path / "m.gguf")
        for key in ("tokenizer.chat_template", "tokenizer.ggml.tokens", "llama.block_count"):
            assert wb.open(tmp_path / "m.gguf").metadata[key] == expected[key]


# ---- Arguments and the command line -------------------------------------------------------------

ONE = {"w": np.ones(2, np.float32)}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "soup"}, "'soup' is no method"),
        ({"weights": [1]}, "a weight for each of the 2"),
        ({"weights": [1, np.inf]}, "finite"),
        ({"weights": [1, -1]}, "normalize=False"),
        ({"base": ONE}, 'method="task_arithmetic"'),
        ({"density": 0.5}, "linear takes no density"),
        ({"t": 0.5}, "linear takes no t"),
        ({"seed": 1}, "linear takes no seed"),
        ({"method": "ties"}, "base="),
        ({"method": "ties", "base": ONE, "density": 0}, "above 0"),
        ({"method": "dare_ties", "base": ONE, "seed": -1}, "seed must be"),
        ({"method": "slerp"}, "t="),
        ({"method": "slerp", "t": 0.5, "weights": [1, 1]}, "slerp takes no weights"),
        ({"method": "slerp", "t": 0.5, "base": ONE}, "a base and one model"),
        ({"method": "slerp", "t": 0.5, "models": [ONE] * 3}, "two models, not 3"),
        ({"models": []}, "nothing to combine"),
        ({"models": "my-model"}, "must be a list"),
    ],
)
def test_options_that_make_no_sense_are_refused(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        wb.combine(**{"models": [ONE, ONE]} | options)


def test_the_command(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    base = llama("base")
    sources = [tuned(base, name, seed) for seed, name in enumerate("ab")]
    how = "--method ties --base base --density 0.5 --weights 1 -0.5 --no-normalize"
    assert main(f"combine out.gguf a b {how} --encoding f32".split()) == 0
    expected = wb.combine(sources, "ties", [1, -0.5], base=base, density=0.5, normalize=False)
    wb.convert(expected, "expected.gguf", encoding="f32")
    assert wb.diff("out.gguf", "expected.gguf").equal
    for words, message in {
        "x a b --method ties": "--base",
        "x a b --weights 1 -1": "--no-normalize",
        "x a b --rank 2": "--rank needs --generations",
        "x a b --at head": "for each SRC",
        "x": "give the models",
    }.items():
        assert main(["combine", *words.split()]) == 2
        assert message in capsys.readouterr().err
