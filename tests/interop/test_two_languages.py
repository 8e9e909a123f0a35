"""Lua and Python are faces of one core: the same bytes, and each reads the other's history."""

import numpy as np
import pytest
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM

import weightbox as wb
from llama_tools import logits, needs_llama_cpp, relative_error, tiny_model, torch_logits
from programs import lua, lua_script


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


@pytest.fixture(scope="module", params=["llama", "qwen3", "gpt2"])
def folder(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / request.param
    sizes = {"hidden_size": 256, "num_hidden_layers": 1}
    tiny_model(path, request.param, **sizes)
    return path


@pytest.mark.parametrize(
    ("in_lua", "in_python"),
    [
        ('names = "gguf"', {}),
        ('mix = "q4_k_m"', {"mix": "q4_k_m"}),
        ('names = "auto", encoding = "q5_k_m"', {"encoding": "q5_k_m"}),
        ('names = "gguf", encoding = { ["*.0.*"] = "q8_0" }', {"encoding": {"*.0.*": "q8_0"}}),
        (
            'names = "gguf", encoding = function(t) return t.name:find "ffn_up.w" and "q4_0" end',
            {"encoding": lambda t: "q4_0" if "ffn_up.w" in t.name else None},
        ),
    ],
)
@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
def test_a_family_gives_the_same_gguf_and_the_same_folder(tmp_path, folder, in_lua, in_python):
    script = f"""
    assert(wb.convert(arg[1], arg[2], {{ {in_lua} }}))
    assert(wb.convert(arg[2], arg[3], {{ names = "hf", encoding = "f32" }}))
    """
    lua(script, folder, tmp_path / "lua.gguf", tmp_path / "lua")
    wb.convert(folder, tmp_path / "python.gguf", **in_python)
    wb.convert(tmp_path / "python.gguf", tmp_path / "python", "f32")
    assert (tmp_path / "lua.gguf").read_bytes() == (tmp_path / "python.gguf").read_bytes()
    assert contents(tmp_path / "lua") == contents(tmp_path / "python")


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@needs_llama_cpp
def test_the_scripts_ship_models_that_run(tmp_path, folder):
    lua_script("convert_folder.lua", folder.parent, tmp_path / "all", "gguf")
    lua_script("convert_folder.lua", folder, tmp_path / "one", "gguf")
    lua_script("mixed_precision.lua", folder, tmp_path / "mixed.gguf", 0.01)
    original = AutoModelForCausalLM.from_pretrained(folder)
    assert "q8_0" in {tensor.encoding for tensor in wb.open(tmp_path / "mixed.gguf").values()}
    tolerances = {f"all/{folder.name}.gguf": 2e-3, "one/model.gguf": 2e-3, "mixed.gguf": 0.1}
    for name, tolerance in tolerances.items():
        tokens, found = logits(tmp_path / name, "naïve café")
        assert relative_error(found, torch_logits(original, tokens)) < tolerance, name


def test_the_script_appends_what_peft_merges(tmp_path):
    model = tiny_model(tmp_path / "base")
    wb.convert(tmp_path / "base", tmp_path / "m.hk")
    config = LoraConfig(r=4, lora_alpha=6, target_modules="all-linear", init_lora_weights=False)
    tuned = get_peft_model(model, config)
    tuned.save_pretrained(tmp_path / "adapter")
    lua_script("append_peft.lua", tmp_path / "m.hk", tmp_path / "adapter")
    head = wb.Lineage(tmp_path / "m.hk").checkout()
    for name, wanted in tuned.merge_and_unload().state_dict().items():
        assert np.allclose(head[name], wanted.numpy(), atol=1e-6), name


def test_each_reads_the_others_operations(source):
    history, op = wb.Lineage(source), wb.operations
    rows = op.ReplaceRows("b.weight", np.ones((1, 96), "f4"), [3])
    history.append([rows, op.SetMetadata("n", np.uint8(7))], details={"by": "python"})
    script = """
    local lin = assert(wb.lineage(arg[1]))
    local operations = assert(lin.head:operations())
    assert(operations[1].rows[1] == 4 and lin.head.details.by == "python")
    assert(lin:append(operations, { on = "base", details = { by = "lua" } }))
    """
    lua(script, source)
    first, second = (history.checkout(generation) for generation in (1, 2))
    assert first.fingerprint == second.fingerprint
    assert second.metadata.type("n") == "u8"
    assert history.head.details == {"by": "lua"}
