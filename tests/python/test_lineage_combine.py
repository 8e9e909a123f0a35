"""Lineage.combine: which kind of generation it makes, on what, and that it has the right values."""

import json

import ml_dtypes
import numpy as np
import pytest

import peft_folders
import weightbox as wb
from histories import base_tensors, lora, new_history, pair, refused, update
from language_models import Q, llama
from models import weights
from weightbox.cli import main
from weightbox.operations import Add, Copy, LowRank, Replace, ReplaceRows, Rescale, SetFile


@pytest.fixture
def lineage(tmp_path):
    return new_history(tmp_path / "m.hk")


def values(lineage, ref):
    return {name: t.dequantize() for name, t in lineage.checkout(ref, "f32").items()}


def assert_sum(lineage, record, refs, given):
    """It adds the weighted changes of `refs` to its parent."""
    start, sources = values(lineage, record.parent), [values(lineage, ref) for ref in refs]
    for name, found in values(lineage, record).items():
        before = start.get(name, 0)
        expected = before + sum(w * (x[name] - before) for w, x in zip(given, sources, strict=True))
        np.testing.assert_allclose(found, expected, 1e-5, 2e-5, err_msg=name)


def kinds(record):
    return [(type(step).__name__, step.target) for step in record.operations()]


def test_loras_of_any_ranks_and_targets_give_one_exact_lora(lineage):
    lineage.append_lora(lora(1), alpha=8, name="a", run="warm")
    a, b = pair(24, 64, 2, rank=3)
    lineage.append([LowRank("wide", b.T, a.T, 0.5, True), LowRank("square", *pair(32, 32))])
    record = lineage.combine(["a", 2], weights=[3, 1], name="mean")
    assert (record.kind, record.parent, record.name, record.head) == (
        "lora_adapter",
        0,
        "mean",
        True,
    )
    assert {step.target: len(step.a) for step in record.operations()} == {"wide": 7, "square": 4}
    assert_sum(lineage, record, [1, 2], [0.75, 0.25])
    first, second = record.details["combination"]["sources"]
    assert first == {
        "generation": 1,
        "id": lineage.find(1).id,
        "name": "a",
        "run": "warm",
        "weight": 3,
    }
    assert (second["generation"], second["weight"]) == (2, 1)
    assert_sum(lineage, lineage.combine([1, 2], "task_arithmetic", [1, -2]), [1, 2], [1, -2])
    before = lineage.checkout(record).fingerprint
    lineage.drop(1, 2)
    assert lineage.checkout(record).fingerprint == before and lineage.verify()


def test_the_parent_counts_as_an_empty_adapter(lineage):
    lineage.append_delta({"bias": weights(24, seed=9)})
    lineage.append_lora(lora(), on=1)
    record = lineage.combine([1, 2], weights=[0.75, 0.25])
    assert (record.parent, kinds(record)) == (1, [("LowRank", "wide")])
    assert_sum(lineage, record, [2], [0.25])


def test_a_rank_gives_the_nearest_lora(lineage):
    for seed in (1, 2):
        lineage.append_lora(lora(seed))
    record = lineage.combine([1, 2], rank=3)
    u, singular, vt = np.linalg.svd((update(1) + update(2)) / 2, full_matrices=False)
    (step,) = record.operations()
    assert len(step.a) == record.details["combination"]["rank"] == 3
    found = values(lineage, record)["wide"] - base_tensors()["wide"]
    np.testing.assert_allclose(found, u[:, :3] * singular[:3] @ vt[:3], 0, 1e-5)
    energy = np.square(singular[:3]).sum() / np.square(singular).sum()
    assert record.details["combination"]["least_kept"] == pytest.approx(energy)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("given", [[0.7, 0.3], [1, -4]])
def test_doras_give_an_exact_dora(lineage, transposed, given):
    shape = (64, 24) if transposed else (24, 64)
    for seed, more in ((1, []), (2, [LowRank("square", *pair(32, 32))])):
        norms = Rescale("wide", 20 + weights(shape[0], seed=seed), transposed)
        lineage.append([LowRank("wide", *pair(*shape, seed), 1, transposed), norms, *more])
    record = lineage.combine([1, 2], "task_arithmetic", given)
    assert kinds(record) == [(k, t) for t in ("square", "wide") for k in ("LowRank", "Rescale")]
    assert_sum(lineage, record, [1, 2], given)


def test_doras_that_cancel_a_feature_are_still_exact(lineage):
    for sign in (1, -1):
        lineage.append([LowRank("wide", *pair(24, 64)), Rescale("wide", np.full(24, sign, "f4"))])
    assert_sum(lineage, lineage.combine([1, 2]), [1, 2], [0.5, 0.5])


