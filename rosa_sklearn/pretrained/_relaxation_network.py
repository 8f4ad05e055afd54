"""The forward pass of the relaxation network. `tools/relaxer_model.py` is its PyTorch version.

Displacements are combinations of the atoms' dipole moments, and the strain of their quadrupole
moments, so both keep the crystal's symmetry.
"""

import io
import zipfile
from functools import cache, lru_cache
from importlib.resources import files
from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import kernel
from rosa_sklearn.pretrained._message_passing import Weights, run_layers
from rosa_sklearn.pretrained._relaxation_graph import CUTOFF, QUADRUPOLE_BASIS, RelaxationGraph

_WIDTH, _LAYER_COUNT, _CHANNELS = 96, 4, 16
_VALENCE_EXPONENT, _REFERENCE_VALENCE = 8, 6.0
_DISPLACEMENT_SCALE, _STRAIN_SCALE, _LOG_SPACING_SCALE = 0.05, 0.02, 0.05
_MAX_DISPLACEMENT, _MAX_STRAIN = 0.6, 0.3  # of one step; the first is in Å
# The range and number of the Gaussians of log(length / radii), log(length / Å) and length / cutoff.
_GAUSSIAN_GRIDS = (-0.45, 0.9, 19), (-0.2, 2.0, 12), (0.2, 1.0, 8)
_EDGE_FEATURE_COUNT = 1 + sum(count for _, _, count in _GAUSSIAN_GRIDS)
_ELEMENT_COUNT = 95
_WEIGHT_SHAPES = {
    "is_supported": (_ELEMENT_COUNT,),
    "radii": (_ELEMENT_COUNT,),
    "embedding": (_ELEMENT_COUNT, _WIDTH),
    "node": (_LAYER_COUNT, _WIDTH, 2 * _WIDTH),
    "edge": (_LAYER_COUNT, _EDGE_FEATURE_COUNT, 2 * _WIDTH),
    "moment": (_LAYER_COUNT, _CHANNELS, 2 * _CHANNELS),
    "hidden": (_LAYER_COUNT, 2 * _WIDTH + 2 * _CHANNELS, _WIDTH),
    "context": (_LAYER_COUNT, _WIDTH, _WIDTH),
    "context_bias": (_LAYER_COUNT, _WIDTH),
    "update": (_LAYER_COUNT, _WIDTH, _WIDTH),
    "output": (_WIDTH, 2 * _CHANNELS + 1),
    "output_bias": (2 * _CHANNELS + 1,),
}
_MAX_UNPACKED_BYTES = 10**7


class Step(NamedTuple):
    displacements: np.ndarray  # in units of the atomic spacing; their mean is 0
    strain: np.ndarray  # symmetric and traceless
    spacing: float  # (V/N)^⅓ of the relaxed crystal, in Å


@cache
def read_shipped_weights() -> bytes:
    return files(__package__).joinpath("relaxer.npz").read_bytes()


@lru_cache(maxsize=4)
def decode_weights(data: bytes) -> Weights:
    """Return the arrays of a weights file, which may come from a corrupt model file."""
    try:
        with np.load(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.zip.filelist) > _MAX_UNPACKED_BYTES:
                raise ValueError(f"they unpack to over {_MAX_UNPACKED_BYTES:,} bytes")
            # The kernels do not check bounds, so reshape must reject an array of another size.
            return {
                name: archive[name].astype(np.float32, order="C").reshape(shape)
                for name, shape in _WEIGHT_SHAPES.items()
            }
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"the relaxation network's weights are corrupt: {error}") from error


def predict_step(weights: Weights, numbers: np.ndarray, graph: RelaxationGraph) -> Step:
    """Predict the step towards the relaxed geometry. `numbers` must all be supported."""
    radii = weights["radii"][numbers].astype(float)
    pair_radii = radii[graph.edge_index].sum(axis=0)
    log_cutoff = _estimate_log_cutoff(graph, radii, pair_radii)
    features = _compute_edge_features(graph.lengths, pair_radii, log_cutoff)
    state, moments = run_layers(weights, weights["embedding"][numbers], features, graph)

    output = (np.dot(state, weights["output"]) + weights["output_bias"]).astype(float)
    displacements = _DISPLACEMENT_SCALE * np.matvec(moments[:, :3], output[:, :_CHANNELS])
    displacements = _limit_norms(displacements, _MAX_DISPLACEMENT)
    if graph.site_averaging is not None:
        displacements = graph.site_averaging @ displacements
    displacements -= graph.node_weights @ displacements
    quadrupole = graph.node_weights @ np.matvec(moments[:, 3:], output[:, _CHANNELS:-1])
    strain = _limit_norms(_STRAIN_SCALE * quadrupole, _MAX_STRAIN) @ QUADRUPOLE_BASIS
    estimated_spacing = np.exp(log_cutoff) / CUTOFF
    spacing = estimated_spacing * np.exp(_LOG_SPACING_SCALE * graph.node_weights @ output[:, -1])
    return Step(displacements / estimated_spacing, strain.reshape(3, 3), float(spacing))


def _estimate_log_cutoff(
    graph: RelaxationGraph, radii: np.ndarray, pair_radii: np.ndarray
) -> float:
    """Estimate the scale of the cell, as log(cutoff / Å), which the network then corrects.

    At this scale the atoms' sums of (radii / length)⁸, which resemble bond valence sums, have a
    fixed geometric mean.
    """
    terms = graph.edge_weights * (pair_radii / np.maximum(graph.lengths, 0.05)) ** _VALENCE_EXPONENT
    valences = np.bincount(graph.edge_index.ravel(), terms.ravel(), len(radii))
    valences = valences + (2 * radii) ** _VALENCE_EXPONENT  # for an atom with no neighbour
    return float(graph.node_weights @ np.log(valences / _REFERENCE_VALENCE)) / _VALENCE_EXPONENT


def _compute_edge_features(
    lengths: np.ndarray, pair_radii: np.ndarray, log_cutoff: float
) -> np.ndarray:
    log_lengths = np.log(lengths) + log_cutoff
    inputs = np.array([log_lengths - np.log(pair_radii), log_lengths, lengths])
    return np.exp(_compute_gaussian_exponents(inputs))  # NumPy's exp is vectorised, unlike Numba's


def _limit_norms(vectors: np.ndarray, limit: float) -> np.ndarray:
    return vectors / np.sqrt(1 + np.vecdot(vectors, vectors)[..., None] / limit**2)


@kernel
def _compute_gaussian_exponents(inputs: np.ndarray) -> np.ndarray:
    """Return a column of 0, then the exponent of each Gaussian of `_GAUSSIAN_GRIDS`."""
    exponents = np.zeros((inputs.shape[1], _EDGE_FEATURE_COUNT), np.float32)
    start = 1
    for k, (low, high, count) in enumerate(_GAUSSIAN_GRIDS):
        for edge in range(len(exponents)):
            position = (min(max(inputs[k, edge], low), high) - low) * (count - 1) / (high - low)
            for n in range(count):
                exponents[edge, start + n] = max(-0.5 * (position - n) * (position - n), -20)
        start += count
    return exponents
