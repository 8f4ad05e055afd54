"""Write the frozen table of element properties, ``rosa_sklearn/featurizers/elements.csv``.

Run ``python tools/make_element_table.py`` with the ``matminer`` extra installed. The table is
frozen because its sources change between releases. Stored rows and models depend on it, so
add changed values as new columns, for a new definition version.

Sources: pymatgen (MIT; its periodic table and O'Keeffe and Brese's bond-valence parameters),
``ase.data`` (LGPL-2.1-or-later; covalent radii of Cordero et al., cohesive energies from Kittel)
and the Magpie tables that matminer ships (BSD).
"""

import warnings
from importlib.metadata import version
from pathlib import Path

import ase.data
import numpy as np
import pandas as pd
from ase.data.cohesive_energies import cohesive_energy
from matminer.utils.data import MagpieData
from pymatgen.analysis.bond_valence import BV_PARAMS
from pymatgen.core import Element

TABLE_PATH = Path(__file__).parents[1] / "rosa_sklearn" / "featurizers" / "elements.csv"
ELEMENTS = [Element.from_Z(number) for number in range(1, 119)]

PUBLISHED_PROPERTIES = """
    van_der_waals_radius electrical_resistivity velocity_of_sound reflectivity poissons_ratio
    molar_volume thermal_conductivity melting_point critical_temperature
    superconduction_temperature liquid_range bulk_modulus youngs_modulus brinell_hardness
    rigidity_modulus vickers_hardness density_of_solid coefficient_of_linear_thermal_expansion
    average_ionic_radius average_cationic_radius average_anionic_radius
"""
# Column name: (Magpie's name, the last element whose entry is not a placeholder).
MAGPIE_PROPERTIES = {
    "electronegativity": ("Electronegativity", 102),
    "mendeleev_number": ("MendeleevNumber", 103),
    "group": ("Column", 112),
    "s_electrons": ("NsValence", 112),
    "p_electrons": ("NpValence", 112),
    "d_electrons": ("NdValence", 112),
    "f_electrons": ("NfValence", 112),
    "unfilled_states": ("NUnfilled", 112),
    "d_holes": ("NdUnfilled", 112),
    "polarisability": ("Polarizability", 102),
    "ionisation_energy": ("FirstIonizationEnergy", 102),
    "melting_point": ("MeltingT", 103),
    "solid_volume": ("GSvolume_pa", 94),
    "miedema_potential": ("phi", 94),
    "miedema_density": ("n_ws^third", 94),
}
CORRECTIONS = {
    # No Pauling value exists: Allen's scale, which is fitted to Pauling's.
    "electronegativity": {"He": 4.16, "Ne": 4.787, "Ar": 3.242, "Rn": 2.6},
    "polarisability": {"Bi": 7.4},  # Magpie has 0.4, between Pb's 7.0 and Po's 6.8
    "melting_point": {"He": 0.95},  # under pressure
    "cohesive_energy": {"H": 2.24, "He": 0.0},  # half the bond energy of H₂
    "solid_volume": dict.fromkeys(["At", "Rn", "Fr", "Ra"], np.nan),  # Magpie repeats Po's
    "bulk_modulus": dict.fromkeys(["H", "He", "N", "O", "F", "Ne"], 0.0),  # molecular solids
    # Miedema's model is for alloys: 0 marks excluded elements, and heavier ones inherit it.
    "miedema_potential": dict.fromkeys(["He", "O", "F", "Ne"], 0.0),
    "miedema_density": dict.fromkeys(["He", "O", "F", "Ne"], 0.0),
    # O'Keeffe and Brese leave these out. Noble gases take their covalent radii and Allred-Rochow
    # electronegativities; the metals' radii are estimated from their neighbours in the table.
    "valence_radius": {"He": 0.28, "Ne": 0.58, "Ar": 1.06, "Kr": 1.16, "Xe": 1.40}
    | {"Tc": 1.37, "Os": 1.30, "Pt": 1.25, "Au": 1.25, "Pa": 1.62, "Np": 1.58, "Pu": 1.57},
    "valence_electronegativity": {"He": 5.5, "Ne": 4.84, "Ar": 3.2, "Kr": 2.94, "Xe": 2.4},
}


