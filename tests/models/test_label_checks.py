import numpy as np
import pytest

from rosa_sklearn import SymmetryFunctionFeaturizer, make_classifier, make_regressor
from rosa_sklearn.models._label_checks import find_target_outliers
from tests.models.samples import make_alloys, make_fast_regressor, make_table

STRUCTURES, ENERGIES = make_alloys(12, seed=0)
TABLE = make_table(STRUCTURES, K=np.exp(ENERGIES), T=np.arange(12.0))


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (make_regressor(), TABLE["K"]),
        (make_regressor(), TABLE["K"].tolist()),
        (make_regressor(), np.log(TABLE["K"])),
        (make_regressor(), np.log10(TABLE["K"].to_numpy())),
        (make_regressor(), TABLE[["K"]].assign(other=ENERGIES[::-1])),
        (make_classifier(), TABLE["K"] > TABLE["K"].median()),
    ],
)
def test_an_input_equal_to_the_target_is_rejected(model, y):
    with pytest.raises(ValueError, match="The column 'K' of X is the target"):
        model.fit(TABLE, y)


def test_classes_thresholded_from_an_input_give_a_warning():
    X = make_table(STRUCTURES * 3, K=np.random.default_rng(0).normal(size=36))
    model = make_classifier().set_params(
        featurizer=SymmetryFunctionFeaturizer(), estimator__n_estimators=2
    )
    with pytest.warns(UserWarning, match="'K' of X alone determines"):
        model.fit(X, np.where(X["K"] > 0, "hard", "soft"))


def test_a_target_that_only_depends_on_an_input_is_accepted():
    y = TABLE["T"] * np.random.default_rng(0).uniform(size=12)
    assert make_fast_regressor().fit(TABLE, y).extra_columns_ == ["K", "T"]


@pytest.mark.parametrize("outlier", [1e6, 99999, -9999])
@pytest.mark.parametrize("count", [1, 2])
def test_isolated_labels_are_outliers(outlier, count):
    y = np.random.default_rng(0).uniform(1, 300, 40)
    y[:count] = outlier
    assert np.flatnonzero(find_target_outliers(y, np.arange(40, 0, -1) % 7 + 1)).tolist() == list(
        range(count)
    )


@pytest.mark.parametrize("seed", range(20))
def test_long_tails_and_large_cells_are_not_outliers(seed):
    rng, ones = np.random.default_rng(seed), np.ones(60)
    atom_counts = np.append(rng.integers(2, 6, 59), 1000)
    assert not find_target_outliers(10 ** rng.uniform(-12, 0, 60), ones).any()
    assert not find_target_outliers(rng.lognormal(0, 1.5, 60), ones).any()
    assert not find_target_outliers(rng.exponential(size=60) * (rng.random(60) < 0.3), ones).any()
    assert not find_target_outliers(-atom_counts * rng.uniform(3, 6, 60), atom_counts).any()


@pytest.mark.parametrize(
    "mistakes",
    [[-999] * 3, [-999] * 12, [-999, -9999, 999.9, 99999], [-500] * 4, [1e6] * 3 + [-1e4]],
)
def test_repeated_mistakes_are_treated_like_one(mistakes):
    y = np.append(mistakes, np.random.default_rng(0).uniform(0, 8, 40 - len(mistakes)))
    is_outlier = find_target_outliers(y, np.arange(40) % 7 + 1)
    assert np.flatnonzero(is_outlier).tolist() == list(range(len(mistakes)))


def test_a_missing_value_code_needs_a_smaller_gap_than_other_labels():
    y = np.append([-999, 999], np.random.default_rng(0).uniform(10, 600, 38))
    assert np.flatnonzero(find_target_outliers(y, np.ones(40))).tolist() == [0]


@pytest.mark.parametrize(("value", "count"), [(0, 4), (5, 10)])
def test_zeros_and_a_common_value_are_not_outliers(value, count):
    y = np.append([value] * count, np.random.default_rng(0).uniform(2, 2.01, 40 - count))
    assert not find_target_outliers(y, np.ones(40)).any()


def test_three_missing_value_codes_are_reported_and_not_learnt():
    structures, y = make_alloys(40, seed=0)
    with pytest.warns(UserWarning, match=r"Row 37 .* -999; Row 38 .* -999; Row 39 .* -999"):
        model = make_fast_regressor().fit(structures, np.append(y[:37], [-999] * 3))
    expected = make_fast_regressor().fit(structures[:37], y[:37])
    assert model.assess(STRUCTURES).equals(expected.assess(STRUCTURES))
