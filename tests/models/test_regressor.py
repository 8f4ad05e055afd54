import pickle

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV, GroupKFold, PredefinedSplit, cross_val_score
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rosa_sklearn import (
    CooperativeEnsembleRegressor,
    load_model,
    make_regressor,
    save_model,
)
from tests.models.samples import METALS, count_atoms, make_alloys, make_fast_regressor, make_table

pytestmark = pytest.mark.filterwarnings("ignore::rosa_sklearn.ExtrapolationWarning")


@pytest.fixture(scope="module")
def train():
    return make_alloys(120, seed=0)


@pytest.fixture(scope="module")
def new():
    return make_alloys(40, seed=1)


@pytest.fixture(scope="module")
def default(train):
    return make_regressor(random_state=0).fit(*train)


def test_the_default_learns_an_energy_better_than_the_paper_preset(default, train, new):
    paper = make_regressor("paper", random_state=0).fit(*train)
    errors = [abs(model.predict(new[0]) - new[1]).mean() for model in (default, paper)]
    assert errors[0] < errors[1] < 0.6 * abs(new[1] - np.median(new[1])).mean()
    assert paper.predict_interval(new[0]).shape == (40, 2)


def test_an_extensive_prediction_grows_with_the_cell(default, new):
    one, three = default.predict([new[0][0], new[0][0].repeat((1, 3, 1))])
    assert three == pytest.approx(3 * one, rel=1e-2)


def test_an_unseen_element_gets_a_sensible_prediction(default):
    structures, energies = make_alloys(10, seed=2, metals=["Pt", "Cu"])
    assert (abs(default.predict(structures) - energies) / count_atoms(structures)).mean() < 0.3


def test_pickle_and_a_generator_give_the_same_predictions(default, new):
    copy = pickle.loads(pickle.dumps(default))
    np.testing.assert_array_equal(copy.predict(a for a in new[0]), default.predict(new[0]))


@pytest.mark.parametrize(("error", "form"), [(0.93, "plain"), (0.5, "residual")])
def test_the_residual_form_must_win_by_a_margin(train, monkeypatch, error, form):
    errors = {("plain", False): 1.0, ("log", False): 1.1, ("residual", False): error}
    monkeypatch.setattr(
        "rosa_sklearn.models._target_transformer._cross_validate_forms", lambda *_: errors
    )
    assert make_fast_regressor(target="auto", extensive=False).fit(*train).target_ == form


def test_huge_atomic_energies_go_into_the_baseline(train, new):
    def compute_total_energies(structures, energies):
        return energies - np.array([(atoms.numbers**2.4).sum() for atoms in structures])

    model = make_fast_regressor(target="auto", extensive=True).fit(
        train[0], compute_total_energies(*train)
    )
    assert model.target_ == "residual"
    assert (
        abs(model.predict(new[0]) - compute_total_energies(*new)) / count_atoms(new[0])
    ).mean() < 0.1
    assert (
        abs(model.held_out_predictions_ - compute_total_energies(*train)) / count_atoms(train[0])
    ).mean() < 0.1


def test_a_target_over_many_decades_is_learnt_as_a_logarithm(train):
    volumes = np.array([atoms.get_volume() / len(atoms) for atoms in train[0]])
    assert make_fast_regressor(target="auto").fit(train[0], np.exp(2 * volumes)).target_ == "log"


def test_intervals_reach_their_coverage_and_widen_with_the_noise():
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"structure": [bulk("Cu")] * 3000, "temperature": rng.uniform(0, 1, 3000)})
    y = X["temperature"] * (3 + rng.normal(size=3000))
    model = make_fast_regressor().fit(X[:1500], y[:1500])
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X[1500:], coverage).T
        assert y[1500:].between(low, high).mean() == pytest.approx(coverage, abs=0.04)
    hot = X["temperature"][1500:] > 0.5
    assert (high - low)[hot].mean() > 1.5 * (high - low)[~hot].mean()


@pytest.mark.parametrize("routing", [False, True])
def test_groups_and_weights_reach_a_wrapped_estimator(train, routing):
    structures, noise = train[0][:30] * 3, np.tile(np.random.default_rng(0).normal(size=30), 3)
    fit_arguments = {"groups": np.tile(range(30), 3), "sample_weight": np.linspace(1, 2, 90)}
    ensemble = CooperativeEnsembleRegressor([("nearest", KNeighborsRegressor(1))], random_state=0)
    search = GridSearchCV(KNeighborsRegressor(), {"n_neighbors": [1]}, cv=GroupKFold(3))
    with config_context(enable_metadata_routing=routing):
        piped = make_fast_regressor().set_params(
            estimator=make_pipeline(StandardScaler(), ensemble)
        )
        piped.fit(structures, noise, **fit_arguments)
        searched = make_fast_regressor().set_params(estimator=search)
        searched.fit(structures, noise, groups=fit_arguments["groups"])
    assert abs(piped.estimator_[-1].held_out_predictions_ - noise).mean() > 0.5
    assert searched.estimator_.best_score_ < 0.2


