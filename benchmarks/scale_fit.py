"""Measure the memory and the time that `make_regressor().fit` takes for a very large set.

Run ``python -m benchmarks.scale_fit DATA_DIRECTORY [--rows 100000] [--jobs 2] [--passes N]`` on
Linux. The rows are Matbench's band gaps, and their descriptors are cached. The memory is that of
this process and its workers together, including the structures; shared pages count once.
"""

import threading
import time
from contextlib import suppress
from functools import partial

import psutil

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, print_table
from benchmarks.matbench import load_structures_and_labels
from rosa_sklearn import make_regressor
from rosa_sklearn.models import _network_ensemble


def sample_memory(samples):
    main_process = psutil.Process()
    while True:
        with suppress(psutil.NoSuchProcess):
            processes = [main_process, *main_process.children(recursive=True)]
            samples.append(sum(process.memory_full_info().pss for process in processes))
        time.sleep(0.5)


if __name__ == "__main__":
    parser = build_argument_parser(__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument(
        "--passes", type=int, help="epochs of each network; memory does not depend on it"
    )
    options = parser.parse_args()
    X, y = load_structures_and_labels(options.data, "mp_gap")
    model = make_regressor(
        network=True,
        n_jobs=options.jobs,
        memory=OUTPUT_DIRECTORY / "features",
        random_state=0,
        verbose=1,
    )
    _network_ensemble.GraphNetwork = partial(
        _network_ensemble.GraphNetwork, n_epochs=options.passes
    )

    samples, start = [], time.perf_counter()
    threading.Thread(target=sample_memory, args=[samples], daemon=True).start()
    model.fit(X.iloc[: options.rows], y[: options.rows])
    minutes = (time.perf_counter() - start) / 60
    cells = (f"{x:.1f}" for x in (samples[0] / 1e9, max(samples) / 1e9, minutes))
    print_table(["rows", "GB before", "peak GB", "minutes"], [(f"{options.rows:,}", *cells)])
