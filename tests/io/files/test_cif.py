"""The CIF reader returns the described crystal, or raises with the cause."""

import numpy as np
import pytest
import spglib
from pymatgen.core import Composition, Lattice, Structure, SymmOp

from rosa_sklearn import read_structures
from rosa_sklearn.io import extract_geometry

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

NAME = "_symmetry_space_group_name_H-M"
SUM, Z = "_chemical_formula_sum", "_cell_formula_units_Z"
CUBE, HEXAGONAL = (5.431, 5.431, 5.431, 90, 90, 90), (4, 4, 6, 90, 90, 120)
PLAIN, TYPED = "label x y z", "label type_symbol x y z occupancy"
SALT = "Na1 0 0 0; Cl1 .5 .5 .5"
SPINEL = "Mg1 .125 .125 .125; Al1 .5 .5 .5; O1 .263 .263 .263"


def make_cif(rows, header="", columns=PLAIN, cell=CUBE, operations=()):
    tags = ["length_a", "length_b", "length_c", "angle_alpha", "angle_beta", "angle_gamma"]
    lines = ["data_a", *(f"_cell_{tag} {value}" for tag, value in zip(tags, cell, strict=True))]
    lines += header.split("; ")
    if operations:
        lines += ["loop_", "_symmetry_equiv_pos_as_xyz", *map(repr, operations)]
    lines += [
        "loop_",
        *(f"_atom_site_{'fract_' if c in 'xyz' else ''}{c}" for c in columns.split()),
    ]
    return "\n".join([*lines, *rows.split("; "), ""])


@pytest.fixture
def read_cif(tmp_path):
    def read_cif(text, **options):
        (tmp_path / "a.cif").write_text(text, encoding="utf-8")
        return read_structures(tmp_path / "a.cif", **options)

    return read_cif


def get_composition(table):
    (crystal,) = table["structure"]
    assert isinstance(crystal, Structure)
    return Composition(extract_geometry(crystal).formula)


def make_random_crystal(rotations, translations, rng):
    """Return a cell, a general and a special site, and all their images."""
    basis = np.eye(3) + 0.3 * rng.random((3, 3))
    metric = np.mean([r.T @ basis @ basis.T @ r for r in rotations], axis=0)
    cell = Lattice(60 * np.linalg.cholesky(metric))

    def compute_orbit(point):
        images = (rotations @ point + translations).round(9) % 1
        return np.unique(images.round(7), axis=0)

    def has_no_overlap(points):
        return cell.get_all_distances(points[:1], points[1:]).min(initial=9) > 0.5

    while not has_no_overlap(compute_orbit(general := rng.random(3).round(5))):
        pass
    special = rng.choice([0, 1 / 8, 1 / 4, 1 / 3, 1 / 2, 2 / 3], 3)
    return cell, (general, special), (compute_orbit(general), compute_orbit(special))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("symmetry_source", ["operations", "Hall symbol", "name"])
def test_a_random_crystal_in_every_setting_of_every_group(tmp_path, symmetry_source):
    """The settings come from spglib, whose tables are independent of the reader's."""
    rng, expected = np.random.default_rng(0), {}
    for setting in range(1, 531):
        group, found = (
            spglib.get_spacegroup_type(setting),
            spglib.get_symmetry_from_database(setting),
        )
        rotations, translations = found["rotations"], found["translations"]
        cell, sites, orbits = make_random_crystal(rotations, translations, rng)
        rows = "; ".join(
            f"{name} {x:.5f} {y:.5f} {z:.5f}" for name, (x, y, z) in zip("KF", sites, strict=True)
        )
        header, operations = "", []
        if symmetry_source == "operations":
            pairs = zip(rotations, translations, strict=True)
            operations = [SymmOp.from_rotation_and_translation(*p).as_xyz_str() for p in pairs]
        elif symmetry_source == "Hall symbol":
            header = f"_space_group_name_Hall '{group.hall_symbol}'"
        elif "e" in group.international_full:  # several settings share such a name
            continue
        else:
            origin = f" :{group.choice[0]}" if group.choice[:1] in ("1", "2") else ""
            header = f"{NAME} '{group.international_full}{origin}'"
        text = make_cif(rows, header, cell=cell.parameters, operations=operations)
        (tmp_path / f"{setting}.cif").write_text(text)
        expected[str(setting)] = orbits

    table = read_structures(tmp_path)

    assert len(table) == len(expected) > 480
    for setting, crystal in zip(table["id"], table["structure"], strict=True):
        for number, orbit in zip((19, 9), expected[setting], strict=True):
            atoms = crystal.frac_coords[np.equal(crystal.atomic_numbers, number)]
            steps = (atoms[:, None] - orbit + 0.5) % 1 - 0.5
            assert len(atoms) == len(orbit), setting
            assert np.abs(steps).max(axis=2).min(axis=0).max() < 2e-5, setting


