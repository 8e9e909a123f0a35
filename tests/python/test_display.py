"""How objects show, as HTML and as plain text."""

import pickle
import sys
from html.parser import HTMLParser

import numpy as np
import pytest

import weightbox as wb
from models import small_model, weights
from p64_builder import P64
from weightbox.display import heat
from weightbox.display.text import human_bytes, printable
from weightbox.operations import LowRank, Remove

HOSTILE = '<img src=x onerror="alert(1)">\x1b[2J\x9b\u202e[bold]$x$&amp;\n'
AS_TEXT = r'<img src=x onerror="alert(1)">\x1b[2J\x9b\u202e[bold]$x$&amp;\n'
OUR_TAGS = "style div span b table thead tbody tr th td details summary svg path"


class Document(HTMLParser):
    """What a browser would make of an object."""

    def __init__(self, thing):
        super().__init__()
        self.source, self.text, self.rows, self.folded_rows = thing._repr_html_(), "", [], []
        self._open = []
        self.feed(self.source)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        assert tag in OUR_TAGS.split()
        self._open.append(tag)
        rows = self.folded_rows if "details" in self._open else self.rows
        if tag == "tr":
            self._row = []
            rows.append(self._row)
        elif tag in ("td", "th"):
            self._row.append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        if "style" not in self._open:
            self.text += data
        if "tr" in self._open:
            self._row[-1] += data


def saved(path, *arguments, **options):
    wb.save(path, *arguments, **options)
    return wb.open(path)


def lora(seed=0):
    return {"embed.weight": (weights(2, 256, seed=seed), weights(12, 2))}


@pytest.fixture
def lineage(tmp_path):
    wb.save(tmp_path / "m.hk", small_model())
    return wb.Lineage(tmp_path / "m.hk")


def test_text_for_people():
    assert printable(HOSTILE) == AS_TEXT
    assert printable("naïve 重み \udcff\ud800") == r"naïve 重み \xff\ud800"
    sizes = [human_bytes(n) for n in (0, 999, 1000, 99_960, 999_999, 1_500_000_000)]
    assert sizes == ["0 B", "999 B", "1.00 kB", "100 kB", "1.00 MB", "1.50 GB"]


def test_a_model_lists_its_tensors_by_layer(tmp_path):
    tensors = {
        "blk.10.w": wb.quantize(weights(4, 256), "q4_k"),
        "blk.2.w": weights(4, 256),
        "blk.2.b": weights(),
        "nothing": weights(0, 3),
    }
    model = saved(tmp_path / "m.hk", tensors, {"general.architecture": "toy", "v": ["a"] * 5000})
    page = Document(model)
    assert [
        [cell.replace("\N{MULTIPLICATION SIGN}", "x") for cell in row] for row in page.rows
    ] == [
        ["Tensor", "Count", "Shape", "Encoding", "Bits/weight", "Size"],
        ["blk.2", "2", "", "f32", "32", "4.10 kB"],
        ["blk.2.w", "", "4 x 256", "f32", "32", "4.10 kB"],
        ["blk.2.b", "", "scalar", "f32", "32", "4 B"],
        ["blk.10.w", "", "4 x 256", "q4_k", "4.5", "576 B"],
        ["nothing", "", "0 x 3", "f32", "", "0 B"],
    ]
    assert ["general.architecture", "string", "toy"] in page.folded_rows
    assert [row[:2] for row in page.folded_rows if row[0] == "v"] == [["v", "array[string]"]]
    assert "architecture: toy" in str(model)
    assert ["blk.10.w", "q4_k", "4.5", "576", "B"] in [
        [words[0], *words[-4:]] for words in map(str.split, str(model).splitlines()) if words
    ]
    assert model._repr_mimebundle_()["text/plain"] == str(model)


