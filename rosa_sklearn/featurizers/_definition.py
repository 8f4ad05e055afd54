"""Everything except the structure that determines a featurizer's row, and its cache key."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from inspect import signature
from numbers import Integral, Real
from typing import Any, NamedTuple

import joblib
import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn.featurizers._fingerprint import (
    compute_class_fingerprint,
    compute_parameter_fingerprint,
    is_built_in,
)
from rosa_sklearn.structures import GEOMETRY_VERSION, Geometry

_RUN_PARAMETERS = {"n_jobs", "memory", "on_error", "verbose"}  # these never change a row
_MAX_MEMO_SIZE = 256


class Definition(NamedTuple):
    """A featurizer as it is sent to workers: its class and parameters, with no other state."""

    featurizer_class: Any
    parameters: dict[str, Any]
    width: int
    key: str  # a directory name, the same in every process and release
    code: str  # the fingerprint of a user's class

    def create_featurizer(self) -> Any:
        return self.featurizer_class(**self.parameters)

    def check_structure(self, geometry: Geometry) -> None:
        self.create_featurizer().check_structure(self._isolate_geometry(geometry))

    def compute_row(self, geometry: Geometry) -> ArrayLike:
        return self.create_featurizer().compute_row(self._isolate_geometry(geometry))

    def _isolate_geometry(self, geometry: Geometry) -> Geometry:
        """A user's code gets a copy, since its in-place changes would affect other featurizers."""
        if is_built_in(self.featurizer_class):
            return geometry
        return Geometry(*deepcopy(geometry.fields()))


_definition_memo: dict[tuple, tuple[int, str, str]] = {}


def get_validated_definition(featurizer: Any) -> Definition:
    """Validate the featurizer's parameters, and return its definition.

    That takes longer than a cheap row, and matminer requests one row at a time, so the result is
    memoized. A pickle is a fast memo key that detects a list changed in place, and distinguishes
    1 from True.
    """
    featurizer_class: Any = type(featurizer)
    if not is_built_in(featurizer_class):
        parameters = featurizer.get_params(deep=False)
        return Definition(featurizer_class, parameters, *_compute_width_key_and_code(featurizer))
    names = _get_parameter_names(featurizer_class)
    parameters = {name: getattr(featurizer, name) for name in names}
    versions = featurizer.definition_version, GEOMETRY_VERSION
    memo_key = featurizer_class, versions, pickle.dumps(parameters)
    if (fields := _definition_memo.get(memo_key)) is None:
        if len(_definition_memo) >= _MAX_MEMO_SIZE:
            _definition_memo.clear()
        fields = _compute_width_key_and_code(featurizer)
        if not featurizer.external_versions():  # those can change while the parameters do not
            _definition_memo[memo_key] = fields
    return Definition(featurizer_class, parameters, *fields)


@cache
def _get_parameter_names(featurizer_class: type) -> list[str]:
    return list(signature(featurizer_class).parameters)


def _compute_width_key_and_code(featurizer: Any) -> tuple[int, str, str]:
    featurizer_class, column_names = type(featurizer), featurizer.get_feature_names_out()

    def encode_value(value: Any) -> Any:
        return _to_json_data(value, featurizer_class)

    excluded = _RUN_PARAMETERS.union(featurizer._disorder_parameters)
    earlier_values = featurizer.added_parameters
    settings = {
        name: value
        for name, value in featurizer.get_params(deep=False).items()
        if name not in excluded
        and not (
            name in earlier_values and encode_value(value) == encode_value(earlier_values[name])
        )
    }
    description = [featurizer.definition_version, " ".join(column_names), encode_value(settings)]
    if external_versions := featurizer.external_versions():
        description.append(encode_value(external_versions))
    code = "" if is_built_in(featurizer_class) else compute_class_fingerprint(featurizer_class)
    name = featurizer_class.__name__
    text = json.dumps([code or featurizer._key_salt, name, GEOMETRY_VERSION, description])
    return len(column_names), f"{name}-{hashlib.sha256(text.encode()).hexdigest()[:32]}", code


def _to_json_data(value: Any, featurizer_class: type) -> Any:
    """Return JSON data that, unlike a pickle, is the same in every process and release."""
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    if isinstance(value, Mapping):
        items = (
            (repr(_to_json_data(key, featurizer_class)), _to_json_data(item, featurizer_class))
            for key, item in value.items()
        )
        return dict(sorted(items))
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_to_json_data(item, featurizer_class) for item in value]
    if is_built_in(featurizer_class):
        return {"object": joblib.hash(value)}
    return {"object": compute_parameter_fingerprint(featurizer_class, value)}
