"""The command line, through main() in this process."""

import json
import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import weightbox as wb
from language_models import llama
from models import assert_holds, every_format, small_model, weights
from weightbox.cli import COMMANDS, main

LAYER = "layer.0.weight"


@dataclass
class Result:
    status: int
    out: str
    err: str


def strictly(text):
    def refuse(constant):
        raise AssertionError(f"{constant} is not JSON")

    data = json.loads(text, parse_constant=refuse)
    json.dumps(data, ensure_ascii=False).encode()  # fails on half a surrogate pair
    return data


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs a line in a folder that holds m.hk, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    wb.save("m.hk", small_model(), {"title": "small"})

    def run(line, *more, status=0):
        result = Result(main([*shlex.split(line), *more]), *capsys.readouterr())
        assert result.status == status, result
        return result

    return run


@pytest.fixture
def ask(run):
    return lambda line, *more, status=0: strictly(run(f"--json {line}", *more, status=status).out)


def factors(seed):
    return weights(2, 512, seed=seed), weights(6, 2, seed=seed + 100)


@pytest.fixture
def history(run):
    """Two adapters on the base, and a delta on the first."""
    lineage = wb.Lineage("m.hk")
    lineage.append_lora({LAYER: factors(1)}, name="first", metrics={"loss": 2.5})
    lineage.append_lora({LAYER: factors(2)}, name="second", metrics={"loss": float("nan")})
    lineage.append_delta({"layer.0.bias": weights(6, seed=9)}, on=1, name="third")
    return lineage


def peft_folder(path, config=True):
    a, b = factors(1)
    keys = {
        "base_model.model.layer.0.lora_A.weight": a,
        "base_model.model.layer.0.lora_B.weight": b,
    }
    os.mkdir(path)
    wb.save(f"{path}/adapter_model.safetensors", keys)
    if config:
        settings = {"peft_type": "LORA", "r": 2, "lora_alpha": 6, "target_modules": ["0"]}
        Path(path, "adapter_config.json").write_text(json.dumps(settings))
    return small_model()[LAYER].astype(np.float32) + 3 * b @ a


def assert_layer(model, expected):
    np.testing.assert_allclose(model[LAYER].dequantize(), expected, rtol=2e-3, atol=1e-4)


# ---- Every command ------------------------------------------------------------------------------


@pytest.mark.parametrize("name", COMMANDS)
def test_help_fits_and_its_examples_parse(run, name):
    text = run(f"{name} --help").out
    assert text == run(f"help {name}").out
    assert f"\n  {name} " in run("--help").out
    assert max(map(len, text.splitlines())) <= 80
    for example in text.partition("examples:\n")[2].splitlines() or pytest.fail("no examples"):
        COMMANDS[name].parser().parse(shlex.split(example)[2:])


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manual_names_every_flag(name):
    manual = (Path(__file__).parents[2] / "docs/command-line.md").read_text()
    flags = set(COMMANDS[name].parser().flags()) - {"-h"}
    assert f"`{name} " in manual
    assert flags <= set(re.findall(r"--[a-z-]+", manual))


def test_calibrate_names_a_missing_package_before_it_downloads(run, monkeypatch):
    Path("text").write_text("text")
    monkeypatch.setitem(sys.modules, "torch", None)
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    assert "needs torch" in run("calibrate hf://org/name text out", status=1).err


