"""Splitting a fitted model into its descriptor table, computed once, and a predictor of it."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import FunctionTransformer

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.ensemble import CooperativeEnsembleRegressor
from rosa_sklearn.featurizers import StructureFeaturizer, get_column_group
from rosa_sklearn.io import list_rows
from rosa_sklearn.models import (
    StructureClassifier,
    StructureModel,
    StructureRegressor,
    convert_to_pandas,
)


class SplitModel(NamedTuple):
    """``predictor.predict(table)`` is what the whole model predicts."""

    table: pd.DataFrame
    groups: list[str]
    predictor: Any


def split_model(model: Any, X: Any) -> SplitModel:
    """Featurize `X` with `model`, and return the table with the remainder of the model."""
    X = list_rows(X) if isinstance(X, Iterator) else convert_to_pandas(X)
    if not (isinstance(model, StructureModel) or find_nested_instances(model, StructureFeaturizer)):
        if not isinstance(X, pd.DataFrame):
            raise TypeError(
                "A model without a featurizer needs X as a DataFrame, whose column names give "
                f"the groups. Got {type(X).__name__}."
            )
        return SplitModel(X, get_column_groups(X.columns), model)
    if isinstance(model, StructureRegressor | StructureClassifier):
        return _split_structure_model(model, X)
    if isinstance(model, Pipeline):
        return _split_pipeline(model, X)
    if isinstance(model, CooperativeEnsembleRegressor):
        return _split_ensemble(model, X)
    if hasattr(model, "best_estimator_"):
        return split_model(model.best_estimator_, X)
    raise TypeError(
        f"Cannot extract the descriptors from a {type(model).__name__}. Put the featurizer in "
        "front of it, as in make_pipeline(featurizer, model)."
    )


def _split_structure_model(model: StructureRegressor | StructureClassifier, X: Any) -> SplitModel:
    table = model.descriptors(X)
    groups = get_column_groups(table.columns, model.extra_columns_)
    if isinstance(model, StructureClassifier):
        return SplitModel(
            table, groups, _TableClassifier(model.descriptor_predictor(X), model.classes_)
        )
    return SplitModel(table, groups, _TableRegressor(model.descriptor_predictor(X)))


def _split_pipeline(model: Pipeline, X: Any) -> SplitModel:
    """Split just after the featurizer, since later steps may mix the columns."""
    has_featurizer = [
        bool(find_nested_instances(step, StructureFeaturizer)) for _, step in model.steps
    ]
    split_index = has_featurizer.index(True) + 1
    if split_index == len(model):
        return split_model(model[-1], model[:-1].transform(X) if split_index > 1 else X)
    table, remaining_steps = model[:split_index].transform(X), model.steps[split_index:]
    groups = get_column_groups(
        model[split_index - 1].get_feature_names_out(), getattr(X, "columns", ())
    )
    if not isinstance(table, pd.DataFrame):
        remaining_steps = [("as array", FunctionTransformer(np.asarray)), *remaining_steps]
    return SplitModel(pd.DataFrame(table), groups, Pipeline(remaining_steps))


def _split_ensemble(model: CooperativeEnsembleRegressor, X: Any) -> SplitModel:
    """Split an ensemble whose members each contain a featurizer."""
    members = [split_model(member, X) for member in model.named_estimators_.values()]
    offsets = np.cumsum([0, *(len(member.groups) for member in members)])

    def predict(table: pd.DataFrame) -> np.ndarray:
        columns = [
            member.predictor.predict(table.iloc[:, start:end])
            for member, start, end in zip(members, offsets, offsets[1:], strict=False)
        ]
        return np.column_stack(columns) @ list(model.weights_.values()) + model.intercept_

    table = pd.concat([member.table.reset_index(drop=True) for member in members], axis=1)
    groups = [group for member in members for group in member.groups]
    return SplitModel(table, groups, _TableRegressor(predict))


class _TableRegressor(RegressorMixin, BaseEstimator):
    """Adapts a function of the descriptor table to the interface that scorers expect."""

    def __init__(self, function: Callable[[pd.DataFrame], np.ndarray]) -> None:
        self.function = function

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        return self.function(table)


class _TableClassifier(ClassifierMixin, BaseEstimator):
    """Adapts a function that returns class probabilities from the descriptor table."""

    def __init__(self, function: Callable[[pd.DataFrame], np.ndarray], classes: np.ndarray) -> None:
        self.function = function
        self.classes = self.classes_ = classes

    def predict_proba(self, table: pd.DataFrame) -> np.ndarray:
        return self.function(table)

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        return self.classes_[self.predict_proba(table).argmax(axis=1)]


def get_column_groups(names: Iterable, extra_columns: Iterable = ()) -> list[str]:
    """Return each column's group: its name up to the first dot, without any ``union__`` prefix.

    A name without a dot, or one of `extra_columns`, is a group of its own.

    >>> get_column_groups(["rosa__VBM.depth_0.05", "T.melting_point_mean", "remainder__pressure"])
    ['VBM', 'T', 'pressure']
    >>> get_column_groups(["T.melting_point_mean", "T", "gap_0.1GPa"], ["gap_0.1GPa"])
    ['T', 'T (input)', 'gap_0.1GPa']
    """
    extra_names = set(map(str, extra_columns))

    def parse_name(name: str) -> tuple[str, bool]:
        for candidate in (name, name.partition("__")[2]):
            if candidate in extra_names:
                return candidate, True
        return get_column_group(name), "." not in name

    parsed = [parse_name(str(name)) for name in names]
    descriptor_groups = {group for group, is_extra in parsed if not is_extra}
    return [
        f"{group} (input)" if is_extra and group in descriptor_groups else group
        for group, is_extra in parsed
    ]
