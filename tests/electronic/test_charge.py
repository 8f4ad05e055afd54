import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule

from rosa_sklearn import one_shot
from rosa_sklearn.electronic._charge import build_coulomb_matrix
from rosa_sklearn.io import to_validated_geometry

COULOMB = 14.399645  # eV Å


def set_charge(atoms, charge):
    atoms.info["charge"] = charge
    return atoms


def test_the_coulomb_matrix_gives_madelungs_constant():
    salt, one_atom = (
        to_validated_geometry(bulk("HHe", "rocksalt", a=12.0)),
        to_validated_geometry(Atoms("H")),
    )
    self_energy = (
        build_coulomb_matrix(one_atom).item()
        + build_coulomb_matrix(to_validated_geometry(Atoms("He"))).item()
    )
    energy = ([1, -1] @ build_coulomb_matrix(salt) @ [1, -1] - self_energy) / 2
    assert energy == pytest.approx(-1.747565 * COULOMB / 6, abs=2e-3)


def test_ion_shifts_a_distant_atoms_level_by_coulombs_law():
    pair = Atoms("NaHe", [(0, 0, 0), (0, 0, 10)])
    neutral = one_shot(pair, neutral_atoms=True, populations=True)
    ion = one_shot(set_charge(pair, 1), neutral_atoms=True, populations=True)
    before, after = (
        s.eigenvalues[0, s.populations.mulliken_weights[0, :, -1].argmax()] for s in (neutral, ion)
    )
    assert ion.electrons == neutral.electrons - 1
    assert after - before == pytest.approx(-COULOMB / 10, abs=0.01)


@pytest.mark.parametrize(("symbol", "measured"), [("Na", 5.14), ("Mg", 7.65), ("Ar", 15.76)])
def test_an_atoms_ionisation_energy_is_near_the_measured_one(symbol, measured):
    atom, ion = (one_shot(set_charge(Atoms(symbol), q), neutral_atoms=True) for q in (0, 1))
    assert ion.energies["free"] - atom.energies["free"] == pytest.approx(measured, rel=0.15)


@pytest.mark.gpaw
@pytest.mark.parametrize(
    ("atoms", "kpts"),
    [
        (set_charge(molecule("OH"), -1), (1, 1, 1)),
        (set_charge(bulk("LiF", "rocksalt", a=4), 0.5), (3, 1, 1)),
    ],
)
def test_both_engines_give_the_same_charged_levels(atoms, kpts):
    native = one_shot(atoms, kpts)
    reference = one_shot(atoms, kpts, engine="gpaw", gpaw_options={"h": 0.15})
    np.testing.assert_allclose(native.eigenvalues[:, :4], reference.eigenvalues[:, :4], atol=0.1)
    assert native.populations is None


@pytest.mark.gpaw
def test_plane_wave_mode_rejects_a_net_charge():
    with pytest.raises(ValueError, match="LCAO"):
        one_shot(set_charge(bulk("Si"), 1), engine="gpaw", gpaw_options={"mode": "pw"})
