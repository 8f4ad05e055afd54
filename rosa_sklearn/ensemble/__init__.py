"""The cooperative ensemble: cohorts, cross-validation, pruning and stacking."""

from rosa_sklearn.ensemble._cohorts import make_cohort
from rosa_sklearn.ensemble._cooperative import CooperativeEnsembleRegressor
from rosa_sklearn.ensemble._folds import (
    count_independent_samples,
    make_folds,
    pool_fold_predictions,
)
from rosa_sklearn.ensemble._problem import find_fit_keyword
from rosa_sklearn.ensemble._runner import create_worker_pool

__all__ = [
    "CooperativeEnsembleRegressor",
    "count_independent_samples",
    "create_worker_pool",
    "find_fit_keyword",
    "make_cohort",
    "make_folds",
    "pool_fold_predictions",
]
