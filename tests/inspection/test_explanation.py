import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosa_sklearn import (
    ExplanationDisplay,
    StructureClassifier,
    SymmetryFunctionFeaturizer,
    clear_cache,
    explain,
    grouped_importance,
    set_cache_size,
)
from tests.models.samples import make_alloys, make_fast_regressor, make_table

STRUCTURES, ENERGIES = make_alloys(30, seed=0)
X = make_table(STRUCTURES, field=np.linspace(-1, 1, 30))


def test_a_linear_model_gets_its_exact_terms():
    model = make_pipeline(SymmetryFunctionFeaturizer(), Ridge()).fit(STRUCTURES, ENERGIES)
    rows = model[0].transform(STRUCTURES)
    terms = pd.Series(model[1].coef_ * (rows[3] - rows.mean(axis=0)))
    expected = terms.groupby([name[:2] for name in model[0].get_feature_names_out()]).sum()
    contributions = explain(model, STRUCTURES[3], background=STRUCTURES)
    assert contributions.to_dict() == pytest.approx(expected.to_dict())
    with pytest.raises(ValueError, match="background=X_train"):
        explain(model, STRUCTURES[3])


def test_contributions_sum_to_the_prediction_and_are_drawn():
    model = make_fast_regressor(extensive=False).fit(X, 100 * X["field"].to_numpy() + ENERGIES)
    display = ExplanationDisplay.from_estimator(model, X[29:])
    contributions = display.contributions
    assert contributions.attrs["typical"] + contributions.sum() == pytest.approx(
        model.predict(X[29:])[0]
    )
    assert contributions.abs().idxmax() == "field"
    last = display.ax_.patches[-1]
    assert last.get_x() + last.get_width() == pytest.approx(contributions.attrs["prediction"])
    plt.close(display.figure_)
    with pytest.raises(ValueError, match="One prediction"):
        explain(model, X)


def test_a_classifier_explains_the_probability_of_the_predicted_class():
    classifier = make_pipeline(StandardScaler(), LogisticRegression(C=100))
    model = StructureClassifier(SymmetryFunctionFeaturizer(), classifier)
    model.fit(X, np.where(X["field"] > 0, "up", "down"))
    contributions = explain(model, X[:1])
    assert contributions.name == "probability of down"
    assert contributions.attrs["typical"] + contributions.sum() == pytest.approx(
        model.predict_proba(X[:1])[0, 0]
    )


def test_permutation_does_not_featurize_the_structures_again(monkeypatch):
    model, counts = make_fast_regressor(extensive=False).fit(STRUCTURES, ENERGIES), []
    compute = SymmetryFunctionFeaturizer.compute_row
    monkeypatch.setattr(
        SymmetryFunctionFeaturizer, "compute_row", lambda f, g: counts.append(1) or compute(f, g)
    )
    size = set_cache_size(0)
    try:
        clear_cache()
        grouped_importance(model, STRUCTURES, ENERGIES, random_state=0)
    finally:
        set_cache_size(size)
    assert 30 <= len(counts) <= 60


def test_importance_has_a_column_for_each_of_several_targets():
    labels = pd.DataFrame({"energy": ENERGIES, "response": 3 * X["field"].to_numpy()})
    labels.loc[:3, "energy"] = np.nan
    importance = grouped_importance(make_fast_regressor().fit(X, labels), X, labels, random_state=0)
    assert importance["response"].idxmax() == "field" != importance["energy"].idxmax()
