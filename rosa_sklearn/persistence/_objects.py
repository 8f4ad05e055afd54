"""The classes that a model file may contain, and their conversion to and from plain values.

A file can only select among the names listed here. It cannot name a module to import.
"""

import inspect
from collections import OrderedDict, defaultdict
from functools import cache
from pkgutil import resolve_name
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from rosa_sklearn._sklearn_compat import (
    CATEGORICAL_ATTRIBUTES,
    OUTPUT_CONFIG,
    UNION_NAME_CACHE,
    get_loss_arguments,
    get_serializable_classes,
)
from rosa_sklearn.persistence._archive import StoredObject, map_container
from rosa_sklearn.persistence._codecs import CODECS
from rosa_sklearn.persistence._safety import RUN_SETTINGS, validate_object

_CATEGORICAL = " ".join(f"{field}={name}" for field, name in CATEGORICAL_ATTRIBUTES.items())
_TREE = f"n_outputs_ max_features_ tree_ {_CATEGORICAL}"
_FOREST = f"n_outputs_ estimator_ estimators_ oob_score_ oob_prediction_ {_CATEGORICAL}"
_XGBOOST = "trees_=_Booster n_classes_ evals_result_"
_MODEL = (
    "featurizer_ extra_columns_ descriptor_names_ used_columns_=_descriptor_indices "
    "targets_=_targets"
)
_TARGET = "estimator_ network_ groups_ background_ typical_output_ familiarity_=domain_"
_LEARNER = "center_ scale_ floor_=lower_bound_"
_ESTIMATOR = f"n_features_in_ feature_names_in_ output={OUTPUT_CONFIG}"

