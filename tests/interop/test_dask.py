"""Dask, on a real cluster of two worker processes."""

import os
import subprocess
import sys
from contextlib import contextmanager

import dask.array as da
import numpy as np
import pytest
from dask.base import tokenize
from distributed import Client, LocalCluster
from distributed.comm import tcp
from distributed.utils import nbytes

import weightbox as wb

LOOPBACK = "127.0.0.1"


def layers(count=8, seed=0):
    random = np.random.default_rng(seed)
    return {f"blk.{n}.w": random.standard_normal((1024, 1024), np.float32) for n in range(count)}


@pytest.fixture(scope="module")
def client():
    cluster = LocalCluster(
        n_workers=2,
        threads_per_worker=1,
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",
        scheduler_kwargs={"dashboard": False},
    )
    with cluster, Client(cluster, set_as_default=False) as client:
        assert len({os.getpid(), *client.run(os.getpid).values()}) == 3
        yield client


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dask")
    report = wb.save(folder / "sharded", layers(), max_shard_size="9MB")
    assert sum(path.endswith(".safetensors") for path in report.paths) == 4
    wb.save(folder / "small.gguf", layers(), encoding="q8_0")
    return wb.open(folder / "sharded"), wb.open(folder / "small.gguf")


@contextmanager
def traffic():
    """The size of each message that the scheduler or the client receives: both live here."""
    sizes, from_frames = [], tcp.from_frames

    def counting(frames, *arguments, **options):
        sizes.append(sum(map(nbytes, frames)))
        return from_frames(frames, *arguments, **options)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tcp, "from_frames", counting)
        yield sizes


def has_mapped(path):
    with open("/proc/self/maps") as maps:
        return path in maps.read()


def test_results_equal_the_local_ones_and_no_weights_pass_through_the_scheduler(client, models):
    sharded, small = models
    with traffic() as sizes:
        stats = sharded.stats(executor=client)
        diff = wb.diff(sharded, small, executor=client)
        top = client.compute(da.from_array(small["blk.3.w"], chunks=(256, -1)).max()).result()
    assert stats == sharded.stats()
    assert diff == wb.diff(sharded, small)
    assert top == small["blk.3.w"].stats().max
    assert 0 < sum(sizes) < small["blk.3.w"].nbytes / 2  # less than half of the smallest tensor
    assert all(client.run(has_mapped, sharded.path).values())


def test_weights_that_do_pass_through_the_scheduler_are_counted(client):
    arrays = layers(1)
    with traffic() as sizes:
        assert wb.diff(arrays, arrays, executor=client).equal
    assert sum(sizes) > arrays["blk.0.w"].nbytes


def test_a_checkout_on_the_cluster(client, tmp_path):
    wb.save(tmp_path / "m.hk", layers(2))
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_lora({"blk.1.w": (np.ones((1, 1024), "f4"), np.ones((1024, 1), "f4"))})
    head, base = lineage.checkout(), lineage.checkout("base")
    assert head.stats(executor=client) == head.stats() != base.stats()
    update = da.from_array(head["blk.1.w"]) - da.from_array(base["blk.1.w"])
    assert client.compute(update.mean()).result() == pytest.approx(1)


def test_a_gguf_is_lined_up_with_its_original_on_the_workers(client, tmp_path):
    original = wb.open("hf://HuggingFaceTB/SmolLM2-135M-Instruct")
    wb.convert(original, tmp_path / "m.gguf", "q8_0")
    with traffic() as sizes:
        diff = wb.diff(tmp_path / "m.gguf", original, executor=client)
    assert diff == wb.diff(tmp_path / "m.gguf", original)
    assert diff["blk.0.attn_q.weight"].cosine > 0.999
    assert sum(sizes) < 1_000_000


def test_a_replaced_file_is_an_error(client, tmp_path):
    wb.save(tmp_path / "m.gguf", layers(2))
    model = wb.open(tmp_path / "m.gguf")
    model.stats(executor=client)
    wb.save(tmp_path / "m.gguf", layers(2, seed=1))
    with pytest.raises(wb.Error, match="replaced"):
        model.stats(executor=client)


@pytest.mark.parametrize("encoding", ["f32", "bf16", "q4_k"])
def test_a_tensor_is_an_array_to_dask(encoding):
    tensor = wb.quantize(layers(1)["blk.0.w"], encoding)
    array = da.from_array(tensor, chunks=(300, 700))
    assert array.dtype == tensor.dtype
    assert np.array_equal(array.compute(), tensor.numpy())
    assert tokenize(tensor) == tokenize(wb.quantize(layers(1)["blk.0.w"], encoding))
    assert tokenize(tensor) != tokenize(wb.quantize(layers(1, seed=1)["blk.0.w"], encoding))


def test_tokens_are_the_same_in_another_process(models):
    sharded, small = models
    code = f"""
import weightbox, dask.base
model = weightbox.open({sharded.path!r})
print(dask.base.tokenize(model, model["blk.0.w"]))
"""
    theirs = subprocess.check_output([sys.executable, "-c", code], text=True).strip()
    assert theirs == tokenize(sharded, sharded["blk.0.w"])
    things = [sharded, small, small.select("*.0.*"), *sharded.values(), *small.values()]
    assert len(set(map(tokenize, things))) == len(things)


def test_making_a_graph_reads_nothing(tmp_path, monkeypatch):
    wb.save(tmp_path / "m.p64", layers(1))
    tensor, reads = wb.open(tmp_path / "m.p64")["blk.0.w"], []
    for name in ("tensor_view", "tensor_read", "tensor_read_bytes", "tensor_load"):
        monkeypatch.setattr(wb._core, name, lambda *arguments: reads.append(arguments))
    total = da.from_array(tensor, chunks=256).sum(axis=0)
    assert not reads
    monkeypatch.undo()
    np.testing.assert_allclose(total.compute(), tensor.numpy().sum(axis=0), atol=1e-3)
