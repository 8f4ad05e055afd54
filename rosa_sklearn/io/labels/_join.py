"""Joining a label table to the structures that it names."""

import unicodedata
import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from rosa_sklearn.io.files._formats import FIXED_NAMES
from rosa_sklearn.io.files._source import strip_compression_suffix
from rosa_sklearn.io.labels._cells import is_id_column_name
from rosa_sklearn.io.labels._table_file import read_label_file

_MAX_LISTED_NAMES = 10
_MIN_DISTINCT_FRACTION = 0.75  # of an id column's matching cells; a count or class repeats more


def format_truncated_list(names: list[str], separator: str = ", ") -> str:
    """Join the first ten names, and count the rest."""
    listed = separator.join(names[:_MAX_LISTED_NAMES])
    if len(names) > _MAX_LISTED_NAMES:
        return f"{listed} and {len(names) - _MAX_LISTED_NAMES} more"
    return listed


def join_labels(
    table: pd.DataFrame, source: Path | pd.DataFrame, id_column: str | None
) -> pd.DataFrame:
    """Add the label table's columns to `table`, and warn about rows without a match."""
    aliases = _list_aliases(table)
    known_ids = {name for names in aliases for name in names}
    if isinstance(source, pd.DataFrame):
        is_row_number = source.index.name is None and source.index.dtype.kind != "O"
        labels, title = source.reset_index(drop=is_row_number), "the label table"
    else:
        labels = read_label_file(source, lambda cell: _normalize_id(cell) in known_ids)
        title = f"the label table {source}"
        id_column = id_column or labels.attrs.pop("id_column")
    labels = labels.drop_duplicates()
    if id_column is None:
        id_column = _infer_id_column(labels, aliases, known_ids, title)
    elif id_column not in labels:
        raise ValueError(
            f"There is no column {id_column!r} in {title}. Choose id_column from {list(labels)}."
        )

    labels = labels.set_index(pd.Index(labels[id_column].map(_normalize_id), name=None))
    labels = labels.drop(columns=id_column)
    if conflicts := [name for name in labels.index[labels.index.duplicated()] if name in known_ids]:
        raise ValueError(
            f"There are conflicting rows for {format_truncated_list(conflicts)} in {title}. "
            "Keep one of each."
        )
    matches = _match_aliases(aliases, set(labels.index))
    if not any(matches):
        raise ValueError(
            f"No row of {title} matches a structure. Its column {id_column!r} holds "
            f"{format_truncated_list(list(labels.index))}; the ids are "
            f"{format_truncated_list(list(table['id']))}. Name the structures by these ids or by "
            "their files, or set id_column."
        )
    _reject_shared_rows(matches, table["file"].tolist(), title)

    joined = labels[labels.index.isin(known_ids)].reindex(matches).set_index(table.index)
    joined = joined.rename(columns={key: f"{key}_label" for key in ("structure", "id", "file")})
    table = pd.concat([table.drop(columns=joined.columns, errors="ignore"), joined], axis=1)
    unlabelled = [name for name, match in zip(table["id"], matches, strict=True) if not match]
    unused = [name or "(no id)" for name in labels.index[~labels.index.isin(matches)]]
    table.attrs.update(unlabelled=unlabelled, unused_labels=unused)
    reports = {"Structures with no label row": unlabelled, "Unused label rows": unused}
    for subject, names in reports.items():
        if names:
            message = f"{subject} ({len(names)}): {format_truncated_list(names)}."
            warnings.warn(f"{message} Check the names in {title}.", stacklevel=3)
    return table


def _normalize_id(cell: object) -> str:
    if pd.isna(cell):
        return ""
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    return _normalize_unicode(str(cell).strip().replace("\\", "/").removeprefix("./"))


def _normalize_unicode(name: str) -> str:
    return unicodedata.normalize("NFC", name)  # macOS stores an accent as a combining character


