import joblib
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk

from rosa_sklearn import make_classifier

CRYSTALS_BY_CLASS = {
    "metal": [bulk(symbol) for symbol in ("Al", "Cu", "Ag", "Au", "Ni", "Pt")],
    "salt": [bulk(f, "rocksalt", a=a) for f, a in (("NaCl", 5.6), ("LiF", 4.0), ("KBr", 6.6))],
    "covalent": [bulk(symbol) for symbol in ("C", "Si", "Ge")],
}
NEW = [bulk("Pd"), bulk("KCl", "rocksalt", a=6.3), bulk("SiC", "zincblende", a=4.36)]


def scale_cell(atoms, scale):
    atoms = atoms.copy()
    atoms.set_cell(atoms.cell * scale, scale_atoms=True)
    return atoms


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_named_classes_are_learnt(preset):
    rows = [
        (scale_cell(a, s), label)
        for label in CRYSTALS_BY_CLASS
        for a in CRYSTALS_BY_CLASS[label]
        for s in (0.97, 1, 1.03)
    ]
    model = make_classifier(preset, random_state=0).fit(*zip(*rows, strict=True))
    assert model.predict(NEW).tolist() == list(CRYSTALS_BY_CLASS)
    np.testing.assert_allclose(model.predict_proba(NEW).sum(axis=1), 1, rtol=1e-6)


@pytest.mark.parametrize(
    ("y", "message"),
    [(["a", None, "b"], "Row 1"), (["a"] * 3, "two classes"), ([0.1, 0.2, 0.3], "continuous")],
)
def test_invalid_labels_are_rejected(y, message):
    with pytest.raises(ValueError, match=message):
        make_classifier().fit(NEW, y)


@pytest.mark.parametrize(("dtype", "dtype_kind"), [("boolean", "b"), ("Int64", "i")])
def test_nullable_labels_keep_their_dtype(dtype, dtype_kind):
    model = make_classifier().set_params(estimator__n_estimators=2)
    model.fit(NEW, pd.Series([1, 0, 0], dtype=dtype))
    assert model.predict(NEW).dtype.kind == dtype_kind


def test_negative_n_jobs_has_joblibs_meaning():
    assert make_classifier(n_jobs=-2).estimator.n_jobs == max(joblib.cpu_count() - 1, 1)
