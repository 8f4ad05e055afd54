"""The server's pool of worker processes, and its bounded request queue."""

import asyncio
import hashlib
import multiprocessing
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ase import Atoms
from fastapi import HTTPException
from joblib import effective_n_jobs
from pebble import ProcessExpired, ProcessPool

from rosa_sklearn.web._worker import Json, ModelFile, Settings, describe_models, start_worker

_MAX_REQUESTS_PER_WORKER = 8
# Seconds that an abandoned job may keep running, since replacing its worker would take longer.
_GRACE_PERIOD = 2.0


@contextmanager
def open_worker_pool(models: Mapping[str, Path], settings: Settings) -> Iterator[WorkerPool]:
    with TemporaryDirectory() as directory:
        # Workers read copies, since the user may replace a file. Passed as an argument, a
        # model would block this process indefinitely if a worker died while starting.
        files, digest = [], hashlib.sha256(repr(settings.coverage).encode())
        for index, (name, path) in enumerate(models.items()):
            content = path.expanduser().read_bytes()
            digest.update(ascii(name).encode() + content)
            (copy_path := Path(directory, f"{index}.model")).write_bytes(content)
            files.append(ModelFile(name, path, copy_path))
        Atoms("Cu", cell=[2.5] * 3, pbc=True).write(sample_path := Path(directory, "sample.cif"))
        pool = WorkerPool(files, settings, sample_path)
        try:
            pool.wait_for_models(digest.hexdigest())
            yield pool
        finally:
            pool.stop_workers()


class WorkerPool:
    """Processes that hold the models. One that dies or is stopped is replaced."""

    def __init__(self, files: list[ModelFile], settings: Settings, sample_path: Path) -> None:
        self.settings, self.worker_count = settings, effective_n_jobs(settings.n_jobs)
        self._worker_arguments = [files, settings, sample_path]
        self._request_count = 0
        self._idle_workers = asyncio.Semaphore(self.worker_count)
        self._start_workers()

    def wait_for_models(self, fingerprint: str) -> None:
        """Set `description`, or raise the reason why a model cannot be opened."""
        self.description: Json = self._pool.schedule(describe_models).result() | {
            "max_atoms": self.settings.max_atoms,
            "max_bytes": self.settings.max_bytes,
            "allow_missing_atoms": self.settings.allow_missing_atoms,
            "jobs": self.worker_count,
            "fingerprint": fingerprint,
        }

    @contextmanager
    def reserve_queue_slot(self) -> Iterator[None]:
        if self._request_count >= _MAX_REQUESTS_PER_WORKER * self.worker_count:
            raise HTTPException(
                503, "The server is busy. Try again in a moment, or restart it with more --jobs."
            )
        self._request_count += 1
        try:
            yield
        finally:
            self._request_count -= 1

    async def run_job(self, function: Callable, *arguments: Any) -> Any:
        """Return a worker's result. Cancelling this call frees the worker."""
        timeout = self.settings.timeout
        # Jobs wait here, where cancelling one is free. In the pool it would cost a worker.
        await self._idle_workers.acquire()
        try:
            if not self._pool.active:  # pebble deactivates a pool in which an idle worker has died
                self.stop_workers()
                self._start_workers()
            job = self._pool.schedule(function, arguments, timeout=timeout)
        except BaseException:
            self._idle_workers.release()
            raise
        future = asyncio.wrap_future(job)
        future.add_done_callback(lambda _: self._idle_workers.release())
        try:
            return await asyncio.shield(future)
        except asyncio.CancelledError:
            _schedule_cancellation(job)
            raise
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        except TimeoutError as error:
            remedy = "Restart the server with a longer --time-limit."
            cause = f"The calculation exceeded the time limit of {timeout:g} s."
            raise HTTPException(504, f"{cause} {remedy}") from error
        except (ProcessExpired, BrokenProcessPool) as error:
            cause = "The worker died, most often for lack of memory."
            raise HTTPException(500, f"{cause} Try a smaller cell, or fewer --jobs.") from error

    def stop_workers(self) -> None:
        self._pool.stop()
        self._pool.join()

    def _start_workers(self) -> None:
        context: Any = multiprocessing.get_context("spawn")
        self._pool = ProcessPool(
            self.worker_count, 0, start_worker, self._worker_arguments, context
        )


def _schedule_cancellation(job: Future) -> None:
    """Cancel `job` after the grace period, which excludes the worker's startup time."""
    if job.running():
        asyncio.get_running_loop().call_later(_GRACE_PERIOD, job.cancel)
    elif not job.done():
        asyncio.get_running_loop().call_later(0.1, _schedule_cancellation, job)
