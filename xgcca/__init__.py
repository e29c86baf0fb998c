"""Generalized canonical correlation analysis for matrix, tensor and nonlinear blocks."""

from xgcca import datasets
from xgcca.blocks import Blocks
from xgcca.persistence import load, save
from xgcca.versions import show_versions

__all__ = [
    "Blocks",
    "datasets",
    "load",
    "save",
    "show_versions",
]
