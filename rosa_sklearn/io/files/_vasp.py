"""VASP's files. ASE parses them, after the elements and their counts are validated here."""

import io
import re
from contextlib import suppress
from itertools import groupby, takewhile

from ase import Atoms
from ase.data import chemical_symbols

from rosa_sklearn.io._charges import compute_cell_charge
from rosa_sklearn.io.files._errors import (
    FileError,
    check_count,
    check_declared_atom_count,
    quote_line,
    reject_lines,
)
from rosa_sklearn.io.files._source import Frames, Source, make_charged_frames

_FORMULA_TERM = re.compile(rf"({'|'.join(chemical_symbols[1:99])})(?![a-z])(\d*)")
# Potential suffixes, and abbreviations that would parse as formulas.
_NON_FORMULA = re.compile(r"_[a-z]+|\b(BCC|FCC|HCP|SC|N?SCF|SOC|PBC|OK)\b|_")
# A formula that is also an English word, an abbreviation or a label, as in "As grown" or "V2".
_WORD_LIKE_FORMULA = re.compile(r"A[mst]|Be|Co|He|In|Re|[A-Z]+|[A-Z]\d+")
_STRUCTURE_WORD = re.compile(
    r"(?i)bulk|crystal|slab|surface|sheet|(mono|bi)layer|wire|molecule|dimer|atom|cluster|metal"
    r"|fcc|bcc|hcp|sc|cubic|hexagonal|tetragonal|orthorhombic|rhombohedral|diamond|graph(it|en)e"
    r"|rocksalt|zincblende|wurtzite|(super|unit)?cell|unit|primitive|conventional|x[\dx]+"
)


def read_poscar(source: Source) -> Frames:
    lines = source.text.rstrip().split("\n")
    header, atom_count, start = _parse_header(lines, 0, source)
    yield _parse_atoms(header, atom_count, lines[start:]), {}


def read_xdatcar(source: Source) -> Frames:
    lines, start = source.text.rstrip().split("\n"), 0
    while start < len(lines):
        # If the cell varies, each frame has a header, whose second line is the scale.
        if not start or len(lines[start + 1].split()) == 1:
            header, atom_count, start = _parse_header(lines, start, source)
        yield _parse_atoms(header, atom_count, lines[start : start + atom_count + 1]), {}
        start += atom_count + 1


def _parse_header(lines: list[str], start: int, source: Source) -> tuple[list[str], int, int]:
    """Return the header in VASP 5's format, the atom count, and the index of the next line."""

    def get_tokens(index: int) -> list[str]:
        return re.split("[!#]", lines[index])[0].split()

    symbols: list[str] = []
    counts: list[int] = []
    end = start + 5
    while not get_tokens(end)[0].isdecimal():  # VASP wraps both lists after 20 entries
        if not get_tokens(end)[0][0].isalpha():
            raise FileError(
                f"line {end + 1}, {quote_line(lines[end])}, should count the atoms. Correct it"
            )
        symbols += [re.split("[_/]", token)[0].title() for token in get_tokens(end)]  # as in Fe_pv
        end += 1
    while not counts or (len(counts) < len(symbols) and "".join(get_tokens(end)).isdecimal()):
        counts += map(int, takewhile(str.isdecimal, get_tokens(end)))
        end += 1
    symbols = symbols or _find_symbols_after_positions(lines[end:], counts)
    symbols = symbols or _find_vasp_4_symbols(lines[start], counts, source)
    check_count("elements", len(counts), len(symbols))
    header = [*lines[start : start + 5], " ".join(symbols), " ".join(map(str, counts))]
    return header, sum(counts), end


def _parse_atoms(header: list[str], atom_count: int, body: list[str]) -> Atoms:
    first_row = 2 if body[0].lstrip().lower().startswith("s") else 1  # selective dynamics
    check_count("atoms", sum(1 for _ in takewhile(_is_position, body[first_row:])), atom_count)
    from ase.io.vasp import read_vasp  # after the check, as this import takes a second

    body = [line.strip() or "Direct" for line in body[:first_row]] + body[first_row:]
    return read_vasp(io.StringIO("\n".join(header + body)))


def _is_position(line: str) -> bool:
    return bool(re.match(r"\s*[-+.\d]\S*\s+\S+\s+\S", line))


