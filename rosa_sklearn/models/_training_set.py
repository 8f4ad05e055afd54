"""The training rows of one target."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from rosa_sklearn._sklearn_compat import check_sample_weight
from rosa_sklearn.models._dataset import FeaturizedDataset, select_rows


class TrainingSet(NamedTuple):
    dataset: FeaturizedDataset
    y: np.ndarray
    sample_weight: np.ndarray | None
    user_groups: np.ndarray | None  # the `groups` argument of `fit`, encoded as integers

    def select_rows(self, row_indexer: np.ndarray) -> TrainingSet:
        return TrainingSet(
            self.dataset.select_rows(row_indexer), *select_rows(self[1:], row_indexer)
        )

    def get_weights(self) -> np.ndarray:
        return np.ones(len(self.y)) if self.sample_weight is None else self.sample_weight


def validate_fit_arguments(
    row_count: int, targets: pd.DataFrame, sample_weight: Any, groups: Any
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the sample weights as an array, and the groups as integers in sorted order."""
    for name, values in ("y", targets), ("groups", groups):
        if values is not None and len(values) != row_count:
            raise ValueError(f"X has {row_count} rows, but {name} has {len(values)}.")
    if sample_weight is not None:
        sample_weight = check_sample_weight(
            sample_weight, np.empty(row_count), ensure_non_negative=True
        )
    if groups is not None:
        keys = pd.DataFrame(np.asarray(groups).reshape(row_count, -1))  # a group may be a tuple
        groups = keys.groupby(list(keys)).ngroup().fillna(-1).to_numpy(int)
        if groups.min() < 0:
            raise ValueError(f"Row {groups.argmin()}: groups has a missing value.")
    return sample_weight, groups
