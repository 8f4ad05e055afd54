import sys

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule, mx2
from pymatgen.core import Lattice, Molecule, Structure

from rosa_sklearn import one_shot


def rattle_atoms(atoms):
    atoms.rattle(0.08, seed=1)
    return atoms


CASES = {
    "semiconductor": (bulk("Si"), (1, 1, 1)),
    "ionic": (bulk("LiF", "rocksalt", a=4.03), (2, 2, 2)),
    "dense metal": (bulk("Cu"), (4, 4, 4)),
    "low symmetry": (rattle_atoms(bulk("TiO", "wurtzite", a=3.3, c=5.2)), (3, 2, 1)),
    "f shell": (bulk("CeN", "rocksalt", a=5.0), (2, 2, 2)),
    "full basis": (bulk("Ar", "fcc", a=5.2), (1, 1, 1)),
    "sheet": (mx2("MoS2"), (3, 3, 1)),
    "polar sheet": (
        Atoms("LiS", [(0, 0, 0), (0, 0, 2.2)], cell=[3.5, 3.5, 0], pbc=[1, 1, 0]),
        (2, 2, 1),
    ),
    "wire": (Atoms("BN", [(0, 0, 0), (1.3, 0.2, 0)], cell=[2.6, 0, 0], pbc=[1, 0, 0]), (4, 1, 1)),
    "molecule": (molecule("H2O"), (1, 1, 1)),
}


@pytest.mark.parametrize(("atoms", "kpts"), CASES.values(), ids=CASES)
@pytest.mark.parametrize("neutral_atoms", [False, True])
@pytest.mark.gpaw
def test_native_engine_agrees_with_gpaw(atoms, kpts, neutral_atoms):
    shared = {"neutral_atoms": neutral_atoms, "populations": True}
    native = one_shot(atoms, kpts, **shared)
    reference = one_shot(atoms, kpts, engine="gpaw", gpaw_options={"h": 0.12}, **shared)
    near = abs(reference.eigenvalues - reference.fermi_level) < 10
    differences = (native.eigenvalues - reference.eigenvalues)[near]
    assert abs(differences - differences.mean()).mean() < 0.04
    assert abs(differences.mean()) < 0.05
    assert native.fermi_level == pytest.approx(reference.fermi_level, abs=0.06)
    assert native.energies["free"] == pytest.approx(
        reference.energies["free"], abs=0.06 * len(atoms)
    )
    assert native.energies == pytest.approx(reference.energies, abs=0.25 * len(atoms))
    np.testing.assert_allclose(
        count_atomic_electrons(native), count_atomic_electrons(reference), atol=0.02
    )
    for actual, expected in zip(native.populations[1:], reference.populations[1:], strict=True):
        np.testing.assert_allclose(actual, expected, atol=0.1)


def count_atomic_electrons(step):
    orbitals = np.einsum(
        "k,kn,kno->o", 2 * step.weights, step.occupations, step.populations.mulliken_weights
    )
    return np.bincount(step.populations.atoms, orbitals)


@pytest.mark.gpaw
def test_occupations_match_gpaw_in_a_metal():
    from gpaw import GPAW

    atoms = bulk("Al")
    kpts = {"size": (4, 4, 4), "gamma": True}
    atoms.calc = GPAW(mode="lcao", xc="PBE", kpts=kpts, nbands="nao", symmetry="off", txt=None)
    context = next(atoms.calc.icalculate(atoms))
    step = one_shot(bulk("Al"), (4, 4, 4), engine="gpaw")
    assert step.fermi_level == pytest.approx(atoms.calc.get_fermi_level(), abs=1e-3)
    assert step.energies["free"] == pytest.approx(context.energies.total_free * 27.211386, abs=1e-3)


def test_mesh_equals_the_supercell_at_gamma():
    atoms = rattle_atoms(bulk("GaAs", "zincblende", a=5.65))
    mesh, supercell = one_shot(atoms, (3, 2, 1)), one_shot(atoms.repeat((3, 2, 1)))
    unfolded = np.repeat(mesh.eigenvalues, np.rint(6 * mesh.weights).astype(int), axis=0)
    np.testing.assert_allclose(np.sort(unfolded, None), supercell.eigenvalues[0], atol=0.02)
    assert 6 * mesh.energies["free"] == pytest.approx(supercell.energies["free"], abs=0.05)


def test_mesh_denser_than_the_orbital_cutoff_gives_the_same_levels():
    atoms = bulk("NaCl", "rocksalt", a=5.6)
    sparse, dense = one_shot(atoms, (3, 1, 1)), one_shot(atoms, (45, 1, 1))
    np.testing.assert_allclose(dense.kpoints[15], sparse.kpoints[1])
    np.testing.assert_allclose(dense.eigenvalues[15], sparse.eigenvalues[1], atol=1e-3)


def test_a_skewed_left_handed_cell_gives_the_same_levels():
    atoms = bulk("MgO", "rocksalt", a=4.2)
    skewed = atoms.copy()
    skewed.cell = np.array([[0, 1, 0], [1, 0, 0], [3, -2, 1]]) @ atoms.cell
    np.testing.assert_allclose(
        *(one_shot(cell).eigenvalues[0, :9] for cell in (skewed, atoms)), atol=0.05
    )


