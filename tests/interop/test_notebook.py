"""The tour, and what notebooks use: IPython, pandas, matplotlib and the Hub."""

import io
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import matplotlib
import nbformat
import numpy as np
import pytest
from matplotlib import pyplot
from nbclient import NotebookClient

import weightbox as wb

ROOT = Path(__file__).parents[2]
FORMULA = r"_$\not_a_symbol$"
matplotlib.use("agg")


def weights(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def executed(notebook, folder, client=NotebookClient):
    client(notebook, timeout=600, resources={"metadata": {"path": folder}}).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def drawn(figure):
    figure.savefig(io.BytesIO())
    pyplot.close(figure)
    return figure.axes


@pytest.fixture
def lineage(tmp_path):
    tensors = {f"blk.{n}.{role}": weights(8, 32) for n in range(3) for role in ("w", FORMULA)}
    wb.save(tmp_path / "m.hk", tensors | {"output": weights(8, 32)})
    lineage = wb.Lineage(tmp_path / "m.hk")
    for step in (1, 2):
        changed = {name: tensors[name] + step * int(name[4]) for name in tensors}
        lineage.append_delta(changed, metrics={"loss": 1 / step, "name": 7, FORMULA: step})
    return lineage


def test_the_tour(tmp_path):
    notebook = nbformat.read(ROOT / "examples/tour.ipynb", 4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    outputs = [output for cell in executed(notebook, tmp_path) for output in cell]
    shown = [output.data for output in outputs if "data" in output]
    assert sum("image/png" in data for data in shown) == 7
    pages = [data["text/plain"] for data in shown if 'class="wb ' in data.get("text/html", "")]
    kinds = {"Model", "Tensor", "Stats", "Report", "Diff", "Lineage", "Record", "Outliers"}
    assert {page.split()[0] for page in pages} >= kinds
    assert any("is a file that remembers" in output.get("text", "") for output in outputs)
    assert pages[-1].startswith("Verification passed")
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]


def test_a_kernel_completes_names_and_shows_progress(tmp_path):
    wb.save(tmp_path / "m.hk", {"transformer.h.0.ln_1.weight": weights(8)})
    cells = ["import weightbox as wb; model = wb.open('m.hk')"]
    cells.append("""
from IPython.core.completer import provisionalcompleter
line = 'model["transformer.h.0.ln_1.'
with provisionalcompleter():
    print([each.text for each in get_ipython().Completer.completions(line, len(line))])
""")
    cells.append("""
wb._running._QUIET_SECONDS = 0
with wb._running.watched("working") as (_, report):
    report(1, 4)
""")
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    updates = []

    class Client(NotebookClient):
        def process_message(self, message, *place):
            if message["msg_type"] == "update_display_data":
                updates.append(message["content"]["data"]["text/plain"])
            return super().process_message(message, *place)

    *_, completions, (bar,) = executed(notebook, tmp_path, Client)
    assert "ln_1.weight" in completions[0].text
    assert any(update.startswith("working:  25%") for update in updates)
    assert bar.data["text/plain"] == ""


def test_a_kernel_shows_the_hubs_bars_only_while_there_is_something_to_fetch(tmp_path):
    opening = (
        'import weightbox as wb; model = wb.open("hf://sentence-transformers/all-MiniLM-L6-v2")'
    )
    cells = [f"%env HF_HUB_CACHE={tmp_path}", opening, opening]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    _, fetching, cached = executed(notebook, tmp_path)
    assert fetching and not cached


def test_the_hub_is_quiet_in_a_pipe_and_its_cache_works_offline(tmp_path):
    code = """
import weightbox as wb
model = wb.open("hf://sentence-transformers/all-MiniLM-L6-v2@main")
print(model["embeddings.word_embeddings.weight"].shape, "config.json" in model.files)
"""
    for offline in "01":
        environment = os.environ | {"HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": offline}
        run = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True)
        assert run.stdout == b"(30522, 384) True\n", run.stderr
        assert b"%|" not in run.stderr
    fetched = [path.name for path in tmp_path.glob("*/snapshots/*/*")]
    assert "model.safetensors" in fetched and "README.md" not in fetched


