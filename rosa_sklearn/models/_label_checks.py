"""Parsing of y, and detection of target leakage and of outlying labels."""

import warnings
from typing import Any

import numpy as np
import pandas as pd

from rosa_sklearn.models._inputs import SELECT_INPUTS_ADVICE, convert_to_pandas

_MIN_MONOTONIC_VALUES = 25  # fewer distinct values can be in the labels' order by chance
_OUTLIER_GAP_RATIO = 20  # relative to the range of all the other labels
_MAX_OUTLIER_FRACTION = 0.03  # more outliers are a second population of materials, not mistakes
_MAX_REPEATED_OUTLIER_FRACTION = 0.1  # up to this, equal labels count as one outlier
_MIN_ROWS_FOR_OUTLIERS = 10
# Conventional codes for a missing value, of either sign: 999, 999.9, 999.99, 9999 and so on.
_MISSING_VALUE_CODES = np.array(
    [10.0**exponent - step for exponent in range(3, 10) for step in (1, 0.1, 0.01, 0.001)]
)


def parse_targets(y: Any) -> pd.DataFrame:
    """Return y with a column for each target. An unnamed single target is labelled None."""
    if y is None:
        raise ValueError("The model requires y to be passed, but the target y is None.")
    if isinstance(y := convert_to_pandas(y), pd.DataFrame):
        if not y.shape[1]:
            raise ValueError("y has no columns.")
        if y.columns.has_duplicates:
            raise ValueError(
                f"Several columns of y are named {y.columns[y.columns.duplicated()][0]!r}."
            )
        return y
    if isinstance(y, pd.Series):
        return y.to_frame().set_axis(pd.Index([y.name], dtype=object, tupleize_cols=False), axis=1)
    values = np.asarray(y)
    if values.dtype.kind == "U":  # NumPy would convert a NaN among strings to "nan"
        values = np.asarray(y, object)
    if values.ndim not in (1, 2):
        raise ValueError(f"y must be a column or a table, but has the shape {values.shape}.")
    if values.ndim == 2:
        return parse_targets(pd.DataFrame(values))
    return parse_targets(pd.Series(values, name=getattr(y, "name", None)))


def check_target_leakage(labels: pd.Series, extra_inputs: np.ndarray, extra_columns: list) -> None:
    """Raise if an extra input is the target, or the target is a simple function of it."""
    is_complete = labels.notna().to_numpy() & np.isfinite(extra_inputs).all(axis=1)
    labels = labels[is_complete]
    values = pd.to_numeric(labels, errors="coerce").to_numpy(float, na_value=np.nan)
    for name, column in zip(extra_columns, extra_inputs[is_complete].T, strict=True):
        if (distinct_count := len(np.unique(column))) < 2:
            continue
        is_equal = np.allclose(column, values, rtol=1e-6, atol=0)
        is_monotonic = _is_monotonic_function(labels, column)
        # pandas preserves a column's name through np.log(column), column * 2 or column > 0.
        if is_equal or (is_monotonic and (name == labels.name or _is_logarithm(values, column))):
            raise ValueError(
                f"The column {name!r} of X is the target itself, and would be used as an input. "
                f"{SELECT_INPUTS_ADVICE}"
            )
        if is_monotonic and distinct_count >= _MIN_MONOTONIC_VALUES:
            warnings.warn(
                f"The column {name!r} of X alone determines the target. If the target was computed "
                f"from it, the held-out error is meaningless. {SELECT_INPUTS_ADVICE}",
                stacklevel=4,
            )


def _is_logarithm(values: np.ndarray, column: np.ndarray) -> bool:
    if column.min() <= 0:
        return False
    return any(np.allclose(log(column), values, rtol=1e-6, atol=0) for log in (np.log, np.log10))


def _is_monotonic_function(labels: pd.Series, column: np.ndarray) -> bool:
    """Whether, sorted by `column`, the labels are monotonic or each class is contiguous."""
    ordered = labels.iloc[np.argsort(column, kind="stable")]
    if ordered.dtype.kind == "f":
        return ordered.is_monotonic_increasing or ordered.is_monotonic_decreasing
    return pd.Index(pd.factorize(ordered)[0]).is_monotonic_increasing


def find_target_outliers(y: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
    """Return a mask of the missing-value codes, and of the few labels far from all others."""
    is_outlier = _find_missing_value_codes(y, atom_counts)
    rows = np.flatnonzero(~is_outlier)
    is_outlier[rows] = _find_isolated_labels(y[rows], atom_counts[rows])

    # A mistake is often repeated, so the test runs again with one row for each repeated label.
    # Zero is exempt, since it is the true value of many properties, such as a metal's gap.
    labels = pd.Series(y[rows])
    counts = labels.groupby(labels).transform("size")
    is_merged = (counts <= _MAX_REPEATED_OUTLIER_FRACTION * len(y)) & (labels != 0)
    rows = rows[~(is_merged & labels.duplicated()).to_numpy()]
    return is_outlier | np.isin(y, y[rows][_find_isolated_labels(y[rows], atom_counts[rows])])


def _find_missing_value_codes(y: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
    """Mask the codes, such as -999, that lie beyond the other labels by more than their range."""
    is_code = np.isclose(abs(y)[:, None], _MISSING_VALUE_CODES, rtol=1e-7, atol=0).any(axis=1)
    if np.count_nonzero(~is_code) < _MIN_ROWS_FOR_OUTLIERS - 1 or not np.ptp(y[~is_code]):
        return np.zeros(len(y), bool)

    def is_beyond_range(values: np.ndarray, ratio: float) -> np.ndarray:
        low, high = values[~is_code].min(), values[~is_code].max()
        return np.maximum(low - values, values - high) > ratio * (high - low)

    # A large cell's total energy could equal a code, but it is ordinary per atom.
    is_far = is_code & is_beyond_range(y, 1)
    return is_far & np.isin(y, y[is_far & is_beyond_range(y / atom_counts, 0)])


def _find_isolated_labels(y: np.ndarray, atom_counts: np.ndarray) -> np.ndarray:
    """Mask the labels that are isolated per cell, per atom and on a logarithmic scale."""
    if len(y) < _MIN_ROWS_FOR_OUTLIERS:
        return np.zeros(len(y), bool)
    is_isolated = _find_beyond_gap(y, _OUTLIER_GAP_RATIO) & _find_beyond_gap(y / atom_counts, 1)
    if y.min() > 0:
        is_isolated &= _find_beyond_gap(np.log(y), 0.5)
    return is_isolated


def _find_beyond_gap(y: np.ndarray, gap_ratio: float) -> np.ndarray:
    """Mask the tails that a gap of `gap_ratio` times the range separates from the other labels."""
    ordered = np.sort(y)
    tail_size = max(int(np.ceil(_MAX_OUTLIER_FRACTION * len(y))), min(len(y) // 10, 2))
    low, high = ordered[tail_size], ordered[-1 - tail_size]
    if low == high:
        return np.zeros(len(y), bool)
    # The range grows outwards, one label at a time, until the next label is too far away.
    for above, below in zip(ordered[-tail_size:], ordered[:tail_size][::-1], strict=True):
        max_gap = gap_ratio * (high - low)
        high = above if above - high <= max_gap else high
        low = below if low - below <= max_gap else low
    return (y < low) | (y > high)
