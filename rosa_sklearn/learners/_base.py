"""The base class and the input validation of the default cohort's regressors."""

from abc import ABC, abstractmethod
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn._sklearn_compat import check_sample_weight
from rosa_sklearn.learners._target import TargetScalingMixin


class BaseRegressor(TargetScalingMixin, RegressorMixin, BaseEstimator, ABC):
    """A regressor that learns a standardised target and respects its lower bound."""

    random_state: int | np.random.RandomState | None

    @abstractmethod
    def _fit_standardised(
        self, X: np.ndarray, y: np.ndarray, weight: np.ndarray, rng: np.random.Generator
    ) -> None:
        """Learn a standardised target from rows whose positive weights average 1."""

    @abstractmethod
    def _predict_standardised(self, X: np.ndarray) -> np.ndarray:
        """Predict the standardised target."""

    def fit(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> Self:
        features, target = validate_data(self, X, y, dtype=np.float64, y_numeric=True)
        weight = check_sample_weight(sample_weight, features, ensure_non_negative=True)
        if not weight.all():
            features, target, weight = features[weight > 0], target[weight > 0], weight[weight > 0]
        standardised = self._standardise_target(target, weight)
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31 - 1))
        with limit_to_one_thread():
            self._fit_standardised(features, standardised, weight / weight.mean(), rng)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        return self._restore_target(self._predict_standardised(validate_features(self, X)))


def validate_features(estimator: BaseEstimator, X: ArrayLike) -> np.ndarray:
    """Return `X` as a valid input of the fitted `estimator`, or raise scikit-learn's error."""
    if can_skip_validation(estimator, X):
        return np.asarray(X)
    check_is_fitted(estimator)
    return validate_data(estimator, X, dtype=np.float64, reset=False)


def can_skip_validation(estimator: BaseEstimator, X: object) -> bool:
    """Return whether `X` needs no `validate_data`, which takes longer than predicting a row."""
    return (
        type(X) is np.ndarray
        and X.dtype == np.float64
        and X.shape[1:] == (getattr(estimator, "n_features_in_", None),)
        and not hasattr(estimator, "feature_names_in_")
        and X.size > 0
        and bool(np.isfinite(X).all())
    )
