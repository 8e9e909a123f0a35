"""What the HK writer stores, read back by an independent parser; checksums, seals and edits."""

import hashlib
import json
import os
import struct
from pathlib import Path

import numpy as np
import pytest

import hk_builder as hk
import weightbox as wb
from hk_builder import Entry, f32

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
ENTRIES = [f32("a", MATRIX), Entry("dq", hk.DQ8, (2, 3), b"abcdef", b"scal", MATRIX.tobytes())]
APPENDIX = hk.record(b"first", b"payload") + hk.record(b"second", bytes(range(256)) * 2500, 2)
U8, I8, U16, I16, U32, I32, F32, BOOL, TEXT, ARRAY, U64, I64, F64 = range(13)
LETTERS = "BbHhIif?..Qqd"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.hk"


def rewrite(path, data, **options):
    path.write_bytes(data)
    wb.convert(path, path, **options)
    return path.read_bytes()


def parsed(path):
    return hk.parse(path.read_bytes())


@pytest.mark.parametrize("alignment", [None, 32, 128, 4096, 16384, 65536])
def test_the_file_is_the_specified_one_plus_its_checksums(path, alignment):
    metadata = {"s": "text", "i": 42, "f": 3.5, "b": True}
    ours = rewrite(path, hk.build(ENTRIES, metadata, align=8), alignment=alignment)
    metadata["weightbox.crc32c"] = hk.checksum_table(ENTRIES)
    align = alignment or 128
    assert ours == hk.build(ENTRIES, metadata, align, alignment=min(align, 32768))
    assert wb.verify(path, strict=True)
    assert wb.open(path).header["payload_alignment"] == align
    if align >= 128:
        assert rewrite(path, ours) == ours


@pytest.mark.parametrize("alignment", [96, 131072])
def test_other_alignments_are_refused(path, alignment):
    with pytest.raises(ValueError, match="power of two up to 65536"):
        wb.save(path, {"a": MATRIX}, alignment=alignment)
    assert not path.exists()


@pytest.mark.parametrize("tensors", [{}, {"a": MATRIX, "last": np.zeros((0, 2), np.float32)}])
def test_every_offset_lies_in_the_file(path, tensors):
    wb.save(path, tensors, alignment=4096)
    file = parsed(path)
    offsets = [file.header["tensor_data_offset"], *(e.offsets[0] for e in file.entries.values())]
    assert all(offset % 4096 == 0 and 0 < offset <= path.stat().st_size for offset in offsets)


def test_tied_tensors_are_stored_once(path):
    big = np.arange(4096, dtype=np.float32).reshape(64, 64)
    wb.save(path, {"in": big, "other": big.copy(), "flat": big.ravel(), "out": big})
    for _ in range(2):
        entries = parsed(path).entries
        assert entries["out"].offsets == entries["in"].offsets != entries["other"].offsets
        assert entries["out"].storage == 0
        assert wb.verify(path, strict=True)
        wb.convert(path, path)
    wb.convert(path, path, encoding="dq4")
    entries = parsed(path).entries
    assert entries["out"].offsets == entries["in"].offsets


def test_the_flags_that_describe_the_tensors(path):
    raw = hk.build([f32("a", np.eye(4))], flags=0x91)
    assert hk.header_of(rewrite(path, raw))["flags"] == 0x91
    assert hk.header_of(rewrite(path, raw, encoding="sparse_2_4"))["flags"] == 0x19


def test_a_long_name_is_refused_unless_it_came_from_hk(path):
    wb.save(path, {"n" * 128: MATRIX})
    with pytest.raises(wb.UnsupportedError, match="129 bytes, and HK allows 128"):
        wb.save(path, {"n" * 129: MATRIX})
    assert list(hk.parse(rewrite(path, hk.build([f32("n" * 129, MATRIX)]))).entries) == ["n" * 129]
    with pytest.raises(wb.UnsupportedError, match="keys under 64 KiB"):
        wb.save(path, {}, {"k" * 65536: 1})


