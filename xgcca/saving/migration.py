"""From format 1, which named each record by the path of its class, to format 2."""

from typing import Any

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
    "gcca": {"route": "", "taus": None},
}
"""By record or estimator, what format 1 lacks, with the value that gives its results."""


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
    fields = [list(pair) for pair in (dict(fields) | _ADDED.get(name, {})).items()]
    if record:
        return {"record": [name, fields]}
    return {"estimator": [name, fields, state.get("_fitted"), state.get("_sklearn_output_config")]}
