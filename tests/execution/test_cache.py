import copy
import errno
import os
import pickle
import shutil
import subprocess
import sys
import time
from pathlib import Path

import joblib
import numpy as np
import pytest
from ase.build import molecule
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

from rosa_sklearn.execution import _cache, _disk_cache, _scratch, clear_cache, set_cache_size
from rosa_sklearn.execution._disk_cache import RecordStore
from rosa_sklearn.featurizers import _definition
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals


@pytest.fixture
def featurizer(tmp_path):
    return Toy(log=str(tmp_path / "log"))


@pytest.fixture
def no_scratch_directory(monkeypatch):
    monkeypatch.setattr(_cache, "find_scratch_directory", lambda: None)


def run_grid_search(featurizer, X, n_jobs):
    grid = {"ridge__alpha": [0.1, 1, 10, 100]}
    pipeline = make_pipeline(featurizer, Ridge())
    return GridSearchCV(pipeline, grid, cv=5, n_jobs=n_jobs).fit(X, compute_expected_rows(X)[:, 0])


def start_process(code, **environment):
    prelude = "from tests.featurizers.toy import *\n"
    root = Path(__file__).parents[2]
    return subprocess.Popen(
        [sys.executable, "-c", prelude + code], cwd=root, env=os.environ | environment
    )


def test_grid_search_computes_each_structure_once(featurizer):
    run_grid_search(featurizer, make_crystals(10), None)
    assert len(featurizer.read_log()) == 10


def test_workers_of_a_grid_search_share_their_rows(featurizer):
    result = run_grid_search(featurizer, make_crystals(40), 2)
    assert result.best_params_ == {"ridge__alpha": 0.1}
    # Private caches would need 120: one pass for each worker, and one for the final fit.
    assert len(featurizer.read_log()) < 60


def test_workers_reuse_the_rows_of_their_parent(featurizer):
    featurizer.transform(make_crystals(10))
    run_grid_search(featurizer, make_crystals(10), 2)
    assert len(featurizer.read_log()) == 10


def test_scratch_directory_is_private_and_removed_at_exit(tmp_path):
    code = (
        "import joblib, tempfile\n"
        "Toy().transform(make_crystals(2))\n"
        "temporary = Path(tempfile.gettempdir())\n"
        "assert not list(temporary.iterdir())\n"
        "joblib.Parallel(2)([joblib.delayed(repr)(Toy())])\n"
        "[directory] = temporary.glob('rosa-sklearn-*')\n"
        "assert directory.stat().st_mode & 0o077 == 0 and list(directory.rglob('*.rows'))\n"
    )
    assert start_process(code, TMPDIR=str(tmp_path)).wait() == 0
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, clone, pickle.dumps, joblib.hash])
def test_copying_writes_nothing_even_beside_workers(featurizer, duplicate, monkeypatch, tmp_path):
    joblib.Parallel(2)(joblib.delayed(abs)(number) for number in range(2))
    monkeypatch.setattr(_scratch, "get_scratch_path", lambda: tmp_path / "scratch")
    featurizer.transform(make_crystals(2))
    duplicate(featurizer)
    assert not (tmp_path / "scratch").exists()


def test_copies_clones_and_run_options_share_rows(featurizer):
    featurizer.transform([make_crystal(), make_crystal()])
    clone(featurizer).set_params(n_jobs=2, on_error="nan").transform([make_crystal().copy()])
    assert len(featurizer.read_log()) == 1


@pytest.mark.parametrize(
    "change",
    [
        lambda atoms: atoms.translate(1e-12),
        lambda atoms: atoms.set_atomic_numbers([16, 1, 1]),
        lambda atoms: atoms.set_cell([5, 5, 5.1]),
        lambda atoms: atoms.set_pbc(True),
        lambda atoms: atoms.info.update(charge=1),
        lambda atoms: atoms.info.update(occupancy={"0": {"O": 0.5}}),
    ],
)
def test_structure_changed_in_place_is_recomputed(featurizer, change):
    atoms = molecule("H2O", cell=[5, 5, 5])
    featurizer.transform([atoms])
    change(atoms)
    featurizer.transform([atoms])
    assert len(featurizer.read_log()) == 2


def test_rewritten_file_is_read_again(featurizer, tmp_path):
    for atoms in make_crystals(2):
        atoms.write(tmp_path / "a.extxyz")
        assert_allclose(
            featurizer.transform([tmp_path / "a.extxyz"]), compute_expected_rows([atoms])
        )


def test_parameters_and_versions_are_in_the_key(featurizer, monkeypatch):
    X = make_crystals(1)
    featurizer.transform(X)
    assert_allclose(
        featurizer.set_params(scale=np.array([2, 3])).transform(X),
        compute_expected_rows(X) * [2, 3],
    )
    monkeypatch.setattr(Toy, "definition_version", "2")
    featurizer.transform(X)
    monkeypatch.setattr(_definition, "GEOMETRY_VERSION", -1)
    featurizer.transform(X)
    assert len(featurizer.read_log()) == 4


def test_parameters_changed_in_place_are_seen_and_checked(featurizer):
    X, scale = make_crystals(1), [2, 3]
    featurizer.set_params(scale=scale).transform(X)
    scale[0] = 5
    assert_allclose(featurizer.transform(X), compute_expected_rows(X) * [5, 3])
    featurizer.verbose = 0.0  # equal to the 0 that was valid, but not an integer
    with pytest.raises(ValueError, match="verbose"):
        featurizer.transform(X)


