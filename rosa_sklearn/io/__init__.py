"""Any input as a Geometry: objects, files and label tables. Also result tables."""

from rosa_sklearn.io._containers import (
    check_container,
    format_row_label,
    list_rows,
    snapshot_structure,
)
from rosa_sklearn.io._convert import extract_geometry, is_structure_object, to_validated_geometry
from rosa_sklearn.io._dicts import build_structure
from rosa_sklearn.io._reading import iter_structure_tables, read_structures
from rosa_sklearn.io._writing import (
    TABLE_SUFFIXES,
    format_csv,
    join_columns,
    open_table_writer,
    write_atomically,
    write_table,
)
from rosa_sklearn.io.files._errors import SizeLimitError
from rosa_sklearn.io.files._search import find_files
from rosa_sklearn.io.labels._join import format_truncated_list

__all__ = [
    "TABLE_SUFFIXES",
    "SizeLimitError",
    "build_structure",
    "check_container",
    "extract_geometry",
    "find_files",
    "format_csv",
    "format_row_label",
    "format_truncated_list",
    "is_structure_object",
    "iter_structure_tables",
    "join_columns",
    "list_rows",
    "open_table_writer",
    "read_structures",
    "snapshot_structure",
    "to_validated_geometry",
    "write_atomically",
    "write_table",
]
