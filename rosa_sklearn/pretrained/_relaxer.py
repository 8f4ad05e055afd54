"""`StructureRelaxer`: a scikit-learn transformer from structures to relaxed structures."""

import hashlib
import inspect
import warnings
from collections.abc import Iterator
from contextlib import suppress
from copy import deepcopy
from functools import lru_cache
from numbers import Integral, Real
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import joblib
import numpy as np
from ase.data import chemical_symbols
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags

from rosa_sklearn._sklearn_compat import Interval
from rosa_sklearn.execution import Batch, Failure, Job, share_cache_with_workers
from rosa_sklearn.featurizers import StructureFeaturizer
from rosa_sklearn.io import check_container, format_row_label, list_rows
from rosa_sklearn.pretrained._relaxation import (
    CalculatorRelaxation,
    NetworkRelaxation,
    Relaxation,
    Status,
    find_unsupported_elements,
    is_calculator_instance,
)
from rosa_sklearn.pretrained._relaxation_graph import compute_atomic_spacing
from rosa_sklearn.pretrained._relaxation_network import read_shipped_weights
from rosa_sklearn.pretrained._structure_types import apply_relaxation
from rosa_sklearn.structures import GEOMETRY_VERSION, Geometry

if TYPE_CHECKING:
    import pandas as pd

_RECORD_VERSION = 1  # part of the cache key; increment it when `_relaxation.py` gives other records
_NETWORK_MAX_STEPS, _CALCULATOR_MAX_STEPS = 40, 1000
_MAX_REPORTED_ROWS = 10
_REASONS = {
    Status.NOT_A_CRYSTAL: "a molecule, wire or sheet is not relaxed",
    Status.CHARGED: "a cell with a net charge is not relaxed",
    Status.UNSUPPORTED_ELEMENT: "the network was not trained on {elements}; pass a calculator",
    Status.PARTIAL_OCCUPANCY: "a calculator cannot relax partial occupancy; use calculator=None",
    Status.NOT_CONVERGED: "the relaxation did not converge in {step_count} steps",
    Status.UNPHYSICAL_RESULT: "the crystal collapsed or came apart during the relaxation",
}


class RelaxationResult(NamedTuple):
    """The relaxed structures, and what changed. The sizes are NaN for an unchanged structure.

    Attributes
    ----------
    structures : list
        The relaxed copy of each input, or the input itself if it is unchanged.
    reasons : dict of int to str
        Why each unchanged structure is unchanged, by row index.
    failures : dict of int to Failure
        Those of the unchanged rows that are errors, which ``on_error="nan"`` has let pass.
    step_counts : ndarray of int
    volume_changes : ndarray
        The relaxed volume over the given one, minus 1.
    strains : ndarray
        The change of the cell's shape: the root mean square of the principal logarithmic strains,
        at constant volume.
    displacements : ndarray
        The atoms' root mean square displacement within the cell, in Å.
    corrections : ndarray
        All three as one relative change of length: the root of the sum of the squares of
        log(volume ratio) / 3, the strain, and the displacement over the atomic spacing (V/N)^⅓.
    """

    structures: list
    reasons: dict[int, str]
    failures: dict[int, Failure]
    step_counts: np.ndarray
    volume_changes: np.ndarray
    strains: np.ndarray
    displacements: np.ndarray
    corrections: np.ndarray

    def to_frame(self) -> pd.DataFrame:
        """Return a table with a row for each structure."""
        import pandas as pd

        rows = range(len(self.structures))
        return pd.DataFrame(
            {
                "relaxed": [row not in self.reasons for row in rows],
                "correction": self.corrections,
                "volume_change": self.volume_changes,
                "strain": self.strains,
                "displacement": self.displacements,
                "steps": self.step_counts,
                "reason": [self.reasons.get(row, "") for row in rows],
            }
        )


