"""Two corrections that give a grid of 0.33 Å the accuracy of one twice as fine.

A coarse grid fails only near a nucleus, where that atom's own functions dominate, so both
corrections are computed for the free atom:

- The sharp part of its potential leaves the grid and acts through the PAW projectors instead.
- What remains aliases by a known amount. By Poisson's formula, a grid sum of f(r − R) exceeds the
  integral by Σ f(G) exp(iG·R) over the grid's reciprocal lattice, and we subtract that.
"""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel, kernel
from rosa_sklearn.electronic.native.numerics._lanes import (
    LANES,
    allocate_strips,
    as_lanes,
    broadcast_scalar,
)
from rosa_sklearn.electronic.native.numerics._lattice_matrix import TILE_STRIDE, LatticeMatrices
from rosa_sklearn.electronic.native.numerics._special_functions import (
    MAX_L,
    RADIAL_WEIGHTS,
    RADII,
    WAVENUMBER_WEIGHTS,
    WAVENUMBERS,
    compute_bessel_transform,
    expand_shells,
    fill_solid_harmonics,
    get_bessel_table,
    get_gaunt_coefficients,
)

_SHARP_RADIUS = 2.7  # Bohr
_SHARP_WAVENUMBER = 5.5  # 1/Bohr
_HARMONIC_L = expand_shells(np.arange(2 * MAX_L + 1))[0]
_WORK_ROWS = 4 + len(_HARMONIC_L) + 1  # a direction, its harmonics, and padding to whole strips
_WAVENUMBER_STEP = WAVENUMBERS[1] - WAVENUMBERS[0]


def extract_sharp_part(potential: np.ndarray) -> np.ndarray:
    """Return the function near the nucleus that best fits only a potential's short waves."""
    return _build_sharp_filter() @ compute_bessel_transform(potential)


@cache
def _build_sharp_filter() -> np.ndarray:
    """Return a Wiener filter, from a transform to a function of limited radius."""
    basis = (
        np.sinc(np.outer(RADII / _SHARP_RADIUS, np.arange(1, 18)))
        * (RADII < _SHARP_RADIUS)[:, None]
    )
    spectra = compute_bessel_transform(basis.T)
    high_pass = 1 / (1 + (_SHARP_WAVENUMBER / WAVENUMBERS) ** 8)
    # Long waves weigh most: they act on neighbours' orbitals, which projectors represent poorly.
    low_pass = (1 - high_pass) * (1 + (_SHARP_WAVENUMBER / (WAVENUMBERS + 1)) ** 2)
    normal = spectra * (high_pass + low_pass) * WAVENUMBER_WEIGHTS @ spectra.T
    return basis @ np.linalg.solve(normal, spectra * high_pass * WAVENUMBER_WEIGHTS)


class AliasSpectra(NamedTuple):
    """Transforms of what one atom puts on the grid, and how they combine into its errors."""

    spectra: np.ndarray  # (wavenumbers, terms)
    harmonics: np.ndarray  # each term's Yₗₘ
    couplings: np.ndarray  # (terms, errors): the on-site matrix, then the two energies


def build_alias_spectra(
    orbital_l: np.ndarray,
    orbitals: np.ndarray,
    potential: np.ndarray,
    valence: np.ndarray,
    xc_energy: np.ndarray,
) -> AliasSpectra:
    shells, harmonics = expand_shells(orbital_l)
    gaunt = get_gaunt_coefficients()[np.ix_(harmonics, harmonics)]
    i, j, lm = np.nonzero(gaunt)
    keys = np.column_stack([np.minimum(shells[i], shells[j]), np.maximum(shells[i], shells[j]), lm])
    terms, term_indices = np.unique(keys, axis=0, return_inverse=True)
    couplings = np.zeros((len(terms) + 2, len(shells) ** 2 + 2), np.float32)
    couplings[term_indices, i * len(shells) + j] = gaunt[i, j, lm]
    couplings[-2, -2] = couplings[-1, -1] = np.sqrt(4 * np.pi)

    products = orbitals[terms[:, 0]] * orbitals[terms[:, 1]] * potential
    functions = np.vstack([products, xc_energy, valence * potential]) * RADIAL_WEIGHTS
    term_harmonics = np.r_[terms[:, 2], 0, 0]
    spectra = np.empty((len(WAVENUMBERS), len(functions)), np.float32)
    for l in np.unique(_HARMONIC_L[term_harmonics]):
        has_l = _HARMONIC_L[term_harmonics] == l
        spectra[:, has_l] = (functions[has_l] @ get_bessel_table(l)).T
    return AliasSpectra(spectra, term_harmonics, couplings)


