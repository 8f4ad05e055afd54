import os
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import replace

import dask
import joblib
import numpy as np
import pytest
from ase import Atoms
from ase.build import molecule
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from rosa_sklearn.execution import Batch, Job, _cache, _disk_cache
from rosa_sklearn.featurizers._union import StructureUnion
from rosa_sklearn.io import extract_geometry
from tests.featurizers import toy
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals


@pytest.fixture
def featurizer(tmp_path):
    return Toy(log=str(tmp_path / "log"))


@pytest.mark.parametrize("invalid", [Atoms("H2"), make_crystal(toy.REJECTED)])
def test_invalid_last_row_is_rejected_before_any_computation(featurizer, invalid):
    with pytest.raises(ValueError, match="Row 3"):
        featurizer.transform([*make_crystals(3), invalid])
    assert not featurizer.read_log()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_failure_during_the_computation_names_its_row(featurizer, n_jobs):
    with pytest.raises(ValueError, match=r"Row 2 \(Th\): LinAlgError.*no convergence"):
        featurizer.set_params(n_jobs=n_jobs).transform(
            [*make_crystals(2), make_crystal(toy.FAILING)]
        )


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_nan_rows_issue_one_warning(featurizer, n_jobs):
    invalid = [
        None,
        Atoms(),
        *map(make_crystal, [toy.REJECTED, toy.FAILING, toy.FAILING, toy.INFINITE]),
    ]
    featurizer.set_params(on_error="nan", n_jobs=n_jobs)
    with pytest.warns(UserWarning, match="6 of 8") as caught:
        rows = featurizer.transform([*invalid, *make_crystals(2)])
    assert np.isnan(rows[:6]).all()
    assert_allclose(rows[6:], compute_expected_rows(make_crystals(2)))
    assert [warning.filename for warning in caught] == [__file__]
    for cause in "NoneType", "no atoms", "uranium", "Row 4 (Th)", "not finite":
        assert cause in str(caught[0].message)


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_out_of_memory_names_the_structure_size(featurizer, n_jobs):
    X = [make_crystal(), make_crystal(toy.OUT_OF_MEMORY).repeat(3)]
    with pytest.raises(ValueError, match=r"Row 1 \(Pu27\): out of memory .* 27 atoms .* 432 Å³"):
        featurizer.set_params(n_jobs=n_jobs).transform(X)


@pytest.mark.parametrize("reads_spins", [False, True])
@pytest.mark.usefixtures("empty_cache")
def test_multiplicity_is_in_the_key_of_jobs_that_read_spins(reads_spins):
    singlet = extract_geometry(molecule("H2O"))
    job = Job("spin", "spin", 1, lambda each: each.spin_multiplicity or 1, reads_spins=reads_spins)
    Batch([job], [singlet])
    [table] = Batch([job], [replace(singlet, spin_multiplicity=3)]).records
    assert table.item() == (3 if reads_spins else 1)


def test_ctrl_c_stops_the_run_and_loses_no_row(featurizer):
    featurizer.set_params(on_error="nan")
    with pytest.raises(KeyboardInterrupt):
        featurizer.transform([*make_crystals(20), make_crystal(toy.INTERRUPTED)])
    featurizer.transform(make_crystals(20))
    assert len(featurizer.read_log()) == 20


def test_missing_library_is_not_turned_into_nan(featurizer, monkeypatch):
    monkeypatch.setattr(Toy, "_inject_fault", lambda *_: __import__("no_such_library"))
    with pytest.raises(ImportError):
        featurizer.set_params(on_error="nan").transform(make_crystals(1))


def test_workers_give_the_serial_result(featurizer):
    rows = featurizer.set_params(n_jobs=2).transform(make_crystals(20))
    assert_array_equal(rows, Toy().transform(make_crystals(20)))
    assert os.getpid() not in {pid for pid, _, _ in featurizer.read_log()}


def test_large_structures_are_scheduled_first(featurizer):
    with joblib.parallel_config(backend="threading"):
        X = [*make_crystals(10), make_crystal().repeat(2), make_crystal().repeat(3)]
        featurizer.set_params(n_jobs=2, delay=0.02).transform(X)
    assert {27, 8} <= {size for _, size, _ in featurizer.read_log()[:4]}


def test_rows_use_one_thread_and_the_limit_is_restored(featurizer):
    with threadpool_limits(2):
        before = threadpool_info()
        featurizer.transform(make_crystals(2))
        assert threadpool_info() == before
    assert {threads for _, _, threads in featurizer.read_log()} == {1}


def test_progress_bar_only_when_verbose(featurizer, capsys):
    featurizer.transform(make_crystals(2))
    assert not capsys.readouterr().err
    featurizer.set_params(verbose=1).transform(make_crystals(5))
    assert "3/3" in capsys.readouterr().err


