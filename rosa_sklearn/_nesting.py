"""Traversal of estimators that contain other estimators."""

from collections.abc import Callable, Iterable, Iterator
from copy import copy
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.pipeline import Pipeline

_SCALAR_TYPES = frozenset({str, int, float, bool, NoneType})
_WRAPPED_ESTIMATOR_ATTRIBUTES = ("best_estimator_", "regressor_", "estimator_")


def find_nested_instances[T](model: Any, instance_type: type[T]) -> list[T]:
    """Return every instance of `instance_type` reachable from `model`, in a fixed order.

    Both the parameters and their fitted copies are found, each once.
    """
    visited, stack = {}, [model]
    while stack:
        item = stack.pop()
        if id(item) in visited:
            continue
        visited[id(item)] = item
        if isinstance(item, dict):
            stack += [*item, *dict.values(item)]
        elif isinstance(item, list | tuple | set):
            stack += _drop_scalars(item)
        elif isinstance(item, np.ndarray) and item.dtype == object:
            stack += _drop_scalars(np.asarray(item).flat)
        if not isinstance(item, type | FunctionType | ModuleType | np.ufunc):
            stack += getattr(item, "__dict__", {}).values()
    return [item for item in visited.values() if isinstance(item, instance_type)]


def _drop_scalars(items: Iterable[Any]) -> list[Any]:
    """A model may list tens of thousands of training ids, which are slow to visit one by one."""
    return [item for item in items if type(item) not in _SCALAR_TYPES]


def replace_nested_instances[T](
    model: Any, instance_type: type[T], get_replacement: Callable[[T], Any]
) -> Any:
    """Return `model` with each outermost instance of `instance_type` replaced.

    `model` is not modified. Only the estimators, lists, tuples and dicts on the path to an
    instance are copied; everything else is shared with `model`.
    """
    results: dict[int, Any] = {}

    def replace_values(values: dict) -> dict:
        """Return only the entries that change."""
        return {
            key: new
            for key, old in values.items()
            if type(old) not in _SCALAR_TYPES and (new := visit_item(old)) is not old
        }

    def visit_item(item: Any) -> Any:
        if id(item) in results:
            return results[id(item)]
        result = results[id(item)] = item  # terminates cycles
        if isinstance(item, instance_type):
            result = get_replacement(item)
        elif isinstance(item, BaseEstimator) and (changes := replace_values(vars(item))):
            result = copy(item)
            vars(result).update(changes)
        elif type(item) is dict and (changes := replace_values(item)):
            result = item | changes
        elif type(item) in (list, tuple) and (changes := replace_values(dict(enumerate(item)))):
            result = type(item)(changes.get(index, old) for index, old in enumerate(item))
        results[id(item)] = result
        return result

    return visit_item(model)


def iter_wrapped_estimators(model: Any) -> Iterator[Any]:
    """Yield a fitted model, the predictor that it wraps, and so on recursively."""
    yield model
    if isinstance(model, Pipeline):
        yield from iter_wrapped_estimators(model[-1])
    elif not hasattr(model, "estimators_"):  # a forest's `estimator_` is only a template
        for name in _WRAPPED_ESTIMATOR_ATTRIBUTES:
            if hasattr(model, name):
                yield from iter_wrapped_estimators(getattr(model, name))
                break
