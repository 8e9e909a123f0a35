"""What a write keeps, removes and refuses among the files that are already there."""

import errno
import fcntl
import json
import os
import resource
import shutil
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest

import weightbox as wb
from histories import generations, lora, new_history
from models import assert_holds, small_model

sharded_formats = pytest.mark.parametrize("format", ["hk", "gguf", "safetensors"])


def filled(value, count=3):
    return {f"t{i}": np.full(8, value, "f4") for i in range(count)}


def save_set(folder, format, value, **options):
    folder.mkdir(exist_ok=True)
    wb.save(folder / f"m.{format}", filled(value), max_shard_size=32, **options)
    return sorted(folder.glob("m-*"))


def run_python(code, folder, **environment):
    code = f"import numpy as np, os, pytest, weightbox as wb\n{code}"
    return subprocess.run([sys.executable, "-c", code], cwd=folder, env=os.environ | environment)


@sharded_formats
@pytest.mark.parametrize("swapped", [0, 2])
def test_shards_of_two_writes_never_open_as_one_model(tmp_path, format, swapped):
    ours, theirs = save_set(tmp_path / "a", format, 1), save_set(tmp_path / "b", format, 2)
    shutil.copy(theirs[swapped], ours[swapped])
    for verify in (None, False):
        with pytest.raises(wb.FormatError, match="two different writes"):
            wb.open(ours[1], verify=verify)
    (problem,) = wb.verify(ours[1]).problems
    assert ours[swapped].name in problem


@sharded_formats
def test_the_same_tensors_give_the_same_shards(tmp_path, format):
    ours = save_set(tmp_path / "a", format, 1, threads=1)
    again = save_set(tmp_path / "b", format, 1, threads=3)
    assert [path.read_bytes() for path in ours] == [path.read_bytes() for path in again]
    wb.convert(ours[0], tmp_path / f"whole.{format}")
    assert b"shard_mark" not in (tmp_path / f"whole.{format}").read_bytes()


def unmark(shard, name):
    wb.save(shard.with_name("plain.safetensors"), {name: np.zeros(8, "f4")})
    shard.with_name("plain.safetensors").rename(shard)


def test_a_shard_without_the_mark_opens_only_on_request(tmp_path):
    shards = save_set(tmp_path, "safetensors", 1)
    unmark(shards[1], "t1")
    with pytest.raises(wb.FormatError, match=rf"{shards[1].name}.*verify=False"):
        wb.open(shards[0])
    assert not wb.verify(shards[0])
    wb.convert(wb.open(shards[0], verify=False), tmp_path / "m.safetensors", max_shard_size=32)
    assert wb.verify(shards[0])


def test_a_set_that_another_tool_split_again_opens(tmp_path):
    shards = save_set(tmp_path, "safetensors", 1)
    unmark(shards[1], "t1")
    unmark(shards[2], "t2")
    assert dict(wb.open(shards[0]).metadata) == {} and wb.verify(shards[0])


def test_more_shards_than_descriptors(tmp_path):
    tensors = filled(1, 100)
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/proc/self/fd")) + 40, limits[1]))
    try:
        wb.save(tmp_path / "m.safetensors", tensors, max_shard_size=32)
        wb.convert(tmp_path / "m.safetensors", tmp_path / "m.hk", max_shard_size=32, seal=True)
        wb.convert(tmp_path / "m.hk", tmp_path / "m.hk", max_shard_size=32)
        assert wb.verify(tmp_path / "m.hk", source=tmp_path / "m.safetensors")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def wait_for_lock(folder):
    """Starts a write whose shards need temporary names, and stops it before its commit."""
    child = os.fork()
    if child:
        assert os.WIFSTOPPED(os.waitpid(child, os.WUNTRACED)[1])
        return child
    locked = []

    def hold_up(done, total):
        if not locked:
            locked.append(os.open(folder / "model.safetensors", os.O_RDONLY))
            fcntl.flock(locked[0], fcntl.LOCK_SH)
        elif total == 0:
            os.close(locked[0])
            signal.raise_signal(signal.SIGSTOP)

    try:
        room = len(os.listdir("/proc/self/fd")) + 20
        resource.setrlimit(resource.RLIMIT_NOFILE, (room, room))
        wb.save(folder, filled(1, room), max_shard_size=32, overwrite=True, progress=hold_up)
    finally:
        os._exit(1)


