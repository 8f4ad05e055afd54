"""BACD's default columns that depend only on the composition."""

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import get_element_properties
from rosa_sklearn.featurizers.bacd._statistics import Quantity, Summary
from rosa_sklearn.structures import Geometry

# The keys are columns of the element table.
_PROPERTIES = {
    "mass": Quantity("A", "u", "Atomic mass", "mean std min max anion cation"),
    "mendeleev_number": Quantity("A", "", "Mendeleev number", "mean std min max anion open_d"),
    "group": Quantity("A", "", "Group in the periodic table", "mean std max anion cation open_d"),
    "period": Quantity("A", "", "Period in the periodic table", "mean std anion"),
    "electronegativity": Quantity("A", "", "Pauling electronegativity", "mean std min max open_d"),
    "covalent_radius": Quantity("A", "Å", "Covalent radius", "mean std min max anion"),
    "s_electrons": Quantity("A", "", "Valence s electrons", "mean std anion"),
    "p_electrons": Quantity("A", "", "Valence p electrons", "mean std max anion"),
    "d_electrons": Quantity("A", "", "Valence d electrons", "mean std anion open_d"),
    "f_electrons": Quantity("A", "", "Valence f electrons", "mean"),
    "unfilled_states": Quantity("A", "", "Holes in open shells", "mean std max anion open_d"),
    "polarisability": Quantity("A", "Å³", "Free atom's polarisability", "mean min anion"),
    "ionisation_energy": Quantity("A", "eV", "First ionisation energy", "mean min anion"),
    "electron_affinity": Quantity("A", "eV", "Electron affinity", "mean std max anion open_d"),
    "usual_cation_state": Quantity(
        "A", "", "Usual state as a cation", "mean std min cation open_d"
    ),
    "metal": Quantity("A", "", "1 for a metal, else 0", "mean anion"),
    "solid_volume": Quantity("A", "Å³", "Element's volume per atom", "mean std max anion cation"),
    "bulk_modulus": Quantity("A", "GPa", "Element's bulk modulus", "mean max cation"),
    "melting_point": Quantity("T", "K", "Element's melting point", "mean min max cation open_d"),
    "cohesive_energy": Quantity(
        "T", "eV", "Element's cohesive energy", "mean std max anion cation"
    ),
    "log_thermal_conductivity": Quantity(
        "T", "", "log₁₀ of the element's thermal conductivity in W/(m K)", "mean min anion"
    ),
}
_SUMMARY = Summary(_PROPERTIES)
_ELEMENT_FAMILIES = {
    "H": [1],
    "C": [6],
    "N": [7],
    "O": [8],
    "F": [9],
    "Cl_Br_I": [17, 35, 53],
    "S_Se_Te": [16, 34, 52],
}
_FAMILY_MEMBERSHIP = np.array(
    [np.bincount(numbers, minlength=119) for numbers in _ELEMENT_FAMILIES.values()], float
)

COMPOSITION_COLUMNS = [
    *_SUMMARY.columns,
    *(
        Column("A", f"fraction_{name}", "", f"Atomic fraction of {name.replace('_', ', ')}")
        for name in _ELEMENT_FAMILIES
    ),
    Column("A", "mixing_entropy", "kB", "−Σ x ln x over the elements' atomic fractions"),
]


def compute_composition_row(geometry: Geometry) -> NDArray[np.float64]:
    """Return the values of `COMPOSITION_COLUMNS`."""
    amounts = np.bincount(geometry.numbers, geometry.occupancies)
    (numbers,) = amounts.nonzero()
    fractions = amounts.take(numbers) / sum(amounts.tolist())
    properties = get_element_properties(*_PROPERTIES).take(numbers, axis=1).T.copy()
    statistics = _SUMMARY.compute_row(numbers, fractions, properties)
    family_fractions = _FAMILY_MEMBERSHIP.take(numbers, axis=1).dot(fractions)
    return np.concatenate([statistics, family_fractions, [-fractions.dot(np.log(fractions))]])
