import json
import struct

import numpy as np
import pytest

import weightbox as wb
from models import assert_holds, weights

DTYPES = {
    "BOOL": 8, "U8": 8, "I8": 8, "I16": 16, "U16": 16, "I32": 32, "U32": 32, "I64": 64, "U64": 64,
    "F16": 16, "BF16": 16, "F32": 32, "F64": 64, "C64": 64, "F8_E4M3": 8, "F8_E5M2": 8,
    "F8_E8M0": 8, "F8_E4M3FNUZ": 8, "F8_E5M2FNUZ": 8, "F4": 4, "F6_E2M3": 6, "F6_E3M2": 6,
}  # fmt: skip


def entry(begin, end, shape=None, dtype="U8"):
    return {"dtype": dtype, "shape": shape or [end - begin], "data_offsets": [begin, end]}


def document(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + data


def opened(tmp_path, data):
    (tmp_path / "m.safetensors").write_bytes(data)
    return wb.open(tmp_path / "m.safetensors")


def parse(path):
    data = path.read_bytes()
    end = 8 + struct.unpack_from("<Q", data)[0]
    return json.loads(data[8:end]), data[end:]


@pytest.mark.parametrize(("dtype", "bits"), DTYPES.items())
def test_every_dtype_is_listed_and_copied(tmp_path, dtype, bits):
    header, data = {"w": entry(0, bits, [2, 4], dtype)}, bytes(i % 2 for i in range(bits))
    tensor = opened(tmp_path, document(header, data))["w"]
    assert (tensor.shape, bytes(tensor.raw)) == ((2, 4), data)
    wb.convert(tmp_path / "m.safetensors", tmp_path / "copy.safetensors")
    assert parse(tmp_path / "copy.safetensors") == (header, data)
    if bits < 8:
        with pytest.raises(wb.UnsupportedError, match="listed and copied"):
            tensor.numpy()
    else:
        assert tensor.numpy().tobytes() == data


@pytest.mark.parametrize("padding", range(8))
def test_data_starts_right_after_a_header_of_any_length(tmp_path, padding):
    values = weights(3, 64)
    header = json.dumps({"w": entry(0, values.nbytes, [3, 64], "F32")}).encode() + b" " * padding
    model = opened(tmp_path, document(header, values.tobytes()))
    assert_holds(model, {"w": values})
    assert np.array_equal(model["w"].dequantize("float16"), values.astype("f2"))
    assert bytes(wb.quantize(model["w"], "q8_0").raw) == bytes(wb.quantize(values, "q8_0").raw)


def test_written_tensors_keep_their_order_and_are_aligned(tmp_path):
    arrays = {"z": np.ones(3, "u1"), 'q"\\\n🙂': np.ones(3, "f2"), "a": np.ones(3, "f8")}
    wb.save(tmp_path / "m.safetensors", arrays, {"k\t": "v\0é"})
    assert parse(tmp_path / "m.safetensors")[0]["__metadata__"] == {"k\t": "v\0é"}
    model = wb.open(tmp_path / "m.safetensors")
    assert list(model) == list(arrays)
    assert all(tensor.numpy().flags.aligned for tensor in model.values())


def test_escapes_are_decoded(tmp_path):
    name = 'é🙂"\\/\b\f\n\r\t'
    assert list(opened(tmp_path, document({name: entry(0, 1)}, b"x"))) == [name]


def test_metadata_that_is_not_text_is_reported(tmp_path):
    with pytest.warns(wb.LossWarning) as caught:
        wb.save(tmp_path / "m.safetensors", {}, {"n": 3, "x": 0.1, "list": ["a"], "blob": b"\xff"})
    assert ["'blob' is dropped" in str(warning.message) for warning in caught] == [True, False]
    assert caught[0].filename == __file__
    assert dict(wb.open(tmp_path / "m.safetensors").metadata) == {
        "n": "3",
        "x": "0.1",
        "list": '["a"]',
    }


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (struct.pack("<Q", 2**39) + b"{}", "limit"),
        (struct.pack("<Q", 2**63) + b'{"a":1}', "limit"),
        (struct.pack("<Q", 100) + b"{}", "cut short"),
        (document(b'{"a":' + b"[" * 100), "nested"),
        (document(b'{"a":1,"a":2}'), "repeated"),
        (document(b'{"\xff":1}'), "UTF-8"),
        (document(b'{"\\ud800":1}'), "escape"),
        (document(b"{} x"), "more text"),
        (document({"__metadata__": {"a": 1}}), "not a string"),
        (document({"a": entry(0, 4, [1.0])}, bytes(4)), "shape"),
        (document({"a": entry(0, 4, [-4])}, bytes(4)), "shape"),
        (document({"a": entry(0, 4, [5])}, bytes(4)), "takes 5 bytes"),
        (document({"a": entry(0, 4, [2**32, 2**32])}, bytes(4)), "impossibly large"),
        (document({"a": entry(4, 0, [4])}, bytes(4)), "data_offsets"),
        (document({"a": entry(0, 4), "b": entry(2, 6)}, bytes(6)), "overlap"),
        (document({"a": entry(0, 4), "b": entry(0, 4)}, bytes(4)), "overlap"),
        (document({"a": entry(1, 4)}, bytes(4)), "gap"),
        (document({"a": entry(0, 4)}, bytes(9)), "5 stray bytes"),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_damage_is_named(tmp_path, data, cause):
    with pytest.raises(wb.FormatError, match=rf"m\.safetensors: .*{cause}"):
        opened(tmp_path, data)
