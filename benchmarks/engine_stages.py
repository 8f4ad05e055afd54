"""Break ROSA's time down by stage, and compare the costly stages with references, on one core.

Run ``python -m benchmarks.engine_stages DATA_DIRECTORY`` on a quiet machine. A reference is the
time of the grid's products at the rate of a large `sgemm`, or of LAPACK's driver on the same
matrices. The engine needs no FFT; the last row is what the transforms alone would cost if it did.
"""

import time
from collections import Counter
from contextlib import ExitStack
from unittest.mock import patch

import numpy as np
from numba import njit
from scipy import fft, linalg
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    build_argument_parser,
    measure_uncached_seconds,
    measure_wall_seconds,
    print_table,
    sample_for_timing,
)
from rosa_sklearn import ROSAFeaturizer
from rosa_sklearn.electronic import _driver, build_simulation_cell
from rosa_sklearn.electronic.native import _engine, _hamiltonian
from rosa_sklearn.electronic.native.numerics import _eigensolver
from rosa_sklearn.electronic.native.numerics._lanes import LANES
from rosa_sklearn.electronic.native.numerics._tiles import QUAD, pop_bit
from rosa_sklearn.electronic.native.terms import _local
from rosa_sklearn.featurizers.rosa import _calculation
from rosa_sklearn.io import to_validated_geometry
from rosa_sklearn.structures import build_standard_cell

GRID, SOLVER = "⟨φ\\|ṽ\\|φ⟩ and PBE on the grid", "eigensolver"
STAGES = {
    "standard cell": [(_calculation, "build_ordered_cells")],
    "symmetry": [(_driver, "find_cell_symmetry"), (_hamiltonian, "_symmetrize")],
    "neighbours and electrostatics": [
        (_hamiltonian, "_build_system"),
        (_hamiltonian, "_compute_electrostatics"),
    ],
    "two-centre integrals": [(_hamiltonian, "add_two_centre_blocks")],
    GRID: [(_hamiltonian, "_add_grid_terms")],
    "P† dH P and P† dO P": [(_hamiltonian, "add_projector_terms")],
    "Bloch sums": [(_eigensolver, "compute_bloch_sums"), (_eigensolver, "project_on_sector")],
    SOLVER: [(_engine, "solve_generalized")],
    "spin steps": [(_calculation, "run_spin_steps"), (_calculation, "run_stoner_steps")],
    "columns": [(ROSAFeaturizer, "_compute_values")],
}
CASES = [  # the samples of `speed_rosa`, and small symmetric cells
    ("mp_gap_eform", 60, "paper"),
    ("mp_gap_eform", 60, "default"),
    ("wbm_test", 60, "default"),
    ("qm9", 30, "paper"),
    ("qmof", 6, "paper"),
    ("tio2_nanoparticles", 1, "paper"),
]
FFT_COUNT = 10  # one each way for Hartree's potential, and eight for PBE's gradient and divergence
FFT_SPACING = 0.2  # Å


def time_patched_transform(featurizer, structures, replacements):
    with ExitStack() as patches:
        for (owner, name), function in replacements.items():
            patches.enter_context(patch.object(owner, name, function))
        return measure_uncached_seconds(featurizer.transform, structures)


def time_stages(featurizer, structures):
    """Return each stage's seconds, less those of any stage that it calls."""
    elapsed = Counter()

    def wrap_with_timer(stage, function):
        def run_timed(*arguments):
            start = time.perf_counter() - elapsed.total()
            result = function(*arguments)
            elapsed[stage] += time.perf_counter() - elapsed.total() - start
            return result

        return run_timed

    timers = {
        target: wrap_with_timer(stage, getattr(*target))
        for stage, targets in STAGES.items()
        for target in targets
    }
    total = time_patched_transform(featurizer, structures, timers)
    by_stage = {stage: elapsed[stage] for stage in STAGES}
    return {**by_stage, "all the rest": total - elapsed.total(), "total": total}


@njit
def pop_bit_from_python(bits):
    return pop_bit(bits)


def time_references(featurizer, structures):
    """Run the grid's outer loop as plain Python, to count the orbitals in each brick."""
    references, flop_rate = Counter(), measure_gemm_rate()
    add_products, solve_generalized = _local._add_products, _engine.solve_generalized

    def count_products(matrices, selection, count, block, volume):
        bits = np.unpackbits(block.brick_masks[:count].view(np.uint8)).reshape(-1, 64)
        orbital_counts = QUAD * bits.sum(axis=0)
        references[GRID] += LANES * (orbital_counts**2).sum() / flop_rate  # a symmetric product
        add_products(matrices, selection, count, block, volume)

    def time_lapack(transposes, with_vectors):
        h, s = (matrix.T.copy("F") for matrix in transposes)
        driver = linalg.lapack.chegvd if np.iscomplexobj(h) else linalg.lapack.ssygvd
        options = {
            "jobz": "V" if with_vectors else "N",
            "uplo": "U",
            "lwork": (2 * len(h) * with_vectors + 200) * len(h) + 5000,
            "overwrite_a": True,
            "overwrite_b": True,
        }
        references[SOLVER] += measure_wall_seconds(lambda: driver(h, s, **options))
        return solve_generalized(transposes, with_vectors)

    replacements = {
        (_local, "_sum_blocks"): _local._sum_blocks.py_func,
        (_local, "pop_bit"): pop_bit_from_python,
        (_local, "_add_products"): count_products,
        (_engine, "solve_generalized"): time_lapack,
    }
    time_patched_transform(featurizer, structures, replacements)
    return references


def measure_gemm_rate(size=1500):
    matrix = np.ones((size, size), np.float32, order="F")
    return (
        2
        * size**3
        / min(measure_wall_seconds(linalg.blas.sgemm, 1, matrix, matrix) for _ in range(5))
    )


def time_ffts(atoms):
    box = build_simulation_cell(build_standard_cell(to_validated_geometry(atoms)))
    counts = np.linalg.norm(box.cell, axis=1) / FFT_SPACING
    values = np.ones([fft.next_fast_len(int(count), real=True) for count in counts], np.float32)
    return FFT_COUNT * min(measure_wall_seconds(fft.rfftn, values) for _ in range(3))


def build_column(preset, structures):
    featurizer = ROSAFeaturizer.from_preset(preset)
    featurizer.transform(structures)  # loads the kernels and the elements' tables
    times, references = time_stages(featurizer, structures), time_references(featurizer, structures)
    times[f"{FFT_COUNT} FFTs at {FFT_SPACING} Å"] = sum(map(time_ffts, structures))
    scale = 1e3 / len(structures)
    cells = {stage: f"{elapsed * scale:.1f}" for stage, elapsed in times.items()}
    for stage, elapsed in references.items():
        cells[stage] += f" ({elapsed * scale:.1f})"
    return cells


def main():
    data_directory = build_argument_parser(__doc__).parse_args().data
    print(f"sgemm: {measure_gemm_rate() / 1e9:.0f} GFLOP/s")
    columns = {
        f"{name}, {preset}": build_column(preset, sample_for_timing(data_directory, name, count))
        for name, count, preset in CASES
    }
    stages = next(iter(columns.values()))
    rows = [(stage, *(cells[stage] for cells in columns.values())) for stage in stages]
    print_table(["ms a structure (its reference)", *columns], rows)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
