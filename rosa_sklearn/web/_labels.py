"""Display names for the page: column names in plain words, and advice that its user can follow."""

import re
from collections import Counter
from collections.abc import Sequence

from rosa_sklearn.inference import ModelOutput

_DEFAULT_TARGET = "prediction"  # of `save_model`
_UNIT_SUFFIX = re.compile(
    r"_(?P<unit>m?eV|[kMG]?Pa|k?J|kcal|K|nm|THz|k?bar|g|W)"
    r"(?:_(?:per_)?(?P<denominator>atom|mol|cm3|m2|mK))?$"
)
_MISSING_ATOMS_ADVICE = re.compile(r"allow_missing_atoms=True in Python, .*? on the command line")
_EXTENSIVE_ADVICE = "Set extensive to True or False."


def split_column_name(name: str) -> dict[str, str]:
    """Return the label and the unit of a column.

    >>> split_column_name("formation_energy_eV_atom")
    {'label': 'formation energy', 'unit': 'eV/atom'}
    >>> split_column_name("refractive_index")
    {'label': 'refractive index', 'unit': ''}
    """
    unit = ""
    # After a one-letter symbol, as in E_g or x_K, the suffix is a subscript.
    if (match := _UNIT_SUFFIX.search(name)) and match.start() > 1:
        name, unit = name[: match.start()], "/".join(filter(None, match.groups()))
    return {"label": name.replace("_", " "), "unit": unit}


def label_outputs(outputs: Sequence[ModelOutput], input_names: list[str]) -> list[dict[str, str]]:
    """Return each output's fields, with a unit and a label that no other column has."""
    entries = []
    for output in outputs:
        is_unnamed = output.target == _DEFAULT_TARGET
        name = output.model if is_unnamed else output.target
        entries.append(output._asdict() | split_column_name(name))
    input_labels = [split_column_name(name)["label"] for name in input_names]
    label_counts = Counter(entry["label"] for entry in entries)
    for entry in entries:
        if label_counts[entry["label"]] > 1:
            entry["label"] += f" by {entry['model']}"
        elif entry["label"] in input_labels:
            entry["label"] += " prediction"
    return entries


def replace_missing_atoms_advice(message: str, advice: str) -> str:
    """Replace the reader's advice, which names options of Python and of `predict`."""
    return _MISSING_ATOMS_ADVICE.sub(advice, message)


def replace_extensive_advice(reason: str) -> str:
    """Replace the advice to fit the model differently, which a user of the page cannot do."""
    return reason.replace(_EXTENSIVE_ADVICE, "Submit a cell of that many atoms instead.")
