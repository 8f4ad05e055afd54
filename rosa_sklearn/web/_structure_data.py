"""A structure as the page displays it: its formula, its atoms and its electronic structure."""

from collections import Counter
from itertools import product
from math import gcd
from typing import Any

import numpy as np
from ase.data import chemical_symbols, covalent_radii
from ase.data.colors import jmol_colors

from rosa_sklearn.inspection import electronic_structure
from rosa_sklearn.structures import Geometry

_FACE_TOLERANCE = 0.01  # in fractional coordinates
_MAX_IUPAC_NUMBER = 103  # heavier elements are not in the IUPAC sequence, and are written first
_ENERGIES = np.linspace(-10, 10, 401)  # eV from the Fermi level


def format_formula(geometry: Geometry, *, reduced: bool = False) -> str:
    """Return the formula of the cell or, if `reduced`, of an inorganic crystal's formula unit."""
    from pymatgen.core import Element

    totals = np.bincount(geometry.numbers, geometry.occupancies).round(6)
    amounts = {Element.from_Z(number): total for number, total in enumerate(totals) if total}
    order = sorted(amounts, key=lambda e: e.iupac_ordering if e.Z <= _MAX_IUPAC_NUMBER else -e.Z)
    unit_count = 1
    if {Element.C, Element.H} <= amounts.keys():  # Hill order, after any metals
        metals = [element for element in order if element.is_metal]
        others = sorted(set(order) - {*metals, Element.C, Element.H}, key=str)
        order = [*metals, Element.C, Element.H, *others]
    elif reduced and geometry.pbc.any():
        # Counting sites, not amounts, keeps Na0.5K0.5Cl distinct from an ordered KNaCl2.
        sites = zip(geometry.numbers, geometry.occupancies.round(6), strict=True)
        unit_count = gcd(*Counter(sites).values())
    return "".join(
        str(element)
        if amounts[element] == unit_count
        else f"{element}{amounts[element] / unit_count:g}"
        for element in order
    )


def format_partial_occupancies(geometry: Geometry) -> str:
    """Return each element's range of occupancies below 1, or "" for an ordered structure."""
    is_partial = geometry.occupancies.round(6) < 1
    parts = []
    for number in np.unique(geometry.numbers[is_partial]):
        occupancies = geometry.occupancies[is_partial & (geometry.numbers == number)]
        bounds = dict.fromkeys(f"{bound:g}" for bound in (occupancies.min(), occupancies.max()))
        parts.append(f"{chemical_symbols[number]} {' to '.join(bounds)}")
    return ", ".join(parts)


def build_viewer_data(geometry: Geometry) -> dict[str, Any]:
    """Return the atoms to draw: wrapped into the cell, and repeated on the faces they touch."""
    fractional_positions = geometry.positions @ np.linalg.inv(geometry.cell)
    fractional_positions -= np.floor(fractional_positions + _FACE_TOLERANCE) * geometry.pbc
    image_counts = np.where(geometry.pbc & (fractional_positions < _FACE_TOLERANCE), 2, 1)
    atoms = [
        {
            "index": index,
            "element": chemical_symbols[geometry.numbers[index]],
            "occupancy": float(geometry.occupancies[index]),
            "position": ((position + shift) @ geometry.cell).round(3).tolist(),
        }
        for index, position in enumerate(fractional_positions)
        for shift in product(*map(range, image_counts[index]))
    ]
    elements = {
        chemical_symbols[number]: {
            "radius": covalent_radii[number],
            "colour": (255 * jmol_colors[min(number, len(jmol_colors) - 1)]).round().tolist(),
        }
        for number in np.unique(geometry.numbers)
    }
    return {
        "formula": format_formula(geometry),
        "lattice": geometry.cell[geometry.pbc].tolist(),
        "elements": elements,
        "atoms": atoms,
    }


def compute_electronic_data(geometry: Geometry) -> dict[str, Any]:
    """Return each atom's charge and moment, and each spin's density of states."""
    result = electronic_structure(geometry)
    return {
        "charges": result.charges.round(3).tolist(),
        "moments": result.moments.round(3).tolist(),
        "energies": _ENERGIES.round(3).tolist(),
        "density_of_states": result.density_of_states(_ENERGIES).round(5).tolist(),
    }
