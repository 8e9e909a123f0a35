"""Each check that a P64 reader must make, and each strict one, on a file that fails it alone."""

import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import weightbox as wb
from p64_builder import (
    P64,
    RAW_MASK,
    TERNARY,
    Blob,
    build,
    crc32c,
    extension_record,
    floats,
    fnv,
    hashed,
    llama_arrays,
    q42t,
    write_gguf,
    write_llama,
)


@pytest.fixture
def source(tmp_path):
    return write_llama(tmp_path / "source.gguf")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.p64"


@pytest.fixture
def file(source, path):
    wb.convert(source, path, page_size=1024)
    file = P64.read(path)
    assert not wb.verify(file.save(path), source=source, strict=True).problems
    return file


def assert_refused(path, message, error=wb.FormatError):
    for verify in (None, False):
        with pytest.raises(error, match=message) as caught:
            wb.open(path, verify=verify)
        assert path.name in str(caught.value)


def only_problem(path, **options):
    (problem,) = wb.verify(path, **options).problems
    return problem


def test_check_1_a_whole_header(file, path):
    path.write_bytes(file.data[:63])
    assert_refused(path, r"(?=.*\b64\b)(?=.*\b63\b)")


def test_check_2_magic(file, path):
    file.header.magic = b"p65\0"
    assert_refused(file.save(path), None)


@pytest.mark.parametrize("version", [0, 2, 5])
def test_check_2_version(file, path, version):
    file.header.version = version
    assert_refused(file.save(path), f"version {version}", wb.UnsupportedError)


def test_check_2_little_endian_flag(file, path):
    file.header.flags &= ~1
    assert_refused(file.save(path), "little-endian flag")


@pytest.mark.parametrize("page", [0, 128, 768])
def test_check_3_page_size(path, page):
    file = build([Blob("w", floats(1), (1,))], page=768)
    file.header.page = page
    assert_refused(file.save(path), f"page size {page} ")


@pytest.mark.parametrize("beyond", [-63, 0, 2**31])
def test_check_4_hyperparameters_in_bounds(file, path, beyond):
    file.header.hparams = len(file.data) + beyond
    assert_refused(file.save(path), "hyperparameter record at offset .* outside")


def test_check_5_a_tensor_table_whose_size_wraps_around(file, path):
    file.header.count += 2**26
    assert_refused(file.save(path), f"claims {file.header.count} tensors")


def test_check_5_a_tensor_table_whose_end_wraps_around(file, path):
    file.header.table = 2**32 - 64
    assert_refused(file.save(path), "tensor table .* overlap")


@pytest.mark.parametrize("layers", [2**26 + 2, 2**32 - 1])
def test_check_5_a_manifold_table_whose_size_wraps_around(file, path, layers):
    file.put(file.header.hparams, struct.pack("<I", layers))
    assert_refused(file.save(path), f"claims {layers} layers")


@pytest.mark.parametrize(
    ("field", "shift", "sections"),
    [
        ("hparams", -64, "header .* hyperparameter record"),
        ("table", -192, "hyperparameter record .* tensor table"),
        ("strings", -1, "tensor table .* string table"),
        ("manifold", -1024, "string table .* manifold table"),
        ("tokenizer", -1, "manifold table .* tokenizer section"),
        ("tokenizer", 4096, "tokenizer section .* checksum table"),
        ("schedule", 64, "layer schedule .* tensor table"),
        ("schedule", 2**20, "layer schedule .* checksum table"),
    ],
)
def test_check_6_sections_in_order(file, path, field, shift, sections):
    setattr(file.header, field, getattr(file.header, field) + shift)
    assert_refused(file.save(path), sections + " .* overlap or are out of order")


def test_check_7_manifold_alignment(path):
    file = build([Blob("w", floats(1), (1,))], flags=3)
    file.header.manifold -= 4
    assert_refused(file.save(path), "manifold table at offset .* not aligned")


def test_check_8_metadata_checksum(file, path):
    file.data[file.header.strings + 1] ^= 1
    assert_refused(file.save(path, seal=False), "metadata .* checksum", wb.ChecksumError)


@pytest.mark.parametrize("rank", [0, 5])
def test_check_9_rank(file, path, rank):
    file.entry("output.weight").rank = rank
    assert_refused(file.save(path), f"'output.weight': its rank is {rank}")


