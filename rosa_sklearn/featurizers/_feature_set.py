"""Featurizing for the models and the commands, which need the failures as data."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
from scipy.sparse import issparse
from sklearn.base import clone
from sklearn.pipeline import Pipeline

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.execution import Batch, Failure, FeatureSet, Job, Records, merge_failures
from rosa_sklearn.featurizers._base import AnyBatch, StructureFeaturizer, warn_of_batch_failures
from rosa_sklearn.featurizers._records import attach_records
from rosa_sklearn.featurizers._union import (
    concatenate_tables,
    get_batchable_members,
    materialize_iterator,
)
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.featurizers.sites._batch import SiteBatch
from rosa_sklearn.featurizers.sites._graph_record import create_graph_job, decode_graph_records
from rosa_sklearn.graphs import GraphDataset


class FeatureBatch:
    """The records of several featurizers for one container of structures, computed in one pass.

    Featurizers with equal settings are computed once.

    Parameters
    ----------
    featurizers : sequence of StructureFeaturizer
    X : container of structures, or of (structure, site index) pairs
    graph_sources : sequence of ROSAFeaturizer
        The featurizers whose DFT steps also give graphs.
    skip_errors : bool
        Whether every error becomes a `Failure`. Otherwise each featurizer follows its `on_error`.
    """

    def __init__(
        self,
        featurizers: Sequence[StructureFeaturizer],
        X: Any,
        *,
        graph_sources: Sequence[ROSAFeaturizer] = (),
        skip_errors: bool,
    ) -> None:
        self._X, self._skip_errors = materialize_iterator(X), skip_errors
        self._jobs: list[Job] = []
        self._indices_by_identity: dict[tuple, int] = {}
        # The graphs come first, so that the featurizers can reuse their DFT steps.
        self._graph_job_indices = {
            id(source): self._add_job(create_graph_job(source, skip_errors))
            for source in graph_sources
        }
        self._job_indices = {
            id(each): self._add_job(each._create_job(skip_errors, bool(each.verbose)))
            for each in featurizers
        }
        has_site_rows = any(self._jobs[index].ragged for index in self._job_indices.values())
        self._batch: AnyBatch = (SiteBatch if has_site_rows else Batch)(self._jobs, self._X)
        self._graphs: dict[int, GraphDataset] = {}

    @property
    def failures(self) -> dict[int, Failure]:
        """The rows for which any featurizer or graph failed."""
        return merge_failures(self._batch.failures)

    @cached_property
    def records(self) -> Records:
        """All records and failures, for `attach_records`."""
        return self._batch.collect_records()

    def get_feature_set(self, transformer: Any, *, graphs: bool = False) -> FeatureSet:
        """Return the output of a fitted transformer whose featurizers are in this batch."""
        members = get_batchable_members(transformer)
        if not members:
            failures = self._find_input_failures(transformer)
            return self._create_feature_set(self._transform_rows(transformer, failures), failures)

        job_indices = [self._job_indices[id(member.featurizer)] for member in members]
        table = concatenate_tables([self._batch.records[index] for index in job_indices], members)
        graph_dataset = None
        if graphs:
            graph_job_index = self._graph_job_indices[id(find_graph_source(transformer))]
            job_indices.insert(0, graph_job_index)
            graph_dataset = self._get_graphs(graph_job_index)
        failures = {}
        if self._skip_errors:
            failures = merge_failures(self._batch.failures[index] for index in job_indices)
            table[list(failures)] = np.nan
        else:
            warn_of_batch_failures(self._batch, stacklevel=3)
        return self._create_feature_set(table, failures)._replace(graphs=graph_dataset)

    def fit_transformer(self, transformer: Any, y: Any) -> Any:
        """Return a clone of `transformer`, fitted on the rows that did not fail."""
        if get_batchable_members(transformer):  # stateless, so the failed rows do not matter
            return clone(transformer).fit(self._X, y)
        failures = self._find_input_failures(transformer)
        _check_some_rows_remain(failures, len(self._batch.geometries))
        X, y = _drop_rows(self._X, failures), None if y is None else _drop_rows(y, failures)
        return attach_records(attach_records(clone(transformer), self.records).fit(X, y), None)

    def _add_job(self, job: Job) -> int:
        """Return the index of an equivalent job, appending `job` if there is none."""
        index = self._indices_by_identity.setdefault(_get_job_identity(job), len(self._jobs))
        if index == len(self._jobs):
            self._jobs.append(job)
        return index

    def _get_graphs(self, job_index: int) -> GraphDataset:
        if job_index not in self._graphs:
            self._graphs[job_index] = decode_graph_records(self._batch.records[job_index])
        return self._graphs[job_index]

    def _find_input_failures(self, transformer: Any) -> dict[int, Failure]:
        """Exclude featurizers with ``on_error="nan"``, whose columns a later step may impute."""
        identities = {
            _get_job_identity(featurizer._create_job(self._skip_errors, False))
            for featurizer in _find_input_featurizers(transformer)
            if featurizer.on_error != "nan"
        }
        pairs = zip(self._indices_by_identity, self._batch.failures, strict=True)
        return merge_failures(failures for identity, failures in pairs if identity in identities)

    def _transform_rows(self, transformer: Any, failures: dict[int, Failure]) -> np.ndarray:
        """Apply an arbitrary transformer to the rows that did not fail; the others get NaN."""
        row_count = len(self._batch.geometries)
        if len(failures) == row_count:
            return np.full((row_count, _count_output_columns(transformer)), np.nan)
        output = attach_records(transformer, self.records).transform(_drop_rows(self._X, failures))
        output = np.asarray(output.toarray() if issparse(output) else output, np.float64)
        table = np.full((row_count, *output.shape[1:]), np.nan)
        table[np.delete(np.arange(row_count), list(failures))] = output
        return table

    def _create_feature_set(self, table: np.ndarray, failures: dict[int, Failure]) -> FeatureSet:
        batch = self._batch
        numbers = batch.site_numbers if isinstance(batch, SiteBatch) else np.zeros(len(table), int)
        return FeatureSet(table, failures, batch.geometries, numbers)


def featurize_structures(
    transformer: Any, X: Any, *, skip_errors: bool, graphs: bool = False
) -> FeatureSet:
    """Return a fitted transformer's output for a container of structures, in one pass.

    With `skip_errors`, a structure that a featurizer rejects becomes a `Failure` and a row of NaN,
    with no warning. Without, it raises the featurizer's error.

    A featurizer with ``on_error="nan"`` never raises: it gives NaN in its own columns, and warns.
    That counts as a failure only with `skip_errors`, and only if `transformer` is that featurizer
    or a union from `make_featurizer`. Any other transformer may go on to impute those columns.

    With `graphs`, the same pass gives each structure's graph. That needs a `find_graph_source`.
    """
    batch = _run_transformer_batch(transformer, X, skip_errors, graphs)
    return batch.get_feature_set(transformer, graphs=graphs)


def fit_featurize_structures(
    transformer: Any, X: Any, y: Any, *, skip_errors: bool, graphs: bool = False
) -> tuple[Any, FeatureSet]:
    """Return a fitted clone of `transformer`, and `featurize_structures`' result for it.

    The clone is fitted on the rows that do not fail. No row is computed twice.
    """
    batch = _run_transformer_batch(transformer, X, skip_errors, graphs)
    fitted = batch.fit_transformer(transformer, y)
    is_stateless = bool(get_batchable_members(transformer))  # the batch knows these by identity
    features = batch.get_feature_set(transformer if is_stateless else fitted, graphs=graphs)
    _check_some_rows_remain(features.failures, len(features.table))
    return fitted, features


def featurize_batch(
    estimators: Any, X: Any, *, graph_sources: Sequence[ROSAFeaturizer] = ()
) -> FeatureBatch:
    """Run every featurizer nested in `estimators` as one batch, with errors as failures."""
    featurizers = find_nested_instances(estimators, StructureFeaturizer)
    return FeatureBatch(featurizers, X, graph_sources=graph_sources, skip_errors=True)


def find_graph_source(transformer: Any) -> ROSAFeaturizer | None:
    """Return the member whose DFT steps can also give the graphs, if there is one."""
    for member, _ in get_batchable_members(transformer):
        if type(member) is ROSAFeaturizer and member.engine == "native" and member.populations:
            return member
    return None


def compute_graph_records(source: ROSAFeaturizer, X: Any) -> list[np.ndarray]:
    """Return each structure's graph as the flat record that the caches store."""
    jobs = [create_graph_job(source, False), source._create_job(False, bool(source.verbose))]
    return [record.ravel() for record in Batch(jobs, X).records[0]]