def test_the_next_write_removes_what_a_killed_one_left_but_not_a_live_ones_files(tmp_path):
    wb.save(tmp_path, filled(0))
    child = wait_for_lock(tmp_path)
    try:
        litter = sorted(tmp_path.glob(".weightbox-*"))
        wb.save(tmp_path / "model.safetensors", filled(3))  # once the child's place has lapsed
        assert litter and sorted(tmp_path.glob(".weightbox-*")) == litter
    finally:
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)
    (tmp_path / "model.safetensors").unlink()
    wb.save(tmp_path, filled(2))
    assert os.listdir(tmp_path) == ["model.safetensors"]


def spoil(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


@pytest.mark.parametrize(
    ("offset", "data"),
    [(4, b"\x09"), (0, b"XK"), (72, b"\xff" * 4), (72, b"\x08\0\0\0")],
    ids=["later version", "magic", "offset past the end", "offset in the header"],
)
def test_a_file_that_may_hold_a_history_is_not_replaced_unasked(tmp_path, offset, data):
    new_history(tmp_path / "m.hk").append_lora(lora())
    spoil(tmp_path / "m.hk", offset, data)
    with pytest.raises(wb.LineageError, match=r"may lose a history.*discard_history=True"):
        wb.save(tmp_path / "m.hk", small_model())
    wb.save(tmp_path / "m.hk", small_model(), discard_history=True)
    assert_holds(wb.open(tmp_path / "m.hk"), small_model())


def test_a_loss_names_what_another_model_leaves_in_a_folder(tmp_path):
    adapter = {"adapter_config.json": b"{}", "additional_chat_templates/old.jinja": b"old"}
    wb.save(tmp_path, filled(1), files=adapter)
    (tmp_path / "notes.txt").write_text("the user's")
    with pytest.warns(wb.LossWarning) as caught:
        wb.save(tmp_path, filled(2), files={"config.json": b"{}"}, overwrite=True)
    names = str(caught[0].message).partition("delete ")[2].split(", ")
    assert names == [*adapter, "adapter_model.safetensors"]
    for name in names:
        (tmp_path / name).unlink()
    wb.save(tmp_path, filled(2), files={"config.json": b"{}"}, overwrite=True)
    assert (tmp_path / "notes.txt").exists()


def test_a_written_config_does_not_name_the_weights_of_its_source(tmp_path):
    config = b'{"a": 1, "transformers_weights": "other.safetensors"}'
    wb.save(tmp_path, filled(1), files={"config.json": config})
    assert json.loads((tmp_path / "config.json").read_bytes()) == {"a": 1}


def test_links_in_a_folder_are_written_through_except_into_the_hub_cache(tmp_path):
    folder, blob = tmp_path / "folder", tmp_path / "models--a--b/blobs/1"
    blob.parent.mkdir(parents=True)
    blob.write_bytes(b"shared")
    folder.mkdir()
    (folder / "config.json").symlink_to(blob)
    (folder / "model.safetensors").symlink_to("../not-there-yet.safetensors")
    for value in (1, 2):
        wb.save(folder, filled(value), files={"config.json": b"{}"}, overwrite=True)
        assert_holds(wb.open(tmp_path / "not-there-yet.safetensors"), filled(value))
    assert blob.read_bytes() == b"shared" and (folder / "config.json").read_bytes() == b"{}"


@pytest.mark.parametrize(
    "place", ["datasets--a--b/blobs", "spaces--a/snapshots/c0ffee", "blobs/00", "other/blobs"]
)
def test_no_part_of_the_hub_cache_is_edited(tmp_path, place):
    (tmp_path / place).mkdir(parents=True)
    (tmp_path / "blobs").mkdir(exist_ok=True)
    (tmp_path / "blobs/.huggingface-shared-blobs").touch()
    new_history(tmp_path / "m.hk")
    (tmp_path / "m.hk").rename(tmp_path / place / "abc")
    (tmp_path / "m.hk").symlink_to(tmp_path / place / "abc")
    if place == "other/blobs":
        wb.Lineage(tmp_path / "m.hk").append_lora(lora())
        return
    with pytest.raises(wb.UnsupportedError, match="Hugging Face cache"):
        wb.Lineage(tmp_path / "m.hk").append_lora(lora())


def test_a_rewrite_keeps_extended_attributes_and_a_read_only_mode(tmp_path):
    path = tmp_path / "m.hk"
    wb.save(path, filled(1))
    try:
        os.setxattr(path, "user.tag", b"kept")
    except OSError as error:
        assert error.errno == errno.ENOTSUP
        pytest.skip("the filesystem has no extended attributes")
    path.chmod(0o440)
    wb.set_metadata(path, {"k": 1})
    assert os.getxattr(path, "user.tag") == b"kept"
    assert stat.S_IMODE(path.stat().st_mode) == 0o440


@pytest.mark.skipif(os.getuid() != 0, reason="only root can be two users")
def test_a_teammates_rewrite_keeps_the_group():
    code = """
import tempfile
with tempfile.TemporaryDirectory() as folder:
    os.chmod(folder, 0o777)
    wb.save(path := folder + "/m.hk", {})
    wb.set_metadata(path, {"k": 0})
    os.chown(path, 1001, 2000)
    os.setgroups([2000]), os.setegid(1002), os.seteuid(1002)
    wb.set_metadata(path, {"k": 1})
    os.seteuid(0)
    assert os.stat(path).st_gid == 2000
"""
    assert run_python(code, "/").returncode == 0


def test_the_longest_names_and_long_paths(tmp_path):
    folder = tmp_path.joinpath(*["d" * 250] * 10)
    folder.mkdir(parents=True)
    lineage = new_history(folder / ("m" * 252 + ".hk"))
    lineage.append_lora(lora())
    with pytest.raises(wb.LineageError, match="there is no generation 7"):
        lineage.checkout(7)
    os.truncate(lineage.path, os.path.getsize(lineage.path) - 100)
    assert os.path.exists(lineage.repair().paths[0]) and generations(lineage) == []
    with pytest.raises(OSError, match="File name too long"):
        wb.save(lineage.path, filled(1), max_shard_size=32, dry_run=True)


@pytest.mark.skipif(not shutil.which("cc"), reason="it needs a C compiler")
def test_a_filesystem_without_locks(tmp_path):
    source = "#include <errno.h>\nint flock(int fd, int how) { errno = ENOLCK; return -1; }"
    (tmp_path / "none.c").write_text(source)
    subprocess.run(["cc", "-shared", "-fPIC", "none.c", "-o", "none.so"], cwd=tmp_path, check=True)
    new_history(tmp_path / "m.hk").append_lora(lora())
    code = """
lineage = wb.Lineage("m.hk")
lineage.merge("merged.hk"), lineage.merge("merged.hk")
wb.set_metadata("m.hk", {"k": 1})
with pytest.raises(wb.UnsupportedError, match="no locks.*copy the file"):
    lineage.append_record("code_eval", b"x")
with pytest.raises(wb.LineageError, match="would lose the history"):
    wb.convert("merged.hk", "m.hk")
assert len(lineage.log()) == 1 and lineage.verify()
"""
    preload = f"{os.environ.get('LD_PRELOAD', '')} {tmp_path / 'none.so'}"
    assert run_python(code, tmp_path, LD_PRELOAD=preload).returncode == 0
