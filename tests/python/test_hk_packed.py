"""HK's packed forms and layouts, and P64's ternary, against NumPy references."""

import struct

import ml_dtypes
import numpy as np
import pytest

import hk_builder as hk
import weightbox as wb
from hk_builder import Entry

SHAPE = (37, 263)  # more than two of the decoders' pieces, and a multiple of nothing
SIZE = 37 * 263
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
UPPER = [0.0483871, 0.1290323, 0.2258065, 0.3387097, 0.4677419, 0.6129032, 0.7903226, 1.0]
DQ = {  # storage code, bits a code, and each code's value
    "dq4": (hk.DQ4, 4, hk.NF4),
    "dq8": (hk.DQ8, 8, np.arange(256).astype(np.int8)),
    "dqt": (hk.DQT, 2, [0, 1, -1, -1]),
}


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def stored(tmp_path):
    def open_entry(entry):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.hk"
        path.write_bytes(hk.build([entry]))
        return wb.open(path)[entry.name]

    return open_entry


@pytest.fixture
def written(tmp_path):
    def write_entry(values, encoding, **options):
        wb.save(tmp_path / "out.hk", {"w": wb.quantize(values, encoding, **options)})
        return hk.parse((tmp_path / "out.hk").read_bytes()).entries["w"]

    return write_entry


def normal(rng, shape=SHAPE):
    return rng.standard_normal(shape, np.float32)


def sparse(rng, shape=SHAPE, density=0.3):
    return np.where(rng.random(shape) < density, normal(rng, shape), np.float32(0))


def two_of_four(rng, shape):
    groups = sparse(rng, shape, 0.8).reshape(-1, 4)
    dropped = rng.random(groups.shape).argsort(axis=1) < 2
    return np.where(dropped, np.float32(0), groups).reshape(shape)


def assert_decodes(tensor, expected):
    """Bit for bit, whole and from every row on, so that ranges start at every alignment."""
    expected = np.asarray(expected, np.float32).reshape(tensor.shape)
    assert tensor.dequantize().tobytes() == expected.tobytes()
    assert tensor.dequantize("bfloat16").tobytes() == expected.astype(ml_dtypes.bfloat16).tobytes()
    for row in range(min(len(expected), 40)):
        for rows in slice(row, row + 1), slice(row, None):
            assert np.asarray(tensor[rows], np.float32).tobytes() == expected[rows].tobytes()


