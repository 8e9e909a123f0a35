"""The rules of csrc/os/lock.h: nothing hangs, and no acknowledged record is lost."""

import faulthandler
import fcntl
import multiprocessing
import os
import random
import signal
import threading
import time
import traceback
import warnings
from contextlib import suppress

import numpy as np
import pytest

import weightbox as wb
from histories import generations, lora, new_history
from models import weights

fork = multiprocessing.get_context("fork")
PATIENCE = 60  # seconds after which a process counts as hung
TENSORS = {name: weights(16, 16, seed=seed) for seed, name in enumerate("vw")}
PATHS = {"a.hk": {}, "b.hk": {}, "set.hk": {"max_shard_size": 1024}}


def start(target, *arguments):
    def watched():
        # Not dump_traceback_later, which would wait for the thread that it has in the parent.
        faulthandler.register(signal.SIGALRM, file=2, chain=True)
        signal.alarm(PATIENCE)
        target(*arguments)

    child = fork.Process(target=watched)
    child.start()
    return child


def finish(*children):
    for child in children:
        child.join()
    assert [child.exitcode for child in children] == [0] * len(children)


def once(action):
    """A progress callback that acts on its first call."""
    pending = [action]
    return lambda done, total: pending and pending.pop()()


class Actor:
    """A thread that makes random calls, and now and then more from inside them."""

    def __init__(self, seed, acknowledge):
        self.random = random.Random(seed)
        self.acknowledge = acknowledge
        self.models = {}
        self.depth = 0

    def act(self, *_):
        if self.depth == 3:
            return
        self.depth += 1
        call = self.random.choice(self.CALLS)
        name = self.random.choice(list(PATHS))
        try:
            with suppress(wb.LineageError, FileNotFoundError, FileExistsError):
                call(self, self.folder / name, PATHS[name], self.interruption())
        finally:
            self.depth -= 1

    def interruption(self):
        choices = [None, once(self.act)]
        if threading.current_thread() is threading.main_thread():
            choices.append(once(lambda: signal.raise_signal(signal.SIGUSR1)))
        return self.random.choice(choices)

    def save(self, path, options, progress):
        wb.save(path, TENSORS, progress=progress, **options)

    def save_again(self, path, options, progress):
        model = self.models.setdefault(path, wb.open(path))
        wb.save(path, model, {"saved": self.random.random()}, progress=progress, **options)

    def convert(self, path, options, progress):
        source = self.folder / self.random.choice(list(PATHS))
        wb.convert(source, path, progress=progress, **options)

    def append(self, path, options, progress):
        name = f"{self.random.getrandbits(64):x}!"
        delta = {"w": weights(16, 16, seed=self.random.getrandbits(16))}
        wb.Lineage(path).append_delta(delta, "base", name, compress=False, progress=progress)
        self.acknowledge(f"kept {path} {name}")

    def drop(self, path, options, progress):
        lineage = wb.Lineage(path)
        lineage.drop(lineage.append_record("code_eval", b"scratch"), progress=progress)

    def set_metadata(self, path, options, progress):
        wb.set_metadata(path, {"edited": self.random.random()}, progress=progress)

    def seal(self, path, options, progress):
        wb.seal(path, progress=progress)

    def log(self, path, options, progress):
        wb.Lineage(path).log()

    def checkout(self, path, options, progress):
        assert np.array_equal(wb.Lineage(path).checkout()["v"], TENSORS["v"])

    def verify(self, path, options, progress):
        problems = wb.verify(path, progress=progress).problems
        assert not problems, problems

    CALLS = (save, save_again, convert, convert, append, drop, set_metadata, seal, log, checkout)
    CALLS += (verify,)


def play(seed, folders, barrier, journal):
    def acknowledge(line):
        os.write(journal, f"{line}\n".encode())

    def run(actor):
        try:
            for actor.folder in folders:
                barrier.wait()
                for _ in range(5):
                    actor.act()
        except Exception:
            acknowledge(f"failed {traceback.format_exc()!r}")
            barrier.abort()

    warnings.simplefilter("error")
    warnings.filterwarnings("ignore", ".*cleared the seal")
    main, other = Actor(f"{seed} main", acknowledge), Actor(f"{seed} other", acknowledge)
    signal.signal(signal.SIGUSR1, main.act)
    thread = threading.Thread(target=run, args=(other,))
    thread.start()
    run(main)
    thread.join()


@pytest.mark.parametrize("seed", range(int(os.environ.get("WEIGHTBOX_SEEDS", "2"))))
def test_random_calls_from_everywhere_neither_hang_nor_lose_a_record(tmp_path, seed):
    folders = [tmp_path / str(turn) for turn in range(12)]
    chance = random.Random(seed)
    for folder in folders:
        folder.mkdir()
        for name in chance.sample(list(PATHS), 2):
            wb.save(folder / name, TENSORS, **PATHS[name])
    barrier = fork.Barrier(4)
    with open(tmp_path / "journal", "ab") as journal:
        finish(*[start(play, (seed, i), folders, barrier, journal.fileno()) for i in range(2)])
    lines = (tmp_path / "journal").read_text().splitlines()
    assert [line for line in lines if line.startswith("failed")] == []
    assert len(lines) > 5
    for _, path, name in map(str.split, lines):
        assert name in [record.name for record in wb.Lineage(path).log()]
        assert wb.verify(path).problems == []
    assert not list(tmp_path.glob("*/.*"))


