"""The files of FHI-aims, CASTEP and Gaussian. ASE parses them, with the corrections made here."""

import io
import re

import numpy as np

from rosa_sklearn.io.files._errors import EXPORT_AS_CIF, FileError, check_count, reject_lines
from rosa_sklearn.io.files._source import Frames, Source, make_charged_frames

# ASE's keys for CASTEP's energies, best first. Its own choice omits a dispersion correction.
_CASTEP_ENERGY_KEYS = {
    "energy": ("energy_zero_with_dispersion_correlation", "energy_with_dispersion_correlation"),
    "free_energy": (
        "free_energy_with_dispersion_correlation",
        "energy_with_dispersion_correlation",
    ),
}


def read_aims_geometry(source: Source) -> Frames:
    from ase.io.aims import parse_geometry_lines

    # ASE would evaluate the expressions of a symmetry block, and move the atoms to satisfy them.
    rows = [line.split() for line in source.text.split("\n") if "symmetry_" not in line]
    cell = np.array([row[1:4] for row in rows if row[:1] == ["lattice_vector"]], float)
    for row in rows:
        if row[:1] == ["atom_frac"]:  # ASE rejects a mixture with Cartesian atoms
            if len(cell) != 3:
                raise FileError(f"atom_frac needs three lattice_vector lines; found {len(cell)}")
            row[:4] = "atom", *map(str, np.array(row[1:4], float) @ cell)
    yield parse_geometry_lines([" ".join(row) for row in rows]), {}


def read_castep_cell(source: Source) -> Frames:
    from ase.io import castep

    text = re.sub(r"(?mi)^[ \t]*a0\b", "bohr", source.text)  # ASE would interpret a0 as Å
    _reject_castep_mixtures(text)
    # At any lower tolerance ASE runs CASTEP, to query its keywords.
    atoms = castep.read_castep_cell(io.StringIO(text), calculator_args={"keyword_tolerance": 3})
    yield atoms.copy(), {}  # without the calculator


def read_castep_output(source: Source) -> Frames:
    from ase.io.castep import read_castep_castep

    # CASTEP appends each run to the file, and ASE reads the last.
    text = re.split(r"(?m)^(?=.*(?:Welcome|Materials Studio).*CASTEP)", source.text)[-1]
    text = "\n".join(map(str.rstrip, text.split("\n")))  # ASE's patterns allow no trailing spaces
    if "Finalisation time" not in text:
        raise FileError("the last run did not finish. Give its .cell file")
    _reject_castep_mixtures(text)
    reject_lines(
        r" *(Real Lattice\((?!A\))|Final energy.*= *\S+ +(?!eV)\S)",
        text,
        "only Å and eV are read",
        "Give the .cell file",
    )
    charge = re.search(r"net charge of system *: *(\S+)", text)
    images = read_castep_castep(io.StringIO(text), slice(None))
    for atoms, results in make_charged_frames(images, float(charge[1]) if charge else 0):
        labels = {
            name: next((results[key] for key in keys if key in results), results[name])
            for name, keys in _CASTEP_ENERGY_KEYS.items()
        }
        atoms.calc.results.update(labels)
        yield atoms, labels


def _reject_castep_mixtures(text: str) -> None:
    cause = "partial occupancy is not read from CASTEP files"
    reject_lines(r"[^#!\n]*\bmixture\b", text, cause, EXPORT_AS_CIF)


def read_gaussian_input(source: Source) -> Frames:
    from ase.io.gaussian import GaussianConfiguration

    text = source.text
    units = r".*\bunits?[ =(]+[\w, ]{0,12}?\b(au|bohrs?|rad\w*)\b"
    reject_lines(units, text, "only Å and degrees are read", "Convert the file to extended XYZ")
    freeze_code = r" *[a-z]\S*[ ,]+(0|-1)([ ,]+[-+]?\d*\.\d*){3}"
    reject_lines(freeze_code, text, "a column of freeze codes is not read", "Delete that column")
    # ASE interprets an x of 0 as the start of a Z-matrix.
    text = re.sub(r"(?m)^( *[A-Za-z]\S*[ ,\t]+0)(?=([ ,\t]+[-+.\d]+){2}[ \t]*$)", r"\1.0", text)
    # A blank line may separate a Z-matrix from its values, where ASE needs this keyword.
    last_atom, first_value = r"^ *[a-z]\w*([ ,]+[-\w.]+){2,}", r" *[a-z]\w*[ =]+-?\d+\.\d*[ \t]*$"
    text = re.sub(rf"(?mi)({last_atom})[ \t]*\n\s*\n(?={first_value})", r"\1\nVariables:\n", text)
    configuration = GaussianConfiguration.parse_gaussian_input(io.StringIO(text))
    atoms, parameters = configuration.get_atoms(), configuration.get_parameters()
    # If a Z-matrix follows Cartesian lines, ASE drops it.
    rows = re.search(r"(?i)\n[ \t]*\n *[-+]?\d+[ ,]+\d.*((\n *(?!variab|const)[a-z].*)+)", text)
    if rows:
        check_count("atoms", len(atoms), len(re.findall(r"(?i)\n *(?!tv|x(?!e))\w", rows[1])))
    if parameters["charge"]:
        atoms.info["charge"] = parameters["charge"]
    atoms.info["spin_multiplicity"] = parameters["mult"]
    yield atoms, {}
