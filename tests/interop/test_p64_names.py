"""Names that revision 2 stores as hashes come back, for architectures as gguf-py names them."""

import gguf
import numpy as np
import pytest

import weightbox as wb

ARCHITECTURES = ("LLAMA", "GPT2", "BERT", "QWEN3MOE", "GEMMA3", "DEEPSEEK2", "MAMBA", "RWKV6", "T5")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_every_name_of_an_architecture_is_recovered(tmp_path, architecture):
    kinds = gguf.MODEL_TENSORS[gguf.MODEL_ARCH[architecture]]
    stems = {gguf.TENSOR_NAMES[kind].format(bid=layer) for kind in kinds for layer in range(12)}
    names = sorted(stem + ending for stem in stems for ending in (".weight", ".bias"))
    source, path = tmp_path / "model.gguf", tmp_path / "model.p64"
    writer = gguf.GGUFWriter(source, "llama")
    writer.add_block_count(12)
    for i, name in enumerate(names):
        writer.add_tensor(name, np.full((2, 3), i, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()

    assert not wb.convert(source, path, revision=2, page_size=256).losses
    model = wb.open(path)
    stored = [entry["stored_name"] for entry in model.header["tensors"].values()]
    assert sum(name.startswith("tensor.") for name in stored) >= len(names) // 2
    assert [model[name][1, 2] for name in names] == list(range(len(names)))
    assert wb.verify(path, source=source).ok
