"""The caches of records: in memory, in the user's directory, and in the scratch directory."""

import multiprocessing
import shutil
import warnings
from collections import OrderedDict
from contextlib import suppress
from functools import cache
from multiprocessing.reduction import ForkingPickler
from numbers import Real
from pathlib import Path
from typing import Any

from joblib.externals.loky.backend import reduction

from rosa_sklearn._processes import create_fork_safe_lock
from rosa_sklearn.execution._disk_cache import CacheNamespace, open_record_store
from rosa_sklearn.execution._job import RECORD_DTYPE, Job
from rosa_sklearn.execution._scratch import (
    create_scratch_directory,
    find_scratch_directory,
    get_scratch_path,
)

_ENTRY_OVERHEAD = 300  # bytes of Python objects around each record
_SIZE_CHECK_INTERVAL = 1000  # records written between measurements of the scratch directory


class _LRUCache:
    """The most recently used records of this process, up to `max_bytes`."""

    def __init__(self) -> None:
        self.max_bytes: float = 10**9
        self._records: OrderedDict[tuple[CacheNamespace, bytes], bytes] = OrderedDict()
        self._byte_count = 0
        self._unshared_namespaces: set[CacheNamespace] = set()
        self._lock = create_fork_safe_lock()

    def get(self, namespace: CacheNamespace, key: bytes) -> bytes | None:
        with self._lock:
            if (record := self._records.get((namespace, key))) is not None:
                self._records.move_to_end((namespace, key))
            return record

    def put(self, namespace: CacheNamespace, key: bytes, record: bytes) -> None:
        with self._lock:
            if (namespace, key) not in self._records:
                self._records[namespace, key] = record
                self._byte_count += len(record) + _ENTRY_OVERHEAD
                self._unshared_namespaces.add(namespace)
        self.evict_records(self.max_bytes)

    def evict_records(self, max_bytes: float) -> None:
        """Drop the least recently used records until at most `max_bytes` remain."""
        with self._lock:
            while self._byte_count > max_bytes:
                self._byte_count -= len(self._records.popitem(last=False)[1]) + _ENTRY_OVERHEAD

    def take_unshared_records(self) -> list[tuple[CacheNamespace, bytes, bytes]]:
        """Return the records of each namespace that has gained any since the last call."""
        with self._lock:
            namespaces, self._unshared_namespaces = self._unshared_namespaces, set()
            if not namespaces:
                return []
            return [
                (namespace, key, record)
                for (namespace, key), record in self._records.items()
                if namespace in namespaces
            ]


_memory_cache = _LRUCache()
_unwritable_directories: set[Path] = set()


class ProcessCache:
    """The default cache: this process's memory, then the scratch directory if there is one."""

    def __init__(self, namespace: CacheNamespace) -> None:
        self._namespace = namespace
        directory = find_scratch_directory()
        self._scratch_store = open_record_store(directory, namespace) if directory else None
        self.is_shared = directory is not None
        self._shared_count = 0
        self._is_scratch_full = False

    def get(self, key: bytes) -> bytes | None:
        record = _memory_cache.get(self._namespace, key)
        if record is None and self._scratch_store:
            return self._scratch_store.get(key)
        return record

    def put(self, key: bytes, record: bytes) -> None:
        _memory_cache.put(self._namespace, key, record)
        self.share_record(key, record)

    def share_record(self, key: bytes, record: bytes) -> None:
        """Write the record to the scratch directory, which `set_cache_size` also limits."""
        store = self._scratch_store
        if not store or self._is_scratch_full or store.get(key) is not None:
            return
        with suppress(OSError):  # a full temporary disk only disables the sharing
            if self._shared_count % _SIZE_CHECK_INTERVAL == 0:
                byte_count = sum(file.stat().st_size for file in get_scratch_path().rglob("*.rows"))
                self._is_scratch_full = byte_count >= _memory_cache.max_bytes
            if not self._is_scratch_full:
                store.put(key, record)
                self._shared_count += 1


class DirectoryCache:
    """The cache of ``memory=directory``. Records that cannot be written go to a `ProcessCache`."""

    is_shared = True

    def __init__(self, directory: Path, namespace: CacheNamespace) -> None:
        self._directory, self._store = directory, open_record_store(directory, namespace)
        self._process_cache = ProcessCache(namespace)

    def get(self, key: bytes) -> bytes | None:
        record = self._store.get(key)
        if record is None and (record := self._process_cache.get(key)) is not None:
            self.put(key, record)
        return record

    def put(self, key: bytes, record: bytes) -> None:
        try:
            self._store.put(key, record)
        except OSError as error:
            self._process_cache.put(key, record)
            if self._directory not in _unwritable_directories:
                _unwritable_directories.add(self._directory)
                warnings.warn(
                    f"Cannot write to the cache directory {self._directory}: {error.strerror}. "
                    "New rows are kept in memory only, and are lost when this process exits.",
                    stacklevel=2,
                )


def open_cache(job: Job) -> ProcessCache | DirectoryCache:
    namespace = CacheNamespace(job.key, None if job.ragged else job.width * RECORD_DTYPE.itemsize)
    if job.memory is None:
        return ProcessCache(namespace)
    return DirectoryCache(Path(job.memory).expanduser().resolve(), namespace)


def clear_cache() -> None:
    """Discard the rows in this process's memory, and those that it shares with its workers.

    Directories given as ``memory`` are not changed.
    """
    _memory_cache.evict_records(0)
    if directory := find_scratch_directory():
        for subdirectory in directory.iterdir():
            shutil.rmtree(subdirectory, ignore_errors=True)


def set_cache_size(max_bytes: float) -> float:
    """Limit the memory that this process uses for cached rows, and return the previous limit.

    Parameters
    ----------
    max_bytes : float
        Initially 1e9. The least recently used rows are evicted first, and 0 disables the cache.

    Examples
    --------
    >>> previous_size = set_cache_size(4e9)
    >>> set_cache_size(previous_size)
    4000000000.0
    """
    if not isinstance(max_bytes, Real) or not max_bytes >= 0:
        raise ValueError(f"max_bytes must be a number of bytes, 0 or more; got {max_bytes!r}.")
    previous_size, _memory_cache.max_bytes = _memory_cache.max_bytes, max_bytes
    _memory_cache.evict_records(max_bytes)
    return previous_size


def share_cache_with_workers(sent_type: type) -> None:
    """Share this process's records with its workers whenever one is sent a `sent_type` instance.

    Otherwise each worker of ``GridSearchCV(n_jobs=16)`` would compute every structure itself.
    Only the queues between processes use these two registries; `pickle` and `copy` do not.
    """
    reduction.register(sent_type, _reduce_for_worker)
    ForkingPickler.register(sent_type, _reduce_for_worker)


def _reduce_for_worker(instance: Any) -> Any:
    if _memory_cache.max_bytes and multiprocessing.active_children():
        create_scratch_directory()
        get_cache = cache(ProcessCache)
        for namespace, key, record in _memory_cache.take_unshared_records():
            get_cache(namespace).share_record(key, record)
    return instance.__reduce_ex__(4)
