"""Programs against PyTensor's own functions."""

from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.ifelse import ifelse
from pytensor.raise_op import Assert
from scipy import sparse

from pymc_ppp.models.pymc.graph.program import Program

RNG = np.random.default_rng(0)
MATRIX, INDEX = RNG.normal(size=(5, 3)), np.array([2, 0, 0, 1])
SPARSE = pytensor.sparse.as_sparse_variable(sparse.csr_matrix(MATRIX * (MATRIX > 0)))
# The sampler's rewrites, but for those that need a compiler.
SAMPLER = Mode("py", "fast_run").excluding("fusion", "inplace", "BlasOpt", "cxx_only")


@pytest.fixture(autouse=True)
def _no_compiler():
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        yield


def recursion(v):
    step = lambda x, last: x + last / 2  # noqa: E731
    return pytensor.scan(step, sequences=[v], outputs_info=[v[0]], return_updates=False)


def covariance(v):
    return pt.outer(v, v) + pt.diag(1 + v**2)


def factor(v, lower=True):
    return pt.linalg.cholesky(covariance(v), lower=lower)


IN_NUMPY = {
    "elementwise": lambda v: (
        pt.add(v, v, 2) * pt.mul(v, v, 3) - pt.clip(v, 0, 1) + pt.reciprocal(v)
    ),
    "special": lambda v: pt.softplus(v) + pt.log1mexp(-abs(v)) + pt.erfc(v) + pt.gammaln(v**2),
    "comparisons": lambda v: pt.switch((v > 0) & (v < 1), pt.maximum(v, 0.5), v // 0.3),
    "a sum of Booleans": lambda v: v + ((v > -1) + (v > 0)),
    "a softplus written out": lambda v: pt.log(1 + pt.exp(2000 * v)) / 2000,
    "a ratio of exponentials": lambda v: pt.exp(900 + v) / pt.exp(900 - v),
    "softmax": lambda v: pm.math.softmax(pt.outer(v, v), axis=-1),
    "log softmax": lambda v: pt.log(pm.math.softmax(2000 * v, axis=0)),
    "logsumexp": lambda v: pm.math.logsumexp(MATRIX * v, axis=1),
    "matrix product": lambda v: MATRIX @ v + pt.dot(v, MATRIX.T) + pt.dot(v, v),
    "einsum": lambda v: pt.einsum("ij,j->i", MATRIX, v),
    "indexing": lambda v: v[INDEX] + pt.outer(v, v)[INDEX, INDEX[::-1]],
    "indices apart": lambda v: (pt.outer(v, v)[..., None] * v**2)[INDEX, :2, INDEX[::-1]],
    "assignment": lambda v: pt.set_subtensor(pt.zeros(5)[1:4], v),
    "repeated increments": lambda v: pt.inc_subtensor(v[INDEX], v[INDEX] ** 2),
    "joining": lambda v: pt.concatenate([v, [0.0], pt.stack([v.sum(), v.mean()])]).cumsum(),
    "shapes": lambda v: pt.tile(v, 2).reshape((3, 2)).T.ravel() + pt.repeat(v, 2) + v.shape[0],
    "cholesky": lambda v: factor(v) @ v + factor(v, lower=False) @ v,
    "packed factor": lambda v: pm.expand_packed_triangular(2, v),
    "solve": lambda v: pt.linalg.solve(covariance(v) + v, MATRIX.T),
    "inverse": lambda v: pt.linalg.inv(covariance(v) + v),
    "triangular solve": lambda v: (
        pt.linalg.solve_triangular(covariance(v) + v, MATRIX * v, lower=True, b_ndim=1)
        + pt.linalg.solve_triangular(covariance(v) + v, MATRIX.T, unit_diagonal=True).T
    ),
    "cholesky solve": lambda v: pt.linalg.cho_solve((factor(v, lower=False), False), v),
    "a joint density": lambda v: pm.logp(pm.MvNormal.dist(v, covariance(v)), MATRIX),
    "constant": lambda v: pt.exp(pt.as_tensor(MATRIX)) * pt.ones_like(v),
}
COMPILED = {
    "trigamma": lambda v: pt.erf(v) + pt.tri_gamma(v**2),
    "drawn index": lambda v: pt.as_tensor(MATRIX)[pt.argmax(v)] + v[(v > 0).astype(int)],
    "drawn length": lambda v: v[: pt.argmax(v)].sum() + v[v > 0].shape[0] * v,
    "ifelse": lambda v: ifelse(v[0] > 0, v, 2 * v) + 1,
    "median": lambda v: pt.median(MATRIX * v, axis=0) + v,
    "dense times sparse": lambda v: pytensor.sparse.dot(v[None], SPARSE.T),
    "sparse, transposed": lambda v: pytensor.sparse.structured_dot(SPARSE.T, (MATRIX @ v)[:, None]),
    "scan": recursion,
    "single-precision scan": lambda v: recursion(v.astype("float32")),
}


@pytest.mark.parametrize("case", IN_NUMPY | COMPILED)
def test_a_batch_equals_pytensor_draw_by_draw(case):
    v, draws = pt.vector(shape=(3,)), np.random.default_rng(1).normal(size=(4, 3))
    graph = (IN_NUMPY | COMPILED)[case](v)
    one = pytensor.function([v], graph, mode=SAMPLER)
    program = Program([v], [graph])
    [batch] = program([draws])
    assert program.compiles == (case in COMPILED)
    assert np.isfinite(batch).all()
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(program))([draws])[0], batch)
    wanted = np.array([one(draw) for draw in draws])
    assert batch.shape[1:] == wanted.shape[1:]
    np.testing.assert_allclose(np.broadcast_to(batch, wanted.shape), wanted, rtol=1e-10)