@pytest.mark.parametrize(
    ("groups", "message"),
    [([0, 1], "X has 3 rows, but groups has 2"), (["a", None, "b"], "Row 1: groups has")],
)
def test_invalid_groups_are_rejected(train, groups, message):
    with pytest.raises(ValueError, match=message):
        make_fast_regressor(target="auto").fit(train[0][:3], [1, 2, 3], groups=groups)


def test_groups_are_held_out_of_the_baseline_too():
    structures = [bulk(symbol, "fcc", a=a) for symbol in METALS for a in (3.9, 3.91, 3.92, 3.93)]
    groups = np.repeat(range(6), 4)
    noise = np.random.default_rng(0).normal(size=6)[groups]
    model = make_fast_regressor(target="residual").fit(structures, noise, groups=groups)
    assert abs(model.held_out_predictions_ - noise).mean() > 0.5 * abs(noise - noise.mean()).mean()


def test_bounds_apply_to_predictions_and_intervals(train, new):
    lower_bound = np.median(train[1])
    model = make_fast_regressor(bounds=(lower_bound, None)).fit(
        train[0], np.maximum(train[1], lower_bound)
    )
    assert model.predict(new[0]).min() == model.predict_interval(new[0]).min() == lower_bound


def test_extra_columns_are_matched_by_name(train):
    a, b = np.random.default_rng(0).normal(size=(2, 120))
    X = pd.DataFrame({"a": a, "crystal": pd.Series(train[0], dtype=object), "b": b})
    model = make_fast_regressor().fit(X, a - 2 * b)
    np.testing.assert_allclose(model.predict(X[["b", "a", "crystal"]]), a - 2 * b, atol=0.3)
    assert model.descriptors(X).columns[-2:].tolist() == ["a", "b"]
    with pytest.raises(ValueError, match=r"extra columns \['a', 'b'\]"):
        model.predict(train[0])
    with pytest.raises(ValueError, match="Row 0: 'a' is"):
        model.predict(X.assign(a=np.nan))
    with pytest.raises(ValueError, match=r"\['source'\] are not numeric"):
        model.fit(X.rename(columns={"crystal": "structure"}).assign(source="x"), a)


def test_model_selection_reaches_nested_parameters(train):
    grid = {"estimator__ridge__alpha": [1e-3, 1e6]}
    search = GridSearchCV(make_fast_regressor(extensive=True), grid, cv=3).fit(*train)
    assert search.best_params_ == {"estimator__ridge__alpha": 1e-3}
    assert cross_val_score(search.best_estimator_, *train, cv=3).min() > 0.5


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({}, [1, np.nan, 2], "Row 1: y is nan"),
        ({}, [1, "high", 2], "Row 1: y is 'high'"),
        ({"bounds": {"y": (0, 1)}}, [1, 2, 3], "only for several targets"),
        ({}, [1, 2, 3, 4], "X has 3 rows, but y has 4"),
        ({"bounds": (0, None)}, [1, 2, -3], "Row 2: y is -3, outside"),
        ({"target": "log"}, [1, 0, 2], "row 1 has 0"),
    ],
)
def test_invalid_labels_are_rejected(train, settings, y, message):
    with pytest.raises(ValueError, match=message):
        make_fast_regressor(**settings).fit(train[0][:3], y)


def test_a_coverage_beyond_the_calibration_rows_is_rejected(train):
    with pytest.raises(ValueError, match=r"at most 0\.833"):
        make_fast_regressor().fit(train[0][:5], train[1][:5]).predict_interval(train[0][:1])
    with pytest.warns(UserWarning, match=r"unlimited.*at most 0\.833"):
        results = make_fast_regressor().fit(train[0][:5], train[1][:5]).assess(train[0][:1])
    assert results[["low", "high"]].to_numpy().tolist() == [[-np.inf, np.inf]]
    with pytest.raises(ValueError, match="at least 3 rows"):
        make_fast_regressor().fit(train[0][:2], train[1][:2])


def test_predict_interval_exists_only_where_it_can_work(train):
    uncalibrated = make_fast_regressor().set_params(estimator=Ridge())
    assert hasattr(make_fast_regressor(), "predict_interval")
    assert not hasattr(uncalibrated, "predict_interval")
    assert not hasattr(uncalibrated.fit(*train), "predict_interval")
    assert list(uncalibrated.assess(train[0][:1])) == [
        "prediction",
        "familiar",
        "reason",
        "nearest",
        "nearest_formula",
        "nearest_label",
    ]


