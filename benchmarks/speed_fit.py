"""Time `make_regressor().fit` on cached rows, with its accuracy and coverage.

Run ``python -m benchmarks.speed_fit DATA_DIRECTORY``. Random samples of the rows marked "train" are
fitted, and the first rows marked "test" are predicted. Times are CPU seconds on one core.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks._common import (
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    measure_cpu_seconds,
    print_table,
)
from rosa_sklearn import make_regressor
from rosa_sklearn.featurizers import featurize_batch
from rosa_sklearn.models import find_graph_sources

TASKS = {
    "bulk modulus, GPa": ("mp_elastic", "K_VRH_GPa"),
    "gap, eV": ("mp_gap_eform", "band_gap_eV"),
    "formation energy, eV/atom": ("mp_gap_eform", "formation_energy_eV_atom"),
    "2D gap, eV": ("c2db", "gap_pbe_eV"),
    "QM9 gap, eV": ("qm9", "gap_eV"),
}
SIZES = 200, 500, 1000
SEEDS = 2, 3
TEST_ROWS = 1500


def measure_fit(table, label, row_count, seed, network):
    """Return the seconds of one fit, its MAE, and the coverage of its 90% intervals."""
    train = table.query("split == 'train'").sample(row_count, random_state=seed + row_count)
    test = table.query("split == 'test'")[:TEST_ROWS]
    model = make_regressor(network=network, random_state=seed, memory=OUTPUT_DIRECTORY / "features")
    # This fills the cache.
    featurize_batch(model, train["structure"], graph_sources=find_graph_sources(model, row_count))
    seconds = measure_cpu_seconds(model.fit, train["structure"], train[label])
    results, y = model.assess(test["structure"]), test[label]
    is_covered = y.between(results["low"], results["high"])
    return seconds, (results["prediction"] - y).abs().mean(), is_covered.mean()


def generate_table_rows(data_directory):
    for task, (name, label) in TASKS.items():
        for row_count in SIZES:
            cells = []
            for network in False, "auto":
                measurements = [
                    measure_fit(load_dataset(data_directory, name), label, row_count, s, network)
                    for s in SEEDS
                ]
                seconds, error, coverage = np.mean(measurements, axis=0)
                cells += [f"{seconds:.1f}", f"{error:.3g}"]
            yield task, f"{row_count:,}", *cells, f"{coverage:.3f}"


def main():
    data_directory = build_argument_parser(__doc__).parse_args().data
    with threadpool_limits(1):
        measure_fit(
            load_dataset(data_directory, "mp_elastic"), "K_VRH_GPa", SIZES[0], 0, True
        )  # loads the code
        header = ["task", "rows", "without the network, s", "MAE", "default, s", "MAE", "coverage"]
        print_table(header, generate_table_rows(data_directory))


if __name__ == "__main__":
    main()
