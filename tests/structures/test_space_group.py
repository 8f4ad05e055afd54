import moyopy
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.spacegroup import crystal

from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import find_space_group
from tests.structures.representations import randomize_representation

SELENIUM = crystal(
    "Se", [(0.225, 0, 1 / 3)], spacegroup=152, cellpar=[4.37, 4.37, 4.96, 90, 90, 120]
)


@pytest.mark.parametrize(
    "atoms",
    [bulk("Si"), bulk("ZnO", "wurtzite", a=3.25, c=5.2, u=0.38), Atoms(SELENIUM)],
    ids=["diamond", "wurtzite", "chiral"],
)
def test_space_group_matches_moyopy_at_every_noise_level(atoms):
    numbers = set()
    for seed, amplitude in enumerate(np.geomspace(1e-5, 0.05, 30)):
        noisy = atoms.copy()
        noisy.rattle(amplitude, seed=seed)
        noisy.cell += np.random.default_rng(seed).normal(0, amplitude, (3, 3))
        arrays = noisy.cell.array, noisy.get_scaled_positions(), noisy.numbers
        cell = moyopy.Cell(*(array.tolist() for array in arrays))
        expected = moyopy.MoyoDataset(cell, symprec=0.01).number
        geometry = to_validated_geometry(randomize_representation(noisy, seed, repeat=False))
        assert find_space_group(geometry, 0.01).number == expected
        numbers.add(expected)
    assert min(numbers) <= 2 < max(numbers)


@pytest.mark.parametrize("tilt", np.geomspace(0.01, 0.3, 12))
def test_space_group_matches_moyopy_in_an_elongated_cell(tilt):
    fractions = [[0, 0, layer / 40] for layer in range(40)]
    cell = [[2.6, 0, 0], [0, 2.6, 0], [tilt, 0, 100]]
    atoms = Atoms("ZnCu39", scaled_positions=fractions, cell=cell, pbc=True)
    expected = moyopy.MoyoDataset(
        moyopy.Cell(cell, fractions, atoms.numbers.tolist()), symprec=0.01
    )
    assert find_space_group(to_validated_geometry(atoms), 0.01).number == expected.number
