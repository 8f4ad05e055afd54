"""Equivalent representations of a material, and a fingerprint that is invariant to them."""

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list
from scipy.spatial.transform import Rotation


def convert_to_atoms(geometry):
    return Atoms(geometry.numbers, geometry.positions, cell=geometry.cell, pbc=geometry.pbc)


def randomize_representation(atoms, seed, *, repeat=True):
    """Return the atoms repeated, reordered, unwrapped, rotated and shifted, in a skewed cell."""
    rng = np.random.default_rng(seed)
    atoms = atoms.repeat(np.where(atoms.pbc & repeat, rng.integers(1, 4, 3), 1))
    atoms = atoms[rng.permutation(len(atoms))]
    periodic = np.flatnonzero(atoms.pbc)
    cell = atoms.cell.array.copy()
    for _ in range(4 if len(periodic) > 1 else 0):
        target, source = rng.choice(periodic, 2, replace=False)
        cell[target] += rng.integers(-3, 4) * cell[source]
    cell *= rng.choice([-1, 1], (3, 1))
    lattice_shifts = rng.integers(-2, 3, (len(atoms), 3)) * atoms.pbc
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    atoms.positions = (atoms.positions + lattice_shifts @ cell) @ rotation + rng.normal(size=3) * 5
    atoms.cell = cell @ rotation
    return atoms


def list_distances(geometry, cutoff=6.123):
    return np.sort(neighbor_list("d", convert_to_atoms(geometry), cutoff))
