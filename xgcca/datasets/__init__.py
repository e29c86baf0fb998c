"""Seeded simulations with a known truth, for examples and for checking a method.

Every generator returns a record whose `blocks`, a dict of float64 arrays, go straight to `fit`.
"""

from xgcca.datasets.latent import (
    Simulation,
    make_linear,
    make_multiway,
    make_nonlinear,
    make_survey,
)
from xgcca.datasets.raman import RamanStudy, make_raman

__all__ = [
    "RamanStudy",
    "Simulation",
    "make_linear",
    "make_multiway",
    "make_nonlinear",
    "make_raman",
    "make_survey",
]
