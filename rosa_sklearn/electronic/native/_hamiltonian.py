"""H, S and the energy terms, assembled from per-element tables in Hartree and Bohr."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from ase.units import Bohr, Hartree

from rosa_sklearn.electronic._symmetry import CellSymmetry
from rosa_sklearn.electronic.native._atom import Atom, prepare_atom
from rosa_sklearn.electronic.native.numerics._curves import stack_curves
from rosa_sklearn.electronic.native.numerics._grid import build_grid
from rosa_sklearn.electronic.native.numerics._grid_shape import (
    NEAREST,
    choose_grid_shape,
    choose_symmetric_grid_shape,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    TILE_STRIDE,
    LatticeMatrices,
    allocate_matrices,
    get_pair_offsets,
)
from rosa_sklearn.electronic.native.numerics._symmetrization import (
    compute_orbit_sizes,
    symmetrize_matrices,
)
from rosa_sklearn.electronic.native.terms._aliasing import subtract_aliasing_errors
from rosa_sklearn.electronic.native.terms._hartree import (
    GaussianField,
    compute_screened_potential,
    compute_screened_source,
)
from rosa_sklearn.electronic.native.terms._local import add_local_potential
from rosa_sklearn.electronic.native.terms._projectors import (
    Projections,
    add_projector_terms,
    screen_projections,
)
from rosa_sklearn.electronic.native.terms._two_centre import (
    BlockDestination,
    Shells,
    add_two_centre_blocks,
    compute_pair_weights,
    find_orbital_pairs,
    find_projector_pairs,
    select_pairs,
)
from rosa_sklearn.structures import Geometry, Pairs, compute_determinant, invert_matrix

_SQRT_4PI = np.sqrt(4 * np.pi)
_S_SHELL = np.zeros(1, int)


class Hamiltonian(NamedTuple):
    matrices: LatticeMatrices  # with inversion, valid only between the parity-adapted orbitals
    offset: float  # added to the levels, to set their zero
    electrons: int
    energies: dict[str, float]  # those of `Spectrum`, in eV


class _System(NamedTuple):
    box: Geometry
    inverse_cell: np.ndarray
    atoms: list[Atom]  # one for each species
    species: np.ndarray  # of each site
    sites: list[np.ndarray]  # of each species
    pairs: Pairs
    symmetry: CellSymmetry | None
    multiplicities: np.ndarray  # the orbit's size at the first site of each orbit, and 0 elsewhere


class _Electrostatics(NamedTuple):
    density_scale: float
    screened: np.ndarray  # the transform of each species' short-ranged potential
    field: GaussianField
    offset: float  # added to the potential last, to set its zero
    coulomb_energy: float
    zero_energy: float
    sharp_energy: float  # the part of ∫ ṽ (ñ − ñ_c) that is not on the grid


def build_hamiltonian(
    box: Geometry, basis: str, neutral_atoms: bool, symmetry: CellSymmetry | None, gamma_only: bool
) -> Hamiltonian:
    """Assemble the matrices, which are valid at any k-point unless `gamma_only`."""
    system = _build_system(box, basis, neutral_atoms, symmetry)
    atoms, species = system.atoms, system.species
    projections = _compute_projections(system)
    orbital_counts = np.array([len(atom.free_occupations) for atom in atoms]).take(species)
    radii = projections.radii.take(species)
    matrices = allocate_matrices(system.box, system.inverse_cell, orbital_counts, radii, gamma_only)

    electrostatics = _compute_electrostatics(system)
    xc_energy, grid_energy = _add_grid_terms(system, electrostatics, matrices)
    paw_energy = _add_paw_terms(system, electrostatics, projections, matrices)
    _add_two_centre_terms(system, matrices)
    if symmetry:
        _symmetrize_operators(system, symmetry, matrices)

    counts = np.bincount(species)
    electrons = round(counts.dot([atom.table.valence for atom in atoms]))
    kinetic, coulomb, zero, xc = counts.dot([atom.table.energies for atom in atoms]).tolist()
    # The band energy counts the potential energy too; the kinetic correction subtracts it.
    potential_energy = grid_energy + electrostatics.sharp_energy + paw_energy
    energies = {
        "coulomb": coulomb + electrostatics.coulomb_energy,
        "zero": zero + electrostatics.zero_energy,
        "xc": xc + xc_energy,
        "kinetic_correction": kinetic - potential_energy - electrons * electrostatics.offset,
    }
    energies = {name: value * Hartree for name, value in energies.items()}
    return Hamiltonian(matrices, electrostatics.offset, electrons, energies)


def compute_mean_potential(cell: Geometry) -> float:
    """Return a crystal's energy zero in eV, from its free atoms' vacuum level; otherwise 0."""
    if not cell.pbc.all():
        return 0.0
    integral = sum(
        prepare_atom(z, True, "minimal").potential_integral for z in cell.numbers.tolist()
    )
    return Hartree * integral / abs(np.linalg.det(cell.cell / Bohr))


def _build_system(
    box: Geometry, basis: str, neutral_atoms: bool, symmetry: CellSymmetry | None
) -> _System:
    box = symmetry.box if symmetry else box
    box = replace(box, cell=box.cell / Bohr, positions=box.positions / Bohr)
    numbers = sorted(set(box.numbers.tolist()))
    species = np.searchsorted(numbers, box.numbers)
    atoms = [prepare_atom(number, neutral_atoms, basis) for number in numbers]
    sites = [(species == index).nonzero()[0] for index in range(len(atoms))]
    multiplicities = np.ones(len(species), int)
    if symmetry:
        representatives = symmetry.group.permutations.min(axis=0)
        multiplicities = np.bincount(representatives, minlength=len(species))
    inverse, pairs = invert_matrix(box.cell), find_orbital_pairs(box)
    return _System(box, inverse, atoms, species, sites, pairs, symmetry, multiplicities)


def _compute_projections(system: _System) -> Projections:
    """Compute P = ⟨projector | orbital⟩ for the projectors of the inequivalent atoms."""
    atoms, pairs = system.atoms, find_projector_pairs(system.pairs, system.multiplicities > 0)
    height = max(len(atom.density_matrix) for atom in atoms)
    width = max(len(atom.free_occupations) for atom in atoms)
    values = np.zeros((len(pairs.first), height, width), np.float32)
    offsets = np.arange(0, values.size, height * width)
    destination = BlockDestination.from_row_major(offsets, (height, width), len(atoms))
    projectors, orbitals = [a.projectors for a in atoms], [a.orbitals for a in atoms]
    add_two_centre_blocks(values, destination, projectors, orbitals, system.species, pairs)
    return screen_projections(pairs, values, system.species)


def _compute_electrostatics(system: _System) -> _Electrostatics:
    """Scale the density to make the cell neutral, and find its potential and pair energies."""
    box, atoms, species = system.box, system.atoms, system.species
    counts = np.bincount(species)
    pseudo = np.array([atom.pseudo_charge for atom in atoms])
    compensation = np.array([atom.table.compensation_charge for atom in atoms])
    scale = -(counts @ compensation) / (counts @ pseudo)
    net = scale * pseudo + compensation

    density = scale * np.array([atom.density for atom in atoms])
    monopoles = np.array([atom.compensation_shapes.spectra[0] for atom in atoms])
    screened = compute_screened_potential(density, monopoles * compensation[:, None], net[:, None])
    field = GaussianField(box.cell, box.pbc, box.positions, net[species])
    integrals = [atom.potential_integral + (scale - 1) * atom.scaled_integral for atom in atoms]
    mean = counts @ integrals / abs(compute_determinant(box.cell))

    weights = compute_pair_weights(species, system.pairs)

    def sum_over_pairs(first: np.ndarray | list, second: np.ndarray) -> float:
        return np.vdot((weights * second).sum(axis=1), first)

    valence = density - [atom.core_density for atom in atoms]
    return _Electrostatics(
        density_scale=scale,
        screened=screened,
        field=field,
        offset=-mean if box.pbc.all() else 0.0,
        coulomb_energy=sum_over_pairs(compute_screened_source(screened, net[:, None]), screened)
        + field.energy,
        zero_energy=sum_over_pairs([atom.zero_potential for atom in atoms], density),
        sharp_energy=sum_over_pairs([atom.sharp_potential for atom in atoms], valence),
    )


def _add_grid_terms(
    system: _System, electrostatics: _Electrostatics, matrices: LatticeMatrices
) -> np.ndarray:
    """Add ⟨φ|ṽ|φ⟩ less its aliasing errors. Return E_xc and ∫ ṽ (ñ − ñ_c)."""
    box, atoms, symmetry = system.box, system.atoms, system.symmetry
    inverse = system.inverse_cell
    if symmetry and symmetry.is_point_group:
        grid_shape = choose_symmetric_grid_shape(box, inverse, symmetry.group, symmetry.centre)
    else:
        grid_shape = choose_grid_shape(box, inverse, symmetry.centre if symmetry else None)
    grid = build_grid(box, inverse, grid_shape)
    positions = box.positions - grid_shape.origin.dot(box.cell)
    curves = stack_curves(
        [a.curves for a in atoms], [a.scaled_curves for a in atoms], electrostatics.density_scale
    )
    background = electrostatics.field.evaluate_on_grid(grid_shape.shape, grid_shape.origin)
    energies = add_local_potential(matrices, grid, positions, system.species, curves, background)
    aliases = (2 * np.pi * grid_shape.shape * NEAREST).dot(inverse.T)
    for atom, sites in zip(atoms, system.sites, strict=True):
        energies -= subtract_aliasing_errors(
            matrices, aliases, positions, sites, atom.aliasing, atom.on_site_elements
        )
    return energies


def _add_paw_terms(
    system: _System,
    electrostatics: _Electrostatics,
    projections: Projections,
    matrices: LatticeMatrices,
) -> float:
    """Add P† dH P and P† dO P, with dH = its atomic part + Σ Δ_L ∫ v_H ĝ_L. Return Σ D·dH."""
    atoms, species, pairs = system.atoms, system.species, projections.pairs
    potentials = [Shells(_S_SHELL, v) for v in _SQRT_4PI * electrostatics.screened[:, None]]
    shapes = [atom.compensation_shapes for atom in atoms]
    moment_count = len(atoms[0].multipoles)
    moments = np.zeros((len(species), moment_count), np.float32)
    offsets = pairs.first * moment_count  # an atom's pairs accumulate
    destination = BlockDestination.from_row_major(offsets, (moment_count, 1), len(atoms))
    add_two_centre_blocks(moments, destination, shapes, potentials, species, pairs)
    moments[:, 0] += _SQRT_4PI * electrostatics.field.at_atoms  # too smooth for higher moments

    projector_counts = np.array([len(atom.density_matrix) for atom in atoms]).take(species)
    height = projections.values.shape[1]
    corrections = np.zeros((len(species), 2, height, height), np.float32)
    energy = 0.0
    for atom, sites in zip(atoms, system.sites, strict=True):
        size = len(atom.density_matrix)
        polarised = moments.take(sites, axis=0).dot(atom.multipoles.reshape(-1, size * size))
        dh = atom.atomic_hamiltonian.ravel() + polarised
        energy += system.multiplicities.take(sites).dot(dh).dot(atom.density_matrix.ravel())
        corrections[sites, 0, :size, :size] = dh.reshape(-1, size, size) + atom.sharp_hamiltonian
        corrections[sites, 1, :size, :size] = atom.overlap_correction
    corrections *= system.multiplicities.astype(np.float32)[:, None, None, None]
    add_projector_terms(matrices, projections, corrections, projector_counts)
    return energy


def _add_two_centre_terms(system: _System, matrices: LatticeMatrices) -> None:
    """Add the overlap ⟨φ|φ⟩ and the kinetic energy ⟨φ|−½∇²|φ⟩."""
    atoms, pairs = system.atoms, system.pairs
    offsets = get_pair_offsets(matrices, pairs)
    weights = np.where(pairs.distances > 0, np.float32(1), np.float32(0.5))
    if system.symmetry:
        weights *= compute_orbit_sizes(matrices, system.symmetry.group)[np.abs(offsets)]
        [indices] = weights.nonzero()
        pairs, offsets, weights = select_pairs(pairs, indices), offsets[indices], weights[indices]
    # Only an atom and its own image can be stored transposed, which is the opposite vector's block.
    pairs = pairs._replace(vectors=pairs.vectors * np.sign(offsets)[:, None])
    destination = BlockDestination(
        abs(offsets).astype(int) * TILE_STRIDE,
        weights,
        np.array([atom.block_rows for atom in atoms]),
        np.array([atom.block_columns for atom in atoms]),
    )
    left, right = [a.orbitals for a in atoms], [a.orbitals_and_kinetic for a in atoms]
    add_two_centre_blocks(matrices.tiles, destination, left, right, system.species, pairs)
    elements, on_site = matrices.tiles.reshape(-1), matrices.offsets.diagonal()[0] * TILE_STRIDE
    for atom, sites in zip(atoms, system.sites, strict=True):
        elements[on_site.take(sites)[:, None] + atom.on_site_elements] += atom.half_kinetic_tail


def _symmetrize_operators(
    system: _System, symmetry: CellSymmetry, matrices: LatticeMatrices
) -> None:
    """Average over the group, less its inversion, which the parity-adapted orbitals supply."""
    group, rotations = symmetry.group, symmetry.harmonic_rotations
    if symmetry.centre is not None:
        is_proper = np.linalg.det(symmetry.cartesian_rotations) > 0
        group, rotations = group.select_operations(is_proper), rotations.compress(is_proper, axis=0)
    if group.order > 1:
        harmonics = np.array([atom.harmonics for atom in system.atoms])
        symmetrize_matrices(matrices, group, rotations, system.species, harmonics)