def test_every_table_is_a_data_frame(lineage, tmp_path):
    base, name = lineage.checkout("base"), "blk.2.w"
    assert base.to_pandas().loc[name].tolist() == ["blk.2", (8, 32), "f32", 256, 1024, 32]
    assert base.stats().to_pandas().loc[name, "max"] == weights(8, 32).max()
    errors = wb.diff(base, lineage.checkout()).to_pandas().groupby("layer")["rmse"].max()
    assert errors.to_dict() == pytest.approx({"": 0, "blk.0": 0, "blk.1": 2, "blk.2": 4})
    report = wb.convert(base, tmp_path / "m.gguf", "q8_0", names="keep", dry_run=True).to_pandas()
    assert report.loc[name, ["encoding", "nbytes"]].tolist() == ["q8_0", 272]
    history = lineage.to_pandas()
    assert history.loc[2, ["parent", "loss", "metrics.name", "head"]].tolist() == [1, 0.5, 7, True]


def test_empty_tables_keep_their_columns(tmp_path):
    report = wb.save(tmp_path / "m.hk", {})
    model = wb.open(tmp_path / "m.hk")
    for thing in (report, model, model.stats(), wb.diff({}, {}), wb.Lineage(model.path)):
        frame = thing.to_pandas()
        assert len(frame) == 0 < len(frame.columns)


def test_a_large_tensor_plots_in_bounded_memory():
    blocks = np.tile(wb.quantize(weights(64, 4096), "q4_0").raw, 128)
    tensor = wb.Tensor.from_bytes(blocks, "q4_0", (8192, 4096))  # 134 MB as float32
    drawn(wb.quantize(weights(2, 2), "f32").plot())  # loads the fonts
    tracemalloc.start()
    figure = tensor.plot()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 30e6
    histogram, heat_map, _ = drawn(figure)
    assert histogram.patches[0].get_data().values.sum() == tensor.size
    assert heat_map.images[0].get_array().max() == abs(tensor[:64]).max()


@pytest.mark.parametrize(
    ("shape", "index", "xlabel"),
    [
        ((3000, 700), (2999, 333), "column"),
        ((9, 9), (0, 8), "column"),
        ((100_000,), (54_321,), "index"),
        ((1, 1, 50), (0, 0, 7), "index"),
        ((16, 3, 7, 7), (5, 2, 0, 6), "3 kernels each"),
        ((8, 8, 3), (5, 2, 0), "input channel"),
        ((256, 128, 3, 3), (200, 100, 1, 2), "input channel"),
        ((6, 200, 96), (4, 199, 0), "6 matrices of 200 \N{MULTIPLICATION SIGN} 96"),
    ],
)
def test_one_extreme_weight_is_drawn_where_its_label_points(shape, index, xlabel):
    values = weights(*shape)
    values[index] = -50
    axes = drawn(wb.quantize(values, "f32").plot())[1]
    (label,) = axes.texts
    assert label.get_text().startswith(f"{list(index)} = -50, ")
    assert axes.get_xlabel() == xlabel
    if xlabel == "index":
        assert label.xy == (index[-1], -50) and axes.lines[0].get_ydata().min() == -50
        return
    image, (_, right, bottom, _) = axes.images[0].get_array(), axes.images[0].get_extent()
    row, column = label.xy[1] / bottom * image.shape[0], label.xy[0] / right * image.shape[1]
    assert abs(image[int(row), int(column)]) == 50
    pixels = axes.get_window_extent()
    assert pixels.height >= image.shape[0] and pixels.width >= image.shape[1]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [np.float32(3), np.zeros(999), [np.nan, np.inf], [[1, np.nan]] * 300, weights(2, 3, 4)],
)
def test_odd_tensors_plot(values):
    tensor = wb.quantize(np.asarray(values, np.float32), "f32")
    assert drawn(tensor.plot())[1].has_data()
    drawn(tensor.outliers().plot())
    if tensor.ndim:
        assert drawn(tensor.profile(0).plot())[0].has_data()


