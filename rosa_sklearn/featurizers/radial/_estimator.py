"""Radial symmetry functions, averaged over atoms: the G family."""

from collections.abc import Sequence
from itertools import pairwise, product
from numbers import Real
from os import PathLike
from typing import ClassVar, Literal

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._sklearn_compat import Interval
from rosa_sklearn.featurizers._base import ROSA_CITATION, Column, StructureFeaturizer
from rosa_sklearn.featurizers._elements import find_coexisting_neighbours
from rosa_sklearn.featurizers.radial._gaussian_sums import build_pair_list, compute_gaussian_sums
from rosa_sklearn.featurizers.radial._pair_weights import WEIGHTINGS, get_pair_weights
from rosa_sklearn.structures import Geometry

MAX_CUTOFF = 20.0  # Å; the number of pairs grows as its cube
_RATIO_ETA = 100.0  # a Gaussian in ln(ratio) of standard deviation 0.07


class SymmetryFunctionFeaturizer(StructureFeaturizer):
    """Smoothed counts of the neighbours that an atom has at each distance.

    G1 = (1/N) Σᵢ Σⱼ exp(−η (Rᵢⱼ − Rₛ)²) over the neighbours in a shell, and G2 weights each term by
    the two elements. The default adds the same sums in distance relative to the pair's single
    bond. ``from_preset("paper")`` gives the 600 published columns.

    Parameters
    ----------
    etas : sequence of float, default=(8.0,)
        The Gaussians' sharpness η, in Å⁻².
    centres : sequence of float, default=(1.0, 1.5, ..., 4.5)
        The Gaussians' centres Rₛ, in Å.
    gammas : sequence of float, default=()
        Each γ adds G2 columns on the same grid, weighted by exp(−γ |Zᵢ − Zⱼ|).
    cutoff : float, default=6.0
        The maximum distance of a neighbour, in Å; at most 20.
    shell_edges : sequence of float, default=()
        Ascending distances, in Å, that split the range up to `cutoff` into shells, each with its
        own columns.
    edge_width : float, default=1.0
        A neighbour's weight falls to 0 over this distance, in Å, before each edge and the
        cutoff. With 0 the edges are hard.
    bond_ratios : sequence of float, default=(0.87, 0.98, ..., 2.4)
        Each adds a G1 column centred at this multiple of the pair's single-bond length.
    weightings : sequence of str, default=all seven
        Each adds G2 columns at the `bond_ratios`: "polar", "like", "anions", "cations",
        "open_d", "heavy" or "polarisable".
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
    Copper has twelve neighbours at 2.55 Å:

    >>> from ase.build import bulk
    >>> featurizer = SymmetryFunctionFeaturizer(centres=[2.55], bond_ratios=[])
    >>> featurizer.fit_transform([bulk("Cu")]).round(2)
    array([[12.]])
    >>> featurizer.get_feature_names_out().tolist()
    ['G1.0to6_eta8_Rs2.55']
    """

    _presets: ClassVar[dict[str, dict]] = {
        "default": {},
        "paper": {
            "etas": (1.0, 2.0, 3.0, 4.0, 5.0, 6.0),
            "centres": (0.0, 1.0, 2.0, 3.0, 4.0),
            "gammas": (1.0, 2.0, 3.0, 4.0),
            "shell_edges": (2.0, 3.0, 4.0),
            "edge_width": 0.0,
            "bond_ratios": (),
            "weightings": (),
        },
    }
    definition_version = "1"
    _key_salt = "rosa_sklearn.featurizers._symmetry_functions"
    _citations: ClassVar[list[str]] = [ROSA_CITATION]
    _parameter_constraints: ClassVar[dict[str, list]] = {
        **StructureFeaturizer._parameter_constraints,
        "etas": ["array-like"],
        "centres": ["array-like"],
        "gammas": ["array-like"],
        "cutoff": [Interval(Real, 0, MAX_CUTOFF, closed="right")],
        "shell_edges": ["array-like"],
        "edge_width": [Interval(Real, 0, MAX_CUTOFF, closed="both")],
        "bond_ratios": ["array-like"],
        "weightings": ["array-like"],
    }

    def __init__(
        self,
        *,
        etas: Sequence[float] = (8.0,),
        centres: Sequence[float] = (1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 4.0, 4.5),
        gammas: Sequence[float] = (),
        cutoff: float = 6.0,
        shell_edges: Sequence[float] = (),
        edge_width: float = 1.0,
        bond_ratios: Sequence[float] = (0.87, 0.98, 1.1, 1.25, 1.42, 1.62, 1.85, 2.1, 2.4),
        weightings: Sequence[str] = tuple(WEIGHTINGS),
        n_jobs: int | None = None,
        memory: str | PathLike[str] | None = None,
        on_error: Literal["raise", "nan"] = "raise",
        verbose: int = 0,
    ) -> None:
        self.etas = etas
        self.centres = centres
        self.gammas = gammas
        self.cutoff = cutoff
        self.shell_edges = shell_edges
        self.edge_width = edge_width
        self.bond_ratios = bond_ratios
        self.weightings = weightings
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def _validate_params(self) -> None:
        super()._validate_params()
        for name in ("etas", "centres", "gammas", "shell_edges", "bond_ratios"):
            values = list(getattr(self, name))
            is_valid = all(isinstance(x, Real) and 0 <= float(x) < np.inf for x in values)
            if not is_valid or len(set(values)) < len(values):
                raise ValueError(f"{name} must be distinct numbers, none negative. Got {values}.")
        if 0 in self.bond_ratios:
            raise ValueError(f"bond_ratios must be above 0. Got {list(self.bond_ratios)}.")
        if any(low >= high for low, high in pairwise([0, *self.shell_edges, self.cutoff])):
            raise ValueError(
                f"shell_edges must increase from above 0 to below the cutoff of {self.cutoff} Å. "
                f"Got {list(self.shell_edges)}."
            )
        if len(WEIGHTINGS.keys() & set(self.weightings)) < len(self.weightings):
            raise ValueError(
                f"weightings must be distinct names among {list(WEIGHTINGS)}. "
                f"Got {list(self.weightings)}."
            )
        if not len(self.etas) * len(self.centres) + len(self.bond_ratios):
            raise ValueError(
                "The parameters define no columns: set both etas and centres, or bond_ratios. "
                f"Got etas={list(self.etas)}, centres={list(self.centres)} and bond_ratios=[]."
            )

    def define_columns(self) -> list[Column]:
        columns = []
        shells = pairwise([0, *self.shell_edges, self.cutoff])
        grid = product([None, *self.gammas], shells, self.etas, self.centres)
        for gamma, (low, high), eta, centre in grid:
            shell = f"{_format_number(low)}to{_format_number(high)}"
            label = f"{shell}_eta{_format_number(eta)}_Rs{_format_number(centre)}"
            meaning = (
                f"Neighbours per atom from {low:g} to {high:g} Å, "
                f"weighted by exp(−{eta:g} (R − {centre:g})²)"
            )
            if gamma is None:
                columns.append(Column("G1", label, "", meaning))
            else:
                meaning += f" exp(−{gamma:g} |ΔZ|)"
                columns.append(Column("G2", f"{label}_gamma{_format_number(gamma)}", "", meaning))
        for name, ratio in product([None, *self.weightings], self.bond_ratios):
            label = f"ratio{_format_number(ratio)}"
            meaning = f"Neighbours per atom near {ratio:g} single-bond lengths"
            if name is None:
                columns.append(Column("G1", label, "", meaning))
            else:
                unit, weight_meaning, _ = WEIGHTINGS[name]
                columns.append(
                    Column("G2", f"{label}_{name}", unit, f"{meaning}, {weight_meaning}")
                )
        return columns

    def compute_row(self, geometry: Geometry) -> NDArray[np.float64]:
        neighbours = find_coexisting_neighbours(geometry, self.cutoff, both_ways=False)
        pairs = build_pair_list(geometry, neighbours)
        edges, width = np.array([*self.shell_edges, self.cutoff], float), float(self.edge_width)

        grid = np.array(self.etas, float), np.array(self.centres, float)
        weights = get_pair_weights(tuple(self.gammas))
        row = compute_gaussian_sums(pairs, pairs.distances, *grid, edges, width, weights)
        if not len(self.bond_ratios):
            return row
        grid = np.array([_RATIO_ETA]), np.log(np.array(self.bond_ratios, float))
        weights = get_pair_weights(tuple(self.weightings))
        ratio_row = compute_gaussian_sums(
            pairs, np.log(pairs.ratios), *grid, edges[-1:], width, weights
        )
        return np.concatenate([row, ratio_row])


def _format_number(value: float) -> str:
    return np.format_float_positional(float(value), trim="-")
