"""Write the native engine's per-element tables from GPAW's PAW data sets.

Run as ``python -m tools.generate_paw_tables``.
"""

from contextlib import suppress

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from gpaw.dft import Parameters
from gpaw.sphere.gaunt import gaunt
from gpaw.utilities import unpack_density, unpack_hermitian
from gpaw.xc import XC

from rosa_sklearn.electronic._gpaw_engine import resolve_gpaw_basis
from rosa_sklearn.electronic._tables import BASES, TABLES_FILE, ElementTable, get_table_prefix
from rosa_sklearn.electronic.native.numerics._special_functions import (
    RADIAL_WEIGHTS,
    RADII,
    integrate_volume,
)

# GPAW filters the lanthanides' projectors to suit its grid; this is the grid that we match.
REFERENCE_SPACING = 0.12
SQRT_4PI = np.sqrt(4 * np.pi)


def sample_splines(splines: list) -> np.ndarray:
    return np.array([spline.map(RADII) for spline in splines], dtype=np.float32)


def compute_kinetic_energies(orbitals: list) -> np.ndarray:
    """Integrate on a grid fine enough for the kink where each orbital is truncated."""
    r, step = np.linspace(0, RADII[-1], 16001, retstep=True)
    l = np.array([spline.l for spline in orbitals])[:, None]
    radial = np.array([spline.map(r) for spline in orbitals]) * r**l
    derivatives = np.diff(radial * r) / step
    return (derivatives @ derivatives.T + l * (l + 1) * radial @ radial.T) * step / 2 * (l == l.T)


def generate_table(number: int, basis: str) -> ElementTable:
    """Raises FileNotFoundError for an element that GPAW has no data set for."""
    atom = Atoms([number], cell=[2, 2, 2], pbc=True)
    parameters = Parameters(
        mode="lcao", basis=resolve_gpaw_basis(basis), xc="PBE", h=REFERENCE_SPACING, symmetry="off"
    )
    setup = parameters.dft_component_builder(atom).setups[0]

    packed = setup.initialize_density_matrix(
        setup.calculate_initial_occupation_numbers(0.0, False, charge=0.0, nspins=1)
    )
    density = packed[0]
    hamiltonian = np.zeros_like(packed)
    xc_energy = XC("PBE").calculate_paw_correction(setup, packed, hamiltonian)
    hamiltonian += setup.K_p + setup.M_p + setup.MB_p + 2 * setup.M_pp @ density

    # The free atom is spherical, so the m = 0 entries determine each matrix.
    projector_l = np.array(setup.l_j)
    axial_indices = np.cumsum(2 * projector_l + 1) - projector_l - 1
    radial_part = np.ix_(axial_indices, axial_indices)
    axial = projector_l * (projector_l + 1)
    angular = gaunt(3)[np.ix_(axial, axial, [0, 2, 6])]
    multipoles = np.divide(
        setup.Delta_iiL[radial_part][:, :, [0, 2, 6]],
        angular,
        out=np.zeros_like(angular),
        where=abs(angular) > 1e-9,
    )

    shapes = sample_splines(setup.ghat_l).astype(float)
    for l, shape in enumerate(shapes):  # GPAW normalises these on its grid
        shape /= shape * RADII ** (2 * l) @ RADIAL_WEIGHTS

    bound = np.flatnonzero(np.array(setup.n_j) > 0)
    orbitals = sample_splines(setup.basis_functions_J)
    orbital_l = np.array([spline.l for spline in setup.basis_functions_J])
    added = 0, len(orbitals) - len(bound)  # empty orbitals, after the bound states
    occupations = np.pad(np.array(setup.f_j, float)[bound], added)
    valence_density = occupations @ (orbitals * RADII ** orbital_l[:, None]) ** 2 / (4 * np.pi)
    core_density = sample_splines([setup.nct])[0] / np.float32(SQRT_4PI)
    monopole = np.sum(unpack_density(density) * setup.Delta_iiL[:, :, 0]) + setup.Delta0
    waves = [
        setup.rgd.spline(wave, 2 * max(setup.rcut_j) + 0.5, l, points=200)
        for wave, l in zip(setup.data.phit_jg, setup.l_j, strict=True)
    ]
    return ElementTable(
        orbital_l=orbital_l,
        orbitals=orbitals,
        occupations=occupations,
        orbital_channels=np.pad(bound, added),
        kinetic_energies=compute_kinetic_energies(setup.basis_functions_J),
        projector_l=projector_l,
        projectors=sample_splines(setup.pt_j),
        partial_waves=sample_splines(waves),
        compensation_shapes=shapes.astype(np.float32),
        core_density=core_density,
        zero_potential=sample_splines([setup.vbar])[0] / np.float32(SQRT_4PI),
        overlap_correction=setup.dO_ii[radial_part],
        atomic_hamiltonian=unpack_hermitian(hamiltonian[0])[radial_part],
        multipoles=np.moveaxis(multipoles, 2, 0),
        valence=np.array(setup.Nv),
        pseudo_charge=integrate_volume(valence_density + core_density),
        compensation_charge=np.array(SQRT_4PI * monopole),
        energies=np.array(
            [
                setup.Kc + setup.K_p @ density,
                setup.M + density @ (setup.M_p + setup.M_pp @ density),
                setup.MB + setup.MB_p @ density,
                xc_energy,
            ]
        ),
    )


def generate_tables() -> dict[str, np.ndarray]:
    arrays = {}
    for number, symbol in enumerate(chemical_symbols[1:], start=1):
        for prefix, basis in {get_table_prefix(symbol, name): name for name in BASES[::-1]}.items():
            with suppress(FileNotFoundError):
                table = generate_table(number, basis)
                arrays |= {f"{prefix}.{name}": value for name, value in table._asdict().items()}
    return arrays


if __name__ == "__main__":
    np.savez_compressed(TABLES_FILE, allow_pickle=False, **generate_tables())