@pytest.mark.parametrize(
    ("header", "rows", "formula"),
    [
        (f"{NAME} 'F d -3 m :1'", "Si1 0 0 0", "Si8"),
        (f"{NAME} 'F d -3 m :2'", "Si1 0 0 0", "Si16"),
        (f"{NAME} 'F d -3 m Z'", "Si1 0 0 0", "Si16"),
        (f"{NAME} 'F d -3 m S'", "Si1 .125 .125 .125", "Si16"),
        (f"{NAME} 'Fd-3m (origin choice 2)'", "Si1 0 0 0", "Si16"),
        (f"{NAME} Fd-3m; _space_group_IT_coordinate_system_code 2", "Si1 0 0 0", "Si16"),
        (f"{NAME} Fd3m; _space_group_name_Hall '-F 4vw 2vw 3'", "Si1 0 0 0", "Si16"),
        (f"{NAME} Fd-3m; {SUM} Si; {Z} 16", "Si1 0 0 0", "Si16"),
        (f"{NAME} Fd-3m", "Si1 0 0 0", "Si8"),  # the other origin makes atoms overlap
        (f"{NAME} Fd-3m", "Si1 .125 .125 .125", "Si8"),
        (f"{NAME} Fd-3mZ", "Si1 0 0 0", "Si16"),
        (f"{NAME} 'Fm-3m (No. 225)'", SALT, "Na4Cl4"),
        (f"{NAME} 'P2_{{1}}/c'", "Si1 .1 .2 .3", "Si4"),
        (f"{NAME} 'P2~1~/c'", "Si1 .1 .2 .3", "Si4"),
        (f"{NAME} 'P -1 (2)'", "Si1 .1 .2 .3", "Si2"),
        ("_space_group_IT_number 225", SALT, "Na4Cl4"),
        (f"{NAME} F m -3 m", SALT, "Na4Cl4"),
        ("_space_group.name_H-M_alt 'F m -3 m'", SALT, "Na4Cl4"),
        (f"{NAME} Fm-3m; _space_group_name_Hall 'F;4'", SALT, "Na4Cl4"),
        (f"_space_group_name_H-M_alt ?; {NAME} 'F m 3 m'", SALT, "Na4Cl4"),
        ("_publ_author_name Müller, J.", SALT, "NaCl"),
    ],
)
def test_space_group_name_variants(read_cif, header, rows, formula):
    assert get_composition(read_cif(make_cif(rows, header))) == Composition(formula)


def test_origin_is_inferred_from_formula_or_multiplicity(read_cif):
    cell = (8.08, 8.08, 8.08, 90, 90, 90)
    text = make_cif(SPINEL, f"{NAME} Fd-3m; {SUM} 'Al2 Mg O4'", cell=cell)
    assert get_composition(read_cif(text)) == Composition("Mg8Al16O32")
    text = make_cif("Si1 16c 0 0 0", f"{NAME} Fd-3m", "label Wyckoff_symbol x y z")
    assert get_composition(read_cif(text)) == Composition("Si16")


