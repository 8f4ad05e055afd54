"""BACD's default columns: composition, local environments, packing and symmetry."""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import (
    BOUNDARY_OFFSET,
    apply_smoothstep,
    get_element_properties,
)
from rosa_sklearn.featurizers.bacd._composition import COMPOSITION_COLUMNS, compute_composition_row
from rosa_sklearn.featurizers.bacd._sites import SITE_QUANTITIES, compute_standard_site_values
from rosa_sklearn.featurizers.bacd._statistics import Summary
from rosa_sklearn.structures import (
    MIN_DISTANCE,
    Geometry,
    build_standard_cell,
    compute_nonperiodic_widths,
    compute_occupied_volume,
    find_neighbour_pairs,
    find_space_group,
)

_SITE_SUMMARY = Summary(SITE_QUANTITIES)
# A crystal and its mirror image have the same properties, so they get the same row.
_ENANTIOMORPHS = {78: 76, 95: 91, 96: 92, 145: 144, 153: 151, 154: 152, 170: 169, 172: 171}
_ENANTIOMORPHS |= {179: 178, 181: 180, 213: 212}
_PACKING_COLUMNS = [
    Column("Geo", "volume_per_atom", "Å³", "Volume per atom"),
    Column("Geo", "volume_ratio", "", "Volume over that of the elemental solids"),
    Column("Geo", "packing", "", "Share of the volume inside covalent spheres"),
    Column("Geo", "density", "u/Å³", "Mass density"),
    Column("Geo", "electron_density", "1/Å³", "Density of valence s, p and d electrons"),
    Column("Geo", "cohesion_density", "eV/Å³", "Elements' cohesive energy per volume"),
    Column("Geo", "electronic_susceptibility", "", "4π × free atoms' polarisability per volume"),
    Column("Geo", "ionic_susceptibility", "", "4π × ionic polarisability per volume"),
    Column("Geo", "spring_modulus", "eV/Å³", "Bulk modulus of the bonds as springs"),
    Column("Geo", "thickness", "Å", "Least width along an open direction; 0 for a crystal"),
    Column("Geo", "span", "Å", "Greatest width of a molecule or wire; 0 otherwise"),
]
_SYMMETRY_COLUMNS = [
    Column("SG", "number", "", "Space-group number; the lower of a mirror-image pair"),
    Column("SG", "order", "", "Order of the point group"),
    Column("SG", "atoms", "", "Atoms in the primitive cell or molecule"),
    *(
        Column(
            "SG", f"edge_{name}", "Å", f"The {name} edge of the primitive Niggli cell; 0 if open"
        )
        for name in ("first", "second", "third")
    ),
    *(
        Column("SG", f"angle_{name}", "°", f"The {name} angle of that cell, folded below 90°")
        for name in ("least", "middle", "greatest")
    ),
]
EXTENDED_COLUMNS = [
    *COMPOSITION_COLUMNS,
    *_SITE_SUMMARY.columns,
    *_PACKING_COLUMNS,
    *_SYMMETRY_COLUMNS,
]
# The columns that are continuous in the occupancies, and so need no smoothing.
_CONTINUOUS_INDICES = np.flatnonzero(
    [bool(re.search("_mean|fraction|entropy", column.label)) for column in COMPOSITION_COLUMNS]
)


def compute_extended_row(
    geometry: Geometry, symprec: float, trace_occupancy: float, translation_tolerance: float
) -> NDArray[np.float64]:
    """Return the values of `EXTENDED_COLUMNS`."""
    rounding_errors = np.minimum(geometry.occupancies, abs(1 - geometry.occupancies))
    if not np.count_nonzero(rounding_errors[rounding_errors < trace_occupancy]):
        return _compute_row(geometry, symprec, translation_tolerance)
    weighted_rows = [
        weight * _compute_row(rounded, symprec, translation_tolerance)
        for weight, rounded in _iter_rounded_geometries(geometry, rounding_errors, trace_occupancy)
    ]
    row = np.sum(weighted_rows, axis=0)
    row[_CONTINUOUS_INDICES] = compute_composition_row(geometry)[_CONTINUOUS_INDICES]
    return row


