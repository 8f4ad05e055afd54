"""Validating the atoms of a filled cell against the formula that its CIF declares."""

import re
from collections import defaultdict
from statistics import median_high

from ase.data import chemical_symbols
from gemmi import cif
from pymatgen.core import Composition

from rosa_sklearn.io.files._errors import FileError
from rosa_sklearn.io.files.cif._orbits import FilledCell
from rosa_sklearn.io.files.cif._syntax import get_number, get_text

type Amounts = dict[str, float]

# A formula is often rounded or nominal. An element's amount may differ by the lesser of two:
_ABSOLUTE_TOLERANCE = 0.5  # atoms in a formula unit
_RELATIVE_TOLERANCE = 0.15
_PARTIAL_SITE_TOLERANCE = 0.25  # relative, in addition; or the absolute tolerance, if greater
_SURPLUS_TOLERANCE = 0.05  # relative: a formula may count only part of the solvent
_MAX_TRACE_FRACTION = 0.01  # of all atoms; such an element needs no site

_FORMULA_TAGS = "_chemical_formula_sum", "_chemical_formula_moiety", "_chemical_formula_structural"
_TERM = re.compile(rf"({'|'.join(chemical_symbols[1:])})(\d+\.?\d*)?")
_MOIETY = re.compile(r"(?:^|,)\s*([\d.]+)\s*\((.*?)\)")  # 2(H2 O)
_CHARGE_OR_MARKUP = re.compile(r"\s\d*[+-](?!\w)|,(?=\s*[A-Z(])|~|</?sub>")


class DeclaredFormula:
    """The formula and Z of a block. Either may be absent."""

    def __init__(self, block: cif.Block) -> None:
        self._text = " ".join(get_text(block, *_FORMULA_TAGS).split())
        self._amounts = _parse_formula(self._text)
        self._formula_units = get_number(block, "_cell_formula_units_Z")
        self.elements = set(self._amounts)

    def compute_mismatch(self, cell: FilledCell) -> float:
        """Return the fraction of atoms that disagree, ignoring hydrogen, which X-rays miss."""
        contents = _CellContents(cell)
        deficits = self._compute_deficits(contents)
        mismatch = sum(abs(amount) for element, amount in deficits.items() if element != "H")
        return round(mismatch / sum(contents.amounts.values()), 6)

    def describe_missing_atoms(self, cell: FilledCell, labels_without_position: list[str]) -> str:
        """Name the atoms that have no position, if any. Raise if the cell has surplus atoms."""
        contents = _CellContents(cell)
        if deficits := self._compute_deficits(contents):
            units = f" with Z = {self._formula_units:g}" if self._formula_units > 0 else ""
            comparison = (
                f"the formula is {self._text!r}{units}, but the sites fill the cell with "
                f"{_format_amounts(contents.amounts)}"
            )
            if min(deficits.values()) < 0:
                raise FileError(
                    f"{comparison}. Correct the sites or the space group or, if they are correct, "
                    "the formula and Z"
                )
            return f"{_format_amounts(deficits)} ({comparison})"
        if labels_without_position:
            return f"the site {', '.join(labels_without_position[:10])}"
        if "H" in self.elements and contents.amounts["H"]:
            return ""
        return contents.describe_missing_hydrogens()

    def _compute_deficits(self, contents: _CellContents) -> Amounts:
        """Return the declared minus the actual amounts, where they exceed the tolerances."""
        declared, actual, units = self._amounts, contents.amounts, self._formula_units
        if not declared:
            return {}
        if units > 0:
            # pymatgen writes the whole cell as the formula, and Z as well.
            may_be_whole_cell = all(amount % units == 0 for amount in declared.values())
            scales = [units, 1] if may_be_whole_cell else [units]
            return min((self._compare_at_scale(contents, scale) for scale in scales), key=len)
        ratios = [actual[e] / declared[e] for e in declared if actual[e] and e != "H"] or [1.0]
        if all(self._compare_at_scale(contents, ratio) for ratio in ratios):
            return self._compare_at_scale(contents, median_high(ratios))
        return {}

    def _compare_at_scale(self, contents: _CellContents, units: float) -> Amounts:
        """Return the deficits, assuming that the cell has `units` formula units."""
        deficits = {}
        trace = _MAX_TRACE_FRACTION * sum(self._amounts.values())
        for element in self.elements | contents.site_counts.keys():
            declared, actual = self._amounts.get(element, 0) * units, contents.amounts[element]
            relative = _RELATIVE_TOLERANCE * max(declared, actual) if actual else trace * units
            tolerance = min(_ABSOLUTE_TOLERANCE * units, relative) + 1e-6
            # On partly filled sites, the refined occupancy need not be the nominal one.
            partial = max(_ABSOLUTE_TOLERANCE * units, _PARTIAL_SITE_TOLERANCE * actual)
            lower = max(contents.full_site_counts[element], actual - partial)
            lower -= _SURPLUS_TOLERANCE * actual
            upper = min(contents.site_counts[element], actual + partial)
            if not lower - tolerance <= declared <= upper + tolerance:
                deficits[element] = declared - actual
        return deficits


class _CellContents:
    """For each element: its amount in the cell, its fully occupied sites, and all its sites."""

    def __init__(self, cell: FilledCell) -> None:
        self.amounts: Amounts = defaultdict(float)
        self.full_site_counts: Amounts = defaultdict(float)
        self.site_counts: Amounts = defaultdict(float)
        orbits = zip(cell.orbit_sites, cell.multiplicities, strict=True)
        self._sites = [(site, count) for sites, count in orbits for site in sites]
        for site, count in self._sites:
            self.amounts[site.element] += count * min(site.occupancy, 1)
            self.site_counts[site.element] += count
            if site.occupancy >= 1:
                self.full_site_counts[site.element] += count

    def describe_missing_hydrogens(self) -> str:
        """Name the sites that declare attached hydrogens, or imply them by a name such as Wat."""
        implied = sum(n * site.occupancy * site.implied_hydrogens for site, n in self._sites)
        have_positions = self.amounts["H"] >= (1 - _RELATIVE_TOLERANCE) * implied
        labels = [
            site.label
            for site, _ in self._sites
            if site.attached_hydrogens or (site.implied_hydrogens and not have_positions)
        ]
        return f"the hydrogens (H) of the site {', '.join(labels[:10])}" if labels else ""


def _parse_formula(formula: str) -> Amounts:
    """Return each element's amount, or nothing for a formula such as ``Co2-x Mnx``."""
    # A formula of distinct, spaced terms is the usual one. Composition would add 8% to a read.
    terms = [_TERM.fullmatch(term) for term in formula.split()]
    amounts = {term[1]: float(term[2] or 1) for term in terms if term}
    if len(amounts) == len(terms) and all(amounts.values()):
        return amounts
    formula = _CHARGE_OR_MARKUP.sub("", _MOIETY.sub(r" (\2)\1", formula))
    try:
        return Composition(re.sub(r"D(?![a-z])", "H", formula), strict=True).get_el_amt_dict()
    except ValueError:
        return {}


def _format_amounts(amounts: Amounts) -> str:
    return " ".join(f"{e}{round(amount, 3):g}" for e, amount in sorted(amounts.items()) if amount)
