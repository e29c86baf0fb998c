"""RGCCA, MGCCA and GCCA against values computed by R's RGCCA and FactoMineR."""

import json
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import xgcca
from xgcca_backends import to_host

SYNTHETIC = Path(__file__).parent / "reference"
REAL = Path(__file__).parents[3] / "shared" / "reference"
SYNTHETIC_CASES = sorted(path.stem for path in SYNTHETIC.glob("*.json"))
REAL_CASES = sorted({path.stem for path in REAL.glob("cases/*.json")} - set(SYNTHETIC_CASES))

ARGUMENTS = {
    "ncomp": lambda value: ("n_components", value),
    "comp_orth": lambda value: ("deflation", "scores" if value else "weights"),
    "bias": lambda value: ("ddof", 0 if value else 1),
    "scale_block": lambda value: ("scale_block", None if value == "none" else value),
    "na_method": lambda value: ("missing", {"na.ignore": "mean", "na.omit": "drop"}[value]),
    "mode_orth": lambda value: ("orthogonal_mode", value),
}
# Where R is wrong; docs/from-r.md gives the reasons, and other tests cover the right values.
FIRST_COMPONENT_ONLY = {"method_gcca", "method_maxvar", "method_maxvar-b"}
FIRST_ROTATION_ONLY = {"na_ignore", "tensor3_rank1_weight_deflation"}
FIRST_OUTER_ONLY = {"ncomp_per_block_weighted_design"}
SEPARABLE_WITH_DDOF = "tensor4_rank1_separable"


def load(name):
    is_synthetic = name in SYNTHETIC_CASES
    case = json.loads(
        ((SYNTHETIC if is_synthetic else REAL / "cases") / f"{name}.json").read_text()
    )
    blocks = []
    for block in case["blocks"]:
        if is_synthetic:
            blocks.append(np.load(SYNTHETIC / block["file"]))
            continue
        frame = pd.read_csv(REAL / "data" / block["file"])[block["columns"]]
        if block["categorical"]:
            frame = frame.astype(str).agg("/".join, axis=1).astype("category").to_frame("item")
        blocks.append(frame)
    return case, blocks


def model_of(case, **more):
    settings = dict(
        ARGUMENTS[key](value) if key in ARGUMENTS else (key, value)
        for key, value in case["params"].items()
    )
    settings = {"tol": 1e-12, "n_init": 1, "scale": True, "max_iter": 5000} | settings | more
    if case["name"] == "na_ignore":
        settings["missing"] = "mean"
    if case["resolved"]["rank"] is not None:
        return xgcca.MGCCA(metric="separable", **settings)
    if "method" in settings:
        return xgcca.RGCCA.from_method(settings.pop("method"), **settings)
    return xgcca.RGCCA(**settings)


def rows(values):
    """Components first, as the cases have them."""
    values = values.to_numpy() if hasattr(values, "to_numpy") else to_host(values)
    return values.reshape(-1, values.shape[-1]).T


def close(actual, expected, tolerance=1e-6):
    expected = np.asarray(expected, float)
    assert_allclose(
        to_host(actual), expected, rtol=0, atol=tolerance * np.abs(expected).max(initial=0)
    )


