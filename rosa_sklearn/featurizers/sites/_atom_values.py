"""Each atom's element, geometry and electronic state.

Nothing here is averaged over neighbours, and every value changes smoothly with the positions.
"""

import numpy as np

from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import get_element_properties
from rosa_sklearn.featurizers.bacd._sites import SITE_QUANTITIES, compute_site_values
from rosa_sklearn.featurizers.rosa._calculation import Solution
from rosa_sklearn.featurizers.sites._state_values import STATE_COLUMNS, compute_state_values
from rosa_sklearn.structures import Geometry

ELEMENT_PROPERTIES = {
    "number": ("", "atomic number"),
    "period": ("", "period"),
    "group": ("", "group"),
    "mendeleev_number": ("", "Mendeleev number"),
    "electronegativity": ("", "Pauling's electronegativity"),
    "covalent_radius": ("Å", "covalent radius"),
    "ionisation_energy": ("eV", "first ionisation energy"),
    "electron_affinity": ("eV", "electron affinity"),
    "cohesive_energy": ("eV", "cohesive energy of the element"),
    "polarisability": ("Å³", "polarisability of the free atom"),
    "usual_cation_state": ("e", "usual oxidation state as a cation"),
    **{f"{l}_electrons": ("e", f"valence {l} electrons of the free atom") for l in "pdf"},
    "unfilled_states": ("", "unoccupied states in the free atom's open shells"),
}
ATOM_COLUMNS = [
    *(Column("element", name, *description) for name, description in ELEMENT_PROPERTIES.items()),
    *(Column("geometry", name, q.unit, q.meaning) for name, q in SITE_QUANTITIES.items()),
    *STATE_COLUMNS,
]
# The quantities, beside the atomic number, that decide whether two atoms are equivalent.
_FINGERPRINT_QUANTITIES = [
    *("nearest_distance", "bond_length", "contact_length"),
    *("q1", "q2", "q3", "q4", "q6"),
]
FINGERPRINT_INDICES = [
    0,
    *(len(ELEMENT_PROPERTIES) + [*SITE_QUANTITIES].index(name) for name in _FINGERPRINT_QUANTITIES),
]


def compute_atom_values(solution: Solution, site_values: np.ndarray | None = None) -> np.ndarray:
    """Return a row of `ATOM_COLUMNS` for each atom.

    `site_values` is the result of `compute_site_values` for the cell, if that is already known.
    """
    classical_values = compute_classical_values(solution.cell, site_values)
    return np.concatenate([classical_values, compute_state_values(solution)], axis=1)


def compute_classical_values(cell: Geometry, site_values: np.ndarray | None = None) -> np.ndarray:
    """Return the leading columns of `ATOM_COLUMNS`, which need no DFT step."""
    if site_values is None:
        site_values = compute_site_values(cell)
    element_values = get_element_properties(*ELEMENT_PROPERTIES).take(cell.numbers, axis=1).T
    return np.concatenate(
        [element_values, site_values.view(float).reshape(len(site_values), -1)], 1
    )
