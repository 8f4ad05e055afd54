"""Shared benchmark utilities: arguments, data loading, timing and Markdown tables."""

import argparse
import sys
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

import pandas as pd
from ase import Atoms

from rosa_sklearn import read_structures
from rosa_sklearn.execution import clear_cache
from rosa_sklearn.io import to_validated_geometry

OUTPUT_DIRECTORY = Path(__file__).parent / "output"
COMMAND = [sys.executable, "-c", "from rosa_sklearn.cli._commands import main; main()"]
# The engine was tuned on this many leading rows of each data set.
TUNED_ROWS = {
    "mp_gap_eform": 4000,
    "wbm_test": 0,
    "c2db": 300,
    "qm9": 300,
    "qmof": 60,
    "tio2_nanoparticles": 2,
}


def build_argument_parser(
    description: str | None, parts: Iterable[str] = ()
) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the directory of data sets")
    if parts := list(parts):
        parser.add_argument("--parts", nargs="+", choices=parts, default=parts)
    return parser


@cache
def load_dataset(data_directory: Path, name: str) -> pd.DataFrame:
    """Read a data set, without the structures that fail validation."""
    table = read_structures(data_directory / f"{name}.extxyz.gz")
    return table[table["structure"].map(_is_valid)]


def _is_valid(atoms: Atoms) -> bool:
    try:
        to_validated_geometry(atoms)
    except ValueError:  # three C2DB sheets have atoms under 0.5 Å apart
        return False
    return True


def load_untuned_structures(data_directory: Path, name: str) -> pd.Series:
    """Return the structures on which the engine was not tuned."""
    return load_dataset(data_directory, name)["structure"][TUNED_ROWS[name] :]


def sample_for_timing(data_directory: Path, name: str, count: int) -> list[Atoms]:
    return list(load_untuned_structures(data_directory, name).sample(count, random_state=count))


def measure_wall_seconds(function: Callable, *arguments: object) -> float:
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def measure_cpu_seconds(function: Callable, *arguments: object) -> float:
    start = time.process_time()
    function(*arguments)
    return time.process_time() - start


def measure_uncached_seconds(function: Callable, *arguments: object) -> float:
    clear_cache()
    return measure_wall_seconds(function, *arguments)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, flushing each row as soon as it is computed."""
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |", flush=True)
