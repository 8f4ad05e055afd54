"""The model of one numeric target: its transformation, its estimators and its intervals."""

import warnings
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.model_selection import PredefinedSplit
from sklearn.utils import check_random_state

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.ensemble import CooperativeEnsembleRegressor
from rosa_sklearn.io import format_truncated_list
from rosa_sklearn.models._assessment import DomainAssessment, Novelty, NoveltyScores
from rosa_sklearn.models._calibration import InDomainCalibrator, OutOfDomainCalibrator
from rosa_sklearn.models._dataset import ELEMENT_COUNT, FeaturizedDataset
from rosa_sklearn.models._groups import GroupLabels, find_representative_indices
from rosa_sklearn.models._inputs import ModelInputs, get_python_value
from rosa_sklearn.models._label_checks import find_target_outliers
from rosa_sklearn.models._target_model import (
    FitContext,
    TargetModel,
    find_group_labels,
    fit_estimator,
    has_custom_folds,
)
from rosa_sklearn.models._target_transformer import (
    RegressionRows,
    TargetTransformer,
    select_target_form,
)
from rosa_sklearn.models._training_set import TrainingSet
from rosa_sklearn.models._tuned_xgboost import TunedXGBoost

type Bounds = tuple[float | None, float | None]
_MIN_ROW_COUNT = 3


