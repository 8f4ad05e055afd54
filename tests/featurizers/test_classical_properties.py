"""Invariance and continuity of the BACD and G columns."""

import re

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from numpy.testing import assert_allclose

from rosa_sklearn import BACDFeaturizer, SymmetryFunctionFeaturizer
from rosa_sklearn.structures._geometry import Geometry
from tests.featurizers.samples import SAMPLES, build_shared_site_crystal
from tests.structures.representations import randomize_representation

FEATURIZERS = {
    "bacd": BACDFeaturizer(),
    "g": SymmetryFunctionFeaturizer(),
    "bacd-paper": BACDFeaturizer.from_preset("paper"),
    "g-paper": SymmetryFunctionFeaturizer.from_preset("paper"),
}


def parametrize_featurizers(names=FEATURIZERS):
    return pytest.mark.parametrize("featurizer", [FEATURIZERS[n] for n in names], ids=list(names))


@pytest.mark.parametrize(
    ("name", "width"), [("bacd", 253), ("g", 80), ("bacd-paper", 325), ("g-paper", 600)]
)
def test_columns_are_named_and_grouped(name, width):
    columns = FEATURIZERS[name].describe_columns()
    assert len(columns) == columns["name"].nunique() == columns["meaning"].nunique() == width
    assert all(re.fullmatch(r"[A-Za-z0-9_.]+", column) for column in columns["name"])
    assert set(columns["group"]) == ({"G1", "G2"} if name[0] == "g" else {"SG", "T", "Geo", "A"})


@parametrize_featurizers()
@pytest.mark.parametrize("sample", SAMPLES)
def test_row_is_independent_of_the_representation(featurizer, sample):
    atoms = SAMPLES[sample]
    repeat = featurizer is not FEATURIZERS["bacd-paper"]  # four of its columns grow with the cell
    rows = featurizer.transform(
        [atoms, *(randomize_representation(atoms, s, repeat=repeat) for s in range(4))]
    )
    assert_allclose(rows[1:], rows[[0] * 4], rtol=0, atol=1e-6)


@parametrize_featurizers()
@pytest.mark.parametrize("sample", ["graphene", "MoS2", "wire", "ethanol", "atom"])
def test_row_is_independent_of_vacuum(featurizer, sample):
    atoms = SAMPLES[sample]
    boxes = [atoms.copy(), atoms.copy()]
    for box, vacuum in zip(boxes, (5, 11), strict=True):
        box.center(vacuum=vacuum, axis=np.flatnonzero(~atoms.pbc))
        box.pbc = True
        box.translate(box.cell.sum(axis=0) / 2)
        box.wrap()
    rows = featurizer.transform([atoms, *boxes])
    assert_allclose(rows[1:], rows[[0, 0]], rtol=0, atol=1e-6)


@parametrize_featurizers(["bacd", "g"])
@pytest.mark.parametrize("sample", SAMPLES)
@pytest.mark.parametrize("amplitude", [1e-3, 1e-5])
def test_small_rattle_changes_only_symmetry_columns(featurizer, sample, amplitude):
    atoms = SAMPLES[sample]
    rattled = atoms.repeat(np.where(atoms.pbc, 2, 1))
    rattled.rattle(amplitude, seed=0)
    is_continuous = featurizer.describe_columns()["group"] != "SG"
    before, after = featurizer.transform([atoms, rattled])[:, is_continuous]
    deviations = featurizer.transform(list(SAMPLES.values())).std(axis=0)[is_continuous]
    assert (np.abs(after - before) <= 100 * amplitude * deviations + 1e-9).all()


@parametrize_featurizers(["bacd", "g"])
def test_row_is_continuous_as_an_atom_circles_another(featurizer):
    angles = np.linspace(0.9, np.pi, 601)
    path = [Atoms("OCsH", [(0, 0, 0), (3, 0, 0), (np.cos(t), np.sin(t), 0)]) for t in angles]
    rows = featurizer.transform(path)
    fine, coarse = (np.abs(np.diff(rows[::stride], axis=0)).max(axis=0) for stride in (1, 4))
    assert (fine <= 0.6 * coarse + 1e-9).all()  # a jump would not shrink with the step


@parametrize_featurizers()
def test_two_half_occupied_entries_equal_one_atom(featurizer):
    atoms = SAMPLES["triclinic"]
    entries = [0, 1, 2, 2, 3, 4]
    halves = np.array([1, 1, 0.5, 0.5, 1, 1])
    split = Geometry(
        atoms.numbers[entries], atoms.positions[entries], atoms.cell.array, atoms.pbc, halves
    )
    whole, halved = featurizer.transform([atoms, split])
    assert_allclose(halved, whole, rtol=1e-9, atol=1e-9)


@parametrize_featurizers()
def test_disordered_supercell_has_the_same_row(featurizer):
    alloy = build_shared_site_crystal({"Fe": 0.6, "Ni": 0.3})
    names = featurizer.get_feature_names_out()
    is_intensive = [not re.match("Geo.(empty_volume|distance_)", name) for name in names]
    cell, supercell = featurizer.transform([alloy, alloy * (2, 1, 3)])[:, is_intensive]
    assert_allclose(supercell, cell, rtol=0, atol=1e-6)


@parametrize_featurizers()
def test_every_element_gives_a_distinct_finite_row(featurizer):
    crystals = [Atoms([z], cell=[3.2] * 3, pbc=True) for z in range(1, 119)]
    oxides = [Atoms([z, 8], [(0, 0, 0), (0, 0, 1.9)]) for z in range(1, 119)]
    rows = featurizer.transform(crystals + oxides)
    assert np.isfinite(rows).all()
    if featurizer is not FEATURIZERS["g-paper"]:  # which depends only on differences of Z
        assert len(np.unique(rows[:118], axis=0)) == 118


@parametrize_featurizers(["bacd", "g"])
def test_no_default_column_is_constant_or_a_duplicate(featurizer):
    rng = np.random.default_rng(0)
    structures = list(SAMPLES.values())
    for _ in range(80):
        atoms = bulk("Si", a=rng.uniform(4, 6.5), cubic=True)
        atoms.numbers = rng.choice(rng.integers(1, 84, 4), 8)
        atoms.rattle(0.1, rng=rng)
        structures.append(atoms)
    rows = featurizer.transform(structures)
    assert rows.std(axis=0).min() > 1e-3
    assert np.abs(np.triu(np.corrcoef(rows.T), 1)).max() < 0.9999
