import json
import re
import shutil
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone, is_classifier
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.ensemble import (
    GradientBoostingRegressor,
    HistGradientBoostingRegressor,
    RandomForestClassifier,
)
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.feature_selection import SelectKBest, f_regression
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.linear_model import Ridge, SGDRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier, KNeighborsRegressor
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import (
    FunctionTransformer,
    KBinsDiscretizer,
    SplineTransformer,
    StandardScaler,
)
from sklearn.svm import SVC, SVR
from sklearn.tree import DecisionTreeRegressor
from xgboost import XGBRegressor

from rosa_sklearn import (
    BACDFeaturizer,
    CooperativeEnsembleRegressor,
    ROSAFeaturizer,
    StructureRegressor,
    SymmetryFunctionFeaturizer,
    load_model,
    make_classifier,
    make_cohort,
    make_featurizer,
    make_regressor,
    save_model,
)
from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn.execution import clear_cache
from rosa_sklearn.featurizers import StructureFeaturizer
from rosa_sklearn.learners import QuickBoostedTrees, RelevanceGaussianProcess
from rosa_sklearn.learners._trees import Nodes
from rosa_sklearn.persistence._archive import StoredObject
from rosa_sklearn.persistence._boosters import build_booster, read_ubjson, write_ubjson
from rosa_sklearn.persistence._model_file import open_model
from rosa_sklearn.persistence._objects import serialize_model
from tests.persistence.editing import find_stored_state, rewrite_file
from tools.make_fixtures import CACHE, CACHED_STRUCTURES, compute_thermal_expansion, make_rock_salt

SIZES = np.linspace(4.0, 4.6, 12)
CRYSTALS = [make_rock_salt("MgO", a) for a in SIZES]
CLASS_LABELS = np.where(SIZES > 4.3, "wide", "tight")
NEW = [make_rock_salt("MgO", 4.13), make_rock_salt("MgO", 4.47)]


def make_radial_featurizer(**settings):
    return SymmetryFunctionFeaturizer(bond_ratios=(), **settings)


def make_temperature_table(structures, temperature):
    return pd.DataFrame(
        {"structure": np.fromiter(structures, object), "temperature_K": temperature}
    )


@pytest.fixture
def path(tmp_path):
    return tmp_path / "saved.model"


@pytest.fixture
def ridge(path):
    model = make_pipeline(make_radial_featurizer(), Ridge(1e-3)).fit(CRYSTALS, SIZES)
    save_model(model, path)
    return model


def assert_no_private_names(path):
    """The file names no module, and nothing private of any library."""
    with ZipFile(path) as archive:
        text = archive.read("model.json").decode()
        assert {name.rpartition(".")[2] for name in archive.namelist()} <= {"json", "npy", "ubj"}
    assert not re.search(r'sklearn|xgboost\.|numpy|"_', text)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_preset_regressors_round_trip(preset, path):
    model = make_regressor(preset, random_state=0).fit(CRYSTALS, SIZES)
    save_model(model, path)
    assert_array_equal(load_model(path).predict(NEW), model.predict(NEW))
    assert_array_equal(load_model(path).predict_interval(NEW), model.predict_interval(NEW))
    assert_no_private_names(path)


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_preset_classifiers_round_trip(preset, path):
    model = make_classifier(preset, random_state=0).fit(CRYSTALS, CLASS_LABELS)
    save_model(model, path)
    assert_array_equal(load_model(path).predict_proba(NEW), model.predict_proba(NEW))
    assert load_model(path).predict(NEW).tolist() == ["tight", "wide"]
    assert_no_private_names(path)


