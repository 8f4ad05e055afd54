import warnings

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk, molecule
from ase.data import atomic_numbers, covalent_radii
from pymatgen.core import Lattice, Structure
from sklearn.linear_model import LogisticRegression

from rosa_sklearn import ExtrapolationWarning, StructureClassifier, SymmetryFunctionFeaturizer
from tests.models.samples import make_fast_regressor, make_table, rattle_structure

CATIONS = ["Li", "Na", "K", "Rb", "Mg", "Ca", "Sr", "Ba", "Sc", "Ti", "Zn", "Cd"]
OFFSETS = {"O": -3.0, "F": -4.0, "S": -1.0, "Cl": -2.0, "N": 0.0}


def make_salt(cation, anion, stretch=1.0):
    length = covalent_radii[[atomic_numbers[cation], atomic_numbers[anion]]].sum()
    return bulk(cation + anion, "rocksalt", a=2 * length * stretch)


def make_salts(anions, count, seed):
    """Strained salts, with a label that each anion shifts by an amount of its own."""
    rng = np.random.default_rng(seed)
    names = zip(rng.choice(CATIONS, count), rng.choice(anions, count), strict=True)
    rows = [(make_salt(c, a, s := rng.uniform(0.9, 1.1)), OFFSETS[a] + s) for c, a in names]
    return [atoms for atoms, _ in rows], np.array([y for _, y in rows])


@pytest.fixture(scope="module")
def model():
    structures, y = make_salts(["O", "F", "S", "N"], 240, seed=0)
    X = make_table(structures, pressure=np.linspace(0, 10, 240)).rename(index="row-{}".format)
    return make_fast_regressor(bounds=(None, 5)).fit(X, y, groups=range(240))


def assess_structures(model, *structures, pressure=5.0):
    return model.assess(make_table(structures, pressure=pressure))


def test_rows_like_the_training_set_are_familiar_and_give_no_warning(model):
    structures, y = make_salts(["O", "F", "S", "N"], 200, seed=1)
    results = assess_structures(model, *structures)
    assert list(results) == [
        "prediction",
        "low",
        "high",
        "familiar",
        "reason",
        "nearest",
        "nearest_formula",
        "nearest_label",
    ]
    assert results["familiar"].mean() >= 0.95
    assert ((results["reason"] == "") == results["familiar"]).all()
    assert 0.8 < ((results["low"] <= y) & (y <= results["high"])).mean() < 0.99
    X = make_table(structures, pressure=5.0)[results["familiar"]]
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(model.predict(X), results["prediction"][X.index])
        np.testing.assert_allclose(model.predict_interval(X), results.loc[X.index, ["low", "high"]])


def test_the_nearest_row_is_identified_by_its_index_label(model):
    seventh = make_salts(["O", "F", "S", "N"], 240, seed=0)[0][7]
    results = assess_structures(model, rattle_structure(seventh, 1e-3, 0), pressure=70 / 239)
    assert results["nearest"].tolist() == ["row-7"]


def test_the_nearest_row_has_its_formula_and_label():
    structures = [
        bulk("CaF2", "fluorite", a=5.46, cubic=True),
        bulk("NaCl", "rocksalt", a=5.6),
        molecule("C6H6"),
        Structure(Lattice.cubic(2.6), [{"Cu": 0.25, "Ni": 0.75}], [[0, 0, 0]]),
    ]
    model = make_fast_regressor(extensive=False).fit(structures, [1.5, 2.5, 3.5, 4.5])
    results = model.assess(structures[::-1], coverage=0.5)
    assert results["nearest_formula"].tolist() == ["Cu0.25Ni0.75", "C6H6", "NaCl", "CaF2"]
    assert results["nearest_label"].tolist() == [4.5, 3.5, 2.5, 1.5]


def test_a_new_anion_is_reported_and_covered(model):
    structures, y = make_salts(["Cl"], 30, seed=2)
    results = assess_structures(model, *structures)
    assert set(results["reason"]) == {"The training set contains no Cl."}
    assert ((results["low"] <= y) & (y <= results["high"])).mean() > 0.85
    assert np.isfinite(results["low"]).all()


