import numpy as np
import pytest
from ase.geometry import cell_to_cellpar
from ase.units import Bohr
from pymatgen.core import Structure

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry
from tests.io.files.calculation_texts import PW_OUTPUT

CARDS = "ATOMIC_SPECIES\nFe 1 a.upf\nATOMIC_POSITIONS {crystal}\nFe 0 0 0\n"


@pytest.fixture
def read_input(tmp_path):
    def read_input(system, cards=CARDS):
        text = f"&control\n outdir='./a/!b'\n/\n&SYSTEM nat=1 ntyp=1 {system}\n/\n{cards}"
        (tmp_path / "a.pwi").write_text(text)
        return extract_geometry(read_structures(tmp_path / "a.pwi")["structure"][0])

    return read_input


# The Bravais lattice's space group, and the conventional cell's volume over the primitive one's.
@pytest.mark.parametrize(
    ("ibrav", "space_group", "conventional_cell", "multiplicity"),
    [
        (1, "Pm-3m", (4, 4, 4, 90, 90, 90), 1),
        (2, "Fm-3m", (4, 4, 4, 90, 90, 90), 4),
        (3, "Im-3m", (4, 4, 4, 90, 90, 90), 2),
        (-3, "Im-3m", (4, 4, 4, 90, 90, 90), 2),
        (4, "P6/mmm", (4, 4, 7, 90, 90, 120), 1),
        (5, "R-3m", (4, 4, 4, 70, 70, 70), 1),
        (-5, "R-3m", (4, 4, 4, 70, 70, 70), 1),
        (6, "P4/mmm", (4, 4, 7, 90, 90, 90), 1),
        (7, "I4/mmm", (4, 4, 7, 90, 90, 90), 2),
        (8, "Pmmm", (4, 5, 7, 90, 90, 90), 1),
        (9, "Cmmm", (4, 5, 7, 90, 90, 90), 2),
        (-9, "Cmmm", (4, 5, 7, 90, 90, 90), 2),
        (91, "Cmmm", (4, 5, 7, 90, 90, 90), 2),
        (10, "Fmmm", (4, 5, 7, 90, 90, 90), 4),
        (11, "Immm", (4, 5, 7, 90, 90, 90), 2),
        (12, "P2/m", (4, 5, 7, 90, 90, 100), 1),
        (-12, "P2/m", (4, 5, 7, 90, 100, 90), 1),
        (13, "C2/m", (4, 5, 7, 90, 90, 100), 2),
        (-13, "C2/m", (4, 5, 7, 90, 100, 90), 2),
        (14, "P-1", (4, 5, 7, 80, 100, 105), 1),
    ],
)
def test_every_bravais_lattice(read_input, ibrav, space_group, conventional_cell, multiplicity):
    a, b, c = conventional_cell[:3]
    cosines = np.cos(np.radians(conventional_cell[3:]))
    cos_bc, cos_ac, cos_ab = cosines
    geometry = read_input(
        f"ibrav={ibrav}, A={a}, B={b}, C={c}, cosAB={cos_ab}, cosAC={cos_ac}, cosBC={cos_bc}"
    )
    volume = a * b * c * np.sqrt(1 - cosines @ cosines + 2 * cosines.prod())
    assert np.linalg.det(geometry.cell) == pytest.approx(volume / multiplicity)
    assert Structure(geometry.cell, ["Fe"], [[0, 0, 0]]).get_space_group_info()[0] == space_group
    if multiplicity == 1:
        assert cell_to_cellpar(geometry.cell) == pytest.approx(conventional_cell)
    celldm = [a / Bohr, b / a, c / a, *(cosines if ibrav == 14 else [cos_ab, cos_ac])]
    for assignment in (
        " ".join(f"celldm({index}) = {value}" for index, value in enumerate(celldm, start=1)),
        f"celldm = {', '.join(map(str, celldm))}",
    ):
        assert read_input(f"ibrav={ibrav} {assignment}").cell == pytest.approx(geometry.cell)


@pytest.mark.parametrize(
    ("system", "cell_card"),
    [
        ("ibrav=1, A=0.4d1", ""),
        ("ibrav=0, A=4", "cell_parameters alat\n1 0 0\n0 1 0\n0 0 1\n"),
        ("ibrav=0", "CELL_PARAMETERS angstrom ! not bohr\n4 0 0\n0 4 0\n0 0 4\n"),
        ("ibrav=0", f"CELL_PARAMETERS (alat= {4 / Bohr})\n1 0 0\n0 1 0\n0 0 1\n"),
    ],
)
@pytest.mark.parametrize("unit", ["alat", "", "(crystal)"])
def test_positions_in_alat(read_input, system, cell_card, unit):
    cards = f"ATOMIC_SPECIES\nFe 1 a.upf\nATOMIC_POSITIONS {unit}\nFe 1/4 0.5 0 ! x\n{cell_card}"
    geometry = read_input(system, cards)
    assert geometry.cell == pytest.approx(4 * np.eye(3))
    assert geometry.positions[0] == pytest.approx([1, 2, 0])


def test_two_species_of_one_element_keep_their_spins(read_input):
    system = "nat=2 ntyp=2 ibrav=1 A=3 starting_magnetization(1)=.1 starting_magnetization(2)=-.1"
    cards = "ATOMIC_SPECIES\nFe1 1 a\nFe2 1 a\nATOMIC_POSITIONS alat\nFe1 0 0 0\nFe2 .5 .5 .5\n"
    assert read_input(system, cards).spin_down.tolist() == [False, True]


@pytest.mark.parametrize(
    ("system", "cause"),
    [
        ("ibrav=15 A=4", "not a lattice"),
        ("ibrav=2", r"needs celldm\(1\) or A"),
        ("ibrav=4 A=3", "missing or out of range"),
        ("ibrav=5 A=3 cosAB=2", "missing or out of range"),
        ("A=3", "gives no ibrav"),
        ("ibrav=2 A=4 space_group=225", "only part of the cell"),
    ],
)
def test_invalid_input_is_rejected(read_input, system, cause):
    with pytest.raises(ValueError, match=cause):
        read_input(system)


def test_each_run_of_an_output_has_its_charge(tmp_path):
    def make_run(electron_count):
        summary = f"""     number of electrons       =        {electron_count:.2f}
     atomic species   valence    mass     pseudopotential
        Cl             7.00    35.45300     Cl( 1.00)
        Na             9.00    22.98977     Na( 1.00)

"""
        return PW_OUTPUT.replace("     site n.", summary + "     site n.")

    (tmp_path / "a.pwo").write_text("".join(map(make_run, [16, 14, 16.5])))
    structures = read_structures(tmp_path)["structure"]
    assert [extract_geometry(atoms).charge for atoms in structures] == [0, 2, -0.5]
