"""The one reading of `block_weights`."""

from typing import Any

from xgcca.core.checks import as_list, number_within
from xgcca.inputs import Schema, describe, per_block


def block_shares(block_weights: Any, schema: Schema) -> tuple[float, ...]:
    """Each block's share, from numbers of which only the ratios matter. They sum to 1."""
    given = per_block(as_list(block_weights), schema, "block_weights", 1.0)
    weights = [
        number_within(weight, f"block_weights for {describe(schema, block)}", 0)
        for block, weight in enumerate(given)
    ]
    if sum(weight > 0 for weight in weights) < 2:
        raise ValueError("block_weights must be positive for at least two blocks.")
    return tuple(weight / sum(weights) for weight in weights)
