"""What a model file holds: each record's name, its fields, and the form of each field.

A file knows records by these names alone, so classes may move and be renamed. docs/saving.md
explains the forms and the letters in the shapes, and a test keeps its table equal to this one.
"""

from typing import Any, NamedTuple

from xgcca.core.fitted import Fit
from xgcca.inference import MultiblockSearch
from xgcca.inference.search_result import SearchResult
from xgcca.inputs.dataset import BlockSchema, Imputer, Origin, Repair, Schema
from xgcca.linear import GCCA, MGCCA, RGCCA
from xgcca.linear.gcca import CarrollSolution
from xgcca.linear.solution import BlockSolution, LinearSolution
from xgcca.ngcano import NGCANO, Quadratic, Smoothness, Validation, WeightDecay
from xgcca.ngcano.solution import NetworkSolution
from xgcca.prediction import MultiblockClassifier, MultiblockRegressor
from xgcca.prediction.base import PredictorFit
from xgcca.prediction.heads import Head
from xgcca.solvers.core.standardising import Standardiser
from xgcca.solvers.linear.components.scoring import BlockMap, ScoreMap
from xgcca.solvers.linear.data.scatter import Scatter
from xgcca.solvers.network.coding import Coding, Lookup
from xgcca.solvers.network.fitted import Module


class Record(NamedTuple):
    cls: Any
    forms: dict[str, str]


def _record(cls: Any, **forms: str) -> Record:
    return Record(cls, forms)


ESTIMATORS: dict[str, tuple[Any, str, str | None]] = {
    "RGCCA": (RGCCA, "fit", "rgcca"),
    "MGCCA": (MGCCA, "fit", "rgcca"),
    "GCCA": (GCCA, "fit", "gcca"),
    "NGCANO": (NGCANO, "fit", "ngcano"),
    "MultiblockClassifier": (MultiblockClassifier, "predictor", None),
    "MultiblockRegressor": (MultiblockRegressor, "predictor", None),
    "MultiblockSearch": (MultiblockSearch, "search", None),
}
"""The class, the record of a fitted one, and the record that is its `solution`."""

