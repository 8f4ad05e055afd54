"""Each kernel against a direct calculation."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from ase.data import chemical_symbols
from numba import njit
from scipy.special import erf, eval_legendre

from rosa_sklearn.electronic._tables import (
    BASES,
    get_table_prefix,
    get_tabulated_elements,
    load_element_table,
)
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_lanes,
    as_lanes,
    split_integer,
)
from rosa_sklearn.electronic.native.numerics._special_functions import (
    RADII,
    compute_spherical_harmonics,
    expand_shells,
    integrate_volume,
    stack_derivatives,
)
from rosa_sklearn.electronic.native.numerics._tiles import COLUMNS, interpolate_table
from rosa_sklearn.electronic.native.terms._hartree import GaussianField
from rosa_sklearn.electronic.native.terms._two_centre import (
    BlockDestination,
    Shells,
    add_two_centre_blocks,
)
from rosa_sklearn.electronic.native.terms._xc import compute_spherical_pbe
from rosa_sklearn.structures._neighbours import Pairs


def test_harmonics_obey_the_addition_theorem():
    a, b = np.random.default_rng(0).normal(size=(2, 20, 3))
    cosines = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    products = compute_spherical_harmonics(6, a) * compute_spherical_harmonics(6, b)
    for l in range(7):
        expected = (2 * l + 1) / (4 * np.pi) * eval_legendre(l, cosines)
        np.testing.assert_allclose(products[l * l : (l + 1) ** 2].sum(axis=0), expected, atol=1e-5)


def test_two_centre_overlaps_match_a_grid_sum():
    l, vector = np.arange(4), np.array([[0.9, -1.1, 0.6]])
    exponents = np.array([0.9, 0.7, 1.1, 0.8])[:, None]
    shells = Shells.from_radial(l, np.exp(-exponents * RADII**2))
    pair = Pairs(
        *np.zeros((2, 1), int), np.zeros((1, 3), int), vector, np.linalg.norm(vector, axis=1)
    )
    block, zero = np.zeros((16, 16), np.float32), np.zeros(1, int)
    add_two_centre_blocks(
        block, BlockDestination.from_row_major(zero, (16, 16), 1), [shells], [shells], zero, pair
    )

    points = np.mgrid[-6:6:0.3, -6:6:0.3, -6:6:0.3].reshape(3, -1).T

    def evaluate_orbitals(offsets):
        r = np.linalg.norm(offsets, axis=1)
        radial = np.exp(-exponents * r**2) * r ** l[:, None]
        return radial[expand_shells(l)[0]] * compute_spherical_harmonics(3, offsets)

    np.testing.assert_allclose(
        block, evaluate_orbitals(points) @ evaluate_orbitals(points - vector).T * 0.3**3, atol=1e-4
    )


def evaluate_pbe(density):
    return compute_spherical_pbe(*stack_derivatives(density), RADII)


@pytest.mark.gpaw
def test_pbe_energy_matches_gpaws():
    from gpaw.xc import XC

    density = 0.6 * np.exp(-0.8 * RADII**2) + 0.05 * np.exp(-1.2 * np.hypot(RADII, 1))
    sigma = (stack_derivatives(density)[1] * RADII) ** 2
    expected, unused = np.zeros_like(density), np.zeros((2, 1, len(RADII)))
    XC("PBE").kernel.calculate(expected, density[None], unused[0], sigma[None], unused[1])
    np.testing.assert_allclose(evaluate_pbe(density)[0], expected, rtol=1e-4)


@pytest.mark.parametrize("centre", [0.8, 2.0, 3.5])
def test_pbe_potential_is_the_derivative_of_the_energy(centre):
    density = 0.6 * np.exp(-0.4 * RADII**2)
    change = 1e-4 * density * np.exp(-8 * (RADII - centre) ** 2)
    difference = (
        integrate_volume(evaluate_pbe(density + change)[0] - evaluate_pbe(density - change)[0]) / 2
    )
    assert integrate_volume(evaluate_pbe(density)[1] * change) == pytest.approx(
        difference, rel=1e-3
    )


def test_gaussian_field_matches_coulombs_law_in_a_large_box():
    positions = 30 + np.array([[0, 0, -2.5], [0, 0, 0], [0, 0, 2.5]])
    charges = np.array([1.0, -2.0, 1.0])
    field = GaussianField(60 * np.eye(3), np.zeros(3, bool), positions, charges)

    def sum_directly(points, width=2.2):
        r = np.linalg.norm(points[:, None] - positions, axis=2) + 1e-9
        return erf(r / width) / r @ charges

    np.testing.assert_allclose(field.at_atoms, sum_directly(positions), atol=2e-4)
    assert field.evaluate_on_grid(np.array([30, 20, 60]))[16, 9, 33] == pytest.approx(
        sum_directly(np.array([[32, 27, 33]]))[0], abs=2e-4
    )
    assert field.energy == pytest.approx(
        charges @ sum_directly(positions, 2.2 * 2**0.5) / 2, abs=2e-4
    )


@pytest.mark.gpaw
def test_shipped_tables_are_what_gpaw_generates():
    from tools.generate_paw_tables import generate_tables

    generated = generate_tables()
    shipped = {
        f"{get_table_prefix(chemical_symbols[number], basis)}.{name}": value
        for number in get_tabulated_elements()
        for basis in BASES
        for name, value in load_element_table(number, basis)._asdict().items()
    }
    assert generated.keys() == shipped.keys()
    for name, value in generated.items():
        tolerance = 1e-6 * max(1, np.abs(value).max())
        np.testing.assert_allclose(shipped[name], value, atol=tolerance, err_msg=name)


def test_table_interpolation_matches_numpy():
    rng = np.random.default_rng(0)
    table = rng.normal(size=(30, COLUMNS)).astype(np.float32)
    coordinates, out = allocate_lanes(1), allocate_lanes(COLUMNS)
    coordinates[:] = rng.uniform(0, 29, LANES)

    @njit
    def run_interpolation(table, coordinates, rows, out):
        interpolate_table(table, rows, split_integer(as_lanes(coordinates)[0], rows), as_lanes(out))

    run_interpolation(table, coordinates, np.empty(LANES, np.int32), out)
    expected = [np.interp(coordinates[0], range(30), column) for column in table.T]
    np.testing.assert_allclose(out, expected, atol=1e-6)


TILE_PRODUCT = """
import numpy as np
from numba import njit
from rosa_sklearn.electronic.native.numerics._lanes import as_lanes, allocate_lanes
from rosa_sklearn.electronic.native.numerics._tiles import add_tile, dot_tile
left, right = allocate_lanes(64, 4), allocate_lanes(64, 4)
left[:], right[:] = np.random.default_rng(0).normal(size=(2, *left.shape))
matrix, chosen = np.ones((6, 7), np.float32), [0, 5, 6, 40, 63]
add = njit(lambda m, a, b, bits: add_tile(m, 9, dot_tile(as_lanes(a), as_lanes(b), bits)))
add(matrix, left, right, (1 << np.array(chosen)).sum())
matrix[1:5, 2:6] -= np.einsum("nip,njp->ij", left[chosen], right[chosen])
np.testing.assert_allclose(matrix, 1, atol=1e-5)
"""


@pytest.mark.parametrize("processor", [{}, {"NUMBA_CPU_NAME": "generic"}])
def test_tile_products_match_numpys_with_wide_and_narrow_vectors(processor):
    command, root = [sys.executable, "-c", TILE_PRODUCT], Path(__file__).parents[2]
    subprocess.run(command, cwd=root, env=os.environ | processor, check=True)
