"""Time and memory of the predictors, and of cross-validating them."""

import numpy as np

import xgcca

from . import workloads

_SHAPES = {
    "tumours": (150, [200, 184, 142]),
    "long": (20_000, [30] * 3),
    "wide": (150, [6000, 500]),
}
PREDICTORS = {
    "RGCCA": xgcca.MultiblockClassifier(xgcca.RGCCA(2)),
    "DIABLO": xgcca.MultiblockClassifier(
        xgcca.RGCCA.from_method("diablo", n_components=2, n_nonzero=10)
    ),
}


def subtypes(n, widths, seed=0):
    """Blocks, and three classes that follow from the factors which they share."""
    *blocks, markers = workloads.linear(n, [*widths, 100], seed)
    axes = np.linalg.svd(markers, full_matrices=False)[0]
    y = np.digitize(np.arctan2(axes[:, 0], axes[:, 1]), [-1, 1])
    return xgcca.Blocks({f"block_{j + 1}": block for j, block in enumerate(blocks)}), y


class Prediction:
    params = (list(PREDICTORS), list(_SHAPES))
    param_names = ("predictor", "shape")
    timeout = 300

    def setup(self, predictor, shape):
        self.data = subtypes(*_SHAPES[shape])
        self.predictor = PREDICTORS[predictor].fit(*self.data)

    def time_fit(self, predictor, shape):
        self.predictor.fit(*self.data)

    def time_predict(self, predictor, shape):
        self.predictor.predict_proba(self.data[0])

    def time_evaluate(self, predictor, shape):
        xgcca.evaluate(self.predictor, *self.data, progress=False)

    def peakmem_evaluate(self, predictor, shape):
        xgcca.evaluate(self.predictor, *self.data, progress=False)