RECORDS = {
    "fit": _record(
        Fit,
        schema="schema",
        origin="origin",
        repair="repair",
        weights="optional [n]",
        present="optional blocks optional [n]",
        solution="solution",
    ),
    "schema": _record(
        Schema,
        blocks="list:J block",
        response="optional number",
        covariates="optional block",
        within="flag",
    ),
    "block": _record(
        BlockSchema,
        name="value",
        shape="list number",
        dimensions="optional list value",
        coordinates="optional list optional list value",
        categories="value",
        ordinal="list number",
        baseline="flag",
        adjusted="flag",
        pooled="value",
        unobserved="list number",
    ),
    "origin": _record(
        Origin,
        keyed="flag",
        libraries="blocks optional text",
        home="value",
        index="optional labels:n",
        row_dimension="value",
        outcome="flag",
        dropped="optional labels",
    ),
    "repair": _record(
        Repair,
        rule="text",
        filled_cells="optional blocks number",
        absent_rows="optional blocks number",
        imputers="optional blocks imputer",
        covariates="optional imputer",
    ),
    "imputer": _record(
        Imputer,
        centre="[q]",
        noise="[q]",
        loadings="[q,_]",
        slopes="optional [C,q]",
    ),
    "rgcca": _record(
        LinearSolution,
        scores="blocks+ [n,h]",
        score_map="score_map",
        blocks="blocks+ rgcca_block",
        connection="blocks+ blocks+ number",
        criterion="[H]",
        outer_explained="[H]",
        inner_explained="[H]",
        history="list:H [_]",
        n_iter="list:H number",
        converged="flag",
        n_starts="number",
        n_agreeing="[H]",
        scatter="optional scatter",
        route="text",
        common_explained="optional [J,H]",
    ),
    "rgcca_block": _record(
        BlockSolution,
        loadings="[1,h,p]",
        tau="[h]",
        explained="[h]",
        added_explained="[h]",
        factors="optional list [1,r,_]",
        rank="optional number",
    ),
    "gcca": _record(
        CarrollSolution,
        scores="blocks [n,H]",
        variates="[n,H]",
        score_map="score_map",
        eigenvalues="[H]",
        loadings="blocks [1,H,p]",
        block_weights="blocks number",
        block_ranks="blocks optional number",
        centre="[H]",
        turn="[H,H]",
        scatter="optional scatter",
        taus="blocks number",
        route="text",
        links="[J,J]",
    ),
    "score_map": _record(
        ScoreMap,
        blocks="blocks block_map",
        deflation="text",
        part_covariance="optional [1,J,J,H,H]",
    ),
    "block_map": _record(
        BlockMap,
        standardiser="standardiser",
        weights="[1,h,p]",
        rotations="[1,h,p]",
        deflators="optional [1,_,p]",
        superblock_weights="optional [1,H,p]",
        superblock_rotations="optional [1,H,p]",
        boost="optional [1,1,1]",
    ),
    "standardiser": _record(
        Standardiser,
        origin="[p]",
        offset="[1,p]",
        scale="[1,p]",
        is_far="flag",
        dtype="text",
        slopes="optional [1,C,p]",
        covariate_mean="optional [1,C]",
        removed_share="optional [1,1]",
        deviation="optional [1,p]",
    ),
    "scatter": _record(
        Scatter,
        widths="list number",
        dtype="text",
        origin="[P]",
        products="[1,P,P]",
        sums="[1,K,P]",
        counts="[1,K,K]",
        n_rows="[1,K]",
    ),
    "ngcano": _record(
        NetworkSolution,
        scores="blocks [n,H]",
        to_variates="pair [H] [H,H]",
        modules="blocks module",
        ranges="blocks [c,2]",
        patterns="blocks optional [_,c]",
        loadings="blocks [p,H]",
        ranks="blocks number",
        n_constant="blocks number",
        eigenvalues="[H]",
        shares="blocks number",
        decay="blocks number",
        loss="number",
        history="[_]",
        converged="flag",
        validation="optional validation",
        links="[J,J]",
    ),
    "module": _record(
        Module,
        coding="coding",
        layers="list:l [1,_,_]",
        transfers="list:l text",
        straight="optional list:l [1,_,1]",
        head="[1,H,_]",
    ),
    "coding": _record(
        Coding,
        numeric="list:x number",
        mean="[1,x,1]",
        scale="[1,x,1]",
        lookups="list lookup",
        basis="optional [1,_,x]",
        slopes="optional [1,C,x]",
        covariate_mean="optional [1,C]",
        removed_share="optional [1,1]",
        deviation="optional [1,x]",
    ),
    "lookup": _record(Lookup, column="number", table="[1,_,_]"),
    "validation": _record(
        Validation,
        training="number",
        held_out="number",
        linear_training="number",
        linear_held_out="number",
        standard_error="number",
        penalties="list:T number",
        path="list:T number",
        linear="flag",
    ),
    "predictor": _record(PredictorFit, model="estimator", head="head"),
    "head": _record(
        Head,
        units="[D]",
        mean="[D]",
        covariance="[D,D]",
        n_scores="number",
        classes="optional labels",
        is_vector="flag",
        estimator="value",
        n_rows="optional number",
        seen="optional [_,_]",
    ),
    "search": _record(
        SearchResult,
        settings="list:T value",
        scores="[T]",
        columns="mapping labels:T",
        fold_scores="optional [T,_]",
        best="number",
        model="estimator",
        metric="text",
    ),
    "WeightDecay": _record(WeightDecay, rho="value"),
    "Smoothness": _record(Smoothness, rho="value", order="value"),
    "Quadratic": _record(Quadratic, rho="value", matrix="value"),
}