def test_layers_that_are_alike_share_a_row(tmp_path):
    tensors = {
        f"blk.{layer}.{role}": weights(2, 32).astype("f2" if (role, layer) == ("v", 7) else "f4")
        for layer in range(20)
        for role in "kv"
    }
    page = Document(saved(tmp_path / "m.gguf", tensors))
    assert [(row[0], row[1], row[3]) for row in page.rows[1:]] == [
        ("blk.{0-19}", "40", "mixed"),
        ("blk.{0-19}.k", "20", "f32"),
        ("blk.{0-6,8-19}.v", "19", "f32"),
        ("blk.7.v", "", "f16"),
    ]
    assert set(tensors) <= {row[0] for row in page.folded_rows}


@pytest.mark.parametrize("pattern", ["layers.{}.experts.{}.w", "unlike_{}_{}"])
def test_fifty_thousand_tensors_make_a_short_page_that_says_what_is_left_out(tmp_path, pattern):
    value = weights(1)
    names = [pattern.format(*divmod(index, 500)) for index in range(50_000)]
    model = saved(tmp_path / "m.safetensors", dict.fromkeys(names, value))
    page, text = Document(model), str(model)
    assert len(page.source) < 120_000
    assert len(text.splitlines()) < 70
    assert "rows left out" in page.text
    assert ("layers.{0-99}.experts.{0-499}.w" if "." in pattern else "49,940 rows left") in text


def test_showing_reads_no_weights(tmp_path, monkeypatch):
    path = tmp_path / "m.p64"
    wb.save(path, small_model())
    file = P64.read(path)
    file.data[file.entry("embed.weight").offset] ^= 1
    model = wb.open(file.save(path, seal=False))
    with pytest.raises(wb.ChecksumError):
        model["odd.weight"].numpy()
    for name in ("model_fingerprint", "model_identity"):
        monkeypatch.delattr(wb._core, name)
    for thing in (model, model.select("embed.*"), model["embed.weight"]):
        assert "embed.weight" in Document(thing).text
        assert "embed.weight" in str(thing)
    assert model["embed.weight"][0:0, 0:0].dtype == np.float32


def test_hostile_names_are_shown_as_text(tmp_path):
    path = tmp_path / f"{HOSTILE}.hk"
    report = wb.save(path, {HOSTILE: np.full((2, 2), np.nan, "f4")}, {HOSTILE: HOSTILE})
    model, lineage = wb.open(path), wb.Lineage(path)
    record = lineage.append_delta({HOSTILE: weights(2, 2)}, name=HOSTILE, metrics={HOSTILE: 1})
    things = [model, model[HOSTILE], model.stats(), report, lineage, record, lineage.checkout()]
    things += [model.metadata, model.outliers(), model[HOSTILE].profile(0)]
    things += [wb.diff(model, {}), wb.Verification([HOSTILE], [HOSTILE])]
    for thing in things:
        for text in (Document(thing).text, str(thing)):
            assert AS_TEXT in text, type(thing)
            assert text.replace("\n", "").isprintable()
        assert "mathjax_ignore" in thing._repr_html_()
        assert repr(thing).isprintable()


def test_bytes_that_are_not_utf8_can_be_sent_to_a_notebook(tmp_path):
    model = saved(tmp_path / "m.gguf", small_model(), {"token": "a\udcffb"})
    assert rb"a\xffb" in model._repr_html_().encode()


def test_closed_and_empty_things_show(tmp_path):
    model = saved(tmp_path / "m.hk", {})
    for thing in (model, model.stats(), wb.diff({}, {}), wb.quantize(weights(0), "f16").stats()):
        assert str(thing).split()[0] in Document(thing).text
    model.close()
    assert "closed" in Document(model).text
    assert model._ipython_key_completions_() == []
    for use in (model.stats, model.to_pandas, lambda: wb.diff(model, {}), model.__dask_tokenize__):
        with pytest.raises(ValueError, match="closed"):
            use()


