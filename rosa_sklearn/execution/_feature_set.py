"""The result of featurizing: the table, the graphs and the failures."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn.structures import Geometry


class Failure(NamedTuple):
    """The reason why a row has no record."""

    cause: str  # such as "the structure has no atoms"
    message: str  # such as "Row 3 (index 'mp-149', empty): the structure has no atoms."


class FeatureSet(NamedTuple):
    """The features of every input row, including the rows that failed."""

    table: NDArray[np.float64]  # all NaN in the rows of `failures`
    failures: dict[int, Failure]  # by row index, ascending
    geometries: list[Geometry | None]  # not validated; None where the item is not a structure
    site_numbers: NDArray[np.int64]  # atomic number of each row's site; 0 for a whole structure
    graphs: Any = None  # if requested, a `GraphDataset`, with an empty graph where one failed

    def drop_failures(self) -> FeatureSet:
        """Return only the rows that did not fail."""
        if not self.failures:
            return self
        rows = np.delete(np.arange(len(self.table)), list(self.failures))
        geometries = [self.geometries[row] for row in rows]
        graphs = None if self.graphs is None else self.graphs[rows]
        return FeatureSet(self.table[rows], {}, geometries, self.site_numbers[rows], graphs)


def merge_failures(failures_by_job: Iterable[Mapping[int, Failure]]) -> dict[int, Failure]:
    """Return the first job's failure for each row, by ascending row index."""
    merged: dict[int, Failure] = {}
    for failures in failures_by_job:
        merged = {**failures, **merged}
    return dict(sorted(merged.items()))
