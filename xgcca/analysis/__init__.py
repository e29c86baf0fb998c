"""Tables that describe a fitted model. The plots are drawn from them."""

from xgcca.analysis.correspondence import categories
from xgcca.analysis.reconstruction import Residuals, residuals
from xgcca.analysis.scores import common_scores
from xgcca.analysis.selection import selected_values, selected_variables
from xgcca.analysis.similarities import Similarity, similarity
from xgcca.analysis.supplementary import describe
from xgcca.analysis.variance import inertia, variance_explained

__all__ = [
    "Residuals",
    "Similarity",
    "categories",
    "common_scores",
    "describe",
    "inertia",
    "residuals",
    "selected_values",
    "selected_variables",
    "similarity",
    "variance_explained",
]
