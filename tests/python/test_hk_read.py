"""Reading HK files that were built byte by byte, sound and damaged."""

import hashlib
import struct

import numpy as np
import pytest

import hk_builder as hk
import weightbox as wb
from hk_builder import Entry, f32

MATRIX = np.arange(6, dtype=np.float32).reshape(2, 3)
TWO = [f32("a", MATRIX), f32("b", np.ones(100))]
DENSE = "f32 f16 bf16 fp8_e4m3 fp8_e5m2 int8 int32 int64 uint8 bool int16 uint16 uint32 uint64 f64"
WIDTHS = 4, 2, 2, 1, 1, 1, 4, 8, 1, 1, 2, 2, 4, 8, 8
BYTES_FOR_256 = {
    **{code: (name, 256 * WIDTHS[code]) for code, name in enumerate(DENSE.split())},
    **{0x15: ("q4_0", 144), 0x16: ("q8_0", 272), 0x17: ("q4_1", 160), 0x18: ("q5_0", 176)},
    **{0x19: ("q5_1", 192), 0x1A: ("q8_1", 288), 0x40: ("q2_k", 84), 0x41: ("q3_k", 110)},
    **{0x42: ("q4_k", 144), 0x43: ("q5_k", 176), 0x44: ("q6_k", 210), 0x45: ("q8_k", 292)},
    **{0x50: ("iq1_s", 50), 0x51: ("iq1_m", 56), 0x52: ("iq2_xxs", 66), 0x53: ("iq2_xs", 74)},
    **{0x54: ("iq3_xxs", 98), 0x55: ("iq4_nl", 144), 0x56: ("iq4_xs", 136), 0x57: ("iq2_s", 82)},
    **{0x58: ("iq3_s", 110), 0x60: ("tq1_0", 54), 0x61: ("tq2_0", 66), 0x62: ("mxfp4", 136)},
    0x63: ("nvfp4", 144),
}
OPAQUE = {0x12: "dq6", 0x13: "dq12", 0x21: "sparse_dq8", 0x23: "sparse_dq4_2_4", 0x32: "lora_ref"}
OPAQUE |= {0x33: "delta_ref", 0x34: "external_ref"}


@pytest.fixture
def put(tmp_path):
    def write(data, name="m.hk"):
        (tmp_path / name).write_bytes(data)
        return tmp_path / name

    return write


def copied(path):
    wb.convert(path, path.with_name("copy.hk"))
    return hk.parse(path.with_name("copy.hk").read_bytes())


def problems(path, **options):
    return "\n".join(wb.verify(path, **options).problems)


def test_every_header_field_is_shown(put):
    data = hk.build(TWO, {"k": 1}, 4096, appendix=hk.record(b"r", b"x"), version_minor=3)
    expected = hk.header_of(data)
    del expected["magic"], expected["reserved"]
    model = wb.open(put(data))
    assert model.format == "hk"
    assert {key: model.header[key] for key in expected} == expected
    assert (model.header["sealed"], model.header["tensor_checksums"]) == (False, False)
    names = "LITTLE_ENDIAN HAS_APPENDIX TILE_ALIGNED UNIVERSAL_PAGE_ALIGNED"
    assert list(model.header["flag_names"]) == names.split()


@pytest.mark.parametrize("align", [1, 24, 128, 4096, 16384, 65536])
@pytest.mark.parametrize("metadata_last", [False, True])
def test_sections_are_found_by_their_offsets(put, align, metadata_last):
    model = wb.open(put(hk.build(TWO, {"k": "v"}, align, metadata_last=metadata_last)))
    assert (dict(model.metadata), model.header["payload_alignment"]) == ({"k": "v"}, align)
    assert np.array_equal(model["a"].numpy(), MATRIX)