def test_check_10_manifold_index(file, path):
    file.entry("token_embd.weight").manifold = 3
    assert_refused(file.save(path), "'token_embd.weight': its manifold index is 3")


def test_check_11_name_starts_in_the_string_table(file, path):
    file.entries[3].name_offset = file.header.manifold - file.header.strings
    assert_refused(file.save(path), "name of tensor 3.* starts outside")


def test_check_11_name_ends_in_the_string_table(file, path):
    start = file.header.strings + file.entries[-1].name_offset
    file.put(start, b"x" * (file.header.manifold - start))
    assert_refused(file.save(path), "no terminating NUL")


def test_check_12_a_layer_starts_on_a_page(file, path):
    file.entry("blk.1.attn_norm.weight").offset -= 256
    assert_refused(file.save(path), "'blk.1.attn_norm.weight'.* not aligned to 1024")


def test_check_12_packed_blobs_are_aligned(file, path):
    file.entries[1].offset += 128
    assert_refused(file.save(path), "not aligned to 256")


def test_check_12_blobs_are_packed_only_under_the_flag(file, path):
    file.header.flags &= ~32
    assert_refused(file.save(path), "not aligned to 1024")


def test_check_12_blobs_do_not_overlap(file, path):
    file.entries[2].offset -= 256
    assert_refused(file.save(path), "overlaps or precedes the previous blob")


def test_check_12_blobs_are_in_order(file, path):
    first, second = file.entries[1:3]
    first.offset, second.offset = second.offset, first.offset
    assert_refused(file.save(path), "overlaps or precedes the previous blob")


def test_check_12_blobs_follow_the_checksums(file, path):
    file.entries[0].offset = 0
    assert_refused(file.save(path), "overlaps or precedes the checksum table")


@pytest.mark.parametrize("offset", [2**20, 2**32 - 256])
def test_check_12_blobs_are_in_bounds(file, path, offset):
    file.entries[-1].offset = offset
    assert_refused(file.save(path), file.names[-1])


READS = {
    "raw": lambda tensor: tensor.raw,
    "numpy": lambda tensor: tensor.numpy(),
    "asarray": np.asarray,
    "memoryview": memoryview,
    "dequantize": lambda tensor: tensor.dequantize("float16"),
    "slice": lambda tensor: tensor[1:2],
    "stats": lambda tensor: tensor.stats(),
}


@pytest.fixture
def damaged(file, path):
    file.data[file.entry("output.weight").offset + 5] ^= 0x10
    return file.save(path, seal=False)


@pytest.mark.parametrize("mmap", [True, False])
@pytest.mark.parametrize("read", READS)
def test_check_13_one_damaged_blob_refuses_every_tensor(damaged, read, mmap):
    model = wb.open(damaged, mmap=mmap)
    assert sorted(model) == sorted(llama_arrays())
    for tensor in model.values():
        with pytest.raises(wb.ChecksumError, match=r"blob of 'output\.weight'"):
            READS[read](tensor)


def test_check_13_holds_on_many_threads_after_the_model_is_closed(damaged):
    with wb.open(damaged) as model:
        tensors = list(model.values())
    with ThreadPoolExecutor(4) as pool:
        reads = [pool.submit(tensor.numpy) for tensor in tensors]
    assert all(isinstance(read.exception(), wb.ChecksumError) for read in reads)


def test_check_13_is_skipped_on_request(damaged):
    name = "token_embd.weight"
    np.testing.assert_array_equal(wb.open(damaged, verify=False)[name], llama_arrays()[name])


def test_check_13_is_reported_by_verify(damaged):
    assert "output.weight" in only_problem(damaged)


@pytest.mark.parametrize("verify", [None, False])
def test_damage_never_gets_a_fresh_checksum(damaged, tmp_path, verify):
    with pytest.raises(wb.ChecksumError):
        wb.save(tmp_path / "copy.p64", wb.open(damaged, verify=verify))
    assert not (tmp_path / "copy.p64").exists()


def test_a_cut_download_names_both_sizes_and_the_first_cut_tensor(file, path):
    size = file.entry("blk.1.attn_k.weight").offset + 7
    path.write_bytes(file.data[:size])
    assert_refused(path, rf"(?=.*\b{len(file.data)}\b)(?=.*\b{size}\b).*blk\.1\.attn_k\.weight")


