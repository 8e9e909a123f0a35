import struct

import numpy as np
import pytest

import gguf_builder as g
import weightbox as wb
from models import assert_holds, sample, small_model, weights

PAIRS = [
    ("u8", g.U8, 255), ("i8", g.I8, -128), ("u16", g.U16, 65535), ("i16", g.I16, -2),
    ("u32", g.U32, 2**32 - 1), ("i32", g.I32, -(2**31)), ("u64", g.U64, 2**64 - 1),
    ("i64", g.I64, 5), ("f32", g.F32, 0.5), ("f64", g.F64, 0.1), ("bool", g.BOOL, True),
    ("näme 名", g.STRING, "zażółć 🙂"),
    ("empty", g.ARRAY, (g.I16, [])),
    ("wide", g.ARRAY, (g.U64, [2**63, 1])),
    ("tokens", g.ARRAY, (g.STRING, ["a", b"\xff\xfe", "", "\0"])),
    ("nested", g.ARRAY, (g.ARRAY, [(g.U8, [1, 2]), (g.STRING, ["x"]), (g.ARRAY, [(g.F32, [])])])),
]  # fmt: skip
MATRIX = weights(3, 32)
TENSORS = [
    ("wäight", (3, 32), 0, MATRIX.tobytes()),
    ("ints", (3,), 26, struct.pack("<3i", 1, -2, 3)),
]


def through_hk(tmp_path, data):
    (tmp_path / "in.gguf").write_bytes(data)
    wb.convert(tmp_path / "in.gguf", tmp_path / "m.hk")
    wb.convert(tmp_path / "m.hk", tmp_path / "out.gguf")
    return (tmp_path / "out.gguf").read_bytes()


def opened(tmp_path, data):
    (tmp_path / "m.gguf").write_bytes(data)
    return wb.open(tmp_path / "m.gguf")


def test_every_value_type(tmp_path):
    model = opened(tmp_path, g.build(PAIRS, TENSORS))
    metadata = model.metadata
    for key, _, content in PAIRS[:11]:
        assert (metadata[key], metadata.type(key)) == (content, key)
    assert metadata["näme 名"] == "zażółć 🙂"
    assert (metadata["empty"], metadata.type("empty")) == ([], "array[i16]")
    assert metadata["tokens"][1].encode("utf-8", "surrogateescape") == b"\xff\xfe"
    assert metadata["nested"] == [[1, 2], ["x"], [[]]]
    assert_holds(model, {"wäight": MATRIX, "ints": np.array([1, -2, 3], "i4")})


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("alignment", [8, 32, 4096])
def test_a_round_trip_through_hk_is_byte_identical(tmp_path, version, alignment):
    data = g.build([*PAIRS, ("general.alignment", g.U32, alignment)], TENSORS, version, alignment)
    assert through_hk(tmp_path, data) == data


def test_saving_a_models_metadata_keeps_its_types(tmp_path):
    data = g.build(PAIRS, TENSORS)
    model = opened(tmp_path, data)
    wb.save(tmp_path / "out.gguf", dict(model), model.metadata)
    assert (tmp_path / "out.gguf").read_bytes() == data
    arrays = {key: model.metadata[key] for key in ("empty", "wide", "tokens", "nested")}
    wb.save(tmp_path / "out.gguf", {}, arrays)
    assert (tmp_path / "out.gguf").read_bytes() == g.build(PAIRS[-4:])


@pytest.mark.parametrize("name", ["gpt-2", "llama-spm", "bert-bge"])
def test_real_vocabularies_round_trip_and_an_edit_changes_one_key(tmp_path, name):
    path = sample(f"gguf/ggml-vocab-{name}.gguf")
    data = path.read_bytes()
    assert through_hk(tmp_path, data).rstrip(b"\0") == data.rstrip(b"\0")
    old = wb.open(path).metadata["general.name"]
    wb.set_metadata(tmp_path / "m.hk", {"general.name": "renamed"})
    wb.convert(tmp_path / "m.hk", tmp_path / "out.gguf")
    prefix = g.string("general.name") + struct.pack("<I", g.STRING)
    expected = data.replace(prefix + g.string(old), prefix + g.string("renamed"))
    assert (
        (tmp_path / "out.gguf").read_bytes().rstrip(b"\0")
        == expected.rstrip(b"\0")
        != data.rstrip(b"\0")
    )


def test_a_real_file_that_went_through_a_text_conversion():
    with pytest.raises(wb.FormatError, match=r"damaged: the metadata key at byte \d+"):
        wb.open(sample("gguf/damaged-by-text-conversion.gguf"))


@pytest.mark.parametrize(
    "spoil",
    [
        lambda data: data.decode(errors="replace").encode(),
        lambda data: data.replace(b"\n", b"\r\n"),
    ],
    ids=["decoded", "line ends"],
)
def test_a_text_conversion_is_refused(tmp_path, spoil):
    pairs = [("width", g.U32, 384), ("ten bytes!", g.STRING, "a\nb\nc\n")]
    with pytest.raises(wb.FormatError, match=r"damaged: the metadata key at byte \d+"):
        opened(tmp_path, spoil(g.build(pairs, TENSORS)))


def test_a_large_vocabulary_is_decoded_on_access(tmp_path):
    tokens = [f"token{i}" for i in range(128_000)]
    array = opened(tmp_path, g.build([("tokens", g.ARRAY, (g.STRING, tokens))])).metadata["tokens"]
    assert len(array) == 128_000 and "_items" not in vars(array)
    assert (array[-1], array[:2], array) == ("token127999", tokens[:2], tokens)


