"""Write a model file for each estimator and feature, beside every public result to expect of it.

    python tests/saving/write_model_files.py

It writes the format of the xgcca that it imports. A released format's files must not be written
again: they prove that it still loads.
"""

import gzip
import json
import re
import warnings
import zipfile
from collections.abc import Mapping
from dataclasses import asdict, is_dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import xarray as xr
from sklearn.base import BaseEstimator, is_classifier

import xgcca
from xgcca import GCCA, MGCCA, NGCANO, RGCCA
from xgcca import MultiblockClassifier as Classifier
from xgcca import MultiblockRegressor as Regressor
from xgcca import MultiblockSearch as Search

FOLDER = Path(__file__).parent / "model_files"
TRAINING, NEW = np.arange(40), np.arange(40, 48)


def cells(rows):
    """Made with no generator, whose stream could change."""
    shared = np.sin(np.outer(rows, [0.7, 1.9])) @ np.cos(np.arange(32).reshape(2, 16) ** 2)
    return shared + 0.3 * np.sin(np.outer(rows + 1, np.arange(3, 19)) ** 2)


def arrays(rows):
    return np.split(cells(rows), [4, 10], axis=1)


def frames(rows):
    values, names = cells(rows), [f"s{row}" for row in rows]
    table = pd.DataFrame(values[:, :4], names, list("wxyz"))
    table["kind"] = np.array(["p", "q", "r"])[np.digitize(np.sin(0.7 * rows), [-0.4, 0.4])]
    grades = np.digitize(values[:, 10], [-0.5, 0, 0.5])
    table["grade"] = pd.Categorical.from_codes(grades, list("dcba"), ordered=True)
    return {"table": table, "grid": pd.DataFrame(values[:, 4:10], names)}


def gaps(rows):
    blocks = frames(rows)
    blocks["table"].loc[rows % 11 == 3, "x"] = np.nan
    return blocks


def absent(rows):
    blocks = gaps(rows)
    blocks["grid"] = blocks["grid"][rows % 7 != 2]
    return blocks


def tensors(rows):
    values, coordinates = cells(rows), {"row": rows, "band": [5.0, 6.0, 7.0], "time": list("abcd")}
    cube = xr.DataArray(values[:, 4:].reshape(-1, 3, 4), coordinates)
    return {"cube": cube, "table": pd.DataFrame(values[:, :4], rows)}


def polars(rows):
    return [pl.DataFrame(block) for block in arrays(rows)]


def items(rows):
    return [np.digitize(column, [-0.4, 0.4]) for column in cells(rows).T[:4]]


def single(rows):
    return [block.astype("float32") for block in arrays(rows)]


def number(rows):
    return np.sin(0.7 * rows)


def numbers(rows):
    return pd.DataFrame({"u": number(rows), "v": np.sin(1.9 * rows)}, [f"s{row}" for row in rows])


def classes(rows):
    return np.array(["low", "mid", "high"])[np.digitize(number(rows), [-0.5, 0.5])]


def network(**settings):
    return NGCANO(2, **{"hidden": 3, "penalty": 1e-2, "tol": 1e-3} | settings)


TERMS = [xgcca.WeightDecay(0.01), (0.01, xgcca.Smoothness(0.1)), xgcca.Quadratic(0.1, np.eye(6))]
CASES = {
    "rgcca": (RGCCA([2, 1, 2], tau=["optimal", 0.0, 1.0]), arrays, None),
    "rgcca-sparse": (RGCCA(2, sparsity={"grid": 0.7}, missing="mask"), absent, None),
    "rgcca-mean": (RGCCA(2, scheme="horst", missing="mean"), gaps, None),
    "rgcca-drop": (RGCCA(2, deflation="weights", missing="drop"), gaps, None),
    "rgcca-response": (RGCCA(2), frames, classes),
    "rgcca-superblock": (RGCCA.from_method("mfa", n_components=2, missing="mask"), absent, None),
    "rgcca-mcoa": (RGCCA.from_method("mcoa", n_components=2), polars, None),
    "rgcca-weighted": (RGCCA(2, ddof=1).set_output(transform="pandas"), single, None),
    "rgcca-partial": (RGCCA(2, tau=0.5), arrays, None),
    "mgcca": (MGCCA(2, tau=0.5, rank=2), tensors, None),
    "mgcca-smooth": (MGCCA(2, smoothness={"time": 1.0}, deflation="factors"), tensors, number),
    "gcca": (GCCA(2, tau=0.1, block_weights=[2, 1], missing="mask"), absent, None),
    "gcca-nominal": (GCCA(2, levels="nominal"), items, None),
    "gcca-partial": (GCCA(2, missing="mask"), frames, None),
    "ngcano-ordinal": (network(missing="mask"), absent, None),
    "ngcano-deep": (network(hidden=(3, 2), activation=("relu", "tanh")), arrays, None),
    "ngcano-terms": (network(penalty=TERMS, hidden=[2, 2, ()], algorithm="II"), arrays, None),
    "ngcano-automatic": (network(penalty="auto", block_weights="robust"), arrays, None),
    "ngcano-items": (network(hidden="auto", penalty=0, levels="nominal"), items, None),
    "classifier": (Classifier(RGCCA(2, missing="mask")), absent, classes),
    "classifier-network": (Classifier(network()), arrays, lambda rows: number(rows) > 0),
    "regressor": (Regressor(RGCCA(2), cross_fit=True), frames, numbers),
    "regressor-tensor": (Regressor(MGCCA(2)), tensors, number),
    "search": (Search(RGCCA(2, missing="mask"), {"tau": [0.5, 1.0]}, cv=2), gaps, None),
    "search-classifier": (Search(Classifier(GCCA()), {"tau": [0.1, 0.9]}, cv=2), arrays, classes),
    "search-permutation": (
        Search(RGCCA(), {"tau": [0.5, 1.0]}, method="permutation", n_permutations=9),
        arrays,
        None,
    ),
}


