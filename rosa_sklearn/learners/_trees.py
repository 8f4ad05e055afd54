"""Regression trees as flat arrays: binning a table, growing a tree on the bins, and predicting.

A tree is grown as in XGBoost (Chen and Guestrin, 2016). With G and H the sums of the gradients and
the weights of a node's rows, its value is −G / (H + 1), and each split maximises Σ G² / (H + 1).
"""

from typing import NamedTuple

import numpy as np

from rosa_sklearn._compile import kernel

MIN_LEAF_WEIGHT = 2
_MIN_GAIN = 1e-6
_MAX_STACK_DEPTH = 32  # the smaller child is split first, so each entry halves the rows
_BLOCK_ROWS = 128  # that traverse a tree together, which hides memory latency


class Nodes(NamedTuple):
    """The nodes of one or more trees. Both children of a leaf are the leaf itself."""

    columns: np.ndarray
    thresholds: np.ndarray  # a greater value goes to the second child
    children: np.ndarray  # of shape (nodes, 2), counted from the tree's root
    values: np.ndarray


def allocate_nodes(node_count: int) -> Nodes:
    columns, children = np.zeros(node_count, np.uint32), np.zeros((node_count, 2), np.uint32)
    return Nodes(
        columns, np.zeros(node_count, np.float32), children, np.zeros(node_count, np.float32)
    )


