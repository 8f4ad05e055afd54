"""Cross-validate the 1,034 published descriptors with XGBoost on the bulk moduli of 71 elements."""

from ase.collections import dcdft
from sklearn.model_selection import KFold, cross_val_score
from sklearn.pipeline import FeatureUnion, make_pipeline
from xgboost import XGBRegressor

from rosa_sklearn import BACDFeaturizer, ROSAFeaturizer, SymmetryFunctionFeaturizer

structures = list(dcdft)
moduli = [dcdft.data[name]["wien2k_B"] for name in dcdft.names]

union = FeatureUnion(
    [
        ("rosa", ROSAFeaturizer.from_preset("paper")),
        ("bacd", BACDFeaturizer.from_preset("paper")),
        ("g", SymmetryFunctionFeaturizer.from_preset("paper")),
    ]
)
model = make_pipeline(union, XGBRegressor())
scores = cross_val_score(model, structures, moduli, cv=KFold(5, shuffle=True, random_state=0))
print(f"R² on held-out crystals: {scores.mean():.2f} ± {scores.std():.2f}")