@pytest.mark.parametrize("name", ["R -3 m", "R-3m :R", "R -3 m H", "R -3 m HR", "166"])
def test_rhombohedral_or_hexagonal_axes_are_inferred_from_the_cell(read_cif, name):
    for rows, cell, formula in [
        ("Bi1 .234 .234 .234", (4.75, 4.75, 4.75, 57.2, 57.2, 57.2), "Bi2"),
        ("Bi1 0 0 .234", (4.55, 4.55, 11.86, 90, 90, 120), "Bi6"),
    ]:
        assert get_composition(
            read_cif(make_cif(rows, f"{NAME} '{name}'", cell=cell))
        ) == Composition(formula)


def test_monoclinic_axis_is_inferred_from_the_cell(read_cif):
    text = make_cif("Si1 .1 .2 .3", f"{NAME} P2(1)", cell=(5, 6, 7, 90, 90, 100))
    np.testing.assert_allclose(read_cif(text)["structure"][0].frac_coords[1], [0.9, 0.8, 0.8])


def test_a_list_of_operations_that_lacks_the_centring(read_cif):
    header = f"{NAME} 'C 1 2 1'; {SUM} Si"
    for units in 2, 4:
        text = make_cif(
            "Si1 .1 .2 .3", f"{header}; {Z} {units}", operations=["x,y,z", "-x,y,-z"] * 2
        )
        assert get_composition(read_cif(text)) == Composition({"Si": units})


def test_a_whole_cell_beside_the_name_of_its_group(read_cif):
    text = make_cif("Fe1 0 0 0; Fe2 .5 .5 .5", f"{NAME} Im-3m", operations=["x,y,z"])
    assert get_composition(read_cif(text)) == Composition("Fe2")


@pytest.mark.parametrize(
    "text",
    [
        make_cif(SALT, f"_citation_title 'O' Keeffe's rules'; {NAME} Fm-3m"),
        make_cif(SALT, f"_publ_section_title 'A title; ; on two lines'; {NAME} Fm-3m"),
        make_cif(SALT, f"_a 'b' c; _note\n;\n_cell_length_a 9\n;\n{NAME} Fm-3m"),
        "From a database\n\n" + make_cif(SALT, f"{NAME} Fm-3m"),
        make_cif(SALT, f"{NAME} Fm-3m") + "loop_\n_geom_bond_label\n_geom_bond_distance\nNa1\n",
    ],
    ids=range(5),
)
def test_broken_syntax_that_does_not_concern_the_structure(read_cif, text):
    table = read_cif(text)
    assert get_composition(table) == Composition("Na4Cl4")
    assert table["structure"][0].lattice.a == pytest.approx(5.431)


def test_magnetic_operations(read_cif):
    header = "loop_; _space_group_symop_magn_operation.xyz; x,y,z,+1; -x,-y,-z,-1; "
    header += "loop_; _space_group_symop_magn_centering.xyz; x,y,z,+1; "
    header += "; ".join(f"x,y,z+{n}/5,+1" for n in range(1, 5))
    assert get_composition(read_cif(make_cif("Mn1 .2 .3 .05", header))) == Composition("Mn10")


