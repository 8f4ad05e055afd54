"""Kernels give the same numbers whichever process compiled them, and wherever they are cached."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
CALLEE = """
from rosa_sklearn._compile import kernel
@kernel
def callee(x):
    return x + {}
"""
CALLER = """
from rosa_sklearn._compile import kernel
from toy.callee import callee
from toy.constants import FACTOR
@kernel
def caller(x):
    return FACTOR * callee(x)
"""
CALL = "from toy.caller import caller; print(caller(1))"


def run_python(code, directory, **variables):
    environment = {name: value for name, value in os.environ.items() if "NUMBA" not in name}
    environment |= {"PYTHONPATH": str(ROOT), **variables}
    process = subprocess.run(
        [sys.executable, "-B", "-c", code],
        cwd=directory,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return process.stdout.strip(), process.stderr.splitlines()


@pytest.fixture
def toy_package(tmp_path):
    package = tmp_path / "toy"
    package.mkdir()
    (package / "callee.py").write_text(CALLEE.format(1))
    (package / "constants.py").write_text("FACTOR = 10")
    (package / "caller.py").write_text(CALLER)
    return package


def test_kernel_is_recompiled_only_when_a_dependency_changes(toy_package):
    output, (message,) = run_python(CALL, toy_package.parent)
    assert output == "20"
    assert "compiling" in message
    (toy_package / "constants.py").write_text("FACTOR = 10\nUNUSED = 1")
    assert run_python(CALL, toy_package.parent) == ("20", [])
    (toy_package / "callee.py").write_text(CALLEE.format(2))
    assert run_python(CALL, toy_package.parent)[0] == "30"
    (toy_package / "constants.py").write_text("FACTOR = 100")
    assert run_python(CALL, toy_package.parent)[0] == "300"


def test_compilation_restores_the_garbage_collector_state(toy_package):
    code = """
import gc
from toy.caller import callee, caller
caller(1)
print(gc.isenabled(), end=" ")
gc.disable()
print(callee(1), gc.isenabled())
"""
    assert run_python(code, toy_package.parent)[0] == "True 2 False"


def test_kernels_run_without_a_cache_directory(toy_package):
    blocked = (
        toy_package / "__pycache__"
    )  # a file at the directory's path blocks even the superuser
    blocked.touch()
    output, (message,) = run_python(
        CALL, toy_package.parent, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)
    )
    assert output == "20"
    assert "NUMBA_CACHE_DIR" in message


def test_kernels_run_when_their_files_cannot_be_written(toy_package):
    pytest.importorskip("resource")
    limit_file_size = (
        "import numba, resource; resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100));"
    )
    assert run_python(limit_file_size + CALL, toy_package.parent)[0] == "20"
    assert not list(toy_package.rglob("*.nbc"))


def test_the_compiling_process_gives_the_same_levels_as_later_ones(tmp_path):
    code = (
        "from ase.build import bulk; from rosa_sklearn import one_shot;"
        "step = one_shot(bulk('TiO', 'wurtzite', a=3.3, c=5.2));"
        "print(step.eigenvalues.tolist(), step.energies)"
    )
    first, later = (run_python(code, tmp_path, NUMBA_CACHE_DIR=str(tmp_path)) for _ in range(2))
    assert first[1]
    assert later == (first[0], [])


def test_concurrent_threads_give_the_same_rows_as_one_thread(tmp_path):
    code = """
from concurrent.futures import ThreadPoolExecutor
from ase.build import bulk
from rosa_sklearn import clear_cache, make_featurizer
def rows(symbol):
    crystals = [bulk(symbol, "fcc", a=4 + n / 10) * (2, 1, 1) for n in range(4)]
    for atoms in crystals:
        atoms.rattle(0.1, seed=0)
    return make_featurizer().transform(crystals).tolist()
symbols = ["Ti", "Fe", "Al", "Cu"]
together = list(ThreadPoolExecutor(4).map(rows, symbols))
clear_cache()
print(together == list(map(rows, symbols)))
"""
    assert run_python(code, tmp_path, OMP_NUM_THREADS="2")[0] == "True"


def test_no_kernel_is_declared_elsewhere():
    sources = (ROOT / "rosa_sklearn").rglob("*.py")
    users = [path.name for path in sources if re.search(r"\bn?jit\b", path.read_text("utf-8"))]
    assert users == ["_compile.py"]
