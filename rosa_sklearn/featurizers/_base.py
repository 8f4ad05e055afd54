"""The base class of the featurizers, and running several of them as one batch."""

import warnings
from collections.abc import Mapping, Sequence
from numbers import Integral
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from rosa_sklearn._sklearn_compat import Interval, StrOptions
from rosa_sklearn.execution import (
    Batch,
    Failure,
    Job,
    Records,
    merge_failures,
    share_cache_with_workers,
)
from rosa_sklearn.featurizers._definition import get_validated_definition
from rosa_sklearn.featurizers._matminer import MatminerMixin
from rosa_sklearn.featurizers.sites._batch import SiteBatch
from rosa_sklearn.io import check_container
from rosa_sklearn.structures import Geometry

if TYPE_CHECKING:
    import pandas as pd

ROSA_CITATION = (
    "@article{tawfik2022rosa, author={Tawfik, Sherif Abdulkader and Russo, Salvy P.}, "
    "title={Naturally-meaningful and efficient descriptors: machine learning of material "
    "properties based on robust one-shot ab initio descriptors}, "
    "journal={Journal of Cheminformatics}, year={2022}, doi={10.1186/s13321-022-00658-9}}"
)
_MAX_REPORTED_ROWS = 10

type AnyBatch = Batch | SiteBatch


class Column(NamedTuple):
    """One descriptor: its group, its label, its unit ("" for none) and its meaning."""

    group: str
    label: str
    unit: str
    meaning: str

    @property
    def name(self) -> str:
        """The column's name in tables, ``group.label``."""
        return f"{self.group}.{self.label}"


def get_column_group(name: str) -> str:
    """Return a column's name up to the first dot, without the prefix that a union adds."""
    return name.partition(".")[0].rpartition("__")[2]


