"""Dimensionality, net charge, disorder and metallicity, and which are rare in a training set."""

import numpy as np

from rosa_sklearn.models._assessment import DomainAssessment, Novelty
from rosa_sklearn.models._dataset import FeaturizedDataset

# Model files store these names. The first are indexed by the number of periodic directions.
DIMENSIONALITY_NAMES = ("molecule", "wire", "sheet", "crystal")
CHARGE_NAMES = {0: "neutral", 1: "positively charged", -1: "negatively charged"}
_DISORDERED = "disordered"
_METALLIC = "metallic"

_MAX_NEUTRAL_CHARGE = 1e-3  # e; a smaller net charge is a rounding error
_MIN_DISORDER = 1e-3  # partial occupancies for each atom; as for an element, less is a trace
# ROSA's gap after spin polarization. Under this limit it finds 94% of the crystals that the ready
# model `is_metal` calls metals, and 1 to 2% of the others.
_GAP_COLUMN, _MAX_METAL_GAP = "M.gap", 0.1  # eV
# A type is rare if it has both under this fraction and under this number of the training groups.
# The model then has too few examples to learn it, and its errors hardly enter the calibration.
_MIN_TYPE_FRACTION = 0.05
_MIN_TYPE_COUNT = 300


def find_gap_index(descriptor_names: list[str]) -> int | None:
    """Return the index of the descriptor that identifies metals, if there is one."""
    names = [name.rpartition("__")[2] for name in descriptor_names]
    return names.index(_GAP_COLUMN) if _GAP_COLUMN in names else None


def count_rare_types(
    dataset: FeaturizedDataset, groups: np.ndarray, gap_index: int | None
) -> dict[str, int]:
    """Return the number of training groups of each structure type that is rare or absent."""
    min_count = min(_MIN_TYPE_FRACTION * len(np.unique(groups)), _MIN_TYPE_COUNT)
    masks = _find_types(dataset, gap_index)
    counts = {name: len(np.unique(groups[mask])) for name, mask in masks.items()}
    return {name: count for name, count in counts.items() if count < min_count}


def assess_structure_types(
    assessment: DomainAssessment,
    dataset: FeaturizedDataset,
    rare_type_counts: dict[str, int],
    gap_index: int | None,
) -> None:
    """Flag the rows whose type is among `rare_type_counts`."""
    for name, mask in _find_types(dataset, gap_index).items():
        if name in rare_type_counts and mask.any():
            # Only a new dimensionality or charge makes a classifier's probabilities meaningless.
            is_unseen = not rare_type_counts[name] and name not in (_DISORDERED, _METALLIC)
            category = Novelty.UNSEEN_TYPE if is_unseen else Novelty.UNSUPPORTED
            assessment.flag_rows(category, mask, _format_reason(name, rare_type_counts))


def _find_types(dataset: FeaturizedDataset, gap_index: int | None) -> dict[str, np.ndarray]:
    """Return a mask of the rows for each structure type."""
    charges = np.array([geometry.charge for geometry in dataset.geometries])
    signs = np.where(abs(charges) > _MAX_NEUTRAL_CHARGE, np.sign(charges), 0)
    masks = {name: dataset.dimensionalities == n for n, name in enumerate(DIMENSIONALITY_NAMES)}
    masks |= {name: signs == sign for sign, name in CHARGE_NAMES.items()}
    disorder = np.zeros(dataset.row_count)
    entry_counts = np.array([len(geometry.numbers) for geometry in dataset.geometries])
    for row in np.flatnonzero(dataset.atom_counts < entry_counts):
        occupancies = dataset.geometries[row].occupancies
        disorder[row] = np.minimum(occupancies, 1 - occupancies).sum()
    masks[_DISORDERED] = disorder >= _MIN_DISORDER * dataset.atom_counts
    if gap_index is not None:
        is_gapless = dataset.table[:, gap_index] < _MAX_METAL_GAP
        masks[_METALLIC] = is_gapless & (dataset.dimensionalities > 0)
    return masks


def _format_reason(name: str, rare_type_counts: dict[str, int]) -> str:
    count = rare_type_counts[name]
    amount = f"too few such structures ({count})" if count else "no such structure"
    clause = f"the training set has {amount}"
    if name == _METALLIC:
        return (
            f"The structure is predicted to be a metal, and {clause}. "
            "A property of insulators is not applicable."
        )
    if name == _DISORDERED:
        return f"The structure is disordered (it has partial occupancies), and {clause}."
    if name not in DIMENSIONALITY_NAMES:
        return f"The structure is {name}, and {clause}."
    if not count:
        common = [f"{other}s" for other in DIMENSIONALITY_NAMES if other not in rare_type_counts]
        clause = f"the model was trained on {' and '.join(common)}"
    return f"The structure is a {name}, and {clause}."
