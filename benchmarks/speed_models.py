"""Time the recommended model from Python, the command line and the web page, on one core.

Run ``python -m benchmarks.speed_models DATA_DIRECTORY``. The model learns bulk moduli from 1,000
crystals and predicts 1,000 others. Times are wall times, and the median of several runs. The
"python" part takes CPU time instead, and interleaves the two sides of a comparison.
"""

import http.client
import pickle
import re
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
from sklearn.pipeline import make_pipeline
from threadpoolctl import threadpool_limits
from xgboost import XGBRegressor

from benchmarks._common import (
    COMMAND,
    OUTPUT_DIRECTORY,
    build_argument_parser,
    load_dataset,
    measure_cpu_seconds,
    measure_wall_seconds,
    print_table,
)
from rosa_sklearn import load_model, make_featurizer, make_regressor, read_structures, save_model

ROW_COUNT = 1000
UPLOAD_COUNT = 20
DIRECTORY_FILE_COUNT = 2000
PICKLE_SCRIPT = "import pickle, sys; pickle.load(open(sys.argv[1], 'rb')).predict(sys.argv[2:])"
CACHE_SCRIPT = (
    "import sys, rosa_sklearn as r; "
    "r.make_featurizer(memory=sys.argv[1]).transform(r.read_structures(sys.argv[2])['structure'])"
)
UPLOAD_DELAY = 10  # seconds that a person takes to open the page and choose a file


def measure_median_seconds(function, *arguments, repeats=5):
    """Return the median time, after a warm-up run that loads the code and fills the caches."""
    function(*arguments)
    return median(measure_wall_seconds(function, *arguments) for _ in range(repeats))


def measure_interleaved(functions, *arguments, repeats):
    """Return each function's median CPU time. The first round is a warm-up."""
    rounds = [
        [measure_cpu_seconds(function, *arguments) for function in functions]
        for _ in range(repeats + 1)
    ]
    return np.median(rounds[1:], axis=0)


def run_command(*command):
    subprocess.run(command, check=True, capture_output=True)


