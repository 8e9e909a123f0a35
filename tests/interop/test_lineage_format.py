"""Others read our records: a reader made from docs/lineage-format.md on the safetensors and
zstandard packages, and HK's own package."""

import hashlib
import io
import json
import shutil
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import zstandard
from hk.adaptive import appendix

import weightbox as wb

sys.path.append(str(Path(__file__).parent.parent / "python"))
import hk_builder
import test_lineage_shared
from histories import BLOCK, link_to, records_of
from hk_builder import crc32c
from test_lineage_fixture import BASE, BF16, FIXTURE, assert_generation

CHUNK = 262144
DTYPES = {"f32": "f4", "f16": "f2", "bf16": BF16, "int32": "i4", "int64": "i8"}
DTYPES |= {"uint8": "u1", "uint64": "u8"}
NAMES = {"F32": "f32", "F16": "f16", "BF16": "bf16", "I64": "int64", "U8": "uint8", "U64": "uint64"}
RECORDS = records_of(FIXTURE.read_bytes())
GENERATIONS = {record.generation: record for record in RECORDS if record.kind <= 3}


def manifest_text(record):
    (size,) = struct.unpack_from("<Q", record.payload)
    return json.loads(record.payload[8 : 8 + size])["__metadata__"]["weightbox.lineage"]


def operands_of(record):
    return {
        name: np.frombuffer(entry["data"], DTYPES[NAMES[entry["dtype"]]]).reshape(entry["shape"])
        for name, entry in safetensors.deserialize(record.payload)
    }


def fingerprint(arrays):
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        (encoding,) = (key for key, dtype in DTYPES.items() if array.dtype == dtype)
        for text in (name.encode(), encoding.encode()):
            digest.update(struct.pack("<Q", len(text)) + text)
        sizes = array.ndim, *array.shape
        digest.update(struct.pack(f"<{len(sizes)}QI", *sizes, crc32c(array.tobytes())))
    return digest.hexdigest()


def id_of(text, operands):
    start = text.index('"operations":') + len('"operations":')
    operations = text[start : json.JSONDecoder().raw_decode(text, start)[1]]
    joined = json.loads(text)["parent"]["id"] + fingerprint(operands) + operations
    return hashlib.sha256(joined.encode()).hexdigest()


@pytest.mark.parametrize("record", GENERATIONS.values(), ids=GENERATIONS)
def test_every_hash_is_as_specified(record):
    text, operands = manifest_text(record), operands_of(record)
    manifest = json.loads(text)
    assert safetensors.torch.load(record.payload).keys() == operands.keys()

    sums = operands.pop("checksums").view("<u4")
    covered = record.payload[: -sums.nbytes]
    assert list(sums) == [crc32c(covered[at : at + BLOCK]) for at in range(0, len(covered), BLOCK)]

    header = bytearray(record.header)
    header[1], header[16:48], header[68:80] = 0, bytes(32), bytes(12)
    assert manifest["header_crc32c"] == crc32c(header + record.name + record.target)

    previous = "0" * 64
    if record is not RECORDS[0]:
        before = RECORDS[RECORDS.index(record) - 1]
        inactive = before.header[:1] + b"\0" + before.header[2:]
        previous = hashlib.sha256(inactive + link_to(before)).hexdigest()
    assert (manifest["previous"], manifest["base"]) == (previous, fingerprint(BASE))

    assert manifest["id"] == id_of(text, operands)


def decode_delta(op, chunks, index, against):
    decoded, start = b"", 0
    for end, crc in index.tolist():
        frames = io.BytesIO(chunks[start:end].tobytes())
        planes = zstandard.ZstdDecompressor().stream_reader(frames, read_across_frames=True).read()
        chunk = np.frombuffer(planes, "u1").reshape(op["planes"], -1).T.ravel()
        earlier = against[len(decoded) : len(decoded) + chunk.size].ljust(chunk.size, b"\0")
        chunk = (chunk ^ np.frombuffer(earlier, "u1")).tobytes()
        assert crc32c(chunk) == crc and len(decoded) % CHUNK == 0
        decoded, start = decoded + chunk, end
    assert crc32c(decoded) == op["crc32c"]
    return decoded


