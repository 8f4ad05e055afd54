"""The relaxation of one validated structure, by the network or by an ASE calculator."""

from copy import deepcopy
from enum import IntEnum
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from rosa_sklearn.pretrained._relaxation_graph import build_relaxation_graph, compute_atomic_spacing
from rosa_sklearn.pretrained._relaxation_network import (
    decode_weights,
    predict_step,
    read_shipped_weights,
)
from rosa_sklearn.structures import Geometry, validate_geometry

# The network has converged when a step is below both.
DISPLACEMENT_TOLERANCE = 0.016  # in units of the atomic spacing: about 0.04 Å
STRAIN_TOLERANCE = 0.008
SYMMETRY_TOLERANCE = 1e-3  # Å; a calculator keeps the space group that is found with this


class Status(IntEnum):
    """The outcome of a relaxation. Caches store the values."""

    RELAXED = 0
    NOT_A_CRYSTAL = 1
    CHARGED = 2
    UNSUPPORTED_ELEMENT = 3
    PARTIAL_OCCUPANCY = 4
    NOT_CONVERGED = 5
    UNPHYSICAL_RESULT = 6


class Relaxation(NamedTuple):
    """The relaxed cell is `cell @ deformation`, and so on for `positions + displacements`."""

    status: Status
    step_count: int = 0
    deformation: np.ndarray = np.eye(3)
    displacements: np.ndarray = np.zeros((0, 3))  # empty unless the status is RELAXED

    @classmethod
    def from_record(cls, record: np.ndarray) -> Relaxation:
        return cls(Status(int(record[0, 0])), int(record[0, 1]), record[1:4], record[4:])

    def to_record(self) -> np.ndarray:
        header = [[self.status, self.step_count, 0]]
        return np.concatenate([header, self.deformation, self.displacements])


class NetworkRelaxation(NamedTuple):
    """Repeats the network's step until it is small. A job sends this to the workers."""

    weights_data: bytes | None  # None for the shipped weights, which workers read themselves
    max_steps: int

    def compute_record(self, geometry: Geometry) -> np.ndarray:
        return (_reject_unsuitable(geometry) or self._relax_crystal(geometry)).to_record()

    def _relax_crystal(self, initial: Geometry) -> Relaxation:
        weights = decode_weights(self.weights_data or read_shipped_weights())
        numbers, occupancies = initial.numbers, initial.occupancies
        if find_unsupported_elements(self.weights_data, numbers):
            return Relaxation(Status.UNSUPPORTED_ELEMENT)
        geometry, spacing = initial, compute_atomic_spacing(initial.cell, occupancies)
        # The fraction of a step that is applied. It falls to 0 gradually as the steps approach the
        # tolerances, so that the result is continuous where the number of steps changes.
        gain = 1.0
        for step_count in range(1, self.max_steps + 1):
            step = predict_step(weights, numbers, build_relaxation_graph(geometry, spacing))
            deformation = np.eye(3) + gain * step.strain
            positions = geometry.positions + gain * spacing * step.displacements
            scale = (step.spacing / spacing) ** gain
            spacing *= scale
            deformation *= scale / np.cbrt(np.linalg.det(deformation))
            geometry = Geometry(
                numbers,
                positions @ deformation,
                geometry.cell @ deformation,
                initial.pbc,
                occupancies,
            )
            distances = occupancies * np.linalg.norm(step.displacements, axis=1)
            relative_size = max(
                distances.max() / DISPLACEMENT_TOLERANCE,
                np.linalg.norm(step.strain) / STRAIN_TOLERANCE,
            )
            gain -= min(max(2 - relative_size, 0), 1)
            if gain <= 0:
                return _create_relaxation(initial, geometry.cell, geometry.positions, step_count)
        return Relaxation(Status.NOT_CONVERGED, self.max_steps)


class CalculatorRelaxation(NamedTuple):
    """Minimises an ASE calculator's energy over the cell and positions, at fixed symmetry."""

    calculator: Any
    max_steps: int
    fmax: float

    def compute_record(self, geometry: Geometry) -> np.ndarray:
        return (_reject_unsuitable(geometry) or self._relax_crystal(geometry)).to_record()

    def _relax_crystal(self, initial: Geometry) -> Relaxation:
        from ase.constraints import FixSymmetry
        from ase.filters import FrechetCellFilter
        from ase.optimize import FIRE

        if initial.occupancies.min() < 1:
            return Relaxation(Status.PARTIAL_OCCUPANCY)
        atoms = Atoms(initial.numbers, initial.positions, cell=initial.cell, pbc=True)
        atoms.set_constraint(FixSymmetry(atoms, SYMMETRY_TOLERANCE))
        # A calculator has state, so each structure gets a new one.
        is_instance = is_calculator_instance(self.calculator)
        atoms.calc = deepcopy(self.calculator) if is_instance else self.calculator()
        optimizer = FIRE(FrechetCellFilter(atoms), logfile=None)
        if not optimizer.run(self.fmax, self.max_steps):
            return Relaxation(Status.NOT_CONVERGED, optimizer.nsteps)
        return _create_relaxation(initial, atoms.cell.array, atoms.positions, optimizer.nsteps)


def is_calculator_instance(calculator: Any) -> bool:
    return hasattr(calculator, "get_stress") and not isinstance(calculator, type)


def find_unsupported_elements(weights_data: bytes | None, numbers: np.ndarray) -> list[int]:
    """Return the atomic numbers of which the network's training set had too few crystals."""
    is_supported = decode_weights(weights_data or read_shipped_weights())["is_supported"]
    return [z for z in sorted({*numbers.tolist()}) if z >= len(is_supported) or not is_supported[z]]


def _reject_unsuitable(geometry: Geometry) -> Relaxation | None:
    if not geometry.pbc.all():
        return Relaxation(Status.NOT_A_CRYSTAL)
    return Relaxation(Status.CHARGED) if geometry.charge else None


def _create_relaxation(
    initial: Geometry, cell: np.ndarray, positions: np.ndarray, step_count: int
) -> Relaxation:
    """Return the change from `initial`, unless the crystal has collapsed or come apart."""
    relaxed = Geometry(initial.numbers, positions, cell, initial.pbc, initial.occupancies)
    try:
        is_crystal = bool(validate_geometry(relaxed).pbc.all())
    except ValueError:
        is_crystal = False
    if not is_crystal:
        return Relaxation(Status.UNPHYSICAL_RESULT, step_count)
    deformation = np.linalg.solve(initial.cell, cell)
    displacements = positions @ np.linalg.inv(deformation) - initial.positions
    return Relaxation(Status.RELAXED, step_count, deformation, displacements)
