"""Generalized canonical correlation analysis for matrix, tensor and nonlinear blocks."""

from xgcca import datasets, plot
from xgcca.analysis import (
    Residuals,
    Similarity,
    categories,
    common_scores,
    describe,
    inertia,
    residuals,
    selected_values,
    selected_variables,
    similarity,
    variance_explained,
)
from xgcca.inference import (
    BootstrapResult,
    Estimate,
    EvaluationResult,
    MultiblockSearch,
    PermutationResult,
    StabilityResult,
    bootstrap,
    evaluate,
    permutation_test,
    stability_selection,
    tune,
)
from xgcca.inputs.blocks import Blocks
from xgcca.linear import GCCA, MGCCA, RGCCA
from xgcca.ngcano import NGCANO, ModuleNetwork, Quadratic, Smoothness, Validation, WeightDecay
from xgcca.prediction import MultiblockClassifier, MultiblockRegressor
from xgcca.saving.archive import load, save
from xgcca.versions import show_versions

__all__ = [
    "GCCA",
    "MGCCA",
    "NGCANO",
    "RGCCA",
    "Blocks",
    "BootstrapResult",
    "Estimate",
    "EvaluationResult",
    "ModuleNetwork",
    "MultiblockClassifier",
    "MultiblockRegressor",
    "MultiblockSearch",
    "PermutationResult",
    "Quadratic",
    "Residuals",
    "Similarity",
    "Smoothness",
    "StabilityResult",
    "Validation",
    "WeightDecay",
    "bootstrap",
    "categories",
    "common_scores",
    "datasets",
    "describe",
    "evaluate",
    "inertia",
    "load",
    "permutation_test",
    "plot",
    "residuals",
    "save",
    "selected_values",
    "selected_variables",
    "show_versions",
    "similarity",
    "stability_selection",
    "tune",
    "variance_explained",
]
