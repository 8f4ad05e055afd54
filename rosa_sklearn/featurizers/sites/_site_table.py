"""Expanding a table of structures with per-atom labels into a table of sites."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from ase import Atoms

from rosa_sklearn.featurizers.sites._indices import (
    copy_yielded_structure,
    list_site_entries,
    load_if_path,
)
from rosa_sklearn.io import format_row_label, list_rows

if TYPE_CHECKING:
    import pandas as pd


def site_table(
    structures: Any, labels: str | Sequence[str] | Mapping[str, Any] = ()
) -> pd.DataFrame:
    """Return a table with a row for each site of each structure.

    Parameters
    ----------
    structures : column of structures, or DataFrame
        Of a DataFrame with a "structure" column, the other columns are repeated for each site.
    labels : str, list of str or dict, optional
        The names of per-atom labels. Each is a column of the DataFrame with a list in each cell,
        an array of ASE's Atoms, or a site property of pymatgen's structures. A dict gives each
        name's values itself, a list for each structure. Sites that have none of the labels, only
        NaN or None, are left out. Without labels, every site is listed.

    Returns
    -------
    DataFrame
        The columns ``structure`` and ``site``, the labels, the table's other columns, and
        ``structure_id``, which is the structure's position or its label in the index.

    Examples
    --------
    >>> from ase.build import molecule
    >>> water = molecule("H2O")
    >>> water.set_array("shift", np.array([np.nan, 4.7, 4.7]))
    >>> site_table([water], "shift")[["site", "shift"]]
       site  shift
    0     1    4.7
    1     2    4.7
    """
    table = _convert_to_table(structures)
    names = [labels] if isinstance(labels, str) else list(labels)
    if "site" in table or {"site", "structure"} & set(names):
        raise ValueError(
            "The names 'structure' and 'site' are reserved for the result's columns; got the "
            f"labels {names} and the columns {list(table)}. Rename the one that conflicts."
        )
    explicit_labels = {name: table.pop(name) for name in names if name in table}
    if isinstance(labels, Mapping):
        explicit_labels |= labels
    explicit_labels = {name: list(lists) for name, lists in explicit_labels.items()}
    for name, lists in explicit_labels.items():
        if len(lists) != len(table):
            raise ValueError(
                f"There are {len(table)} structures, but {len(lists)} lists of {name}."
            )

    site_counts = []
    label_columns: dict[str, list] = {name: [] for name in names}
    for row, structure in enumerate(table["structure"]):
        try:
            site_counts.append(len(list_site_entries(structure)))
            for name, column in label_columns.items():
                if name in explicit_labels:
                    values = explicit_labels[name][row]
                else:
                    values = _get_per_atom_label(structure, name)
                column += _validate_site_values(values, name, site_counts[-1])
        except (ValueError, TypeError) as error:
            row_label = format_row_label(table, row, structure)
            raise ValueError(f"{row_label}: {str(error).rstrip('.')}.") from None

    sites = table.iloc[np.repeat(np.arange(len(table)), site_counts)]
    site_indices = np.concatenate([np.arange(count) for count in site_counts])
    sites = sites.assign(site=site_indices, **label_columns)
    if "structure_id" not in sites:
        sites["structure_id"] = sites.index.to_flat_index()
    sites = sites[list(dict.fromkeys(["structure", "site", *names, *sites]))]
    for name in names:
        if sites[name].isna().all():
            raise ValueError(f"No atom has a value of {name!r}.")
    if names:
        sites = sites.dropna(subset=names, how="all")
    return sites.reset_index(drop=True)


def _convert_to_table(structures: Any) -> pd.DataFrame:
    import pandas as pd

    if isinstance(structures, pd.DataFrame) and "structure" in structures:
        list_rows(structures["structure"])  # raises for an empty table
        return structures.copy(deep=False)
    if "structure" in getattr(structures, "columns", ()):
        columns = {name: structures[name].to_list() for name in structures.columns}
    elif isinstance(structures, Iterator):
        # `list_rows` would keep only the geometry of an iterator's items, without their labels.
        columns = {"structure": list_rows([copy_yielded_structure(item) for item in structures])}
    else:
        columns = {"structure": list_rows(structures)}
    # `np.array` would treat a structure as a sequence of sites.
    object_arrays = {name: np.fromiter(values, object) for name, values in columns.items()}
    index = structures.index if hasattr(structures, "iloc") else None
    return pd.DataFrame(object_arrays, index).infer_objects()


def _get_per_atom_label(structure: Any, name: str) -> Any:
    """Return the per-atom array `name` that is stored on the structure, or None."""
    structure = load_if_path(structure)
    if isinstance(structure, Atoms):
        return (getattr(structure.calc, "results", {}) | structure.arrays).get(name)
    return getattr(structure, "site_properties", {}).get(name)


def _validate_site_values(values: Any, name: str, site_count: int) -> list:
    """Return a list with one value for each site; all NaN if `values` is missing."""
    if values is None or (isinstance(values, float) and np.isnan(values)):
        return [np.nan] * site_count
    if (shape := np.shape(values)) != (site_count,):
        actual = f"has the shape {shape}" if shape else f"is {values!r}"
        raise ValueError(
            f"{name!r} needs one value for each of its {site_count} sites, but {actual}"
        )
    return list(values)