def test_what_is_no_pair_is_combined_too(lineage):
    for seed, rows in ((1, [3, 1]), (2, [1, 7])):
        steps = [Replace("head", weights(2, 8, seed=seed)), Add("bias", weights(24, seed=seed), 2)]
        lineage.append([*steps, ReplaceRows("square", weights(2, 32, seed=seed), rows)])
    record = lineage.combine([1, 2])
    assert kinds(record) == [("ReplaceRows", "square"), ("Add", "bias"), ("Replace", "head")]
    assert record.operations()[0].values.shape == (3, 32)
    assert_sum(lineage, record, [1, 2], [0.5, 0.5])
    lineage.append_lora(lora())
    refused(lineage, wb.DataError, "'head' is only in the first", lambda: lineage.combine([1, 4]))


@pytest.mark.parametrize("how", [("linear", [0.25, 0.75]), ("task_arithmetic", [1, 2])])
def test_a_pair_on_new_values_stays_a_pair(lineage, how):
    for seed in (1, 2):
        new = Replace("wide", weights(24, 64, seed=7 + seed))
        lineage.append([new, LowRank("wide", *pair(24, 64, seed))])
    record = lineage.combine([1, 2], *how)
    assert kinds(record) == [("Replace", "wide"), ("LowRank", "wide")]
    assert_sum(lineage, record, [1, 2], how[1])


def test_a_peft_export_has_the_first_config_with_ranks_of_its_own(tmp_path):
    _, lineage = peft_folders.llama(tmp_path)
    for rank, more in ((2, {"task_type": "CAUSAL_LM"}), (3, {"use_rslora": True})):
        keys, _ = peft_folders.pair(peft_folders.Q, 8, 8, rank)
        lineage.append_lora(peft_folders.adapter(tmp_path, keys, r=rank, **more))
    for rank in (5, 4):
        record = lineage.combine([1, 2], rank=rank)
        lineage.export_adapter(tmp_path / f"{rank}")
        config = json.loads((tmp_path / f"{rank}" / "adapter_config.json").read_text())
        assert (config["task_type"], config["r"]) == ("CAUSAL_LM", rank)
        assert_sum(lineage, lineage.append_lora(tmp_path / f"{rank}"), [record], [1])


def test_stacks_of_experts_and_kernels(tmp_path):
    lineage = new_history(tmp_path / "m.hk", {"x": weights(3, 8, 6), "k": weights(4, 2, 3, 3)})
    for seed in (1, 2):
        stack = LowRank("x", weights(3, seed, 6, seed=seed), weights(3, 8, seed, seed=seed))
        lineage.append([stack, LowRank("k", weights(2, 2, 3, 3, seed=seed), weights(4, 2, 1, 1))])
    record = lineage.combine([1, 2])
    assert [step.a.shape for step in record.operations()] == [(3, 3, 6), (4, 2, 3, 3)]
    assert_sum(lineage, record, [1, 2], [0.5, 0.5])
    assert [s.a.shape for s in lineage.combine([1, 2], rank=1).operations()] == [
        (3, 1, 6),
        (1, 2, 3, 3),
    ]


def test_a_copy_of_a_changed_tensor_stays_a_copy(lineage):
    for seed in (1, 2):
        lineage.append([LowRank("wide", *pair(24, 64, seed)), Copy("twin", "wide")])
    record = lineage.combine([1, 2])
    assert kinds(record) == [("LowRank", "wide"), ("Copy", "twin")]
    assert_sum(lineage, record, [1, 2], [0.5, 0.5])


def test_a_template_that_one_adapter_brings_is_kept(tmp_path):
    wb.convert(llama(tmp_path / "base"), tmp_path / "m.hk")
    lineage = wb.Lineage(tmp_path / "m.hk")
    for seed, text in enumerate([None, b"{{ y }}", b"{{ z }}"]):
        template = [SetFile("chat_template.jinja", text)] if text else []
        lineage.append([LowRank(Q, *pair(32, 32, seed)), *template])
    assert lineage.checkout(lineage.combine([1, 2])).files["chat_template.jinja"] == b"{{ y }}"
    with pytest.warns(wb.LossWarning, match=r"not these of generation 2: tokenizer\.chat_template"):
        record = lineage.combine([3, 2])
    assert lineage.checkout(record).files["chat_template.jinja"] == b"{{ z }}"


