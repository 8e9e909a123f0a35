"""The history: appending, parents, refs, rolling back, dropping, and other tools' records."""

import hashlib
import math
import pickle
import shutil
import time
import zlib

import numpy as np
import pytest

import hk_builder
import weightbox as wb
from histories import (
    append_foreign,
    assert_close,
    base_tensors,
    bytes_read,
    generations,
    link_to,
    lora,
    new_history,
    pair,
    records_of,
    refused,
    update,
)
from models import assert_holds, weights

WIDE = base_tensors()["wide"]
KINDS = ["lora_adapter", "delta_patch", "new_layer", "code_eval", "kv_cache_sink", "topology_head"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.hk"


@pytest.fixture
def lin(path):
    return new_history(path)


def test_a_lora_changes_no_tensor_checks_out_and_rolls_back(path, lin):
    before, base = path.read_bytes(), base_tensors()
    adapter = {"square": pair(32, 32, rank=8), "wide": pair(24, 64, rank=8)}
    lin.append_lora(adapter, alpha=16)
    assert path.read_bytes()[128 : len(before)] == before[128:]
    assert_holds(wb.open(path), base)
    tuned = lin.checkout()
    for name, (a, b) in adapter.items():
        assert_close(tuned[name], base[name] + 2 * (b.astype(np.float64) @ a))
    assert np.shares_memory(tuned["bias"].numpy(), tuned["bias"].numpy())
    lin.rollback("base")
    assert lin.head is None
    assert_holds(lin.checkout(), base)
    lin.rollback(0, discard=True)
    assert path.read_bytes() == before


def test_a_record_has_every_field(lin):
    metrics = {"loss": 0.1, "step": 300, "bleu": np.float32(0.5), "odd": math.inf, "é": -1e300}
    record = lin.append_lora(lora(), name="sft <b>", metrics=metrics)
    (listed,) = lin.log()
    assert vars(listed) == vars(record) == vars(lin.head)
    assert (record.generation, record.parent, record.kind) == (1, 0, "lora_adapter")
    assert (record.name, record.target, record.metrics) == ("sft <b>", "", metrics)
    assert record.active and record.head and not record.foreign and record.details is None
    assert abs(record.timestamp - time.time()) < 60
    assert record.nbytes == len(record.data())


def test_the_records_are_valid_hk(path, lin):
    lin.append_lora(lora(), name="a", metrics={"loss": 1.5, "accuracy": 0.25, "other": 9})
    lin.append_delta({"bias": weights(24)})
    lin.append_record("code_eval", b"12345", name="eval", target="suite")
    stored = records_of(path.read_bytes())
    assert [(r.kind, r.flags, r.generation) for r in stored] == [(1, 1, 1), (2, 1, 2), (4, 1, 3)]
    assert [r.link for r in stored] == [bytes(32), *map(link_to, stored[:2])]
    assert all(r.crc == zlib.crc32(r.payload) for r in stored)
    assert stored[0].metrics == [1.5, 0.25, 0, 0]
    assert [r.payload for r in stored] == [record.data() for record in lin.log()]
    assert wb.verify(path, strict=True).problems == []


def test_checkpoints_are_siblings_and_stacking_is_explicit(lin):
    lin.append_lora(lora(1))
    assert lin.append_lora(lora(2)).parent == 0
    assert_close(lin.checkout()["wide"], WIDE + update(2))
    assert lin.append_lora(lora(3), on=1).parent == 1
    assert_close(lin.checkout()["wide"], WIDE + update(1) + update(3))
    refused(lin, wb.LineageError, 'on="base"', lambda: lin.append_lora(lora()))
    assert lin.append_delta({"bias": weights(24)}).parent == 3
    refused(lin, wb.LineageError, "head is generation 4", lambda: lin.append_lora(lora()))
    assert lin.append_lora(lora(), on="head").parent == 4
    lin.rollback(2)
    assert lin.append_lora(lora()).parent == 0


def test_refs(path, lin):
    records = [lin.append_lora(lora(i), name=name) for i, name in enumerate(["a", "b", "a"])]
    for ref, index in [(2, 1), (np.int64(1), 0), ("a", 2), ("head", 2), (records[0].id[:8], 0)]:
        assert lin.find(ref) == records[index]
        assert_close(wb.open(path, at=ref)["wide"], WIDE + update(index))
    assert lin.find(0) is None and lin.find("base") is None
    for missing in (4, -1, 2**70, "c", "", "0" * 64):
        refused(lin, wb.LineageError, "no (generation|record)", lambda m=missing: lin.checkout(m))
    for wrong in (1.0, True, b"a"):
        with pytest.raises(TypeError):
            lin.checkout(wrong)
    for name in ("base", "head", "x" * 65536):
        refused(lin, ValueError, "name", lambda n=name: lin.append_lora(lora(), name=n))


def test_an_id_is_of_the_contents_and_the_parent(tmp_path, lin):
    other = new_history(tmp_path / "other.hk")
    first = lin.append_lora(lora(), name="x", metrics={"loss": 1})
    assert other.append_lora(lora()).id == first.id
    changed = [
        lin.append_lora(lora(1)),
        lin.append_lora(lora(), alpha=1),
        lin.append_lora(lora(), on=1),
        new_history(tmp_path / "third.hk", {"wide": WIDE}).append_lora(lora()),
    ]
    assert len({record.id for record in [first, *changed]}) == 5


def test_best(lin):
    rows = [(math.nan, 0.1), (0.5, 0.9), (0.2, 0.9), (0.2, 0.3)]
    for loss, accuracy in rows:
        lin.append_lora(lora(), metrics={"eval_loss": loss, "accuracy": accuracy, "glossy": 1})
    lin.append_record("code_eval", b"", metrics={"accuracy": 1, "pass_rate": 0.5})
    assert lin.best("eval_loss").generation == 3
    assert lin.best("eval_loss", mode="max").generation == 2
    assert lin.best("accuracy", "max").generation == 2
    assert lin.best("pass_rate", "max").generation == 5
    for metric, mode in [("accuracy", None), ("glossy", None), ("eval_loss", "lowest")]:
        with pytest.raises(ValueError, match="mode"):
            lin.best(metric, mode)
    with pytest.raises(wb.LineageError, match=r"'loss'.*'accuracy'"):
        lin.best("loss")


def test_rollback_moves_only_flags(path, lin):
    for seed in range(3):
        lin.append_lora(lora(seed))
    lin.append_record("code_eval", b"x")
    before = path.read_bytes()
    lin.rollback(1)
    assert [record.active for record in lin.log()] == [True, False, False, True]
    assert sum(a != b for a, b in zip(before, path.read_bytes(), strict=True)) == 2
    lin.rollback(3)
    assert lin.head.generation == 3 and lin.verify()
    refused(lin, wb.LineageError, "changes no weights", lambda: lin.rollback(4))


@pytest.mark.parametrize("removal", ["discard", "drop"])
def test_what_holds_a_record_lasts_until_it_is_gone(path, lin, removal):
    kept, lost = lin.append_lora(lora(1)), lin.append_lora(lora(2))
    views = {record: lin.checkout(record) for record in (kept, lost)}
    pickles = {record: pickle.dumps(view["wide"]) for record, view in views.items()}
    at_head = pickle.dumps(lin.checkout())
    array, mapped = views[lost]["wide"].numpy(), views[lost]["square"].numpy()

    lin.append_lora(lora(3))
    lin.rollback(kept)
    from_model = pickle.loads(at_head)["wide"]
    wb.set_metadata(path, {"a longer header": "x" * 999})
    with pytest.raises(wb.Error, match="edited"):
        pickle.loads(at_head)
    for wide in (views[lost]["wide"], pickle.loads(pickles[lost]), from_model):
        assert_close(wide, WIDE + update(2))

    fresh = lin.checkout(lost)
    lin.rollback(kept, discard=True) if removal == "discard" else lin.drop(2, 3)
    again = lin.append_lora(lora(4))
    assert (again.generation, again.nbytes) == (lost.generation, lost.nbytes)
    for use in (
        lambda: fresh["wide"][:2],
        views[lost]["wide"].numpy,
        lambda: pickle.loads(pickles[lost]),
        lambda: lin.checkout(lost),
        lost.data,
    ):
        with pytest.raises(wb.LineageError, match="gone"):
            use()
    assert_close(array, WIDE + update(2))
    assert np.array_equal(mapped, base_tensors()["square"])
    assert_close(views[kept]["wide"], WIDE + update(1))
    assert_close(pickle.loads(pickles[kept]), WIDE + update(1))


def test_drop_keeps_numbers_ids_and_the_chain(path, lin):
    for seed in range(3):
        lin.append_lora(lora(seed))
    lin.append_record("code_eval", b"report")
    lin.append_delta({"wide": WIDE * 2}, on=2)
    path.chmod(0o640)
    before = lin.log()
    refused(lin, wb.LineageError, "is head", lambda: lin.drop(1, 5))
    refused(lin, wb.LineageError, "generation 5 applies on it", lambda: lin.drop(2))
    refused(lin, wb.LineageError, "base", lambda: lin.drop(0))
    lin.drop(1, before[2])
    assert lin.log() == [before[1], before[3], before[4]]
    assert lin.verify() and path.stat().st_mode & 0o777 == 0o640
    assert_close(lin.checkout(2)["wide"], WIDE + update(1))
    lin.rollback("base")
    lin.drop(2, 4, 5)
    assert hk_builder.header_of(path.read_bytes())["appendix_offset"] == 0
    assert [entry.name for entry in path.parent.iterdir()] == [path.name]


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_opaque_record(lin, kind):
    metrics = {"loss": 0.0, "pass_rate": 0.1}
    record = lin.append_record(kind, np.arange(6, dtype="u1")[::2], "n", "t", metrics)
    assert vars(lin.log()[0]) == vars(record)
    assert (record.kind, record.target, record.metrics) == (kind, "t", metrics)
    assert record.foreign and record.parent is None and record.data() == b"\0\2\4"
    assert (lin.head == record) == (KINDS.index(kind) < 3)
    assert lin.verify()


def test_what_an_opaque_record_cannot_be(lin):
    payload = lin.append_lora(lora()).data()
    refused(lin, ValueError, "no kind", lambda: lin.append_record("notes", b""))
    refused(lin, ValueError, "'f1'", lambda: lin.append_record("code_eval", b"", metrics={"f1": 1}))
    refused(lin, ValueError, "payload", lambda: lin.append_record("lora_adapter", payload))


def test_foreign_records_are_listed_kept_and_never_applied(path, lin):
    append_foreign(path, 6, 0, b"{}", b"topology")
    append_foreign(path, 1, 1, b"first pickle", b"one", crc=False, loss=0.3)
    append_foreign(path, 1, 1, b"second", b"two", link=hashlib.sha256(b"first pickle").digest())
    foreign = lin.log()
    assert [record.metrics for record in foreign] == [{}, {"loss": 0.3}, {}]
    assert lin.verify() and lin.head == foreign[2]
    refused(lin, wb.LineageError, "foreign lora_adapter", lin.checkout)
    refused(lin, wb.LineageError, "ambiguous", lambda: lin.rollback(1))
    refused(lin, wb.LineageError, "on=", lambda: lin.append_lora(lora()))
    refused(lin, wb.LineageError, "foreign", lambda: lin.append_delta({"bias": weights(24)}))

    assert lin.append_lora(lora(), on="base").generation == 2
    append_foreign(path, 4, 7, b"later")
    assert lin.append_lora(lora(1)).generation == 8
    lin.drop(2)
    lin.repair()
    wb.set_metadata(path, {"key": 1})
    lin.rollback(foreign[1])
    assert lin.log()[:3] == foreign and lin.head == foreign[1] and lin.verify()
    assert [r.data() for r in lin.log()[:4]] == [b"{}", b"first pickle", b"second", b"later"]
    lin.rollback("base", discard=True)
    assert lin.log() == foreign[:1]


def test_a_broken_foreign_chain_is_reported_and_blocks_nothing(path, lin):
    append_foreign(path, 4, 1, b"a")
    append_foreign(path, 4, 2, b"b")
    append_foreign(path, 4, 3, b"c", link=bytes(32))
    lin.append_lora(lora())
    lin.drop(2)
    lin.repair()
    (problem,) = lin.verify().problems
    assert "generation 3: the chain is broken" in problem
    assert_close(lin.checkout()["wide"], WIDE + update())


def test_a_base_without_our_checksums_is_still_told_from_another(path):
    path.write_bytes(hk_builder.build([hk_builder.f32("wide", WIDE)]))
    lin = wb.Lineage(path)
    lin.append_lora(lora(1))
    lin.append_lora(lora(2))
    assert_close(lin.checkout()["wide"], WIDE + update(2))
    data = path.read_bytes()
    path.write_bytes(hk_builder.flipped(data, data.index(WIDE.tobytes())))
    refused(lin, wb.LineageError, "fingerprint", lin.checkout)
    assert len(lin.verify().problems) == 1


def test_an_append_reads_neither_the_base_nor_the_older_records(path):
    lin = new_history(path, {"wide": WIDE, "large": weights(512, 512)})
    data = path.read_bytes()
    path.write_bytes(hk_builder.flipped(data, len(data) - 1))  # reading it would be refused
    for seed in range(20):
        lin.append_lora({"large": pair(512, 512, seed, rank=16)})
    start = bytes_read()
    record = lin.append_lora({"large": pair(512, 512, rank=16)})
    assert bytes_read() - start < 3 * record.nbytes
    with pytest.raises(wb.ChecksumError, match="'large'"):
        lin.merge(path.with_suffix(".safetensors"))


def test_an_edit_checks_the_seal_then_clears_it(path, lin):
    lin.append_lora(lora())
    for edit in (lambda: lin.append_lora(lora(1)), lambda: lin.drop(1), lambda: lin.rollback(0)):
        wb.seal(path)
        refused(lin, KeyError, "wider", lambda: lin.append_lora({"wider": pair(24, 64)}, on=0))
        with pytest.warns(wb.LineageWarning, match="cleared the seal"):
            edit()
        assert not hk_builder.header_of(path.read_bytes())["flags"] & hk_builder.SEALED
    wb.seal(path)
    path.write_bytes(hk_builder.flipped(path.read_bytes(), path.stat().st_size - 20))
    refused(lin, wb.ChecksumError, "seal", lambda: lin.rollback(2))


def test_files_that_cannot_be_edited(tmp_path, path, lin):
    journal = tmp_path / "model.hk.hkmeta-journal"
    journal.touch()
    refused(lin, wb.Error, "journal", lambda: lin.append_lora(lora()))
    journal.unlink()
    blobs = tmp_path / "models--org--name" / "blobs"
    blobs.mkdir(parents=True)
    (tmp_path / "link.hk").symlink_to(shutil.copy(path, blobs / ("a" * 64)))
    with pytest.raises((wb.Error, ValueError), match="cache"):
        wb.Lineage(tmp_path / "link.hk").append_lora(lora())
    wb.save(tmp_path / "model.gguf", base_tensors())
    with pytest.raises(wb.UnsupportedError, match="only HK"):
        wb.Lineage(tmp_path / "model.gguf")
    with pytest.raises(FileNotFoundError):
        wb.Lineage(tmp_path / "missing.hk")


def test_edits_go_through_a_link(tmp_path, lin):
    (tmp_path / "link.hk").symlink_to(lin.path)
    linked = wb.Lineage(tmp_path / "link.hk")
    linked.append_lora(lora(1))
    linked.append_lora(lora(2))
    linked.drop(1)
    assert (tmp_path / "link.hk").is_symlink() and generations(lin) == [2]


def test_a_sharded_model_keeps_its_history_in_the_first_shard(tmp_path, path):
    lin = new_history(path, max_shard_size=5000)
    first, *others = sorted(tmp_path.glob("model-*.hk"))
    untouched = [shard.read_bytes() for shard in others]
    assert others
    lin.append_lora(lora(1))
    wb.Lineage(others[-1]).append_lora(lora(2))
    lin.append_delta({"square": weights(32, 32)})
    lin.drop(1)
    assert [shard.read_bytes() for shard in others] == untouched
    assert len(records_of(first.read_bytes())) == 2 and lin.verify()
    lin.merge(tmp_path / "merged.safetensors")
    assert_close(wb.open(tmp_path / "merged.safetensors")["wide"], WIDE + update(2))


def test_convert_takes_a_generation_or_warns_that_it_did_not(tmp_path, path, lin):
    lin.append_lora(lora(), name="sft")
    wb.convert(path, tmp_path / "tuned.hk", at="sft")
    assert wb.Lineage(tmp_path / "tuned.hk").log() == []
    assert_close(wb.open(tmp_path / "tuned.hk")["wide"], WIDE + update())
    with pytest.warns(wb.LossWarning, match="generations"):
        wb.convert(path, tmp_path / "base.safetensors")
    wb.convert(path, tmp_path / "copy.hk")
    assert wb.Lineage(tmp_path / "copy.hk").log() == lin.log()
    refused(lin, wb.LineageError, "discard_history", lambda: lin.merge(path))
    lin.merge(path, discard_history=True)
    assert_close(wb.open(path)["wide"], WIDE + update())


def test_a_call_that_is_mistaken_for_its_neighbour_names_the_right_one(path, lin, tmp_path):
    class Network:
        def named_parameters(self):
            return iter(())

    adapter = {"square": pair(32, 32)}
    for given in ("my-adapter", tmp_path, adapter, Network()):
        with pytest.raises(TypeError, match=r"append_lora.*append_delta"):
            lin.append(given)
    with pytest.raises(TypeError, match=r"live Network.*save_pretrained"):
        lin.append_delta(Network())
    lin.append_lora(adapter, name="sft")
    with pytest.raises(ValueError, match="pass ref='sft'"):
        lin.merge(tmp_path / "out.hk", at="sft")
    lin.merge(tmp_path / "out.hk", ref="sft")
    assert wb.diff(tmp_path / "out.hk", lin.checkout("sft")).equal
