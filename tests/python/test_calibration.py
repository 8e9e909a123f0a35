"""imatrix=: llama.cpp's importance matrices, and calibrations with second moments."""

import re
from pathlib import Path

import numpy as np
import pytest

import calibrations
import weightbox as wb
from calibrations import importance, inputs_of, save, save_dat, with_moments
from language_models import llama
from models import weights
from weightbox.cli import main

Q, K, DOWN = (f"blk.0.{role}.weight" for role in ("attn_q", "attn_k", "ffn_down"))
STACK = "blk.0.ffn_up_exps.weight"
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    wb.convert(llama(folder / "hf", width=256, inner=512, layers=1), folder / "m.gguf")
    return wb.open(folder / "m.gguf")


@pytest.fixture(scope="module")
def seen(source):
    return inputs_of(source)


def quantized(source, path="out.gguf", **options):
    wb.convert(source, path, **{"mix": "q3_k_s"} | options)
    return wb.open(path)


def output_error(source, model, seen, name):
    return np.linalg.norm(seen[name][0] @ (model[name].numpy() - source[name].dequantize()).T)


def test_each_kind_of_file_lowers_the_error_in_the_outputs(source, seen):
    files = [
        None,
        save("plain.gguf", importance(seen)),
        save("blocks.gguf", with_moments(seen, 256)),
        save("whole.gguf", with_moments(seen)),
    ]
    errors = [output_error(source, quantized(source, imatrix=f), seen, DOWN) for f in files]
    assert errors == sorted(errors, reverse=True)
    assert errors[-1] < errors[0] / 2


def test_every_form_of_one_matrix_gives_the_bytes_of_quantize(source, seen):
    expected = wb.quantize(source[Q], "q3_k", importance=importance(seen)[f"{Q}.in_sum2"][0])
    forms = [
        save("plain.gguf", importance(seen)),
        save("plain.hk", importance(seen)),
        wb.open("plain.gguf"),
        save_dat("old.dat", seen),
        save_dat("older.gguf", seen, tail=False),
    ]
    for form in forms:
        assert np.array_equal(quantized(source, imatrix=form)[Q].raw, expected.raw)


def test_the_file_says_how_it_was_calibrated(source, seen):
    Path("private").mkdir()
    metadata = quantized(source, imatrix=save_dat("private/old.dat", seen)).metadata
    assert {key: metadata[key] for key in metadata if key.startswith("quantize.")} == {
        "quantize.imatrix.file": "old.dat",
        "quantize.imatrix.dataset": "text",
        "quantize.imatrix.entries_count": 7,
        "quantize.imatrix.chunks_count": 2,
    }


def test_matrices_with_one_input_share_their_moments(source, seen):
    apart = with_moments(seen | {K: seen[Q]})
    shared = {name: values for name, values in apart.items() if name != f"{K}.moments"}
    expected = quantized(source, imatrix=save("apart.gguf", apart)).fingerprint
    save("shared.gguf", shared, **{f"imatrix.moments.{K}": Q})
    assert quantized(source, imatrix="shared.gguf").fingerprint == expected
    assert quantized(source, imatrix=save("none.gguf", shared)).fingerprint != expected


def as_of_an_endless_text(seen):
    """Moments that are trusted as far as an array's."""
    counts = {f"{name}.counts": np.full((len(x), 1), 1e30, np.float32) for name, x in seen.items()}
    return with_moments(seen) | counts


def test_either_kind_of_name_serves_either_kind_of_model(source, seen):
    folder = Path(source.path).with_name("hf")
    by_role = {wb.role(name).name: x for name, x in seen.items()}
    renamed = {name: by_role[t.role.name] for name, t in wb.open(folder).items() if "proj" in name}
    files = [
        save("gguf.gguf", as_of_an_endless_text(seen)),
        save("hf.hk", as_of_an_endless_text(renamed)),
    ]
    assert len({quantized(folder, imatrix=file).fingerprint for file in files}) == 1

    expected = wb.quantize(source[DOWN], "q4_k", importance=calibrations.moments(seen[DOWN])[0])
    kept = quantized(folder, "out.hk", mix=None, encoding="q4_k", imatrix=files[0])
    assert np.array_equal(kept["model.layers.0.mlp.down_proj.weight"].raw, expected.raw)


