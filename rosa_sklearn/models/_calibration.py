"""Conformal prediction intervals, calibrated on held-out rows that were equally novel.

Inside the applicability domain, the widths come from the model's own cross-validation. Outside,
they come from folds that hold out the same category of novelty, such as an anion.
"""

from collections.abc import Iterator
from math import ceil
from typing import Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit
from sklearn.cluster import kmeans_plusplus

from rosa_sklearn.ensemble import count_independent_samples, make_folds
from rosa_sklearn.learners import QuickBoostedTrees, RobustBoostedTrees
from rosa_sklearn.models._assessment import DomainAssessment, Novelty, NoveltyScores
from rosa_sklearn.models._dataset import FeaturizedDataset
from rosa_sklearn.models._domain import (
    ApplicabilityDomain,
    find_elements_and_anions,
    find_nearest_points,
)
from rosa_sklearn.models._target_transformer import RegressionRows, predict_with_surrogate

_MIN_ROWS_FOR_TREES = 200  # fewer cannot show where the errors are large
_SMALL_GROUP_COUNT = 10
_MAX_SURROGATE_ROWS = 1000
_ANION_FOLD_COUNT = 4
_ELEMENT_FOLD_COUNT = 3
_CLUSTER_FOLD_COUNT = 3
_MAX_FOLDED_INPUTS = 2  # each extra input gives two folds
_MIN_FOLD_ROWS = 3  # in both the training and the test part
_INPUT_TAIL_FRACTION = 0.25  # of an extra input's range is held out at each end


def compute_conformal_quantile(sorted_scores: np.ndarray, coverage: float) -> float:
    """Return the value that a new score does not exceed with the probability `coverage`."""
    rank = ceil(coverage * (len(sorted_scores) + 1) - 1e-9)
    return sorted_scores[rank - 1] if rank <= len(sorted_scores) else np.inf


class InDomainCalibrator:
    """Normalized conformal prediction: a model of the error's scale, and the errors over it."""

    def fit(
        self,
        dataset: FeaturizedDataset,
        novelty: NoveltyScores,
        y: np.ndarray,
        held_out_predictions: np.ndarray,
        groups: np.ndarray,
        seed: int,
    ) -> Self:
        errors = abs(held_out_predictions - y)
        inputs = np.column_stack([dataset.table, held_out_predictions, *novelty])
        root_errors = np.sqrt(errors)  # so that a few outliers do not dominate the mean
        self.min_root_error_ = 0.2 * root_errors.mean() + 1e-12
        self.median_distance_ = float(np.median(novelty.distances)) + 1e-9
        independent_count = count_independent_samples(errors, groups)
        self.group_count_ = independent_count if independent_count < len(errors) else None
        self.label_std_ = (
            _compute_std_between_compositions(dataset, y) if self.group_count_ else 0.0
        )
        self.trees_: list[RobustBoostedTrees] = []
        scales = self._predict_scales(inputs, novelty, [])
        if independent_count >= _MIN_ROWS_FOR_TREES:
            for train, test in make_folds(2, inputs, errors, groups, seed):
                trees = QuickBoostedTrees(40, 3 if len(errors) < 5000 else 5, 0.08, seed)
                self.trees_.append(trees.fit(inputs[train], root_errors[train]))
                scales[test] = self._predict_scales(inputs, novelty, [trees])[test]
        self.scores_ = np.sort(errors / scales)
        return self

    @property
    def max_coverage(self) -> float:
        return len(self.scores_) / (len(self.scores_) + 1)

    def compute_half_widths(
        self, table: np.ndarray, predictions: np.ndarray, novelty: NoveltyScores, coverage: float
    ) -> np.ndarray:
        inputs = np.column_stack([table, predictions, *novelty])
        scales = self._predict_scales(inputs, novelty, self.trees_)
        half_widths = compute_conformal_quantile(self.scores_, coverage) * scales
        if (group_count := self.group_count_) is None:
            return half_widths
        # A few groups carry less information than their many rows suggest, hence Student's t. So
        # few materials can also all be predicted well by chance, so the scatter of the labels
        # sets a lower limit.
        degrees_of_freedom, level = max(group_count - 1, 1), (1 + coverage) / 2
        constant_model_std = self.label_std_ * np.sqrt((group_count + 1) / degrees_of_freedom)
        min_std = constant_model_std * min(1, _SMALL_GROUP_COUNT / group_count) ** 4
        return stdtrit(degrees_of_freedom, level) * np.maximum(half_widths / ndtri(level), min_std)

    def _predict_scales(
        self, inputs: np.ndarray, novelty: NoveltyScores, error_models: list[RobustBoostedTrees]
    ) -> np.ndarray:
        if not error_models:
            return 1 + novelty.distances / self.median_distance_
        inputs = inputs[:, : error_models[0].n_features_in_]  # format 1 has no novelty columns
        root_errors = np.mean([model.predict(inputs) for model in error_models], axis=0)
        return np.maximum(root_errors, self.min_root_error_) ** 2