def arguments(name, rows):
    _, blocks, outcome = CASES[name]
    return xgcca.Blocks(blocks(rows)), outcome and outcome(rows)


def fitted(name):
    model = CASES[name][0].__sklearn_clone__()
    if name.endswith("partial"):
        for rows in np.split(TRAINING, 2):
            model.partial_fit(*arguments(name, rows))
        return model
    weights = {"sample_weight": 1.0 + TRAINING % 3} if name.endswith("weighted") else {}
    return model.fit(*arguments(name, TRAINING), **weights)


def attributes(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {name: getattr(model, name) for name in names if hasattr(model, name)}


def plain(value):
    """As JSON, with the labels and the kind of container."""
    if isinstance(value, BaseEstimator):
        return plain(attributes(value) | {"settings": value.get_params(deep=False)})
    if isinstance(value, xgcca.Blocks):
        return plain(value.blocks)
    if isinstance(value, xgcca.ModuleNetwork):
        parts = {name: own for name, own in vars(value).items() if not name.startswith("_")}
        return plain(parts | {"outputs": value.outputs(value.ranges.T)})
    if is_dataclass(value):
        return plain(asdict(value))
    if isinstance(value, xr.DataArray):
        return plain({"xarray": value.values, "dims": value.dims, "labels": dict(value.indexes)})
    if isinstance(value, pd.DataFrame | pd.Series):
        return plain({"pandas": value.to_numpy(), "labels": value.axes})
    if isinstance(value, pl.DataFrame):
        return plain({"polars": value.rows(), "labels": value.columns})
    if isinstance(value, Mapping):
        return {str(key): plain(own) for key, own in value.items()}
    if hasattr(value, "tolist"):
        return plain(value.tolist())
    return list(map(plain, value)) if isinstance(value, list | tuple) else value


def results(name, model):
    """Every public result. It adds a batch to a model from `partial_fit`."""
    blocks, y = arguments(name, NEW)
    found = {"fitted": plain(model), "score": model.score(*arguments(name, TRAINING))}
    for method in ("transform", "transform_variates"):
        if hasattr(model, method):
            found[method] = getattr(model, method)(blocks)
    for method in ("predict", "predict_proba", "decision_function"):
        if hasattr(model, method):
            found[method] = np.asarray(getattr(model, method)(blocks))
    if hasattr(model, "summary"):
        found["names"] = model.get_feature_names_out()
        found["summary"] = dict.fromkeys(re.findall(r"\d+\.\d+", repr(model.summary())))
    if hasattr(model, "table"):
        found["table"] = model.table().to_dict("list")
    found["is_classifier"] = is_classifier(model)
    if name.endswith("partial"):
        found["continued"] = np.abs(np.asarray(model.partial_fit(blocks, y).transform(blocks)))
    return plain(found)


def expected(path):
    return json.loads(gzip.decompress(path.with_suffix(".json.gz").read_bytes()))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    FOLDER.mkdir(exist_ok=True)
    for name in CASES:
        model, draft = fitted(name), FOLDER / "draft"
        xgcca.save(model, draft)
        with zipfile.ZipFile(draft) as archive:
            version = json.loads(archive.read("xgcca.json"))["format"]
        (folder := FOLDER / f"format-{version}").mkdir(exist_ok=True)
        draft.replace(folder / f"{name}.xgcca")
        text = json.dumps(results(name, model)).encode()
        (folder / f"{name}.json.gz").write_bytes(gzip.compress(text, mtime=0))
