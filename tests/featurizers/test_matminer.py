import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pymatgen.core import Structure
from sklearn.pipeline import make_union

from tests.featurizers import toy
from tests.featurizers.toy import Toy, compute_expected_rows, make_crystal, make_crystals


def make_matminer_toy():
    """The same descriptors and class name, on matminer's base class."""
    from matminer.featurizers.base import BaseFeaturizer

    class Toy(BaseFeaturizer):
        n_jobs = 1

        def featurize(self, structure):
            return [structure.volume / len(structure), float(np.mean(structure.atomic_numbers))]

        def feature_labels(self):
            return ["Geo.volume", "A.Z"]

        citations = implementors = list

    return Toy()


@pytest.fixture
def frame():
    structures = [Structure.from_ase_atoms(atoms) for atoms in make_crystals(3)]
    return pd.DataFrame({"structure": structures, "gap": [1, 2, 3]}, index=["c", "a", "b"])


def make_volume_featurizer():
    from matminer.featurizers.structure import DensityFeatures

    featurizer = DensityFeatures(["vpa"])
    featurizer.set_n_jobs(1)
    return featurizer


@pytest.mark.parametrize(
    "options", [{}, {"multiindex": True}, {"inplace": True}, {"ignore_errors": True}]
)
@pytest.mark.parametrize("method", ["featurize_dataframe", "fit_featurize_dataframe"])
@pytest.mark.matminer
def test_dataframes_match_matminers(frame, method, options):
    outcomes = []
    for featurizer in Toy(), make_matminer_toy():
        given = frame.copy()
        result = getattr(featurizer, method)(given, "structure", pbar=False, **options)
        assert (result is None) == ("inplace" in options)
        outcomes.append(given if result is None else result)
    pd.testing.assert_frame_equal(*outcomes)
    assert outcomes[0].shape == (3, 4)


@pytest.mark.matminer
def test_second_featurizer_extends_a_multiindex(frame):
    first = make_volume_featurizer().featurize_dataframe(frame.copy(), "structure", multiindex=True)
    both = Toy().featurize_dataframe(first, ("Input Data", "structure"), multiindex=True)
    assert_allclose(both["Toy", "Geo.volume"], both["DensityFeatures", "vpa"])
    with pytest.raises(ValueError, match="multiindex=True"):
        Toy().featurize_dataframe(first, ("Input Data", "structure"))


@pytest.mark.parametrize("method", ["featurize_dataframe", "fit_featurize_dataframe"])
def test_a_polars_frame_gives_a_polars_frame(method):
    given = pl.DataFrame(
        [pl.Series("structure", make_crystals(3), pl.Object), pl.Series("y", [1, 2, 3])]
    )
    result = getattr(Toy(), method)(given, "structure", pbar=False)
    assert result.columns == ["structure", "y", "Geo.volume", "A.Z"]
    assert_allclose(result[:, 2:].to_numpy(), Toy().fit_transform(make_crystals(3)))
    assert given.width == 2
    with pytest.raises(ValueError, match="needs a pandas DataFrame"):
        getattr(Toy(), method)(given, "structure", multiindex=True)


def test_a_polars_frame_takes_errors_in_place(tmp_path):
    make_crystals(1)[0].write(tmp_path / "a.vasp")
    given = pl.DataFrame({"file": [str(tmp_path / "a.vasp"), str(tmp_path / "b.vasp")]})
    assert Toy().featurize_dataframe(given, "file", True, True, inplace=True, pbar=False) is None
    assert given["A.Z"].is_nan().to_list() == [False, True]
    assert given["Toy Exceptions"][0] is None
    assert "no such file" in given["Toy Exceptions"][1]


def test_input_frame_is_unchanged_and_columns_are_not_overwritten(frame):
    Toy().featurize_dataframe(frame, ["structure"], multiindex=True)
    assert list(frame) == ["structure", "gap"]
    with pytest.raises(ValueError, match="exists in input"):
        Toy().featurize_dataframe(frame.assign(**{"A.Z": 0}), "structure")


def test_errors_are_raised_ignored_or_returned(frame):
    frame.loc["a", "structure"] = None
    with pytest.raises(TypeError, match=r"Row 1 \(index 'a'\)"):
        Toy().featurize_dataframe(frame, "structure")
    with pytest.raises(ValueError, match="needs ignore_errors"):
        Toy().featurize_dataframe(frame, "structure", return_errors=True)
    with pytest.warns(UserWarning, match="1 of 3"):
        assert np.isnan(Toy().featurize_many(frame["structure"], ignore_errors=True)[1]).all()
    result = Toy().featurize_dataframe(frame, "structure", ignore_errors=True, return_errors=True)
    assert result["A.Z"].isna().tolist() == [False, True, False]
    assert result["Toy Exceptions"].isna().tolist() == [True, False, True]
    assert "NoneType" in result.loc["a", "Toy Exceptions"]


@pytest.mark.parametrize(("by_entry", "n_jobs"), [(True, 1), (False, 1), (True, 2)])
@pytest.mark.parametrize("options", [{}, {"ignore_errors": True, "return_errors": True}])
@pytest.mark.matminer
def test_inside_multiple_featurizer(frame, by_entry, n_jobs, options):
    from matminer.featurizers.base import MultipleFeaturizer

    both = MultipleFeaturizer([Toy(), make_volume_featurizer()], iterate_over_entries=by_entry)
    both.set_n_jobs(n_jobs)
    result = both.fit_featurize_dataframe(frame, "structure", pbar=False, **options)
    assert_allclose(result[["Geo.volume", "A.Z"]], compute_expected_rows(make_crystals(3)))
    assert_allclose(result["Geo.volume"], result["vpa"])
    assert both.feature_labels() == ["Geo.volume", "A.Z", "vpa"]
    assert "rosa-sklearn" in both.implementors()
    assert both.citations() == make_volume_featurizer().citations()


@pytest.mark.matminer
def test_beside_a_matminer_featurizer_in_a_union(frame):
    rows = make_union(Toy(), make_volume_featurizer()).fit_transform(frame["structure"])
    assert_allclose(rows, compute_expected_rows(make_crystals(3))[:, [0, 1, 0]])


def test_single_structures():
    assert Toy().featurize(make_crystal()) == pytest.approx([16, 29])
    assert Toy().featurize_many([]) == []
    assert [Toy().precheck(x) for x in (make_crystal(), make_crystal(toy.REJECTED), 1)] == [
        True,
        False,
        False,
    ]