def check(case, model, new_blocks=None):
    name, expected = case["name"], case["expected"]
    count = 1 if name in FIRST_COMPONENT_ONLY else case["unique_components"]
    criterion = to_host(model.criterion_)
    while count < len(criterion) and name not in FIRST_COMPONENT_ONLY:
        # Past the unique optima, match R or do better. After a better one, nothing compares.
        assert criterion[count] >= expected["criterion"][count] * (1 - 1e-9)
        if criterion[count] > expected["criterion"][count] * (1 + 1e-9):
            break
        count += 1
    close(criterion[:count], expected["criterion"][:count])
    close(to_host(model.inner_explained_variance_)[:count], expected["ave_inner"][:count])
    outer = min(count, 1) if name in FIRST_OUTER_ONLY else count
    close(to_host(model.outer_explained_variance_)[:outer], expected["ave_outer"][:outer])
    assert model.scores_[0].shape[0] == expected["n_rows"]
    new_scores = new_blocks and model.transform(new_blocks)
    for j, block in enumerate(expected["blocks"]):
        for h in range(min(count, len(block["a"]))):
            weights = rows(model.weights_[j])[h]
            sign = np.sign(weights @ block["a"][h])
            close(sign * weights, block["a"][h])
            close(sign * rows(model.scores_[j])[h, :50], block["Y"][h])
            close(model.tau_[j][h], expected["tau"][h][j])
            if block["ave"] is not None:
                close(model.explained_variance_[j][h], block["ave"][h])
                close(model.added_explained_variance_[j][h], block["ave_corrected"][h])
            if block["astar"] is not None and (h == 0 or name not in FIRST_ROTATION_ONLY):
                close(sign * rows(model.rotations_[j])[h], block["astar"][h])
            if block["Y_new"] is not None:
                close(sign * rows(new_scores[j])[h, :50], block["Y_new"][h])
            if block["factors"] is not None and len(block["factors"][h][0]) == 1:
                factors = [rows(factor)[h] for factor in model.factors_[j]]
                for ours, (theirs,) in zip(factors, block["factors"][h], strict=True):
                    close(ours * np.sign(ours @ theirs), theirs)
                close(reduce(np.kron, factors) * to_host(model.factor_weights_[j])[h], weights)


@pytest.mark.parametrize("name", [name for name in SYNTHETIC_CASES if name != SEPARABLE_WITH_DDOF])
def test_synthetic_case(name, backend):
    case, blocks = load(name)
    check(case, model_of(case).fit([backend.asarray(block) for block in blocks]))


def test_separable_metric_differs_from_r_only_by_its_divisor():
    """R divides by n whatever `bias` says. That metric is a multiple of ours for another τ."""
    case, blocks = load(SEPARABLE_WITH_DDOF)
    n = len(blocks[0])
    taus, multiples = [], []
    for tau in case["params"]["tau"]:
        share = tau ** (1 / 3)
        multiple = share + (1 - share) * ((n - 1) / n) ** (1 / 3)
        taus.append((share / multiple) ** 3)
        multiples.append(multiple**3)
    model = model_of(case, tau=taus).fit(blocks)
    for ours, theirs, multiple in zip(
        model.weights_, case["expected"]["blocks"], multiples, strict=True
    ):
        signs = np.sign(np.sum(rows(ours) * theirs["a"], axis=1, keepdims=True))
        close(signs * rows(ours) / np.sqrt(multiple), theirs["a"])
    close(model.criterion_ / np.prod(multiples), case["expected"]["criterion"])


@pytest.mark.skipif(not REAL_CASES, reason="the real data sets are not distributed with xgcca")
@pytest.mark.parametrize("name", REAL_CASES or ["absent"])
def test_real_case(name):
    case, blocks = load(name)
    if case["kind"] == "mca":
        model = xgcca.GCCA(len(case["expected"]["eigenvalues"])).fit(blocks)
        close(model.eigenvalues_, case["expected"]["eigenvalues"])
        coordinates = rows(model.variates_) * np.sqrt(len(blocks[0]) * model.eigenvalues_)[:, None]
        for ours, theirs in zip(
            coordinates[:5, :50], case["expected"]["row_coordinates"], strict=True
        ):
            close(ours * np.sign(ours @ theirs), theirs)
    elif (n := case["n_train"]) is None:
        check(case, model_of(case).fit(blocks))
    else:
        check(case, model_of(case).fit([b[:n] for b in blocks]), [b[n:] for b in blocks])


@pytest.mark.parametrize(
    "name", [*SYNTHETIC_CASES, *(n for n in REAL_CASES if not n.startswith("mca"))]
)
def test_default_tolerance_leaves_weights_within_1e_5(name):
    case, blocks = load(name)
    tight = model_of(case).fit(blocks)
    default = model_of(case, tol=xgcca.RGCCA().tol, max_iter=xgcca.RGCCA().max_iter).fit(blocks)
    for ours, theirs in zip(default.weights_, tight.weights_, strict=True):
        close(rows(ours), rows(theirs), 1e-5)