@pytest.mark.parametrize("content", [None, b"", b"<html>404</html>"])
@pytest.mark.parametrize("name", COMMANDS)
def test_a_missing_or_foreign_file_is_refused_by_name(run, ask, name, content):
    if content is not None:
        Path("bad.hk").write_bytes(content)
    more = {"append": "m.hk", "diff": "m.hk", "show": "1", "rollback": "1", "drop": "1"}
    more |= dict.fromkeys(("convert", "merge", "export"), "out") | {"calibrate": "text out"}
    more |= {"combine": "--generations 1 2", "extract": "m.hk out"}
    line = f"{name} bad.hk {more.get(name, '')}"
    result, data = run(line, status=1), ask(line, status=1)
    assert "bad.hk" in result.out + result.err
    assert "Errno" not in result.err
    assert "bad.hk" in (data["error"]["message"] if "error" in data else data["problems"][0])
    assert not Path("out").exists()


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("", "name a command"),
        ("inspekt m.hk", "did you mean inspect"),
        ("quantize m.hk o.gguf q8_0", "did you mean convert --mix"),
        ("--vers", "did you mean --version"),
        ("inspect", "FILE"),
        ("inspect m.hk extra", "unexpected argument 'extra'"),
        ("convert m.hk o.hk --dry", "unknown option '--dry'"),
        ("convert m.hk o.hk --encoding q9", "q9"),
        ("convert m.hk o.hk --encoding =f16", "GLOB=E"),
        ("convert m.hk o.hk --encoding f16 --encoding f32", "twice"),
        ("convert m.hk o.onnx", "--format folder"),
        ("convert m.hk o.hk --max-shard-size huge", "as in --max-shard-size 5GB"),
        ("convert m.hk o.hk --threads 0", "positive"),
        ("convert m.hk o.gguf --seal", "the output is gguf, and only hk takes --seal"),
        ("convert m.hk o.gguf --page-size 4096", "only p64 takes --page-size"),
        ("convert m.hk o.p64 --max-shard-size 1MB", "only hk, gguf or safetensors takes --max"),
        ("append m.hk ''", "SOURCE is empty"),
        ("append m.hk m.hk --metric loss", "loss=0.5"),
        ("append m.hk m.hk --metric a=1 --metric a=2", "twice"),
        ("append m.hk m.hk --alpha 2", "--alpha is for an adapter"),
        ("append m.hk m.hk --delta --partial", "not allowed"),
        ("append m.hk m.hk --record code_eval --on 0", "--on"),
        ("meta m.hk --delete", "needs a KEY"),
        ("meta m.hk title x --delete", "do not go together"),
        ("meta m.hk title x --at head", "for reading"),
        ("meta m.hk title --type u8", "needs a value"),
        ("meta m.hk n 1 --type int", "unknown type"),
        ("meta m.hk n 256 --type u8", "0 to 255"),
        ("meta m.hk n 1e60 --type f32", "out of range"),
        ("meta m.hk n null --type json", "object or list"),
        ("meta m.hk n [1.5] --type array[i32]", "whole number"),
    ],
)
def test_wrong_usage(run, ask, line, said):
    before = Path("m.hk").read_bytes()
    result = run(line, status=2)
    assert said in result.err
    assert result.out == ""
    assert said in ask(line, status=2)["error"]["message"]
    assert os.listdir() == ["m.hk"]
    assert Path("m.hk").read_bytes() == before


def test_version(run, ask):
    assert run("--version").out == f"weightbox {wb.__version__} ({wb.isa()})\n"
    assert ask("--version") == {"version": wb.__version__, "isa": wb.isa(), "warnings": []}


# ---- Reading ------------------------------------------------------------------------------------


@every_format
def test_inspect(run, ask, format):
    path = f"m.{format}"
    wb.save(path, small_model())
    data = ask(f"inspect {path} --fingerprint")
    assert (data["format"], data["fingerprint"]) == (format, wb.open(path).fingerprint)
    assert {t["name"]: (tuple(t["shape"]), t["nbytes"]) for t in data["tensors"]} == {
        name: (array.shape, array.nbytes) for name, array in small_model().items()
    }
    rows = [line.split() for line in run(f"inspect {path}").out.splitlines()]
    assert [LAYER, "6x512", "f16", "16", "6.14", "kB"] in rows
    assert LAYER not in run(f"inspect {path} --summary").out


def test_inspect_names_the_architecture(run, ask):
    llama("folder")
    run("convert folder m.gguf")
    for path in ("folder", "m.gguf"):
        assert ask(f"inspect {path}")["architecture"] == "llama"
        assert re.search(r"architecture +llama", run(f"inspect {path}").out)
    assert "architecture" not in run("inspect m.hk").out


def test_selecting_and_sorting(run, ask):
    wb.save(
        "s.hk", {"h.10.a": weights(2), "h.9.b": weights(9), "h.9.a": weights(4), "z": weights(1)}
    )

    def names(options):
        return [tensor["name"] for tensor in ask(f"inspect s.hk {options}")["tensors"]]

    assert names("") == ["h.9.a", "h.9.b", "h.10.a", "z"]
    assert names("--sort stored") == list(wb.open("s.hk"))
    assert names("--sort size") == ["h.9.b", "h.9.a", "h.10.a", "z"]
    assert names("--select z --select '*.a'") == ["h.9.a", "h.10.a", "z"]
    assert "matches 'h'" in run("stats s.hk --select h", status=1).err