@pytest.mark.parametrize("make", [importance, as_of_an_endless_text])
def test_experts_stacked_apart_or_fused(make):
    stack = weights(3, 4, 256)
    x = np.stack([calibrations.inputs(256, seed) for seed in range(3)])
    x[1] = 0  # an expert that was never used
    apart = [f"model.layers.0.mlp.experts.{i}.up_proj.weight" for i in range(3)]
    files = [
        save("stacked.gguf", make({STACK: x})),
        save("fused.gguf", make({"model.layers.0.mlp.experts.gate_up_proj": x})),
        save("apart.hk", make({name: x[i : i + 1] for i, name in enumerate(apart)})),
    ]
    files += [save_dat("old.dat", {STACK: x})] if make is importance else []
    statistics = make({"": x})[".in_sum2" if make is importance else ".moments"]
    expected = [wb.quantize(stack[i], "q2_k", importance=statistics[i]).raw for i in range(3)]
    for file in files:
        for tensors in ({STACK: stack}, dict(zip(apart, stack, strict=True))):
            wb.save("out.hk", tensors, encoding="q2_k", imatrix=file)
            found = [tensor.raw for tensor in wb.open("out.hk").values()]
            assert np.array_equal(np.concatenate(found), np.concatenate(expected)), file


@pytest.mark.parametrize("kind", ["left out", "the same", "its own"])
@pytest.mark.parametrize(
    ("embedding", "head"),
    [("token_embd.weight", "output.weight"), ("model.embed_tokens.weight", "lm_head.weight")],
)
def test_only_a_tied_embedding_takes_the_heads_entry(embedding, head, kind):
    x = calibrations.inputs(256)[None]
    save("head.gguf", importance({"output.weight": x}))
    tensors = {embedding: wb.quantize(weights(4, 256), "f16")}
    if kind == "the same":
        tensors[head] = tensors[embedding]
    elif kind == "its own":
        tensors[head] = wb.quantize(weights(4, 256, seed=1), "f16")
    wb.save("out.hk", tensors, encoding="q4_k", imatrix="head.gguf")
    squares = np.square(x[0]).sum(0).astype(np.float32)
    for name, stored in wb.open("out.hk").items():
        gives_logits = name == head or kind != "its own"
        expected = wb.quantize(tensors[name], "q4_k", importance=squares if gives_logits else None)
        assert np.array_equal(stored.raw, expected.raw)


def test_the_embedding_and_head_need_no_entry(source, seen):
    rules = {"token_embd.weight": "iq2_xs"}
    model = quantized(source, encoding=rules, imatrix=save("plain.gguf", importance(seen)))
    assert wb.diff(source, model)["token_embd.weight"].cosine > 0.9


def test_a_matrix_that_is_not_used_is_reported(source, seen):
    report = wb.convert(source, "out.gguf", "f16", imatrix=save("plain.gguf", importance(seen)))
    assert report.fallbacks == [
        "plain.gguf is not used: no tensor that it covers gets a type that is searched"
    ]


def refused(source, error, text, **options):
    for dry_run in (True, False):
        with pytest.raises(error, match=text) as caught:
            wb.convert(source, "out.gguf", dry_run=dry_run, **{"mix": "q4_k_m"} | options)
    assert not [path for path in Path().iterdir() if "out" in path.name]
    return str(caught.value)


@pytest.mark.parametrize(
    "options", [{"mix": "iq2_m"}, {"mix": "q2_k_s"}, {"encoding": {Q: "iq1_s"}}]
)
def test_a_type_that_needs_calibration_is_refused_without(source, options):
    refused(source, wb.UnsupportedError, "without calibration.*imatrix=", **options)


def test_a_matrix_for_another_model_is_refused(source, seen):
    others = {
        r"\[1, 128\], but 'blk.0.attn_q.weight' is \[256, 256\]": {Q: seen[Q][..., :128]},
        r"\[1, 512\]": {Q: seen[DOWN]},
        r"\[2, 256\]": {Q: np.concatenate([seen[Q]] * 2)},
        "'blk.1.attn_q.weight', and this one has 1 layer": {"blk.1.attn_q.weight": seen[Q]},
    }
    for text, changes in others.items():
        save("other.gguf", importance(seen | changes))
        refused(
            source, wb.DataError, "other.gguf is for another model.*" + text, imatrix="other.gguf"
        )
    save("other.gguf", with_moments(seen) | {f"{Q}.moments": np.ones((1, 128, 128), np.float32)})
    refused(source, wb.DataError, "another model.*moments", imatrix="other.gguf")


