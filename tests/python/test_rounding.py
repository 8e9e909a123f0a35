"""What rounding leaves of an update, the advice that keeps it, and stochastic rounding."""

import os
import subprocess
import sys
import warnings

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb
from language_models import Q, interleaved, llama
from weightbox.operations import Add, Copy

SHAPE = (300, 512)  # more than two of the tiles that are measured apart
DTYPES = {
    "bf16": ml_dtypes.bfloat16,
    "f16": np.float16,
    "fp8_e4m3": ml_dtypes.float8_e4m3fn,
    "fp8_e5m2": ml_dtypes.float8_e5m2,
}


def normal(shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def tuned(tmp_path, encoding, size):
    """A history whose LoRA changes 'w' by about `size` of its weights, the base, and the update."""
    path = tmp_path / "model.hk"
    wb.save(path, {"w": normal(SHAPE), "other": normal((2, 32))}, encoding=encoding)
    a, b = normal((4, SHAPE[1]), 1), normal((SHAPE[0], 4), 2) * np.float32(size / 2)
    lineage = wb.Lineage(path)
    lineage.append_lora({"w": (a, b)})
    return lineage, wb.open(path)["w"].dequantize(), b.astype(np.float64) @ a


def share_kept(values, base, update):
    return ((values.astype(np.float64) - base) * update).sum() / (update * update).sum()


def quietly(call, *args, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", wb.LossWarning)
        return call(*args, **options)


def advice_of(report):
    (loss,) = (loss for loss in report.losses if "survives" in loss)
    return {loss.hint.option: loss.hint.value}


@pytest.mark.parametrize(
    ("base_encoding", "encoding", "size", "advice"),
    [
        ("bf16", None, 1e-3, {"rounding": "stochastic"}),
        ("f16", None, 1e-4, {"rounding": "stochastic"}),
        ("bf16", "f16", 1e-4, {"rounding": "stochastic"}),
        ("q4_0", "q4_0", 1e-2, {"encoding": "f16"}),
        ("q8_0", "q8_0", 1e-3, {"encoding": "f16"}),
        ("dq4", "dq4", 1e-2, {"encoding": "f16"}),
    ],
)
def test_a_lost_update_is_reported_with_advice_that_keeps_it(
    tmp_path, base_encoding, encoding, size, advice
):
    lineage, base, update = tuned(tmp_path, base_encoding, size)
    out = tmp_path / "merged.hk"
    planned = lineage.merge(out, encoding=encoding, dry_run=True)
    with pytest.warns(wb.LossWarning, match="survives in 'w'"):
        report = lineage.merge(out, encoding=encoding)
    kept = share_kept(wb.open(out)["w"].dequantize(), base, update)
    assert kept < 0.9
    assert [row.survived for row in report.tensors] == [pytest.approx(kept, abs=2e-3), None]
    assert planned.tensors == report.tensors and planned.losses == report.losses
    assert advice_of(report) == advice

    report = lineage.merge(out, **{"encoding": encoding, **advice})
    assert not report.losses
    assert share_kept(wb.open(out)["w"].dequantize(), base, update) == pytest.approx(1, abs=0.1)


def test_f16_is_not_advised_where_it_would_lose_the_update_too(tmp_path):
    path, out = tmp_path / "model.hk", tmp_path / "merged.hk"
    wb.save(path, {"w": np.sign(normal(SHAPE))}, encoding="q4_0")
    lineage = wb.Lineage(path)
    lineage.append([Add("w", normal(SHAPE, 1), 2e-5)])
    assert advice_of(quietly(lineage.merge, out, encoding="q4_0")) == {"encoding": "f32"}
    assert lineage.merge(out, encoding="f32").tensors[0].survived == 1


def test_the_default_is_still_the_nearest_value(tmp_path):
    lineage, base, update = tuned(tmp_path, "bf16", 0.1)
    exact = lineage.checkout(encoding="f32")
    assert (exact["w"].encoding, exact["other"].encoding) == ("f32", "bf16")
    np.testing.assert_allclose(exact["w"].numpy(), base + update, atol=1e-6)
    report = lineage.merge(tmp_path / "merged.hk")
    assert not report.losses and report.tensors[0].survived == pytest.approx(1, abs=1e-3)
    nearest = exact["w"].numpy().astype(ml_dtypes.bfloat16)
    assert wb.open(tmp_path / "merged.hk")["w"].raw.tobytes() == nearest.tobytes()


def test_an_unrounded_checkout_is_measured_when_it_is_rounded_later(tmp_path):
    lineage, _, _ = tuned(tmp_path, "bf16", 1e-3)
    with pytest.warns(wb.LossWarning, match="survives"):
        wb.convert(lineage.checkout(encoding="f32"), tmp_path / "merged.hk", encoding="bf16")
    with pytest.raises(ValueError, match="f32, f16 or bf16"):
        lineage.checkout(encoding="q4_0")


@pytest.mark.parametrize("options", [{}, {"encoding": lambda tensor: None}])
def test_a_merge_is_measured_under_llama_cpps_names_and_row_order(tmp_path, options):
    llama(tmp_path / "base", width=256, layers=1)
    wb.convert(tmp_path / "base", tmp_path / "model.hk")
    lineage, base = wb.Lineage(tmp_path / "model.hk"), wb.open(tmp_path / "base")[Q].dequantize()
    update = normal(base.shape, 1) * base.std() * np.float32(1e-3)
    lineage.append([Add(Q, update)])
    for rounding, is_lost in [("nearest", True), ("stochastic", False)]:
        report = quietly(lineage.merge, tmp_path / "out.gguf", rounding=rounding, **options)
        (row,) = (row for row in report.tensors if row.survived is not None)
        stored = wb.open(tmp_path / "out.gguf")["blk.0.attn_q.weight"].dequantize()
        kept = share_kept(stored, interleaved(base, 4), interleaved(update, 4))
        assert row.survived == pytest.approx(kept, abs=2e-3)
        assert (kept < 0.9) == any("survives" in loss for loss in report.losses) == is_lost


def test_a_vector_gets_advice_of_its_own(tmp_path):
    path = tmp_path / "model.hk"
    wb.save(path, {"norm": np.full(8, 1.5, ml_dtypes.bfloat16)})
    wb.Lineage(path).append([Add("norm", np.full(8, 1e-6, np.float32))])
    report = quietly(wb.Lineage(path).merge, tmp_path / "out.hk", rounding="stochastic")
    assert report.losses[0].endswith("""encoding={'norm': "f32"}""")
    assert not wb.Lineage(path).merge(tmp_path / "out.hk", encoding={"norm": "f32"}).losses


@pytest.mark.parametrize("names", [("a_head", "w"), ("w", "z_head")])
@pytest.mark.parametrize("encoding", [None, "f16", "f32"])
def test_a_copy_of_a_merged_tensor_stays_tied_to_it(tmp_path, names, encoding):
    path, (head,) = tmp_path / "model.hk", set(names) - {"w"}
    wb.save(path, {name: normal((64, 64)).astype(ml_dtypes.bfloat16) for name in names})
    wb.Lineage(path).append([Add("w", normal((64, 64), 1), 1e-3), Copy(head, "w")])
    lineage, base = wb.Lineage(path), wb.open(path)["w"].dequantize()
    assert not lineage.merge(tmp_path / "a.hk", encoding=encoding, rounding="stochastic").losses
    wb.save(tmp_path / "b.hk", lineage.checkout(encoding=encoding), rounding="stochastic")
    for merged in (wb.open(tmp_path / "a.hk"), wb.open(tmp_path / "b.hk")):
        assert np.shares_memory(merged["w"].raw, merged[head].raw)
        assert share_kept(merged[head].dequantize(), base, 1e-3 * normal((64, 64), 1)) > 0.9


@pytest.mark.parametrize("encoding", DTYPES)
def test_stochastic_rounding_picks_a_neighbour_without_bias(tmp_path, encoding):
    dtype = DTYPES[encoding]
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    # From zero, a subnormal, two normal values and the last but one, to the next value up.
    top = np.array(ml_dtypes.finfo(dtype).max, dtype).view(bits)
    codes = np.array([0, 1, top // 2, top // 2 + 1, top - 1], bits)
    low, high = (c.view(dtype).astype(np.float64) for c in (codes, codes + 1))
    signs, shares = np.array([1, -1, 1, -1, 1]), np.array([0.25, 0.5, 0.125, 0, 0.875])
    values = np.repeat((signs * (low + shares * (high - low)))[:, None], 20_001, 1)
    wb.save(tmp_path / "m.hk", {"w": values}, encoding=encoding, rounding="stochastic")
    stored = wb.open(tmp_path / "m.hk")["w"].dequantize() * signs[:, None]
    up = stored == high[:, None]
    assert (up | (stored == low[:, None])).all() and not up[3].any()
    np.testing.assert_allclose(up.mean(axis=1), shares, atol=0.015)
    assert abs(np.corrcoef(up[1, 1:], up[1, :-1])[0, 1]) < 0.03


@pytest.mark.parametrize("encoding", ["bf16", "f16"])
def test_stochastic_rounding_keeps_what_is_not_finite_and_refuses_overflow(tmp_path, encoding):
    values = np.array([[np.nan, np.inf, -np.inf, -0.0]], np.float32)
    options = {"encoding": encoding, "rounding": "stochastic"}
    wb.save(tmp_path / "m.hk", {"w": values}, **options)
    assert wb.open(tmp_path / "m.hk")["w"].dequantize().tobytes() == values.tobytes()
    with pytest.raises(ValueError, match="overflow"):
        wb.save(tmp_path / "m.hk", {"w": np.full((1, 1), np.finfo("f4").max)}, **options)


def test_the_draws_depend_on_the_name_and_not_on_threads_or_kernels(tmp_path):
    wb.save(tmp_path / "in.hk", {name: normal((301, 701)) for name in "abc"})
    code = (
        "import sys, weightbox as wb; wb.convert(*sys.argv[1:3], {'c': 'f16', None: 'bf16'}, "
        "rounding='stochastic', threads=int(sys.argv[3]))"
    )
    fingerprints = set()
    for isa, threads in {("scalar", "1"), (wb.isa(), "3"), (wb.isa().replace("512", "2"), "2")}:
        command = [sys.executable, "-c", code, tmp_path / "in.hk", tmp_path / "out.hk", threads]
        subprocess.run(command, check=True, env={**os.environ, "WEIGHTBOX_ISA": isa})
        fingerprints.add(wb.open(tmp_path / "out.hk").fingerprint)
    out = wb.open(tmp_path / "out.hk")
    assert len(fingerprints) == 1
    assert (out["a"].numpy() != out["b"].numpy()).mean() == pytest.approx(1 / 3, abs=0.02)


def test_quantized_tensors_get_their_nearest_codes_and_say_so(tmp_path):
    tensors = {"w": normal((4, 64))}
    report = wb.save(tmp_path / "m.hk", tensors, encoding="q8_0", rounding="stochastic")
    assert "nearest codes" in report.fallbacks[0]
    assert (wb.open(tmp_path / "m.hk")["w"].raw == wb.quantize(tensors["w"], "q8_0").raw).all()
    with pytest.raises(ValueError, match="nearest stochastic"):
        wb.save(tmp_path / "m.hk", tensors, rounding="up")