def test_intervals_vary_by_row_in_a_small_set(train, new):
    model = make_fast_regressor(extensive=False).fit(train[0][:40], train[1][:40])
    results = model.assess(new[0]).query("familiar")
    widths = results["high"] - results["low"]
    assert widths.max() > 1.2 * widths.min()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_rows_of_weight_zero_have_no_effect(preset):
    lengths = np.linspace(3.6, 4.4, 15)
    crystals, is_used = make_table(bulk("Al", a=a) for a in lengths), np.arange(15) % 5 > 0
    model = make_regressor(preset, random_state=0)
    without = clone(model).fit(crystals[is_used], lengths[is_used], sample_weight=is_used[is_used])
    model.fit(crystals, np.where(is_used, lengths, -1000), sample_weight=is_used)
    pd.testing.assert_frame_equal(model.assess(crystals), without.assess(crystals))
    assert np.isnan(model.held_out_predictions_[~is_used]).all()


def test_positional_folds_allow_rows_of_weight_zero(train):
    folds = PredefinedSplit(np.arange(120) % 3)
    model = make_fast_regressor(extensive=True).set_params(estimator__cv=folds)
    model.fit(*train, sample_weight=np.arange(120) >= 10)
    assert np.isnan(model.held_out_predictions_).tolist() == [True] * 10 + [False] * 110
    assert np.corrcoef(model.held_out_predictions_[10:], train[1][10:])[0, 1] > 0.7


def test_an_outlying_label_is_reported_and_has_no_effect(train, new):
    structures, y = train[0][:41], np.append(train[1][:40], 1e6)
    with pytest.warns(UserWarning, match=r"far beyond the others.*Row 40 .* has 1e\+06"):
        model = make_fast_regressor(target="auto").fit(structures, y)
    without = make_fast_regressor(target="auto").fit(structures[:40], y[:40])
    pd.testing.assert_frame_equal(model.assess(new[0]), without.assess(new[0]))


@pytest.mark.parametrize("per_atom", [False, True])
def test_fit_determines_whether_the_target_is_extensive(train, per_atom):
    volumes = np.array([atoms.get_volume() for atoms in train[0]])
    model = make_fast_regressor().fit(train[0], volumes / count_atoms(train[0]) ** per_atom)
    results = model.assess([train[0][0], train[0][0].repeat((3, 1, 1))])
    one, three = results["prediction"]
    assert three == pytest.approx(one if per_atom else 3 * one)
    assert results["familiar"].all()


def test_cells_of_one_size_make_a_supercell_unfamiliar():
    crystals = [bulk("Cu", a=a) for a in np.linspace(3.4, 4.0, 30)]
    volumes, supercell = [atoms.get_volume() for atoms in crystals], crystals[15].repeat(2)
    [row] = make_fast_regressor().fit(crystals, volumes).assess([supercell]).itertuples()
    assert "Set extensive" in row.reason
    assert row.low < volumes[15] < supercell.get_volume() < row.high
    assert (
        make_fast_regressor(extensive=True)
        .fit(crystals, volumes)
        .assess([supercell])["familiar"]
        .all()
    )


@pytest.mark.parametrize("form", ["plain", "log"])
def test_repeated_zeros_or_the_log_form_prevent_negative_values(train, new, form):
    excess = train[1] / count_atoms(train[0]) - np.median(train[1] / count_atoms(train[0]))
    y = np.maximum(excess, 0) if form == "plain" else np.exp(10 * excess)
    model = make_fast_regressor(target=form).fit(train[0], y)
    assert model.assess(new[0], 0.99)[["prediction", "low"]].min(axis=None) >= 0
    if form == "plain":
        unbounded = model.set_params(bounds=(-np.inf, None)).fit(train[0], y)
        assert unbounded.predict(new[0]).min() < 0


def test_the_default_is_continuous_across_a_change_of_space_group(default):
    assert not [name for name in default.descriptor_names_ if "SG." in name]
    perfect = bulk("Cu", a=3.95, cubic=True)
    strained = perfect.copy()
    strained.set_cell(perfect.cell @ np.diag([1, 1, 1.0005]), scale_atoms=True)
    assert np.ptp(default.predict([perfect, strained])) < 0.02


def test_a_notebook_shows_the_summary(default, train):
    error = f"{abs(default.held_out_predictions_ - train[1]).mean():.4g}"
    member, weight = next(iter(default.estimator_.weights_.items()))
    for page in [*default._repr_mimebundle_().values(), default._repr_html_()]:
        assert all(text in page for text in (error, "per atom", member, f"{weight:.2f}"))
    assert "held-out" not in make_fast_regressor()._repr_mimebundle_()["text/plain"]


@pytest.mark.filterwarnings("error:X .* feature names")
def test_global_pandas_output_changes_neither_predictions_nor_saving(tmp_path):
    lengths = np.linspace(3.6, 4.4, 6)
    crystals = [bulk("Al", a=a) for a in lengths]
    plain = make_regressor(random_state=0).fit(crystals, lengths)
    expected = plain.predict(crystals)
    with config_context(transform_output="pandas"):
        np.testing.assert_allclose(plain.predict(crystals), expected)
        save_model(clone(plain).fit(crystals, lengths), tmp_path / "a.model")
    loaded = load_model(tmp_path / "a.model")
    np.testing.assert_allclose(loaded.predict(crystals), expected, rtol=1e-4)