@pytest.mark.parametrize("name", DQ)
@pytest.mark.parametrize("group", [4, 32, 100, 5000])
@pytest.mark.parametrize(("whole_tail", "residual"), [(True, False), (False, True)])
def test_dq_decodes(stored, rng, name, group, whole_tail, residual):
    code, bits, levels = DQ[name]
    codes, scales = rng.integers(0, 2**bits, SIZE), normal(rng, -(-SIZE // group))
    data = hk.padded(hk.pack_codes(codes, bits), group * bits // 8 if whole_tail else 1)
    expected, extra = hk.scaled(levels, codes, scales, group), normal(rng, SIZE * residual)
    entry = Entry("w", code, SHAPE, data, scales.tobytes(), extra.tobytes(), block_size=group)
    tensor = stored(entry)
    assert (tensor.encoding, tensor.nbytes) == (name, len(data) + scales.nbytes + extra.nbytes)
    assert_decodes(tensor, expected + extra if residual else expected)


def test_missing_scales_count_as_one_unless_all_are_missing(stored):
    entry = Entry("w", hk.DQ8, (2, 32), bytes([3] * 64), struct.pack("<f", 2))
    assert_decodes(stored(entry), [6] * 32 + [3] * 32)
    listed = stored(Entry("w", hk.DQ8, (2, 32), bytes(64)))
    with pytest.raises(wb.UnsupportedError, match=r"'w'.*without its scales"):
        listed.dequantize()


@pytest.mark.parametrize("name", ["iq4_nl_hk", "mxfp4_hk", "nvfp4_hk"])
def test_private_four_bit_forms_decode(stored, rng, name):
    codes = rng.integers(0, 16, SIZE)
    if name == "iq4_nl_hk":
        code, group, levels = 0x55, 64, [-level for level in reversed(UPPER)] + UPPER
        raw = scales = normal(rng, -(-SIZE // group))
    elif name == "mxfp4_hk":
        code, group, levels = 0x62, 32, E2M1
        raw = rng.integers(0, 250, -(-SIZE // group), np.uint8)
        scales = 2.0 ** (raw.astype(int) - 127)
    else:
        code, group, levels = 0x63, 16, E2M1
        raw = scales = normal(rng, -(-SIZE // group)).astype(ml_dtypes.float8_e4m3fn)
    tensor = stored(Entry("w", code, SHAPE, hk.pack_codes(codes, 4), raw.tobytes(), block_size=64))
    assert tensor.encoding == name
    assert_decodes(tensor, hk.scaled(levels, codes, scales, group))


@pytest.mark.parametrize("density", [0, 0.02, 0.5, 1])
def test_bitmask_and_both_readings_of_sparse_f16_decode(stored, rng, density):
    values = sparse(rng, density=density).astype(np.float16).astype(np.float32)
    for name, storage, sparsity, data in [
        ("bitmask", 0, 1, hk.pack_bitmask(values)),
        ("sparse_f16", hk.SPARSE_F16, 0, hk.pack_bitmask(values)),
        ("sparse_f16", hk.SPARSE_F16, 1, hk.pack_half_bitmask(values)),
    ]:
        tensor = stored(Entry("w", storage, SHAPE, data, sparsity=sparsity))
        assert tensor.encoding == name
        assert_decodes(tensor, values)


def test_a_bitmask_as_large_as_the_dense_tensor_is_still_a_bitmask(stored):
    values = np.arange(32, dtype=np.float32)
    tensor = stored(Entry("w", 0, (32,), hk.pack_bitmask(values), sparsity=1))
    assert (tensor.encoding, tensor.nbytes) == ("bitmask", values.nbytes)
    assert_decodes(tensor, values)


@pytest.mark.parametrize(("storage", "sparsity"), [(hk.SPARSE_2_4, 0), (0, 3)])
def test_2_4_decodes(stored, rng, storage, sparsity):
    values = two_of_four(rng, (36, 263))
    tensor = stored(Entry("w", storage, values.shape, hk.pack_2_4(values), sparsity=sparsity))
    assert tensor.encoding == "sparse_2_4"
    assert_decodes(tensor, values)


@pytest.mark.parametrize(("storage", "sparsity"), [(0, 2), (0, 5), (1, 2)])
@pytest.mark.parametrize(("shape", "block"), [((24, 70), (4, 7)), ((3, 9000), (1, 1))])
def test_bsr_and_csr_decode(stored, rng, storage, sparsity, shape, block):
    values = sparse(rng, shape, 0.6 / block[0] / block[1])
    tensor = stored(Entry("w", storage, shape, hk.pack_bsr(values, *block), sparsity=sparsity))
    assert tensor.encoding == "bsr"
    assert_decodes(tensor, values)


def test_null_ref_is_zeros(stored):
    tensor = stored(Entry("w", hk.NULL_REF, SHAPE, sparsity=4))
    assert (tensor.encoding, tensor.nbytes) == ("null_ref", 0)
    assert_decodes(tensor, np.zeros(SHAPE))


TILES = {2: (16, 16), 3: (16, 8), 4: (32, 16), 6: (32, 32), 7: (64, 64), 8: (128, 128)}


@pytest.mark.parametrize("layout", [1, *TILES])
@pytest.mark.parametrize(("storage", "dtype"), [(0, "f4"), (1, "f2"), (7, "i8")])
def test_layouts_decode_and_keep_their_type_in_other_formats(
    stored, rng, tmp_path, layout, storage, dtype
):
    values = (normal(rng) * 100).astype(dtype)
    if dtype == "i8":
        values[0, 0] = 2**60 + 1
    data = values.tobytes("F") if layout == 1 else hk.pack_tiles(values, *TILES[layout])
    tensor = stored(Entry("w", storage, SHAPE, data, layout=layout))
    assert tensor.dequantize().tobytes() == values.astype(np.float32).tobytes()
    if dtype != "i8":
        assert_decodes(tensor, values)
    wb.save(tmp_path / "plain.safetensors", {"w": tensor})
    assert wb.open(tmp_path / "plain.safetensors")["w"].numpy().tobytes() == values.tobytes()


def test_column_major_of_any_rank(stored, rng):
    values = normal(rng, (5, 3, 2, 7))
    assert_decodes(stored(Entry("w", 0, values.shape, values.tobytes("F"), layout=1)), values)


def test_ternary_decodes(rng):
    trits = rng.integers(-1, 2, (131, 263))
    tensor = wb.Tensor.from_bytes(hk.pack_ternary(trits, 0.37), "ternary", trits.shape)
    assert_decodes(tensor, trits.astype(np.float32) * np.float32(0.37))


def test_from_bytes_takes_every_form_of_one_stream(rng):
    values = two_of_four(rng, (8, 12))
    for name, data in [
        ("bitmask", hk.pack_bitmask(values)),
        ("sparse_f16", hk.pack_bitmask(values)),
        ("sparse_2_4", hk.pack_2_4(values)),
        ("bsr", hk.pack_bsr(values, 2, 3)),
    ]:
        assert_decodes(wb.Tensor.from_bytes(data, name, values.shape), values)
    with pytest.raises(ValueError, match="scales in a second stream"):
        wb.Tensor.from_bytes(bytes(16), "dq4", (32,))


def bsr_bytes(pointers, columns, height=1):
    indices = np.array(pointers + columns, "<u4").tobytes()
    head = struct.pack("<HHII", height, 1, len(pointers), len(columns))
    return head + indices + bytes(4 * len(columns))


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (Entry("w", 0, (2, 9), bsr_bytes([0, 1, 2], [0, 9]), sparsity=2), "column indices"),
        (Entry("w", 0, (2, 9), bsr_bytes([0, 3, 2], [0, 1]), sparsity=2), "row pointers"),
        (Entry("w", 0, (2, 9), bsr_bytes([1, 1, 2], [0, 1]), sparsity=2), "row pointers"),
        (Entry("w", 0, (2, 9), bsr_bytes([0, 1, 1], [0, 1]), sparsity=2), "row pointers"),
        (Entry("w", 0, (2, 9), bsr_bytes([0, 1, 2], [0, 1], 0), sparsity=2), "header"),
        (Entry("w", 0, (8,), b"\x07\0\0\0" + bytes(8), sparsity=1), "marks 3 values"),
        (Entry("w", hk.SPARSE_F16, (8,), b"\x07" + bytes(5)), "marks 3 values"),
    ],
)
def test_damaged_contents_fail_on_decoding_and_in_verify(stored, tmp_path, entry, cause):
    with pytest.raises(wb.FormatError, match=f"'w'.*{cause}"):
        stored(entry).dequantize()
    assert any(cause in problem for problem in wb.verify(tmp_path / "0.hk").problems)


@pytest.mark.parametrize(
    ("entry", "cause"),
    [
        (Entry("w", hk.DQ4, (64,), bytes(31), bytes(8)), "takes 32 bytes"),
        (Entry("w", hk.DQ4, (64,), bytes(33), bytes(8)), "takes 32 bytes"),
        (Entry("w", hk.DQ4, (64,), bytes(32), bytes(12)), "8 bytes of scales"),
        (Entry("w", hk.DQ4, (64,), bytes(32), bytes(8), bytes(252)), "residual"),
        (Entry("w", hk.DQT, (60,), bytes(15), bytes(8), block_size=30), "multiple of 4"),
        (Entry("w", hk.SPARSE_2_4, (6,), bytes(16)), "groups of four"),
        (Entry("w", hk.SPARSE_2_4, (8,), bytes(16)), "takes 20 bytes"),
        (Entry("w", hk.SPARSE_F16, (2**40,), bytes(16)), "mask"),
        (Entry("w", hk.NULL_REF, (4,), bytes(16)), "takes 0 bytes"),
        (Entry("w", 0, (17, 16), bytes(17 * 16 * 4), layout=2), "takes 2048 bytes"),
    ],
)
def test_streams_of_the_wrong_size_fail_on_opening(stored, entry, cause):
    with pytest.raises(wb.FormatError, match=f"'w'.*{cause}"):
        stored(entry)


def reference_dq(name, values):
    count = values.size
    groups = np.pad(values.ravel(), (0, -count % 32)).reshape(-1, 32)
    sizes = np.abs(groups).max(axis=1)
    if name == "dqt":
        lengths = np.minimum(32, count - 32 * np.arange(len(groups)))
        sizes = (np.abs(groups).sum(axis=1, dtype=float) / lengths).astype(np.float32)
    scales = np.where(sizes > 0, sizes, np.float32(1e-8)) / np.float32(127 if name == "dq8" else 1)
    ratios = (groups / scales[:, None]).astype(float)
    if name == "dq4":
        codes = np.abs(ratios[..., None] - hk.NF4).argmin(axis=-1)
    elif name == "dq8":
        codes = np.trunc(ratios + np.copysign(0.5, ratios)).astype(int) % 256
    else:
        codes = (np.abs(groups) > scales[:, None] / 2) * np.where(groups > 0, 1, 2)
    return codes.ravel(), scales


@pytest.mark.parametrize("name", DQ)
@pytest.mark.parametrize("residual", [False, True])
def test_dq_encodes(written, rng, name, residual):
    storage, bits, levels = DQ[name]
    values = normal(rng, (300, 1001))
    values[0, :64] = [0] * 32 + [127, 0.5, -0.5, 1.5, 2.5, -2.5, 0.49999997, -0.0] * 4
    codes, scales = reference_dq(name, values)
    decoded = hk.scaled(levels, codes, scales, 32)[: values.size].reshape(values.shape)

    entry = written(values, name, residual=residual)
    assert (entry.storage, entry.block_size) == (storage, 32)
    assert entry.scales == scales.tobytes()
    assert entry.data == hk.pack_codes(codes, bits)
    assert entry.residual == ((values - decoded).tobytes() if residual else b"")
    tensor = wb.quantize(values, name, residual=residual)
    assert_decodes(tensor, decoded + (values - decoded) if residual else decoded)


@pytest.mark.parametrize("name", [*DQ, "ternary"])
def test_quantizers_take_the_extremes_and_refuse_what_is_not_finite(name):
    for extreme in np.finfo(np.float32).max, np.finfo(np.float32).smallest_subnormal:
        values = np.full((2, 32), extreme, np.float32)
        np.testing.assert_allclose(wb.quantize(values, name).dequantize(), values, 1e-6, 1e-44)
    for bad, word in (np.nan, "NaN"), (-np.inf, "infinite"):
        values[1, 5] = bad
        with pytest.raises(ValueError, match=f"element 37 is {word}"):
            wb.quantize(values, name).dequantize()


@pytest.mark.parametrize("threads", [1, 3])
def test_ternary_encodes_with_a_scale_summed_in_f64(rng, threads):
    values = normal(rng, (1201, 1003))
    scale = np.float32(np.abs(values).mean(dtype=float))
    trits = np.sign(values) * (np.abs(values / scale) >= 0.5)
    assert wb.quantize(values, "ternary", threads).raw.tobytes() == hk.pack_ternary(trits, scale)
    assert wb.quantize(np.zeros(7, np.float32), "ternary").raw.tobytes() == bytes(4) + b"\x79\x04"


@pytest.mark.parametrize("density", [0, 0.001, 0.5, 1])
def test_bitmask_encodes_every_bit(written, rng, density):
    values = sparse(rng, (301, 1001), density)
    if density:
        values[7, :3] = -0.0, np.nan, np.inf
        values[100:200] = 0
    entry = written(values, "bitmask")
    assert (entry.storage, entry.sparsity, entry.data) == (0, 1, hk.pack_bitmask(values))
    assert entry.ratio == pytest.approx(np.mean(values.view(np.uint32) == 0))


def test_2_4_encodes(written, rng):
    known = written(np.array([0, 3, 0, 4, 5, 0, 6, 0], np.float32), "sparse_2_4")
    assert known.data == bytes.fromhex("8d000000 00004040 00008040 0000a040 0000c040")
    assert (known.storage, known.sparsity, known.ratio) == (hk.SPARSE_2_4, 3, 0.5)
    values = two_of_four(rng, (140, 1001))
    assert written(values, "sparse_2_4").data == hk.pack_2_4(values)


def test_2_4_keeps_a_negative_zero_where_there_is_room():
    values = np.array([[0, 0, 0, -0.0], [1, 0, -0.0, 0], [-0.0, -0.0, 2, np.nan]], np.float32)
    expected = values.copy()
    expected[2, :2] = 0
    assert_decodes(wb.quantize(values, "sparse_2_4"), expected)


def test_2_4_drops_a_value_only_when_told_to(tmp_path):
    values = np.array([[1, 0, 0, 2], [3, -5, 1e-40, 0], [2, -2, 2, 2]], np.float32)
    with pytest.raises(ValueError, match=r"elements 4 to 7.*prune"):
        wb.quantize(values, "sparse_2_4")
    with pytest.raises(ValueError, match=r"'w'.*elements 4 to 7"):
        wb.save(tmp_path / "a.hk", {"w": values}, encoding="sparse_2_4", dry_run=True)
    with pytest.raises(ValueError, match="multiple of four"):
        wb.quantize(np.zeros(6, np.float32), "sparse_2_4")
    pruned = wb.quantize(values, "sparse_2_4", prune=True)
    assert_decodes(pruned, [[1, 0, 0, 2], [3, -5, 0, 0], [2, -2, 0, 0]])


@pytest.mark.parametrize("name", [*DQ, "ternary", "bitmask", "sparse_2_4"])
def test_empty_tensors_encode(name):
    assert wb.quantize(np.zeros((0, 8), np.float32), name).dequantize().shape == (0, 8)


def test_a_double_too_large_for_f32_is_not_packed_as_infinity():
    with pytest.raises(ValueError, match="overflow"):
        wb.quantize(np.array([1e300, 0, 0, 0]), "bitmask")