def test_every_cut_is_reported_as_one(file, path):
    for size in [*range(4, 400, 9), *range(400, len(file.data), 97)]:
        path.write_bytes(file.data[:size])
        with pytest.raises(wb.FormatError, match=rf"cut short.*\b{size}\b"):
            wb.open(path)


def test_any_metadata_is_refused_or_read_safely(file, path, tmp_path):
    """With the checksum made to fit, damage reaches every later stage."""
    rng = np.random.default_rng(1)
    original, covered = bytes(file.data), file.header.checksums
    outcomes = set()
    for at in [*range(4, 128), *rng.integers(128, covered, 300)]:
        file.data[:] = original
        file.data[at] = rng.choice([0, 1, 0x7F, 0xFF, rng.integers(256)])
        file.put(covered, struct.pack("<I", crc32c(file.data[:covered])))
        try:
            model = wb.open(file.save(path, seal=False))
            assert dict(model.header)["tensor_count"] == len(model)
            wb.verify(path, strict=True)
            wb.convert(path, tmp_path / "copy.p64", revision=2, dry_run=True)
            outcomes.add("read")
        except wb.Error:
            outcomes.add("refused")
    assert outcomes == {"read", "refused"}


@pytest.mark.parametrize(
    ("dims", "message"),
    [
        ((32, 6, 0, 0), "takes 768 bytes, but its blob has 640"),
        ((32, 4, 0, 0), "takes 512 bytes, but its blob has 640"),
        ((2**32 - 1,) * 4, "impossibly large"),
    ],
)
def test_a_shape_must_fit_its_blob(file, path, dims, message):
    file.entry("output.weight").dims = dims
    assert_refused(file.save(path), message)


def test_manifold_values_must_be_finite(file, path):
    file.put(file.header.manifold + 64 + 12, floats(np.inf))
    assert_refused(file.save(path), "value 3 of manifold record 1 is not finite")


def test_names_must_differ(file, path):
    file.entries[1].name_offset = file.entries[0].name_offset
    file.entries[1].hash = file.entries[0].hash
    assert_refused(file.save(path), file.names[0])


@pytest.mark.parametrize(
    ("at", "patch", "message"),
    [
        (0, b"Q42X", "does not start with Q42T"),
        (20, b"\xff\xff\xff\xff", "runs past the end"),
        (28, struct.pack("<I", 999_999), "runs past the end"),
        (28, struct.pack("<I", 1_000_001), "1000001 tokens"),
    ],
)
def test_the_tokenizer_must_parse(file, path, at, patch, message):
    file.put(file.header.tokenizer + at, patch)
    assert_refused(file.save(path), message)


@pytest.mark.parametrize(
    ("section", "at", "error", "message"),
    [
        ("tokenizer", 0, wb.FormatError, "no ETLIMD1 record"),
        ("tokenizer", 20, wb.ChecksumError, "extension record does not match"),
        (None, 55, wb.FormatError, "outside its section"),
        (None, 60, wb.UnsupportedError, "revision 9"),
    ],
)
def test_the_extension_record_must_be_whole(path, section, at, error, message):
    file = build([], extension=extension_record(bytes(76)))
    file.data[at + (getattr(file.header, section) if section else 0)] = 9
    assert_refused(file.save(path), message, error)


def test_a_wrong_schedule_is_a_problem(file, path):
    file.data[file.header.schedule + 64 + 9] += 1
    assert "does not describe layer 1" in only_problem(file.save(path))


def swap_roles(file):
    first, second = file.entries[1:3]
    first.role, second.role = second.role, first.role


def poke(section, at, value=1):
    return lambda file: file.put(getattr(file.header, section) + at, bytes([value]))


