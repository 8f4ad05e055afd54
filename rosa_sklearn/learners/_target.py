"""Standardisation of a regression target, its lower bound, and the networks' loss.

A target has a lower bound when its minimum recurs in many rows, as a band gap of 0 does.
Predicting below the bound for such a row costs nothing, so it can be predicted exactly.
"""

import numpy as np

from rosa_sklearn._compile import kernel

MIN_LOWER_BOUND_FRACTION = 0.05  # of the rows
HUBER_WIDTH = 0.03  # in standard deviations of the target


class TargetScalingMixin:
    """Keeps the fitted `center_`, `scale_` and `lower_bound_` of an estimator's target."""

    def _standardise_target(self, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
        y = _clip_outliers(y.astype(np.float64))
        self.center_, self.scale_ = float(np.average(y, weights=weight)), float(y.std())
        is_bounded = np.sum(y == y.min()) > max(MIN_LOWER_BOUND_FRACTION * len(y), 4)
        self.lower_bound_ = float(y.min()) if is_bounded else None
        return (y - self.center_) / (self.scale_ or 1)

    def _restore_target(self, standardised: np.ndarray) -> np.ndarray:
        y = standardised * self.scale_ + self.center_
        return y if self.lower_bound_ is None else np.maximum(y, self.lower_bound_)

    def _find_rows_at_lower_bound(self, standardised: np.ndarray) -> np.ndarray:
        return (standardised == standardised.min()) & (self.lower_bound_ is not None)


@kernel
def compute_huber_gradient(
    output: np.ndarray, y: np.ndarray, weight: np.ndarray, is_at_lower_bound: np.ndarray
) -> np.ndarray:
    """Return the gradient of the mean Huber loss with respect to `output`, of shape (n, 1)."""
    gradient = np.empty_like(output)
    for i in range(len(y)):
        min_derivative = 0 if is_at_lower_bound[i] else -1
        derivative = min(max((output[i, 0] - y[i]) / HUBER_WIDTH, min_derivative), 1)
        gradient[i, 0] = derivative * weight[i] / len(y)
    return gradient


def _clip_outliers(y: np.ndarray) -> np.ndarray:
    """Clip extreme labels, beside which the rest of the target would look constant."""
    tail_count = int(np.ceil(0.01 * len(y))) if len(y) >= 20 else 0
    low, high = np.sort(y)[[tail_count, -1 - tail_count]]
    margin = 2 * (high - low)
    return np.clip(y, low - margin, high + margin) if margin else y
