"""Migration of format 1, which stored Python objects in skops' format, to the values of format 2.

skops would import each class from a module that may have moved, and restore the state of an older
library version. Its schema is therefore translated, and no object is built.
"""

import json
from io import BytesIO
from typing import Any

import numpy as np
from scipy import sparse

from rosa_sklearn._sklearn_compat import (
    UNION_NAME_CACHE,
    get_search_tree_arguments,
)
from rosa_sklearn.persistence._archive import ArchiveReader, StoredObject, make_object_array
from rosa_sklearn.persistence._boosters import read_ubjson, write_ubjson
from rosa_sklearn.persistence._codecs import CODECS, NODE_FIELDS
from rosa_sklearn.persistence._objects import CLASSES, SKLEARN_PREFIX

# Attributes of the listed classes, and their names in format 2.
_RENAMED_FIELDS = {
    "_form": "form_",
    "_errors": "errors_",
    "_report": "report_",
    "_Booster": "trees_",
    "_sklearn_output_config": "output",
}


def read_format_1(reader: ArchiveReader, description: dict[str, Any]) -> Any:
    """Return the plain values that a file of format 2 would contain."""
    reader.enter_archive("model.skops")
    return _Translator(reader, description).translate_node(
        json.loads(reader.read_bytes("schema.json"))
    )


def _upgrade_model(name: str, state: dict[str, Any], description: dict[str, Any]) -> dict[str, Any]:
    """Return the format 2 state of a StructureRegressor or StructureClassifier of format 1.

    Objects in `state` are still serialized. `description` has the training set's "elements" and
    "input_ranges", which are empty if the file was saved without X. The model must still give
    its recorded predictions and intervals.
    """
    ranges = description["input_ranges"]
    domain = {"elements_": description["elements"], "input_ranges_": ranges}
    descriptor_count = len(state.get("descriptor_names_", ())) - len(
        state.get("extra_columns_", ())
    )
    state |= {
        "ignored_groups": (),
        "on_error": "raise",
        "used_columns_": np.arange(descriptor_count),
        "familiarity_": StoredObject(
            "Familiarity", {**domain, "size_range_": None, "points_": None}
        ),
    }
    if name == "StructureRegressor":
        low, high = state["bounds"] or (None, None)
        limits = [-np.inf if low is None else low, np.inf if high is None else high]
        state |= {"extensive_": state["extensive"], "limits_": limits, "novel_errors_": None}
        if "errors_" in state:  # format 1 intervals use neither distances nor groups
            state["errors_"].state.update(typical_distance_=1.0, groups_=None, spread_=0.0)
    return state


