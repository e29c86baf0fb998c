"""From format 1, which named each record by the path of its class, to format 2."""

from dataclasses import replace
from typing import Any

import numpy as np

from xgcca.core.checks import as_list
from xgcca.core.links import link_matrix
from xgcca.inputs import per_block

_RECORDS = {
    "base.Fit": "fit",
    "inference.tuning.Verdict": "search",
    "inputs.dataset.BlockSchema": "block",
    "inputs.dataset.Imputer": "imputer",
    "inputs.dataset.Origin": "origin",
    "inputs.dataset.Repair": "repair",
    "inputs.dataset.Schema": "schema",
    "linear.gcca.CarrollSolution": "gcca",
    "linear.solution.BlockSolution": "rgcca_block",
    "linear.solution.Solution": "rgcca",
    "ngcano.networks.Module": "module",
    "ngcano.penalties.Quadratic": "Quadratic",
    "ngcano.penalties.Smoothness": "Smoothness",
    "ngcano.penalties.WeightDecay": "WeightDecay",
    "ngcano.selection.Validation": "validation",
    "ngcano.solution.Solution": "ngcano",
    "prediction.base.Pipeline": "predictor",
    "prediction.heads.Head": "head",
    "solvers.linear.preprocessing.Standardiser": "standardiser",
    "solvers.linear.scatter.Scatter": "scatter",
    "solvers.linear.scoring.BlockMap": "block_map",
    "solvers.linear.scoring.ScoreMap": "score_map",
    "solvers.network.coding.Coding": "coding",
    "solvers.network.coding.Lookup": "lookup",
}

_ADDED: dict[str, dict[str, Any]] = {
    "imputer": {"slopes": None},
    "score_map": {"part_covariance": None},
    "ngcano": {"links": None},
    "coding": {"deviation": None, "removed_share": None, "covariate_mean": None, "slopes": None},
    "rgcca": {"common_explained": None, "route": ""},
    "search": {"metric": "score"},
    "head": {"seen": None, "n_rows": None},
    "standardiser": {
        "deviation": None,
        "removed_share": None,
        "covariate_mean": None,
        "slopes": None,
    },
    "repair": {"covariates": None},
    "schema": {"within": False, "covariates": None},
    "block": {"unobserved": {"tuple": []}, "pooled": None, "adjusted": False},
    "gcca": {"links": None, "route": "", "taus": None},
}
"""By record or estimator, what format 1 lacks, with the value that gives its results."""
_RENAMED = {"kinds": "libraries"}


def from_format_1(node: Any) -> Any:
    if isinstance(node, list):
        is_flat = not set(map(type, node)) & {list, dict}
        return node if is_flat else [from_format_1(item) for item in node]
    if not isinstance(node, dict):
        return node
    ((tag, arguments),) = node.items()
    if tag != "object":
        return {tag: from_format_1(arguments)}
    path, fields, state = from_format_1(arguments)
    record = _RECORDS.get(path.removeprefix("xgcca."))
    name, state = record or path.rpartition(".")[2], dict(state)
    named = {_RENAMED.get(field, field): value for field, value in fields}
    fields = [list(pair) for pair in (named | _ADDED.get(name, {})).items()]
    if record:
        return {"record": [name, fields]}
    return {"estimator": [name, fields, state.get("_fitted"), state.get("_sklearn_output_config")]}


def complete_format_1(estimator: Any) -> None:
    """Fill in the added fields that follow from a decoded estimator's settings and schema."""
    fit = estimator._fitted
    if hasattr(fit, "model"):
        return complete_format_1(fit.model)
    derived: dict[str, Any] = {}
    if hasattr(fit.solution, "links"):
        derived["links"] = np.array(link_matrix(len(fit.schema.blocks), fit.schema.response))
    if hasattr(fit.solution, "taus"):
        derived["taus"] = tuple(map(float, per_block(as_list(estimator.tau), fit.schema, "tau", 0)))
    estimator._fitted = replace(fit, solution=replace(fit.solution, **derived))
