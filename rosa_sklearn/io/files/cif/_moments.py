"""The magnetic moments of a magnetic CIF, for every atom of the filled cell."""

import numpy as np
from gemmi import cif

from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files.cif._orbits import FilledCell
from rosa_sklearn.io.files.cif._symmetry import Floats, read_magnetic_operations

_POSITION_TOLERANCE = 0.05  # Å


def compute_moments(block: cif.Block, filled_cell: FilledCell, cell: Floats) -> Floats | None:
    """Return each atom's Cartesian moment in μB, or None if the block lists no moments."""
    if not block.find_values("_atom_site_moment_label"):
        return None
    tags = ["label", *(f"crystalaxis_{axis}" for axis in "xyz")]
    if not (rows := block.find("_atom_site_moment_", tags)):
        raise FileError(
            "only _atom_site_moment.crystalaxis_x, _y and _z are read as magnetic moments. "
            "Export the moments in that form"
        )
    # The components refer to unit vectors along the axes. In fractions, they rotate as positions.
    lengths = np.linalg.norm(cell, axis=1)
    by_label = {
        row.str(0): np.nan_to_num([cif.as_number(row[index]) for index in (1, 2, 3)]) / lengths
        for row in rows
    }
    operations, time_reversals = read_magnetic_operations(block)
    rotations = operations[:, :, :3]
    signs = time_reversals * np.linalg.det(rotations)  # a moment is an axial vector
    moments = []
    for sites, positions in filled_cell.iter_orbits():
        moment = np.zeros(3)
        for site in sites:
            moment += site.occupancy * by_label.get(site.label, 0)
        moment /= sum(site.occupancy for site in sites)
        images = rotations @ sites[0].position + operations[:, :, 3]
        for position in positions:
            steps = images - position
            distances = np.linalg.norm((steps - steps.round()) @ cell, axis=1)
            index = distances.argmin()
            is_image = distances[index] < _POSITION_TOLERANCE
            moments.append(signs[index] * rotations[index] @ moment if is_image else moment)
    return np.array(moments) @ cell
