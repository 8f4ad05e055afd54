"""The applicability domain: what the training rows were like, and how a new row differs."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from ase.data import atomic_numbers, chemical_symbols

from rosa_sklearn.featurizers import get_element_property
from rosa_sklearn.io import extract_geometry
from rosa_sklearn.models._assessment import DomainAssessment, Novelty, NoveltyScores
from rosa_sklearn.models._dataset import (
    ELEMENT_COUNT,
    FeaturizedDataset,
    make_dataset_without_descriptors,
)
from rosa_sklearn.models._structure_types import (
    assess_structure_types,
    count_rare_types,
    find_gap_index,
)

_MIN_ELEMENT_FRACTION = 1e-3  # of the atoms; an element below it is a trace, and is ignored
_PROJECTION_SIZE = 64  # dimensions of the space of distances; more would only enlarge the model
_MAX_NOVEL_FRACTION = 0.015  # a novelty that is commoner among held-out rows is not flagged
_MIN_ANION_COUNT = 3
_DISTANCE_BATCH_SIZE = 128  # the distances of this many points fit in the CPU cache


class ExcludedClass:
    """A class of materials for which the target is not applicable, such as metals.

    `classifier` is fitted on the model's own descriptors, and `reason` is reported for each row
    whose probability of the second class exceeds `threshold`.
    """

    def __init__(self, classifier: Any, threshold: float, reason: str) -> None:
        self.classifier = classifier
        self.threshold = threshold
        self.reason = reason

    def assess_rows(self, assessment: DomainAssessment, dataset: FeaturizedDataset) -> None:
        is_excluded = self.classifier.predict_proba(dataset.table)[:, 1] > self.threshold
        assessment.flag_rows(Novelty.UNSUPPORTED, is_excluded, self.reason)


class _Chemistry(NamedTuple):
    has_element: np.ndarray  # with a column for each atomic number
    anions: np.ndarray  # the atomic number of the most electronegative non-metal; 0 if none


class ApplicabilityDomain:
    """A summary of the training rows, with which new rows are compared.

    The domain of a pipeline or of a format 1 file has at most the elements and the input ranges,
    and its `points_` is None.
    """

    def __init__(self) -> None:
        self.elements_: list[str] = []
        self.input_ranges_: dict[str, list[float]] = {}
        self.atom_count_range_: list[float] | None = None  # set if y's scaling with size is unknown
        self.rare_type_counts_: dict[str, int] = {}
        self.gap_index_: int | None = None  # of the descriptor that identifies metals
        self.site_numbers_: list[int] | None = None  # the elements of the training sites
        self.excluded_classes_: list[ExcludedClass] = []
        self.points_: np.ndarray | None = None
        self.row_labels_: list[int | str] | None = None
        self.formulas_: list[str] | None = None
        self.target_values_: np.ndarray | None = None

    def fit(
        self,
        dataset: FeaturizedDataset,
        y: np.ndarray,
        groups: np.ndarray,
        descriptor_names: list[str],
        row_labels: pd.Index,
    ) -> NoveltyScores:
        """Fit the domain, and return each training row's novelty relative to the other groups."""
        self.gap_index_ = find_gap_index(descriptor_names)
        self.rare_type_counts_ = count_rare_types(dataset, groups, self.gap_index_)
        self.row_labels_ = [x if isinstance(x, int) else str(x) for x in row_labels.tolist()]
        self.formulas_, self.target_values_ = dataset.format_formulas(), y
        if dataset.has_sites:
            self.site_numbers_ = np.unique(dataset.site_numbers).tolist()
        extra_columns = descriptor_names[len(descriptor_names) - dataset.extra_inputs.shape[1] :]
        self.input_ranges_ = {
            name: [float(column.min()), float(column.max())]
            for name, column in zip(extra_columns, dataset.extra_inputs.T, strict=True)
        }
        chemistry = find_elements_and_anions(dataset)
        self._count_chemistry(chemistry, groups)
        self._fit_projection(dataset)
        self.points_ = self.project_features(dataset.table)

        distances = find_nearest_points(self.points_, self.points_, groups)[1]
        novelty = NoveltyScores(distances, *(count - 1 for count in self._get_counts(chemistry)))
        self.distance_threshold_ = 1.1 * float(np.quantile(distances, 0.99, method="higher")) + 1e-3
        # A novelty that is common among held-out rows is already part of the calibration errors.
        are_anions_common = np.mean(novelty.anion_counts < _MIN_ANION_COUNT) < _MAX_NOVEL_FRACTION
        self.min_anion_count_ = _MIN_ANION_COUNT if are_anions_common else 1
        self.min_pair_count_ = int(np.mean(novelty.pair_counts == 0) < _MAX_NOVEL_FRACTION)
        return novelty

    def assess_domain(self, dataset: FeaturizedDataset) -> DomainAssessment:
        assessment = DomainAssessment(dataset.row_count)
        if not dataset.row_count:
            return assessment
        chemistry = find_elements_and_anions(dataset)
        for excluded_class in self.excluded_classes_:
            excluded_class.assess_rows(assessment, dataset)
        assess_structure_types(assessment, dataset, self.rare_type_counts_, self.gap_index_)
        if self.site_numbers_ is not None:
            self._assess_sites(assessment, dataset.site_numbers, self.site_numbers_)
        if self.elements_:
            self._assess_elements(assessment, chemistry)
        if self.points_ is not None:
            points = self.project_features(dataset.table)
            assessment.nearest_indices, distances = find_nearest_points(points, self.points_)
            assessment.novelty = NoveltyScores(distances, *self._get_counts(chemistry))
            self._assess_anions(assessment, chemistry)
            is_far = distances > self.distance_threshold_
            reason = "The descriptors are far from those of every training structure."
            assessment.flag_rows(Novelty.DISTANCE, is_far & assessment.is_familiar, reason)
            assessment.add_category(Novelty.DISTANCE, is_far)
        for name, column in zip(self.input_ranges_, dataset.extra_inputs.T, strict=False):
            self._assess_extra_input(assessment, name, column)
        if self.atom_count_range_ is not None:
            self._assess_cell_size(assessment, dataset.atom_counts, *self.atom_count_range_)
        return assessment

    def tabulate_assessment(self, assessment: DomainAssessment) -> dict[str, np.ndarray]:
        """Return the columns that `assess` adds to the predictions."""
        row_count, nearest = len(assessment.is_familiar), assessment.nearest_indices
        columns = {
            "familiar": assessment.is_familiar,
            "reason": np.fromiter(map(assessment.get_reason, range(row_count)), object),
        }
        for name, values in {
            "nearest": self.row_labels_,
            "nearest_formula": self.formulas_,
            "nearest_label": self.target_values_,
        }.items():
            if values is None or nearest is None:
                columns[name] = np.full(row_count, None)
            elif isinstance(values, np.ndarray):
                columns[name] = values[nearest].astype(
                    float if values.dtype.kind == "f" else object
                )
            else:
                columns[name] = np.fromiter((values[row] for row in nearest.tolist()), object)
        return columns

    def project_features(self, table: np.ndarray) -> np.ndarray:
        """Scale the rows and project them at random, which nearly preserves their distances."""
        scaled = (table if np.isfinite(table).all() else np.nan_to_num(table)) - self.center_
        scaled /= self.scale_
        clipped = scaled.clip(-1e30, 1e30, out=np.empty(table.shape, np.float32))
        return np.arcsinh(clipped, out=clipped) @ self.projection_

    def _fit_projection(self, dataset: FeaturizedDataset) -> None:
        table, column_count = np.nan_to_num(dataset.table), dataset.table.shape[1]
        self.center_ = np.median(table, axis=0)
        # A change of a descriptor that was constant must count, but its rounding noise must not.
        min_scale = 0.02 * abs(self.center_) + 0.01
        min_scale[column_count - dataset.extra_inputs.shape[1] :] = 1e-300
        self.scale_ = np.maximum(table.std(axis=0), min_scale)
        shape = column_count, min(column_count, _PROJECTION_SIZE)
        directions = np.random.default_rng(0).normal(size=shape)
        self.projection_ = np.linalg.qr(directions)[0].astype(np.float32)

    def _count_chemistry(self, chemistry: _Chemistry, groups: np.ndarray) -> None:
        def count_groups(rows: np.ndarray, codes: np.ndarray, code_count: int) -> np.ndarray:
            distinct = np.unique(groups[rows] * code_count + codes)
            return np.bincount(distinct % code_count, minlength=code_count)

        (rows, elements), anions = np.nonzero(chemistry.has_element), chemistry.anions
        self.element_counts_ = count_groups(rows, elements, ELEMENT_COUNT)
        self.anion_counts_ = count_groups(np.arange(len(anions)), anions, ELEMENT_COUNT)
        pairs = elements * ELEMENT_COUNT + anions[rows]
        self.pair_counts_ = count_groups(rows, pairs, ELEMENT_COUNT**2).reshape(ELEMENT_COUNT, -1)
        self.elements_ = [chemical_symbols[number] for number in np.unique(elements)]

    def _get_counts(self, chemistry: _Chemistry) -> list[np.ndarray]:
        """Return the element, anion and pair counts of `NoveltyScores`."""
        (has_element, anions), max_count = chemistry, self.element_counts_.max()
        return [
            np.where(has_element, self.element_counts_, max_count).min(axis=1),
            self.anion_counts_[anions],
            np.where(has_element, self.pair_counts_.T[anions], max_count).min(axis=1),
        ]

    @staticmethod
    def _assess_sites(assessment: DomainAssessment, numbers: np.ndarray, known: list[int]) -> None:
        assessment.flag_rows(
            Novelty.UNSEEN_TYPE,
            ~np.isin(numbers, known),
            lambda row: f"The training set has no {chemical_symbols[numbers[row]]} site.",
        )

    def _assess_elements(self, assessment: DomainAssessment, chemistry: _Chemistry) -> None:
        is_unseen = chemistry.has_element.copy()
        is_unseen[:, [atomic_numbers[symbol] for symbol in self.elements_]] = False
        assessment.flag_rows(
            Novelty.ELEMENT,
            is_unseen.any(axis=1),
            lambda row: f"The training set contains no {_format_elements(is_unseen[row])}.",
        )

    def _assess_anions(self, assessment: DomainAssessment, chemistry: _Chemistry) -> None:
        has_element, anions = chemistry
        _, element_counts, anion_counts, pair_counts = assessment.novelty

        def format_anion(row: int) -> str:
            if anions[row]:
                return f"with {chemical_symbols[anions[row]]} as the anion"
            return "in which all elements are metals"

        def format_rare_anion(row: int) -> str:
            count = anion_counts[row]
            amount = {0: "no structure", 1: "only 1 structure"}.get(
                count, f"only {count} structures"
            )
            return f"The training set has {amount} {format_anion(row)}."

        def format_unseen_pair(row: int) -> str:
            elements = _format_elements(has_element[row] & (self.pair_counts_[:, anions[row]] == 0))
            return f"The training set has no compound of {elements} {format_anion(row)}."

        is_rare_anion = anion_counts < self.min_anion_count_
        are_elements_known = element_counts > 0
        assessment.flag_rows(Novelty.ANION, is_rare_anion & are_elements_known, format_rare_anion)
        # An unseen non-metal, which is already flagged, causes errors as large as a new anion's.
        is_unseen_non_metal = (self.element_counts_ == 0) & (get_element_property("metal") == 0)
        has_unseen_non_metal = has_element[:, is_unseen_non_metal].any(axis=1)
        assessment.add_category(Novelty.ANION, is_rare_anion | has_unseen_non_metal)
        is_unseen_pair = (pair_counts < self.min_pair_count_) & are_elements_known & ~is_rare_anion
        assessment.flag_rows(Novelty.ELEMENT, is_unseen_pair, format_unseen_pair)

    def _assess_extra_input(
        self, assessment: DomainAssessment, name: str, column: np.ndarray
    ) -> None:
        low, high = self.input_ranges_[name]
        excess = np.maximum(low - column, column - high)
        relative_excess = excess / (high - low or 1e-300)
        assessment.input_excess = np.maximum(assessment.input_excess, relative_excess)
        reason = f"{name} lies outside the training range, {_format_range(low, high)}."
        assessment.flag_rows(Novelty.INPUT, excess > 0, reason)

    @staticmethod
    def _assess_cell_size(
        assessment: DomainAssessment, atom_counts: np.ndarray, low: float, high: float
    ) -> None:
        assessment.flag_rows(
            Novelty.CELL_SIZE,
            (atom_counts < low / 1.1) | (atom_counts > high * 1.1),
            lambda row: (
                f"The cell's atom count is {atom_counts[row]:g}, and the training cells, with "
                f"{_format_range(low, high)}, do not show whether the target is extensive. "
                "Set extensive to True or False."
            ),
        )