@pytest.mark.parametrize("member", make_cohort("default", 12), ids=lambda member: member[0])
def test_each_default_member_round_trips_and_can_be_refitted(member, path):
    ensemble = CooperativeEnsembleRegressor([member], cv=2, random_state=0)
    model = StructureRegressor(make_radial_featurizer(), ensemble, target="plain").fit(
        CRYSTALS, SIZES
    )
    save_model(model, path)
    assert_no_private_names(path)
    loaded = load_model(path)
    assert_array_equal(loaded.predict(NEW), model.predict(NEW))
    pd.testing.assert_frame_equal(loaded.estimator_.results_, model.estimator_.results_)
    assert_allclose(clone(loaded).fit(CRYSTALS, SIZES).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("form", ["log", "residual"])
def test_error_models_and_target_forms_round_trip(form, path):
    X = make_temperature_table(CRYSTALS * 20, np.arange(240.0))
    model = make_regressor(random_state=0).set_params(
        featurizer=make_radial_featurizer(), target=form
    )
    model.estimator.set_params(estimators=[("ridge", Ridge())])
    save_model(
        model.fit(X, compute_thermal_expansion(np.tile(SIZES, 20), X["temperature_K"])), path
    )
    assert_array_equal(load_model(path).predict_interval(X), model.predict_interval(X))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "steps",
    [
        *[pytest.param([m], id=f"paper_{name}") for name, m in make_cohort("paper", 12)],
        [XGBRegressor(n_estimators=5, n_jobs=1)],
        [SelectKBest(f_regression, k=3), HistGradientBoostingRegressor(max_iter=3)],
        [FunctionTransformer(np.log1p), PCA(2), GaussianProcessRegressor()],
        [GradientBoostingRegressor(n_estimators=3, loss="huber")],
        [KBinsDiscretizer(3), SVR()],  # its support vectors are sparse
        [KNeighborsRegressor(2, algorithm="ball_tree", p=1)],
        [SplineTransformer(), SGDRegressor(random_state=np.random.RandomState(0))],
    ],
)
def test_pipelines_round_trip(steps, path):
    model = make_pipeline(make_radial_featurizer(), *steps).fit(CRYSTALS, SIZES)
    save_model(model, path)
    assert_allclose(load_model(path).predict(NEW), model.predict(NEW), rtol=1e-6)
    with ZipFile(path) as archive:
        assert b"rosa_sklearn" not in archive.read("model.json")


def test_splines_over_constant_columns_round_trip(path):
    model = make_pipeline(BACDFeaturizer(), SplineTransformer(degree=1), Ridge())
    save_model(model.fit(CRYSTALS, SIZES), path)
    assert_array_equal(load_model(path).predict(NEW), model.predict(NEW))


@pytest.mark.parametrize("classifier", [SVC(), RandomForestClassifier(5, random_state=0)])
def test_classifying_pipelines_round_trip(classifier, path):
    save_model(
        make_pipeline(make_radial_featurizer(), StandardScaler(), classifier).fit(
            CRYSTALS, CLASS_LABELS
        ),
        path,
    )
    assert load_model(path).predict(NEW).tolist() == ["tight", "wide"]


def test_a_search_over_a_table_is_saved_as_its_best_estimator(path):
    X = make_temperature_table(CRYSTALS, np.arange(12.0))[["temperature_K", "structure"]]
    columns = make_column_transformer(
        (make_radial_featurizer(), "structure"), remainder="passthrough"
    )
    search = GridSearchCV(make_pipeline(columns, Ridge()), {"ridge__alpha": [0.1, 1]}, cv=2)
    save_model(search.fit(X, SIZES), path, X=X)
    assert_allclose(load_model(path).predict(X), search.predict(X))


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (
            make_pipeline(make_radial_featurizer(), FunctionTransformer(shutil.copy), Ridge()),
            "shutil.copy",
        ),
        (make_pipeline(make_radial_featurizer(), CountVectorizer()), "text.CountVectorizer"),
        (ROSAFeaturizer(engine="gpaw", gpaw_options={"txt": "log"}), "txt='log'"),
        (ROSAFeaturizer(engine="gpaw", basis="../dzp"), "basis='../dzp'"),
        (make_pipeline(make_radial_featurizer(), Ridge()), "not fitted"),
        (Ridge().fit([[0], [1]], [0, 1]), "none of rosa-sklearn's featurizers"),
    ],
)
def test_an_unsavable_model_is_rejected_and_the_old_file_is_kept(model, cause, path):
    path.write_text("old")
    with pytest.raises(ValueError, match=f"Cannot save.*{cause}"):
        save_model(model, path)
    assert [file.read_text() for file in path.parent.iterdir()] == ["old"]