def text(data):
    return struct.pack("<Q", len(data)) + data


def array(kind, items):
    if kind not in (TEXT, ARRAY):
        items = [struct.pack("<" + LETTERS[kind], item) for item in items]
    return struct.pack("<IQ", kind, len(items)) + b"".join(items)


def gguf(values, version=3):
    pairs = [text(key) + struct.pack("<I", kind) + data for key, (kind, data) in values.items()]
    return b"GGUF" + struct.pack("<IQQ", version, 0, len(pairs)) + b"".join(pairs)


def every_gguf_value():
    values = {}
    for kind, letter in enumerate(LETTERS):
        if letter == ".":
            continue
        dtype = np.dtype(letter)
        limits = (
            np.iinfo(dtype) if dtype.kind in "iu" else np.finfo(dtype) if letter != "?" else None
        )
        for number in [limits.min, limits.max, 1] if limits else [False, True]:
            values[f"{letter}.{number}".encode()] = kind, struct.pack("<" + letter, number)
            values[f"[{letter}].{number}".encode()] = ARRAY, array(kind, [0, number])
        values[f"[{letter}]".encode()] = ARRAY, array(kind, [])
    for bits in "0100807f", "0100c0ff", "00000080", "01000000":
        values[bits.encode()] = F32, bytes.fromhex(bits)
        values[b"[%b]" % bits.encode()] = ARRAY, struct.pack("<IQ", F32, 1) + bytes.fromhex(bits)
    nested = [array(U8, [1]), array(ARRAY, [array(TEXT, [text(b"deep")])]), array(F64, [])]
    return values | {
        b"nan64": (F64, bytes.fromhex("010000000000f07f")),
        b"text": (TEXT, text("größe\0".encode())),
        b"not \xff utf-8": (TEXT, text(b"\xc3(")),
        b"tokens": (ARRAY, array(TEXT, [text(b"\xff\xfe"), text(b""), text(b"a\0b")])),
        b"no tokens": (ARRAY, array(TEXT, [])),
        b"nested": (ARRAY, array(ARRAY, nested)),
        b"no arrays": (ARRAY, array(ARRAY, [])),
        b"split_count": (U16, b"\2\0"),
        b"llama.block_count": (I64, struct.pack("<q", 2)),
    }


def through_hk(source, folder, edit=None):
    wb.convert(source, folder / "m.hk")
    if edit:
        edit(folder / "m.hk")
    wb.convert(folder / "m.hk", folder / "back.gguf")
    return (folder / "back.gguf").read_bytes().rstrip(b"\0")


@pytest.mark.parametrize("version", [2, 3])
def test_every_gguf_value_comes_back_byte_for_byte(tmp_path, version):
    source = tmp_path / "m.gguf"
    source.write_bytes(hk.padded(gguf(every_gguf_value(), version), 32))
    original = source.read_bytes().rstrip(b"\0")
    assert through_hk(source, tmp_path) == original
    assert list(wb.open(tmp_path / "m.hk").metadata) == list(wb.open(source).metadata)
    assert through_hk(source, tmp_path, lambda path: wb.convert(path, path)) == original


@pytest.mark.parametrize("name", ["bert-bge", "gpt-2", "llama-spm"])
def test_real_vocabularies_come_back_and_an_edit_changes_one_key(tmp_path, name):
    if "WEIGHTBOX_SAMPLES" not in os.environ:
        pytest.skip("WEIGHTBOX_SAMPLES is not set")
    source = Path(os.environ["WEIGHTBOX_SAMPLES"], "gguf", f"ggml-vocab-{name}.gguf")
    original = source.read_bytes().rstrip(b"\0")
    assert through_hk(source, tmp_path) == original

    key = wb.open(source).metadata["general.architecture"] + ".context_length"
    at = original.index(text(key.encode())) + len(text(key.encode())) + 4
    edited = through_hk(source, tmp_path, lambda path: wb.set_metadata(path, {key: 77}))
    assert edited == original[:at] + struct.pack("<I", 77) + original[at + 4 :]


