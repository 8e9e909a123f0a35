"""wb.quantize with mean squares and with second moments."""

import ml_dtypes
import numpy as np
import pytest

import weightbox as wb

LEVELLED = [
    *("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "iq4_nl", "iq4_xs"),
    *("q2_k", "q3_k", "q4_k", "q5_k", "q6_k"),
]
GRIDS = ["iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs", "iq3_s"]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def inputs(columns, count=2048, seed=1):
    """Inputs of many sizes that have a few causes in common. The seed picks the samples."""
    causes = normal(count, 24, seed=seed) @ normal(24, columns, seed=100) / 3
    return (causes + normal(count, columns, seed=seed + 50)) * np.exp(normal(columns, seed=101) / 2)


def moments(x):
    return x.T @ x / len(x)


def output_error(weights, encoding, importance, x):
    errors = wb.quantize(weights, encoding, importance=importance).numpy() - weights
    return np.square(errors @ x.T).mean()


def stored(weights, encoding, importance, threads=None):
    return wb.quantize(weights, encoding, threads, importance=importance).raw.tobytes()


@pytest.mark.parametrize("encoding", LEVELLED + GRIDS)
def test_each_kind_of_statistics_lowers_the_error_on_other_inputs(encoding):
    weights, seen, unseen = normal(40, 512), moments(inputs(512)), inputs(512, 512, seed=2)
    alike, by_squares, by_moments = (
        output_error(weights, encoding, importance, unseen)
        for importance in (np.ones(512), np.diag(seen), seen)
    )
    assert by_squares < 0.95 * alike
    assert by_moments < 0.7 * by_squares


def test_rows_that_are_no_multiple_of_256():
    weights, x = normal(40, 576), inputs(576)
    whole = moments(x)
    by_squares = output_error(weights, "iq4_nl", np.diag(whole), x)
    assert output_error(weights, "iq4_nl", whole, x) < 0.6 * by_squares


@pytest.mark.parametrize("count", [1, 16, 200])
def test_singular_moments_do_no_harm(count):
    weights, unseen = normal(40, 256), inputs(256, seed=2)
    x = inputs(256, count)
    x[:, ::5] = 0
    plain = output_error(weights, "q4_k", None, unseen)
    assert output_error(weights, "q4_k", moments(x), unseen) < 1.5 * plain
    assert output_error(weights, "q4_k", moments(x), x) < 0.5 * output_error(
        weights, "q4_k", None, x
    )


def test_an_input_that_is_huge_on_one_token_does_not_wreck_the_others():
    weights, x = normal(40, 1024), inputs(1024)
    loud = x.copy()
    loud[0, 3] = 1e6
    plain = output_error(weights, "q4_k", None, x[1:])
    assert output_error(weights, "q4_k", moments(loud), x[1:]) < plain


@pytest.mark.parametrize("factor", [2.0**-80, 2.0**80])
def test_the_size_of_the_statistics_does_not_matter(factor):
    weights, whole = normal(8, 256), moments(inputs(256))
    for given in (whole, np.diag(whole)):
        assert stored(weights, "q3_k", given * factor) == stored(weights, "q3_k", given)


def test_inputs_that_were_all_silent_weigh_the_same():
    weights = normal(8, 256)
    assert stored(weights, "iq3_s", np.zeros(256)) == stored(weights, "iq3_s", None)
    assert stored(weights, "q4_k", np.zeros((256, 256))) == stored(weights, "q4_k", np.eye(256))


def test_a_row_does_not_depend_on_threads_or_on_other_rows():
    weights, whole = normal(700, 768), moments(inputs(768))
    one = stored(weights, "q6_k", whole, threads=1)
    assert stored(weights, "q6_k", whole, threads=5) == one
    assert stored(weights[-3:], "q6_k", whole) == one[-3 * 630 :]


@pytest.mark.parametrize(("encoding", "columns", "width"), [("q4_k", 512, 128), ("q4_0", 192, 48)])
def test_diagonal_blocks_act_as_a_matrix_with_zeros_elsewhere(encoding, columns, width):
    weights, x = normal(64, columns), inputs(columns)
    blocks = np.stack([moments(part) for part in np.split(x, columns // width, axis=1)])
    sparse = moments(x) * np.kron(np.eye(len(blocks)), np.ones((width, width)))
    errors = [
        np.trace(e @ sparse @ e.T)
        for given in (blocks, sparse, np.diag(sparse))
        for e in [wb.quantize(weights, encoding, importance=given).numpy() - weights]
    ]
    assert errors[0] == pytest.approx(errors[1], rel=0.05)
    assert errors[0] < 0.9 * errors[2]
    assert stored(weights, encoding, blocks.reshape(1, columns, width)) == stored(
        weights, encoding, blocks
    )


def test_the_last_diagonal_block_may_be_short():
    weights, x = normal(8, 768), inputs(768)
    first, last = moments(x[:, :512]), moments(x[:, 512:])
    rows = np.concatenate([first, np.pad(last, ((0, 0), (0, 256)))])
    errors = wb.quantize(weights, "q4_k", importance=rows[None]).numpy() - weights
    found = np.square(errors[:, 512:] @ x[:, 512:].T).mean()
    assert found < 0.8 * output_error(weights[:, 512:], "q4_k", np.diag(last), x[:, 512:])


@pytest.mark.parametrize("reduce", [np.diag, np.asarray])
def test_each_expert_has_its_own_statistics(reduce):
    weights = normal(3, 21, 256)
    given = np.stack([reduce(moments(np.roll(inputs(256), i, 1))) for i in range(3)])
    apart = b"".join(stored(w, "iq2_s", g) for w, g in zip(weights, given, strict=True))
    assert stored(weights, "iq2_s", given) == apart
    assert stored(weights, "iq2_s", given[0]) == stored(weights.reshape(63, 256), "iq2_s", given[0])


def test_statistics_may_be_in_any_float_type():
    weights, narrow = normal(8, 256), moments(inputs(256)).astype(ml_dtypes.bfloat16)
    expected = stored(weights, "q4_k", narrow.astype(np.float32))
    assert stored(weights, "q4_k", narrow) == expected
    assert stored(weights, "q4_k", wb.quantize(narrow, "f64")) == expected


@pytest.mark.parametrize("encoding", LEVELLED + GRIDS)
def test_tiny_values_come_back_no_further_off_than_zeros(encoding):
    weights = normal(30, 256) * 2.0 ** np.arange(-44, -14, dtype=np.float32)[:, None]
    errors = wb.quantize(weights, encoding, importance=np.ones(256)).numpy() - weights
    assert (np.linalg.norm(errors, axis=1) <= 1.01 * np.linalg.norm(weights, axis=1)).all()


@pytest.mark.parametrize("encoding", ["q4_0", "q5_0", "q8_0"])
def test_values_that_the_type_holds_stay_as_they_are(encoding):
    exact, whole = wb.quantize(normal(8, 256), encoding).numpy(), moments(inputs(256))
    for given in (whole, np.diag(whole)):
        assert np.array_equal(wb.quantize(exact, encoding, importance=given).numpy(), exact)


@pytest.mark.parametrize("encoding", ["f16", "tq2_0", "dq4"])
def test_a_type_without_a_search_is_unchanged(encoding):
    weights = normal(8, 256)
    assert stored(weights, encoding, np.arange(256.0)) == stored(weights, encoding, None)


def test_an_empty_matrix():
    assert wb.quantize(normal(0, 256), "iq2_s", importance=np.eye(256)).shape == (0, 256)


@pytest.mark.parametrize("shape", [(), (255,), (8, 256), (256, 8), (512, 512), (3, 64, 64)])
@pytest.mark.parametrize("encoding", ["q4_k", "f16"])
def test_a_wrong_shape_is_refused(encoding, shape):
    with pytest.raises(ValueError, match=r"importance has shape .* \[256\] .* \[256, 256\]"):
        wb.quantize(normal(8, 256), encoding, importance=np.ones(shape))


@pytest.mark.parametrize("value", [-1, np.nan, np.inf])
@pytest.mark.parametrize("expand", [np.diag, np.asarray])
def test_a_bad_mean_square_is_refused(expand, value):
    squares = np.ones(256)
    squares[77] = value
    with pytest.raises(ValueError, match=f"importance of its input 77 is {value}"):
        wb.quantize(normal(8, 256), "q4_k", importance=expand(squares))


def test_what_cannot_be_moments_is_refused():
    whole = moments(inputs(256))
    holed, excessive = whole.copy(), whole.copy()
    holed[200, 9] = np.nan
    excessive[200, 9] = excessive[9, 200] = 1000
    for given, cause in [
        (holed, "input 200 are not all finite"),
        (np.tril(whole), "not symmetric"),
        (excessive, "not positive semi-definite"),
    ]:
        with pytest.raises(ValueError, match=cause):
            wb.quantize(normal(8, 256), "q4_k", importance=given)


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "NaN"), (1e12, "overflow")])
def test_a_bad_value_is_refused(value, cause):
    weights = normal(20, 512)
    weights[18, 300] = value
    with pytest.raises(ValueError, match=cause):
        wb.quantize(weights, "iq2_xs", importance=np.eye(512))
