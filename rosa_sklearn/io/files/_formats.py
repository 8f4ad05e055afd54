"""The table of file formats, format detection, and reading one file."""

import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice

from rosa_sklearn.io.files import _calculation_files as calculation
from rosa_sklearn.io.files import _espresso as espresso
from rosa_sklearn.io.files import _lammps as lammps
from rosa_sklearn.io.files import _serialized as serialized
from rosa_sklearn.io.files import _structure_files as structure
from rosa_sklearn.io.files import _tables as tables
from rosa_sklearn.io.files import _vasp as vasp
from rosa_sklearn.io.files._errors import FileError, catch_read_error, translate_error
from rosa_sklearn.io.files._molfile import read_molfile
from rosa_sklearn.io.files._shelx import read_shelx
from rosa_sklearn.io.files._source import Frames, Source
from rosa_sklearn.io.files._xyz import read_xyz

_FRAMES_PER_BATCH = 32
_POSCAR_START = r"\A.*\n.*$(\s+[-+.\de]+){3}\s"


@dataclass(frozen=True)
class Format:
    """A file has this format if its name matches, and its text contains the `marker`."""

    title: str
    read: Callable[[Source], Frames]
    suffixes: tuple[str, ...] = ()
    name_pattern: str = ""  # a regular expression for the lower-case name
    marker: str = ""  # a regular expression for a line, if unrelated files have such names too
    # For table formats, which mostly hold other data: whether a search should take the file.
    has_structures: Callable[[Source], bool] | None = None

    def matches_name(self, name: str) -> bool:
        if self.matches_suffix(name):
            return True
        return bool(self.name_pattern and re.search(self.name_pattern, name.lower()))

    def matches_suffix(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)

    def matches_text(self, source: Source) -> bool:
        return not self.marker or bool(re.search(rf"(?mi)^[ \t]*(?:{self.marker})", source.head))


def _read_cif(source: Source) -> Frames:
    from rosa_sklearn.io.files.cif._blocks import read_cif_text

    return read_cif_text(source.text, source)


def _make_table_format(title: str, iter_records: tables.RecordReader, *suffixes: str) -> Format:
    read = partial(tables.read_table, iter_records)
    return Format(
        title, read, suffixes, has_structures=partial(tables.has_structures, iter_records)
    )


# Among the files of one run, a search prefers the format that is listed first.
FORMATS = (
    Format("CIF", _read_cif, (".cif", ".mcif")),
    Format("XYZ", read_xyz, (".xyz", ".extxyz")),
    Format("JSON", serialized.read_json, (".json", ".mson")),
    Format("ASE database", serialized.read_database, (".db",)),
    Format("ASE trajectory", serialized.read_trajectory, (".traj",)),
    _make_table_format("CSV", tables.iter_csv_records, ".csv", ".tsv"),
    _make_table_format("Parquet", tables.iter_parquet_records, ".parquet"),
    _make_table_format("JSON Lines", tables.iter_json_lines_records, ".jsonl", ".ndjson"),
    Format("XSF", structure.read_xsf, (".xsf", ".axsf"), marker="PRIMCOORD|ATOMS"),
    Format("PDB", structure.read_pdb, (".pdb",), marker="ATOM  |HETATM"),
    Format("SHELX", read_shelx, (".res",), marker="SFAC"),
    Format("SHELX", read_shelx, (".ins",), marker="SFAC"),
    Format("CSSR", structure.read_cssr, (".cssr",), marker=".*SPGR"),
    Format("DFTB+ GEN", structure.read_gen, (".gen",), marker=r"\d+ +[CSFH] *$"),
    Format("MDL molfile", read_molfile, (".mol", ".sdf"), marker="M  END"),
    Format("POSCAR", vasp.read_poscar, (".vasp", ".poscar"), r"(poscar|contcar)(?!.*\.[a-z]+$)"),
    # POSCAR.old, but not make_poscar.py
    Format("POSCAR", vasp.read_poscar, name_pattern="poscar|contcar", marker=_POSCAR_START),
    Format("vasprun.xml", vasp.read_vasprun, (".xml",), marker="<modeling>"),
    Format("OUTCAR", vasp.read_outcar, name_pattern="outcar", marker="POTCAR:"),
    Format("XDATCAR", vasp.read_xdatcar, name_pattern="xdatcar", marker=_POSCAR_START),
    Format("pw.x output", espresso.read_pw_output, (".pwo", ".out"), marker="Program PWSCF"),
    Format("pw.x input", espresso.read_pw_input, (".pwi", ".in"), marker="ATOMIC_POSITIONS"),
    Format(
        "FHI-aims geometry",
        calculation.read_aims_geometry,
        (".in", ".in.next_step"),
        marker=r"atom(_frac)?\s+[-+.\d]",
    ),
    Format("CASTEP output", calculation.read_castep_output, (".castep",), marker=".*CASTEP"),
    Format("CASTEP cell", calculation.read_castep_cell, (".cell",), marker=r"%block\s+positions_"),
    Format(
        "Gaussian input",
        calculation.read_gaussian_input,
        (".gjf", ".com"),
        marker=r"[-+]?\d+[ ,]+\d",
    ),
    Format("LAMMPS dump", lammps.read_dump, (".dump", ".lammpstrj"), r"^dump\.", "ITEM: ATOMS"),
    Format("LAMMPS data", lammps.read_data, (".data", ".lmp"), r"^data\.", r"\d+\s+atom types"),
    Format("pymatgen YAML", serialized.read_yaml, (".yaml", ".yml"), marker="(- )?sites:"),
)
ARCHIVE_SUFFIXES = ".zip", ".tar"
KNOWN_NAMES = "POSCAR, CONTCAR, XDATCAR, OUTCAR, data.*, dump.* and those that end in " + " ".join(
    sorted({*ARCHIVE_SUFFIXES, *(suffix for entry in FORMATS for suffix in entry.suffixes)})
)
# File names that a program fixes, so that only the directory identifies the run.
FIXED_NAMES = {"poscar", "contcar", "xdatcar", "outcar", "vasprun.xml"}
FIXED_NAMES |= {"geometry.in", "geometry.in.next_step"}


