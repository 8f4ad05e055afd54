"""Execution of trials: under joblib, or in child processes that are killed at a timeout."""

from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from typing import Any

from joblib import effective_n_jobs, wrap_non_picklable_objects
from joblib.parallel import get_active_backend
from sklearn import config_context, get_config
from sklearn.utils.parallel import Parallel, delayed

from rosa_sklearn._processes import exit_with_parent
from rosa_sklearn.ensemble._problem import Problem
from rosa_sklearn.ensemble._trial import Trial, TrialResult, format_failure, run_trial

type Runner = Callable[[list[Trial]], list[TrialResult]]

# Unlike plain pickle, this serialises classes and lambdas from a notebook or a script.
_make_picklable = partial(wrap_non_picklable_objects, keep_wrapper=False)


def create_worker_pool(n_jobs: int | None) -> Parallel:
    """Return workers that exit with their parent, unless the user set an initializer."""
    initializer = get_active_backend()[0].backend_kwargs.get("initializer", exit_with_parent)
    return Parallel(n_jobs=n_jobs, batch_size=1, initializer=initializer)


@contextmanager
def open_runner(problem: Problem, n_jobs: int | None, time_limit: float | None) -> Iterator[Runner]:
    if time_limit is None:
        with create_worker_pool(n_jobs) as parallel:
            yield lambda trials: parallel(delayed(run_trial)(problem, trial) for trial in trials)
        return

    from joblib.externals.loky.backend import get_context
    from pebble import ProcessPool

    # Forking after OpenMP has run can hang, and "spawn" would run the user's script again.
    pool = ProcessPool(
        effective_n_jobs(n_jobs), initializer=exit_with_parent, context=get_context("loky")
    )

    def run_trials(trials: list[Trial]) -> list[TrialResult]:
        futures = [
            pool.schedule(
                _run_in_child,
                (_make_picklable((problem, trial)), get_config()),
                timeout=time_limit * trial.n_fits,
            )
            for trial in trials
        ]
        results = []
        failures: dict[str, str] = {}
        for trial, future in zip(trials, futures, strict=True):
            if trial.name in failures:
                future.cancel()
                results.append(TrialResult(0, failure=failures[trial.name]))
                continue
            results.append(_collect_result(future, time_limit * trial.n_fits))
            if results[-1].failure:
                failures[trial.name] = results[-1].failure
        return results

    try:
        yield run_trials
    finally:
        pool.stop()
        pool.join()


def _run_in_child(task: tuple[Problem, Trial], config: dict[str, Any]) -> TrialResult:
    with config_context(**config):  # as scikit-learn's Parallel does
        return _make_picklable(run_trial(*task))


def _collect_result(future: Future, timeout: float) -> TrialResult:
    try:
        return future.result()
    except TimeoutError:
        return TrialResult(timeout, failure=f"too slow: exceeded the time limit of {timeout:g} s")
    except Exception as error:  # the child crashed, or the member cannot be sent to it
        return TrialResult(0, failure=format_failure(error))
