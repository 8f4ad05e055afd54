"""Which changes invalidate the cached rows of a featurizer, and which do not."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import cloudpickle
import pytest
from numpy.testing import assert_allclose

from rosa_sklearn import BACDFeaturizer, SymmetryFunctionFeaturizer
from rosa_sklearn.featurizers import _definition
from rosa_sklearn.featurizers._definition import get_validated_definition
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystals

ROOT = Path(__file__).parents[2]
STORED_KEYS = {directory.name for directory in (ROOT / "tests/fixtures/cache/rows-v1").iterdir()}
NOTEBOOK_CELL = """
import functools
import numpy as np
from rosa_sklearn import Column, StructureFeaturizer

CONSTANT = 1
TABLE = {"Cu": 2}
ARRAY = np.array([3])
calls, count = [], 0

@functools.cache
def helper(default=4):
    return default + 5

def make_closure(value):
    return lambda: value

enclosed = make_closure(6)

class Parent(StructureFeaturizer):
    attribute: Undefined = 7

    @property
    def inherited(self):
        return 8

class Custom(Parent):
    def define_columns(self):
        return [Column("A", "sum", "", "Every number in this cell")]

    def compute_row(self, geometry: Undefined) -> Undefined:
        def nested(value: Unused): ...

        global count
        count += True
        calls.append(geometry.formula in {"Cu", "Ag", "Au"})
        outside = CONSTANT + TABLE["Cu"] + ARRAY.sum() + helper() + enclosed()
        return [outside + self.attribute + self.inherited + sum(9 for _ in "x")]
"""


def run_cell(source=NOTEBOOK_CELL):
    names = {"__name__": "__main__"}
    exec(source, names)
    return names


def get_key(featurizer):
    return get_validated_definition(featurizer).key


@pytest.mark.parametrize("digit", "123456789")
def test_a_redefined_class_does_not_get_its_old_rows(digit):
    assert run_cell()["Custom"]().transform(make_crystals(1)).item() == 45
    edited = run_cell(NOTEBOOK_CELL.replace(digit, f"10{digit}"))
    assert edited["Custom"]().transform(make_crystals(1)).item() == 145


def test_a_redefined_helper_is_seen_by_the_same_class():
    names = run_cell()
    featurizer = names["Custom"]()
    featurizer.transform(make_crystals(1))
    exec("def helper(): return 109\nTABLE = {'Cu': 1002}", names)
    assert featurizer.transform(make_crystals(1)).item() == 1145


def test_the_same_code_keeps_its_rows_whatever_it_logs():
    first, again = (
        run_cell(f"{blank}{NOTEBOOK_CELL}".replace("9", "9.5")) for blank in ("", "\n\n")
    )
    for names in first, first, again:
        names["formula"] = object()  # shares only its name with an attribute that the class reads
        names["Unused"] = len(names["calls"])  # appears only in an annotation
        names["Custom"]().transform(make_crystals(2))
    assert (first["count"], again["count"]) == (2, 0)


def test_the_key_is_the_same_in_a_process_that_is_sent_the_class():
    source = NOTEBOOK_CELL.replace("@functools.cache", "").replace("Undefined", "int")
    featurizer = run_cell(source)["Custom"]()
    code = (
        "import pickle, sys;"
        "from rosa_sklearn.featurizers._definition import get_validated_definition;"
        "print(get_validated_definition(pickle.load(sys.stdin.buffer)).key)"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", code],
        input=cloudpickle.dumps(featurizer),
        cwd=ROOT,
        env=os.environ | {"PYTHONHASHSEED": "1"},
    )
    assert printed.decode().strip() == get_key(featurizer)


def test_an_edited_module_gives_new_rows_in_workers_too(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    for source, total in (NOTEBOOK_CELL, 45), (NOTEBOOK_CELL.replace("9", "109"), 145):
        (tmp_path / "edited_featurizer.py").write_text(source)
        module = importlib.reload(importlib.import_module("edited_featurizer"))
        featurizer = module.Custom(n_jobs=2, memory=tmp_path / "rows")
        assert featurizer.transform(make_crystals(4)).ravel().tolist() == [total] * 4


def test_a_function_as_a_parameter_is_keyed_by_its_code():
    class Delegating(Toy):
        def compute_row(self, geometry):
            return self.scale()

    assert Delegating(scale=lambda: [1, 2]).transform(make_crystals(1)).tolist() == [[1, 2]]
    assert Delegating(scale=lambda: [1, 3]).transform(make_crystals(1)).tolist() == [[1, 3]]


def test_evaluating_the_annotations_does_not_change_the_key():
    names = run_cell(NOTEBOOK_CELL.replace("Undefined", "int"))
    key = get_key(names["Custom"]())
    assert names["Parent"].__annotations__ == {"attribute": int}
    assert get_key(names["Custom"]()) == key


@pytest.mark.parametrize(
    ("expression", "edited"),
    [
        ("[1, 2, 3][1:][0]", "[1, 2, 3][2:][0]"),  # a slice constant
        ("len(t'{geometry}a'.strings[1])", "len(t'{geometry}ab'.strings[1])"),
        ("all(x for x in (0, 1))", "any(x for x in (0, 1))"),  # inlined by the compiler
    ],
)
def test_the_key_covers_each_form_of_bytecode(expression, edited):
    sources = (
        NOTEBOOK_CELL.replace("[outside", f"[{text} + outside") for text in (expression, edited)
    )
    before, after = (run_cell(source)["Custom"]().transform(make_crystals(1)) for source in sources)
    assert after - before == 1


def test_the_key_covers_the_code_of_a_bound_method():
    for value in 1, 2:
        helper = f"class Helper:\n    def get(self): return {value}\nhelper = Helper().get\n"
        featurizer = run_cell(NOTEBOOK_CELL + helper)["Custom"]()
        assert featurizer.transform(make_crystals(1)).item() == 36 + value


def test_external_versions_are_in_the_key(monkeypatch):
    versions = {"program": "1"}
    monkeypatch.setattr(_definition, "_definition_memo", {})
    monkeypatch.setattr(BACDFeaturizer, "external_versions", lambda _: versions)
    before = get_key(BACDFeaturizer())
    versions["program"] = "2"
    assert len({before, get_key(BACDFeaturizer())} - STORED_KEYS) == 2


@pytest.mark.parametrize("estimator_class", [BACDFeaturizer, SymmetryFunctionFeaturizer])
def test_stored_rows_survive_a_module_move_and_an_added_parameter(estimator_class):
    stored_parameters = {"definition": 1} if estimator_class is BACDFeaturizer else {}

    def initialize_estimator(self, *, smoothing=0.5):
        estimator_class.__init__(self, **stored_parameters)
        self.smoothing = smoothing

    members = {
        "__module__": "rosa_sklearn.elsewhere",
        "__init__": initialize_estimator,
        "get_params": lambda self, deep: (
            estimator_class(**stored_parameters).get_params() | {"smoothing": self.smoothing}
        ),
        "added_parameters": {**estimator_class.added_parameters, "smoothing": 0.0},
    }
    moved_class = type(estimator_class.__name__, (estimator_class,), members)
    assert get_key(moved_class(smoothing=0.0)) in STORED_KEYS
    assert get_key(moved_class()) not in STORED_KEYS


def test_a_constructor_need_not_take_the_run_options():
    class Doubled(Toy):
        def __init__(self):
            self.log, self.scale, self.delay = None, 2, 0

    assert_allclose(
        Doubled().fit_transform(make_crystals(2)), 2 * compute_expected_rows(make_crystals(2))
    )
