"""Stored caches and models rely on these values, so a change needs a new definition version.

golden_keys.json maps each cache key, which covers the versions, the settings and the column names,
to the digest of its values. ``python -m tests.featurizers.test_golden`` records the values of new
keys, and leaves those of known keys unchanged.
"""

import hashlib
import json
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

from rosa_sklearn import BACDFeaturizer, ROSAFeaturizer, SiteFeaturizer, make_featurizer
from rosa_sklearn.electronic import SETTINGS
from rosa_sklearn.featurizers._definition import get_validated_definition
from tests.featurizers.samples import SAMPLES

VALUES_PATH = Path(__file__).with_name("golden.json")
KEYS_PATH = VALUES_PATH.with_name("golden_keys.json")
STRUCTURES = [SAMPLES[name] for name in ("triclinic", "MoS2", "ethanol")]
PRESET_FEATURIZERS = {
    preset: dict(make_featurizer(preset).transformer_list) for preset in ("default", "paper")
}
FEATURIZERS = {
    "g": PRESET_FEATURIZERS["default"]["g"],
    **{f"{name}-paper": featurizer for name, featurizer in PRESET_FEATURIZERS["paper"].items()},
    **{
        f"{name}-{definition}": featurizer_class(definition=definition)
        for name, featurizer_class in [
            ("rosa", ROSAFeaturizer),
            ("bacd", BACDFeaturizer),
            ("sites", SiteFeaturizer),
        ]
        for definition in SETTINGS
    },
    # The settings of the models that the first release stored.
    "rosa-plain": ROSAFeaturizer(
        spin=False,
        basis="minimal",
        positive_shares=False,
        substitution="twin",
        symmetry=False,
        definition=1,
    ),
}


def compute_rows(name):
    X = [(structure, 1) for structure in STRUCTURES] if name.startswith("sites") else STRUCTURES
    return FEATURIZERS[name].transform(X)


def compute_digest(columns):
    text = str([f"{value:.8g}" for values in columns.values() for value in values])
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@pytest.mark.parametrize("name", FEATURIZERS)
def test_golden_values(name):
    expected = json.loads(VALUES_PATH.read_text())[name]
    assert FEATURIZERS[name].get_feature_names_out().tolist() == list(expected)
    # ROSA is computed in single precision, whose rounding differs between processors.
    rtol, atol = (1e-4, 1e-3) if name.startswith(("rosa", "sites")) else (1e-6, 1e-12)
    assert_allclose(compute_rows(name).T, list(expected.values()), rtol, atol)


@pytest.mark.parametrize("name", FEATURIZERS)
def test_values_and_versions_change_together(name):
    key = get_validated_definition(FEATURIZERS[name]).key
    digests = json.loads(KEYS_PATH.read_text())
    assert key in digests, "The definition is new: run python -m tests.featurizers.test_golden"
    columns = json.loads(VALUES_PATH.read_text())[name]
    assert compute_digest(columns) == digests[key], "The values changed: add a definition version"


def record_new_definitions():
    golden, digests = json.loads(VALUES_PATH.read_text()), json.loads(KEYS_PATH.read_text())
    for name, featurizer in FEATURIZERS.items():
        if (key := get_validated_definition(featurizer).key) not in digests:
            names, rows = featurizer.get_feature_names_out(), compute_rows(name)
            golden[name] = {
                column: [float(f"{value:.8g}") for value in values]
                for column, values in zip(names, rows.T, strict=True)
            }
            digests[key] = compute_digest(golden[name])
    blocks = []
    for name, columns in golden.items():
        lines = [
            f'"{column}": [{", ".join(f"{value:.8g}" for value in values)}]'
            for column, values in columns.items()
        ]
        blocks.append(f'"{name}": {{\n' + ",\n".join(lines) + "\n}")
    VALUES_PATH.write_text("{\n" + ",\n".join(blocks) + "\n}\n")
    KEYS_PATH.write_text(json.dumps(digests, indent=2) + "\n")


if __name__ == "__main__":
    record_new_definitions()