def test_a_known_element_with_a_new_anion_is_unfamiliar(model):
    reasons = assess_structures(model, make_salt("S", "O"), bulk("Mg"))["reason"].tolist()
    assert reasons == [
        "The training set has no compound of S with O as the anion.",
        "The training set has no structure in which all elements are metals.",
    ]


def test_a_novelty_without_calibration_folds_gets_an_unlimited_interval(model):
    [row] = assess_structures(model, molecule("LiF")).itertuples()
    assert row.reason.startswith(
        "The structure is a molecule, and the model was trained on crystals."
    )
    assert (row.low, row.high, row.familiar) == (-np.inf, 5, False)
    charged = make_salt("Mg", "O")
    charged.info["charge"] = -1
    [row] = assess_structures(model, charged).itertuples()
    assert (row.reason, row.low) == (
        "The structure is negatively charged, and the training set has no such structure.",
        -np.inf,
    )
    oxides = make_fast_regressor().fit(*make_salts(["O"], 40, seed=0))
    assert oxides.predict_interval([make_salt("Na", "O")]).min() > -5
    assert oxides.assess([make_salt("Na", "F")])["low"].tolist() == [-np.inf]


def test_inputs_beyond_the_training_range_are_unfamiliar(model):
    results = assess_structures(model, *[make_salt("Mg", "O")] * 3, pressure=[5, 11, 100])
    assert results["reason"][1] == "pressure lies outside the training range, 0 to 10."
    assert np.isfinite(results["low"]).tolist() == [True, True, False]
    assert model.input_ranges_ == {"pressure": [0, 10]}
    assert set(model.elements_) == {*CATIONS, "O", "F", "S", "N"}


def test_a_new_geometry_of_known_elements_is_unfamiliar():
    lengths = np.linspace(3.5, 3.7, 30)
    sweep = make_fast_regressor(extensive=False).fit([bulk("Cu", a=a) for a in lengths], lengths**2)
    results = sweep.assess([bulk("Cu", a=3.61), bulk("Cu", a=3.9), bulk("Cu", "sc", a=2.4)])
    assert results["familiar"].tolist() == [True, False, False]
    assert results["low"][1] < 3.9**2 < results["high"][1]


def test_a_second_reason_never_narrows_the_interval():
    lengths, temperatures = np.linspace(3.5, 3.8, 30), np.random.default_rng(0).permutation(30)
    sweep = make_fast_regressor(extensive=False).fit(
        make_table([bulk("Cu", a=a) for a in lengths], T=temperatures), lengths + temperatures / 1e3
    )
    results = sweep.assess(make_table([bulk("Cu", a=5)] * 2, T=[20, 30]))
    assert results["high"].tolist() == [np.inf, np.inf]
    assert all(text in results["reason"][1] for text in ("far from", "outside the training"))


def test_predict_warns_once_per_call(model):
    X = make_table([make_salt("Mg", "O"), make_salt("Na", "Cl"), molecule("H2O")], pressure=5.0)
    with pytest.warns(ExtrapolationWarning, match=r"2 of 3 .*\nRow 1 \(ClNa\): .* no Cl") as caught:
        model.predict(X)
    assert [warning.filename for warning in caught] == [__file__]


def test_a_classifier_is_uncertain_about_an_unseen_structure_type():
    structures, y = make_salts(["O", "S"], 60, seed=0)
    model = StructureClassifier(SymmetryFunctionFeaturizer(), LogisticRegression(max_iter=5000))
    model.fit(structures, np.where(y > -1, "sulfide", "oxide"))
    results = model.assess(pd.Series({"salt": make_salt("Ca", "O"), "gas": molecule("SO2")}))
    assert list(results)[:3] == ["prediction", "probability_oxide", "probability_sulfide"]
    assert results["probability_oxide"].tolist() == pytest.approx([1, 0.5], abs=0.1)
    assert results["nearest_label"]["salt"] == "oxide"
    assert results["familiar"].to_dict() == {"salt": True, "gas": False}
    with pytest.warns(ExtrapolationWarning, match="a molecule"):
        model.predict([molecule("SO2")])
