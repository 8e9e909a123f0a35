"""Models read by ranges, from a stand-in for a commit on the Hub that counts what it gives."""

import errno
import multiprocessing
import pickle
import signal
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import hk_builder
import packed_checkpoints
import weightbox as wb
from histories import flip, lora, new_history
from language_models import llama
from models import assert_holds, every_format, small_model, weights
from pytorch_builder import checkpoint
from weightbox import _ranges, hub
from weightbox.cli import main

URL = "hf://org/name"
KIB, MIB = 1 << 10, 1 << 20


class Folder:
    """What `_hub_ranges.Commit` is to the Hub."""

    id = "c0ffee"

    def __init__(self, root):
        self.root, self.requests = root, []
        self.before_reply = lambda name, start: None

    def list(self, *_):
        files = [path for path in self.root.rglob("*") if path.is_file()]
        self.paths = [str(path.relative_to(self.root)) for path in files]
        self.sizes = [path.stat().st_size for path in files]
        return self

    def fetch(self, index, start, end):
        self.requests.append((self.paths[index], end - start))
        self.before_reply(self.paths[index], start)
        with open(self.root / self.paths[index], "rb") as file:
            file.seek(start)
            return file.read(end - start)

    def moved(self):
        """The bytes since the last call."""
        requests, self.requests = self.requests, []
        return sum(size for _, size in requests)


@pytest.fixture
def remote(tmp_path, monkeypatch):
    folder = Folder(tmp_path / "name")
    folder.root.mkdir()
    monkeypatch.setitem(sys.modules, "huggingface_hub", object())
    monkeypatch.setattr(hub, "Commit", folder.list)
    return folder


def by_ranges(inside="", **options):
    return wb.open(f"{URL}/{inside}", download=False, **options)


def contents(path):
    files = sorted(path.rglob("*")) if path.is_dir() else [path]
    return [(str(file.relative_to(path)), file.read_bytes()) for file in files if file.is_file()]


def assert_converts_alike(remote, inside, output, **options):
    local, streamed = (remote.root.parent / side / output for side in ("local", "streamed"))
    local.parent.mkdir(exist_ok=True)
    streamed.parent.mkdir(exist_ok=True)
    wb.convert(remote.root / inside, local, **options)
    wb.convert(f"{URL}/{inside}", streamed, download=False, **options)
    assert contents(streamed) == contents(local) != []


@every_format
def test_a_glance_reads_the_header_and_a_row_reads_the_row(remote, format):
    big = weights(1024, 1024)
    wb.save(remote.root / f"m.{format}", small_model() | {"big.weight": big})
    model, local = by_ranges(verify=False), wb.open(remote.root)
    assert model.path.startswith(f"{URL}@c0ffee")
    assert (dict(model.metadata), dict(model.header)) == (dict(local.metadata), dict(local.header))
    assert remote.moved() <= 64 * KIB
    rows = [900, 3, 500, 501, 130, 260, 700, 1023]
    assert np.array_equal(model["big.weight"][rows], big[rows])
    assert remote.moved() <= 8 * 32 * KIB
    assert_holds(model, small_model() | {"big.weight": big})


@pytest.mark.parametrize("format", ["gguf", "hk", "safetensors"])
def test_a_set_opens_by_any_shard_and_its_headers_come_at_once(remote, format):
    (remote.root / "q").mkdir()
    wb.save(remote.root / f"q/m.{format}", small_model(), max_shard_size=1000)
    shards = sorted(path.name for path in remote.root.glob("q/m-*"))
    assert len(shards) > 2
    others = threading.Barrier(len(shards) - 1, timeout=30)
    remote.before_reply = lambda name, _: Path(name).name in shards[:-1] and others.wait()
    assert_holds(by_ranges(f"q/{shards[-1]}"), small_model())
    remote.before_reply = lambda *_: None
    assert_holds(by_ranges("q"), small_model())
    (remote.root / "q" / shards[1]).unlink()
    with pytest.raises(wb.FormatError, match=r"shard 2 of \d is missing"):
        by_ranges(f"q/{shards[0]}")


def test_a_gguf_header_of_any_length_is_followed_to_its_end(remote):
    tensors = {f"tensor.{i}.with.quite.a.long.name": weights(32, seed=i) for i in range(2500)}
    metadata = {"words": [f"word {i}" for i in range(9000)], "last": 1}
    wb.save(remote.root / "m.gguf", tensors | {"big": weights(MIB)}, metadata)
    model = by_ranges()
    assert remote.moved() < 1.6 * model.header["tensor_data_offset"]
    assert dict(model.metadata) == dict(wb.open(remote.root).metadata)
    assert wb.diff(model, remote.root).equal


