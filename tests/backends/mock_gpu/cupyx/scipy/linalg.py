from cupy import _without_broadcasting
from scipy import linalg

solve_triangular = _without_broadcasting(linalg.solve_triangular)
