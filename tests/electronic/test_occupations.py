import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import entr, expit

from rosa_sklearn.electronic import SMEARING_WIDTH, find_fermi_level
from rosa_sklearn.electronic._occupations import fill_levels


@pytest.mark.parametrize("gap", [0, 0.4, 2, 40])
@pytest.mark.parametrize("electron_count", [0.3, 5, 6, 6.01, 11.5])
def test_occupations_match_a_direct_solution(gap, electron_count):
    rng = np.random.default_rng(0)
    levels = np.sort(rng.uniform(-4, 4, (7, 6)))
    levels[:, 3:] += (levels[:, 2].max() - levels[:, 3].min() + gap) * (gap > 0)
    weights = rng.dirichlet(np.ones(7))

    def compute_occupations(fermi_level):
        return expit((fermi_level - levels) / SMEARING_WIDTH)

    root = brentq(
        lambda x: 2 * weights @ compute_occupations(x).sum(axis=1) - electron_count, -9, 60
    )
    expected, actual = compute_occupations(root), fill_levels(levels, weights, electron_count)
    if electron_count == 6 and gap > 1:
        assert actual.fermi_level == pytest.approx(levels[:, 2].max() + gap / 2)
    else:
        assert actual.fermi_level == pytest.approx(root, abs=1e-8)
    assert_allclose(actual.occupations, expected, atol=1e-8)
    assert actual.band_energy == pytest.approx(2 * weights @ (expected * levels).sum(axis=1))
    entropy = 2 * weights @ (entr(expected) + entr(1 - expected)).sum(axis=1)
    assert actual.entropy_energy == pytest.approx(-SMEARING_WIDTH * entropy, abs=1e-8)


def test_fermi_level_lies_outside_the_levels_if_all_are_empty_or_occupied():
    levels, capacities = np.array([-1.0, 3.0]), np.ones(2)
    assert find_fermi_level(levels, capacities, 0) < -2
    assert find_fermi_level(levels, capacities, 2) > 4