class StructureFeaturizer(MatminerMixin, TransformerMixin, BaseEstimator):
    """Base class of the featurizers: one structure in, one row of floats out.

    A subclass provides `define_columns` and `compute_row`. It inherits all input types, the caches,
    the workers, the error messages and matminer's methods. A row must depend only on the structure
    and the constructor's parameters: it is computed by a new instance of the featurizer, possibly
    in another process.

    Parameters
    ----------
    n_jobs : int, default=None
        The number of worker processes, as in joblib.
    memory : str or path, default=None
        A directory that caches computed rows between runs.
    on_error : {"raise", "nan"}, default="raise"
        Whether a structure that cannot be featurized raises an error or gives a row of NaN.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    definition_version : str
        Part of the cache key and of model files. Change it when the values change.
    added_parameters : dict
        Each parameter that was added after rows or models had been stored, with the value that
        gives the earlier behaviour. At that value it is omitted from the cache key, and a model
        file that lacks the parameter gets that value.

    Examples
    --------
    >>> from ase.build import bulk
    >>> class MeanNumber(StructureFeaturizer):
    ...     def define_columns(self):
    ...         return [Column("A", "mean_Z", "", "Mean atomic number")]
    ...
    ...     def compute_row(self, geometry):
    ...         return [np.average(geometry.numbers, weights=geometry.occupancies)]
    >>> MeanNumber().transform([bulk("NaCl", "rocksalt", a=5.64)])
    array([[14.]])
    """

    definition_version = "1"
    added_parameters: ClassVar[dict[str, Any]] = {}
    _key_salt: ClassVar[str] = ""  # a constant that enters the cache keys of a built-in family
    # Added parameters that matter only with partial occupancy, so ordered rows keep their keys.
    _disorder_parameters: ClassVar[tuple[str, ...]] = ()
    _presets: ClassVar[dict[str, dict]] = {"default": {}}
    _parameter_constraints: ClassVar[dict[str, list]] = {
        "n_jobs": [
            Interval(Integral, 1, None, closed="left"),
            Interval(Integral, None, -1, closed="right"),
            None,
        ],
        "memory": [str, PathLike, None],
        "on_error": [StrOptions({"raise", "nan"})],
        "verbose": ["verbose"],
    }

    _records: Records | None = None  # set only on the copies that `attach_records` returns

    # Defaults for a subclass whose constructor does not take these parameters.
    n_jobs: int | None = None
    memory: str | PathLike | None = None
    on_error: str = "raise"
    verbose: int = 0

    def __init__(
        self,
        *,
        n_jobs: int | None = None,
        memory: str | PathLike | None = None,
        on_error: str = "raise",
        verbose: int = 0,
    ) -> None:
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        share_cache_with_workers(cls)

    def define_columns(self) -> list[Column]:
        """Return the columns, in order. A subclass must provide this."""
        raise NotImplementedError(f"{type(self).__name__} must provide define_columns.")

    def compute_row(self, geometry: Geometry) -> ArrayLike:
        """Return a finite number for each column. A subclass must provide this.

        The structure has passed the general input validation, and its `pbc` is false along the
        directions that contain vacuum. An exception fails this structure only.
        """
        raise NotImplementedError(f"{type(self).__name__} must provide compute_row.")

    def check_structure(self, geometry: Geometry) -> None:
        """Raise ValueError for a structure that cannot be featurized. By default, none.

        It is called on every structure before any is computed, so it should be fast.
        """

    def external_versions(self) -> dict[str, Any]:
        """Return what else the rows depend on, such as a program's version or a file's digest.

        It becomes part of the cache key. By default there is nothing.
        """
        return {}

    @classmethod
    def from_preset(cls, name: str, **overrides: Any) -> Self:
        """Return the featurizer with a named set of constructor arguments.

        Parameters
        ----------
        name : {"default", "paper"}
            ``"paper"`` gives the published columns.
        **overrides
            Constructor arguments, which take precedence over the preset's.
        """
        if name not in cls._presets:
            raise ValueError(f"Unknown preset {name!r}. Choose from {sorted(cls._presets)}.")
        return cls(**{**cls._presets[name], **overrides})

    def fit(self, X: Any, y: Any = None) -> Self:
        """Validate the parameters. The featurizer is stateless, so `transform` needs no `fit`."""
        self._validate_params()
        self._check_input(X)
        return self

    def transform(self, X: Any) -> NDArray[np.float64]:
        """Return the descriptors of each structure.

        Parameters
        ----------
        X : list, tuple, generator, Series, object array or one-column DataFrame
            Each entry is a pymatgen Structure or Molecule, ASE Atoms, the dict of one of these,
            or the path of a file with one structure. `SiteFeaturizer` takes pairs of these and
            an index, or a table with those two columns.

        Returns
        -------
        ndarray of shape (n_structures, n_columns)
            Finite, except for the rows that fail with ``on_error="nan"``.
        """
        return self._run_batch(X, skip_errors=False, progress=bool(self.verbose)).records[0]

    def get_feature_names_out(self, input_features: Any = None) -> NDArray[np.object_]:
        """Return the column names, each of the form ``group.label``."""
        self._validate_params()
        return np.array([column.name for column in self.define_columns()], dtype=object)

    def describe_columns(self) -> pd.DataFrame:
        """Return a table of each column's name, group, unit and meaning."""
        import pandas as pd

        self._validate_params()
        rows = [(each.name, each.group, each.unit, each.meaning) for each in self.define_columns()]
        return pd.DataFrame(rows, columns=["name", "group", "unit", "meaning"])

    def _check_input(self, X: Any) -> None:
        check_container(X)

    def _create_job(self, skip_errors: bool, progress: bool) -> Job:
        definition = get_validated_definition(self)
        return Job(
            type(self).__name__,
            definition.key,
            definition.width,
            definition.compute_row,
            definition.check_structure,
            memory=self.memory,
            n_jobs=self.n_jobs,
            skip_errors=skip_errors or self.on_error == "nan",
            progress=progress,
            code=definition.code,
            disorder_key=" ".join(
                repr(float(getattr(self, name)))
                for name in self._disorder_parameters
                if getattr(self, name) != self.added_parameters[name]
            ),
            records=self._records,
        )

    def _run_batch(
        self, X: Any, *, skip_errors: bool, progress: bool, warn: bool = True
    ) -> AnyBatch:
        batch = _run_jobs([self._create_job(skip_errors, progress)], X)
        if warn:
            warn_of_batch_failures(batch, stacklevel=4)
        return batch

    def __sklearn_clone__(self) -> Self:
        cloned = super().__sklearn_clone__()
        if self._records is not None:  # pipelines and column transformers fit clones
            cloned._records = self._records
        return cloned

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags


def run_featurizers(featurizers: Sequence[StructureFeaturizer], X: Any) -> AnyBatch:
    """Run the featurizers as one batch, in which each follows its own `on_error`."""
    return _run_jobs([each._create_job(False, bool(each.verbose)) for each in featurizers], X)


def _run_jobs(jobs: list[Job], X: Any) -> AnyBatch:
    return SiteBatch(jobs, X) if any(job.ragged for job in jobs) else Batch(jobs, X)


def warn_of_failures(
    name: str, failures: Mapping[int, Failure], count: int, stacklevel: int = 2
) -> None:
    """Issue one warning that `name` returned NaN for the `failures` among `count` structures.

    `stacklevel` counts from the caller, as if that called `warnings.warn` itself.
    """
    if failures:
        lines = [failures[row].message for row in sorted(failures)[:_MAX_REPORTED_ROWS]]
        if len(failures) > _MAX_REPORTED_ROWS:
            lines.append(f"... and {len(failures) - _MAX_REPORTED_ROWS} more.")
        summary = f"{name} gave NaN for {len(failures)} of {count} structures:"
        warnings.warn("\n".join([summary, *lines]), stacklevel=stacklevel + 1)


def warn_of_batch_failures(batch: AnyBatch, stacklevel: int) -> None:
    pairs = zip(batch.jobs, batch.failures, strict=True)
    if names := dict.fromkeys(job.name for job, failures in pairs if failures):
        failures = merge_failures(batch.failures)
        warn_of_failures(", ".join(names), failures, len(batch.geometries), stacklevel + 1)