class ModelBenchmark:
    """A fitted model, its peer and their files. Each part yields (case, s, baseline, s)."""

    def __init__(self, data, directory):
        table = load_dataset(data, "mp_elastic")
        self.structures, self.directory = table["structure"].tolist(), directory
        train_structures, moduli = self.structures[:ROW_COUNT], table["K_VRH_GPa"][:ROW_COUNT]
        self.test_structures = self.structures[ROW_COUNT : 2 * ROW_COUNT]
        self.file = directory / "modulus.model"
        fitted = make_regressor(network=True, random_state=0, memory=OUTPUT_DIRECTORY / "features")
        fitted.fit(train_structures, moduli)
        save_model(fitted, self.file)
        self.trees = XGBRegressor(n_jobs=1).fit(
            fitted.featurizer_.transform(train_structures), moduli
        )
        self.model = load_model(self.file)
        self.without_network = load_model(self.file)
        self.without_network.network_ = None
        self.pickle = directory / "modulus.pickle"
        self.pickle.write_bytes(pickle.dumps(self.model))

    def time_python(self):
        pipeline = make_pipeline(make_featurizer(), self.trees)
        for count, repeats in (1, 200), (ROW_COUNT, 9):
            without_network = self.without_network
            functions = (
                pipeline.predict,
                without_network.predict_interval,
                self.model.predict_interval,
            )
            peer, *measured = measure_interleaved(
                functions, self.test_structures[:count], repeats=repeats
            )
            for preposition, duration in zip(("without", "with"), measured, strict=True):
                yield (
                    f"intervals of {count:,} cached, {preposition} the network",
                    duration,
                    "one XGBoost",
                    peer,
                )
        functions = lambda: load_model(self.file), lambda: pickle.loads(self.pickle.read_bytes())
        measured, unpickle = measure_interleaved(functions, repeats=5)
        yield "`load_model`", measured, "`pickle`, unchecked", unpickle

    def time_commands(self):
        baseline = measure_median_seconds(run_command, sys.executable, "-c", "import typer")
        yield (
            "`rosa-sklearn --help`",
            measure_median_seconds(run_command, *COMMAND, "--help"),
            "`import typer`",
            baseline,
        )

        [cif] = self._write_files("one", self.test_structures[:1], "cif")

        def run_prediction():
            with TemporaryDirectory() as cache:
                run_command(*COMMAND, "predict", self.file, cif, "--cache", cache)

        script = measure_median_seconds(
            run_command, sys.executable, "-c", PICKLE_SCRIPT, self.pickle, cif, repeats=3
        )
        case = "`rosa-sklearn predict`, one CIF"
        yield (
            case,
            measure_median_seconds(run_prediction, repeats=3),
            "a script with the pickled model",
            script,
        )

    def time_featurize(self):
        """The files are of a few hundred crystals, so that filling the cache is fast."""
        files = self._write_files(
            "many", self.test_structures[: DIRECTORY_FILE_COUNT // 10] * 10, "vasp"
        )
        source, cache = files[0].parent, self.directory / "cache"
        baseline = measure_median_seconds(
            run_command, sys.executable, "-c", CACHE_SCRIPT, cache, source, repeats=1
        )
        for suffix in "csv", "parquet":
            options = "--cache", cache, "--output", self.directory / f"rows.{suffix}"
            measured = measure_median_seconds(
                run_command, *COMMAND, "featurize", source, *options, repeats=1
            )
            case = f"`rosa-sklearn featurize`, {len(files):,} cached files to {suffix}"
            yield case, measured, "a script that writes nothing", baseline

    def time_web(self):
        rng = np.random.default_rng(0)
        crystals = [atoms.copy() for atoms in self.test_structures[: UPLOAD_COUNT + 1]]
        for atoms in crystals:  # so that they are in no cache
            atoms.set_cell(atoms.cell * rng.uniform(0.99, 1.01), scale_atoms=True)
        cifs = self._write_files("uploads", crystals, "cif")
        command = [*COMMAND, "serve", self.file, "--port", "0"]
        with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
            try:
                port = int(re.search(r"http://\S+:(\d+)/", server.stderr.readline())[1])
                time.sleep(UPLOAD_DELAY)
                measured = [measure_wall_seconds(upload_file, port, cif) for cif in cifs]
            finally:
                server.terminate()
        self.model.predict(self.test_structures[:1])
        baselines = [measure_wall_seconds(self._predict_file, cif) for cif in cifs]
        baseline_name = "reading and `predict` in Python"
        yield (
            f"web page, first upload, {UPLOAD_DELAY} s after the start",
            measured[0],
            baseline_name,
            baselines[0],
        )
        yield "web page, later uploads", median(measured[1:]), baseline_name, median(baselines[1:])

    def _predict_file(self, path):
        return self.model.predict(read_structures(path)["structure"])

    def _write_files(self, name, structures, suffix):
        (self.directory / name).mkdir()
        paths = [self.directory / name / f"{number}.{suffix}" for number in range(len(structures))]
        for path, atoms in zip(paths, structures, strict=True):
            atoms.write(path)
        return paths


def upload_file(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
    connection.request("POST", f"/api/predict/{path.name}", path.read_bytes())
    with connection.getresponse() as response:
        if (text := response.read()) and response.status != 200:
            raise RuntimeError(text)


def main():
    arguments = build_argument_parser(
        __doc__, ["python", "commands", "featurize", "web"]
    ).parse_args()
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory(dir=OUTPUT_DIRECTORY) as directory, threadpool_limits(1):
        benchmark = ModelBenchmark(arguments.data, Path(directory))
        rows = (
            (
                case,
                f"{measured * 1e3:,.1f}",
                baseline_name,
                f"{baseline * 1e3:,.1f}",
                f"{measured / baseline:.2f}",
            )
            for part in arguments.parts
            for case, measured, baseline_name, baseline in getattr(benchmark, f"time_{part}")()
        )
        print_table(["case", "ms", "baseline", "baseline, ms", "ratio"], rows)


if __name__ == "__main__":
    main()
