"""P64 files and their sources at the level of bytes, with no help from weightbox."""

import json
import struct
from dataclasses import dataclass, field

import numpy as np

F32, F16, Q4_0, Q8_0, Q4_K, Q6_K, BF16, SOA, TERNARY = 0, 1, 2, 8, 12, 14, 30, 112, 1158
NO_ROLE = 0xFFFE
RAW_MASK = (1 << 60) - 1

# Each field's offset within its record, and its struct format.
HEADER = {
    "magic": (0, "4s"),
    "version": (4, "H"),
    "flags": (6, "H"),
    "schedule": (8, "I"),
    "table": (12, "I"),
    "tokenizer": (16, "I"),
    "hparams": (20, "I"),
    "strings": (24, "I"),
    "checksums": (28, "I"),
    "manifold": (32, "I"),
    "count": (36, "I"),
    "page": (40, "I"),
    "reserved": (44, "20s"),
}
ENTRY = {
    "name_offset": (0, "I"),
    "role": (4, "H"),
    "dtype": (6, "H"),
    "manifold": (8, "I"),
    "rank": (12, "I"),
    "dims": (16, "4I"),
    "offset": (32, "I"),
    "size": (36, "I"),
    "source_offset": (40, "Q"),
    "hash": (48, "Q"),
    "reserved": (56, "8s"),
}


def _crc_of_byte(byte):
    for _ in range(8):
        byte = byte >> 1 ^ 0x82F63B78 * (byte & 1)
    return byte


_CRC_TABLE = [_crc_of_byte(byte) for byte in range(256)]


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc = crc >> 8 ^ _CRC_TABLE[(crc ^ byte) & 255]
    return crc ^ 0xFFFFFFFF


def fnv(name):
    value = 0xCBF29CE484222325
    for byte in encoded(name):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return value


def encoded(text):
    return text if isinstance(text, bytes) else text.encode()