def _compute_std_between_compositions(dataset: FeaturizedDataset, y: np.ndarray) -> float:
    return float(pd.Series(y).groupby(dataset.label_compositions()).transform("mean").std(ddof=0))


class OutOfDomainCalibrator:
    """The surrogate model's errors on held-out novel rows, for each category of novelty.

    For the target form "log", the errors are logarithms of ratios.
    """

    def fit(
        self,
        dataset: FeaturizedDataset,
        rows: RegressionRows,
        domain: ApplicabilityDomain,
        form: str,
        rng: np.random.RandomState,
    ) -> Self:
        subset = rng.permutation(len(rows.y))[:_MAX_SURROGATE_ROWS]
        dataset, rows = dataset.select_rows(subset), rows.select_rows(subset)
        points = domain.project_features(dataset.table)
        seed = rng.randint(2**31 - 1)
        self.fold_errors_: dict[str, list[np.ndarray]] = {}
        self.max_distance_ = 2 * domain.distance_threshold_
        for category, is_test in _generate_novelty_folds(dataset, points, rng):
            train, test = rows.select_rows(~is_test), rows.select_rows(is_test)
            if min(len(train.y), len(test.y)) < _MIN_FOLD_ROWS or len(train.y) < 0.1 * len(rows.y):
                continue
            predictions = predict_with_surrogate(form, train, test, seed)
            errors = abs(np.log(predictions / test.y) if form == "log" else predictions - test.y)
            if category == Novelty.DISTANCE:  # these errors grow with the distance
                distances = find_nearest_points(points[is_test], points[~is_test])[1] + 1e-9
                self.max_distance_ = max(self.max_distance_, 1.2 * float(distances.max()))
                errors /= distances
            self.fold_errors_.setdefault(category.value, []).append(np.sort(errors))
        return self

    def compute_half_widths(self, assessment: DomainAssessment, coverage: float) -> np.ndarray:
        """Return 0 for a row in the domain, and infinity for one more novel than every fold."""
        distances = assessment.novelty.distances
        scales = {
            Novelty.DISTANCE: np.where(distances <= self.max_distance_, distances, np.inf),
            Novelty.INPUT: np.where(assessment.input_excess <= 2 * _INPUT_TAIL_FRACTION, 1, np.inf),
        }
        half_widths = np.zeros(len(distances))
        for category, mask in assessment.masks.items():
            if category != Novelty.CELL_SIZE and mask.any():
                scale = scales[category][mask] if category in scales else 1
                quantile = self._compute_quantile(category, coverage)
                half_widths[mask] = np.maximum(half_widths[mask], quantile * scale)
        return half_widths

    def _compute_quantile(self, category: Novelty, coverage: float) -> float:
        """The next novel row may be as difficult as the worst fold, so that fold sets the width."""
        folds = self.fold_errors_.get(category, [])
        pooled = compute_conformal_quantile(np.sort(np.concatenate([[], *folds])), coverage)
        # The result is positive, so that its product with an infinite scale is not NaN.
        return max([pooled, 1e-300, *(np.quantile(errors, coverage) for errors in folds)])


def _generate_novelty_folds(
    dataset: FeaturizedDataset, points: np.ndarray, rng: np.random.RandomState
) -> Iterator[tuple[Novelty, np.ndarray]]:
    """Yield a category, and a mask of rows that are novel in it relative to all other rows."""
    has_element, anions = find_elements_and_anions(dataset)
    anion_numbers, counts = np.unique(anions[anions > 0], return_counts=True)
    for anion in anion_numbers[np.argsort(-counts, kind="stable")][:_ANION_FOLD_COUNT]:
        yield Novelty.ANION, has_element[:, anion]

    has_non_anion = has_element & (np.arange(has_element.shape[1]) != anions[:, None])
    candidates = np.flatnonzero(has_non_anion.any(axis=0) & (has_element.mean(axis=0) < 0.8))
    remaining = rng.permutation(candidates).tolist()
    for _ in range(_ELEMENT_FOLD_COUNT):
        is_test = np.zeros(len(anions), bool)
        while remaining and is_test.mean() < 0.15:
            is_test |= has_element[:, remaining.pop()]
        yield Novelty.ELEMENT, is_test

    if len(points) >= 2 * _MIN_FOLD_ROWS:
        centers = kmeans_plusplus(points.astype(float), _CLUSTER_FOLD_COUNT, random_state=rng)[0]
        clusters = find_nearest_points(points, centers)[0]
        for cluster in range(_CLUSTER_FOLD_COUNT):
            yield Novelty.DISTANCE, clusters == cluster

    for column in dataset.extra_inputs.T[:_MAX_FOLDED_INPUTS]:
        tail_width = _INPUT_TAIL_FRACTION * np.ptp(column)
        yield Novelty.INPUT, column < column.min() + tail_width
        yield Novelty.INPUT, column > column.max() - tail_width
