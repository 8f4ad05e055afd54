"""ROSA's columns from the levels and the energies of a one-shot step."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import in_place_kernel
from rosa_sklearn.electronic import ASSUMED_GAP, SMEARING_WIDTH, EdgeCorrections, OneShotStep
from rosa_sklearn.featurizers._base import Column

_MIN_GAUSSIAN_EXPONENT = -12.0  # keeps the tails in a wide gap from spanning hundreds of decades
_MIN_GAUSSIAN = np.exp(_MIN_GAUSSIAN_EXPONENT)
_MIN_EDGE_EXPONENT = -40.0

_ENERGIES = {
    "band": "sum of the occupied levels",
    "coulomb": "Coulomb energy",
    "entropy": "electronic entropy term, −TS",
    "kinetic": "kinetic energy",
    "kinetic_correction": "kinetic energy less the band energy",
    "xc": "exchange-correlation energy",
    "zero": "electron-atom energy",
    "free": "free energy, from that of spin-restricted free atoms",
}
ENERGY_COLUMNS = [
    Column("e", "fermi_level", "eV", "Fermi level"),
    *(Column("e", name, "eV/atom", meaning) for name, meaning in _ENERGIES.items()),
]


def compute_energy_values(step: OneShotStep, atom_count: int) -> list[float]:
    return [step.fermi_level, *(step.energies[name] / atom_count for name in _ENERGIES)]


class Bands(NamedTuple):
    """The fields of `OneShotStep` that the level columns depend on."""

    eigenvalues: np.ndarray
    weights: np.ndarray
    electrons: float
    fermi_level: float


def _sort_levels(step: OneShotStep | Bands) -> tuple[np.ndarray, np.ndarray]:
    """Return all levels relative to the Fermi level, ascending, and their electron capacities."""
    levels = step.eigenvalues.ravel() - step.fermi_level
    capacities = (2 * step.weights).repeat(step.eigenvalues.shape[1])
    if step.electrons == 2 * step.eigenvalues.shape[1]:
        levels, capacities = np.append(levels, ASSUMED_GAP / 2), np.append(capacities, 2.0)
    order = levels.argsort()
    return levels[order], capacities[order]


_LEVELS_PER_SIDE = 50
PER_CELL_COLUMNS = [
    *(
        Column("VBM", f"level_{n}", "eV", f"level {n} below the Fermi level, from it")
        for n in range(_LEVELS_PER_SIDE, 0, -1)
    ),
    *(
        Column("CBM", f"level_{n}", "eV", f"level {n} above the Fermi level, from it")
        for n in range(1, _LEVELS_PER_SIDE + 1)
    ),
]


def compute_per_cell_values(step: OneShotStep) -> np.ndarray:
    """Return one level per electron pair in the cell; on a mesh, the median of the pair's."""
    levels, capacities = _sort_levels(step)
    # A half-filled level is at the Fermi level up to rounding, and counts as below it.
    electrons_below = capacities[levels < 1e-3].sum()
    counts = electrons_below + np.arange(1 - 2 * _LEVELS_PER_SIDE, 2 * _LEVELS_PER_SIDE, 2) - 1e-9
    return levels[np.minimum(np.searchsorted(capacities.cumsum(), counts), len(levels) - 1)]


