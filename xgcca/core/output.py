"""scikit-learn's settings for what `transform` gives: the blocks' scores as one named frame."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn import get_config

from xgcca.core.fitted import HoldsFit, Solution
from xgcca.inputs import labelling
from xgcca.inputs.settings import block_names
from xgcca_backends import Array


class NamesOutput(HoldsFit[Solution]):
    """`set_output` and `get_feature_names_out`, for scores that come block by block."""

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Names such as "genes_component_1" for the columns of `transform`, side by side."""
        scores: list[Array | None] = list(self._solution.scores)
        if self._origin.outcome:
            scores[len(self._schema.blocks) - 1] = None
        return np.array(self._score_names(scores), dtype=object)

    def _score_names(self, scores: Sequence[Array | None]) -> list[str]:
        return [
            f"{name}_{component}"
            for name, block in zip(block_names(self._schema, superblock=True), scores, strict=False)
            if block is not None
            for component in labelling.component_names(block.shape[1])
        ]

    def set_output(self, *, transform: str | None = None) -> Self:
        """With "pandas" or "polars", make `transform` give all scores as one frame."""
        if transform not in (None, "default", "pandas", "polars"):
            raise ValueError(
                f"transform={transform!r} is unknown. Use 'default', 'pandas' or 'polars'."
            )
        if transform is not None:
            # `clone` carries over the attribute of this name.
            self._sklearn_output_config = {"transform": transform}
        return self

    def _output_library(self, boxed: bool) -> str:
        """scikit-learn's global setting applies only to `Blocks`, which stand for one matrix."""
        if hasattr(self, "_sklearn_output_config"):
            return self._sklearn_output_config["transform"]
        return str(get_config()["transform_output"]) if boxed else "default"
