"""Other shapes, settings and interfaces: twice the speed of cca-zoo, or else beside a floor."""

import pickle
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.base import clone
from sklearn.metrics import r2_score

import xgcca
from asv_bench.benchmarks import workloads
from asv_bench.benchmarks.elsewhere import LINEAR, RIDGE, SWEEPS
from asv_bench.benchmarks.linear import raman
from asv_bench.targets.harness import Comparison, in_turns, scaled
from asv_bench.targets.linear import gram_product, tall_blocks, wide_blocks


def nearest_peer(model, blocks, seed):
    """The quickest model of cca-zoo that a user could take instead, if there is one."""
    from cca_zoo.linear import CCA, MCCA
    from cca_zoo.sparse import PMDCCA

    is_plain = model.missing == "raise" and not getattr(model, "superblock", False)
    if isinstance(model, xgcca.MGCCA) or model.tau == "optimal" or not is_plain:
        return None
    if getattr(model, "sparsity", None):
        return PMDCCA(model.n_components, l1_bound=model.sparsity, random_state=seed)
    if len(blocks) == 2 and model.tau == 0:
        return CCA(model.n_components)
    return MCCA(model.n_components, shrinkage=model.tau)


def shapes(seed, scale):
    for work, (make, model) in LINEAR.items():
        blocks = make(seed)
        blocks = [block[: scaled(len(block), scale, least=100)] for block in blocks]
        if scale < 1:
            blocks = [block[:, :40] for block in blocks]
        if (peer := nearest_peer(model, blocks, seed)) is None:
            ours, gram = in_turns(partial(model.fit, blocks), gram_product(blocks))
            yield Comparison(work, ours, "Gram", gram, within=5)
        else:
            ours, theirs = in_turns(partial(model.fit, blocks), partial(peer.fit, blocks))
            yield Comparison(work, ours, f"cca-zoo {type(peer).__name__}", theirs, faster=2)


def many(seed, scale):
    from cca_zoo.linear import MCCA

    for work, (make, model), faster in [
        ("40 blocks of 15 columns", SWEEPS["40 blocks"], 2),
        ("20 components", LINEAR["20 components"], 1),
    ]:
        blocks = [block[: scaled(len(block), scale, least=200)] for block in make(seed)]
        peer = MCCA(model.n_components, shrinkage=model.tau)
        ours, theirs = in_turns(partial(model.fit, blocks), partial(peer.fit, blocks))
        yield Comparison(work, ours, "cca-zoo MCCA", theirs, faster=faster)


def n_pls(seed, scale):
    from tensorly.regression import CP_PLSR

    for n, shape in [(40, (60, 20)), (scaled(400, scale), (200, 60))]:
        (tensor,) = workloads.multiway(n, [shape], seed)
        y = tensor[:, 0, :].sum(axis=1)
        model, peer = xgcca.MultiblockRegressor(xgcca.MGCCA(3)), CP_PLSR(3)
        ours, theirs = in_turns(partial(model.fit, [tensor], y), partial(peer.fit, tensor, y))
        r2 = model.score([tensor], y), r2_score(y, peer.predict(tensor))
        yield Comparison(
            f"regression on {tensor.shape}",
            ours,
            "TensorLy CP_PLSR",
            theirs,
            within=2,
            quality="R² {:.3f} and {:.3f}".format(*r2),
            quality_met=r2[0] > r2[1] - 0.01,
        )


def frames(seed, scale):
    import pandas as pd
    import polars as pl
    import xarray as xr

    containers = {
        "pandas": lambda block: pd.DataFrame(np.asfortranarray(block)),
        "pandas, an array per column": lambda block: pd.DataFrame(
            {name: column.copy() for name, column in enumerate(block.T)}, copy=False
        ),
        "polars": pl.DataFrame,
        "xarray": lambda block: xr.DataArray(block, dims=("row", f"of {block.shape[1]}")),
    }
    for shape, make in {"tall": tall_blocks, "wide": wide_blocks}.items():
        blocks = make(seed, scale)
        for name, wrap in containers.items():
            wrapped = list(map(wrap, blocks))
            ours, plain = in_turns(partial(RIDGE.fit, wrapped), partial(RIDGE.fit, blocks))
            yield Comparison(f"{shape}, {name}", ours, "arrays", plain, within=1.2)


