"""Process and thread control: one thread per computation, and workers that exit with the parent."""

import multiprocessing
import os
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import Any

from threadpoolctl import ThreadpoolController

_PARENT_POLL_SECONDS = 0.2


def create_fork_safe_lock() -> threading.Lock:
    """Return a lock that a child never inherits locked: matminer forks while its threads run."""
    lock = threading.Lock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


_lock = create_fork_safe_lock()
_active_limits: set[ExitStack] = set()
_blas_limits: dict[ThreadpoolController, Any] = {}


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Threads slow small matrix operations, and make the summation order machine-dependent.

    The OpenMP limit is per thread. The BLAS limit is per process, so only the last thread to exit
    restores it.
    """
    blas, openmp = _find_thread_pools(len(sys.modules))
    thread_limit = ExitStack()
    try:
        with _lock:
            _active_limits.add(thread_limit)
            thread_limit.enter_context(openmp.limit(limits=1))
            _blas_limits.setdefault(blas, blas.limit(limits=1))
        yield
    finally:
        # Both under the lock: threadpoolctl lets one thread at a time set the BLAS limit, and
        # releases that ownership only when the thread exits its own limit.
        with _lock, thread_limit:
            _active_limits.discard(thread_limit)
            while _blas_limits and not _active_limits:
                _blas_limits.popitem()[1].restore_original_limits()


@lru_cache(maxsize=1)
def _find_thread_pools(module_count: int) -> tuple[ThreadpoolController, ThreadpoolController]:
    """Scan the loaded libraries, which is slow, only when an import may have added one."""
    pools = ThreadpoolController()
    return pools.select(user_api="blas"), pools.select(user_api="openmp")


def exit_with_parent() -> None:
    """Make this worker process exit as soon as its parent does, even if the parent was killed.

    Pass it to a pool as its ``initializer``, which joblib's `Parallel` also takes. joblib restarts
    its workers whenever the initializer changes, so pass this function itself, not a wrapper.
    """
    if (parent := multiprocessing.parent_process()) is not None:
        threading.Thread(target=_exit_after_parent, args=[parent], daemon=True).start()


def _exit_after_parent(parent: Any) -> None:
    if parent.sentinel is not None:
        parent.join()
    else:  # joblib's workers on POSIX, where an orphan is reparented
        while os.getppid() == parent.pid:
            time.sleep(_PARENT_POLL_SECONDS)
    os._exit(1)
