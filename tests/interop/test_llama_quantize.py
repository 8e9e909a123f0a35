"""Mixes, labels and importance matrices, against llama-quantize and llama-imatrix."""

import re
from pathlib import Path

import gguf
import numpy as np
import pytest

import calibrations
import weightbox as wb
from llama_tools import MIXED_TEXT, logits, needs_llama_cpp, run

# The skeletons lack their norms.
pytestmark = [needs_llama_cpp, pytest.mark.filterwarnings("ignore:llama.cpp will not run")]

PROMPT = "Weights,of_course!"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def mixes():
    listing = run("llama-quantize", "--help", status=1).stdout
    names = [name.lower() for name in re.findall(r"^ +\d+ +or +(\w+)", listing, re.MULTILINE)]
    assert len(names) > 30
    return names


def settings(architecture, layers, width, experts, value_heads):
    values = {
        "block_count": layers,
        "context_length": 256,
        "embedding_length": width,
        "feed_forward_length": width,
        "attention.head_count": 4,
        "attention.head_count_kv": value_heads,
        "attention.layer_norm_epsilon": 1e-5,
        "attention.layer_norm_rms_epsilon": 1e-5,
        "expert_count": experts,
        "expert_used_count": min(experts, 2),
    }
    keys = {f"{architecture}.{key}": value for key, value in values.items()}
    return {"general.architecture": architecture} | keys


def skeleton(architecture, layers, width=256, tied=False, experts=0, value_heads=2):
    """All that llama-quantize looks at: the names, the row lengths and a few hyperparameters."""
    fused = architecture in ("gpt2", "falcon")
    roles = ["attn_qkv"] if fused else ["attn_q", "attn_k", "attn_v"]
    kinds = ["_exps", "_shexp"][: 1 + (architecture == "qwen2moe")] if experts else [""]
    roles += ["attn_output", *(f"ffn_{r}{kind}" for r in ("gate", "up", "down") for kind in kinds)]
    roles += ["ffn_gate_inp"] if experts else []
    names = ["token_embd"] if tied else ["token_embd", "output"]
    names += ["position_embd"] if architecture == "gpt2" else []
    names += [f"blk.{layer}.{role}" for layer in range(layers) for role in roles]
    rows = np.random.default_rng(0).standard_normal((2, width), np.float32)
    tensors = {
        f"{name}.weight": np.stack([rows] * experts) if "_exps" in name else rows.copy()
        for name in names
    }
    tensors["output_norm.weight"] = rows[0]
    if width % 32:  # llama-quantize has no fallback for such a head
        tensors["output.weight"] = rows[:, :32]
    wb.save("source.gguf", tensors, settings(architecture, layers, width, experts, value_heads))
    ones = {
        name: np.ones((experts if "_exps" in name else 1, 1, width))
        for name in tensors
        if name.startswith("blk.")
    }
    calibrations.save("imatrix.gguf", calibrations.importance(ones))


def their_plan(mix, *options):
    listing = run("llama-quantize", "--dry-run", *options, "source.gguf", mix).stderr
    rows = re.findall(r"^\[.*?\] (\S+) .* MiB(?: \((\w+)\))?$", listing, re.MULTILINE)
    types = {name: encoding.lower() or "f32" for name, encoding in rows}
    return types, "will require an imatrix" in listing


def our_plan(mix, **options):
    report = wb.convert("source.gguf", "ours.gguf", mix=mix, dry_run=True, **options)
    return {row.name: row.encoding for row in report.tensors}


@pytest.mark.parametrize(
    "shape",
    [
        ("llama", 32),
        ("llama", 22, 896, True, 0, 1),
        ("llama", 80, 256, False, 0, 1),
        ("llama", 9, 256, False, 8),
        ("qwen2moe", 17, 256, True, 4),
        ("gpt2", 12, 256, True),
        ("falcon", 32),
    ],
    ids=str,
)
def test_every_mix_has_llama_quantizes_types(shape, mixes):
    skeleton(*shape)
    for mix in mixes:
        expected, _ = their_plan(mix, "--imatrix", "imatrix.gguf")
        assert our_plan(mix, imatrix="imatrix.gguf") == expected, mix


@pytest.mark.parametrize("shape", [("llama", 16), ("llama", 8, 896, True)], ids=str)
def test_without_an_importance_matrix_too_or_both_refuse(shape, mixes):
    skeleton(*shape)
    for mix in mixes:
        expected, refused = their_plan(mix)
        if refused:
            with pytest.raises(wb.UnsupportedError, match="imatrix"):
                our_plan(mix)
        else:
            assert our_plan(mix) == expected, mix


def summary(path):
    reader = gguf.GGUFReader(path)
    keys = [key for key in reader.fields if re.match(r"general\.(file|quant)|quantize\.", key)]
    return {t.name: t.tensor_type.name for t in reader.tensors} | {
        key: (reader.fields[key].types, reader.fields[key].contents()) for key in keys
    }


@pytest.mark.parametrize(("width", "imatrix"), [(48, None), (256, "imatrix.gguf")])
def test_the_labels_and_rows_that_fit_no_block(width, imatrix):
    skeleton("llama", 3, width)
    options = ("--imatrix", imatrix) if imatrix else ()
    for mix in ("q2_k", "q3_k", "q4_k_m", "iq4_xs"):
        wb.convert("source.gguf", "ours.gguf", mix=mix, imatrix=imatrix)
        run("llama-quantize", *options, "source.gguf", "theirs.gguf", mix, 1)
        assert summary("ours.gguf") == summary("theirs.gguf"), mix