class StructureRelaxer(TransformerMixin, BaseEstimator):
    """Move the cell and atoms of each crystal to approximately where DFT would relax them.

    By default a small pretrained network predicts the relaxed geometry from the given one, in a few
    milliseconds. The result keeps the input's type, atom order and symmetry. A molecule, a sheet
    or a crystal that does not converge is returned unchanged, with a warning.

    Parameters
    ----------
    calculator : ASE calculator or callable, optional
        Minimise this calculator's energy instead. It must give forces and stress. Each structure
        gets a deep copy; for a calculator that cannot be copied, pass its class or a
        `functools.partial` that creates one.
    max_steps : int, optional
        By default 40 for the network and 1,000 for a calculator.
    fmax : float, default=0.02
        A calculator's relaxation has converged when every force is below this, in eV/Å.
    n_jobs : int, default=None
        The number of worker processes, as in joblib.
    memory : str or path, default=None
        A directory that caches the results between runs.
    on_error : {"raise", "nan"}, default="raise"
        Whether an invalid structure or a failed calculator raises an error. With "nan" the input
        is returned unchanged and reported, and the sizes of its correction are NaN.
    verbose : int, default=0
        Above 0, show a progress bar.

    Attributes
    ----------
    weights_ : bytes
        The network's weights file, which `fit` keeps so that a saved model gives the same results
        after the shipped network is retrained. `transform` needs no `fit`.

    Examples
    --------
    >>> from ase.build import bulk
    >>> [silicon] = StructureRelaxer().transform([bulk("Si", a=5.0, cubic=True)])
    >>> bool(abs(silicon.cell[0, 0] - 5.47) < 0.08)  # PBE's lattice constant
    True
    """

    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureFeaturizer._parameter_constraints,
        "calculator": [object],
        "max_steps": [Interval(Integral, 1, None, closed="left"), None],
        "fmax": [Interval(Real, 0, None, closed="neither")],
    }

    def __init__(
        self,
        calculator: Any = None,
        *,
        max_steps: int | None = None,
        fmax: float = 0.02,
        n_jobs: int | None = None,
        memory: str | PathLike | None = None,
        on_error: str = "raise",
        verbose: int = 0,
    ) -> None:
        self.calculator = calculator
        self.max_steps = max_steps
        self.fmax = fmax
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def fit(self, X: Any = None, y: Any = None) -> Self:
        """Validate the parameters and keep the shipped weights. Nothing is learnt from `X`."""
        self._validate_params()
        if X is not None:
            check_container(X)
        if self.calculator is None:
            self.weights_ = read_shipped_weights()
        return self

    def transform(self, X: Any) -> Any:
        """Return the relaxed structures, and warn of those that are unchanged.

        Parameters
        ----------
        X : list, tuple, generator, Series, object array or one-column DataFrame
            Each entry is a pymatgen Structure, ASE Atoms, the dict of one of these, or the path of
            a file with one structure, which is returned as `read_structures` reads it.

        Returns
        -------
        list, Series or DataFrame
            A pandas input gives its own type, with the same index. Any other gives a list.
        """
        result = self.relax_structures(X)
        if result.reasons:
            lines = [
                f"{format_row_label(X, row, result.structures[row])}: {result.reasons[row]}."
                for row in list(result.reasons)[:_MAX_REPORTED_ROWS]
            ]
            summary = (
                f"StructureRelaxer left {len(result.reasons)} of {len(result.structures)} "
                "structures unchanged. relax_structures gives every reason."
            )
            warnings.warn("\n".join([summary, *lines]), stacklevel=3)
        if not hasattr(X, "iloc"):
            return result.structures
        import pandas as pd

        column = pd.Series(np.fromiter(result.structures, object), X.index)
        return column.rename(X.name) if X.ndim == 1 else column.to_frame(X.columns[0])

    def relax_structures(self, X: Any) -> RelaxationResult:
        """Return the relaxed structures with the size of each correction, and issue no warning."""
        self._validate_params()
        if isinstance(X, Iterator):  # a simulation may yield one object repeatedly, as it moves
            X = [deepcopy(item) for item in X]
        structures, batch = list_rows(X), Batch([self._create_job()], X)
        reasons, failures = {}, batch.failures[0]
        step_counts, sizes = np.zeros(len(structures), int), np.full((4, len(structures)), np.nan)
        for row, (geometry, record) in enumerate(
            zip(batch.geometries, batch.records[0], strict=True)
        ):
            if geometry is None or row in failures:
                reasons[row] = failures[row].cause
                continue
            relaxation = Relaxation.from_record(record)
            step_counts[row] = relaxation.step_count
            if relaxation.status is Status.RELAXED:
                structures[row] = apply_relaxation(structures[row], geometry, relaxation)
                sizes[:, row] = _measure_correction(geometry, relaxation)
            else:
                reasons[row] = self._format_reason(geometry, relaxation)
        return RelaxationResult(structures, reasons, failures, step_counts, *sizes)

    def _get_custom_weights(self) -> bytes | None:
        """Return the fitted weights, or None if they are the shipped ones."""
        weights = getattr(self, "weights_", None)
        return None if weights == read_shipped_weights() else weights

    def _create_job(self) -> Job:
        method: NetworkRelaxation | CalculatorRelaxation
        if self.calculator is None:
            method = NetworkRelaxation(
                self._get_custom_weights(), self.max_steps or _NETWORK_MAX_STEPS
            )
            digest = _compute_digest(method.weights_data or read_shipped_weights())
        else:
            max_steps = self.max_steps or _CALCULATOR_MAX_STEPS
            method = CalculatorRelaxation(self.calculator, max_steps, self.fmax)
            digest = _hash_calculator(self.calculator, self.fmax)
        return Job(
            "StructureRelaxer",
            f"StructureRelaxer{_RECORD_VERSION}-{GEOMETRY_VERSION}-{method.max_steps}-{digest}",
            width=3,
            compute=method.compute_record,
            ragged=True,
            memory=self.memory,
            n_jobs=self.n_jobs,
            skip_errors=self.on_error == "nan",
            progress=bool(self.verbose),
        )

    def _format_reason(self, geometry: Geometry, relaxation: Relaxation) -> str:
        numbers = find_unsupported_elements(self._get_custom_weights(), geometry.numbers)
        elements = ", ".join(chemical_symbols[number] for number in numbers)
        return _REASONS[relaxation.status].format(
            elements=elements, step_count=relaxation.step_count
        )

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.one_d_array = True
        tags.input_tags.two_d_array = False
        tags.transformer_tags.preserves_dtype = []
        return tags


