"""Small files that claim to be huge are refused at once, within caps on memory and time."""

import json
import struct
import subprocess
import sys
import zlib

import numpy as np
import pytest

import gguf_builder as gguf
import histories
import hk_builder as hk
import p64_builder as p64
import weightbox as wb
from weightbox.operations import SetMetadata

# Running out of memory is a MemoryError, which fails the test, and running out of time is fatal.
CAPPED = """
import os, resource, sys, time
import weightbox as wb

os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])  # threads would take address space
with open("/proc/self/statm") as sizes:
    in_use = int(sizes.read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (in_use + (64 << 20),) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + 3,) * 2)
resource.setrlimit(resource.RLIMIT_FSIZE, (16 << 20,) * 2)
for path in sys.argv[2:]:
    try:
        print("accepted:", eval(sys.argv[1]), flush=True)
    except (wb.Error, OSError) as error:
        print(f"{type(error).__name__}: {error}", flush=True)
"""
OPEN = "wb.open(path)"
READ_HEAD = "[tensor[:1] for tensor in wb.open(path, at='head').values()]"
HUGE = 1 << 40
LIMIT = 1 << 20  # of metadata keys, and within that of tensors: only the file's size refuses it


def outcomes(expression, *paths):
    command = [sys.executable, "-c", CAPPED, expression, *paths]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def assert_refused(tmp_path, expression, files, error="FormatError"):
    for name, data in files.items():
        assert len(data) < 1 << 20
        (tmp_path / name).write_bytes(data)
    found = outcomes(expression, *(tmp_path / name for name in files))
    for name, outcome in zip(files, found, strict=True):
        assert outcome.startswith(f"{error}: {tmp_path / name}")


def test_the_caps_bite(tmp_path):
    for expression in (
        "bytearray(128 << 20)",
        "resource.setrlimit(resource.RLIMIT_CPU, (0, 0)) or sum(range(1 << 40))",
    ):
        with pytest.raises(AssertionError):
            outcomes(expression, tmp_path)


def test_gguf(tmp_path):
    def counting(tensors, keys):
        return b"GGUF" + struct.pack("<IQQ", 3, tensors, keys) + bytes(64)

    def holding(kind, value):
        return counting(0, 1)[:24] + gguf.string("key") + struct.pack("<I", kind) + value

    files = {
        "tensors": counting(2**64 - 1, 0),
        "tensors-within-limit": counting(LIMIT, 0),
        "keys": counting(0, HUGE),
        "keys-within-limit": counting(0, LIMIT),
        "string": holding(gguf.STRING, struct.pack("<Q", HUGE)),
        "strings": holding(gguf.ARRAY, struct.pack("<IQ", gguf.STRING, HUGE)),
        "wrapping-array": holding(gguf.ARRAY, struct.pack("<IQ", gguf.U64, 1 << 61)),
        "nesting": holding(gguf.ARRAY, struct.pack("<IQ", gguf.ARRAY, 1) * 80_000),
        "shape": gguf.build([], [("w", (HUGE,), 0, bytes(4))]),
        "wrapping-shape": gguf.build([], [("w", (1 << 32, 1 << 32), 0, b"")]),
    }
    assert_refused(tmp_path, OPEN, files)


def document(header, data=b""):
    text = (header if isinstance(header, str) else json.dumps(header, separators=",:")).encode()
    return struct.pack("<Q", len(text)) + text + data


def test_safetensors(tmp_path):
    def one(shape, end):
        return document({"w": {"dtype": "F32", "shape": shape, "data_offsets": [0, end]}})

    files = {
        "header": struct.pack("<Q", HUGE) + b"{}",
        "header-within-limit": struct.pack("<Q", 99_000_000) + b"{}",
        "nesting": document('{"w":' + "[" * 900_000),
        "size": one([HUGE], 4 * HUGE),
        "shape": one([HUGE], 0),
        "wrapping-shape": one([1 << 31, 1 << 31], 0),
        "rank": one([1] * 100_000, 4),
    }
    assert_refused(tmp_path, OPEN, files)


