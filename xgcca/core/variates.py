"""What GCCA and NGCANO share: common variates for new rows."""

from abc import abstractmethod
from typing import Any

from xgcca.core.estimator import MultiblockEstimator
from xgcca.core.fitted import Solution
from xgcca.inputs import labelling
from xgcca.inputs.dataset import Dataset
from xgcca.inputs.evaluation import RowResults, rows_with_common_score
from xgcca_backends import Array


class VariatesEstimator(MultiblockEstimator[Solution]):
    """An estimator whose blocks all approximate one set of common variates."""

    @abstractmethod
    def _variates(self, data: Dataset) -> Array:
        """(n, H), from the sources that are not None, weighted by `data.present`."""

    def transform_variates(self, blocks: Any) -> Any:
        """The common variates of rows, from whichever blocks each of them has.

        Parameters
        ----------
        blocks : list, dict or Blocks
            Blocks of shape (n, ...), as for `transform`.

        Returns
        -------
        array or frame of shape (n, n_components)
            NaN in a row that has no block.
        """
        data = self._read_unrepaired(blocks)
        (variates,) = self._evaluate(type(self)._common_scores, data)
        return labelling.by_row(variates, data.origin)

    def _latents(self) -> list[tuple[Array, Array]]:
        return [(self.variates_, own) for own in self.loadings_]

    def _common_scores(self, data: Dataset) -> RowResults:
        return [self._variates(data)], [rows_with_common_score(data)]
