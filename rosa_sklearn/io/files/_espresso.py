"""The input and output files of Quantum ESPRESSO's pw.x."""

import io
import math
import re
from collections import Counter

import numpy as np
from ase import Atoms

from rosa_sklearn.io._charges import compute_cell_charge
from rosa_sklearn.io.files._errors import FileError, check_declared_atom_count, reject_lines
from rosa_sklearn.io.files._source import Frames, Source, make_charged_frames

_USE_OUTPUT = "Give pw.x's output file, which has the cell and every atom"
# starting_magnetization is a fraction of the valence, which only the pseudopotential states.
_TYPICAL_VALENCE = 10
_CARD_NAME = re.compile(r"(?mi)^[ \t]*(ATOMIC_SPECIES|ATOMIC_POSITIONS|CELL_PARAMETERS)")
_ASSIGNMENT = re.compile(r"([a-z]\w*)\s*(?:\(([\d\s,]+)\))?\s*=")


def read_pw_output(source: Source) -> Frames:
    from ase.io.espresso import read_espresso_out

    check_declared_atom_count(r"number of atoms/cell *= *(\d+)", source.text)
    cause = "the energies of a hybrid functional are not read"  # ASE takes the first, unconverged
    reject_lines(r"!! +total energy| *EXX:", source.text, cause, "Give pw.x's input file")
    for run in re.split(r"(?=Program PWSCF)", source.text)[1:]:  # a file may hold several
        images = read_espresso_out(io.StringIO(run), slice(None))
        yield from make_charged_frames(images, _find_output_charge(run))


def _find_output_charge(run: str) -> float:
    """The output has no tot_charge, but it has the valences and the number of electrons."""
    electrons = re.search(r"number of electrons\s*=\s*([\d.]+)", run)
    species = re.search(r"atomic species +valence.*((?:\n *\S.*)+)", run)
    sites = re.search(r"site n\. +atom +positions.*((?:\n.*tau\(.*)+)", run)
    if not (electrons and species and sites):
        return 0.0
    valences = dict(re.findall(r"\n *(\S+) +([\d.]+) ", species[1]))
    counts = Counter(re.findall(r"\n *\d+ +(\S+) +tau\(", sites[1]))
    site_valences = [float(valences[label]) for label in counts]
    return compute_cell_charge(list(counts.values()), site_valences, float(electrons[1]))


def read_pw_input(source: Source) -> Frames:
    """Read the cards with ASE. Its own reader needs ibrav = 0, and merges Fe1's and Fe2's spins."""
    from ase.io import espresso

    text = re.sub(r"""'[^'\n]*'|"[^"\n]*"|[!#].*""", "", source.text)  # strings and comments
    check_declared_atom_count(r"\bnat *= *(\d+)", text)
    system = _parse_system_namelist(text)
    if system.get("space_group") or re.search(r"(?i)ATOMIC_POSITIONS.*crystal_sg", text):
        raise FileError(f"an input with space_group lists only part of the cell. {_USE_OUTPUT}")
    lines = _CARD_NAME.sub(lambda match: match[1].upper(), text).split("\n")
    cell, alat = _build_cell(system, lines)
    rows = espresso.get_atomic_positions(lines, int(system["nat"]), cell, alat)
    labels, positions, constraint_flags = zip(*rows, strict=True)
    moments = {}
    species = espresso.get_atomic_species(lines, int(system["ntyp"]))
    for index, (label, _, _) in enumerate(species, start=1):
        polar_angle = math.radians(system.get(f"angle1({index})", 0))
        polarization = system.get(f"starting_magnetization({index})", 0)
        moments[label] = _TYPICAL_VALENCE * polarization * math.cos(polar_angle)
    atoms = Atoms(
        list(map(espresso.label_to_symbol, labels)),
        positions,
        cell=cell,
        pbc=True,
        magmoms=[moments.get(label, 0) for label in labels],
        constraint=espresso.convert_constraint_flags(constraint_flags),
    )
    return make_charged_frames([atoms], system.get("tot_charge", 0))


def _parse_system_namelist(text: str) -> dict[str, float]:
    """Return the numbers of &SYSTEM. ASE's parser needs commas between assignments on a line."""
    if not (namelist := re.search(r"(?s)&system\b(.*?)(/|&end)", text.lower())):
        raise FileError("the &SYSTEM namelist is missing or unterminated. Add it")
    _, *parts = _ASSIGNMENT.split(namelist[1])
    values = {}
    for name, subscript, assigned in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        numbers = re.findall(r"(?<![^\s,])[-+]?\.?\d[\d.]*(?:[ed][-+]?\d+)?(?![^\s,])", assigned)
        if subscript and "," in subscript:
            continue
        # An array may be assigned whole, as in celldm = 10.2, 0, 1.6.
        for index, number in enumerate(numbers, start=int(subscript or 1)):
            values[f"{name}({index})"] = float(number.replace("d", "e"))
        if numbers and not subscript:
            values[name] = values[f"{name}(1)"]
    for name in "ibrav", "nat", "ntyp":
        if name not in values:
            raise FileError(f"the &SYSTEM namelist gives no {name}. Add it")
    return values


