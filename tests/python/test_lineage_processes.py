"""Real processes that race, are killed or run out of room, and long sequences of edits."""

import errno
import fcntl
import multiprocessing
import os
import resource
import signal
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, precondition, rule

import weightbox as wb
from histories import lora, new_history
from models import weights

fork = multiprocessing.get_context("fork")
SIDE = 256


def numbered(number):
    """An adapter that adds its number to every weight."""
    return {"w": (np.full((32, SIDE), number, "f4"), np.full((SIDE, 32), 1 / 32, "f4"))}


def append_for_ever(path, first, acknowledge):
    warnings.simplefilter("ignore", wb.LineageWarning)
    lin = wb.Lineage(path)
    for number in range(first, first + 1000):
        lin.append_lora(numbered(number), name=str(number))
        os.write(acknowledge, b"%7d " % number)
        time.sleep(0.005)  # or the lock is never free for the reader


def edit_for_ever(path):
    warnings.simplefilter("ignore", wb.LineageWarning)
    lin = wb.Lineage(path)
    while True:
        lin.drop(lin.append_record("code_eval", b"scratch"))
        wb.set_metadata(path, {"time": time.time()})
        time.sleep(0.01)


@pytest.mark.filterwarnings("ignore::weightbox.LineageWarning")
def test_racing_and_killed_writers_lose_no_acknowledged_append(tmp_path):
    path = tmp_path / "model.hk"
    lin = new_history(path, {"w": np.zeros((SIDE, SIDE), "f4")})
    reader, writer = os.pipe()
    acknowledged = []

    def start(target, *arguments):
        child = fork.Process(target=target, args=(path, *arguments), daemon=True)
        child.start()
        return child

    def stop(child):
        child.kill()
        child.join()
        assert child.exitcode == -signal.SIGKILL

    children = [start(edit_for_ever), *(start(append_for_ever, i * 1000, writer) for i in range(3))]
    try:
        for turn in range(3, 15):
            acknowledged += [int(os.read(reader, 8)) for _ in range(2)]
            head = lin.head
            assert (lin.checkout(head)["w"].numpy() == int(head.name)).all()
            stop(children.pop(1))
            children.append(start(append_for_ever, turn * 1000, writer))
    finally:
        for child in children:
            stop(child)
    os.close(writer)
    with os.fdopen(reader) as rest:
        acknowledged += map(int, rest.read().split())

    lin.append_lora(numbered(0), name="0")
    log = lin.log()
    assert set(map(str, acknowledged)) <= {record.name for record in log}
    assert len({record.generation for record in log}) == len(log)
    assert lin.verify().problems == []


def append_with_a_limit(path, limit):
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, limit))
    with pytest.raises(OSError) as caught:
        wb.Lineage(path).append_lora(lora())
    assert caught.value.errno == errno.EFBIG


@pytest.mark.parametrize("earlier", [0, 1])
def test_running_out_of_room_leaves_the_file_as_it_was(tmp_path, earlier):
    path = tmp_path / "model.hk"
    lin = new_history(path)
    for _ in range(earlier):
        lin.append_lora(lora())
    wb.seal(path)
    before = path.read_bytes()
    child = fork.Process(target=append_with_a_limit, args=(path, len(before) + 1000))
    child.start()
    child.join()
    assert child.exitcode == 0 and path.read_bytes() == before


def test_a_cancelled_append_leaves_the_file_as_it_was_and_a_wait_can_be_cancelled(tmp_path):
    path = tmp_path / "model.hk"
    lin = new_history(path)
    before = path.read_bytes()

    def interrupt(done, total):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        lin.append_delta({"new": weights(99, 99)}, progress=interrupt)
    with open(path, "rb") as held, pytest.raises(KeyboardInterrupt):
        fcntl.flock(held, fcntl.LOCK_SH)
        lin.append_delta({"new": weights(1)}, progress=interrupt)
    assert path.read_bytes() == before and os.listdir(tmp_path) == [path.name]


class Edits(RuleBasedStateMachine):
    """The history against a list of [generation, parent, value, active], with None for an opaque
    record's parent and value. Every weight of a generation has its value."""

    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.lin = new_history(Path(self.folder.name, "m.hk"), {"w": np.zeros((2, 2), "f4")})
        self.records = []

    def teardown(self):
        self.folder.cleanup()

    def values(self):
        return {0: 0} | {record[0]: record[2] for record in self.records if record[1] is not None}

    def head(self):
        return max((g for g, parent, _, on in self.records if on and parent is not None), default=0)

    def add(self, record, parent, value):
        assert record.generation == max((r[0] for r in self.records), default=0) + 1
        self.records.append([record.generation, parent, value, True])

    def pick(self, data):
        return data.draw(st.sampled_from(sorted(self.values())))

    @rule(data=st.data(), step=st.integers(1, 9))
    def append_lora(self, data, step):
        on = self.pick(data)
        record = self.lin.append_lora({"w": (np.full((1, 2), step), np.ones((2, 1)))}, on=on)
        self.add(record, on, self.values()[on] + step)

    @rule(value=st.integers(0, 9), compress=st.booleans())
    def append_delta(self, value, compress):
        record = self.lin.append_delta({"w": np.full((2, 2), value, "f4")}, compress=compress)
        self.add(record, self.head(), value)

    @rule(data=st.binary(max_size=9))
    def append_opaque(self, data):
        self.add(self.lin.append_record("code_eval", data), None, None)

    @rule(data=st.data(), discard=st.booleans())
    def rollback(self, data, discard):
        target = self.pick(data)
        self.lin.rollback(target, discard)
        self.records = [record for record in self.records if not discard or record[0] <= target]
        for record in self.records:
            if record[1] is not None and record[0] >= target:
                record[3] = record[0] == target

    @precondition(lambda self: self.records)
    @rule(data=st.data())
    def drop(self, data):
        doomed = data.draw(st.sets(st.sampled_from([r[0] for r in self.records]), min_size=1))
        survivors = [record for record in self.records if record[0] not in doomed]
        if self.head() in doomed or any(record[1] in doomed for record in survivors):
            with pytest.raises(wb.LineageError):
                self.lin.drop(*doomed)
        else:
            self.lin.drop(*doomed)
            self.records = survivors

    @rule(text=st.text("x", max_size=200))
    def set_metadata(self, text):
        wb.set_metadata(self.lin.path, {"note": text})

    @invariant()
    def agrees(self):
        log = self.lin.log()
        assert [(r.generation, r.parent, r.active) for r in log] == [
            (generation, parent, active) for generation, parent, _, active in self.records
        ]
        assert [r.generation for r in log if r.head] == ([self.head()] if self.head() else [])
        for generation, value in self.values().items():
            assert (self.lin.checkout(generation)["w"].numpy() == value).all()
        assert self.lin.verify().problems == []


TestEdits = Edits.TestCase
TestEdits.settings = settings(
    max_examples=12, stateful_step_count=25, deadline=None, derandomize=True, database=None
)