def files(seed, scale):
    import dask.array as da

    blocks = workloads.linear(scaled(200_000, scale, least=1000), [60] * 3, seed)
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder, f"{j}.npy") for j in range(len(blocks))]
        for path, block in zip(paths, blocks, strict=True):
            np.save(path, block)
        held = {
            "memory maps, cached": [np.load(path, mmap_mode="r") for path in paths],
            "Dask, threads": [da.from_array(b, chunks=(25_000, -1)).persist() for b in blocks],
        }
        for work, sources in held.items():
            ours, plain = in_turns(partial(RIDGE.fit, sources), partial(RIDGE.fit, blocks))
            yield Comparison(work, ours, "arrays", plain, within=5)


def defaults(seed, scale):
    """What the safer defaults cost."""
    for work, model, blocks in [
        ("four starts, sparse", xgcca.RGCCA(2, sparsity=0.2), wide_blocks(seed, scale)),
        ("five starts, tensors", xgcca.MGCCA(2, tau=0.5), raman(seed)),
    ]:
        single = clone(model).set_params(n_init=1)
        ours, one = in_turns(partial(model.fit, blocks), partial(single.fit, blocks))
        yield Comparison(work, ours, "one start", one, within=3)

    for work in ("five of 2,000 variables", "centroid"):
        make, model = SWEEPS[work]
        blocks, single = make(seed), clone(model).set_params(n_init=1)
        ours, one = in_turns(partial(model.fit, blocks), partial(single.fit, blocks))
        quality = f"criteria {model.criterion_[0]:.3g} and {single.criterion_[0]:.3g}"
        yield Comparison(f"default starts, {work}", ours, "one start", one, quality=quality)

    blocks = workloads.nonlinear(scaled(3000, scale, least=200), 3, 6, seed)[0]
    automatic = xgcca.NGCANO().fit(blocks)
    fixed = xgcca.NGCANO(penalty=automatic.penalty_)
    ours, one = in_turns(partial(automatic.fit, blocks), partial(fixed.fit, blocks))
    yield Comparison("NGCANO's automatic penalty", ours, "that penalty, given", one, within=4)


def new_rows(seed, scale):
    from cca_zoo.linear import MCCA

    blocks = workloads.linear(scaled(1_000_000, scale, least=1000), [20] * 3, seed)
    training = [block[:1000] for block in blocks]
    model, peer = RIDGE.fit(training), MCCA(2, shrinkage=0.5).fit(training)
    for method, n, faster in [("transform", 1, None), ("transform", None, 2), ("score", None, 2)]:
        rows = [block[:n] for block in blocks]
        ours, theirs = in_turns(*(partial(getattr(m, method), rows) for m in (model, peer)))
        work = f"{method}, n = {len(rows[0]):,}"
        yield Comparison(work, ours, "cca-zoo MCCA", theirs, faster=faster)


def model_selection(seed, scale):
    from cca_zoo import model_selection as peer
    from cca_zoo.linear import CCA, MCCA
    from sklearn.model_selection import cross_val_score

    long = workloads.linear(scaled(20_000, scale, least=500), [50] * 3, seed)
    ours, theirs = in_turns(
        partial(cross_val_score, RIDGE, xgcca.Blocks(long)),
        partial(peer.cross_val_score, MCCA(2, shrinkage=0.5), long),
    )
    yield Comparison("cross_val_score on Blocks", ours, "cca-zoo MCCA", theirs, faster=2)

    pair = workloads.linear(300, [40, 30], seed)
    options = {"n_permutations": scaled(499, scale), "random_state": seed}
    ours, theirs = in_turns(
        partial(xgcca.permutation_test, xgcca.RGCCA(2, tau=0), pair, progress=False, **options),
        partial(peer.permutation_test_significance, CCA(2), pair, **options),
    )
    work = f"{options['n_permutations']} permutations of CCA"
    yield Comparison(work, ours, "cca-zoo CCA", theirs, faster=2)


def overheads(seed, scale):
    def importing(module):
        return partial(subprocess.run, [sys.executable, "-c", f"import {module}"], check=True)

    ours, floor = in_turns(importing("xgcca"), importing("sklearn.base"))
    yield Comparison("import", ours, "scikit-learn's", floor, within=5)

    model = RIDGE.fit(wide_blocks(seed, scale))
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model")

        def through_pickle():
            path.write_bytes(pickle.dumps(model))
            return pickle.loads(path.read_bytes())

        def through_own_format():
            xgcca.save(model, path)
            return xgcca.load(path)

        ours, floor = in_turns(through_own_format, through_pickle)
    yield Comparison("save and load, wide", ours, "pickle", floor, within=5)


ROWS = {
    "shapes": shapes,
    "many": many,
    "n-pls": n_pls,
    "frames": frames,
    "files": files,
    "defaults": defaults,
    "new-rows": new_rows,
    "model-selection": model_selection,
    "overheads": overheads,
}