def from_bytes(op, data):
    if op["encoding"] != "q8_0":
        return np.frombuffer(data, DTYPES[op["encoding"]]).reshape(op["shape"])
    blocks = np.frombuffer(data, [("scale", "f2", 1), ("codes", "i1", 32)])
    return (blocks["scale"].astype("f4") * blocks["codes"]).reshape(op["shape"])


def compute(op, before, operand):
    values = before.astype("f4")
    if op["op"] == "low_rank":
        product = operand("b").astype("f4") @ operand("a").astype("f4")
        return values + op["scale"] * (product.T if op["transposed"] else product)
    if op["op"] == "rescale":
        norms = np.linalg.norm(values, axis=0 if op["transposed"] else 1, keepdims=True)
        return values * (operand("magnitude").reshape(norms.shape) / norms)
    if op["op"] == "add":
        return values + op["scale"] * operand("values")
    assert op["op"] == "rows"
    values[operand("rows")] = operand("values")
    return values


def replay(generation):
    """Each tensor as (values, the dtype that it rounds to), and all the stored bytes."""
    if generation == 0:
        entries = hk_builder.parse(FIXTURE.read_bytes()).entries
        stored = {(0, name): entry.data for name, entry in entries.items()}
        return {name: (values, values.dtype) for name, values in BASE.items()}, stored
    record = GENERATIONS[generation]
    manifest, operands = json.loads(manifest_text(record)), operands_of(record)
    tensors, stored = replay(manifest["parent"]["generation"])
    for position, op in enumerate(manifest["operations"]):
        name = op["target"]

        def operand(role, position=position):
            return operands[f"{position}.{role}"]

        if op["op"] in ("replace", "delta"):
            against = stored[tuple(op["against"].values())] if "against" in op else b""
            stored[generation, name] = data = (
                operand("values").tobytes()
                if op["op"] == "replace"
                else decode_delta(op, operand("chunks"), operand("index"), against)
            )
            tensors[name] = from_bytes(op, data), from_bytes(op, data).dtype
        elif op["op"] == "copy":
            values, dtype = tensors[op["source"]]
            tensors[name] = values.astype(dtype), dtype
        elif op["op"] == "remove":
            del tensors[name]
        elif op["op"] not in ("metadata", "file"):
            tensors[name] = compute(op, tensors[name][0], operand), tensors[name][1]
    return tensors, stored


@pytest.mark.parametrize("generation", GENERATIONS)
def test_the_specification_is_enough_to_check_out(generation):
    tensors, _ = replay(generation)
    assert_generation({k: v.astype(dtype) for k, (v, dtype) in tensors.items()}, generation)


def test_the_specification_is_enough_to_find_shared_values():
    records = {r.generation: r for r in records_of(test_lineage_shared.FIXTURE.read_bytes())}
    files = []
    for generation, record in records.items():
        text, operands = manifest_text(record), operands_of(record)
        manifest = json.loads(text)
        holders = {loan["sha256"]: loan["generation"] for loan in manifest.get("borrowed", ())}
        (digest,) = (op["sha256"] for op in manifest["operations"] if op["op"] == "file")
        value = operands_of(records[holders.get(digest, generation)])[f"shared.{digest}"]
        assert hashlib.sha256(value).hexdigest() == digest and manifest["version"] == 2
        files.append(value.tobytes())
        own = {name: operands[name] for name in operands if name[0].isdigit()}
        assert manifest["id"] == id_of(text, own)
    assert tuple(files) == test_lineage_shared.DATAS


def test_hknt_reads_our_history_before_and_after_a_drop(tmp_path):
    lin = wb.Lineage(shutil.copy(FIXTURE, tmp_path))
    for dropped in ((), ("dora",)):
        lin.drop(*dropped)
        theirs = [(r.generation, r.name, bytes(r.data)) for r in appendix.read_appendix(lin.path)]
        assert theirs == [(r.generation, r.name, r.data()) for r in lin.log()]
        assert appendix.verify_lineage(lin.path)
