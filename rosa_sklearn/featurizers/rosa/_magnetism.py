"""ROSA's group M: the levels and the moments after a few steps with spin."""

import numpy as np

from rosa_sklearn.electronic import EdgeCorrections
from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers.rosa._calculation import Solution
from rosa_sklearn.featurizers.rosa._levels import (
    PER_ATOM_COLUMNS,
    Bands,
    compute_per_atom_values,
    fill_edge_weights,
)

_REPEATED = {  # the label in M of each column that is recomputed with spin
    "gap.indirect": "gap",
    "gap.overlap": "overlap",
    "gap.direct": "direct_gap",
    "gap.mean_direct": "mean_direct_gap",
    **{f"gap.mean_{depth}": f"mean_gap_{depth}" for depth in (0.05, 0.2, 0.6)},
    **{f"{edge}.depth_{d}": f"{edge}_depth_{d}" for edge in ("VBM", "CBM") for d in (0.05, 0.2)},
    **{f"DOS.fermi_{width}": f"DOS_{width}" for width in (0.15, 0.5)},
}
_REPEATED_INDICES = [[column.name for column in PER_ATOM_COLUMNS].index(name) for name in _REPEATED]
_EDGE_DEPTH = 0.3  # eV
_UNPOLARISED_MOMENT = 0.2  # μB
_SPIN_COLUMNS = [
    Column("M", "moment", "μB/atom", "net moment of the cell"),
    Column("M", "mean_moment", "μB/atom", "mean size of the atoms' moments"),
    Column("M", "largest_moment", "μB", "largest moment on one atom"),
    Column("M", "fractional", "1", "Σ n (1 − n) over a magnetic d shell's occupations, on average"),
    Column("M", "d_electrons", "e", "mean electrons in a magnetic d shell"),
    *(
        Column("M", f"{edge}_{name}", "1", f"{meaning} within {_EDGE_DEPTH} eV of the {edge}")
        for edge in ("VBM", "CBM")
        for name, meaning in [
            ("d_share", "share of the magnetic d shells in the states"),
            ("spin", "polarisation along the net moment of the states"),
        ]
    ),
]
MAGNETIC_COLUMNS = [
    *(
        Column("M", label, column.unit, f"with spin: {column.meaning}")
        for label, column in zip(
            _REPEATED.values(), (PER_ATOM_COLUMNS[i] for i in _REPEATED_INDICES), strict=True
        )
    ),
    *_SPIN_COLUMNS,
]


def compute_magnetic_values(solution: Solution, restricted_values: np.ndarray) -> np.ndarray:
    """Return `MAGNETIC_COLUMNS`, given the `PER_ATOM_COLUMNS` of the spin-restricted step."""
    step, spin = solution.step, solution.spin
    # Not averaged over equivalent atoms, which the smallest displacement makes inequivalent.
    moments = spin.moments + solution.f_moments if spin else solution.moments
    magnitudes = abs(moments)
    values = [abs(moments.sum()) / len(moments), magnitudes.sum() / len(moments), magnitudes.max()]
    if spin is None:
        padding = np.zeros(len(_SPIN_COLUMNS) - len(values))
        return np.concatenate([restricted_values[_REPEATED_INDICES], values, padding])

    # The levels of both spins are equivalent to those of two spin-restricted cells.
    doubled = Bands(
        np.sort(np.hstack(list(spin.eigenvalues))),
        spin.weights,
        2 * step.electrons,
        spin.fermi_level,
    )
    # Unpolarised bands have the dispersion of the spin-restricted ones, and so their corrections.
    similarity = np.exp(-np.square(abs(spin.moments).max() / _UNPOLARISED_MOMENT))
    corrections = EdgeCorrections(*(similarity * value for value in solution.edge_corrections))
    repeated = compute_per_atom_values(doubled, 2 * len(moments), corrections)[_REPEATED_INDICES]

    n = spin.d_occupations
    shell_count = max(n.shape[1], 1)
    values += [(n * (1 - n)).sum() / shell_count, n.sum() / shell_count]
    majority = np.tanh(100 * spin.moments.mean())  # invariant under a reversal of all spins
    edges = np.empty((2, spin.eigenvalues.size))
    fill_edge_weights(spin.eigenvalues.ravel() - spin.fermi_level, _EDGE_DEPTH, edges)
    for weights in edges.reshape(2, *spin.eigenvalues.shape) * spin.weights[:, None]:
        up, down = weights.sum(axis=(1, 2))
        values.append(np.vdot(weights, spin.d_weights) / (up + down))
        values.append(majority * (up - down) / (up + down))
    return np.concatenate([repeated, values])
