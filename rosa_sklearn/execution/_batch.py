"""One pass over a container of structures: look up, validate, compute what is missing, store."""

import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import nullcontext
from typing import Any, NamedTuple

import numpy as np
from joblib import effective_n_jobs
from tqdm import tqdm

from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn.execution._cache import open_cache
from rosa_sklearn.execution._feature_set import Failure
from rosa_sklearn.execution._job import (
    RECORD_DTYPE,
    Job,
    Outcome,
    Records,
    compute_record_key,
    compute_structure_key,
)
from rosa_sklearn.execution._workers import (
    Task,
    TaskError,
    convert_to_value_error,
    run_in_workers,
    run_task,
)
from rosa_sklearn.io import extract_geometry, format_row_label, list_rows
from rosa_sklearn.structures import Geometry, SharedGeometry, validate_geometry

SKIP_ADVICE = 'Set on_error="nan" to get a row of NaN instead.'
_MAX_REPORTED_ROWS = 10


class _PendingStructure(NamedTuple):
    """A structure that some jobs have yet to compute. Equal structures are computed once."""

    geometry: Geometry
    rows: list[int]
    job_indices: list[int]


class Batch:
    """The records of several jobs for one container of structures, each of which is read once.

    Attributes
    ----------
    records : list
        For each job, a table with NaN where it failed. For a ragged job, a list of tables with
        None where it failed.
    failures : list of dict
        For each job, the `Failure` of each failed row. A job without `skip_errors` raises instead.
    geometries : list
        Each row's arrays as given, or None if the item is not a structure.
    """

    def __init__(self, jobs: Sequence[Job], X: Any) -> None:
        self.jobs, self._X, self._items = jobs, X, list_rows(X)
        row_count = len(self._items)
        self.records: list[Any] = [
            [None] * row_count if job.ragged else np.full((row_count, job.width), np.nan)
            for job in jobs
        ]
        self.failures: list[dict[int, Failure]] = [{} for _ in jobs]
        self.geometries: list[Geometry | None] = [None] * row_count
        self._structure_keys = [b""] * row_count
        self._caches = [open_cache(job) for job in jobs]
        self._pending: dict[bytes, _PendingStructure] = {}
        self._running_keys: set[bytes] = set()
        for row in range(row_count):
            self._look_up_row(row)
        if self._pending:
            self._compute_pending()

    def collect_records(self) -> Records:
        """Return all records and failures, so that other batches need not recompute them."""
        return Records(
            (job, geometry, key, ValueError(failures[row].cause) if row in failures else table[row])
            for job, table, failures in zip(self.jobs, self.records, self.failures, strict=True)
            for row, (geometry, key) in enumerate(
                zip(self.geometries, self._structure_keys, strict=True)
            )
            if geometry is not None
        )

    def _look_up_row(self, row: int) -> None:
        """Fill in the row's stored records, and queue it for the jobs that have none."""
        try:
            geometry = extract_geometry(self._items[row])
            structure_key = compute_structure_key(geometry)
        except (ValueError, TypeError, OSError) as error:
            for job_index in range(len(self.jobs)):
                self._set_outcome(job_index, row, error)
            return
        self.geometries[row], self._structure_keys[row] = geometry, structure_key
        pending = self._pending.get(structure_key)
        missing_jobs = []
        for job_index, job in enumerate(self.jobs):
            if pending and job_index in pending.job_indices:
                continue
            record_key = compute_record_key(job, geometry, structure_key)
            outcome = None if job.records is None else job.records.get_outcome(job, record_key)
            if outcome is None:
                outcome = self._caches[job_index].get(record_key)
            if outcome is None:
                missing_jobs.append(job_index)
            else:
                self._set_outcome(job_index, row, outcome)
        if missing_jobs:
            validated, accepting_jobs = self._validate_row(row, geometry, missing_jobs)
            if accepting_jobs:
                pending = self._pending.setdefault(
                    structure_key, _PendingStructure(validated, [], [])
                )
                pending.job_indices.extend(accepting_jobs)
        if pending:
            pending.rows.append(row)

    def _validate_row(
        self, row: int, geometry: Geometry, job_indices: list[int]
    ) -> tuple[Geometry, list[int]]:
        """Return the validated structure and the jobs that accept it, and fail the others."""
        try:
            validated = SharedGeometry.from_geometry(validate_geometry(geometry))
        except (ValueError, MemoryError) as error:
            for job_index in job_indices:
                self._reject_row(job_index, row, geometry, error)
            return geometry, []
        accepting_jobs = []
        for job_index in job_indices:
            try:
                if check := self.jobs[job_index].check:
                    check(validated)
                accepting_jobs.append(job_index)
            except (ValueError, MemoryError) as error:
                self._reject_row(job_index, row, geometry, error)
        return validated, accepting_jobs

    def _reject_row(self, job_index: int, row: int, geometry: Geometry, error: Exception) -> None:
        if isinstance(error, MemoryError):
            error = convert_to_value_error(error, geometry)
        self._set_outcome(job_index, row, error)

    def _compute_pending(self) -> None:
        jobs_by_worker_count: dict[int, dict[int, Job]] = defaultdict(dict)
        for job_index, job in enumerate(self.jobs):
            worker_count = effective_n_jobs(job.n_jobs) if len(self._pending) > 1 else 1
            # Each task pickles its jobs, and must not carry the precomputed records along.
            task_job = job if job.records is None else job._replace(records=None)
            jobs_by_worker_count[worker_count][job_index] = task_job
        try:
            with limit_to_one_thread():
                # This process computes last, since it keeps the standard cells that it finds.
                for worker_count in sorted(jobs_by_worker_count, reverse=True):
                    self._run_jobs(jobs_by_worker_count[worker_count], worker_count)
        except TaskError as task_error:
            structure_key, error = task_error.args
            row = self._pending[structure_key].rows[0]
            raise self._create_exception(row, error) from task_error.__cause__
        except BrokenExecutor as error:
            rows = sorted(self._pending[key].rows[0] for key in self._running_keys)
            labels = "; ".join(map(self._format_row_label, rows[:_MAX_REPORTED_ROWS]))
            raise RuntimeError(
                "A worker process died, most often for lack of memory. Finished rows are cached, "
                "so run again with more memory for each worker, or a smaller n_jobs, to resume. "
                f"{len(rows)} rows were in progress, including: {labels}."
            ) from error

    def _run_jobs(self, jobs: dict[int, Job], worker_count: int) -> None:
        """Run the jobs on each structure that is pending for any of them."""
        keys = [
            key
            for key, pending in self._pending.items()
            if not jobs.keys().isdisjoint(pending.job_indices)
        ]
        if worker_count > 1 and len(keys) > 1:
            keys.sort(key=lambda key: -len(self._pending[key].geometry.numbers))
            code_version = "".join(job.code for job in jobs.values())
            results = run_in_workers(self._iter_tasks(keys, jobs), worker_count, code_version)
        else:
            if len(keys) > 1 and any(self._caches[job_index].is_shared for job_index in jobs):
                # Processes that need the same rows then rarely compute the same one concurrently.
                random.Random().shuffle(keys)
            results = map(run_task, self._iter_tasks(keys, jobs))
        title = ", ".join(job.name for job in jobs.values() if job.progress)
        # Even a disabled progress bar costs as much as a cheap row. A nested one is cleared.
        progress = (
            tqdm(desc=title, total=len(keys), leave=None) if title and keys else nullcontext()
        )
        with progress as progress_bar:
            for key, outcomes in results:
                self._running_keys.discard(key)
                for job_index, outcome in outcomes.items():
                    if isinstance(outcome, bytes):
                        self._caches[job_index].put(self._get_record_key(key, job_index), outcome)
                    self._complete_job(key, job_index, outcome)
                if progress_bar is not None:
                    progress_bar.update()
            if progress_bar is not None:
                progress_bar.update(len(keys) - progress_bar.n)  # computed by other processes

    def _iter_tasks(self, structure_keys: list[bytes], jobs: dict[int, Job]) -> Iterator[Task]:
        """Yield each task just before it starts, since another process may have computed it."""
        for key in structure_keys:
            geometry, _, job_indices = self._pending[key]
            task_jobs = {}
            for job_index in sorted(jobs.keys() & job_indices):
                cache, record = self._caches[job_index], None
                if cache.is_shared:
                    record = cache.get(self._get_record_key(key, job_index))
                if record is None:
                    task_jobs[job_index] = jobs[job_index]
                else:
                    self._complete_job(key, job_index, record)
            if task_jobs:
                self._running_keys.add(key)
                yield Task(key, geometry, task_jobs)

    def _get_record_key(self, structure_key: bytes, job_index: int) -> bytes:
        geometry = self._pending[structure_key].geometry
        return compute_record_key(self.jobs[job_index], geometry, structure_key)

    def _complete_job(self, structure_key: bytes, job_index: int, outcome: Outcome) -> None:
        pending = self._pending[structure_key]
        for row in pending.rows:
            self._set_outcome(job_index, row, outcome)
        pending.job_indices.remove(job_index)
        if not pending.job_indices:
            del self._pending[structure_key]  # frees the standard cell

    def _set_outcome(self, job_index: int, row: int, outcome: Outcome) -> None:
        job = self.jobs[job_index]
        if not isinstance(outcome, Exception):
            values = np.frombuffer(outcome, RECORD_DTYPE) if isinstance(outcome, bytes) else outcome
            self.records[job_index][row] = (
                values.reshape(-1, job.width).copy() if job.ragged else values
            )
        elif job.skip_errors:
            self.failures[job_index][row] = self._create_failure(row, outcome)
        else:
            raise self._create_exception(row, outcome) from None

    def _create_failure(self, row: int, error: Exception) -> Failure:
        cause = str(error).rstrip(".")
        return Failure(cause, f"{self._format_row_label(row)}: {cause}.")

    def _create_exception(self, row: int, error: Exception) -> Exception:
        error_type = TypeError if isinstance(error, TypeError) else ValueError
        return error_type(f"{self._create_failure(row, error).message} {SKIP_ADVICE}")

    def _format_row_label(self, row: int) -> str:
        return format_row_label(self._X, row, self._items[row])
