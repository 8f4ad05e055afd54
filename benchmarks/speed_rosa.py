"""Time ROSA against GPAW on one core, and show how it scales.

Run ``python -m benchmarks.speed_rosa DATA_DIRECTORY [--parts ...]`` on a quiet machine. Our time is
a whole `transform` with an empty cache. GPAW's is its step alone, on the cell that we have already
reduced and substituted, at h = 0.2 Å with its default basis and bands.
"""

import cProfile
import pickle
import pstats
import subprocess
import sys
import time

import numpy as np
from ase.build import bulk
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    build_argument_parser,
    load_dataset,
    load_untuned_structures,
    measure_uncached_seconds,
    measure_wall_seconds,
    print_table,
    sample_for_timing,
)
from benchmarks._peers import build_gpaw_calculation, run_first_step
from rosa_sklearn import ROSAFeaturizer, make_featurizer, one_shot
from rosa_sklearn.electronic._domain import choose_mesh_size
from rosa_sklearn.electronic._gpaw_engine import read_spectrum, require_gpaw
from rosa_sklearn.io._convert import to_validated_geometry

PAPER = ROSAFeaturizer.from_preset("paper")


def time_featurizer(featurizer, structures):
    featurizer.transform([bulk("Si")])  # loads the compiled kernels
    return measure_uncached_seconds(featurizer.transform, structures)


def compare_with_gpaw(data_directory):
    run_first_step(build_gpaw_calculation(bulk("Si")))
    on_mesh = ROSAFeaturizer.from_preset("paper", kpoint_length=11.0)
    crystal_featurizers = {"ROSA paper": PAPER, "all default descriptors": make_featurizer()}
    cases = [
        ("mp_gap_eform", 60, 0.0, crystal_featurizers),
        ("qm9", 30, 0.0, {"ROSA paper": PAPER}),
        ("qmof", 6, 0.0, {"ROSA paper": PAPER}),
        ("tio2_nanoparticles", 1, 0.0, {"ROSA paper": PAPER}),
        ("mp_gap_eform", 40, 11.0, {"ROSA on a k-mesh, as is GPAW": on_mesh}),
    ]

    def iter_rows():
        for name, count, length, featurizers in cases:
            structures = sample_for_timing(data_directory, name, count)
            gpaw_seconds = sum(
                measure_wall_seconds(run_first_step, build_gpaw_calculation(a, length))
                for a in structures
            )
            for label, featurizer in featurizers.items():
                native_seconds = time_featurizer(featurizer, structures)
                size = f"{count} ({sum(map(len, structures)):,})"
                yield (
                    label,
                    name,
                    size,
                    f"{gpaw_seconds:.1f}",
                    f"{native_seconds:.2f}",
                    f"{gpaw_seconds / native_seconds:.0f}×",
                )

    print_table(["work", "data", "structures (atoms)", "GPAW, s", "ours, s", "ratio"], iter_rows())


def compare_with_scf(data_directory):
    """Compare one step with a full run, in the minimal basis and in plane waves."""
    small = [
        atoms
        for atoms in load_untuned_structures(data_directory, "mp_gap_eform")
        if len(atoms) <= 4
    ][:5]

    def iter_rows():
        for atoms in small:
            full = build_gpaw_calculation(atoms, 11.0, {"h": 0.2})
            full_seconds = measure_wall_seconds(full.get_potential_energy)
            waves = build_gpaw_calculation(atoms, 11.0, {"mode": "pw", "nbands": None})
            lcao = build_gpaw_calculation(atoms, 11.0)
            featurizer = ROSAFeaturizer.from_preset("paper", kpoint_length=11.0)
            native_seconds = time_featurizer(featurizer, [atoms])
            step = one_shot(full, choose_mesh_size(to_validated_geometry(full), 11.0))
            converged = read_spectrum(full).eigenvalues - full.calc.get_fermi_level()
            near = abs(converged) < 10
            first = (step.eigenvalues - step.fermi_level)[near]
            yield (
                atoms.get_chemical_formula(),
                f"{full_seconds:.1f}",
                *(
                    f"{measure_wall_seconds(run_first_step, calculation):.2f}"
                    for calculation in (waves, lcao)
                ),
                f"{native_seconds:.3f}",
                f"{abs(first - converged[near]).mean():.2f}",
                f"{np.corrcoef(first, converged[near])[0, 1]:.3f}",
            )

    header = ["crystal", "full run, s", "plane-wave step, s", "LCAO step, s", "ours, s"]
    print_table([*header, "levels' mean difference, eV", "correlation"], iter_rows())


def measure_scaling(data_directory):
    """Time rattled supercells of rock salt, so that none reduces."""

    def iter_rows():
        for repeats in [(2, 2, 2), (2, 2, 4), (2, 4, 4), (4, 4, 4), (4, 4, 8)]:
            atoms = bulk("MgO", "rocksalt", a=4.2, cubic=True).repeat(repeats)
            atoms.rattle(0.05, seed=0)
            one_shot(atoms)  # loads the code, and faults in the memory
            profile = cProfile.Profile()
            profile.runcall(one_shot, atoms)
            stages = pstats.Stats(profile).get_stats_profile().func_profiles
            total, solver = stages["one_shot"].cumtime, stages["solve_generalized"].cumtime
            yield len(atoms), f"{solver:.2f}", f"{1e3 * (total - solver) / len(atoms):.2f}"

    print_table(["atoms", "eigensolver, s", "all the rest, ms an atom"], iter_rows())


def measure_new_process(data_directory):
    """Print the wall time and peak memory of a whole program that computes one row."""
    program = (
        "import pickle, sys; from rosa_sklearn import ROSAFeaturizer;"
        "ROSAFeaturizer.from_preset(sys.argv[1]).transform([pickle.load(sys.stdin.buffer)]);"
        "print(next(l.split()[1] for l in open('/proc/self/status') if 'VmHWM' in l))"
    )
    largest = max(load_dataset(data_directory, "qmof")["structure"], key=len)
    cases = [("Si", bulk("Si")), (f"a MOF of {len(largest)} atoms", largest)]

    def iter_rows():
        for name, atoms in cases:
            for preset in ("paper", "default"):
                start = time.perf_counter()
                command = [sys.executable, "-c", program, preset]
                kilobytes = int(subprocess.check_output(command, input=pickle.dumps(atoms)))
                yield name, preset, f"{time.perf_counter() - start:.1f}", f"{kilobytes / 1e3:.0f}"

    print_table(["structure", "preset", "start to finish, s", "peak memory, MB"], iter_rows())


PARTS = {
    "against_gpaw": compare_with_gpaw,
    "self_consistent": compare_with_scf,
    "scaling": measure_scaling,
    "new_process": measure_new_process,
}

if __name__ == "__main__":
    options = build_argument_parser(__doc__, PARTS).parse_args()
    require_gpaw()  # before the limit, which reaches only the BLAS libraries already loaded
    with threadpool_limits(1):
        for part in options.parts:
            PARTS[part](options.data)