@pytest.mark.parametrize(
    ("rows", "formula"),
    [
        ("Mg1 Mg 0.333 0.667 0.25 1", "Mg2"),
        ("Mg1 Mg 0.33 0.67 0.25 0.5; Al1 Al 0.33 0.67 0.25 0.5", "Mg1Al1"),
        ("La1 La3+ 0.3333 0.6667 0.234 0.5", "La2"),  # a split site, 0.2 Å wide
        ("Mg1 Mg 0.3333 0.6667 0.25 1; Mg2 Mg 0.6667 0.3333 0.75 1", "Mg2"),
        ("Mg1 Mg 0 0 0 0.5; Mg2 Mg 0 0 .5 0.5; Mg3 Mg 1 0 0 0.5", "Mg1"),
        ("K1 K 0 0 0 0.3; Rb1 Rb 1 0 .5 0.3; Cs1 Cs 0 0 0 0.4", "K0.6Rb0.6Cs0.8"),
        ("Fe1 Fe2+ 0 0 0 0.5; Fe2 Fe3+ 0 0 0 0.5", "Fe2"),
        ("No1 No 0 0 0 1", "No2"),
        ("O1 O 0 0 0 0.8; H1 H 0 0 0 0.2", "O1.6H0.4"),
        ("Cs1 Cs 0 0 0 0.999", "Cs1.998"),
        ("Cs1 Cs 0 0 0 1.05(2)", "Cs2"),
        ("Cs1 Cs 0 0 0 .; K1 K 0 0 .25 0; F1 ? .3333 .6667 .25 ?", "Cs2F2"),
        ("M1 '0.8(1)Nb + 0.2Zr<sup>4+</sup>' 0 0 0 0.5", "Nb0.8Zr0.2"),
        ("Cs1 Cs . . . 1; F1 F . . .25 1", "Cs2F2"),
    ],
)
def test_sites(read_cif, rows, formula):
    assert get_composition(
        read_cif(make_cif(rows, f"{NAME} P63/mmc", TYPED, HEXAGONAL))
    ) == Composition(formula)


def test_sites_that_differ_by_rounding_are_merged(read_cif):
    rows = "K1 K .9999 .2 .3 .3; F1 F .5 .5 .5 1; Rb1 Rb .004 .2 .3 .3; Cs1 Cs .002 .8 .7 .4"
    crystal = read_cif(make_cif(rows, f"{NAME} P-1", TYPED))["structure"][0]
    shared = Composition("K.3Rb.3Cs.4")
    assert [site.species for site in crystal] == [shared, shared, Composition("F")]


def test_a_formula_that_counts_only_part_of_the_solvent(read_cif):
    rows = "; ".join(f"C{n} {n % 4 / 4} {n // 4 % 4 / 4} {n // 16 / 4}" for n in range(40))
    assert get_composition(read_cif(make_cif(rows, f"{SUM} C39; {Z} 1"))) == Composition("C40")


def test_a_rounded_position_becomes_the_special_one(read_cif):
    crystal = read_cif(make_cif("Mg1 .333 .667 .25", f"{NAME} P63/mmc", cell=HEXAGONAL))[
        "structure"
    ][0]
    np.testing.assert_allclose(crystal.frac_coords[0], [1 / 3, 2 / 3, 1 / 4], atol=1e-12)


def test_labels_and_oxidation_states_are_kept(read_cif):
    header = "loop_; _atom_type_symbol; _atom_type_oxidation_number; Na1+ 1; Cl1- -1"
    crystal = read_cif(make_cif("A Na1+ 0 0 0 1; B Cl1- .5 .5 .5 1", header, TYPED))["structure"][0]
    assert [(site.label, site.specie.oxi_state) for site in crystal] == [("A", 1), ("B", -1)]


@pytest.mark.parametrize(
    ("labels", "declared", "formula"),
    [
        ("SI1 AL2 NA3 CL4 FEM", "?", "SiAlNaClFe"),
        ("Ob1 O(2) C1A HN1 D1 Ho1", "?", "O2CH2Ho"),
        ("O1 HO1 C1 HC1", "C H2 O", "CH2O"),
        ("HO1 O1", "Ho O", "HoO"),
        ("CA1 C1 NO3 Os1", "C2 N O", "C2NO"),
        ("CA1 C1 O1", "Ca C O", "CaCO"),
        ("Wat1 Hw1 Hw2 O-H H3", "?", "O2H3"),
        ("NH4 H1 H2 H3 H4", "?", "NH4"),
    ],
)
def test_elements_from_labels(read_cif, labels, declared, formula):
    rows = "; ".join(f"{label} {n / 6} 0 0" for n, label in enumerate(labels.split()))
    assert get_composition(read_cif(make_cif(rows, f"{SUM} '{declared}'"))) == Composition(formula)