@pytest.mark.parametrize(
    "how", [{"method": "ties", "density": 0.4}, {"method": "dare_ties", "density": 0.4, "seed": 3}]
)
def test_other_methods_keep_their_whole_update_or_a_lora_of_it(how, tmp_path):
    lineage = new_history(tmp_path / "m.hk", {"wide": weights(24, 64).astype(ml_dtypes.bfloat16)})
    for seed in (1, 2):
        lineage.append_lora(lora(seed), alpha=0.04)
    sources, start = [lineage.checkout(ref) for ref in (1, 2)], values(lineage, 0)["wide"]
    model = wb.combine(sources, base=lineage.checkout(0), **how)
    expected = wb.quantize(model["wide"], "f32").numpy() - start
    record = lineage.combine([1, 2], **how)
    assert record.kind == "delta_patch"
    np.testing.assert_allclose(values(lineage, record)["wide"] - start, expected, 0, 1e-6)
    record = lineage.combine([1, 2], rank=5, **how)
    assert (record.kind, kinds(record)) == ("lora_adapter", [("LowRank", "wide")])
    error = np.linalg.norm(values(lineage, record)["wide"] - start - expected)
    assert error < 1.01 * np.linalg.norm(np.linalg.svd(expected)[1][5:])


def test_full_fine_tunes_go_on_what_they_all_descend_from(lineage):
    for seed in range(1, 5):
        lineage.append_delta({"wide": weights(24, 64, seed=10 + seed)})
    record = lineage.combine([2, 3, 4])
    assert (record.kind, record.parent, kinds(record)) == ("delta_patch", 1, [("Delta", "wide")])
    assert_sum(lineage, record, [2, 3, 4], [1 / 3] * 3)
    record = lineage.combine([2, 4], "task_arithmetic", base="base")
    assert record.parent == 0
    assert_sum(lineage, record, [2, 4], [1, 1])
    lineage.append_lora(lora(), on=3, name="lora")
    record = lineage.combine([4, "lora"])
    assert record.parent == 3
    assert_sum(lineage, record, [4, "lora"], [0.5, 0.5])
    refused(lineage, ValueError, "extract_lora", lambda: lineage.combine([2, 3], rank=2))


def test_refusals_leave_the_file_unchanged_and_their_advice_works(lineage):
    lineage.append_lora(lora(1))
    lineage.append_lora(lora(2), on=1)
    lineage.append_record("code_eval", b"{}")
    for error, message, arguments in [
        (
            wb.LineageError,
            "1 is an adapter on the base, and generation 2 on generation 1",
            [[1, 2]],
        ),
        (wb.LineageError, "no generation 9", [[1, 9]]),
        (wb.LineageError, "changes no weights", [[1, 3]]),
        (ValueError, "nothing to combine", [[]]),
    ]:
        refused(lineage, error, message, lambda: lineage.combine(*arguments))  # noqa: B023
    refused(
        lineage, ValueError, "task_arithmetic", lambda: lineage.combine([1, 1], normalize=False)
    )
    wb.convert(wb.combine([lineage.checkout(1), lineage.checkout(2)]), lineage.path + ".hk")
    assert_sum(lineage, lineage.append_delta(lineage.path + ".hk", on=0), [1, 2], [0.5, 0.5])


def test_the_command_and_what_log_and_show_say(lineage, capsys):
    lineage.append_lora(lora(1), name="a")
    lineage.append_lora(lora(2))
    words = ["--generations", "a", "2", "--weights", "3", "1", "--rank", "2", "--name", "mean"]
    assert main(["combine", lineage.path, *words, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["generation"] == 3
    assert len(lineage.find("mean").operations()[0].a) == 2
    assert main(["log", lineage.path]) == 0
    assert "linear of 1, 2" in capsys.readouterr().out
    assert main(["show", lineage.path, "mean"]) == 0
    shown = " ".join(capsys.readouterr().out.replace("\N{MULTIPLICATION SIGN}", "x").split())
    assert "; 3 x 1 · a; 1 x 2" in shown
    assert main(["combine", lineage.path, *words, "--encoding", "f16"]) == 2
    for details in ([], {"combination": 3}, {"combination": {"method": 1, "sources": [{}, None]}}):
        lineage.append([LowRank("wide", *pair(24, 64))], details=details)
        assert main(["log", lineage.path]) == main(["show", lineage.path, "head"]) == 0


def test_a_head_that_a_tied_gguf_gains_is_exported_as_a_saved_module(tmp_path):
    wb.convert(
        llama(tmp_path / "base", dtype=np.float32, tied=True), tmp_path / "m.hk", names="gguf"
    )
    keys = peft_folders.pair(peft_folders.Q, 32, 32)[0] | {"lm_head.weight": weights(12, 32)}
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_lora(peft_folders.adapter(tmp_path, keys, modules_to_save=["lm_head"]))
    record = lineage.combine([1, 1], "ties", rank=2)
    lineage.export_adapter(tmp_path / "exported")
    applied = wb.open(tmp_path / "base", adapters=tmp_path / "exported")
    assert all(row.relative_error < 1e-5 for row in wb.diff(record, applied).values())