def up(value, unit):
    return -(-value // unit) * unit


def floats(*values):
    return np.array(values, "<f4").tobytes()


class Record:
    """A record's fields as attributes that read and write the file's bytes."""

    def __init__(self, data, start, fields):
        self.__dict__.update(data=data, start=start, fields=fields)

    def __getattr__(self, name):
        offset, form = self.fields[name]
        values = struct.unpack_from("<" + form, self.data, self.start + offset)
        return values[0] if len(values) == 1 else values

    def __setattr__(self, name, value):
        offset, form = self.fields[name]
        values = value if isinstance(value, tuple) else (value,)
        struct.pack_into("<" + form, self.data, self.start + offset, *values)


class P64:
    def __init__(self, data):
        self.data = bytearray(data)
        self.header = Record(self.data, 0, HEADER)
        self.entries = [
            Record(self.data, self.header.table + 64 * i, ENTRY) for i in range(self.header.count)
        ]

    @classmethod
    def read(cls, path):
        return cls(path.read_bytes())

    @property
    def hparams(self):
        return struct.unpack_from("<5I2f4If2I", self.data, self.header.hparams)

    @property
    def names(self):
        starts = [self.header.strings + entry.name_offset for entry in self.entries]
        return [self.data[at : self.data.index(0, at)].decode() for at in starts]

    @property
    def schedule(self):
        starts = range(self.header.schedule, self.header.schedule + 64 * self.hparams[0], 64)
        return [struct.unpack_from("<3I2H", self.data, at) for at in starts]

    @property
    def manifold(self):
        words = np.frombuffer(
            bytes(self.data), "<f4", 16 * (self.hparams[0] + 1), self.header.manifold
        )
        return words.reshape(-1, 16)[:, :10]

    @property
    def tokenizer_section(self):
        return bytes(self.data[self.header.tokenizer : self.header.checksums])

    def entry(self, name):
        return self.entries[self.names.index(name)]

    def blob(self, entry):
        return bytes(self.data[entry.offset : entry.offset + entry.size])

    def put(self, offset, data):
        self.data[offset : offset + len(data)] = data

    def checksums(self):
        covered = [self.data[: self.header.checksums], *map(self.blob, self.entries)]
        return struct.pack(f"<{len(covered)}I", *map(crc32c, covered))

    def save(self, path, *, seal=True):
        """With `seal`, every checksum is made to fit first, so that only the patch is at fault."""
        if seal:
            self.put(self.header.checksums, self.checksums())
        path.write_bytes(self.data)
        return path


@dataclass
class Blob:
    name: str | bytes
    data: bytes
    dims: tuple
    dtype: int = F32
    role: int = NO_ROLE
    layer: int | None = None
    fields: dict = field(default_factory=dict)


def hashed(name):
    """A GGUF tensor without a role, as upstream stores it."""
    return Blob(f"tensor.{fnv(name):016x}", floats(1, 2), (2,), fields={"hash": fnv(name)})


def build(blobs, *, flags=1, layers=0, hparams=b"", tokenizer=b"", extension=b"", page=256):
    """A file with every blob on a page and no schedule."""
    strings = b"\0" + b"".join(encoded(blob.name) + b"\0" for blob in blobs)
    strings_at = 128 + 64 * len(blobs)
    manifold = up(strings_at + len(strings), 64)
    tokenizer_at = manifold + 64 * (layers + 1)
    checksums = up(tokenizer_at + len(tokenizer + extension), 64)
    offsets = (0, 128, tokenizer_at, 64, strings_at, checksums, manifold)
    head = struct.pack("<4s2H9I", b"p64\0", 4, flags, *offsets, len(blobs), page)
    if extension:
        revision = 2 if len(extension) == 784 else 1
        head += struct.pack("<8s3I", b"ETLMDTA\0", len(tokenizer), len(extension), revision)
    head = head.ljust(64, b"\0") + struct.pack("<I", layers) + hparams
    end = checksums + 4 * (len(blobs) + 1)
    file = P64(head.ljust(end, b"\0"))
    file.put(strings_at, strings)
    file.put(tokenizer_at, tokenizer + extension)
    name_offset = 1
    for blob, entry in zip(blobs, file.entries, strict=True):
        file.data += bytes(-len(file.data) % page)
        values = {
            "name_offset": name_offset,
            "role": blob.role,
            "dtype": blob.dtype,
            "manifold": layers if blob.layer is None else blob.layer,
            "rank": len(blob.dims),
            "dims": (*blob.dims, 0, 0, 0)[:4],
            "offset": len(file.data),
            "size": len(blob.data),
            "hash": fnv(blob.name) & (RAW_MASK if flags & 2 else -1),
        }
        for key, value in (values | blob.fields).items():
            setattr(entry, key, value)
        file.data += blob.data
        name_offset += len(encoded(blob.name)) + 1
    file.data += bytes(-len(file.data) % 64)
    return file


def q42t(tokens, merges=(), *, bos=1, eos=2, add_bos=True, pre="", stops=None):
    """A tokenizer section: version 2 if it has a set of stop tokens."""

    def strings(texts):
        return b"".join(struct.pack("<I", len(encoded(t))) + encoded(t) for t in texts)

    version = 1 if stops is None else 2
    data = struct.pack("<4s2H3I", b"Q42T", version, 0, bos, eos, add_bos) + strings([pre])
    data += struct.pack("<I", len(tokens)) + strings(tokens)
    data += struct.pack("<I", len(merges)) + strings(side for pair in merges for side in pair)
    if stops is not None:
        data += struct.pack("<9I", len(stops), *stops, *[0] * (8 - len(stops)))
    return data


def extension_record(words, *, ple=None, experts=None):
    """`words` are the 76 bytes from n_layer to arch_flags."""

    def frame(magic, revision, size, body):
        data = (struct.pack("<8s2I", magic, revision, size) + body).ljust(size - 4, b"\0")
        return data + struct.pack("<I", crc32c(data))

    record = frame(b"ETLIMD1\0", 1, 736, words + (b"\1\0\0\0" + ple if ple else b""))
    if experts:
        record = frame(b"ETLMOE2\0", 2, 784, record + struct.pack("<3I", 3, *experts))
    return record


def _gguf_value(value):
    """The type and bytes of a value: an int is a u32, and a float an f32."""
    if isinstance(value, str | bytes):
        return 8, struct.pack("<Q", len(encoded(value))) + encoded(value)
    if isinstance(value, list):
        items = [_gguf_value(item) for item in value]
        return 9, struct.pack("<IQ", items[0][0], len(items)) + b"".join(b for _, b in items)
    code, form = {bool: (7, "<?"), int: (4, "<I"), float: (6, "<f")}[type(value)]
    return code, struct.pack(form, value)


def write_gguf(path, metadata, blobs, offsets=None):
    """Dimensions are in ggml's order. Without `offsets` the tensors lie in the order given."""
    if offsets is None:
        offsets = np.cumsum([0, *(up(len(blob.data), 32) for blob in blobs)]).tolist()[:-1]
    parts = [struct.pack("<4sI2Q", b"GGUF", 3, len(blobs), len(metadata))]
    for key, value in metadata.items():
        code, data = _gguf_value(value)
        parts += [_gguf_value(key)[1], struct.pack("<I", code), data]
    region = bytearray()
    for blob, offset in zip(blobs, offsets, strict=True):
        rank = len(blob.dims)
        parts.append(_gguf_value(blob.name)[1])
        parts.append(struct.pack(f"<I{rank}QIQ", rank, *blob.dims, blob.dtype, offset))
        region += bytes(max(0, up(offset + len(blob.data), 32) - len(region)))
        region[offset : offset + len(blob.data)] = blob.data
    head = b"".join(parts)
    path.write_bytes(head + bytes(-len(head) % 32) + region)
    return path


def write_safetensors(path, blobs, metadata=None):
    """Of f32 tensors. A blob whose data is a number stands for a hole of that many bytes."""
    header, end = {"__metadata__": metadata} if metadata else {}, 0
    for blob in blobs:
        size = blob.data if isinstance(blob.data, int) else len(blob.data)
        header[blob.name] = {
            "dtype": "F32",
            "shape": blob.dims,
            "data_offsets": [end, end + size],
        }
        end += size
    text = json.dumps(header).encode()
    with path.open("wb") as out:
        out.write(struct.pack("<Q", len(text)) + text)
        for blob in blobs:
            if isinstance(blob.data, int):
                out.truncate(out.seek(blob.data, 1))
            else:
                out.write(blob.data)
    return path


LLAMA_KEYS = {
    "llama.block_count": 2,
    "llama.embedding_length": 32,
    "llama.attention.head_count": 4,
    "llama.attention.head_count_kv": 2,
    "llama.rope.freq_base": 5000.0,
    "tokenizer.ggml.pre": "smol",
    "tokenizer.ggml.tokens": ["a", "b", "ab", "é", "日本"],
    "tokenizer.ggml.merges": ["a b", "é  x"],
    "tokenizer.ggml.bos_token_id": 3,
    "tokenizer.ggml.eos_token_id": 4,
    "tokenizer.ggml.add_bos_token": False,
}
LAYER_WORDS = (
    *("attn_norm", "attn_q", "attn_k", "attn_v", "attn_output"),
    *("ffn_norm", "ffn_gate", "ffn_up", "ffn_down"),
)
LAYER_MAJOR = (
    *(f"blk.{layer}.{word}.weight" for layer in range(2) for word in LAYER_WORDS),
    *("token_embd.weight", "output.weight", "output_norm.weight"),
)
ROLELESS = ("rope_freqs.weight", "blk.1.attn_q.bias", "blk.0.attn_k_norm.weight")


def llama_arrays():
    """Two layers of tensors that are not square, in an order that is not layer-major."""
    rng = np.random.default_rng(0)
    names = [ROLELESS[0], *sorted(LAYER_MAJOR, reverse=True), *ROLELESS[1:]]
    vectors = {name for name in names if "norm" in name or name in ROLELESS}
    return {n: rng.standard_normal(32 if n in vectors else (5, 32), np.float32) for n in names}


def blobs_of(arrays):
    return [Blob(name, array.tobytes(), array.shape[::-1]) for name, array in arrays.items()]


def write_llama(path, more_keys=None, more_blobs=()):
    return write_gguf(
        path, LLAMA_KEYS | (more_keys or {}), [*blobs_of(llama_arrays()), *more_blobs]
    )
