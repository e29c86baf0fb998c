"""Write a model file of the current format for each estimator, with the results to expect.

    python tests/inputs/write_model_files.py

Once a format is released its files must not be written again: they prove that it still loads.
"""

from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

import xgcca
from xgcca.saving.archive import FORMAT

FOLDER = Path(__file__).parent / "model_files"
ESTIMATORS = [
    name
    for name in xgcca.__all__
    if isinstance(cls := getattr(xgcca, name), type) and issubclass(cls, BaseEstimator)
]
SETTINGS = {
    "RGCCA": {"tau": {"table": 0.5}, "sparsity": {"grid": 0.7}, "random_state": 0},
    "MGCCA": {"tau": 0.5, "random_state": 0},
    "GCCA": {"tau": 0.1},
    "NGCANO": {"hidden": 3, "penalty": 1e-2, "random_state": 0},
}


def example_blocks(name, rows):
    """Labels, categories and gaps, made with no generator whose stream could change."""
    rows = np.asarray(rows)
    waves = np.sin(np.outer(rows, [0.7, 1.9]))
    cells = waves @ np.cos(np.arange(20).reshape(2, 10) ** 2)
    cells += 0.3 * np.sin(np.outer(rows + 1, np.arange(3, 13)) ** 2)
    cells[rows % 11 == 3, 1] = np.nan
    table = pd.DataFrame(cells[:, :4], [f"s{row}" for row in rows], list("wxyz"))
    table["kind"] = np.array(["p", "q", "r"])[np.digitize(waves[:, 0], [-0.4, 0.4])]
    grid = cells[:, 4:].reshape(-1, 2, 3) if name == "MGCCA" else cells[:, 4:]
    return {"table": table, "grid": grid}


def fitted_example(name):
    blocks, cls = example_blocks(name, range(40)), getattr(xgcca, name)
    if name in SETTINGS:
        return cls(2, missing="mask", **SETTINGS[name]).fit(blocks)
    if name == "MultiblockSearch":
        return cls(xgcca.RGCCA(2, missing="mask"), {"tau": [0.5, 1.0]}, cv=2).fit(blocks)
    model, y = cls(xgcca.RGCCA(2, missing="mask")), np.sin(0.7 * np.arange(40))
    return model.fit(blocks, np.where(y > 0, "up", "down") if is_classifier(model) else y)


def results(model):
    """What a model makes of new rows, as one array."""
    blocks = xgcca.Blocks(example_blocks(type(model).__name__, range(40, 50)))
    method = next(m for m in ("predict_proba", "predict", "transform") if hasattr(model, m))
    return np.asarray(getattr(model, method)(blocks))


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name in ESTIMATORS:
        model = fitted_example(name)
        xgcca.save(model, FOLDER / f"{name}-format-{FORMAT}.xgcca")
        np.save(FOLDER / f"{name}-format-{FORMAT}.npy", results(model))
