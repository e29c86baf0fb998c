"""The classifier and the regressor."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if

from xgcca.prediction.base import Predictor
from xgcca.prediction.matching import predictions_for
from xgcca_backends import Array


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
        Fit the head on scores from five refits, each row's from the refit that left it out, and
        shrink the default head by what chance would give. "auto" does so unless rows far outnumber
        variables: by ten to one, for two equal classes.

    Attributes
    ----------
    classes_ : (n_classes,)
    model_, head_
    coef_ : per block, (*variables,) for two classes, else (*variables, n_classes)
        With `intercept_`, they give `decision_function` from the raw variables, for a linear model
        and head.
    covariate_coef_ : (n_covariates,) or (n_covariates, n_classes)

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
        return np.array(self._record.head.classes)

    def predict(self, blocks: Any) -> Any:
        """The likeliest class of each row.

        Parameters
        ----------
        blocks : list, dict or Blocks
            As for the model's `transform`. Any may be left out, and under a `missing` rule a row
            may lack some. Labelled rows come in the order of `Blocks(blocks).index`.

        Returns
        -------
        array of shape (n,)
            With the row labels, for a list or dict of pandas or xarray blocks.
        """
        return self._output("predict", blocks)

    @available_if(_head_has("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, blocks: Any) -> Any:
        """The probabilities of `classes_`, (n, n_classes), for blocks as in `predict`."""
        return self._output("predict_proba", blocks)

    @available_if(_head_has("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, blocks: Any) -> Any:
        """(n,) in favour of the second of two classes, else (n, n_classes)."""
        return self._output("decision_function", blocks)

    def score(self, blocks: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy on the rows that have a class. A labelled `y` (n,) is matched by label."""
        return predictions_for(self, blocks, y, sample_weight).score("accuracy")


class MultiblockRegressor(RegressorMixin, Predictor):  # type: ignore[misc]
    """Predict one or several numbers from blocks: they join the model as a response block.

    Parameters
    ----------
    model : GCCA, RGCCA, MGCCA or NGCANO
        It is cloned before fitting.
    head : scikit-learn regressor, optional
        Fitted on the blocks' scores, side by side. By default, least squares.
    cross_fit : bool or "auto", default="auto"
        As for `MultiblockClassifier`, but "auto" needs more than one block, and fewer than five
        rows to a variable. The default head is then a ridge regression that chooses its penalties.

    Attributes
    ----------
    model_, head_
    coef_ : per block, (*variables,) or (*variables, n_outcomes)
        With `intercept_`, they give `predict` from the raw variables, for a linear model and head.
    covariate_coef_ : (n_covariates,) or (n_covariates, n_outcomes)

    Examples
    --------
    >>> import numpy as np, xgcca
    >>> data = xgcca.datasets.make_linear(200, (20, 30))
    >>> regressor = xgcca.MultiblockRegressor(xgcca.RGCCA(2)).fit(data.blocks, data.latent)
    >>> raw = sum(data.blocks[name] @ coef for name, coef in regressor.coef_.items())
    >>> np.allclose(raw + regressor.intercept_, regressor.predict(data.blocks))
    True
    """

    def predict(self, blocks: Any) -> Any:
        """The outcomes of each row.

        Parameters
        ----------
        blocks : list, dict or Blocks
            As for the model's `transform`. Any may be left out, and under a `missing` rule a row
            may lack some. Labelled rows come in the order of `Blocks(blocks).index`.

        Returns
        -------
        array of shape (n,) or (n, n_outcomes), as `y` was
            Labelled by row and outcome, for a list or dict of pandas or xarray blocks.
        """
        return self._output("predict", blocks)

    def score(self, blocks: Any, y: Any, sample_weight: Any = None) -> float:
        """R², averaged over outcomes, on the cells of `y` that are known.

        The rows and columns of a labelled `y` are matched by label.
        """
        return predictions_for(self, blocks, y, sample_weight).score("r2")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.multi_output = True
        return tags
