"""What a Diff has besides statuses: relative errors, its sides, and lazy deltas."""

import math
import os
import pickle

import numpy as np
import pytest

import weightbox as wb
from weightbox.cli import main


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


@pytest.mark.parametrize("encoding", ["f32", "bf16", "q4_k"])
def test_two_tensors(encoding):
    a, b = wb.quantize(normal(300, 256), "q8_0"), wb.quantize(normal(300, 256, seed=1), encoding)
    before, after = a.dequantize(), b.dequantize()
    found = wb.diff(a, b)
    expected = np.linalg.norm(after.astype(float) - before) / np.linalg.norm(before.astype(float))
    assert found["tensor"].relative_error == pytest.approx(expected, rel=1e-12)
    delta = found.delta()
    assert (delta.encoding, delta.shape) == ("f32", a.shape)
    assert np.array_equal(delta, after - before)
    assert np.array_equal(delta[17:19, 5:], (after - before)[17:19, 5:])
    assert np.array_equal(pickle.loads(pickle.dumps(delta)), delta)
    assert delta.profile(1).peak.max() == pytest.approx(found["tensor"].max_error)


def test_a_delta_of_wide_types_is_rounded_last():
    big = np.array([2**62, -(2**62)])
    assert wb.diff(big, big + np.array([1, -3])).delta().numpy().tolist() == [1, -3]


def test_the_worst_is_relative_to_its_own_size():
    a = {
        "same": normal(9),
        "large": 100 * normal(9),
        "small": normal(9),
        "zero": np.zeros(9),
        "gone": normal(1),
    }
    b = {"same": a["same"], "large": a["large"] + 2, "small": a["small"] + 1, "zero": np.ones(9)}
    rows = wb.diff(a, b).worst_first()
    assert [row.name for row in rows] == ["gone", "zero", "small", "large", "same"]
    assert math.isnan(rows[0].relative_error)
    assert (rows[1].relative_error, rows[4].relative_error) == (math.inf, 0)


@pytest.fixture
def history(tmp_path):
    wb.save(tmp_path / "m.hk", {"v": 100 * normal(8), "w": normal(8, 8)})
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_delta({"w": normal(8, 8, seed=1)}, name="one")
    lineage.append_delta({"v": 100 * normal(8) + 5, "w": normal(8, 8, seed=2)})
    return lineage


def test_two_records(history):
    found = wb.diff(*history.log())
    assert found.sides == (
        f"{history.path} at generation 1 (one)",
        f"{history.path} at generation 2",
    )
    assert np.array_equal(found.delta("w"), normal(8, 8, seed=2) - normal(8, 8, seed=1))
    assert wb.diff(history.path, {}).sides == (history.path, "b")


def test_the_command_sorts_by_relative_error(history, capsys):
    assert main(["diff", history.path, "--sort", "error"]) == 0
    lines = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert [line[0] for line in lines[1:3]] == ["w", "v"]
    expected = wb.diff(history.path, history.checkout())["w"].relative_error
    assert (lines[0][-1], lines[1][-1]) == ("relative", f"{expected:.3g}")


def test_a_delta_outlives_its_models_but_not_a_replaced_file(history):
    with wb.open(history.path) as base, history.checkout() as head:
        of_models = wb.diff(base, head)
    assert np.array_equal(of_models.delta("w"), normal(8, 8, seed=2) - normal(8, 8))
    of_a_path = wb.diff(history.path, {"w": normal(8, 8)})
    assert not of_a_path.delta("w").numpy().any()
    wb.save(history.path, {"w": normal(8, 8, seed=5)}, discard_history=True)
    with pytest.raises(wb.Error, match="replaced"):
        of_a_path.delta("w")


def test_diffs_of_files_keep_none_open(history):
    before = len(os.listdir("/dev/fd"))
    kept = [wb.diff(history.path, record) for record in history.log() * 5]
    assert len(os.listdir("/dev/fd")) <= before and len(kept) == 10


def test_what_has_no_delta():
    found = wb.diff({"old": normal(2), "w": normal(2)}, {"w": normal(3)})
    with pytest.raises(ValueError, match="only the first"):
        found.delta("old")
    with pytest.raises(ValueError, match=r"'w'.*\[2\] on one side and \[3\]"):
        found.delta("w")
    with pytest.raises(KeyError):
        found.delta("other")
    with pytest.raises(TypeError, match="name"):
        found.delta()
    with pytest.raises(ValueError, match="pickling"):
        pickle.loads(pickle.dumps(found)).delta("w")
    with pytest.raises(TypeError, match="one of each"):
        wb.diff(normal(2), {"w": normal(2)})


def test_derived_models_name_their_files(history):
    renamed = history.checkout(1).rename({"v": "u"})
    assert wb.diff(renamed, {}).sides[0] == f"{history.path} at generation 1 (one)"
