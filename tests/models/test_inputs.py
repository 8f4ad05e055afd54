"""Which columns of X are inputs, and fitting from features that are already computed."""

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from numpy.testing import assert_allclose

from rosa_sklearn import (
    SiteFeaturizer,
    load_model,
    read_structures,
    save_model,
    site_table,
)
from rosa_sklearn.featurizers import featurize_structures, fit_featurize_structures
from rosa_sklearn.models import _inputs
from tests.models.samples import make_alloys, make_fast_regressor, make_table

pytestmark = pytest.mark.filterwarnings("ignore::rosa_sklearn.ExtrapolationWarning")
STRUCTURES, ENERGIES = make_alloys(12, seed=0)


def test_the_structure_id_of_a_site_table_is_no_input():
    sites = site_table([bulk("MgO", "rocksalt", a=a) for a in np.linspace(4, 4.6, 6)])
    y = np.random.default_rng(0).normal(size=len(sites))
    model = make_fast_regressor(site_column="site").set_params(featurizer=SiteFeaturizer())
    expected = model.fit(sites[["structure", "site"]], y).held_out_predictions_
    assert model.fit(sites, y).extra_columns_ == []
    assert_allclose(model.held_out_predictions_, expected)
    with pytest.raises(ValueError, match="site_table, but site_column=None"):
        make_fast_regressor().fit(sites, y)


def test_the_identifiers_of_read_structures_are_no_inputs(tmp_path):
    for index, atoms in enumerate(STRUCTURES):
        atoms.write(tmp_path / f"{index}.vasp")
    X = read_structures(tmp_path, allow_missing_atoms=True).assign(pressure=np.arange(12) % 5)
    assert make_fast_regressor().fit(X, ENERGIES).extra_columns_ == ["pressure"]
    X = X.assign(id=range(12), **{"Unnamed: 0": range(12)})
    assert make_fast_regressor().fit(X, ENERGIES).extra_columns_ == ["pressure"]


def test_a_stored_model_with_an_identifier_as_input_still_uses_it(tmp_path, monkeypatch):
    X = make_table(STRUCTURES, structure_id=np.arange(12))
    with monkeypatch.context() as patch:
        patch.setattr(_inputs, "_BOOKKEEPING_COLUMNS", ())
        model = make_fast_regressor().fit(X, ENERGIES)
        expected = model.predict(X)
        save_model(model, tmp_path / "old.model")
    loaded = load_model(tmp_path / "old.model")
    assert loaded.extra_columns_ == ["structure_id"]
    assert_allclose(loaded.predict(X), expected)


def test_fitting_and_assessing_from_features_computes_no_descriptors(monkeypatch, empty_cache):
    model, new = make_fast_regressor(), [*make_alloys(3, seed=1)[0], Atoms("N2")]
    expected = make_fast_regressor(on_error="nan").fit(STRUCTURES, ENERGIES).assess(new)
    featurizer, features = fit_featurize_structures(
        model.featurizer, STRUCTURES, ENERGIES, skip_errors=False
    )
    new_features = featurize_structures(featurizer, new, skip_errors=True)
    for name in "featurize_structures", "fit_featurize_structures":
        monkeypatch.delattr(f"rosa_sklearn.models._structure_model.{name}")
    model.fit_features(STRUCTURES, ENERGIES, featurizer, features)
    pd.testing.assert_frame_equal(model.assess_features(new, new_features), expected)
    with pytest.raises(ValueError, match="X has 2 rows, but features has 4"):
        model.assess_features(new[:2], new_features)
