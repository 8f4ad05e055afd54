"""The model files that releases have written still open, and give the same predictions."""

import inspect
import json
import warnings
from pkgutil import resolve_name
from zipfile import ZipFile

import ase.io
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import BaseEstimator, clone

from rosa_sklearn import (
    EnsembleDisplay,
    ROSAFeaturizer,
    SiteFeaturizer,
    grouped_importance,
    load_model,
    save_model,
)
from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.electronic import LATEST_DEFINITION, SETTINGS
from rosa_sklearn.persistence import FORMAT_VERSION, _objects
from rosa_sklearn.persistence._objects import CLASSES
from rosa_sklearn.persistence._safety import RUN_SETTINGS
from tools.make_fixtures import FIXTURES, compute_predictions, make_rock_salt

pytestmark = pytest.mark.filterwarnings("ignore::rosa_sklearn.ExtrapolationWarning")
DIRECTORIES = [FIXTURES / f"format-{number}" for number in range(1, FORMAT_VERSION + 1)]
EXPECTED = {
    f"{directory.name}/{name}.model": predictions
    for directory in [*DIRECTORIES, FIXTURES / "format-2-sklearn-1.9"]
    for name, predictions in json.loads((directory / "predictions.json").read_text()).items()
}


def predict_fixture(model, name):
    return compute_predictions(model, (FIXTURES / name).parent)


def assert_recorded_predictions(predictions, name):
    # A descriptor's last digits differ between processors, which can change a split of one tree.
    assert_allclose(predictions, EXPECTED[name], rtol=0, atol=0.01 * np.ptp(EXPECTED[name]))


@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_gives_its_predictions_and_can_be_saved_again(name, tmp_path):
    with warnings.catch_warnings(action="error"):
        model = load_model(FIXTURES / name)
        save_model(model, tmp_path / "again.model")
    predictions = predict_fixture(model, name)
    assert_recorded_predictions(predictions, name)
    assert_array_equal(predict_fixture(load_model(tmp_path / "again.model"), name), predictions)


@pytest.mark.parametrize("name", ["format-2/sites.model", "format-2/network.model"])
def test_site_and_network_models_survive_changed_defaults(name, monkeypatch, empty_cache):
    crystal = make_rock_salt("MgO", 4.2)
    monkeypatch.setitem(ROSAFeaturizer.__init__.__kwdefaults__, "kpoint_length", 0.0)
    monkeypatch.setitem(ROSAFeaturizer.__init__.__kwdefaults__, "basis", "minimal")
    monkeypatch.setitem(vars(SETTINGS[LATEST_DEFINITION]), "kpoint_length", 0.0)
    monkeypatch.setitem(vars(SETTINGS[LATEST_DEFINITION]), "basis", "minimal")
    model = load_model(FIXTURES / name)
    assert_recorded_predictions(predict_fixture(model, name), name)

    # The change of the defaults is large enough to matter.
    cls, X = (SiteFeaturizer, [(crystal, 0)]) if "sites" in name else (ROSAFeaturizer, [crystal])
    stored = find_nested_instances(model.featurizer_, cls)[0]
    default_row, stored_row = (
        clone(each).set_output(transform="pandas").transform(X).iloc[0] for each in (cls(), stored)
    )
    assert abs(default_row - stored_row).max() > 0.1


def test_no_parameter_of_a_stored_model_comes_from_a_default(monkeypatch):
    """A new parameter of a stored class needs an entry in its `added_parameters`."""
    package_classes = {
        resolve_name(location) for location, _ in CLASSES.values() if location.startswith("rosa")
    }
    construct, defaulted = _objects._construct_unfitted, set()

    def record_defaults(cls, state):
        if cls in package_classes and issubclass(cls, BaseEstimator):
            missing = inspect.signature(cls).parameters.keys() - state.keys() - RUN_SETTINGS.keys()
            defaulted.update(f"{cls.__name__}.{parameter}" for parameter in missing)
        return construct(cls, state)

    monkeypatch.setattr(_objects, "_construct_unfitted", record_defaults)
    for name in EXPECTED:
        load_model(FIXTURES / name)
    assert not defaulted


def test_a_migrated_model_of_several_targets_has_a_model_for_each():
    model = load_model(FIXTURES / "format-2" / "targets.model")
    crystals = ase.io.read(FIXTURES / "format-2" / "structures.extxyz", ":")
    results = model.assess(crystals)
    for name, bounds in ("modulus", (0, None)), ("volume", None):
        single = model.target_models_[name]
        assert single.bounds == bounds
        assert single.assess(crystals).equals(results[name])
    assert np.isnan(model.held_out_predictions_).sum(axis=0).tolist() == [0, 2]
    assert results["volume", "nearest"].isin(range(2, 20)).all()
    assert results["volume", "nearest_formula"].isna().all()  # format 2 did not record them


@pytest.mark.parametrize("directory", DIRECTORIES, ids=lambda directory: directory.name)
@pytest.mark.parametrize("name", ["forest", "classifier"])
def test_a_stored_model_can_be_fitted_again(directory, name):
    crystals = [make_rock_salt("MgO", a) for a in np.linspace(4, 4.6, 12)]
    model, y = load_model(directory / f"{name}.model"), np.repeat([0, 1], 6)
    for estimator in clone(model), model:
        assert estimator.fit(crystals, y).predict(crystals[::11]).round().tolist() == [0, 1]


@pytest.mark.parametrize(
    "name", ["format-1/extra_trees.model", "format-2-sklearn-1.9/default.model"]
)
def test_a_stored_ensemble_can_be_inspected(name):
    model = load_model(FIXTURES / name)
    forest = model.estimator_.named_estimators_["extra_trees"]
    assert forest.feature_importances_.sum() == pytest.approx(1)
    assert grouped_importance(model, method="gain").sum() == pytest.approx(1)
    assert EnsembleDisplay.from_estimator(model).figure_.axes


def test_the_recorded_intervals_of_format_1_are_verified(tmp_path):
    with (
        ZipFile(FIXTURES / "format-1" / "default.model") as old,
        ZipFile(tmp_path / "changed.model", "w") as new,
    ):
        description = json.loads(old.read("rosa-sklearn.json"))
        description["check"]["outputs"][0][-1] *= 1.05
        new.writestr("rosa-sklearn.json", json.dumps(description))
        new.writestr("model.skops", old.read("model.skops"))
    with pytest.raises(ValueError, match="recorded predictions"):
        load_model(tmp_path / "changed.model")