UNARY = [
    *(pt.tanh, pt.sigmoid, pt.softplus, pt.erf, pt.neg, pt.abs, pt.transpose),
    lambda x: pt.log(1 + pt.exp(300 * x)) / 300,
    lambda x: x + ((x > -0.31) + (x > 0.23)),
    lambda x: x.cumsum(axis=0),
    lambda x: x.cumprod(axis=-1),
    lambda x: x - x.mean(axis=0),
    lambda x: x * x.max(axis=1, keepdims=True),
    lambda x: x[::-1, [2, 0, 0]],
    lambda x: x[[[0], [2], [2]], [1, 0, 2]],
    lambda x: x + x.diagonal(),
    lambda x: x.ravel()[::-1].reshape((3, 3)),
    lambda x: pm.math.softmax(x, axis=0),
    lambda x: pt.linalg.cholesky(x @ x.T + np.eye(3)),
    lambda x: pt.sort(x, axis=1),
    lambda x: x + x[: 1 + (x[0, 0] > 0.17)].sum(axis=0),
]
BINARY = [
    *(pt.add, pt.sub, pt.mul, pt.maximum, pt.matmul),
    lambda x, y: x / (1 + y**2),
    lambda x, y: pt.switch(x > y + 0.013, x, -y),
    lambda x, y: pt.concatenate([x[:, :1], y[:, 1:]], axis=1),
    lambda x, y: pt.stack([x[0], y[:, 1], x[2]]),
    lambda x, y: pt.set_subtensor(x[1], y[0]),
    lambda x, y: pt.inc_subtensor(x[:, [0, 0, 2]], y),
    lambda x, y: pt.linalg.solve(x @ x.T + np.eye(3), y),
    lambda x, y: ifelse(x.sum() > 0.11, x + y, x - y),
]


@pytest.mark.parametrize("seed", range(40))
def test_random_graphs_equal_pytensors(seed):
    rng = np.random.default_rng(seed)
    inputs = [pt.scalar(), pt.vector(shape=(3,)), pt.matrix(shape=(3, 3))]
    data = pytensor.shared(rng.normal(size=(3, 3)), shape=(3, 3))
    pool = [inputs[0] * data, inputs[1] + pt.as_tensor(rng.normal(size=(3, 1))), inputs[2], data]
    for _ in range(7):
        other, choice = pool[rng.integers(len(pool))], rng.integers(len(UNARY + BINARY))
        operands = [pool[-1]] if choice < len(UNARY) else [pool[-1], other][:: rng.choice([1, -1])]
        pool.append(pt.specify_shape((UNARY + BINARY)[choice](*operands), (3, 3)))
    outputs = [pool[-1] + pool[0], pool[rng.integers(len(pool))] * pool[1]]
    draws = [rng.normal(size=(4, *x.type.shape)) for x in inputs]
    one = pytensor.function(inputs, outputs, mode=SAMPLER, on_unused_input="ignore")
    wanted = np.swapaxes([one(*draw) for draw in zip(*draws, strict=True)], 0, 1)
    found = [np.broadcast_to(batch, (4, 3, 3)) for batch in Program(inputs, outputs)(draws)]
    np.testing.assert_allclose(found, wanted, rtol=1e-8, atol=1e-10)


def test_a_failed_check_spoils_its_own_draw():
    x = pt.scalar()
    [batch] = Program([x], [Assert()(2 * x, x > 0)])([np.array([1.0, -1.0])])
    np.testing.assert_array_equal(batch, [2, np.nan])


@pytest.mark.parametrize("operation", [pt.linalg.cholesky, pt.linalg.inv])
def test_a_singular_matrix_spoils_its_own_draw(operation):
    x = pt.matrix(shape=(2, 2))
    [batch] = Program([x], [operation(x)])([np.array([np.eye(2), np.zeros((2, 2))])])
    np.testing.assert_array_equal(batch, [np.eye(2), np.full((2, 2), np.nan)])


def test_threads_share_a_compiled_program():
    v, batches = pt.vector(shape=(3,)), RNG.normal(size=(20, 50, 3))
    program = Program([v], [pt.sort(v) + 1])
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda batch: program([batch])[0], batches))
    np.testing.assert_array_equal(found, np.sort(batches) + 1)
