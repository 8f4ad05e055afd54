"""Validation of XGBoost's own model format, since XGBoost does not check the indices in it.

The format is Universal Binary JSON (ubjson.org), of which only the subset that XGBoost writes is
implemented here.
"""

import struct
from io import BytesIO
from typing import Any

import numpy as np

from rosa_sklearn.persistence._safety import are_valid_indices, check_consistency, check_tree_nodes

_NUMBER_DTYPES = {
    b"i": ">i1",
    b"U": ">u1",
    b"I": ">i2",
    b"l": ">i4",
    b"L": ">i8",
    b"d": ">f4",
    b"D": ">f8",
}
_DTYPE_MARKERS = {np.dtype(dtype): marker for marker, dtype in _NUMBER_DTYPES.items()}
_LITERALS = {b"Z": None, b"T": True, b"F": False}
_NODE_ARRAYS = "left_children right_children parents split_indices split_conditions default_left"


def build_booster(model: bytes) -> Any:
    import xgboost

    document = read_ubjson(model)
    learner = document["learner"]
    _check_learner(learner)
    # These unchecked indices recode pandas' categories, but the inputs are always numbers.
    _get_model(learner).pop("cats", None)
    return xgboost.Booster({"nthread": 1}, model_file=bytearray(write_ubjson(document)))


def _get_model(learner: dict[str, Any]) -> dict[str, Any]:
    booster = learner["gradient_booster"]
    return booster.get("gbtree", booster)["model"]  # in older files, DART wraps a tree booster


def _check_learner(learner: dict[str, Any]) -> None:
    sizes, model = learner["learner_model_param"], _get_model(learner)
    n_features, n_classes, n_targets = (
        int(sizes[f"num_{n}"]) for n in ("feature", "class", "target")
    )
    check_consistency(n_features > 0 and n_classes >= 0 and n_targets > 0, "booster")
    n_outputs = max(n_classes, n_targets)
    if learner["gradient_booster"]["name"] == "gblinear":
        check_consistency(len(model["weights"]) == (n_features + 1) * n_outputs, "booster")
        return
    trees, rounds = model["trees"], np.array(model["iteration_indptr"])
    for owner in (
        model,
        learner["gradient_booster"],
    ):  # older files have DART's weights in the second
        check_consistency(len(owner.get("weight_drop", trees)) == len(trees), "booster")
    check_consistency([tree["id"] for tree in trees] == list(range(len(trees))), "booster")
    check_consistency(int(model["gbtree_model_param"]["num_trees"]) == len(trees), "booster")
    check_consistency(len(model["tree_info"]) == len(trees), "booster")
    check_consistency(are_valid_indices(np.array(model["tree_info"]), n_outputs), "booster")
    check_consistency(
        rounds[0] == 0 and rounds[-1] == len(trees) and all(np.diff(rounds) >= 0), "booster"
    )
    widths = [_check_tree(tree, n_features, n_outputs) for tree in trees]
    check_consistency(n_outputs <= max(sum(widths), 1), "booster")


def _check_tree(tree: dict[str, Any], n_features: int, n_outputs: int) -> int:
    """Validate a tree, and return its number of outputs."""
    sizes = {name: int(size) for name, size in tree["tree_param"].items()}
    n_nodes, width = sizes["num_nodes"], max(sizes["size_leaf_vector"], 1)
    left, right = tree["left_children"], tree["right_children"]
    check_consistency(all(len(tree[name]) == n_nodes for name in _NODE_ARRAYS.split()), "tree")
    check_consistency(min(sizes.values()) >= 0, "tree")
    check_consistency(sizes["num_feature"] == n_features and width in (1, n_outputs), "tree")
    check_tree_nodes(left, right, tree["split_indices"], n_features)
    splits, parents = np.flatnonzero(left != -1), tree["parents"]
    check_consistency(are_valid_indices(parents[1:], n_nodes), "tree")
    check_consistency(
        all(parents[left[splits]] == splits) and all(right[splits] == left[splits] + 1), "tree"
    )
    if "leaf_weights" in tree:  # a leaf's right child is then its row of that table
        check_consistency(
            are_valid_indices(right[left == -1], len(tree["leaf_weights"]) // width), "tree"
        )
    else:
        check_consistency(all(right[left == -1] == -1), "tree")
        check_consistency(len(tree["base_weights"]) == n_nodes * width, "tree")
    starts, counts = tree["categories_segments"], tree["categories_sizes"]
    check_consistency(
        np.array_equal(np.flatnonzero(tree["split_type"]), tree["categories_nodes"]), "tree"
    )
    check_consistency(len(starts) == len(counts) == len(tree["categories_nodes"]), "tree")
    check_consistency(
        are_valid_indices(np.r_[starts, counts, starts + counts], len(tree["categories"]) + 1),
        "tree",
    )
    return width


def read_ubjson(content: bytes) -> Any:
    """Return dicts, lists, text and numbers, with a NumPy array for each typed array."""
    stream = BytesIO(content)

    def read_numbers(marker: bytes, count: int) -> np.ndarray:
        check_consistency(marker in _NUMBER_DTYPES and count >= 0, "booster")
        dtype = np.dtype(_NUMBER_DTYPES[marker])
        return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count).copy()

    def read_text(marker: bytes) -> str:
        return stream.read(read_value(marker)).decode()

    def read_value(marker: bytes) -> Any:
        if marker == b"{":
            markers = iter(lambda: stream.read(1), b"}")
            return {read_text(marker): read_value(stream.read(1)) for marker in markers}
        if marker == b"[":
            item_marker = stream.read(2)[:1] if stream.read(1) == b"$" else None
            count = read_value(stream.read(1))
            if item_marker:
                return read_numbers(item_marker, count)
            return [read_value(stream.read(1)) for _ in range(count)]
        if marker == b"S":
            return read_text(stream.read(1))
        return _LITERALS[marker] if marker in _LITERALS else read_numbers(marker, 1).item()

    return read_value(stream.read(1))


def write_ubjson(value: Any) -> bytes:
    def encode_text(text: str) -> bytes:
        return write_ubjson(len(encoded := text.encode())) + encoded

    match value:
        case dict():
            return b"{%b}" % b"".join(
                encode_text(key) + write_ubjson(item) for key, item in value.items()
            )
        case list():
            return b"[#" + write_ubjson(len(value)) + b"".join(map(write_ubjson, value))
        case np.ndarray():
            return b"[$%b#%b%b" % (
                _DTYPE_MARKERS[value.dtype],
                write_ubjson(len(value)),
                value.tobytes(),
            )
        case str():
            return b"S" + encode_text(value)
        case None | bool():
            return next(marker for marker, literal in _LITERALS.items() if literal is value)
        case int():
            return b"L" + struct.pack(">q", value)
    return b"d" + struct.pack(">f", value)
