"""Filling a cell with the images of a CIF's sites under its symmetry operations.

gemmi's own expansion merges all images within 0.4 Å, which halves a split site. It also leaves
0.333 short of 1/3, does not merge coincident sites, and supports no shifts such as 1/5. With NumPy
and a k-d tree instead of the kernel, a file takes 40 to 60% longer to read.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rosa_sklearn._compile import strict_kernel
from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files.cif._sites import Site
from rosa_sklearn.io.files.cif._symmetry import Floats

MAX_IMAGES = 3_000_000  # sites times operations
MAX_OPERATIONS = 2000  # no space group has over 192, but a supercell of it has more
_MAX_MERGE_RADIUS = 0.4  # Å: closer images of a full site cannot be two atoms
_MIN_MERGE_RADIUS = 0.03  # Å: closer positions differ only by rounding
_OCCUPANCY_TOLERANCE = 0.0201


@dataclass
class FilledCell:
    """The atoms of the cell, ordered by orbit."""

    orbit_sites: list[list[Site]]  # the coincident sites of each orbit
    multiplicities: list[int]
    positions: Floats

    def iter_orbits(self) -> Iterator[tuple[list[Site], Floats]]:
        start = 0
        for sites, multiplicity in zip(self.orbit_sites, self.multiplicities, strict=True):
            yield sites, self.positions[start : start + multiplicity]
            start += multiplicity

    def has_declared_multiplicities(self) -> bool:
        declared = [
            re.findall(r"\d+", sites[0].multiplicity_text)[:1] for sites in self.orbit_sites
        ]
        return declared == [[str(multiplicity)] for multiplicity in self.multiplicities]


def fill_cell(sites: list[Site], operations: Floats, cell: Floats) -> FilledCell:
    """Apply the operations, and merge the sites that then coincide."""
    if len(sites) * len(operations) > MAX_IMAGES or len(operations) > MAX_OPERATIONS:
        raise FileError(
            f"{len(sites):,} sites with {len(operations):,} symmetry operations exceed the limits "
            f"of {MAX_OPERATIONS:,} operations and {MAX_IMAGES:,} images. Use a smaller cell"
        )
    max_length = max(math.hypot(*vector) for vector in cell.tolist())
    radii = np.array([_compute_merge_radius(site, max_length) for site in sites])
    points = np.array([site.position for site in sites])
    positions, multiplicities, representatives = _generate_orbits(
        points, radii, operations, cell, _MIN_MERGE_RADIUS / max_length
    )
    orbits: dict[int, list[Site]] = {}
    for site, representative in zip(sites, representatives.tolist(), strict=True):
        _add_to_orbit(orbits.setdefault(representative, []), site)
    return FilledCell(list(orbits.values()), [n for n in multiplicities.tolist() if n], positions)


def _compute_merge_radius(site: Site, max_cell_length: float) -> float:
    """A partly filled site may be split, so its images merge only within its digits' rounding."""
    if site.occupancy > 0.99:
        return _MAX_MERGE_RADIUS
    decimals = max(len(text.partition(".")[2].partition("(")[0]) for text in site.position_texts)
    return min(max(1.1 * max_cell_length / 10**decimals, _MIN_MERGE_RADIUS), _MAX_MERGE_RADIUS)


def _add_to_orbit(orbit: list[Site], site: Site) -> None:
    """Append the site, unless it duplicates one that is already on the orbit."""
    total, uncertainty = site.occupancy, site.occupancy_uncertainty
    for other in orbit:
        has_same_contents = (other.element, other.occupancy) == (site.element, site.occupancy)
        if has_same_contents and (other.position != site.position or site.occupancy > 0.505):
            return
        total, uncertainty = total + other.occupancy, uncertainty + other.occupancy_uncertainty
    orbit.append(site)
    if total > 1 + _OCCUPANCY_TOLERANCE + 3 * uncertainty:
        labels = " and ".join(repr(other.label) for other in orbit)
        raise FileError(
            f"the occupancy at the site of {labels} is {total:g}, which is more than one atom. "
            "Correct the occupancies, the positions or the space group's origin"
        )


