"""The model of one categorical target."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets

from rosa_sklearn.models._assessment import DomainAssessment, Novelty
from rosa_sklearn.models._dataset import FeaturizedDataset
from rosa_sklearn.models._target_model import (
    FitContext,
    TargetModel,
    find_group_labels,
    fit_estimator,
)
from rosa_sklearn.models._training_set import TrainingSet

# For an unseen structure type, the probabilities' deviations from uniform are multiplied by this.
# It is positive, to preserve the ranking of the classes and of the rows.
_UNSEEN_TYPE_SHRINKAGE = 0.01


class ClassificationTargetModel(TargetModel):
    """The estimator and the networks see the classes as 0, 1, 2…"""

    def validate_labels(self, labels: pd.Series, is_used: np.ndarray, name: str) -> np.ndarray:
        if (is_missing := is_used & labels.isna().to_numpy()).any():
            row = is_missing.argmax()
            raise ValueError(f"Row {row}: {name} is missing. Drop the rows that have no label.")
        # The detour through a list keeps pandas' nullable integers and booleans from being floats.
        used_labels = np.array(labels[is_used].tolist())
        check_classification_targets(used_labels)
        _check_class_count(used_labels, name)
        y = np.full(len(is_used), used_labels[0], used_labels.dtype)
        y[is_used] = used_labels
        return y

    def fit(self, training: TrainingSet, is_used: np.ndarray, context: FitContext) -> None:
        training = training.select_rows(is_used)
        _check_class_count(training.y, "y, without the skipped rows,")
        groups = find_group_labels(training, context.estimator).groups
        self._fit_domain(training, groups, context)
        self.classes_, codes = np.unique(training.y, return_inverse=True)
        training = training._replace(y=codes)
        self.estimator_ = fit_estimator(context.estimator, training, groups)

        def predict_baseline_fold(train: np.ndarray, test: np.ndarray) -> np.ndarray:
            present, fold_codes = np.unique(codes[train], return_inverse=True)
            probabilities = np.zeros((len(test), len(self.classes_)))
            probabilities[:, present] = 1
            if len(present) > 1:
                fold = training.select_rows(train)._replace(y=fold_codes)
                estimator = fit_estimator(context.estimator, fold, groups[train])
                probabilities[:, present] = estimator.predict_proba(training.dataset.table[test])
            return probabilities

        if settings := context.network:
            template = clone(settings.template).set_params(n_classes=len(self.classes_))
            settings = settings._replace(template=template)
        rng = check_random_state(context.random_state)
        self._fit_network(training, groups, settings, predict_baseline_fold, rng.randint)
        self.typical_output_ = self.predict(training.dataset.sample_background()).mean(axis=0)

    def predict(self, dataset: FeaturizedDataset) -> np.ndarray:
        probabilities = np.array(self.estimator_.predict_proba(dataset.table), float)
        return self._blend_network(dataset, probabilities)

    def get_output_names(self, coverage: float | None) -> list[str]:
        return [f"probability_{name}" for name in self.classes_]

    def select_classes(self, probabilities: np.ndarray) -> np.ndarray:
        """Return each row's most probable class, and NaN for a skipped row."""
        classes = self.classes_[probabilities.argmax(axis=1)]
        if (is_skipped := np.isnan(probabilities[:, 0])).any():
            classes = classes.astype(float if classes.dtype.kind in "iuf" else object)
            classes[is_skipped] = np.nan
        return classes

    def summarize_fit(self) -> dict[str, Any]:
        classes = {"classes": ", ".join(map(str, self.classes_))}
        return super().summarize_fit() | classes | self._summarize_weights({})

    def _compute_outputs(
        self, dataset: FeaturizedDataset, assessment: DomainAssessment, coverage: float | None
    ) -> np.ndarray:
        probabilities = self.predict(dataset)
        if (mask := assessment.masks.get(Novelty.UNSEEN_TYPE)) is not None:
            uniform = 1 / len(self.classes_)
            probabilities[mask] = uniform + _UNSEEN_TYPE_SHRINKAGE * (probabilities[mask] - uniform)
        return probabilities

    def _tabulate_outputs(
        self, outputs: np.ndarray, coverage: float | None
    ) -> dict[str, np.ndarray]:
        return {"prediction": self.select_classes(outputs)} | super()._tabulate_outputs(
            outputs, None
        )


def _check_class_count(labels: np.ndarray, name: str) -> None:
    if len(classes := np.unique(labels)) < 2:
        raise ValueError(f"{name} needs at least two classes, but has {classes.tolist()}.")
