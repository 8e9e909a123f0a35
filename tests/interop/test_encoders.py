"""Our encoders against ggml's: the same bytes, or for the searching ones no greater error."""

import numpy as np
import pytest
from huggingface_hub import hf_hub_download
from safetensors import safe_open

import ggml
import weightbox as wb

pytestmark = pytest.mark.skipif(not ggml.available(), reason="WEIGHTBOX_LLAMA_CPP is not set")

SAME_BYTES = [
    *("f16", "bf16", "q1_0", "q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q8_1", "q8_k"),
    *("tq1_0", "tq2_0", "mxfp4", "nvfp4"),
]
SEARCHED = ["q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs"]
GRIDS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]


@pytest.fixture(scope="module")
def gpt2():
    """512 blocks from each of GPT-2's 50 matrices, laid out as in a GGUF file."""
    random, samples = np.random.default_rng(0), {}
    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as model:
        for name in model.keys():  # noqa: SIM118 (it is not iterable)
            if len(model.get_slice(name).get_shape()) == 2:
                matrix = model.get_tensor(name)
                blocks = (matrix.T if name.startswith("h.") else matrix).reshape(-1, 256)
                samples[name] = random.choice(blocks, 512, replace=False)
    assert len(samples) == 50
    return samples


def awkward_blocks():
    random = np.random.default_rng(0)

    def powers(low, high):
        return 2.0 ** random.integers(low, high, (1024, 1))

    shape = (1024, 256)
    just_below = 1 - random.integers(0, 40, (1024, 1)) * 2.0**-24
    blocks = [
        random.standard_normal(shape) * powers(-100, 8),
        random.integers(-24, 25, shape) * powers(-14, 6),  # ties, and peaks of either sign
        random.uniform(-1, 1, shape).clip(-0.5, 0.5) * powers(-40, 8) * just_below,
        random.uniform(1, 2, shape) * powers(-20, 8) * random.choice([-1, 1], (1024, 1)),
        random.standard_normal((1024, 1)) * np.ones(shape),
        np.copysign(0, random.standard_normal((16, 256))),
        random.uniform(-2047, 2047, shape),
    ]
    return np.concatenate(blocks).astype(np.float32)


@pytest.mark.parametrize("encoding", SAME_BYTES)
def test_the_same_bytes_as_ggml(encoding, gpt2):
    values = np.concatenate([awkward_blocks(), *gpt2.values()])
    assert np.array_equal(wb.quantize(values, encoding).raw, ggml.quantize(encoding, values))


@pytest.mark.parametrize("encoding", SEARCHED)
def test_no_more_error_than_ggml_on_gpt2(encoding, gpt2):
    """ggml decodes both, so this also shows that it reads our blocks."""
    values = np.stack(list(gpt2.values()))
    x = values.reshape(len(gpt2), -1).astype(np.float64)
    ours, theirs = (
        ggml.to_float(encoding, blocks).reshape(x.shape) - x
        for blocks in (wb.quantize(values, encoding).raw, ggml.quantize(encoding, values))
    )
    ratios = np.sqrt((ours**2).sum(1) / (theirs**2).sum(1))
    assert {name: ratio for name, ratio in zip(gpt2, ratios, strict=True) if ratio > 1.005} == {}

    # A model suffers most from errors in its large weights, and from their shrinking.
    assert ((x * ours) ** 2).sum() <= ((x * theirs) ** 2).sum()
    if encoding not in ("q2_k", "q3_k"):  # ggml shrinks these two's largest weights a little less
        large = x * (np.abs(x) > 2.5 * x.std(1, keepdims=True))
        assert (large * ours).sum() >= (large * theirs).sum()


@pytest.fixture(scope="module")
def gpt2_with_importance():
    """Rows of matrices that follow a layer norm, whose gain and bias set the inputs' sizes."""
    pairs = []
    with safe_open(hf_hub_download("openai-community/gpt2", "model.safetensors"), "np") as model:
        for layer in (0, 3, 7, 11):
            for norm, matrix in (("ln_1", "attn.c_attn"), ("ln_2", "mlp.c_fc")):
                gain, bias = (model.get_tensor(f"h.{layer}.{norm}.{x}") for x in ("weight", "bias"))
                rows = model.get_tensor(f"h.{layer}.{matrix}.weight").T[::100]
                pairs.append((rows, gain**2 + bias**2))
    return pairs


@pytest.mark.parametrize("encoding", SEARCHED + GRIDS + ["q4_0", "q4_1", "q5_0", "q5_1", "q8_0"])
def test_no_more_weighted_error_than_ggml_with_importance(encoding, gpt2_with_importance):
    ratios = []
    for values, squares in gpt2_with_importance:
        blocks = wb.quantize(values, encoding, importance=squares).raw
        ours, theirs = (
            ((ggml.to_float(encoding, data).reshape(values.shape) - values) ** 2 @ squares).sum()
            for data in (blocks, ggml.quantize(encoding, values, squares))
        )
        ratios.append(ours / theirs)
    assert np.exp(np.log(ratios).mean()) <= 1.02, ratios
    assert max(ratios) <= 1.1, ratios


@pytest.mark.parametrize("encoding", SEARCHED)
@pytest.mark.parametrize("guided", [False, True])
def test_values_on_the_grid_lose_no_more_than_in_ggml(encoding, guided, gpt2_with_importance):
    """Up to a hundredth of what their first rounding lost."""

    def decoded(data):
        return ggml.to_float(encoding, data).reshape(values.shape)

    errors = np.zeros(3)
    for values, squares in gpt2_with_importance:
        importance = squares if guided else None
        on_grid = decoded(ggml.quantize(encoding, values))
        ours = decoded(wb.quantize(on_grid, encoding, importance=importance).raw)
        theirs = decoded(ggml.quantize(encoding, on_grid, importance))
        weights = squares / squares.mean() if guided else 1
        errors += [((x - on_grid) ** 2 * weights).sum() for x in (ours, theirs, values)]
    ours, theirs, first = np.sqrt(errors)
    assert ours <= theirs + first / 100
