import itertools
from dataclasses import replace

import numpy as np
import pytest

from rosa_sklearn.structures._geometry import Geometry
from rosa_sklearn.structures._neighbours import build_neighbour_lists, find_neighbour_pairs


def build_carbon(positions, cell, pbc):
    atom_count = len(positions)
    return Geometry(
        np.full(atom_count, 6), np.array(positions, float), cell, np.array(pbc), np.ones(atom_count)
    )


def list_pairs_by_brute_force(geometry, cutoff):
    pairs = set()
    for shift in itertools.product(*(range(-7, 8) if p else [0] for p in geometry.pbc)):
        vectors = geometry.positions + shift @ geometry.cell - geometry.positions[:, None]
        for i, j in np.argwhere(np.linalg.norm(vectors, axis=2) <= cutoff):
            if i < j or (i == j and shift > (0, 0, 0)):
                pairs.add((i, j, *shift))
    return pairs


@pytest.mark.parametrize("seed", range(16))
def test_pairs_match_a_brute_force_search(seed):
    rng = np.random.default_rng(seed)
    pbc = [bool(seed >> axis & 1) for axis in range(3)]
    edge, atom_count = (3.0, 5) if seed < 8 else (12.0, 40)
    cell = edge * (np.eye(3) + rng.uniform(-0.25, 0.25, (3, 3))) * rng.choice([-1, 1])
    geometry = build_carbon(rng.uniform(-0.8, 1.6, (atom_count, 3)) @ cell, cell, pbc)

    pairs = find_neighbour_pairs(geometry, 5.0)

    actual = [tuple(row) for row in np.column_stack([pairs.first, pairs.second, pairs.shifts])]
    assert sorted(actual) == sorted(list_pairs_by_brute_force(geometry, 5.0))
    second_positions = geometry.positions[pairs.second] + pairs.shifts @ cell
    np.testing.assert_allclose(
        pairs.vectors, second_positions - geometry.positions[pairs.first], atol=1e-12
    )
    np.testing.assert_allclose(pairs.distances, np.linalg.norm(pairs.vectors, axis=1))


@pytest.mark.parametrize("pbc", [[True, True, True], [True, False, True], [False, False, False]])
def test_lists_in_a_skewed_cell_contain_each_pair_in_both_directions(pbc):
    cell = np.diag([3.0, 3.5, 4.0])
    geometry = build_carbon(np.random.default_rng(0).uniform(0, 3, (4, 3)), cell, pbc)
    skewed = replace(geometry, cell=np.array([[1, 0, 0], [0, 1, 0], [900, 0, 1]]) @ cell)
    expected = [[], [], [], []]
    for i, j, *shift in list_pairs_by_brute_force(geometry, 5.0):
        square = ((geometry.positions[j] + shift @ cell - geometry.positions[i]) ** 2).sum()
        expected[i].append(square)
        expected[j].append(square)

    images, offsets, _, squares = build_neighbour_lists(skewed if pbc[0] else geometry, 5.0)

    for actual, expected_squares in zip(np.split(squares, offsets[1:-1]), expected, strict=True):
        np.testing.assert_allclose(np.sort(actual), np.sort(expected_squares))
    positions = geometry.positions[images.atom_indices] + images.shifts @ skewed.cell
    np.testing.assert_allclose(images.positions, positions, atol=1e-9)
    assert len(positions) < 1000


def test_dense_cell_lists_every_pair():
    geometry = build_carbon([[0, 0, 0]], np.eye(3), [True] * 3)
    assert len(find_neighbour_pairs(geometry, 4.5).first) == len(
        list_pairs_by_brute_force(geometry, 4.5)
    )


def test_distant_fragments_do_not_allocate_a_large_grid():
    geometry = build_carbon([[0, 0, 0], [0, 0, 1], [1e7, 1e7, 1e7]], np.eye(3), [False] * 3)
    assert find_neighbour_pairs(geometry, 3.0).distances.tolist() == [1.0]
