"""Time `make_featurizer()` against the embedding of CHGNet, a pretrained network, on one core.

Run ``python -m benchmarks.speed_embedding DATA_DIRECTORY PYTHON`` on a quiet machine, where PYTHON
is the interpreter of an environment with ``chgnet==0.4.2``. Both sides get pymatgen Structures and
alternate on small batches, after a warm-up on other rows that contain every element.
"""

import pickle
import subprocess
import sys
from functools import partial

import numpy as np
from ase.collections import dcdft
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    build_argument_parser,
    measure_cpu_seconds,
    print_table,
    sample_for_timing,
)
from benchmarks._peers import (
    convert_to_periodic_structure,
    request_chgnet_embeddings,
    start_chgnet_process,
)
from benchmarks._shapes import PARTICLE, build_hard_shapes
from rosa_sklearn import clear_cache, make_featurizer
from rosa_sklearn.featurizers import featurize_structures

SAMPLE_SIZES = {"mp_gap_eform": 600, "wbm_test": 600, "c2db": 200, "qm9": 200, "qmof": 40}
BATCH_SIZE = 25


def time_batch(peer, structures):
    """Return the CPU seconds of CHGNet, of the descriptors, and of descriptors with graphs."""
    times = [request_chgnet_embeddings(peer, structures)["seconds"]]
    for graphs in False, True:
        clear_cache()
        featurize = partial(featurize_structures, skip_errors=False, graphs=graphs)
        times.append(measure_cpu_seconds(featurize, make_featurizer(), structures))
    return times


def iter_comparisons(peer, samples):
    time_batch(peer, [convert_to_periodic_structure(atoms) for atoms in dcdft])
    for name, sample in samples.items():
        structures = [convert_to_periodic_structure(atoms) for atoms in sample]
        batches = [
            structures[start : start + BATCH_SIZE] for start in range(0, len(sample), BATCH_SIZE)
        ]
        repeats = 1 if len(batches) > 1 else 3
        times = [[time_batch(peer, batch) for batch in batches] for _ in range(repeats)]
        peer_ms, *own_ms = 1e3 * np.sum(times, axis=1).min(axis=0) / len(sample)
        atoms = round(np.mean([len(atoms) for atoms in sample]))
        yield (
            name,
            len(sample),
            atoms,
            f"{peer_ms:.1f}",
            *(f"{x:.1f} ({peer_ms / x:.2f}×)" for x in own_ms),
        )


def time_particle(atoms):
    """Print ROSA's CPU time and peak memory, measured in a separate process."""
    program = (
        "import pickle, resource, sys, time; from rosa_sklearn import ROSAFeaturizer;"
        "ROSAFeaturizer().transform([pickle.load(sys.stdin.buffer)]);"
        "print(time.process_time(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)"
    )
    output = subprocess.check_output([sys.executable, "-c", program], input=pickle.dumps(atoms))
    seconds, kilobytes = map(float, output.split())
    print(f"\n{len(atoms):,} copper atoms: {seconds:.0f} s, {1024e-9 * kilobytes:.2f} GB")


def main():
    parser = build_argument_parser(__doc__, ["chgnet", "particle"])
    parser.add_argument("python", help="the interpreter of CHGNet's environment")
    options = parser.parse_args()
    shapes = build_hard_shapes(options.data)
    [large] = shapes.pop(PARTICLE)
    if "particle" in options.parts:
        time_particle(large)
    if "chgnet" in options.parts:
        samples = {
            name: sample_for_timing(options.data, name, n) for name, n in SAMPLE_SIZES.items()
        }
        with start_chgnet_process(options.python) as peer:
            header = ["structures", "count", "atoms", "CHGNet, ms", "descriptors", "with graphs"]
            print_table(header, iter_comparisons(peer, samples | shapes))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
