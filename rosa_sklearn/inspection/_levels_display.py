"""A structure's one-shot levels and density of states."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.special import expit
from sklearn.utils import check_scalar

from rosa_sklearn._nesting import find_nested_instances
from rosa_sklearn._processes import limit_to_one_thread
from rosa_sklearn.electronic import SMEARING_WIDTH, OneShotStep
from rosa_sklearn.featurizers import ROSAFeaturizer
from rosa_sklearn.inspection._band_sampling import build_level_histogram, compute_dense_bands
from rosa_sklearn.inspection._drawing import MUTED_COLOUR, PRIMARY_COLOUR, create_axes

_ENERGY_POINT_COUNT = 1001


class LevelsDisplay:
    """The density of states of a one-shot step, above a tick for each level.

    Parameters
    ----------
    step : OneShotStep
        From `one_shot` or `ROSAFeaturizer.one_shot`.

    Attributes
    ----------
    energies_, density_ : ndarray
        The curve: eV from the Fermi level, and states per eV and cell, counting both spins.
    ax_, figure_
        The Matplotlib axes and figure.
    """

    def __init__(self, step: OneShotStep) -> None:
        self.step = step

    @classmethod
    def from_estimator(
        cls,
        estimator: Any,
        structure: Any,
        *,
        window: float = 15.0,
        broadening: float = 0.25,
        ax: Any = None,
    ) -> Self:
        """Plot the step that a `ROSAFeaturizer`, or a model that holds one, takes for a structure.

        The other arguments are those of `plot`.
        """
        featurizers = find_nested_instances(
            getattr(estimator, "best_estimator_", estimator), ROSAFeaturizer
        )
        if not featurizers:
            raise ValueError(f"estimator ({type(estimator).__name__}) contains no ROSAFeaturizer.")
        step = featurizers[0].one_shot(structure)
        return cls(step).plot(ax, window=window, broadening=broadening)

    def plot(self, ax: Any = None, *, window: float = 15.0, broadening: float = 0.25) -> Self:
        """Draw on `ax`, or on a new figure.

        Parameters
        ----------
        ax : Matplotlib axes, optional
        window : float, default=15.0
            How far to show on each side of the Fermi level, in eV.
        broadening : float, default=0.25
            The standard deviation of the Gaussian that broadens the interpolated bands, in eV.
        """
        check_scalar(window, "window", Real, min_val=0, include_boundaries="neither")
        check_scalar(broadening, "broadening", Real, min_val=window / (_ENERGY_POINT_COUNT // 2))
        levels = self.step.eigenvalues - self.step.fermi_level
        self.energies_ = np.linspace(-window, window, _ENERGY_POINT_COUNT)
        with limit_to_one_thread():
            bands = compute_dense_bands(self.step) - self.step.fermi_level
        histogram = build_level_histogram([(2.0, bands)])
        self.density_ = histogram.compute_density(self.energies_, broadening)
        occupations = expit(-histogram.energies / SMEARING_WIDTH)
        occupied_histogram = histogram._replace(weights=histogram.weights * occupations)
        occupied = occupied_histogram.compute_density(self.energies_, broadening)

        ax = ax or create_axes(6.5, 3.6)
        max_density = max(self.density_.max(), 0.1)
        ax.fill_between(
            self.energies_, occupied, color=PRIMARY_COLOUR, linewidth=0, label="occupied"
        )
        ax.fill_between(
            self.energies_, occupied, self.density_, color=MUTED_COLOUR, linewidth=0, label="empty"
        )
        colours = np.where(self.step.occupations.ravel() > 0.5, PRIMARY_COLOUR, MUTED_COLOUR)
        ax.vlines(
            levels.ravel(), -0.13 * max_density, -0.04 * max_density, colors=colours, linewidth=0.8
        )
        ax.axvline(0, ymax=0.88, color="black", linestyle="--", linewidth=0.8, label="Fermi level")
        ticks = [tick for tick in ax.get_yticks() if 0 <= tick <= 1.05 * max_density]
        ax.set_yticks([-0.085 * max_density, *ticks], ["levels", *(f"{tick:g}" for tick in ticks)])
        ax.set(
            xlim=(-window, window),
            ylim=(-0.17 * max_density, 1.22 * max_density),
            xlabel="Energy from the Fermi level (eV)",
            ylabel="States per eV and cell",
        )
        ax.legend(loc="upper center", ncols=3, fontsize="small", frameon=False)
        ax.spines[["top", "right"]].set_visible(False)
        self.ax_, self.figure_ = ax, ax.figure
        return self