# Stored name: (the class's current location, its fields other than an estimator's parameters).
# A field is "attribute" or "stored name=attribute". Stored names never change.
CLASSES = {
    "BACDFeaturizer": ("rosa_sklearn.featurizers:BACDFeaturizer", ""),
    "ROSAFeaturizer": ("rosa_sklearn.featurizers:ROSAFeaturizer", ""),
    "SiteFeaturizer": ("rosa_sklearn.featurizers:SiteFeaturizer", ""),
    "SymmetryFunctionFeaturizer": ("rosa_sklearn.featurizers:SymmetryFunctionFeaturizer", ""),
    "StructureUnion": ("rosa_sklearn.featurizers:StructureUnion", ""),
    "StructureRelaxer": ("rosa_sklearn.pretrained:StructureRelaxer", "weights_"),
    "StructureClassifier": ("rosa_sklearn.models:StructureClassifier", _MODEL),
    "StructureRegressor": ("rosa_sklearn.models:StructureRegressor", _MODEL),
    "ClassificationTargetModel": (
        "rosa_sklearn.models:ClassificationTargetModel",
        f"{_TARGET} classes_",
    ),
    "RegressionTargetModel": (
        "rosa_sklearn.models:RegressionTargetModel",
        f"{_TARGET} form extensive bounds extensive_ limits_ form_=transformer_ baseline_indices_ "
        "held_out_predictions_ held_out_error_ errors_=in_domain_calibrator_ "
        "novel_errors_=out_of_domain_calibrator_",
    ),
    "Familiarity": (
        "rosa_sklearn.models:ApplicabilityDomain",
        "elements_ input_ranges_ size_range_=atom_count_range_ rare_type_counts_ gap_index_ "
        "site_numbers_ excluded_classes_ row_labels_ formulas_ target_values_ centre_=center_ "
        "scale_ axes_=projection_ points_ reach_=distance_threshold_ element_rows_=element_counts_ "
        "anion_rows_=anion_counts_ pair_rows_=pair_counts_ least_anion_rows_=min_anion_count_ "
        "least_pair_rows_=min_pair_count_",
    ),
    "ExcludedClass": ("rosa_sklearn.models:ExcludedClass", "classifier threshold reason"),
    "ErrorModel": (
        "rosa_sklearn.models:InDomainCalibrator",
        "least_root_=min_root_error_ trees_ ratios_=scores_ typical_distance_=median_distance_ "
        "groups_=group_count_ spread_=label_std_",
    ),
    "NovelErrors": (
        "rosa_sklearn.models:OutOfDomainCalibrator",
        "errors_=fold_errors_ greatest_distance_=max_distance_",
    ),
    "TargetForm": ("rosa_sklearn.models:TargetTransformer", "name=form baseline_"),
    "LinearBaseline": (
        "rosa_sklearn.models:LinearBaseline",
        "varying_=column_indices_ centre_=center_ scale_ coef_",
    ),
    "NetworkBag": (
        "rosa_sklearn.models:GraphNetworkEnsemble",
        "networks_ weight_ columns_=column_indices_ held_out_=held_out_predictions_",
    ),
    "TunedXGBoost": ("rosa_sklearn.models:TunedXGBoost", "best_estimator_ held_out_predictions_"),
    "CooperativeEnsembleRegressor": (
        "rosa_sklearn.ensemble:CooperativeEnsembleRegressor",
        "named_estimators_ weights_ intercept_ held_out_predictions_ report_=_report",
    ),
    "RobustBoostedTrees": ("rosa_sklearn.learners:RobustBoostedTrees", f"{_LEARNER} booster_"),
    "QuickBoostedTrees": (
        "rosa_sklearn.learners:QuickBoostedTrees",
        f"{_LEARNER} nodes_ roots_ depth_ total_gains_",
    ),
    "GatedNetwork": ("rosa_sklearn.learners:GatedNetwork", f"{_LEARNER} gates_ coefs_ intercepts_"),
    "RelevanceGaussianProcess": (
        "rosa_sklearn.learners:RelevanceGaussianProcess",
        f"{_LEARNER} rows_ relevance_=inverse_length_scales_ centers_ experts_",
    ),
    "GraphNetwork": (
        "rosa_sklearn.learners:GraphNetwork",
        f"{_LEARNER} node_scaler_ table_scaler_ matrices_",
    ),
    "SoftScaler": ("rosa_sklearn.learners:SoftScaler", "center_ scale_"),
    "Pipeline": ("sklearn.pipeline:Pipeline", ""),
    "RidgeCV": ("sklearn.linear_model:RidgeCV", "coef_ intercept_ alpha_ best_score_ cv_results_"),
    "ExtraTreeRegressor": ("sklearn.tree:ExtraTreeRegressor", _TREE),
    "ExtraTreesRegressor": ("sklearn.ensemble:ExtraTreesRegressor", _FOREST),
    "XGBClassifier": ("xgboost:XGBClassifier", _XGBOOST),
    "XGBRegressor": ("xgboost:XGBRegressor", _XGBOOST),
    "XGBRFClassifier": ("xgboost:XGBRFClassifier", _XGBOOST),
    "XGBRFRegressor": ("xgboost:XGBRFRegressor", _XGBOOST),
}
# scikit-learn's other classes are stored with all their attributes, under this prefix and their
# name.
SKLEARN_PREFIX = "sklearn."
_SCALAR_TYPES = str | int | float | bytes | np.number | np.bool_ | None


def serialize_model(item: Any) -> Any:
    """Convert a model to plain values, or raise if it contains an untrusted type."""
    if isinstance(item, _SCALAR_TYPES):
        return item
    if type(item) in (list, tuple, dict, OrderedDict, defaultdict, np.ndarray):
        return map_container(serialize_model, item)
    if isinstance(item, pd.Index):  # a union with pandas output keeps its members' columns
        return item.tolist()
    name, state = _get_name_and_state(item)
    return StoredObject(name, map_container(serialize_model, _drop_run_settings(state)))