@strict_kernel
def _generate_orbits(
    points: Floats, radii: Floats, operations: Floats, cell: Floats, tolerance: float
) -> tuple[Floats, np.ndarray, np.ndarray]:
    """Return the atoms, each site's multiplicity, and the first site of each site's orbit.

    The atoms are stored in linked cell lists, so the time is linear in their number.
    """
    capacity = len(points) * len(operations)
    atoms = np.empty((capacity, 3))
    atom_sites, links = np.empty(capacity, np.int64), np.empty(capacity, np.int64)
    multiplicities, representatives = np.zeros(len(points), np.int64), np.arange(len(points))
    bin_count = 1 + int(capacity ** (1 / 3))
    heads = np.full((bin_count, bin_count, bin_count), -1, np.int64)
    image, atom_count = np.empty(3), 0
    for site in range(len(points)):
        point = points[site]
        _snap_to_special_position(point, radii[site], operations, cell)
        atom = _find_nearby_atom(point, tolerance, atoms, heads, links)
        if atom >= 0:
            representatives[site] = atom_sites[atom]
            continue
        for index in range(len(operations)):
            _apply_operation(operations[index], point, image)
            if _find_nearby_atom(image, 1e-9, atoms, heads, links) < 0:
                for axis in range(3):
                    atoms[atom_count, axis] = image[axis] - np.floor(image[axis] + 1e-12)
                x = _compute_bin(image[0], bin_count) % bin_count
                y = _compute_bin(image[1], bin_count) % bin_count
                z = _compute_bin(image[2], bin_count) % bin_count
                atom_sites[atom_count], links[atom_count] = site, heads[x, y, z]
                heads[x, y, z] = atom_count
                multiplicities[site] += 1
                atom_count += 1
    return atoms[:atom_count], multiplicities, representatives


@strict_kernel
def _snap_to_special_position(
    point: Floats, radius: float, operations: Floats, cell: Floats
) -> None:
    """Move the point to the mean of its images within the radius, such as 0.333 to 1/3."""
    step, total = np.empty(3), np.empty(3)
    for _ in range(4):  # a move may bring more images within the radius
        total[0] = total[1] = total[2] = count = 0.0
        for index in range(len(operations)):
            _apply_operation(operations[index], point, step)
            squared = 0.0
            for axis in range(3):
                step[axis] -= point[axis] + np.rint(step[axis] - point[axis])
            for k in range(3):
                squared += (step[0] * cell[0, k] + step[1] * cell[1, k] + step[2] * cell[2, k]) ** 2
            if squared < radius**2:
                count += 1
                for axis in range(3):
                    total[axis] += step[axis]
        if abs(total[0]) + abs(total[1]) + abs(total[2]) < 1e-12:
            return
        for axis in range(3):
            point[axis] += total[axis] / count


@strict_kernel
def _find_nearby_atom(
    point: Floats, tolerance: float, atoms: Floats, heads: np.ndarray, links: np.ndarray
) -> int:
    """Return the index of an atom that is within the tolerance along each axis, or -1."""
    n = len(heads)
    u, v, w = point[0], point[1], point[2]
    for x in range(_compute_bin(u - tolerance, n), _compute_bin(u + tolerance, n) + 1):
        for y in range(_compute_bin(v - tolerance, n), _compute_bin(v + tolerance, n) + 1):
            for z in range(_compute_bin(w - tolerance, n), _compute_bin(w + tolerance, n) + 1):
                atom = heads[x % n, y % n, z % n]
                while atom >= 0:
                    max_step = 0.0
                    for axis in range(3):
                        step = atoms[atom, axis] - point[axis]
                        max_step = max(max_step, abs(step - np.rint(step)))
                    if max_step < tolerance:
                        return atom
                    atom = links[atom]
    return -1


@strict_kernel
def _apply_operation(operation: Floats, point: Floats, image: Floats) -> None:
    for axis in range(3):
        row = operation[axis]
        image[axis] = row[0] * point[0] + row[1] * point[1] + row[2] * point[2] + row[3]


@strict_kernel
def _compute_bin(fraction: float, bin_count: int) -> int:
    return int(np.floor(fraction * bin_count))
