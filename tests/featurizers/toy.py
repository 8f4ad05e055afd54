"""A cheap featurizer that logs its computations and injects faults, importable by workers."""

import os
import signal
import time
from pathlib import Path

import numpy as np
from ase.build import bulk
from threadpoolctl import threadpool_info

from rosa_sklearn.featurizers._base import Column, StructureFeaturizer
from rosa_sklearn.structures._standard_cell import build_standard_cell

# The element that triggers each fault.
REJECTED, FAILING, INFINITE, OUT_OF_MEMORY = "U", "Th", "Ac", "Pu"
INTERRUPTED, CRASHING, CRASHING_ONCE = "Ra", "Po", "Pb"


class Toy(StructureFeaturizer):
    definition_version = "1"

    def __init__(
        self, *, log=None, scale=1.0, delay=0, n_jobs=None, memory=None, on_error="raise", verbose=0
    ):
        self.log = log
        self.scale = scale
        self.delay = delay
        self.n_jobs = n_jobs
        self.memory = memory
        self.on_error = on_error
        self.verbose = verbose

    def read_log(self):
        """Return the process id, atom count and BLAS thread count of each row computed so far."""
        lines = Path(self.log).read_text().splitlines() if Path(self.log).exists() else []
        return [tuple(map(int, line.split())) for line in lines]

    def define_columns(self):
        return [Column("Geo", "volume", "Å³", "Volume per atom"), Column("A", "Z", "", "Mean Z")]

    def check_structure(self, geometry):
        if geometry.formula == REJECTED:
            raise ValueError("uranium is not supported")

    def compute_row(self, geometry):
        time.sleep(self.delay)
        self._inject_fault(geometry.formula)
        if self.log:
            thread_count = max(pool["num_threads"] for pool in threadpool_info())
            with Path(self.log).open("a") as file:
                file.write(f"{os.getpid()} {len(geometry.numbers)} {thread_count}\n")
        cell = build_standard_cell(geometry)
        volume = np.linalg.det(cell.cell) / len(cell.numbers)
        number = np.inf if geometry.formula == INFINITE else cell.numbers.mean()
        return self.scale * np.array([volume, number])

    def _inject_fault(self, formula):
        if formula == FAILING:
            raise np.linalg.LinAlgError("no convergence")
        if formula.startswith(OUT_OF_MEMORY):
            raise MemoryError
        if formula == INTERRUPTED:
            raise KeyboardInterrupt
        if formula == CRASHING_ONCE and not (marker := Path(f"{self.log}.died")).exists():
            marker.touch()
            formula = CRASHING
        if formula == CRASHING:
            os.kill(os.getpid(), signal.SIGKILL)


def make_crystal(symbol="Cu", a=4.0):
    return bulk(symbol, "fcc", a=a)


def make_crystals(count):
    return [make_crystal(a=3.5 + index / 100) for index in range(count)]


def compute_expected_rows(structures):
    return np.array(
        [[atoms.get_volume() / len(atoms), atoms.numbers.mean()] for atoms in structures]
    )
