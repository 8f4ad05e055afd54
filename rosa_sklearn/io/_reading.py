"""Structure files and their labels as one table, or as a stream of tables."""

import pickle
import warnings
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from rosa_sklearn.io.files._archives import is_archive
from rosa_sklearn.io.files._errors import FileError, catch_read_error
from rosa_sklearn.io.files._formats import get_file_id, read_frames
from rosa_sklearn.io.files._search import find_files, iter_archive_sources
from rosa_sklearn.io.files._source import Source, escape_surrogates
from rosa_sklearn.io.labels._join import format_truncated_list, join_labels

type PathName = str | PathLike[str]


class _Row(NamedTuple):
    structure: Any
    fields: dict[str, Any]  # id, file and labels


class _Unreadable(NamedTuple):
    name: str
    error: FileError


def read_structures(
    source: PathName | Iterable[PathName],
    *,
    labels: PathName | pd.DataFrame | None = None,
    id_column: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    allow_missing_atoms: bool = False,
    verbose: int = 0,
) -> pd.DataFrame:
    """Read structure files into a table, with the labels from the files or from a spreadsheet.

    Parameters
    ----------
    source : path, or iterable of paths
        A file, a zip or tar archive, a directory (searched recursively) or a glob pattern such as
        ``"runs/*/CONTCAR"``. Formats are CIF, POSCAR, XYZ and extended XYZ; pymatgen, matminer and
        JARVIS JSON; CSV, Parquet and JSON Lines with a column of structures; ASE databases and
        trajectories; XSF, PDB, SHELX and SDF; and files of VASP, Quantum ESPRESSO and other
        programs. Each may be compressed as .gz, .bz2, .xz, .lzma or .zst.
    labels : path or DataFrame, default=None
        A CSV file or a workbook with one column of ids or file names. Its other columns join the
        result. A warning names the rows on either side that have no match.
    id_column : str, default=None
        That column's name. By default it is inferred, and an ambiguous table is an error.
    on_error : {"raise", "skip"}, default="raise"
        With ``"skip"``, unreadable files and records are omitted and named in one warning.
    allow_missing_atoms : bool, default=False
        Whether to read a CIF or molfile that declares atoms without giving their positions, most
        often hydrogens. The structure then lacks them, which changes its descriptors, and the
        column ``missing_atoms`` names them. By default such a file is unreadable.
    verbose : int, default=0
        Above 0, show a progress bar.

    Returns
    -------
    DataFrame
        The columns ``structure``, ``id`` and ``file``, then the labels. Its ``attrs`` list the
        ``"unreadable"`` files with the cause and, with `labels`, the ``"unlabelled"`` ids and the
        ``"unused_labels"``.

    Examples
    --------
    >>> from pathlib import Path
    >>> from tempfile import TemporaryDirectory
    >>> from ase.build import bulk
    >>> with TemporaryDirectory() as directory:
    ...     bulk("Si").write(Path(directory, "silicon.vasp"))
    ...     gaps = pd.DataFrame({"material": ["silicon"], "gap": [0.6]})
    ...     table = read_structures(directory, labels=gaps)
    >>> table[["id", "gap"]]
            id  gap
    0  silicon  0.6
    """
    labels = _validate_labels(labels, id_column)
    results = _iter_results(source, labels, on_error, allow_missing_atoms, verbose, None)
    [table] = _iter_chunks(results, None)
    unreadable = table.attrs.pop("unreadable")
    if unreadable:
        warnings.warn(
            f"Skipped {len(unreadable)} of {len(unreadable) + len(table)} files or records. "
            f"{_format_causes(unreadable)}.",
            stacklevel=2,
        )
    if labels is not None:
        table = join_labels(table, labels, id_column)
    table.attrs["unreadable"] = unreadable
    return table


def iter_structure_tables(
    source: PathName | Iterable[PathName],
    *,
    chunk_size: int = 2000,
    labels: PathName | pd.DataFrame | None = None,
    id_column: str | None = None,
    on_error: Literal["raise", "skip"] = "raise",
    allow_missing_atoms: bool = False,
    verbose: int = 0,
    max_bytes: int | None = None,
) -> Iterator[pd.DataFrame]:
    """Yield the rows of `read_structures` in tables of at most `chunk_size` rows.

    The index continues from table to table. Labels from the files may differ between tables.
    Each table's ``attrs["unreadable"]`` has the files and records skipped since the previous one,
    so the last table may have no rows. A file that decompresses to more than `max_bytes` raises
    SizeLimitError. The other parameters are those of `read_structures`.
    """
    if chunk_size < 1:
        raise ValueError(f"chunk_size must be at least 1. Got {chunk_size!r}.")
    labels = _validate_labels(labels, id_column)
    results = _iter_results(source, labels, on_error, allow_missing_atoms, verbose, max_bytes)
    chunks = _iter_chunks(results, chunk_size)
    return chunks if labels is None else _iter_labelled_chunks(chunks, labels, id_column)


def _validate_labels(labels: Any, id_column: str | None) -> Path | pd.DataFrame | None:
    if labels is None and id_column is not None:
        raise ValueError(f"id_column={id_column!r} names a column of labels, but labels is None.")
    if labels is None or isinstance(labels, pd.DataFrame):
        return labels
    if isinstance(labels, str | PathLike):
        path = Path(labels).expanduser()
        path.stat()  # report a mistyped name before reading the structures
        return path
    if not hasattr(labels, "to_pandas"):
        raise TypeError(f"labels must be a path or a DataFrame. Got {type(labels).__name__}.")
    return pd.DataFrame(labels.to_pandas())