def test_ordinary_values_are_stored_as_hks_own_converter_stores_them(tmp_path, path):
    values = {
        b"n": (U32, struct.pack("<I", 7)),
        b"x": (F32, struct.pack("<f", 0.1)),
        b"tokens": (ARRAY, array(TEXT, [text(b"a"), text(b"\xff")])),
        b"scores": (ARRAY, array(F32, [1.5])),
        b"ids": (ARRAY, array(U16, [65535])),
        b"huge": (U64, b"\xff" * 8),
    }
    (tmp_path / "m.gguf").write_bytes(hk.padded(gguf(values), 32))
    wb.convert(tmp_path / "m.gguf", path)
    hints = b"\1\0n\4\0\0\1\0x\6\0\0\6\0scores\x09\6\0\3\0ids\x09\2\0\4\0huge\x0a\0\1"
    assert parsed(path).metadata == {
        "n": (hk.INT64, struct.pack("<q", 7)),
        "x": (hk.FLOAT64, struct.pack("<d", np.float32(0.1))),
        "tokens": (hk.BYTES, hk.string_blob([b"a", b"\xff"])),
        "scores": (hk.BYTES, hk.number_blob([1.5], "f4")),
        "ids": (hk.BYTES, hk.number_blob([65535], "i4")),
        "huge": (hk.BYTES, b"\xff" * 8),
        "weightbox.types": (hk.BYTES, hints),
        "weightbox.gguf_version": (hk.INT64, struct.pack("<q", 3)),
        "weightbox.crc32c": (hk.BYTES, bytes(4)),
    }


@pytest.mark.parametrize(
    ("hint", "value", "expected"),
    [
        ((U8, 0, 0), 256, 256),
        ((U64, 0, 0), -1, -1),
        ((F32, 0, 0), 0.1, 0.1),
        ((U32, 0, 0), "text", "text"),
        ((U32, 0, 0), 2.5, 2.5),
        ((ARRAY, U8, 0), hk.number_blob([1, 300], "i4"), [1, 300]),
        ((ARRAY, BOOL, 0), hk.number_blob([1, 2], "i4"), [1, 2]),
        ((ARRAY, U8, 0), 3, 3),
        ((U64, 0, 1), b"short", b"short"),
        ((U64, 0, 1), b"one too long", b"one too long"),
        ((200, 200, 0), 3, 3),
    ],
)
def test_a_hint_that_no_longer_fits_is_dropped(path, hint, value, expected):
    path.write_bytes(hk.build([], {"k": value, "weightbox.types": b"\1\0k" + bytes(hint)}))
    found = wb.open(path).metadata["k"]
    assert (list(found) if isinstance(expected, list) else found) == expected


def test_python_values_come_back(path):
    values = {"blob": hk.number_blob([1], "i4"), "json": {"a": [1]}, "big": 2**64 - 1, "x": 0.1}
    lists = {"tenths": [0.1, 0.2], "wide": [1, 2**40], "flags": [True, False], "words": ["a"]}
    wb.save(path, {}, values | lists)
    metadata = wb.open(path).metadata
    assert {key: metadata[key] for key in values} == values
    assert {key: list(metadata[key]) for key in lists} == lists


def test_our_keys_are_hidden_and_a_later_versions_survive(path):
    own = {"weightbox.later": b"\1\2", "weightbox.file.config.json": b"{}"}
    metadata = hk.parse(rewrite(path, hk.build(ENTRIES, {"k": 1} | own))).metadata
    assert {key: metadata[key][1] for key in own} == own
    assert dict(wb.open(path).metadata) == {"k": 1}
    with pytest.raises(ValueError, match="reserved"):
        wb.set_metadata(path, {"weightbox.later": "x"})


