"""The model of one target, which works on featurized rows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn import config_context
from sklearn.base import BaseEstimator, clone

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.ensemble import find_fit_keyword
from rosa_sklearn.models._assessment import DomainAssessment, NoveltyScores
from rosa_sklearn.models._dataset import FeaturizedDataset
from rosa_sklearn.models._domain import ApplicabilityDomain
from rosa_sklearn.models._groups import (
    MIN_GROUP_COUNT,
    GroupLabels,
    find_site_groups,
    find_structure_groups,
)
from rosa_sklearn.models._inputs import ModelInputs
from rosa_sklearn.models._network_ensemble import (
    FoldPredictor,
    GraphNetworkEnsemble,
    NetworkSettings,
    has_enough_rows_for_network,
)
from rosa_sklearn.models._training_set import TrainingSet


class FitContext(NamedTuple):
    """What the targets of one call to `fit` have in common."""

    inputs: ModelInputs
    descriptor_names: list[str]
    estimator: Any  # unfitted
    network: NetworkSettings | None
    random_state: int | np.random.RandomState | None


class TargetModel(ABC):
    """An estimator, an optional ensemble of graph networks, and their applicability domain.

    The fitted attributes are documented in `StructureRegressor`, which exposes them.
    """

    estimator_: Any
    network_: GraphNetworkEnsemble | None = None
    domain_: ApplicabilityDomain

    @abstractmethod
    def validate_labels(self, labels: pd.Series, is_used: np.ndarray, name: str) -> np.ndarray:
        """Check the used labels, and return all as an array. Messages call the target `name`."""

    @abstractmethod
    def fit(self, training: TrainingSet, is_used: np.ndarray, context: FitContext) -> None:
        """Fit on the rows of `training` where `is_used` is true."""

    @abstractmethod
    def predict(self, dataset: FeaturizedDataset) -> np.ndarray:
        """Return the values or the class probabilities, regardless of the domain."""

    @abstractmethod
    def get_output_names(self, coverage: float | None) -> list[str]:
        """Return the names of the columns of `compute_outputs`."""

    @abstractmethod
    def _compute_outputs(
        self, dataset: FeaturizedDataset, assessment: DomainAssessment, coverage: float | None
    ) -> np.ndarray: ...

    def compute_outputs(
        self, dataset: FeaturizedDataset, row_count: int, coverage: float | None
    ) -> tuple[np.ndarray, DomainAssessment]:
        """Return the outputs for all `row_count` rows of X, and the assessment of `dataset`."""
        assessment = self.domain_.assess_domain(dataset)
        if dataset.row_count:
            outputs = self._compute_outputs(dataset, assessment, coverage)
        else:
            outputs = np.empty((0, len(self.get_output_names(coverage))))
        return dataset.scatter_rows(outputs, row_count), assessment

    def assess(
        self, inputs: ModelInputs, dataset: FeaturizedDataset, coverage: float | None
    ) -> pd.DataFrame:
        """Return this target's table of outputs, verdicts and nearest training rows."""
        outputs, assessment = self.compute_outputs(dataset, inputs.row_count, coverage)
        columns = self._tabulate_outputs(outputs, coverage)
        for name, values in self.domain_.tabulate_assessment(assessment).items():
            columns[name] = np.full(inputs.row_count, None, values.dtype)
            columns[name][dataset.row_indices] = values
        for row, failure in inputs.failures.items():
            columns["reason"][row] = f"Featurization failed: {failure.cause.rstrip('.')}."
        return pd.DataFrame(columns, index=inputs.row_labels)

    def summarize_fit(self) -> dict[str, Any]:
        """Return this target's column of `summary`."""
        if not hasattr(self, "groups_"):  # a format 1 file has none
            return {}
        groups = self.groups_[self.groups_ >= 0]
        return {"training rows": len(groups), "independent groups": len(np.unique(groups))}

    def _tabulate_outputs(
        self, outputs: np.ndarray, coverage: float | None
    ) -> dict[str, np.ndarray]:
        return dict(zip(self.get_output_names(coverage), outputs.T, strict=True))

    def _summarize_weights(self, weights: dict[str, float]) -> dict[str, str]:
        if network := self.network_:
            weights = {name: weight * (1 - network.weight_) for name, weight in weights.items()}
            weights["graph network"] = network.weight_
        return {f"weight of {name}": f"{weight:.2f}" for name, weight in weights.items()}

    def _fit_domain(
        self, training: TrainingSet, groups: np.ndarray, context: FitContext
    ) -> NoveltyScores:
        """Record what new rows are compared with, by `assess` and by `explain`."""
        dataset = training.dataset
        self.groups_ = np.full(context.inputs.row_count, -1)
        self.groups_[dataset.row_indices] = groups
        self.background_ = dataset.sample_background().table
        self.domain_ = ApplicabilityDomain()
        row_labels = context.inputs.row_labels[dataset.row_indices]
        return self.domain_.fit(dataset, training.y, groups, context.descriptor_names, row_labels)

    def _fit_network(
        self,
        training: TrainingSet,
        groups: np.ndarray,
        settings: NetworkSettings | None,
        predict_baseline_fold: FoldPredictor,
        draw_seed: Callable[[int], int],
    ) -> None:
        """Fit `network_` if `settings` call for it. `training.y` is the estimator's target."""
        if settings and (settings.is_required or has_enough_rows_for_network(len(groups))):
            seed = draw_seed(2**30)
            if len(np.unique(groups)) > 1:
                self.network_ = GraphNetworkEnsemble().fit(
                    training, groups, settings, predict_baseline_fold, seed
                )

    def _blend_network(self, dataset: FeaturizedDataset, outputs: np.ndarray) -> np.ndarray:
        return self.network_.blend_predictions(dataset, outputs) if self.network_ else outputs


