"""Simulated studies for the error rates. A design maps a generator to the data of a call."""

import numpy as np
from scipy.signal import lfilter

import xgcca


def patterns(shape, strengths):
    """(factors, *shape): factor h loads on the h-th third of every mode, or on 20 entries."""
    result = np.zeros((len(strengths), *shape))
    for h, strength in enumerate(strengths):
        spans = [min(max(size // 3, 1), 20) for size in shape]
        result[(h, *(slice(h * span, (h + 1) * span) for span in spans))] = strength
    return result


def planted(seed, n, shapes, strengths=()):
    """Normal blocks that share one factor for each strength."""
    rng = np.random.default_rng(seed)
    factors = rng.standard_normal((n, len(strengths)))
    return [
        np.tensordot(factors, patterns(shape, strengths), 1) + rng.standard_normal((n, *shape))
        for shape in map(np.atleast_1d, shapes)
    ]


def independent(n, shapes, strengths=()):
    return lambda rng: {"blocks": planted(rng, n, shapes, strengths)}


def changed(design, **arguments):
    return lambda rng: design(rng) | arguments


def study(seed, n, shapes, strengths, repeats=1):
    """The blocks, and groups if subjects are measured several times with nearly the same result."""
    rng = np.random.default_rng(seed)
    blocks, groups = planted(rng, n, shapes, strengths), np.arange(n).repeat(repeats)
    if repeats == 1:
        return blocks, None
    return [b[groups] + 0.1 * rng.standard_normal(b[groups].shape) for b in blocks], groups


def repeated(n, shapes, strengths=()):
    return lambda rng: dict(
        zip(("blocks", "groups"), study(rng, n, shapes, strengths, 3), strict=True)
    )


def with_response(design, strength=0.0):
    """With a response that follows the first block's first column, or else is noise."""

    def with_y(rng):
        data = design(rng)
        first = data["blocks"][0][:, 0]
        return data | {"y": strength * first + rng.normal(size=len(first))}

    return with_y


def in_classes(sizes, width, shift=0.0, spreads=1.0):
    """One block, in which the first class is shifted, and the classes may differ in spread."""

    def design(rng):
        classes = np.arange(len(sizes)).repeat(sizes)
        block = rng.normal(size=(len(classes), width))
        block *= np.broadcast_to(spreads, len(sizes))[classes, None]
        block[classes == 0, : width // 3] += shift
        return {"blocks": [block], "y": classes.astype(str)}

    return design


def shared_gaps(rng):
    blocks, short = planted(rng, 100, [10, 10]), rng.random(100) < 0.5
    for block in blocks:
        block[short, 5:] = np.nan
    return {"blocks": blocks}


def two_batches(rng):
    return {"blocks": [np.repeat([[1], [2]], 50, axis=0) * b for b in planted(rng, 100, [20, 20])]}


def row_scales(rng):
    scales = rng.lognormal(sigma=0.5, size=(100, 1))
    return {"blocks": [scales * block for block in planted(rng, 100, [20, 20])]}


def counts(strengths=()):
    return lambda rng: {
        "blocks": [rng.poisson(np.exp(b)) * 1.0 for b in planted(rng, 100, [9, 9], strengths)]
    }


def dense_factors(n, widths, n_factors=1):
    """Every variable loads on every factor."""

    def design(rng):
        factors = rng.normal(size=(n, n_factors))
        loadings = [rng.normal(size=(n_factors, width)) for width in widths]
        return {"blocks": [factors @ a + rng.normal(size=(n, a.shape[1])) for a in loadings]}

    return design


def confounded(design, n_covariates=8):
    """With the same covariates, half of them skewed, acting on every block and the response."""

    def with_covariates(rng):
        data = design(rng)
        covariates = rng.normal(size=(len(data["blocks"][0]), n_covariates))
        covariates[:, ::2] = np.exp(covariates[:, ::2])

        def shifted(values):
            effects = rng.normal(size=(n_covariates, *values.shape[1:]))
            return values + np.tensordot(covariates, effects, 1)

        blocks = xgcca.Blocks(list(map(shifted, data["blocks"])), covariates=covariates)
        return data | {"blocks": blocks} | ({"y": shifted(data["y"])} if "y" in data else {})

    return with_covariates


def in_sites(sizes, shapes, strengths=(), as_covariate=False):
    """Sites that differ in their means and in their noise."""

    def design(rng):
        sites = np.arange(len(sizes)).repeat(sizes)
        spreads = np.linspace(2, 0.7, len(sizes))[sites, None]
        blocks = [
            spreads * block + 2 * rng.normal(size=(len(sizes), block.shape[1]))[sites]
            for block in planted(rng, len(sites), shapes, strengths)
        ]
        if as_covariate:
            return {"blocks": xgcca.Blocks(blocks, covariates=np.eye(len(sizes))[sites])}
        return {"blocks": xgcca.Blocks(blocks, within=sites)}

    return design


def in_subjects(n, shapes, strengths=()):
    """Three visits of each subject, whose own level is centred away."""

    def design(rng):
        subjects = np.arange(n).repeat(3)
        levels, visits = planted(rng, n, shapes, [3]), planted(rng, 3 * n, shapes, strengths)
        blocks = [level[subjects] + own for level, own in zip(levels, visits, strict=True)]
        return {"blocks": xgcca.Blocks(blocks, within=subjects)}

    return design


def families(per_site, shapes, strengths=(), n_covariates=0):
    """Families of one to three, who resemble each other, in three sites with their own means."""

    def design(rng):
        n_families = sum(per_site)
        family = np.arange(n_families).repeat(1 + np.arange(n_families) % 3)
        site = np.arange(len(per_site)).repeat(per_site)[family]
        covariates = rng.normal(size=(len(family), n_covariates))
        blocks = [
            block[family]
            + 0.5 * rng.normal(size=block[family].shape)
            + rng.normal(size=(len(per_site), block.shape[1]))[site]
            + covariates @ rng.normal(size=(n_covariates, block.shape[1]))
            for block in planted(rng, n_families, shapes, strengths)
        ]
        if n_covariates:
            blocks = xgcca.Blocks(blocks, covariates=covariates, within=site)
        return {"blocks": blocks, "groups": np.column_stack([site, family])}

    return design


def series(rng):
    """Two unrelated blocks, each strongly autocorrelated."""
    blocks = [lfilter([1], [1, -0.8], b, axis=0)[50:] for b in planted(rng, 350, [4, 4])]
    return {"blocks": blocks, "exchange": "shift"}
