"""The files whose SHA-256 P64's makers publish: written from their inputs, and read back."""

import hashlib
import os
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from p64_builder import Blob, crc32c, floats, fnv, write_gguf, write_safetensors

GOLDEN = {
    ("gguf", 8): "7793c8397b60e0f3c3e50d90d5759cd5520129ee3ad9597522c7897ff1944453",
    ("gguf", 9): "3b9eb20b98badd44ef14c6e442c3ea9c983016f3da4d11667f0f4049613fb9b6",
    ("gguf", 12): "71f37813cf6a63076f849f70c5cd4d3af452f3ab1b07b60c2b5f5b121bea4741",
    ("raw", 8): "94a939b08f341ebdfa0a11ccf6b6eccf6c8660a11587cb1cb5663129250457ec",
    ("raw", 9): "e933e63a84663040d193cb0481a8ee2f5676ffa82c1795b6858e6272ed4ffd06",
    ("raw", 12): "924ba2ee7b96efed62f9b847ae129e4d683a4c43751f6bd971d90fbf46cc2275",
    (
        "ffn-ternary",
        9,
    ): "b4646e8180c7fca6943fb94cae9464574a60d2badda6a97d8c42d35642b71ac8",
}
SAMPLES = [*GOLDEN, ("vision", 8), ("vision", 9), ("vision", 12)]
HASHED_A, HASHED_B = (f"tensor.{fnv(name):016x}" for name in ("extra.a", "extra.b"))
GGUF_REST = {
    "token_embd.weight": [[2.25, -2.5]],
    HASHED_A: [[3.25, -3.5]],
    HASHED_B: [[4.25, -4.5]],
}
VALUES = {
    "gguf": {
        "blk.0.attn_q.weight": [[1.25, -1.5]],
        "blk.0.attn_k.weight": [[0.25, -0.5]],
        **GGUF_REST,
    },
    "ffn-ternary": {
        "blk.0.attn_q.weight": [[1.25, -1.5]],
        "blk.0.ffn_up.weight": [[0.375, -0.375]],
        **GGUF_REST,
    },
    "raw": {
        "blk.0.attn_q.weight": [1, -2],
        "blk.0.ffn_up.weight": [3, -4],
        "z.unknown": [5, -6],
    },
    "vision": {"vision.z": [1, -2], "vision.a": [[3, 4]]},
}
DEPARTURES = {
    "gguf": ["tokenizer section has version 2"],
    "ffn-ternary": ["schedule is all zeros", "tokenizer section has version 2"],
    "raw": ["padding its end"],
    "vision": [
        *("role_table_offset", "start with a zero byte", "unused dimensions"),
        *("no tokenizer", "padding its end"),
    ],
}

pytestmark = pytest.mark.filterwarnings("ignore::weightbox.LossWarning")


def write_input(folder, kind):
    if kind == "raw":
        blobs = [Blob(name, floats(*values), (2,)) for name, values in VALUES["raw"].items()]
        return write_safetensors(folder / "input.safetensors", blobs)
    metadata = {
        "llama.block_count": 2,
        "llama.embedding_length": 2,
        "llama.attention.head_count": 1,
        "tokenizer.ggml.bos_token_id": 0,
        "tokenizer.ggml.eos_token_id": 1,
        "tokenizer.ggml.tokens": ["a", "b"],
    }
    first = "blk.0.attn_k.weight" if kind == "gguf" else "blk.0.ffn_up.weight"
    slots = {
        "extra.b": 4,
        first: 0,
        "token_embd.weight": 2,
        "extra.a": 3,
        "blk.0.attn_q.weight": 1,
    }
    blobs = [Blob(name, floats(i + 0.25, -i - 0.5), (2, 1)) for name, i in slots.items()]
    return write_gguf(folder / "input.gguf", metadata, blobs, [32 * i for i in slots.values()])


def convert_input(folder, kind, exponent, **options):
    if kind == "ffn-ternary":
        options["ffn"] = "ternary"
    wb.convert(
        write_input(folder, kind),
        folder / "out.p64",
        page_size=1 << exponent,
        **options,
    )
    return folder / "out.p64"


def values_of(path):
    with wb.open(path) as model:
        return {name: tensor.numpy().tolist() for name, tensor in model.items()}


@pytest.fixture(params=SAMPLES, ids=lambda sample: "{}-page{}".format(*sample))
def sample(request):
    if "WEIGHTBOX_SAMPLES" not in os.environ:
        pytest.skip("WEIGHTBOX_SAMPLES is not set")
    kind, exponent = request.param
    return kind, Path(os.environ["WEIGHTBOX_SAMPLES"], "p64", f"{kind}-page{exponent}.p64")


def test_the_builder_gives_the_published_answers():
    assert crc32c(b"123456789") == 0xE3069283
    assert fnv("token_embd.weight") == 0x2D85B88E70E67727


@pytest.mark.parametrize(("kind", "exponent"), GOLDEN)
def test_revision_2_reproduces_the_golden_file(tmp_path, kind, exponent):
    path = convert_input(tmp_path, kind, exponent, revision=2)
    assert hashlib.sha256(path.read_bytes()).hexdigest() == GOLDEN[kind, exponent]
    assert values_of(path) == VALUES[kind]

    wb.convert(path, tmp_path / "again.p64", revision=2)
    assert (tmp_path / "again.p64").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(("kind", "exponent"), GOLDEN)
def test_the_default_for_the_same_input_is_strictly_right(tmp_path, kind, exponent):
    assert not wb.verify(convert_input(tmp_path, kind, exponent), strict=True).problems


@pytest.mark.parametrize("kind", ["gguf", "raw"])
def test_parity_holds_although_names_are_hashed(tmp_path, kind):
    path = convert_input(tmp_path, kind, 8, revision=2)
    assert not wb.verify(path, source=write_input(tmp_path, kind)).problems


def test_sample_has_the_right_values(sample):
    kind, path = sample
    assert list(values_of(path).items()) == list(VALUES[kind].items())
    assert wb.open(path).header["profile"] == kind.replace("ffn-ternary", "gguf")
    assert wb.verify(path).ok


def test_sample_departs_from_the_specification_as_known(sample):
    kind, path = sample
    problems = wb.verify(path, strict=True).problems
    assert len(problems) == len(DEPARTURES[kind])
    assert all(any(text in problem for problem in problems) for text in DEPARTURES[kind])


def test_sample_is_rewritten_strictly_with_its_roles_and_hashes(sample, tmp_path):
    kind, path = sample
    wb.convert(path, tmp_path / "out.p64")
    assert not wb.verify(tmp_path / "out.p64", source=path, strict=True).problems
    assert values_of(tmp_path / "out.p64") == VALUES[kind]
    before, after = wb.open(path).header, wb.open(tmp_path / "out.p64").header
    assert after["hparams"] == before["hparams"]
    np.testing.assert_array_equal(list(after["manifold"]), list(before["manifold"]))
    for name, entry in before["tensors"].items():
        for key in ("role_id", "source_name_hash", "source_offset", "manifold_idx"):
            assert after["tensors"][name][key] == entry[key]
