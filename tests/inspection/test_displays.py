import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from sklearn.dummy import DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosa_sklearn import (
    BACDFeaturizer,
    CooperativeEnsembleRegressor,
    EnsembleDisplay,
    ImportanceDisplay,
    LevelsDisplay,
    ROSAFeaturizer,
    make_regressor,
)


def get_texts(artists):
    return [artist.get_text().strip() for artist in artists]


def test_bar_widths_equal_the_importances(descriptors):
    X, y = descriptors
    ax = plt.subplots()[1]
    display = ImportanceDisplay.from_estimator(
        Ridge().fit(X, y), X, y, scoring="neg_mean_absolute_error", random_state=0, ax=ax
    )
    drawn = zip(
        get_texts(ax.get_yticklabels()), [bar.get_width() for bar in ax.patches], strict=True
    )
    widths = {label.rpartition("(")[2].rstrip(")"): width for label, width in drawn}
    assert widths == display.importances.to_dict()
    assert ax.get_xlabel() == "Rise in mean absolute error when shuffled"


def test_heat_map_scales_each_target_separately():
    table = pd.DataFrame({"gap": [0.2, 0.1, np.nan], r"$\cost$": [-1, 10, 40]}, ["e", "A", "SG"])
    display = ImportanceDisplay(table).plot()
    display.figure_.canvas.draw()
    normalised = display.ax_.images[0].get_array().filled(np.nan)
    np.testing.assert_allclose(normalised, [[1, 0.5, np.nan], [0, 0.25, 1]])
    assert get_texts(display.ax_.texts) == ["0.20", "0.10", "–", "-1.00", "10.00", "40.00"]


def test_density_of_states_integrates_to_the_electron_count():
    display = LevelsDisplay.from_estimator(ROSAFeaturizer(), bulk("Si", cubic=True), window=40)
    below = display.energies_ <= 0
    electrons = np.trapezoid(display.density_[below], display.energies_[below])
    assert electrons == pytest.approx(8, abs=0.02)
    assert np.trapezoid(display.density_, display.energies_) == pytest.approx(16, abs=0.02)


def test_the_displayed_valence_band_of_silicon_has_no_false_gap():
    display = LevelsDisplay.from_estimator(ROSAFeaturizer(), bulk("Si"), broadening=0.1)
    in_band = (display.energies_ > -11.5) & (display.energies_ < -1.5)
    assert display.density_[in_band].min() > 0.04


def test_levels_use_the_models_own_settings():
    ax = plt.subplots()[1]
    LevelsDisplay.from_estimator(make_regressor("paper"), bulk("Si"), ax=ax)
    levels = sorted(segment[0, 0] for segment in ax.collections[-1].get_segments())
    row = ROSAFeaturizer.from_preset("paper").transform([bulk("Si")])[0]
    np.testing.assert_allclose(levels, row[46:54], atol=1e-6)
    with pytest.raises(ValueError, match="contains no ROSAFeaturizer"):
        LevelsDisplay.from_estimator(BACDFeaturizer(), bulk("Si"))


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.FitFailedWarning")
def test_ensemble_panels(descriptors):
    X, y = descriptors
    members = [("broken", Ridge(alpha=-1)), ("mean", DummyRegressor()), ("ridge", Ridge())]
    ensemble = CooperativeEnsembleRegressor(members, cv=3, early_stopping=False, random_state=0)
    model = make_pipeline(StandardScaler(), ensemble).fit(X, y)
    scores, correlation, weights = EnsembleDisplay.from_estimator(model).axes_

    assert get_texts(scores.get_yticklabels()) == ["ridge", "mean", "broken"]
    np.testing.assert_allclose(scores.lines[0].get_xdata(), -ensemble.fold_scores_["ridge"])
    assert scores.get_xscale() == "log"
    assert correlation.images[0].get_array()[0, 1] == ensemble.correlation_.loc["ridge", "mean"]
    assert [bar.get_width() for bar in weights.patches] == [ensemble.weights_["ridge"], 0, 0]
    assert get_texts(weights.texts)[1:] == ["poor", "failed"]
    with pytest.raises(ValueError, match="three axes"):
        EnsembleDisplay.from_estimator(model, ax=scores)
    with pytest.raises(ValueError, match="ends in Ridge"):
        EnsembleDisplay.from_estimator(Ridge().fit(X, y))


def test_ensemble_axis_label_names_a_log_target(crystals):
    model = make_regressor().set_params(
        featurizer=BACDFeaturizer(), estimator__estimators=[("ridge", Ridge())], target="log"
    )
    display = EnsembleDisplay.from_estimator(model.fit(crystals["structure"], crystals["a"]))
    assert display.axes_[0].get_xlabel() == "Mean absolute error of log y"