class _Translator:
    def __init__(self, reader: ArchiveReader, description: dict[str, Any]) -> None:
        self.reader, self.description = reader, description

    def translate_node(self, node: dict[str, Any]) -> Any:
        name, content = node["__class__"], node.get("content")
        match node["__loader__"].removesuffix("Node"):
            case "Json":
                return json.loads(node["content"])
            case "List":
                return self.translate_list(content)
            case "Tuple":
                return tuple(self.translate_list(content))
            case "Set":
                return StoredObject("set", {"items": self.translate_list(content)})
            case "Dict":
                return (
                    StoredObject(name, {"items": self.translate_dict(node)})
                    if name == "Bunch"
                    else self.translate_dict(node)
                )
            case "DefaultDict":
                return self.translate_node(node["content"]["main"])
            case "Slice":
                return StoredObject("slice", node["content"])
            case "Bytes" | "Bytearray":
                return self.reader.read_bytes(node["file"])
            case "NdArray":
                return self.translate_array(node)
            case "DType":
                return StoredObject(
                    "dtype", {"dtype": self.translate_node(node["content"]).dtype.str}
                )
            case "SparseMatrix":
                return StoredObject(
                    "sparse", CODECS["sparse"].encode(self.read_sparse(node["file"]))
                )
            case "RandomState":
                return StoredObject("RandomState", {"state": self.translate_node(node["content"])})
            case "RandomGenerator":
                return StoredObject(
                    "Generator", {"state": self.translate_node(node["content"]["bit_generator"])}
                )
            case "Function" | "Type":
                return StoredObject("constant", {"name": f"{_get_library_name(node)}.{name}"})
            case "Tree":
                return _translate_tree(
                    self.translate_node(node["__reduce__"]["args"]),
                    self.translate_node(node["content"]),
                )
            case "Loss":
                return StoredObject(
                    SKLEARN_PREFIX + name,
                    {"arguments": self.translate_node(node["__reduce__"]["args"])},
                )
            case "Object":
                return self.translate_object(
                    _get_library_name(node), name, self.translate_node(content) if content else None
                )
        raise ValueError(
            f"the model contains {node['__module__']}.{name}, which is not among the trusted types"
        )

    def translate_list(self, nodes: Any) -> list:
        return [self.translate_node(node) for node in nodes]

    def translate_dict(self, node: Any) -> Any:
        items = zip(node["key_types"]["content"], node["content"].items(), strict=True)
        return {  # JSON converted every key to a string
            key
            if key_type["__class__"] in ("str", "str_")
            else json.loads(key): self.translate_node(item)
            for key_type, (key, item) in items
        }

    def translate_array(self, node: Any) -> Any:
        if node["type"] == "numpy":
            array = self.reader.read_array(node["file"])
            return array if node["__class__"] == "ndarray" else array[()]
        items, shape = self.translate_list(node["content"]), self.translate_node(node["shape"])
        for _ in shape[1:]:
            items = [item for row in items for item in row]
        return make_object_array(items, shape)

    def read_sparse(self, member: str) -> Any:
        matrix = sparse.load_npz(BytesIO(self.reader.read_bytes(member)))
        if matrix.format != "coo":
            matrix.check_format(full_check=True)
        return matrix

    def translate_object(self, library: str, name: str, state: Any) -> StoredObject:
        if name == "Booster":  # the handle also contains the training parameters
            return StoredObject(
                name, {"model": write_ubjson(read_ubjson(state["handle"])["Model"])}
            )
        if name in ("KDTree", "BallTree"):
            return StoredObject("SearchTree", get_search_tree_arguments(name, state))
        if name in ("BSpline", "_BSpline"):
            if isinstance(state, tuple):  # since SciPy 1.18, BSpline wraps _BSpline
                return state[0]
            state = {key.lstrip("_"): value for key, value in state.items()}
            return StoredObject(
                "BSpline", {key: state[key] for key in ("t", "c", "k", "extrapolate")}
            )
        state = state if isinstance(state, dict) else {}
        state.pop("_sklearn_version", None)
        if name not in CLASSES:
            return StoredObject(f"{library}.{name}", state)
        state.pop(UNION_NAME_CACHE, None)
        state |= state.pop("kwargs", None) or {}  # XGBoost's extra parameters
        state = {_RENAMED_FIELDS.get(key, key): value for key, value in state.items()}
        if name == "RelevanceGaussianProcess":
            state.setdefault("batch_size", 500)  # a constant when format 1 was written
        if name in ("StructureRegressor", "StructureClassifier"):
            state = _upgrade_model(name, state, self.description)
        return StoredObject(name, state)


def _get_library_name(node: dict[str, Any]) -> str:
    package = node["__module__"].partition(".")[0]
    return "scipy.special" if node["__module__"].startswith("scipy.special") else package


def _translate_tree(arguments: tuple, state: dict[str, Any]) -> StoredObject:
    nodes = {name: np.array(state["nodes"][field]) for name, field in NODE_FIELDS.items()}
    sizes = {"n_features": arguments[0], "n_classes": arguments[1]}
    return StoredObject("Tree", {**sizes, "value": state["values"], **nodes})
