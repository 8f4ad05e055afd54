"""Rare dimensionalities, net charge, disorder and metals."""

import numpy as np
import pytest
from ase.build import bulk, fcc111
from pymatgen.core import Lattice, Structure
from sklearn.linear_model import LogisticRegression

from rosa_sklearn import ROSAFeaturizer, StructureClassifier, SymmetryFunctionFeaturizer
from tests.models.samples import make_fast_regressor

LENGTHS = np.linspace(3.5, 3.8, 60)
CRYSTALS = [bulk("Cu", a=a) for a in LENGTHS]


def make_sheets(count):
    return [fcc111("Cu", (1, 1, 3), a=a, vacuum=8) for a in np.linspace(3.55, 3.75, count)]


def make_alloy(nickel_fraction, a=3.65):
    species = {"Cu": 1 - nickel_fraction, "Ni": nickel_fraction}
    return Structure(Lattice(bulk("Cu", a=a).cell), [species], [[0, 0, 0]])


def fit_regressor(structures, **parameters):
    y = np.linspace(1, 2, len(structures))
    model = make_fast_regressor(extensive=False).set_params(**parameters)
    return model.fit(structures, y, groups=range(len(y)))


@pytest.mark.parametrize(("sheet_count", "is_familiar"), [(2, False), (10, True)])
def test_a_dimensionality_that_is_rare_in_training_is_unfamiliar(sheet_count, is_familiar):
    sheets = make_sheets(sheet_count)
    results = fit_regressor(CRYSTALS + sheets).assess([sheets[1], CRYSTALS[30]])
    assert results["familiar"].tolist() == [is_familiar, True]
    assert np.isfinite(results["high"]).tolist() == [is_familiar, True]
    assert is_familiar or results["reason"][0].endswith("too few such structures (2).")


def test_a_rare_type_keeps_its_probabilities():
    structures = CRYSTALS + make_sheets(2)
    model = StructureClassifier(SymmetryFunctionFeaturizer(), LogisticRegression(max_iter=5000))
    model.fit(structures, np.arange(62) > 30, groups=range(62))
    [row] = model.assess(structures[-1:]).itertuples()
    expected = model.estimator_.predict_proba(model.descriptors(structures[-1:]).to_numpy())[0, 1]
    assert (row.familiar, row.probability_True) == (False, pytest.approx(expected))


def test_disorder_is_unfamiliar_only_to_a_model_that_saw_none():
    ordered = fit_regressor(CRYSTALS + [bulk("Ni", a=a) for a in LENGTHS])
    results = ordered.assess([make_alloy(0.1), make_alloy(1e-6)])
    assert results["reason"][0].startswith("The structure is disordered")
    assert results["familiar"].tolist() == np.isfinite(results["low"]).tolist() == [False, True]
    alloys = fit_regressor([make_alloy(x) for x in np.linspace(0.05, 0.95, 20)])
    assert alloys.assess([make_alloy(0.52)])["familiar"].all()


def test_a_rounding_error_is_no_net_charge():
    structures = [CRYSTALS[30].copy() for _ in range(3)]
    for atoms, charge in zip(structures, [1e-9, -1e-9, 0.1], strict=True):
        atoms.info["charge"] = charge
    results = fit_regressor(CRYSTALS).assess(structures)
    assert np.isfinite(results["high"]).tolist() == [True, True, False]


def test_a_metal_is_not_applicable_to_a_model_of_insulators():
    insulators = [bulk("MgO", "rocksalt", a=a) for a in np.linspace(4.1, 4.4, 12)]
    metal = bulk("NbO", "rocksalt", a=4.4)
    results = fit_regressor(insulators, featurizer=ROSAFeaturizer()).assess([metal, insulators[5]])
    assert results["reason"].str.contains("a metal.*not applicable").tolist() == [True, False]
    mixed = fit_regressor([*insulators, bulk("Al"), bulk("Cu")], featurizer=ROSAFeaturizer())
    assert "not applicable" not in mixed.assess([metal])["reason"][0]
