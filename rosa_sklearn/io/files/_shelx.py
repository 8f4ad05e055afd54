"""SHELX .res and .ins files, and AIRSS's variant. ASE and pymatgen ignore their symmetry."""

import re
from dataclasses import dataclass, field

import numpy as np
from ase import Atoms

from rosa_sklearn.io.files._errors import (
    EXPORT_AS_CIF,
    FileError,
    catch_read_error,
    check_count,
    quote_line,
    reject_lines,
)
from rosa_sklearn.io.files._source import Frame, Frames, Source

# Any other line is an atom. An instruction may have a residue suffix, as in DFIX_1.
_INSTRUCTION = re.compile(
    r"(ABIN|ACTA|AFIX|ANIS|ANSC|ANSR|BASF|BEDE|BIND|BLOC|BOND|BUMP|CELL|CGLS|CHIV|CONF|CONN|DAMP"
    r"|DANG|DEFS|DELU|DFIX|DISP|EADP|EQIV|EXTI|EXYZ|FLAT|FMAP|FREE|FVAR|GRID|HFIX|HOPE|HTAB|ISOR"
    r"|L\.S\.|LATT|LAUE|LIST|LONE|MERG|MOLE|MORE|MPLA|NCSY|NEUT|OMIT|PART|PLAN|PRIG|REM|RESI|RIGU"
    r"|RTAB|SADI|SAME|SFAC|SHEL|SIMU|SIZE|SPEC|STIR|SUMP|SWAT|SYMM|TEMP|TIME|TITL|TREF|TWIN|TWST"
    r"|UNIT|WGHT|WIGL|WPDB|XNPD|ZERR)(_.*)?"
)
# By the absolute value of LATT: P, I, R, F, A, B and C.
_CENTRING_VECTORS: dict[int, list[tuple[float, float, float]]] = {
    1: [],
    2: [(1 / 2, 1 / 2, 1 / 2)],
    3: [(2 / 3, 1 / 3, 1 / 3), (1 / 3, 2 / 3, 2 / 3)],
    4: [(0, 1 / 2, 1 / 2), (1 / 2, 0, 1 / 2), (1 / 2, 1 / 2, 0)],
    5: [(0, 1 / 2, 1 / 2)],
    6: [(1 / 2, 0, 1 / 2)],
    7: [(1 / 2, 1 / 2, 0)],
}
_SPECIAL_POSITION_RADIUS = 0.1  # Å
_FIXED_FULL_OCCUPANCY = 11.0


@dataclass
class _Model:
    """One structure's lines: the arguments of each instruction, and the atoms' tokens."""

    instructions: dict[str, list[list[str]]] = field(default_factory=dict)
    atom_rows: list[list[str]] = field(default_factory=list)

    def get_arguments(self, name: str) -> list[str]:
        return [token for line in self.instructions.get(name, []) for token in line]


def read_shelx(source: Source) -> Frames:
    blocks = re.split(r"(?mi)^[ \t]*END\b.*", source.text)
    if re.search(r"(?mi)^[ \t]*HKLF", blocks[-1]):  # END is optional after HKLF
        blocks.append("")
    check_count("structures", len(blocks) - 1, len(re.findall(r"(?mi)^[ \t]*CELL\s", source.text)))
    for block in blocks[:-1]:
        yield catch_read_error("SHELX", _parse_structure, block, source)


def _parse_structure(block: str, source: Source) -> Frame:
    model = _split_lines(block)
    cell_parameters = list(map(float, model.get_arguments("CELL")[1:7]))  # after the wavelength
    elements = [token.title() for token in model.get_arguments("SFAC") if token[0].isalpha()]
    free_variables = list(map(float, model.get_arguments("FVAR")))
    symbols = [elements[int(row[1]) - 1] for row in model.atom_rows]
    parameters = [
        [_decode_parameter(x, free_variables) for x in row[2:6]] for row in model.atom_rows
    ]
    fractions, occupancies = np.array(parameters)[:, :3], np.array(parameters)[:, 3]
    # SHELX's default is centrosymmetric. Programs that omit UNIT as well list the whole cell.
    default_code = "1" if "UNIT" in model.instructions else "-1"
    lattice_code = int((model.get_arguments("LATT") or [default_code])[0])

    labels = _parse_airss_title(model)
    is_p1 = lattice_code == -1 and "SYMM" not in model.instructions
    if (
        is_p1
        and (occupancies == 1).all()
        and "UNIT" not in model.instructions
        and "D" not in symbols
    ):
        return Atoms(symbols, scaled_positions=fractions, cell=cell_parameters, pbc=True), labels

    from rosa_sklearn.io.files.cif._blocks import expand_asymmetric_unit

    operations = _build_operations(model, lattice_code)
    occupancies = _remove_site_symmetry_factors(occupancies, fractions, operations, cell_parameters)
    names = [row[0] for row in model.atom_rows]
    sites = zip(names, symbols, fractions.tolist(), occupancies.tolist(), strict=True)
    items = _get_formula_items(model, elements)
    structure, missing = expand_asymmetric_unit(cell_parameters, sites, operations, items, source)
    return structure, labels | missing


