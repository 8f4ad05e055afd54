"""The step run by unmodified GPAW. Every use of its internals is in this module."""

import hashlib
import pickle
from collections.abc import Mapping
from functools import cache
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.data import atomic_numbers
from ase.units import Hartree

from rosa_sklearn.electronic._analysis import Orbitals, Spectrum, States, analyse_eigenstates
from rosa_sklearn.electronic._domain import KMesh
from rosa_sklearn.electronic._occupations import SMEARING_WIDTH
from rosa_sklearn.electronic._tables import BASES, EXTENDED_ELEMENTS, NOBLE_GASES
from rosa_sklearn.electronic.native.numerics._special_functions import CUTOFF_RADIUS
from rosa_sklearn.structures import Geometry

_FIXED_OPTIONS = {
    "basis",
    "charge",
    "hund",
    "kpts",
    "magmoms",
    "occupations",
    "spinpol",
    "symmetry",
}
_STRUCTURE_SPECIFIC_OPTIONS = {"gpts", "nbands", "txt"}  # not applicable to the trial atom


def require_gpaw() -> Any:
    try:
        import gpaw
    except ImportError as error:
        raise ImportError(
            'engine="gpaw" needs GPAW. Install it with `pip install gpaw`, which needs a C++ '
            'compiler, or use engine="native", which needs nothing more.'
        ) from error
    return gpaw


def get_gpaw_versions() -> dict[str, Any]:
    """Return GPAW's version, and a hash of the data sets and bases in each search directory."""
    gpaw = require_gpaw()
    directories = [
        tuple(
            (path, path.stat().st_size, path.stat().st_mtime_ns)
            for path in sorted(Path(directory).glob("*.*"))
            if path.name.partition(".")[0] in atomic_numbers and path.is_file()
        )
        for directory in gpaw.setup_paths
    ]
    return {
        "gpaw": gpaw.__version__,
        "data": [_hash_files(files) for files in directories if files],
    }


@cache
def _hash_files(files: tuple[tuple[Path, int, int], ...]) -> str:
    digest = hashlib.sha256()
    for path, _, _ in files:
        digest.update(path.name.encode() + path.read_bytes())
    return digest.hexdigest()


def is_lcao_mode(options: Mapping[str, Any]) -> bool:
    """Return whether `options` leave GPAW in LCAO mode."""
    require_gpaw()
    from gpaw.dft import Parameters

    return Parameters(**{"mode": "lcao", **options}).mode.name == "lcao"


def check_gpaw_options(
    options: Mapping[str, Any], basis: str, neutral_atoms: bool, populations: bool
) -> None:
    if fixed := sorted(_FIXED_OPTIONS.intersection(options)):
        raise ValueError(f"gpaw_options cannot set {fixed}: the step defines them.")
    settings = {"populations=False": populations, "neutral_atoms=False": neutral_atoms}
    if not is_lcao_mode(options) and (
        required := [setting for setting, is_enabled in settings.items() if is_enabled]
    ):
        raise ValueError(
            f"GPAW's mode={options['mode']!r} has no orbitals; pass {' and '.join(required)}."
        )
    general = {
        name: value for name, value in options.items() if name not in _STRUCTURE_SPECIFIC_OPTIONS
    }
    _run_trial_atom(pickle.dumps(general), basis)


@cache
def _run_trial_atom(pickled_options: bytes, basis: str) -> None:
    """Validate the options by running GPAW on hydrogen, or on each element in their setups."""
    options = pickle.loads(pickled_options)
    symbols = []
    if isinstance(setups := options.get("setups"), Mapping):
        options["setups"] = {key: name for key, name in setups.items() if isinstance(key, str)}
        symbols = [key for key in setups if key in atomic_numbers]
    for symbol in symbols or ["H"]:
        numbers = np.array([atomic_numbers[symbol]])
        atom = Geometry(numbers, np.zeros((1, 3)), 3 * np.eye(3), np.ones(3, bool), np.ones(1))
        try:
            GPAWEngine(atom, basis, options, neutral_atoms=False).compute_levels(np.zeros((1, 3)))
        except Exception as error:
            raise ValueError(
                f"GPAW cannot run one {symbol} atom with basis={basis!r} and "
                f"gpaw_options={options}. {type(error).__name__}: {str(error).strip()}"
            ) from error


