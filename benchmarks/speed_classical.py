"""Time G against DScribe's ACSF, BACD against matminer, and the symmetry search against moyopy.

Run ``python -m benchmarks.speed_classical DATA_DIRECTORY [--parts ...]``, on one core. A
featurizer's time covers a whole call, from the list of structures to the array, with an empty
cache. Each peer gets its native input type, converted beforehand. ACSF gets single-element copies,
so that it computes only 30 functions. Runs are interleaved, and the minimum CPU time is reported.
"""

import warnings

import moyopy
import numpy as np
import pandas as pd
from ase import Atoms
from threadpoolctl import threadpool_limits

from benchmarks._common import build_argument_parser, load_dataset, measure_cpu_seconds, print_table
from benchmarks._peers import (
    build_dscribe_acsf,
    build_matminer_function,
    convert_to_single_element,
    convert_to_structure,
)
from benchmarks._shapes import build_hard_shapes
from rosa_sklearn import BACDFeaturizer, Geometry, SymmetryFunctionFeaturizer
from rosa_sklearn.execution import clear_cache
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import TRANSLATION_TOLERANCE, build_standard_cell, find_symmetry

SAMPLE_SIZES = {"mp_elastic": 500, "mp_gap_eform": 500, "c2db": 300, "qmof": 100}
TUNED_ROWS = 200  # leading rows of each data set
MIN_REPEATS, MIN_CALLS = 3, 40


def copy_structure(structure):
    """Copy Atoms or a Structure, so that no run reuses what an earlier one cached on it."""
    return structure if isinstance(structure, Geometry) else structure.copy()


def measure_seconds_per_structure(cases):
    """Return the minimum CPU time per structure of each (function, structures) case."""
    structure_count = len(cases[0][1])
    times = np.empty((max(MIN_REPEATS, MIN_CALLS // structure_count), len(cases)))
    for function, structures in cases:
        function(structures[:2])  # loads the compiled kernels
    for repeat, index in np.ndindex(times.shape):
        function, structures = cases[index]
        copies = [copy_structure(structure) for structure in structures]
        clear_cache()
        times[repeat, index] = measure_cpu_seconds(function, copies)
    return times.min(axis=0) / structure_count


def compare_featurizers(name, atoms_list):
    """Yield a table row for each featurizer and preset."""
    structures = [convert_to_structure(atoms) for atoms in atoms_list]
    acsf, featurize_with_matminer = build_dscribe_acsf(), build_matminer_function()
    dscribe_case = (
        lambda batch: [acsf.create(atoms).mean(axis=0) for atoms in batch],
        [convert_to_single_element(atoms) for atoms in atoms_list],
    )
    matminer_case = lambda batch: list(map(featurize_with_matminer, batch)), structures
    presets, inputs = ["paper", "default"], {"Atoms": atoms_list, "Structure": structures}
    for family, featurizer_class, peer, peer_case in [
        ("G", SymmetryFunctionFeaturizer, "DScribe", dscribe_case),
        ("BACD", BACDFeaturizer, "matminer", matminer_case),
    ]:
        featurizers = [featurizer_class.from_preset(preset) for preset in presets]
        cases = [(featurizer.transform, X) for featurizer in featurizers for X in inputs.values()]
        peer_time, *times = measure_seconds_per_structure([peer_case, *cases])
        for preset, preset_times in zip(presets, np.reshape(times, (2, 2)), strict=True):
            row = {
                "data": name,
                "median atoms": int(np.median([len(atoms) for atoms in atoms_list])),
                "columns": f"{family} {preset}",
                "peer": peer,
                "peer, ms": peer_time * 1e3,
            }
            for label, seconds in zip(inputs, preset_times, strict=True):
                row[f"from {label}, ms"] = seconds * 1e3
                row[f"from {label}, speed-up"] = peer_time / seconds
            yield row


def find_symmetry_with_moyopy(geometry):
    fractions = geometry.positions @ np.linalg.inv(geometry.cell)
    cell = moyopy.Cell(geometry.cell.tolist(), fractions.tolist(), geometry.numbers.tolist())
    return moyopy.MoyoDataset(cell, symprec=TRANSLATION_TOLERANCE).operations


def compare_symmetry_searches(name, atoms_list):
    """Yield one table row. moyopy's result lacks the atom permutations that the engine needs."""
    cells = [
        build_standard_cell(to_validated_geometry(atoms, detect_vacuum=False))
        for atoms in atoms_list
    ]
    peer_time, seconds = measure_seconds_per_structure(
        [
            (lambda batch: list(map(find_symmetry_with_moyopy, batch)), cells),
            (lambda batch: list(map(find_symmetry, batch)), cells),
        ]
    )
    yield {
        "data": name,
        "moyopy, ms": peer_time * 1e3,
        "find_symmetry, ms": seconds * 1e3,
        "speed-up": peer_time / seconds,
    }


def sample_structures(data_directory, name, size):
    """Sheets are made periodic in every direction, as they would be from a CIF."""
    sample = load_dataset(data_directory, name)["structure"][TUNED_ROWS:].sample(
        size, random_state=0
    )
    return [Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True) for atoms in sample]


def main():
    parts = {"featurizers": compare_featurizers, "symmetry": compare_symmetry_searches}
    options = build_argument_parser(__doc__, parts).parse_args()
    warnings.simplefilter("ignore")  # the peers warn of missing element data
    samples = {
        name: sample_structures(options.data, name, size) for name, size in SAMPLE_SIZES.items()
    }
    samples |= build_hard_shapes(options.data)
    for part in options.parts:
        with threadpool_limits(1):
            rows = [row for name, sample in samples.items() for row in parts[part](name, sample)]
        print_table(list(rows[0]), pd.DataFrame(rows).round(2).itertuples(index=False))


if __name__ == "__main__":
    main()
