"""HK's own package, hknt, reads what we write, and we read what it writes."""

import json
from pathlib import Path

import hk.format
import hk.native
import hk.raw
import hk.torch
import numpy as np
import pytest
import torch
from hk.adaptive import appendix

import weightbox as wb

METADATA = {"general.name": "größe", "answer": 42, "pi": 3.5, "flag": True, "tree": {"a": [1]}}
DTYPES = "float32 float16 bfloat16 float64 int8 int16 int32 int64 uint8 bool"

BLOCK_TYPES = ["q4_0", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl"]


@pytest.fixture
def path(tmp_path):
    return str(tmp_path / "m.hk")


@pytest.fixture
def tensors():
    values = torch.randn(6, 10, generator=torch.Generator().manual_seed(0)).abs() * 20
    return {name: values.to(getattr(torch, name), copy=True) for name in DTYPES.split()}


@pytest.fixture
def matrix():
    return np.random.default_rng(0).standard_normal((24, 256), np.float32)


def assert_same(found, expected):
    assert sorted(found) == sorted(expected)
    for name, tensor in expected.items():
        value = found[name].torch() if isinstance(found[name], wb.Tensor) else found[name]
        assert value.dtype == tensor.dtype
        assert torch.equal(value, tensor)


def seal_holds(path):
    """None for a file without a seal."""
    return appendix.verify_container_integrity(Path(path).read_bytes())


@pytest.mark.parametrize("alignment", [128, 4096, 16384, 65536])
@pytest.mark.parametrize("seal", [False, True])
def test_it_reads_and_verifies_our_files(path, tensors, alignment, seal):
    tensors["tied"] = tensors["float16"]
    wb.save(path, tensors, METADATA, alignment=alignment, seal=seal)
    assert_same(hk.torch.load_file(path), tensors)
    assert seal_holds(path) is (True if seal else None)
    with hk.torch.HKFile(path) as file:
        metadata, entries = file.metadata(), file.tensors_info
    assert json.loads(metadata["tree"]) == METADATA["tree"]
    assert all(metadata[key] == str(METADATA[key]) for key in METADATA if key != "tree")
    assert entries["tied"]["data_offset"] == entries["float16"]["data_offset"]


def test_it_finds_damage_under_our_seal_as_we_do(path, matrix):
    wb.save(path, {"w": matrix}, seal=True)
    Path(path).write_bytes(Path(path).read_bytes()[:-1] + b"\x55")
    assert seal_holds(path) is False
    assert any("seal does not match" in problem for problem in wb.verify(path).problems)


def test_it_opens_a_file_with_empty_tensors_or_none(path):
    for tensors in {}, {"scalar": np.float32(2), "empty": np.zeros((0, 3), np.float32)}:
        wb.save(path, tensors, seal=True)
        with hk.torch.HKFile(path) as file:
            assert file.keys() == list(tensors)
        assert seal_holds(path)


@pytest.mark.parametrize("encoding", [*BLOCK_TYPES, "dq4", "dq8", "dqt", "sparse_2_4"])
def test_it_finds_our_codes_and_streams(path, matrix, encoding):
    wb.save(path, {"w": matrix}, encoding=encoding, residual=True, prune=True)
    tensor = wb.open(path)["w"]
    with hk.torch.HKFile(path) as file:
        entry = file.tensors_info["w"]
    assert entry["storage_type"] == getattr(hk.format, f"STORAGE_{encoding.upper()}")
    assert Path(path).read_bytes()[entry["data_offset"] :][: entry["data_size"]] == bytes(
        tensor.raw
    )
    sizes = (matrix.nbytes // 32, matrix.nbytes) if encoding.startswith("dq") else (0, 0)
    assert (entry["scale_size"], entry["residual_size"]) == sizes


def test_it_reads_our_shards(tmp_path, tensors):
    wb.save(tmp_path / "m.hk", tensors, {"k": "v"}, max_shard_size=600, seal=True)
    shards, index = sorted(tmp_path.glob("m-*.hk")), tmp_path / "m.hk.index.json"
    assert len(shards) > 2
    assert all(seal_holds(shard) for shard in shards)
    assert_same(hk.torch.load_file(index), tensors)
    with hk.torch.ShardedHKFile(index) as whole:
        assert (sorted(whole.keys()), whole.split_count) == (sorted(tensors), len(shards))
    index.unlink()
    assert_same(hk.torch.load_file(shards[1]), tensors)


def append_ours(path, matrix):
    wb.save(path, {"w": matrix})
    lineage = wb.Lineage(path)
    lineage.append_lora({"w": (matrix[:2], matrix[:, :2])}, name="tuned", metrics={"loss": 0.5})
    lineage.append_record("code_eval", json.dumps({"passed": 1}).encode(), name="scored")


def test_it_reads_and_verifies_our_appendix(path, matrix):
    append_ours(path, matrix)
    records = appendix.read_appendix(path)
    assert [(r.generation, r.name) for r in records] == [(1, "tuned"), (2, "scored")]
    assert [r.data for r in records] == [bytes(r.data()) for r in wb.Lineage(path).log()]
    assert records[0].metrics.loss == 0.5
    assert appendix.verify_lineage(path)
    assert seal_holds(path) is None

    wb.set_metadata(path, {"note": "x" * 10_000})
    wb.seal(path)
    assert seal_holds(path) is True
    assert appendix.read_appendix(path) == records
    assert np.array_equal(hk.torch.load_file(path)["w"], matrix)


@pytest.mark.parametrize(
    ("encoding", "options"),
    [
        *((name, {"residual": extra}) for name in ("dq4", "dq8", "dqt") for extra in (False, True)),
        ("sparse_2_4", {"prune": True}),
        *((name, {}) for name in ["bitmask", *BLOCK_TYPES]),
    ],
)
def test_it_decodes_our_encodings_as_we_do(path, matrix, encoding, options):
    if encoding.startswith(("dq", "bitmask")):
        matrix = np.maximum(matrix[:23, :251], -0.5) + np.float32(0.5) * (encoding == "bitmask")
    wb.save(path, {"w": wb.quantize(matrix, encoding, **options)})
    with hk.native.NativeHKReader(path) as reader:
        assert np.array_equal(reader.dequantize("w"), wb.open(path)["w"].dequantize())


def test_we_decode_its_sparse_and_tiled_tensors_as_it_does(path, matrix):
    matrix[:, ::2] = 0
    packed = hk.native.native_pack_2_4(torch.from_numpy(matrix))
    assert wb.quantize(matrix, "sparse_2_4").raw.tobytes() == packed
    with hk.native.NativeHKWriter() as writer:
        writer.add_tensor("2:4", packed, matrix.shape, 0x22, sparsity_type=3, sparsity_ratio=0.5)
        writer.add_tensor("gone", b"", (3, 4), 0x30)
        for layout in 2, 3, 4:
            writer.add_tensor(f"tiled{layout}", matrix, (64, 96), tile_layout=layout)
        writer.write_to_file(path)
    with hk.native.NativeHKReader(path) as reader:
        for name, tensor in wb.open(path).items():
            assert np.array_equal(tensor.dequantize(), reader.dequantize(name))
    assert wb.verify(path)


@pytest.mark.parametrize("tie_last", [False, True])
def test_we_read_and_verify_its_sealed_files(path, tensors, tie_last):
    embedding = torch.ones(7, 3)
    tied = {"in": embedding, "out": embedding}
    tensors = tensors | tied if tie_last else tied | tensors
    hk.torch.save_file(tensors, path, METADATA)
    model = wb.open(path)
    assert_same(model, tensors)
    assert (dict(model.metadata), model.header["sealed"]) == (METADATA, True)
    assert wb.verify(path)

    with open(path, "r+b") as file:
        file.seek(model.header["tensor_data_offset"])
        file.write(b"\x55")
    assert hk.native.native_verify_integrity(path) is False
    assert "seal does not match" in wb.verify(path).problems[0]


def test_its_raw_files_follow_the_specification(path, matrix):
    hk.raw.save_raw(path, {"w": matrix}, METADATA)
    assert "RAW_WEIGHT_STORAGE" in wb.open(path).header["flag_names"]
    assert wb.verify(path, strict=True)


def test_we_read_its_shards(tmp_path, tensors):
    theirs = hk.torch.save_sharded_file(tensors, str(tmp_path / "a.hk"), 600, {"k": "v"})
    parts = [{name: tensor} for name, tensor in tensors.items()]
    raw = hk.raw.save_sharded_raw(tmp_path / "b.hk", parts, {"k": "v"})
    assert len(theirs) > 2
    for entry in theirs[1], tmp_path / "a.hk.index.json", raw[-1]:
        assert_same(wb.open(entry), tensors)
        assert dict(wb.open(entry).metadata) == {"k": "v"}
        assert wb.verify(entry)


@pytest.mark.parametrize("value", ["short", "long" * 1000])
def test_our_checksums_and_types_outlast_its_metadata_edit(tmp_path, path, matrix, value):
    wb.save(path, {"w": matrix}, {"small": np.uint8(7), "grown": np.uint8(7)})
    hk.torch.metadata_set(path, "note", value)
    hk.torch.metadata_set(path, "grown", 300)
    model = wb.open(path, verify=True)
    assert dict(model.metadata) == {"small": 7, "grown": 300, "note": value}
    assert model.header["tensor_checksums"]
    assert wb.verify(path)


def test_a_copy_that_it_made_with_our_keys_as_text_can_be_recovered(tmp_path, path, matrix):
    wb.save(tmp_path / "ours.hk", {"w": matrix}, {"n": np.uint8(7)})
    with hk.native.NativeHKReader(str(tmp_path / "ours.hk")) as reader:
        hk.raw.save_raw(path, {"w": matrix * 2}, reader.metadata)
    with pytest.raises(wb.FormatError, match=r"another tool rewrote it.*verify=False"):
        wb.open(path)
    assert np.array_equal(wb.open(path, verify=False)["w"].numpy(), matrix * 2)


def append_theirs(path, generation):
    manager = appendix.AppendixManager(path)
    manager.append_lora_checkpoint(f"gen{generation}", "w", generation, b"opaque" * generation)


def test_we_read_its_appendix_and_carry_it_through_an_edit(path, matrix):
    hk.raw.save_raw(path, {"w": matrix})
    for generation in 1, 2:
        append_theirs(path, generation)
    before = appendix.read_appendix(path)
    listed = [(r.generation, r.name, r.target, bytes(r.data())) for r in wb.Lineage(path).log()]
    assert listed == [(r.generation, r.name, r.target, r.data) for r in before]
    assert wb.verify(path)

    wb.set_metadata(path, {"note": "x" * 10_000})
    assert hk.native.native_verify_integrity(path) is None
    wb.seal(path)
    assert hk.native.native_verify_integrity(path) is True
    assert appendix.read_appendix(path) == before


def test_it_extends_and_rolls_back_our_appendix(path, matrix):
    append_ours(path, matrix)
    append_theirs(path, 3)
    assert [r.name for r in wb.Lineage(path).log()] == ["tuned", "scored", "gen3"]
    assert wb.verify(path)
    appendix.rollback_appendix(path, 1)
    assert wb.verify(path)
    tuned = wb.open(path, at="head")["w"].numpy()
    np.testing.assert_allclose(tuned, matrix + matrix[:, :2] @ matrix[:2], atol=1e-5)
