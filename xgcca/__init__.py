"""Generalized canonical correlation analysis for matrix, tensor and nonlinear blocks."""

from xgcca import datasets
from xgcca.blocks import Blocks
from xgcca.linear import GCCA, MGCCA, RGCCA
from xgcca.ngcano import NGCANO, ModuleNetwork, Quadratic, Smoothness, Validation, WeightDecay
from xgcca.persistence import load, save
from xgcca.versions import show_versions

__all__ = [
    "GCCA",
    "MGCCA",
    "NGCANO",
    "RGCCA",
    "Blocks",
    "ModuleNetwork",
    "Quadratic",
    "Smoothness",
    "Validation",
    "WeightDecay",
    "datasets",
    "load",
    "save",
    "show_versions",
]