def assess_input_ranges(
    table: pd.DataFrame, elements: list[str], input_ranges: dict[str, list[float]]
) -> dict[str, np.ndarray]:
    """Return the assessment columns for a model of which only these two are known."""
    domain = ApplicabilityDomain()
    domain.elements_, domain.input_ranges_ = elements, input_ranges
    dataset = make_dataset_without_descriptors(
        list(map(extract_geometry, table["structure"])), table[[*input_ranges]].to_numpy(float)
    )
    return domain.tabulate_assessment(domain.assess_domain(dataset))


def find_elements_and_anions(dataset: FeaturizedDataset) -> _Chemistry:
    has_element = dataset.element_fractions >= _MIN_ELEMENT_FRACTION
    is_non_metal = get_element_property("metal") == 0
    electronegativities = np.where(is_non_metal, get_element_property("electronegativity"), 0)
    return _Chemistry(has_element, (has_element * electronegativities).argmax(axis=1))


def find_nearest_points(
    points: np.ndarray, references: np.ndarray, groups: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of each point's nearest reference, and the distance to it.

    With `groups`, which labels both arrays, the references of a point's own group are excluded.
    """
    references = references.astype(float)
    half_squared_norms = np.vecdot(references, references) / 2
    nearest = np.empty(len(points), int)
    for start in range(0, len(points), _DISTANCE_BATCH_SIZE):
        batch = slice(start, start + _DISTANCE_BATCH_SIZE)
        similarities = points[batch].astype(float) @ references.T
        similarities -= half_squared_norms
        if groups is not None:
            similarities[groups[batch, None] == groups] = -np.inf
        nearest[batch] = similarities.argmax(axis=1)
    return nearest, np.linalg.norm(points - references[nearest], axis=1)


def _format_elements(mask: np.ndarray) -> str:
    return " or ".join(chemical_symbols[number] for number in np.flatnonzero(mask))


def _format_range(low: float, high: float) -> str:
    return f"{low:g} to {high:g}" if low < high else f"{low:g} only"
