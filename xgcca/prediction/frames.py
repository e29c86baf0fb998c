"""The pandas frame of a classifier's probabilities. Only pandas input imports this module."""

from typing import Any

import pandas as pd


class ByClass(pd.DataFrame):  # type: ignore[misc]
    """A frame with a column for each class, which can also be used as the array that it holds.

    scikit-learn's scorers take `probabilities[:, 1]`, and its users `probabilities.argmax(axis=1)`.
    Any frame that is derived from this one is a plain one.
    """

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, tuple) and not isinstance(self.columns[0], tuple):
            return self.to_numpy()[key]
        return super().__getitem__(key)

    def argmax(self, *arguments: Any, **options: Any) -> Any:
        return self.to_numpy().argmax(*arguments, **options)
