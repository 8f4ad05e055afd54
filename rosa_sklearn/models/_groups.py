"""Detection of near-duplicate structures and of trajectories among the training rows.

Such rows leak each other's labels, so cross-validation must hold them out together. Both are
found as compact single-linkage clusters that a clear gap separates from all other rows.
Trajectories are also found as chains of mutual nearest neighbours. If all rows belong to a single
parameter sweep or trajectory, they are not grouped.
"""

from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import pdist
from sklearn.neighbors import NearestNeighbors

from rosa_sklearn.featurizers import SymmetryFunctionFeaturizer, featurize_structures
from rosa_sklearn.models._dataset import FeaturizedDataset, label_equal_rows
from rosa_sklearn.structures import Geometry

_DUPLICATE_DISTANCE = 0.025  # relative change of G; random displacements of 0.01 Å give up to 0.02
_VARIANT_DISTANCE = 0.2  # a strain of 2%, as between two functionals, gives about 0.15
_MOLECULE_DISTANCE_FACTOR = 4  # isomers are closer to each other than a crystal's polymorphs are
_FRAME_DISTANCE = 0.5  # Å; root mean square change of interatomic distances between two frames
_MIN_FRAME_COUNT = 5
# Variants and frames are grouped only if this fraction of the rows repeats another row. Fewer
# hardly bias the error, but holding them out together would affect the selection of members.
_MIN_REPEATED_FRACTION = 0.2
MIN_GROUP_COUNT = 3
_LABEL_TOLERANCE = 0.03  # relative to the standard deviation of all labels
_DESCRIPTOR_DECIMALS = 6  # to which the descriptors of equivalent sites agree
_NEIGHBOR_COUNT = 10
_THRESHOLD_COUNT = 16  # clustering thresholds, each a factor of √2 below the previous one
_PAIR_OFFSETS = (1, 2, 5)  # atom i is paired with the atoms i + offset
_DIMENSIONLESS_WEIGHTINGS = ("polar", "like", "anions", "cations", "open_d")


class GroupLabels(NamedTuple):
    """Per-sample labels of near-duplicate clusters and cross-validation groups."""

    duplicates: np.ndarray
    groups: np.ndarray  # near-duplicates and trajectories, merged


class _Edges(NamedTuple):
    """Pairs of rows, and the distance between the two."""

    sources: np.ndarray
    targets: np.ndarray
    distances: np.ndarray