def subtract_aliasing_errors(
    matrices: LatticeMatrices,
    wavevectors: np.ndarray,
    positions: np.ndarray,
    sites: np.ndarray,
    spectra: AliasSpectra,
    elements: np.ndarray,
) -> tuple[float, float]:
    """Correct one species' on-site blocks of H. Return its errors in E_xc and ∫ ṽ ñ.

    `wavevectors` are the shortest that the grid aliases to a constant, one of each pair ±G.
    `elements` locates the entries of a block in the tiles.
    """
    tiles, offsets = matrices.tiles.reshape(-1), matrices.offsets
    return _subtract_errors(tiles, offsets, wavevectors, positions, sites, *spectra, elements)


@kernel
def _subtract_errors(
    tiles: np.ndarray,
    offsets: np.ndarray,
    wavevectors: np.ndarray,
    positions: np.ndarray,
    sites: np.ndarray,
    spectra: np.ndarray,
    harmonics: np.ndarray,
    couplings: np.ndarray,
    elements: np.ndarray,
) -> tuple[float, float]:
    work = allocate_strips(1, _WORK_ROWS // 2, np.float32).reshape(_WORK_ROWS, LANES)
    waves = np.zeros((len(wavevectors), len(harmonics)), np.float32)
    _evaluate_waves(wavevectors, spectra, harmonics, work[:4], work[4:], waves)
    terms, errors = np.empty(len(harmonics), np.float32), np.empty(len(elements) + 2, np.float32)
    factors = np.empty(4, np.float32)  # Re iˡ exp(iG·R), by l modulo 4
    xc_error = potential_error = 0.0
    for site in sites:
        for term in range(len(terms)):
            terms[term] = 0
        for n in range(len(wavevectors)):
            angle = 0.0
            for v in range(3):
                angle += wavevectors[n, v] * positions[site, v]
            factors[0], factors[3] = math.cos(angle), math.sin(angle)
            factors[2], factors[1] = -factors[0], -factors[3]
            for term in range(len(terms)):
                terms[term] += waves[n, term] * factors[_HARMONIC_L[harmonics[term]] & 3]
        for i in range(len(errors)):
            errors[i] = 0
        for term in range(len(terms)):
            for i in range(len(errors)):
                errors[i] += terms[term] * couplings[term, i]
        for i in range(len(elements)):
            tiles[offsets[site, site, 0] * TILE_STRIDE + elements[i]] -= errors[i] / 2
        xc_error, potential_error = xc_error + errors[-2], potential_error + errors[-1]
    return xc_error, potential_error


@in_place_kernel
def _evaluate_waves(
    wavevectors: np.ndarray,
    spectra: np.ndarray,
    harmonics: np.ndarray,
    directions: np.ndarray,
    angular: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill `out` with 8π f(|G|) Yₗₘ(G) for each term. Waves beyond the table get no weight."""
    for v in range(4):
        as_lanes(directions)[v] = broadcast_scalar(0)
    for n in range(len(wavevectors)):
        length = math.sqrt(wavevectors[n, 0] ** 2 + wavevectors[n, 1] ** 2 + wavevectors[n, 2] ** 2)
        for v in range(3):
            directions[v, n] = wavevectors[n, v] / length
        directions[3, n] = 1
        coordinate = length / _WAVENUMBER_STEP - 0.5
        for node in range(int(coordinate), min(int(coordinate) + 2, len(spectra))):
            weight = np.float32(8 * np.pi * (1 - abs(coordinate - node)))
            for term in range(len(harmonics)):
                out[n, term] += weight * spectra[node, term]
    fill_solid_harmonics(np.intp(2 * MAX_L), as_lanes(directions), as_lanes(angular))
    for n in range(len(wavevectors)):
        for term in range(len(harmonics)):
            out[n, term] *= angular[harmonics[term], n]
