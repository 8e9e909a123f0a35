"""PyTorch checkpoints, built by hand. tests/interop/test_torch_files.py has torch's own."""

import argparse
import collections
import io
import json
import pickle
import re
import zipfile

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from language_models import llama
from models import small_model, weights
from pytorch_builder import STORAGE_CLASSES, Raw, View, archive, call, checkpoint, entries, name


@pytest.fixture
def path(tmp_path):
    return tmp_path / "m.pt"


@pytest.fixture
def opened(path):
    def open_bytes(data):
        path.unlink(missing_ok=True)
        path.write_bytes(data)
        return wb.open(path)

    return open_bytes


def of_pickle(data):
    return archive({"data.pkl": data})


@pytest.mark.parametrize("zip64", [False, True])
def test_a_state_dict_is_mapped_in_its_order(opened, zip64):
    arrays = {"z.weight": weights(3, 4), "a": np.float32(2), "empty": np.zeros((0, 5), np.int8)}
    model = opened(checkpoint(arrays, zip64))
    assert model.format == "pytorch"
    assert list(model) == list(arrays)
    assert dict(model.header) == {"tensor_count": 3, "foreign_objects": []}
    for key, array in arrays.items():
        assert model[key].shape == array.shape
        assert np.array_equal(model[key].numpy(), array)
    assert np.shares_memory(model["z.weight"].numpy(), model["z.weight"].numpy())


@pytest.mark.parametrize("dtype", [*STORAGE_CLASSES, "uint16", "uint64", "float8_e4m3fn"])
def test_every_dtype(opened, dtype):
    array = np.arange(6).reshape(2, 3).astype(getattr(ml_dtypes, dtype, dtype))
    found = opened(checkpoint({"w": array}))["w"].numpy()
    assert found.dtype == array.dtype
    assert found.tobytes() == array.tobytes()


@pytest.mark.parametrize("dtype", ["int8", "int16", "float32", "int64"])
def test_any_strides_give_the_logical_values(opened, dtype):
    random = np.random.default_rng(0)
    storage = random.integers(-100, 100, 6000).astype(dtype)
    views = {
        "transposed": View(storage, 3, (70, 50), (1, 70)),
        "read in pieces that split rows": View(storage, 0, (7, 131, 333), (5, 1, 17)),
    }
    for i in range(100):
        ndim = random.integers(1, 6)
        shape = tuple(random.integers(1, 7, ndim).tolist())
        strides = tuple(random.choice([0, 1, 2, 3, 6, 12, 36, 200], ndim).tolist())
        views[f"v{i}"] = View(storage, i, shape, strides)
    model = opened(checkpoint(views))
    for key, view in views.items():
        strides = [stride * storage.itemsize for stride in view.strides]
        wanted = np.lib.stride_tricks.as_strided(storage[view.offset :], view.shape, strides)
        assert np.array_equal(model[key].numpy(), wanted), view
        assert np.array_equal(model[key][-1], wanted[-1]), view


def test_tensors_that_share_a_storage_share_memory_and_stay_tied(opened, tmp_path):
    storage = weights(64 * 64)
    whole = View(storage, 0, (64, 64), (64, 1))
    model = opened(checkpoint({"a": whole, "b": whole, "row": View(storage, 64, (1, 64), (7, 1))}))
    assert np.shares_memory(model["a"].numpy(), model["b"].numpy())
    assert np.shares_memory(model["a"].numpy()[1], model["row"].numpy())
    wb.convert(model.path, tmp_path / "m.hk")
    assert (tmp_path / "m.hk").stat().st_size < 2 * storage.nbytes