def test_every_metadata_type_and_array_blob(put):
    almost = hk.number_blob([1, 2], "i4") + b"x"
    falling = struct.pack("<5I", 1, 2, 0, 3, 2) + b"ab"
    plain = {"s": "größe", "i": -(2**63), "f": 0.1, "b": True, "raw": b"\0\xff", "": ""}
    plain |= {"almost": almost, "falling": falling}
    arrays = {
        "tokens": hk.string_blob([b"a", b"", "é".encode()]),
        "scores": hk.number_blob([0.5, -2], "f4"),
        "kinds": hk.number_blob([1, -3], "i4"),
        "none": hk.string_blob([]),
    }
    path = put(hk.build([], plain | arrays | {"j": (hk.JSON, b'{"a": [1, null]}')}))
    metadata = wb.open(path).metadata
    assert {key: metadata[key] for key in plain} == plain
    assert [list(metadata[key]) for key in arrays] == [["a", "", "é"], [0.5, -2], [1, -3], []]
    assert metadata["j"] == {"a": [1, None]}
    assert wb.verify(path, strict=True)
    rewritten = copied(path).metadata
    del rewritten["weightbox.crc32c"]
    assert list(rewritten.items()) == list(hk.parse(path.read_bytes()).metadata.items())


def test_every_storage_code_is_named_and_copied(put):
    rng = np.random.default_rng(0)
    entries = [Entry(n, code, (1, 256), rng.bytes(s)) for code, (n, s) in BYTES_FOR_256.items()]
    path = put(hk.build(entries))
    model = wb.open(path)
    for entry in entries:
        tensor = model[entry.name]
        assert (tensor.encoding, tensor.raw.tobytes()) == (entry.name, entry.data)
    assert list(copied(path).entries.values()) == entries


@pytest.mark.parametrize(
    "entry",
    [
        *(Entry(n, code, (4, 8), b"abc", b"de", b"f", block_size=16) for code, n in OPAQUE.items()),
        Entry("f32", 0, (4, 8), bytes(80), layout=5, sparsity=3, ratio=0.5),
        Entry("f32", 0, (4, 8), bytes(7), layout=9),
        Entry("f32", 0, (2, 2, 2), bytes(32), layout=2),
        Entry("q8_0", 0x16, (16, 32), bytes(16 * 34), layout=2),
    ],
    ids=lambda entry: f"{entry.name}-{entry.layout}",
)
def test_what_has_no_published_layout_is_listed_and_copied(put, entry):
    path = put(hk.build([entry]))
    tensor = wb.open(path)[entry.name]
    assert (tensor.encoding, tensor.raw.tobytes()) == (entry.name, entry.data)
    with pytest.raises(wb.UnsupportedError, match="no published"):
        tensor.dequantize()
    with pytest.raises(wb.UnsupportedError, match=entry.name):
        wb.convert(path, path.with_suffix(".safetensors"))
    assert copied(path).entries[entry.name] == entry


def test_packed_and_tiled_tensors_keep_their_bytes_and_fingerprint(put):
    entries = [
        Entry("tiled", 0, (2, 3), hk.pack_tiles(MATRIX, 16, 8), layout=3),
        Entry("csr", 0, (2, 3), hk.pack_bsr(MATRIX, 1, 1), sparsity=2, ratio=0.25),
        Entry("dq", hk.DQ8, (2, 3), bytes(6), bytes(12), MATRIX.tobytes(), block_size=2),
        Entry("private", 0x62, (32,), bytes(16), b"\x7f"),
        Entry("gone", hk.NULL_REF, (2, 3), sparsity=4),
        f32("pruned", MATRIX, sparsity=4),
    ]
    path = put(hk.build(entries))
    assert list(copied(path).entries.values()) == entries
    assert wb.open(path).fingerprint == wb.open(path.with_name("copy.hk")).fingerprint