_DEPTHS = np.array([0, 0.05, 0.1, 0.2, 0.35, 0.6, 1, 1.5, 2.2, 3, 4.5])  # electrons/atom
_GAP_DEPTH_INDICES = np.array([1, 2, 3, 4, 5, 6, 8])  # into _DEPTHS
_SEARCH_RANGES = np.array([1.5, 4.0])  # eV
_DOS_SAMPLES = np.array(  # centre and width, eV
    [(0, 0.15), (0, 0.5), (0, 1.5), *((centre, 0.75) for centre in (-8, -5, -3, -1.5, 1.5, 3, 5))]
)
# Each row averages over the ranges of `_DEPTHS` up to one of the gaps' depths.
_DEPTH_AVERAGES = (np.tri(len(_DEPTHS), len(_DEPTHS) - 1, -1) * np.diff(_DEPTHS))[
    _GAP_DEPTH_INDICES
]
_DEPTH_AVERAGES /= _DEPTHS[_GAP_DEPTH_INDICES, None]
_SPECTRUM_VALUE_COUNT = 2 * len(_SEARCH_RANGES) + len(_DOS_SAMPLES)
PER_ATOM_COLUMNS = [
    *(
        Column(
            group,
            f"depth_{end:g}",
            "eV",
            f"mean distance from the band edge of the states {start:g} to {end:g} electrons per "
            f"atom into the {band} band",
        )
        for group, band in (("VBM", "valence"), ("CBM", "conduction"))
        for start, end in pairwise(_DEPTHS)
    ),
    Column("VBM", "edge", "eV", "highest occupied level"),
    Column("CBM", "edge", "eV", "lowest empty level"),
    Column("gap", "indirect", "eV", "band gap; 0 in a metal"),
    Column("gap", "overlap", "eV", "overlap of the bands at the Fermi level; 0 in an insulator"),
    Column("gap", "direct", "eV", "smallest gap at one k-point; 0 for an odd electron count"),
    Column("gap", "mean_direct", "eV", "mean gap at one k-point; 0 for an odd electron count"),
    *(
        Column(
            "gap",
            f"mean_{depth:g}",
            "eV",
            f"mean cost of lifting the top {depth:g} electrons per atom across the gap",
        )
        for depth in _DEPTHS[_GAP_DEPTH_INDICES]
    ),
    *(
        Column(
            "gap",
            f"widest_{side}_{search_range:g}",
            "eV",
            f"widest range without levels within {search_range:g} eV {side} the band edges",
        )
        for side in ("below", "above")
        for search_range in _SEARCH_RANGES
    ),
    *(
        Column(
            "DOS",
            f"{'below' if centre < 0 else 'above'}_{abs(centre):g}"
            if centre
            else f"fermi_{width:g}",
            "1/eV/atom",
            f"density of states {centre:g} eV from the Fermi level, broadened by {width:g} eV",
        )
        for centre, width in _DOS_SAMPLES
    ),
]


def compute_per_atom_values(
    step: OneShotStep | Bands, atom_count: int, corrections: EdgeCorrections
) -> np.ndarray:
    """Return `PER_ATOM_COLUMNS`: levels at fixed electrons per atom, independent of the cell."""
    levels, capacities = _sort_levels(step)
    capacities /= atom_count
    cumulative = capacities.cumsum()
    electrons, tolerance = step.electrons / atom_count, 1e-6 / atom_count
    top, bottom = levels[cumulative.searchsorted((electrons - tolerance, electrons + tolerance))]
    mean_distances, spectrum_values = (
        np.empty((2, len(_DEPTHS) - 1)),
        np.empty(_SPECTRUM_VALUE_COUNT),
    )
    _fill_mean_distances(levels, cumulative, electrons, top, bottom, mean_distances)
    _fill_spectrum_values(levels, capacities, top, bottom, spectrum_values)
    return np.concatenate(
        [
            # Rounded, so that a range inside one level is 0 and not noise that a scaler amplifies.
            mean_distances.round(8).ravel(),
            [
                step.fermi_level + top + corrections.valence,
                step.fermi_level + bottom - corrections.conduction,
                *_compute_gap_values(step, corrections),
            ],
            bottom - top + _DEPTH_AVERAGES @ (mean_distances[0] + mean_distances[1]),
            spectrum_values,
        ]
    )


@in_place_kernel
def _fill_mean_distances(
    levels: np.ndarray,
    cumulative: np.ndarray,
    electrons: float,
    top: float,
    bottom: float,
    out: np.ndarray,
) -> None:
    """Average the distance from each band edge over the ranges of `_DEPTHS`.

    Level n holds the electrons from `cumulative[n - 1]` to `cumulative[n]`. The outermost levels
    repeat indefinitely.
    """
    for i in range(len(_DEPTHS) - 1):
        out[0, i] = out[1, i] = 0
    for n in range(len(levels)):
        start = cumulative[n - 1] - electrons if n else -_DEPTHS[-1]
        end = cumulative[n] - electrons if n + 1 < len(levels) else _DEPTHS[-1]
        if end < -_DEPTHS[-1] or start > _DEPTHS[-1]:
            continue
        for i in range(len(_DEPTHS) - 1):
            low, high = _DEPTHS[i], _DEPTHS[i + 1]
            below = max(min(-start, high) - max(-end, low), 0.0)
            above = max(min(end, high) - max(start, low), 0.0)
            out[0, i] += below * (top - levels[n]) / (high - low)
            out[1, i] += above * (levels[n] - bottom) / (high - low)


