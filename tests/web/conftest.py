from functools import partial
from types import SimpleNamespace

import httpx
import numpy as np
import pandas as pd
import pytest
from ase.build import molecule
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

from rosa_sklearn import SymmetryFunctionFeaturizer, electronic_structure, save_model
from rosa_sklearn.discovery import get_ready_model_files
from rosa_sklearn.web import Settings, _worker
from rosa_sklearn.web._pool import open_worker_pool
from tests.models.samples import make_fast_regressor, make_table
from tests.web import browsers
from tests.web.page_driver import PageDriver
from tests.web.samples import (
    InProcessServer,
    assess_with_faults,
    make_particle,
    make_rutile,
    skip_calculation,
)
from tools.make_fixtures import make_rock_salt

SETTINGS = Settings(0.9, 300, 10**6, 300, 1)
_compute_electronic_structure = _worker.compute_electronic_structure


@pytest.fixture(scope="session")
def sample_directory(tmp_path_factory):
    return tmp_path_factory.mktemp("served")


@pytest.fixture(scope="session")
def titania(sample_directory):
    """A synthetic energy of TiO₂ particles, with the temperature as an input, and sample files."""
    temperatures = np.linspace(0, 1000, 21)
    X = make_table(
        map(make_particle, temperatures, range(21), strict=True), temperature_K=temperatures
    )
    y = -8.9 + 1.3e-4 * temperatures + np.random.default_rng(0).normal(0, 0.002, 21)
    model = make_fast_regressor().fit(X, y)
    save_model(model, sample_directory / "energy.model", target="energy_eV_atom")
    make_particle(300, 99).write(sample_directory / "particle.xyz")
    make_rutile().write(sample_directory / "rutile.cif")
    # The model has the name of its input, which the page must not mistake for the target.
    with open_worker_pool({"temperature_K": sample_directory / "energy.model"}, SETTINGS) as pool:
        yield SimpleNamespace(model=model, model_path=sample_directory / "energy.model", pool=pool)


@pytest.fixture(scope="session")
def salts(sample_directory):
    """Two models without inputs: one of two targets, and a pipeline that classifies."""
    lengths = [4.0 + step / 50 for step in range(20)]
    labels = pd.DataFrame({"length": lengths, "volume": [a**3 for a in lengths]})
    size = make_fast_regressor(bounds=(0, None)).fit(
        [make_rock_salt("MgO", a) for a in lengths], labels
    )
    phase = make_pipeline(SymmetryFunctionFeaturizer(), KNeighborsClassifier(1))
    phase.fit([make_rock_salt("MgO", 4.2), molecule("H2O")], ["solid", "=gas"])
    files = {name: sample_directory / f"{name}.model" for name in ("size", "phase")}
    save_model(size, files["size"])
    save_model(phase, files["phase"], target="state")
    with open_worker_pool(files, SETTINGS) as pool:
        yield SimpleNamespace(size=size, model_paths=files, pool=pool)


@pytest.fixture(scope="session")
def ready_pool():
    with open_worker_pool(get_ready_model_files(), SETTINGS) as pool:
        yield pool


@pytest.fixture(scope="session")
def _shared_server():
    server = InProcessServer()
    yield server
    server.stop_serving()


@pytest.fixture
def server(_shared_server, titania):
    _shared_server.start_serving(titania.pool)
    return _shared_server


@pytest.fixture
def lock_file(tmp_path, monkeypatch):
    """The file that exists while xenon blocks a worker."""
    path = tmp_path / "lock_file"
    monkeypatch.setattr(_worker, "assess_structures", partial(assess_with_faults, path))
    yield path
    path.unlink(missing_ok=True)


@pytest.fixture
def client(server):
    with httpx.Client(base_url=server.url, timeout=120, trust_env=False) as client:
        yield client


@pytest.fixture(scope="session", params=["chromium", "firefox"])
def _shared_page(request, tmp_path_factory):
    download_directory = tmp_path_factory.mktemp("browser")
    start_browser = {"chromium": browsers.start_chromium, "firefox": browsers.start_firefox}
    with start_browser[request.param](download_directory) as browser:
        yield PageDriver(browser, download_directory)


@pytest.fixture
def page(_shared_page, server, tmp_path, monkeypatch):
    """The page of `titania`. A screenshot is left in the test's temporary directory."""
    # The page requests this for every selected row. `enable_dft` restores it.
    monkeypatch.setattr(_worker, "compute_electronic_structure", skip_calculation)
    _shared_page.set_width(1280)
    _shared_page.open_page(server)
    yield _shared_page
    _shared_page.browser.save_screenshot(tmp_path / "page.png")
    _shared_page.browser.get("about:blank")


@pytest.fixture
def salts_page(page, server, salts):
    server.start_serving(salts.pool)
    page.open_page(server)
    return page


@pytest.fixture
def enable_dft(page, monkeypatch):
    """Let the page calculate electronic structures, with kernels compiled outside any timeout."""
    electronic_structure(make_rock_salt("MnO", 4.45))
    monkeypatch.setattr(_worker, "compute_electronic_structure", _compute_electronic_structure)
