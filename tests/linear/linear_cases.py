"""Random problems, and the textbook form of what a fit must satisfy."""

from functools import reduce

import numpy as np

SLOPES = {
    "horst": np.ones_like,
    "centroid": np.sign,
    "factorial": lambda x: x,
    "quartic": lambda x: x**3,
}


def planted(rng, n, shapes, strength=1.0):
    """Blocks with three shared factors, in uneven units and with offsets."""
    factors = rng.standard_normal((n, 3)) * [2.0, 1.2, 0.7]
    blocks = []
    for shape in shapes:
        shape = np.atleast_1d(shape)
        patterns = [
            reduce(np.kron, [rng.standard_normal(size) for size in shape]) for _ in range(3)
        ]
        block = strength * factors @ patterns + rng.standard_normal((n, shape.prod()))
        block = block * rng.uniform(0.5, 2) + rng.normal(0, 3, shape.prod())
        blocks.append(block.reshape(n, *shape))
    return blocks


def random_connection(rng, count):
    upper = np.triu(rng.uniform(0.2, 1, (count, count)) * (rng.random((count, count)) < 0.7))
    upper[np.arange(count - 1), np.arange(1, count)] += 0.3
    return upper + upper.T


def unfolded(array):
    return np.asarray(array).reshape(-1, array.shape[-1])


def preprocessed(model, blocks):
    return [
        ((block - mean) / scale).reshape(len(block), -1)
        for block, mean, scale in zip(blocks, model.mean_, model.scale_, strict=True)
    ]


def deflated(model, blocks):
    """For each component, the blocks that it was fitted on, and their gradients X'z / n."""
    current = preprocessed(model, blocks)
    for h in range(len(model.criterion_)):
        weights = [unfolded(own)[:, h] for own in model.weights_]
        scores = np.array([x @ a for x, a in zip(current, weights, strict=True)])
        n = scores.shape[1]
        targets = (model.connection_ * SLOPES[model.scheme](scores @ scores.T / n)) @ scores
        yield h, current, weights, [x.T @ z / n for x, z in zip(current, targets, strict=True)]
        if model.deflation != "factors":
            current = [
                x - np.outer(y, x.T @ y / (y @ y) if model.deflation == "scores" else a / (a @ a))
                for x, y, a in zip(current, scores, weights, strict=True)
            ]


def assert_parallel(ours, theirs, tolerance=1e-6):
    """Equal up to sign and length."""
    ours, theirs = (np.ravel(v) / np.linalg.norm(v) for v in (ours, theirs))
    assert np.linalg.norm(ours * np.sign(ours @ theirs) - theirs) < tolerance


def assert_same_up_to_sign(ours, theirs, tolerance=1e-6):
    for one, other in zip(ours, theirs, strict=True):
        one, other = unfolded(one), unfolded(other)
        signs = np.sign(np.sum(one * other, axis=0))
        np.testing.assert_allclose(one * signs, other, rtol=0, atol=tolerance * np.abs(other).max())


def assert_never_falls(model):
    for history in model.history_:
        assert np.all(np.diff(history) >= -1e-11 * np.abs(history).max())
