"""The radial functions that an atom puts on the grid, packed for linear interpolation."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rosa_sklearn.electronic._tables import ElementTable
from rosa_sklearn.electronic.native.numerics._lattice_matrix import MAX_QUADS
from rosa_sklearn.electronic.native.numerics._special_functions import RADII, expand_shells
from rosa_sklearn.electronic.native.numerics._tiles import COLUMNS, QUAD

DENSITY, POTENTIAL, CORE, FIRST_DERIVATIVE, SECOND_DERIVATIVE, _ORBITALS = range(
    6
)  # then one function per shell
FUNCTIONS = 2 * COLUMNS
# The tail of a full 5s or 5p shell adds up over a lanthanide's many neighbours, to 0.15 eV an atom.
_NEGLIGIBLE_ORBITAL, _NEGLIGIBLE_BESIDE_4F = 3e-4, 1e-4


class RadialCurves(NamedTuple):
    """One element's functions for the grid, or all species' stacked along a leading axis."""

    values: np.ndarray  # [table, node, column]
    sizes: np.ndarray  # the number of quads, the highest l, and the number of tables in use
    factors: np.ndarray  # [quad, orbital]: its function and its harmonic
    ends: np.ndarray  # [quad, orbital]: the node at which it becomes negligible
    quad_ends: np.ndarray


def build_radial_curves(
    table: ElementTable, density: np.ndarray, potential: np.ndarray
) -> RadialCurves:
    function_count = _ORBITALS + len(table.orbital_l)
    functions = np.zeros((FUNCTIONS, len(RADII)))
    functions[[DENSITY, FIRST_DERIVATIVE, SECOND_DERIVATIVE]] = density
    functions[POTENTIAL], functions[CORE] = potential, table.core_density
    functions[_ORBITALS:function_count] = table.orbitals
    values = _fit_chords(functions).reshape(-1, COLUMNS, len(RADII) + 1).transpose(0, 2, 1).copy()

    shells, harmonics = expand_shells(table.orbital_l)
    factors = np.zeros((MAX_QUADS, QUAD, 2), np.uint8)
    factors.reshape(-1, 2)[: len(shells)] = np.column_stack([_ORBITALS + shells, harmonics])
    has_4f = table.occupations[table.orbital_l == 3].any()
    threshold = _NEGLIGIBLE_BESIDE_4F if has_4f else _NEGLIGIBLE_ORBITAL
    is_significant = abs(table.orbitals) * RADII ** table.orbital_l[:, None] > threshold
    ends = np.zeros((MAX_QUADS, QUAD), np.float32)
    ends.flat[: len(shells)] = (is_significant * np.arange(1, len(RADII) + 1)).max(axis=1)[shells]
    sizes = np.array(
        [-(-len(shells) // QUAD), table.orbital_l.max(), -(-function_count // COLUMNS)]
    )
    return RadialCurves(values, sizes, factors, ends, ends.max(axis=1))


def build_scale_derivative(density: np.ndarray, potential: np.ndarray) -> np.ndarray:
    """Return the first table's derivative by the density's scale factor."""
    functions = np.zeros((COLUMNS, len(RADII)))
    functions[[DENSITY, FIRST_DERIVATIVE, SECOND_DERIVATIVE]], functions[POTENTIAL] = (
        density,
        potential,
    )
    return _fit_chords(functions).T.copy()


def stack_curves(
    curves: Sequence[RadialCurves], scaled_parts: Sequence[np.ndarray], density_scale: float
) -> RadialCurves:
    """Stack the curves of a structure's species, with the density scaled by `density_scale`."""
    stacked = RadialCurves(*map(np.array, zip(*curves, strict=True)))
    stacked.values[:, 0] += np.float32(density_scale - 1) * np.array(scaled_parts)
    return stacked


def _fit_chords(functions: np.ndarray) -> np.ndarray:
    """Offset the samples so that linear interpolation has zero mean error; end with two zeros."""
    values = np.zeros((len(functions), len(RADII) + 1), np.float32)
    values[:, :-2] = functions[:, :-1]
    values[:, 1:-2] -= np.diff(functions, 2) / 12
    return values
