import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linear_sum_assignment

from mothtrap.kernels.assignment import assign, match


@st.composite
def generate_matrices(draw):
    shape = draw(st.integers(0, 70)), draw(st.integers(0, 70))
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    cost = draw(
        st.sampled_from(
            [
                rng.random(shape),
                rng.normal(size=shape),
                rng.integers(0, 3, shape).astype(float),
                rng.integers(0, 10, shape) / 10,
                np.outer(rng.random(shape[0]), rng.random(shape[1])),
                np.abs(np.subtract.outer(rng.random(shape[0]), rng.random(shape[1]))),
            ]
        )
    )
    cost[rng.random(shape) < draw(st.sampled_from([0, 0.3, 0.9]))] = np.inf
    return cost


def compute_total_cost(cost, rows, columns):
    assert np.all(np.diff(rows) > 0)
    assert len(set(columns)) == len(columns)
    return cost[rows, columns].sum()


@settings(max_examples=400)
@given(generate_matrices())
def test_assign_total_cost_equals_scipy(cost):
    try:
        expected = compute_total_cost(cost, *linear_sum_assignment(cost))
    except ValueError:
        with pytest.raises(ValueError, match="infeasible"):
            assign(cost)
        return
    rows, columns = assign(cost)
    assert len(rows) == min(cost.shape)
    assert compute_total_cost(cost, rows, columns) == pytest.approx(expected, abs=1e-10)


@settings(max_examples=400)
@given(generate_matrices(), st.sampled_from([-0.5, 0, 0.05, 0.3, 1, 100]))
def test_match_total_cost_equals_scipy_on_clipped_matrix(cost, max_cost):
    gain = np.minimum(cost - max_cost, 0)
    rows, columns = match(cost, max_cost)
    assert np.all(cost[rows, columns] < max_cost)
    assert compute_total_cost(gain, rows, columns) == pytest.approx(
        compute_total_cost(gain, *linear_sum_assignment(gain)), abs=1e-9
    )


@pytest.mark.parametrize("shape", [(1000, 1000), (700, 1100), (1100, 700)])
def test_large_matrix_equals_scipy(shape):
    cost = np.random.default_rng(0).random(shape)
    np.testing.assert_array_equal(assign(cost), linear_sum_assignment(cost))


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        lambda cost: cost.astype(np.uint16),
        lambda cost: cost.astype(np.float32),
        lambda cost: cost.astype(">f8"),
        lambda cost: cost[::-1, ::-1].copy()[::-1, ::-1],
        lambda cost: cost.repeat(2, axis=1)[:, ::2],
        lambda cost: np.broadcast_to(cost, cost.shape),
    ],
)
@pytest.mark.parametrize("shape", [(5, 40), (40, 5)])
def test_assign_accepts_any_real_dtype_and_layout(convert, shape):
    cost = np.random.default_rng(1).integers(0, 60000, shape).astype(float)
    np.testing.assert_array_equal(assign(convert(cost)), linear_sum_assignment(cost))


@pytest.mark.parametrize("value", [np.nan, -np.inf])
@pytest.mark.parametrize("position", [(0, 0), (20, 17), (36, 36)])
def test_nan_and_minus_infinity_are_rejected(value, position):
    cost = np.ones((37, 37))
    cost[position] = value
    with pytest.raises(ValueError, match="NaN or -inf"):
        assign(cost)
    with pytest.raises(ValueError, match="NaN or -inf"):
        match(cost, 0.5)


def test_invalid_arguments_are_rejected():
    with pytest.raises(ValueError, match="2 dimensions"):
        assign([1, 2])
    with pytest.raises(TypeError):
        assign([[1j]])
    with pytest.raises(ValueError, match="finite"):
        match([[1]], np.inf)
