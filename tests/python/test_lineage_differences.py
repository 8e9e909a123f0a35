"""Version 3 of the payload, in which floats are coded as differences. The fixture is never to be
rewritten: it was made by `write`."""

import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from histories import new_history, records_of
from models import weights

FIXTURE = Path(__file__).parent.parent / "fixtures" / "lineage-v3.hk"
BF16, FP8 = ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn
CHUNK = 1 << 18


def scatter(count, seed):
    """Multiples of 2**-16 in [-1, 1), the same with any NumPy."""
    mixed = (np.arange(count, dtype="u8") + seed) ** 3 * 2654435761 >> 11
    return ((mixed % 2**17).astype("f4") - 2.0**16) / 2.0**16


def generation(number):
    """The first changes only integers. The next two each move all the floats."""
    steps = max(number - 1, 0)
    trained = scatter(1500, 1) + steps * scatter(1500, 5000) / 16
    rare = np.zeros(CHUNK + 600, "u1")  # two chunks
    rare[::997] = steps * (np.arange(rare[::997].size) % 3)
    return {
        "f32": trained,
        "f16": trained.astype("f2"),
        "bf16": trained.astype(BF16),
        "fp8": trained.astype(FP8),
        "widened": trained.astype(BF16).astype("f4"),
        "rare": rare.view(BF16),
        "constant": np.full(1500, 0.1 + steps, "f4"),
        "grown": np.concatenate([trained, scatter(8 * steps, 9)]).astype("f2"),
        "integers": np.arange(40, dtype="i4") * min(number, 1),
    }


def write(path):
    lin = new_history(path, generation(0))
    for number in (1, 2, 3):
        lin.append_delta(generation(number), name=f"step-{number}", run="first")


def assert_holds(model, tensors):
    for name, values in tensors.items():
        assert model[name].numpy().tobytes() == values.tobytes(), name


def version_of(record):
    return int(record.payload.partition(b'version\\":')[2][:1])


def share(tmp_path, before, after):
    """The size of an exact delta, as a share of the tensor's."""
    lin = new_history(tmp_path / "m.hk", {"w": before})
    record = lin.append_delta({"w": after})
    assert_holds(lin.checkout(), {"w": after})
    return record.nbytes / after.nbytes


def test_the_fixture_mixes_versions_and_can_be_edited(tmp_path):
    assert list(map(version_of, records_of(FIXTURE.read_bytes()))) == [1, 3, 3]
    lin = wb.Lineage(shutil.copy(FIXTURE, tmp_path))
    lin.append_delta(generation(4))
    for number in range(5):
        assert_holds(lin.checkout(number), generation(number))
    assert lin.find("first/step-2").generation == 2 and lin.verify()


def test_a_step_that_moves_one_weight_in_a_hundred_takes_under_that(tmp_path):
    before, rng = weights(1 << 20).astype(BF16), np.random.default_rng(0)
    after = before.copy()
    chosen = rng.choice(after.size, after.size // 100, replace=False)
    after.view("u2")[chosen] += rng.choice(np.array([1, 0xFFFF], "u2"), chosen.size)
    assert share(tmp_path, before, after) < 0.01


@pytest.mark.parametrize("dtype", ["f4", "f2", BF16, FP8])
@pytest.mark.parametrize("change", ["trained", "light", "pruned", "constant", "tiled", "noise"])
def test_floats_take_no_more_than_the_xor_of_their_bits(dtype, change, tmp_path):
    values, other = weights(CHUNK + 77), weights(CHUNK + 77, seed=1)
    before = (np.zeros_like(values) if change in ("constant", "tiled") else values).astype(dtype)
    after = {
        "trained": values + other / 16,
        "light": values + other / 4096,
        "pruned": values * (other > 0),
        "constant": np.full_like(values, 0.3),
        "tiled": np.resize(other[:100], values.size),
        "noise": values,
    }[change].astype(dtype)
    if change == "noise":  # with NaNs, infinities and denormals
        after = np.frombuffer(np.random.default_rng(0).bytes(before.nbytes), dtype)
    bits = f"u{before.itemsize}"
    (tmp_path / "bits").mkdir()
    xor = share(tmp_path / "bits", before.view(bits), after.view(bits))
    assert share(tmp_path, before, after) < xor * (0.97 if change == "trained" else 1.02) + 1e-4


def test_the_bytes_do_not_depend_on_the_threads(tmp_path):
    before = weights(CHUNK * 2).astype(BF16)
    lin = new_history(tmp_path / "m.hk", {"w": before})
    after = {"w": (before + weights(before.size, seed=1) / 16).astype(BF16)}
    assert len({lin.append_delta(after, on=0, threads=threads).id for threads in (1, 2, 5)}) == 1


def test_a_read_needs_only_its_chunk_and_notices_damage_to_the_base(tmp_path):
    before = weights(4, CHUNK // 4)
    after = before + weights(*before.shape, seed=1) / 16
    lin = new_history(tmp_path / "m.hk", {"w": before})
    lin.append_delta({"w": after})
    data = bytearray(Path(lin.path).read_bytes())
    data[data.index(before[2].tobytes()) + 3] ^= 1  # in an exponent, which chooses a table
    Path(lin.path).write_bytes(data)
    assert np.array_equal(lin.checkout()["w"][1], after[1])
    with pytest.raises(wb.ChecksumError, match=r"chunk 2 .* coded against is damaged"):
        lin.checkout()["w"][2]
