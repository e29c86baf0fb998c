"""The passes over rows, beside the bare products that they wrap."""

import tempfile
from pathlib import Path

import numpy as np

from asv_bench.benchmarks import workloads
from asv_bench.targets.harness import Comparison, in_turns, scaled
from xgcca.inputs.sources import sparse_source
from xgcca.solvers.core.moments import column_moments
from xgcca.solvers.linear.data.raw import RawRows
from xgcca_backends import HOST

VECTORS = 16


def beside_products(name, source, matrix):
    raw = RawRows(source, np.zeros(matrix.shape[1]), False, HOST, "float32")
    weights, scores = np.ones((1, VECTORS, matrix.shape[1])), np.ones((1, VECTORS, matrix.shape[0]))
    right, left = (vectors[0].T.astype("float32", order="C") for vectors in (weights, scores))
    moments, products, bare = in_turns(
        lambda: column_moments(source, None, HOST, dtype="float32"),
        lambda: (raw.times(weights), raw.back(scores)),
        lambda: (matrix @ right, matrix.T @ left),
        repeats=2,
    )
    baseline = "two bare products"
    return [
        Comparison(f"{name}: both products of {VECTORS}", products, baseline, bare, within=1.3),
        Comparison(f"{name}: column moments", moments, baseline, bare, within=1),
    ]


def passes(seed, scale):
    import dask.array as da

    (dense,) = workloads.linear(scaled(100_000, scale), [1500], seed, dtype="float32")
    genes, _ = workloads.single_cell(scaled(20_000, scale), scaled(20_000, scale), seed=seed)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "block.npy"), dense)
        forms = {
            "in memory": (dense, dense),
            "memory map": (np.load(path, mmap_mode="r"), dense),
            "Dask": (da.from_array(dense, (20_000, -1), name=False), dense),
            "CSR": (genes, genes),
            "CSC": (sparse_source(genes.tocsc()), genes),
        }
        return [row for name, form in forms.items() for row in beside_products(name, *form)]


ROWS = {"passes": passes}
