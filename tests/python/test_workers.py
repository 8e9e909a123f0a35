"""Pickles, executors and progress."""

import multiprocessing
import os
import pickle
import pty
import subprocess
import sys
import termios
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import suppress

import numpy as np
import pytest

import weightbox as wb
from models import every_format, small_model, weights


@pytest.fixture
def path(tmp_path):
    wb.save(tmp_path / "m.hk", small_model())
    return tmp_path / "m.hk"


@pytest.fixture(scope="module", params=["threads", "processes"])
def executor(request):
    spawn = multiprocessing.get_context("spawn")
    is_threads = request.param == "threads"
    with ThreadPoolExecutor(2) if is_threads else ProcessPoolExecutor(1, spawn) as pool:
        yield pool


@every_format
def test_the_tensors_of_one_model_open_it_once(tmp_path, format, monkeypatch):
    wb.save(tmp_path / f"m.{format}", small_model())
    pickles = [pickle.dumps(tensor) for tensor in wb.open(tmp_path / f"m.{format}").values()]
    opened, model_open = [], wb._core.model_open
    monkeypatch.setattr(wb._core, "model_open", lambda *a: opened.append(a) or model_open(*a))
    assert sorted(pickle.loads(data).name for data in pickles) == sorted(small_model())
    assert len(opened) == 1


@pytest.mark.parametrize("entry", ["", "model.safetensors.index.json", "first shard"])
def test_a_shard_overwritten_in_place_is_noticed(tmp_path, entry):
    wb.save(tmp_path / "m", small_model(), max_shard_size=7000)
    first, *_, last = sorted((tmp_path / "m").glob("*.safetensors"))
    data = pickle.dumps(wb.open(first if entry == "first shard" else tmp_path / "m" / entry))
    assert len(pickle.loads(data)) == 4
    later = last.stat().st_mtime + 1
    last.write_bytes(last.read_bytes()[:-1] + b"\x01")
    os.utime(last, (later, later))
    with pytest.raises(wb.Error, match="replaced"):
        pickle.loads(data)


@pytest.mark.parametrize("name", ["m.hk", "m.gguf"])
def test_a_pickle_notices_new_metadata(tmp_path, name):
    wb.save(tmp_path / name, small_model(), {"general.name": "old"})
    data = pickle.dumps(wb.open(tmp_path / name))
    assert pickle.loads(data).metadata["general.name"] == "old"
    wb.set_metadata(tmp_path / name, {"general.name": "new"})
    with pytest.raises(wb.Error, match="replaced"):
        pickle.loads(data)


def test_a_pickle_notices_other_shards_but_not_an_append(path):
    path = path.with_name("set.hk")
    wb.save(path, small_model(), max_shard_size=13000)
    data = pickle.dumps(wb.open(path))
    wb.Lineage(path).append_record("code_eval", b"x")
    assert len(pickle.loads(data)) == 4
    wb.convert(path, path, max_shard_size=6200)
    with pytest.raises(wb.Error, match="replaced"):
        pickle.loads(data)


@pytest.mark.parametrize("name", ["config.json", "additional_chat_templates/tools.jinja"])
def test_a_pickle_notices_a_side_file_edited_in_place(tmp_path, name):
    wb.save(tmp_path, small_model(), files={name: b"{}"})
    data = pickle.dumps(wb.open(tmp_path))
    assert pickle.loads(data).files[name] == b"{}"
    (tmp_path / name).write_bytes(b"{ }")
    with pytest.raises(wb.Error, match="replaced"):
        pickle.loads(data)


def test_a_checkout_pickles_small_and_keeps_its_generation(path):
    lineage, name = wb.Lineage(path), "layer.0.bias"
    first = [wb.operations.Delta(name, weights(6, seed=7))]
    lineage.append(first, "delta_patch", details={"keys": ["key"] * 5000}, compress=False)
    data = pickle.dumps(lineage.checkout()[name])
    assert len(data) < 1000
    assert np.array_equal(pickle.loads(data), weights(6, seed=7))
    lineage.append_delta({name: weights(6, seed=8)}, compress=False)
    assert np.array_equal(pickle.loads(data), weights(6, seed=7))
    lineage.rollback("base", discard=True)
    lineage.append_delta({name: weights(6, seed=9)}, compress=False)
    with pytest.raises(wb.LineageError):
        pickle.loads(data)


def test_an_executor_gives_the_local_results(path, executor):
    model = wb.open(path)
    shared = model.stats(16, executor=executor)
    assert list(shared.items()) == [(name, model[name].stats(16)) for name in model]
    other = {name: array * 2 for name, array in small_model().items()}
    del other["odd.weight"]
    other["new"] = weights(2)
    rows = [list(map(repr, wb.diff(path, other, executor=e).values())) for e in (executor, None)]
    assert rows[0] == rows[1]
    assert len(rows[0]) == 5


def test_a_replaced_file_does_not_break_the_pool(path):
    model = wb.open(path)
    wb.save(path, {"other": weights(2)})
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        with pytest.raises(wb.Error, match="replaced"):
            model.stats(executor=pool)
        assert list(wb.open(path).stats(executor=pool)) == ["other"]


def test_a_failure_cancels_the_work_that_is_left(path):
    futures = []

    class FailsFirst:
        def submit(self, task):
            futures.append(Future())
            if len(futures) == 1:
                futures[0].set_exception(OSError("lost a worker"))
            return futures[-1]

    with pytest.raises(OSError, match="lost a worker"):
        wb.open(path).stats(executor=FailsFirst())
    assert {future.cancelled() for future in futures[1:]} == {True}
    with pytest.raises(TypeError, match="submit"):
        wb.open(path).stats(executor=4)


@pytest.mark.parametrize("is_shared", [False, True])
@pytest.mark.parametrize("job", [wb.Model.stats, lambda m, **how: wb.diff(m, m, **how)])
def test_progress_counts_the_whole_model(path, job, is_shared):
    model, calls = wb.open(path), []
    with ThreadPoolExecutor(1) as pool:
        job(model, progress=lambda *call: calls.append(call), executor=pool if is_shared else None)
    total = sum(tensor.nbytes for tensor in model.values())
    assert calls == sorted(calls)
    assert {call[1] for call in calls} == {total}
    assert calls[0][0] < calls[-1][0] == total


def written_to_stderr(code, is_terminal):
    reader, writer = pty.openpty() if is_terminal else os.pipe()
    if is_terminal:
        termios.tcsetwinsize(writer, (24, 80))
    subprocess.run([sys.executable, "-c", code], stderr=writer, check=True)
    os.close(writer)
    output = b""
    with open(reader, "rb", 0) as stream, suppress(OSError):  # a terminal ends with EIO
        while chunk := stream.read(4096):
            output += chunk
    return output


@pytest.mark.parametrize(
    ("is_terminal", "progress", "is_shown"),
    [(True, None, True), (False, None, False), (True, False, False), (False, True, True)],
)
def test_a_bar_shows_in_a_terminal_and_not_in_a_pipe(path, is_terminal, progress, is_shown):
    code = f"""
import weightbox as wb
wb._running._QUIET_SECONDS = 0
wb.open({str(path)!r}).stats(progress={progress})
"""
    output = written_to_stderr(code, is_terminal)
    assert (b"stats:" in output and b"%|" in output) if is_shown else output == b""
