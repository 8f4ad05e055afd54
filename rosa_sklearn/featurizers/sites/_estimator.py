"""Descriptors of one atom in a structure."""

from numbers import Integral
from os import PathLike
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import Tags

from rosa_sklearn._sklearn_compat import Interval
from rosa_sklearn.electronic import LATEST_DEFINITION
from rosa_sklearn.execution import Job
from rosa_sklearn.featurizers._base import ROSA_CITATION, Column, StructureFeaturizer
from rosa_sklearn.featurizers.rosa._calculation import Calculation
from rosa_sklearn.featurizers.rosa._estimator import ROSAFeaturizer
from rosa_sklearn.featurizers.sites._cell_average import average_over_cells
from rosa_sklearn.featurizers.sites._graph import build_site_graph
from rosa_sklearn.featurizers.sites._indices import check_pairs, get_site_entries, list_site_entries
from rosa_sklearn.featurizers.sites._rows import SITE_COLUMNS, compute_site_rows
from rosa_sklearn.structures import Geometry

_ZERO_TOLERANCE = 1e-10


class SiteFeaturizer(StructureFeaturizer):
    """One atom's geometry, electronic state, moment, bonds and neighbours.

    `X` is a list of (structure, index) pairs, or a table with those two columns. An index counts
    the sites of the structure as it is given, from 0. Each structure is computed once, with the
    DFT step of `ROSAFeaturizer`, and equivalent atoms get equal rows. A site that several elements
    share gets the mean of their rows, weighted by occupancy.

    Parameters
    ----------
    definition : int, default=2
        The version of the columns' definition, which fixes every setting of the DFT step. Model
        files record it, so a stored model keeps the values that it was trained on.
    n_jobs : int, default=None
        The number of worker processes, as in joblib.
    memory : str or path, default=None
        A directory that caches finished structures between runs.
    on_error : {"raise", "nan"}, default="raise"
        Whether a bad structure or index stops the run or gives a row of NaN.
    verbose : int, default=0
        Above 0, show a progress bar.

    Examples
    --------
    >>> from ase.build import bulk
    >>> oxide = bulk("NiO", "rocksalt", a=4.17)
    >>> featurizer = SiteFeaturizer().set_output(transform="pandas")
    >>> featurizer.transform([(oxide, 0), (oxide, 1)])["state.moment"].round().tolist()
    [2.0, 0.0]
    >>> featurizer.featurize(oxide, 2)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    ValueError: Row 0 (NiO): there is no site 2: the indices run from 0 to 1. ...
    """

    definition_version = f"1, ROSA {ROSAFeaturizer.definition_version}"
    added_parameters: ClassVar[dict[str, Any]] = {"definition": 1}
    _key_salt = "rosa_sklearn.featurizers.sites"
    _citations: ClassVar[list[str]] = [ROSA_CITATION]
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureFeaturizer._parameter_constraints,
        "definition": [Interval(Integral, 1, LATEST_DEFINITION, closed="both")],
    }

    def __init__(
        self,
        *,
        definition: int = LATEST_DEFINITION,
        n_jobs: int | None = None,
        memory: str | PathLike | None = None,
        on_error: str = "raise",
        verbose: int = 0,
    ) -> None:
        super().__init__(n_jobs=n_jobs, memory=memory, on_error=on_error, verbose=verbose)
        self.definition = definition

    def define_columns(self) -> list[Column]:
        return list(SITE_COLUMNS)

    def check_structure(self, geometry: Geometry) -> None:
        Calculation.from_definition(self.definition).check_size(geometry)

    def compute_row(self, geometry: Geometry) -> NDArray[np.float64]:
        """Return a row for every atom; all 0 for an atom that no ordered cell contains."""
        calculation = Calculation.from_definition(self.definition)._replace(keep_states=True)
        ordered = calculation.build_ordered_cells(geometry)
        cell_rows = []
        for cell_index, weight, solution in calculation.iter_solutions(ordered):
            site_graph = build_site_graph(solution, calculation.settings.lowdin_bond_energies)
            cell_rows.append((cell_index, weight, compute_site_rows(site_graph)))
        rows = average_over_cells(ordered.map_atoms(geometry), cell_rows)
        # A value that symmetry makes 0 must be exactly 0, or a scaler would amplify its rounding.
        rows[abs(rows) < _ZERO_TOLERANCE] = 0
        return rows

    def featurize(self, structure: Any, index: int) -> list[float]:  # type: ignore[override]
        """Return the descriptors of one site."""
        return self.featurize_wrapper((structure, index))

    def precheck(self, structure: Any, index: int = 0) -> bool:
        """Return whether the site passes the checks that come before the computation."""
        try:
            get_site_entries(list_site_entries(structure), index)
        except ValueError, TypeError:
            return False
        return super().precheck(structure)

    def _check_input(self, X: Any) -> None:
        check_pairs(X)

    def _create_job(self, skip_errors: bool, progress: bool) -> Job:
        return super()._create_job(skip_errors, progress)._replace(ragged=True)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = False
        return tags
