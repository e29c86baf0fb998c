"""Resampling: the bootstrap, permutation tests, stability selection and tuning."""

from xgcca.inference.bootstrap_result import BootstrapResult
from xgcca.inference.bootstrapping import bootstrap
from xgcca.inference.evaluation import EvaluationResult, evaluate
from xgcca.inference.intervals import Estimate
from xgcca.inference.permutation import PermutationResult, permutation_test
from xgcca.inference.stability import StabilityResult, stability_selection
from xgcca.inference.tuning import MultiblockSearch, tune

__all__ = [
    "BootstrapResult",
    "Estimate",
    "EvaluationResult",
    "MultiblockSearch",
    "PermutationResult",
    "StabilityResult",
    "bootstrap",
    "evaluate",
    "permutation_test",
    "stability_selection",
    "tune",
]