@pytest.mark.parametrize(
    ("declared", "rows"),
    [
        ("Fe0.95 O", "Fe1 Fe 0 0 0 1"),
        ("Fe O", "Fe1 Fe 0 0 0 0.83"),
        ("Fe O", "Fe1 Fe 0 0 0 0.9; Mn1 Mn 0 0 0 0.1"),
        ("(Fe.67 Mn.33) O", "Fe1 Fe 0 0 0 0.6667; Mn1 Mn 0 0 0 0.3333"),
        ("Fe0.995 Zn0.005 O", "Fe1 Fe 0 0 0 1"),
        ("Fe4 O4", "Fe1 Fe 0 0 0 1"),  # as pymatgen writes it
        ("Fe1-x O", "Fe1 Fe 0 0 0 1"),
        ("iron oxide", "Fe1 Fe 0 0 0 1"),
    ],
)
@pytest.mark.parametrize("units", ["4", "?"])
def test_rounded_and_nominal_formulas_pass(read_cif, declared, rows, units):
    header = f"{NAME} Fm-3m; {SUM} '{declared}'; {Z} {units}"
    assert get_composition(read_cif(make_cif(f"{rows}; O1 O .5 .5 .5 1", header, TYPED)))["O"] == 4


@pytest.mark.parametrize(
    ("text", "missing", "formula"),
    [
        (make_cif(SALT, f"{SUM} 'Cl H4 Na O2'"), "H4 O2", "NaCl"),
        (make_cif(SALT, "_chemical_formula_moiety 'Na +, Cl -, 2(H2 O)'"), "H4 O2", "NaCl"),
        (make_cif("Mg1 0 0 0; O1 .5 0 0; O2 0 .5 0", f"{SUM} 'Mg (O D)2'"), "H2", "MgO2"),
        (make_cif("O1 0 0 0; H1 .2 0 0", f"{SUM} 'H2 O'"), "H1", "OH"),
        (make_cif(SALT, f"{SUM} 'Cl Na'; {Z} 4"), "Cl3 Na3", "NaCl"),
        (make_cif("O1 0 0 0; H1 .2 0 0", f"{SUM} 'H~2~ O'"), "H1", "OH"),
        (make_cif("O O 0 0 0 1; H H .2 0 0 .5; H H 0 .2 0 .5", f"{SUM} H2O", TYPED), "H1", "OH"),
        (make_cif("K1 K 0 0 0 .02", f"{SUM} K; {Z} 1", TYPED), "K0.98", "K0.02"),
        (make_cif(SALT + "; O1 ? ? ?"), "the site O1", "NaCl"),
        (make_cif(SALT + "; O1 . . ."), "the site O1", "NaCl"),
        (make_cif(SALT.replace("Na1", "NH4")), "site NH4", "NCl"),
        (make_cif(SALT.replace("Na1", "Wat2")), "site Wat2", "OCl"),
        (make_cif(SALT.replace("Na1", "O-H")), "site O-H", "OCl"),
        (make_cif("A NH4+ 0 0 0 1", columns=TYPED), "site A", "N"),
        (make_cif("OH1 O 0 0 0 1", columns=TYPED), "site OH1", "O"),
        (make_cif("N1 0 0 0 4", columns=f"{PLAIN} attached_hydrogens"), "site N1", "N"),
        (make_cif("O1 0 0 0 d; H1 -1 -1 -1 dum", f"{SUM} 'H2 O'", f"{PLAIN} calc_flag"), "H2", "O"),
    ],
    ids=lambda value: value[-12:],
)
def test_atoms_without_a_position(read_cif, text, missing, formula):
    with pytest.raises(
        ValueError, match=f"a.cif: the file gives no position for .*{missing}.*allow_mis"
    ):
        read_cif(text)
    table = read_cif(text, allow_missing_atoms=True)
    assert get_composition(table) == Composition(formula)
    assert missing in table["missing_atoms"][0]


