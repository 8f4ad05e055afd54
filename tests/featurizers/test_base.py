import pickle

import numpy as np
import pandas as pd
import pytest
from ase import Atoms
from numpy.testing import assert_allclose, assert_array_equal
from pymatgen.core import Structure
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline, make_union

from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals


def to_object_array(items):
    return np.fromiter(items, dtype=object)


CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "generator": lambda items: (item for item in items),
    "iterator": iter,
    "dict values": lambda items: dict(enumerate(items)).values(),
    "rows of one": lambda items: [[item] for item in items],
    "array": to_object_array,
    "column array": lambda items: to_object_array(items)[:, None],
    "series": lambda items: pd.Series(to_object_array(items)),
    "frame": lambda items: pd.DataFrame({"structure": to_object_array(items)}),
}


@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("convert", [Atoms, Structure.from_ase_atoms])
def test_every_container_type_is_accepted(container, convert):
    structures = [atoms.repeat((2, 1, 1)) for atoms in make_crystals(3)]
    X = CONTAINERS[container]([convert(atoms) for atoms in structures])
    assert_allclose(Toy().fit_transform(X), compute_expected_rows(structures))


def test_item_types_can_be_mixed(tmp_path):
    atoms = make_crystal()
    atoms.write(tmp_path / "copper.extxyz")
    structure = Structure.from_ase_atoms(atoms)
    X = [atoms, structure, structure.as_dict(), tmp_path / "copper.extxyz"]
    assert_allclose(Toy().transform(X), compute_expected_rows([atoms] * 4))


def test_generator_that_moves_one_object_gives_each_state():
    def iter_expanded_cells():
        atoms = make_crystal()
        for state in make_crystals(3):
            atoms.cell = state.cell
            yield atoms

    assert_allclose(Toy().transform(iter_expanded_cells()), compute_expected_rows(make_crystals(3)))


def test_generator_reaches_every_member_of_a_union():
    rows = make_union(Toy(), Toy(scale=2)).fit_transform(atoms for atoms in make_crystals(3))
    assert_allclose(
        rows,
        np.hstack(
            [compute_expected_rows(make_crystals(3)), 2 * compute_expected_rows(make_crystals(3))]
        ),
    )


def test_exhausted_iterator_is_rejected():
    with pytest.raises(ValueError, match="only once"):
        make_union(Toy(), Toy(scale=2)).fit_transform(iter(make_crystals(3)))


@pytest.mark.parametrize(
    ("X", "error", "message"),
    [
        (make_crystal(), TypeError, r"lone Atoms \(Cu\)"),
        (Structure.from_ase_atoms(make_crystal()), TypeError, r"lone Structure \(Cu\)"),
        (Structure.from_ase_atoms(make_crystal()).as_dict(), TypeError, "lone dict"),
        ("POSCAR", TypeError, "one path"),
        ({"copper": make_crystal()}, TypeError, "got dict"),
        (None, TypeError, "got NoneType"),
        ([], ValueError, "at least one"),
        (pd.DataFrame({"structure": [1], "gap": [2]}), ValueError, "'structure', 'gap'"),
        (np.array([make_crystal().repeat(2)] * 2, dtype=object), ValueError, "table of atoms"),
        ([make_crystal(), 1.5], TypeError, "Row 1: expected .* but got float"),
        (["NaCl"], ValueError, r"Row 0 \('NaCl'\): .* no such file"),
    ],
)
def test_wrong_input_is_rejected(X, error, message):
    with pytest.raises(error, match=message):
        Toy().transform(X)


def test_error_gives_position_label_formula_and_cause():
    X = pd.Series(to_object_array([make_crystal(), Atoms("NO")]), index=["good", "bad"])
    with pytest.raises(ValueError, match=r"Row 1 \(index 'bad', NO\): atoms 0 \(N\) and 1 \(O\) o"):
        Toy().transform(X)


@pytest.mark.parametrize("column", ["structure", ["structure"]])
def test_column_transformer_keeps_index_and_names(column):
    frame = pd.DataFrame(
        {"structure": to_object_array(make_crystals(2)), "T": [1, 2]}, index=["b", "a"]
    )
    transformer = ColumnTransformer([("toy", Toy(), column)], remainder="passthrough")
    result = transformer.set_output(transform="pandas").fit_transform(frame)
    assert list(result.index) == ["b", "a"]
    assert list(result) == ["toy__Geo.volume", "toy__A.Z", "remainder__T"]
    assert_allclose(result.iloc[:, :2], compute_expected_rows(make_crystals(2)))


def test_pipeline_survives_clone_and_pickle():
    X = make_crystals(6)
    y = 3 * compute_expected_rows(X)[:, 0]
    model = clone(make_pipeline(Toy(), LinearRegression())).fit(X[:4], y[:4])
    assert_allclose(pickle.loads(pickle.dumps(model)).predict(X[4:]), y[4:])


def test_presets_are_constructor_arguments(monkeypatch):
    monkeypatch.setattr(Toy, "_presets", {"default": {}, "paper": {"scale": 3, "delay": 1}})
    assert Toy.from_preset("paper", delay=0).get_params() == Toy(scale=3).get_params()
    with pytest.raises(ValueError, match=r"'papers'.*'default', 'paper'"):
        Toy.from_preset("papers")


@pytest.mark.parametrize("invalid", [{"on_error": "skip"}, {"n_jobs": 0}, {"memory": True}])
def test_invalid_parameters_are_rejected_without_fit(invalid):
    with pytest.raises(ValueError, match=next(iter(invalid))):
        Toy(**invalid).transform(make_crystals(1))


def test_describe_columns():
    table = Toy().describe_columns()
    assert_array_equal(table["name"], Toy().get_feature_names_out())
    assert table.iloc[0].tolist() == ["Geo.volume", "Geo", "Å³", "Volume per atom"]
