"""The optical response, against finite fields, finite chains, measurements and GPAW's states."""

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule
from ase.units import Bohr, Hartree
from numpy.testing import assert_allclose, assert_array_equal
from scipy.linalg import polar

from rosa_sklearn import ROSAFeaturizer, load_model, make_regressor, one_shot, save_model
from rosa_sklearn.electronic import compute_transitions
from rosa_sklearn.io import to_validated_geometry
from tests.featurizers.samples import SAMPLES, build_shared_site_crystal
from tests.structures.representations import randomize_representation


def compute_table(structures, **settings):
    rosa = ROSAFeaturizer(optics=True, **settings).set_output(transform="pandas")
    return rosa.transform(structures).filter(like="optics.")


def compute_polarisability(atoms, kpts=(1, 1, 1)):
    """Return the tensor in Å³, with neither a shift nor damping."""
    step = one_shot(atoms, kpts, neutral_atoms=True, states=True)
    energies, electrons, velocities = compute_transitions(step)
    return 2 * Hartree * Bohr * (velocities * electrons / energies**3 @ velocities.conj().T).real


def test_molecular_polarisability_matches_a_finite_field():
    ethanol, field = molecule("CH3CH2OH"), np.array([0.6, 0.0, 0.8]) * 0.01  # V/Å
    step = one_shot(ethanol, neutral_atoms=True, states=True)
    [states] = step.states
    orthogonal = polar(states.duals.astype(float))[0]
    hamiltonian = orthogonal * states.levels @ orthogonal.T
    potential = np.diag(ethanol.positions[step.populations.atoms] @ field)
    low, middle, high = (
        2 * np.linalg.eigvalsh(hamiltonian + sign * potential)[: step.electrons // 2].sum()
        for sign in (-1, 0, 1)
    )
    expected = Hartree * Bohr * (2 * middle - low - high)
    assert field @ compute_polarisability(ethanol) @ field == pytest.approx(expected, rel=1e-3)


def test_chain_polarisability_matches_the_increment_of_finite_chains():
    unit_cell = Atoms("LiH", [(0, 0, 0), (1.7, 0.3, 0)], cell=[4, 9, 9], pbc=[True, False, False])
    shorter, longer = (Atoms(unit_cell.repeat((n, 1, 1)), pbc=False) for n in (8, 10))
    expected = (compute_polarisability(longer) - compute_polarisability(shorter)) / 2
    assert_allclose(
        compute_polarisability(unit_cell, (8, 1, 1)), expected, atol=0.03 * expected.max()
    )


# The denser mesh of definition 2 converges to indices that are 6 to 13% too low.
@pytest.mark.parametrize(("definition", "tolerance"), [(1, 0.12), (2, 0.15)])
def test_crystals_have_about_their_measured_refractive_index(definition, tolerance):
    salts = [bulk("MgO", "rocksalt", a=4.21), bulk("NaCl", "rocksalt", a=5.64)]
    rows = compute_table([bulk("Si"), bulk("C"), *salts], definition=definition)
    assert_allclose(rows["optics.index_1"], [3.42, 2.38, 1.72, 1.53], rtol=tolerance)
    assert rows["optics.anisotropy_1"].max() < 0.02


def test_optics_is_finite_and_preserves_the_other_columns():
    ion = Atoms(molecule("OH"), info={"charge": -1})
    structures = [*SAMPLES.values(), build_shared_site_crystal({"Ni": 0.5, "Co": 0.5}), ion]
    rows = ROSAFeaturizer(optics=True).set_output(transform="pandas").transform(structures)
    plain = ROSAFeaturizer().transform(structures)
    assert_array_equal(rows.iloc[:, : plain.shape[1]], plain)
    optics = rows.filter(like="optics.")
    assert optics.to_numpy().min() >= 0
    is_bulk = [to_validated_geometry(structure).pbc.all() for structure in structures]
    assert_array_equal(optics["optics.index_1"] > 1, is_bulk)


@pytest.mark.parametrize("name", ["salt", "rutile", "triclinic", "MoS2", "ethanol"])
def test_optics_is_independent_of_the_cell_setting_and_of_symmetry(name):
    atoms = SAMPLES[name]
    first, second = compute_table([atoms, randomize_representation(atoms, seed=0)]).to_numpy()
    assert_allclose(second, first, rtol=0.01, atol=1e-3)
    # The grid then lies elsewhere, and can give a cubic crystal an anisotropy of 1%.
    assert_allclose(
        compute_table([atoms], symmetry=False).to_numpy()[0], first, rtol=0.02, atol=0.015
    )


def test_optics_is_continuous_under_a_small_rattle():
    rattled = SAMPLES["rutile"].copy()
    rattled.rattle(0.001, seed=0)
    assert_allclose(*compute_table([rattled, SAMPLES["rutile"]]).to_numpy(), rtol=0.02, atol=2e-3)


@pytest.mark.gpaw
def test_both_engines_give_the_same_optics():
    structures = [bulk("GaAs", "zincblende", a=5.65), molecule("H2O")]
    assert_allclose(
        *(compute_table(structures, engine=engine, definition=1) for engine in ("native", "gpaw")),
        rtol=0.05,
        atol=5e-3,
    )


@pytest.mark.parametrize("settings", [{"kpoint_length": 5}, {"populations": False}])
def test_incompatible_parameters_are_rejected(settings):
    with pytest.raises(ValueError, match="optics=True needs"):
        compute_table([bulk("Si")], **settings)


def test_a_structure_over_the_orbital_limit_is_rejected():
    particle = Atoms(bulk("Cu").repeat(10), pbc=False)
    with pytest.raises(ValueError, match=r"Row 0.*9,000 orbitals.*is 8,000"):
        compute_table([particle])


def test_a_model_with_optics_survives_saving(tmp_path):
    crystals = [bulk("Si", a=a) for a in np.linspace(5.2, 5.7, 8)]
    model = make_regressor(network=True, random_state=0).set_params(featurizer__rosa__optics=True)
    model.fit(crystals, np.arange(8), groups=np.arange(8))
    assert "rosa__optics.index_1" in model.descriptor_names_
    save_model(model, tmp_path / "optics.model")
    assert_allclose(
        load_model(tmp_path / "optics.model").predict(crystals), model.predict(crystals)
    )
