from itertools import pairwise, product

import numpy as np
import pytest
from ase import Atoms
from ase.neighborlist import neighbor_list
from numpy.testing import assert_allclose

from rosa_sklearn import SymmetryFunctionFeaturizer
from tests.featurizers.samples import SAMPLES, build_shared_site_crystal
from tests.structures.representations import randomize_representation

PAPER = SymmetryFunctionFeaturizer.from_preset("paper")


def compute_named_row(featurizer, item):
    return dict(zip(featurizer.get_feature_names_out(), *featurizer.transform([item]), strict=True))


@pytest.mark.parametrize("sample", ["triclinic", "rutile", "MoS2", "ethanol"])
@pytest.mark.parametrize("etas", [(1, 2, 3, 4, 5, 6), (0.5, 1, 4, 4.5, 0.1)])
def test_published_grid_matches_a_direct_sum(sample, etas):
    atoms = SAMPLES[sample]
    i, j, d = neighbor_list("ijd", atoms, 6.0)
    number_difference = np.abs(atoms.numbers[i] - atoms.numbers[j])
    grid = product(range(5), pairwise([0, 2, 3, 4, 6]), etas, range(5))
    expected = [
        np.exp(-eta * (d - centre) ** 2 - gamma * number_difference)[(low < d) & (d <= high)].sum()
        / len(atoms)
        for gamma, (low, high), eta, centre in grid
    ]
    featurizer = SymmetryFunctionFeaturizer.from_preset("paper", etas=etas)
    assert_allclose(featurizer.transform([atoms])[0], expected, rtol=1e-9)


def test_neighbour_on_an_edge_stays_in_the_inner_shell():
    cube = Atoms("Po", cell=[3.0] * 3, pbc=True)  # neighbours at exactly 3 and 6 Å
    rows = PAPER.transform([cube, *(randomize_representation(cube, seed) for seed in range(10))])
    assert_allclose(rows, rows[[0] * 11], atol=1e-9)
    row = compute_named_row(PAPER, cube)
    assert (row["G1.2to3_eta1_Rs3"], row["G1.3to4_eta1_Rs3"]) == pytest.approx((6, 0))


def test_default_columns_of_a_diatomic_match_the_formula():
    row = compute_named_row(SymmetryFunctionFeaturizer(), Atoms("CO", [(0, 0, 0), (0, 0, 1.4)]))
    single_bond = 0.78 + 0.63 - 0.78 * 0.63 * (2**0.5 - 3.15**0.5) ** 2 / (2 * 0.78 + 3.15 * 0.63)
    gaussian = np.exp(-100 * np.log(1.4 / single_bond / 1.1) ** 2)
    assert row["G1.0to6_eta8_Rs1.5"] == pytest.approx(np.exp(-8 * 0.1**2))
    assert row["G1.ratio1.1"] == pytest.approx(gaussian)
    assert row["G2.ratio1.1_polar"] == pytest.approx(gaussian * (3.44 - 2.55))
    assert row["G2.ratio1.1_heavy"] == pytest.approx(gaussian * 48**0.5)
    assert row["G2.ratio1.1_like"] == row["G2.ratio1.1_open_d"] == 0


@pytest.mark.parametrize(
    ("distance", "expected"), [(1.5, [1, 0]), (2.5, [0.5, 0.5]), (4.5, [0, 0.5]), (5.1, [0, 0])]
)
def test_soft_edges_split_a_neighbour_between_shells(distance, expected):
    featurizer = SymmetryFunctionFeaturizer(
        etas=[0], centres=[0], shell_edges=[3], cutoff=5, bond_ratios=[]
    )
    assert_allclose(featurizer.transform([Atoms("H2", [(0, 0, 0), (0, 0, distance)])]), [expected])


def test_occupancies_weight_each_pair():
    featurizer = SymmetryFunctionFeaturizer(
        etas=[0], centres=[0], gammas=[0.1], cutoff=2.7, edge_width=0, bond_ratios=[]
    )
    weighted = 0.5 * np.exp(-1.3) + 0.25 * np.exp(-1.5)
    row = featurizer.transform([build_shared_site_crystal({"Fe": 0.5, "Ni": 0.25})])[0]
    assert_allclose(row, np.array([0.75, weighted]) * 16 / 1.75)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"etas": [-1]}, "etas must be distinct"),
        ({"centres": [1, 1.0]}, "centres must be distinct"),
        ({"gammas": [np.nan]}, "gammas must be distinct"),
        ({"shell_edges": [(0, 2)]}, "shell_edges must be distinct numbers"),
        ({"shell_edges": [3, 2]}, "must increase"),
        ({"shell_edges": [4], "cutoff": 4}, "must increase"),
        ({"cutoff": 100}, "cutoff"),
        ({"bond_ratios": [0]}, "above 0"),
        ({"weightings": ["ionic"]}, "names among .*polar"),
        ({"etas": [], "bond_ratios": []}, "no columns"),
    ],
)
def test_invalid_parameters_raise_a_named_error(parameters, message):
    with pytest.raises(ValueError, match=message):
        SymmetryFunctionFeaturizer(**parameters).fit([SAMPLES["copper"]])
