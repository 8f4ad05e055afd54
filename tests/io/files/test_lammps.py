import pytest

from rosa_sklearn import read_structures

HEADER = "title\n\n2 atoms\n2 atom types\n\n0 4 xlo xhi\n0 4 ylo yhi\n0 4 zlo zhi\n\n"
MASSES = "Masses\n\n1 24.305\n2 15.999\n\n"
ATOMS = "Atoms\n\n2 2 2 2 2\n1 1 0 0 0\n"


@pytest.fixture
def read_data(tmp_path):
    def read_data(sections):
        (tmp_path / "data.oxide").write_text(HEADER + sections)
        [atoms] = read_structures(tmp_path)["structure"]
        return dict(zip(atoms.symbols, atoms.positions.round(8).tolist(), strict=True))

    return read_data


@pytest.mark.parametrize(
    ("row", "symbol"),
    [
        ("209.0 # Bi", "Bi"),
        ("209.0 #Po", "Po"),
        ("4.0 # H", "H"),
        ("2.014 # H (deuterium)", "H"),
        ("1.0 # Si", "Si"),
        ("55.845 # Fe3+", "Fe"),
        ("12.011 # CA", "C"),
        ("12.011 # Ca", "C"),
        ("1.008 # Ho", "H"),
        ("40.078 # calcium ion", "Ca"),
        ("208.98", "Bi"),
        ("56", "Fe"),
        ("28.0", "Si"),
        ("35.5", "Cl"),
        ("58.7", "Ni"),
        ("1", "H"),
    ],
)
def test_element_from_comment_or_mass(read_data, row, symbol):
    sites = read_data(MASSES.replace("24.305", row) + ATOMS)
    assert sites == {symbol: [0, 0, 0], "O": [2, 2, 2]}


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("1 209.0\n2 16", "may be Bi or Po"),
        ("1 40\n2 16", "may be Ar or Ca"),
        ("1 15.035 # C3\n2 16", "no element has the mass 15.035"),
        ("1 1.0\n2 1.0", "no element has the mass 1.0"),
    ],
)
def test_ambiguous_mass_is_rejected(read_data, rows, cause):
    with pytest.raises(ValueError, match=cause):
        read_data(f"Masses\n\n{rows}\n\n{ATOMS}")


@pytest.mark.parametrize(
    "sections",
    [
        MASSES + "Atoms\n\n2 2 -2 2 2 2\n1 1 2 0 0 0\n",
        MASSES + "Atoms\n\n1 1 1.0 0 0 0 0 0 0\n2 2 -1.0 2 2 2 0 0 0\n",
        MASSES + "Atoms\n\n1 2 1 0 0 0\n2 1 2 2 2 2\n",
        MASSES + "Atoms # charge\n\n1 1 2 0 0 0\n2 2 1 2 2 2\n",
        MASSES + "Atoms\n\n1 7 1 0.5 0 0 0\n2 7 2 -0.5 2 2 2\n",
        "Atom Type Labels\n\n1 Mg\n2 O\n\nAtoms # atomic\n\n2 O 2 2 2\n1 Mg 0 0 0\n",
    ],
    ids=["charge", "image flags", "molecular", "hint", "full", "type labels"],
)
def test_atom_styles(read_data, sections):
    assert read_data(sections) == {"Mg": [0, 0, 0], "O": [2, 2, 2]}
