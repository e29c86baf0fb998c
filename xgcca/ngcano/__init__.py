"""Nonlinear generalized canonical correlation analysis by neural networks."""

from xgcca.ngcano.estimator import NGCANO
from xgcca.ngcano.networks import ModuleNetwork
from xgcca.ngcano.penalties import Quadratic, Smoothness, WeightDecay
from xgcca.ngcano.validation import Validation

__all__ = ["NGCANO", "ModuleNetwork", "Quadratic", "Smoothness", "Validation", "WeightDecay"]
