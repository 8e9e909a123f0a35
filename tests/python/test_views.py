"""take, transpose, reshape, concat and rename."""

import pickle

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_array_equal

import weightbox as wb
from packed_checkpoints import packed_llama

VALUES = np.random.default_rng(0).standard_normal((6, 64), np.float32)


@pytest.fixture
def model(tmp_path):
    tensors = {"blocks": VALUES, "half": VALUES.astype(ml_dtypes.bfloat16), "ids": np.arange(6)}
    wb.save(tmp_path / "m.hk", tensors, {"steps": 3}, encoding={"blocks": "q4_0"})
    return wb.open(tmp_path / "m.hk")


@pytest.mark.parametrize("name", ["blocks", "half", "ids"])
@pytest.mark.parametrize(
    "rows", [[4, 0, 0, -1], range(2, 5), slice(None, None, -2), [], np.arange(6) % 2 == 1]
)
def test_take_moves_rows_undecoded(model, name, rows):
    taken = model[name].take(rows)
    assert (taken.name, taken.encoding) == (name, model[name].encoding)
    assert_array_equal(taken.numpy(), model[name].numpy()[rows])


def test_blocks_are_decoded_only_where_they_would_be_cut(model):
    blocks, values = model["blocks"], model["blocks"].numpy()
    for view, encoding, expected in [
        (blocks.reshape((3, -1, 32)), "q4_0", values.reshape(3, 4, 32)),
        (blocks.reshape(-1), "q4_0", values.ravel()),
        (blocks.reshape(24, 16), "f32", values.reshape(24, 16)),
        (blocks.transpose(), "f32", values.T),
        (model["half"].transpose(), "bf16", model["half"].numpy().T),
        (wb.concat([blocks, blocks.take([1])]), "q4_0", np.vstack([values, values[1]])),
        (wb.concat([blocks, blocks], axis=-1), "q4_0", np.hstack([values, values])),
        (wb.concat((blocks, VALUES), axis=1), "f32", np.hstack([values, VALUES])),
    ]:
        assert view.encoding == encoding
        assert_array_equal(view.numpy(), expected)


def test_thousands_of_experts_are_stacked_and_saved(tmp_path):
    experts = [wb.quantize(np.full((1, 2, 32), i, np.float32), "q8_0") for i in range(3000)]
    wb.save(tmp_path / "m.gguf", {"stack": wb.concat(iter(experts))})
    assert wb.open(tmp_path / "m.gguf")["stack"].raw.tobytes() == b"".join(e.raw for e in experts)


def test_mistakes_are_refused(model):
    half = model["half"]
    for error, text, call in [
        (IndexError, "row -7", lambda: half.take([0, -7])),
        (TypeError, "integers", lambda: half.take([0.5])),
        (TypeError, "6 bools", lambda: half.take([True])),
        (ValueError, r"\[6, 64\] to \[5, 64\]", lambda: half.reshape((5, 64))),
        (ValueError, "384 elements", lambda: half.reshape((5, -1))),
        (ValueError, "only a matrix", model["ids"].transpose),
        (ValueError, "no tensors", lambda: wb.concat([])),
        (ValueError, "no axis 2", lambda: wb.concat([half], 2)),
        (ValueError, "other axes", lambda: wb.concat([half, half.transpose()])),
        (ValueError, "int64 with f32", lambda: wb.concat([model["ids"], VALUES[0]])),
        (KeyError, "blocks", lambda: model.rename({"block": "b"})),
        (ValueError, "'blocks' and 'half' would both", lambda: model.rename({"half": "blocks"})),
        (TypeError, "a str", lambda: model.rename(len)),
    ]:
        with pytest.raises(error, match=text):
            call()


def test_an_endless_chain_is_refused_before_it_overflows_the_stack():
    tensor = wb.concat([VALUES])
    with pytest.raises(ValueError, match="lazy steps"):
        for _ in range(2000):
            tensor = tensor.take([1, 0])
    assert tensor.numpy().sum() == pytest.approx(VALUES[:2].sum())


def test_numpys_functions_of_the_same_names_still_give_arrays(model):
    tensor, values = model["blocks"], model["blocks"].numpy()
    for function, *arguments in [
        (np.transpose,),
        (np.transpose, (1, 0)),
        (np.moveaxis, 0, 1),
        (np.reshape, (3, -1)),
        (np.take, [70, 1]),
    ]:
        result = function(tensor, *arguments)
        assert type(result) is np.ndarray
        assert_array_equal(result, function(values, *arguments))


def test_rename_keeps_the_order_the_bytes_and_the_metadata(model):
    swapped = model.rename({"half": "blocks", "blocks": "half"})
    assert list(swapped) == ["half", "blocks", "ids"] and swapped.metadata["steps"] == 3
    assert np.shares_memory(swapped["half"].raw, model["blocks"].raw)
    assert list(model.rename(str.upper)) == ["BLOCKS", "HALF", "IDS"]
    assert list(model.rename({"ids": "i"}.get)) == ["blocks", "half", "i"]


def test_a_scaled_weight_is_renamed_with_its_scale_applied(tmp_path):
    codes = np.ones((2, 32), ml_dtypes.float8_e4m3fn)
    wb.save(tmp_path / "m.safetensors", {"p.weight": codes, "p.weight_scale": np.float32(3)})
    renamed = wb.open(tmp_path / "m.safetensors").rename({"p.weight": "w"})
    assert list(renamed) == ["w"] and (renamed["w"].dequantize() == 3).all()


def test_results_pickle_as_the_steps_that_make_them(model):
    renamed = model.select("[bh]*").rename(lambda name: f"x.{name}")
    view = wb.concat([renamed["x.half"].take([2, 1]), model["blocks"]]).transpose().reshape(-1)
    model.close()
    assert len(pickle.dumps(view)) < view.nbytes
    again, tensors = pickle.loads(pickle.dumps((view, renamed.select("*f"))))
    assert_array_equal(again.numpy(), view.numpy())
    assert again.name == "x.half" and list(tensors) == ["x.half"]
    assert again.__dask_tokenize__() == view.__dask_tokenize__()
    assert view.take([0]).__dask_tokenize__() != view.take([1]).__dask_tokenize__()


def test_a_merge_rounds_once_and_is_measured_through_views(tmp_path):
    path, base = tmp_path / "m.hk", np.tile(VALUES, (40, 1)).astype(ml_dtypes.bfloat16)
    wb.save(path, {"tuned": base, "frozen": base})
    lineage = wb.Lineage(path)
    lineage.append_lora({"tuned": (VALUES[:1], np.full((240, 1), 1e-4, np.float32))})
    model, exact = lineage.checkout().rename({"tuned": "w"}), lineage.checkout(encoding="f32")
    view = wb.concat([model["frozen"], model["w"]], 1).take(slice(None, None, -1)).transpose()
    with pytest.warns(wb.LossWarning, match="survives in 'fused'"):
        wb.save(tmp_path / "out.hk", {"fused": view})
    wb.save(tmp_path / "out.hk", {"fused": view}, encoding="f32")
    expected = np.hstack([base.astype(np.float32), exact["tuned"].numpy()])[::-1].T
    assert_array_equal(wb.open(tmp_path / "out.hk")["fused"].numpy(), expected)


def test_an_unpacked_selection_pickles(tmp_path):
    packed, twin = packed_llama(tmp_path / "packed", "fp8 blocks")
    some = pickle.loads(pickle.dumps(wb.open(packed).select("*.[qk]_proj.weight").unpack()))
    assert len(some) == 2 and wb.diff(some, wb.open(twin).select("*.[qk]_proj.weight")).equal