def _list_aliases(table: pd.DataFrame) -> list[list[str]]:
    """Return the names that identify each structure in a label table, most specific first."""
    stored_ids = [
        column.map(_normalize_id).tolist()
        for name, column in table.iloc[:, 3:].items()
        if column.is_unique and (column.dtype.kind == "O" or str(name).lower().endswith("id"))
    ]

    @cache
    def list_path_suffixes(file: str) -> list[str]:
        parts = _normalize_unicode(Path(file).absolute().as_posix()).split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    aliases = []
    for name, file, *others in zip(table["id"], table["file"], *stored_ids, strict=True):
        *paths, file_name = list_path_suffixes(file)
        aliases.append(list(filter(None, [*paths, _normalize_unicode(name), *others, file_name])))
    return aliases


def _match_aliases(aliases: list[list[str]], row_ids: set[str]) -> list[str | None]:
    """Return each structure's most specific alias among `row_ids`, or None."""
    return [next((name for name in names if name in row_ids), None) for names in aliases]


def _reject_shared_rows(matches: list[str | None], files: list[str], title: str) -> None:
    """Raise if one row matches two files, unless they belong to one run, as POSCAR and CONTCAR."""
    first_files: dict[str, str] = {}
    for match, file in zip(matches, files, strict=True):
        if match is None or (first_file := first_files.setdefault(match, file)) == file:
            continue
        paths = Path(first_file), Path(file)
        has_fixed_names = all(strip_compression_suffix(p).lower() in FIXED_NAMES for p in paths)
        if not has_fixed_names or paths[0].parent != paths[1].parent:
            raise ValueError(
                f"The row {match!r} of {title} matches both {first_file} and {file}. Name each "
                "structure by enough of its path to identify it, or read only one of the files."
            )


def _infer_id_column(
    labels: pd.DataFrame, aliases: list[list[str]], known_ids: set[str], title: str
) -> str:
    """Return the column that names the structures, or raise if two plausible ones disagree."""
    ids = {name: [_normalize_id(cell) for cell in column] for name, column in labels.items()}
    hits = {name: [cell for cell in ids[name] if cell in known_ids] for name in ids}
    counts = {name: len(set(hits[name])) for name in ids}
    best = max(counts, key=counts.__getitem__)
    named = [name for name in ids if is_id_column_name(name)]
    if not counts[best]:
        return named[0] if named else best

    # Text matches on purpose. A row number or an integer label may match by chance.
    def has_text_hits(name: str) -> bool:
        return not all(map(str.isdecimal, hits[name]))

    plausible = [name for name in ids if 2 * counts[name] > counts[best]]
    candidates = [name for name in plausible if has_text_hits(name) or name in named]
    candidates = candidates or [name for name in named if counts[name]]
    if not candidates:
        candidates = [
            name for name in plausible if counts[name] >= _MIN_DISTINCT_FRACTION * len(hits[name])
        ] or [best]
        if named and all(_is_row_counter(labels[name]) for name in candidates):
            raise ValueError(
                f"In {title}, the column {named[0]!r} matches no structure, and "
                f"{candidates[0]!r} only counts the rows. Correct the ids, or set id_column."
            )
    chosen, *others = sorted(candidates, key=lambda name: (-counts[name], name not in named))
    for other in others:
        rows, other_rows = (_find_row_indices(aliases, ids[name]) for name in (chosen, other))
        if ((rows != other_rows) & (rows >= 0) & (other_rows >= 0)).any():
            raise ValueError(
                f"The columns {chosen!r} and {other!r} of {title} both match the structures' ids, "
                "but give them different rows. Set id_column to the correct one."
            )
    return chosen


def _is_row_counter(column: pd.Series) -> bool:
    counter = np.arange(len(column))
    return column.tolist() in (counter.tolist(), (counter + 1).tolist())


def _find_row_indices(aliases: list[list[str]], row_ids: list[str]) -> np.ndarray:
    """Return the index of each structure's row, or -1."""
    indices: dict[str | None, int] = {name: index for index, name in enumerate(row_ids)}
    return np.array([indices.get(match, -1) for match in _match_aliases(aliases, set(row_ids))])