def test_stats(run, ask):
    odd = np.array([0, 2, np.nan, np.inf], np.float32)
    wb.save("s.hk", {"odd": odd, "void": np.zeros(0, np.float32)})
    first, void = ask("stats s.hk --threads 1")["tensors"]
    keys = ("min", "max", "mean", "zero_count", "nan_count", "inf_count")
    assert [first[key] for key in keys] == [0, 2, 1, 1, 1, 1]
    assert (void["count"], void["mean"]) == (0, None)


@pytest.mark.parametrize(
    ("line", "headings", "row"),
    [
        ("stats a.hk", "name min max mean std zeros kurtosis", "w 0 2 1 1 50% -2"),
        ("stats odd.hk", "name min max mean std zeros NaN inf kurtosis", "w 0 2 1 1 25% 1 1 -2"),
        (
            "diff a.hk b.hk",
            "name status max error rmse cosine relative",
            "w changed 3 2.12 1.000000 1.5",
        ),
    ],
)
def test_new_columns_come_last_since_scripts_cut_by_position(run, line, headings, row):
    for name, numbers in {"a": [0, 2], "b": [0, 5], "odd": [0, 2, np.nan, np.inf]}.items():
        wb.save(f"{name}.hk", {"w": np.float32(numbers)})
    found = [" ".join(text.split()) for text in run(line).out.splitlines()]
    assert found[:2] == [headings, row]


def test_at_reads_a_generation(run, ask, history):
    (found,) = ask(f"stats m.hk --at second --select {LAYER}")["tensors"]
    assert found["max"] == history.checkout(2)[LAYER].stats().max
    assert (
        ask("inspect m.hk --at 2 --fingerprint")["fingerprint"] == history.checkout(2).fingerprint
    )
    assert "3 records, head is generation 3" in run("inspect m.hk").out
    assert "nope" in run("inspect m.hk --at nope", status=1).err


def test_diff_of_two_files(run, ask):
    changed = small_model() | {"layer.0.bias": small_model()["layer.0.bias"] + 1, "new": weights(2)}
    wb.save("n.gguf", changed)
    data = ask("diff m.hk n.gguf")
    rows = {row["name"]: row for row in data["tensors"]}
    assert data["counts"] == {"equal": 3, "changed": 1, "added": 1}
    assert rows["layer.0.bias"]["max_error"] == pytest.approx(1)
    assert rows["new"]["rmse"] is None
    assert LAYER not in run("diff m.hk n.gguf --check", status=1).out
    assert LAYER in run("diff m.hk n.gguf --all").out
    assert run("diff m.hk n.gguf --check --select '*.weight'").out == "3 tensors: 3 equal\n"


def test_diff_lines_a_gguf_up_with_its_original(run, ask):
    llama("hf")
    run("convert hf l.gguf")
    assert ask("diff hf l.gguf --check")["counts"] == {"equal": len(wb.diff("hf", "l.gguf"))}
    (row,) = ask("diff l.gguf hf --select blk.0.attn_q.weight")["tensors"]
    assert row["status"] == "equal"


def test_diff_of_one_file_needs_a_history(run):
    assert "second model" in run("diff m.hk", status=1).err


def test_diff_of_two_generations(ask, history):
    def changed(options):
        return [t["name"] for t in ask(f"diff m.hk {options}")["tensors"] if t["status"] != "equal"]

    assert changed("") == ["layer.0.bias", LAYER]
    assert changed("--from 1") == ["layer.0.bias"]
    assert changed("--from first --to second") == [LAYER]
    assert changed("m.hk") == []


def damage(path, stored):
    data = bytearray(Path(path).read_bytes())
    data[data.index(stored.tobytes()) + 1] ^= 1
    Path(path).write_bytes(data)


def test_verify(run, ask):
    run("convert m.hk m.gguf")
    assert run("verify m.hk --strict --source m.gguf").out.startswith("m.hk: ok\n")
    damage("m.gguf", small_model()[LAYER])
    assert LAYER in run("verify m.gguf --source m.hk", status=1).out
    damage("m.hk", small_model()[LAYER])
    data = ask("verify m.hk", status=1)
    assert not data["ok"]
    assert LAYER in data["problems"][0]


def test_a_damaged_file_is_salvaged_only_on_request(run):
    wb.save("m.p64", small_model())
    damage("m.p64", small_model()[LAYER])
    assert "--no-verify" in run("convert m.p64 o.hk", status=1).err
    assert "with convert --no-verify" in run("meta m.p64 a.block_count 1 --type u32", status=1).err
    run("convert m.p64 o.hk --no-verify --no-mmap", "--encoding", f"{LAYER}=skip")
    assert wb.diff("m.hk", "o.hk")["embed.weight"].status == "equal"