def fit_estimator(estimator: Any, training: TrainingSet, groups: np.ndarray) -> Any:
    """Return a fitted clone of `estimator`, given the weights and the groups if it takes them."""
    estimator, keywords = clone(estimator), {}
    if (weights := training.sample_weight) is not None:
        # An estimator without the keyword raises its own error.
        keyword = find_fit_keyword(estimator, "sample_weight") or "sample_weight"
        # XGBoost would treat weights that sum to 1 as less than one row.
        keywords[keyword] = weights / weights[weights > 0].mean()
    has_groups = training.user_groups is not None or len(np.unique(groups)) < len(groups)
    if has_groups and (groups_keyword := find_fit_keyword(estimator, "groups")):
        keywords[groups_keyword] = groups
    with config_context(enable_metadata_routing=False):
        return estimator.fit(training.dataset.table, training.y, **keywords)


def has_custom_folds(estimator: Any) -> bool:
    """Whether the user has chosen the folds, with which detected groups could conflict."""
    return any(
        hasattr(nested, "refit") or not isinstance(getattr(nested, "cv", None), Integral | None)
        for nested in find_nested_instances(estimator, BaseEstimator)
    )


def find_group_labels(training: TrainingSet, estimator: Any) -> GroupLabels:
    """Return the user's groups if there are any, and otherwise those detected in the rows."""
    dataset = training.dataset
    find_groups = find_site_groups if dataset.has_sites else find_structure_groups
    if training.user_groups is not None:
        return find_groups(dataset)._replace(groups=training.user_groups)
    if dataset.has_sites:
        labels = find_groups(dataset)
        if (group_count := labels.groups.max() + 1) < MIN_GROUP_COUNT:
            raise ValueError(
                f"A structure's sites are held out together, so fitting needs {MIN_GROUP_COUNT} "
                f"structures, but X has {group_count}. To hold out parts of one, such as the "
                "regions of a large cell, pass groups."
            )
        return labels
    if not has_custom_folds(estimator):
        labels = find_groups(dataset)
        nested = find_nested_instances(estimator, BaseEstimator)
        fold_count = max((getattr(item, "cv", None) or 0 for item in nested), default=0)
        if labels.groups.max() + 1 >= fold_count:
            return labels
    rows = np.arange(dataset.row_count)
    return GroupLabels(rows, rows)
