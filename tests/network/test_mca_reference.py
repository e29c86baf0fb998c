"""The paper's two experiments, against FactoMineR's multiple correspondence analysis."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from network_cases import ALGORITHMS

import xgcca

REFERENCE = Path(__file__).parents[3] / "shared" / "reference"
CASES = ["mca_tea", "mca_tea_interactive", "mca_hobbies", "mca_hobbies_interactive"]


@pytest.mark.skipif(not REFERENCE.exists(), reason="the reference data may not be redistributed")
@pytest.mark.parametrize("algorithm", ALGORITHMS)
@pytest.mark.parametrize("name", CASES)
def test_integer_coded_items_give_mca(name, algorithm):
    case = json.loads((REFERENCE / "cases" / f"{name}.json").read_text())
    table = pd.read_csv(REFERENCE / "data" / case["blocks"][0]["file"])
    codes = table.apply(lambda column: 1.0 + pd.factorize(column, sort=True)[0])
    blocks = [codes[block["columns"]].to_numpy() for block in case["blocks"]]
    hidden = [len(np.unique(block, axis=0)) - 1 for block in blocks]
    model = xgcca.NGCANO(5, hidden=hidden, penalty=0, algorithm=algorithm).fit(blocks)

    np.testing.assert_allclose(model.eigenvalues_, case["expected"]["eigenvalues"][:5], atol=1e-9)
    expected = np.transpose(case["expected"]["row_coordinates"])
    found = (model.variates_ * np.sqrt(len(table) * model.eigenvalues_))[: len(expected)]
    np.testing.assert_allclose(found * np.sign((found * expected).sum(axis=0)), expected, atol=1e-6)
