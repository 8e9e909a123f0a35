"""Torn tails, damaged records and hostile payloads: noticed, never applied, and repairable."""

import struct
import warnings
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from histories import (
    assert_close,
    base_tensors,
    flip,
    forge,
    generations,
    lora,
    new_history,
    overwrite,
    records_of,
    refused,
    update,
)
from models import weights
from weightbox import operations as ops

WIDE = base_tensors()["wide"]
pytestmark = pytest.mark.filterwarnings("ignore::weightbox.LineageWarning")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hk"


@pytest.fixture
def lin(path):
    """Generations 1, 2 and 4 are on the base, and 3 is on 2."""
    lineage = new_history(path)
    for seed, on in enumerate([0, 0, 2, 0], 1):
        lineage.append_lora(lora(seed), on=on, name=f"step {seed}")
    return lineage


def record_at(path, generation):
    return records_of(path.read_bytes())[generation - 1]


def test_a_cut_at_any_byte_leaves_the_whole_records(path):
    lin = new_history(path)
    lin.append_delta({"x": weights(1)})
    lin.append_record("code_eval", b"some bytes", name="name")
    stored = records_of(path.read_bytes())
    ends = [record.payload_at + len(record.payload) for record in stored]
    with open(path, "r+b") as file:
        for size in range(path.stat().st_size, stored[0].offset - 1, -1):
            file.truncate(size)
            assert len(lin.log()) == sum(end <= size for end in ends)
    assert lin.append_lora(lora()).generation == 1 and lin.verify()


def test_a_kind_that_turned_into_another_is_noticed(path, lin):
    overwrite(path, record_at(path, 4).offset, b"\5")
    assert "generation 4 ('step 4'): its header" in lin.verify().problems[0]


@pytest.mark.parametrize("left", [1, 79, 80, 83, 900])
@pytest.mark.parametrize("committed", [False, True])
def test_a_torn_tail_is_reported_and_the_next_append_clears_it(path, lin, left, committed):
    offset = record_at(path, 4).offset
    path.write_bytes(path.read_bytes()[: offset + left])
    overwrite(path, offset, bytes([committed]))
    with pytest.warns(wb.LineageWarning, match=f"{left} bytes from offset {offset} are a torn"):
        assert lin.head.generation == 3
    assert "torn tail" in lin.verify().problems[0]
    assert_close(lin.checkout()["wide"], WIDE + update(2) + update(3))
    with pytest.warns(wb.LineageWarning, match="cleared a torn tail"):
        assert lin.append_lora(lora(), on=0).generation == 4
    assert lin.verify()


@pytest.mark.parametrize(
    ("generation", "at", "data"),
    [(2, 0, b"\0"), (2, 0, b"\x77"), (2, 0, bytes(512)), (2, 78, b"\1"), (4, 78, b"\1")],
)
def test_a_damaged_header_is_never_taken_for_a_torn_tail(path, lin, generation, at, data):
    offset = record_at(path, generation).offset
    overwrite(path, offset + at, data)
    hidden = path.read_bytes()[offset:]
    for call in (lambda: lin.append_lora(lora(), on=0), lin.checkout, lambda: lin.drop(1)):
        refused(lin, wb.LineageError, "run repair", call)
    assert_close(lin.checkout(1)["wide"], WIDE + update(1))
    (saved,) = lin.repair().paths
    assert Path(saved).read_bytes() == hidden
    assert generations(lin) == list(range(1, generation)) and lin.verify()


def test_stray_bytes_need_repair_and_no_repair_overwrites_another(path, lin):
    saved = []
    for junk in (b"\xff" * 100, b"\xfe" * 200):
        path.write_bytes(path.read_bytes() + junk)
        assert_close(lin.checkout()["wide"], WIDE + update(4))
        refused(lin, wb.LineageError, "no record", lambda: lin.append_lora(lora()))
        saved += lin.repair().paths
    assert [Path(name).read_bytes() for name in saved] == [b"\xff" * 100, b"\xfe" * 200]
    before = path.read_bytes()
    assert lin.repair().paths == [] and path.read_bytes() == before


def test_no_flipped_byte_goes_unnoticed_or_changes_a_checkout(path):
    lin = new_history(path, {"w": weights(2, 3)})
    lin.append_lora({"w": (weights(1, 3), weights(2, 1))}, name="first", metrics={"loss": 1})
    lin.append_delta({"x": weights(2)}, name="second")
    data, expected = path.read_bytes(), {k: v.numpy() for k, v in lin.checkout().items()}
    for record in records_of(data):
        for offset in range(record.offset, record.payload_at + len(record.payload)):
            flip(path, offset)
            assert not lin.verify(), offset
            try:
                found = {name: tensor.numpy() for name, tensor in lin.checkout().items()}
            except wb.Error:
                found = expected
            assert found.keys() == expected.keys(), offset
            assert all(np.array_equal(found[name], expected[name]) for name in found), offset
            flip(path, offset)