def _parse_airss_title(model: _Model) -> dict[str, float]:
    from ase.io.res import Res

    try:
        fields = Res.parse_title(" ".join(["TITL", *model.get_arguments("TITL")]))
    except ValueError, IndexError:  # an ordinary title
        return {}
    if not fields.get("energy"):
        return {}
    return {"enthalpy": fields["energy"], "pressure": fields["pressure"]}


def _split_lines(block: str) -> _Model:
    block = re.split(r"(?mi)^[ \t]*HKLF", block)[0]  # difference peaks follow
    block = re.sub(r"(?msi)^FRAG.*?^FEND", "", block)  # a template, in its own cell
    reject_lines(r"MOVE\s", block, "the instruction MOVE is not applied", EXPORT_AS_CIF)
    block = re.sub(r"(?mi)^REM.*|!.*", "", block)
    model, part_occupancy = _Model(), None
    for line in re.sub(r"=[ \t]*\n", " ", block).split("\n"):
        if not (tokens := line.split()):
            continue
        keyword = tokens[0].upper()
        if _INSTRUCTION.fullmatch(keyword):
            model.instructions.setdefault(keyword, []).append(tokens[1:])
            if keyword == "PART":  # its second argument overrides the atoms' occupancy
                is_override = len(tokens) > 2 and float(tokens[2]) != _FIXED_FULL_OCCUPANCY
                part_occupancy = tokens[2] if is_override else None
        elif re.fullmatch(r"Q\d+", keyword):
            continue
        elif len(tokens) >= 5 and tokens[1].isdecimal() and int(tokens[1]):
            occupancy = part_occupancy or (tokens[5] if len(tokens) > 5 else "11")
            model.atom_rows.append([*tokens[:5], occupancy])
        elif not line[0].isspace():  # an indented line is a comment
            raise FileError(
                f"the line {quote_line(line)} is neither an atom nor an instruction. Correct it"
            )
    return model


def _decode_parameter(text: str, free_variables: list[float]) -> float:
    """Decode 10m + p: p for m = 0 or ±1, and else p times a free variable or its complement."""
    code = float(text)
    index = round(code / 10)
    value = code - 10 * index
    if abs(index) <= 1:
        return value
    variable = free_variables[abs(index) - 1]
    return value * variable if index > 0 else value * (variable - 1)


def _build_operations(model: _Model, lattice_code: int) -> np.ndarray:
    """Return all operations. SYMM omits the identity, the inversion and the centring."""
    from rosa_sklearn.io.files.cif._symmetry import parse_operation

    texts = ["x,y,z", *("".join(line) for line in model.instructions.get("SYMM", []))]
    operations = np.array(list(map(parse_operation, texts)))
    if lattice_code > 0:
        operations = np.concatenate([operations, -operations])
    shifts = np.zeros((1 + len(_CENTRING_VECTORS[abs(lattice_code)]), 1, 3, 4))
    shifts[1:, 0, :, 3] = np.reshape(_CENTRING_VECTORS[abs(lattice_code)], (-1, 3))
    operations = (operations + shifts).reshape(-1, 3, 4)
    operations[:, :, 3] %= 1
    return np.unique(operations.round(8) + 0.0, axis=0)


def _remove_site_symmetry_factors(
    occupancies: np.ndarray, fractions: np.ndarray, operations: np.ndarray, parameters: list[float]
) -> np.ndarray:
    """SHELX divides an occupancy by the order of the site's symmetry group, unless it writes 1."""
    from ase.geometry import cellpar_to_cell

    cell, orders = cellpar_to_cell(parameters), np.zeros(len(fractions))
    for operation in operations:
        steps = fractions @ operation[:, :3].T + operation[:, 3] - fractions
        orders += np.linalg.norm((steps - steps.round()) @ cell, axis=1) < _SPECIAL_POSITION_RADIUS
    if (occupancies[orders > 1] == 1).any():  # a converter that writes chemical occupancies
        return occupancies
    scaled = occupancies * orders
    return np.where(np.abs(scaled - 1) < 2e-3, 1, scaled)  # 0.02083 × 48 means 1


def _get_formula_items(model: _Model, elements: list[str]) -> dict[str, str]:
    """Return the CIF items for the cell contents that UNIT declares."""
    amounts = list(map(float, model.get_arguments("UNIT")))
    if len(amounts) != len(elements):
        return {}
    units = float((model.get_arguments("ZERR") or ["1"])[0]) or 1
    terms = [f"{symbol}{n / units:.4f}" for symbol, n in zip(elements, amounts, strict=True) if n]
    return {"_chemical_formula_sum": " ".join(terms), "_cell_formula_units_Z": f"{units:g}"}
