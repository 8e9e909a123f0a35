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
    assert sum("image/png" in data for data in shown) == 4
    pages = [data["text/plain"] for data in shown if 'class="wb ' in data.get("text/html", "")]
    kinds = {"Model", "Tensor", "Stats", "Report", "Diff", "Lineage", "Record", "Verification"}
    assert {page.split()[0] for page in pages} >= kinds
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
    assert heat_map.images[0].get_array().mean() == pytest.approx(np.sqrt(2 / np.pi), rel=0.02)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "values",
    [np.float32(3), np.zeros(999), [np.nan, np.inf], [[1, np.nan]] * 300, weights(2, 3, 4)],
)
def test_odd_tensors_plot(values):
    assert drawn(wb.quantize(np.asarray(values, np.float32), "f32").plot())[1].images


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
    (errors,) = drawn(wb.diff(base, lineage.checkout()).plot())
    assert [list(line.get_ydata()) for line in errors.lines] == [pytest.approx([0, 2, 4])] * 2
    assert len(drawn(wb.diff(base, {name: base[name][:] * 2 for name in base}).plot())) == 2
    assert drawn(wb.diff(base, base).plot())[0].texts[0].get_text() == "no values differ"
    drawn(base[f"blk.0.{FORMULA}"].plot())
