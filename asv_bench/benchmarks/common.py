"""What the asv classes share."""

from xgcca_backends import choose_backend, synchronize
from xgcca_backends.choice import why_unusable

BACKENDS = ["numpy", "cupy"]


def on_backend(blocks, name):
    """The blocks on the named backend. In `setup`, an unusable backend skips the benchmark."""
    if (reason := why_unusable(name)) is not None:
        raise NotImplementedError(reason)
    backend = choose_backend(name, [])
    return [backend.asarray(block) for block in blocks]


def fit_and_wait(model, blocks, **arguments):
    """Fit, and wait for the device, so that a timing holds all of the work."""
    model.fit(blocks, **arguments)
    synchronize(blocks[0])
    return model
