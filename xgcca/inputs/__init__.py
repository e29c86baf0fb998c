"""The one input layer: from what users hold to aligned numbers, and the names to put back."""

from xgcca.inputs.categories import with_indicators
from xgcca.inputs.dataset import BlockSchema, Dataset, Schema
from xgcca.inputs.gaps import refit_imputation
from xgcca.inputs.messages import describe, refuse_non_finite, report_constant_columns
from xgcca.inputs.settings import between_blocks, per_block
from xgcca.inputs.vectors import as_classes

__all__ = [
    "BlockSchema",
    "Dataset",
    "Schema",
    "as_classes",
    "between_blocks",
    "describe",
    "per_block",
    "refit_imputation",
    "refuse_non_finite",
    "report_constant_columns",
    "with_indicators",
]
