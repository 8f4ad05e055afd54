import pytest

from rosa_sklearn.inference import ModelOutput
from rosa_sklearn.web._labels import label_outputs, split_column_name


@pytest.mark.parametrize(
    ("name", "label", "unit"),
    [
        ("bulk_modulus_GPa", "bulk modulus", "GPa"),
        ("density_g_per_cm3", "density", "g/cm3"),
        ("E_g", "E g", ""),
        ("energy_per_atom", "energy per atom", ""),
    ],
)
def test_only_a_known_suffix_is_a_unit(name, label, unit):
    assert split_column_name(name) == {"label": label, "unit": unit}


def test_labels_differ_from_each_other_and_from_inputs():
    pairs = [("a", "gap_eV"), ("b", "gap_eV"), ("hardness", "prediction"), ("load", "prediction")]
    outputs = [ModelOutput(f"{model}_{target}", model, target) for model, target in pairs]
    labels = [entry["label"] for entry in label_outputs(outputs, ["load_GPa"])]
    assert labels == ["gap by a", "gap by b", "hardness", "load prediction"]
