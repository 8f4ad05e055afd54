"""Codecs for other libraries' objects, which are stored as the arguments that rebuild them."""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse, special
from scipy.interpolate import BSpline
from sklearn import feature_selection
from sklearn.neighbors import BallTree, KDTree
from sklearn.utils import Bunch

from rosa_sklearn._sklearn_compat import (
    build_tree,
    get_search_tree_arguments,
    get_tree_class,
    reject_categorical_splits,
)
from rosa_sklearn.persistence._boosters import build_booster
from rosa_sklearn.persistence._safety import check_consistency, check_tree_nodes

_SCORE_FUNCTIONS = "f_classif f_regression r_regression mutual_info_classif mutual_info_regression"
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
_SPARSE_FORMATS = ("csr", "csc", "coo")
# A tree's arrays under their public names, and the corresponding fields of its nodes.
NODE_FIELDS = {
    "children_left": "left_child",
    "children_right": "right_child",
    "feature": "feature",
    "threshold": "threshold",
    "impurity": "impurity",
    "n_node_samples": "n_node_samples",
    "weighted_n_node_samples": "weighted_n_node_samples",
    "missing_go_to_left": "missing_go_to_left",
}


class Codec(NamedTuple):
    matches: Callable[[Any], bool]
    encode: Callable[[Any], dict[str, Any]]
    decode: Callable[..., Any]  # takes the encoded state as keywords


def _make_attribute_codec(cls: type, names: str, decode: Callable[..., Any]) -> Codec:
    """Return the codec of a class whose state is some of its public attributes."""
    return Codec(
        lambda item: type(item) is cls,
        lambda item: {name: getattr(item, name) for name in names.split()},
        decode,
    )


def _encode_tree(tree: Any) -> dict[str, Any]:
    reject_categorical_splits(tree.__getstate__()["nodes"])
    return {
        name: getattr(tree, name) for name in ("n_features", "n_classes", "value", *NODE_FIELDS)
    }


def _decode_tree(
    n_features: int, n_classes: np.ndarray, value: np.ndarray, **nodes: np.ndarray
) -> Any:
    left, right = nodes["children_left"], nodes["children_right"]
    check_consistency(all(array.shape == left.shape for array in nodes.values()), "tree")
    check_consistency(value.shape == (len(left), len(n_classes), n_classes.max()), "tree")
    check_consistency(n_classes.min() > 0, "tree")
    check_tree_nodes(left, right, nodes["feature"], n_features)
    depth, level = 0, np.array([0])
    while len(level := level[left[level] != -1]):
        depth, level = depth + 1, np.concatenate([left[level], right[level]])
    fields = {field: nodes[name] for name, field in NODE_FIELDS.items()}
    return build_tree(n_features, n_classes, depth, fields, value)


def _decode_search_tree(kind: str, data: np.ndarray, **settings: Any) -> Any:
    check_consistency(settings["metric"] in ("euclidean", "manhattan"), "search tree")
    return {"KDTree": KDTree, "BallTree": BallTree}[kind](data, **settings)


def _decode_spline(t: np.ndarray, c: np.ndarray, k: int, extrapolate: Any) -> BSpline:
    # The ordinary constructor rejects the equal knots of a constant column.
    check_consistency(
        0 <= k < len(t) // 2 and len(c) >= len(t) - k - 1 and all(np.diff(t) >= 0), "spline"
    )
    return BSpline.construct_fast(t, c, k, extrapolate)


def _encode_sparse(item: Any) -> dict[str, Any]:
    entries = item.tocoo()
    return {
        "kind": type(item).__name__,
        "shape": item.shape,
        "data": entries.data,
        "coords": entries.coords,
    }


def _decode_sparse(kind: str, shape: tuple, data: np.ndarray, coords: tuple) -> Any:
    check_consistency(kind.partition("_")[0] in _SPARSE_FORMATS, "sparse matrix")
    return getattr(sparse, kind)(sparse.coo_array((data, coords), shape))


def _decode_bit_generator(state: dict[str, Any]) -> np.random.BitGenerator:
    check_consistency(state["bit_generator"] in _BIT_GENERATORS, "random state")
    check_consistency(0 <= state["state"].get("pos", 0) <= 624, "random state")
    generator = getattr(np.random, state["bit_generator"])()
    generator.state = state
    return generator


def _decode_random_state(state: dict[str, Any]) -> np.random.RandomState:
    random_state = np.random.RandomState(_decode_bit_generator(state))
    random_state.set_state(state)
    return random_state


@cache
def _get_trusted_constants() -> dict[str, Any]:
    """Return the functions and types that a file may name. None runs code or accesses files."""
    types: list[type] = [bool, int, float, str, list, *np.sctypeDict.values()]
    return {
        **{f"{cls.__module__}.{cls.__name__}": cls for cls in types},
        **{
            f"sklearn.{name}": getattr(feature_selection, name) for name in _SCORE_FUNCTIONS.split()
        },
        **{
            f"{module.__name__}.{name}": function
            for module in (np, special)
            for name, function in vars(module).items()
            if isinstance(function, np.ufunc)
        },
    }


def _find_constant_name(item: Any) -> str | None:
    return next(
        (name for name, constant in _get_trusted_constants().items() if constant is item), None
    )


def _decode_constant(name: str) -> Any:
    if name not in _get_trusted_constants():
        raise ValueError(f"the model contains {name}, which is not among the trusted types")
    return _get_trusted_constants()[name]


CODECS = {
    "Tree": Codec(lambda item: type(item) is get_tree_class(), _encode_tree, _decode_tree),
    "Booster": Codec(
        lambda item: "xgboost" in sys.modules and type(item) is sys.modules["xgboost"].Booster,
        lambda item: {"model": bytes(item.save_raw("ubj"))},
        build_booster,
    ),
    "Bunch": Codec(
        lambda item: type(item) is Bunch,
        lambda item: {"items": dict(item)},
        lambda items: Bunch(**items),
    ),
    "set": Codec(
        lambda item: type(item) is set, lambda item: {"items": list(item)}, lambda items: set(items)
    ),
    "slice": _make_attribute_codec(
        slice, "start stop step", lambda start, stop, step: slice(start, stop, step)
    ),
    "range": _make_attribute_codec(
        range, "start stop step", lambda start, stop, step: range(start, stop, step)
    ),
    "dtype": Codec(
        lambda item: isinstance(item, np.dtype), lambda item: {"dtype": item.str}, np.dtype
    ),
    "BSpline": _make_attribute_codec(BSpline, "t c k extrapolate", _decode_spline),
    "sparse": Codec(sparse.issparse, _encode_sparse, _decode_sparse),
    "SearchTree": Codec(
        lambda item: type(item) in (KDTree, BallTree),
        lambda item: get_search_tree_arguments(type(item).__name__, item.__getstate__()),
        _decode_search_tree,
    ),
    "RandomState": Codec(
        lambda item: type(item) is np.random.RandomState,
        lambda item: {"state": item.get_state(legacy=False)},
        _decode_random_state,
    ),
    "Generator": Codec(
        lambda item: type(item) is np.random.Generator,
        lambda item: {"state": item.bit_generator.state},
        lambda state: np.random.Generator(_decode_bit_generator(state)),
    ),
    "constant": Codec(
        lambda item: callable(item) and _find_constant_name(item) is not None,
        lambda item: {"name": _find_constant_name(item)},
        _decode_constant,
    ),
}
