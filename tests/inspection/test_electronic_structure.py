import numpy as np
import pytest
from ase.build import bulk
from numpy.testing import assert_allclose
from pymatgen.core import Structure
from scipy.stats import norm

from rosa_sklearn import ROSAFeaturizer, electronic_structure, one_shot
from tests.structures.representations import randomize_representation

NIO = bulk("NiO", "rocksalt", a=4.17)


def test_charges_and_moments_follow_the_input_atom_order():
    atoms = bulk("FeO", "wurtzite", a=3.3, c=5.3)
    atoms.symbols[0] = "Zn"
    atoms.set_tags(range(4))
    original, other = electronic_structure(atoms), randomize_representation(atoms, 0)
    assert original.moments.argmax() == 2
    assert_allclose(
        electronic_structure(other).moments, original.moments[other.get_tags()], atol=0.01
    )
    assert_allclose(
        electronic_structure(other).charges, original.charges[other.get_tags()], atol=0.01
    )


def test_each_element_of_a_shared_site_has_its_own_entry():
    cell = bulk("NiO", "rocksalt", a=4.17, cubic=True)
    alloy = Structure(cell.cell[:], [{"Ni": 0.7, "Mg": 0.3}, "O"] * 4, cell.get_scaled_positions())
    result = electronic_structure(alloy)
    assert_allclose(result.moments, [1.7, 0, 0.2] * 4, atol=0.15)
    assert result.charges @ np.tile([0.7, 0.3, 1], 4) == pytest.approx(0, abs=0.01)


def test_the_density_of_states_integrates_to_the_electron_count_and_the_moment():
    energies = np.arange(-90, 0.001, 0.05)
    up, down = 0.05 * electronic_structure(NIO).density_of_states(energies, 0.1).sum(axis=1)
    assert 2 * (up + down) == pytest.approx(ROSAFeaturizer().one_shot(NIO).electrons, abs=0.01)
    assert 2 * (up - down) == pytest.approx(2, abs=0.01)


@pytest.mark.parametrize(
    ("atoms", "valence_ranges"),
    [
        (bulk("Si"), [(0.02, 0.98)]),
        # The anion's s band, with a quarter of the electrons, is split off by a true gap.
        (bulk("GaP", "zincblende", a=5.45), [(0.02, 0.23), (0.27, 0.98)]),
    ],
    ids=["Si", "GaP"],
)
def test_the_valence_bands_are_continuous_and_the_gap_is_empty(atoms, valence_ranges):
    energies = np.arange(-16, 0.001, 0.02)
    density = electronic_structure(atoms).density_of_states(energies, 0.1).sum(axis=0)
    electrons = 0.02 * density.cumsum()
    assert electrons[-1] == pytest.approx(4, abs=0.01)
    for start, end in valence_ranges:
        in_band = (4 * start < electrons) & (electrons < 4 * end)
        assert density[in_band].min() > 0.02  # silicon has a true dip where two bands touch
    assert density[-1] < 1e-3


def test_the_density_of_states_agrees_with_a_dense_mesh():
    step, energies = (
        one_shot(bulk("Si"), (30, 30, 30), neutral_atoms=True, symmetry=True),
        np.arange(-14, 6, 0.1),
    )
    result = electronic_structure(bulk("Si"))
    # Both are aligned at the lowest level, which is at Γ.
    levels = step.eigenvalues - step.eigenvalues.min() + result.levels.min()
    expected = norm.pdf(energies[:, None, None], levels, 0.2).sum(axis=2) @ step.weights / 2
    assert abs(result.density_of_states(energies)[0] - expected).sum() < 0.03 * expected.sum()
