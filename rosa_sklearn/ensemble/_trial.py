"""One unit of work: tune and fit one member on one set of rows."""

import warnings
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import FitFailedWarning

from rosa_sklearn.ensemble._candidate import clone_with_params
from rosa_sklearn.ensemble._folds import Fold, pool_fold_predictions, restrict_folds
from rosa_sklearn.ensemble._problem import Problem


class TrialResult(NamedTuple):
    """A trial's held-out prediction, or its model if `test` is None, or the cause of failure."""

    seconds: float
    prediction: np.ndarray | None = None
    model: BaseEstimator | None = None
    params: dict[str, Any] | None = None
    failure: str = ""


class Trial(NamedTuple):
    """Fit `estimator` on `train` with the parameters of `grid` that validate best in `train`."""

    name: str
    estimator: BaseEstimator
    train: np.ndarray
    test: np.ndarray | None
    grid: list[dict[str, Any]]
    tuning_folds: list[Fold]

    @property
    def n_fits(self) -> int:
        return 1 + len(self.grid) * len(self.tuning_folds)


def select_tuning_folds(folds: list[Fold], train: np.ndarray) -> list[Fold]:
    """Return a third of the folds (at least three) that fall inside `train`.

    With two folds, or in the first of a time series, none does, and the member stays as given.
    """
    inner_folds = restrict_folds(folds, train)
    return inner_folds[-max(3, len(inner_folds) // 3) :]


def run_trial(problem: Problem, trial: Trial) -> TrialResult:
    start = perf_counter()
    try:
        params = _search_grid(problem, trial)
        model = problem.fit_estimator(clone_with_params(trial.estimator, params), trial.train)
        if trial.test is None:
            return TrialResult(perf_counter() - start, model=model, params=params)
        prediction = problem.predict_rows(model, trial.test)
        return TrialResult(perf_counter() - start, prediction)
    except Exception as error:
        return TrialResult(perf_counter() - start, failure=format_failure(error))


def format_failure(error: Exception) -> str:
    return f"failed: {type(error).__name__}: {error}"


def _search_grid(problem: Problem, trial: Trial) -> dict[str, Any]:
    best_params, best_score = {}, -np.inf
    for params in trial.grid if trial.tuning_folds else []:
        try:
            score = _cross_validate_score(
                problem, clone_with_params(trial.estimator, params), trial.tuning_folds
            )
        except Exception as error:
            message = f"Tuning {trial.name} skipped {params}, which {format_failure(error)}"
            warnings.warn(message, FitFailedWarning, stacklevel=1)
            continue
        if score > best_score:
            best_params, best_score = params, score
    return best_params


def _cross_validate_score(problem: Problem, estimator: BaseEstimator, folds: list[Fold]) -> float:
    predictions = [
        problem.predict_rows(problem.fit_estimator(estimator, train), test) for train, test in folds
    ]
    held_out = pool_fold_predictions(folds, predictions, len(problem.y))
    rows = np.flatnonzero(np.isfinite(held_out))
    return problem.score_predictions(held_out[rows], rows)