def get_fallback_number(number):
    """Return the atomic number one period up, or for a lanthanide the preceding one."""
    if 58 <= number <= 71:
        return number - 1
    if number > 71:
        return number - 32
    return number - 18 if number > 30 else number - 8


def impute_column(name, values):
    """Apply `CORRECTIONS`, and fill each missing value from the element's fallback."""
    column = pd.Series(values, index=[element.symbol for element in ELEMENTS], dtype=float)
    column.update(pd.Series(CORRECTIONS.get(name, {}), dtype=float).fillna(np.inf))
    for number in range(1, len(column) + 1):
        if not np.isfinite(column.iloc[number - 1]):
            fallback = get_fallback_number(number)
            assert fallback > 0, f"{name} of element {number} is missing and has no fallback"
            column.iloc[number - 1] = column.iloc[fallback - 1]
    return column


def get_oxidation_states(element):
    """Return the state as an anion, and the lowest, usual and highest as a cation."""
    if element.Z > 103:
        return [np.nan] * 4
    known_states = {*element.common_oxidation_states, *element.icsd_oxidation_states}
    cations = [state for state in known_states if state > 0] or [0]
    usual = [state for state in element.common_oxidation_states if state > 0] or cations
    anion = element.group - 18 if element.group >= 14 else 0
    if element.symbol == "H":
        anion = -1
    return [anion, min(cations), np.median(usual), max(cations)]


def main():
    warnings.simplefilter("ignore")  # pymatgen warns of every missing value
    magpie = MagpieData(impute_nan=False).all_elemental_props
    columns = {
        "number": [element.Z for element in ELEMENTS],
        "period": [element.row for element in ELEMENTS],
        "mass": ase.data.atomic_masses[1:],
        "metal": [element.is_metal if element.Z < 113 else np.nan for element in ELEMENTS],
        "covalent_radius": [*ase.data.covalent_radii[1:97], *[np.nan] * 22],
        "cohesive_energy": [*cohesive_energy[1:], *[np.nan] * 118][:118],
        "electron_affinity": np.maximum(
            [e.data.get("Electron affinity", np.nan) for e in ELEMENTS], 0
        ),
        "bulk_modulus": [element.bulk_modulus for element in ELEMENTS],
        "log_thermal_conductivity": np.log10([e.thermal_conductivity or np.nan for e in ELEMENTS]),
    }
    for name, (source, max_number) in MAGPIE_PROPERTIES.items():
        columns[name] = [
            magpie[source][e.symbol] if max_number >= e.Z else np.nan for e in ELEMENTS
        ]
    for name, key in [("valence_radius", "r"), ("valence_electronegativity", "c")]:
        columns[name] = [BV_PARAMS.get(element, {}).get(key, np.nan) for element in ELEMENTS]
    names = ["anion_state", "lowest_cation_state", "usual_cation_state", "highest_cation_state"]
    columns |= dict(
        zip(names, np.transpose([get_oxidation_states(e) for e in ELEMENTS]), strict=True)
    )
    table = pd.DataFrame({name: impute_column(name, values) for name, values in columns.items()})

    # The published descriptors read a missing value as 0.
    for name in PUBLISHED_PROPERTIES.split():
        values = [float(getattr(element, name) or 0) for element in ELEMENTS]
        table[f"published_{name}"] = np.nan_to_num(values)

    sources = ", ".join(f"{name} {version(name)}" for name in ("pymatgen", "ase", "matminer"))
    credit = f"# Written by tools/make_element_table.py, which credits the data, from {sources}.\n"
    TABLE_PATH.write_text(
        credit + table.to_csv(index=False, float_format="%.8g", lineterminator="\n")
    )


if __name__ == "__main__":
    main()