def test_nesting_gives_dotted_names_and_plain_values_become_metadata(opened):
    parameter = call("torch._utils._rebuild_parameter", weights(2), True, {})
    saved = {
        "state_dict": {"fc.weight": parameter},
        "optimizer": {"state": {0: {"exp_avg": weights(2)}}, "groups": [{"betas": (0.9, 0.5)}]},
        "ema": [weights(1), 7],
        **{"epoch": -3, "seed": 2**64 - 1, "best": None, "done": True, "blob": b"\0\xff"},
        **{"tags": ["é", ""], "size": call("torch.Size", (2, 3)), "none": [], 0.5: {}},
    }
    model = opened(checkpoint(saved))
    assert list(model) == ["state_dict.fc.weight", "optimizer.state.0.exp_avg", "ema.0"]
    assert dict(model.metadata) == {
        **{"optimizer.groups.0.betas": [0.9, 0.5], "ema.1": 7},
        **{"epoch": -3, "seed": 2**64 - 1, "best": None, "done": True, "blob": b"\0\xff"},
        **{"tags": ["é", ""], "size": [2, 3], "none": [], "0.5": {}},
    }
    assert list(opened(checkpoint(weights(2)))) == ["tensor"]


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_what_python_pickles_with_each_protocol(opened, protocol):
    settings = argparse.Namespace(rate=1)
    settings.parent = settings  # a cycle inside a foreign object is never followed
    shared = {"n": [0, 255, 256, 65536, -1, 2**40, -(2**63)], "long": "x" * 300}
    saved = collections.OrderedDict(
        a=shared,
        b=collections.defaultdict(list, shared),
        blob=b"\x80abc",
        many=[str(i) for i in range(1500)],
        args=settings,
        huge=2**100,
        queue=collections.deque([1]),
        set={1},
    )
    model = opened(of_pickle(pickle.dumps(saved, protocol)))
    flat = {f"{outer}.{key}": value for outer in "ab" for key, value in shared.items()}
    assert dict(model.metadata) == {**flat, "blob": saved["blob"], "many": saved["many"]}
    foreign = dict(model.header["foreign_objects"])
    assert foreign.pop("set").endswith("set")
    assert foreign == {"args": "argparse.Namespace", "huge": "int", "queue": "collections.deque"}


def test_a_foreign_object_is_listed_never_called_and_named_in_a_loss(opened, tmp_path):
    saved = {"w": weights(2), "hook": call("os.mkdir", str(tmp_path / "called"), weights(5))}
    model = opened(checkpoint(saved))
    assert list(model) == ["w"]
    assert model.header["foreign_objects"] == [["hook", "os.mkdir"]]
    with pytest.warns(wb.LossWarning, match=r"1 foreign object.*20 bytes.*'hook' \(os.mkdir\)"):
        wb.convert(model.path, tmp_path / "m.safetensors")
    assert not (tmp_path / "called").exists()


def test_a_whole_pickled_module_is_not_taken_for_an_empty_model(opened):
    with pytest.raises(wb.UnsupportedError, match=r"'model' \(net.Net\).*state_dict\(\)"):
        opened(checkpoint({"epoch": 1, "model": call("net.Net", weights(2))}))


def doubling(levels):
    value = [1, "a"]
    for _ in range(levels):
        value = [value, value]
    return value


def cyclic():
    value = {"a": []}
    value["a"].append(value)
    return value


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: pickle.dumps(cyclic(), 2), "cyclic: 'a.0' holds itself"),
        (lambda: pickle.dumps(doubling(60), 2), "shares its objects so often"),
        (lambda: pickle.dumps(["x" * 100_000] * 100_000, 2), "shares its objects so often"),
        (lambda: pickle.dumps({"x" * 100_000: [None] * 100_000}, 2), "expands past the limit"),
        (lambda: b"\x80\2N" + b"\x85" * 100_000 + b".", "too deep: the limit is 64"),
        (lambda: b"\x80\2N" + b"(1" * 2**23 + b".", "too large: the limit is 16777216"),
        (lambda: b"\x80\2N." + bytes(64 << 20), "too large.*64 MiB"),
        (lambda: b"\x80\2Nr\xff\xff\xff\xff.", "out of sequence"),
        (lambda: b"\x80\2h\0.", "has not made"),
        (lambda: b"\x80\2N(\x85.", "lacks its operands"),
        (lambda: b"\x80\2)Na.", "cannot hold them"),
        (lambda: b"\x80\2X\xff\xff\xff\x7f.", "ends too early"),
        (lambda: b"\x80\2cos\n", "ends too early"),
        (lambda: pickle.dumps({"a": 1}, 0), "opcode 0x64.*pickle_protocol"),
    ],
)
def test_a_bad_pickle_is_refused(opened, make, cause):
    with pytest.raises(wb.FormatError, match=rf"m\.pt: the pickle .*{cause}"):
        opened(of_pickle(make()))


def test_sharing_and_depth_within_the_limits_are_read(opened):
    assert len(opened(of_pickle(pickle.dumps(doubling(10), 2))).metadata) == 2048
    assert len(opened(of_pickle(b"\x80\2N" + b"\x85" * 64 + b".")).metadata) == 1


@pytest.mark.parametrize(
    ("offset", "shape", "strides", "cause"),
    [
        (1, (2, 3), (3, 1), "reach past the 24 bytes"),
        (0, (2, 3), (4, 1), "reach past"),
        (0, (5, 1), (2**62, 1), "reach past"),
        (0, (2**40, 2**40), (0, 0), "impossibly large"),
        (0, (2, 3), (3,), "a stride for each axis"),
        (5, (2,), (-1,), "a stride for each axis"),
        (0, (1,) * 9, (1,) * 9, "at most 8"),
    ],
)
def test_a_bad_view_is_refused_by_name(opened, offset, shape, strides, cause):
    with pytest.raises(wb.FormatError, match=f"tensor 'w': .*{cause}"):
        opened(checkpoint({"w": View(weights(6), offset, shape, strides)}))


