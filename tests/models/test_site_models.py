import numpy as np
import pytest
from ase.build import bulk
from numpy.testing import assert_allclose
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline

from rosa_sklearn import (
    SiteFeaturizer,
    explain,
    grouped_importance,
    load_model,
    make_classifier,
    make_regressor,
    save_model,
    site_table,
)
from rosa_sklearn.persistence import open_model

SIZES = np.linspace(4.0, 4.6, 16)


def make_oxide(a):
    """Eight sites of two elements, whose labels are a and 10 + a."""
    atoms = bulk("MgO", "rocksalt", a=a, cubic=True)
    atoms.set_array("label", a + 10 * (atoms.numbers == 8))
    return atoms


SITES = site_table([make_oxide(a) for a in SIZES], "label")
X, Y = SITES[["structure", "site"]], SITES["label"]
NEW = [(make_oxide(4.31), 0), (make_oxide(4.31), 1)]


@pytest.fixture(scope="module")
def model():
    return make_regressor(site_column="site", random_state=0).fit(X, Y)


def test_the_label_of_each_site_is_learnt(model):
    results = model.assess(NEW)
    assert_allclose(results["prediction"], [4.31, 14.31], atol=0.03)
    assert results["familiar"].all()
    assert (results["high"] - results["low"]).between(0, 1, "neither").all()
    assert model.extra_columns_ == []


def test_the_sites_of_a_structure_are_one_group_and_equivalent_atoms_one_row(model):
    assert SITES.groupby(model.groups_)["structure_id"].unique().map(len).tolist() == [1] * 16
    assert len(model.estimator_.held_out_predictions_) == 32


def test_duplicates_of_a_structure_share_its_group():
    sites = site_table([make_oxide(a) for a in [*SIZES[::2], SIZES[0] + 1e-4]], "label")
    X = sites[["structure", "site"]].assign(structure=[atoms.copy() for atoms in sites.structure])
    groups = make_classifier(site_column="site").fit(X, sites["label"] > 10).groups_
    assert len(set(groups)) == 8
    assert set(groups[:8]) == set(groups[-8:]) == {0}


def test_too_few_structures_need_groups():
    regressor = make_regressor(site_column="site")
    with pytest.raises(ValueError, match=r"needs 3 structures, but X has 2.*pass groups"):
        regressor.fit(X[:16], Y[:16])


def test_an_element_of_no_training_site_is_unfamiliar(model, tmp_path):
    save_model(clone(model).fit(X[Y > 10], Y[Y > 10]), tmp_path / "oxygen.model")
    results = load_model(tmp_path / "oxygen.model").assess(NEW)
    assert results["reason"].tolist() == ["The training set has no Mg site.", ""]
    assert np.isinf(results["high"]).tolist() == [True, False]


def test_an_invalid_index_stops_or_skips_only_its_row(model):
    invalid = X.assign(site=X["site"].mask(X.index == 9, 8))
    with pytest.raises(ValueError, match=r"Row 9 \(Mg4O4\): .*site.* 8"):
        model.predict(invalid)
    with pytest.warns(UserWarning, match="Row 9"):
        skipping = make_classifier(site_column="site", on_error="nan").fit(invalid, Y > 10)
    assert np.flatnonzero(skipping.groups_ < 0).tolist() == [9]


def test_parameters_that_do_not_suit_sites_are_rejected():
    with pytest.raises(ValueError, match="X needs the column 'atom'"):
        make_regressor(site_column="atom").fit(X, Y)
    with pytest.raises(ValueError, match="not extensive"):
        make_regressor(site_column="site", extensive=True).fit(X, Y)
    with pytest.raises(ValueError, match="if and only if"):
        make_regressor().set_params(site_column="site").fit(X, Y)
    with pytest.raises(ValueError, match="needs preset="):
        make_regressor("paper", site_column="site")


def test_explanations_and_importance_have_the_site_groups(model):
    contributions = explain(model, NEW[1])
    assert contributions.sum() + contributions.attrs["typical"] == pytest.approx(
        model.predict(NEW)[1]
    )
    assert {"state", "bonds", "bonded"} < set(contributions.index)
    assert [*grouped_importance(model, X, Y, n_repeats=1).index, "atoms"] == list(
        contributions.index
    )


def test_models_of_sites_are_saved_but_not_served(model, tmp_path):
    table = X.rename(columns={"site": "atom"}).assign(T=np.arange(len(X)) % 3)
    classifier = make_classifier(site_column="atom").fit(table, Y > 10)
    pipeline = make_pipeline(SiteFeaturizer(), Ridge()).fit(X, Y)
    for fitted, rows in (model, X), (classifier, table), (pipeline, X):
        save_model(fitted, path := tmp_path / "sites.model", X=rows)
        assert_allclose(load_model(path).predict(rows), fitted.predict(rows))
        with pytest.raises(ValueError, match="predicts for single atoms"):
            open_model(path)
