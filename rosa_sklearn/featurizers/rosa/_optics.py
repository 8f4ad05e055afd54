"""ROSA's group optics: the response of independent electrons to an electric field.

A transition of energy ω and dipole r adds 2 e² r r† / ω to the polarisability for each electron.
"""

import numpy as np
from ase.units import Bohr, Hartree

from rosa_sklearn.electronic import OneShotStep, compute_transitions
from rosa_sklearn.featurizers._base import Column

MIN_OPTICS_KPOINT_LENGTH = 11.0  # Å; a smaller supercell aliases overlapping neighbours
MAX_OPTICS_ORBITALS = 8_000
_SHIFTS = (0.3, 1.0, 3.0)  # eV; the step's gap is not the true one, so a model gets a choice
_WINDOWS = (1.0, 2.0, 3.5, 5.5, 8.0, 12.0, 18.0)  # eV
_WINDOW_WIDTH = 0.35  # in the logarithm of the energy
_DAMPING = 0.5  # eV; keeps the dipoles finite where two bands cross
_REGULARIZER = 1e-3  # added to a denominator, so that an atom without transitions gives 0

OPTICS_COLUMNS = [
    *(
        Column("optics", f"{name}_{shift:g}", unit, f"{meaning}, with gaps {shift:g} eV wider")
        for shift in _SHIFTS
        for name, unit, meaning in [
            ("polarisability", "Å³/atom", "mean static polarisability"),
            ("index", "1", "refractive index (1 unless it is a 3D crystal)"),
            ("anisotropy", "1", "spread of the principal polarisabilities over their mean"),
        ]
    ),
    Column("optics", "strength", "1/atom", "sum of the oscillator strengths"),
    Column("optics", "dipole_squared", "Å²/atom", "sum of the squared dipoles"),
    Column("optics", "energy", "eV", "mean energy of the transitions, by their squared dipoles"),
    *(
        Column("optics", f"strength_{centre:g}", "1/atom", f"strength around {centre:g} eV")
        for centre in _WINDOWS
    ),
]


def compute_optics_values(step: OneShotStep) -> np.ndarray:
    """Return `OPTICS_COLUMNS` for a step that kept its states."""
    energies, electrons, velocities = compute_transitions(step)
    cell = step.box
    atom_count, damped_energies = len(cell.numbers), np.hypot(energies, _DAMPING)
    dipoles = velocities * np.sqrt(electrons / atom_count).astype(np.float32) / damped_energies
    density = atom_count / abs(np.linalg.det(cell.cell)) if cell.pbc.all() else 0
    values = []
    for shift in _SHIFTS:
        tensor = 2 * Hartree * Bohr * (dipoles / (energies + shift) @ dipoles.conj().T).real
        principal = np.linalg.eigvalsh(tensor.astype(float))
        mean = principal.mean()
        values += [
            mean,
            np.sqrt(1 + 4 * np.pi * density * mean),
            principal.std() / (mean + _REGULARIZER),
        ]
    squared_dipoles = np.square(abs(dipoles), dtype=float).mean(axis=0)
    strengths, total = (
        2 * squared_dipoles * damped_energies / (Hartree * Bohr**2),
        squared_dipoles.sum(),
    )
    values += [strengths.sum(), total, squared_dipoles @ damped_energies / (total + _REGULARIZER)]
    logarithms = np.log(energies, dtype=float) / _WINDOW_WIDTH
    for centre in np.log(_WINDOWS) / _WINDOW_WIDTH:
        values.append(strengths @ np.exp(-np.square(logarithms - centre)))
    return np.array(values)
