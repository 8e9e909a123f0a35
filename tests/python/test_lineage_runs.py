"""Labels that keep the training runs of one history apart."""

import json

import pytest

import weightbox as wb
from histories import base_tensors, lora, new_history, refused
from weightbox import cli


@pytest.fixture
def lin(tmp_path):
    lin = new_history(tmp_path / "m.hk")
    steps = [("a", "2", 0.9), ("a/b", "2", 0.2), ("a", "4", 0.7), (None, "2", 0.8), ("b", "2", 0.1)]
    for seed, (run, name, loss) in enumerate(steps):
        lin.append_lora(lora(seed), name=name, metrics={"loss": loss}, run=run)
    return lin


def test_best_within_a_run(lin):
    assert [record.run for record in lin.log()] == ["a", "a/b", "a", None, "b"]
    assert [lin.best("loss", run=run).generation for run in (None, "a", "a/b", "")] == [5, 3, 2, 4]
    assert lin.best("loss", "max", "a").generation == 1
    with pytest.raises(wb.LineageError, match="no run 'c': the newest is 'b'"):
        lin.best("loss", run="c")
    with pytest.raises(wb.LineageError, match=r"of that run .* 'eval_loss'.* has 'loss'"):
        lin.best("eval_loss", run="a")


def test_a_ref_names_a_step_of_a_run(lin):
    assert [lin.find(ref).generation for ref in ("2", "a/2", "a/b/2", "b/2")] == [5, 1, 2, 5]
    for ref in ("b/4", "/2", "a/", "a"):
        with pytest.raises(wb.LineageError, match="no record has the name"):
            lin.find(ref)
    again = lin.append_lora(lora(7), name="2", run="a")
    assert lin.find("a/2") == again
    named = lin.append_lora(lora(8), name="a/4")
    assert lin.find("a/4") == named


def test_labels_outlive_a_drop_that_moves_a_shared_value(tmp_path):
    lin = new_history(tmp_path / "m.hk")
    notes = wb.operations.SetFile("notes.txt", bytes(2000))
    lin.append([notes], run="first")
    lin.append([notes, wb.operations.Remove("bias")], run="second")
    lin.append_delta({"wide": 2 * base_tensors()["wide"]}, run="third")
    lin.drop(1)
    assert [record.run for record in lin.log()] == ["second", "third"] and lin.verify()


def test_a_label_is_bounded(lin):
    refused(lin, ValueError, "run must be UTF-8", lambda: lin.append_lora(lora(), run="x" * 65536))


def test_the_command_line(lin, tmp_path, capsys):
    wb.save(tmp_path / "part.hk", {"bias": 2 * base_tensors()["bias"]})
    words = ["append", lin.path, tmp_path / "part.hk", "--partial", "--name", "9", "--run", "c"]
    assert cli.main(words) == cli.main(["log", lin.path]) == 0
    assert " 6 c/9 <- head" in capsys.readouterr().out
    assert cli.main(["show", lin.path, "a/b/2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["run"] == "a/b"