def test_histories_and_differences_plot(lineage):
    assert len(drawn(lineage.plot())) == 3
    (loss,) = drawn(lineage.plot("loss"))
    assert {tuple(point) for line in loss.lines for point in line.get_xydata()} == {
        (1, 1),
        (2, 0.5),
    }
    with pytest.raises(ValueError, match=r"'los'.*'loss'"):
        lineage.plot("los")
    base = lineage.checkout("base")
    errors, _ = drawn(wb.diff(base, lineage.checkout()).plot("rmse"))
    image = errors.images[0]
    assert np.allclose(image.get_array() * image.get_alpha(), [[0, 2, 4]] * 2)
    assert [label.get_text() for label in errors.get_yticklabels()] == ["w", r"_\$\not_a_symbol\$"]
    assert errors.figure.get_suptitle() == "m.hk at its base → m.hk at generation 2"
    doubled = drawn(wb.diff(base, {name: base[name][:] * 2 for name in base}).plot())
    assert np.allclose(doubled[0].images[0].get_array(), 1)
    assert [text.get_text() for text in doubled[1].texts] == ["1"]
    assert drawn(wb.diff(base, base).plot())[0].texts[0].get_text() == "no values differ"
    with pytest.raises(ValueError, match=r"'error'.*relative_error"):
        wb.diff(base, base).plot("error")
    drawn(base[f"blk.0.{FORMULA}"].plot())


def test_each_run_is_a_line_over_its_steps(lineage):
    for step in (10, 20):
        for run, loss in (("warm", 1), ("cold", 2)):
            metrics = {"step": step, "eval": loss}
            lineage.append_delta({"output": weights(8, 32) + step}, run=run, metrics=metrics)
    (axes,) = drawn(lineage.plot("eval"))
    solid = [line.get_xydata().tolist() for line in axes.lines if line.get_linestyle() == "-"]
    assert solid == [[[10, 1], [20, 1]], [[10, 2], [20, 2]]]
    assert axes.get_xlabel() == "step"
    assert [text.get_text() for text in axes.figure.legends[0].texts] == ["warm", "cold"]


def test_a_module_keeps_its_colour_and_its_experts_give_their_worst():
    def lines(*patterns):
        before = {each.format(n): np.ones(2) for each in patterns for n in range(2)}
        after = {name: values * (2 + place) for place, (name, values) in enumerate(before.items())}
        (axes,) = drawn(wb.diff(before, after).plot(lines=True))
        labels = [text.get_text() for text in axes.get_legend().texts]
        return dict(zip(labels, axes.lines, strict=True))

    hf = lines(*(f"model.layers.{{}}.self_attn.{each}_proj.weight" for each in "vq"))
    gguf = lines("blk.{}.attn_v.weight", "blk.{}.ffn_up.weight")
    assert list(hf) == ["q_proj", "v_proj"]
    assert hf["q_proj"].get_color() != hf["v_proj"].get_color() == gguf["attn_v"].get_color()
    (experts,) = lines("layers.{}.experts.0.w1.weight", "layers.{}.experts.1.w1.weight").values()
    assert list(experts.get_ydata()) == [3, 4]


@pytest.mark.filterwarnings("error")
def test_a_models_stats_and_a_spectrum_plot(tmp_path):
    tensors = {f"blk.{n}.w": weights(8, 8) * (n + 1) for n in range(3)}
    tensors |= {"blk.0.one": np.ones(4), "blk.2.nan": np.float32([1, np.nan]), "out": weights(4)}
    wb.save(tmp_path / "m.hk", tensors)
    model = wb.open(tmp_path / "m.hk")
    stats = model.stats()
    image = drawn(stats.plot())[0].images[0].get_array()
    assert image[0].tolist() == [stats[f"blk.{n}.w"].std for n in range(3)]
    assert image.mask.sum() == 1
    drawn(stats.plot("min", "mean", "zeros", lines=True))
    drawn(model.select("none").stats().plot())
    values, energy = drawn(model["blk.0.w"].spectrum().plot())
    expected = np.linalg.svd(weights(8, 8), compute_uv=False)
    assert values.lines[0].get_ydata() == pytest.approx(expected, rel=1e-3)
    assert energy.lines[0].get_ydata()[-1] == pytest.approx(1)
    assert model.outliers(2).to_pandas()["index"].iloc[0] == (1,)
    assert model["blk.0.w"].profile(1).to_pandas().shape == (8, 3)
