"""Invalid rows, several targets and polars tables, for the regressor and the classifier."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from ase import Atoms
from numpy.testing import assert_allclose
from pymatgen.core import Composition
from sklearn.decomposition import PCA
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

from rosa_sklearn import (
    StructureClassifier,
    SymmetryFunctionFeaturizer,
    load_model,
    make_classifier,
    make_regressor,
    save_model,
)
from tests.models.samples import count_atoms, make_alloys, make_fast_regressor, make_table

pytestmark = pytest.mark.filterwarnings("ignore::rosa_sklearn.ExtrapolationWarning")
STRUCTURES, ENERGIES = make_alloys(40, seed=0)
NEW = make_alloys(4, seed=1)[0]
SPACINGS = np.array([atoms.cell[0, 0] for atoms in STRUCTURES])
INVALID = Atoms("N2")


def make_tree_classifier(**settings):
    tree = DecisionTreeClassifier(random_state=0)
    return StructureClassifier(SymmetryFunctionFeaturizer(), tree, **settings)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_fast_regressor(on_error="nan"), ENERGIES),
        (
            make_fast_regressor(on_error="nan").set_params(
                featurizer=make_pipeline(SymmetryFunctionFeaturizer(), PCA(5))
            ),
            ENERGIES,
        ),
        (make_tree_classifier(on_error="nan"), np.where(SPACINGS > 4, "wide", "tight")),
        (make_tree_classifier(on_error="nan"), SPACINGS > 4),
    ],
)
def test_invalid_rows_are_skipped_in_fit_and_get_nan(model, y):
    expected = model.fit(STRUCTURES, y).predict(NEW)
    with pytest.warns(UserWarning, match=r"1 of 41.*\nRow 0 \(N2\).*overlap"):
        model.fit([INVALID, *STRUCTURES], np.append(y[0], y))
    with pytest.warns(UserWarning, match="Row 4"):
        *predictions, skipped = model.predict([*NEW, INVALID])
    assert predictions == pytest.approx(expected.tolist())
    assert np.isnan(skipped)
    [row] = model.assess([INVALID]).itertuples()
    assert (row.familiar, row.nearest, np.isnan(row.prediction)) == (False, None, True)
    assert row.reason.startswith("Featurization failed: atoms 0 (N) and 1 (N) overlap")


@pytest.mark.parametrize("make_model", [make_regressor, make_classifier])
def test_the_advice_of_the_error_can_be_followed(make_model):
    structures, y = [INVALID, *STRUCTURES[:7]], np.arange(8) % 2
    with pytest.raises(ValueError, match='on_error="nan"'):
        make_model().fit(structures, y)
    with pytest.warns(UserWarning, match="Row 0"):
        assert make_model(on_error="nan").fit(structures, y).groups_[0] == -1


def test_an_invalid_row_of_weight_zero_does_not_raise():
    structures, y = [INVALID, *STRUCTURES], np.append(0, ENERGIES)
    assert (
        make_fast_regressor().fit(structures, y, sample_weight=np.arange(41) > 0).groups_[0] == -1
    )
    with pytest.raises(ValueError, match=r"Row 0 \(N2\).*overlap"):
        make_fast_regressor().fit(structures, y, sample_weight=np.arange(41) < 40)


def test_a_failing_row_is_computed_once(monkeypatch, empty_cache):
    compute, attempts = SymmetryFunctionFeaturizer.compute_row, []

    def reject_xenon(featurizer, geometry):
        if geometry.formula == "Xe":
            attempts.append(geometry)
            raise ValueError("no xenon")
        return compute(featurizer, geometry)

    monkeypatch.setattr(SymmetryFunctionFeaturizer, "compute_row", reject_xenon)
    with pytest.warns(UserWarning, match=r"Row 0 \(Xe\): no xenon"):
        make_tree_classifier(on_error="nan").fit([Atoms("Xe"), *STRUCTURES], np.arange(41) % 2)
    assert len(attempts) == 1


def test_a_structure_that_gains_vacuum_is_reassessed():
    model, atoms = make_fast_regressor().fit(STRUCTURES, ENERGIES), STRUCTURES[0].copy()
    assert "sheet" not in model.assess([atoms])["reason"][0]
    atoms.cell[2] *= 6
    assert "is a sheet" in model.assess([atoms])["reason"][0]


def test_only_the_ratios_of_the_weights_matter():
    model = make_classifier(random_state=0)
    model.set_params(featurizer=SymmetryFunctionFeaturizer(), estimator__n_estimators=20)
    probabilities = [
        model.fit(STRUCTURES, SPACINGS > 4, np.full(40, w)).predict_proba(NEW) for w in (1, 1 / 40)
    ]
    assert_allclose(*probabilities, rtol=1e-5)


def test_a_missing_extra_input_is_a_failed_row():
    X = make_table(STRUCTURES, pressure=SPACINGS**2)
    model = make_fast_regressor(on_error="nan").fit(X, ENERGIES)
    results = model.assess(X[:2].assign(pressure=[16, None]))
    assert results["prediction"].isna().tolist() == [False, True]
    assert "'pressure' is nan" in results["reason"][1]


@pytest.fixture(scope="module")
def targets():
    labels = pd.DataFrame({"energy": ENERGIES, "spacing": SPACINGS})
    labels.loc[:9, "energy"] = labels.loc[35:, "spacing"] = np.nan
    return labels


def test_each_of_several_targets_is_learnt_as_it_would_be_alone(targets, tmp_path):
    model = make_fast_regressor(bounds={"spacing": (3, 5)}).fit(STRUCTURES, targets)
    save_model(model, tmp_path / "both.model")
    results = model.assess(NEW)
    pd.testing.assert_frame_equal(load_model(tmp_path / "both.model").assess(NEW), results)
    for index, (name, labels) in enumerate(targets.items()):
        single = make_fast_regressor(bounds=(3, 5) if name == "spacing" else None)
        single.fit(make_table(STRUCTURES)[labels.notna()], labels.dropna())
        pd.testing.assert_frame_equal(results[name], single.assess(NEW))
        assert_allclose(model.predict(NEW)[:, index], single.predict(NEW))
        assert_allclose(model.predict_interval(NEW)[:, index], single.predict_interval(NEW))
    assert (np.isnan(model.held_out_predictions_) == targets.isna()).all(axis=None)
    assert [one.extensive_ for one in model.target_models_.values()] == [True, False]
    assert model.set_params(bounds=None).fit(STRUCTURES, ENERGIES).predict(NEW).shape == (4,)


def test_several_targets_can_be_cross_validated(targets):
    folds = [(np.arange(30), np.arange(30, 40))]  # scikit-learn requires index arrays
    [score] = cross_val_score(make_fast_regressor(), STRUCTURES, targets.to_numpy(), cv=folds)
    predicted = make_fast_regressor().fit(STRUCTURES[:30], targets[:30]).predict(STRUCTURES[30:])
    scores = r2_score(ENERGIES[30:], predicted[:, 0]), r2_score(SPACINGS[30:35], predicted[:5, 1])
    assert score == pytest.approx(np.mean(scores))


def test_a_search_sees_only_the_labelled_rows(targets):
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1]}, cv=2)
    model = make_fast_regressor().set_params(estimator=search).fit(STRUCTURES, targets)
    assert model.target_models_["energy"].estimator_.best_estimator_.n_samples_fit_ == 30


def test_several_targets_of_classes(tmp_path):
    labels = pd.DataFrame(
        {"wide": SPACINGS > 4, "size": count_atoms(STRUCTURES).astype(str)}, dtype=object
    )
    labels.loc[:4, "wide"] = None
    model = make_tree_classifier().fit(STRUCTURES, labels)
    save_model(model, tmp_path / "both.model")
    assert (
        load_model(tmp_path / "both.model").predict(STRUCTURES[5:]).tolist()
        == labels[5:].to_numpy().tolist()
    )
    assert [classes.tolist() for classes in model.classes_] == [[False, True], ["4", "8"]]
    assert [probabilities.shape for probabilities in model.predict_proba(NEW)] == [(4, 2)] * 2
    assert model.score(STRUCTURES, labels) == 1


def test_a_target_name_is_escaped_in_html(targets):
    html = (
        make_fast_regressor()
        .fit(STRUCTURES, targets.rename(columns={"energy": "<b>"}))
        ._repr_html_()
    )
    assert "<th>&lt;b&gt;</th>" in html


def test_polars_frames_work_as_those_of_pandas(targets):
    X = make_table(STRUCTURES, pressure=SPACINGS**2)
    frame = pl.DataFrame([pl.Series("structure", STRUCTURES, pl.Object), pl.Series(X["pressure"])])
    labels = pl.from_pandas(targets)
    expected = make_fast_regressor().fit(X, targets).assess(X)
    pd.testing.assert_frame_equal(make_fast_regressor().fit(frame, labels).assess(frame), expected)
    assert_allclose(
        cross_val_score(make_fast_regressor(), frame["structure"], pl.Series(ENERGIES), cv=2),
        cross_val_score(make_fast_regressor(), STRUCTURES, ENERGIES, cv=2),
    )
    with pytest.raises(ValueError, match="'pressure' of X is the target"):
        make_fast_regressor().fit(frame, frame["pressure"])


@pytest.mark.parametrize("formulas", [["NaCl", "MgO", "Si"], [Composition("NaCl")] * 3])
def test_formulas_are_rejected_with_the_reason(formulas):
    with pytest.raises((TypeError, ValueError), match="positions"):
        make_regressor().fit(formulas, [1, 2, 3])
