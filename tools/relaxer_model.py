"""The relaxation network in PyTorch, for training. `pretrained/_relaxation_network.py` runs it.

This module and `tools.train_relaxer` need only NumPy and PyTorch, and run on Python 3.12 or later,
as GPU hosts often require. `benchmarks/relaxer.py` checks that both implementations agree.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

WIDTH, LAYER_COUNT, MOMENT_CHANNELS = 96, 4, 16
CUTOFF = 1.85  # in units of the atomic spacing (V/N)^⅓, which gives about 26 neighbours
MAX_IMAGE_SHIFT = 4
VALENCE_EXPONENT, REFERENCE_VALENCE = 8, 6.0
MESSAGE_SCALE = 1 / 8
MAX_DISPLACEMENT, MAX_STRAIN = 0.6, 0.3  # of one step; the first is in Å
# The range and number of the Gaussians of log(length / radii), log(length / Å) and length / cutoff.
GAUSSIAN_GRIDS = (-0.45, 0.9, 19), (-0.2, 2.0, 12), (0.2, 1.0, 8)
EDGE_FEATURE_COUNT = 1 + sum(count for _, _, count in GAUSSIAN_GRIDS)
# An orthonormal basis of the traceless symmetric matrices.
QUADRUPOLE_BASIS = np.array(
    [
        [[0, 1, 0], [1, 0, 0], [0, 0, 0]],
        [[0, 0, 0], [0, 0, 1], [0, 1, 0]],
        [[0, 0, 1], [0, 0, 0], [1, 0, 0]],
        [[1, 0, 0], [0, -1, 0], [0, 0, 0]],
        np.diag([-1, -1, 2]) / 3**0.5,
    ]
) / np.sqrt(2)


class Crystals(NamedTuple):
    """A batch. The atoms of each crystal are contiguous."""

    numbers: Tensor
    fractions: Tensor
    cells: Tensor
    atom_counts: Tensor
    batch_index: Tensor  # the crystal of each atom

    def average_atoms(self, values: Tensor) -> Tensor:
        totals = values.new_zeros(len(self.cells), values.shape[1])
        return totals.index_add(0, self.batch_index, values) / self.atom_counts[:, None]

    def compute_spacings(self) -> Tensor:
        return (compute_determinants(self.cells).abs() / self.atom_counts) ** (1 / 3)


class Edges(NamedTuple):
    """Each pair of neighbours, in both directions."""

    receivers: Tensor
    senders: Tensor
    lengths: Tensor  # in units of the cutoff
    harmonics: Tensor  # the unit vector û, then the five components of û ûᵀ
    envelope: Tensor


class Step(NamedTuple):
    displacements: Tensor  # in units of the atomic spacing
    strains: Tensor  # traceless, as components in `QUADRUPOLE_BASIS`
    log_spacings: Tensor  # log((V/N)^⅓ / Å) of the relaxed crystal


def multiply_rows(rows: Tensor, matrices: Tensor) -> Tensor:
    """Return `rows @ matrices` in full precision, which a GPU's matrix product may not use."""
    return (rows[..., :, None] * matrices).sum(-2)


def compute_cofactors(cells: Tensor) -> Tensor:
    return torch.linalg.cross(cells.roll(-1, 1), cells.roll(-2, 1))


def compute_determinants(cells: Tensor) -> Tensor:
    return (torch.linalg.cross(cells[:, 0], cells[:, 1]) * cells[:, 2]).sum(1)


def invert_cells(cells: Tensor) -> Tensor:
    return compute_cofactors(cells).mT / compute_determinants(cells)[:, None, None]


def expand_ranges(sizes: Tensor) -> tuple[Tensor, Tensor]:
    """Return the range and the offset within it of each element of consecutive ranges."""
    owners = torch.repeat_interleave(sizes)
    return owners, torch.arange(len(owners), device=sizes.device) - (sizes.cumsum(0) - sizes)[
        owners
    ]


