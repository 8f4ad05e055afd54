import os
import re
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from ase.build import bulk, molecule, mx2
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.pipeline import FeatureUnion, make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rosa_sklearn import make_featurizer
from rosa_sklearn.execution import _batch
from rosa_sklearn.featurizers import StructureUnion
from rosa_sklearn.structures import _standard_cell
from tests.featurizers import toy
from tests.featurizers.samples import SAMPLES
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_crystal_sheet_and_molecule_give_finite_named_columns(preset):
    union = make_featurizer(preset)
    rows = union.fit_transform(atoms for atoms in (bulk("Si"), mx2(), molecule("H2O")))
    names = union.get_feature_names_out()
    assert rows.shape == (3, len(set(names)))
    assert np.isfinite(rows).all()
    assert all(re.fullmatch(r"(rosa|bacd|g)__[A-Za-z0-9_.]+", name) for name in names)


def test_options_reach_every_member(tmp_path):
    options = {"n_jobs": 2, "memory": tmp_path, "on_error": "nan", "verbose": 1}
    union = make_featurizer("paper", **options)
    assert isinstance(union, FeatureUnion)
    widths = {name: len(member.get_feature_names_out()) for name, member in union.transformer_list}
    assert widths == {"rosa": 109, "bacd": 325, "g": 600}
    for _, member in union.transformer_list:
        assert options.items() <= member.get_params().items()


def count_atoms(structures):
    return np.array([[len(atoms.numbers)] for atoms in structures], float)


def get_count_name(*_):
    return ["size"]


@pytest.mark.parametrize("options", [{}, {"transformer_weights": {"b": 2}}, {"n_jobs": 1}])
@pytest.mark.parametrize(
    "others", [[], [("c", FunctionTransformer(count_atoms, feature_names_out=get_count_name))]]
)
def test_behaves_as_a_feature_union(options, others):
    members = [("a", Toy()), ("dropped", "drop"), ("b", Toy(scale=3)), *others]
    X = pd.Series(dict(zip("zxy", make_crystals(3), strict=True)))
    union, reference = (
        clone(estimator_class(members, **options)).set_output(transform="pandas")
        for estimator_class in (StructureUnion, FeatureUnion)
    )
    expected = reference.fit_transform(X)
    assert list(expected.index) == ["z", "x", "y"]
    pd.testing.assert_frame_equal(union.fit_transform(X), expected)
    pd.testing.assert_frame_equal(union.fit(X).transform(X), expected)
    assert_array_equal(union.fit_transform(iter(X)), expected)


@pytest.mark.parametrize("other_members", [[], [("count", FunctionTransformer(count_atoms))]])
@pytest.mark.usefixtures("disabled_cache")
def test_each_structure_is_read_once_for_all_families(monkeypatch, other_members):
    calls = Counter()

    def count_calls(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *a: calls.update([name]) or function(*a))

    for name in "extract_geometry", "compute_structure_key", "validate_geometry":
        count_calls(_batch, name)
    count_calls(_standard_cell, "compute_niggli_cell")
    union = StructureUnion(make_featurizer().transformer_list + other_members)
    union.fit_transform([bulk("Si"), mx2()])
    assert list(calls.values()) == [2] * 4


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.usefixtures("disabled_cache")
def test_a_family_gives_the_same_bits_alone_and_in_the_union(preset):
    X = [SAMPLES["triclinic"], mx2(), molecule("H2O"), bulk("Si", cubic=True)]
    union, alone = make_featurizer(preset), []
    for _, member in union.transformer_list:
        alone.append(member.transform(X))
    assert_array_equal(union.transform(X), np.hstack(alone))


def test_other_members_are_fitted_in_place():
    toy_member, scaled = Toy(), make_pipeline(Toy(), StandardScaler())
    union = StructureUnion([("toy", toy_member), ("scaled", scaled)])
    rows = union.fit_transform(make_crystals(3))
    assert union.transformer_list == [("toy", toy_member), ("scaled", scaled)]
    assert_allclose(union.transform(make_crystals(2)), rows[:2])


def test_members_keep_their_own_run_options(tmp_path):
    parallel = Toy(log=str(tmp_path / "parallel"), n_jobs=2, memory=tmp_path / "rows")
    serial = Toy(log=str(tmp_path / "serial"), scale=2)
    rows = StructureUnion([("serial", serial), ("parallel", parallel)]).transform(make_crystals(4))
    assert_allclose(
        rows,
        np.hstack(
            [2 * compute_expected_rows(make_crystals(4)), compute_expected_rows(make_crystals(4))]
        ),
    )
    assert [pid == os.getpid() for pid, *_ in parallel.read_log()] == [False] * 4
    assert [pid == os.getpid() for pid, *_ in serial.read_log()] == [True] * 4
    assert len(list((tmp_path / "rows" / "rows-v1").iterdir())) == 1


def test_members_keep_their_own_on_error():
    union = make_featurizer().set_params(rosa__on_error="nan")
    ion = molecule("OH")
    ion.info["charge"] = -5  # more than the basis can hold
    with pytest.warns(UserWarning, match="ROSAFeaturizer gave NaN for 1 of 2"):
        table = union.set_output(transform="pandas").fit_transform([bulk("Si"), ion])
    assert table.iloc[0].notna().all()
    assert_array_equal(table.iloc[1].isna(), table.columns.str.startswith("rosa__"))
    with pytest.raises(TypeError, match="Row 1: expected"):
        union.transform([bulk("Si"), None])


def test_one_warning_covers_all_members():
    union = StructureUnion([("a", Toy(on_error="nan")), ("b", Toy(scale=2, on_error="nan"))])
    with pytest.warns(UserWarning, match="1 of 2") as caught:
        union.transform([make_crystal(), make_crystal(toy.FAILING)])
    assert [warning.filename for warning in caught] == [__file__]


def test_a_member_with_its_own_transform_is_called():
    class Negated(Toy):
        def transform(self, X):
            return -super().transform(X)

    rows = StructureUnion([("a", Toy()), ("b", Negated())]).fit_transform(make_crystals(2))
    assert_allclose(
        rows,
        np.hstack(
            [compute_expected_rows(make_crystals(2)), -compute_expected_rows(make_crystals(2))]
        ),
    )


@pytest.mark.usefixtures("empty_cache")
def test_a_member_that_changes_its_geometry_affects_no_other():
    class Stretching(Toy):
        def compute_row(self, geometry):
            geometry.cell[:] *= 2
            return [0, 0]

    rows = StructureUnion([("a", Stretching()), ("b", Toy())]).transform(make_crystals(2))
    assert_allclose(rows[:, 2:], compute_expected_rows(make_crystals(2)))
