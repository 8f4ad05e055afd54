import numpy as np
import pytest
from ase.build import bulk, molecule
from sklearn.base import clone
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor

from rosa_sklearn import StructureClassifier, SymmetryFunctionFeaturizer
from tests.models.samples import make_alloys, make_fast_regressor, make_table, rattle_structure
from tests.structures.representations import randomize_representation

# One alloy of each composition, so that none is a near-duplicate of another.
BY_FORMULA = {
    atoms.get_chemical_formula(empirical=True): (atoms, energy)
    for atoms, energy in zip(*make_alloys(80, seed=3), strict=True)
}
CRYSTALS, ENERGIES = map(list, zip(*list(BY_FORMULA.values())[:30], strict=True))


def find_groups(structures):
    return make_fast_regressor(extensive=False).fit(structures, np.arange(len(structures))).groups_


def generate_random_walk(atoms, seed, frames=12, step=0.03):
    """Frames that drift, as those of molecular dynamics do."""
    for frame in range(frames):
        yield (atoms := rattle_structure(atoms, step, 1000 * seed + frame))


def test_distinct_structures_are_not_grouped():
    isomers = [molecule(name) for name in ("CH3CH2OH", "CH3OCH3", "trans-butane", "isobutane")]
    assert len(set(find_groups(CRYSTALS + isomers))) == 34
    assert len(set(find_groups(CRYSTALS[:2] + isomers))) == 6


def test_duplicates_are_found_in_any_cell_and_atom_order():
    duplicates = [
        randomize_representation(rattle_structure(atoms, 0.01, seed), seed)
        for seed, atoms in enumerate(CRYSTALS)
    ]
    assert adjusted_rand_score(find_groups(CRYSTALS * 2 + duplicates), [*range(30)] * 3) == 1


@pytest.mark.parametrize("strain", [0.005, 0.015])
def test_strained_variants_are_found(strain):
    variants = [atoms.copy() for atoms in CRYSTALS]
    for atoms in variants:
        atoms.set_cell(atoms.cell * (1 + strain), scale_atoms=True)
    assert adjusted_rand_score(find_groups(CRYSTALS + variants), [*range(30)] * 2) == 1


@pytest.mark.parametrize(
    "starts",
    [
        CRYSTALS[:5],
        [rattle_structure(bulk("Cu", cubic=True).repeat(2), 0.15, seed) for seed in range(5)],
        [bulk("Cu", cubic=True).repeat(2)] * 5,
        [molecule(name) for name in ("CH3CH2OH", "C6H6", "CH3CHO", "C2H6", "C5H5N")],
    ],
    ids=["alloys", "one metal", "one start", "molecules"],
)
def test_shuffled_frames_are_grouped_by_trajectory(starts):
    frames = [
        frame for seed, atoms in enumerate(starts) for frame in generate_random_walk(atoms, seed)
    ]
    order = np.random.default_rng(0).permutation(60)
    assert adjusted_rand_score(find_groups([frames[row] for row in order]), order // 12) > 0.9


def test_a_single_sweep_or_trajectory_is_not_one_group():
    assert len(set(find_groups([bulk("Cu", a=a) for a in np.linspace(3.5, 3.7, 60)]))) == 60
    assert len(set(find_groups(list(generate_random_walk(CRYSTALS[0], 0, frames=40))))) > 20


def test_duplicates_leak_labels_only_if_the_groups_separate_them():
    noise = np.tile(np.random.default_rng(0).normal(size=30), 3)
    model = make_fast_regressor().set_params(
        estimator__estimators=[("nearest", KNeighborsRegressor(1))]
    )
    grouped = clone(model).fit(CRYSTALS * 3, noise).held_out_predictions_
    ungrouped = model.fit(CRYSTALS * 3, noise, groups=range(90)).held_out_predictions_
    assert abs(ungrouped - noise).mean() < 0.2 < 0.5 < abs(grouped - noise).mean()


def test_redundant_rows_do_not_change_the_model():
    structures, energies = CRYSTALS, ENERGIES
    duplicates = [rattle_structure(atoms, 0.01, seed) for seed, atoms in enumerate(structures * 2)]
    once, thrice = (
        make_fast_regressor().fit(structures, energies),
        make_fast_regressor().fit(structures + duplicates, [*energies] * 3),
    )
    new = make_alloys(5, seed=4)[0]
    np.testing.assert_allclose(thrice.assess(new)["prediction"], once.assess(new)["prediction"])
    np.testing.assert_allclose(thrice.held_out_predictions_, [*once.held_out_predictions_] * 3)


@pytest.mark.parametrize(("times", "learnt"), [(3, 30), (5, 150)])
def test_small_label_differences_are_learnt_only_from_many_duplicates(times, learnt):
    duplicates = [
        rattle_structure(atoms, 0.01, seed) for seed, atoms in enumerate(CRYSTALS * times)
    ]
    totals = [-1e3 * atoms.numbers.sum() + row / 1e3 for row, atoms in enumerate(duplicates)]
    model = make_fast_regressor().fit(duplicates, totals)
    assert (len(set(model.groups_)), len(model.estimator_.held_out_predictions_)) == (30, learnt)


def test_one_structure_at_several_temperatures_is_one_group_but_not_redundant():
    X = make_table(CRYSTALS * 3, temperature=np.repeat([0.0, 1, 2], 30))
    model = make_fast_regressor().fit(
        X, 5 * X["temperature"].to_numpy() + np.tile(np.linspace(0, 1, 30), 3)
    )
    assert len(set(model.groups_)) == 30
    assert np.ptp(model.predict(X[::30])) == pytest.approx(10, rel=0.1)


def test_groups_may_be_tuples():
    model = make_fast_regressor().fit(
        CRYSTALS, ENERGIES, groups=[(row // 2, "a") for row in range(30)]
    )
    assert adjusted_rand_score(model.groups_, np.arange(30) // 2) == 1


def test_the_classifier_finds_duplicates_too():
    model = StructureClassifier(SymmetryFunctionFeaturizer(), KNeighborsClassifier(1))
    assert len(set(model.fit(CRYSTALS * 2, np.arange(60) % 2).groups_)) == 30
