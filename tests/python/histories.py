"""Small histories, and HK's appendix read and written byte by byte."""

import hashlib
import struct
import zlib
from types import SimpleNamespace

import numpy as np
import pytest

import hk_builder
import weightbox as wb
from models import weights

RECORD = struct.Struct("<BBHIQ32s4fHHIQ")
BLOCK = 16384


def base_tensors():
    return {
        "square": weights(32, 32, seed=1),
        "wide": weights(24, 64, seed=2),
        "bias": weights(24, seed=3),
    }


def new_history(path, tensors=None, **options):
    wb.save(path, base_tensors() if tensors is None else tensors, **options)
    return wb.Lineage(path)


def pair(rows, columns, seed=0, rank=4):
    return weights(rank, columns, seed=100 + seed), weights(rows, rank, seed=200 + seed)


def lora(seed=0):
    return {"wide": pair(24, 64, seed)}


def update(seed=0):
    a, b = lora(seed)["wide"]
    return b.astype(np.float64) @ a


def assert_close(tensor, expected):
    np.testing.assert_allclose(np.asarray(tensor), expected, rtol=1e-5, atol=1e-5)


def generations(lineage):
    return [record.generation for record in lineage.log()]


def refused(lineage, error, match, call):
    """Checks that `call` raises, names the file, and leaves it as it was."""
    with open(lineage.path, "rb") as file:
        before = file.read()
    with pytest.raises(error, match=match) as caught:
        call()
    assert lineage.path in str(caught.value)
    with open(lineage.path, "rb") as file:
        assert file.read() == before


def records_of(data):
    """Each record's offset, header fields, name, target and payload."""
    at, found = hk_builder.header_of(data)["appendix_offset"], []
    while at and at < len(data):
        kind, flags, name_size, generation, time, link, *rest = RECORD.unpack_from(data, at)
        *metrics, target_size, _, crc, size = rest
        name_at = at + RECORD.size
        payload_at = name_at + name_size + target_size
        found.append(
            SimpleNamespace(
                offset=at,
                header=data[at:name_at],
                kind=kind,
                flags=flags,
                generation=generation,
                time=time,
                link=link,
                metrics=metrics,
                crc=crc,
                name=data[name_at : name_at + name_size],
                target=data[name_at + name_size : payload_at],
                payload_at=payload_at,
                payload=data[payload_at : payload_at + size],
            )
        )
        at = (payload_at + size + 7) // 8 * 8
    return found


def link_to(record):
    return hashlib.sha256(record.name + record.target + record.payload).digest()


def append_foreign(path, kind, generation, payload, name=b"", link=None, crc=True, loss=0.0):
    """Appends as HK's own tools do. The link is right unless one is given."""
    data = hk_builder.padded(path.read_bytes(), 8)
    earlier = records_of(data)
    if not earlier:
        flags = hk_builder.header_of(data)["flags"] | 2
        data = hk_builder.with_header(data, appendix_offset=len(data), flags=flags)
    if link is None:
        link = link_to(earlier[-1]) if earlier else bytes(32)
    fields = kind, 1, len(name), generation, 1700000000, link, loss, 0, 0, 0, 0, 0
    header = RECORD.pack(*fields, zlib.crc32(payload) if crc else 0, len(payload))
    path.write_bytes(hk_builder.padded(data + header + name + payload, 8))


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 0x10]))


def forge(path, old, new):
    """Replaces bytes in the last payload, and gives it the checksums that a writer would."""
    last = records_of(path.read_bytes())[-1]
    assert len(old) == len(new) and old in last.payload
    covered = len(last.payload) - 4 * -(-len(last.payload) // (BLOCK + 4))
    body = last.payload[:covered].replace(old, new, 1)
    sums = [hk_builder.crc32c(body[at : at + BLOCK]) for at in range(0, covered, BLOCK)]
    payload = body + np.array(sums, "<u4").tobytes()
    overwrite(path, last.payload_at, payload)
    overwrite(path, last.offset + 68, struct.pack("<I", zlib.crc32(payload)))


def bytes_read():
    """By this process so far, through read and pread. Mapped bytes do not count."""
    with open("/proc/self/io") as counters:
        return int(counters.readline().split()[1])
