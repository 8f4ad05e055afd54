"""The held-out scores of a trained model, as one line of text."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.metrics import mean_absolute_error, r2_score, recall_score, root_mean_squared_error
from sklearn.model_selection import StratifiedGroupKFold

_MAX_FOLDS = 5
_MIN_HELD_OUT_ROWS = 200  # a classifier is refitted fold by fold until this many were held out


def format_regression_scores(y: np.ndarray, held_out_predictions: np.ndarray) -> str:
    is_scored = np.isfinite(held_out_predictions)
    y, predictions = y[is_scored], held_out_predictions[is_scored]
    return (
        f"MAE {mean_absolute_error(y, predictions):.4g}, "
        f"RMSE {root_mean_squared_error(y, predictions):.4g}, "
        f"R2 {r2_score(y, predictions):.3f} on {len(y):,} rows. "
        f"A constant has MAE {abs(y - np.median(y)).mean():.4g}."
    )


def format_classification_scores(
    model: Any, X: pd.DataFrame, labels: pd.Series, groups: np.ndarray, seed: int
) -> str:
    """A classifier stores no held-out predictions, so it is refitted on cached descriptors."""
    y = np.array(labels.tolist())
    largest_class_size = int(np.unique(y, return_counts=True)[1].max())
    fold_count = min(_MAX_FOLDS, largest_class_size, len(np.unique(groups)))
    if fold_count < 2:
        return "no score, since no class has two structures."
    expected: list[Any] = []
    predicted: list[Any] = []
    splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed)
    for train, test in splitter.split(y, y, groups):
        if len(test) and len(expected) < _MIN_HELD_OUT_ROWS:
            expected += list(y[test])
            if len(set(y[train])) == 1:
                predicted += [y[train][0]] * len(test)
            else:
                fold_model = clone(model).fit(X.iloc[train], y[train])
                predicted += list(fold_model.assess(X.iloc[test])["prediction"])
    classes, counts = np.unique(expected, return_counts=True)
    accuracy = np.mean(np.array(expected) == np.array(predicted))
    balanced_accuracy = recall_score(expected, predicted, labels=classes, average="macro")
    return (
        f"accuracy {accuracy:.3f}, balanced accuracy {balanced_accuracy:.3f} on "
        f"{len(expected):,} rows. The majority class has {counts.max() / len(expected):.3f}."
    )