@pytest.mark.parametrize("compress", [True, False])
def test_damage_deep_in_a_payload_stops_reads_merges_and_appends(tmp_path, path, compress):
    lin = new_history(path, {"w": weights(512, 512)})
    record = lin.append_delta({"w": weights(512, 512, seed=1)}, name="full", compress=compress)
    flip(path, path.stat().st_size - 5000)
    tensor = lin.checkout()["w"]
    assert np.array_equal(tensor[:8], weights(512, 512, seed=1)[:8])
    for call in (
        tensor.numpy,
        record.data,
        lambda: lin.merge(tmp_path / "merged.hk"),
        lambda: lin.append_record("code_eval", b""),
    ):
        refused(lin, wb.ChecksumError, r"generation 1 \('full'\).*damaged", call)
    assert not (tmp_path / "merged.hk").exists()


def test_verify_names_the_base_tensor_and_a_delta_on_it_does_not_decode(path):
    lin = new_history(path)
    lin.append_delta({"wide": WIDE * 1.5})
    flip(path, path.read_bytes().index(WIDE.tobytes()) + 9)
    assert "tensor 'wide': its bytes are damaged" in lin.verify().problems[0]
    refused(lin, wb.ChecksumError, "coded against", lin.checkout()["wide"].numpy)
    refused(lin, wb.ChecksumError, "'wide'", lambda: lin.append_delta({"wide": WIDE * 3}, on=0))


@pytest.mark.parametrize("at", [200, 1500])
def test_repair_takes_out_the_damaged_record_and_its_descendants(path, lin, at):
    flip(path, record_at(path, 2).payload_at + at)
    data, start, end = path.read_bytes(), record_at(path, 2).offset, record_at(path, 4).offset
    damaged, stranded = lin.verify().problems
    assert "generation 2 ('step 2'): its payload is damaged" in damaged
    assert "generation 3 ('step 3'): it applies on generation 2" in stranded
    report = lin.repair()
    assert Path(report.paths[0]).read_bytes() == data[start:end] and len(report.notes) == 2
    assert generations(lin) == [1, 4] and lin.verify()
    assert_close(lin.checkout()["wide"], WIDE + update(4))


def test_drop_launders_no_damage(path, lin):
    flip(path, record_at(path, 2).payload_at + 1500)
    lin.drop(1)
    assert any("('step 2'): its payload is damaged" in text for text in lin.verify().problems)
    lin.repair()
    assert generations(lin) == [4] and lin.verify()


def test_a_record_that_was_swapped_for_a_valid_one_breaks_the_chain_for_good(path):
    lin = new_history(path)
    lin.append_lora(lora(1), metrics={"bleu": 1})
    original = path.read_bytes()
    lin.append_lora(lora(2))
    lin.append_lora(lora(3))
    rest = path.read_bytes()[len(original) :]
    path.write_bytes(original)
    forge(path, b'bleu\\":1', b'bleu\\":9')
    assert lin.verify()
    path.write_bytes(path.read_bytes() + rest)
    assert "generation 2: the chain is broken" in lin.verify().problems[0]
    lin.drop(2)
    assert "generation 3: the chain is broken" in lin.verify().problems[0]


def test_an_unknown_version_is_listed_kept_and_refused(path, lin):
    forge(path, b'version\\":1', b'version\\":9')
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert generations(lin) == [1, 2, 3, 4]
    assert "version 9" in str(caught[0].message)
    refused(lin, wb.UnsupportedError, "version 9", lin.checkout)
    refused(lin, wb.UnsupportedError, "upgrade", lambda: lin.drop(1))
    assert not lin.verify() and lin.repair().paths == []


@pytest.mark.parametrize(
    ("old", "new", "error", "message"),
    [
        (b"low_rank", b"low_tank", wb.UnsupportedError, "unknown operation 'low_tank'"),
        (b'\\"wide', b'\\"wade', wb.FormatError, "'wade'"),
        (b'\\"scale', b'\\"scala', wb.FormatError, "'scale'"),
        (b'"0.b"', b'"0.c"', wb.FormatError, "'b'"),
        (b"[4,64]", b"[64,4]", wb.FormatError, "rank"),
        (b'planes\\":4', b'planes\\":3', wb.FormatError, "planes"),
        (b'shape\\":[32,32]', b'shape\\":[32,16]', wb.FormatError, "does not expand"),
        (b'shape\\":[32,32]', b'shape\\":[32,64]', wb.FormatError, "does not expand"),
        (b'0,\\"tensor', b'7,\\"tensor', wb.FormatError, "no ancestor"),
        (b'0,\\"id', b'1,\\"id', wb.LineageError, "missing"),
        (struct.pack("<q", 23), struct.pack("<q", 24), wb.FormatError, "no row 24"),
    ],
)
def test_a_payload_with_good_checksums_is_still_not_trusted(path, old, new, error, message):
    lin = new_history(path)
    lin.append(
        [
            ops.LowRank("wide", *lora()["wide"]),
            ops.Delta("square", weights(32, 32)),
            ops.ReplaceRows("bias", [1.0], [23]),
        ]
    )
    forge(path, old, new)
    refused(lin, error, message, lambda: [tensor.numpy() for tensor in lin.checkout().values()])
    assert not lin.verify()
