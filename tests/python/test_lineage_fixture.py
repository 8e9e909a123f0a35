"""Version 1 of the payload must stay readable for good. The fixture is never to be rewritten: it
was made by `write`, and a new version gets a new file beside it."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from weightbox import operations as ops

FIXTURE = Path(__file__).parent.parent / "fixtures" / "lineage-v1.hk"
BF16 = ml_dtypes.bfloat16


def ramp(*shape, start=0):
    """Eighths, so that sums and products are exact."""
    count = np.arange(np.prod(shape)) + start
    return ((count * 7 % 23 - 11) / 8).reshape(shape).astype("f4")


# One q8_0 block: a scale of 0.5, and the codes 0 to 31.
BLOCK = np.float16(0.5).tobytes() + bytes(range(32))
BASE = {
    "linear": ramp(4, 6),
    "conv1d": ramp(6, 4, start=1),
    "embed": ramp(5, 4, start=2).astype(BF16),
    "bias": ramp(4, start=3).astype("f2"),
    "experts": ramp(2, 3, 4, start=4),
    "spare": np.arange(3, dtype="i4"),
}
A, B, MAGNITUDE = ramp(2, 6, start=4), ramp(4, 2, start=5), np.array([1, 2, 3, 4], "f4")
LONG = np.repeat(ramp(5), 14000)  # two chunks


def write(path):
    wb.save(path, BASE, {"vocab": np.uint32(5), "old": True}, files={"notes.txt": b"base"})
    lin = wb.Lineage(path)
    adapter = [
        ops.LowRank("linear", A, B, 0.5),
        ops.LowRank("conv1d", A.astype(BF16), B.astype("f2"), 2, transposed=True),
        ops.LowRank("experts", ramp(2, 1, 4), ramp(2, 3, 1)),
        ops.Copy("head", "embed"),
        ops.Replace("embed", ramp(6, 4).astype(BF16)),
        ops.ReplaceRows("embed", ramp(2, 4, start=6), [5, 1]),
        ops.Add("bias", ramp(4), -2),
        ops.SetMetadata("vocab", 6),
        ops.SetMetadata("tags", ["a", "b"]),
        ops.SetFile("config.json", b"{}"),
    ]
    lin.append(adapter, name="adapter", metrics={"loss": 0.25, "x": np.inf}, details={"r": 2})
    dora = [ops.Rescale("linear", MAGNITUDE), ops.Rescale("conv1d", MAGNITUDE, transposed=True)]
    lin.append(dora, on=1, name="dora")
    lin.append_record("code_eval", b"opaque", "eval", "suite", {"pass_rate": 0.5})
    full = [
        ops.Delta("linear", ramp(5, 6, start=9)),
        ops.Delta("long", LONG),
        ops.Replace("blocks", wb.Tensor.from_bytes(BLOCK, "q8_0", (1, 32))),
        ops.Remove("spare"),
        ops.SetMetadata("old", None),
        ops.SetFile("notes.txt", None),
    ]
    lin.append(full, "delta_patch", on=1, name="full")
    lin.append_delta({"long": LONG * 2, "embed": ramp(6, 4, start=1).astype(BF16)}, name="chain")
    lin.rollback(4)


def expected_tensors():
    """By generation, from NumPy alone."""
    embed = ramp(6, 4)
    embed[[5, 1]] = ramp(2, 4, start=6)
    first = BASE | {
        "linear": BASE["linear"] + 0.5 * B @ A,
        "conv1d": BASE["conv1d"] + 2 * (B @ A).T,
        "experts": BASE["experts"] + ramp(2, 3, 1) @ ramp(2, 1, 4),
        "head": BASE["embed"],
        "embed": embed.astype(BF16),
        "bias": (BASE["bias"] - 2 * ramp(4)).astype("f2"),
    }
    linear, conv1d = first["linear"], first["conv1d"]
    second = first | {
        "linear": linear * (MAGNITUDE / np.linalg.norm(linear, axis=1))[:, None],
        "conv1d": conv1d * MAGNITUDE / np.linalg.norm(conv1d, axis=0),
    }
    fourth = {name: values for name, values in first.items() if name != "spare"} | {
        "linear": ramp(5, 6, start=9),
        "long": LONG,
        "blocks": np.arange(32, dtype="f4")[None] / 2,
    }
    fifth = fourth | {"long": LONG * 2, "embed": ramp(6, 4, start=1).astype(BF16)}
    return {0: BASE, 1: first, 2: second, 4: fourth, 5: fifth}


def assert_generation(arrays, generation):
    expected = expected_tensors()[generation]
    assert arrays.keys() == expected.keys()
    for name, values in expected.items():
        assert (arrays[name].dtype, arrays[name].shape) == (values.dtype, values.shape), name
        tolerance = 3e-7 if generation == 2 else 0
        np.testing.assert_allclose(arrays[name].astype("f8"), values.astype("f8"), rtol=tolerance)


@pytest.mark.parametrize("generation", [0, 1, 2, 4, 5])
def test_the_values(generation):
    model = wb.open(FIXTURE, at=generation)
    assert_generation({name: tensor.numpy() for name, tensor in model.items()}, generation)


def test_the_records_metadata_and_files():
    lin = wb.Lineage(FIXTURE)
    log = lin.log()
    assert [(record.name, record.parent, record.active) for record in log] == [
        ("adapter", 0, True),
        ("dora", 1, True),
        ("eval", None, True),
        ("full", 1, True),
        ("chain", 4, False),
    ]
    assert (log[0].metrics, log[0].details) == ({"loss": 0.25, "x": np.inf}, {"r": 2})
    used = {type(op) for record in log if not record.foreign for op in record.operations()}
    assert used == set(ops.Operation.__args__)
    head = lin.checkout()
    assert dict(head.metadata) == {"vocab": 6, "tags": ["a", "b"]}
    assert dict(head.files) == {"config.json": b"{}"}
    assert lin.verify()


def test_it_can_be_edited_and_ids_are_made_as_they_were(tmp_path):
    write(tmp_path / "new.hk")
    lin = wb.Lineage(shutil.copy(FIXTURE, tmp_path))
    assert wb.Lineage(tmp_path / "new.hk").log()[:2] == lin.log()[:2]
    lin.drop("dora")
    lin.append_delta({"long": LONG * 3}, on="chain")
    assert np.array_equal(lin.checkout()["long"].numpy(), LONG * 3) and lin.verify()