def test_a_history_is_a_tree(lineage):
    lineage.append_lora(lora(1), name="a", metrics={"loss": 2.5})
    lineage.append_lora(lora(2), name="b")
    lineage.append_lora(lora(3), name="c", on="a")
    lineage.append_record("code_eval", b"x", name="d")
    lineage.rollback("b")
    lines = str(lineage).splitlines()[-5:]
    tree = ["0 · base", "├─ 1 · a", "│  └─ 3 · c", "├─ 2 · b", "└─ 4 · d"]
    assert [line[:12].rstrip() for line in lines] == tree
    assert ["head" in line for line in lines] == [False, False, False, True, False]
    assert "2.5" in Document(lineage).rows[2]
    assert "generation: 2 · b" in str(lineage.checkout())


def test_a_long_chain_stays_on_the_page(lineage):
    for step in range(20):
        lineage.append_delta({"layer.0.bias": weights(6, seed=step)}, compress=False)
    assert Document(lineage).rows[-1][:3] == ["      …└20", "head", "19"]


def test_a_history_that_is_torn_or_gone_says_so(lineage, tmp_path):
    lineage.append_lora(lora())
    with (tmp_path / "m.hk").open("ab") as file:
        file.write(b"torn")
    assert "Warning:" in str(lineage)
    (tmp_path / "m.hk").unlink()
    assert "Unreadable:" in str(lineage)


def test_a_diff_lists_the_worst_first():
    ones = np.ones(4, np.float32)
    before = {"a": ones, "b": 100 * ones, "c": ones, "d": ones}
    diff = wb.diff(before, {"a": ones, "b": 110 * ones, "c": ones + 2})
    assert [row[:4] for row in Document(diff).rows[1:]] == [
        ["d", "removed", "", ""],
        ["c", "changed", "2", "2"],
        ["b", "changed", "0.1", "10"],
    ]
    assert diff._ipython_key_completions_() == list("abcd")


def test_a_report_and_a_verification(tmp_path):
    report = wb.save(tmp_path / "m.gguf", small_model(), encoding="q8_0", dry_run=True)
    assert ["f32 → q8_0", "1", "12.3 kB", "3.26 kB"] in Document(report).rows
    assert "dry run" in str(report)
    assert report.fallbacks[0] in str(report)
    assert str(wb.Verification([], [])) == "Verification passed"
    assert str(wb.Verification(["bad"], [])) == "Verification failed: 1 problem\nProblem: bad"


def test_one_remark_on_many_layers_is_made_once():
    problems = [f"tensor 'blk.{layer}.w' is bad" for layer in (0, 1, 2, 10)]
    problems += [f"it's problem {number}" for number in range(20)]
    lines = str(wb.Verification(problems, [])).splitlines()
    assert lines[1:3] == ["Problem: tensor 'blk.{0-2,10}.w' is bad", "Problem: it's problem 0"]
    assert lines[-1] == "Problem: … and 9 more"


def test_stats_skip_what_cannot_be_decoded_and_say_so(tmp_path):
    model = saved(tmp_path / "m.safetensors", small_model() | {"z": np.ones(2, np.complex64)})
    with pytest.warns(wb.LossWarning, match=r"1 of 5 tensors.*'z'.*real numbers"):
        stats = model.stats(bins=8)
    assert stats == {name: model[name].stats(8) for name in small_model()}
    assert list(stats.skipped) == ["z"]
    assert stats.skipped["z"] in Document(stats).text
    assert "z" not in stats
    with pytest.raises(KeyError, match="real numbers"):
        stats["z"]


@pytest.mark.parametrize("shape", [(700, 1000), (3, 5000), (300, 400, 3), (2000, 2, 32)])
def test_a_heat_map_keeps_the_largest_of_each_block(monkeypatch, shape):
    monkeypatch.setattr(heat, "_AT_ONCE", 3001)
    values = weights(*shape)
    tensor = wb.quantize(values, "f32")
    layout = heat.Layout.of(tensor)
    expected = np.abs(values.reshape(layout.height, layout.width))
    for step in layout.block:
        parts = [expected[at : at + step].max(0) for at in range(0, len(expected), step)]
        expected = np.array(parts).T
    assert max(expected.shape) <= heat.SIDE
    np.testing.assert_array_equal(heat.image(tensor, layout), expected)


