"""How kernels are compiled and cached on disk."""

import gc
import hashlib
import inspect
import multiprocessing
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial, update_wrapper
from numbers import Number
from pathlib import Path
from typing import Any

import numpy as np
from numba import config, njit, typeof
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler import Compiler

_module_hashes: dict[str, str] = {}  # of each module that has kernels


class _Kernel:
    """A function that is compiled when Python first calls it, and inlined when a kernel does."""

    def __init__(self, function: Any, **options: Any) -> None:
        update_wrapper(self, function)
        self.py_func = function
        # Numba names its files after the function, and checks only the function's own source file.
        function.__qualname__ += "_" + _hash_module(function.__module__)
        # A callee that is not inlined is optimised twice, alone and inside its caller, with
        # different rounding. Which copy runs would depend on what the process had loaded.
        options |= {"forceinline": True, "no_cfunc_wrapper": True, "pipeline_class": _Compiler}
        self._from_python: Any = njit(function, **options)
        self._from_python._cache = _DiskCache(function)
        # Other kernels see a copy that is neither cached nor callable from Python.
        options |= {"no_cpython_wrapper": True}
        self._from_kernels = njit(function, **options)
        self._numba_type_ = typeof(self._from_kernels)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self._from_python(*arguments, **keywords)


def _declare_kernel(function: Any, **options: Any) -> Any:
    return function if config.DISABLE_JIT else _Kernel(function, **options)  # type: ignore[attr-defined]


# NumPy's error model drops the zero-division checks that would stop loops from vectorising.
kernel: Callable = partial(_declare_kernel, fastmath=True, error_model="numpy", _nrt=True)
# A kernel that allocates no array needs no reference counts, so it compiles and runs faster.
in_place_kernel: Callable = partial(kernel, _nrt=False)
# Arithmetic in the order written, for kernels that compare against tolerances.
strict_kernel: Callable = partial(_declare_kernel, fastmath=False, error_model="python", _nrt=True)


class _Compiler(Compiler):
    # Without allocations there are no reference counts, so the kernel compiles and runs faster.

    def compile_extra(self, func: Callable) -> Any:
        was_collecting = gc.isenabled()
        gc.disable()
        try:
            return super().compile_extra(func)
        finally:
            if was_collecting:
                gc.enable()


def _hash_module(module_name: str) -> str:
    """Hash everything that a module's kernels depend on: its source and its imported globals."""
    if module_name not in _module_hashes:
        module = sys.modules[module_name]
        digest = hashlib.sha256(_read_source(__name__) + _read_source(module_name))
        for name, value in vars(module).items():
            if not name.startswith("__"):
                digest.update(_get_fingerprint(value, module_name.partition(".")[0]))
        _module_hashes[module_name] = digest.hexdigest()[:12]
    return _module_hashes[module_name]


def _get_fingerprint(value: Any, package: str) -> bytes:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    if isinstance(value, Number):
        return repr(value).encode()
    if isinstance(value, tuple):
        return b",".join(_get_fingerprint(entry, package) for entry in value)
    if isinstance(value, type):
        return " ".join(getattr(value, "_fields", ())).encode()
    defining_module = getattr(value, "__module__", None) or ""
    if hasattr(value, "py_func"):
        return _module_hashes.get(defining_module, "").encode()
    is_intrinsic = type(value).__module__ == "numba.core.extending"
    return (
        _read_source(defining_module)
        if is_intrinsic and defining_module.startswith(package)
        else b""
    )


@cache
def _read_source(module_name: str) -> bytes:
    return Path(inspect.getfile(sys.modules[module_name])).read_bytes()


class _DiskCache(NullCache):
    """Numba's disk cache, if it is writable; otherwise each process compiles its kernels."""

    def __init__(self, function: Callable) -> None:
        try:
            self._files: FunctionCache | NullCache = FunctionCache(function)
        except RuntimeError:  # no directory is writable
            self._files = NullCache()

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        loaded = None
        with suppress(OSError):
            loaded = self._files.load_overload(sig, target_context)
        if loaded is None and multiprocessing.parent_process() is None:
            _print_compile_notice(is_cached=self._files.cache_path is not None)
        return loaded

    def save_overload(self, sig: Any, cres: Any) -> None:
        with suppress(OSError):  # a full disk
            self._files.save_overload(sig, cres)


@cache
def _print_compile_notice(is_cached: bool) -> None:
    ending = (
        "This happens only once."
        if is_cached
        else "To cache them for the next run, set NUMBA_CACHE_DIR to a writable directory."
    )
    start = "rosa-sklearn is compiling its kernels, for about half a minute."
    print(start, ending, file=sys.stderr)