@pytest.mark.parametrize("build", [mx2, lambda vacuum: molecule("CH3OH", vacuum=vacuum)])
def test_levels_are_independent_of_the_vacuum(build):
    thin, thick = one_shot(build(vacuum=3.0)), one_shot(build(vacuum=20.0))
    np.testing.assert_allclose(thin.eigenvalues, thick.eigenvalues, atol=1e-3)
    assert thin.energies == pytest.approx(thick.energies, abs=1e-2)


def test_a_free_atom_has_its_known_level_and_no_binding_energy():
    step = one_shot(Atoms("Ne"))
    assert step.eigenvalues[0, -1] == pytest.approx(-13.34, abs=0.05)  # all-electron PBE
    assert step.energies["free"] == pytest.approx(0, abs=0.05)


def test_fermi_level_is_mid_gap_or_below_an_assumed_empty_level():
    salt, argon = one_shot(bulk("LiF", "rocksalt", a=4.03)), one_shot(bulk("Ar", "fcc", a=5.2))
    assert salt.fermi_level == pytest.approx(salt.eigenvalues[0, 3:5].mean())
    assert argon.fermi_level == pytest.approx(argon.eigenvalues.max() + 5)


def test_compressed_metal_has_no_ghost_level():
    levels = one_shot(bulk("Li", "fcc", a=2.6), (6, 6, 6))
    free_electrons = 3.81 * (3 * np.pi**2 * 4 / 2.6**3) ** (2 / 3)
    assert 0 < levels.fermi_level - levels.eigenvalues.min() < 1.1 * free_electrons


@pytest.mark.gpaw
def test_gpaw_takes_other_bases_and_plane_waves_and_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    atoms = bulk("Si")
    atoms.set_initial_magnetic_moments([1, 1])
    minimal = one_shot(atoms, engine="gpaw")
    larger = one_shot(atoms, basis="dzp", engine="gpaw")
    waves = one_shot(atoms, engine="gpaw", gpaw_options={"mode": "pw"})
    assert larger.eigenvalues.shape == (1, 26)
    assert max(larger.energies["free"], waves.energies["free"]) < minimal.energies["free"]
    assert not list(tmp_path.iterdir())


@pytest.mark.gpaw
def test_plane_wave_levels_of_a_sheet_do_not_move_with_the_box(monkeypatch):
    def run_step():
        return one_shot(graphene(), engine="gpaw", gpaw_options={"mode": "pw"})

    near = run_step()
    monkeypatch.setattr("rosa_sklearn.electronic._domain.VACUUM", 9.0)
    far = run_step()
    assert far.eigenvalues[0, 0] == pytest.approx(near.eigenvalues[0, 0], abs=0.1)
    assert far.energies["band"] == pytest.approx(near.energies["band"], abs=0.5)


def test_missing_gpaw_error_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "gpaw", None)
    with pytest.raises(ImportError, match="pip install gpaw"):
        one_shot(bulk("Si"), engine="gpaw")


@pytest.mark.parametrize(
    ("structure", "options", "message"),
    [
        (bulk("Si"), {"kpts": (2, 2)}, "three positive integers"),
        (bulk("Si"), {"kpts": (0, 1, 1)}, "three positive integers"),
        (bulk("Si"), {"kpts": (900, 900, 900)}, "limit"),
        (mx2(), {"kpts": (2, 2, 2)}, "non-periodic directions"),
        (bulk("Si"), {"basis": "dzp"}, 'engine="gpaw"'),
        (bulk("Si"), {"engine": "vasp"}, "engine must be"),
        pytest.param(
            bulk("Si"),
            {"engine": "gpaw", "gpaw_options": {"kpts": (2, 2, 2)}},
            "cannot set",
            marks=pytest.mark.gpaw,
        ),
        (Atoms("H2", [(0, 0, 0), (0, 0, 5e4)]), {}, "50,009 Å long"),
        (bulk("U"), {}, "no PAW data set for U"),
        (Molecule("OH", [(0, 0, 0), (0, 0, 1)], charge=-5), {}, "at most 10"),
        (Structure(Lattice.cubic(3), [{"Cu": 0.5, "Au": 0.5}], [(0, 0, 0)]), {}, "ordered"),
    ],
)
def test_invalid_arguments_raise_errors_that_name_the_cause(structure, options, message):
    with pytest.raises(ValueError, match=message):
        one_shot(structure, **options)


@pytest.mark.gpaw
@pytest.mark.parametrize("options", [{"setups": {"Na": "1"}}, {"xc": "LDA"}])
def test_neutral_atoms_are_neutral_with_other_data_sets(options):
    """A sodium atom that gives no charge to a distant helium keeps its own level."""
    alone, paired = (
        one_shot(atoms, engine="gpaw", gpaw_options=options, neutral_atoms=True).fermi_level
        for atoms in (Atoms("Na"), Atoms("NaHe", [(0, 0, 0), (0, 0, 9)]))
    )
    assert paired == pytest.approx(alone, abs=0.02)


@pytest.mark.gpaw
@pytest.mark.parametrize("atoms", [bulk("Ca"), bulk("SrO", "rocksalt", a=5.16), bulk("Ba")])
def test_the_extended_basis_agrees_with_gpaw(atoms):
    native = one_shot(atoms, (2, 2, 2), "extended")
    reference = one_shot(atoms, (2, 2, 2), "extended", "gpaw", gpaw_options={"h": 0.12})
    near = abs(reference.eigenvalues - reference.fermi_level) < 10
    assert abs(native.eigenvalues - reference.eigenvalues)[near].mean() < 0.03
    assert native.energies["free"] == pytest.approx(
        reference.energies["free"], abs=0.06 * len(atoms)
    )
