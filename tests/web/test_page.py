"""The page's main workflows, in Chromium and Firefox."""

import io
import shutil

import ase.io
import pandas as pd
import pytest
from ase.build import molecule
from selenium.webdriver import ActionChains, Keys

from rosa_sklearn.web import _pool
from tests.web.samples import WATER, XENON, wait_until, write_file
from tools.make_fixtures import make_rock_salt


def test_a_prediction_from_the_keyboard(page, server, titania, sample_directory):
    path = sample_directory / "particle.xyz"
    assert page.press_keys(Keys.TAB) == "file"
    page.choose_files(path)
    page.press_keys(Keys.TAB, "300", Keys.ENTER)
    expected = titania.model.predict(pd.DataFrame({"structure": [path], "temperature_K": 300}))[0]
    value, unit = page.wait_for_text(".prediction").split()
    assert unit == "eV/atom"
    assert float(value.replace("−", "-")) == pytest.approx(expected, abs=1e-3)
    assert page.wait_for_text(".uncertainty").startswith("90% interval: −8.8")
    assert page.get_texts(".verdict") == ["Familiar"]
    assert "Temperature" in page.wait_for_text(".contributions")
    assert page.get_texts("#density-panel button") == ["Calculate it"]

    tab_stops = [page.press_keys(Keys.TAB) for _ in range(13)]
    assert tab_stops[:4] == ["submit", "allow-missing-atoms", "download", "Structure"]
    assert tab_stops[-4:] == ["particle", "", "viewer", "Calculate it"]
    assert page.press_keys(Keys.ENTER) == "density-panel"
    snapshot_script = "return document.getElementById('viewer').toDataURL()"
    before = page.run_script(snapshot_script)
    page.find_element("#viewer").send_keys(Keys.ARROW_RIGHT)
    assert page.run_script(snapshot_script) != before
    loaded = page.run_script(
        "return performance.getEntriesByType('resource').map((entry) => entry.name)"
    )
    assert {url.startswith(server.url) for url in loaded} == {True}


def test_numbers_are_parsed_strictly_and_old_results_are_hidden(page, sample_directory, tmp_path):
    page.choose_files(write_file(tmp_path, "water.xyz", WATER))
    for text, message in ("3o0", "not “3o0”"), ("1,500", "1500 or 1.5"), (" ", "Give a value"):
        page.submit_input(text)
        assert "Temperature (K)" in page.wait_for_text("#form-error", message)
        assert not page.get_texts("#results")
    page.submit_input("30,5")
    page.wait_for_text("#source", "temperature = 30.5 K")
    page.press_keys(Keys.BACKSPACE)
    assert not page.get_texts("#results, #details")
    page.submit_input("−1e1")
    page.wait_for_text("#source", "temperature = −10 K")
    page.choose_files(sample_directory / "rutile.cif")
    assert not page.get_texts("#results, #details")
    page.click_element("#restore")
    assert page.download_csv()["temperature_K"].tolist() == [30.5, -10]


