"""The linear estimators: GCCA, RGCCA and MGCCA."""

from xgcca.linear.gcca import GCCA
from xgcca.linear.mgcca import MGCCA
from xgcca.linear.rgcca import RGCCA

__all__ = ["GCCA", "MGCCA", "RGCCA"]
