"""The computation for one structure, and the processes that run it. Neither accesses a cache."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import BrokenExecutor, Future
from typing import Any, NamedTuple

import numpy as np
from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from rosa_sklearn._processes import exit_with_parent, limit_to_one_thread
from rosa_sklearn.execution._job import RECORD_DTYPE, Job
from rosa_sklearn.structures import Geometry

# These are not caused by the structure. Ctrl-C inside compiled code can arrive as a SystemError.
_FATAL_ERRORS = (ImportError, SystemError)

# The structure key, and the record or the error of each job by its index in the batch.
type TaskResult = tuple[bytes, dict[int, bytes | Exception]]


class Task(NamedTuple):
    """One structure with the jobs that it still needs, by their indices in the batch."""

    structure_key: bytes
    geometry: Geometry
    jobs: dict[int, Job]


class TaskError(Exception):
    """Aborts the batch. Its arguments are the structure key and the job's error."""


def run_task(task: Task) -> TaskResult:
    outcomes: dict[int, bytes | Exception] = {}
    for job_index, job in task.jobs.items():
        try:
            outcomes[job_index] = _compute_record(job, task.geometry)
        except _FATAL_ERRORS:
            raise
        except Exception as error:
            outcomes[job_index] = convert_to_value_error(error, task.geometry)
            if not job.skip_errors:
                raise TaskError(task.structure_key, outcomes[job_index]) from error
    return task.structure_key, outcomes


def convert_to_value_error(error: Exception, geometry: Geometry) -> ValueError:
    """Keep only the error's text, since not every exception survives pickling."""
    if not isinstance(error, MemoryError):
        return ValueError(str(error) if type(error) is ValueError else repr(error))
    size = f"{len(geometry.numbers):,} atoms"
    if geometry.pbc.all():
        size += f" in a cell of {abs(np.linalg.det(geometry.cell)):,.0f} Å³"
    return ValueError(
        f"out of memory for a structure of {size}. "
        "Use a smaller cell, a smaller n_jobs or a machine with more memory"
    )


def _compute_record(job: Job, geometry: Geometry) -> bytes:
    values = np.asarray(job.compute(geometry), RECORD_DTYPE)
    has_valid_shape = values.shape[1:] == (job.width,) if job.ragged else values.size == job.width
    if not has_valid_shape:
        raise ValueError(
            f"{job.name} returned an array of shape {values.shape} for {job.width} columns"
        )
    if not np.isfinite(values).all():
        raise ValueError(f"column {np.isfinite(values).argmin() % job.width} is not finite")
    return values.tobytes()


def run_in_workers(
    tasks: Iterable[Task], worker_count: int, code_version: str
) -> Iterator[TaskResult]:
    """Yield the tasks' results as they finish. Raises BrokenExecutor if workers keep crashing."""
    backend, options = get_active_backend()[0], {}
    if type(backend).__name__ == "DaskDistributedBackend":
        options["backend"] = _create_reporting_backend(backend)
    elif "initializer" not in backend.backend_kwargs:  # the user's initializer takes precedence
        options["initializer"] = exit_with_parent
        if code_version:
            # Running workers may have imported older code. joblib restarts them when `initargs`
            # changes.
            options.update(initializer=_initialize_versioned_worker, initargs=(code_version,))
    parallel = Parallel(n_jobs=worker_count, return_as="generator_unordered", **options)
    # A task is a tuple, so Dask sends it inline. It would scatter a bare array or object to one
    # worker, and lose it with that worker.
    return parallel(delayed(_run_task_on_one_thread)(task) for task in tasks)


def _initialize_versioned_worker(code_version: str) -> None:
    exit_with_parent()


def _run_task_on_one_thread(task: Task) -> TaskResult:
    with limit_to_one_thread():
        return run_task(task)


def _create_reporting_backend(dask_backend: Any) -> Any:
    """Return a backend on the same cluster that reports lost tasks.

    When Dask abandons a task that keeps killing its workers, joblib's backend fails that task's
    future without notifying joblib, which then blocks indefinitely.
    """

    class ReportingBackend(type(dask_backend)):  # type: ignore[misc]
        def submit(self, task: Callable, callback: Callable[[Any], None]) -> Future:
            def report_error(future: Future) -> None:
                if error := future.exception():
                    callback(BrokenExecutor(str(error)))

            future = super().submit(task, callback)
            future.add_done_callback(report_error)
            return future

    return ReportingBackend(client=dask_backend.client, **dask_backend.submit_kwargs)