def test_a_batch_is_sorted_explored_and_downloaded(page, server, salts, tmp_path):
    server.start_serving(salts.pool)
    page.open_page(server)
    assert page.get_texts("h1") == ["Predict length, volume and state"]
    crystals = [make_rock_salt("MgO", a) for a in (4.3, 4.1, 4.2)] + [make_rock_salt("MnO", 4.45)]
    ase.io.write(salts_file := tmp_path / "salts.extxyz", crystals)
    molecule("C6H6").write(benzene := tmp_path / '=1+1,"é.xyz')
    invalid = write_file(tmp_path, "<img src=x>.cif", b"no crystal")
    page.choose_files(
        invalid, salts_file, benzene, write_file(tmp_path, "large.xyz", b" " * 1_000_001)
    )
    page.click_element("#submit")
    page.wait_for_text("#status", "7 rows · 2 unfamiliar · 2 failed")
    assert page.get_column(2) == ["", "MgO", "MgO", "MgO", "MnO", "C6H6", ""]
    unreadable, large = page.get_texts(".problem")
    assert unreadable.startswith("Cannot read <img src=x>.cif: no structure was found.")
    assert not page.get_texts("img")
    assert large.endswith("--max-megabytes 2.")

    page.click_element("th:nth-child(5) button")
    ascending = page.get_column(1)
    assert [name[-1] for name in ascending if name[-1] in "012"] == ["1", "2", "0"]
    page.press_keys(Keys.ENTER)
    assert page.get_column(1) == ascending[4::-1] + ascending[5:]  # failed rows stay last

    saved = page.download_csv()
    assert saved["formula"].fillna("").tolist() == page.get_column(2)
    assert saved["problem"].notna().tolist() == [False] * 5 + [True] * 2
    expected = salts.size.assess(crystals)["volume"]
    for csv_column, assess_column in ("volume", "prediction"), ("volume_high", "high"):
        actual = saved.set_index("id")[csv_column][[f"salts@{row}" for row in range(4)]]
        assert actual.tolist() == pytest.approx(expected[assess_column].tolist())
    [row] = saved.query("formula == 'C6H6'").to_dict("records")
    assert (row["file"], row["state"], row["volume_high"]) == ("'" + benzene.name, "'=gas", 1e999)
    endpoint = f"return fetch('api/predict/a.xyz', {{method: 'POST', body: {WATER.decode()!r}}})"
    endpoint_csv = page.run_script(f"{endpoint}.then((answer) => answer.json())")["csv"]
    assert [*saved.drop(columns=["formula", "problem"])] == [
        *pd.read_csv(io.StringIO(endpoint_csv))
    ]

    assert saved["volume_nearest_formula"].dropna().tolist() == ["MgO"] * 5

    page.click_element("th:nth-child(1) button")
    page.click_element(f"#rows tr:nth-child({page.get_column(1).index('salts@2') + 1}) .name")
    assert page.press_keys(Keys.ARROW_DOWN) == "salts@3"
    assert "contains no Mn" in page.wait_for_text("#warnings")
    label = salts.size.assess(crystals[3:])["length", "nearest_label"].item()
    assert f"labelled {label:.4g}." in page.wait_for_text("#nearest", "row is MgO (")
    page.find_element("#output-select").send_keys("state")
    page.wait_for_text("#explanation-panel", "no training rows")


def test_a_submission_during_a_calculation_is_queued(page, lock_file, tmp_path):
    page.choose_files(write_file(tmp_path, "slow.xyz", XENON))
    page.submit_input("1")
    wait_until(lock_file.exists)
    page.choose_files(write_file(tmp_path, "water.xyz", WATER))
    page.submit_input("2")
    page.wait_for_text("#status", "0 of 2 rows done")
    assert page.get_texts("#rows .pending") == ["Calculating…", "Waiting"]
    lock_file.unlink()
    page.wait_for_text("#status", "2 rows ·")
    assert (page.get_column(2), page.get_column(4)) == (["Xe", "H2O"], ["1", "2"])


@pytest.mark.parametrize("action", ["reload", "stop"])
def test_an_abandoned_job_is_cancelled(page, server, lock_file, tmp_path, monkeypatch, action):
    # That stopping a job frees its worker is tested without a browser.
    monkeypatch.setattr(_pool, "_schedule_cancellation", lambda _: lock_file.unlink())
    page.choose_files(write_file(tmp_path, "slow.xyz", XENON))
    page.submit_input("1")
    wait_until(lock_file.exists)
    if action == "reload":
        page.open_page(server)
    else:
        page.click_element("#stop")
    page.choose_files(write_file(tmp_path, "water.xyz", WATER))
    page.submit_input("2")
    page.wait_for_text(".prediction")
    assert page.get_column(1) == ["water"]


def test_the_page_survives_server_restarts(page, server, titania, salts, tmp_path):
    server.stop_serving()
    page.choose_files(write_file(tmp_path, "water.xyz", WATER))
    page.submit_input("5")
    assert "rosa-sklearn serve" in page.wait_for_text("#offline")
    server.start_serving(titania.pool)
    page.wait_for_text(".prediction")
    assert not page.get_texts("#offline")

    server.start_serving(salts.pool)
    page.wait_for_text("h1", "volume and state")
    assert not page.get_texts("#input-0, #results, #details")
    assert page.download_csv("#download-obsolete")["energy_eV_atom"].notna().tolist() == [True]
    page.click_element("#submit")
    page.wait_for_text("#rows", "=gas")


