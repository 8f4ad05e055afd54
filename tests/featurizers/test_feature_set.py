from collections import Counter

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.featurizers import (
    StructureUnion,
    attach_records,
    build_records,
    featurize_batch,
    featurize_structures,
    fit_featurize_structures,
)
from tests.featurizers import toy
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals

pytestmark = pytest.mark.filterwarnings("error")

VALID = make_crystals(2)
MIXED = pd.Series(
    dict(
        zip(
            "abcde", [VALID[0], None, make_crystal(toy.FAILING), VALID[1], Atoms("NO")], strict=True
        )
    )
)
WRAPPERS = {
    "alone": lambda featurizer: featurizer,
    "StructureUnion": lambda featurizer: StructureUnion([("toy", featurizer)]),
    "FeatureUnion": make_union,
    "pipeline": make_pipeline,
}


@pytest.fixture
def featurizer(tmp_path):
    return Toy(log=str(tmp_path / "log"))


@pytest.mark.parametrize("wrapper", WRAPPERS)
@pytest.mark.usefixtures("disabled_cache")
def test_failures_are_returned_as_data_without_a_cache(featurizer, wrapper):
    table, failures, geometries, *_ = featurize_structures(
        WRAPPERS[wrapper](featurizer), MIXED, skip_errors=True
    )
    assert_allclose(table[[0, 3]], compute_expected_rows(VALID))
    assert list(failures) == [1, 2, 4]
    assert np.isnan(table[[1, 2, 4]]).all()
    assert failures[2].cause == "LinAlgError('no convergence')"
    assert failures[2].message == "Row 2 (index 'c', Th): LinAlgError('no convergence')."
    assert [g and g.formula for g in geometries] == ["Cu", None, "Th", "Cu", "NO"]
    assert len(featurizer.read_log()) == 2


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_without_skip_errors_the_row_is_named(wrapper):
    with pytest.raises(TypeError, match=r"Row 1 \(index 'b'\)"):
        featurize_structures(WRAPPERS[wrapper](Toy()), MIXED, skip_errors=False)


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_every_row_may_fail(wrapper):
    table, failures, *_ = featurize_structures(WRAPPERS[wrapper](Toy()), [None], skip_errors=True)
    assert_array_equal(table, [[np.nan, np.nan]], strict=True)
    assert list(failures) == [0]


def test_one_failing_member_sets_the_whole_row_to_nan():
    class Tolerant(Toy):
        def check_structure(self, geometry):
            pass

    union = StructureUnion([("a", Tolerant()), ("b", Toy())])
    assert np.isnan(
        featurize_structures(union, [make_crystal(toy.REJECTED)], skip_errors=True).table
    ).all()


@pytest.mark.parametrize("container", [lambda X: X, list, iter, pd.Series.to_frame])
def test_other_transformers_get_the_original_valid_items(container):
    received = []

    def record_input(X):
        received.extend(X.to_numpy().ravel() if hasattr(X, "shape") else X)
        return np.ones((len(X), 1))

    union = make_union(Toy(), FunctionTransformer(record_input))
    table = featurize_structures(union, container(MIXED), skip_errors=True).table
    assert_array_equal(table[:, 2], [1, np.nan, np.nan, 1, np.nan])
    assert len(received) == 2
    if container is not iter:  # an iterator's structures are copied as they come
        assert list(map(id, received)) == list(map(id, VALID))


@pytest.mark.parametrize("skip_errors", [False, True])
def test_a_later_step_can_impute_the_nan_of_a_member(skip_errors):
    pipeline = make_pipeline(Toy(on_error="nan"), SimpleImputer()).fit(VALID)
    with pytest.warns(UserWarning, match="1 of 1"):
        table, failures, *_ = featurize_structures(
            pipeline, [make_crystal(toy.FAILING)], skip_errors=skip_errors
        )
    assert_allclose(table[0], compute_expected_rows(VALID).mean(axis=0))
    assert not failures


def test_a_step_may_prepare_the_structures():
    pipeline = make_pipeline(FunctionTransformer(lambda X: [make_crystal(s) for s in X]), Toy())
    table = featurize_structures(pipeline, ["Ag"], skip_errors=False).table
    assert_allclose(table, compute_expected_rows([make_crystal("Ag")]))


@pytest.mark.usefixtures("disabled_cache")
def test_a_pipeline_predicts_from_the_records_of_a_batch(featurizer):
    model = make_pipeline(make_union(featurizer, clone(featurizer)), Ridge())
    expected_predictions = model.fit([make_crystal("Ag"), make_crystal("Au")], [1, 2]).predict(
        VALID
    )
    initial_count = len(featurizer.read_log())
    batch = featurize_batch(model, MIXED)
    assert list(batch.failures) == [1, 2, 4]
    assert_array_equal(attach_records(model, batch.records).predict(VALID), expected_predictions)
    assert len(featurizer.read_log()) - initial_count == 2


@pytest.mark.usefixtures("disabled_cache")
@pytest.mark.parametrize(
    "wrap",
    [
        *WRAPPERS.values(),
        lambda featurizer: make_pipeline(featurizer, StandardScaler()),
        lambda featurizer: make_column_transformer((featurizer, "structure")),
        lambda featurizer: StructureUnion([("a", featurizer), ("b", make_pipeline(featurizer))]),
    ],
)
def test_fitting_attempts_each_structure_once(wrap, monkeypatch):
    attempts = Counter()
    inject_fault = Toy._inject_fault
    monkeypatch.setattr(
        Toy,
        "_inject_fault",
        lambda self, formula: attempts.update([formula]) or inject_fault(self, formula),
    )
    transformer = wrap(Toy())
    fitted, features = fit_featurize_structures(
        transformer, MIXED.to_frame("structure"), np.arange(5), skip_errors=True
    )
    assert attempts == {"Cu": 2, toy.FAILING: 1}
    assert list(features.failures) == [1, 2, 4]
    valid = MIXED.iloc[[0, 3]].to_frame("structure")
    assert_allclose(features.table[[0, 3]], clone(transformer).fit_transform(valid))
    assert not any("_records" in vars(each) for each in find_nested_instances(fitted, Toy))


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_fitting_needs_one_valid_structure(wrapper):
    with pytest.raises(ValueError, match=r"No structure can be featurized\. Row 0"):
        fit_featurize_structures(WRAPPERS[wrapper](Toy()), [None], [1], skip_errors=True)


def test_attached_records_reach_workers_and_are_never_cached(featurizer, tmp_path):
    rows = [[1.0, 2.0], [3.0, 4.0]]
    featurizer.transform(VALID[:1])
    featurizer.set_params(memory=tmp_path / "cache")
    union = make_union(clone(featurizer), Toy(scale=2), n_jobs=2)
    attached = attach_records(union, build_records(VALID, [(featurizer, rows)]))
    assert_allclose(attached.transform(VALID), np.hstack([rows, 2 * compute_expected_rows(VALID)]))
    assert not (tmp_path / "cache").exists()
    assert_allclose(union.transform(VALID)[:, :2], compute_expected_rows(VALID))


def test_records_must_have_the_featurizer_shape():
    with pytest.raises(ValueError, match=r"shape \(2, 2\)"):
        build_records(VALID, [(Toy(), [[1, 2]])])
