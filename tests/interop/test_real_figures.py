"""Measurements and an extraction on real weights, against NumPy in float64."""

import numpy as np
import peft
import pytest
import torch
from huggingface_hub import snapshot_download
from transformers import AutoModelForCausalLM, AutoTokenizer

import weightbox as wb


@pytest.fixture(scope="module")
def folders():
    files = ["*.json", "merges.txt", "model.safetensors"]
    names = ("HuggingFaceTB/SmolLM2-135M", "HuggingFaceTB/SmolLM2-135M-Instruct")
    return [snapshot_download(name, allow_patterns=files) for name in names]


def wide(tensor):
    return tensor.dequantize().astype(np.float64)


def squared_singular_values(matrix):
    tall = matrix if len(matrix) >= matrix.shape[1] else matrix.T
    return np.linalg.eigvalsh(tall.T @ tall)[::-1]


def assert_figures(tensor):
    values = wide(tensor)
    sigmas = abs(values - values.mean()) / values.std()
    assert tensor.stats(0).kurtosis == pytest.approx(np.mean(np.square(sigmas**2)) - 3, rel=1e-9)
    found = tensor.outliers()
    expected = np.sort(np.partition(sigmas, -20, None)[-20:])[::-1]
    np.testing.assert_allclose([each.sigmas for each in found], expected, rtol=1e-9)
    assert all(values[each.index] == each.value for each in found)
    for axis in (0, 1):
        profile = tensor.profile(axis)
        np.testing.assert_allclose(profile.rms, np.sqrt(np.mean(values**2, 1 - axis)), rtol=1e-12)
        np.testing.assert_allclose(profile.mean, values.mean(1 - axis), rtol=1e-12, atol=1e-15)
        np.testing.assert_array_equal(profile.peak, abs(values).max(1 - axis))
    exact = np.sqrt(squared_singular_values(values)[:16])
    np.testing.assert_allclose(tensor.spectrum(16), exact, rtol=1e-3)


@pytest.mark.parametrize("encoding", ["bf16", "q4_0"])
def test_a_layer_of_smollm2(folders, encoding):
    base = wb.open(folders[0]).select("model.layers.11.*_proj.weight")
    tuned = {name: wb.quantize(wb.open(folders[1])[name], encoding) for name in base}
    found = wb.diff(base, tuned)
    for name, tensor in tuned.items():
        expected = np.linalg.norm(wide(tensor) - wide(base[name])) / np.linalg.norm(
            wide(base[name])
        )
        assert found[name].relative_error == pytest.approx(expected, rel=1e-9)
        assert_figures(tensor)
        assert_figures(found.delta(name))


def test_gpt2s_steep_and_transposed_matrices(gpt2_folder):
    model = wb.open(gpt2_folder)
    for name in ("wpe.weight", "h.3.attn.c_attn.weight"):
        assert_figures(model[name])
    exact = np.linalg.svd(wide(model["wpe.weight"]), compute_uv=False)
    np.testing.assert_allclose(model["wpe.weight"].spectrum(60), exact[:60], rtol=1e-3)
    np.testing.assert_allclose(model["wpe.weight"].spectrum(), exact, rtol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning:peft")
def test_instruct_as_a_lora_of_its_base(folders, tmp_path):
    adapter = wb.extract_lora(*folders)
    adapter.save(tmp_path / "adapter")
    network = AutoModelForCausalLM.from_pretrained(folders[0], dtype=torch.float32)
    peft.PeftModel.from_pretrained(network, tmp_path / "adapter")
    base, tuned = map(wb.open, folders)
    assert set(adapter.targets) == {name for name, tensor in base.items() if tensor.ndim == 2}
    ratios = []
    for name, target in adapter.targets.items():
        change = wide(tuned[name]) - wide(base[name])
        layer = network.get_submodule(name.removesuffix(".weight"))
        left = np.linalg.norm(change - layer.get_delta_weight("default").detach().numpy())
        squares = squared_singular_values(change)
        ratios.append(left / np.sqrt(squares[16:].sum()))
        assert target.kept == pytest.approx(1 - left**2 / squares.sum(), abs=1e-4)
    print(f"the worst of {len(ratios)} errors is {max(ratios):.5f} of the exact SVD's")
    assert max(ratios) < 1.01

    tokenizer = AutoTokenizer.from_pretrained(tmp_path / "adapter")
    assert tokenizer.chat_template == AutoTokenizer.from_pretrained(folders[1]).chat_template
    assert adapter.others
    for name in adapter.others:
        weight = (
            network.get_submodule(name.removesuffix(".weight")).modules_to_save["default"].weight
        )
        np.testing.assert_array_equal(weight.detach(), tuned[name].dequantize())