class RegressionTargetModel(TargetModel):
    """The parameters are this target's `target`, `extensive` and `bounds` of the regressor."""

    in_domain_calibrator_: InDomainCalibrator
    out_of_domain_calibrator_: OutOfDomainCalibrator | None

    def __init__(self, form: str, extensive: bool | str, bounds: Bounds | None) -> None:
        self.form = form
        self.extensive = extensive
        self.bounds = bounds

    @property
    def target_(self) -> str:
        return self.transformer_.form

    def validate_labels(self, labels: pd.Series, is_used: np.ndarray, name: str) -> np.ndarray:
        y = pd.to_numeric(labels, errors="coerce").to_numpy(float, na_value=np.nan)
        _check_row_count(is_used, name)
        if (is_invalid := is_used & ~np.isfinite(y)).any():
            row = int(is_invalid.argmax())
            raise ValueError(
                f"Row {row}: {name} is {get_python_value(labels, row)!r}. "
                "Drop the rows whose label is not a finite number."
            )
        if (is_invalid := is_used & (np.clip(y, *self._parse_bounds()) != y)).any():
            row = int(is_invalid.argmax())
            raise ValueError(f"Row {row}: {name} is {y[row]:g}, outside bounds={self.bounds!r}.")
        if self.form == "log" and (is_invalid := is_used & (y <= 0)).any():
            row = int(is_invalid.argmax())
            raise ValueError(f'target="log" needs {name} > 0, but row {row} has {y[row]:g}.')
        return y

    def fit(self, training: TrainingSet, is_used: np.ndarray, context: FitContext) -> None:
        is_used = is_used & ~self._find_outliers(training, is_used, context.inputs)
        _check_row_count(is_used, "y, without the skipped rows,")
        used = training.select_rows(is_used)
        group_labels = find_group_labels(used, context.estimator)
        novelty = self._fit_domain(used, group_labels.groups, context)
        distinct_rows, representatives = np.unique(
            _find_representatives(used, group_labels, context.estimator), return_inverse=True
        )
        distinct, groups = used.select_rows(distinct_rows), group_labels.groups[distinct_rows]

        rng = check_random_state(context.random_state)
        self.baseline_indices_ = find_baseline_indices(
            context.descriptor_names, used.dataset.extra_inputs.shape[1]
        )
        rows = self._fit_transformer(distinct, groups, rng)
        transformed = self.transformer_.transform(rows)
        if _has_positional_folds(context.estimator) and not is_used.all():
            outputs = self._fit_with_zero_weights(training, is_used, transformed, context.estimator)
        else:
            outputs = self._fit_estimators(distinct._replace(y=transformed), groups, context, rng)

        self.typical_output_ = float(self.predict(used.dataset.sample_background()).mean())
        self.held_out_predictions_ = None
        if outputs is not None:
            novelty = novelty.select_rows(distinct_rows)
            held_out = self._calibrate_intervals(
                distinct.dataset, rows, groups, novelty, outputs, rng
            )
            self.held_out_predictions_ = np.full(context.inputs.row_count, np.nan)
            self.held_out_predictions_[used.dataset.row_indices] = held_out[representatives]
            self.held_out_error_ = float(np.nanmean(abs(held_out[representatives] - used.y)))

    def predict(self, dataset: FeaturizedDataset) -> np.ndarray:
        outputs = self._blend_network(dataset, self.estimator_.predict(dataset.table))
        values = self.transformer_.inverse_transform(outputs, self._make_baseline_inputs(dataset))
        return self._clip_values(self._get_divisors(dataset) * values)

    def get_output_names(self, coverage: float | None) -> list[str]:
        return ["prediction"] if coverage is None else ["prediction", "low", "high"]

    def summarize_fit(self) -> dict[str, Any]:
        summary = super().summarize_fit()
        if hasattr(self, "held_out_error_"):
            summary["held-out MAE"] = f"{self.held_out_error_:.4g}"
        summary["target form"] = f"{self.target_}, per atom" if self.extensive_ else self.target_
        return summary | self._summarize_weights(getattr(self.estimator_, "weights_", {}))

    def _find_outliers(
        self, training: TrainingSet, is_used: np.ndarray, inputs: ModelInputs
    ) -> np.ndarray:
        """Return a mask of the outlying labels, and warn if there are any."""
        is_outlier, y, dataset = np.zeros(len(is_used), bool), training.y, training.dataset
        if self.form in ("auto", "plain") and is_used.any():
            is_outlier[is_used] = find_target_outliers(y[is_used], dataset.atom_counts[is_used])
        if is_outlier.any():
            inliers = y[is_used & ~is_outlier]
            descriptions = [
                f"{inputs.format_row(row)} has {label:g}"
                for row, label in zip(dataset.row_indices[is_outlier], y[is_outlier], strict=True)
            ]
            warnings.warn(
                f"Excluded labels far beyond the others, which range from {inliers.min():g} to "
                f"{inliers.max():g}: {format_truncated_list(descriptions, '; ')}. If they are "
                'correct, choose the form "log" or "residual" (target=, or --form), which keep '
                "every label.",
                stacklevel=5,
            )
        return is_outlier

    def _fit_transformer(
        self, training: TrainingSet, groups: np.ndarray, rng: np.random.RandomState
    ) -> RegressionRows:
        """Select the form, scaling and limits of y. Return the rows, per atom if y is extensive."""
        dataset, y, atom_counts = training.dataset, training.y, training.dataset.atom_counts
        baseline_inputs = self._make_baseline_inputs(dataset)
        rows = RegressionRows(dataset.table, baseline_inputs, y, training.get_weights())
        extensive = False if dataset.has_sites else self.extensive
        selection = select_target_form(rows, atom_counts, groups, self.form, extensive, rng)
        self.extensive_ = selection.is_extensive
        if not selection.is_scaling_known and dataset.dimensionalities.any():
            self.domain_.atom_count_range_ = [float(atom_counts.min()), float(atom_counts.max())]
        low, high = self._parse_bounds()
        is_non_negative = selection.form == "log" or (y.min() == 0 and np.sum(y == 0) > 1)
        if is_non_negative and (self.bounds is None or self.bounds[0] is None):
            low = 0.0
        self.limits_ = [low, high]
        rows = rows._replace(y=y / self._get_divisors(dataset))
        self.transformer_ = TargetTransformer(selection.form).fit(rows)
        return rows

    def _fit_estimators(
        self,
        training: TrainingSet,
        groups: np.ndarray,
        context: FitContext,
        rng: np.random.RandomState,
    ) -> np.ndarray | None:
        """Fit the estimator and the networks, and return their blended held-out outputs."""
        self.estimator_ = fit_estimator(context.estimator, training, groups)
        outputs: Any = getattr(self.estimator_, "held_out_predictions_", None)
        self._fit_network(
            training, groups, context.network, lambda _, test: outputs[test], rng.randint
        )
        return self.network_.blend_held_out_predictions(outputs) if self.network_ else outputs

    def _fit_with_zero_weights(
        self, training: TrainingSet, is_used: np.ndarray, transformed: np.ndarray, estimator: Any
    ) -> np.ndarray | None:
        """Keep the unused rows, with a weight of 0, since the user's folds refer to positions."""
        y = np.full(len(is_used), np.median(transformed))
        y[is_used] = transformed
        training = training._replace(
            y=y, sample_weight=np.where(is_used, training.get_weights(), 0)
        )
        groups = np.arange(len(y)) if training.user_groups is None else training.user_groups
        self.estimator_ = fit_estimator(estimator, training, groups)
        outputs = getattr(self.estimator_, "held_out_predictions_", None)
        return None if outputs is None else outputs[is_used]

    def _calibrate_intervals(
        self,
        dataset: FeaturizedDataset,
        rows: RegressionRows,
        groups: np.ndarray,
        novelty: NoveltyScores,
        outputs: np.ndarray,
        rng: np.random.RandomState,
    ) -> np.ndarray:
        """Fit both calibrators from the held-out `outputs`, and return those in the units of y."""
        seed, divisors = rng.randint(2**31 - 1), self._get_divisors(dataset)
        values = self.transformer_.inverse_transform_held_out(outputs, rows, groups, seed)
        held_out = self._clip_values(divisors * values)
        is_predicted = np.isfinite(held_out)
        self.in_domain_calibrator_ = InDomainCalibrator().fit(
            dataset.select_rows(is_predicted),
            novelty.select_rows(is_predicted),
            rows.y[is_predicted],
            (held_out / divisors)[is_predicted],
            groups[is_predicted],
            seed,
        )
        self.out_of_domain_calibrator_ = OutOfDomainCalibrator().fit(
            dataset, rows, self.domain_, self.target_, rng
        )
        return held_out

    def _compute_outputs(
        self, dataset: FeaturizedDataset, assessment: DomainAssessment, coverage: float | None
    ) -> np.ndarray:
        predictions = self.predict(dataset)
        if coverage is None:
            return predictions[:, None]
        divisors, signs = self._get_divisors(dataset)[:, None], np.array([-1, 1])
        centers = predictions[:, None] / divisors
        half_widths = self.in_domain_calibrator_.compute_half_widths(
            dataset.table, centers, assessment.novelty, coverage
        )
        intervals = centers + signs * half_widths[:, None]
        if calibrator := self.out_of_domain_calibrator_:
            offsets = signs * calibrator.compute_half_widths(assessment, coverage)[:, None]
            with np.errstate(over="ignore"):
                wider = centers * np.exp(offsets) if self.target_ == "log" else centers + offsets
            intervals = _merge_intervals(intervals, wider)
        if (mask := assessment.masks.get(Novelty.CELL_SIZE)) is not None:  # y may be extensive
            size_ratios = dataset.atom_counts[mask] / np.mean(self.domain_.atom_count_range_ or 1)
            scaled = intervals[mask] * size_ratios[:, None]
            intervals[mask] = _merge_intervals(intervals[mask], scaled)
        return np.column_stack([predictions, self._clip_values(divisors * intervals)])

    def _get_divisors(self, dataset: FeaturizedDataset) -> np.ndarray:
        return dataset.atom_counts if self.extensive_ else np.ones(dataset.row_count)

    def _make_baseline_inputs(self, dataset: FeaturizedDataset) -> np.ndarray:
        fractions = dataset.element_fractions
        if dataset.has_sites:  # a core level or a chemical shift depends on the site's own element
            fractions = np.eye(ELEMENT_COUNT)[dataset.site_numbers]
        return np.hstack([fractions, dataset.table[:, self.baseline_indices_]])

    def _parse_bounds(self) -> tuple[float, float]:
        if self.bounds is None:
            return -np.inf, np.inf
        if len(self.bounds) != 2:
            raise ValueError(f"bounds must be (low, high), not {self.bounds!r}.")
        low, high = self.bounds
        return -np.inf if low is None else float(low), np.inf if high is None else float(high)

    def _clip_values(self, values: np.ndarray) -> np.ndarray:
        return np.clip(values, self.limits_[0], self.limits_[1])


