from collections import Counter

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LinearRegression
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from rosa_sklearn import SiteFeaturizer, StructureClassifier, StructureRegressor
from rosa_sklearn.inference import ModelSet
from rosa_sklearn.persistence import SavedModel
from tests.featurizers import toy
from tests.featurizers.toy import Toy, make_crystal, make_crystals

pytestmark = pytest.mark.filterwarnings("ignore:The intervals are unlimited")


def make_inputs(structures, **columns):
    ids = [f"s{index}" for index in range(len(structures))]
    table = pd.DataFrame({"structure": np.fromiter(structures, object), "id": ids, **columns})
    return table.assign(file="a.xyz").set_axis(range(100, 100 + len(table)))


def get_volumes(structures):
    return np.array([atoms.get_volume() for atoms in structures])


@pytest.fixture(scope="module")
def models():
    """A regressor, a classifier, and a user's pipeline with an extra input."""
    structures = make_crystals(20)
    volumes, temperatures = get_volumes(structures), np.arange(20) % 3
    regressor = StructureRegressor(Toy(), LinearRegression(), target="plain", extensive=False)
    classifier = StructureClassifier(Toy(), KNeighborsClassifier(1))
    columns = make_column_transformer((Toy(), "structure"), remainder="passthrough")
    pipeline = make_pipeline(columns, LinearRegression())
    pipeline.fit(
        make_inputs(structures, T=temperatures)[["structure", "T"]], volumes + temperatures
    )
    return ModelSet(
        {
            "cold": SavedModel(regressor.fit(structures, volumes), "volume", {}, []),
            "size": SavedModel(classifier.fit(structures, (volumes > 11.5) * 1), "large", {}, []),
            "warm": SavedModel(pipeline, "volume", {"T": [0, 2]}, ["Cu"]),
        }
    )


@pytest.mark.usefixtures("disabled_cache")
def test_each_structure_is_attempted_once_and_failures_are_rows(models, monkeypatch):
    attempts, compute_row = Counter(), Toy.compute_row
    monkeypatch.setattr(
        Toy, "compute_row", lambda *args: attempts.update([args[1].formula]) or compute_row(*args)
    )
    small, large = make_crystal(a=3.515), make_crystal(a=3.675)
    inputs = make_inputs([small, make_crystal(toy.FAILING), None, large], T=1.0)
    predictions = models.predict(inputs, 0.9)

    assert attempts == {"Cu": 2, toy.FAILING: 1}
    assert predictions.table.index.equals(inputs.index)
    assert predictions.table.loc[[101, 102]].isna().all(axis=None)
    assert list(predictions.errors.index) == [101, 102]
    assert "no convergence" in predictions.errors[101]

    output = models.build_output_table(inputs, predictions)
    assert list(output)[:4] == ["id", "file", "T", "cold_volume"]
    assert output["id"].tolist() == ["s0", "s3"]
    assert_allclose(output["cold_volume"], get_volumes([small, large]))
    assert_allclose(output["warm_volume"], get_volumes([small, large]) + 1)
    assert output["large"].astype(str).tolist() == ["0", "1"]


def test_every_row_may_fail(models):
    predictions = models.predict(make_inputs([None, make_crystal(toy.REJECTED)], T=1.0), 0.9)
    assert list(predictions.errors.index) == list(predictions.table.index) == [100, 101]
    assert predictions.collect_reasons().empty


def test_reasons_are_collected_from_all_models_without_repetition(models):
    inputs = make_inputs([make_crystal(a=3.6), make_crystal("Ag"), None], T=1.0)
    reasons = models.predict(inputs, 0.9).collect_reasons()
    assert list(reasons.index) == [101]
    assert reasons[101].count("no Ag") == 1


def test_site_models_and_structure_models_cannot_be_combined(models):
    site_model = SavedModel(make_pipeline(SiteFeaturizer(), LinearRegression()), "moment", {}, [])
    with pytest.raises(ValueError, match=r"same site_column.*'sites': 'site'"):
        ModelSet({**models.models, "sites": site_model})