def zipped(files, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", compression) as out:
        out.comment = b"repacked"
        for key, contents in files.items():
            out.writestr(key, contents)
    return data.getvalue()


def test_an_archive_that_another_tool_packed_again(opened):
    files = {f"x/{key}": data for key, data in reversed(entries({"w": weights(5)}).items())}
    assert np.array_equal(opened(zipped(files))["w"], weights(5))
    with pytest.raises(wb.UnsupportedError, match=r"compressed.*torch\.save"):
        opened(zipped(files, zipfile.ZIP_DEFLATED))


def test_a_bad_archive_is_refused(opened):
    files = entries({"w": weights(6)})
    without_storage = {key: data for key, data in files.items() if key != "data/0"}
    storage = Raw(b"(X\7\0\0\0storage" + name("torch.ComplexDoubleStorage") + b"X\1\0\0\0000NK\1tQ")
    complex128 = call("torch._utils._rebuild_tensor_v2", storage, 0, (), (), False, {})
    for data, cause in [
        (archive(without_storage), "tensor 'w': the archive lacks its storage '0'"),
        (archive({**files, "data/0": bytes(20)}), "tensor 'w': .* has 20 bytes, not 24"),
        (archive({**files, "byteorder": b"big"}), "byte order is 'big'"),
        (archive(files).replace(b"PK\1\2", b"PK\1\3"), "directory is damaged"),
        (archive(files).replace(b"data/0", b"data/1", 1), "not where the directory says"),
        (checkpoint({"a": {"b": weights(1)}, "a.b": weights(1)}), "two tensors are named 'a.b'"),
        (checkpoint({"w": complex128}), "tensor 'w': unknown dtype 'ComplexDoubleStorage'"),
        (zipped({"a/data.pkl": b"N.", "b/data.pkl": b"N."}), "'data.pkl' twice"),
        (zipped({"w.npy": b""}), "NumPy archive.*numpy.load"),
        (zipped({"m/model.safetensors": b""}), "no PyTorch checkpoint.*unpack it"),
    ]:
        with pytest.raises(wb.Error, match=cause):
            opened(data)


def test_a_cut_download_gives_both_sizes_and_the_first_cut_tensor(opened):
    arrays = {key: weights(64, 64, seed=i) for i, key in enumerate(("first", "second", "third"))}
    data = checkpoint(arrays)
    cut = data.index(arrays["second"].tobytes()) + 10
    with pytest.raises(wb.FormatError, match=f"it has {cut} bytes of at least.*'second'") as error:
        opened(data[:cut])
    assert len(data) - 1000 < int(re.search(r"at least (\d+)", str(error.value))[1]) <= len(data)
    for size in (*range(4, 700, 7), len(data) - 1):
        with pytest.raises(wb.FormatError, match="cut short"):
            opened(data[:size])


def test_verify_checks_each_storage(path):
    arrays = small_model()
    data = checkpoint(arrays)
    path.write_bytes(data)
    assert wb.verify(path).ok
    at = data.index(arrays["embed.weight"].tobytes())
    path.write_bytes(data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :])
    (problem,) = wb.verify(path).problems
    assert "tensor 'embed.weight' does not match its CRC-32" in problem


@pytest.mark.parametrize("encoding", [None, "f16"])
def test_a_conversion_gives_damage_no_fresh_checksum(path, tmp_path, encoding):
    arrays, out = {"sound": weights(2, 4), "hit": weights(3, 4, seed=1)}, tmp_path / "out.hk"
    data = bytearray(checkpoint(arrays))
    data[data.index(arrays["hit"].tobytes())] ^= 1
    path.write_bytes(data)
    with pytest.raises(wb.ChecksumError, match=r"m\.pt: tensor 'hit'.*CRC-32.*verify=False"):
        wb.convert(path, out, encoding)
    with pytest.raises(wb.ChecksumError, match="'hit'"):
        wb.open(path, verify=True)["hit"].numpy()
    assert not out.exists()
    assert (wb.open(path)["hit"].numpy() != arrays["hit"]).sum() == 1
    wb.convert(path, out, {"hit": "skip"})
    wb.convert(wb.open(path, verify=False), out, encoding)
    assert list(wb.open(out)) == list(arrays)


