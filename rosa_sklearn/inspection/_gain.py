"""The total gain of boosted trees' splits, summed by group."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.pipeline import Pipeline

from rosa_sklearn._nesting import find_nested_instances, iter_wrapped_estimators
from rosa_sklearn.featurizers import StructureFeaturizer
from rosa_sklearn.inspection._split import get_column_groups
from rosa_sklearn.learners import QuickBoostedTrees
from rosa_sklearn.models import StructureModel


def compute_gain_fractions(model: Any) -> pd.Series:
    """Return each group's fraction of the total gain, averaged over the model's boosted trees."""
    if not _contains_boosted_trees(model):
        raise ValueError(
            f"Total gain needs XGBoost trees, and this {type(model).__name__} contains none. "
            'Use method="permutation", which suits any model.'
        )
    fractions = _sum_member_gains(model, None, [])
    return fractions / (fractions.sum() or 1)


def _sum_member_gains(model: Any, names: Any, extra_columns: list) -> pd.Series:
    """Propagate the column `names` through the wrappers, and weight each member's fractions."""
    for wrapper in iter_wrapped_estimators(model):
        if isinstance(wrapper, StructureModel):
            names, extra_columns = wrapper.descriptor_names_, wrapper.extra_columns_
        elif isinstance(wrapper, Pipeline) and len(wrapper) > 1:
            if find_nested_instances(wrapper[:-1], StructureFeaturizer):
                extra_columns = list(getattr(wrapper, "feature_names_in_", []))
            names = wrapper[:-1].get_feature_names_out(names)
        elif names is None:
            names = getattr(wrapper, "feature_names_in_", None)
    if (gains := _get_column_gains(wrapper)) is not None:
        return _sum_gains_by_group(gains, names, extra_columns)
    weights = getattr(wrapper, "weights_", {})
    weighted = [
        abs(weights.get(name, 1)) * _sum_member_gains(member, names, extra_columns)
        for name, member in wrapper.named_estimators_.items()
        if _contains_boosted_trees(member)
    ]
    return pd.concat(weighted).groupby(level=0, sort=False).sum()


def _contains_boosted_trees(model: Any) -> bool:
    *_, innermost = iter_wrapped_estimators(model)
    members = getattr(innermost, "named_estimators_", {}).values()
    return _get_column_gains(innermost) is not None or any(map(_contains_boosted_trees, members))


def _get_column_gains(model: Any) -> np.ndarray | None:
    from xgboost import Booster, XGBModel

    if isinstance(model, QuickBoostedTrees):
        return getattr(model, "total_gains_", None)
    booster = getattr(model, "booster_", None)
    if isinstance(model, XGBModel) and model.booster != "gblinear":
        booster = model.get_booster()
    if not isinstance(booster, Booster):
        return None
    scores = booster.get_score(importance_type="total_gain")
    keys = booster.feature_names or [f"f{column}" for column in range(booster.num_features())]
    return np.array([scores.get(key, 0.0) for key in keys])


def _sum_gains_by_group(gains: np.ndarray, names: Any, extra_columns: list) -> pd.Series:
    if names is None:
        raise ValueError(
            "estimator has no feature_names_in_. Fit it on a DataFrame, or in a pipeline "
            "with its featurizer."
        )
    fractions = pd.Series(gains / (gains.sum() or 1), get_column_groups(names, extra_columns))
    return fractions.groupby(level=0, sort=False).sum()
