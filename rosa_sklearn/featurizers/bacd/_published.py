"""BACD's 325 published columns, with the original's peculiarities."""

import numpy as np
from numpy.typing import NDArray

from rosa_sklearn._compile import kernel
from rosa_sklearn.featurizers._base import Column
from rosa_sklearn.featurizers._elements import get_element_properties
from rosa_sklearn.featurizers.bacd._statistics import Quantity, Summary
from rosa_sklearn.structures import (
    Box,
    Geometry,
    compute_nonperiodic_widths,
    compute_occupied_volume,
    find_primitive_cell,
    find_space_group,
)

_STATISTICS = "mean max min std"
_PROPERTIES = {
    "van_der_waals_radius": ("A", "Å", "Van der Waals radius"),
    "electrical_resistivity": ("A", "Ω m", "Electrical resistivity"),
    "velocity_of_sound": ("A", "m/s", "Velocity of sound"),
    "reflectivity": ("A", "%", "Reflectivity"),
    "poissons_ratio": ("A", "", "Poisson's ratio"),
    "molar_volume": ("A", "cm³/mol", "Molar volume"),
    "thermal_conductivity": ("T", "W/(m K)", "Thermal conductivity"),
    "melting_point": ("T", "K", "Melting point"),
    "critical_temperature": ("T", "K", "Critical temperature"),
    "superconduction_temperature": ("T", "K", "Superconduction temperature"),
    "liquid_range": ("T", "K", "Liquid range"),
    "bulk_modulus": ("A", "GPa", "Bulk modulus"),
    "youngs_modulus": ("A", "GPa", "Young's modulus"),
    "brinell_hardness": ("A", "MPa", "Brinell hardness"),
    "rigidity_modulus": ("A", "GPa", "Rigidity modulus"),
    "vickers_hardness": ("A", "MPa", "Vickers hardness"),
    "density_of_solid": ("A", "kg/m³", "Density of the solid"),
    "coefficient_of_linear_thermal_expansion": ("T", "1/K", "Linear thermal expansion"),
    "average_ionic_radius": ("A", "Å", "Average ionic radius"),
    "average_cationic_radius": ("A", "Å", "Average cationic radius"),
    "average_anionic_radius": ("A", "Å", "Average anionic radius"),
}
_TABLE_NAMES = ["number", *(f"published_{name}" for name in _PROPERTIES)]
_SUMMARY = Summary(
    {"number": Quantity("A", "", "Atomic number", _STATISTICS)}
    | {name: Quantity(*fields, _STATISTICS) for name, fields in _PROPERTIES.items()}
)

PUBLISHED_COLUMNS = [
    *_SUMMARY.columns,
    Column("Geo", "volume_per_atom", "Å³", "Volume per atom"),
    Column("Geo", "empty_volume", "Å³", "Cell volume less the ionic spheres"),
    Column("A", "metal_fraction", "", "Atomic fraction of s-, d- and f-block metals"),
    *Summary({"distance": Quantity("Geo", "Å", "Distance matrix", _STATISTICS)}).columns,
    *(Column("SG", f"is_{n}", "", f"1 if the space group is number {n}") for n in range(1, 231)),
]


def compute_published_row(
    geometry: Geometry, symprec: float, translation_tolerance: float
) -> NDArray[np.float64]:
    """Return the values of `PUBLISHED_COLUMNS`, for the cell as it was given."""
    numbers, occupancies = geometry.numbers, geometry.occupancies
    properties = get_element_properties(*_TABLE_NAMES).take(numbers, axis=1).T.copy()
    radius, is_metal, group = get_element_properties(
        "published_average_ionic_radius", "metal", "group"
    )[:, numbers]
    atom_count = occupancies.sum()
    metal_fraction = occupancies @ np.where(group <= 12, is_metal, 0.0) / atom_count
    volume = compute_occupied_volume(geometry, compute_nonperiodic_widths(geometry))
    empty_volume = volume - 4 / 3 * np.pi * occupancies @ radius**3
    box = Box.from_geometry(geometry)
    mean, maximum, deviation = _compute_distance_statistics(
        box.fractions, occupancies / atom_count, box.cell, box.dimensions
    )
    primitive = find_primitive_cell(geometry, box, tolerance=translation_tolerance)
    one_hot = np.zeros(230)
    one_hot[find_space_group(primitive, symprec).number - 1] = 1
    return np.concatenate(
        [
            _SUMMARY.compute_row(numbers, occupancies, properties),
            [volume / atom_count, empty_volume, metal_fraction],
            [mean, maximum, 0.0, deviation],  # the matrix's diagonal makes the minimum 0
            one_hot,
        ]
    )


@kernel
def _compute_distance_statistics(
    fractions: np.ndarray, weights: np.ndarray, cell: np.ndarray, dimensions: int
) -> tuple[float, float, float]:
    """Return the mean, maximum and deviation of minimum-image distances in a reduced cell."""
    images = np.zeros((3, 3**dimensions))
    for image in range(images.shape[1]):
        for axis in range(dimensions):
            for component in range(3):
                images[component, image] += (image // 3**axis % 3 - 1) * cell[axis, component]
    mean = mean_square = max_square = 0.0
    for i in range(len(weights)):
        for j in range(i):
            x = y = z = 0.0
            for axis in range(3):
                offset = fractions[j, axis] - fractions[i, axis]
                if axis < dimensions:
                    offset -= np.rint(offset)
                x, y, z = (
                    x + offset * cell[axis, 0],
                    y + offset * cell[axis, 1],
                    z + offset * cell[axis, 2],
                )
            square = x * x + y * y + z * z
            for n in range(images.shape[1]):
                u, v, w = x + images[0, n], y + images[1, n], z + images[2, n]
                square = min(square, u * u + v * v + w * w)
            mean += 2 * weights[i] * weights[j] * np.sqrt(square)
            mean_square += 2 * weights[i] * weights[j] * square
            max_square = max(max_square, square)
    return mean, np.sqrt(max_square), np.sqrt(max(mean_square - mean**2, 0.0))
