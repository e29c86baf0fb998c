import numpy as np
import pytest
from scipy.special import expit

from xgcca_backends import (
    backend_of,
    cholesky,
    eigh,
    gram,
    inner_products,
    inverse,
    leading_eigh,
    matmul,
    scatter_add,
    seeded_normal,
    solve_positive,
    synchronize,
    tanh_in_place,
    times_tanh_slope,
    to_host,
)

# On CuPy the last is factorised one matrix at a time.
STACKS = [((), 4), ((5,), 4), ((2, 3), 40)]


def positive(batch, order):
    roots = np.random.default_rng(order).standard_normal((*batch, 2 * order, order))
    return roots.mT @ roots


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_tanh_gives_the_sigmoid_and_its_slope(backend, dtype):
    points = np.array([-1e30, -800, -5, -0.1, 0, 2, 40, 1e30])
    x = backend.asarray(points, dtype)
    value = 0.5 + 0.5 * tanh_in_place(0.5 * x)
    slope = times_tanh_slope(backend.full((8,), 0.25, x.dtype), tanh_in_place(0.5 * x))
    synchronize(value)
    assert value.dtype == slope.dtype == x.dtype
    tolerance = 2 * np.finfo(dtype).eps
    np.testing.assert_allclose(to_host(value), expit(points), atol=tolerance)
    np.testing.assert_allclose(to_host(slope), expit(points) * expit(-points), atol=tolerance)


@pytest.mark.parametrize("length", [10, 4096, 7000])
def test_inner_products(backend, length):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((2, 3, 4, length)), rng.standard_normal((3, 5, length))
    result = to_host(inner_products(backend.asarray(a), backend.asarray(b)))
    np.testing.assert_allclose(result, np.einsum("bmpn,mqn->bmpq", a, b), atol=1e-10)


@pytest.mark.parametrize(
    ("left", "right"), [((), ()), ((1, 1), (1,)), ((2, 3), (3,)), ((1,), (4,)), ((4,), ())]
)
def test_matmul_with_a_transposed_view(backend, left, right):
    rng = np.random.default_rng(0)
    a, b = rng.standard_normal((*left, 2, 5)), rng.standard_normal((*right, 9, 5))
    result = to_host(matmul(backend.asarray(a), backend.asarray(b).mT))
    np.testing.assert_allclose(result, np.einsum("...pn,...qn->...pq", a, b), strict=True)


@pytest.mark.parametrize("order", [4, 40])
def test_a_singular_member_does_not_fail_the_inverse(backend, order):
    good = np.triu(positive((), order))
    result = to_host(inverse(backend.asarray(np.stack([0 * good, good]))))
    np.testing.assert_allclose(result[1] @ good, np.eye(order), atol=1e-12)


def test_gram_is_float64(backend):
    x = np.random.default_rng(0).standard_normal((2, 30, 4))
    result = to_host(gram(backend.asarray(x, "float32")))
    assert result.dtype == np.float64
    np.testing.assert_allclose(result, np.einsum("bni,bnj->bij", x, x), atol=1e-4)


@pytest.mark.parametrize(("batch", "order"), STACKS)
def test_eigh_rebuilds_in_falling_order(backend, batch, order):
    matrices = positive(batch, order)
    values, vectors = map(to_host, eigh(backend.asarray(matrices)))
    assert np.all(np.diff(values) < 0)
    np.testing.assert_allclose(vectors * values[..., None, :] @ vectors.mT, matrices, atol=1e-9)


def test_eigh_survives_a_non_finite_member(backend):
    values = to_host(eigh(backend.asarray(np.stack([np.full((2, 2), np.nan), np.eye(2)])))[0])
    np.testing.assert_allclose(values, [[0, 0], [1, 1]])


@pytest.mark.parametrize(("batch", "order"), STACKS)
def test_solve_broadcasts_its_right_side(backend, batch, order):
    matrices, right = positive(batch, order), positive((), order)[:, :3]
    solutions, succeeded = solve_positive(backend.asarray(matrices), backend.asarray(right))
    assert to_host(succeeded).all()
    np.testing.assert_allclose(to_host(solutions), np.linalg.inv(matrices) @ right, atol=1e-10)


@pytest.mark.parametrize(
    "bad", [[[1, 2], [2, 1]], [[1, 1], [1, 1]], [[0, 0], [0, 0]], [[np.nan, 0], [0, 1]]]
)
def test_a_bad_member_fails_alone(backend, bad):
    good = np.array([[4.0, 2], [2, 5]])
    matrices = backend.asarray(np.stack([good, bad, good]))
    factors, succeeded = map(to_host, cholesky(matrices))
    assert succeeded.tolist() == [True, False, True]
    np.testing.assert_allclose(factors, [[[2, 0], [1, 2]], np.eye(2), [[2, 0], [1, 2]]])
    solutions, succeeded = map(to_host, solve_positive(matrices, backend.asarray(good)))
    assert succeeded.tolist() == [True, False, True]
    np.testing.assert_allclose(solutions, [np.eye(2), np.zeros((2, 2)), np.eye(2)], atol=1e-14)


def test_matrices_singular_to_rounding_never_raise(backend):
    columns = np.random.default_rng(0).integers(1, 9, (300, 3, 2)) / 10
    matrices = backend.asarray(columns @ columns.mT)
    solutions, succeeded = map(to_host, solve_positive(matrices, backend.full((3, 1), 1.0)))
    assert np.isfinite(solutions).all()
    assert not succeeded.all()
    assert not solutions[~succeeded].any()


def test_scatter_add(backend):
    index, values = backend.asarray([2, 0, 2, 2]), backend.asarray([1, 2, 4, 8], "float32")
    for result, expected in [(values, [2, 0, 13, 0]), (None, [1, 0, 3, 0])]:
        sums = to_host(scatter_add(index, result, 4))
        assert sums.dtype == np.float64
        assert sums.tolist() == expected


def test_draws_are_those_of_numpy(backend):
    draws = seeded_normal([3, 1], (2, 3), backend.zeros((1,)))
    assert backend_of(draws) == backend
    assert np.array_equal(to_host(draws), np.random.default_rng([3, 1]).standard_normal((2, 3)))


@pytest.mark.parametrize(
    "spectrum",
    [
        [0.9, 0.7, *np.linspace(0.1, 0, 398)],
        [1.0, 1.0, 1.0, *np.linspace(0.2, 0, 397)],
        np.linspace(1, 0.99, 400),
        [0.5, *[0.0] * 399],
        [0.0] * 400,
    ],
    ids=["separate", "tied", "crowded", "rank one", "zero"],
)
@pytest.mark.parametrize("is_diagonal", [False, True])
def test_leading_eigenpairs_of_a_large_matrix(backend, spectrum, is_diagonal):
    turn = np.linalg.qr(np.random.default_rng(0).standard_normal((400, 400)))[0]
    matrix = np.diag(spectrum) if is_diagonal else turn * spectrum @ turn.T
    values, vectors = (to_host(a)[0] for a in leading_eigh(backend.asarray(matrix[None]), 2))
    np.testing.assert_allclose(values, spectrum[:2], atol=1e-13)
    np.testing.assert_allclose(matrix @ vectors, vectors * values, atol=1e-12)
    np.testing.assert_allclose(vectors.T @ vectors, np.eye(2), atol=1e-12)
