"""Fit models on ASE's 71 elemental crystals, and save figures of what they learnt.

The figures are saved in the current directory. With so few rows, they show the tools, not the
physics.
"""

import matplotlib.pyplot as plt
import pandas as pd
from ase.collections import dcdft
from sklearn.metrics import PredictionErrorDisplay, RocCurveDisplay
from sklearn.model_selection import train_test_split

from rosa_sklearn import (
    EnsembleDisplay,
    ExplanationDisplay,
    ImportanceDisplay,
    LevelsDisplay,
    make_classifier,
    make_regressor,
)


def main():
    table = pd.DataFrame(dcdft.data).T.assign(structure=list(dcdft))
    table["stiff"] = table["wien2k_B"] > 60
    train, test = train_test_split(table, test_size=0.3, random_state=0)

    modulus = make_regressor(random_state=0).fit(train["structure"], train["wien2k_B"])
    stiff = make_classifier(random_state=0).fit(train["structure"], train["stiff"])

    figure, (left, right) = plt.subplots(ncols=2, figsize=(9, 4.4), layout="constrained")
    PredictionErrorDisplay.from_estimator(
        modulus, test["structure"], test["wien2k_B"], kind="actual_vs_predicted", ax=left
    )
    RocCurveDisplay.from_estimator(
        stiff, test["structure"], test["stiff"], name="classifier", plot_chance_level=True, ax=right
    )
    ticks = range(0, 401, 100)
    left.set(title="Bulk modulus (GPa)", xticks=ticks, yticks=ticks)
    right.set(
        title="Bulk modulus above 60 GPa", xlabel="False positive rate", ylabel="True positive rate"
    )
    figure.savefig("accuracy.png")

    models = {"bulk modulus": modulus, "stiff or soft": stiff}
    targets = {"bulk modulus": test["wien2k_B"], "stiff or soft": test["stiff"]}
    importance = ImportanceDisplay.from_estimator(
        models, test["structure"], targets, random_state=0
    )
    importance.figure_.savefig("importance.png")

    ExplanationDisplay.from_estimator(modulus, dcdft["Os"]).figure_.savefig("explanation.png")
    EnsembleDisplay.from_estimator(modulus).figure_.savefig("ensemble.png")

    figure, axes = plt.subplots(ncols=2, figsize=(10, 3.4), layout="constrained")
    for symbol, ax in zip(["Si", "Cu"], axes, strict=True):
        LevelsDisplay.from_estimator(modulus, dcdft[symbol], ax=ax)
        ax.set_title(symbol)
    figure.savefig("levels.png")


if __name__ == "__main__":
    main()
