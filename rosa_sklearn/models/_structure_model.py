"""The scikit-learn interface that the regressor and the classifier share.

The estimator parses X and y, featurizes once, and delegates each target to a `TargetModel`.
"""

import warnings
from collections.abc import Callable
from copy import copy, deepcopy
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn._sklearn_compat import HasMethods, StrOptions
from rosa_sklearn.featurizers import (
    FeatureSet,
    SiteFeaturizer,
    featurize_structures,
    find_graph_source,
    fit_featurize_structures,
    get_column_group,
    warn_of_failures,
)
from rosa_sklearn.models._assessment import DomainAssessment, ExtrapolationWarning
from rosa_sklearn.models._dataset import FeaturizedDataset, make_dataset, select_rows
from rosa_sklearn.models._inputs import (
    ModelInputs,
    convert_to_pandas,
    find_extra_columns,
    parse_inputs,
)
from rosa_sklearn.models._label_checks import check_target_leakage, parse_targets
from rosa_sklearn.models._network_ensemble import (
    has_enough_rows_for_network,
    make_network_settings,
)
from rosa_sklearn.models._target_model import FitContext, TargetModel, has_custom_folds
from rosa_sklearn.models._training_set import TrainingSet, validate_fit_arguments

_MAX_REPORTED_ROWS = 3
SINGLE_TARGET_NAME = "y"


class TargetAttribute:
    """A fitted attribute that is stored on the model of the only target."""

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __get__(self, model: StructureModel | None, owner: type | None = None) -> Any:
        return self if model is None else getattr(self._get_target(model), self.name)

    def __set__(self, model: StructureModel, value: Any) -> None:
        setattr(self._get_target(model), self.name, value)

    def _get_target(self, model: StructureModel) -> TargetModel:
        check_is_fitted(model)  # NotFittedError is an AttributeError
        if len(model._targets) > 1:
            raise AttributeError(
                f"The model has several targets. Use target_models_[name].{self.name}."
            )
        return model._targets[SINGLE_TARGET_NAME]


