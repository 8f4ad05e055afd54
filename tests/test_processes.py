import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

# Each leaves idle workers, and one pool has more workers than there were tasks.
POOLS = {
    "featurizer": """
from rosa_sklearn.execution import Batch, Job
from ase.build import bulk
Batch([Job("size", "size", 1, lambda g: len(g.numbers), n_jobs=3)], [bulk("Cu"), bulk("Si")])
""",
    "spawn": """
from concurrent.futures import ProcessPoolExecutor
from rosa_sklearn._processes import exit_with_parent
pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), exit_with_parent)
pool.submit(int).result()
""",
}
PRINT_WORKER_PIDS = (
    "print(*[child.pid for child in multiprocessing.active_children()], flush=True); input()"
)


def has_exited(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.parametrize("pool", POOLS)
def test_workers_do_not_outlive_a_killed_parent(pool):
    command = [sys.executable, "-c", "import multiprocessing" + POOLS[pool] + PRINT_WORKER_PIDS]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, cwd=Path(__file__).parents[1], **pipes) as parent:
        workers = [psutil.Process(int(pid)) for pid in parent.stdout.readline().split()]
        assert workers
        assert not any(map(has_exited, workers))
        parent.kill()
    for _ in range(300):
        if not (alive := [worker for worker in workers if not has_exited(worker)]):
            break
        psutil.wait_procs(alive, timeout=0.1)
    for worker in alive:
        worker.kill()
    assert not alive
