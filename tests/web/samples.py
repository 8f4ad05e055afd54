"""Sample structures, a server that tests can stop and start, and jobs that fail."""

import asyncio
import os
import socket
import sys
import time
from pathlib import Path
from threading import Thread

import numpy as np
import uvicorn
from ase.spacegroup import crystal

from rosa_sklearn.web import _worker
from rosa_sklearn.web._server import create_app

SERVE_COMMAND = [
    sys.executable,
    "-c",
    "from rosa_sklearn.cli._commands import main; main()",
    "serve",
]
WATER = b"3\n\nO 0 0 0\nH 0.96 0 0\nH -0.24 0.93 0\n"
XENON = b"1\n\nXe 0 0 0\n"  # blocks in `assess_with_faults`
RADON = b"1\n\nRn 0 0 0\n"  # kills its worker
MISSING_ATOMS_CIF = (
    Path(__file__).parents[1] / "io/samples/hydrogens-not-located.cif"
).read_bytes()

_assess_structures = _worker.assess_structures


def make_rutile():
    sites, cell = [(0, 0, 0), (0.305, 0.305, 0)], [4.594, 4.594, 2.959, 90, 90, 90]
    atoms = crystal(["Ti", "O"], sites, spacegroup=136, cellpar=cell)
    atoms.info = {}
    return atoms


def make_particle(temperature, seed):
    block = make_rutile().repeat((4, 4, 6))
    atoms = block[np.linalg.norm(block.positions - block.cell.sum(axis=0) / 2, axis=1) < 6.5]
    atoms.pbc, atoms.cell = False, None
    atoms.rattle(1e-4 * temperature, seed)
    return atoms


def assess_with_faults(lock_file, payloads, input_values):
    """Radon kills the worker. Xenon creates `lock_file`, and blocks until a test deletes it."""
    numbers = {number for payload in payloads for number in payload.numbers}
    if 86 in numbers:
        os._exit(1)
    if 54 in numbers:
        Path(lock_file).touch()
        while Path(lock_file).exists():
            time.sleep(0.01)
    return _assess_structures(payloads, input_values)


def skip_calculation(*_):
    raise ValueError("The test skips this calculation.")


def loop_forever(*_):
    while True:
        pass


def write_file(directory, name, content):
    (directory / name).write_bytes(content)
    return directory / name


def wait_until(condition, timeout=90):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return result


class InProcessServer:
    """A server in this process. It keeps its port, and restarts without starting workers."""

    def __init__(self):
        self.port, self._server, self._loop = 0, None, asyncio.new_event_loop()
        Thread(target=self._loop.run_forever, daemon=True).start()

    def start_serving(self, pool):
        self.stop_serving()
        listener = socket.create_server(("127.0.0.1", self.port))
        self.port = listener.getsockname()[1]
        self.url = f"http://127.0.0.1:{self.port}/"
        self.app = create_app(pool, {"127.0.0.1"})
        config = uvicorn.Config(self.app, log_level="critical", timeout_graceful_shutdown=0.1)
        self._server = uvicorn.Server(config)
        self._serving_future = asyncio.run_coroutine_threadsafe(
            self._server.serve([listener]), self._loop
        )
        wait_until(lambda: self._server.started)

    def stop_serving(self):
        if self._server:
            self._server.should_exit = True
            self._serving_future.result(30)
            # A connection opened during shutdown would stay usable, since the process continues.
            for connection in list(self._server.server_state.connections):
                self._loop.call_soon_threadsafe(connection.shutdown)
            self._server = None
