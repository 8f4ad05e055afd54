"""Time each way of calling the default featurizers beside its peer, on one core.

Run ``python -m benchmarks.speed_interfaces DATA_DIRECTORY [--parts ...]`` on a quiet machine. The
peers are GPAW on the same k-points, matminer's Magpie and symmetry features, and DScribe's ACSF.
Each gets the type that it reads, converted in advance. rosa-sklearn gets pymatgen Structures,
which are slower to read than Atoms.
"""

import os
import resource
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from itertools import repeat
from multiprocessing import get_context
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
from ase.build import bulk
from matminer.featurizers.base import MultipleFeaturizer
from threadpoolctl import threadpool_limits

from benchmarks import _peers
from benchmarks._common import (
    COMMAND,
    build_argument_parser,
    load_untuned_structures,
    measure_uncached_seconds,
    measure_wall_seconds,
    print_table,
)
from benchmarks._shapes import build_hard_shapes
from rosa_sklearn import BACDFeaturizer, ROSAFeaturizer, SymmetryFunctionFeaturizer
from rosa_sklearn.electronic._gpaw_engine import require_gpaw

FAMILIES = {"ROSA": ROSAFeaturizer, "BACD": BACDFeaturizer, "G": SymmetryFunctionFeaturizer}
CRYSTAL_COUNT, GPAW_SAMPLE_SIZE = 10_000, 40
ONE_THREAD = {**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def sample_crystals(data_directory, count):
    return (
        load_untuned_structures(data_directory, "mp_gap_eform")
        .sample(count, random_state=7)
        .tolist()
    )


def time_peer(family, crystals):
    """The peer's time for these ASE Atoms, once its code is loaded."""
    if family == "ROSA":
        prepare, function = (
            lambda atoms: _peers.build_gpaw_calculation(atoms, 11.0),
            _peers.run_first_step,
        )
    elif family == "BACD":
        prepare, function = _peers.convert_to_structure, _peers.build_matminer_function()
    else:
        acsf = _peers.build_dscribe_acsf()
        prepare, function = (
            _peers.convert_to_single_element,
            lambda atoms: acsf.create(atoms).mean(axis=0),
        )
    function(prepare(bulk("Si")))
    return sum(measure_wall_seconds(function, prepare(atoms)) for atoms in crystals)


def time_program(*arguments, **environment):
    command, env = [sys.executable, *map(str, arguments)], ONE_THREAD | environment
    return measure_wall_seconds(
        lambda: subprocess.run(command, env=env, check=True, capture_output=True)
    )


def measure_new_process(data_directory):
    """Whole programs that import a featurizer, and that also featurize silicon."""
    silicon = "from ase.build import bulk; atoms = bulk('Si')"
    peers = {
        "ROSA": (
            "from gpaw import GPAW; import gpaw.dft",  # the first alone imports lazily
            "atoms.calc = GPAW(mode='lcao', xc='PBE', kpts=(3, 3, 3), symmetry='off', txt=None);"
            "next(atoms.calc.icalculate(atoms))",
        ),
        "BACD": (
            "from matminer.featurizers.composition import ElementProperty as E;"
            "from matminer.featurizers.structure import GlobalSymmetryFeatures as S",
            "from pymatgen.core import Structure; s = Structure.from_ase_atoms(atoms);"
            "E.from_preset('magpie').featurize(s.composition); S().featurize(s)",
        ),
        "G": (
            "from dscribe.descriptors import ACSF",
            f"ACSF(6.0, {_peers.RADIAL_GRID}, species=[14], periodic=True).create(atoms)",
        ),
    }

    def iter_rows():
        for family, featurizer_class in FAMILIES.items():
            statements = (
                f"from rosa_sklearn import {featurizer_class.__name__} as F",
                "F().transform([atoms])",
            )
            programs = [
                text for a, b in (statements, peers[family]) for text in (a, f"{a};{silicon};{b}")
            ]
            times = [min(time_program("-c", text) for _ in range(3)) for text in programs]
            with tempfile.TemporaryDirectory() as empty:
                times.append(time_program("-c", programs[1], NUMBA_CACHE_DIR=empty))
            yield family, *(f"{time:.1f}" for time in times)

    header = ["import, s", "first row, s", "peer's import, s", "peer's first row, s"]
    print_table(["family", *header, "first row after installing, s"], iter_rows())
    baseline = min(time_program("-c", "import numba, sklearn.base") for _ in range(3))
    print(f"\nImporting only scikit-learn and Numba takes {baseline:.1f} s.")


def measure_calls(data_directory):
    """10,000 crystals through each interface, and the first 200 of them one call at a time."""
    crystals = sample_crystals(data_directory, CRYSTAL_COUNT)
    structures = [_peers.convert_to_structure(atoms) for atoms in crystals]
    table = pd.DataFrame({"structure": structures})

    def iter_rows():
        for family, featurizer_class in FAMILIES.items():
            featurizer = featurizer_class()
            featurizer.transform([bulk("Si")])
            multiple = MultipleFeaturizer([featurizer])
            multiple.set_n_jobs(1)
            sample = crystals[:GPAW_SAMPLE_SIZE] if family == "ROSA" else crystals
            peer_time = time_peer(family, sample) / len(sample)
            our_times = [
                measure_uncached_seconds(list, map(featurizer.transform, zip(structures[:200])))
                / 200,
                measure_uncached_seconds(featurizer.transform, structures) / CRYSTAL_COUNT,
                *(
                    measure_uncached_seconds(
                        lambda f=f: f.featurize_dataframe(table, "structure", pbar=False)
                    )
                    / CRYSTAL_COUNT
                    for f in (featurizer, multiple)
                ),
            ]
            yield (
                family,
                f"{1e3 * peer_time:.2f}",
                *(f"{1e3 * t:.2f} ({peer_time / t:.1f}×)" for t in our_times),
            )

    interfaces = ["one at a time", "transform", "featurize_dataframe", "MultipleFeaturizer"]
    print_table(["family", "peer, ms a structure", *interfaces], iter_rows())


def measure_command_line(data_directory):
    """All three families from 10,000 CIFs, beside only reading those files with pymatgen."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "cifs").mkdir()
        for number, atoms in enumerate(sample_crystals(data_directory, CRYSTAL_COUNT)):
            atoms.write(scratch / "cifs" / f"{number}.cif")
        featurize = [*COMMAND[1:], "featurize", scratch / "cifs", "-o", scratch / "out.csv"]
        reading = (
            "import pathlib, sys; from pymatgen.core import Structure;"
            "[Structure.from_file(p) for p in pathlib.Path(sys.argv[1]).iterdir()]"
        )
        rows = [
            (label, f"{time_program(*command, ROSA_SKLEARN_CACHE=f'{scratch}/cache'):.1f}")
            for label, command in [
                ("rosa-sklearn featurize", featurize),
                ("the same, with every row cached", featurize),
                ("pymatgen, only reading the files", ["-c", reading, scratch / "cifs"]),
            ]
        ]
    print_table([f"{CRYSTAL_COUNT:,} CIFs", "start to finish, s"], rows)


def measure_cache_hits(data_directory):
    """Finding 10,000 finished rows, beside joblib's cache around a function of one structure."""
    structures = [
        _peers.convert_to_structure(atoms)
        for atoms in sample_crystals(data_directory, CRYSTAL_COUNT)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        cached_function = joblib.Memory(f"{scratch}/joblib", verbose=0).cache(
            lambda s: np.ones(253)
        )
        lookups = {
            "in memory": BACDFeaturizer().transform,
            "in a directory": BACDFeaturizer(memory=scratch).transform,
            "joblib.Memory": lambda batch: [cached_function(structure) for structure in batch],
        }
        rows = []
        for label, function in lookups.items():
            function(structures)
            rows.append(
                (label, f"{1e6 * measure_wall_seconds(function, structures) / CRYSTAL_COUNT:.0f}")
            )
    print_table(["cache", "µs a row"], rows)


def measure_shapes(data_directory):
    """Structures that each stress one part of the code."""

    def iter_rows():
        for label, crystals in build_hard_shapes(data_directory).items():
            structures = [_peers.convert_to_structure(atoms) for atoms in crystals]
            cells = []
            for family, featurizer_class in FAMILIES.items():
                repeats = 1 if family == "ROSA" else 3
                featurizer_class().transform(
                    [bulk("Si"), *(bulk(z, "sc", a=3) for z in collect_elements(crystals))]
                )
                our_time = min(
                    measure_uncached_seconds(featurizer_class().transform, structures)
                    for _ in range(repeats)
                )
                try:
                    with ProcessPoolExecutor(1, get_context("fork"), _limit_memory) as child:
                        peer_time = min(child.map(time_peer, [family] * repeats, repeat(crystals)))
                    speedup = f"{peer_time / our_time:.1f}×"
                except MemoryError, BrokenExecutor:
                    speedup = "the peer runs out of memory"
                cells.append(f"{1e3 * our_time / len(crystals):,.1f} ({speedup})")
            yield label, round(np.mean([len(atoms) for atoms in crystals])), *cells

    print_table(["structures", "atoms", *(f"{family}, ms" for family in FAMILIES)], iter_rows())


def _limit_memory():
    """GPAW asks for more than the machine has, and the system might then kill any process."""
    limit = int(0.9 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    resource.setrlimit(resource.RLIMIT_AS, (limit, limit))


def collect_elements(crystals):
    return {symbol for atoms in crystals for symbol in atoms.symbols}


PARTS = {
    "new_process": measure_new_process,
    "calls": measure_calls,
    "command_line": measure_command_line,
    "cache_hits": measure_cache_hits,
    "shapes": measure_shapes,
}

if __name__ == "__main__":
    options = build_argument_parser(__doc__, PARTS).parse_args()
    warnings.simplefilter("ignore")  # the peers' warnings about missing data
    require_gpaw()  # before the limit, which reaches only the BLAS libraries already loaded
    with threadpool_limits(1):
        for part in options.parts:
            PARTS[part](options.data)
