"""The rows of a CIF's atom list: each site's element, position and occupancy."""

import math
import re
from dataclasses import dataclass
from functools import lru_cache

from ase.data import atomic_numbers
from gemmi import cif

from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files.cif._syntax import get_text

# Elements beyond californium are in no crystal, so NH4 and NO3 are not nihonium and nobelium.
_ELEMENTS = {symbol for symbol, number in atomic_numbers.items() if 0 < number <= 98}
# Names of an atom with its hydrogens. A group's name is the element and its fewest hydrogens.
_HYDRIDE = re.compile(
    r"(?P<O2>(?i:wat|H2O|OW))|(?P<O1>O-?[Hh])|(?P<O3>H3O)|(?P<N4>N-?[HhD]4)|(?P<N1>N-?H)"
    r"|(?P<C1>CH[2-4]$)"
)
_AMBIGUOUS_NAME = re.compile(r"HO|NO|CN|[BCPS]O[34]")  # a group, or an atom and its neighbour
_TWO_ELEMENTS = re.compile(r"[A-Z][a-z]?\d*[/,][A-Z]")  # as in Fe/Ni, with no fractions
_WEIGHTED_NAME = re.compile(r"(\d*\.\d+)(?:\(\d+\))?\s*([A-Z].*)")  # as in '0.8Nb + 0.2Zr'
_COLUMNS = (
    "label",
    "type_symbol",
    "fract_x",
    "fract_y",
    "fract_z",
    "occupancy",
    "symmetry_multiplicity",
    "Wyckoff_symbol",
    "attached_hydrogens",
    "calc_flag",
)


@dataclass(slots=True)
class Site:
    label: str
    element: str
    oxidation_state: float | None
    position: list[float]
    occupancy: float
    occupancy_uncertainty: float
    position_texts: list[str]  # as written, which shows their precision
    multiplicity_text: str  # a number or a Wyckoff symbol
    attached_hydrogens: float  # as declared; they have no position
    implied_hydrogens: int  # by a name such as Wat or NH4; they may have rows of their own


def read_sites(block: cif.Block, declared_elements: set[str]) -> tuple[list[Site], list[str]]:
    """Return the occupied sites, and the labels of those that have no position."""
    rows = _read_rows(block)
    resolver = _ElementResolver({row[1] or row[0] for row in rows}, declared_elements)
    types = block.find("_atom_type_", ["symbol", "oxidation_number"])
    oxidation_states = {row.str(0): n for row in types if math.isfinite(n := cif.as_number(row[1]))}
    # The ICSD once wrote a period for 0. Elsewhere it means that there is no value.
    period_counts = {row[2:5].count(".") for row in rows}
    period_is_zero = period_counts & {1, 2} or (
        3 in period_counts and get_text(block, "_database_code_ICSD")
    )
    sites, labels_without_position = [], []
    for label, symbol, *coordinates, occupancy_text, multiplicity, wyckoff, attached, flag in rows:
        occupancy = _parse_number(occupancy_text, label) if occupancy_text.strip(".") else 1.0
        uncertainty = _parse_uncertainty(occupancy_text)
        if occupancy < -3 * uncertainty:
            raise FileError(f"the site {label!r} has an occupancy of {occupancy_text}. Correct it")
        if flag.lower() == "dum" or occupancy <= 0:
            continue
        if "" in coordinates or ("." in coordinates and not period_is_zero):
            if label or symbol:
                labels_without_position.append(label or symbol)
            continue
        position = [0.0 if text == "." else _parse_number(text, label) for text in coordinates]
        for name, fraction in _split_mixture(symbol or label):
            element, implied_hydrogens = resolver.resolve_name(name, label, is_symbol=bool(symbol))
            sites.append(
                Site(
                    label or name,
                    element,
                    oxidation_states.get(name, oxidation_states.get(element)),
                    position,
                    occupancy * fraction,
                    uncertainty,
                    coordinates,
                    multiplicity or wyckoff,
                    _parse_number(attached, label) if attached.strip(".") else 0,
                    implied_hydrogens,
                )
            )
    return sites, labels_without_position


def _read_rows(block: cif.Block) -> list[tuple[str, ...]]:
    """Return each row's texts. An absent or unknown value is empty."""
    empty_column = [""] * len(block.find_values("_atom_site_fract_x"))
    columns = []
    for name in _COLUMNS:
        if values := block.find_values(f"_atom_site_{name}"):
            unknown = "?" if name.startswith("fract") else "?."
            texts = [value.strip("'\"; \n") if value[0] in "'\";" else value for value in values]
            columns.append(["" if text in unknown else text for text in texts])
        else:
            columns.append(empty_column)
    return list(zip(*columns, strict=True))


