"""Batches, workers and caches, for any function of a structure."""

from rosa_sklearn.execution._batch import SKIP_ADVICE, Batch
from rosa_sklearn.execution._cache import clear_cache, set_cache_size, share_cache_with_workers
from rosa_sklearn.execution._feature_set import Failure, FeatureSet, merge_failures
from rosa_sklearn.execution._job import Job, Records, compute_structure_key

__all__ = [
    "SKIP_ADVICE",
    "Batch",
    "Failure",
    "FeatureSet",
    "Job",
    "Records",
    "clear_cache",
    "compute_structure_key",
    "merge_failures",
    "set_cache_size",
    "share_cache_with_workers",
]
