import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, molecule, mx2
from numpy.testing import assert_allclose
from pymatgen.core import Structure

from rosa_sklearn import bond_table
from tests.structures.representations import randomize_representation

NIO = bulk("NiO", "rocksalt", a=4.17)
ZNO = bulk("ZnO", "wurtzite", a=3.25, c=5.2)


def test_orders_are_those_of_the_textbook():
    for name, order in {"H2": 1, "N2": 3, "C2H6": 1, "C2H4": 2, "C6H6": 1.5}.items():
        bonds = bond_table(molecule(name))
        strongest = bonds[bonds["elements"].isin(["H-H", "N-N", "C-C"])]["order"].max()
        assert strongest == pytest.approx(order, abs=0.15), name


def test_equivalent_bonds_are_equal():
    fractions = [[0, 0, 0], [0.5] * 3, *(0.5 - np.eye(3) / 2)]
    bonds = bond_table(Atoms("BaTiO3", scaled_positions=fractions, cell=[4.0] * 3, pbc=True))
    energies = bonds.query("elements == 'Ti-O' and length < 2.1")["energy"]
    assert_allclose(energies, [energies.mean()] * 6)


def test_the_order_accounts_for_the_charge():
    cation = Atoms("H2", [(0, 0, 0), (0, 0, 1.06)], info={"charge": 1})
    assert bond_table(cation)["order"].item() == pytest.approx(0.25, abs=0.01)


def build_boxed_water():
    atoms = molecule("H2O", cell=[12, 12, 12], pbc=True)
    atoms.wrap()
    return atoms


@pytest.mark.parametrize("atoms", [ZNO, bulk("Si"), mx2("MoS2", vacuum=8), build_boxed_water()])
def test_bonds_are_listed_in_the_input_cell(atoms):
    bonds = bond_table(atoms, least_order=0.2)
    for other in atoms, randomize_representation(atoms, 1):
        table = bond_table(other, least_order=0.2)
        ends = other.positions[table["second"]] + np.array(list(table["image"])) @ other.cell
        lengths = np.linalg.norm(ends - other.positions[table["first"]], axis=1)
        assert_allclose(lengths, table["length"], atol=1e-6)
        copies = len(other) // len(atoms)
        assert_allclose(
            np.sort(table["energy"]), np.sort(bonds["energy"]).repeat(copies), atol=0.05
        )


def test_an_isolated_atom_has_no_bonds():
    assert bond_table(Atoms("Ne")).shape == (0, 8)


def test_bonds_reject_partial_occupancy_and_an_excessive_cutoff():
    alloy = Structure(NIO.cell[:], [{"Ni": 0.5, "Mg": 0.5}, "O"], NIO.get_scaled_positions())
    with pytest.raises(ValueError, match=r"partial occupancy 0\.5"):
        bond_table(alloy)
    with pytest.raises(ValueError, match="cutoff"):
        bond_table(NIO, cutoff=50)


@pytest.mark.parametrize(
    ("atoms", "neighbour_count"),
    [
        (bulk("Nb"), 14),
        (bulk("Ti"), 12),
        (bulk("BaO", "rocksalt", a=5.52), 6),
        (bulk("KCl", "rocksalt", a=6.29), 6),
        (bulk("CsF", "rocksalt", a=6.0), 6),
        (bulk("PbS", "rocksalt", a=5.94), 6),
    ],
    ids=["Nb", "Ti", "BaO", "KCl", "CsF", "PbS"],
)
def test_nearest_neighbours_are_listed_and_bind(atoms, neighbour_count):
    bonds = bond_table(atoms)
    nearest = bonds[bonds["length"] < 1.2 * bonds["length"].min()]
    assert 2 * len(nearest) == neighbour_count * len(atoms)
    assert (nearest["energy"] < -0.1).all()


def test_an_explicit_least_order_also_drops_nearest_neighbours():
    assert bond_table(bulk("KCl", "rocksalt", a=6.29), least_order=0.5).empty


def test_the_total_energy_of_a_dense_f_metal_is_invariant():
    fractions = [(0, 0, 0), (0.46, 0.53, 0.42), (0.5, 0.12, 0.83), (0.04, 0.55, 0.13)]
    atoms = Atoms("Ce2BN", scaled_positions=fractions, cell=[3.6, 4.4, 5.1, 95, 103, 88], pbc=True)
    moved = atoms.copy()
    moved.rotate(37, (1, 2, 3), rotate_cell=True)
    moved.translate((0.31, 0.17, 0.59))
    expected = bond_table(atoms, least_order=0)["energy"].sum()
    assert bond_table(moved, least_order=0)["energy"].sum() == pytest.approx(expected, rel=1e-3)


def test_closed_shells_have_no_bond_energy():
    dimer = Atoms("Ne2", [(0, 0, 0), (0, 0, 2.8)])
    assert bond_table(dimer)["energy"].item() == pytest.approx(0, abs=0.03)
