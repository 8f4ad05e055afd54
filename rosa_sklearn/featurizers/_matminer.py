"""The methods of a matminer featurizer, implemented without importing matminer."""

import warnings
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from rosa_sklearn.io import to_validated_geometry

if TYPE_CHECKING:
    from collections.abc import Callable

    from rosa_sklearn.execution import Batch
    from rosa_sklearn.featurizers.sites._batch import SiteBatch


class MatminerMixin:
    """Makes a featurizer interchangeable with matminer's.

    Subclassing matminer's base class would conflict with `clone` and `n_jobs`.
    """

    _citations: ClassVar[list[str]] = []
    n_jobs: int | None
    on_error: str

    if TYPE_CHECKING:
        fit: Callable[..., Any]
        get_feature_names_out: Callable[..., Any]
        check_structure: Callable[..., None]
        _run_batch: Callable[..., Batch | SiteBatch]

    def featurize(self, structure: Any) -> list[float]:
        """Return the descriptors of one structure."""
        return self.featurize_wrapper((structure,))

    def featurize_wrapper(
        self, x: Any, return_errors: bool = False, ignore_errors: bool = False
    ) -> list:
        """Return the descriptors of the one structure in `x`, for `MultipleFeaturizer`."""
        return self.featurize_many([x], ignore_errors, return_errors and ignore_errors, False)[0]

    def featurize_many(
        self,
        entries: Any,
        ignore_errors: bool = False,
        return_errors: bool = False,
        pbar: bool = True,
    ) -> list[list]:
        """Return a list of descriptors for each structure.

        With `ignore_errors`, an invalid structure gives NaN. With `return_errors` too, each list
        ends in the error's message, or NaN if there was none.
        """
        table, errors = self._featurize_entries(entries, ignore_errors, return_errors, pbar)
        if return_errors:
            return [[*row, error] for row, error in zip(table.tolist(), errors, strict=True)]
        return table.tolist()

    def featurize_dataframe(
        self,
        df: Any,
        col_id: Any,
        ignore_errors: bool = False,
        return_errors: bool = False,
        inplace: bool = False,
        multiindex: bool = False,
        pbar: bool = True,
    ) -> Any:
        """Return `df` with the descriptors of its column `col_id` added; None if `inplace`.

        `df` is a DataFrame of pandas or polars. With `multiindex`, which needs pandas, the columns
        are grouped under "Input Data" and the featurizer's name.
        """
        import pandas as pd

        is_polars = hasattr(df, "hstack")
        if is_polars and multiindex:
            raise ValueError("multiindex=True needs a pandas DataFrame. Pass df.to_pandas().")
        if not is_polars and df.columns.nlevels > (2 if multiindex else 1):
            raise ValueError(
                f"df.columns has {df.columns.nlevels} levels. "
                "It may have at most two, and more than one only with multiindex=True."
            )
        labels = self._generate_column_labels(multiindex, return_errors)
        if duplicates := [label for label in labels if label in df.columns]:
            raise ValueError(f'"{duplicates[0]}" exists in input dataframe')
        table, errors = self._featurize_entries(df[col_id], ignore_errors, return_errors, pbar)
        if is_polars:
            import polars as pl

            columns = list(map(pl.Series, self.feature_labels(), table.T, strict=True))
            if return_errors:
                messages = [error if isinstance(error, str) else None for error in errors]
                columns.append(pl.Series(labels[-1], messages, pl.String))
            joined = df.hstack(columns, in_place=inplace)
            return None if inplace else joined
        features = pd.DataFrame(table, index=df.index)
        if return_errors:
            features["errors"] = pd.Series(errors, dtype=object).to_numpy()
        features.columns = labels
        if multiindex and df.columns.nlevels == 1:
            df = df if inplace else df.copy(deep=False)
            df.columns = pd.MultiIndex.from_product([["Input Data"], df.columns])
        if not inplace:
            return pd.concat([df, features], axis=1)
        with warnings.catch_warnings(action="ignore", category=pd.errors.PerformanceWarning):
            df[list(labels)] = features  # pandas can only add them in place one at a time
        return None

    def fit_featurize_dataframe(
        self, df: Any, col_id: Any, fit_args: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        """Call `fit`, which only validates, and then `featurize_dataframe`."""
        self.fit(df[col_id], *(fit_args or ()))
        return self.featurize_dataframe(df, col_id, *args, **kwargs)

    def precheck(self, structure: Any) -> bool:
        """Return whether the structure passes the validation that precedes the computation."""
        try:
            self.check_structure(to_validated_geometry(structure))
        except ValueError, TypeError:
            return False
        return True

    def feature_labels(self) -> list[str]:
        """Return the column names."""
        return self.get_feature_names_out().tolist()

    def set_n_jobs(self, n_jobs: int) -> None:
        """Set `n_jobs`."""
        self.n_jobs = n_jobs

    def citations(self) -> list[str]:
        """Return the works to cite."""
        return list(self._citations)

    def implementors(self) -> list[str]:
        """Return the authors of the featurizer."""
        return ["rosa-sklearn"]

    def _generate_column_labels(self, multiindex: bool, return_errors: bool) -> Any:
        import pandas as pd

        name = type(self).__name__
        labels = self.feature_labels()
        if return_errors:
            labels.append(f"{name} Exceptions")
        return pd.MultiIndex.from_product([[name], labels]) if multiindex else labels

    def _featurize_entries(
        self, entries: Any, ignore_errors: bool, return_errors: bool, pbar: bool
    ) -> tuple[np.ndarray, list]:
        """Return the descriptors, and each row's error message or NaN."""
        if return_errors and not ignore_errors:
            raise ValueError("return_errors=True needs ignore_errors=True.")
        if hasattr(entries, "__len__") and not len(entries):
            return np.empty((0, len(self.feature_labels()))), []
        batch = self._run_batch(
            entries, skip_errors=ignore_errors, progress=bool(pbar), warn=not return_errors
        )
        [table], [failures] = batch.records, batch.failures
        errors = [failures[row].message if row in failures else np.nan for row in range(len(table))]
        return table, errors