def _build_cell(system: dict[str, float], lines: list[str]) -> tuple[np.ndarray, float]:
    """Return the lattice vectors and the unit alat, in Å."""
    from ase.io.espresso import get_cell_parameters, units

    ibrav = int(system["ibrav"])
    alat = system.get("celldm(1)", 0) * units["Bohr"] or system.get("a")
    has_cell_card = any(line.startswith("CELL_PARAMETERS") for line in lines)
    if has_cell_card == bool(ibrav):
        raise FileError(
            f"CELL_PARAMETERS must be given if and only if ibrav is 0; got ibrav = {ibrav}. "
            "Correct one of them"
        )
    if not ibrav:
        cell, card_alat = get_cell_parameters(lines, alat)
        return cell, card_alat or alat or float(np.linalg.norm(cell[0]))
    if not alat:
        raise FileError(f"ibrav = {ibrav} needs celldm(1) or A. Add one of them")
    if system.get("celldm(1)"):
        shape = [system.get(f"celldm({index})", 0) for index in range(2, 7)]
    else:
        cos_ab, cos_ac, cos_bc = (system.get(name, 0) for name in ("cosab", "cosac", "cosbc"))
        cosines = [cos_bc, cos_ac, cos_ab] if ibrav == 14 else [cos_ab, cos_ac, 0]
        shape = [system.get("b", 0) / alat, system.get("c", 0) / alat, *cosines]
    with np.errstate(invalid="ignore"):
        cell = alat * np.array(_build_bravais_lattice(ibrav, *shape), float)
    if not abs(np.linalg.det(cell)) > 1e-6:
        raise FileError(
            f"a length or cosine that ibrav = {ibrav} needs is missing or out of range: "
            f"celldm(2:6) = {shape}. Correct them"
        )
    return cell, alat


def _build_bravais_lattice(
    ibrav: int, b: float, c: float, cos4: float, cos5: float, cos6: float
) -> list[tuple[float, float, float]]:
    """Return the vectors in units of alat, as pw.x's manual defines them from celldm(2:6)."""
    match ibrav:
        case 1:
            return [(1, 0, 0), (0, 1, 0), (0, 0, 1)]
        case 2:
            return [(-0.5, 0, 0.5), (0, 0.5, 0.5), (-0.5, 0.5, 0)]
        case 3:
            return [(0.5, 0.5, 0.5), (-0.5, 0.5, 0.5), (-0.5, -0.5, 0.5)]
        case -3:
            return [(-0.5, 0.5, 0.5), (0.5, -0.5, 0.5), (0.5, 0.5, -0.5)]
        case 4:
            return [(1, 0, 0), (-0.5, np.sqrt(3) / 2, 0), (0, 0, c)]
        case 5:
            x, y, z = np.sqrt([(1 - cos4) / 2, (1 - cos4) / 6, (1 + 2 * cos4) / 3])
            return [(x, -y, z), (0, 2 * y, z), (-x, -y, z)]
        case -5:
            axial, radial = np.sqrt([1 + 2 * cos4, 1 - cos4]) / 3
            u, v = axial - 2 * radial, axial + radial
            return [(u, v, v), (v, u, v), (v, v, u)]
        case 6:
            return [(1, 0, 0), (0, 1, 0), (0, 0, c)]
        case 7:
            return [(0.5, -0.5, c / 2), (0.5, 0.5, c / 2), (-0.5, -0.5, c / 2)]
        case 8:
            return [(1, 0, 0), (0, b, 0), (0, 0, c)]
        case 9:
            return [(0.5, b / 2, 0), (-0.5, b / 2, 0), (0, 0, c)]
        case -9:
            return [(0.5, -b / 2, 0), (0.5, b / 2, 0), (0, 0, c)]
        case 91:
            return [(1, 0, 0), (0, b / 2, -c / 2), (0, b / 2, c / 2)]
        case 10:
            return [(0.5, 0, c / 2), (0.5, b / 2, 0), (0, b / 2, c / 2)]
        case 11:
            return [(0.5, b / 2, c / 2), (-0.5, b / 2, c / 2), (-0.5, -b / 2, c / 2)]
        case 12:
            return [(1, 0, 0), (b * cos4, b * np.sqrt(1 - cos4**2), 0), (0, 0, c)]
        case -12:
            return [(1, 0, 0), (0, b, 0), (c * cos5, 0, c * np.sqrt(1 - cos5**2))]
        case 13:
            return [(0.5, 0, -c / 2), (b * cos4, b * np.sqrt(1 - cos4**2), 0), (0.5, 0, c / 2)]
        case -13:  # the definition since version 6.5
            return [(0.5, b / 2, 0), (-0.5, b / 2, 0), (c * cos5, 0, c * np.sqrt(1 - cos5**2))]
        case 14:
            sin6 = np.sqrt(1 - cos6**2)
            y = (cos4 - cos5 * cos6) / sin6
            third = c * cos5, c * y, c * np.sqrt(1 - cos5**2 - y**2)
            return [(1, 0, 0), (b * cos6, b * sin6, 0), third]
    raise FileError(f"ibrav = {ibrav} is not a lattice of pw.x. Correct it")