@every_format
def test_a_cut_or_damaged_file_gets_the_verdict_of_a_local_one(remote, format):
    def verdict(opening):
        try:
            return [(name, tensor.raw.tobytes()) for name, tensor in opening().items()]
        except wb.Error as error:
            return type(error), str(error).partition(f"m.{format}")[2]

    path = remote.root / f"m.{format}"
    wb.save(path, small_model())
    whole = path.read_bytes()
    cuts = [whole[:size] for size in (0, 3, 20, 100, 200, 400, len(whole) // 2, len(whole) - 70)]
    for data in (*cuts, *(hk_builder.flipped(whole, at) for at in range(4, 130, 3))):
        path.write_bytes(data)
        assert verdict(lambda: by_ranges(path.name)) == verdict(lambda: wb.open(path))


def test_side_files_wait_until_they_are_wanted(remote):
    llama(remote.root)
    (remote.root / "vocab.txt").write_bytes(b"word\n" * 50_000)
    (remote.root / "generation_config.json").write_text("{}", "utf-16")
    model, local = by_ranges(), wb.open(remote.root)
    assert list(model.files) == list(local.files) and model.config == local.config
    assert "250 kB" in model._repr_html_().replace("\xa0", " ") and str(model.files)
    pickle.dumps(model.select("*norm*"))
    assert {name for name, _ in remote.requests} == {"config.json", "model.safetensors"}
    assert dict(model.select("*").files) == dict(local.files)


@pytest.mark.filterwarnings("ignore::weightbox.LossWarning")
@pytest.mark.parametrize(
    ("output", "options"),
    [
        ("m.gguf", {"encoding": "q8_0", "pre_tokenizer": "gpt-2"}),
        ("m.hk", {}),
        ("m.p64", {"names": "gguf", "pre_tokenizer": "gpt-2"}),
        ("folder", {"max_shard_size": 20_000}),
    ],
)
@pytest.mark.parametrize("kind", [None, packed_checkpoints.gptq])
def test_a_streamed_conversion_gives_the_bytes_of_a_local_one(remote, output, options, kind):
    if kind:
        packed_checkpoints.packed_llama(remote.root, kind)
    else:
        llama(remote.root)
    assert_converts_alike(remote, "", output, **options)


@pytest.mark.parametrize("encoding", [None, "q8_0"])
def test_tied_tensors_stay_tied(remote, encoding):
    shared = wb.quantize(weights(8, 256), "f16")
    wb.save(remote.root / "m.hk", {"a.weight": shared, "b.weight": shared})
    assert_converts_alike(remote, "m.hk", "m.hk", encoding=encoding)


def test_a_combination_reads_the_side_files_that_it_compares(remote, tmp_path):
    llama(remote.root)
    llama(tmp_path / "near")
    wb.convert(wb.combine([by_ranges(), tmp_path / "near"]), tmp_path / "a")
    wb.convert(wb.combine([remote.root, tmp_path / "near"]), tmp_path / "b")
    assert contents(tmp_path / "a") == contents(tmp_path / "b")


def test_a_delta_takes_the_side_files_of_its_model(remote, tmp_path):
    llama(remote.root, files={"generation_config.json": {"top_k": 7}})
    wb.convert(llama(tmp_path / "base"), tmp_path / "base.hk")
    lineage = wb.Lineage(tmp_path / "base.hk")
    lineage.append_delta(by_ranges(), whole=True)
    assert dict(lineage.checkout("head").files) == dict(wb.open(remote.root).files)


def test_sparse_tensors_are_told_by_their_bytes(remote):
    values = weights(16, 16) * (np.arange(16) < 4)
    packed = {"bitmask": hk_builder.pack_bitmask(values), "bsr": hk_builder.pack_bsr(values, 2, 4)}
    tensors = {name: wb.Tensor.from_bytes(data, name, (16, 16)) for name, data in packed.items()}
    wb.save(remote.root / "m.hk", tensors)
    for name, tensor in by_ranges().items():
        assert tensor.encoding == name and np.array_equal(tensor.numpy(), values)


def test_a_history_is_checked_out_listed_and_carried(remote, capsys):
    lineage = new_history(remote.root / "m.hk")
    lineage.append_lora(lora(1), alpha=8)
    lineage.append_delta({name: t.numpy() * 2 for name, t in lineage.checkout("head").items()})
    wb.seal(remote.root / "m.hk")
    for at in (1, "head"):
        model = pickle.loads(pickle.dumps(by_ranges("m.hk", at=at)))
        assert wb.diff(model, lineage.checkout(at)).equal
    assert_converts_alike(remote, "m.hk", "copy.hk")
    assert len(wb.Lineage(remote.root.parent / "streamed/copy.hk").log()) == 2
    assert main(["inspect", f"{URL}/m.hk"]) == 0
    assert "2 records" in capsys.readouterr().out
    assert main(["diff", f"{URL}/m.hk", "--no-download", "--check"]) == 1
    assert "changed" in capsys.readouterr().out
    flip(remote.root / "m.hk", (remote.root / "m.hk").stat().st_size - 20)
    with pytest.raises(wb.Error, match="seal"):
        wb.convert(f"{URL}/m.hk", remote.root.parent / "damaged.hk", download=False)


def test_p64_trusts_no_row_of_a_damaged_file(remote):
    path = remote.root / "m.p64"
    wb.save(path, {"first": weights(4, 64), "last": weights(256, 256)})
    flip(path, path.stat().st_size - 1000)
    with pytest.raises(wb.ChecksumError, match=r"'last'.*verify=False"):
        by_ranges()["first"][0]
    assert np.array_equal(by_ranges(verify=False)["first"][0], weights(4, 64)[0])


def test_a_pytorch_file_is_refused_with_advice(remote, capsys):
    (remote.root / "pytorch_model.bin").write_bytes(checkpoint(small_model()))
    with pytest.raises(wb.UnsupportedError, match="download=True"):
        by_ranges()
    assert main(["inspect", URL]) == 1
    assert capsys.readouterr().err.rstrip().endswith("--download")


def test_the_command_line_glances_by_default_and_streams_when_asked(remote, capsys, tmp_path):
    wb.save(remote.root / "m.gguf", {"w": weights(MIB)}, {"general.name": "far"})
    assert main(["inspect", URL]) == main(["meta", URL, "general.name"]) == 0
    assert capsys.readouterr().out.endswith("far\n") and remote.moved() <= 128 * KIB
    assert main(["meta", URL, "general.name", "near"]) == 2
    assert main(["convert", URL, str(tmp_path / "m.hk"), "--no-download"]) == 0
    assert wb.diff(tmp_path / "m.hk", remote.root).equal


@pytest.mark.parametrize("threads", [1, 4])
def test_a_stream_takes_few_requests_each_byte_once_and_bounded_memory(
    remote, monkeypatch, threads
):
    monkeypatch.setattr(_ranges, "_CAPACITY", 16 * MIB)
    monkeypatch.setattr(_ranges, "_MOST_AHEAD", 4 * MIB)
    monkeypatch.setattr(_ranges, "_LARGEST_REQUEST", 2 * MIB)
    array = np.arange(8 * MIB, dtype=np.float32)
    wb.save(remote.root / "m.gguf", {"w": array})
    model = by_ranges()
    wb.convert(model, remote.root.parent / "m.hk", threads=threads)
    assert len(remote.requests) < 45 and remote.moved() == remote.sizes[0]
    held = model._origin.place.reader._cache._files[0].spans
    assert sum(span.end - span.start for span in held) <= 16 * MIB
    assert np.array_equal(wb.open(remote.root.parent / "m.hk")["w"].numpy(), array)


def test_nothing_is_read_ahead_past_a_tensor_when_the_order_jumps(remote):
    wb.save(remote.root / "m.gguf", {f"w{i}": weights(MIB // 2) for i in range(9)})
    model = by_ranges()
    wb.save(remote.root.parent / "m.hk", {name: model[name] for name in ("w6", "w0", "w3")})
    assert len(remote.requests) < 20 and remote.moved() < 6.2 * MIB


def test_near_rows_share_requests(remote):
    array = weights(2048, 512)
    wb.save(remote.root / "m.gguf", {"w": array})
    assert np.array_equal(by_ranges()["w"][::16], array[::16])
    assert len(remote.requests) < 25


def test_a_failure_on_any_thread_is_raised_and_the_next_read_asks_again(remote):
    def fail(name, start):
        if start > 3 * MIB:
            raise OSError(errno.EACCES, "not today")

    array = weights(2048, 1024)
    wb.save(remote.root / "m.gguf", {"w": array})
    tensor = by_ranges()["w"]
    remote.before_reply = fail
    with pytest.raises(PermissionError, match=r"@c0ffee/m\.gguf: not today$"):
        tensor.dequantize(threads=4)
    remote.before_reply = lambda *_: None
    assert np.array_equal(tensor.dequantize(threads=4), array)


@pytest.mark.parametrize("threads", [1, 4])
def test_ctrl_c_ends_a_conversion_that_waits_for_a_stalled_server(remote, tmp_path, threads):
    array, once, resume = weights(2048, 1024), threading.Lock(), threading.Event()

    def stall(name, start):
        if once.acquire(blocking=False):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        assert resume.wait(60)

    wb.save(remote.root / "m.gguf", {"w": array})
    model = by_ranges()
    remote.before_reply = stall
    with pytest.raises(KeyboardInterrupt):
        wb.convert(model, tmp_path / "m.hk", threads=threads)
    resume.set()
    assert not (tmp_path / "m.hk").exists()
    assert np.array_equal(model["w"].numpy(), array)


def test_a_call_can_be_cancelled_while_only_its_workers_wait(remote, monkeypatch):
    wb.save(remote.root / "m.gguf", {"w": weights(2048, 1024)})
    model, read = by_ranges(), _ranges.RangeReader.read
    stalled, resume, timeouts, reports = threading.Event(), threading.Event(), [], []

    def read_in_workers(self, index, offset, size):
        if threading.current_thread() is not threading.main_thread():
            return read(self, index, offset, size)
        assert stalled.wait(60)
        return bytes(size)

    def stall(name, start):
        stalled.set()
        if not resume.wait(60):
            timeouts.append(start)

    def cancel_once_nothing_moves(done, total):
        if stalled.is_set() and done and done in reports:
            raise KeyboardInterrupt
        reports.append(done)

    remote.before_reply = stall
    monkeypatch.setattr(_ranges.RangeReader, "read", read_in_workers)
    with pytest.raises(KeyboardInterrupt):
        model.stats(threads=2, progress=cancel_once_nothing_moves)
    resume.set()
    assert not timeouts


@pytest.mark.parametrize("call", ["read", "expect"])
def test_no_reader_waits_for_a_lock_that_ctrl_c_left_held(call):
    asked, resume, errors = threading.Event(), threading.Event(), []

    def fetch(index, start, end):
        asked.set()
        resume.wait(60)
        return bytes(end - start)

    def read():
        with pytest.raises(InterruptedError) as caught:
            reader.read(0, 0, 8)
        errors.append(caught.value)

    class Interrupted:
        def __index__(self):  # runs under the lock
            cache._lock.acquire()
            raise KeyboardInterrupt

    reader = _ranges.RangeReader([MIB], fetch)
    cache, other = reader._cache, threading.Thread(target=read, daemon=True)
    other.start()
    assert asked.wait(60)
    with pytest.raises(KeyboardInterrupt):
        getattr(reader, call)(Interrupted(), 0, 8)
    resume.set()
    other.join(60)
    assert errors and reader.read(0, 0, 8) == bytes(8)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_in_the_midst_of_a_request_reads_for_itself(remote):
    array, asked, resume = weights(256, 1024), threading.Event(), threading.Event()
    wb.save(remote.root / "m.gguf", {"w": array})
    tensor = by_ranges()["w"]
    remote.before_reply = lambda *_: (asked.set(), resume.wait(60))
    waiter = threading.Thread(target=lambda: tensor[200])
    waiter.start()
    asked.wait(60)
    remote.before_reply = lambda *_: None
    child = multiprocessing.get_context("fork").Process(
        target=lambda: sys.exit(not np.array_equal(tensor[200], array[200])), daemon=True
    )
    child.start()
    child.join(30)
    resume.set()
    waiter.join()
    assert child.exitcode == 0


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_matching_names_lets_the_cores_threads_read(remote, tmp_path):
    """To see whether the head is tied, SLERP's angle is found by threads that need the GIL."""

    def compare():
        mixed = wb.combine([by_ranges(), by_ranges()], "slerp", t=0.5)
        assert "lm_head.weight" in wb.diff(mixed, gguf)

    config = {"model_type": "gemma2", "head_dim": 64, "query_pre_attn_scalar": 64}
    llama(remote.root, config, width=256, vocabulary=4096)
    gguf = wb.open(llama(tmp_path / "tied", config, width=256, tied=True), names="gguf")
    child = multiprocessing.get_context("fork").Process(target=compare)
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("hf://models/org/name@v1/a/b.gguf", ("model", "v1", "a/b.gguf")),
        ("hf://datasets/org/name@refs/pr/3/a", ("dataset", "refs/pr/3", "a")),
        ("https://huggingface.co/org/name", ("model", None, "")),
        ("https:/hf.co/org/name/tree/main/", ("model", "main", "")),
        ("https://huggingface.co/org/name/tree/refs%2Fpr%2F3/unet", ("model", "refs/pr/3", "unet")),
        ("https://huggingface.co/spaces/org/name/blob/v1/a%20b.hk#x", ("space", "v1", "a b.hk")),
        ("https://huggingface.co/org/name/resolve/v1/m.hk?download=true", ("model", "v1", "m.hk")),
        ("https://huggingface.co/org/name?show_file_info=q%2Fm.gguf", ("model", None, "q/m.gguf")),
    ],
)
def test_the_hubs_own_addresses(url, parts):
    address = hub.parse(url)
    assert hub.is_on_hub(url) and address.name == "org/name"
    assert (address.kind, address.revision, address.inside) == parts


def test_other_addresses_are_not_the_hubs():
    assert not hub.is_on_hub("https://huggingface.co.example/org/name")
    with pytest.raises(ValueError, match="hf://org/name"):
        hub.parse("https://huggingface.co/org/name/discussions/3")
