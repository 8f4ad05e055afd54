"""Every private name of scikit-learn that this package uses, kept in one file for maintenance."""

from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from sklearn.utils import all_estimators
from sklearn.utils._param_validation import HasMethods, Interval, StrOptions
from sklearn.utils.deprecation import _is_deprecated as is_deprecated
from sklearn.utils.metaestimators import _BaseComposition as BaseComposition
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

__all__ = [
    "BaseComposition",
    "HasMethods",
    "Interval",
    "StrOptions",
    "check_feature_names_in",
    "check_sample_weight",
    "is_deprecated",
]

OUTPUT_CONFIG = "_sklearn_output_config"  # `set_output` has no getter
UNION_NAME_CACHE = "_transformers_feature_names_out"  # written again by every `transform`
SPLINE_KNOT_MASK = "_unique_knot_mask"
# The attributes of a tree or a forest for categorical features, by their names in a model file.
CATEGORICAL_ATTRIBUTES = {
    "is_categorical_": "is_categorical_",
    "categorical_encoder_": "_categorical_encoder",
    "preprocessor_": "_preprocessor",
}

# The other classes inside fitted estimators. A class belongs here only if neither
# building it nor predicting with it can run a program, import by name or write a file.
_HELPER_CLASSES = {
    "_loss._loss": (
        "CyAbsoluteError CyExponentialLoss CyHalfBinomialLoss CyHalfGammaLoss "
        "CyHalfMultinomialLoss CyHalfPoissonLoss CyHalfSquaredError CyHalfTweedieLoss "
        "CyHalfTweedieLossIdentity CyHuberLoss CyPinballLoss"
    ),
    "_loss.link": "HalfLogitLink IdentityLink Interval LogitLink LogLink MultinomialLogit",
    "_loss.loss": (
        "AbsoluteError ExponentialLoss HalfBinomialLoss HalfGammaLoss HalfMultinomialLoss "
        "HalfPoissonLoss HalfSquaredError HalfTweedieLoss HalfTweedieLossIdentity HuberLoss "
        "PinballLoss"
    ),
    "ensemble._hist_gradient_boosting.binning": "_BinMapper",
    "ensemble._hist_gradient_boosting.predictor": "TreePredictor",
    "gaussian_process.kernels": (
        "ConstantKernel DotProduct Matern Product RBF RationalQuadratic Sum WhiteKernel"
    ),
    "linear_model._sgd_fast": (
        "EpsilonInsensitive Hinge ModifiedHuber SquaredEpsilonInsensitive SquaredHinge"
    ),
    "model_selection": (
        "GroupKFold GroupShuffleSplit KFold LeaveOneGroupOut LeaveOneOut RepeatedKFold "
        "ShuffleSplit StratifiedGroupKFold StratifiedKFold TimeSeriesSplit"
    ),
    "neural_network._stochastic_optimizers": "AdamOptimizer SGDOptimizer",
}


@cache
def get_serializable_classes() -> dict[str, type]:
    """Return the classes that a model file may name."""
    helpers = {
        name: getattr(import_module(f"sklearn.{module}"), name)
        for module, names in _HELPER_CLASSES.items()
        for name in names.split()
    }
    return {
        name: cls
        for name, cls in [*all_estimators(), *helpers.items()]
        if "feature_extraction" not in cls.__module__  # these can be configured to read files
    }


def get_loss_arguments(loss: Any) -> tuple:
    """Return the arguments that built a compiled loss."""
    build, arguments, *state = loss.__reduce__()
    if build is type(loss):
        return arguments
    return state[0] if state else arguments[2]


def get_tree_class() -> type:
    return import_module("sklearn.tree._tree").Tree


def build_tree(
    n_features: int, n_classes: Any, depth: int, fields: dict[str, np.ndarray], values: np.ndarray
) -> Any:
    """Return the `tree_` of a decision tree, whose nodes have these fields."""
    from sklearn.tree._tree import NODE_DTYPE, Tree

    nodes = np.zeros(len(values), NODE_DTYPE)
    for name, field in fields.items():
        nodes[name] = field
    nodes["split_kind"][nodes["left_child"] == -1] = -1  # leaves
    category_counts = np.full(n_features, -1, np.intp)  # every feature is numeric
    tree = Tree(n_features, np.asarray(n_classes, np.intp), len(n_classes), category_counts)
    values = np.ascontiguousarray(values, float)
    tree.__setstate__(
        {"max_depth": depth, "node_count": len(nodes), "nodes": nodes, "values": values}
    )
    return tree


def reject_categorical_splits(nodes: np.ndarray) -> None:
    if (nodes["split_kind"] > 0).any():
        raise ValueError("a tree splits on categorical features; one-hot encode them instead")


def get_search_tree_arguments(class_name: str, state: tuple) -> dict[str, Any]:
    """Return the arguments that built a KDTree or BallTree with this pickled state."""
    metric = getattr(state[11], "name", type(state[11]).__name__).removeprefix("sklearn.")
    return {
        "kind": class_name,
        "data": state[0],
        "leaf_size": state[4],
        "metric": metric.removesuffix("Distance64").lower(),
        "sample_weight": state[12],
    }


def get_boosted_predictors(estimator: Any) -> list:
    """Return the trees of a histogram gradient boosting model, and none for other objects."""
    return [tree for step in getattr(estimator, "_predictors", []) for tree in step]


def get_neighbour_labels(estimator: Any) -> np.ndarray | None:
    return getattr(estimator, "_y", None) if hasattr(estimator, "n_samples_fit_") else None


def get_support_arrays(estimator: Any) -> tuple[np.ndarray, Any, np.ndarray]:
    """Return libsvm's inputs: each class's count of vectors, coefficients and intercepts."""
    return estimator._n_support, estimator._dual_coef_, estimator._intercept_