def resolve_gpaw_basis(name: str) -> Any:
    """Return the value of GPAW's `basis` argument."""
    if name not in BASES:
        return name
    return {symbol: _build_extended_basis(symbol) for symbol in EXTENDED_ELEMENTS[name]}


@cache
def _build_extended_basis(symbol: str) -> Any:
    """Add empty orbitals to the minimal basis, with the same cutoff.

    An alkaline earth gets the p and d orbitals of "dzp". A noble gas's conduction band is nearly
    a plane wave, so it gets a broad s orbital, orthogonal to the occupied one.
    """
    from gpaw.basis_data import Basis
    from gpaw.setup import PartialWaveBasis, create_setup
    from gpaw.spline import Spline

    minimal = create_setup(symbol, "PBE").basis
    splines, shells = list(minimal.tosplines()), [(f.n, f.l) for f in minimal.bf_j]
    r, step = np.linspace(0, CUTOFF_RADIUS, 201, retstep=True)
    added: dict[tuple[int, int], np.ndarray] = {}
    if symbol in NOBLE_GASES:
        broad, occupied = (1 - (r / CUTOFF_RADIUS) ** 2) ** 3, splines[0].map(r)
        projection = (broad * occupied) @ r**2 / (occupied**2 @ r**2)
        added[shells[0][0] + 1, 0] = broad - projection * occupied
    else:
        dzp = Basis.find(symbol, "dzp")
        for function, spline in zip(dzp.bf_j, dzp.tosplines(), strict=True):
            if function.n and (function.n, function.l) not in shells:
                confined = spline.map(r) * (1 - (r / CUTOFF_RADIUS) ** 4) ** 2
                added.setdefault((function.n, function.l), confined)
    for (n, l), values in added.items():
        norm = np.sqrt(values**2 @ r ** (2 * l + 2) * step)
        splines.append(Spline.from_data(l, CUTOFF_RADIUS, values / norm))
        shells.append((n, l))
    return PartialWaveBasis(symbol, splines, [n for n, _ in shells])


def build_gpaw_atoms(box: Geometry, mesh: KMesh, basis: str, options: Mapping[str, Any]) -> Atoms:
    """Return the atoms with a GPAW calculator attached."""
    settings = {
        "mode": "lcao",
        "xc": "PBE",
        "basis": resolve_gpaw_basis(basis),
        "nbands": "nao",  # the default drops most empty levels
        "symmetry": "off",  # its symmetry code inflates some grids and fails on some cells
        "occupations": {"name": "fermi-dirac", "width": SMEARING_WIDTH},
        "txt": None,
        **options,
    }
    # GPAW plots the atoms even with logging off, and that fails in some orientations.
    atoms = Atoms(box.numbers, box.positions, cell=box.cell, pbc=box.pbc)
    cell, rotation = atoms.cell.standard_form()
    atoms.set_cell(cell)
    atoms.positions = box.positions @ rotation.T
    atoms.calc = require_gpaw().GPAW(kpts=mesh.points, **settings)
    return atoms


class GPAWEngine(NamedTuple):
    """GPAW keeps nothing between calls, so each set of k-points is a new run."""

    box: Geometry
    basis: str
    options: Mapping[str, Any]
    neutral_atoms: bool

    def compute_levels(self, kpoints: np.ndarray) -> np.ndarray:
        """Return the eigenvalues in eV at `kpoints`."""
        count = len(kpoints)
        indices = np.arange(count).reshape(count, 1, 1)
        mesh = KMesh(np.array(indices.shape), kpoints, np.full(count, 1 / count), indices)
        return self.compute_spectrum(mesh, populations=False, keep_states=False).eigenvalues

    def compute_spectrum(self, mesh: KMesh, populations: bool, keep_states: bool) -> Spectrum:
        box, basis, options, neutral_atoms = self
        atoms = build_gpaw_atoms(box, mesh, basis, options)
        atoms.calc.create_new_calculation(atoms)
        if neutral_atoms:
            _start_from_neutral_atoms(atoms.calc.dft)
        steps = atoms.calc.dft.iconverge()
        next(steps)
        steps.close()
        spectrum = read_spectrum(atoms)
        if not populations:
            return spectrum
        return _add_mulliken_analysis(spectrum, atoms.calc.dft, mesh.weights, keep_states)