@in_place_kernel
def _fill_spectrum_values(
    levels: np.ndarray, capacities: np.ndarray, top: float, bottom: float, out: np.ndarray
) -> None:
    """Find the widest ranges without levels near the edges, then the densities of states."""
    range_count = len(_SEARCH_RANGES)
    for i in range(2 * range_count):
        span = _SEARCH_RANGES[i % range_count]
        previous = top - span if i < range_count else bottom
        end, widest = previous + span, 0.0
        for level in levels:
            if previous < level < end:
                previous, widest = level, max(widest, level - previous)
        out[i] = max(widest, end - previous)
    for i in range(len(_DOS_SAMPLES)):
        total = 0.0
        for n in range(len(levels)):
            offset = levels[n] - _DOS_SAMPLES[i, 0]
            total += capacities[n] * evaluate_scalar_gaussian(offset, _DOS_SAMPLES[i, 1])
        out[2 * range_count + i] = total


def _compute_gap_values(step: OneShotStep | Bands, corrections: EdgeCorrections) -> list[float]:
    """Bands are identified by index, so the spacing of a metal's sampled levels is not a gap."""
    # With an odd count, these are one half-filled band.
    lower, upper = int(step.electrons - 1) // 2, int(step.electrons) // 2
    valence = step.eigenvalues[:, lower]
    if upper < step.eigenvalues.shape[1]:
        conduction = step.eigenvalues[:, upper]
    else:
        conduction = np.full(len(valence), step.fermi_level + ASSUMED_GAP / 2)
    gap, direct_gaps = conduction.min() - valence.max(), conduction - valence
    return [
        max(gap - corrections.gap, 0),
        max(-gap, 0),
        max(direct_gaps.min() - corrections.direct_gap, 0),
        direct_gaps @ step.weights,
    ]


@in_place_kernel
def fill_edge_weights(levels: np.ndarray, depth: float, out: np.ndarray) -> None:
    """Fill weights [occupied or empty, level] for the levels within `depth` of each band edge.

    A weight is the occupation times a decay from the Fermi level, 0. Logarithms avoid underflow in
    a wide gap. With no empty level in the basis, the highest occupied levels get the weight.
    """
    for n in range(len(levels)):
        scaled = levels[n] / SMEARING_WIDTH
        common = -abs(levels[n]) / depth
        if -abs(scaled) > _MIN_EDGE_EXPONENT:
            common -= np.log1p(np.exp(-abs(scaled)))
        out[0, n], out[1, n] = common - max(scaled, 0.0), common + min(scaled, 0.0)
    for side in range(2):
        largest, total = out[side, 0], 0.0
        for n in range(len(levels)):
            largest = max(largest, out[side, n])
        for n in range(len(levels)):
            exponent = out[side, n] - largest
            out[side, n] = np.exp(exponent) if exponent > _MIN_EDGE_EXPONENT else 0.0
            total += out[side, n]
        for n in range(len(levels)):
            out[side, n] /= total


@in_place_kernel
def evaluate_scalar_gaussian(offset: float, width: float) -> float:
    """`evaluate_gaussian` for kernels, which skips the exponential in the tails."""
    exponent = -0.5 * (offset / width) ** 2
    value = np.exp(exponent) if exponent > _MIN_GAUSSIAN_EXPONENT else _MIN_GAUSSIAN
    return value / (np.sqrt(2 * np.pi) * width)


def evaluate_gaussian(offsets: np.ndarray, width: np.ndarray | float) -> np.ndarray:
    exponents = np.maximum(-0.5 * (offsets / width) ** 2, _MIN_GAUSSIAN_EXPONENT)
    return np.exp(exponents) / (np.sqrt(2 * np.pi) * width)
