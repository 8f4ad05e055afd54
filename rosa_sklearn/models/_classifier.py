"""A classifier that takes structures."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score

from rosa_sklearn.featurizers import FeatureSet
from rosa_sklearn.models._classification_target import ClassificationTargetModel
from rosa_sklearn.models._structure_model import StructureModel


class StructureClassifier(ClassifierMixin, StructureModel[ClassificationTargetModel]):
    """Descriptors, a classifier and verdicts. `make_classifier` builds the usual one.

    `X` is a column of structures, or a DataFrame with a "structure" column and numeric ones.

    Parameters
    ----------
    featurizer : transformer
    estimator : classifier
        It needs `predict_proba`, and sees the classes as 0, 1, 2…
    ignored_groups, on_error, site_column, network
        As for `StructureRegressor`.
    random_state : int, RandomState or None
        Seeds the network.

    Attributes
    ----------
    classes_ : ndarray
        With several targets, a list of them.
    featurizer_, estimator_, network_, extra_columns_, descriptor_names_, groups_, elements_, input_ranges_, background_, typical_output_, target_models_
        As for `StructureRegressor`.
    """  # noqa: E501

    def __init__(
        self,
        featurizer: Any,
        estimator: Any,
        *,
        ignored_groups: tuple[str, ...] = (),
        on_error: str = "raise",
        site_column: str | None = None,
        network: bool | str = False,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.featurizer = featurizer
        self.estimator = estimator
        self.ignored_groups = ignored_groups
        self.on_error = on_error
        self.site_column = site_column
        self.network = network
        self.random_state = random_state

    @property
    def classes_(self) -> Any:
        classes = [target.classes_ for target in self._targets.values()]
        return classes if len(classes) > 1 else classes[0]

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each of `classes_`; with several targets, a list of tables.

        They are nearly uniform for a type of structure that is absent from the training set, such
        as a molecule after training on crystals.
        """
        tables = self._predict_outputs(X)
        return tables if len(tables) > 1 else tables[0]

    def predict(self, X: Any) -> np.ndarray:
        """Return each structure's most probable class; with several targets, a column for each.

        One `ExtrapolationWarning` is issued if any structure is unlike the training set.
        """
        pairs = zip(self._predict_outputs(X), self._targets.values(), strict=True)
        columns = [target.select_classes(probabilities) for probabilities, target in pairs]
        if len({column.dtype.kind for column in columns}) > 1:
            columns = [column.astype(object) for column in columns]
        return self._stack_targets(columns)

    def assess(self, X: Any) -> pd.DataFrame:
        """Return each structure's class, with how far it can be trusted.

        Returns
        -------
        DataFrame
            ``prediction``, a ``probability_CLASS`` for each class, and the columns from
            ``familiar`` on as in `StructureRegressor.assess`.
        """
        return self._assess_rows(X, None, None)

    def assess_features(self, X: Any, features: FeatureSet, coverage: float = 0.9) -> pd.DataFrame:
        """Return `assess(X)` from the computed `features` of X. `coverage` is ignored."""
        return self._assess_rows(X, features, None)

    def score(self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Return the accuracy, averaged over the targets, on rows with a label and a prediction."""
        return self._compute_mean_score(accuracy_score, self.predict(X), y, sample_weight)

    def _make_target_models(self, names: list) -> list[ClassificationTargetModel]:
        return [ClassificationTargetModel() for _ in names]
