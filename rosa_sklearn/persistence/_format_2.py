"""Migration of the plain values of format 2 to format 3.

In format 2, a model stored a target's fitted state on itself, and a model of several targets
contained a whole model for each. Format 3 stores one target model for each target.
"""

from typing import Any

import numpy as np

from rosa_sklearn._sklearn_compat import CATEGORICAL_ATTRIBUTES, SPLINE_KNOT_MASK
from rosa_sklearn.models import find_baseline_indices
from rosa_sklearn.persistence._archive import StoredObject, map_container
from rosa_sklearn.persistence._objects import CLASSES

_TARGET_CLASSES = {
    "StructureRegressor": "RegressionTargetModel",
    "StructureClassifier": "ClassificationTargetModel",
}
_TARGET_FIELDS = (
    *("estimator_", "network_", "groups_", "background_", "typical_output_", "familiarity_"),
    *("classes_", "extensive_", "limits_", "form_", "errors_", "novel_errors_"),
    *("held_out_predictions_", "held_out_error_"),
)
# The values that these parameters had, in effect, before they were added.
_ADDED_PARAMETERS = {"site_column": None, "network": False, "random_state": None}
# The structure types that each field of format 2 encodes as integers.
_TYPE_NAMES = {
    "kinds_": {0: "molecule", 1: "wire", 2: "sheet", 3: "crystal"},
    "charge_signs_": {0: "neutral", 1: "positively charged", -1: "negatively charged"},
}


def upgrade_format_2(value: Any) -> Any:
    """Return the values that a file of format 3 would contain."""
    if not isinstance(value, StoredObject):
        return map_container(upgrade_format_2, value)
    name, state = value.name, map_container(upgrade_format_2, value.state)
    if name in _TARGET_CLASSES:
        state = _upgrade_model(name, state)
    elif name == "Familiarity":
        state = _upgrade_domain(state)
    else:
        state = _get_later_sklearn_fields(name, state) | state
    return StoredObject(name, state)


def _upgrade_model(name: str, state: dict[str, Any]) -> dict[str, Any]:
    target = {field: state.pop(field) for field in _TARGET_FIELDS if field in state}
    state.pop("target_", None)  # `form_` has it too
    if "target_models_" in state:  # these have been upgraded already
        models = state.pop("target_models_")
        state["targets_"] = {key: model.state["targets_"]["y"] for key, model in models.items()}
    elif "estimator_" in target:
        if name == "StructureRegressor":
            target |= {key: state[key] for key in ("extensive", "bounds")}
            target["form"] = state["target"]
            target["baseline_indices_"] = find_baseline_indices(
                state["descriptor_names_"], len(state["extra_columns_"])
            )
        state["targets_"] = {"y": StoredObject(_TARGET_CLASSES[name], target)}
    return _ADDED_PARAMETERS | state


def _upgrade_domain(state: dict[str, Any]) -> dict[str, Any]:
    """Format 2 recorded which types were absent, but not which were rare or disordered."""
    absent_types: dict[str, int] = {}
    for field, names in _TYPE_NAMES.items():
        present = state.pop(field, names)
        absent_types |= {name: 0 for code, name in names.items() if code not in present}
    unknown = ("gap_index_", "site_numbers_", "row_labels_", "formulas_", "target_values_")
    return (
        dict.fromkeys(unknown)
        | state
        | {"rare_type_counts_": absent_types, "excluded_classes_": []}
    )


def _get_later_sklearn_fields(name: str, state: dict[str, Any]) -> dict[str, Any]:
    """Return what scikit-learn's `fit` sets since 1.10. Versions 1.7 to 1.9 wrote files too."""
    if "n_outputs_" in state and "max_features" in state:  # a fitted tree or forest
        return dict.fromkeys(
            CATEGORICAL_ATTRIBUTES if name in CLASSES else CATEGORICAL_ATTRIBUTES.values()
        )
    if "bsplines_" in state:
        return {SPLINE_KNOT_MASK: np.zeros(len(state["bsplines_"]), bool)}
    return {}
