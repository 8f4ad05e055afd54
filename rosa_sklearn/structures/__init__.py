"""Geometry, validation, the standard cell, symmetry and neighbours."""

from rosa_sklearn.structures._box import Box, compute_nonperiodic_widths, compute_occupied_volume
from rosa_sklearn.structures._checks import (
    GEOMETRY_VERSION,
    MIN_DISTANCE,
    check_atom_count,
    validate_geometry,
)
from rosa_sklearn.structures._equivalence import (
    Inversion,
    find_inversion,
    map_to_primitive_cell,
    map_to_validated_atoms,
)
from rosa_sklearn.structures._geometry import Geometry, SharedGeometry, cache_on_geometry
from rosa_sklearn.structures._lattice import compute_determinant, invert_matrix
from rosa_sklearn.structures._neighbours import (
    Neighbours,
    Pairs,
    build_neighbour_lists,
    find_neighbour_pairs,
)
from rosa_sklearn.structures._primitive import (
    ROUNDED_TRANSLATION_TOLERANCE,
    TRANSLATION_TOLERANCE,
    find_primitive_cell,
)
from rosa_sklearn.structures._space_group import find_space_group
from rosa_sklearn.structures._standard_cell import apply_canonical_setting, build_standard_cell
from rosa_sklearn.structures._symmetry import Symmetry, find_symmetry

__all__ = [
    "GEOMETRY_VERSION",
    "MIN_DISTANCE",
    "ROUNDED_TRANSLATION_TOLERANCE",
    "TRANSLATION_TOLERANCE",
    "Box",
    "Geometry",
    "Inversion",
    "Neighbours",
    "Pairs",
    "SharedGeometry",
    "Symmetry",
    "apply_canonical_setting",
    "build_neighbour_lists",
    "build_standard_cell",
    "cache_on_geometry",
    "check_atom_count",
    "compute_determinant",
    "compute_nonperiodic_widths",
    "compute_occupied_volume",
    "find_inversion",
    "find_neighbour_pairs",
    "find_primitive_cell",
    "find_space_group",
    "find_symmetry",
    "invert_matrix",
    "map_to_primitive_cell",
    "map_to_validated_atoms",
    "validate_geometry",
]
