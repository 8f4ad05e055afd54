"""The inputs and the output of a command, and the reporting of the rows that it skips."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rosa_sklearn.cli._messages import print_diagnostic
from rosa_sklearn.featurizers import Failure, site_table
from rosa_sklearn.io import (
    find_files,
    format_truncated_list,
    iter_structure_tables,
    write_atomically,
)

CHUNK_SIZE = 2000  # structures in memory at once


@dataclass
class CommandContext:
    """The options that the commands share, and the number of skipped files and rows."""

    sources: list[Path]
    labels: Path | None
    id_column: str | None
    allow_missing_atoms: bool
    output: Path | None
    run_options: dict[str, Any]  # n_jobs, memory and verbose, for the featurizers
    skipped_count: int = 0
    site_column: str | None = None  # set when the rows become sites
    _reported_aliases: set[tuple[str, str]] = field(default_factory=set)

    def check_output(self, *other_inputs: Path, suffixes: tuple[str, ...] = ()) -> None:
        """Raise before any computation if the output cannot be written."""
        if self.output is None:
            return
        output = self.output.expanduser()
        if output.exists():
            inputs = [path for source in self.sources for path in find_files(source)]
            for path in filter(None, [*inputs, self.labels, *other_inputs]):
                if output.samefile(path.expanduser()):
                    raise ValueError(f"The output would overwrite the input {path}.")
        if suffixes and output.suffix.lower() not in suffixes:
            raise ValueError(f"--output must end in {' or '.join(suffixes)}; got {self.output}.")
        with write_atomically(output):
            pass

    def read_table(self, label_names: Sequence[str]) -> pd.DataFrame:
        """Return all the chunks of `iter_tables` as one table."""
        return pd.concat(self.iter_tables(label_names))

    def iter_tables(self, label_names: Sequence[str] = ()) -> Iterator[pd.DataFrame]:
        """Read the sources in chunks, matching `label_names` regardless of case and spaces."""
        tables = iter_structure_tables(
            self.sources,
            chunk_size=CHUNK_SIZE,
            labels=self.labels,
            id_column=self.id_column,
            on_error="skip",
            allow_missing_atoms=self.allow_missing_atoms,
            verbose=self.run_options["verbose"],
        )
        for table in tables:
            for name, cause in table.attrs["unreadable"].items():
                self._report_skipped(name, cause)
            table.attrs = {}
            if len(table):
                yield self._rename_labels(table, label_names)

    def expand_sites(
        self, table: pd.DataFrame, site_column: str, label_names: Sequence[str] = ()
    ) -> pd.DataFrame:
        """Return one row per atom that has any of the labels, unless the rows name their sites."""
        self.site_column = site_column
        if site_column in table:
            return table
        per_atom_labels = [name for name in label_names if name not in table]
        if label_names and not per_atom_labels:
            raise ValueError(
                f"{label_names[0]} has one value for each structure. With --sites it must be a "
                f"per-atom column of the files, or a label {site_column!r} must give each "
                "structure's site index."
            )
        sites = site_table(table.set_axis(table["id"]), per_atom_labels)
        return sites.rename(columns={"site": site_column})[[*table, site_column, *per_atom_labels]]

    def convert_to_numeric(
        self, table: pd.DataFrame, name: str, *, allow_missing: bool = False
    ) -> pd.DataFrame:
        """Convert the column to floats, and skip the rows in which it is not a finite number."""
        numbers = _parse_numbers(table[name])
        is_invalid = numbers.isna()
        if allow_missing:
            is_invalid &= table[name].notna()
        causes = {
            row: f"{name} is missing" if pd.isna(value) else f"{name} is {value!r}, not a number"
            for row, value in table[name][is_invalid].items()
        }
        return self.skip_rows(table.assign(**{name: numbers}), causes)

    def skip_failures(self, table: pd.DataFrame, failures: Mapping[int, Failure]) -> pd.DataFrame:
        """Report and drop the rows at the positions in `failures`."""
        causes = {table.index[row]: failure.cause for row, failure in failures.items()}
        return self.skip_rows(table, causes)

    def skip_rows(self, table: pd.DataFrame, causes: Mapping[Any, str]) -> pd.DataFrame:
        """Report and drop the rows whose index labels are in `causes`."""
        for row, cause in causes.items():
            self._report_skipped(self.format_row_name(table, row), cause)
        return table.drop(index=list(causes))

    def format_row_name(self, table: pd.DataFrame, row: Any) -> str:
        """Return text such as ``NiO (oxides/NiO.cif), site 1`` for an index label."""
        name = f"{table['id'][row]} ({table['file'][row]})"
        if self.site_column is None:
            return name
        return f"{name}, site {table[self.site_column][row]}"

    def _rename_labels(self, table: pd.DataFrame, label_names: Sequence[str]) -> pd.DataFrame:
        for name in label_names:
            matches = [
                label
                for label in _get_label_names(table)
                if _normalize_name(label) == _normalize_name(name)
            ]
            if name not in table and len(matches) == 1 and matches[0] not in label_names:
                if (matches[0], name) not in self._reported_aliases:
                    self._reported_aliases.add((matches[0], name))
                    print_diagnostic(f"Using the label {matches[0]!r} as {name}.")
                table = table.rename(columns={matches[0]: name})
        return table

    def _report_skipped(self, name: str, cause: str) -> None:
        print_diagnostic(f"Skipped {name}: {cause}.")
        self.skipped_count += 1


def check_row_count(row_count: int) -> None:
    if not row_count:
        raise ValueError("No structure is left: all were skipped.")


def get_label_column(table: pd.DataFrame, name: str) -> pd.Series:
    """Return a column that the user has named."""
    if name == "structure" or name not in table:
        raise ValueError(
            f"There is no label {name!r} in the files or --labels. "
            f"Found: {format_label_names(table)}."
        )
    return table[name]


def check_numeric_label(table: pd.DataFrame, name: str) -> None:
    """Raise unless the label exists and at least one of its values is a number."""
    column = get_label_column(table, name)
    if _parse_numbers(column).isna().all():
        raise ValueError(
            f"The label {name!r} holds no numbers; its first value is {column.iloc[0]!r}."
        )


def format_label_names(table: pd.DataFrame) -> str:
    return format_truncated_list(list(map(repr, _get_label_names(table)))) or "none"


def _get_label_names(table: pd.DataFrame) -> list:
    return [name for name in table if name not in ("structure", "id", "file")]


def _normalize_name(name: Any) -> str:
    return str(name).casefold().replace(" ", "_")


def _parse_numbers(column: pd.Series) -> pd.Series:
    """Return floats, with NaN for every value that is not a finite number."""
    numbers = pd.to_numeric(column, errors="coerce").astype(float)
    return numbers.where(np.isfinite(numbers))