def find_structure_groups(dataset: FeaturizedDataset) -> GroupLabels:
    row_count, compositions = dataset.row_count, dataset.label_compositions()
    rows = np.arange(row_count)
    duplicate_edges = _find_neighbor_edges(
        dataset.geometries, compositions.tolist(), _embed_radial_distributions, 2
    )
    is_periodic = dataset.dimensionalities[duplicate_edges.sources] > 0
    variant_edges = duplicate_edges._replace(
        distances=duplicate_edges.distances * np.where(is_periodic, 1, _MOLECULE_DISTANCE_FACTOR)
    )
    frame_edges = _find_frame_edges(dataset.geometries, compositions)

    def is_common(clusters: np.ndarray) -> bool:
        return bool(np.mean(clusters != rows) >= _MIN_REPEATED_FRACTION)

    for max_size in (2 * row_count // 3, row_count // MIN_GROUP_COUNT):
        duplicates = _find_clusters(variant_edges, row_count, _VARIANT_DISTANCE, 2, max_size)
        if not is_common(duplicates):
            duplicates = _find_clusters(
                duplicate_edges, row_count, _DUPLICATE_DISTANCE, 2, max_size
            )
        trajectories = _find_trajectories(frame_edges, row_count, max_size)
        if not is_common(trajectories):
            trajectories = rows
        # Trajectories from one initial structure begin with near-duplicates, which would merge
        # them all. The second attempt therefore uses the trajectories alone.
        for merged in (duplicates, rows):
            groups = _label_components(np.r_[rows, rows], np.r_[merged, trajectories], row_count)
            sizes = np.bincount(groups)
            if MIN_GROUP_COUNT <= len(sizes) < row_count and sizes.max() <= max_size:
                return GroupLabels(duplicates, groups)
    return GroupLabels(rows, rows)


def find_site_groups(dataset: FeaturizedDataset) -> GroupLabels:
    """Duplicates are equivalent atoms, and a group is all the sites of related structures."""
    structure_indices = pd.factorize(dataset.geometries)[0]  # equal structures are one object
    first_rows = np.unique(structure_indices, return_index=True)[1]
    groups = find_structure_groups(dataset.select_rows(first_rows)).groups
    rounded = dataset.table.round(_DESCRIPTOR_DECIMALS) + 0.0  # turns -0.0 into 0.0
    return GroupLabels(label_equal_rows(rounded), groups[structure_indices])


def find_representative_indices(
    dataset: FeaturizedDataset, y: np.ndarray, group_labels: GroupLabels
) -> np.ndarray:
    """Return, for each row, the first row with a near-duplicate structure and the same label.

    From redundant rows, learners would infer that rounding noise predicts the label. A few
    near-duplicates of a crystal are redundant even if their labels differ slightly. Many are a
    study of those small differences, as the conformers of a molecule are.
    """
    keys = [*group_labels, dataset.atom_counts, *dataset.extra_inputs.T]
    labels = pd.Series(y).groupby(keys)
    are_close = labels.transform("max") - labels.transform("min") <= _LABEL_TOLERANCE * y.std()
    are_few = (labels.transform("size") < _MIN_FRAME_COUNT) & (dataset.dimensionalities > 0)
    keys.append(np.where(are_close & are_few, 0, y))
    return pd.Series(np.arange(len(y))).groupby(keys).transform("first").to_numpy()


def _find_frame_edges(geometries: np.ndarray, compositions: np.ndarray) -> _Edges:
    atom_orders = [geometry.numbers.tobytes() for geometry in geometries]
    edges = _find_neighbor_edges(geometries, atom_orders, _embed_pair_distances, _MIN_FRAME_COUNT)
    # The atoms of a liquid diffuse, but all its frames have the same cell. If one composition has
    # several cells, as glasses of several densities do, an equal cell is no evidence.
    cells = pd.Series(
        [item.cell.tobytes() if item.pbc.all() else row for row, item in enumerate(geometries)]
    )
    has_one_cell = cells.groupby(compositions).transform("nunique").to_numpy()[edges.sources] == 1
    edges.distances[has_one_cell] = np.minimum(edges.distances[has_one_cell], _FRAME_DISTANCE)
    return edges


def _embed_radial_distributions(geometries: list[Geometry]) -> np.ndarray:
    """Return points that are invariant to cell, axes and atom order, with relative distances."""
    featurizer = SymmetryFunctionFeaturizer(weightings=_DIMENSIONLESS_WEIGHTINGS)
    table = featurize_structures(featurizer, geometries, skip_errors=False).table
    norms = np.linalg.norm(table, axis=1, keepdims=True) + 1e-9
    return np.hstack([table / norms, np.log(norms)])


def _embed_pair_distances(geometries: list[Geometry]) -> np.ndarray:
    """Return points for structures with equal atom order, such as the frames of a trajectory."""
    points = []
    for geometry in geometries:
        positions, pbc = geometry.positions, geometry.pbc
        cell_lengths = np.linalg.norm(geometry.cell, axis=1) * pbc
        vectors = np.vstack([np.roll(positions, n, axis=0) - positions for n in _PAIR_OFFSETS])
        fractional = vectors @ np.linalg.pinv(geometry.cell[pbc])
        non_periodic = vectors - fractional @ geometry.cell[pbc]
        # A chord, unlike the minimum image, is smooth where an atom crosses half the cell.
        chords = np.sin(np.pi * fractional) * cell_lengths[pbc] / np.pi
        distances = np.sqrt((chords**2).sum(axis=1) + (non_periodic**2).sum(axis=1))
        points.append(np.r_[distances / len(distances) ** 0.5, cell_lengths / 3])
    return np.array(points)


def _find_neighbor_edges(
    geometries: np.ndarray,
    keys: Sequence[Hashable],
    embed_geometries: Callable[[list[Geometry]], np.ndarray],
    min_size: int,
) -> _Edges:
    """Connect each row to its nearest neighbours among the rows with the same key."""
    edges = [_Edges(np.empty(0, int), np.empty(0, int), np.empty(0))]
    codes = pd.factorize(pd.Series(keys, dtype=object))[0]
    for rows in pd.Series(codes).groupby(codes).indices.values():
        if len(rows) < min_size:
            continue
        points = embed_geometries(geometries[rows].tolist())
        if len(rows) <= 10 * _NEIGHBOR_COUNT:
            sources, targets = np.triu_indices(len(rows), 1)
            edges.append(_Edges(rows[sources], rows[targets], pdist(points)))
        else:
            search = NearestNeighbors(n_neighbors=_NEIGHBOR_COUNT).fit(points)
            distances, neighbors = search.kneighbors()
            sources = rows.repeat(_NEIGHBOR_COUNT)
            edges.append(_Edges(sources, rows[neighbors].ravel(), distances.ravel()))
    return _Edges(*map(np.concatenate, zip(*edges, strict=True)))


def _find_trajectories(edges: _Edges, row_count: int, max_size: int) -> np.ndarray:
    clusters = _find_clusters(edges, row_count, _FRAME_DISTANCE, _MIN_FRAME_COUNT, max_size)
    is_singleton = np.bincount(clusters)[clusters] == 1
    return np.where(is_singleton, _find_chains(edges, row_count, max_size), clusters)


def _find_clusters(
    edges: _Edges, row_count: int, max_distance: float, min_size: int, max_size: int
) -> np.ndarray:
    """Label each row by the first row of its widest cluster stable at twice the threshold."""
    clusterings = []
    for step in range(-2, _THRESHOLD_COUNT):
        is_short = edges.distances <= max_distance * 2 ** (-step / 2)
        clusterings.append(
            _label_components(edges.sources[is_short], edges.targets[is_short], row_count)
        )
    labels, is_assigned = np.arange(row_count), np.zeros(row_count, bool)
    for coarse, clusters in zip(clusterings, clusterings[2:], strict=False):
        sizes = np.bincount(clusters)[clusters]
        is_stable = sizes == np.bincount(coarse)[coarse]
        is_selected = is_stable & ~is_assigned & (min_size <= sizes) & (sizes <= max_size)
        labels[is_selected] = np.unique(clusters, return_index=True)[1][clusters[is_selected]]
        is_assigned |= is_selected
    return labels


def _find_chains(edges: _Edges, row_count: int, max_size: int) -> np.ndarray:
    """Label each row by the first row of its chain of mutual nearest neighbours.

    Trajectories of one material overlap with no gap, but a frame is still nearest to the previous
    and the next one.
    """
    directed = np.column_stack(
        [np.r_[edges.sources, edges.targets], np.r_[edges.targets, edges.sources]]
    )
    directed, edge_indices = np.unique(directed, axis=0, return_index=True)
    distances = pd.Series(np.tile(edges.distances, 2)[edge_indices])
    ranks = distances.groupby(directed[:, 0]).rank(method="min")
    is_near = (ranks <= 2) & (distances <= _FRAME_DISTANCE)
    pairs, counts = np.unique(np.sort(directed[is_near], axis=1), axis=0, return_counts=True)
    mutual = pairs[counts == 2]
    chains = _label_components(mutual[:, 0], mutual[:, 1], row_count)
    sizes = np.bincount(chains)[chains]
    first_rows = np.unique(chains, return_index=True)[1][chains]
    is_trajectory = (sizes >= _MIN_FRAME_COUNT) & (sizes <= max_size)
    return np.where(is_trajectory, first_rows, np.arange(row_count))


def _label_components(sources: np.ndarray, targets: np.ndarray, row_count: int) -> np.ndarray:
    graph = coo_array((np.ones(len(sources), bool), (sources, targets)), (row_count, row_count))
    return connected_components(graph, directed=False)[1]
