"""Pictures of fitted models and of resampling results. They need the "plot" extra.

Every function draws on `ax`, or else on a new figure, and returns the axes. Components count
from 1. Blocks are given by name or by position. In place of a model, a function also takes a
search, a classifier, a regressor or a resampling result, and draws the fitted model inside it.
"""

from xgcca.plot.images import heatmap, landscape, variance_explained
from xgcca.plot.links import circos, network
from xgcca.plot.maps import categories, correlation_circle
from xgcca.plot.modes import factors
from xgcca.plot.networks import hidden_activations, output_activations
from xgcca.plot.overview import convergence, design, explained_variance
from xgcca.plot.resampling import permutation_null, tuning
from xgcca.plot.scores import biplot, individuals, pairs, residuals
from xgcca.plot.variables import loadings, stability, weights

__all__ = [
    "biplot",
    "categories",
    "circos",
    "convergence",
    "correlation_circle",
    "design",
    "explained_variance",
    "factors",
    "heatmap",
    "hidden_activations",
    "individuals",
    "landscape",
    "loadings",
    "network",
    "output_activations",
    "pairs",
    "permutation_null",
    "residuals",
    "stability",
    "tuning",
    "variance_explained",
    "weights",
]