@torch.no_grad()
def find_edges(crystals: Crystals, quadrupole_basis: Tensor) -> Edges:
    """Test every pair of atoms in every periodic image that can be within the cutoff."""
    counts = crystals.atom_counts
    cells = crystals.cells / (CUTOFF * crystals.compute_spacings())[:, None, None]
    max_shifts = (invert_cells(cells).norm(dim=1) + 0.5).long().clamp(0, MAX_IMAGE_SHIFT)
    crystal, offset = expand_ranges(counts**2)
    first_atom = (counts.cumsum(0) - counts)[crystal]
    receivers, senders = (
        first_atom + offset // counts[crystal],
        first_atom + offset % counts[crystal],
    )
    differences = crystals.fractions[senders] - crystals.fractions[receivers]
    differences -= differences.round()

    pair, image = expand_ranges((2 * max_shifts + 1).prod(1)[crystal])
    limits = max_shifts[crystal[pair]]
    a, b, c = (2 * limits + 1).unbind(1)
    shifts = torch.stack([image % a, image // a % b, image // (a * b) % c], 1) - limits
    vectors = multiply_rows(differences[pair] + shifts, cells[crystal[pair]])
    lengths = vectors.norm(dim=1)
    selected = ((lengths < 1) & (lengths > 1e-3)).nonzero()[:, 0]
    pair, lengths = pair[selected], lengths[selected]
    units = vectors[selected] / lengths[:, None]
    products = (units[:, :, None] * units[:, None]).flatten(1)
    harmonics = torch.cat([units, multiply_rows(products, quadrupole_basis.flatten(1).T)], 1)
    return Edges(receivers[pair], senders[pair], lengths, harmonics, (1 - lengths**4) ** 2)


def apply_step(crystals: Crystals, step: Step, quadrupole_basis: Tensor) -> Crystals:
    cells = crystals.cells / crystals.compute_spacings()[:, None, None]
    moves = multiply_rows(step.displacements, invert_cells(cells)[crystals.batch_index])
    strains = (step.strains[:, :, None, None] * quadrupole_basis).sum(1)
    cells = cells + multiply_rows(cells, strains[:, None])
    scales = step.log_spacings.exp() / crystals._replace(cells=cells).compute_spacings()
    return crystals._replace(
        fractions=crystals.fractions + moves, cells=cells * scales[:, None, None]
    )


def limit_norms(vectors: Tensor, limit: float) -> Tensor:
    return vectors * torch.rsqrt(1 + vectors.square().sum(1, keepdim=True) / limit**2)


def apply_algebraic_silu(x: Tensor) -> Tensor:
    return x * (0.5 + 0.5 * x * torch.rsqrt(x * x + 2))


def sum_by_degree(values: Tensor) -> Tensor:
    """Sum the three dipole and the five quadrupole components, and concatenate their channels."""
    return torch.cat([values[:, :3].sum(1), values[:, 3:].sum(1)], 1)


class Layer(nn.Module):
    """Gated message passing, with dipole and quadrupole moments that carry angular information."""

    def __init__(self, width: int, moment_channels: int, edge_feature_count: int) -> None:
        """`width` must be at least four times `moment_channels`."""
        super().__init__()
        self.node = nn.Linear(width, 2 * width, bias=False)
        self.edge = nn.Linear(edge_feature_count, 2 * width, bias=False)
        self.moment = nn.Linear(moment_channels, 2 * moment_channels, bias=False)
        self.hidden = nn.Linear(2 * width + 2 * moment_channels, width, bias=False)
        self.context = nn.Linear(width, width)
        self.update = nn.Linear(width, width, bias=False)
        nn.init.normal_(self.edge.weight, std=0.4)

    def forward(
        self, state: Tensor, moments: Tensor, context: Tensor, features: Tensor, edges: Edges
    ) -> tuple[Tensor, Tensor]:
        i, j, _, harmonics, envelope = edges
        harmonics, k = harmonics[:, :, None], moments.shape[2]
        receiver, sender = self.node(state).chunk(2, 1)
        shift, gate = self.edge(features).chunk(2, 1)
        receiver_moments, sender_moments = self.moment(moments).chunk(2, 2)
        projections = [
            sum_by_degree(receiver_moments[i] * harmonics),
            sum_by_degree(sender_moments[j] * harmonics),
        ]
        angular = nn.functional.pad(torch.cat(projections, 1), (0, state.shape[1] - 4 * k))
        messages = apply_algebraic_silu(receiver[i] + sender[j] + shift + angular)
        messages = messages * gate * (MESSAGE_SCALE * envelope[:, None])
        dipoles = messages[:, None, -2 * k : -k] * harmonics[:, :3]
        quadrupoles = messages[:, None, -k:] * harmonics[:, 3:]
        moments = moments.index_add(0, i, 3 * torch.cat([dipoles, quadrupoles], 1))
        sums = torch.zeros_like(state).index_add(0, i, messages)
        norms = (sum_by_degree(moments.square()) + 0.01).sqrt()
        hidden = apply_algebraic_silu(self.hidden(torch.cat([state, sums, norms], 1)) + context)
        return state + self.update(hidden), moments


class RelaxationNetwork(nn.Module):
    """Predicts one relaxation step. No input depends on the scale of the cell."""

    def __init__(self, element_features: np.ndarray, radii: np.ndarray) -> None:
        super().__init__()
        self.register_buffer("element_features", torch.tensor(element_features).float())
        self.register_buffer("quadrupole_basis", torch.tensor(QUADRUPOLE_BASIS).float())
        self.embedding = nn.Parameter(0.1 * torch.randn(len(radii), WIDTH))
        self.feature_embedding = nn.Parameter(0.3 * torch.randn(element_features.shape[1], WIDTH))
        # NREL's DFT settings differ from the Materials Project's, which inference follows.
        self.nrel_embedding = nn.Parameter(torch.zeros(WIDTH))
        self.log_radii = nn.Parameter(torch.tensor(radii).float().log())
        self.layers = nn.ModuleList(
            Layer(WIDTH, MOMENT_CHANNELS, EDGE_FEATURE_COUNT) for _ in range(LAYER_COUNT)
        )
        self.output = nn.Linear(WIDTH, 2 * MOMENT_CHANNELS + 1)

    def compute_embeddings(self) -> Tensor:
        return self.embedding + self.element_features @ self.feature_embedding

    def forward(self, crystals: Crystals, edges: Edges, is_nrel: Tensor) -> Step:
        batch_index, k = crystals.batch_index, MOMENT_CHANNELS
        # Scale the cell so that the atoms' sums of (radii / length)⁸, which resemble bond valence
        # sums, have a fixed geometric mean. The network corrects this estimate of the volume.
        radii = self.log_radii.exp().index_select(0, crystals.numbers)
        pair_radii = radii.index_select(0, edges.receivers) + radii.index_select(0, edges.senders)
        ratios = pair_radii / edges.lengths.clamp(min=0.05)
        valences = ((2 * radii) ** VALENCE_EXPONENT).index_add(
            0, edges.receivers, edges.envelope * ratios**VALENCE_EXPONENT
        )
        log_valences = crystals.average_atoms((valences[:, None] / REFERENCE_VALENCE).log())
        log_cutoffs = log_valences[:, 0] / VALENCE_EXPONENT
        log_lengths = edges.lengths.log() + log_cutoffs.index_select(
            0, batch_index[edges.receivers]
        )
        features = [torch.ones_like(log_lengths)[:, None]]
        inputs = log_lengths - pair_radii.log(), log_lengths, edges.lengths
        for values, (low, high, count) in zip(inputs, GAUSSIAN_GRIDS, strict=True):
            grid_positions = (values.clamp(low, high) - low) * ((count - 1) / (high - low))
            offsets = grid_positions[:, None] - torch.arange(count, device=values.device)
            features.append(torch.exp(-(0.5 * offsets.square()).clamp(max=20)))
        features = torch.cat(features, 1)

        state = self.compute_embeddings().index_select(0, crystals.numbers)
        state = state + is_nrel[batch_index, None] * self.nrel_embedding
        moments = state.new_zeros(len(state), 8, k).requires_grad_(self.training)
        for layer in self.layers:
            context = layer.context(crystals.average_atoms(state)).index_select(0, batch_index)
            state, moments = layer(state, moments, context, features, edges)

        output = self.output(state)
        displacements = 0.05 * (moments[:, :3] * output[:, None, :k]).sum(2)
        displacements = limit_norms(displacements, MAX_DISPLACEMENT)
        displacements = displacements - crystals.average_atoms(displacements)[batch_index]
        strains = 0.02 * crystals.average_atoms((moments[:, 3:] * output[:, None, k:-1]).sum(2))
        log_spacings = log_cutoffs - np.log(CUTOFF)
        return Step(
            displacements / log_spacings.exp()[batch_index, None],
            limit_norms(strains, MAX_STRAIN),
            log_spacings + 0.05 * crystals.average_atoms(output[:, -1:])[:, 0],
        )

    def export_arrays(self) -> dict[str, np.ndarray]:
        """Return the weights file's arrays. Each matrix has a row for each of its inputs."""
        arrays = {
            name: torch.stack([getattr(layer, name).weight.T for layer in self.layers])
            for name in ("node", "edge", "moment", "hidden", "context", "update")
        }
        arrays |= {
            "context_bias": torch.stack([layer.context.bias for layer in self.layers]),
            "embedding": self.compute_embeddings(),
            "output": self.output.weight.T,
            "output_bias": self.output.bias,
        }
        arrays = {name: array.half() for name, array in arrays.items()}
        arrays["radii"] = self.log_radii.exp()
        return {name: array.detach().cpu().contiguous().numpy() for name, array in arrays.items()}

    def import_arrays(self, arrays: dict[str, np.ndarray]) -> None:
        """Set the weights from the result of `export_arrays`."""
        tensors = {name: torch.tensor(array).float() for name, array in arrays.items()}
        for index, layer in enumerate(self.layers):
            for name, linear in layer.named_children():
                linear.weight.data = tensors[name][index].T
            layer.context.bias.data = tensors["context_bias"][index]
        self.embedding.data, self.log_radii.data = tensors["embedding"], tensors["radii"].log()
        self.feature_embedding.data.zero_()
        self.output.weight.data, self.output.bias.data = tensors["output"].T, tensors["output_bias"]
