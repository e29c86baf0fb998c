"""Seeded inputs for the speed targets. Blocks are float64 unless stated."""

import numpy as np
from scipy import sparse


def linear(n, widths, seed=0, n_factors=3, dtype="float64"):
    """Matrix blocks that share factors of falling strength through a tenth of their columns."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, n_factors)) * 0.8 ** np.arange(n_factors)
    blocks = []
    for width in widths:
        loadings = rng.standard_normal((n_factors, width))
        loadings[:, max(width // 10, n_factors) :] = 0
        blocks.append(rng.standard_normal((n, width), dtype))
        blocks[-1] += factors.astype(dtype) @ loadings.astype(dtype)
    return blocks


def multiway(n, shapes, seed=0, n_factors=2):
    """Tensor blocks that share factors through rank-one patterns."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, n_factors)) * 0.7 ** np.arange(n_factors)
    blocks = []
    for shape in shapes:
        block = rng.standard_normal((n, *shape))
        for term in factors.T:
            for size in shape:
                term = np.multiply.outer(term, rng.standard_normal(size))
            block += 0.3 * term
        blocks.append(block)
    return blocks


def nonlinear(n, n_blocks, width, seed=0):
    """Train and test blocks: two shared factors seen through sines, plus private factors."""
    rng = np.random.default_rng(seed)
    factors = rng.uniform(-1.7, 1.7, (2 * n, 2))
    blocks = []
    for _ in range(n_blocks):
        phase = 1.2 * factors @ rng.normal(size=(2, width)) + rng.uniform(-3, 3, width)
        private = 0.5 * rng.normal(size=(2 * n, 2)) @ rng.normal(size=(2, width))
        block = np.sin(phase) + private + 0.15 * rng.normal(size=(2 * n, width))
        blocks.append((block - block.mean(axis=0)) / block.std(axis=0))
    return [b[:n] for b in blocks], [b[n:] for b in blocks]


def survey(n, n_categories, seed=0):
    """One single-column block per item, coded 1, 2, ... in an arbitrary category order."""
    rng = np.random.default_rng(seed)
    traits = rng.standard_normal((n, 2))
    blocks = []
    for size in n_categories:
        utility = traits @ rng.normal(size=(2, size)) + rng.gumbel(size=(n, size))
        blocks.append(1.0 + utility.argmax(axis=1)[:, None])
    return blocks


def single_cell(n, n_genes, n_proteins=150, seed=0, n_types=12):
    """Log counts in float32: genes as a CSR array, about 5% non-zero, and dense proteins."""
    rng = np.random.default_rng(seed)
    state = 2 * np.eye(n_types)[rng.integers(0, n_types, n)] + 0.3 * rng.standard_normal(
        (n, n_types)
    )
    effects = 0.6 * rng.standard_normal((n_types, n_genes)) * (rng.random((n_types, n_genes)) < 0.1)
    base, depth = rng.normal(-4.0, 1.45, n_genes), rng.normal(0, 0.3, (n, 1))
    parts = []
    for rows in np.array_split(np.arange(n), -(-n // 1000)):
        counts = rng.poisson(np.exp(state[rows] @ effects + base + depth[rows]))
        parts.append(sparse.csr_array(counts).astype("float32").log1p())
    proteins = rng.poisson(
        np.exp(2 + 0.4 * state @ rng.standard_normal((n_types, n_proteins)) + depth)
    )
    return [sparse.vstack(parts, format="csr"), np.log1p(proteins).astype("float32")]


def homogeneity(outputs):
    """Agreement of per-block outputs, each (n, d), in [0, 1]; 1 means the same span."""
    bases = np.hstack([np.linalg.qr(o - o.mean(axis=0))[0] for o in outputs])
    top = np.linalg.eigvalsh(bases.T @ bases)[-outputs[0].shape[1] :]
    return float(top.mean() / len(outputs))