def test_cache_directories_are_not_saved(path, tmp_path):
    directory = str(tmp_path / "private-directory")
    model = make_pipeline(
        make_radial_featurizer(memory=directory, n_jobs=1), Ridge(), memory=directory
    )
    save_model(model.fit(CRYSTALS, SIZES), path)
    with ZipFile(path) as archive:
        assert not any(b"private-directory" in archive.read(name) for name in archive.namelist())
    assert model[0].memory == directory
    load_model(path, memory=tmp_path / "mine").predict(NEW)
    assert list((tmp_path / "mine").rglob("*.rows"))


def test_a_file_cannot_set_directories_or_processes(ridge, path, tmp_path):
    stored = serialize_model(ridge)
    for name in "Pipeline", "SymmetryFunctionFeaturizer":
        find_stored_state(stored, name)["memory"] = str(tmp_path / "planted")
    find_stored_state(stored, "SymmetryFunctionFeaturizer")["n_jobs"] = 64
    rewrite_file(path, stored)
    model = load_model(path)
    model.predict(NEW)
    assert (model.memory, model[0].n_jobs) == (None, None)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_cannot_name_code_or_gpaw_files(ridge, path, tmp_path):
    options = {"engine": "gpaw", "gpaw_options": {"txt": str(tmp_path / "marker")}}
    for step, cause in [
        (StoredObject("constant", {"name": "os.mkdir"}), "os.mkdir, which is not among"),
        (StoredObject("pathlib.Path", {}), "pathlib.Path, which is not among"),
        (StoredObject("sklearn.CountVectorizer", {}), "CountVectorizer, which is not among"),
        (StoredObject("ROSAFeaturizer", options), "gpaw_options sets txt"),
    ]:
        rewrite_file(path, StoredObject("Pipeline", {"steps": [("step", step)]}))
        with pytest.raises(ValueError, match=cause):
            load_model(path)
    assert list(tmp_path.iterdir()) == [path]


def test_a_model_keeps_its_columns_when_the_defaults_change(ridge, path, monkeypatch):
    cls = SymmetryFunctionFeaturizer
    unrecorded = (
        ridge[0].get_params().keys()
        - find_stored_state(serialize_model(ridge), cls.__name__).keys()
    )
    assert unrecorded == {"memory", "n_jobs", "verbose"}
    monkeypatch.setitem(cls.__init__.__kwdefaults__, "cutoff", 4.0)
    assert cls().cutoff == 4.0
    assert_array_equal(load_model(path).predict(NEW), ridge.predict(NEW))


def test_a_parameter_that_a_file_lacks_gets_its_original_value(ridge, path, monkeypatch):
    cls, stored = SymmetryFunctionFeaturizer, serialize_model(ridge)
    original = find_stored_state(stored, cls.__name__).pop("cutoff")
    rewrite_file(path, stored)
    monkeypatch.setitem(cls.__init__.__kwdefaults__, "cutoff", 4.0)
    monkeypatch.setattr(cls, "added_parameters", {**cls.added_parameters, "cutoff": original})
    assert load_model(path)[0].cutoff == original


def test_unknown_fields_of_package_classes_are_rejected(ridge, path):
    stored = serialize_model(ridge)
    find_stored_state(stored, "SymmetryFunctionFeaturizer")["angles"] = True
    rewrite_file(path, stored)
    with pytest.raises(ValueError, match=r"\['angles'\], which this version does not know"):
        load_model(path)
    ridge[0].learnt_ = 1
    with pytest.raises(ValueError, match=r"Cannot save.*attributes \['learnt_'\]"):
        save_model(ridge, path)


def test_the_self_check_distinguishes_featurizers_with_the_same_columns(path):
    union = make_union(
        make_radial_featurizer(edge_width=1.0), make_radial_featurizer(edge_width=3.0)
    )
    model = make_pipeline(union, Ridge(1e-3)).fit(CRYSTALS, SIZES)
    save_model(model, path)
    union.transformer_list.reverse()
    rewrite_file(path, serialize_model(model))
    with pytest.raises(ValueError, match="recorded predictions"):
        load_model(path)