def test_a_failed_description_request_is_retried(page, server, titania, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(titania.pool.description, "jobs", float("nan"))  # which JSON cannot encode
        page.browser.get(server.url)
        assert "rosa-sklearn serve" in page.wait_for_text("#offline")
    page.wait_for_text("h1", "Predict energy")


def test_archives_tables_and_prefixed_names_are_read(salts_page, tmp_path):
    (directory := tmp_path / "members").mkdir()
    make_rock_salt("MgO", 4.1).write(cif_path := directory / "magnesia.cif")
    archives = [shutil.make_archive(tmp_path / "set", name, directory) for name in ("zip", "gztar")]
    table = pd.DataFrame({"id": ["first", "second"], "cif": cif_path.read_text()})
    table.to_csv(csv_path := tmp_path / "table.csv", index=False)
    lammps_path = tmp_path / "data.periclase"
    make_rock_salt("MgO", 4.1).write(lammps_path, format="lammps-data", masses=True)
    salts_page.submit_files(*archives, csv_path, lammps_path)
    assert salts_page.wait_for_text("#status[aria-busy=false]", "row") == "5 rows"
    saved = salts_page.download_csv()
    assert saved["formula"].tolist() == ["MgO"] * 5
    assert saved["length"].tolist() == pytest.approx([saved["length"][0]] * 5)
    assert salts_page.get_texts(".file-name") == ["set.zip/magnesia.cif", "set.tar.gz/magnesia.cif"]


def test_failed_rows_are_restored_too(salts_page, tmp_path):
    water_path = write_file(tmp_path, "water.xyz", WATER)
    salts_page.submit_files(water_path, write_file(tmp_path, "invalid.cif", b"no crystal"))
    salts_page.wait_for_text("#status", "2 rows · 1 unfamiliar · 1 failed")
    salts_page.choose_files(water_path)
    salts_page.click_element("#restore")
    assert salts_page.get_column(1) == ["water", "invalid.cif"]
    assert salts_page.download_csv()["problem"].notna().tolist() == [False, True]


@pytest.mark.parametrize("width", [320, 1280])
def test_a_stopped_batch_lists_its_unfinished_files_and_resumes(
    page, lock_file, tmp_path, monkeypatch, width
):
    monkeypatch.setattr(_pool, "_schedule_cancellation", lambda _: None)
    page.set_width(width)
    page.choose_files(write_file(tmp_path, "slow.xyz", XENON))
    page.submit_input("1")
    wait_until(lock_file.exists)
    stop_offset_script = """const box = document.getElementById('stop').getBoundingClientRect();
        return [box.x, box.y + scrollY]"""
    initial_offset = pytest.approx(page.run_script(stop_offset_script), abs=1)
    page.click_element("#stop")
    assert page.get_texts("#status") == ["Stopped · 0 of 1 row done"]
    assert page.get_texts("#stopped-files, #rows .pending") == ["slow.xyz", "Not calculated"]
    assert page.download_csv()["problem"].tolist() == ["Not calculated: the batch was stopped."]
    assert page.run_script(stop_offset_script) == initial_offset

    lock_file.unlink()
    page.click_element("#resume")
    wait_until(lock_file.exists)  # the job is running again
    lock_file.unlink()
    page.wait_for_text("#status", "1 row · 1 unfamiliar")
    assert not page.get_texts("#stopped")
    assert page.run_script(stop_offset_script) == initial_offset


def test_a_repeated_submission_is_queued_once(salts_page, lock_file, tmp_path):
    salts_page.choose_files(write_file(tmp_path, "slow.xyz", XENON))
    submit_button = salts_page.find_element("#submit")
    ActionChains(salts_page.browser, duration=0).double_click(submit_button).perform()
    wait_until(lock_file.exists)
    # The handler's promise resolves once the submission has been queued or ignored.
    salts_page.run_script("return document.getElementById('form').onsubmit(new Event('submit'))")
    lock_file.unlink()
    salts_page.wait_for_text("#status[aria-busy=false]", "row")
    assert salts_page.get_column(1) == ["slow"]
    assert not salts_page.get_texts("#restore")


def test_the_offline_notice_is_in_view_and_names_the_models(salts_page, server, salts, tmp_path):
    make_rock_salt("MgO", 4.2).write(path := tmp_path / "a.cif")
    salts_page.submit_files(path)
    salts_page.wait_for_text(".contributions")
    server.stop_serving()
    salts_page.find_element("#output-select").send_keys("Volume")
    salts_page.run_script("scrollTo(0, document.body.scrollHeight)")
    salts_page.wait_for_text("#offline", "the same models (size and phase)")
    [box] = salts_page.get_boxes("#offline")
    assert 0 < box["top"] < box["bottom"] <= salts_page.run_script("return innerHeight")
    assert salts_page.get_texts("#explanation-panel") == ["Waiting for the server…"]
    server.start_serving(salts.pool)
    salts_page.wait_for_text("#explanation-panel", "moves the volume")