@pytest.mark.parametrize("stream", range(3))
def test_damage_to_any_stream_names_the_tensor(path, stream):
    data = rewrite(path, hk.build(ENTRIES))
    path.write_bytes(hk.flipped(data, hk.parse(data).entries["dq"].offsets[stream]))
    (problem,) = wb.verify(path).problems
    assert "'dq'" in problem
    assert wb.open(path)["dq"].dequantize().shape == (2, 3)
    checked = wb.open(path, verify=True)
    assert np.array_equal(checked["a"].numpy(), MATRIX)
    with pytest.raises(wb.ChecksumError, match="'dq'"):
        checked["dq"].dequantize()
    for encoding in None, "f16", "bitmask":
        with pytest.raises(wb.ChecksumError, match="'dq'"):
            wb.convert(path, path.with_name("out.hk"), encoding=encoding)


TABLE = hk.checksum_table(ENTRIES)
RENAMED = [f32("b", MATRIX), ENTRIES[1]]


@pytest.mark.parametrize(
    ("entries", "key", "value", "error"),
    [
        (RENAMED, "crc32c", TABLE, wb.ChecksumError),
        (ENTRIES[:1], "crc32c", TABLE, wb.ChecksumError),
        (ENTRIES, "crc32c", hk.flipped(TABLE, 0), wb.ChecksumError),
        (ENTRIES, "crc32c", b"", wb.ChecksumError),
        (ENTRIES, "crc32c", "text", wb.FormatError),
        (ENTRIES, "types", b"\5\0k", wb.FormatError),
        (ENTRIES, "gguf_version", "3", wb.FormatError),
        (ENTRIES, "file.../config.json", b"{}", wb.FormatError),
    ],
)
@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
def test_a_stale_or_damaged_key_is_an_error_with_a_way_out(path, entries, key, value, error):
    path.write_bytes(hk.build(entries, {f"weightbox.{key}": value}))
    with pytest.raises(error, match=f"weightbox.{key}.*verify=False"):
        wb.open(path)
    assert key in wb.verify(path).problems[0]
    wb.save(path, wb.open(path, verify=False))
    assert wb.verify(path, strict=True)
    assert list(parsed(path).entries.values()) == entries


def test_checksums_hold_when_another_tool_moves_the_payloads(path):
    path.write_bytes(hk.build(ENTRIES, {"weightbox.crc32c": TABLE, "new": 1}, align=4096))
    assert wb.open(path).header["tensor_checksums"]
    assert wb.verify(path)


def test_the_known_answer_for_the_seal(path):
    codes = (
        "0828 8185898d9195999da1a5a9adb1b5b9bdc0c4c8ccd0d4d8dce0e4e8ecf0f4f8fc "
        "d027 0004080c1014191d2125292d3135393d42464a4e52565a5e62666a6f73777b7f"
    )
    entries = [f32("w.f32", MATRIX + 1), Entry("w.q8", 0x16, (64,), bytes.fromhex(codes))]
    data = hk.build(
        entries, {"general.name": "fixture", "answer": 42, "pi": 3.5, "flag": True}, 4096
    )
    assert hashlib.sha256(data).hexdigest().startswith("32c52ff7d3199682d3561631ec437570")
    path.write_bytes(data)
    wb.seal(path)
    model = wb.open(path)
    digest = "9589747761ebb47058330798bcc5e787deed1bbea7c69d3428ea34c5945685a0"
    assert (model.header["seal"], model.header["checksum"]) == (digest, 0x70B4EB6177748995)
    assert path.read_bytes() == hk.sealed(data)
    assert np.allclose(model["w.q8"].dequantize(), (np.arange(64) - 32) / 8, atol=0.02)


def test_sealing_while_writing_covers_the_appendix(path):
    source = hk.build(ENTRIES, appendix=APPENDIX)
    assert rewrite(path, source, seal=True) == hk.sealed(rewrite(path, source))


@pytest.mark.parametrize("offset", [6, 0x50, 0x5A + 31, 0x7F, 300, -1])
def test_a_seal_that_does_not_match_fails_verify_and_stops_edits(path, offset):
    data = hk.sealed(hk.build(ENTRIES, appendix=hk.record(b"r", b"x")))
    path.write_bytes(data)
    assert wb.verify(path, strict=True)
    damaged = hk.flipped(data, offset % len(data))
    path.write_bytes(damaged)
    assert any("seal does not match" in problem for problem in wb.verify(path).problems)
    for edit in wb.seal, lambda path: wb.set_metadata(path, {"k": 1}):
        with pytest.raises(wb.ChecksumError, match="seal does not match"):
            edit(path)
    assert path.read_bytes() == damaged


