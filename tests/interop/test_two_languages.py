"""Lua and Python are faces of one core: the same bytes, and each reads the other's history."""

import numpy as np
import pytest

import weightbox as wb
from programs import lua


@pytest.fixture
def source(tmp_path):
    rng = np.random.default_rng(0)
    shapes = {"a.weight": (8, 256), "b.weight": (4, 96), "b.bias": (4,)}
    wb.save(
        tmp_path / "source.hk",
        {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()},
    )
    return tmp_path / "source.hk"


@pytest.mark.parametrize(
    ("format", "in_lua", "in_python"),
    [
        ("hk", 'encoding = "q4_k", seal = true', {"encoding": "q4_k", "seal": True}),
        ("p64", 'encoding = "q8_0", page_size = 256', {"encoding": "q8_0", "page_size": 256}),
        ("safetensors", 'encoding = { ["b.*"] = "bf16" }', {"encoding": {"b.*": "bf16"}}),
        (
            "gguf",
            'encoding = function(t) return t.ndim == 2 and "q5_1" or "skip" end',
            {"encoding": lambda t: "q5_1" if t.ndim == 2 else "skip"},
        ),
    ],
)
def test_conversions_are_byte_identical(tmp_path, source, format, in_lua, in_python):
    lua(f"assert(wb.convert(arg[1], arg[2], {{ {in_lua} }}))", source, tmp_path / f"lua.{format}")
    wb.convert(source, tmp_path / f"python.{format}", **in_python)
    assert (tmp_path / f"lua.{format}").read_bytes() == (tmp_path / f"python.{format}").read_bytes()


@pytest.mark.parametrize("format", ["hk", "gguf"])
def test_metadata_is_byte_identical(tmp_path, format):
    table = '{ a = 1, b = -0.5, c = { "x", "é" }, d = { { 1 }, { 2.5 } },'
    table += ' e = { k = { 1, "v" } }, f = true }'
    lua(f"assert(wb.save(arg[1], {{}}, {table}))", tmp_path / f"lua.{format}")
    metadata = {
        "a": 1,
        "b": -0.5,
        "c": ["x", "é"],
        "d": [[1], [2.5]],
        "e": {"k": [1, "v"]},
        "f": True,
    }
    wb.save(tmp_path / f"python.{format}", {}, metadata)
    assert (tmp_path / f"lua.{format}").read_bytes() == (tmp_path / f"python.{format}").read_bytes()


def test_each_checks_out_what_the_other_appended(source):
    history, base = wb.Lineage(source), wb.open(source)["b.weight"].numpy()
    history.append_lora(
        {"b.weight": (np.ones((1, 96), "f4"), np.ones((4, 1), "f4"))}, alpha=2, name="py"
    )
    script = """
    local lin = assert(wb.lineage(arg[1]))
    io.write(lin:checkout("py"):tensor("b.weight"):dequantize():tostring())
    local pair = { wb.array(0.5, { 2, 96 }), wb.array(1, { 4, 2 }) }
    assert(lin:append_lora({ ["b.weight"] = pair }, { name = "lua", metrics = { loss = 0.1 } }))
    assert(lin:append_delta { ["b.bias"] = wb.array { 1, 2, 3, 4 } })
    """
    assert lua(script, source) == (base + 2).tobytes()
    assert history.best("loss").name == "lua" and history.verify()
    head = history.checkout()
    assert np.array_equal(head["b.weight"], base + 1) and head["b.bias"].numpy().tolist() == [
        1,
        2,
        3,
        4,
    ]


def test_a_mix_is_the_same_from_lua(tmp_path):
    matrix = np.random.default_rng(0).standard_normal((4, 256), np.float32)
    tensors = {"output.weight": matrix, "blk.0.attn_q.weight": matrix}
    wb.save(
        tmp_path / "in.gguf", tensors, {"general.architecture": "llama", "llama.block_count": 1}
    )
    lua(
        'assert(wb.convert(arg[1], arg[2], { encoding = "q4_k_m" }))',
        tmp_path / "in.gguf",
        tmp_path / "lua.gguf",
    )
    report = wb.convert(tmp_path / "in.gguf", tmp_path / "python.gguf", "q4_k_m")
    assert [row.encoding for row in report.tensors] == ["q6_k", "q4_k"]
    assert (tmp_path / "lua.gguf").read_bytes() == (tmp_path / "python.gguf").read_bytes()
