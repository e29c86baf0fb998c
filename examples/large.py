"""A fit from files that are never loaded whole: as memory maps, with Dask, or through a GPU.

python examples/large.py                      # 200,000 rows, 120 MB on disk
python examples/large.py --rows 20000000      # 12 GB; set TMPDIR to a disk that has room
python examples/large.py --dask               # on two local worker processes
python examples/large.py --backend cupy       # streamed through a GPU
"""

import argparse
import tempfile
import time
import tracemalloc
from contextlib import ExitStack
from pathlib import Path

import numpy as np

import xgcca

WIDTHS = {"sensors": 80, "logs": 50, "survey": 20}
ROWS_AT_ONCE = 50_000


def write_files(folder, n_rows):
    """Blocks that share two latent variables, written a slice at a time. Returns their loadings."""
    rng = np.random.default_rng(0)
    loadings = {name: rng.normal(0, [[0.5], [0.3]], (2, width)) for name, width in WIDTHS.items()}
    files = {
        name: np.lib.format.open_memmap(folder / f"{name}.npy", "w+", "float32", (n_rows, width))
        for name, width in WIDTHS.items()
    }
    for start in range(0, n_rows, ROWS_AT_ONCE):
        latent = rng.standard_normal((min(ROWS_AT_ONCE, n_rows - start), 2))
        for name, file in files.items():
            noise = rng.standard_normal((len(latent), WIDTHS[name]), "float32")
            file[start : start + len(latent)] = latent @ loadings[name] + noise
    for file in files.values():
        file.flush()
    return loadings


def read_rows(path, start):
    return np.array(np.load(path, mmap_mode="r")[start : start + ROWS_AT_ONCE])


def on_workers(path):
    """A Dask array whose chunks each worker reads from the file itself."""
    import dask
    import dask.array as da

    file = np.load(path, mmap_mode="r")
    chunks = [
        da.from_delayed(
            dask.delayed(read_rows)(path, start), file[start:][:ROWS_AT_ONCE].shape, file.dtype
        )
        for start in range(0, len(file), ROWS_AT_ONCE)
    ]
    return da.concatenate(chunks)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--backend", help='such as "cupy" or "torch"')
    parser.add_argument("--dask", action="store_true", help='needs pip install ".[dask]"')
    options = parser.parse_args()

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        truth = write_files(folder, options.rows)
        paths = {name: folder / f"{name}.npy" for name in WIDTHS}
        files = blocks = {name: np.load(path, mmap_mode="r") for name, path in paths.items()}
        if options.dask:
            from dask.distributed import Client

            stack.enter_context(Client(n_workers=2, threads_per_worker=1, dashboard_address=None))
            blocks = {name: on_workers(path) for name, path in paths.items()}

        model = xgcca.RGCCA(2, scale=False, backend=options.backend)
        tracemalloc.start()
        start = time.perf_counter()
        model.fit(blocks)
        seconds, (_, peak) = time.perf_counter() - start, tracemalloc.get_traced_memory()
        tracemalloc.stop()

        size = sum(file.nbytes for file in files.values())
        print(f"{options.rows:,} rows, {size / 1e6:,.0f} MB on disk: fitted in {seconds:.1f} s")
        print(f"Peak memory allocated by this process: {peak / 1e6:,.0f} MB, scores included")
        for name, weights in model.weights_.items():
            basis = np.linalg.qr(truth[name].T)[0]
            share = np.linalg.norm(basis.T @ weights, axis=0).min()
            print(f"  {name:8} cosine of the weights with the planted plane: {share:.4f}")

        # The fitted model scores new rows anywhere, with no files and no cluster.
        first_rows = {name: np.array(file[:1000]) for name, file in files.items()}
    print(f"Agreement between blocks on 1,000 of the rows: {model.score(first_rows):.3f}")


if __name__ == "__main__":
    main()
