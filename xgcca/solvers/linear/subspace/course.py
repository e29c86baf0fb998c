"""How one block's residuals fall from round to round, and so how far each member has to go."""

from dataclasses import dataclass, field
from math import inf, log

from xgcca_backends import Array

# The distance left is taken to be at most so many times the residual.
_MOST_STEPS = 30


@dataclass
class Course:
    """Residuals are multiples of the tolerance, beyond what rounding explains."""

    n_first: int
    """Directions in the first basis."""
    solutions: list[Array] = field(default_factory=list)
    """The coordinates of the last few."""
    histories: list[list[float]] = field(default_factory=list)
    """For each member, its largest residual in each round that left it unsettled."""
    is_settled: list[bool] = field(default_factory=list)
    excess: float = inf
    """The largest of the latest residuals."""

    def judged(self, residuals: list[float]) -> list[float]:
        """Take in a round. Returns, for each member, above what a residual is worth adding.

        The distance left is the sum of the steps to come, which fall at the recent pace. No
        member's fate depends on the others'.
        """
        self.histories = self.histories or [[] for _ in residuals]
        self.excess, self.is_settled, worthwhile = max(*residuals, 0.0), [], []
        for history, residual in zip(self.histories, residuals, strict=True):
            allowed = max(1 - _pace([*history[-5:], residual]), 1 / _MOST_STEPS)
            self.is_settled.append(residual <= allowed)
            worthwhile.append(inf if residual <= allowed else allowed / 3)
            history += [residual] * (residual > allowed)
        return worthwhile

    @property
    def rounds_left(self) -> float:
        """At best, for the pace tends to quicken."""
        most = 0.0
        for history, is_settled in zip(self.histories, self.is_settled, strict=True):
            if not is_settled and (pace := min(_pace(history[-3:]), _pace(history[-6:]))):
                most = max(most, log(history[-1]) / -log(pace) if pace < 1 else inf)
        return most


def _pace(residuals: list[float]) -> float:
    """By how much each round has multiplied them."""
    if len(residuals) < 2 or residuals[-1] <= 0:
        return 0.0
    return float((residuals[-1] / residuals[0]) ** (1 / (len(residuals) - 1)))