def keeps_held_out_predictions(estimator: Any) -> bool:
    return isinstance(estimator, CooperativeEnsembleRegressor | TunedXGBoost)


def find_baseline_indices(descriptor_names: list[str], extra_count: int) -> np.ndarray:
    """Return the columns of the linear baseline: the one-shot free energy and the extra inputs."""
    is_included = np.array([name.endswith("e.free") for name in descriptor_names], bool)
    is_included[len(is_included) - extra_count :] = True
    return np.flatnonzero(is_included)


def _check_row_count(is_used: np.ndarray, name: str) -> None:
    if is_used.sum() < _MIN_ROW_COUNT:
        raise ValueError(
            f"Fitting needs at least {_MIN_ROW_COUNT} rows, but {name} has {is_used.sum()}."
        )


def _find_representatives(
    training: TrainingSet, group_labels: GroupLabels, estimator: Any
) -> np.ndarray:
    """Return the row that represents each row in fitting: itself, unless it is redundant."""
    if keeps_held_out_predictions(estimator) and not has_custom_folds(estimator):
        indices = find_representative_indices(training.dataset, training.y, group_labels)
        if len(np.unique(indices)) >= _MIN_ROW_COUNT:
            return indices
    return np.arange(len(training.y))


def _has_positional_folds(estimator: Any) -> bool:
    """Whether the folds list row positions, which dropping a row would shift."""
    return any(
        isinstance(getattr(nested, "cv", None), PredefinedSplit | Iterable)
        for nested in find_nested_instances(estimator, BaseEstimator)
    )


def _merge_intervals(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return, for each row, the smallest interval that contains both."""
    return np.sort(np.hstack([first, second]), axis=1)[:, [0, -1]]
