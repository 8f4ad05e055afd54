"""One pass over (structure, site index) rows. Each structure is read and computed once."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from os import PathLike
from typing import Any

import numpy as np

from rosa_sklearn.execution import SKIP_ADVICE, Batch, Failure, Job, Records, compute_structure_key
from rosa_sklearn.featurizers.sites._indices import get_site_entries, list_site_entries, split_pairs
from rosa_sklearn.io import format_row_label, list_rows, snapshot_structure
from rosa_sklearn.structures import Geometry, map_to_validated_atoms


class _DistinctStructureBatch(Batch):
    """The distinct structures. Messages name the first row that has each."""

    def __init__(
        self, jobs: Sequence[Job], structure_column: Any, items: list, first_rows: list[int]
    ) -> None:
        self._structure_column, self._first_rows = structure_column, first_rows
        super().__init__(jobs, np.fromiter((items[row] for row in first_rows), object))

    def _format_row_label(self, row: int) -> str:
        return format_row_label(self._structure_column, self._first_rows[row], self._items[row])


class SiteBatch:
    """Like a `Batch`, with one row per (structure, site index) pair.

    A ragged job's record has one row per atom, all 0 for an atom that was not computed. Any other
    job's row is repeated for each site.

    Attributes
    ----------
    geometries : list
        The rows of equal structures share one object.
    site_numbers : ndarray
        The atomic number of each row's site; on a mixed site, that of the majority species.
    """

    def __init__(self, jobs: Sequence[Job], X: Any) -> None:
        self._structure_column, self._site_indices = split_pairs(X)
        self.jobs, self._items = jobs, list_rows(self._structure_column)
        row_count = len(self._items)
        self.records: list[Any] = [np.full((row_count, job.width), np.nan) for job in jobs]
        self.failures: list[dict[int, Failure]] = [{} for _ in jobs]
        self.geometries: list[Geometry | None] = [None] * row_count
        self.site_numbers = np.zeros(row_count, int)

        # Invalid site indices are reported before any computation starts.
        atoms_by_row: dict[int, list[int]] = {}
        rows_by_structure: dict[Hashable, list[int]] = defaultdict(list)
        for rows in _group_rows_by_identity(self._items):
            atoms_by_row |= self._find_site_atoms(rows)
            rows_by_structure[_compute_content_key(self._items[rows[0]])] += rows
        first_rows = [rows[0] for rows in rows_by_structure.values()]
        self._structures = _DistinctStructureBatch(
            jobs, self._structure_column, self._items, first_rows
        )
        for structure_index, rows in enumerate(rows_by_structure.values()):
            for row in rows:
                self.geometries[row] = self._structures.geometries[structure_index]
            valid_rows = {row: atoms_by_row[row] for row in rows if row in atoms_by_row}
            for job_index in range(len(jobs)):
                self._fill_rows(job_index, structure_index, valid_rows)

    def collect_records(self) -> Records:
        """Return the outcomes of the whole structures, which an invalid index does not affect."""
        return self._structures.collect_records()

    def _find_site_atoms(self, rows: list[int]) -> dict[int, list[int]]:
        """Return the atoms on the site of each of one structure's rows; fail invalid indices."""
        try:
            sites = list_site_entries(self._items[rows[0]])
        except ValueError, TypeError, OSError:  # the batch of structures will report it
            return {row: [] for row in rows}
        atoms_by_row = {}
        for row in rows:
            try:
                atoms_by_row[row] = get_site_entries(sites, self._site_indices[row])
            except ValueError as error:
                for job_index in range(len(self.jobs)):
                    self._fail_row(job_index, row, str(error))
        return atoms_by_row

    def _fill_rows(
        self, job_index: int, structure_index: int, atoms_by_row: dict[int, list[int]]
    ) -> None:
        if failure := self._structures.failures[job_index].get(structure_index):
            for row in atoms_by_row:
                self._fail_row(job_index, row, failure.cause)
            return
        record = self._structures.records[job_index][structure_index]
        if not self.jobs[job_index].ragged:
            self.records[job_index][list(atoms_by_row)] = record
            return
        geometry = self._structures.geometries[structure_index]
        assert geometry is not None
        record = record[map_to_validated_atoms(geometry, len(record))]
        weights = geometry.occupancies * record.any(axis=1)
        for row, atoms in atoms_by_row.items():
            if total_weight := weights[atoms].sum():
                self.records[job_index][row] = weights[atoms] / total_weight @ record[atoms]
                self.site_numbers[row] = geometry.numbers[atoms][weights[atoms].argmax()]
            else:
                cause = (
                    f"the occupancy of site {self._site_indices[row]} is too low for it to appear "
                    "in the ordered cells that are computed"
                )
                self._fail_row(job_index, row, cause)

    def _fail_row(self, job_index: int, row: int, cause: str) -> None:
        message = f"{format_row_label(self._structure_column, row, self._items[row])}: {cause}."
        if not self.jobs[job_index].skip_errors:
            raise ValueError(f"{message} {SKIP_ADVICE}") from None
        self.failures[job_index][row] = Failure(cause, message)


def _group_rows_by_identity(items: list) -> Iterable[list[int]]:
    """Group the rows that hold the same object or the same path."""
    groups: dict[str | PathLike | int, list[int]] = defaultdict(list)
    for row, item in enumerate(items):
        groups[item if isinstance(item, str | PathLike) else id(item)].append(row)
    return groups.values()


def _compute_content_key(item: Any) -> Hashable:
    """Return a key shared by copies, which would otherwise each store all the atoms' rows."""
    geometry = snapshot_structure(item)
    return compute_structure_key(geometry) if isinstance(geometry, Geometry) else id(item)
