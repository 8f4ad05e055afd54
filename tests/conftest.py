import os
from importlib import import_module

import pytest

from rosa_sklearn import clear_cache, set_cache_size


@pytest.fixture
def empty_cache():
    """For a test that changes how rows are computed: it neither finds other rows nor leaves any."""
    clear_cache()
    yield
    clear_cache()


@pytest.fixture
def disabled_cache(empty_cache):
    """For a test that counts computations: no row is cached."""
    previous_size = set_cache_size(0)
    yield
    set_cache_size(previous_size)


def pytest_runtest_setup(item):
    # GPAW needs a compiler, so a user may lack it; in CI its absence must fail.
    if item.get_closest_marker("gpaw") and not os.environ.get("CI"):
        pytest.importorskip("gpaw")
    # matminer holds pandas below 3, so CI has it in a second environment. Asking for its tests
    # with -m makes its absence fail.
    if item.get_closest_marker("matminer"):
        is_asked_for = "matminer" in item.config.option.markexpr
        (import_module if is_asked_for else pytest.importorskip)("matminer")