def test_plain_numbers_get_the_widths_that_llama_cpp_reads(tmp_path):
    metadata = {
        "general.architecture": "x", "x.block_count": 2, "x.eps": 1e-5, "x.kinds": [1, 2],
        "rate": 0.1, "low": -1, "big": 2**40, "exact": np.int64(2),
    }  # fmt: skip
    wb.save(tmp_path / "m.hk", {}, metadata)
    wb.convert(tmp_path / "m.hk", tmp_path / "m.gguf")
    stored = wb.open(tmp_path / "m.gguf").metadata
    assert [stored.type(key) for key in stored] == [
        "string",
        "u32",
        "f32",
        "array[i32]",
        "f64",
        "i32",
        "i64",
        "i64",
    ]


def test_set_metadata_keeps_a_keys_type_and_place(tmp_path):
    opened(tmp_path, g.build(PAIRS, TENSORS))
    wb.set_metadata(tmp_path / "m.gguf", {"u16": 7, "f32": 2, "empty": [1], "u8": None, "new": "v"})
    changed = {"u16": 7, "f32": 2.0, "empty": (g.I16, [1])}
    pairs = [(key, kind, changed.get(key, content)) for key, kind, content in PAIRS[1:]]
    assert (tmp_path / "m.gguf").read_bytes() == g.build([*pairs, ("new", g.STRING, "v")], TENSORS)


def test_the_alignment_option(tmp_path):
    wb.save(tmp_path / "m.gguf", small_model(), alignment=1024)
    model = wb.open(tmp_path / "m.gguf")
    assert model.metadata["general.alignment"] == model.header["alignment"] == 1024
    assert all(tensor.raw.ctypes.data % 1024 == 0 for tensor in model.values())
    with pytest.raises(ValueError, match="power of two"):
        wb.save(tmp_path / "m.gguf", {}, alignment=48)


def test_an_unknown_type_is_listed_and_copied(tmp_path):
    data = g.build([], [("new", (2, 64), 200, bytes(range(64))), *TENSORS])
    tensor = opened(tmp_path, data)["new"]
    assert (tensor.encoding, tensor.shape, bytes(tensor.raw)) == (
        "unknown",
        (2, 64),
        bytes(range(64)),
    )
    with pytest.raises(wb.UnsupportedError, match="200"):
        tensor.numpy()
    wb.convert(tmp_path / "m.gguf", tmp_path / "copy.gguf")
    assert (tmp_path / "copy.gguf").read_bytes() == data


@pytest.mark.parametrize(
    ("version", "cause"), [(1, "version 1"), (3 << 24, "big-endian.*byte order"), (4, "version 4")]
)
def test_other_versions_are_named(tmp_path, version, cause):
    with pytest.raises(wb.UnsupportedError, match=cause):
        opened(tmp_path, g.build(version=version))


def nested(depth):
    return (g.ARRAY, [nested(depth - 1)]) if depth else (g.U8, [])


def with_offset(offset):
    data = g.build([], [("a", (16,), 0, bytes(64)), ("b", (8,), 0, bytes(32))])
    return data.replace(struct.pack("<QIQ", 8, 0, 64), struct.pack("<QIQ", 8, 0, offset))


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"GGUF" + struct.pack("<IQQ", 3, 2**60, 0), "limits"),
        (b"GGUF" + struct.pack("<IQQ", 3, 1000, 0), "cut short"),
        (
            g.build([("a", g.ARRAY, (g.U8, []))]).replace(
                b"\t" + bytes(15), b"\t" + bytes(14) + b"\1"
            ),
            "does not fit",
        ),
        (g.build([("a", g.ARRAY, nested(40))]), "nested"),
        (g.build([("a", g.ARRAY, (13, []))]), "unknown item type"),
        (g.build([("a", g.U8, 1), ("a", g.U8, 2)]), "'a' is repeated"),
        (g.build([("general.alignment", g.U32, 0)]), "alignment"),
        (g.build([], [TENSORS[0], TENSORS[0]]), "two tensors"),
        (g.build([], [("a", (2**40, 2**40), 0, b"")]), "cannot have the shape"),
        (g.build([], [("a", (2, 16), 2, bytes(18))]), "cannot have the shape"),
        (g.build([], [("a", (1,) * 9, 0, bytes(4))]), "rank 9"),
        (with_offset(32), "overlap"),
        (with_offset(65), "not aligned"),
        (with_offset(2**64 - 32), "out of range"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_damage_is_named(tmp_path, data, cause):
    with pytest.raises(wb.FormatError, match=rf"m\.gguf: .*{cause}"):
        opened(tmp_path, data)


@pytest.mark.parametrize(
    ("name", "shape", "cause"), [("w", (1,) * 5, "rank 5"), ("é" * 32, (1,), "64 bytes")]
)
def test_what_llama_cpp_would_reject_is_refused_before_writing(tmp_path, name, shape, cause):
    with pytest.raises(wb.UnsupportedError, match=cause):
        wb.save(tmp_path / "m.gguf", {name: np.zeros(shape, "f4")})
    assert not list(tmp_path.iterdir())
    opened(tmp_path, g.build([], [(name, shape, 0, bytes(4))]))
    assert wb.verify(tmp_path / "m.gguf")
    assert cause in wb.verify(tmp_path / "m.gguf", strict=True).problems[0]
