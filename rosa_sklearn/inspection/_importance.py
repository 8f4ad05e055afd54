"""Importance by descriptor group, for one model or several."""

from collections.abc import Iterator, Mapping
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import get_scorer
from sklearn.utils import _safe_indexing, check_consistent_length, check_random_state, check_scalar
from sklearn.utils.validation import check_is_fitted

from rosa_sklearn.inspection._gain import compute_gain_fractions
from rosa_sklearn.inspection._split import split_model
from rosa_sklearn.io import list_rows
from rosa_sklearn.models import convert_to_pandas


def grouped_importance(
    estimator: Any,
    X: Any = None,
    y: Any = None,
    *,
    method: str = "permutation",
    scoring: Any = None,
    n_repeats: int = 5,
    random_state: int | np.random.RandomState | None = None,
) -> pd.Series | pd.DataFrame:
    """Return how much a fitted model relies on each group of descriptors.

    A column's group is its name up to the first dot. An extra input is a group of its own.

    Parameters
    ----------
    estimator : fitted model, or dict of target name to fitted model
        From `make_regressor` or `make_classifier`, a pipeline with a featurizer, a search over
        one of these, or any model that was fitted on a DataFrame of descriptors.
    X, y : optional
        Held-out rows, as for the model's `score`; "gain" needs none. For several models, either
        may be a dict with the same keys, and `y` may be a DataFrame with those columns.
    method : {"permutation", "gain"}, default="permutation"
        The fall in score when a group's columns are shuffled together, or the group's share of
        XGBoost's total gain, as published. In an ensemble, gain sees only the XGBoost members.
    scoring : str or callable, optional
        A scikit-learn scorer. The default is R² or accuracy.
    n_repeats : int, default=5
        Shuffles to average over.
    random_state : int, RandomState or None

    Returns
    -------
    Series or DataFrame
        Indexed by group. For several targets, a column for each, with NaN for a group it lacks.

    Examples
    --------
    >>> from sklearn.linear_model import LinearRegression
    >>> values = np.random.default_rng(0).normal(size=(200, 3))
    >>> X = pd.DataFrame(values, columns=["VBM.edge", "e.free", "e.band"])
    >>> y = X["e.free"] - X["e.band"]
    >>> grouped_importance(LinearRegression().fit(X, y), X, y, random_state=0).abs().round()
    group
    VBM    0.0
    e      2.0
    dtype: float64
    """
    if method not in ("permutation", "gain"):
        raise ValueError(f'method must be "permutation" or "gain". Got {method!r}.')
    if method == "permutation" and (X is None or y is None):
        raise ValueError('Permutation importance needs X and y. method="gain" needs neither.')
    check_scalar(n_repeats, "n_repeats", Integral, min_val=1)

    def compute_importance(model: Any, X: Any, y: Any) -> pd.Series:
        check_is_fitted(model)
        if method == "gain":
            return compute_gain_fractions(model)
        return _compute_permutation_importance(model, X, y, scoring, n_repeats, random_state)

    y = convert_to_pandas(y)
    if hasattr(estimator, "target_models_"):
        estimator = estimator.target_models_
        y = y if y is None or isinstance(y, pd.DataFrame) else pd.DataFrame(y, columns=[*estimator])
    if not isinstance(estimator, Mapping):
        return compute_importance(estimator, X, y).rename_axis("group")
    X = list_rows(X) if isinstance(X, Iterator) else X
    y = dict(y.items()) if isinstance(y, pd.DataFrame) else y
    columns = {
        target: compute_importance(
            model, _get_target_data(X, "X", target), _get_target_data(y, "y", target)
        )
        for target, model in estimator.items()
    }
    return pd.concat(columns, axis=1).rename_axis(index="group", columns="target")


def _get_target_data(data: Any, name: str, target: Any) -> Any:
    if not isinstance(data, Mapping):
        return data
    if target not in data:
        raise ValueError(
            f"{name} has no entry for the model {target!r}; its keys are {list(data)}."
        )
    return data[target]


def _compute_permutation_importance(
    model: Any, X: Any, y: Any, scoring: Any, n_repeats: int, random_state: Any
) -> pd.Series:
    """Return the mean decrease in the score when each group's columns are permuted."""
    if isinstance(y, pd.Series) and y.hasnans:  # one of several targets may lack some labels
        labelled_rows = np.flatnonzero(y.notna())
        X, y = _safe_indexing(X, labelled_rows), pd.Series(y.iloc[labelled_rows].tolist())
    table, groups, predictor = split_model(model, X)
    check_consistent_length(table, y)
    if len(table) < 2:
        raise ValueError(f"Permutation importance needs at least two rows; X has {len(table)}.")

    def compute_score(rows: pd.DataFrame) -> float:
        if scoring is None:
            return predictor.score(rows, y)
        return get_scorer(scoring)(predictor, rows, y)

    # All groups use the same permutations, so that sampling noise does not rank them.
    rng = check_random_state(random_state)
    permutations = [rng.permutation(len(table)) for _ in range(n_repeats)]
    baseline_score, importances = compute_score(table), {}
    for group in dict.fromkeys(groups):
        column_mask = np.array(groups) == group
        scores = [compute_score(_permute_columns(table, column_mask, p)) for p in permutations]
        importances[group] = np.mean(baseline_score - np.array(scores))
    return pd.Series(importances)


def _permute_columns(
    table: pd.DataFrame, column_mask: np.ndarray, permutation: np.ndarray
) -> pd.DataFrame:
    """Return a copy of `table` in which the rows of the masked columns are permuted."""
    fixed, permuted = np.flatnonzero(~column_mask), np.flatnonzero(column_mask)
    parts = [table.iloc[:, fixed], table.iloc[permutation, permuted].set_axis(table.index)]
    return pd.concat(parts, axis=1).iloc[:, np.argsort(np.r_[fixed, permuted])]