def _find_symbols_after_positions(lines: list[str], counts: list[int]) -> list[str]:
    """Return the elements, if a symbol ends each position's line, as pymatgen writes it."""
    rows = [line for line in lines[: sum(counts) + 2] if _is_position(line)]
    # Selective dynamics ends a line in three flags, and F is not fluorine there.
    last_tokens = [re.sub(r"(\s+[TF]\b){3}", "", row).split()[-1] for row in rows]
    runs = [(key, len(list(run))) for key, run in groupby(last_tokens) if key in chemical_symbols]
    return [symbol for symbol, _ in runs] if [count for _, count in runs] == counts else []


def _find_vasp_4_symbols(title: str, counts: list[int], source: Source) -> list[str]:
    from ase.io import ParseError
    from ase.io.vasp import atomtypes_outpot

    symbols = _find_symbols_in_title(title, counts)
    if not symbols or source.name.lower() in ("poscar", "contcar"):
        if source.content is not None:
            raise FileError(
                "the file has no line of element symbols, and a POTCAR is not read from an "
                "archive. Extract the archive, or add that line above the counts"
            )
        with suppress(ParseError):
            return atomtypes_outpot(source.path, len(counts))
    if not symbols:
        raise FileError(
            f"the file names no elements, and neither its title {quote_line(title)} nor a POTCAR "
            "beside it determines them. Add a line of element symbols above the counts"
        )
    return symbols


def _find_symbols_in_title(title: str, counts: list[int]) -> list[str]:
    """Return the elements of a title such as ``fcc Ni3Al``, if they match `counts` uniquely."""
    words = re.findall(r"[A-Za-z]\w*", _NON_FORMULA.sub(" ", title))
    indices = [index for index, word in enumerate(words) if not _FORMULA_TERM.sub("", word)]
    terms = [term for index in indices for term in _FORMULA_TERM.findall(words[index])]
    if len(terms) != len(counts) or indices[-1] - indices[0] >= len(indices):
        return []  # "O on Pt" gives no order
    if all(_WORD_LIKE_FORMULA.fullmatch(words[index]) for index in indices):
        other_words = words[: indices[0]] + words[indices[-1] + 1 :]
        if not all(map(_STRUCTURE_WORD.fullmatch, other_words)):
            return []
    amounts = [amount for _, amount in terms]
    formula_units = {n / int(amount or 1) for n, amount in zip(counts, amounts, strict=True)}
    if len(formula_units) > 1 and any(amounts):
        return []
    return [symbol for symbol, _ in terms]


def read_vasprun(source: Source) -> Frames:
    from ase.io.vasp import read_vasp_xml

    text = source.text
    cause = "VASP has truncated an element's symbol, as it does with Xe and Zr"
    reject_lines(r".*<rc><c> ?(?-i:[Xr]) ?</c>", text, cause, "Give the OUTCAR or CONTCAR")
    charge = 0.0
    atom_types = re.search(r'(?s)<array name="atomtypes".*?</array>', text)
    electrons = re.search(r'name="NELECT">\s*([\d.]+)', text)
    if atom_types and electrons:
        # Each row has the count, element, mass, valence and potential.
        rows = [re.findall("<c>(.*?)</c>", row) for row in atom_types[0].split("<rc>")[1:]]
        counts, valences = [int(row[0]) for row in rows], [float(row[3]) for row in rows]
        charge = compute_cell_charge(counts, valences, float(electrons[1]))
    return make_charged_frames(read_vasp_xml(io.StringIO(text), slice(None)), charge)


def read_outcar(source: Source) -> Frames:
    from ase.io.vasp import iread_vasp_out

    text, counts_pattern = source.text, r"ions per type =([ \d]+)"
    check_declared_atom_count(counts_pattern, text)
    reject_lines(
        r" *(ML FREE ENERGIE|free +energy +TOTEN.*eV +\S)",
        text,
        "the file gives two different energies for a step",
        "Give the vasprun.xml or CONTCAR",
    )
    charge = 0.0
    counts = re.search(counts_pattern, text)
    valences = re.search(r"Ionic Valenz\s+ZVAL\s*=([\s\d.]+)", text)
    electrons = re.search(r"NELECT\s*=\s*([\d.]+)\s+total number", text)
    if counts and valences and electrons:
        charge = compute_cell_charge(
            list(map(int, counts[1].split())),
            list(map(float, valences[1].split())),
            float(electrons[1]),
        )
    stream = io.StringIO(text)
    stream.name = str(source.path / "OUTCAR")  # in no directory, or ASE would read a CONTCAR there
    return make_charged_frames(iread_vasp_out(stream, slice(None)), charge)
