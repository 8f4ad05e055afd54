"""The quantities that the native engine derives from an element's table, cached per element."""

from functools import cache
from typing import NamedTuple

import numpy as np

from rosa_sklearn.electronic._tables import ElementTable, load_element_table
from rosa_sklearn.electronic.native.numerics._curves import (
    RadialCurves,
    build_radial_curves,
    build_scale_derivative,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import (
    HAMILTONIAN,
    MAX_QUADS,
    OVERLAP,
    locate_elements,
)
from rosa_sklearn.electronic.native.numerics._special_functions import (
    RADIAL_WEIGHTS,
    RADII,
    WAVENUMBER_WEIGHTS,
    WAVENUMBERS,
    compute_bessel_transform,
    expand_shells,
    expand_spherical_matrix,
    get_gaunt_coefficients,
    integrate_volume,
    inverse_bessel_transform,
    stack_derivatives,
)
from rosa_sklearn.electronic.native.numerics._tiles import QUAD
from rosa_sklearn.electronic.native.terms._aliasing import (
    AliasSpectra,
    build_alias_spectra,
    extract_sharp_part,
)
from rosa_sklearn.electronic.native.terms._hartree import compute_screened_potential
from rosa_sklearn.electronic.native.terms._two_centre import Shells
from rosa_sklearn.electronic.native.terms._xc import compute_spherical_pbe


class Atom(NamedTuple):
    table: ElementTable
    orbitals: Shells
    orbitals_and_kinetic: Shells  # the orbitals, then −½∇² of them
    projectors: Shells
    compensation_shapes: Shells
    free_occupations: np.ndarray  # of each orbital
    harmonics: np.ndarray  # of each orbital, padded with −1
    # In a block of the lattice matrices that has this atom second:
    block_rows: np.ndarray
    block_columns: np.ndarray  # of S, then of H; padded
    on_site_elements: np.ndarray  # of H
    half_kinetic_tail: np.ndarray  # of the on-site kinetic energy beyond the highest wavenumber
    pseudo_charge: np.ndarray
    potential_integral: float  # of the electrostatic potential, over all space
    density: np.ndarray  # valence and core; this and the next three are transforms
    core_density: np.ndarray
    zero_potential: np.ndarray
    sharp_potential: np.ndarray
    curves: RadialCurves
    scaled_curves: np.ndarray  # their derivative by the density's scale factor
    scaled_integral: float  # the same derivative of `potential_integral`
    aliasing: AliasSpectra
    # Between projectors:
    overlap_correction: np.ndarray
    atomic_hamiltonian: np.ndarray
    sharp_hamiltonian: np.ndarray
    multipoles: np.ndarray  # Δ[L, i, j]
    density_matrix: np.ndarray


@cache
def prepare_atom(number: int, neutral: bool, basis: str) -> Atom:
    table = load_element_table(number, basis)
    orbitals = Shells.from_radial(table.orbital_l, table.orbitals)
    kinetic = Shells(orbitals.l, orbitals.spectra * WAVENUMBERS**2 / 2)
    truncated_kinetic = 2 / np.pi * orbitals.spectra * WAVENUMBER_WEIGHTS @ kinetic.spectra.T
    shapes = Shells.from_radial(np.arange(3), table.compensation_shapes)

    radial = table.orbitals * RADII ** table.orbital_l[:, None]
    valence = table.occupations @ radial**2 / (4 * np.pi)
    if neutral:
        valence *= table.valence_scale
    density = stack_derivatives(valence + table.core_density)
    spectrum = compute_bessel_transform(density[0])
    xc_energy, xc_potential = compute_spherical_pbe(*density, RADII)
    charge, pseudo_charge = table.compensation_charge, integrate_volume(density[0])
    hartree_spectrum = compute_screened_potential(
        spectrum, shapes.spectra[0] * charge, pseudo_charge + charge
    )
    potential = inverse_bessel_transform(hartree_spectrum) + table.zero_potential + xc_potential
    sharp = extract_sharp_part(potential)
    smooth = (
        inverse_bessel_transform(hartree_spectrum - compute_bessel_transform(sharp))
        + table.zero_potential
    )
    scaled = inverse_bessel_transform(compute_screened_potential(spectrum, 0, pseudo_charge))

    waves = table.partial_waves * RADII ** table.projector_l[:, None]
    shells, harmonics = expand_shells(table.projector_l)
    shell_occupations = table.occupations / (2 * table.orbital_l + 1)
    channel_occupations = np.bincount(
        table.orbital_channels, shell_occupations, len(table.projector_l)
    )
    radial_multipoles = table.multipoles[np.ix_(expand_shells(shapes.l)[0], shells, shells)]
    orbital_harmonics = expand_shells(table.orbital_l)[1]
    size, padding = len(orbital_harmonics), MAX_QUADS * QUAD - len(orbital_harmonics)
    (rows, s_columns), (_, h_columns) = (
        locate_elements(-(-size // QUAD), operator) for operator in (OVERLAP, HAMILTONIAN)
    )
    return Atom(
        table=table,
        orbitals=orbitals,
        orbitals_and_kinetic=Shells(*map(np.concatenate, zip(orbitals, kinetic, strict=True))),
        projectors=Shells.from_radial(table.projector_l, table.projectors),
        compensation_shapes=shapes,
        free_occupations=np.repeat(shell_occupations, 2 * table.orbital_l + 1),
        harmonics=np.pad(orbital_harmonics, (0, padding), constant_values=-1),
        block_rows=rows,
        block_columns=np.pad(np.r_[s_columns[:size], h_columns[:size]], (0, 2 * padding)),
        on_site_elements=(rows[:size, None] + h_columns[:size]).ravel(),
        half_kinetic_tail=0.5
        * expand_spherical_matrix(
            table.kinetic_energies - truncated_kinetic, table.orbital_l
        ).ravel(),
        pseudo_charge=pseudo_charge,
        potential_integral=float(integrate_volume(inverse_bessel_transform(hartree_spectrum))),
        density=spectrum,
        core_density=compute_bessel_transform(table.core_density),
        zero_potential=compute_bessel_transform(table.zero_potential),
        sharp_potential=compute_bessel_transform(sharp),
        curves=build_radial_curves(table, density, smooth),
        scaled_curves=build_scale_derivative(density, scaled),
        scaled_integral=float(integrate_volume(scaled)),
        aliasing=build_alias_spectra(
            table.orbital_l, radial, potential - sharp, valence, xc_energy
        ),
        overlap_correction=expand_spherical_matrix(table.overlap_correction, table.projector_l),
        atomic_hamiltonian=expand_spherical_matrix(table.atomic_hamiltonian, table.projector_l),
        sharp_hamiltonian=expand_spherical_matrix(
            waves * sharp * RADIAL_WEIGHTS @ waves.T, table.projector_l
        ),
        multipoles=radial_multipoles
        * get_gaunt_coefficients().T[np.ix_(np.arange(9), harmonics, harmonics)],
        density_matrix=np.diag(channel_occupations[shells]),
    )