# ---- Metadata -----------------------------------------------------------------------------------


@pytest.mark.parametrize(
    ("type", "word", "value"),
    [
        ("string", "007", "007"),
        ("string", "", ""),
        ("bool", "true", True),
        ("u8", "255", 255),
        ("u64", str(2**64 - 1), 2**64 - 1),
        ("i32", "-5", -5),
        ("f32", "-1e-05", float(np.float32(-1e-5))),
        ("f64", "0.1", 0.1),
        ("array[i16]", "[1, -2]", [1, -2]),
        ("array[bool]", "[true]", [True]),
        ("array[string]", '["a", "é"]', ["a", "é"]),
        ("array[string]", "[]", []),
    ],
)
def test_meta_sets_a_typed_value(run, ask, type, word, value):
    wb.save("m.gguf", small_model())
    run(f"meta m.gguf --type {type} key", word)
    run("meta m.gguf key", word)  # keeps the type
    metadata = wb.open("m.gguf").metadata
    assert (metadata.type("key"), metadata["key"]) == (type, value)
    assert ask("meta m.gguf key") == {"key": "key", "type": type, "value": value, "warnings": []}
    run("meta m.gguf key --output value.txt")
    assert Path("value.txt").read_text() == word


def test_meta_edits_and_deletes(run, history):
    assert run("meta m.hk count 5").out == "count = 5 (string)\n"
    run("meta m.hk -- --odd --json")
    run("meta m.hk title --delete")
    assert dict(wb.open("m.hk").metadata) == {"count": "5", "--odd": "--json"}
    assert len(history.log()) == 3
    assert "did you mean 'count'" in run("meta m.hk cuont --delete", status=1).err
    assert "weightbox." in run("meta m.hk weightbox.x 1", status=1).err


def test_meta_moves_exact_bytes_and_never_replaces_a_file(run):
    template = b"{{ a }}\r\n\t\x1b \xc3\xa9\n"
    Path("in").write_bytes(template)
    run("meta m.hk template --input in")
    assert run("meta m.hk template --output -").out.encode() == template
    assert "exists" in run("meta m.hk template --output m.hk", status=1).err
    assert wb.verify("m.hk")


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32"])
@pytest.mark.parametrize(
    ("kind", "value"), [("json", {"é": [1]}), ("array[string]", ["é"]), ("u32", 5), ("bool", True)]
)
def test_a_value_is_read_however_an_editor_saved_it(run, ask, tmp_path, codec, kind, value):
    (tmp_path / "in").write_bytes(f"{json.dumps(value, ensure_ascii=False)}\r\n".encode(codec))
    assert ask(f"meta m.hk key --input in --type {kind}")["value"] == value


def test_a_value_in_cut_utf16_is_refused(run, tmp_path):
    (tmp_path / "in").write_bytes("[1]".encode("utf-16")[:-1])
    assert "truncated" in run("meta m.hk key --input in --type json", status=2).err


def test_json_is_strict_whatever_the_file_holds(run, ask):
    tokens = [f"t{i}\udcff" for i in range(2000)]
    metadata = {"nan": float("nan"), "low": [float("-inf")], "k\udcfe": "v\udcff", "tokens": tokens}
    wb.save("odd.gguf", {"w\udcff": weights(2)}, metadata)
    wb.set_metadata("m.hk", {"blob": b"\0\xff"})
    data = ask("inspect odd.gguf")
    assert data["tensors"][0]["name"] == r"w\xff"
    expected = {"nan": "NaN", "low": ["-Infinity"], r"k\xfe": r"v\xff"}
    expected["tokens"] = {"array": "string", "length": 2000}
    assert expected.items() <= data["metadata"].items()
    assert ask("meta odd.gguf")["metadata"] == data["metadata"]
    assert ask("meta odd.gguf tokens")["value"][1999] == r"t1999\xff"
    assert ask("meta m.hk blob")["value"] == {"base64": "AP8="}
    assert len(run("meta odd.gguf tokens").out.splitlines()) == 2000
    assert "(2,000 items)" in run("meta odd.gguf").out


# ---- Writing ------------------------------------------------------------------------------------


