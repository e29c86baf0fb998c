"""The classifier and the regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils.metaestimators import available_if

from xgcca.inputs import labelling
from xgcca.inputs.reading import is_pandas
from xgcca.prediction.base import Predictor
from xgcca_backends import Array, to_host


def _head_has(method: str) -> Callable[[Any], bool]:
    return lambda self: self.head is None or hasattr(self.head, method)


class MultiblockClassifier(ClassifierMixin, Predictor):  # type: ignore[misc]
    """Predict classes from blocks: the classes join the model as a response block.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA or NGCANO
        It is cloned before fitting.
    head : scikit-learn classifier, optional
        Fitted on the blocks' scores, side by side. By default, linear discriminant analysis.
    cross_fit : bool or "auto", default="auto"
        Fit the head on scores from five refits, each row's from the refit that left it out. "auto"
        does so if there are more than half as many variables as rows.

    Attributes
    ----------
    classes_ : (n_classes,)
    model_, head_
    coef_ : per block, (*variables,) for two classes, else (*variables, n_classes)
        With `intercept_`, they give `decision_function` from the raw variables, for a linear model
        and head.

    Examples
    --------
    >>> import xgcca
    >>> data = xgcca.datasets.make_linear(200, (20, 30), n_components=1)
    >>> y = data.latent[:, 0] > 0
    >>> classifier = xgcca.MultiblockClassifier(xgcca.RGCCA()).fit(data.blocks, y)
    >>> classifier.predict_proba({"block_2": data.blocks["block_2"]}).shape
    (200, 2)
    """

    @property
    def classes_(self) -> Array:
        """(n_classes,), sorted."""
        return np.array(self._pipeline.head.classes)

    def predict(self, blocks: Any) -> Array:
        """The likeliest class of each row.

        Parameters
        ----------
        blocks : list, dict or Blocks
            As for the model's `transform`. Any may be left out, and under a `missing` rule a row
            may lack some. Labelled rows come in the order of `Blocks(blocks).index`.

        Returns
        -------
        ndarray of shape (n,)
        """
        head, scores = self._pipeline.head, self._scored(blocks).scores
        if head.estimator is not None:
            return head.estimator.predict(head.completed(scores))
        return self.classes_[head.linear(scores).argmax(axis=1)]

    @available_if(_head_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, blocks: Any) -> Array:
        """The probabilities of `classes_`, (n, n_classes), for blocks as in `predict`."""
        head, (scores, origin) = self._pipeline.head, self._scored(blocks)
        if head.estimator is not None:
            return labelling.plain(head.estimator.predict_proba(head.completed(scores)), origin)
        return labelling.plain(softmax(head.linear(scores), axis=1), origin)

    @available_if(_head_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, blocks: Any) -> Array:
        """(n,) in favour of the second of two classes, else (n, n_classes)."""
        head, (scores, origin) = self._pipeline.head, self._scored(blocks)
        if head.estimator is not None:
            return labelling.plain(head.estimator.decision_function(head.completed(scores)), origin)
        odds = head.linear(scores)
        return labelling.plain(np.diff(odds)[:, 0] if odds.shape[1] == 2 else odds, origin)

    def score(self, blocks: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on these rows. A labelled `y` (n,) is matched by label."""
        scored, y, weights = self._matched(blocks, y, sample_weight)
        return float(accuracy_score(y.tolist(), self.predict(scored), sample_weight=weights))


class MultiblockRegressor(RegressorMixin, Predictor):  # type: ignore[misc]
    """Predict one or several numbers from blocks: they join the model as a response block.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA or NGCANO
        It is cloned before fitting.
    head : scikit-learn regressor, optional
        Fitted on the blocks' scores, side by side. By default, least squares.
    cross_fit : bool or "auto", default="auto"
        As for `MultiblockClassifier`, but "auto" also needs more than one block.

    Attributes
    ----------
    model_, head_
    coef_ : per block, (*variables,) or (*variables, n_outcomes)
        With `intercept_`, they give `predict` from the raw variables, for a linear model and head.

    Examples
    --------
    >>> import numpy as np, xgcca
    >>> data = xgcca.datasets.make_linear(200, (20, 30))
    >>> regressor = xgcca.MultiblockRegressor(xgcca.RGCCA(2)).fit(data.blocks, data.latent)
    >>> raw = sum(data.blocks[name] @ coef for name, coef in regressor.coef_.items())
    >>> np.allclose(raw + regressor.intercept_, regressor.predict(data.blocks))
    True
    """

    def predict(self, blocks: Any) -> Array:
        """The outcomes of each row.

        Parameters
        ----------
        blocks : list, dict or Blocks
            As for the model's `transform`. Any may be left out, and under a `missing` rule a row
            may lack some. Labelled rows come in the order of `Blocks(blocks).index`.

        Returns
        -------
        array of shape (n,) or (n, n_outcomes), as `y` was
        """
        head, (scores, origin) = self._pipeline.head, self._scored(blocks)
        if head.estimator is not None:
            return labelling.plain(head.estimator.predict(head.completed(scores)), origin)
        values = head.linear(scores)
        return labelling.plain(values[:, 0] if head.is_vector else values, origin)

    def score(self, blocks: Any, y: Any, sample_weight: Any = None) -> float:
        """R² on these rows. The rows and columns of a labelled `y` are matched by label."""
        names = self.model_._schema.blocks[-1].coordinates
        if (
            is_pandas(y)
            and y.ndim == 2
            and names
            and names[0]
            and not self._pipeline.head.is_vector
        ):
            y = y[list(names[0])]
        scored, y, weights = self._matched(blocks, y, sample_weight)
        return float(r2_score(y, to_host(self.predict(scored)), sample_weight=weights))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
