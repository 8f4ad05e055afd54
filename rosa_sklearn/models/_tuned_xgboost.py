"""XGBoost with its tree depth selected by cross-validation."""

from math import ceil
from typing import Self

import numpy as np
from joblib import Parallel, delayed
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from rosa_sklearn._processes import exit_with_parent
from rosa_sklearn._sklearn_compat import check_sample_weight
from rosa_sklearn.ensemble import (
    count_independent_samples,
    make_cohort,
    make_folds,
    pool_fold_predictions,
)
from rosa_sklearn.learners import RobustBoostedTrees

_MIN_HELD_OUT_ROWS = 1000  # enough to select a depth; a small table needs several folds for this
_SPEEDUP = 3  # cross-validation uses fewer trees and a higher learning rate, by this factor


class TunedXGBoost(RegressorMixin, BaseEstimator):
    """XGBoost, with the default cohort's parameters and its depth selected on held-out rows.

    Attributes
    ----------
    best_estimator_ : RobustBoostedTrees
    held_out_predictions_ : ndarray of shape (n_samples,)
        From the cross-validation of the best depth; NaN for the rows that were not held out.
    """

    def __init__(
        self, n_jobs: int | None = None, random_state: int | np.random.RandomState | None = None
    ) -> None:
        self.n_jobs = n_jobs
        self.random_state = random_state

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        table, target = validate_data(self, X, y, y_numeric=True)
        weight = check_sample_weight(sample_weight, table)
        seed = check_random_state(self.random_state).randint(2**31 - 1)
        settings = dict(make_cohort("default", len(target)))["xgboost"].get_params()
        trees = RobustBoostedTrees(**settings | {"random_state": seed})
        folds = make_folds(
            min(5, count_independent_samples(target, groups)), table, target, groups, seed
        )
        folds = folds[: ceil(_MIN_HELD_OUT_ROWS / len(folds[0].test))]

        def cross_validate_depth(depth: int) -> np.ndarray:
            candidate = clone(trees).set_params(
                max_depth=depth,
                n_estimators=trees.n_estimators // _SPEEDUP,
                learning_rate=trees.learning_rate * _SPEEDUP,
            )
            predictions = [
                candidate.fit(table[train], target[train], weight[train]).predict(table[test])
                for train, test in folds
            ]
            return pool_fold_predictions(folds, predictions, len(target))

        depths = [trees.max_depth + step for step in (-2, 0, 2) if trees.max_depth + step > 0]
        depth_predictions = Parallel(self.n_jobs, initializer=exit_with_parent)(
            delayed(cross_validate_depth)(depth) for depth in depths
        )
        best = np.argmin(
            [np.nansum(weight * abs(held_out - target)) for held_out in depth_predictions]
        )
        self.held_out_predictions_ = depth_predictions[best]
        self.best_estimator_ = trees.set_params(max_depth=depths[best]).fit(table, target, weight)
        return self

    def predict(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return self.best_estimator_.predict(validate_data(self, X, reset=False))
