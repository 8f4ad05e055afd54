"""Column scaling that near-constant and heavy-tailed descriptors cannot distort."""

from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import validate_data

from rosa_sklearn._compile import kernel
from rosa_sklearn.learners._base import validate_features

ROUNDING_NOISE = 1e-9
NORMAL_5_TO_95 = 3.29  # standard deviations between these percentiles of a normal distribution


class SoftScaler(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Centre on the median, divide by a robust width, and saturate the tails at ±`limit`.

    A column that varies only by rounding noise becomes 0.

    Examples
    --------
    >>> X = [[value, 1e-30 * value] for value in range(100)]
    >>> SoftScaler(limit=4).fit(X).transform([[49.5, 0], [1e12, 1]]).round(2) + 0
    array([[0., 0.],
           [4., 0.]])
    """

    def __init__(self, limit: float = 4.0) -> None:
        self.limit = limit

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        features = validate_data(self, X, dtype=np.float64)
        sorted_features = np.sort(features, axis=0)  # much faster than selecting three quantiles
        tail_count = int(0.05 * len(features))
        self.center_ = (
            sorted_features[(len(features) - 1) // 2] + sorted_features[len(features) // 2]
        ) / 2
        width = (sorted_features[-1 - tail_count] - sorted_features[tail_count]) / NORMAL_5_TO_95
        deviation = features.std(axis=0)
        magnitude = np.abs(sorted_features[[0, -1]]).max(axis=0)
        noise = ROUNDING_NOISE * np.maximum(np.abs(self.center_), min(1, np.median(magnitude)))
        # A column that is constant in most rows has no width between its percentiles.
        width = np.where(width > noise, width, deviation)
        self.scale_ = np.where(width > noise, width, np.inf)
        return self

    def transform(self, X: ArrayLike) -> np.ndarray:
        scaled = np.subtract(validate_features(self, X), self.center_, order="C")
        _scale_and_saturate(scaled, 1 / self.scale_.reshape(scaled.shape[1]), self.limit**-2.0)
        return scaled


@kernel
def _scale_and_saturate(features: np.ndarray, factors: np.ndarray, curvature: float) -> None:
    for i in range(len(features)):
        for j in range(len(factors)):
            value = features[i, j] * factors[j]
            features[i, j] = value / np.sqrt(1 + curvature * value * value)
