"""Blocks that share latent variables: linearly, as tensors, through waves, or as answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from xgcca.datasets.common import Floats, Seed, check_counts, checked_noise, with_noise


@dataclass(frozen=True)
class Simulation:
    """Simulated blocks, and the truth that they share.

    Attributes
    ----------
    blocks : dict of arrays, each (n_samples, ...)
        The data, by block name.
    latent : array (n_samples, n_components)
        The variables that all blocks share.
    patterns : dict of tuples of arrays
        For each block, one (length of the mode, n_components) matrix per mode: how the latent
        variables enter. A matrix block has one mode. Each generator gives the meaning.

    Examples
    --------
    >>> from xgcca.datasets import make_linear
    >>> data = make_linear(50, (8, 5))
    >>> data.latent.shape, data.patterns["block_1"][0].shape
    ((50, 2), (8, 2))
    """

    blocks: dict[str, Floats]
    latent: Floats
    patterns: dict[str, tuple[Floats, ...]]


def make_linear(
    n_samples: int = 200,
    n_features: Sequence[int] = (20, 30, 10),
    *,
    n_components: int = 2,
    n_informative: int | None = None,
    noise: float = 1.0,
    random_state: Seed = 0,
) -> Simulation:
    """Matrix blocks that share latent variables linearly.

    Each block is ``latent @ loadings.T`` plus Gaussian noise. The columns of the loadings are
    orthogonal, and each is 0.7 times as long as the one before.

    Parameters
    ----------
    n_samples : int
        Rows.
    n_features : sequence of int
        Columns of each block.
    n_components : int
        Latent variables, independent and standard normal.
    n_informative : int, optional
        Only this many leading columns of each block carry signal. By default all do.
    noise : float
        Standard deviation of the noise. An informative column's loading on the first latent
        variable is 1 in root mean square.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        ``patterns[name][0]`` holds the loadings, (n_features, n_components).

    Examples
    --------
    >>> from xgcca.datasets import make_linear
    >>> data = make_linear(100, (500, 40), n_informative=10)
    >>> data.blocks["block_1"].shape, int(data.patterns["block_1"][0].any(axis=1).sum())
    ((100, 500), 10)
    """
    check_counts(1, n_samples=[n_samples], n_components=[n_components])
    check_counts(n_components, n_features=n_features)
    if n_informative is not None:
        check_counts(n_components, n_informative=[n_informative])
    rng = np.random.default_rng(random_state)
    latent = rng.standard_normal((n_samples, n_components))
    blocks, patterns = [], []
    for width in n_features:
        used = min(n_informative or width, width)
        loadings = np.zeros((width, n_components))
        loadings[:used] = _orthonormal(rng, used, n_components) * _strengths(n_components, used)
        blocks.append(with_noise(rng, latent @ loadings.T, noise))
        patterns.append((loadings,))
    return _simulation("block", blocks, latent, patterns)


def make_multiway(
    n_samples: int = 100,
    shapes: Sequence[Sequence[int]] = ((12, 6), (10, 5, 4)),
    *,
    n_components: int = 2,
    noise: float = 3.0,
    random_state: Seed = 0,
) -> Simulation:
    """Tensor blocks that share latent variables through rank-one patterns.

    Latent variable h enters a block through the outer product of column h of each mode's
    factors, 0.7 times as strongly as the one before.

    Parameters
    ----------
    n_samples : int
        Rows.
    shapes : sequence of tuples of int
        Each block's shape without its rows. A shape of one mode gives a matrix.
    n_components : int
        Latent variables, independent and standard normal.
    noise : float
        Standard deviation of the noise. A cell's loading on the first latent variable is 1 in
        root mean square.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        ``patterns[name][mode]`` holds orthonormal factors, (length of the mode, n_components).

    Examples
    --------
    >>> from xgcca.datasets import make_multiway
    >>> data = make_multiway(40, [(12, 6), (9,)])
    >>> [block.shape for block in data.blocks.values()]
    [(40, 12, 6), (40, 9)]
    """
    check_counts(1, n_samples=[n_samples], n_components=[n_components])
    check_counts(n_components, shapes=[size for shape in shapes for size in shape])
    rng = np.random.default_rng(random_state)
    latent = rng.standard_normal((n_samples, n_components))
    blocks, patterns = [], []
    for shape in shapes:
        factors = tuple(_orthonormal(rng, size, n_components) for size in shape)
        loadings = reduce(lambda outer, factor: outer[..., None, :] * factor, factors)
        loadings = loadings * _strengths(n_components, int(np.prod(shape)))
        blocks.append(with_noise(rng, np.tensordot(latent, loadings, (1, -1)), noise))
        patterns.append(factors)
    return _simulation("block", blocks, latent, patterns)


def make_nonlinear(
    n_samples: int = 1000,
    n_features: Sequence[int] = (6, 6, 6),
    *,
    n_components: int = 2,
    noise: float = 0.15,
    random_state: Seed = 0,
) -> Simulation:
    """Blocks that see shared latent variables through waves, which no linear method undoes.

    Each block is ``sin(latent @ frequencies.T + phase)`` plus Gaussian noise.

    Parameters
    ----------
    n_samples : int
        Rows.
    n_features : sequence of int
        Columns of each block.
    n_components : int
        Latent variables, independent and uniform, with variance 1.
    noise : float
        Standard deviation of the noise.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        ``patterns[name][0]`` holds the frequencies, (n_features, n_components).

    Examples
    --------
    >>> from xgcca.datasets import make_nonlinear
    >>> make_nonlinear(300, (4, 8)).blocks["block_2"].shape
    (300, 8)
    """
    check_counts(1, n_samples=[n_samples], n_features=n_features, n_components=[n_components])
    rng = np.random.default_rng(random_state)
    latent = rng.uniform(-(3**0.5), 3**0.5, (n_samples, n_components))
    blocks, patterns = [], []
    for width in n_features:
        frequencies = rng.normal(0, 1.7 / n_components**0.5, (width, n_components))
        waves = np.sin(latent @ frequencies.T + rng.uniform(-np.pi, np.pi, width))
        blocks.append(with_noise(rng, waves, noise))
        patterns.append((frequencies,))
    return _simulation("block", blocks, latent, patterns)


def make_survey(
    n_samples: int = 1000,
    n_categories: Sequence[int] = (5, 5, 4, 4, 3, 3),
    *,
    n_components: int = 2,
    noise: float = 0.7,
    random_state: Seed = 0,
) -> Simulation:
    """Answers to multiple-choice items, driven by the respondents' latent traits.

    A respondent picks the category with the largest ``latent @ appeal.T`` plus Gumbel noise.
    Categories are coded 1, 2, … in an order that means nothing.

    Parameters
    ----------
    n_samples : int
        Respondents.
    n_categories : sequence of int
        Categories of each item. Each item is a block of one column.
    n_components : int
        Latent traits, independent and standard normal.
    noise : float
        Scale of the Gumbel noise.
    random_state : int, Generator or None
        The seed.

    Returns
    -------
    Simulation
        ``patterns[name][0]`` holds each category's appeal, (n_categories, n_components).

    Examples
    --------
    >>> from xgcca.datasets import make_survey
    >>> answers = make_survey(500, (3, 5)).blocks["item_1"]
    >>> answers.shape, sorted(set(answers.ravel().tolist()))
    ((500, 1), [1.0, 2.0, 3.0])
    """
    check_counts(1, n_samples=[n_samples], n_components=[n_components])
    check_counts(2, n_categories=n_categories)
    rng = np.random.default_rng(random_state)
    latent = rng.standard_normal((n_samples, n_components))
    blocks, patterns = [], []
    for size in n_categories:
        appeal = rng.standard_normal((size, n_components))
        utility = latent @ appeal.T + rng.gumbel(0, checked_noise(noise), (n_samples, size))
        blocks.append(1.0 + utility.argmax(axis=1)[:, None])
        patterns.append((appeal,))
    return _simulation("item", blocks, latent, patterns)


def _simulation(
    prefix: str, blocks: list[Floats], latent: Floats, patterns: Sequence[tuple[Floats, ...]]
) -> Simulation:
    names = [f"{prefix}_{number + 1}" for number in range(len(blocks))]
    return Simulation(
        dict(zip(names, blocks, strict=True)), latent, dict(zip(names, patterns, strict=True))
    )


def _orthonormal(rng: np.random.Generator, size: int, n_components: int) -> Floats:
    return np.linalg.qr(rng.standard_normal((size, n_components)))[0]


def _strengths(n_components: int, n_cells: int) -> Floats:
    return np.asarray(n_cells**0.5 * 0.7 ** np.arange(n_components))