def test_convert_writes_what_the_library_does(run, ask):
    data = ask("convert m.hk a.hk --encoding Q8_0 --alignment 256 --seal --threads 1")
    report = wb.convert("m.hk", "b.hk", "q8_0", alignment=256, seal=True)
    assert Path("a.hk").read_bytes() == Path("b.hk").read_bytes()
    assert (data["nbytes"], data["fallbacks"]) == (os.path.getsize("a.hk"), report.fallbacks)
    assert len(ask("convert m.hk shards --max-shard-size 13kB")["paths"]) > 2
    assert_holds(wb.open("shards"), small_model())


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("embed.*=q4_k *.weight=bf16", ["q4_k", "bf16", "f32", "bf16"]),
        ("q8_0 embed.*=q6_k", ["q6_k", "q8_0", "f32", "f32"]),
        ("embed.*=keep q8_0 odd.*=skip *.bias=f16", ["f32", "q8_0", "f16", None]),
    ],
)
def test_encoding_rules(run, words, expected):
    run("convert m.hk o.hk", *(f"--encoding={word}" for word in words.split()))
    model = wb.open("o.hk")
    assert [model[name].encoding if name in model else None for name in small_model()] == expected


def test_losses_and_fallbacks_are_shown_once(run, ask, history):
    line = "convert m.hk o.gguf --encoding q8_0"
    plan = run(f"{line} --dry-run")
    assert not Path("o.gguf").exists()
    assert re.search(r"embed\.weight +f32 -> q8_0", plan.out)
    done = run(line)
    for said in ("fallback: tensor 'odd.weight'", "--at head"):
        assert (plan.out.count(said), plan.err.count(said)) == (1, 0)
        assert (done.out.count(said), done.err.count(said)) == (0, 1)
    result = run(f"{line} --json")
    assert (result.out.count("--at head"), result.err) == (1, "")


def test_refusals_name_the_flag_that_lifts_them(run, history):
    wb.save("other.hk", {"w": weights(2)})
    os.mkdir("full")
    Path("full/notes").touch()
    for line, flag in (
        ("merge m.hk full", "--overwrite"),
        ("export m.hk full --at 1", "--overwrite"),
        ("convert other.hk m.hk", "--discard-history"),
    ):
        assert run(line, status=1).err.endswith(f" {flag}\n")
        run(f"{line} {flag}")


def test_seal(run):
    run("seal m.hk")
    assert "seal" in run("meta m.hk title other").err
    assert "seal" not in run("meta m.hk title third").err


# ---- History ------------------------------------------------------------------------------------


def test_append_takes_a_peft_folder_and_merge_and_export_give_it_back(run, ask):
    expected = peft_folder("adapter")
    data = ask("append m.hk adapter --name sft --metric loss=0.5 --metric a=b=-1")
    assert (data["generation"], data["kind"], data["name"]) == (1, "lora_adapter", "sft")
    assert data["metrics"] == {"loss": 0.5, "a=b": -1}
    run("merge m.hk tuned.safetensors")
    assert_layer(wb.open("tuned.safetensors"), expected)
    run("export m.hk again")
    assert wb.diff("adapter/adapter_model.safetensors", "again/adapter_model.safetensors").equal
    assert "own alpha" in run("append m.hk adapter --alpha 1", status=2).err


def test_merge_sums_up_what_was_kept_and_a_dry_run_lists_it(run, history):
    for encoding in ("", "--encoding q8_0"):
        line = f"merge m.hk tuned.hk --at first {encoding}"
        shown = run(line).out
        assert "update kept" in shown and "%" in shown and LAYER not in shown
        assert re.search(rf"{LAYER} .* 100%", run(f"{line} --dry-run").out)


def test_the_log_keeps_every_digit_of_a_step(run):
    wb.Lineage("m.hk").append_lora({LAYER: factors(1)}, metrics={"step": 1234567, "loss": 0.5})
    assert "step=1234567 loss=0.5" in run("log m.hk").out


def test_append_knows_a_llama_cpp_adapter_from_a_gguf_model(run):
    name, (a, b) = "blk.0.ffn_up.weight", factors(1)
    architecture = {"general.architecture": "llama"}
    wb.save("base.hk", {name: weights(6, 512)}, architecture)
    wb.save("whole.gguf", {name: weights(6, 512, seed=1)}, architecture)
    marks = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": np.float32(4)}
    wb.save("lora.gguf", {f"{name}.lora_a": a, f"{name}.lora_b": b}, architecture | marks)
    assert "lora_adapter" in run("append base.hk lora.gguf").out
    merged = wb.open("base.hk", at=1)[name].numpy()
    np.testing.assert_allclose(merged, weights(6, 512) + 2 * b @ a, atol=1e-5)
    run("export base.hk again.gguf")
    assert list(wb.open("again.gguf")) == list(wb.open("lora.gguf"))
    assert "delta_patch" in run("append base.hk whole.gguf").out


