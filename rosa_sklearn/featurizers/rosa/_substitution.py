"""The substitute that ROSA computes for an element that the one-shot step cannot treat."""

from collections.abc import Mapping
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np
from ase.data import atomic_numbers, chemical_symbols

from rosa_sklearn.electronic import OneShotStep, compute_mesh_gap, get_tabulated_elements
from rosa_sklearn.featurizers._base import Column

# Without spin, a partly filled 4f shell lies at the Fermi level and hides the gap.
_LANTHANIDES = range(atomic_numbers["La"], atomic_numbers["Lu"] + 1)
_TWINS = {
    "Tc": "Re", "La": "La", "Ce": "La", "Eu": "Ba", "Yb": "Ca", "Po": "Te", "At": "I", "Fr": "Cs",
    "Ra": "Ba", "Ac": "La", "Th": "Hf", "Pa": "Ta", "U": "W", "Np": "W", "Pu": "Hf",
}  # fmt: skip
SUBSTITUTION_RULES = {"twin": _TWINS, "valence": _TWINS | {"Ce": "Ce"}, "yttrium": {}}

# Alternative substitutes, keyed by their valence minus the twin's.
_OTHER_VALENCES = {
    "Pr": {1: "Ce"},
    "Tb": {1: "Ce"},
    "Eu": {1: "Y"},
    "Yb": {1: "Y"},
    "Pa": {-1: "Hf"},
    "U": {-3: "La", -2: "Hf", -1: "Ta"},
    "Np": {-3: "La", -2: "Hf", -1: "Ta"},
    "Pu": {-1: "La", 1: "Ta", 2: "W"},
    "Am": {1: "Hf"},
}
_MIN_GAP_INCREASE = 1.0  # eV; a metal can have nearly this gap on a coarse mesh
_MIN_LOCALIZING_GAP = 2.0  # eV; about the Hubbard U of a 5f shell
# Many DFT labels freeze the f shell in the twin's valence, so a model needs both valences.
VALENCE_COLUMNS = [
    Column("Q", "f_released", "e/atom", "electrons that f shells give beyond their twins' valence"),
    Column("gap", "twin", "eV", "band gap with every f element in its twin's valence"),
]
LOCALIZED_GAP_COLUMN = Column(
    "gap", "f_released", "eV", "gap of the twins' bands with `Q.f_released`; 0 if that is 0"
)
# In PBE, the 4f level of the trivalent ion stays pinned at the top of the valence band.
_PINNED_ELEMENTS = [atomic_numbers["Eu"], atomic_numbers["Yb"]]


class Valences(NamedTuple):
    numbers: np.ndarray  # the substitutes that have each f element's valence
    released_electrons: float = 0.0  # per atom, beyond the twins' valence
    twin_gap: float = 0.0  # eV
    released_gap: float = 0.0  # eV; of the twins' bands with the released electrons


def build_substitution_table(rule: str | Mapping[str, str]) -> np.ndarray:
    """Return the substitute of each atomic number, read-only. A mapping amends the "twin" rule.

    >>> build_substitution_table("twin")[[8, 43, 64]].tolist()
    [8, 75, 39]
    >>> int(build_substitution_table({"Gd": "Gd"})[64])
    64
    """
    substitutes = SUBSTITUTION_RULES[rule] if isinstance(rule, str) else {**_TWINS, **rule}
    return _tabulate_substitutes(tuple(substitutes.items()))


@cache
def _tabulate_substitutes(substitutes: tuple[tuple[str, str], ...]) -> np.ndarray:
    tabulated = get_tabulated_elements()
    numbers = np.full(len(chemical_symbols), atomic_numbers["Y"])
    unchanged = list(tabulated.difference(_LANTHANIDES))
    numbers[unchanged] = unchanged
    for original, substitute in substitutes:
        if original not in atomic_numbers or atomic_numbers.get(substitute) not in tabulated:
            raise ValueError(
                f"Cannot substitute {substitute!r} for {original!r}: both must be element symbols, "
                "and the substitute needs a PAW data set."
            )
        numbers[atomic_numbers[original]] = atomic_numbers[substitute]
    numbers.flags.writeable = False
    return numbers


def select_valences(numbers: np.ndarray, twins: np.ndarray, step: OneShotStep) -> Valences:
    """Give each f element the valence that fills the twins' bands up to the widest gap."""
    elements = set(numbers.tolist())
    symbols = [symbol for symbol in _OTHER_VALENCES if atomic_numbers[symbol] in elements]
    twin_gap = compute_mesh_gap(step, 0)
    best, widest_gap = Valences(twins, twin_gap=twin_gap), twin_gap + _MIN_GAP_INCREASE
    for changes in product(*([0, *_OTHER_VALENCES[symbol]] for symbol in symbols)):
        if not any(changes):
            continue
        candidate, extra_electrons = twins.copy(), 0
        for symbol, change in zip(symbols, changes, strict=True):
            if change:
                is_element = numbers == atomic_numbers[symbol]
                candidate[is_element] = atomic_numbers[_OTHER_VALENCES[symbol][change]]
                extra_electrons += change * is_element.sum()
        if (gap := compute_mesh_gap(step, extra_electrons)) > widest_gap:
            widest_gap = gap
            best = Valences(candidate, extra_electrons / len(numbers), twin_gap, gap)
    return best


def has_pinned_4f(numbers: np.ndarray, twins: np.ndarray, valences: Valences) -> bool:
    """Return whether Eu or Yb is trivalent. The twins' metallic bands are then those of PBE."""
    return bool(np.isin(numbers[valences.numbers != twins], _PINNED_ELEMENTS).any())


def has_itinerant_5f(numbers: np.ndarray, twins: np.ndarray, step: OneShotStep) -> bool:
    """Return whether `step`, run with the selected valences, contradicts an actinide's valence.

    The 5f level lies just below the conduction band. In a narrow gap it hybridises with the bands,
    and its electrons conduct, as in UN.
    """
    is_changed = step.box.numbers != twins
    is_actinide = numbers > atomic_numbers["Ac"]
    return (is_changed & is_actinide).any() and compute_mesh_gap(step) < _MIN_LOCALIZING_GAP
