"""`one_shot`: validate the arguments, run an engine, and occupy the levels."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from rosa_sklearn.electronic._analysis import Populations, Spectrum, States
from rosa_sklearn.electronic._charge import apply_net_charge
from rosa_sklearn.electronic._domain import KMesh, build_gamma_centred_mesh, build_simulation_cell
from rosa_sklearn.electronic._gpaw_engine import GPAWEngine, is_lcao_mode
from rosa_sklearn.electronic._occupations import fill_levels
from rosa_sklearn.electronic._settings import LATEST_DEFINITION, SETTINGS, Settings
from rosa_sklearn.electronic._symmetry import OrbitalSymmetry, find_cell_symmetry
from rosa_sklearn.electronic._validation import (
    check_box,
    check_charge,
    check_elements,
    check_engine,
    check_mesh,
    check_ordered,
)
from rosa_sklearn.electronic.native._engine import NativeEngine
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import Geometry


@dataclass(frozen=True, eq=False)
class OneShotStep:
    """The result of `one_shot`, in eV.

    Attributes
    ----------
    eigenvalues, occupations : ndarray of shape (n_kpoints, n_bands)
        The levels, ascending, and their occupations, from 0 to 1. A full level holds two electrons.
    kpoints : ndarray of shape (n_kpoints, 3)
        In reciprocal lattice vectors. Only one of k and −k, or of symmetry-related points, is
        listed.
    weights : ndarray of shape (n_kpoints,)
        They sum to one.
    mesh : KMesh
        The mesh's `size`, and the `indices` with which ``eigenvalues[indices]`` covers all of it.
    box : Geometry
        The simulation cell.
    fermi_level : float
        The middle of the gap, in an insulator.
    electrons : int or float
        Valence electrons in the cell, less its charge.
    energies : dict
        Per cell: "band", "coulomb", "entropy", "kinetic", "kinetic_correction", "xc", "zero" and
        "free". "kinetic" is "band" + "kinetic_correction", and "free" adds the other four to it.
    populations : Populations or None
        Mulliken's analysis, with ``populations=True``.
    states : sequence of States
        The eigenvectors, with ``states=True``.
    charge_potential : ndarray of shape (n_atoms,), or 0
        The shift of each atom's levels by a net charge.
    """

    eigenvalues: np.ndarray
    occupations: np.ndarray
    mesh: KMesh
    box: Geometry
    fermi_level: float
    electrons: float
    energies: dict[str, float]
    populations: Populations | None
    states: Sequence[States] = ()
    charge_potential: np.ndarray | float = 0.0
    _engine: NativeEngine | GPAWEngine = field(kw_only=True, repr=False)
    _symmetry: OrbitalSymmetry | None = field(kw_only=True, repr=False)

    @property
    def kpoints(self) -> np.ndarray:
        return self.mesh.points

    @property
    def weights(self) -> np.ndarray:
        return self.mesh.weights

    @property
    def symmetry(self) -> OrbitalSymmetry:
        """The operations that reduced the mesh. Requires `populations`."""
        assert self.populations is not None
        return self._symmetry or OrbitalSymmetry.from_identity(self.populations.orbitals)

    @property
    def charges(self) -> np.ndarray:
        """Each atom's Mulliken charge in e. Requires `populations`."""
        if self.populations is None:
            raise AttributeError("charges requires a step computed with populations=True.")
        electrons = self.populations.count_electrons(self.weights, self.occupations)
        return np.bincount(self.populations.atoms, self.populations.free_occupations - electrons)

    def compute_levels(self, kpoints: ArrayLike) -> np.ndarray:
        """Return the neutral cell's levels at any `kpoints`, in reciprocal lattice vectors."""
        kpoints = np.array(kpoints, float, order="C", ndmin=2)
        if kpoints.shape[1:] != (3,) or not len(kpoints) or not np.isfinite(kpoints).all():
            raise ValueError(f"kpoints must be finite, with shape (n, 3); got {kpoints!r}.")
        return self._engine.compute_levels(kpoints)

    def unfold_mesh(self) -> Self:
        """Return the step on the mesh that only time reversal reduces. Requires `states`."""
        if len(self.symmetry.rotations) == 1:
            return self
        assert isinstance(self._engine, NativeEngine)
        mesh, orbitals = build_gamma_centred_mesh(self.mesh.size), self._engine.orbitals
        addresses = np.rint(self.kpoints * mesh.size).astype(int)
        new_indices = mesh.indices[tuple(addresses.T)].tolist()
        known = [states._replace(k=new_indices[states.k]) for states in self.states]
        spectrum = self._engine.compute_spectrum(
            mesh, orbitals, keep_states=True, known_states=() if self.box.charge else known
        )
        spectrum = _apply_charge(self.box, spectrum, mesh)
        return replace(
            self,
            eigenvalues=spectrum.eigenvalues,
            mesh=mesh,
            populations=spectrum.populations,
            states=spectrum.states,
            charge_potential=spectrum.charge_potential,
            _symmetry=None,
            **_compute_occupation_fields(
                spectrum.eigenvalues, mesh.weights, self.electrons, spectrum.energies
            ),
        )

    def refilled(self, electrons: float) -> Self:
        """Return the same levels occupied by `electrons` electrons."""
        if electrons == self.electrons:
            return self
        return replace(
            self,
            **_compute_occupation_fields(self.eigenvalues, self.weights, electrons, self.energies),
        )


