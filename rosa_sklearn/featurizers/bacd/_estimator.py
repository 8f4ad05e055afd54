"""Basic atomic and crystal descriptors: the BACD family."""

from numbers import Integral, Real
from os import PathLike
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._sklearn_compat import Interval, StrOptions
from rosa_sklearn.electronic import LATEST_DEFINITION, SETTINGS
from rosa_sklearn.featurizers._base import ROSA_CITATION, Column, StructureFeaturizer
from rosa_sklearn.featurizers.bacd._extended import EXTENDED_COLUMNS, compute_extended_row
from rosa_sklearn.featurizers.bacd._published import PUBLISHED_COLUMNS, compute_published_row
from rosa_sklearn.structures import Geometry


class BACDFeaturizer(StructureFeaturizer):
    """Statistics of a structure's elements, bonds, packing and symmetry.

    The default columns do not depend on how the cell was written. ``from_preset("paper")`` gives
    the 325 published ones.

    Parameters
    ----------
    columns : {"extended", "published"}, default="extended"
        Which set of descriptors to compute.
    symprec : float, default=0.01
        The tolerance of the space-group search, in Å.
    trace_occupancy : float, default=0.05
        In the extended columns, an occupancy this near to 0 or 1 is smoothly rounded, so that a
        trace of a dopant preserves the pure crystal's extrema and symmetry. 0 disables that.
    definition : int, default=the latest
        The version of the columns' definitions, as in `ROSAFeaturizer`.
    n_jobs : int, default=None
        The number of worker processes, as in joblib.
    memory : str or path, default=None
        A directory that caches rows between runs.
    on_error : {"raise", "nan"}, default="raise"
        Whether a structure that cannot be featurized stops the run or gives a row of NaN.
    verbose : int, default=0
        Above 0, show a progress bar.

    Examples
    --------
    >>> from ase.build import bulk
    >>> featurizer = BACDFeaturizer().set_output(transform="pandas")
    >>> table = featurizer.fit_transform([bulk("Si"), bulk("Cu")])
    >>> table[["SG.number", "Geo.coordination_mean", "Geo.nearest_distance_min"]].round(2)
       SG.number  Geo.coordination_mean  Geo.nearest_distance_min
    0      227.0                    4.0                      2.35
    1      225.0                   12.0                      2.55
    """

    _presets: ClassVar[dict[str, dict]] = {
        "default": {},
        "paper": {"columns": "published", "definition": 1},
    }
    definition_version = "1"
    _key_salt = "rosa_sklearn.featurizers._bacd"
    added_parameters: ClassVar[dict[str, Any]] = {"trace_occupancy": 0.0, "definition": 1}
    _disorder_parameters = ("trace_occupancy",)
    _citations: ClassVar[list[str]] = [ROSA_CITATION]
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureFeaturizer._parameter_constraints,
        "columns": [StrOptions({"extended", "published"})],
        "symprec": [Interval(Real, 0, 0.5, closed="right")],
        "trace_occupancy": [Interval(Real, 0, 0.25, closed="both")],
        "definition": [Interval(Integral, 1, LATEST_DEFINITION, closed="both")],
    }

    def __init__(
        self,
        *,
        columns: Literal["extended", "published"] = "extended",
        symprec: float = 0.01,
        trace_occupancy: float = 0.05,
        definition: int = LATEST_DEFINITION,
        n_jobs: int | None = None,
        memory: str | PathLike[str] | None = None,
        on_error: Literal["raise", "nan"] = "raise",
        verbose: int = 0,
    ) -> None:
        self.columns = columns
        self.symprec = symprec
        self.trace_occupancy = trace_occupancy
        self.definition = definition
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def define_columns(self) -> list[Column]:
        return list(PUBLISHED_COLUMNS if self.columns == "published" else EXTENDED_COLUMNS)

    def compute_row(self, geometry: Geometry) -> NDArray[np.float64]:
        tolerance = SETTINGS[self.definition].translation_tolerance
        if self.columns == "published":
            return compute_published_row(geometry, self.symprec, tolerance)
        return compute_extended_row(geometry, self.symprec, self.trace_occupancy, tolerance)