@pytest.mark.filterwarnings("ignore:the head")
def test_a_plain_encoding_is_labelled_as_llama_quantize_labels_a_pure_one():
    skeleton("gpt2", 2)
    for encoding in ("q4_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_xs"):
        wb.convert("source.gguf", "ours.gguf", encoding)
        run("llama-quantize", "--pure", "source.gguf", "theirs.gguf", encoding, 1)
        assert summary("ours.gguf") == summary("theirs.gguf"), encoding


def runnable(experts):
    """A random Llama of one layer, with a token for each byte."""
    random, stack = np.random.default_rng(0), (experts,) if experts else ()
    shapes = {"token_embd": (260, 256), "output": (260, 256)}
    shapes |= {f"blk.0.attn_{role}": (256, 256) for role in ("q", "k", "v", "output")}
    for role in ("gate", "up", "down"):
        shapes[f"blk.0.ffn_{role}{'_exps' if experts else ''}"] = (*stack, 256, 256)
    shapes |= {"blk.0.ffn_gate_inp": (experts, 256)} if experts else {}
    tensors = {name: random.normal(0, 1 / 16, shape) for name, shape in shapes.items()}
    for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"):
        tensors[name] = np.exp(random.normal(-1, 1, 256))
    tokenizer = {
        "tokenizer.ggml.model": "llama",
        "tokenizer.ggml.tokens": [
            "<unk>",
            "<s>",
            "</s>",
            "_",
            *(f"<0x{i:02X}>" for i in range(256)),
        ],
    }
    tensors = {f"{name}.weight": values.astype(np.float32) for name, values in tensors.items()}
    wb.save("source.gguf", tensors, settings("llama", 1, 256, experts, 4) | tokenizer)


def collect(name, *options):
    Path("text.txt").write_text(MIXED_TEXT * 2)
    text = ("-f", "text.txt", "-c", 256, "-t", 1, "--no-ppl", "-fit", "off")
    run("llama-imatrix", "-m", "source.gguf", "-o", name, *text, *options)


def error_of(path, exact):
    found = logits(path, PROMPT)[1]
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


@pytest.mark.parametrize("experts", [0, 4])
def test_llama_imatrixs_files_help_and_llama_cpp_runs_each_type(experts):
    runnable(experts)
    exact = logits("source.gguf", PROMPT)[1]
    collect("imatrix.gguf")
    collect("imatrix.dat", "--output-format", "dat")

    def error(**options):
        wb.convert("source.gguf", "ours.gguf", **options)
        return error_of("ours.gguf", exact)

    # At more bits, the gain on so small a model is no larger than its spread, in llama.cpp too.
    run("llama-quantize", "--imatrix", "imatrix.gguf", "source.gguf", "theirs.gguf", "q2_k", 1)
    bound = min(0.9 * error(mix="q2_k"), error_of("theirs.gguf", exact))
    for name in ("imatrix.gguf", "imatrix.dat"):
        assert error(mix="q2_k", imatrix=name) < bound, name
    # Between them, these hold every type that a mix can have but those above and the ternary ones.
    mixes = ("iq1_s", "iq1_m", "iq2_s", "iq3_xxs", "iq4_xs", "mxfp4_moe")
    errors = [error(mix=mix, imatrix="imatrix.gguf") for mix in mixes]
    assert errors[0] < 1 and errors[0] > errors[2] > errors[3] > errors[4] > errors[5] / 2, errors


def test_llama_quantize_reads_a_calibrations_importance_matrix():
    runnable(4)
    seen = calibrations.inputs_of(wb.open("source.gguf"))
    extras = {f"{name}.sensitivity": np.ones((len(x), 256), np.float32) for name, x in seen.items()}
    calibrations.save("plain.gguf", calibrations.importance(seen))
    calibrations.save("whole.gguf", calibrations.with_moments(seen) | extras)
    files = {}
    for name in ("plain", "whole", None):
        options = ("--imatrix", f"{name}.gguf") if name else ()
        run("llama-quantize", *options, "source.gguf", f"by-{name}.gguf", "q3_k_m", 1)
        files[name] = wb.open(f"by-{name}.gguf").fingerprint
    assert files["whole"] == files["plain"] != files[None]


def test_the_keys_have_the_types_that_gguf_py_writes():
    writer = gguf.GGUFWriter(None, "llama")
    for name in dir(writer):
        if re.fullmatch(r"add_(rope|expert|sampling|ssm|layer_norm|head|add)_\w+", name):
            try:
                getattr(writer, name)(1)
            except (TypeError, ValueError, AttributeError):
                continue  # it takes no plain number
    kinds = {"UINT32": "u32", "INT32": "i32", "FLOAT32": "f32", "BOOL": "bool"}
    expected = {k: kinds[v.type.name] for k, v in writer.kv_data[0].items() if v.type.name in kinds}
    wb.save("keys.gguf", {}, {"general.architecture": "llama"} | dict.fromkeys(expected, "1"))
    metadata = wb.open("keys.gguf").metadata
    assert len(expected) > 40
    assert {key: metadata.type(key) for key in expected} == expected
