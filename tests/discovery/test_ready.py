import json

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, graphene, molecule
from pymatgen.core import Lattice, Structure

from rosa_sklearn import load_model, ready_model, ready_models, save_model
from rosa_sklearn.discovery import get_ready_model_files
from tools.make_ready_models import (
    MAX_ERROR_RATIO,
    PREDICTIONS_FILE,
    RECIPES,
    predict_reference_crystals,
)

RECORDED_PREDICTIONS = json.loads(PREDICTIONS_FILE.read_text())
MAGNESIA = bulk("MgO", "rocksalt", a=4.25)


@pytest.fixture(scope="module")
def models():
    return {name: ready_model(name) for name in RECIPES}


@pytest.mark.parametrize("name", RECIPES)
def test_a_model_gives_its_recorded_predictions(models, name):
    tolerance = 0.05 if name == "is_metal" else 0.25 * ready_models().loc[name, "error"]
    expected = pytest.approx(RECORDED_PREDICTIONS[name], abs=tolerance)
    assert predict_reference_crystals(models[name]) == expected


def test_the_models_reproduce_pbe_results_for_magnesia(models):
    for name, expected in {
        "band_gap": 4.5,
        "formation_energy": -3.05,
        "bulk_modulus": 151,
        "shear_modulus": 119,
        "refractive_index": 1.78,
    }.items():
        result = models[name].assess([MAGNESIA]).iloc[0]
        assert result["prediction"] == pytest.approx(expected, rel=0.15), name
        assert result["low"] < result["prediction"] < result["high"]
        assert result["familiar"]


def test_the_nearest_row_has_its_formula_and_label(models):
    result = models["bulk_modulus"].assess([MAGNESIA]).iloc[0]
    assert result["nearest_formula"] == "MgO"
    assert result["nearest_label"] == pytest.approx(151, rel=0.1)
    result = models["is_metal"].assess([bulk("Cu")]).iloc[0]
    assert result["nearest_label"] is True


def test_a_molecule_is_unfamiliar(models):
    for model in models.values():
        assert "is a molecule" in model.assess([molecule("C6H6")])["reason"][0]


def test_graphene_is_unfamiliar_although_a_few_training_rows_are_sheets(models):
    [row] = models["bulk_modulus"].assess([graphene(vacuum=10)]).itertuples()
    assert not row.familiar
    assert "is a sheet, and the training set has too few" in row.reason
    assert (row.low, row.high) == (0, np.inf)


def test_the_interval_of_a_doped_perovskite_covers_the_metal(models):
    species = [{"Sr": 0.875, "La": 0.125}, "Ti", "O", "O", "O"]
    coordinates = [[0, 0, 0], [0.5, 0.5, 0.5], *(0.5 * (1 - np.eye(3)))]
    doped = Structure(Lattice.cubic(3.94), species, coordinates)
    [row] = models["band_gap"].assess([doped]).itertuples()
    assert not row.familiar
    assert "disordered" in row.reason
    assert row.low == 0


def test_a_rounding_error_in_the_charge_changes_nothing(models):
    charged = MAGNESIA.copy()
    charged.info["charge"] = 1e-9
    results = models["band_gap"].assess([MAGNESIA, charged])
    assert results["familiar"].all()
    np.testing.assert_allclose(*results[["prediction", "low", "high"]].to_numpy(), atol=1e-3)


def test_a_refractive_index_is_not_applicable_to_a_metal(models, tmp_path):
    save_model(models["refractive_index"], tmp_path / "index.model")
    crystals = [bulk("Fe"), bulk("Al"), bulk("TiN", "rocksalt", a=4.25), bulk("Si")]
    results = load_model(tmp_path / "index.model").assess(crystals)
    assert results["reason"].str.contains("metal.*not applicable").tolist() == [True] * 3 + [False]
    assert results["familiar"].tolist() == np.isfinite(results["high"]).tolist()


def test_keywords_go_to_set_params():
    with pytest.warns(UserWarning, match="Row 1"):
        gaps = ready_model("band_gap", on_error="nan").predict([MAGNESIA, Atoms("N2")])
    assert np.isnan(gaps).tolist() == [False, True]
    with pytest.raises(ValueError, match="Invalid parameter 'on_eror'"):
        ready_model("shear_modulus", on_eror="nan")


def test_the_models_are_small_and_nearly_as_accurate_as_the_full_default():
    assert sum(path.stat().st_size for path in get_ready_model_files().values()) <= 21.5e6
    cards = ready_models()
    assert (cards["error"] <= MAX_ERROR_RATIO * cards["full_default_error"]).all()


def test_an_unknown_name_is_rejected_with_the_valid_names():
    with pytest.raises(ValueError, match=r"no ready model 'gap'\. Choose from band_gap, is_metal"):
        ready_model("gap")
