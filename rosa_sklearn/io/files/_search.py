"""Selecting the structure files of a directory, a glob pattern or an archive."""

import glob
import re
from collections.abc import Iterable, Iterator
from os import PathLike
from pathlib import Path

from rosa_sklearn.io.files._archives import is_archive, iter_members
from rosa_sklearn.io.files._errors import FileError, NoTextError, catch_read_error
from rosa_sklearn.io.files._formats import (
    ARCHIVE_SUFFIXES,
    FIXED_NAMES,
    FORMATS,
    KNOWN_NAMES,
    Format,
    detect_format,
    find_formats_by_name,
)
from rosa_sklearn.io.files._source import Source, strip_compression_suffix

_VASP_NAME = re.compile(r"(?i)poscar|contcar|xdatcar|outcar|vasprun")
# CGCNN and ALIGNN keep these settings beside their structures and id_prop.csv.
_NETWORK_SETTINGS = re.compile(r"(atom_init|config.*)\.json")


def find_files(name: str | PathLike[str]) -> list[Path]:
    """Return the structure files and archives that a path, directory or glob pattern denotes."""
    path = Path(name).expanduser()
    if path.is_file():
        return [path]
    pattern = str(Path(glob.escape(str(path)), "**") if path.is_dir() else path)
    if not glob.has_magic(pattern):
        raise FileNotFoundError(f"There is no file or directory {path}.")
    # Unlike pathlib's, this glob omits hidden files, such as notebook checkpoints.
    names = sorted(glob.glob(pattern, recursive=True))  # noqa: PTH207
    matches = [match for match in map(Path, names) if not match.is_dir()]
    if not _specifies_format(Path(pattern)):
        matches = list(map(Path, _select_structure_files(map(Source, matches))))
    if not matches:
        raise FileNotFoundError(f"No structure file was found in {path}. Names are {KNOWN_NAMES}.")
    return matches


def iter_archive_sources(archive: Source) -> Iterator[Source]:
    """Yield the members that a search of the extracted archive would select."""
    selected = set(_select_structure_files(iter_members(archive, _has_known_name)))
    if not selected:
        raise FileError(f"the archive contains no structure file. Known names are {KNOWN_NAMES}")
    yield from iter_members(archive, lambda path: str(path) in selected)


def _specifies_format(pattern: Path) -> bool:
    name = strip_compression_suffix(pattern).lower()
    if name in FIXED_NAMES or name.endswith(ARCHIVE_SUFFIXES):
        return True
    return any(file_format.matches_suffix(name) for file_format in FORMATS)


def _has_known_name(path: Path) -> bool:
    name = strip_compression_suffix(path)
    return any(find_formats_by_name(name)) or name.lower().endswith(ARCHIVE_SUFFIXES)


def _select_structure_files(sources: Iterable[Source]) -> list[str]:
    """Return every file that contains structures, except the redundant files of one run.

    Paths are kept as strings, since a Path takes several times the memory.
    """
    # Each path with its run and rank, or None if it is never redundant.
    candidates: list[tuple[str, tuple[str, int] | None]] = []
    best_ranks: dict[str, int] = {}
    label_directories, settings_paths = set(), []
    for source in sources:
        if source.path.name == "id_prop.csv":
            label_directories.add(source.path.parent)
        elif _NETWORK_SETTINGS.fullmatch(source.path.name):
            settings_paths.append(source.path)
        if is_archive(source):
            if _may_contain_structures(source):
                candidates.append((str(source.path), None))
        elif file_format := _detect_structure_format(source):
            run, rank = _identify_run(source, file_format), FORMATS.index(file_format)
            if not file_format.has_structures:
                best_ranks[run] = min(rank, best_ranks.get(run, rank))
            candidates.append((str(source.path), (run, rank) if file_format.marker else None))
    excluded = {str(path) for path in settings_paths if path.parent in label_directories}
    return [
        path
        for path, ranking in candidates
        if path not in excluded and (ranking is None or best_ranks[ranking[0]] == ranking[1])
    ]


def _detect_structure_format(source: Source) -> Format | None:
    def detect_if_structures() -> Format | None:
        file_format = detect_format(source)
        if file_format and file_format.has_structures and not file_format.has_structures(source):
            return None
        return file_format

    result = catch_read_error("structure", detect_if_structures)
    if isinstance(result, NoTextError):
        return None
    if isinstance(result, FileError):  # such as a truncated file, which the read will report
        return next(find_formats_by_name(source.name))
    return result


def _may_contain_structures(archive: Source) -> bool:
    """Return True also for a nested or corrupt archive, which the read will report."""
    if archive.content is not None:
        return True
    members = iter_members(archive, _has_known_name)
    flags = (is_archive(member) or _detect_structure_format(member) for member in members)
    return bool(catch_read_error("archive", any, flags))


def _identify_run(source: Source, file_format: Format) -> str:
    """Return a key that a.cell shares with a.castep, and CONTCAR_2 with OUTCAR_2."""
    stem = source.name
    if file_format.matches_suffix(stem):
        stem = stem.rpartition(".")[0]
    return f"{source.path.parent}/{_VASP_NAME.sub('*', stem)}"
