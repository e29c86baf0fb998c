"""Part of the stand-in for CuPy."""

import cupyx.scipy.sparse  # noqa: F401
