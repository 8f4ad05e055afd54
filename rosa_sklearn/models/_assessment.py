"""The result of comparing rows with a model's applicability domain."""

from collections.abc import Callable
from enum import StrEnum
from typing import NamedTuple

import numpy as np


class ExtrapolationWarning(UserWarning):
    """Some of the structures are unlike those that the model was trained on."""


class Novelty(StrEnum):
    """The categories in which a row can be outside the domain. Model files store the values."""

    ANION = "anion"
    ELEMENT = "element"
    DISTANCE = "far"
    INPUT = "input"
    CELL_SIZE = "size"
    # No fold can calibrate the last two, so their intervals are unlimited.
    UNSEEN_TYPE = "unseen type"  # a dimensionality, charge or site element with no training row
    UNSUPPORTED = "unsupported"  # a rare type, disorder, or a class that the target excludes


class NoveltyScores(NamedTuple):
    """Per-row measures of novelty. The counts are of training groups, not of rows."""

    distances: np.ndarray  # to the nearest training row
    element_counts: np.ndarray  # with the row's rarest element
    anion_counts: np.ndarray  # with its anion
    pair_counts: np.ndarray  # with its rarest pair of an element and that anion

    def select_rows(self, row_indexer: np.ndarray) -> NoveltyScores:
        return NoveltyScores._make(array[row_indexer] for array in self)


class DomainAssessment:
    """Which rows are outside the applicability domain, in which categories, and why."""

    def __init__(self, row_count: int) -> None:
        self.is_familiar = np.ones(row_count, bool)
        self.masks: dict[Novelty, np.ndarray] = {}
        self.novelty = NoveltyScores(*np.zeros((len(NoveltyScores._fields), row_count)))
        self.input_excess = np.zeros(row_count)  # beyond an extra input's range, relative to it
        self.nearest_indices: np.ndarray | None = None  # into the training rows
        self._reasons: dict[int, list[str]] = {}

    def flag_rows(
        self, category: Novelty, mask: np.ndarray, reason: str | Callable[[int], str]
    ) -> None:
        """Mark the rows in `mask` as unfamiliar. `reason` is a sentence, or makes one for a row."""
        self.add_category(category, mask)
        self.is_familiar &= ~mask
        for row in np.flatnonzero(mask).tolist():
            self._reasons.setdefault(row, []).append(reason(row) if callable(reason) else reason)

    def add_category(self, category: Novelty, mask: np.ndarray) -> None:
        """Give the rows in `mask` the intervals of `category`, without a further reason."""
        self.masks[category] = self.masks.get(category, False) | mask

    def get_reason(self, row: int) -> str:
        return " ".join(self._reasons.get(row, ()))