def find_formats_by_name(name: str) -> Iterator[Format]:
    return (candidate for candidate in FORMATS if candidate.matches_name(name))


def detect_format(source: Source) -> Format | None:
    candidates = find_formats_by_name(source.name)
    return next((candidate for candidate in candidates if candidate.matches_text(source)), None)


def get_file_id(source: Source) -> str:
    """Return the file name without its suffixes or, for a fixed name, the directory's name."""
    name = source.name
    if name.lower() in FIXED_NAMES:
        return source.path.absolute().parent.name
    if any(candidate.matches_suffix(name) for candidate in FORMATS):
        return name.rpartition(".")[0]
    return name


def read_frames(source: Source) -> Frames:
    """Yield at least one item: each frame of the file, or the FileError that replaces it.

    An error that makes the rest of the file unreadable is the last item.
    """
    file_format = catch_read_error("structure", detect_format, source)
    if not isinstance(file_format, Format):
        yield file_format or _make_unknown_format_error(source)
        return
    frames = _iter_frames(file_format, source)
    if file_format.has_structures:  # a table warns about its label columns
        yield from frames
        return
    while True:
        # The libraries' warnings name no file, and concern data that is not used here. The filter
        # is global, so it must not stay active across a yield.
        with warnings.catch_warnings(action="ignore"):
            batch = list(islice(frames, _FRAMES_PER_BATCH))
        yield from batch
        if len(batch) < _FRAMES_PER_BATCH:
            return


def _iter_frames(file_format: Format, source: Source) -> Frames:
    is_empty = True
    try:
        for frame in file_format.read(source):
            is_empty = False
            yield frame
    except Exception as error:
        yield translate_error(error, file_format.title)
    else:
        if is_empty:
            yield FileError("the file contains no structure. Check that it is complete")


def _make_unknown_format_error(source: Source) -> FileError:
    if source.name.lower().endswith(ARCHIVE_SUFFIXES):
        return FileError("the file is an archive. Extract it, or pass it to read_structures")
    if titles := dict.fromkeys(entry.title for entry in find_formats_by_name(source.name)):
        cause = f"the content is not the {' or '.join(titles)} file that the name indicates"
    else:
        cause = f"the file name does not identify a format. Known names are {KNOWN_NAMES}"
    return FileError(f"{cause}. Convert other formats to extended XYZ, as `ase convert` does")
