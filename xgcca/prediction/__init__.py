"""Prediction of an outcome from the blocks' scores."""

from xgcca.prediction.predictors import MultiblockClassifier, MultiblockRegressor

__all__ = ["MultiblockClassifier", "MultiblockRegressor"]