def _run_transformer_batch(
    transformer: Any, X: Any, skip_errors: bool, graphs: bool
) -> FeatureBatch:
    members = get_batchable_members(transformer)
    featurizers = [member.featurizer for member in members] or _find_input_featurizers(transformer)
    source = find_graph_source(transformer) if graphs else None
    sources = [] if source is None else [source]
    return FeatureBatch(featurizers, X, graph_sources=sources, skip_errors=skip_errors)


def _find_input_featurizers(transformer: Any) -> list[StructureFeaturizer]:
    """Exclude the featurizers after a pipeline's first step, which may change the structures."""
    later_steps = [pipeline.steps[1:] for pipeline in find_nested_instances(transformer, Pipeline)]
    excluded = find_nested_instances(later_steps, StructureFeaturizer)
    featurizers = find_nested_instances(transformer, StructureFeaturizer)
    return [featurizer for featurizer in featurizers if featurizer not in excluded]


def _get_job_identity(job: Job) -> tuple:
    return job.key, job.disorder_key, job.skip_errors


def _check_some_rows_remain(failures: dict[int, Failure], row_count: int) -> None:
    if len(failures) == row_count:
        raise ValueError(f"No structure can be featurized. {failures[0].message}")


def _drop_rows(container: Any, rows: Iterable[int]) -> Any:
    if not (dropped := set(rows)):
        return container
    if hasattr(container, "shape"):
        kept = [row for row in range(container.shape[0]) if row not in dropped]
        return getattr(container, "iloc", container)[kept]
    return [item for row, item in enumerate(container) if row not in dropped]


def _count_output_columns(transformer: Any) -> int:
    try:
        return len(transformer.get_feature_names_out())
    except AttributeError:
        return 1
