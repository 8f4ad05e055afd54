"""A private temporary directory through which a process shares its cache with its workers."""

import atexit
import hmac
import multiprocessing
import shutil
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from joblib.externals.loky.backend import resource_tracker


@cache
def get_scratch_path() -> Path:
    # Workers inherit the main process's random key, so they can derive the name and no other user
    # can.
    authentication_key = bytes(multiprocessing.current_process().authkey)
    name = hmac.digest(authentication_key, b"rosa-sklearn", "sha256").hex()[:32]
    return Path(tempfile.gettempdir()) / f"rosa-sklearn-{name}"


def find_scratch_directory() -> Path | None:
    """Return the directory, or None if it has not been created."""
    with suppress(OSError):  # a read-only system has no temporary directory
        if get_scratch_path().is_dir():
            return get_scratch_path()
    return None


def create_scratch_directory() -> None:
    """Create the directory, which is removed when this process exits."""
    # It may exist already. If it cannot be created, each process keeps a private cache.
    with suppress(OSError):
        get_scratch_path().mkdir(mode=0o700)
        # The tracker outlives a killed process, and then removes the directory.
        resource_tracker.register(str(get_scratch_path()), "folder")
        atexit.register(_remove_scratch_directory)


def _remove_scratch_directory() -> None:
    shutil.rmtree(get_scratch_path(), ignore_errors=True)
    resource_tracker.unregister(str(get_scratch_path()), "folder")
