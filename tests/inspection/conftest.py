import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from ase.build import bulk


@pytest.fixture(autouse=True)
def _use_headless_backend():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.fixture(scope="session")
def crystals():
    """Copper at many sizes, with an unrelated input that is named like a descriptor group."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(3.4, 4.4, 20)
    columns = {"structure": [bulk("Cu", a=a) for a in sizes], "T": rng.normal(size=20), "a": sizes}
    return pd.DataFrame(columns, index=[7] * 20)


@pytest.fixture
def descriptors():
    values = np.random.default_rng(0).normal(size=(300, 4))
    X = pd.DataFrame(values, columns=["rosa__e.free", "g__G1.Rs0.5", "rosa__e.band", "pressure"])
    return X, values @ [1, 0, 2, 1]
