"""Any cross-validation setting as a plain list of folds."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import GroupKFold, KFold, check_cv


class Fold(NamedTuple):
    """Row indices to fit on and to hold out."""

    train: np.ndarray
    test: np.ndarray


def count_independent_samples(rows: np.ndarray, groups: Any) -> int:
    """Return the number of independent observations, in which a group counts once."""
    return len(rows if groups is None else np.unique(groups))


def make_folds(
    cv: Any, X: Any, y: np.ndarray, groups: Any, seed: int, sample_weight: np.ndarray | None = None
) -> list[Fold]:
    """Split according to `cv`, excluding the rows of weight 0.

    None or an integer gives shuffled folds that keep groups whole and are as equal in size as the
    groups allow. These are the same folds as if the rows of weight 0 were absent.
    """
    all_rows = np.arange(len(y))
    rows = all_rows if sample_weight is None else np.flatnonzero(sample_weight)
    if cv is None or isinstance(cv, Integral):
        splits = _make_shuffled_splits(
            cv, rows if groups is None else np.asarray(groups)[rows], seed
        )
        return [Fold(rows[train], rows[test]) for train, test in splits]
    splits = check_cv(cv).split(X, y, groups)
    return restrict_folds((Fold(all_rows[train], all_rows[test]) for train, test in splits), rows)


def _make_shuffled_splits(
    n_folds: Any, groups: np.ndarray, seed: int
) -> Iterable[tuple[np.ndarray, ...]]:
    labels, codes = np.unique(groups, return_inverse=True)
    if n_folds is None:
        if len(labels) < 2:
            raise ValueError("Cannot cross-validate with only 1 sample or 1 group.")
        n_folds = min(len(labels), 10 if len(codes) <= 2_000 else 5 if len(codes) <= 10_000 else 3)
    if len(labels) == len(codes):
        return KFold(n_folds, shuffle=True, random_state=seed).split(codes)
    # GroupKFold balances the folds only when it does not shuffle, so the labels are shuffled.
    shuffled = np.random.default_rng(seed).permutation(len(labels))[codes]
    return GroupKFold(n_folds).split(codes, groups=shuffled)


def restrict_folds(folds: Iterable[Fold], rows: np.ndarray) -> list[Fold]:
    """Intersect the folds with `rows`, which preserves groups and time order."""
    restricted = (Fold(*(part[np.isin(part, rows)] for part in fold)) for fold in folds)
    return [fold for fold in restricted if len(fold.train) and len(fold.test)]


def pool_fold_predictions(
    folds: list[Fold], predictions: list[np.ndarray], n_rows: int
) -> np.ndarray:
    """Return each row's mean held-out prediction over the folds run so far, or NaN."""
    rows = np.concatenate([fold.test for fold in folds[: len(predictions)]])
    totals = np.bincount(rows, np.concatenate(predictions), n_rows)
    counts = np.bincount(rows, minlength=n_rows)
    return totals / np.where(counts, counts, np.nan)
