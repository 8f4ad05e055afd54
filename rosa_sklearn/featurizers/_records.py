"""Passing precomputed records to featurizers that sit inside arbitrary estimators."""

from collections.abc import Iterable, Sequence
from copy import copy
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn._nesting import replace_nested_instances
from rosa_sklearn.execution import Job, Records, compute_structure_key
from rosa_sklearn.featurizers._base import StructureFeaturizer
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.featurizers.sites._graph_record import create_graph_job
from rosa_sklearn.io import extract_geometry, list_rows


def attach_records[T](estimator: T, records: Records | None) -> T:
    """Return a shallow copy of `estimator` whose featurizers look rows up in `records` first.

    A record applies to every featurizer of the same class and settings, and to structures with
    exactly the same contents. The copy keeps the records when it is cloned or sent to a worker.
    ``records=None`` detaches them again. Since the copy shares its other components with
    `estimator`, attach records to a clone before fitting.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from rosa_sklearn import SymmetryFunctionFeaturizer
    >>> featurizer = SymmetryFunctionFeaturizer(centres=[2.55], bond_ratios=[])
    >>> records = build_records([bulk("Cu")], [(featurizer, [[7.0]])])
    >>> attach_records(featurizer, records).transform([bulk("Cu")])
    array([[7.]])
    """

    def copy_with_records(featurizer: StructureFeaturizer) -> StructureFeaturizer:
        featurizer = copy(featurizer)
        featurizer._records = records
        if records is None:
            del featurizer._records  # model files and pickles store every instance attribute
        return featurizer

    return replace_nested_instances(estimator, StructureFeaturizer, copy_with_records)


def build_records(
    structures: Sequence[Any],
    tables: Iterable[tuple[StructureFeaturizer, ArrayLike]],
    graphs: Iterable[tuple[ROSAFeaturizer, Sequence[ArrayLike]]] = (),
) -> Records:
    """Return stored descriptors and graphs in the form that `attach_records` takes.

    Parameters
    ----------
    structures : sequence
    tables : iterable of (featurizer, array of shape (n_structures, n_columns))
        For a `SiteFeaturizer`, a structure's row applies to each of its atoms.
    graphs : iterable of (featurizer, result of `compute_graph_records`)
    """
    geometries = [extract_geometry(item) for item in list_rows(structures)]
    records_by_job: list[tuple[Job, Any]] = []
    for featurizer, table in tables:
        job, rows = featurizer._create_job(False, False), np.asarray(table, np.float64)
        if rows.shape != (expected_shape := (len(geometries), job.width)):
            raise ValueError(f"{job.name} needs rows of shape {expected_shape}; got {rows.shape}")
        if job.ragged:
            pairs = zip(geometries, rows, strict=True)
            records_by_job.append((job, [[row] * len(each.numbers) for each, row in pairs]))
        else:
            records_by_job.append((job, rows))
    records_by_job += [(create_graph_job(source, False), records) for source, records in graphs]
    return Records(
        (job, geometry, compute_structure_key(geometry), np.asarray(record, np.float64))
        for job, records in records_by_job
        for geometry, record in zip(geometries, records, strict=True)
    )
