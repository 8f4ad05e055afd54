"""The networks that ship with the package, and the transformers that run them."""

from rosa_sklearn.pretrained._relaxer import RelaxationResult, StructureRelaxer

__all__ = ["RelaxationResult", "StructureRelaxer"]