def deserialize_model(value: Any) -> Any:
    """Invert `serialize_model`, and validate each object as it is built."""
    if not isinstance(value, StoredObject):
        return map_container(deserialize_model, value)
    name, state = value.name, map_container(deserialize_model, _drop_run_settings(value.state))
    if name in CODECS:
        return CODECS[name].decode(**state)
    if name in CLASSES:
        item = _build_listed_object(name, state)
    elif name.startswith(SKLEARN_PREFIX) and (
        cls := get_serializable_classes().get(name.removeprefix(SKLEARN_PREFIX))
    ):
        item = _build_sklearn_object(cls, state)
    else:
        raise ValueError(f"the model contains {name}, which is not among the trusted types")
    validate_object(item)
    return item


def _drop_run_settings(state: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in state.items() if key not in RUN_SETTINGS}


def _get_name_and_state(item: Any) -> tuple[str, dict[str, Any]]:
    cls = type(item)
    for name, (location, _) in CLASSES.items():
        if location.endswith(f":{cls.__name__}") and resolve_name(location) is cls:
            return name, _get_listed_state(name, item)
    for name, codec in CODECS.items():
        if codec.matches(item):
            return name, codec.encode(item)
    if get_serializable_classes().get(cls.__name__) is cls:
        state = dict(vars(item)) if cls.__dictoffset__ else {"arguments": get_loss_arguments(item)}
        return SKLEARN_PREFIX + cls.__name__, state
    named = item if hasattr(item, "__qualname__") else cls
    raise ValueError(
        f"the model contains {named.__module__}.{named.__qualname__}, "
        "which is not among the trusted types"
    )


@cache
def _get_field_attributes(name: str) -> dict[str, str]:
    """Map each stored field of a class in `CLASSES` to its attribute."""
    fields = f"{CLASSES[name][1]} {_ESTIMATOR}".split()
    return {field.partition("=")[0]: field.rpartition("=")[2] for field in fields}


def _get_listed_state(name: str, item: Any) -> dict[str, Any]:
    parameters = item.get_params(deep=False) if isinstance(item, BaseEstimator) else {}
    attributes, fields = vars(item), _get_field_attributes(name)
    unlisted = sorted(attributes.keys() - {*parameters, *fields.values(), UNION_NAME_CACHE})
    if unlisted and _is_package_class(type(item)):
        raise ValueError(f"{name} has the attributes {unlisted}, which model files do not store")
    return parameters | {
        field: attributes[key] for field, key in fields.items() if key in attributes
    }


def _build_listed_object(name: str, state: dict[str, Any]) -> Any:
    cls, fields = resolve_name(CLASSES[name][0]), _get_field_attributes(name)
    attributes = {key: state.pop(field) for field, key in fields.items() if field in state}
    if name.startswith("XGB"):  # XGBoost accepts any keyword, and None means unset
        item = cls(**{key: value for key, value in state.items() if value is not None})
    else:
        state = getattr(cls, "added_parameters", {}) | state
        item = _construct_unfitted(cls, state)
        if _is_package_class(cls) and state:
            raise ValueError(f"{name} has {sorted(state)}, which this version does not know")
    vars(item).update(attributes)
    return item


def _build_sklearn_object(cls: type, state: dict[str, Any]) -> Any:
    if not cls.__dictoffset__:  # a compiled loss function
        return cls(*state["arguments"])
    item = _construct_unfitted(cls, state)
    # The parameters that a forest passes to its trees differ between versions.
    state.pop("estimator_params", None)
    vars(item).update(state)
    return item


def _construct_unfitted(cls: Any, state: dict[str, Any]) -> Any:
    """Return a new instance, and remove its constructor's arguments from `state`."""
    if not issubclass(cls, BaseEstimator):
        return cls.__new__(cls)
    return cls(**{name: state.pop(name) for name in _get_parameter_names(cls) if name in state})


@cache
def _get_parameter_names(cls: type) -> list[str]:
    return list(inspect.signature(cls).parameters)


def _is_package_class(cls: type) -> bool:
    return cls.__module__.startswith("rosa_sklearn.")