def test_hk(tmp_path):
    one = [hk.f32("w", [1])]
    files = {
        "tensors": hk.build(one, tensor_count=HUGE),
        "tensors-and-table": hk.build(one, tensor_count=LIMIT, tensor_toc_size=HUGE),
        "keys": hk.build(one, {"key": 1}, metadata_kv_count=HUGE),
        "keys-and-section": hk.build([], {"key": 1}, metadata_kv_count=LIMIT, metadata_size=HUGE),
        "size": hk.build([hk.Entry("w", 0, (HUGE,), bytes(4), at=(256, 4 * HUGE))]),
        "wrapping-shape": hk.build([hk.Entry("w", 0, (1 << 31, 1 << 31))]),
        "mask": hk.build([hk.Entry("w", hk.SPARSE_F16, (HUGE,), bytes(4))]),
        "codes": hk.build([hk.Entry("w", hk.DQ4, (HUGE,), bytes(16), bytes(4))]),
        "appendix": hk.build(one, appendix_offset=HUGE),
    }
    assert_refused(tmp_path, OPEN, files)


def test_p64(tmp_path):
    def sealed(blobs=(), patch=None, **options):
        file = p64.build(blobs, **options)
        file.put(*patch or (0, b""))
        file.put(file.header.checksums, file.checksums())
        return bytes(file.data)

    def tokenizer(tokens, merges):
        return p64.q42t([])[:-8] + struct.pack("<2I", tokens, merges)

    most = 2**32 - 1
    files = {
        "tensors": sealed(patch=(36, struct.pack("<I", most))),
        "tensors-within-limit": sealed(patch=(36, struct.pack("<I", LIMIT))),
        "layers": sealed(patch=(64, struct.pack("<I", most))),
        "tokens": sealed(tokenizer=tokenizer(most, 0)),
        "merges": sealed(tokenizer=tokenizer(0, most)),
        "size": sealed([p64.Blob("w", bytes(4), (1 << 29,), fields={"size": 1 << 31})]),
        "wrapping-shape": sealed([p64.Blob("w", bytes(4), (most,) * 4)]),
    }
    assert_refused(tmp_path, OPEN, files)


@pytest.mark.parametrize(
    "use",
    ["wb.open(path)['w'].stats()", "wb.convert(path, path + '.gguf')", "wb.open(path)['w'][0, :1]"],
)
def test_zeros_without_end_are_not_decoded(tmp_path, use):
    no_blocks = struct.pack("<HHII2I", 1, 1, 2, 0, 0, 0)
    files = {
        "null_ref": hk.build([hk.Entry("w", hk.NULL_REF, (1, HUGE), sparsity=4)]),
        "bsr": hk.build([hk.Entry("w", 0, (1, HUGE), no_blocks, sparsity=2)]),
    }
    assert_refused(tmp_path, use, files, "UnsupportedError")


def test_an_output_larger_than_the_disk_is_not_begun(tmp_path):
    path = tmp_path / "zeros.hk"
    path.write_bytes(hk.build([hk.Entry(str(i), hk.NULL_REF, (1 << 33,)) for i in range(9000)]))
    (outcome,) = outcomes("wb.convert(path, path + '.safetensors')", path)
    assert outcome.startswith("OSError") and "the whole disk" in outcome
    assert list(tmp_path.iterdir()) == [path]


# Histories


def record(base, operations, operands=None, generation=1, parent=0):
    """A record of ours with every checksum right. `operands` maps names to bytes."""
    head = histories.RECORD.pack(2, 0, 0, generation, 0, b"", 0, 0, 0, 0, 0, 0, 0, 0)
    manifest = {
        **{"version": 1, "previous": "0" * 64, "id": f"{generation:064x}", "base": base},
        **{"parent": {"generation": parent, "id": f"{parent:064x}"}, "metrics": {}},
        **{"header_crc32c": p64.crc32c(head), "operations": operations},
    }
    header = {"__metadata__": {"weightbox.lineage": json.dumps(manifest, separators=",:")}}
    data = b""
    for name, content in (operands or {}).items():
        span = [len(data), len(data) + len(content)]
        header[name] = {"dtype": "U8", "shape": [len(content)], "data_offsets": span}
        data += content
    blocks = 0
    while True:  # the table's size is part of what it covers
        span = [len(data), len(data) + 4 * blocks]
        header["checksums"] = {"dtype": "U8", "shape": [4 * blocks], "data_offsets": span}
        body = document(header, data)
        starts = range(0, len(body), histories.BLOCK)
        if blocks == len(starts):
            break
        blocks = len(starts)
    body += np.array([p64.crc32c(body[at:][: histories.BLOCK]) for at in starts], "<u4").tobytes()
    return hk.padded(
        b"\2\1" + head[2:-12] + struct.pack("<IQ", zlib.crc32(body), len(body)) + body, 8
    )