@pytest.mark.parametrize(
    ("estimator", "name", "field", "value"),
    [
        (DecisionTreeRegressor(), "Tree", "children_left", 10**6),
        (DecisionTreeRegressor(), "Tree", "children_right", 0),
        (DecisionTreeRegressor(), "Tree", "children_right", -1),
        (DecisionTreeRegressor(), "Tree", "feature", 10**6),
        (DecisionTreeRegressor(), "Tree", "feature", -3),
        (DecisionTreeRegressor(), "Tree", "n_classes", 7),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "left_children", 10**6),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "right_children", 0),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "split_indices", 10**6),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "split_type", 1),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "tree_info", 5),
        (XGBRegressor(n_estimators=2, n_jobs=1), "Booster", "iteration_indptr", 5),
        (
            HistGradientBoostingRegressor(max_iter=1, min_samples_leaf=2),
            "sklearn.TreePredictor",
            "left",
            99,
        ),
        (KNeighborsClassifier(2), "sklearn.KNeighborsClassifier", "_y", 99),
        (SVC(), "sklearn.SVC", "_n_support", 99),
        (RelevanceGaussianProcess(), "RelevanceGaussianProcess", "experts_", -1),
        (RelevanceGaussianProcess(), "RelevanceGaussianProcess", "rows_", 1),
        (QuickBoostedTrees(2), "QuickBoostedTrees", "roots_", 10**6),
        (QuickBoostedTrees(2), "QuickBoostedTrees", "columns", 10**6),
        (QuickBoostedTrees(2), "QuickBoostedTrees", "children", 10**6),
    ],
)
def test_an_invalid_index_is_rejected(estimator, name, field, value, path):
    model = make_pipeline(make_radial_featurizer(), clone(estimator))
    save_model(model.fit(CRYSTALS, CLASS_LABELS if is_classifier(model) else SIZES), path)
    state = find_stored_state(stored := serialize_model(model), name)
    if name == "Booster":
        document = read_ubjson(state["model"])
        next(node for node in find_nested_instances(document, dict) if field in node)[field][0] = (
            value
        )
        state["model"] = write_ubjson(document)
    elif field == "experts_":
        state[field][0][0][0] = value
    elif field == "rows_":
        state[field] = state[field][:, :value]
    elif field in ("columns", "children"):
        state["nodes_"][Nodes._fields.index(field)][-1] = value
    else:
        state.get("nodes", state)[field][0] = value
    rewrite_file(path, stored)
    with pytest.raises(ValueError, match=r"the file is damaged: .* inconsistent indices"):
        load_model(path)


@pytest.mark.parametrize(
    ("field", "value"), [("size_leaf_vector", "-1"), ("num_nodes", "1"), ("num_class", "99")]
)
def test_an_invalid_size_in_a_booster_is_rejected(field, value):
    stored = serialize_model(XGBRegressor(n_estimators=2, n_jobs=1).fit(SIZES[:, None], SIZES))
    document = read_ubjson(find_stored_state(stored, "Booster")["model"])
    next(node for node in find_nested_instances(document, dict) if field in node)[field] = value
    with pytest.raises(ValueError, match="the file is damaged"):
        build_booster(write_ubjson(document))


def test_a_changed_byte_gives_the_same_model_or_a_clear_error(ridge, path):
    content, rejection_count = path.read_bytes(), 0
    for position in np.random.default_rng(0).integers(len(content), size=60):
        damaged = bytearray(content)
        damaged[position] ^= 0x55
        path.write_bytes(damaged)
        try:
            model = load_model(path)
        except ValueError as error:
            rejection_count += path.name in str(error)
        else:
            assert_array_equal(model.predict(NEW), ridge.predict(NEW))
    assert rejection_count > 30


