"""A relaxation applied to a structure of any supported type, giving a copy of that type."""

from collections.abc import Mapping
from copy import deepcopy, replace
from os import PathLike
from typing import Any

import numpy as np
from ase import Atoms
from scipy.spatial import KDTree

from rosa_sklearn.io import build_structure, read_structures
from rosa_sklearn.pretrained._relaxation import Relaxation
from rosa_sklearn.structures import Geometry


def apply_relaxation(item: Any, geometry: Geometry, relaxation: Relaxation) -> Any:
    """Return a relaxed copy of `item`, whose arrays are `geometry`. A path is read first."""
    cell = geometry.cell @ relaxation.deformation

    def move_sites(positions: np.ndarray) -> np.ndarray:
        displacements = relaxation.displacements
        if not np.array_equal(positions, geometry.positions):
            # A shared site has an entry for each of its elements, and they all move together.
            displacements = displacements[KDTree(geometry.positions).query(positions)[1]]
        return (positions + displacements) @ relaxation.deformation

    if isinstance(item, Geometry):
        return replace(item, cell=cell, positions=move_sites(item.positions))
    if isinstance(item, Atoms):
        atoms = item.copy()  # without the calculator, whose results belong to the old geometry
        atoms.cell[:], atoms.positions[:] = cell, move_sites(item.positions)
        return atoms
    if isinstance(item, str | PathLike):
        return apply_relaxation(read_structures([item])["structure"].iloc[0], geometry, relaxation)
    if isinstance(item, Mapping):
        return _encode_like(item, apply_relaxation(build_structure(item), geometry, relaxation))
    return type(item)(
        type(item.lattice)(cell),
        item.species_and_occu,
        move_sites(item.frac_coords @ geometry.cell),
        charge=item._charge,  # the public attribute falls back on the oxidation states
        coords_are_cartesian=True,
        site_properties=deepcopy(item.site_properties),
        labels=item.labels,
        properties=deepcopy(item.properties),
    )


def _encode_like(template: Mapping, structure: Any) -> dict[str, Any]:
    """Return the structure as a dict in the same format as `template`."""
    if "atoms_json" in template:
        from ase.io.jsonio import encode

        return {**template, "atoms_json": encode(structure)}
    if "positions" in template:
        return {**template, "positions": structure.positions, "cell": structure.cell.array}
    if "lattice_mat" in template:  # JARVIS
        is_cartesian = template["cartesian"]
        coords = structure.positions if is_cartesian else structure.get_scaled_positions(wrap=False)
        lengths, angles = structure.cell.lengths().tolist(), structure.cell.angles().tolist()
        lattice = {"lattice_mat": structure.cell.tolist(), "abc": lengths, "angles": angles}
        return {**template, **lattice, "coords": coords.tolist()}
    return {**template, **structure.as_dict()}
