"""Worst-case structures for the speed benchmarks."""

from ase.build import bulk, fcc111, mx2
from ase.cluster import Octahedron

from benchmarks._common import load_untuned_structures

PARTICLE = "a copper particle"


def build_hard_shapes(data_directory):
    """Rattled, so that no cell reduces. Everything is periodic, as it would be from a CIF."""
    particle = Octahedron("Cu", 12, cutoff=3)
    particle.center(vacuum=10)
    shapes = {
        "sheets in 80 Å of vacuum": [
            mx2(size=(2, 2, 1), vacuum=40),
            fcc111("Au", (2, 2, 4), vacuum=40, periodic=True),
        ],
        "cells 60 to 100 Å long": [
            bulk("GaAs", "zincblende", a=5.65).repeat((1, 1, 16)),
            bulk("Cu").repeat((1, 1, 40)),
        ],
        "dense metals": [bulk(symbol).repeat(2) for symbol in ("Be", "Fe", "Ni", "Os")],
        PARTICLE: [particle],
    }
    for atoms in (atoms for group in shapes.values() for atoms in group):
        atoms.rattle(0.05, seed=0)
        atoms.pbc = True
    frameworks = load_untuned_structures(data_directory, "qmof")
    hydrogen_rich = [atoms for atoms in frameworks if (atoms.numbers == 1).mean() > 0.55]
    return {"MOFs over 55% hydrogen": hydrogen_rich[:4], **shapes}
