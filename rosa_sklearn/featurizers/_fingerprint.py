"""A digest of a user's code, so that an edited featurizer does not get stale cached rows.

It is computed from bytecode, since a notebook or a worker has no source file, and a file may have
changed since it was imported. It follows the names that the code reads, through the user's
functions, classes and modules, down to constants and tables. Libraries contribute only their names.
Annotations do not affect a row, so they are neither evaluated nor followed.
"""

import dis
import hashlib
import sys
from collections import defaultdict
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any
from weakref import WeakKeyDictionary

import joblib

_PACKAGE = __name__.partition(".")[0]
# Attributes that Python, abc, copy and scikit-learn add to a class, some only on first use.
_INTERNAL_ATTRIBUTE_PREFIXES = ("__", "_abc_", "_sklearn_")
# The name of the code that evaluates deferred annotations. That of a class refers to the whole
# class namespace, including its line number, and does not survive cloudpickle.
_ANNOTATION_CODE_NAME = "__annotate__"

# Tables and other objects are hashed once per class: they may be large, or a log that it fills.
_object_digests: WeakKeyDictionary[type, dict[int, tuple[Any, str]]] = WeakKeyDictionary()


def is_built_in(featurizer_class: type) -> bool:
    return featurizer_class.__module__.startswith(f"{_PACKAGE}.")


def compute_class_fingerprint(featurizer_class: type) -> str:
    """Return a digest of the behaviour of a user's class, the same in every process."""
    text = _CodeSerializer(featurizer_class).serialize_value(featurizer_class)
    return hashlib.sha256(text.encode()).hexdigest()


def compute_parameter_fingerprint(featurizer_class: type, value: Any) -> str:
    """Return text for a parameter value, including its code, which a pickle only names."""
    serializer = _CodeSerializer(featurizer_class)
    if isinstance(value, FunctionType | type) or _unwrap_callable(value) is not None:
        return serializer.serialize_value(value)
    return serializer.serialize_value(type(value)) + str(joblib.hash(value))


class _CodeSerializer:
    """Converts a value and the user code that it references into deterministic text."""

    def __init__(self, root_class: type) -> None:
        self._root_class = root_class
        self._digests = _object_digests.setdefault(root_class, {})
        self._visited: set[Any] = set()

    def serialize_value(self, value: Any, attributes: frozenset[str] = frozenset()) -> str:
        """Return text for the value. Of a module, only `attributes` are included."""
        if value is None or isinstance(value, str | bytes | int | float | complex):
            return repr(value)
        if isinstance(value, tuple):
            return f"({','.join(map(self.serialize_value, value))})"
        if isinstance(value, frozenset):
            return str(sorted(map(self.serialize_value, value)))
        if isinstance(value, CodeType):
            return value.co_code.hex() + self.serialize_value((value.co_names, value.co_consts))
        if isinstance(value, ModuleType):
            if self._is_user_module(value.__name__) and self._mark_visited((value, attributes)):
                return self._serialize_names(vars(value), attributes, attributes)
            return value.__name__
        if isinstance(value, type | FunctionType):
            return self._serialize_definition(value)
        if (wrapped := _unwrap_callable(value)) is not None:
            return self.serialize_value(wrapped)
        return self._serialize_definition(type(value)) + self._hash_object(value)

    def _serialize_definition(self, definition: type | FunctionType) -> str:
        if definition is not self._root_class and not self._is_user_module(definition.__module__):
            return f"{definition.__module__}.{definition.__qualname__}"
        if not self._mark_visited(definition):
            return definition.__name__
        if isinstance(definition, type):
            return self._serialize_class(definition)
        return self._serialize_function(definition)

    def _serialize_class(self, user_class: type) -> str:
        namespace = vars(user_class)
        methods = {
            name: member
            for name, member in namespace.items()
            if isinstance(member, FunctionType) and member.__name__ != _ANNOTATION_CODE_NAME
        }
        assigned_names = {
            name
            for method in methods.values()
            for name in _find_names_by_opcode(method.__code__)["STORE_ATTR"]
        }
        names = {name for name in namespace if not name.startswith(_INTERNAL_ATTRIBUTE_PREFIXES)}
        return self.serialize_value(user_class.__bases__) + self._serialize_names(
            namespace, (names - assigned_names).union(methods)
        )

    def _serialize_function(self, function: FunctionType) -> str:
        code, names = function.__code__, _find_names_by_opcode(function.__code__)
        closure = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # not yet assigned
                closure[name] = cell.cell_contents
        defaults = function.__defaults__, tuple((function.__kwdefaults__ or {}).items())
        attributes = frozenset(names["LOAD_ATTR"])
        # Variables that the code assigns are its state, such as a counter, not its definition.
        global_names = (names["LOAD_GLOBAL"] | names["LOAD_NAME"]) - names["STORE_GLOBAL"]
        return (
            self.serialize_value((code, defaults))
            + self._serialize_names(function.__globals__, global_names, attributes)
            + self._serialize_names(closure, closure.keys() - names["STORE_DEREF"], attributes)
        )

    def _serialize_names(
        self, namespace: Mapping, names: Iterable[str], attributes: frozenset[str] = frozenset()
    ) -> str:
        return ";".join(
            f"{name}={self.serialize_value(namespace[name], attributes)}"
            for name in sorted(names)
            if name in namespace
        )

    def _hash_object(self, value: Any) -> str:
        if id(value) not in self._digests:
            self._digests[id(value)] = value, ""  # terminates cycles
            if isinstance(value, dict | list):
                items = tuple(value.items() if isinstance(value, dict) else value)
                text = _CodeSerializer(self._root_class).serialize_value(items)
                self._digests[id(value)] = value, hashlib.sha256(text.encode()).hexdigest()
            else:
                with suppress(Exception):  # pickling a lock or an open file can raise anything
                    self._digests[id(value)] = value, str(joblib.hash(value))
        return self._digests[id(value)][1]

    def _mark_visited(self, item: Any) -> bool:
        """Return whether this is the first visit."""
        is_first_visit = item not in self._visited
        self._visited.add(item)
        return is_first_visit

    def _is_user_module(self, module_name: str | None) -> bool:
        package = (module_name or "").partition(".")[0]
        if package == _PACKAGE or package in sys.stdlib_module_names:
            return False
        module = sys.modules.get(module_name or "")
        location = str(getattr(module, "__file__", None) or getattr(module, "__path__", ""))
        is_installed = "site-packages" in location or "dist-packages" in location
        return not is_installed or package == self._root_class.__module__.partition(".")[0]


def _unwrap_callable(value: Any) -> Any:
    """Return the function inside a wrapper object, with any bound arguments; or None."""
    if isinstance(value, property):
        return value.fget
    if isinstance(value, cached_property):
        return value.func
    if isinstance(value, partial):
        return value.func, value.args, tuple(value.keywords.items())
    if isinstance(value, MethodType):
        return value.__func__, value.__self__
    return getattr(value, "__wrapped__", None)  # static and class methods, caches, Numba


@lru_cache(maxsize=1024)
def _find_names_by_opcode(code: CodeType) -> dict[str, set[str]]:
    """Return the names that each opcode uses, including in nested functions and classes."""
    names: dict[str, set[str]] = defaultdict(set)
    for instruction in dis.get_instructions(code):
        argument = instruction.argval
        if isinstance(argument, CodeType) and argument.co_name != _ANNOTATION_CODE_NAME:
            for opcode, nested_names in _find_names_by_opcode(argument).items():
                names[opcode] |= nested_names
        elif isinstance(argument, str):
            names[instruction.opname].add(argument)
    return names