STRICT = {
    "version is 3": lambda file: setattr(file.header, "version", 3),
    "flag bits 0x0100": lambda file: setattr(file.header, "flags", file.header.flags | 256),
    "ternary flag is set": lambda file: setattr(file.header, "flags", file.header.flags | 4),
    "q4_k_soa flag is set": lambda file: setattr(file.header, "flags", file.header.flags | 8),
    "header's reserved": lambda file: file.put(63, b"\1"),
    "hyperparameter record's reserved": poke("hparams", 60),
    "schedule's reserved": poke("schedule", 64 + 16),
    "schedule is all zeros": lambda file: file.put(file.header.schedule, bytes(128)),
    "entry's reserved": poke("table", 56),
    "unused dimensions": poke("table", 28),
    "start with a zero byte": poke("strings", 0),
    "name is not UTF-8": lambda file: (
        file.put(file.header.strings + 1, b"\xff"),
        setattr(file.entries[0], "hash", 0),
    ),
    "profile's convention": lambda file: setattr(
        file.entry("blk.0.attn_q.weight"), "hash", fnv("blk.0.attn_q.weight") & RAW_MASK
    ),
    "layer-major flag": swap_roles,
    "manifold table's reserved": poke("manifold", 128 + 40),
    "version 7": poke("tokenizer", 4, 7),
    "flags or padding": poke("tokenizer", 18),
    "tokenizer holds text that is not UTF-8": poke("tokenizer", 36, 0xFF),
    "padding that starts": lambda file: file.put(file.entries[1].offset - 1, b"\1"),
    "padding its end": lambda file: file.data.extend(bytes(64)),
}


@pytest.mark.parametrize("departure", STRICT)
def test_strict_lists_a_departure_that_still_opens(file, path, departure):
    STRICT[departure](file)
    assert wb.verify(file.save(path)).ok
    assert departure in only_problem(path, strict=True)


@pytest.mark.parametrize(
    ("blob", "flags", "departure"),
    [
        (Blob("w", floats(1) + b"\0", (5,), TERNARY), 3, "ternary flag is clear"),
        (Blob("w", floats(1) + b"\xf3", (5,), TERNARY), 7, "five base-3 digits"),
        (Blob("w", floats(1, 2), (1, 1, 1, 1)), 3, "larger than the shape"),
        (Blob("w", floats(1), (1,), role=9, layer=0), 3, "global role"),
        (Blob("w", floats(1), (1,), fields={"hash": 5}), 3, "profile's convention"),
        (Blob("w", floats(1), (1,)), 1, "no tokenizer"),
    ],
)
def test_strict_lists_a_departure_of_a_built_file(path, blob, flags, departure):
    build([blob], flags=flags, layers=1).save(path)
    assert departure in only_problem(path, strict=True)


def test_strict_passes_a_file_that_another_writer_made_by_the_specification(path):
    blobs = [Blob("blk.0.attn_q.weight", floats(1, 2), (2, 1), role=2, layer=0)]
    build(blobs, layers=1, tokenizer=q42t(["a"])).save(path)
    assert not wb.verify(path, strict=True).problems


@pytest.mark.parametrize(
    ("field", "value", "message"),
    [
        ("hash", 1, "name hash"),
        ("source_offset", 96, "source offset is 96"),
        ("dtype", 26, "int32"),
        ("dims", (5, 32, 0, 0), "[32, 5]"),
    ],
)
def test_parity_sees_a_changed_entry(file, path, source, field, value, message):
    setattr(file.entry("output.weight"), field, value)
    assert wb.verify(file.save(path)).ok
    problem = only_problem(path, source=source)
    assert "output.weight" in problem
    assert message in problem


def test_parity_sees_a_changed_byte(file, path, source):
    file.data[file.entry("output.weight").offset + 639] ^= 1
    assert wb.verify(file.save(path)).ok
    assert "output.weight" in only_problem(path, source=source)


def test_parity_follows_a_hashed_name_to_its_bytes(tmp_path, path):
    source = write_llama(tmp_path / "odd.gguf", more_blobs=[Blob("odd", floats(1), (1,))])
    with pytest.warns(wb.LossWarning, match="only the hashes.*: odd$"):
        wb.convert(source, path, revision=2)
    assert not wb.verify(path, source=source).problems
    file = P64.read(path)
    file.put(file.entries[-1].offset, floats(2))
    assert "bytes differ" in only_problem(file.save(path), source=source)
    file.put(file.entries[-1].offset, floats(1))
    file.entries[-1].source_offset += 32
    assert "source offset" in only_problem(file.save(path), source=source)


def test_parity_pairs_each_source_tensor_once(tmp_path, path):
    source = write_gguf(tmp_path / "odd.gguf", {}, [Blob("odd", floats(1, 2), (2,))])
    twin = Blob("twin", floats(1, 2), (2,), fields={"hash": fnv("odd")})
    build([hashed("odd"), twin]).save(path)
    assert "'twin' is not in the source" in only_problem(path, source=source)
