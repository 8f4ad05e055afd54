"""The training data and the metric, with fitting, prediction and scoring on subsets of rows."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor
from sklearn.pipeline import Pipeline
from sklearn.utils import _safe_indexing  # public and documented, in spite of its name
from sklearn.utils.validation import has_fit_parameter


def find_fit_keyword(
    estimator: BaseEstimator, name: Literal["sample_weight", "groups"]
) -> str | None:
    """Return the keyword of `fit` that passes `name` to the final estimator, if that accepts it."""
    if isinstance(estimator, Pipeline):
        step, final_estimator = estimator.steps[-1]
        keyword = find_fit_keyword(final_estimator, name)
        return keyword and f"{step}__{keyword}"
    if isinstance(estimator, TransformedTargetRegressor) and estimator.regressor is not None:
        return find_fit_keyword(estimator.regressor, name)
    if hasattr(estimator, "refit") and hasattr(estimator, "estimator"):  # a parameter search
        return name if name == "groups" else find_fit_keyword(estimator.estimator, name)
    return name if has_fit_parameter(estimator, name) else None


class _PrecomputedRegressor(RegressorMixin, BaseEstimator):
    """Gives a scorer predictions that were computed earlier."""

    def __init__(self, predictions: np.ndarray) -> None:
        self.predictions = predictions

    def predict(self, X: object) -> np.ndarray:
        return self.predictions


@dataclass(frozen=True)
class Problem:
    """`X` is whatever the members take: it is only ever indexed by row."""

    X: Any
    y: np.ndarray
    sample_weight: np.ndarray | None
    groups: Any
    scorer: Callable[..., float]

    def fit_estimator(self, estimator: BaseEstimator, rows: np.ndarray) -> BaseEstimator:
        """Return a fitted copy of `estimator`."""
        weights = self._get_weight_arguments(find_fit_keyword(estimator, "sample_weight"), rows)
        return clone(estimator).fit(_safe_indexing(self.X, rows), self.y[rows], **weights)

    def predict_rows(self, model: BaseEstimator, rows: np.ndarray) -> np.ndarray:
        prediction = np.asarray(model.predict(_safe_indexing(self.X, rows)), dtype=np.float64)
        prediction = prediction.reshape(len(rows))
        if len(invalid_rows := rows[~np.isfinite(prediction)]):
            raise ValueError(f"predicted NaN or infinity for row {invalid_rows[0]}")
        return prediction

    def score_predictions(self, prediction: np.ndarray, rows: np.ndarray) -> float:
        """Return the metric of a prediction for `rows`; higher is better."""
        X, weights = _safe_indexing(self.X, rows), self._get_weight_arguments("sample_weight", rows)
        return float(self.scorer(_PrecomputedRegressor(prediction), X, self.y[rows], **weights))

    def compute_effective_sample_size(self, rows: np.ndarray) -> float:
        """Return Kish's effective number of groups in `rows`; near 1 if one group holds most."""
        if self.groups is None:
            return len(rows)
        sizes = np.unique(np.asarray(self.groups)[rows], return_counts=True)[1]
        return len(rows) ** 2 / np.square(sizes).sum()

    def _get_weight_arguments(self, keyword: str | None, rows: np.ndarray) -> dict[str, np.ndarray]:
        if self.sample_weight is None or keyword is None:
            return {}
        return {keyword: self.sample_weight[rows]}
