import numpy as np
import pytest
from sklearn.linear_model import QuantileRegressor

from rosa_sklearn.ensemble._stack import fit_least_squares_stack, fit_nonnegative_stack


def fit_stack(predictions, y, power=1, weight=1.0, min_weight=0):
    def compute_score(prediction):
        return -np.mean(np.abs(prediction - y) ** power)

    return fit_nonnegative_stack(predictions, y, np.full(len(y), weight), compute_score, min_weight)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_under_mae_many_rows_give_the_median_regression(rng):
    predictions = rng.normal(size=(600, 2))
    y = predictions @ [0.3, 0.7] + 0.2 * rng.exponential(size=600) ** 2
    reference = QuantileRegressor(alpha=0).fit(predictions, y)
    fitted = fit_stack(predictions, y)
    assert [*fitted.weights, fitted.intercept] == pytest.approx(
        [*reference.coef_, reference.intercept_], abs=0.01
    )
    assert fit_stack(predictions, y, power=2).intercept == pytest.approx(0.4, abs=0.07)


def test_collinear_members_get_equal_weights_where_least_squares_diverges(rng):
    signal = rng.normal(size=12)
    predictions = signal[:, None] + 1e-4 * rng.normal(size=(12, 4))
    y = signal + 0.1 * rng.normal(size=12)
    assert np.abs(fit_least_squares_stack(predictions, y, np.ones(12)).weights).max() > 50
    assert fit_stack(predictions, y).weights == pytest.approx([0.25] * 4, abs=0.03)


def test_the_units_of_target_and_weights_do_not_matter(rng):
    y = rng.normal(size=40)
    predictions = y[:, None] + rng.normal(size=(40, 3)) * [0.2, 0.3, 0.4]
    rescaled = fit_stack(1e-6 * predictions + 70, 1e-6 * y + 70, weight=1e-3)
    assert rescaled.weights == pytest.approx(fit_stack(predictions, y).weights, abs=1e-4)


def test_weight_below_the_minimum_becomes_zero(rng):
    predictions = rng.normal(size=(100, 3))
    y = predictions @ [0.5, 0.47, 0.03]
    assert fit_stack(predictions, y).weights[2] == pytest.approx(0.03, abs=1e-4)
    assert fit_stack(predictions, y, min_weight=0.05).weights[2] == 0
