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
import test_lineage_differences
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


class Bits:
    def __init__(self, data):
        self.bits = iter(np.unpackbits(np.frombuffer(data, "u1"), bitorder="little").tolist())

    def field(self, size):
        return sum(next(self.bits) << place for place in range(size))

    def zeros(self):
        return next(count for count, bit in enumerate(self.bits) if bit)

    def gamma(self):
        size = self.zeros()
        return 2**size + self.field(size)

    def table(self):
        """Each state's token and rank."""
        listed, ranks, token = [], {}, -1
        while len(listed) < 1024:
            token += self.gamma()
            ranks[token] = self.gamma()
            listed += [token] * ranks[token]
        assert len(listed) == 1024
        table = []
        for _, token in sorted((633 * i % 1024, token) for i, token in enumerate(listed)):
            table.append((token, ranks[token]))
            ranks[token] += 1
        return table


def decode_differences(coded, earlier, planes, used):
    stream, width = Bits(coded), 8 * planes
    assert stream.zeros() < 8
    count = stream.gamma()
    sparse, shift, context_bit, own = map(stream.field, (1, 5, 5, 32))
    changes = stream.gamma() - 1 if sparse else count
    tables = {context: stream.table() for context in range(32) if own >> context & 1}
    others, gaps = stream.table(), stream.table() if sparse else None
    states = [stream.field(10) for _ in range(4)]

    def number(table):
        token, rank = table[states.pop(0)]
        n = 11 - rank.bit_length()
        states.append((rank << n) - 1024 + stream.field(n))
        k = max(token % 64 // 2 - 1, 0)
        top = token % 64 - 2 * k
        used.add(f"flags {token // 64}")
        return ((-(top + 1) if token & 64 else top) << k) + stream.field(k), token >> 7

    values = np.frombuffer(earlier.ljust(count * planes, b"\0"), f"<u{planes}", count).tolist()
    at = -1
    for _ in range(changes):
        at += 1 + (number(gaps)[0] if sparse else 0)
        step, flip = number(tables.get((values[at] >> context_bit) % 32, others))
        values[at] = (values[at] + (step << shift) + (flip << width - 1)) % 2**width
    assert states == [0] * 4 and not list(stream.bits)
    used |= {f"{width} bits", "sparse" if sparse else "dense"}
    used |= {name for name, value in {"shift": shift, "own": own}.items() if value}
    return np.array(values, f"<u{planes}").tobytes()


def decode_planes(coded, earlier, planes, used):
    reader = zstandard.ZstdDecompressor().stream_reader(io.BytesIO(coded), read_across_frames=True)
    chunk = np.frombuffer(reader.read(), "u1").reshape(planes, -1).T.ravel()
    used.add("planes")
    return (chunk ^ np.frombuffer(earlier.ljust(chunk.size, b"\0"), "u1", chunk.size)).tobytes()


def decode_delta(op, chunks, index, against, used):
    """`used` gets the name of each feature that the chunks use."""
    decoded, start = b"", 0
    for end, crc in index.tolist():
        coded, decode = chunks[start:end].tobytes(), decode_planes
        if op.get("differences"):
            coded, decode = coded[1:], (decode_planes, decode_differences)[coded[0]]
        chunk = decode(coded, against[len(decoded) :], op["planes"], used)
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
                else decode_delta(op, operand("chunks"), operand("index"), against, set())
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


@pytest.mark.parametrize("fresh", [False, True], ids=["fixture", "written now"])
def test_the_specification_is_enough_to_decode_differences(fresh, tmp_path):
    path = test_lineage_differences.FIXTURE
    if fresh:
        test_lineage_differences.write(path := tmp_path / "new.hk")
    entries, used = hk_builder.parse(path.read_bytes()).entries, set()
    stored = {(0, name): entry.data for name, entry in entries.items()}
    for record in records_of(path.read_bytes()):
        text, operands = manifest_text(record), operands_of(record)
        manifest = json.loads(text)
        del operands["checksums"]
        assert manifest["id"] == id_of(text, operands)
        assert manifest["version"] == (3 if '"differences"' in text else 1)
        for position, op in enumerate(manifest["operations"]):
            against = stored[tuple(op["against"].values())] if "against" in op else b""
            chunks, index = operands[f"{position}.chunks"], operands[f"{position}.index"]
            data = decode_delta(op, chunks, index, against, used)
            stored[record.generation, op["target"]] = data
            wanted = test_lineage_differences.generation(record.generation)[op["target"]]
            assert data == wanted.tobytes()
    forms = {"planes", "dense", "sparse", "shift", "own", "8 bits", "16 bits", "32 bits"}
    assert used == forms | {f"flags {flags}" for flags in range(4)}


def test_hknt_reads_our_history_before_and_after_a_drop(tmp_path):
    lin = wb.Lineage(shutil.copy(FIXTURE, tmp_path))
    for dropped in ((), ("dora",)):
        lin.drop(*dropped)
        theirs = [(r.generation, r.name, bytes(r.data)) for r in appendix.read_appendix(lin.path)]
        assert theirs == [(r.generation, r.name, r.data()) for r in lin.log()]
        assert appendix.verify_lineage(lin.path)
