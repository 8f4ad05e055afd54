import json
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from ase.build import bulk
from numpy.testing import assert_allclose
from pymatgen.core import Lattice, Structure
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import Ridge
from sklearn.model_selection import KFold

from rosa_sklearn import (
    explain,
    load_model,
    make_classifier,
    make_featurizer,
    make_regressor,
    save_model,
)
from rosa_sklearn.featurizers import featurize_batch, featurize_structures
from rosa_sklearn.featurizers.rosa import _calculation
from rosa_sklearn.models import _network_ensemble, find_graph_sources
from tests.persistence.editing import rewrite_file

pytestmark = pytest.mark.filterwarnings("ignore::rosa_sklearn.ExtrapolationWarning")

SIZES = np.linspace(4.0, 5.0, 10)
SALTS = [bulk(name, "rocksalt", a=a) for name in ("MgO", "LiF", "NaF", "LiH") for a in SIZES]
LENGTHS = np.tile(SIZES, 4)
SINGLETON_GROUPS = np.arange(40)  # otherwise each salt's series would be one group


def make_network_regressor(**settings):
    """The ensemble predicts a constant, so any accuracy comes from the network."""
    model = make_regressor(random_state=0, **{"network": True, **settings})
    return model.set_params(target="plain", estimator__estimators=[("mean", DummyRegressor())])


@pytest.fixture(scope="module")
def model():
    return make_network_regressor().fit(SALTS, LENGTHS, groups=SINGLETON_GROUPS)


def compute_graph(structure):
    return featurize_structures(
        make_featurizer(), [structure], skip_errors=False, graphs=True
    ).graphs.arrays


def test_the_network_learns_and_calibrates_the_intervals(model):
    assert model.summary().loc["weight of graph network", "y"] == f"{model.network_.weight_:.2f}"
    assert abs(model.held_out_predictions_ - LENGTHS).mean() < 0.1
    result = model.assess([bulk("LiF", "rocksalt", a=4.17)]).iloc[0]
    assert result["prediction"] == pytest.approx(4.17, abs=0.08)
    assert result["low"] < 4.17 < result["high"] < result["low"] + 0.5


def test_predictions_are_invariant_to_the_cell_and_continuous_under_displacements(model):
    crystal = bulk("LiF", "rocksalt", a=4.3, cubic=True)
    other, rattled = crystal.repeat((2, 1, 1))[::-1], crystal.copy()
    other.rotate(40, (1, 2, 3), rotate_cell=True)
    rattled.rattle(0.005, seed=0)
    assert len(compute_graph(rattled).node_types) > len(compute_graph(other).node_types) == 2
    first, second, third = model.predict([crystal, other, rattled])
    assert second == pytest.approx(first, abs=1e-4)
    assert third == pytest.approx(first, abs=0.05)  # the larger cell has another k-mesh


def test_a_trace_dopant_and_an_isolated_atom_are_predicted(model):
    def make_salt(cation):
        lattice = Lattice(bulk("LiF", "rocksalt", a=4.3).cell)
        return Structure(lattice, [cation, "F"], [[0, 0, 0], [0.5] * 3])

    pure, doped, lone = model.predict(
        [make_salt("Li"), make_salt({"Li": 0.9999, "Na": 1e-4}), Atoms("Li")]
    )
    assert doped == pytest.approx(pure, abs=2e-3)
    assert np.isfinite(lone)


def test_one_step_serves_the_graph_and_the_descriptors(model, monkeypatch, empty_cache):
    steps, one_shot = [], _calculation.one_shot
    monkeypatch.setattr(
        _calculation, "one_shot", lambda *a, **k: steps.append(1) or one_shot(*a, **k)
    )
    crystal = bulk("LiF", "rocksalt", a=4.123)
    assert not featurize_batch([model], [crystal], graph_sources=find_graph_sources(model)).failures
    model.predict([crystal])
    assert len(steps) == 1


def test_a_saved_network_predicts_and_explains_the_same(model, tmp_path):
    save_model(model, tmp_path / "salt.model")
    loaded = load_model(tmp_path / "salt.model")
    pd.testing.assert_frame_equal(loaded.assess(SALTS[:3]), model.assess(SALTS[:3]))
    contributions = explain(loaded, SALTS[0])
    assert contributions.attrs["typical"] == pytest.approx(4.5, abs=0.1)
    assert contributions.attrs["typical"] + contributions.sum() == pytest.approx(
        model.predict(SALTS[:1])[0]
    )


