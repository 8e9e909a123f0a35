"""gguf-py and safetensors read what we write, and we read what they write."""

import gguf
import numpy as np
import pytest
import torch
from safetensors import safe_open
from safetensors.torch import save_file

import weightbox as wb

DTYPES = (
    "bool uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64 "
    "complex64 float8_e4m3fn float8_e5m2"
)


def as_bytes(tensor):
    return tensor.dtype, tensor.shape, tensor.reshape(-1).view(torch.uint8).tolist()


def test_safetensors_in_both_directions(tmp_path):
    values = torch.arange(15.0).reshape(3, 5)
    tensors = {name: values.to(getattr(torch, name), copy=True) for name in DTYPES.split()}
    tensors |= {"scalar": torch.tensor(2.0), "é\n": torch.zeros(0, 2)}
    expected = {name: as_bytes(tensor) for name, tensor in tensors.items()}
    save_file(tensors, tmp_path / "theirs.safetensors", {"k": "v\t"})
    model = wb.open(tmp_path / "theirs.safetensors")
    assert {name: as_bytes(tensor.torch()) for name, tensor in model.items()} == expected
    wb.save(tmp_path / "ours.safetensors", tensors, model.metadata)
    with safe_open(tmp_path / "ours.safetensors", "pt") as file:
        assert file.metadata() == {"k": "v\t"}
        assert {name: as_bytes(file.get_tensor(name)) for name in tensors} == expected


def test_gguf_py_reads_our_files(tmp_path):
    matrix = np.random.default_rng(0).standard_normal((3, 2, 256), np.float32)
    metadata = {"a": np.int16(-2), "b": [1.5, 2.5], "c": ["é", ""], "d": True}
    wb.save(
        tmp_path / "m.gguf",
        {"w": matrix, "v": matrix[0, 0]},
        metadata,
        encoding="q5_k",
        alignment=256,
    )
    reader, model = gguf.GGUFReader(tmp_path / "m.gguf"), wb.open(tmp_path / "m.gguf")
    assert {key: reader.fields[key].contents() for key in metadata} == metadata
    assert [tensor.name for tensor in reader.tensors] == ["w", "v"]
    for tensor in reader.tensors:
        assert np.array_equal(gguf.dequantize(tensor.data, tensor.tensor_type), model[tensor.name])


def test_a_big_endian_file_from_gguf_py_is_named(tmp_path):
    writer = gguf.GGUFWriter(tmp_path / "m.gguf", "test", endianess=gguf.GGUFEndian.BIG)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.close()
    with pytest.raises(wb.UnsupportedError, match="byte order"):
        wb.open(tmp_path / "m.gguf")