share_cache_with_workers(StructureRelaxer)


@lru_cache(maxsize=4)
def _compute_digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _hash_calculator(calculator: Any, fmax: float) -> str:
    """Hash the calculator's state and, since a pickle names a class only, its source code."""
    is_instance = is_calculator_instance(calculator)
    if not is_instance and not callable(calculator):
        raise TypeError(
            "calculator must be an ASE calculator, or a callable that creates one; "
            f"got {calculator!r}."
        )
    source = None
    with suppress(OSError, TypeError):  # compiled or interactive code has no source
        source = inspect.getsource(type(calculator) if is_instance else calculator)
    return joblib.hash((calculator, source, fmax))


def _measure_correction(geometry: Geometry, relaxation: Relaxation) -> tuple[float, ...]:
    """Return the volume change, strain, displacement and correction of `RelaxationResult`."""
    log_stretches = np.log(np.linalg.svd(relaxation.deformation, compute_uv=False))
    log_scale, mean_square = log_stretches.sum() / 3, log_stretches @ log_stretches / 3
    displacements, occupancies = relaxation.displacements, geometry.occupancies
    displacement = np.sqrt(
        occupancies @ np.vecdot(displacements, displacements) / occupancies.sum()
    )
    relative_displacement = displacement / compute_atomic_spacing(geometry.cell, occupancies)
    return (
        np.expm1(3 * log_scale),
        np.sqrt(max(mean_square - log_scale**2, 0)),
        displacement * np.exp(log_scale),
        np.sqrt(mean_square + relative_displacement**2),
    )