def test_a_file_whose_graphs_differ_is_rejected(model, tmp_path):
    save_model(model, tmp_path / "salt.model")
    with ZipFile(tmp_path / "salt.model") as archive:
        check = json.loads(archive.read("rosa-sklearn.json"))["check"]
    check["graphs"][0][0] = [1.2 * value for value in check["graphs"][0][0]]
    rewrite_file(tmp_path / "salt.model", check=check)
    with pytest.raises(ValueError, match="graphs do not reproduce"):
        load_model(tmp_path / "salt.model")


def test_workers_and_skipped_rows_change_nothing(model):
    other = make_network_regressor(n_jobs=2, on_error="nan")
    with pytest.warns(UserWarning, match="Row 40"):
        other.fit([*SALTS, Atoms()], [*LENGTHS, 1.0], groups=range(41))
    assert_allclose(other.predict(SALTS), model.predict(SALTS))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_on_a_large_set_the_networks_are_fine_tuned_after_scoring(model, monkeypatch, n_jobs):
    monkeypatch.setattr(_network_ensemble, "_MIN_ROWS_FOR_FINE_TUNING", len(SALTS))
    fine_tuned = make_network_regressor(n_jobs=n_jobs).fit(SALTS, LENGTHS, groups=SINGLETON_GROUPS)
    assert abs(fine_tuned.predict(SALTS) - model.predict(SALTS)).max() > 1e-4
    assert abs(fine_tuned.predict(SALTS) - LENGTHS).mean() < 0.1
    # The intervals must still come from held-out rows.
    assert_allclose(fine_tuned.held_out_predictions_, model.held_out_predictions_)


def test_the_network_reads_the_extra_inputs():
    heat = np.random.default_rng(0).uniform(0, 1, len(SALTS))
    X = pd.DataFrame({"structure": np.fromiter(SALTS, object), "heat": heat})
    model = make_network_regressor().fit(X, LENGTHS + heat**2, groups=SINGLETON_GROUPS)
    cold, hot = model.predict(X.iloc[[5, 5]].assign(heat=[0.1, 0.9]))
    assert hot - cold > 0.2


def test_by_default_the_network_needs_enough_rows_and_a_gain(monkeypatch):
    assert make_network_regressor(network="auto").fit(SALTS, LENGTHS).network_ is None
    monkeypatch.setattr(_network_ensemble, "_MIN_ROWS_FOR_NETWORK", 30)
    assert make_network_regressor(network=False).fit(SALTS, LENGTHS).network_ is None
    assert (
        len(
            make_network_regressor(network="auto")
            .fit(SALTS, LENGTHS, groups=SINGLETON_GROUPS)
            .network_.networks_
        )
        == 5
    )

    exact = make_network_regressor(network="auto")
    exact.set_params(estimator__estimators=[("line", Ridge(1e-9))])
    sizes = np.linspace(4, 4.6, 40)  # a line fits so smooth a series far better than a network
    assert (
        exact.fit(
            [bulk("LiF", "rocksalt", a=a) for a in sizes], sizes, groups=SINGLETON_GROUPS
        ).network_.networks_
        == []
    )


def test_the_classifier_gains_from_the_network(tmp_path):
    labels = np.where(LENGTHS > 4.5, "wide", "tight")
    model = make_classifier(network=True, random_state=0).set_params(estimator=DummyClassifier())
    assert model.fit(SALTS, labels, groups=SINGLETON_GROUPS).score(SALTS, labels) > 0.9
    contributions = explain(model, SALTS[0])
    assert contributions.attrs["prediction"] == pytest.approx(model.predict_proba(SALTS[:1]).max())


def test_trees_accept_the_nan_of_a_failed_step(monkeypatch):
    monkeypatch.setattr(_network_ensemble, "_MIN_ROWS_FOR_NETWORK", 30)
    model = make_classifier().set_params(featurizer__rosa__on_error="nan")
    proton = Atoms("H", info={"charge": 1})
    with pytest.warns(UserWarning, match="ROSAFeaturizer .* 1 of 41"):
        model.fit([*SALTS, proton], np.append(LENGTHS > 4.5, True), groups=range(41))
    assert model.score(SALTS, LENGTHS > 4.5) > 0.9


@pytest.mark.parametrize(
    ("settings", "requirement"),
    [
        ({"featurizer__rosa": "drop"}, "ROSAFeaturizer"),
        ({"featurizer__rosa__on_error": "nan"}, 'on_error="nan" on the model'),
        ({"estimator": Ridge()}, "held-out predictions"),
        ({"estimator__cv": KFold(3)}, "custom folds"),
    ],
)
def test_an_unmet_requirement_of_the_network_is_reported(settings, requirement):
    with pytest.raises(ValueError, match=f"network=True needs .*{requirement}"):
        make_regressor(network=True).set_params(**settings).fit(SALTS, LENGTHS)
