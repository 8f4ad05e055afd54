"""A function of a structure, and the keys that identify its results."""

import hashlib
from collections.abc import Callable, Iterable
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn.structures import Geometry

RECORD_DTYPE = np.dtype("<f8")
_KEY_BYTES = 16

# A record's values, or the reason why there are none.
type Outcome = bytes | np.ndarray | Exception


class Job(NamedTuple):
    """A function of a validated structure, and how to run it.

    Its result, a record, is one row of `width` finite numbers. If `ragged`, it is any number of
    such rows, for example one per atom or per bond.
    """

    name: str  # for messages
    key: str  # a directory name, which must change whenever the records would
    width: int
    compute: Callable[[Geometry], ArrayLike]
    check: Callable[[Geometry], None] | None = None  # raises ValueError, before any job computes
    ragged: bool = False
    memory: str | PathLike | None = None
    n_jobs: int | None = None
    skip_errors: bool = False
    progress: bool = False
    code: str = ""  # the version of `compute`, if it can be edited while workers run
    disorder_key: str = ""  # settings that affect only partially occupied structures
    reads_spins: bool = False
    records: Records | None = None  # take precedence over the caches, and are not stored in them


def compute_structure_key(geometry: Geometry) -> bytes:
    """Return a digest of the structure as given, so that a cache hit needs no validation."""
    key = hashlib.sha256(geometry.to_bytes()).digest()[:_KEY_BYTES]
    # The spins follow the digest, so that a job which ignores them can drop them.
    if geometry.spin_down is not None:
        key += geometry.spin_down.tobytes()
    if geometry.spin_multiplicity is not None:
        key += f"multiplicity {geometry.spin_multiplicity}".encode()
    return key


def compute_record_key(job: Job, geometry: Geometry, structure_key: bytes) -> bytes:
    """Return the cache key of the job's record for the structure."""
    key = structure_key if job.reads_spins else structure_key[:_KEY_BYTES]
    if job.disorder_key and (geometry.occupancies != 1).any():
        key += job.disorder_key.encode()
    return key if len(key) == _KEY_BYTES else hashlib.sha256(key).digest()[:_KEY_BYTES]


class Records:
    """An immutable collection of precomputed outcomes, by job and structure.

    Parameters
    ----------
    entries : iterable of (job, geometry, structure key, outcome)
    """

    __slots__ = ("_outcomes",)

    def __init__(self, entries: Iterable[tuple[Job, Geometry, bytes, Outcome]]) -> None:
        self._outcomes = {
            (job.key, compute_record_key(job, geometry, structure_key)): outcome
            for job, geometry, structure_key, outcome in entries
        }

    def get_outcome(self, job: Job, record_key: bytes) -> Outcome | None:
        return self._outcomes.get((job.key, record_key))

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self
