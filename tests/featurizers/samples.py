"""Structures of every kind, for the tests of BACD and G."""

from ase import Atoms
from ase.build import bulk, graphene, molecule, mx2
from ase.spacegroup import crystal
from pymatgen.core import Lattice, Structure


def build_rutile():
    basis = [(0, 0, 0), (0.305, 0.305, 0)]
    return Atoms(crystal("TiO", basis, spacegroup=136, cellpar=[4.59, 4.59, 2.96, 90, 90, 90]))


def build_triclinic_crystal():
    fractions = [
        (0, 0, 0),
        (0.5, 0.45, 0.52),
        (0.1, 0.48, 0.3),
        (0.62, 0.05, 0.75),
        (0.2, 0.7, 0.3),
    ]
    return Atoms("LiFeO2H", scaled_positions=fractions, cell=[4.1, 4.6, 5.2, 82, 97, 104], pbc=True)


def build_shared_site_crystal(contents):
    """Return a caesium-chloride cell of aluminium and a site with these contents."""
    return Structure(Lattice.cubic(2.9), ["Al", contents], [[0, 0, 0], [0.5, 0.5, 0.5]])


SAMPLES = {
    "copper": bulk("Cu"),
    "magnesium": bulk("Mg"),
    "salt": bulk("NaCl", "rocksalt", a=5.64),
    "rutile": build_rutile(),
    "triclinic": build_triclinic_crystal(),
    "graphene": graphene(vacuum=8),
    "MoS2": mx2(vacuum=8),
    "wire": Atoms("BN", [(0, 0, 0), (1.2, 0.7, 0)], cell=[2.4, 9, 9], pbc=[True, False, False]),
    "ethanol": molecule("CH3CH2OH"),
    "atom": Atoms("Ar"),
}
