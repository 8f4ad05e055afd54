"""Measure large runs: two cores, a large cache directory, memory, and grid searches.

Run ``python -m benchmarks.scale DATA_DIRECTORY [--parts speedup passes cached memory search]``.
"""

import multiprocessing
import tempfile
import time
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import numpy as np
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline, make_union
from sklearn.preprocessing import StandardScaler

from benchmarks._common import OUTPUT_DIRECTORY, build_argument_parser, load_dataset, print_table
from rosa_sklearn import (
    BACDFeaturizer,
    ROSAFeaturizer,
    SymmetryFunctionFeaturizer,
    clear_cache,
    make_featurizer,
)


def time_transform(featurizer, structures):
    start = time.perf_counter()
    rows = featurizer.transform(structures)
    return time.perf_counter() - start, rows


def measure_speedup(table, directory, count=2000):
    """Time ROSA on one core and on two, in wall time, each run with an empty cache."""
    structures = list(table["structure"])

    def time_rosa(name, n_jobs, batch):
        featurizer = ROSAFeaturizer.from_preset("paper", n_jobs=n_jobs, memory=directory / name)
        return time_transform(featurizer, batch)

    time_rosa("load", 1, structures[-20:])
    serial, expected = time_rosa("serial", 1, structures[:count])
    yield f"ROSA paper, {count:,} crystals, one core", f"{serial:.1f} s"
    for state in "starting the workers", "workers already running":
        seconds, rows = time_rosa(state, 2, structures[:count])
        yield f"two cores, {state}", f"{seconds:.1f} s, {serial / seconds:.2f}×"
    yield "largest difference from the serial rows", f"{np.abs(rows - expected).max():.1g}"


def measure_passes(table, directory, count=300):
    """Compare the union's one pass with a pass for each family, in CPU time a structure."""
    structures = list(table["structure"][:count])
    default = make_featurizer()
    classical = make_featurizer().set_params(rosa="drop")
    for name, union, is_uncached in (
        ("BACD and G, computed", classical, True),
        ("all, cached", default, False),
    ):
        separate = make_union(*(member for _, member in union.transformer_list if member != "drop"))
        union.transform(structures)
        times = np.zeros((5, 2))
        for repeat, side in np.ndindex(times.shape):
            if is_uncached:
                clear_cache()
            start = time.process_time()
            (union, separate)[side].transform(structures)
            times[repeat, side] = (time.process_time() - start) / count * 1e6
        yield f"{name}: one pass; a pass each", "{:.0f}; {:.0f} μs".format(*times.min(axis=0))


def measure_cached(table, directory, count=100_000):
    """Time a new process that reads a full cache. Translations make the structures distinct."""
    structures = [atoms.copy() for atoms in islice(cycle(table["structure"]), count)]
    for index, atoms in enumerate(structures):
        atoms.translate(1e-6 * index)
    union = make_union(
        BACDFeaturizer.from_preset("paper", memory=directory),
        SymmetryFunctionFeaturizer.from_preset("paper", memory=directory),
    )
    compute_seconds, expected = time_transform(union, structures)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as new_process:
        read_seconds, rows = new_process.submit(time_transform, union, structures).result()
    np.testing.assert_array_equal(rows, expected)
    yield f"BACD and G paper, {count:,} rows computed into a directory", f"{compute_seconds:.1f} s"
    yield "the same rows read by a new process", f"{read_seconds:.1f} s"


def measure_memory(table, directory, counts=(3000, 32_000)):
    """Trace G's peak allocation, excluding the output and the cache's index."""
    SymmetryFunctionFeaturizer.from_preset("paper").transform(table["structure"][-100:])
    for count in counts:
        featurizer = SymmetryFunctionFeaturizer.from_preset("paper", memory=directory / str(count))
        tracemalloc.start()
        rows = featurizer.transform(table["structure"][:count])
        retained, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        index = (retained - rows.nbytes) / 1e6
        yield (
            f"G paper, {len(rows):,} crystals: working memory; cache index; output",
            f"{(peak - retained) / 1e6:.1f}; {index:.1f}; {rows.nbytes / 1e6:.0f} MB",
        )


class CountingFeaturizer(SymmetryFunctionFeaturizer):
    """G, adding a byte to a file for each row that any process computes."""

    def compute_row(self, geometry):
        with (OUTPUT_DIRECTORY / "scale-count").open("ab") as file:
            file.write(b".")
        return super().compute_row(geometry)


def measure_search(table, directory, count=1000):
    """Count the rows computed in a search of 4 settings and 5 folds, with the default cache."""
    counter = OUTPUT_DIRECTORY / "scale-count"
    pipeline = make_pipeline(CountingFeaturizer(), StandardScaler(), Ridge())
    for case, (n_jobs, is_precomputed) in enumerate([(1, False), (2, False), (2, True)]):
        counter.write_bytes(b"")
        rows = table[case * count : (case + 1) * count]
        clear_cache()
        if is_precomputed:
            pipeline[0].transform(rows["structure"])
        grid = GridSearchCV(pipeline, {"ridge__alpha": [0.1, 1, 10, 100]}, cv=5, n_jobs=n_jobs)
        grid.fit(rows["structure"], rows["band_gap_eV"])
        label = f"4 × 5 grid search, n_jobs={n_jobs}"
        if is_precomputed:
            label += ", after a transform"
        yield f"{label}: featurizations a structure", f"{counter.stat().st_size / count:.3f}"
    counter.unlink()


PARTS = {
    "speedup": measure_speedup,
    "passes": measure_passes,
    "cached": measure_cached,
    "memory": measure_memory,
    "search": measure_search,
}


def main():
    arguments = build_argument_parser(__doc__, PARTS).parse_args()
    table = load_dataset(arguments.data, "mp_gap_eform")
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    results = []
    for name in arguments.parts:
        with tempfile.TemporaryDirectory(dir=OUTPUT_DIRECTORY) as directory:
            results += PARTS[name](table, Path(directory))
    print_table(["measure", "result"], results)


if __name__ == "__main__":
    main()
