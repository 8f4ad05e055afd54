"""The linear stack f = Σ αₖ Mₖ + β over the members' held-out predictions."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls
from sklearn.linear_model import LinearRegression

# Standard deviations of the prior, which dominates for collinear members or few rows.
WEIGHT_PRIOR_WIDTH = 0.25  # of each weight, around 0
SUM_PRIOR_WIDTH = 0.05  # of their sum, around 1
ABSOLUTE_LOSS_ITERATIONS = 25
SQUARED_LOSS_ITERATIONS = 4


class Stack(NamedTuple):
    weights: np.ndarray
    intercept: float

    def predict(self, predictions: np.ndarray) -> np.ndarray:
        return predictions @ self.weights + self.intercept


def fit_least_squares_stack(predictions: np.ndarray, y: np.ndarray, weight: np.ndarray) -> Stack:
    regression = LinearRegression().fit(predictions, y, sample_weight=weight)
    return Stack(regression.coef_, float(regression.intercept_))


def fit_nonnegative_stack(
    predictions: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    compute_score: Callable[[np.ndarray], float],
    min_weight: float,
) -> Stack:
    """Fit weights that are 0 or at least `min_weight`, by the loss that scores higher."""
    weight = weight / min(1, weight.mean())  # weights that sum to 1 must not strengthen the prior
    stacks = [
        _fit_sparse_stack(predictions, y, weight, use_absolute_loss, min_weight)
        for use_absolute_loss in (False, True)
    ]
    return max(stacks, key=lambda stack: compute_score(stack.predict(predictions)))


def _fit_sparse_stack(
    predictions: np.ndarray,
    y: np.ndarray,
    weight: np.ndarray,
    use_absolute_loss: bool,
    min_weight: float,
) -> Stack:
    kept = np.arange(predictions.shape[1])
    while True:
        stack = _fit_regularised_stack(predictions[:, kept], y, weight, use_absolute_loss)
        if len(kept) == 1 or stack.weights.min() >= min_weight:
            weights = np.zeros(predictions.shape[1])
            weights[kept] = stack.weights
            return Stack(weights, stack.intercept)
        kept = np.delete(kept, stack.weights.argmin())


def _fit_regularised_stack(
    predictions: np.ndarray, y: np.ndarray, weight: np.ndarray, use_absolute_loss: bool
) -> Stack:
    """Fit the most probable stack under Laplace or normal errors, by reweighted least squares."""
    n_members = predictions.shape[1]
    prior = np.vstack(
        [np.eye(n_members) / WEIGHT_PRIOR_WIDTH, np.ones(n_members) / SUM_PRIOR_WIDTH]
    )
    prior_target = np.append(np.zeros(n_members), 1 / SUM_PRIOR_WIDTH)
    min_error = 1e-9 * (np.ptp(y) or np.abs(y).max() or 1)
    stack = Stack(np.full(n_members, 1 / n_members), 0.0)
    for _ in range(ABSOLUTE_LOSS_ITERATIONS if use_absolute_loss else SQUARED_LOSS_ITERATIONS):
        error = np.maximum(np.abs(stack.predict(predictions) - y), min_error)
        if use_absolute_loss:
            outlier_threshold = 10 * np.quantile(error, 0.95, weights=weight, method="inverted_cdf")
            mean_error = np.average(np.minimum(error, outlier_threshold), weights=weight)
            precision = weight / (mean_error * np.maximum(error, 0.01 * mean_error))
        else:
            precision = weight / np.average(error**2, weights=weight)
        centers, y_center = (
            precision @ predictions / precision.sum(),
            precision @ y / precision.sum(),
        )
        row_scales = np.sqrt(precision)
        weights, _ = nnls(
            np.vstack([(predictions - centers) * row_scales[:, None], prior]),
            np.append((y - y_center) * row_scales, prior_target),
            maxiter=30 * n_members,
        )
        stack = Stack(weights, float(y_center - centers @ weights))
    return stack