class StructureModel[Target: TargetModel](BaseEstimator):
    """A featurizer in front of one `TargetModel` for each target."""

    # Ignoring groups would leak labels, so metadata routing requests them by default.
    __metadata_request__fit: ClassVar = {"groups": True}

    _parameter_constraints: ClassVar[dict[str, list]] = {
        "featurizer": [HasMethods(["fit", "transform", "get_feature_names_out"])],
        "estimator": [HasMethods(["fit", "predict"])],
        "ignored_groups": [tuple, list],
        "on_error": [StrOptions({"raise", "nan"})],
        "site_column": [str, None],
        "network": ["boolean", StrOptions({"auto"})],
    }

    featurizer: Any
    estimator: Any
    ignored_groups: tuple[str, ...]
    on_error: str
    site_column: str | None
    network: bool | str
    random_state: int | np.random.RandomState | None
    _targets: dict[Any, Target]

    estimator_ = TargetAttribute()
    network_ = TargetAttribute()
    domain_ = TargetAttribute()
    groups_ = TargetAttribute()
    background_ = TargetAttribute()
    typical_output_ = TargetAttribute()

    def fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : column of structures, or DataFrame
            In a DataFrame, each numeric column beside the structures is an input, except the
            identifiers that `read_structures` and `site_table` add. With `site_column`, that
            column has the index of each row's atom.
        y : column or table
            A table has a column for each target, with NaN where a label is missing.
        sample_weight : array, optional
            Only the ratios matter. A row of weight 0 has no effect at all.
        groups : array, optional
            Rows with one label are always held out together. By default the groups are the
            near-duplicates and trajectories that `fit` detects, and all the sites of a structure.
        """
        return self._fit(X, y, sample_weight, groups, None)

    def fit_features(
        self,
        X: Any,
        y: ArrayLike,
        fitted_featurizer: Any,
        features: FeatureSet,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit as `fit` does, from the result of `fit_featurize_structures` for `featurizer`.

        `features` must have graphs if `find_graph_sources(model, row_count)` is not empty.
        """
        return self._fit(X, y, sample_weight, groups, (fitted_featurizer, features))

    def descriptors(self, X: Any) -> pd.DataFrame:
        """Return the estimator's input table: the descriptors, then the extra columns."""
        inputs, dataset = self._prepare_dataset(X)
        table = dataset.scatter_rows(dataset.table, inputs.row_count)
        return pd.DataFrame(table, index=inputs.row_labels, columns=self.descriptor_names_)

    def descriptor_predictor(self, X: Any) -> Callable[[ArrayLike], np.ndarray]:
        """Return a function from a modified copy of ``descriptors(X)`` to the predictions.

        A classifier's function returns probabilities. `X` is featurized only once.
        """
        inputs, dataset = self._prepare_dataset(X)

        def predict_table(table: ArrayLike) -> np.ndarray:
            modified = dataset._replace(table=np.asarray(table, float)[dataset.row_indices])
            outputs = [target.predict(modified) for target in self._targets.values()]
            return dataset.scatter_rows(self._stack_targets(outputs), inputs.row_count)

        return predict_table

    def summary(self) -> pd.DataFrame:
        """Return what `fit` detected and selected, with a column for each target."""
        check_is_fitted(self)
        columns = {name: target.summarize_fit() for name, target in self._targets.items()}
        return pd.DataFrame(columns).fillna("")

    @property
    def target_models_(self) -> dict[Any, Self]:
        if len(self._targets) == 1:
            raise AttributeError("target_models_ exists only for a model of several targets.")
        models = {name: self._copy_for_target(name) for name in self._targets}
        for name, model in models.items():
            model._targets = {SINGLE_TARGET_NAME: self._targets[name]}
        return models

    @property
    def elements_(self) -> list[str]:
        domains = [target.domain_ for target in self._targets.values()]
        return list(dict.fromkeys(symbol for domain in domains for symbol in domain.elements_))

    @property
    def input_ranges_(self) -> dict[str, list[float]]:
        ranges = [target.domain_.input_ranges_ for target in self._targets.values()]
        return {
            name: [min(one[name][0] for one in ranges), max(one[name][1] for one in ranges)]
            for name in ranges[0]
        }

    def _make_target_models(self, names: list) -> list[Target]:
        raise NotImplementedError

    def _copy_for_target(self, name: Any) -> Self:
        """Return a shallow copy with the parameters of one target."""
        return copy(self)

    # Fitting

    def _fit(
        self,
        X: Any,
        y: ArrayLike,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        featurized: tuple[Any, FeatureSet] | None,
    ) -> Self:
        self._check_parameters()
        self.__dict__.pop("_targets", None)  # the model is unfitted until this call succeeds
        X, labels = convert_to_pandas(X), parse_targets(y)
        self.extra_columns_ = find_extra_columns(X, self.site_column)
        inputs = parse_inputs(X, self.extra_columns_, self.site_column)
        weights, groups = validate_fit_arguments(inputs.row_count, labels, sample_weight, groups)
        has_weight = np.ones(inputs.row_count, bool) if weights is None else weights > 0

        # The labels are checked before the featurization, which is the expensive step.
        is_single = labels.shape[1] == 1
        names = [SINGLE_TARGET_NAME] if is_single else list(labels)
        targets = dict(zip(names, self._make_target_models(list(labels)), strict=True))
        columns, masks = {}, {}
        for name, (_, column) in zip(names, labels.items(), strict=True):
            check_target_leakage(
                column[has_weight], inputs.extra_inputs[has_weight], self.extra_columns_
            )
            masks[name] = has_weight if is_single else has_weight & column.notna().to_numpy()
            message_name = name if is_single else repr(name)
            columns[name] = targets[name].validate_labels(column, masks[name], message_name)

        dataset = self._fit_featurizer(inputs, y, has_weight, featurized)
        network = None
        if self._needs_graphs(int(has_weight.sum())):
            network = make_network_settings(
                self.featurizer_, self.descriptor_names_, len(self.extra_columns_), self.network
            )
        for name, target in targets.items():
            # Each of several targets draws the random numbers that it would draw alone.
            random_state = self.random_state if is_single else deepcopy(self.random_state)
            context = FitContext(
                inputs, self.descriptor_names_, self.estimator, network, random_state
            )
            arrays = select_rows((columns[name], weights, groups), dataset.row_indices)
            target.fit(TrainingSet(dataset, *arrays), masks[name][dataset.row_indices], context)
        self._targets = targets
        return self

    def _fit_featurizer(
        self,
        inputs: ModelInputs,
        y: ArrayLike,
        has_weight: np.ndarray,
        featurized: tuple[Any, FeatureSet] | None,
    ) -> FeaturizedDataset:
        skip_errors = self.on_error == "nan" or not has_weight.all()
        if not skip_errors:
            inputs.raise_first_failure()
        self.featurizer_, features = featurized or fit_featurize_structures(
            self.featurizer,
            inputs.featurizer_input,
            y,
            skip_errors=skip_errors,
            graphs=self._needs_graphs(int(has_weight.sum())),
        )
        names = self.featurizer_.get_feature_names_out()
        is_ignored = np.isin(list(map(get_column_group, names)), self.ignored_groups)
        self._descriptor_indices = np.flatnonzero(~is_ignored)
        self.descriptor_names_ = [names[index] for index in self._descriptor_indices]
        self.descriptor_names_ += map(str, self.extra_columns_)

        failures = inputs.failures | features.failures
        if len(failures) == inputs.row_count:
            raise ValueError(f"No structure can be featurized. {failures[0].message}")
        failures = {row: failure for row, failure in failures.items() if has_weight[row]}
        if failures and self.on_error != "nan":
            raise ValueError(f'{failures[min(failures)].message} Set on_error="nan" to skip it.')
        warn_of_failures(f"{type(self).__name__}.fit", failures, inputs.row_count, stacklevel=4)
        return make_dataset(inputs, features, self._descriptor_indices)

    def _check_parameters(self) -> None:
        self._validate_params()
        has_site_featurizer = bool(find_nested_instances(self.featurizer, SiteFeaturizer))
        if has_site_featurizer == (self.site_column is None):
            raise ValueError(
                "site_column must be set if and only if featurizer contains a SiteFeaturizer; "
                f"got site_column={self.site_column!r} and a {type(self.featurizer).__name__}. "
                'make_regressor(site_column="site") and make_classifier set both.'
            )
        if self.network not in ("auto", False) and (
            unmet := self._find_unmet_network_requirement()
        ):
            raise ValueError(f"network=True needs {unmet}.")

    def _find_unmet_network_requirement(self) -> str | None:
        if not (source := find_graph_source(self.featurizer)):
            return "a ROSAFeaturizer with populations and the native engine, for whole structures"
        if source.on_error == "nan" != self.on_error:  # a row could then lack its graph
            return 'on_error="nan" on the model, if its ROSAFeaturizer has it'
        if has_custom_folds(self.estimator):
            return "an estimator without custom folds or a parameter search"
        return None

    def _needs_graphs(self, row_count: int = 0) -> bool:
        """Whether graphs are needed to predict or, if the model is unfitted, to fit `row_count`."""
        if self.__sklearn_is_fitted__():
            networks = [target.network_ for target in self._targets.values()]
            return any(network and network.networks_ for network in networks)
        if self.network != "auto":
            return bool(self.network)
        return has_enough_rows_for_network(row_count) and not self._find_unmet_network_requirement()

    # Prediction

    def _prepare_dataset(
        self, X: Any, features: FeatureSet | None = None
    ) -> tuple[ModelInputs, FeaturizedDataset]:
        """Parse X, and featurize it unless `features` is given. The inputs list all failures."""
        check_is_fitted(self)
        inputs = parse_inputs(convert_to_pandas(X), self.extra_columns_, self.site_column)
        if features is None:
            if not (skip_errors := self.on_error == "nan"):
                inputs.raise_first_failure()
            features = featurize_structures(
                self.featurizer_,
                inputs.featurizer_input,
                skip_errors=skip_errors,
                graphs=self._needs_graphs(),
            )
        dataset = make_dataset(inputs, features, self._descriptor_indices)
        return inputs._replace(failures=inputs.failures | features.failures), dataset

    def _predict_outputs(self, X: Any, coverage: float | None = None) -> list[np.ndarray]:
        """Return each target's outputs, with one warning for failed and one for unfamiliar rows."""
        inputs, dataset = self._prepare_dataset(X)
        results = [
            target.compute_outputs(dataset, inputs.row_count, coverage)
            for target in self._targets.values()
        ]
        warn_of_failures(type(self).__name__, inputs.failures, inputs.row_count, stacklevel=3)
        _warn_of_extrapolation(inputs, dataset, [assessment for _, assessment in results])
        return [outputs for outputs, _ in results]

    def _assess_rows(
        self, X: Any, features: FeatureSet | None, coverage: float | None
    ) -> pd.DataFrame:
        inputs, dataset = self._prepare_dataset(X, features)
        tables = {
            name: target.assess(inputs, dataset, coverage) for name, target in self._targets.items()
        }
        return pd.concat(tables, axis=1) if len(tables) > 1 else tables[SINGLE_TARGET_NAME]

    @staticmethod
    def _stack_targets(arrays: list[np.ndarray]) -> np.ndarray:
        """Stack the arrays of several targets along axis 1. A single target gets no such axis."""
        return np.stack(arrays, axis=1) if len(arrays) > 1 else arrays[0]

    def _compute_mean_score(
        self, metric: Callable, predictions: np.ndarray, y: Any, sample_weight: Any
    ) -> float:
        """Average `metric` over the targets, each on the rows with a label and a prediction."""
        table, scores = parse_targets(y), []
        if len(self._targets) > 1 and set(self._targets) <= set(table):
            table = table[list(self._targets)]
        columns = predictions.reshape(len(predictions), -1).T
        for predicted, (_, labels) in zip(columns, table.items(), strict=True):
            if (mask := labels.notna().to_numpy() & pd.notna(predicted)).any():
                weights = None if sample_weight is None else np.asarray(sample_weight)[mask]
                scores.append(
                    metric(labels[mask].tolist(), predicted[mask].tolist(), sample_weight=weights)
                )
        return float(np.mean(scores))

    # The protocols of scikit-learn and of notebooks

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        bundle = super()._repr_mimebundle_(**options)
        if self.__sklearn_is_fitted__():
            bundle["text/plain"] += f"\n\n{self.summary().to_string()}"
            if "text/html" in bundle:
                bundle["text/html"] = self.summary().to_html() + bundle["text/html"]
        return bundle

    @property
    def _repr_html_(self) -> Any:
        super()._repr_html_  # raises if scikit-learn is configured to display text  # noqa: B018
        return lambda: self._repr_mimebundle_()["text/html"]

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_targets")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.target_tags.multi_output = True
        return tags


def _warn_of_extrapolation(
    inputs: ModelInputs, dataset: FeaturizedDataset, assessments: list[DomainAssessment]
) -> None:
    rows = np.flatnonzero(~np.all([assessment.is_familiar for assessment in assessments], axis=0))
    if not len(rows):
        return
    noun = "structures" if inputs.site_indices is None else "sites"
    lines = [
        f"{len(rows)} of {inputs.row_count} {noun} are unlike the training set. "
        "assess(X) gives each row's verdict."
    ]
    for row in rows[:_MAX_REPORTED_ROWS].tolist():
        reason = next(filter(None, (assessment.get_reason(row) for assessment in assessments)))
        lines.append(f"{inputs.format_row(dataset.row_indices[row])}: {reason}")
    warnings.warn("\n".join(lines), ExtrapolationWarning, stacklevel=4)


def find_graph_sources(model: Any, row_count: int = 0) -> list:
    """Return the featurizers whose graphs a model needs: to predict, or to fit `row_count` rows."""
    return [
        find_graph_source(
            nested.featurizer_ if nested.__sklearn_is_fitted__() else nested.featurizer
        )
        for nested in find_nested_instances(model, StructureModel)
        if nested._needs_graphs(row_count)
    ]
