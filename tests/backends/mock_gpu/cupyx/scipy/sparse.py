"""The part of CuPy's sparse matrices that xgcca uses, computed by SciPy."""

import cupy
import device_counts
import numpy as np
from scipy import sparse


class spmatrix:
    ndim = 2

    def __init__(self, given, shape=None):
        if isinstance(given, cupy.ndarray):
            given = sparse.csr_array(cupy._unwrap(given, []))
        if sparse.issparse(given):
            given = given.asformat(self.format)
            shape, parts = given.shape, (given.data, given.indices, given.indptr)
            given = tuple(map(cupy.asarray, parts))
        if not all(isinstance(part, cupy.ndarray) for part in given):
            raise ValueError("data, indices, and indptr must be 1-D cupy arrays")
        (self.data, self.indices, self.indptr), self.shape = given, shape
        if self.dtype.kind not in "bf":
            raise ValueError("Only bool, float32, float64, complex64 and complex128 are supported")

    dtype = property(lambda self: self.data.dtype)
    nnz = property(lambda self: self.data.size)

    @property
    def T(self):
        other = csc_matrix if self.format == "csr" else csr_matrix
        return other((self.data, self.indices, self.indptr), self.shape[::-1])

    @property
    def has_canonical_format(self):
        device_counts.note_read()
        return self._host().has_canonical_format

    def _host(self):
        kind = getattr(sparse, f"{self.format}_matrix")
        parts = self.data._values, self.indices._values, self.indptr._values
        return kind(parts, shape=self.shape, copy=True)

    def get(self):
        device_counts.note_read()
        return self._host()

    def tocsr(self):
        return self if self.format == "csr" else _computed(sparse.csc_matrix.tocsr, self)

    def toarray(self):
        return _computed(lambda matrix: matrix.toarray(), self)

    def multiply(self, other):
        return _computed(lambda a, b: a.multiply(b), self, other)

    def __matmul__(self, other):
        return _computed(lambda a, b: a @ b, self, other)

    def __sub__(self, other):
        return _computed(lambda a, b: a - b, self, other)

    def __getitem__(self, key):
        return _computed(lambda matrix, key: matrix[key], self, key)


class csr_matrix(spmatrix):
    format = "csr"


class csc_matrix(spmatrix):
    format = "csc"


def hstack(blocks, format=None):
    return _computed(lambda *parts: sparse.hstack(parts), *blocks)


def _computed(function, *arguments):
    """One operation, and a read if the size of its result is not known beforehand."""
    operands = []
    for argument in arguments:
        if sparse.issparse(argument):
            raise TypeError("A SciPy matrix cannot be an operand on the device")
        if isinstance(argument, spmatrix):
            operands += [argument.data, argument.indices, argument.indptr]
    hosted = [
        a._host() if isinstance(a, spmatrix) else cupy._unwrap(a, operands) for a in arguments
    ]
    cupy._launch_on(operands)
    result = function(*hosted)
    if not sparse.issparse(result):
        device_counts.note_operation(result.nbytes)
        return cupy.ndarray(np.asarray(result))
    result = result.tocsr()
    parts = result.data, result.indices, result.indptr
    device_counts.note_operation(sum(part.nbytes for part in parts))
    device_counts.note_read()
    return csr_matrix(tuple(map(cupy.ndarray, parts)), result.shape)
