"""GPT-2 into HK and P64, decoded from Python and Lua, with a LoRA appended and checked out."""

import hashlib
import shutil
import sys
from pathlib import Path

import gguf
import numpy as np
import pytest
import torch
from safetensors.numpy import load_file

import ggml
import weightbox as wb
from programs import llama_tool, lua, run

BLOCK_TYPES = ["q4_0", "q5_0", "q8_0", "q4_k", "q6_k", "f16", "bf16", "f32"]
TIERS = {
    "scalar": ["scalar"],
    "avx2": ["scalar", "avx2"],
    "neon": ["scalar", "neon"],
    "avx512": ["scalar", "avx2", "avx512"],
}[wb.isa()]
SQUARE, WIDE = "h.0.attn.c_proj.weight", "h.0.mlp.c_fc.weight"


@pytest.fixture(scope="module")
def arrays(gpt2_folder):
    return load_file(Path(gpt2_folder, "model.safetensors"))


@pytest.fixture(scope="module")
def work(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpt2")
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="module")
def converted(gpt2_folder, work):
    wb.convert(gpt2_folder, work / "gpt2.hk")
    with pytest.warns(wb.LossWarning, match="config and tokenizer"):
        wb.convert(gpt2_folder, work / "gpt2.p64")
    return work


@pytest.mark.parametrize("format", ["hk", "p64"])
def test_every_tensor_equals_what_safetensors_reads(converted, arrays, format):
    model = wb.open(converted / f"gpt2.{format}")
    assert sorted(model) == sorted(arrays)
    for name, expected in arrays.items():
        assert model[name].dtype == expected.dtype and np.array_equal(model[name], expected), name
    assert np.shares_memory(model[WIDE].numpy(), np.asarray(model[WIDE]))


def test_a_folder_through_hk_loads_in_transformers(converted, gpt2_folder):
    from transformers import AutoModelForCausalLM, AutoTokenizer

    wb.convert(converted / "gpt2.hk", converted / "back", max_shard_size="200MB")
    logits = []
    for folder in (gpt2_folder, converted / "back"):
        tokens = AutoTokenizer.from_pretrained(folder)("Größe matters 🙂", return_tensors="pt")
        with torch.no_grad():
            logits.append(AutoModelForCausalLM.from_pretrained(folder)(**tokens).logits)
    assert torch.equal(*logits)


def test_a_lora_is_appended_checked_out_and_rolled_back(converted, arrays):
    path, rng = converted / "gpt2.hk", np.random.default_rng(0)

    def digest(size):
        return hashlib.sha256(np.memmap(path, mode="r")[128:size]).digest()

    size = path.stat().st_size
    before = digest(size)
    adapter = {}
    for name in (SQUARE, WIDE):
        rows, columns = arrays[name].shape
        adapter[name] = (
            rng.normal(0, 0.1, (8, columns)).astype("f4"),
            rng.normal(0, 0.1, (rows, 8)).astype("f4"),
        )
    history = wb.Lineage(path)
    history.append_lora(adapter, alpha=16)
    assert digest(size) == before
    for name, (a, b) in adapter.items():
        expected = arrays[name] + 2 * (b.astype("f8") @ a)
        np.testing.assert_allclose(history.checkout()[name], expected, rtol=2e-7, atol=1e-7)
    history.rollback("base")
    assert all(np.array_equal(tensor, arrays[name]) for name, tensor in history.checkout().items())
    history.rollback("base", discard=True)


@pytest.fixture(scope="module")
def quantized(arrays, work):
    """A layer's matrices in each type, made by ggml and written by gguf-py; and its decoding."""
    writer, digests = gguf.GGUFWriter(work / "blocks.gguf", "test"), {}
    for encoding in BLOCK_TYPES:
        kind = gguf.GGMLQuantizationType[encoding.upper()]
        for name in (SQUARE, WIDE):
            blocks = ggml.quantize(encoding, arrays[name]).reshape(len(arrays[name]), -1)
            writer.add_tensor(f"{name}.{encoding}", blocks, raw_dtype=kind)
            digests[f"{name}.{encoding}"] = hashlib.sha256(
                gguf.dequantize(blocks, kind)
            ).hexdigest()
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    wb.convert(work / "blocks.gguf", work / "blocks.hk")
    with pytest.warns(wb.LossWarning):
        wb.convert(work / "blocks.gguf", work / "blocks.p64")
    return digests


FROM_PYTHON = """
import sys, weightbox as wb
assert wb.isa() == sys.argv[2]
for name in sys.argv[3:]:
    sys.stdout.buffer.write(wb.open(sys.argv[1])[name].dequantize())
"""
FROM_LUA = """
assert(wb.isa() == arg[2])
local m <close> = assert(wb.open(arg[1]))
for i = 3, #arg do io.write(m:tensor(arg[i]):dequantize():tostring()) end
"""


@pytest.mark.parametrize("tier", TIERS)
@pytest.mark.parametrize("format", ["hk", "p64"])
@pytest.mark.parametrize("language", ["python", "lua"])
def test_blocks_decode_as_gguf_py_decodes_them(quantized, arrays, work, tier, format, language):
    arguments = (work / f"blocks.{format}", tier, *quantized)
    if language == "lua":
        output = memoryview(lua(FROM_LUA, *arguments, WEIGHTBOX_ISA=tier))
    else:
        output = memoryview(run(sys.executable, "-c", FROM_PYTHON, *arguments, WEIGHTBOX_ISA=tier))
    for name, digest in quantized.items():
        size = arrays[name.rpartition(".")[0]].nbytes
        assert hashlib.sha256(output[:size]).hexdigest() == digest, name
        output = output[size:]
    assert not output


def test_llama_cpps_own_files_come_back_byte_for_byte(gpt2_folder, work):
    wb.convert(gpt2_folder, work / "f16.gguf", "f16")
    llama_tool("llama-quantize", work / "f16.gguf", work / "theirs.gguf", "q4_0")
    llama_tool("llama-gguf-split", "--split-max-size", "40M", work / "theirs.gguf", work / "split")
    original = (work / "theirs.gguf").read_bytes()
    for source in (work / "theirs.gguf", max(work.glob("split-*"))):
        wb.convert(source, work / "m.hk")
        wb.convert(work / "m.hk", work / "ours.gguf")
        assert (work / "ours.gguf").read_bytes() == original

    wb.set_metadata(work / "m.hk", {"gpt2.context_length": 512})
    wb.convert(work / "m.hk", work / "ours.gguf")
    key = b"gpt2.context_length\4\0\0\0"
    assert (
        (work / "ours.gguf").read_bytes()
        == original.replace(key + b"\0\4", key + b"\0\2")
        != original
    )

    first = wb.convert(work / "theirs.gguf", work / "set.gguf", max_shard_size="40MB").paths[0]
    llama_tool("llama-gguf-split", "--merge", first, work / "merged.gguf")
    assert wb.verify(work / "merged.gguf", source=work / "theirs.gguf")
