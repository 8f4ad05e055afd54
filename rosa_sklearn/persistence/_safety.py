"""Validation of deserialized objects: no settings that access files, and no invalid indices.

Compiled code does not check bounds, so an invalid index would crash the process.
"""

import re
from numbers import Real
from typing import Any

import numpy as np

from rosa_sklearn._sklearn_compat import (
    get_boosted_predictors,
    get_neighbour_labels,
    get_support_arrays,
)
from rosa_sklearn.featurizers import ROSAFeaturizer
from rosa_sklearn.learners import QuickBoostedTrees, RelevanceGaussianProcess

# These name directories or start processes, so they are dropped both on saving and on loading.
RUN_SETTINGS = {"memory": None, "n_jobs": None, "verbose": 0}
_GPAW_MODES = ("lcao", "pw")


def check_consistency(condition: Any, component: str) -> None:
    if not condition:
        raise ValueError(f"the file is damaged: a {component} has inconsistent indices or sizes")


def are_valid_indices(indices: np.ndarray, size: int) -> bool:
    """Whether all `indices` are integers from 0 to `size` - 1."""
    if not indices.size:
        return True
    return indices.dtype.kind in "iu" and indices.min() >= 0 and indices.max() < size


def check_tree_nodes(
    left: np.ndarray, right: np.ndarray, feature: np.ndarray, n_features: int
) -> None:
    """Raise unless every path from node 0 reads valid columns and ends in a leaf, marked by -1."""
    check_consistency(left.ndim == 1 and len(left) and left.dtype.kind == "i", "tree")
    splits = np.flatnonzero(left != -1)
    children = np.concatenate([left[splits], right[splits]])
    check_consistency(
        are_valid_indices(children, len(left)) and are_valid_indices(feature[splits], n_features),
        "tree",
    )
    check_consistency((children > np.tile(splits, 2)).all(), "tree")
    check_consistency(np.bincount(children, minlength=1).max() <= 1, "tree")


def validate_object(item: Any) -> None:
    """Raise if predicting with a deserialized object could crash or access files."""
    attributes = getattr(item, "__dict__", {})
    if isinstance(item, ROSAFeaturizer):
        _check_gpaw_settings(item.basis, item.gpaw_options)
    if isinstance(item, RelevanceGaussianProcess):
        for rows, inverse_length_scales, dual in attributes.get("experts_", []):
            check_consistency(
                are_valid_indices(rows, len(item.rows_)) and len(rows) == len(dual),
                "Gaussian process",
            )
            widths = {item.rows_.shape[1:], inverse_length_scales.shape, (item.n_features_in_,)}
            check_consistency(len(widths) == 1, "Gaussian process")
    if isinstance(item, QuickBoostedTrees) and "nodes_" in attributes:
        _check_boosted_trees(item)
    if "tree_" in attributes:
        check_consistency(item.tree_.n_features == item.n_features_in_, "tree")
    if isinstance(trees := attributes.get("estimators_"), np.ndarray):  # gradient boosting
        check_consistency(
            {tree.tree_.n_features for tree in trees.flat} == {item.n_features_in_}, "tree"
        )
        check_consistency(trees.shape[1] == item.n_trees_per_iteration_, "tree")
    for predictor in get_boosted_predictors(item):
        _check_histogram_tree(predictor, item.n_features_in_)
    if (labels := get_neighbour_labels(item)) is not None:
        check_consistency(len(labels) == item.n_samples_fit_, "neighbour search")
        if "classes_" in attributes and labels.ndim == 1:
            check_consistency(are_valid_indices(labels, len(item.classes_)), "neighbour search")
    if "support_" in attributes and "support_vectors_" in attributes:
        _check_support_vectors(item)


def _check_boosted_trees(item: QuickBoostedTrees) -> None:
    columns, thresholds, children, values = item.nodes_
    node_count, roots = len(columns), item.roots_
    check_consistency(columns.shape == thresholds.shape == values.shape == (node_count,), "tree")
    check_consistency(
        children.shape == (node_count, 2) and are_valid_indices(columns, item.n_features_in_),
        "tree",
    )
    check_consistency(
        are_valid_indices(roots, node_count) and are_valid_indices(children, node_count), "tree"
    )
    sizes = np.diff(roots.astype(int), append=node_count)
    check_consistency(roots[:1].tolist() == [0] and sizes.min() > 0, "tree")
    check_consistency((children < sizes.repeat(sizes)[:, None]).all(), "tree")
    check_consistency(0 <= item.depth_ < sizes.max(), "tree")


def _check_histogram_tree(predictor: Any, n_features: int) -> None:
    nodes = predictor.nodes
    left = np.where(nodes["is_leaf"], -1, nodes["left"].astype(int))
    check_tree_nodes(left, nodes["right"].astype(int), nodes["feature_idx"], n_features)
    bitsets = nodes["bitset_idx"][nodes["is_categorical"] != 0]
    check_consistency(are_valid_indices(bitsets, len(predictor.raw_left_cat_bitsets)), "tree")


def _check_support_vectors(item: Any) -> None:
    counts, coefficients, intercepts = get_support_arrays(item)
    n_vectors, n_classes = item.support_vectors_.shape[0], len(counts)
    component = "support vector machine"
    if item.kernel == "precomputed":
        n_vectors = len(item.support_)
        check_consistency(are_valid_indices(item.support_, item.shape_fit_[0]), component)
    check_consistency(len(item.support_) == n_vectors, component)
    if hasattr(item, "classes_"):
        check_consistency(
            are_valid_indices(counts, n_vectors + 1) and counts.sum() == n_vectors, component
        )
    check_consistency(coefficients.shape == (n_classes - 1, n_vectors), component)
    check_consistency(len(intercepts) == n_classes * (n_classes - 1) // 2, component)


def _check_gpaw_settings(basis: Any, options: Any) -> None:
    """GPAW's other arguments can name files to read or write, and classes to import."""
    if not re.fullmatch(r"[\w()]+", basis):
        raise ValueError(f"basis={basis!r} is not the plain name of one of GPAW's bases")
    for name, value in {**(options or {})}.items():
        if name == "mode":
            mode = value if type(value) is dict else {"name": value}
            is_allowed = mode.keys() <= {"name", "ecut"} and mode.get("name") in _GPAW_MODES
        elif name == "xc":
            is_allowed = value in ("LDA", "PBE", "RPBE", "revPBE")
        else:
            is_allowed = name in ("h", "nbands") and isinstance(value, Real)
        if not is_allowed:
            raise ValueError(
                f"gpaw_options sets {name}={value!r}. A model file may set only h, nbands, a "
                "local or semilocal xc, and a mode of 'lcao' or 'pw' with its ecut"
            )