def test_streams_that_a_type_has_no_use_for_are_never_lost_silently(put):
    entry = f32("w", MATRIX, scales=b"scal", residual=b"resi")
    path = put(hk.build([entry]))
    assert np.array_equal(wb.open(path)["w"].numpy(), MATRIX)
    assert copied(path).entries["w"] == entry
    for suffix in ".gguf", ".safetensors", ".p64":
        with pytest.raises(wb.UnsupportedError, match=r"'w'.*scale"):
            wb.convert(path, path.with_suffix(suffix))


def test_scalars_empty_tensors_and_a_padded_last_block(put):
    blocks = (np.float16(2).tobytes() + bytes(range(32))) * 2
    entries = [f32("one", 5), f32("none", np.zeros((0, 3))), Entry("q", 0x16, (5, 7), blocks)]
    model = wb.open(put(hk.build(entries)))
    assert (model["one"].numpy().shape, model["one"].numpy()) == ((), 5)
    assert model["none"].numpy().shape == (0, 3)
    assert np.array_equal(model["q"].dequantize().ravel(), np.arange(35) % 32 * 2)


def test_shared_ref_with_offsets_takes_its_targets_type_and_streams(put):
    entries = [
        Entry("early", hk.SHARED_REF, (3, 2), tie="half"),
        f32("decoy", MATRIX + 1),
        Entry("half", 1, (2, 3), MATRIX.astype("f2").tobytes()),
        Entry("dq", hk.DQ8, (4,), b"\1\2\3\4", np.float32([1, 10]).tobytes(), block_size=2),
        Entry("dq_ref", hk.SHARED_REF, (4,), tie="dq"),
    ]
    model = wb.open(put(hk.build(entries)))
    assert (model["early"].encoding, model["early"].shape) == ("f16", (3, 2))
    assert np.shares_memory(model["early"].numpy(), model["half"].numpy())
    assert model["dq_ref"].dequantize().tolist() == [1, 2, 30, 40]


def test_shared_ref_without_bytes_goes_by_shape(put):
    reference = Entry("head", hk.SHARED_REF, (2, 3), at=(1 << 20, 0))
    path = put(hk.build([*TWO, reference, f32("later", MATRIX + 1)]))
    assert np.array_equal(wb.open(path)["head"].numpy(), MATRIX)
    assert wb.verify(path)
    entries = copied(path).entries
    assert (entries["head"].storage, entries["head"].offsets) == (0, entries["a"].offsets)

    doubtful = put(hk.build([*TWO, f32("rival", MATRIX + 1), reference]), "doubtful.hk")
    assert np.array_equal(wb.open(doubtful)["head"].numpy(), MATRIX)
    assert "'head', do not say which" in problems(doubtful)


@pytest.mark.parametrize("fields", [{"version_major": 2}, {"flags": 0x411}, {"flags": 0x811}])
def test_v2_entries_are_read_and_rewritten_as_version_1(put, fields):
    path = put(hk.build(TWO, v2=True, **fields))
    model = wb.open(path)
    assert np.array_equal(model["b"].numpy(), np.ones(100))
    assert list(model.header["tensor_hashes"]) == [hashlib.sha256(e.data).hexdigest() for e in TWO]
    assert list(model.header["backend_layout_ids"]) == [7, 8]
    with pytest.warns(wb.LossWarning, match="V2"):
        copy = copied(path)
    assert (copy.header["version_major"], copy.header["flags"]) == (1, 0x11)


def test_the_output_of_hk_prune_is_read_by_its_sizes(put):
    entries = [f32(f"w{label}", MATRIX.repeat(4), sparsity=label) for label in (1, 2, 3, 5)]
    entries.append(Entry("norm", 1, (6,), MATRIX.tobytes()))
    path = put(hk.build(entries, {"cli_pruning_ratio": 0.5}))
    for entry in entries:
        assert wb.open(path)[entry.name].numpy().tobytes() == entry.data
    assert wb.verify(path)
    assert "labelled sparse" in problems(path, strict=True)
    assert {(e.storage, e.sparsity) for e in copied(path).entries.values()} == {(0, 0)}
    with pytest.raises(wb.FormatError, match=r"'norm'.*12 bytes"):
        wb.open(put(hk.build(entries), "unmarked.hk"))