def _parse_number(text: str, label: str) -> float:
    if not abs(number := cif.as_number(text)) < 1e6:
        raise FileError(f"the site {label!r} has {text!r} instead of a number. Correct it")
    return number


def _parse_uncertainty(text: str) -> float:
    """Return 0.02 for ``1.02(2)``."""
    match = "(" in text and re.search(r"\.(\d*)\((\d+)\)", text)
    return int(match[2]) / 10 ** len(match[1]) if match else 0.0


@lru_cache(maxsize=4096)
def _split_mixture(name: str) -> list[tuple[str, float]]:
    """Return each name and its fraction. The Pauling File writes a mixed site as a sum."""
    matches = [(term, _WEIGHTED_NAME.fullmatch(term.strip())) for term in name.split(" + ")]
    return [(match[2], float(match[1])) if match else (term, 1.0) for term, match in matches]


@lru_cache(maxsize=4096)
def _parse_hydride(name: str) -> tuple[str, int]:
    """Return ("N", 4) for NH4, and ("", 0) for a name that implies no hydrogens."""
    group = (match := _HYDRIDE.match(name)) and match.lastgroup
    return (group[0], int(group[1])) if group else ("", 0)


def _get_prefix(name: str) -> str:
    """Return the one or two letters that start the name."""
    return name[:2] if name[:2].isalpha() else name[:1]


class _ElementResolver:
    """Determines the element of a type symbol or label, given the block's names and formula."""

    def __init__(self, names: set[str], declared_elements: set[str]) -> None:
        self._declared, self._prefixes = declared_elements, set(map(_get_prefix, names))
        self._has_hydrogens = any(
            _get_prefix(name) == "H" and not _parse_hydride(name)[0] for name in names
        )

    def resolve_name(self, name: str, label: str, *, is_symbol: bool) -> tuple[str, int]:
        """Return the element, and the number of hydrogens that the names imply."""
        is_element = name in _ELEMENTS or (is_symbol and atomic_numbers.get(name))
        element = name if is_element else self._infer_element(name, is_symbol)
        if element is None or (not is_symbol and _TWO_ELEMENTS.match(name)):
            raise FileError(
                f"the site {label or name!r} names no single element unambiguously ({name!r}). "
                "Give its element in an _atom_site_type_symbol column"
            )
        heavy_element, hydrogen_count = max(_parse_hydride(name), _parse_hydride(label))
        return element, hydrogen_count if heavy_element == element else 0

    def _infer_element(self, name: str, is_symbol: bool) -> str | None:
        if heavy_element := _parse_hydride(name)[0]:
            # Beside H1O, the label H2O is a second hydrogen.
            is_ambiguous = name[0] == "H" and self._has_hydrogens and not is_symbol
            return None if is_ambiguous else heavy_element
        prefix = _get_prefix(name)
        one_letter, two_letters = prefix[:1].upper().replace("D", "H"), prefix.title()
        if len(prefix) < 2:
            return one_letter if one_letter in _ELEMENTS else None
        if two_letters not in _ELEMENTS:  # an element and a suffix, as in Ob1 or HN2
            is_common = one_letter in ("HCNOBFPSK" if prefix.isupper() else "HCNO")
            if one_letter in self._declared or (is_common and not _AMBIGUOUS_NAME.match(name)):
                return one_letter
            return two_letters if is_symbol and prefix in atomic_numbers else None
        if two_letters in self._declared or one_letter not in _ELEMENTS:
            return two_letters
        if not prefix.isupper():  # Ho1 and Os1 may be a hydroxyl's H and a sulfate's O
            is_light = not is_symbol and one_letter in self._declared & {"H", "O"}
            return one_letter if is_light else two_letters
        if one_letter in self._declared and not is_symbol:
            return one_letter
        if is_symbol:
            return None if _AMBIGUOUS_NAME.match(name) and name[2:].isdecimal() else two_letters
        # CA1 is calcium only if nothing suggests that the file would write Ca1, or has carbon.
        elements = self._prefixes & _ELEMENTS
        has_mixed_case = any(len(element) == 2 for element in elements)
        if _AMBIGUOUS_NAME.match(name) or one_letter in elements or has_mixed_case:
            return None
        return two_letters