def test_dummy_sites_and_placeholder_blocks_are_skipped(read_cif):
    columns = f"{PLAIN} calc_flag attached_hydrogens"
    text = make_cif("Cs1 0 0 0 d ?; Cg1 .2 .2 .2 dum .", columns=columns)
    assert get_composition(read_cif(text + make_cif("? ? ? ?", f"{NAME} ''"))) == Composition("Cs")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (make_cif(SALT, f"{NAME} 'F m 3 q'"), "'F m 3 q' is not a known one"),
        (make_cif(SALT, f"{NAME} P63/mmc"), "does not fit the shape of its cell"),
        (make_cif(SALT, "_space_group_magn.name_BNS Pq'ma'"), "is not a known one"),
        (make_cif(SALT, operations=["x,y,z", "-y,x-y,z", "y-x,-x,z"]), "do not fit the shape"),
        (make_cif(SALT, operations=["x,y,z", "-y,x,z"]), "operations is incomplete"),
        (make_cif(SALT, operations=["x,y,z", "a,b"]), "is no symmetry operation"),
        (make_cif(SALT, f"{NAME} Fm-3m", operations=["x,y,z"]), "two ways"),
        (make_cif("Si1 0 0 0", f"{NAME} Fd-3m", cell=(9, 9, 9, 90, 90, 90)), "two ways"),
        (make_cif("Si1 0 0 0", f"{NAME} Fd-3m:2; {SUM} Si; {Z} 8"), "Z = 8, but .* with Si16"),
        (make_cif(SALT, f"{SUM} 'K Cl'"), "formula is 'K Cl', but .* Cl1 Na1"),
        (make_cif(SALT, "_cell_volume 40"), "160.2 Å³, but _cell_volume is 40"),
        (make_cif(SALT, cell=(5, 5, "?", 90, 90, 90)), "_cell_length_c is missing"),
        (make_cif(SALT, cell=(5, 5, 5, 10, 20, 90)), "no cell has the angles"),
        (make_cif("O1 0 0 0; HO1 .2 0 0"), "'HO1' names no single element"),
        (make_cif("C1 0 0 0; CA1 .2 0 0"), "'CA1' names no single element"),
        (make_cif("K1 0 0 0; NO3 .5 0 0"), "'NO3' names no single element"),
        (make_cif("K1 0 0 0; SO4 .5 0 0"), "'SO4' names no single element"),
        (make_cif("O1 0 0 0; H1O .2 0 0; H2O 0 .2 0"), "'H2O' names no single element"),
        (make_cif(SALT, f"{NAME} P1; _space_group_IT_number 225"), "two ways"),
        (make_cif("Fe/Ni 0 0 0"), "'Fe/Ni' names no single element"),
        (make_cif(SALT, f"{NAME} 'P 1 21/c 1 (a+c,b,c)'"), "is not a known one"),
        (
            make_cif(SALT, "loop_; _space_group_symop_ssg_operation_algebraic; x1,x2,x3,x4"),
            "modulated",
        ),
        (make_cif(SALT, f"{NAME} 'F m' -3 m"), "line 8, .* breaks the CIF syntax"),
        (make_cif("T1 0 0 0"), "'T1' names no single element"),
        (make_cif("K1 0,5 0 0"), "'K1' has '0,5' instead of a number"),
        (make_cif("K1 0 0 0; F1 1 0 0"), "'K1' and 'F1' is 2"),
        (make_cif("K1 K 0 0 0 1.2(1); F1 F .5 0 0 -0.5", columns=TYPED), "occupancy of -0.5"),
        (
            make_cif(SALT + " 1"),
            "line 9, 'loop_', starts a loop in which a row has too few or too many",
        ),
        (make_cif(SALT) + make_cif(SALT).replace("data_a", ""), "two lists of atoms"),
        (make_cif("? ? ? ?"), "gives no atom's position"),
        (
            make_cif(SALT) + make_cif("T1 0 0 0").replace("data_a", "data_b"),
            "in the block data_b, ",
        ),
    ],
    ids=lambda value: value[-12:],
)
@pytest.mark.parametrize("allow_missing_atoms", [False, True])
def test_invalid_cif_is_rejected(read_cif, text, cause, allow_missing_atoms):
    with pytest.raises(ValueError, match=cause):
        read_cif(text, allow_missing_atoms=allow_missing_atoms)


