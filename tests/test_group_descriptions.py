import pandas as pd
import pytest

from rosa_sklearn import (
    BACDFeaturizer,
    ExplanationDisplay,
    ImportanceDisplay,
    ROSAFeaturizer,
    SiteFeaturizer,
    SymmetryFunctionFeaturizer,
)
from rosa_sklearn._group_descriptions import describe_group


@pytest.mark.parametrize(
    "featurizer_class", [ROSAFeaturizer, BACDFeaturizer, SymmetryFunctionFeaturizer, SiteFeaturizer]
)
def test_every_default_group_has_a_description(featurizer_class):
    codes = set(featurizer_class().describe_columns()["group"])
    assert {code for code in codes if describe_group(code).description} == codes


@pytest.mark.parametrize("display_class", [ExplanationDisplay, ImportanceDisplay])
def test_bars_are_named_and_described(display_class):
    values = pd.Series({"M": 1.2, "pressure": 0.1}, name="prediction")
    values.attrs = {"typical": 0.0, "prediction": 1.3}
    ax = display_class(values).plot().ax_
    names = [label.get_text() for label in ax.get_yticklabels()]
    assert names == ["pressure", "Gaps and moments with spin (M)"]
    empty, description = (label.get_text() for label in ax.child_axes[0].get_yticklabels())
    assert (empty, "plain gap" in description) == ("", True)
