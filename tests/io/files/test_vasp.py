import numpy as np
import pytest

from rosa_sklearn import read_structures
from rosa_sklearn.io import to_validated_geometry
from tests.io.files.calculation_texts import OUTCAR, VASPRUN

CELL = "1\n4 0 0\n0 4 0\n0 0 4\n"
ROWS = "0 0 0\n0.5 0.5 0\n0.5 0 0.5\n"


@pytest.fixture
def write_file(tmp_path):
    def write_text_file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write_text_file


@pytest.mark.parametrize(
    "lines",
    [
        "Pt O\n2 1\nDirect",
        "Pt_pv/6a2f546d O_s\n2 1 ! atoms\n  direct",
        "PT O\n2 1\nDirect",
        "Pt Pt\nO\n1 1\n1\nDirect",
        "Pt O ! elements\n2 1\nSelective dynamics\nDirect",
    ],
)
def test_element_line_variants(write_file, lines):
    rows = ROWS.replace("\n", " T T F\n")
    geometry = to_validated_geometry(write_file("a.vasp", f"x\n{CELL}{lines}\n{rows}"))
    assert geometry.numbers.tolist() == [78, 78, 8]
    np.testing.assert_allclose(geometry.positions, [[0, 0, 0], [2, 2, 0], [2, 0, 2]])


@pytest.mark.parametrize("title", ["Pt O", "Pt2O", "FCC Pt4O2 relaxed", "Pt_pv O", "PtO_2x2"])
def test_vasp_4_elements_from_the_title(write_file, title):
    assert (
        to_validated_geometry(write_file("a.vasp", f"{title}\n{CELL}2 1\nDirect\n{ROWS}")).formula
        == "OPt2"
    )


@pytest.mark.parametrize("title", ["O on Pt", "PtO2", "B2 PtO", "HCP", "BCC Fe", "platinum", ""])
def test_ambiguous_vasp_4_title_requires_a_potcar(write_file, title):
    path = write_file("a.vasp", f"{title}\n{CELL}2 1\nDirect\n{ROWS}")
    with pytest.raises(ValueError, match="Add a line of element symbols"):
        read_structures(path)
    write_file("POTCAR", " TITEL  = PAW_PBE Pt 04Feb2005\n TITEL  = PAW_PBE O 08Apr2002\n")
    assert to_validated_geometry(path).formula == "OPt2"


def test_symbols_after_the_positions_override_title_and_potcar(write_file):
    write_file("POTCAR", " TITEL  = PAW_PBE Pt 04Feb2005\n TITEL  = PAW_PBE O 08Apr2002\n")
    rows = "0 0 0 T T F F\n0.5 0.5 0 F F F F\n0.5 0 0.5 T T T Ca\n"
    assert (
        to_validated_geometry(write_file("POSCAR", f"K Cl\n{CELL}2 1\nS\nDirect\n{rows}")).formula
        == "CaF2"
    )
    rows = ROWS.replace("\n", " T T F\n")  # flags, not fluorine
    assert (
        to_validated_geometry(write_file("a.vasp", f"Cu\n{CELL}3\nS\nDirect\n{rows}")).formula
        == "Cu3"
    )


def test_potcar_overrides_the_title_of_a_run(write_file):
    text = f"O Pt\n{CELL}2 1\nDirect\n{ROWS}"
    write_file("POTCAR", " TITEL  = PAW_PBE Pt 04Feb2005\n TITEL  = PAW_PBE O 08Apr2002\n")
    assert to_validated_geometry(write_file("POSCAR", text)).formula == "OPt2"
    write_file("POTCAR", "omitted because of its licence")
    assert to_validated_geometry(write_file("CONTCAR", text)).formula == "O2Pt"


@pytest.mark.parametrize("separator", ["Direct configuration=  1", " ", ""])
@pytest.mark.parametrize("repeats_header", [False, True])
def test_xdatcar(write_file, separator, repeats_header):
    header = f"x\n{CELL}Pt Pt\nO\n1 1\n1\n"
    second = f"{separator}\n{ROWS.replace('0.5', '0.25')}"
    if repeats_header:
        second = header + second
    frames = read_structures(write_file("XDATCAR", f"{header}{separator}\n{ROWS}{second}"))[
        "structure"
    ]
    assert [atoms.positions[2].tolist() for atoms in frames] == [[2, 0, 2], [1, 0, 1]]


@pytest.mark.parametrize("name", ["POSCAR", "XDATCAR"])
@pytest.mark.parametrize("count", [4, 10**8])
def test_wrong_atom_count_is_rejected(write_file, name, count):
    with pytest.raises(ValueError, match=f"declares {count:,} atoms, but 3 can be read"):
        read_structures(write_file(name, f"x\n{CELL}Cu\n{count}\nDirect\n{ROWS}"))


@pytest.mark.parametrize("title", ["As grown", "In plane", "No 5", "K point test", "V2 run", "SCF"])
def test_english_word_in_a_vasp_4_title_is_not_an_element(write_file, title):
    counts = "1 1 1" if title == "SCF" else "3"
    with pytest.raises(ValueError, match="Add a line of element symbols"):
        read_structures(write_file("a.vasp", f"{title}\n{CELL}{counts}\nDirect\n{ROWS}"))


@pytest.mark.parametrize(
    ("title", "formula"),
    [("As", "As3"), ("bulk In", "In3"), ("bcc W 2x2x2", "W3"), ("Cu after annealing", "Cu3")],
)
def test_single_element_in_a_vasp_4_title(write_file, title, formula):
    path = write_file("a.vasp", f"{title}\n{CELL}3\nDirect\n{ROWS}")
    assert to_validated_geometry(path).formula == formula


@pytest.mark.parametrize(("electron_count", "charge"), [(14, 0), (12, 2), (14.5, -0.5)])
def test_charge_of_an_output(write_file, electron_count, charge):
    summary = f"""  Ionic Valenz
   ZVAL   =   7.00  7.00
  Atomic Wigner-Seitz radii
   NELECT =      {electron_count:.4f}    total number of electrons
"""
    outcar = OUTCAR.replace("------ Iteration", summary + "------ Iteration")
    rows = "".join(f"<rc><c> 1</c><c>{name}</c><c>1</c><c> 7.0</c></rc>" for name in ("Na", "Cl"))
    vasprun = VASPRUN.replace(
        "</atominfo>",
        f'<array name="atomtypes"><set>{rows}</set></array></atominfo>'
        f'<parameters><i name="NELECT">  {electron_count}</i></parameters>',
    )
    for path in write_file("OUTCAR", outcar), write_file("vasprun.xml", vasprun):
        assert to_validated_geometry(path).charge == charge