@pytest.mark.parametrize(
    "header",
    [
        "\t_space_group.name_H-M_alt 'F m -3 m'",
        "_cell.formula_units_Z 4 _space_group.IT_number 225",
        "loop_ _space_group.name_H-M_alt 'F m -3 m'",
        '_space_group.name_H-M_alt """F m -3 m"""',
        "_space_group.name_H-M_alt '''F m\n-3 m'''",
        f"_note '''it's on\n_cell_length_a 9\nthree lines''' # '''\n{NAME} Fm-3m",
        f"_note\n;\n'''\n;\n{NAME} Fm-3m\n_other '''x'''",
        "_vector.kxkykz [0 0 1/2]; \t_space_group.IT_number 225",
    ],
)
def test_cif_2_syntax(read_cif, header):
    table = read_cif(make_cif(SALT, header).replace("_atom_site_", "_atom_site."))
    assert get_composition(table) == Composition("Na4Cl4")
    assert table["structure"][0].lattice.a == pytest.approx(5.431)


def format_moment(label, moment):
    tags = "; ".join(f"_atom_site_moment.crystalaxis_{axis}" for axis in "xyz")
    return f"loop_; _atom_site_moment.label; {tags}; {label} {moment}"


@pytest.mark.parametrize(
    "symmetry",
    [
        "_space_group_magn.name_BNS \"P 4_2'/m n m'\"",
        "_space_group_magn.number_BNS 136.499",
        "loop_; _space_group_symop_magn_operation.xyz; x,y,z,+1; -y+1/2,x+1/2,z+1/2,-1; "
        "-x,-y,z,+1; y+1/2,-x+1/2,z+1/2,-1",
        "loop_; _space_group_symop_magn_operation.xyz; x,y,z,+1; -x,-y,-z,+1; "
        "loop_; _space_group_symop_magn_centering.xyz; x,y,z,+1; x+1/2,y+1/2,z+1/2,-1",
    ],
    ids=["name", "number", "operations", "centring"],
)
def test_antiferromagnetic_order_of_rutile(read_cif, symmetry):
    header = f"{symmetry}; {format_moment('Mn1', '0 0 4.6(1)')}"
    text = make_cif("Mn1 0 0 0; F1 .305 .305 0", header, cell=(4.87, 4.87, 3.31, 90, 90, 90))
    [structure] = read_cif(text)["structure"]
    expected = [[0, 0, 4.6], [0, 0, -4.6]] + 4 * [[0, 0, 0]]
    np.testing.assert_allclose(structure.site_properties["magmom"], expected, atol=1e-12)
    assert extract_geometry(structure).spin_down.tolist() == [False, True] + 4 * [False]


def test_moments_transform_as_axial_vectors(read_cif):
    operations = "x,y,z,+1; -y,x-y,z,+1; y-x,-x,z,+1; -x,-y,-z,+1; y,y-x,-z,+1; x-y,x,-z,+1"
    header = f"loop_; _space_group_symop_magn_operation.xyz; {operations}; "
    text = make_cif("Mn1 .3 0 0", header + format_moment("Mn1", "2 0 0"), cell=HEXAGONAL)
    [structure] = read_cif(text)["structure"]
    # The moments point away from the threefold axis, and an inversion leaves them unchanged.
    fractions = (structure.frac_coords + 0.5) % 1 - 0.5
    expected = fractions @ structure.lattice.matrix / 1.2 * np.repeat([2, -2], 3)[:, None]
    np.testing.assert_allclose(structure.site_properties["magmom"], expected, atol=1e-12)