def test_crashed_worker_is_reported_and_finished_rows_stay_cached(featurizer):
    X = [atoms.repeat(2) for atoms in make_crystals(12)]
    featurizer.set_params(n_jobs=2, delay=0.05)
    with pytest.raises(RuntimeError, match=r"worker process died.*Row 0 \(Po\)"):
        featurizer.transform([make_crystal(toy.CRASHING), *X])
    before = len(featurizer.read_log())
    assert_allclose(featurizer.set_params(n_jobs=1).transform(X), compute_expected_rows(X))
    assert len(featurizer.read_log()) - before < len(X) / 2


def test_thread_limit_holds_until_the_last_thread_exits():
    both_inside, first_done = threading.Barrier(2, timeout=60), threading.Event()

    def count_threads(geometry):
        both_inside.wait()
        if geometry.formula == "Ag":
            first_done.wait(60)
        return max(pool["num_threads"] for pool in threadpool_info())

    def run_batch(symbol):
        [table] = Batch(
            [Job("threads", "threads", 1, count_threads)], [make_crystal(symbol)]
        ).records
        first_done.set()
        return table.item()

    original = threadpool_limits(2)
    with threadpool_limits(2):  # exiting it lets other threads set the limit
        before = threadpool_info()
    with ThreadPoolExecutor(2) as pool:
        thread_counts = list(pool.map(run_batch, ["Cu", "Ag"]))
    with original:
        assert (thread_counts, threadpool_info()) == ([1, 1], before)


def get_heavy_atom_positions(geometry):
    return geometry.positions[geometry.numbers > 1]


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.usefixtures("empty_cache")
def test_records_of_varying_length_are_computed_and_stored(tmp_path, n_jobs):
    X = [molecule(name) for name in ("C6H6", "H2", "H2O")]
    job = Job("heavy", "heavy", 3, get_heavy_atom_positions, ragged=True, memory=tmp_path)
    job = job._replace(n_jobs=n_jobs, skip_errors=True)
    computed = Batch([job], [*X, None])
    _disk_cache.open_record_store.cache_clear()
    stored = Batch([job._replace(compute=None)], [*X, None])
    for batch in computed, stored:
        *records, missing = batch.records[0]
        assert (missing, list(batch.failures[0])) == (None, [3])
        for record, atoms in zip(records, X, strict=True):
            assert_array_equal(record, atoms.positions[atoms.numbers > 1], strict=True)


@pytest.mark.parametrize("ragged", [False, True])
def test_record_of_the_wrong_width_is_rejected(ragged):
    with pytest.raises(ValueError, match=r"Row 0 \(Cu\): heavy returned .* \(1, 3\) for 2 columns"):
        Batch(
            [Job("heavy", "narrow", 2, get_heavy_atom_positions, ragged=ragged)], [make_crystal()]
        )


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        LocalCluster(n_workers=2, threads_per_worker=1, dashboard_address=None) as cluster,
        Client(cluster) as client,
    ):
        yield client


@pytest.fixture
def cluster(client):
    client.wait_for_workers(2)  # given a single core, joblib runs the tasks in this process


@pytest.mark.usefixtures("cluster")
def test_dask_cluster_survives_a_killed_worker(featurizer, tmp_path):
    X = make_crystals(30)
    X.insert(15, make_crystal(toy.CRASHING_ONCE))
    featurizer.set_params(memory=tmp_path / "cache", delay=0.02)
    with joblib.parallel_config(backend="dask"):
        rows = featurizer.transform(X)
    assert_allclose(rows, compute_expected_rows(X))
    assert (tmp_path / "log.died").exists()
    computed = featurizer.read_log()
    assert os.getpid() not in {pid for pid, _, _ in computed}
    assert_array_equal(featurizer.transform(X), rows)
    assert featurizer.read_log() == computed


@pytest.mark.usefixtures("cluster")
def test_union_on_dask_keeps_its_cache_in_the_calling_process(featurizer):
    union = StructureUnion([("toy", featurizer.set_params(scale=7))])
    with joblib.parallel_config(backend="dask"):
        rows = union.fit_transform(make_crystals(4))
    assert all(os.getpid() != pid for pid, _, _ in featurizer.read_log())
    assert {row.tobytes() for row in rows} <= set(_cache._memory_cache._records.values())


@pytest.mark.usefixtures("cluster")
def test_structure_that_kills_every_dask_worker_is_reported(featurizer):
    with (
        joblib.parallel_config(backend="dask"),
        pytest.raises(RuntimeError, match=r"worker process died.*Row 2 \(Po\)"),
    ):
        featurizer.transform([*make_crystals(2), make_crystal(toy.CRASHING)])