@pytest.mark.parametrize("protocol", [2, 4])
def test_the_older_format_is_named(opened, protocol):
    with pytest.raises(wb.FormatError, match=r"before torch 1\.6.*torch\.save\(torch\.load"):
        opened(pickle.dumps(0x1950A86A20F9469CFC6C, protocol) + pickle.dumps(1001, protocol))


def test_writing_and_editing_are_refused_and_the_advice_works(path, tmp_path):
    path.write_bytes(data := checkpoint({"w": weights(2)}))
    for dst in ("m.pt", "x.bin", "x.PTH", "x.ckpt", "x.pytorch"):
        with pytest.raises(ValueError, match=r"read, never written.*\.safetensors"):
            wb.convert(path, tmp_path / dst)
    with pytest.raises(ValueError, match="read, never written"):
        wb.convert(path, tmp_path / "x", format="pytorch")
    with pytest.raises(wb.UnsupportedError, match="read, never edited: convert it to HK"):
        wb.set_metadata(path, {"k": "v"})
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == data
    wb.convert(path, tmp_path / "m.hk")
    wb.set_metadata(tmp_path / "m.hk", {"k": "v"})
    assert wb.verify(tmp_path / "m.hk", source=path).ok


def bin_folder(folder, shards):
    """The files of a model that was saved as safetensors, with .bin weights in their place."""
    arrays = [(key, tensor.numpy()) for key, tensor in wb.open(folder).items()]
    (folder / "model.safetensors").unlink()
    places = {}
    for index in range(shards):
        file = f"pytorch_model{f'-{index + 1:05}-of-{shards:05}' if shards > 1 else ''}.bin"
        part = dict(arrays[index * len(arrays) // shards : (index + 1) * len(arrays) // shards])
        (folder / file).write_bytes(checkpoint(part))
        places |= dict.fromkeys(part, file)
    if shards > 1:
        (folder / "pytorch_model.bin.index.json").write_text(json.dumps({"weight_map": places}))
    for other in ("training_args.bin", "optimizer.pt", "rng_state.pth"):
        (folder / other).write_bytes(checkpoint({"step": weights(1)}))


@pytest.mark.parametrize("shards", [1, 3])
def test_a_folder_of_bin_weights_gives_the_gguf_that_safetensors_gives(tmp_path, shards):
    folder = tmp_path / "model"
    llama(folder)
    wb.convert(folder, tmp_path / "safetensors.gguf", "q8_0")
    bin_folder(folder, shards)
    assert wb.open(folder).format == "pytorch"
    assert list(wb.open(max(folder.glob("pytorch_model*.bin")))) == list(wb.open(folder))
    wb.convert(folder, tmp_path / "bin.gguf", "q8_0")
    assert (tmp_path / "bin.gguf").read_bytes() == (tmp_path / "safetensors.gguf").read_bytes()


def with_lora_record(tmp_path, saved, target="fc"):
    wb.save(tmp_path / "m.hk", {"fc.weight": weights(5, 4)})
    lineage = wb.Lineage(tmp_path / "m.hk")
    lineage.append_record("lora_adapter", checkpoint(saved), target=target)
    return lineage


SELF_PLAY = {"rank": 2, "scaling": 4.0, "A": weights(2, 4, seed=1), "B": weights(5, 2, seed=2)}


def test_a_self_play_record_of_hknt_applies_and_can_be_made_a_generation(tmp_path):
    lineage = with_lora_record(tmp_path, SELF_PLAY)
    wanted = weights(5, 4) + 4 * SELF_PLAY["B"] @ SELF_PLAY["A"]
    tuned = lineage.checkout()
    assert np.allclose(tuned["fc.weight"], wanted, atol=1e-6)
    assert np.allclose(pickle.loads(pickle.dumps(tuned))["fc.weight"], wanted, atol=1e-6)
    lineage.append(lineage.head.operations(), on="base")
    assert [record.foreign for record in lineage.log()] == [True, False]
    assert np.allclose(lineage.checkout()["fc.weight"], wanted, atol=1e-6)


@pytest.mark.parametrize(
    "saved",
    [
        {"fc.lora_A": SELF_PLAY["A"], "fc.lora_B": SELF_PLAY["B"]},
        SELF_PLAY | {"magnitude": weights(5)},
        SELF_PLAY | {"scaling": float("nan")},
    ],
)
def test_a_record_of_any_other_layout_stays_opaque(tmp_path, saved):
    with pytest.raises(wb.LineageError, match="opaque bytes"):
        with_lora_record(tmp_path, saved).checkout()


def test_a_self_play_record_for_another_model_is_refused(tmp_path):
    with pytest.raises(wb.FormatError, match=r"no tensor is named 'other\.weight'"):
        with_lora_record(tmp_path, SELF_PLAY, "other").checkout()
