"""The state of a cohort member during selection, and the report that a fitted ensemble keeps."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.model_selection import ParameterGrid

from rosa_sklearn.ensemble._problem import Problem


@dataclass
class Candidate:
    name: str
    estimator: BaseEstimator
    grid: list[dict[str, Any]]
    held_out: np.ndarray = field(init=False)  # for every row; NaN where it has no prediction
    fold_predictions: list[np.ndarray] = field(default_factory=list)
    fold_scores: list[float] = field(default_factory=list)
    score: float = np.nan
    seconds: float = 0.0
    weight: float = 0.0
    reason: str = ""  # why it was dropped; empty while it remains
    failed: bool = False
    model: BaseEstimator | None = None
    params: dict[str, Any] | None = None


def make_candidate(name: str, estimator: BaseEstimator, grid: Any, seed: int) -> Candidate:
    """Return a seeded copy of `estimator`, with its grid expanded and validated."""
    estimator = clone_with_seed(estimator, seed)
    if not is_regressor(estimator):
        raise ValueError(f"Member {name!r} is not a regressor: {estimator!r}.")
    expanded_grid: list[dict[str, Any]] = [{}, *ParameterGrid(grid)] if grid else []
    for params in expanded_grid:  # a misspelt parameter raises now, not in the tuning step
        clone_with_params(estimator, params)
    return Candidate(name, estimator, expanded_grid)


def clone_with_params(estimator: BaseEstimator, params: dict[str, Any]) -> BaseEstimator:
    return clone(estimator).set_params(**clone(params, safe=False))


def clone_with_seed(estimator: BaseEstimator, seed: int) -> BaseEstimator:
    """Return a copy in which every nested `random_state` that is None is set to `seed`."""
    estimator = clone(estimator)
    unseeded_keys = [
        key
        for key, value in estimator.get_params().items()
        if key.rpartition("__")[2] == "random_state" and value is None
    ]
    return estimator.set_params(**dict.fromkeys(unseeded_keys, seed))


def make_report(
    problem: Problem,
    n_folds: int,
    candidates: list[Candidate],
    completed: list[Candidate],
    correlation: np.ndarray,
) -> dict[str, dict[str, Any]]:
    """Return the arguments of four DataFrames, which can be stored without pickle."""
    names = [candidate.name for candidate in candidates]
    completed_names = [candidate.name for candidate in completed]
    fold_scores = np.full((n_folds, len(names)), np.nan)
    for column, candidate in zip(fold_scores.T, candidates, strict=True):
        column[: len(candidate.fold_scores)] = candidate.fold_scores
    predictions = np.column_stack([candidate.held_out for candidate in candidates])
    summaries = [_summarise_candidate(candidate, problem) for candidate in candidates]
    return {
        "results": {"data": summaries, "index": names},
        "predictions": {"data": predictions, "columns": names},
        "fold_scores": {"data": fold_scores, "columns": names},
        "correlation": {"data": correlation, "index": completed_names, "columns": completed_names},
    }


def _summarise_candidate(candidate: Candidate, problem: Problem) -> dict[str, Any]:
    mae = rmse = r2 = np.nan
    rows = np.isfinite(candidate.held_out)
    if rows.any():
        y = problem.y[rows]
        weight = None if problem.sample_weight is None else problem.sample_weight[rows]
        residual = y - candidate.held_out[rows]
        mae = float(np.average(np.abs(residual), weights=weight))
        rmse = float(np.sqrt(np.average(residual**2, weights=weight)))
        if variance := np.average((y - np.average(y, weights=weight)) ** 2, weights=weight):
            r2 = float(1 - rmse**2 / variance)
    return {
        "score": candidate.score,
        "mae": mae,
        "rmse": rmse,
        "r2": r2,
        "folds": len(candidate.fold_scores),
        "seconds": candidate.seconds,
        "weight": candidate.weight,
        "params": candidate.params or {},
        "reason": candidate.reason,
    }