def test_decompression_is_limited(ridge, path):
    with ZipFile(path) as archive:
        description = archive.read("rosa-sklearn.json")
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        archive.writestr("rosa-sklearn.json", description)
        archive.writestr("zeros", bytes(2**24))
        archive.writestr("model.json", json.dumps([{"@": "bytes", "member": "zeros"}] * 20))
    with pytest.raises(ValueError, match="decompresses to over 100 times its size"):
        load_model(path)


def test_other_versions_matter_only_if_predictions_change(ridge, path):
    rewrite_file(path, versions={"scikit-learn": "0.1.2", "numpy": "1; reboot", "other": "1"})
    assert_allclose(load_model(path).predict(NEW), ridge.predict(NEW))
    ridge[-1].coef_ *= 1.01
    rewrite_file(path, serialize_model(ridge))
    with pytest.raises(ValueError, match=r"recorded predictions.*install scikit-learn==0\.1\.2$"):
        load_model(path)


def test_changed_descriptors_are_detected(ridge, path, monkeypatch):
    compute = SymmetryFunctionFeaturizer.compute_row
    try:
        clear_cache()
        monkeypatch.setattr(type(ridge[0]), "compute_row", lambda *args: compute(*args) * 1.1)
        with pytest.raises(ValueError, match="recorded descriptors"):
            load_model(path)
    finally:
        clear_cache()
    monkeypatch.setattr(type(ridge[0]), "definition_version", "next")
    with pytest.raises(ValueError, match="definition of SymmetryFunctionFeaturizer"):
        load_model(path)


def test_newer_formats_and_other_files_are_rejected(ridge, path):
    rewrite_file(path, format=99, versions={"rosa-sklearn": "99.0"})
    with pytest.raises(ValueError, match=r"format is 99.*written by rosa-sklearn 99\.0\.$"):
        load_model(path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(ValueError, match="not a rosa-sklearn model file, or is damaged"):
        load_model(path)


def test_the_stored_cache_is_read_and_matches_fresh_rows(tmp_path, monkeypatch):
    def make_stored_featurizer(**options):
        featurizer = make_featurizer(**options)
        settings = {"substitution": "twin", "basis": "minimal", **ROSAFeaturizer.added_parameters}
        featurizer.named_transformers["rosa"].set_params(**settings)
        return featurizer.set_params(bacd__definition=1)

    fresh = make_stored_featurizer().fit_transform(CACHED_STRUCTURES)
    clear_cache()
    featurizer = make_stored_featurizer(memory=shutil.copytree(CACHE, tmp_path / "cache"))
    for member in find_nested_instances(featurizer, StructureFeaturizer):
        monkeypatch.delattr(type(member), "compute_row")
    assert_allclose(featurizer.fit_transform(CACHED_STRUCTURES), fresh, rtol=5e-3, atol=5e-3)


def test_a_column_transformer_with_pandas_output_is_saved(tmp_path):
    lengths = [3.8, 4.0, 4.2]
    crystals = pd.Series([bulk("Al", a=a) for a in lengths], dtype=object)
    table = pd.DataFrame({"structure": crystals, "temperature": [0.0, 300.0, 100.0]})
    columns = make_column_transformer((make_featurizer(), "structure"), remainder="passthrough")
    model = make_pipeline(columns, Ridge()).set_output(transform="pandas").fit(table, lengths)
    save_model(model, tmp_path / "a.model")
    assert load_model(tmp_path / "a.model").predict(table) == pytest.approx(model.predict(table))


def test_an_input_with_an_integer_name_round_trips(path):
    X = make_temperature_table(CRYSTALS, np.arange(12.0)).rename(columns={"temperature_K": 0})
    model = StructureRegressor(make_radial_featurizer(), Ridge(), target="plain").fit(X, SIZES)
    save_model(model, path, X=X)
    assert_array_equal(load_model(path).predict(X), model.predict(X))
    assert open_model(path).input_ranges == {"0": [0, 11]}


def test_the_whole_training_table_may_be_given(ridge, path):
    save_model(ridge, path, X=make_temperature_table(CRYSTALS, 300).assign(id="a"))
    assert open_model(path)[2:] == ({}, ["O", "Mg"])