def test_verify_names_the_private_q4_k(put):
    private = np.float16([0.5, -1]).tobytes() + b"\1" * 12 + bytes(range(128))
    entries = [Entry("old", 0x42, (512,), private * 2), Entry("zeros", 0x42, (256,), bytes(144))]
    entries.append(Entry("real", 0x42, (512,), private + bytes(range(144))))
    (problem,) = wb.verify(put(hk.build(entries))).problems
    assert "'old'" in problem
    assert "private q4_k" in problem


def test_swapped_bytes_are_refused_by_name(put):
    path = put(hk.build(TWO, {"endian_conversion": "swapped"}))
    with pytest.raises(wb.UnsupportedError, match="byte order"):
        wb.open(path)
    assert "byte order" in problems(path)


def test_an_appendix_offset_at_the_end_of_the_file_is_no_appendix(put):
    data = hk.build(TWO)
    path = put(hk.with_header(data, appendix_offset=len(data), flags=0x13))
    assert list(wb.open(path)) == ["a", "b"]
    assert copied(path).header["appendix_offset"] == 0


DAMAGE = {
    "cannot fit": hk.build(TWO, tensor_count=2**60),
    "metadata entries, which cannot fit": hk.build(TWO, metadata_kv_count=2**40),
    "runs past metadata_size": hk.build(TWO, {"key": "value"}, metadata_size=12),
    "entry 1.*runs past tensor_toc_size": hk.build(TWO, tensor_toc_size=130),
    "'metadata'.*inside the header": hk.build(TWO, {"k": 1}, metadata_offset=64),
    "'w'.*inside the header": hk.build([f32("w", MATRIX, at=(0, 24))]),
    "'w'.*beyond any file": hk.build([f32("w", MATRIX, at=(2**64 - 8, 24))]),
    "'b'.*reaches into the appendix": hk.build(TWO, appendix_offset=600),
    "appendix starts at offset 8192": hk.build(TWO, appendix_offset=8192),
    "appendix_offset is 8": hk.build(TWO, appendix_offset=8),
    "'b' and 'w' overlap": hk.build([*TWO, f32("w", MATRIX, at=(520, 24))]),
    "table of contents.*overlap": hk.build([f32("w", MATRIX, at=(136, 24))]),
    "'a'": hk.build([TWO[0], TWO[0]]),
    "'k' is repeated": hk.build([], [("k", 1), ("k", 2)]),
    "'k'.*none of HK's six": hk.build([], {"k": (7, b"")}),
    "'k'.*4 bytes, not 8": hk.build([], {"k": (hk.INT64, bytes(4))}),
    "9 axes": hk.build([Entry("w", 0, (1,) * 9, bytes(4))]),
    "'w'.*too large": hk.build([Entry("w", 0, (2**40, 2**40), bytes(4))]),
    "'w'.*50 bytes": hk.build([Entry("w", 0x50, (256,), bytes(52))]),
    "'w'.*no earlier tensor": hk.build([Entry("w", hk.SHARED_REF, (2, 3)), *TWO]),
    "'w'.*no other tensor": hk.build([*TWO, Entry("w", hk.SHARED_REF, (2, 3), bytes(24))]),
    "split_index is 2": hk.build(TWO, split_index=2, split_count=2),
}
UNKNOWN = {
    "version 3.0": hk.build(TWO, version_major=3),
    "'w'.*storage type 0x0F": hk.build([Entry("w", 15, (1,), bytes(4))]),
    "'w'.*tile layout 0x0A": hk.build([f32("w", MATRIX, layout=10)]),
    "'w'.*sparsity type 0x06": hk.build([f32("w", MATRIX, sparsity=6)]),
}