def test_a_missing_entry_is_refused_with_a_way_out(source, seen):
    save("partial.gguf", importance({name: x for name, x in seen.items() if name != K}))
    message = refused(source, wb.DataError, f"no entry for '{K}'", imatrix="partial.gguf")
    name, encoding = re.search(r"encoding=\{.(.*).: .(.*).\}$", message).groups()
    assert (
        quantized(source, encoding={name: encoding}, imatrix="partial.gguf")[K].encoding == "q8_0"
    )


@pytest.mark.parametrize(
    ("part", "value"),
    [
        ("in_sum2", np.nan),
        ("in_sum2", -1),
        ("counts", np.inf),
        ("moments", np.nan),
        ("sensitivity", -1),
    ],
)
def test_a_value_that_cannot_be_is_refused(source, seen, part, value):
    tensors = with_moments(seen) | {f"{Q}.sensitivity": np.ones((1, 256), np.float32)}
    tensors[f"{Q}.{part}"].flat[tensors[f"{Q}.{part}"].size // 3] = value
    refused(
        source, wb.DataError, rf"bad.gguf: '{Q}.{part}' holds", imatrix=save("bad.gguf", tensors)
    )


def test_other_files_are_refused(source, seen):
    refused(source, FileNotFoundError, "absent", imatrix="absent.dat")
    refused(source, wb.FormatError, "holds no importance matrix", imatrix=source.path)
    save("bad.gguf", {f"{Q}.in_sum2": np.ones((1, 256), np.float32)})
    refused(source, wb.FormatError, "no counts", imatrix="bad.gguf")
    save("bad.gguf", importance(seen), **{f"imatrix.moments.{K}": Q})
    refused(source, wb.FormatError, "names no matrix", imatrix="bad.gguf")
    whole = calibrations.dat(seen)
    for data in (
        b"",
        b"Once upon a time, there was a text.",
        whole[:-2],
        whole[:2000],
        whole + b"x",
    ):
        Path("bad.dat").write_bytes(data)
        refused(source, wb.FormatError, "bad.dat is no GGUF", imatrix="bad.dat")


def test_the_command_line(source, seen):
    save("plain.gguf", importance(seen))
    assert (
        main(["convert", source.path, "a.gguf", "--mix", "IQ2_M", "--imatrix", "plain.gguf"]) == 0
    )
    expected = quantized(source, mix="iq2_m", imatrix="plain.gguf")
    assert wb.open("a.gguf").fingerprint == expected.fingerprint


def test_the_stored_calibration_still_guides():
    """Its inputs are pairs of equal columns, so feedback makes each pair's errors cancel."""
    matrix = weights(8, 32)

    def error(**options):
        wb.save("out.hk", {Q: matrix, K: matrix.copy()}, encoding="q4_0", **options)
        found = wb.open("out.hk")[K].numpy() - matrix
        return np.linalg.norm(found[:, ::2] + found[:, 1::2])

    assert error(imatrix=FIXTURES / "calibration-v1.gguf") < 0.9 * error()


@pytest.mark.parametrize("calibrated_apart", [False, True])
@pytest.mark.parametrize("stored_apart", [False, True])
def test_moments_of_few_tokens_are_trusted_less(calibrated_apart, stored_apart):
    """Independent inputs only seem to be correlated, so here all feedback does harm."""
    apart = [f"model.layers.0.mlp.experts.{i}.up_proj.weight" for i in range(2)]
    stack = weights(2, 64, 256)
    x = np.random.default_rng(1).normal(size=(2, calibrations.TOKENS, 256))
    seen = {apart[0]: x[:1], apart[1]: x[1:]} if calibrated_apart else {STACK: x}
    model = dict(zip(apart, stack, strict=True)) if stored_apart else {STACK: stack}
    tensors = with_moments(seen)
    tensors[f"{[*seen][-1]}.counts"][-1] = 1e9

    def errors(tensors):
        wb.save("m.hk", model, encoding="q4_k", imatrix=save("calibration.gguf", tensors))
        found = np.stack([tensor.dequantize() for tensor in wb.open("m.hk").values()])
        return np.square(found.reshape(stack.shape) - stack).sum((1, 2))

    few, claimed_many = errors(tensors) / errors(importance(seen))
    assert few < 1.03 and claimed_many > 1.1
