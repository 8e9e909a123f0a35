"""A large file or metadata value is stored once, and outlives the record that first held it."""

import itertools
import json
import shutil
import struct
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from histories import assert_close, base_tensors, flip, forge, lora, new_history, records_of, update
from weightbox import operations as ops

FIXTURE = Path(__file__).parent.parent / "fixtures" / "lineage-v2.hk"
WORDS = [f"word {number}" for number in range(400)]
FIRST, SECOND = (json.dumps(WORDS[start:] * 10).encode() for start in (0, 1))
DATAS = (FIRST, FIRST, SECOND, FIRST, SECOND)


def checkpoint(lin, seed, data=FIRST):
    values = [ops.SetFile("tokenizer.json", data), ops.SetMetadata("words", WORDS)]
    return lin.append([ops.LowRank("wide", *lora(seed)["wide"]), *values], name=str(seed))


def run(path, datas=DATAS):
    lin = new_history(path)
    for seed, data in enumerate(datas):
        checkpoint(lin, seed, data)
    return lin


def assert_whole(lin, datas=DATAS):
    assert lin.verify()
    for record in lin.log():
        model, seed = lin.checkout(record), int(record.name)
        assert model.files["tokenizer.json"] == datas[seed] == record.operations()[1].value
        assert list(model.metadata["words"]) == WORDS
        assert_close(model["wide"], base_tensors()["wide"] + update(seed))


def copies(lin, data):
    return Path(lin.path).read_bytes().count(data)


def test_each_value_is_stored_once(tmp_path):
    lin = run(tmp_path / "m.hk")
    assert copies(lin, FIRST) == copies(lin, SECOND) == 1
    assert copies(lin, struct.pack("<Q", 8) + b"word 399") == 1
    assert_whole(lin)


def test_one_record_stores_two_equal_values_once(tmp_path):
    lin = new_history(tmp_path / "m.hk")
    for _ in range(2):
        lin.append([ops.SetFile("a", FIRST), ops.SetFile("b", FIRST)])
    lin.drop(1)
    assert dict(lin.checkout().files) == {"a": FIRST, "b": FIRST} and copies(lin, FIRST) == 1


def test_a_long_run_keeps_borrowing(tmp_path):
    assert copies(run(tmp_path / "m.hk", [FIRST] * 70), FIRST) == 1


@pytest.mark.parametrize(
    "dropped", [c for size in (1, 2, 4) for c in itertools.combinations((1, 2, 3, 4), size)]
)
def test_dropping_any_records_leaves_the_others_whole(tmp_path, dropped):
    lin = run(tmp_path / "m.hk")
    survivors = [record for record in lin.log() if record.generation not in dropped]
    earlier = lin.checkout(survivors[0])
    lin.drop(*dropped)
    assert lin.log() == survivors and copies(lin, SECOND) == 1
    assert copies(lin, FIRST) == (len(dropped) < 4)
    assert_close(earlier["wide"], lin.checkout(survivors[0])["wide"])
    checkpoint(lin, 4, SECOND)
    assert copies(lin, SECOND) == 1
    assert_whole(lin)


def test_an_id_does_not_depend_on_who_holds_a_value(tmp_path):
    borrower = run(tmp_path / "a.hk").log()[1]
    assert checkpoint(new_history(tmp_path / "b.hk"), 1).id == borrower.id


@pytest.mark.parametrize("discard", [False, True])
def test_rolling_back_past_the_holder(tmp_path, discard):
    lin = run(tmp_path / "m.hk")
    lin.rollback(2, discard=discard)
    checkpoint(lin, 2, SECOND)
    assert copies(lin, SECOND) == 1
    assert_whole(lin)


def test_a_history_with_shared_values_is_copied_whole(tmp_path):
    wb.convert(run(tmp_path / "m.hk").path, tmp_path / "copy.hk")
    assert_whole(wb.Lineage(tmp_path / "copy.hk"))


def test_repair_saves_a_value_from_a_holder_that_is_damaged_elsewhere(tmp_path):
    path = tmp_path / "m.hk"
    lin = new_history(path)
    large = np.arange(20000, dtype="f4")
    lin.append([ops.Replace("new", large), ops.SetFile("tokenizer.json", FIRST)])
    checkpoint(lin, 0)
    checkpoint(lin, 1)
    flip(path, path.read_bytes().index(large[8000:8004].tobytes()))
    lin.repair()
    assert [record.generation for record in lin.log()] == [2, 3]
    assert_whole(lin)


def test_a_damaged_value_is_named_and_never_borrowed(tmp_path):
    path = tmp_path / "m.hk"
    lin = run(path, [FIRST, FIRST])
    flip(path, path.read_bytes().index(FIRST) + 20000)
    with pytest.raises(wb.ChecksumError, match="generation 1"):
        lin.checkout(2)
    assert any("shares with generation 1" in problem for problem in lin.verify().problems)
    checkpoint(lin, 0)
    lin.repair()
    assert [record.generation for record in lin.log()] == [3]
    assert_whole(lin)


@pytest.mark.parametrize(
    ("old", "new", "error"),
    [
        (b'generation\\":1}', b'generation\\":2}', wb.LineageError),
        (b'generation\\":1}', b'generatiom\\":1}', wb.FormatError),
        (b"borrowed", b"burrowed", wb.FormatError),
    ],
)
def test_a_false_loan_is_refused(tmp_path, old, new, error):
    lin = run(tmp_path / "m.hk", [FIRST, FIRST])
    forge(tmp_path / "m.hk", old, new)
    with pytest.raises(error):
        lin.checkout()
    assert not lin.verify()


def test_a_record_without_large_values_keeps_version_1(tmp_path):
    lin = run(tmp_path / "m.hk", [FIRST])
    lin.append([ops.SetFile("config.json", b"{}")])
    versions = [
        r.payload.split(b'version\\":')[1][:1] for r in records_of(Path(lin.path).read_bytes())
    ]
    assert versions == [b"2", b"1"]


def test_version_2_stays_readable(tmp_path):
    """The fixture was made by `run`, and is never to be rewritten."""
    lin = wb.Lineage(shutil.copy(FIXTURE, tmp_path))
    assert_whole(lin)
    assert lin.log() == run(tmp_path / "new.hk").log()
    lin.drop(1, 3)
    assert_whole(lin)
