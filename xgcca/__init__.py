"""Generalized canonical correlation analysis for matrix, tensor and nonlinear blocks."""

from xgcca import datasets
from xgcca.versions import show_versions

__all__ = [
    "datasets",
    "show_versions",
]
