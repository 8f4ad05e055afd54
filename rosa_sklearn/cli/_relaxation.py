"""The relax command, which streams the structures in chunks."""

import re
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.data import chemical_symbols

from rosa_sklearn.cli._context import CommandContext, check_row_count
from rosa_sklearn.cli._messages import print_diagnostic
from rosa_sklearn.io import (
    extract_geometry,
    find_files,
    join_columns,
    open_table_writer,
    write_atomically,
)
from rosa_sklearn.pretrained import StructureRelaxer
from rosa_sklearn.structures import Geometry

REPORT_NAME = "relaxation.csv"
_MAX_STEM_LENGTH = 100


def relax_files(context: CommandContext, directory: Path, file_format: str) -> None:
    """Write a file for each structure to `directory`, and a table of the corrections."""
    directory = directory.expanduser()
    _prepare_directory(context, directory)
    relaxer = StructureRelaxer(on_error="nan", **context.run_options)
    used_stems: set[str] = set()
    unchanged_count = 0
    with open_table_writer(directory / REPORT_NAME) as write_chunk:
        for table in context.iter_tables():
            result = relaxer.relax_structures(table.pop("structure"))
            report = result.to_frame().set_axis(table.index)
            file_names: list[str | None] = [None] * len(table)
            for row, structure in enumerate(result.structures):
                if row in result.failures:
                    continue
                stem = _reserve_stem(str(table["id"].iloc[row]), used_stems)
                file_names[row] = _write_structure(structure, directory, stem, file_format)
                if row in result.reasons:
                    name = context.format_row_name(table, table.index[row])
                    print_diagnostic(f"Warning: {name} is unchanged: {result.reasons[row]}.")
                    unchanged_count += 1
            report.insert(0, "output_file", file_names)
            table = context.skip_failures(table, result.failures)
            write_chunk(join_columns(table, report.loc[table.index], "_label"))
        check_row_count(len(used_stems))
    print_diagnostic(
        f"Wrote {len(used_stems):,} structures, {unchanged_count:,} of them unchanged, "
        f"and {REPORT_NAME} to {directory}."
    )


def _prepare_directory(context: CommandContext, directory: Path) -> None:
    """Create the directory, unless writing to it could replace an input file."""
    if directory.exists():
        if not directory.is_dir():
            raise ValueError(f"--output must be a directory; {directory} is a file.")
        inputs = [path for source in context.sources for path in find_files(source)]
        for path in filter(None, [*inputs, context.labels]):
            if directory.samefile(path.expanduser().resolve().parent):
                raise ValueError(
                    f"--output {directory} contains the input {path}, which could be overwritten. "
                    "Give another directory."
                )
    directory.mkdir(parents=True, exist_ok=True)


def _reserve_stem(structure_id: str, used_stems: set[str]) -> str:
    """Return a file name without a suffix that is safe, and unique on any file system."""
    stem = re.sub(r"[^\w.+-]", "_", structure_id).lstrip(".")[:_MAX_STEM_LENGTH] or "_"
    if stem.casefold() in used_stems:
        stem += f"~{len(used_stems)}"
    used_stems.add(stem.casefold())
    return stem


def _write_structure(structure: Any, directory: Path, stem: str, file_format: str) -> str:
    """Write one file and return its name. Extended XYZ replaces a format that would lose data."""
    geometry = extract_geometry(structure)
    is_disordered = geometry.occupancies.min() < 1
    if not geometry.pbc.all() or geometry.charge or (is_disordered and file_format == "vasp"):
        file_format = "extxyz"
    name = f"{stem}.{file_format}"
    with write_atomically(directory / name) as temporary_path:
        if is_disordered and file_format == "cif":  # ASE's formula would ignore the occupancies
            from pymatgen.core import Structure

            species = _list_species(geometry)
            crystal = Structure(
                geometry.cell, species, geometry.positions, coords_are_cartesian=True
            )
            crystal.to(temporary_path, "cif")
        else:
            ase.io.write(temporary_path, _build_atoms(geometry), file_format)
    return name


def _build_atoms(geometry: Geometry) -> Atoms:
    atoms = Atoms(geometry.numbers, geometry.positions, cell=geometry.cell, pbc=geometry.pbc)
    if geometry.occupancies.min() < 1:
        atoms.info["occupancy"] = {str(i): site for i, site in enumerate(_list_species(geometry))}
    if geometry.charge:
        atoms.info["charge"] = geometry.charge
    return atoms


def _list_species(geometry: Geometry) -> list[dict[str, float]]:
    entries = zip(geometry.numbers.tolist(), geometry.occupancies.tolist(), strict=True)
    return [{chemical_symbols[number]: occupancy} for number, occupancy in entries]