def test_changing_a_result_does_not_change_the_cache(featurizer):
    for _ in range(3):
        rows = featurizer.transform(make_crystals(2))
        assert_allclose(rows, compute_expected_rows(make_crystals(2)))
        rows[:] = 0


@pytest.mark.usefixtures("no_scratch_directory")
def test_full_cache_evicts_the_least_recently_used(featurizer, request):
    request.addfinalizer(lambda: set_cache_size(10**9))
    set_cache_size(2 * (16 + _cache._ENTRY_OVERHEAD))
    first, second, third = make_crystals(3)
    for atoms in first, second, first, third, first:
        featurizer.transform([atoms])
    assert len(featurizer.read_log()) == 3
    featurizer.transform([second])
    assert len(featurizer.read_log()) == 4
    set_cache_size(0)
    featurizer.transform([second])
    assert len(featurizer.read_log()) == 5


@pytest.mark.parametrize("size", [-1, "1GB", None, np.nan])
def test_invalid_cache_size_is_rejected(size):
    with pytest.raises(ValueError, match="max_bytes"):
        set_cache_size(size)


@pytest.mark.usefixtures("empty_cache")
def test_cleared_rows_are_computed_again(featurizer):
    featurizer.transform(make_crystals(3))
    clear_cache()
    featurizer.transform(make_crystals(3))
    assert len(featurizer.read_log()) == 6


@pytest.mark.usefixtures("empty_cache")
def test_directory_receives_rows_already_in_memory(featurizer, tmp_path):
    rows = featurizer.transform(make_crystals(3))
    featurizer.set_params(memory=tmp_path / "new" / "folder").transform(make_crystals(3))
    clear_cache()
    assert_array_equal(featurizer.transform(make_crystals(3)), rows)
    assert len(featurizer.read_log()) == 3


def test_killed_run_resumes_beside_another_process(featurizer, tmp_path):
    featurizer.set_params(memory=str(tmp_path / "cache"), delay=0.02)
    code = f"Toy(**{featurizer.get_params()}).transform(make_crystals(100))"
    with start_process(code) as killed, start_process(code) as survivor:
        while (
            killed.poll() is None and [p for p, *_ in featurizer.read_log()].count(killed.pid) < 5
        ):
            time.sleep(0.01)
        killed.kill()
    assert (killed.returncode, survivor.returncode) == (-9, 0)
    computed = len(featurizer.read_log())
    assert computed < 105
    assert_allclose(
        featurizer.transform(make_crystals(100)), compute_expected_rows(make_crystals(100))
    )
    assert len(featurizer.read_log()) == computed


def test_corrupt_entry_is_recomputed_once(featurizer, tmp_path):
    rows = featurizer.set_params(memory=tmp_path).transform(make_crystals(10))
    file = next(tmp_path.rglob("*.rows"))
    file.write_bytes(b"oops" + file.read_bytes()[4:])
    for _ in range(2):
        assert_array_equal(featurizer.transform(make_crystals(10)), rows)
        assert len(featurizer.read_log()) == 11


@pytest.mark.parametrize("suffix", ["keys", "rows"])
@pytest.mark.parametrize("seed", range(10))
def test_corrupt_directory_gives_the_right_row_or_none(tmp_path, suffix, seed):
    random = np.random.default_rng(seed)
    rows = {b"\0" + random.bytes(15): random.bytes(24) for _ in range(20)}
    for key, row in rows.items():
        RecordStore(tmp_path, 24).put(key, row)
    file = tmp_path / f"00.{suffix}"
    content = bytearray(file.read_bytes()[: -random.integers(2, 20)])
    content[random.integers(len(content))] ^= int(random.integers(1, 256))
    file.write_bytes(content)

    store = RecordStore(tmp_path, 24)
    lost = [key for key in rows if store.get(key) is None]
    assert 1 <= len(lost) <= 2
    for key in lost:
        store.put(key, rows[key])
    for view in store, RecordStore(tmp_path, 24):
        assert {key: view.get(key) for key in rows} == rows


def test_a_reader_follows_a_directory_that_another_process_recreated(tmp_path):
    reader, keys = RecordStore(tmp_path / "rows", 8), [bytes([0, n] * 8) for n in range(9)]
    for batch in keys[:3], keys[3:]:
        shutil.rmtree(tmp_path / "rows", ignore_errors=True)
        for key in batch:
            RecordStore(tmp_path / "rows", 8).put(key, key[:8])
        assert [reader.get(key) for key in batch] == [key[:8] for key in batch]


def test_directory_can_be_cleared_while_in_use(featurizer, tmp_path):
    featurizer.set_params(memory=tmp_path / "cache").transform(make_crystals(10))
    (tmp_path / "cache").rename(tmp_path / "old")
    for _ in range(2):
        assert_allclose(
            featurizer.transform(make_crystals(10)), compute_expected_rows(make_crystals(10))
        )
        assert len(featurizer.read_log()) == 20


@pytest.mark.parametrize("fault", ["full", "not a directory"])
def test_unwritable_directory_warns_once_and_rows_stay_in_memory(
    featurizer, tmp_path, monkeypatch, fault
):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    if fault == "full":
        monkeypatch.setattr(_disk_cache, "_append_bytes", raise_disk_full)
    else:
        (tmp_path / "cache").touch()
    featurizer.set_params(memory=tmp_path / "cache")
    with pytest.warns(UserWarning, match="Cannot write to the cache directory") as caught:
        tables = [featurizer.transform(make_crystals(3)) for _ in range(2)]
    assert_allclose(tables, [compute_expected_rows(make_crystals(3))] * 2)
    assert (len(caught), len(featurizer.read_log())) == (1, 3)