def test_tensors_are_listed_as_a_token_meets_them(tmp_path):
    modules = ["input_layernorm", "self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj"]
    inner = [f"model.layers.{layer}.{module}" for layer in (2, 10) for module in modules]
    names = [f"{name}.weight" for name in ("model.embed_tokens", *inner, "model.norm", "lm_head")]
    model = saved(tmp_path / "m.hk", {name: weights(2) for name in sorted(names)})
    for thing in (model, model.stats()):
        assert [row[0] for row in Document(thing).rows if row[0] in names] == names


def test_a_name_on_a_card_selects_the_tensors_of_its_row(tmp_path):
    wide = {0, 1, 2, 5, 8, 11, 14, 17, 20, 21}
    tensors = {f"blk.{n}.v": weights(2).astype("f4" if n in wide else "f2") for n in range(30)}
    model = saved(tmp_path / "m.gguf", tensors)
    rows = {row[3]: row[0] for row in Document(model).rows}
    assert rows["f32"] == "blk.{0-2,5,8,11,14,17,20-21}.v"
    assert set(model.select(rows["f32"])) == {f"blk.{n}.v" for n in wide}
    assert list(model.select(rows["f16"], rows["f32"], "blk.0.v")) == list(model)


@pytest.mark.parametrize(
    ("glob", "expected"),
    [
        ("*{1-2}.w", ["a.1.w", "a.02.w"]),
        ("a.{3,10-12}*", ["a.12.w"]),
        ("a.{1}.w", ["a.1.w", "a.{1}.w"]),
        ("{7}", ["7"]),
        *((glob, []) for glob in ("a.{2-1}.w", "a.{1-}.w", "a.{1,}.w", "a.{1.w", "a.1{2}.w", "{")),
    ],
)
def test_braces_match_whole_numbers(glob, expected):
    names = ["a.1.w", "a.02.w", "a.12.w", "a.{1}.w", "7", f"a.{2**64 + 1}.w"]
    assert list(wb.writing.assemble(dict.fromkeys(names, weights(1))).select(glob)) == expected


def test_metadata_is_a_table(tmp_path):
    model = saved(tmp_path / "m.gguf", {}, {"name": "toy", "size": np.uint32(7)})
    assert Document(model.metadata).rows[-2:] == [["name", "string", "toy"], ["size", "u32", "7"]]
    assert str(model.header).startswith("Header with")


def test_a_base_says_that_it_has_a_history(lineage):
    assert "History" not in str(wb.open(lineage.path))
    lineage.append_lora(lora())
    assert 'wb.open(path, at="head")' in str(wb.open(lineage.path))
    for model in (lineage.checkout(), lineage.checkout().rename({"embed.weight": "e"})):
        assert "History" not in str(model)


def test_a_bfloat16_tensor_warns_of_numpys_sums():
    tensor = wb.quantize(weights(1000, 1000), "bf16")
    assert abs(np.std(tensor) - 1) > 0.5
    assert ".stats(), or .dequantize()" in str(tensor)
    assert [tensor.stats().std, np.std(tensor.dequantize())] == pytest.approx([1, 1], abs=0.01)
    assert "NumPy" not in str(wb.quantize(weights(2), "f16"))


def test_a_record_shows_ranks_and_norms(tmp_path):
    wb.save(tmp_path / "m.hk", {f"blk.{n}.w": weights(6, 8) for n in range(3)})
    lineage = wb.Lineage(tmp_path / "m.hk")
    a, b = weights(2, 8), weights(6, 2)
    updates = [LowRank(f"blk.{n}.w", a, b, scale=n + 1) for n in range(2)]
    record = lineage.append([*updates, Remove("blk.2.w")], run="warm")
    norm, page = np.linalg.norm(b @ a), Document(record)
    assert page.rows[1][:4] == ["blk.{0-1}.w", "2", "1 to 2", f"{norm:.3g} to {2 * norm:.3g}"]
    assert "'blk.2.w': removed" in page.text
    assert "run: warm" in str(record)
    assert "warm" in Document(lineage).rows[2]
    lineage.rollback("base", discard=True)
    assert "Unreadable:" in str(record)