def _iter_results(
    source: PathName | Iterable[PathName],
    labels: Path | pd.DataFrame | None,
    on_error: str,
    allow_missing_atoms: bool,
    verbose: int,
    max_bytes: int | None,
) -> Iterator[_Row | _Unreadable]:
    if on_error not in ("raise", "skip"):
        raise ValueError(f'on_error must be "raise" or "skip". Got {on_error!r}.')
    names = [source] if isinstance(source, str | PathLike) else list(source)
    paths = list(dict.fromkeys(path for name in names for path in find_files(name)))
    if not paths:
        raise ValueError("source is empty. Pass at least one file or directory.")
    if isinstance(labels, Path):  # a label table may repeat the structures in a column
        paths = [p for p in paths if p.name != labels.name or not p.samefile(labels)] or paths

    is_single_file = len(paths) == 1
    sources = (
        Source(path, allow_missing_atoms, max_bytes)
        for path in tqdm(paths, desc="Reading", unit="file", disable=is_single_file or not verbose)
    )
    results: Iterable[_Row | _Unreadable] = chain.from_iterable(map(_read_source, sources))
    if verbose and is_single_file:
        results = tqdm(results, desc="Reading", unit="structure")
    for result in results:
        if isinstance(result, _Unreadable) and on_error == "raise":
            message = f"Cannot read {result.name}: {result.error}."
            if not is_single_file or result.name != str(paths[0]):
                message += ' Set on_error="skip" to read the others.'
            raise ValueError(message) from result.error
        yield result


def _read_source(source: Source) -> Iterator[_Row | _Unreadable]:
    if not is_archive(source):
        yield from _read_file(source)
        return
    members = iter_archive_sources(source)
    while member := catch_read_error("archive", next, members, None):
        if isinstance(member, FileError):
            yield _Unreadable(str(source.path), member)
        else:
            yield from _read_file(member)


def _read_file(source: Source) -> Iterator[_Row | _Unreadable]:
    frames = read_frames(source)
    first_frames = list(islice(frames, 2))
    path, file_id = str(source.path), get_file_id(source)
    for index, frame in enumerate(chain(first_frames, frames)):
        suffix = f"@{index}" if len(first_frames) > 1 else ""
        if isinstance(frame, FileError):
            yield _Unreadable(path + suffix, frame)
            continue
        structure, labels = frame
        fields: dict[str, Any] = {"id": file_id + suffix, "file": path}
        for key, value in labels.items():
            if np.isscalar(value):
                name = f"{key}_label" if key in ("structure", "file") else key
                fields[name] = str(value) if key == "id" else value
        for key, value in fields.items():
            if isinstance(value, str) and not value.isascii():
                fields[key] = escape_surrogates(value)
        yield _Row(structure, fields)


def _iter_chunks(
    results: Iterable[_Row | _Unreadable], chunk_size: int | None
) -> Iterator[pd.DataFrame]:
    rows: list[_Row] = []
    unreadable: dict[str, str] = {}
    start = 0
    for result in results:
        if isinstance(result, _Unreadable):
            unreadable[result.name] = str(result.error)
            continue
        rows.append(result)
        if len(rows) == chunk_size:
            yield _build_table(rows, start, unreadable)
            rows, start, unreadable = [], start + len(rows), {}
    if not rows and not start:
        raise ValueError(f"Cannot read {_format_causes(unreadable)}.")
    if rows or unreadable:
        yield _build_table(rows, start, unreadable)


def _build_table(rows: list[_Row], start: int, unreadable: dict[str, str]) -> pd.DataFrame:
    index = pd.RangeIndex(start, start + len(rows))
    table = pd.DataFrame([row.fields for row in rows], index, None if rows else ["id", "file"])
    # `fromiter`, because NumPy would convert a structure into a sequence of sites.
    table.insert(0, "structure", np.fromiter((row.structure for row in rows), object, len(rows)))
    table.attrs["unreadable"] = unreadable
    return table


def _iter_labelled_chunks(
    chunks: Iterable[pd.DataFrame], labels: Path | pd.DataFrame, id_column: str | None
) -> Iterator[pd.DataFrame]:
    """Join `labels`. Its checks need every id, so the structures are spooled to disk first."""
    with TemporaryFile() as spool:
        parts = []
        for chunk in chunks:
            unreadable = chunk.attrs.pop("unreadable")
            pickle.dump((chunk["structure"], unreadable), spool)
            parts.append(chunk.assign(structure=None))
        table = join_labels(pd.concat([part for part in parts if len(part)]), labels, id_column)
        table.attrs = {}
        spool.seek(0)
        for _ in parts:
            structures, unreadable = pickle.load(spool)
            chunk = table.loc[structures.index].assign(structure=structures)
            chunk.attrs["unreadable"] = unreadable
            yield chunk


def _format_causes(unreadable: dict[str, str]) -> str:
    return format_truncated_list([f"{name}: {cause}" for name, cause in unreadable.items()], "; ")