@pytest.fixture
def history(tmp_path):
    """Makes a file of a base and records, each given as `record`'s arguments but the first."""

    entries = [hk.f32("w", [1])]
    (tmp_path / "base").write_bytes(hk.build(entries))
    base = wb.open(tmp_path / "base").fingerprint

    def make(*records):
        appendix = b"".join(record(base, *arguments) for arguments in records)
        return hk.build(entries, appendix=appendix)

    return make


def zstd_zeros(blocks, last_size=1 << 17):
    """A frame that does not state its size, of 128 KiB of zeros for every four bytes."""

    def run(size, last):
        return (size << 3 | 2 | last).to_bytes(3, "little") + b"\0"

    return b"\x28\xb5\x2f\xfd\0\x38" + run(1 << 17, False) * (blocks - 1) + run(last_size, True)


def delta(size, chunks, ends=None, crc=0, **more):
    op = {"op": "delta", "target": "w", "encoding": "uint8", "shape": [size], "planes": 1}
    index = b"".join(struct.pack("<2Q", end, crc) for end in ends or [len(chunks)])
    return [op | {"crc32c": crc} | more], {"0.chunks": chunks, "0.index": index}


def test_a_delta_that_expands_without_bound(tmp_path, history):
    (tmp_path / "sound").write_bytes(history(delta(4, zstd_zeros(1, 4), crc=hk.crc32c(bytes(4)))))
    assert outcomes(READ_HEAD, tmp_path / "sound") == ["accepted: [array([0], dtype=uint8)]"]
    files = {
        "bomb": history(delta(4, zstd_zeros(60_000))),
        "bomb-over-a-chunk": history(delta(1 << 18, zstd_zeros(200_000))),
        "shape-without-chunks": history(delta(HUGE, zstd_zeros(2))),
        "chunk-beyond-the-record": history(delta(4, zstd_zeros(1, 4), [HUGE])),
    }
    assert_refused(tmp_path, READ_HEAD, files)


def test_chains_and_stacks_without_end(tmp_path, history):
    def link(number):
        against = {"generation": number - 1, "tensor": "w"}
        return *delta(4, zstd_zeros(1, 4), against=against), number, number - 1

    adds = [{"op": "add", "target": "w", "scale": 1}] * 5000
    files = {
        "deltas": history(*map(link, range(1, 200))),
        "updates": history((adds, {f"{i}.values": b"\1" for i in range(len(adds))})),
    }
    assert_refused(tmp_path, READ_HEAD, files)


def test_removing_many_keys_is_not_quadratic(tmp_path):
    keys = dict.fromkeys(map(str, range(50_000)), 1)
    for name in "edited.hk", "replayed.hk":
        wb.save(tmp_path / name, {"w": np.ones(1)}, keys | {"kept": 2})
    removal = "dict.fromkeys(map(str, range(50_000)))"
    edit = f"wb.set_metadata(path, {removal}) and list(wb.open(path).metadata)"
    assert outcomes(edit, tmp_path / "edited.hk") == ["accepted: ['kept']"]
    wb.Lineage(tmp_path / "replayed.hk").append([SetMetadata(key, None) for key in keys])
    replay = "list(wb.open(path, at='head').metadata)"
    assert outcomes(replay, tmp_path / "replayed.hk") == ["accepted: ['kept']"]


def test_a_record_that_claims_a_huge_payload_is_a_torn_tail(tmp_path):
    claim = hk.record(b"", b"")[:-8] + struct.pack("<Q", HUGE)
    (tmp_path / "m.hk").write_bytes(hk.build([hk.f32("w", [1])], appendix=claim))
    assert outcomes("wb.Lineage(path).log()", tmp_path / "m.hk") == ["accepted: []"]