def test_a_record_shows_what_it_was_combined_from(lineage):
    lineage.append_lora(lora(1), name="math", run="warm", metrics={"step": 123456})
    lineage.append_lora(lora(2), on="base")
    lines = str(lineage.combine([1, 2], weights=[0.75, 0.25])).splitlines()
    method, first, second = (line for line in lines if line.startswith("Combined: "))
    assert "by linear" in method
    assert first.endswith("0.75 \N{MULTIPLICATION SIGN} 1 · warm/math")
    assert second.endswith("0.25 \N{MULTIPLICATION SIGN} 2")
    assert "step: 123456" in str(lineage.log()[0])


@pytest.mark.parametrize("how", [7, {"sources": [{}]}, {"method": 1, "sources": "ab"}])
def test_a_record_with_details_of_its_own_shows(lineage, how):
    record = lineage.append([Remove("embed.weight")], details={"combination": how})
    assert "Combined" not in str(record)


def test_an_adapter_shows_ranks_and_norms(tmp_path):
    a, b = np.diag(np.float32([4, 3])), np.eye(2, dtype="f4")
    pair = {"base_model.model.up.lora_A.weight": a, "base_model.model.up.lora_B.weight": b}
    wb.save(tmp_path / "a.safetensors", pair)
    config = {"peft_type": "LORA", "r": 2, "lora_alpha": 4}
    adapter = wb.Adapter(tmp_path / "a.safetensors", config=config)
    assert Document(adapter).rows[1] == ["up.weight", "2", "2", "10"]
    assert Document(adapter.resize(1)).rows[1] == ["up.weight", "1", "2", "8", "64%"]


def test_what_stands_out_has_cards():
    values = np.ones((50, 8), np.float32)
    values[7, 3] = -31
    tensor = wb.quantize(values, "f32")
    assert Document(tensor.outliers(1)).rows[1][1:] == ["[7, 3]", "-31", "20.0"]
    assert Document(tensor.profile(0)).rows[1] == ["7", "11", "11", "31", "-3"]
    assert "kurtosis: 395" in str(tensor.stats())


def test_a_spectrum_is_an_array_with_a_card():
    tensor = wb.quantize(np.diag(np.float32([4, 2, 2, 1])), "f32")
    spectrum = tensor.spectrum(2)
    assert spectrum.energy == pytest.approx([16 / 25, 20 / 25])
    assert "rank for 50% 1rank for 90% over 2" in Document(spectrum).text
    assert pickle.loads(pickle.dumps(spectrum))._repr_html_() == spectrum._repr_html_()
    assert {type(spectrum[:1]), type(spectrum / 2), type(np.cumsum(spectrum))} == {np.ndarray}
    assert type(spectrum.sum()) is np.float64
    assert spectrum.copy()._repr_html_() is None


def test_a_missing_package_is_named(lineage, monkeypatch):
    model = lineage.checkout()
    uses = {
        "pandas": model.to_pandas,
        "matplotlib": model["odd.weight"].plot,
        "torch": model["odd.weight"].torch,
        "huggingface_hub": lambda: wb.open("hf://org/name"),
    }
    for name in ("weightbox.display.plots", "matplotlib.pyplot"):
        monkeypatch.delitem(sys.modules, name, raising=False)
    monkeypatch.delattr(wb.display, "plots", raising=False)
    for package, use in uses.items():
        monkeypatch.setitem(sys.modules, package, None)
        with pytest.raises(ImportError, match=f"pip install {package}"):
            use()


def test_an_empty_selection_says_how_to_match(tmp_path):
    model = saved(tmp_path / "m.hk", {"h.0.q_proj.weight": weights(2)})
    assert '"*q_proj*"' in str(model.select("q_proj"))
    assert len(model.select("*q_proj*")) == 1
    for other in (model.select("*q_proj*"), saved(tmp_path / "empty.hk", {})):
        assert "glob" not in str(other)
