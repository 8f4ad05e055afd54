"""A union of featurizers that makes one pass over the structures."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from copy import copy
from os import PathLike
from typing import Any, NamedTuple, Self

import numpy as np
from joblib import effective_n_jobs, parallel_config
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.pipeline import FeatureUnion

from rosa_sklearn.featurizers._base import (
    StructureFeaturizer,
    run_featurizers,
    warn_of_batch_failures,
)
from rosa_sklearn.featurizers.bacd._estimator import BACDFeaturizer
from rosa_sklearn.featurizers.radial._estimator import SymmetryFunctionFeaturizer
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.io import list_rows


class UnionMember(NamedTuple):
    featurizer: StructureFeaturizer
    weight: Any  # its entry in `transformer_weights`, or None


class StructureUnion(FeatureUnion):
    """A FeatureUnion whose featurizers run as one batch, unless it has its own `n_jobs`.

    The batch starts from the calling process. Inside ``joblib.parallel_config``, scikit-learn's
    union would send each member, with all of X, to one worker, which has no access to the
    caller's cache and progress bar.
    """

    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Fit each member."""
        with self._use_calling_process():
            return super().fit(X, y, **params)

    def transform(self, X: Any, **params: Any) -> Any:
        """Return the members' columns, concatenated."""
        if not params and (members := get_batchable_members(self)):
            batch = run_featurizers([member.featurizer for member in members], X)
            warn_of_batch_failures(batch, stacklevel=3)
            return concatenate_tables(batch.records, members)
        X = materialize_iterator(X)
        with self._precompute_members(X) as union:
            return FeatureUnion.transform(union, X, **params)

    def fit_transform(self, X: Any, y: Any = None, **params: Any) -> Any:
        """Fit each member, and return their columns, concatenated."""
        X = materialize_iterator(X)
        if not params and get_batchable_members(self):
            return self.fit(X, y).transform(X)
        # Other transformers, such as a target encoder, may do more than fit and then transform.
        with self._precompute_members(X) as union:
            table = FeatureUnion.fit_transform(union, X, y, **params)
        self.__dict__.update(vars(union))
        return table

    @contextmanager
    def _precompute_members(self, X: Any) -> Iterator[Self]:
        """Yield a shallow copy whose batchable members are replaced by their tables for `X`."""
        union = copy(self)
        featurizers = {name: each for name, each in self.transformer_list if _is_batchable(each)}
        if featurizers and self.n_jobs is None:
            batch = run_featurizers(list(featurizers.values()), X)
            warn_of_batch_failures(batch, stacklevel=5)
            tables = dict(zip(featurizers, batch.records, strict=True))
            union.transformer_list = [
                (name, _PrecomputedTable(member, tables[name]) if name in tables else member)
                for name, member in self.transformer_list
            ]
        with self._use_calling_process():
            yield union
        union.transformer_list = [
            (name, member.featurizer if isinstance(member, _PrecomputedTable) else member)
            for name, member in union.transformer_list
        ]

    def _use_calling_process(self) -> AbstractContextManager:
        if self.n_jobs is None and effective_n_jobs(None) > 1:
            return parallel_config(backend="sequential")
        return nullcontext()


class _PrecomputedTable(TransformerMixin, BaseEstimator):
    """A substitute for a featurizer whose output is already computed."""

    def __init__(self, featurizer: StructureFeaturizer, table: np.ndarray) -> None:
        self.featurizer = featurizer
        self.table = table
        self._sklearn_output_config = getattr(featurizer, "_sklearn_output_config", {})

    def fit(self, X: Any, y: Any = None) -> Self:
        return self

    def transform(self, X: Any) -> np.ndarray:
        return self.table

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return self.featurizer.get_feature_names_out()


def get_batchable_members(transformer: Any) -> list[UnionMember]:
    """Return the featurizers whose tables are the transformer's whole output, or else none."""
    if _is_batchable(transformer):
        return [UnionMember(transformer, None)]
    if type(transformer) is not StructureUnion or transformer.n_jobs is not None:
        return []
    weights = transformer.transformer_weights or {}
    members = [
        UnionMember(member, weights.get(name))
        for name, member in transformer.transformer_list
        if member != "drop"
    ]
    return members if all(_is_batchable(member.featurizer) for member in members) else []


def _is_batchable(transformer: Any) -> bool:
    """Return whether a batch gives the same result: a subclass may override these methods."""
    return all(
        getattr(type(transformer), name, None) is getattr(StructureFeaturizer, name)
        for name in ("fit", "transform", "fit_transform")
    )


def concatenate_tables(
    tables: Sequence[np.ndarray], members: Sequence[UnionMember]
) -> NDArray[np.float64]:
    """Concatenate the members' columns, each multiplied by its weight."""
    pairs = zip(tables, members, strict=True)
    return np.hstack([table if weight is None else table * weight for table, (_, weight) in pairs])


def materialize_iterator(X: Any) -> Any:
    """Return a container that can be read more than once."""
    return list_rows(X) if isinstance(X, Iterator) else X


def make_featurizer(
    preset: str = "default",
    *,
    n_jobs: int | None = None,
    memory: str | PathLike | None = None,
    on_error: str = "raise",
    verbose: int = 0,
) -> FeatureUnion:
    """Return the ROSA, BACD and G descriptors as one transformer.

    Parameters
    ----------
    preset : {"default", "paper"}, default="default"
        ``"paper"`` gives the 1,034 published columns.
    n_jobs : int, default=None
        How many structures to compute at once, with joblib's meaning.
    memory : str or path, default=None
        A directory in which rows are cached as they are computed.
    on_error : {"raise", "nan"}, default="raise"
        Whether an invalid structure raises an error, or gives NaN and a warning.
    verbose : int, default=0
        Whether to show progress bars.

    Returns
    -------
    FeatureUnion
        Its members are named ``"rosa"``, ``"bacd"`` and ``"g"``.

    Examples
    --------
    >>> from ase.build import bulk
    >>> make_featurizer("paper").fit_transform([bulk("Si"), bulk("Cu")]).shape
    (2, 1034)
    """
    options = {"n_jobs": n_jobs, "memory": memory, "on_error": on_error, "verbose": verbose}
    return StructureUnion(
        [
            ("rosa", ROSAFeaturizer.from_preset(preset, **options)),
            ("bacd", BACDFeaturizer.from_preset(preset, **options)),
            ("g", SymmetryFunctionFeaturizer.from_preset(preset, **options)),
        ]
    )