def test_an_edit_clears_the_seal_says_so_and_keeps_the_appendix(path):
    path.write_bytes(hk.sealed(hk.build(ENTRIES, {"k": 1}, appendix=APPENDIX)))
    report = wb.set_metadata(path, {"k": "a longer value" * 100})
    assert any("was sealed" in note for note in report.notes)
    header = parsed(path).header
    assert (header["flags"], header["checksum"], header["reserved"]) == (0x13, 0, bytes(38))
    assert header["appendix_offset"] % 8 == 0
    assert path.read_bytes()[header["appendix_offset"] :] == APPENDIX


def test_a_dry_run_measures_the_appendix_too(path):
    path.write_bytes(hk.build(ENTRIES, appendix=APPENDIX))
    out = path.with_name("out.hk")
    planned = wb.convert(path, out, dry_run=True)
    assert not out.exists()
    wb.convert(path, out)
    assert planned.nbytes == out.stat().st_size > len(APPENDIX)


def test_the_journal_of_hks_own_tools_stops_edits(path):
    data = rewrite(path, hk.build(ENTRIES))
    path.with_name("m.hk.hkmeta-journal").write_bytes(b"HKMJ")
    assert "hk repair" in wb.verify(path).problems[0]
    for edit in wb.seal, lambda path: wb.set_metadata(path, {"k": 1}):
        with pytest.raises(wb.FormatError, match="hk repair"):
            edit(path)
    assert path.read_bytes() == data


def test_only_hk_can_be_sealed(tmp_path):
    wb.save(tmp_path / "m.safetensors", {"a": MATRIX})
    with pytest.raises(wb.FormatError, match="not an HK file"):
        wb.seal(tmp_path / "m.safetensors")


@pytest.mark.parametrize("name", ["", "m.hk", "m.hk.index.json", "m-00002-of-00003.hk"])
def test_sealing_a_set_seals_each_shard(tmp_path, name):
    tensors = {name: np.full(256, ord(name), np.float32) for name in "abc"}
    wb.save(tmp_path / "m.hk", tensors, max_shard_size=1024)
    expected = {shard: hk.sealed(shard.read_bytes()) for shard in tmp_path.glob("*.hk")}
    wb.seal(tmp_path / name)
    assert len(expected) == 3 and {shard: shard.read_bytes() for shard in expected} == expected


def test_shards_are_whole_files_with_hks_own_keys(path):
    tensors = {name: np.full(256, ord(name), np.float32) for name in "abc"}
    with pytest.warns(wb.LossWarning, match="total_tensors"):
        wb.save(path, tensors, {"k": "v", "total_tensors": 9}, max_shard_size=2048, seal=True)
    names = ["m-00001-of-00002.hk", "m-00002-of-00002.hk"]
    for index, name in enumerate(names):
        data = path.with_name(name).read_bytes()
        shard = hk.parse(data)
        assert data == hk.sealed(data)
        assert [shard.header[k] for k in ("flags", "split_index", "split_count")] == [
            0x251,
            index,
            2,
        ]
        assert {k: v.decode() for k, (tag, v) in shard.metadata.items() if tag == hk.STRING} == {
            "k": "v",
            "split_index": str(index),
            "split_count": "2",
            "shard_files": json.dumps(names),
            "index_file": "m.hk.index.json",
            "weightbox.shard_mark": wb.open(path).header["shard_mark"],
            "total_size_bytes": "3072",
            "total_tensors": "3",
        }
        model = wb.open(path.with_name(name))
        assert (list(model), dict(model.metadata)) == (list(tensors), {"k": "v"})
        assert wb.verify(path.with_name(name), strict=True)