def one_shot(
    atoms: Any,
    kpts: Sequence[int] = (1, 1, 1),
    basis: str = "minimal",
    engine: str = "native",
    *,
    gpaw_options: Mapping[str, Any] | None = None,
    neutral_atoms: bool = False,
    populations: bool = False,
    states: bool = False,
    symmetry: bool = False,
    settings: Settings = SETTINGS[LATEST_DEFINITION],
) -> OneShotStep:
    """Run one step of spin-restricted PBE from superposed atomic densities.

    The periodic directions, their cell vectors and the elements are used exactly as given.
    Levels are referred to the vacuum if any direction is non-periodic, and otherwise to the cell's
    average electrostatic potential. A charged crystal, sheet or wire has a uniform neutralising
    background.

    Parameters
    ----------
    atoms : Atoms, Structure or Molecule
        Without partial occupancy. Its charge is taken into account.
    kpts : three ints
        The size of a Γ-centred mesh; 1 along non-periodic directions.
    basis : str
        "minimal" is GPAW's default, and "extended" adds empty p and d shells to Ca, Sr and Ba.
        "extended_noble" also adds an empty s shell to the noble gases.
        GPAW's other bases, such as "dzp", need ``engine="gpaw"``.
    engine : {"native", "gpaw"}
    gpaw_options : dict, optional
        More arguments for ``gpaw.GPAW``, such as ``{"h": 0.12}`` or ``{"mode": "pw"}``.
    neutral_atoms : bool
        The minimal basis truncates each atom's density. Renormalise each atom separately, instead
        of by GPAW's single factor for the cell, which leaves a spurious field across layers.
    populations : bool
        Also compute each orbital's Mulliken weight in each level.
    states : bool
        Also keep the eigenvectors. This implies `populations`.
    symmetry : bool
        Let the native engine use the space group, and list only the irreducible k-points. That is
        faster, and moves the levels by about 0.01 eV, since it changes the integration grid.
    settings : Settings
        The frozen settings of a definition version; by default, the latest.

    Examples
    --------
    >>> from ase.build import bulk
    >>> step = one_shot(bulk("Si"))
    >>> step.eigenvalues.shape
    (1, 8)
    >>> round(float(step.eigenvalues[0, 4] - step.eigenvalues[0, 3]), 1)
    2.8
    >>> one_shot(bulk("Tc"))
    Traceback (most recent call last):
    ValueError: There is no PAW data set for Tc. ROSAFeaturizer substitutes a similar element.
    """
    populations = populations or states
    check_engine(engine, basis, gpaw_options, neutral_atoms, populations)
    geometry = to_validated_geometry(atoms, detect_vacuum=False)
    check_ordered(geometry)
    check_elements(geometry)
    check_mesh(geometry, kpts, basis)

    # The charge per primitive cell may differ from an integer by rounding.
    charge, options = round(float(geometry.charge), 6), gpaw_options or {}
    box, size = replace(build_simulation_cell(geometry), charge=charge), np.asarray(kpts)
    check_box(box)
    if charge and engine == "gpaw" and not is_lcao_mode(options):
        raise ValueError(
            f"A charge of {charge:+g} requires GPAW's LCAO mode; got gpaw_options={options}."
        )
    needs_populations, keep_states = populations or bool(charge), states or bool(charge)
    solver: NativeEngine | GPAWEngine
    if engine == "native":
        cell_symmetry = find_cell_symmetry(box, settings) if symmetry else None
        solver = NativeEngine(box, basis, neutral_atoms, cell_symmetry)
        if cell_symmetry:
            rotations, group = cell_symmetry.restrict_to_mesh(size, solver.orbitals)
            mesh = build_gamma_centred_mesh(size, rotations)
        else:
            mesh = build_gamma_centred_mesh(size)
            group = OrbitalSymmetry.from_identity(solver.orbitals)
        orbitals = group.orbitals if needs_populations else None
        spectrum = solver.compute_spectrum(mesh, orbitals, keep_states)
    else:
        solver, mesh = (
            GPAWEngine(box, basis, options, neutral_atoms),
            build_gamma_centred_mesh(size),
        )
        spectrum = solver.compute_spectrum(mesh, needs_populations, keep_states)
        group = None
    spectrum = _apply_charge(box, spectrum, mesh)
    return OneShotStep(
        eigenvalues=spectrum.eigenvalues,
        mesh=mesh,
        box=box,
        populations=spectrum.populations if populations else None,
        states=spectrum.states if states else (),
        charge_potential=spectrum.charge_potential,
        _engine=solver,
        _symmetry=group,
        **_compute_occupation_fields(
            spectrum.eigenvalues, mesh.weights, spectrum.electrons, spectrum.energies
        ),
    )


def _apply_charge(box: Geometry, neutral: Spectrum, mesh: KMesh) -> Spectrum:
    if not box.charge:
        return neutral
    check_charge(box.charge, neutral.electrons, neutral.eigenvalues.shape[1])
    return apply_net_charge(box, neutral, mesh.weights)


def _compute_occupation_fields(
    levels: np.ndarray, weights: np.ndarray, electrons: float, energies: Mapping[str, float]
) -> dict[str, Any]:
    """Return the fields of `OneShotStep` that depend on the number of electrons."""
    filled = fill_levels(levels, weights, electrons)
    energies = {key: float(value) for key, value in energies.items()}
    energies |= {"band": filled.band_energy, "entropy": filled.entropy_energy}
    energies["kinetic"] = energies["band"] + energies["kinetic_correction"]
    energies["free"] = sum(energies[key] for key in ("kinetic", "coulomb", "zero", "xc", "entropy"))
    return {
        "occupations": filled.occupations,
        "fermi_level": filled.fermi_level,
        "electrons": int(electrons) if electrons % 1 == 0 else electrons,
        "energies": energies,
    }
