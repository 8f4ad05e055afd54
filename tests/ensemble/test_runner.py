"""Time limits, crashes and orphans."""

import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest
from sklearn import config_context
from sklearn.compose import make_column_transformer
from sklearn.exceptions import FitFailedWarning
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from rosa_sklearn import CooperativeEnsembleRegressor

HANGING_FIT = """
import os, pathlib, time
from sklearn.linear_model import Ridge
from rosa_sklearn import CooperativeEnsembleRegressor

class Hanging(Ridge):
    def fit(self, X, y):
        pathlib.Path({directory!r}, str(os.getpid())).touch()
        time.sleep(600)

CooperativeEnsembleRegressor(
    [("hangs", Hanging())], early_stopping=False, n_jobs=2, time_limit={time_limit}
).fit([[0], [1]], [0, 1])
"""


def test_hanging_and_crashing_members_are_killed_and_dropped(tmp_path):
    def block_forever(X):
        (tmp_path / str(os.getpid())).touch()
        time.sleep(600)

    steps = {"hangs": block_forever, "crashes": lambda X: os._exit(3), "works": lambda X: 2 * X}
    cohort = [(name, make_pipeline(FunctionTransformer(f), Ridge())) for name, f in steps.items()]
    X = np.random.default_rng(0).normal(size=(30, 2))
    model = CooperativeEnsembleRegressor(cohort, cv=2, time_limit=1.5, n_jobs=2, random_state=0)
    with pytest.warns(FitFailedWarning):
        model.fit(X, X[:, 0])

    assert model.results_.loc["hangs", "reason"].startswith("too slow")
    assert "Abnormal termination" in model.results_.loc["crashes", "reason"]
    assert model.score(X, X[:, 0]) > 0.99
    hung_pids = [int(path.name) for path in tmp_path.iterdir()]
    assert hung_pids
    assert not any(map(psutil.pid_exists, hung_pids))


def test_scikit_learns_settings_hold_under_a_time_limit():
    X = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 2)), columns=["a", "b"])
    by_name = make_column_transformer(("passthrough", ["a"]))
    cohort = [("ridge", make_pipeline(StandardScaler(), by_name, Ridge()))]
    with config_context(transform_output="pandas"):
        model = CooperativeEnsembleRegressor(cohort, cv=2, time_limit=60).fit(X, X["a"])
        assert model.score(X, X["a"]) > 0.99


def wait_until(condition, timeout):
    deadline = time.monotonic() + timeout
    while not condition() and time.monotonic() < deadline:
        time.sleep(0.05)
    return condition()


def has_exited(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("time_limit", [None, 600])
def test_workers_exit_when_their_parent_is_killed(time_limit, tmp_path):
    code = HANGING_FIT.format(directory=str(tmp_path), time_limit=time_limit)
    with subprocess.Popen([sys.executable, "-c", code], cwd=Path(__file__).parents[2]) as parent:
        wait_until(lambda: len(list(tmp_path.iterdir())) == 2 or parent.poll() is not None, 120)
        workers = [psutil.Process(int(path.name)) for path in tmp_path.iterdir()]
        parent.kill()
    try:
        assert len(workers) == 2
        assert wait_until(lambda: all(map(has_exited, workers)), 20)
    finally:
        for worker in workers:
            with suppress(psutil.NoSuchProcess):
                worker.kill()