@pytest.mark.parametrize("cause", DAMAGE | UNKNOWN)
def test_damage_is_named(put, cause):
    error = wb.FormatError if cause in DAMAGE else wb.UnsupportedError
    with pytest.raises(error, match=f"m.hk: .*{cause}"):
        wb.open(put((DAMAGE | UNKNOWN)[cause]))


def test_a_file_cut_anywhere_says_so(put):
    data = hk.build(TWO, {"k": "v"})
    for size in range(4, len(data), 3):
        with pytest.raises(wb.FormatError, match=f"cut short.* {size} bytes") as caught:
            wb.open(put(data[:size]))
        assert "''" not in str(caught.value)
    assert f"of {len(data)}" in str(caught.value)
    assert "'b'" in str(caught.value)


def test_any_changed_byte_gives_an_error_or_a_readable_model(put):
    entries = [
        *TWO,
        Entry("dq", hk.DQ4, (2, 3), bytes(3), bytes(4), bytes(24)),
        Entry("mask", 0, (2, 3), hk.pack_bitmask(MATRIX), sparsity=1),
        Entry("csr", 0, (2, 3), hk.pack_bsr(MATRIX, 1, 1), sparsity=2),
        Entry("ref", hk.SHARED_REF, (2, 3), tie="a"),
    ]
    data = hk.build(entries, {"t": hk.string_blob([b"a", b"b"]), "n": 1}, align=4)
    refused = 0
    for offset in range(len(data)):
        try:
            with wb.open(put(hk.flipped(data, offset)), mmap=False) as model:
                # A sparse matrix may rightly be far larger than its file.
                assert all(t.dequantize().shape == t.shape for t in model.values() if t.size < 1e6)
        except wb.Error:
            refused += 1
    assert 0 < refused < len(data)


DEPARTURES = {
    "version is 1.1": hk.build(TWO, version_minor=1),
    "call for 0x11": hk.build(TWO, flags=0x20),
    "does not define": hk.build(TWO, flags=0x10011),
    "alignment is 0": hk.build(TWO, align=65536),
    "split_count 0": hk.build(TWO, split_count=0),
    "checksum is not 0": hk.build(TWO, checksum=1),
    "reserved bytes": hk.build(TWO, reserved=bytes(37) + b"\1"),
    "tensor_data_offset, 380,": hk.build(TWO, tensor_data_offset=380),
    "not aligned": hk.build([f32("w", [0], at=(260, 4))]),
    "before tensor_data_offset": hk.build(TWO, tensor_data_offset=512),
    "over 128 bytes": hk.build([f32("n" * 129, MATRIX)]),
    "without its target's offsets": hk.build([*TWO, Entry("w", hk.SHARED_REF, (2, 3))]),
    "offset for bytes": hk.build([Entry("w", hk.NULL_REF, (2,), at=(128, 0))]),
    "fewer scales": hk.build([Entry("w", hk.DQ8, (64,), bytes(64), bytes(4))]),
    "not JSON": hk.build([], {"k": (hk.JSON, b"{")}),
    "value of 'k' is not UTF-8": hk.build([], {"k": (hk.STRING, b"\xff")}),
    "neither 0 nor 1": hk.build([], {"k": (hk.BOOL, b"\2")}),
}


@pytest.mark.parametrize("departure", DEPARTURES)
def test_strict_lists_each_departure(put, departure):
    path = put(DEPARTURES[departure] + bytes(8))
    assert wb.verify(path)
    (problem,) = wb.verify(path, strict=True).problems
    assert departure in problem


def test_a_set_of_shards_hides_its_own_keys(put):
    for index, entry in enumerate(TWO):
        keys = {"name": f"shard {index}", "split_index": index, "split_count": 2}
        data = hk.build([entry], keys, split_index=index, split_count=2)
        path = put(data, f"m-0000{index + 1}-of-00002.hk")
    model = wb.open(path)
    assert (list(model), dict(model.metadata)) == (["a", "b"], {"name": "shard 0"})