def bin_columns(X: np.ndarray, n_bins: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each value's bin, and for each column the upper edges of its bins."""
    edges = np.full((X.shape[1], n_bins), np.finfo(np.float32).max, np.float32)
    _fill_bin_edges(np.sort(np.ascontiguousarray(X.T)), edges)
    bins = [
        np.searchsorted(column_edges[:-1], column)
        for column_edges, column in zip(edges, X.T, strict=True)
    ]
    return np.array(np.transpose(bins), np.uint8, order="C"), edges


@kernel
def _fill_bin_edges(sorted_columns: np.ndarray, edges: np.ndarray) -> None:
    """Give the bins about as many rows each, or each distinct value a bin if there are enough."""
    row_count, n_bins = sorted_columns.shape[1], edges.shape[1]
    for column in range(len(sorted_columns)):
        values, boundaries_left = sorted_columns[column], 0
        for i in range(1, row_count):
            boundaries_left += values[i] > values[i - 1]
        start, bins_left = 0, n_bins
        for i in range(1, row_count):
            if values[i] > values[i - 1]:
                if boundaries_left < bins_left or (i - start) * bins_left >= row_count - start:
                    # Halfway, so that rounding cannot move a known value across.
                    middle = np.float32((np.float64(values[i - 1]) + values[i]) / 2)
                    edges[column, n_bins - bins_left] = (
                        middle if middle < values[i] else values[i - 1]
                    )
                    start, bins_left = i, bins_left - 1
                boundaries_left -= 1


@kernel
def grow_tree(
    bins: np.ndarray,
    edges: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    gradient: np.ndarray,
    weight: np.ndarray,
    max_depth: int,
    nodes: Nodes,
    gains: np.ndarray,
) -> int:
    """Fill `nodes` with a tree of these rows and columns, and return its node count.

    `rows` is reordered, and each split's gain is added to its column's in `gains`.
    """
    # The nodes that remain to be split: index, depth, first row and end row, and their histograms.
    stack = np.zeros((min(max_depth, _MAX_STACK_DEPTH) + 1, 4), np.int64)
    scores = np.empty(edges.shape[1] * len(columns), np.float32)
    histograms = np.empty((len(stack), 2, len(scores)), np.float32)
    stack[0, 3], top, node_count = len(rows), 0, 1
    _fill_histogram(histograms[0], bins, rows, columns, gradient, weight)
    while top >= 0:
        node, depth, start, end = stack[top, 0], stack[top, 1], stack[top, 2], stack[top, 3]
        gradient_sum = weight_sum = 0.0
        for row in rows[start:end]:
            gradient_sum += gradient[row]
            weight_sum += weight[row]
        nodes.values[node] = -gradient_sum / (weight_sum + 1)
        nodes.children[node, 0] = nodes.children[node, 1] = node
        gain, split_index = 0.0, 0
        if depth < max_depth and weight_sum >= 2 * MIN_LEAF_WEIGHT:
            gain, split_index = _find_best_split(histograms[top], gradient_sum, weight_sum, scores)
        column, last_bin = columns[split_index % len(columns)], split_index // len(columns)
        middle = start
        if gain > _MIN_GAIN:
            for i in range(start, end):
                row = rows[i]
                rows[i], rows[middle] = rows[middle], row
                middle += bins[row, column] <= last_bin
        if not start < middle < end:
            top -= 1
            continue

        gains[column] += gain
        nodes.columns[node], nodes.thresholds[node] = column, edges[column, last_bin]
        # Only the smaller child's rows are counted. The other's histogram is the difference.
        smaller = int(middle - start > end - middle)
        for side in range(2):
            entry = stack[top + (side == smaller)]
            nodes.children[node, side] = entry[0] = node_count + side
            entry[1], entry[2], entry[3] = depth + 1, (start, middle)[side], (middle, end)[side]
        top, node_count = top + 1, node_count + 2
        if depth + 1 < max_depth:
            child_rows = rows[stack[top, 2] : stack[top, 3]]
            _fill_histogram(histograms[top], bins, child_rows, columns, gradient, weight)
            for half in range(2):
                parent_sums, child_sums = histograms[top - 1, half], histograms[top, half]
                for i in range(len(parent_sums)):
                    parent_sums[i] -= child_sums[i]
    return node_count


@kernel
def _fill_histogram(
    histogram: np.ndarray,
    bins: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    gradient: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Sum the gradients and the weights up to each bin. A bin's columns are contiguous."""
    gradient_sums, weight_sums, width = histogram[0], histogram[1], np.uint64(len(columns))
    for i in range(len(gradient_sums)):
        gradient_sums[i] = weight_sums[i] = 0
    for row in rows:
        g, h = gradient[row], weight[row]
        for k in range(width):
            i = bins[row, columns[k]] * width + np.uint64(k)
            gradient_sums[i] += g
            weight_sums[i] += h
    for sums in gradient_sums, weight_sums:
        next_bin_sums = sums[width:]
        for i in range(len(next_bin_sums)):
            next_bin_sums[i] += sums[i]


@kernel
def _find_best_split(
    histogram: np.ndarray, gradient_sum: float, weight_sum: float, scores: np.ndarray
) -> tuple[float, int]:
    """Return the maximum gain, and its index in the histogram."""
    # Non-negative floats sort like their bit patterns, and an integer maximum is vectorised.
    bits = scores.view(np.int32)
    for i in range(len(scores)):
        g, h = histogram[0, i], histogram[1, i]
        right_g, right_h = np.float32(gradient_sum) - g, np.float32(weight_sum) - h
        size, right_size = h + np.float32(1), right_h + np.float32(1)
        score = (g * g * right_size + right_g * right_g * size) / (size * right_size)
        scores[i] = score if min(h, right_h) >= np.float32(MIN_LEAF_WEIGHT) else np.float32(0)
    max_bits = bits[0]
    for i in range(len(bits)):
        max_bits = max(max_bits, bits[i])
    best = 0
    while bits[np.uint64(best)] != max_bits:
        best += 1
    return scores[best] - gradient_sum**2 / (weight_sum + 1), best


@kernel
def sum_trees(X: np.ndarray, nodes: Nodes, roots: np.ndarray, depth: int) -> np.ndarray:
    """Return for each row the sum of the values of the leaves that it reaches."""
    totals, node_indices = np.zeros(len(X)), np.empty(_BLOCK_ROWS, np.uint32)
    for start in range(0, len(X), _BLOCK_ROWS):
        block, sums = X[start : start + _BLOCK_ROWS], totals[start : start + _BLOCK_ROWS]
        for root in roots:
            for i in range(len(block)):
                node_indices[i] = root
            for _ in range(depth):
                for i in range(len(block)):
                    node = node_indices[i]
                    side = np.uint8(block[i, nodes.columns[node]] > nodes.thresholds[node])
                    node_indices[i] = root + nodes.children[node, side]
            for i in range(len(block)):
                sums[i] += nodes.values[node_indices[i]]
    return totals