def _start_from_neutral_atoms(dft: Any) -> None:
    """Replace the initial density by a sum of individually neutral atoms."""
    density = dft.density
    occupations = {
        site: _get_free_occupations(setup) * _compute_valence_scale(setup)
        for site, setup in enumerate(dft.setups)
    }
    density.nt_sR.data[:] = density.nct_R.data
    dft.scf_loop.hamiltonian.basis.add_to_density(density.nt_sR.data, occupations)
    density.normalize(dft.pot_calc.charge)
    dft.potential, dft.energies, _ = dft.pot_calc.calculate(density)


def _compute_valence_scale(setup: Any) -> float:
    """Return the factor on the valence density that makes the free atom neutral."""

    def integrate_spline(spline: Any, power: int) -> float:
        r, step = np.linspace(0, spline.get_cutoff(), 2001, retstep=True)
        return (spline.map(r) * r**spline.l) ** power @ r**2 * step

    occupations = _get_free_occupations(setup)
    norms = [integrate_spline(s, 2) for s in setup.basis_functions_J for _ in range(2 * s.l + 1)]
    monopole = setup.initialize_density_matrix(occupations)[0] @ setup.Delta_pL[:, 0] + setup.Delta0
    core = integrate_spline(setup.nct, 1) if setup.nct else 0.0
    return -np.sqrt(4 * np.pi) * (monopole + core) / (occupations[0] @ norms)


def _get_free_occupations(setup: Any) -> np.ndarray:
    return setup.calculate_initial_occupation_numbers(0.0, False, charge=0.0, nspins=1)


def read_spectrum(atoms: Atoms) -> Spectrum:
    dft = atoms.calc.dft
    terms = dft.energies._energies
    energies = {
        key: terms[key] * Hartree for key in ("coulomb", "zero", "xc", "kinetic_correction")
    }
    eigenvalues = np.array([wfs.eig_n for wfs in dft.ibzwfs]) * Hartree
    electrons = round(dft.setups.nvalence)
    if dft.params.mode.name == "pw" and not atoms.pbc.all():
        # Plane waves have no walls: their zero is the cell's average, which moves with the vacuum.
        potential = atoms.calc.get_electrostatic_potential()
        vacuum = np.mean([potential.take(0, axis).mean() for axis in np.flatnonzero(~atoms.pbc)])
        eigenvalues -= vacuum
        energies["kinetic_correction"] += electrons * vacuum
    return Spectrum(eigenvalues, electrons, energies)


def _add_mulliken_analysis(
    spectrum: Spectrum, dft: Any, weights: np.ndarray, keep_states: bool
) -> Spectrum:
    orbitals = Orbitals.from_atoms(
        [np.array([shell.l for shell in setup.basis_functions_J]) for setup in dft.setups],
        [_get_free_occupations(setup)[0] for setup in dft.setups],
    )

    def read_states(k: int, wfs: Any) -> States:
        vectors = wfs.C_nM.data.T
        dtype = np.complex64 if np.iscomplexobj(vectors) else np.float32
        pair = vectors.astype(dtype), (wfs.S_MM.data @ vectors).astype(dtype)
        return States(k, orbitals.images, spectrum.eigenvalues[k], *pair)

    solutions, band_count = (
        starmap(read_states, enumerate(dft.ibzwfs)),
        spectrum.eigenvalues.shape[1],
    )
    _, populations, kept_states = analyse_eigenstates(
        solutions, weights, orbitals, band_count, keep_states
    )
    return spectrum._replace(populations=populations, states=kept_states)