def _iter_rounded_geometries(
    geometry: Geometry, rounding_errors: np.ndarray, max_threshold: float
) -> Iterator[tuple[float, Geometry]]:
    """Yield a weight and the geometry with rounded occupancies, for each range of thresholds.

    Extrema and symmetry jump when an atom appears. Their mean over the thresholds is continuous.
    """
    rounding_errors = rounding_errors.round(9)
    overlaps = find_neighbour_pairs(geometry, MIN_DISTANCE - 1e-3 + BOUNDARY_OFFSET)
    thresholds = np.unique([0, max_threshold, *rounding_errors[rounding_errors < max_threshold]])
    for low, high in pairwise(thresholds):
        is_rounded = rounding_errors <= low
        occupancies = np.where(is_rounded, geometry.occupancies.round(), geometry.occupancies)
        is_full = occupancies == 1  # and so excludes the atoms that overlap it
        occupancies[overlaps.first[is_full[overlaps.second]]] = 0
        occupancies[overlaps.second[is_full[overlaps.first]]] = 0
        rounded = replace(geometry, occupancies=occupancies).with_only(occupancies > 0)
        weight = apply_smoothstep(high / max_threshold) - apply_smoothstep(low / max_threshold)
        yield weight, rounded if occupancies.any() else geometry


def _compute_row(geometry: Geometry, symprec: float, translation_tolerance: float) -> NDArray:
    standard_cell = build_standard_cell(geometry, tolerance=translation_tolerance)
    sites = compute_standard_site_values(geometry, translation_tolerance)
    site_matrix = sites.view(np.float64).reshape(len(sites), -1)
    row = np.concatenate(
        [
            compute_composition_row(standard_cell),
            _SITE_SUMMARY.compute_row(
                standard_cell.numbers, standard_cell.occupancies, site_matrix
            ),
            _compute_packing_values(standard_cell, sites),
            _compute_symmetry_values(standard_cell, symprec),
        ]
    )
    # Values that vanish by symmetry must be exactly 0, or a scaler would amplify rounding errors.
    row[np.abs(row) < 1e-10] = 0
    return row


def _compute_packing_values(geometry: Geometry, sites: np.ndarray) -> list[float]:
    properties = get_element_properties(
        "solid_volume",
        "covalent_radius",
        "mass",
        "cohesive_energy",
        "polarisability",
        "s_electrons",
        "p_electrons",
        "d_electrons",
    ).take(geometry.numbers, axis=1)
    properties[1] **= 3
    widths = compute_nonperiodic_widths(geometry)
    densities = geometry.occupancies / compute_occupied_volume(geometry, widths)
    totals = properties.dot(densities).tolist()
    solid_volume, cubed_radius, mass, cohesive_energy, polarisability, *electrons = totals
    return [
        1 / densities.sum(),
        1 / solid_volume,
        4 / 3 * np.pi * cubed_radius,
        mass,
        sum(electrons),
        cohesive_energy,
        4 * np.pi * polarisability,
        4 * np.pi * densities.dot(sites["ionic_polarisability"]),
        densities.dot(sites["stretch_energy"]) / 18,  # Σ k d² / 9V, with each bond listed twice
        widths[0] if len(widths) else 0.0,
        widths[-1] if len(widths) > 1 else 0.0,
    ]


def _compute_symmetry_values(geometry: Geometry, symprec: float) -> list[float]:
    number, order = find_space_group(geometry, symprec)
    metric = geometry.cell.dot(geometry.cell.T).tolist()
    edges = [math.sqrt(metric[axis][axis]) for axis in range(3)]
    cosines = [abs(metric[a][b]) / (edges[a] * edges[b]) for a, b in combinations(range(3), 2)]
    return [
        _ENANTIOMORPHS.get(number, number),
        order,
        geometry.occupancies.sum(),
        *np.where(geometry.pbc, edges, 0.0).tolist(),
        *sorted([math.degrees(math.acos(cosine)) for cosine in cosines]),
    ]
