"""What the page displays of structures and properties, and its layout."""

from pathlib import Path

import pytest
from ase.build import bulk
from pymatgen.core import Lattice, Structure
from selenium.webdriver import Keys

from tests.web.samples import MISSING_ATOMS_CIF, WATER, wait_until, write_file
from tools.make_fixtures import make_rock_salt

MAGNESIA_PATH = Path(__file__).parents[2] / "examples/crystals/MgO.cif"
LIST_BONDS = """return (async () => {
    const { buildSpheres, findBonds } = await import("./geometry.js");
    const response = await fetch("api/predict/a.cif", { method: "POST", body: arguments[0] });
    const { structure } = await response.json();
    const bonds = findBonds(buildSpheres(structure), structure.lattice);
    return bonds.map((pair) => pair.map((sphere) => sphere.element).sort().join("-"));
})()"""


def test_columns_are_named_by_target_and_unit(page, tmp_path):
    page.choose_files(write_file(tmp_path, "water.xyz", WATER))
    page.submit_input("5")
    page.wait_for_text(".prediction")
    assert page.get_texts("h1") == ["Predict energy"]
    headers = [text.split() for text in page.get_texts("th.number")]
    assert headers == [["Atoms"], ["Temperature", "K"], ["Energy", "eV/atom"]]


def test_rows_with_similar_names_are_distinct(salts_page, tmp_path):
    long_name = "a_very_long_name_of_a_relaxed_candidate_structure_number_"
    paths = [tmp_path / name for name in ("a/POSCAR", "b/POSCAR", f"{long_name}1.cif")]
    for path in paths:
        path.parent.mkdir(exist_ok=True)
        make_rock_salt("MgO", 4.2).write(path)
    salts_page.submit_files(*paths)
    salts_page.wait_for_text("#status[aria-busy=false]", "3 rows")
    expected = ["POSCAR", "POSCAR (2)", f"{long_name}1"]
    assert salts_page.get_column(1) == salts_page.download_csv()["id"].tolist() == expected
    assert salts_page.get_overflow("#rows tr:last-child .name") == 0
    assert salts_page.get_overflow("#rows tr:last-child td") == 0


def test_occupancies_and_missing_atoms_are_in_the_table_and_the_csv(salts_page, tmp_path):
    species = [{"Na": 0.5, "K": 0.5}, "Cl"]
    mixed = Structure.from_spacegroup(225, Lattice.cubic(6), species, [[0] * 3, [0.5] * 3])
    mixed.to(mixed_path := tmp_path / "mixed.cif")
    salts_page.submit_files(mixed_path, write_file(tmp_path, "partial.cif", MISSING_ATOMS_CIF))
    problem = salts_page.wait_for_text(".problem")
    [option] = salts_page.get_texts(".checkbox")
    assert f"tick “{option.strip()}”" in problem
    assert "allow_missing_atoms" not in problem

    salts_page.wait_for_text("#status[aria-busy=false]")
    salts_page.click_element(".checkbox")
    salts_page.click_element("#submit")
    salts_page.wait_for_text("#status[aria-busy=false]", "2 rows")
    saved = salts_page.download_csv()
    assert saved["problem"].isna().all()
    assert salts_page.get_column(2)[0] == saved["formula"][0] == "K0.5Na0.5Cl"
    assert saved["partial_occupancies"][0] == "Na 0.5, K 0.5"
    assert "H" in (missing_atoms := saved["missing_atoms"][1])
    assert salts_page.get_texts(".caveat") == [
        "occupancy Na 0.5, K 0.5",
        f"missing {missing_atoms}",
    ]


def test_a_cell_of_another_size_gets_advice_for_the_page(salts_page, tmp_path):
    make_rock_salt("MgO", 4.2).repeat(2).write(path := tmp_path / "supercell.cif")
    salts_page.submit_files(path)
    warnings = salts_page.wait_for_text("#warnings", "atom count")
    assert "Submit a cell" in warnings
    assert "Set extensive" not in warnings


def test_cations_bridged_by_a_periodic_image_are_not_bonded(salts_page, tmp_path):
    bulk("MgO", "rocksalt", a=4.21, cubic=True).write(cubic_path := tmp_path / "cubic.cif")
    assert set(salts_page.run_script(LIST_BONDS, MAGNESIA_PATH.read_text())) == {"Mg-O"}
    # A 3 × 3 × 3 block of atoms has 54 bonds, and each is listed from both ends.
    assert salts_page.run_script(LIST_BONDS, cubic_path.read_text()) == ["Mg-O"] * 108


@pytest.mark.usefixtures("enable_dft")
def test_atoms_are_coloured_by_charge_and_moment(salts_page, tmp_path):
    make_rock_salt("MnO", 4.45).write(path := tmp_path / "a.cif")
    salts_page.submit_files(path)
    salts_page.wait_for_text("#density-panel", "spin down")
    salts_page.click_element("[value=charges]")
    assert salts_page.wait_for_text("#legend").split()[:4:3] == ["O", "Mn"]
    assert [text[0] for text in salts_page.get_texts(".swatch")] == ["−", "+"]
    salts_page.press_keys(Keys.ARROW_RIGHT)
    assert 4 < float(salts_page.get_texts(".swatch")[1]) < 5.1


@pytest.mark.usefixtures("enable_dft")
def test_the_ready_models_are_readable_at_every_width(page, server, ready_pool, tmp_path):
    server.start_serving(ready_pool)
    page.open_page(server)
    bulk("Og", "fcc", a=6.3).write(oganesson_path := tmp_path / "superheavy.cif")
    page.submit_files(MAGNESIA_PATH, oganesson_path, write_file(tmp_path, "a.cif", b"no crystal"))
    page.wait_for_text("#status[aria-busy=false]", "3 rows")
    assert "_" not in " ".join(page.get_texts("h1, th, select"))
    assert " eV" in page.wait_for_text("#explanation-panel", "moves the band gap from")
    assert "Gaps and moments with spin M" in page.get_texts(".group-name")
    assert all(page.get_texts(".group-description"))
    wait_until(lambda: page.get_boxes("svg"))

    get_chart_scale = "return document.querySelector('svg').getScreenCTM().a"
    for width in 1920, 1280, 320:
        page.set_width(width)
        for selector in "html", "#table-viewport", ".problem":
            assert page.get_overflow(selector) == 0
        assert min(box["width"] for box in page.get_boxes(".bar-track")) > 120
        wait_until(lambda: page.run_script(get_chart_scale) == pytest.approx(1, abs=0.01))
        page.browser.save_screenshot(tmp_path / f"{width}.png")
    targets = page.get_boxes("button, select, .field-control, .checkbox, .toggle")
    assert min(min(box["width"], box["height"]) for box in targets) >= 44

    page.click_element("#rows tr:nth-child(2) .name")
    page.wait_for_text("#warnings", "contains no Og")
