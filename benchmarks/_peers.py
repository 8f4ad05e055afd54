"""The fastest alternative program for each family of descriptors, configured for its best speed."""

import json
import subprocess
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
from ase import Atoms

from rosa_sklearn.electronic._domain import (
    build_gamma_centred_mesh,
    build_simulation_cell,
    choose_mesh_size,
)
from rosa_sklearn.electronic._gpaw_engine import build_gpaw_atoms
from rosa_sklearn.featurizers.rosa._substitution import build_substitution_table
from rosa_sklearn.io._convert import to_validated_geometry
from rosa_sklearn.structures._standard_cell import build_standard_cell

GPAW_DEFAULTS = {"h": 0.2, "nbands": None}
RADIAL_GRID = list(product(range(1, 7), range(5)))


def build_gpaw_calculation(atoms, kpoint_length=0.0, options=GPAW_DEFAULTS):
    """Return Atoms with a GPAW calculator, already reduced, substituted and with minimal vacuum."""
    cell = build_standard_cell(to_validated_geometry(atoms))
    cell = replace(cell, numbers=build_substitution_table("yttrium")[cell.numbers])
    mesh = build_gamma_centred_mesh(np.array(choose_mesh_size(cell, kpoint_length)))
    return build_gpaw_atoms(build_simulation_cell(cell), mesh, "minimal", options)


def run_first_step(atoms):
    next(atoms.calc.icalculate(atoms))


def build_dscribe_acsf():
    """Return ACSF with 30 radial functions, for the results of `convert_to_single_element`."""
    from dscribe.descriptors import ACSF

    return ACSF(r_cut=6.0, g2_params=RADIAL_GRID, species=[1], periodic=True)


def convert_to_single_element(atoms):
    """Make every atom hydrogen, so that ACSF computes no separate functions for each element."""
    return Atoms(np.ones(len(atoms)), atoms.positions, cell=atoms.cell, pbc=atoms.pbc)


def build_matminer_function():
    """Return a function from a pymatgen Structure to its Magpie statistics and symmetry."""
    from matminer.featurizers.composition import ElementProperty
    from matminer.featurizers.structure import GlobalSymmetryFeatures

    magpie, symmetry = ElementProperty.from_preset("magpie"), GlobalSymmetryFeatures()
    return lambda structure: magpie.featurize(structure.composition) + symmetry.featurize(structure)


def convert_to_structure(atoms):
    from pymatgen.core import Structure

    return Structure(atoms.cell, atoms.numbers, atoms.get_scaled_positions())


def convert_to_periodic_structure(atoms):
    """Return a fully periodic Structure. CHGNet needs one, so a molecule is put in a box."""
    crystal = Atoms(atoms.numbers, atoms.positions, cell=atoms.cell, pbc=True)
    if not atoms.pbc.any():
        crystal.center(vacuum=5)
    return convert_to_structure(crystal)


def start_chgnet_process(python):
    command, pipe = [python, Path(__file__).with_name("_chgnet.py")], subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True)


def request_chgnet_embeddings(process, structures):
    """Return a dict of the Structures' `embeddings`, and the CPU `seconds` to compute them."""
    crystals = [
        [s.lattice.matrix.tolist(), s.atomic_numbers, s.frac_coords.tolist()] for s in structures
    ]
    print(json.dumps(crystals), file=process.stdin, flush=True)
    return json.loads(process.stdout.readline())