@pytest.fixture
def lineage(tmp_path):
    lineage = new_history(tmp_path / "m.hk")
    lineage.append_lora(lora(), name="first")
    return lineage


def append_slowly(lineage, action):
    lineage.append_delta({"new": weights(64, 64)}, compress=False, progress=action)


def test_a_callback_reads_the_history_as_it_was_and_cannot_change_it(lineage):
    def look(done, total):
        assert generations(lineage) == [1] and lineage.verify()
        with pytest.raises(wb.LineageError, match="in use by the call"):
            lineage.append_record("code_eval", b"x")

    def scenario():
        warnings.simplefilter("error")
        append_slowly(lineage, look)

    finish(start(scenario))
    assert generations(lineage) == [1, 2]


def test_no_lock_is_held_while_payloads_are_checked(lineage):
    lineage.append_record("code_eval", b"opaque")
    calls = []

    def lock(done, total):
        with open(lineage.path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        calls.append(done)

    wb._core.lineage_log(os.fsencode(lineage.path), (0, lock))
    assert calls


def test_a_reader_starts_again_when_records_are_discarded_under_it(lineage):
    lineage.append_record("code_eval", bytes(1 << 20))
    discard = once(lambda: lineage.rollback(1, discard=True))
    records, _ = wb._core.lineage_log(os.fsencode(lineage.path), (0, discard))
    assert len(records) == 1


def test_a_waiting_writer_holds_back_later_readers(lineage):
    waiting = threading.Event()
    seen = []
    writer = threading.Thread(target=append_slowly, args=(lineage, lambda *_: waiting.set()))
    reader = threading.Thread(target=lambda: seen.extend(generations(lineage)))
    with open(lineage.path, "rb") as earlier_reader:
        fcntl.flock(earlier_reader, fcntl.LOCK_SH)
        writer.start()
        assert waiting.wait(PATIENCE)
        time.sleep(0.002)  # places in the queue go by the millisecond
        reader.start()
        reader.join(0.1)
    writer.join()
    reader.join()
    assert seen == [1, 2]


def test_a_child_does_not_keep_the_lock_of_a_parent_that_is_killed(lineage):
    alive, keep_alive = os.pipe()

    def fork_and_die():
        if not os.fork():
            os.close(keep_alive)
            os.read(alive, 1)
        os._exit(0)

    appender = start(append_slowly, lineage, once(fork_and_die))
    os.waitpid(appender.pid, 0)
    try:
        with open(lineage.path, "rb") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    finally:
        os.close(keep_alive)
        os.close(alive)


def test_callbacks_that_each_want_the_others_file_both_return(tmp_path):
    lineages = [new_history(tmp_path / name) for name in ("a.hk", "b.hk")]
    barrier = fork.Barrier(2)

    def scenario(own, other):
        def cross():
            barrier.wait()
            with suppress(wb.LineageError):
                other.append_record("code_eval", b"x")

        append_slowly(own, once(cross))

    finish(start(scenario, *lineages), start(scenario, *reversed(lineages)))
    assert sorted(len(lineage.log()) for lineage in lineages) == [1, 2]


def test_saving_a_model_again_carries_the_history_that_is_there_now(lineage):
    def scenario():
        model = wb.open(lineage.path)
        wb.save(lineage.path, model, {"note": "one"})
        lineage.append_lora(lora(1))
        wb.save(lineage.path, model, {"note": "two"})

    finish(start(scenario))
    assert generations(lineage) == [1, 2] and lineage.verify()
    assert wb.open(lineage.path).metadata["note"] == "two"


@pytest.mark.parametrize("existed", [False, True])
@pytest.mark.parametrize("ours", [None, 2048])
@pytest.mark.parametrize("theirs", [None, 1024, 2048])
def test_a_history_made_during_a_write_is_kept(tmp_path, existed, ours, theirs):
    path = tmp_path / "m.hk"
    tensors = {name: weights(16, 16) for name in "abcd"}
    if existed:
        wb.save(path, tensors, max_shard_size=theirs)
    made = []

    def other_job():
        made.append(wb.save(path, tensors, max_shard_size=theirs).paths[0])
        wb.Lineage(path).append_record("code_eval", b"x")

    def scenario():
        # A single file goes beside a set of its name, and replaces nothing.
        with suppress(wb.LineageError):
            wb.save(path, tensors, max_shard_size=ours, progress=once(other_job))
            assert theirs and not ours
        assert generations(wb.Lineage(made[0])) == [1]

    finish(start(scenario))


@pytest.mark.parametrize("max_shard_size", [None, 1024])
def test_a_folder_that_is_filled_during_a_write_is_not_overwritten(tmp_path, max_shard_size):
    other_job = once(lambda: wb.save(tmp_path, {"theirs": weights(2)}))
    with pytest.raises(FileExistsError, match="during this call"):
        wb.save(tmp_path, TENSORS, max_shard_size=max_shard_size, progress=other_job)
    assert os.listdir(tmp_path) == ["model.safetensors"] and list(wb.open(tmp_path)) == ["theirs"]


def test_a_save_agrees_with_its_checksums_while_the_arrays_change(tmp_path):
    array, done = weights(1024, 1024), threading.Event()

    def train():
        while not done.is_set():
            array[::64] += 1

    trainer = threading.Thread(target=train)
    trainer.start()
    try:
        for _ in range(5):
            wb.save(tmp_path / "m.hk", {"w": array})
            assert wb.verify(tmp_path / "m.hk")
    finally:
        done.set()
        trainer.join()