def test_append_never_takes_a_bare_adapter_for_a_model(run):
    expected = peft_folder("bare", config=False)
    os.rename("bare/adapter_model.safetensors", "lora.safetensors")
    assert "--alpha" in run("append m.hk lora.safetensors", status=1).err
    run("append m.hk lora.safetensors --alpha 6")
    assert_layer(wb.open("m.hk", at=1), expected)


def test_append_asks_about_a_folder_with_both(run):
    peft_folder("both")
    wb.save("both/model.safetensors", small_model() | {"layer.0.bias": weights(6)})
    assert "--delta" in run("append m.hk both", status=1).err
    assert "lora_adapter" in run("append m.hk both/adapter_model.safetensors").out
    assert "delta_patch on generation 1" in run("append m.hk both --delta").out
    assert "--on base" in run("append m.hk both/adapter_model.safetensors", status=1).err


def test_append_takes_a_whole_model_or_a_part(run):
    part = {LAYER: weights(6, 512, seed=7)}
    wb.save("part.gguf", part)
    wb.save("alien.gguf", {"other": weights(2)})
    assert "--partial" in run("append m.hk alien.gguf", status=1).err
    assert run("append m.hk part.gguf --partial --no-compress").err == ""
    assert_holds(wb.open("m.hk", at=1), small_model() | part)
    assert "removes 3 tensors" in run("append m.hk part.gguf --on base").err
    assert_holds(wb.open("m.hk", at=2), part)
    assert "removes 1 tensor" in run("append m.hk alien.gguf --delta").err


def test_opaque_records_go_in_and_come_out(run, ask):
    Path("in").write_bytes(b"\0\xff\n")
    run("append m.hk in --record code_eval --name run --target suite")
    data = ask("show m.hk run --output out")
    assert (data["foreign"], data["target"]) == (True, "suite")
    assert Path("out").read_bytes() == b"\0\xff\n"
    assert "opaque bytes" in run("show m.hk 1").out
    assert "file name" in ask("show m.hk 1 --output -", status=2)["error"]["message"]


def test_log_is_a_tree(run, ask, history):
    lines = run("log m.hk").out.splitlines()
    first, third, second = (line for line in lines if "lora" in line or "delta" in line)
    assert third.index("third") > first.index("first") == second.index("second")
    assert "2.5" in first
    assert [line for line in lines if "head" in line] == [third]
    data = ask("log m.hk")
    assert (data["head"], [record["parent"] for record in data["records"]]) == (3, [0, 0, 1])
    assert data["records"][1]["metrics"] == {"loss": "NaN"}


def test_show(run, ask, history):
    (operation,) = ask("show m.hk", history.find(1).id[:8])["operations"]
    assert (operation["operation"], operation["target"]) == ("low_rank", LAYER)
    assert operation["a"] == {"shape": [2, 512], "encoding": "f32"}
    assert re.search(r"low_rank +rank=2 scale=1\n", run("show m.hk 1").out)
    assert re.search(r"layer\.0\.bias +delta", run("show m.hk head").out)
    run("show m.hk 1 --output payload.safetensors")
    assert Path("payload.safetensors").read_bytes() == history.find(1).data()
    assert "not a record" in run("show m.hk base", status=1).err


def test_rollback_and_drop(run, ask, history):
    assert run("rollback m.hk 2").out == "head is generation 2 (second), was generation 3 (third)\n"
    assert "head" in run("drop m.hk 2", status=1).err
    assert ask("rollback m.hk second --discard")["discarded"] == [3]
    assert ask("drop m.hk 1 first")["dropped"] == [1]
    assert [record.generation for record in history.log()] == [2]


def test_repair(run, ask, history):
    assert not ask("repair m.hk")["repaired"]
    os.truncate("m.hk", os.path.getsize("m.hk") - 20)
    assert run("log m.hk").err.count("warning: ") == 1
    assert len(ask("log m.hk")["warnings"]) == 1
    data = ask("repair m.hk")
    assert data["repaired"]
    assert os.path.getsize(data["saved"][0]) > 0
    assert run("log m.hk").err == ""
