import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.raise_op import Assert

from pymc_ppp.models.pymc.graph.program import Program

RNG = np.random.default_rng(0)
MATRIX, INDEX = RNG.normal(size=(5, 3)), np.array([2, 0, 0, 1])


def recursion(v):
    step = lambda x, last: x + last / 2  # noqa: E731
    return pytensor.scan(step, sequences=[v], outputs_info=[v[0]], return_updates=False)


GRAPHS = {
    "elementwise": lambda v: (
        pt.add(v, v, 2) * pt.mul(v, v, 3) - pt.clip(v, 0, 1) + pt.reciprocal(v)
    ),
    "special": lambda v: pt.softplus(v) + pt.log1mexp(-abs(v)) + pt.erfc(v) + pt.gammaln(v**2),
    "comparisons": lambda v: pt.switch((v > 0) & (v < 1), pt.maximum(v, 0.5), v // 0.3),
    "error functions": lambda v: pt.erf(v) + pt.erfcx(v) + pt.tri_gamma(v**2),
    "softmax": lambda v: pm.math.softmax(pt.outer(v, v), axis=-1),
    "logsumexp": lambda v: pm.math.logsumexp(MATRIX * v, axis=1),
    "matrix product": lambda v: MATRIX @ v + pt.dot(v, MATRIX.T) + pt.dot(v, v),
    "einsum": lambda v: pt.einsum("ij,j->i", MATRIX, v),
    "indexing": lambda v: v[INDEX] + pt.outer(v, v)[INDEX, INDEX[::-1]],
    "drawn index": lambda v: pt.as_tensor(MATRIX)[pt.argmax(v)] + v[(v > 0).astype(int)],
    "assignment": lambda v: pt.set_subtensor(pt.zeros(5)[1:4], v),
    "joining": lambda v: pt.concatenate([v, [0.0], pt.stack([v.sum(), v.mean()])]).cumsum(),
    "shapes": lambda v: pt.tile(v, 2).reshape((3, 2)).T.ravel() + pt.repeat(v, 2) + v.shape[0],
    "cholesky": lambda v: pt.linalg.cholesky(pt.outer(v, v) + pt.diag(1 + v**2)) @ v,
    "scan": recursion,
    "constant": lambda v: pt.exp(pt.as_tensor(MATRIX)) * pt.ones_like(v),
}


@pytest.mark.parametrize("case", GRAPHS)
def test_a_batch_equals_pytensor_draw_by_draw(case):
    v, draws = pt.vector(shape=(3,)), RNG.normal(size=(4, 3))
    graph = GRAPHS[case](v)
    one = pytensor.function([v], graph, mode="FAST_COMPILE")
    program = Program([v], [graph])
    [batch] = program([draws])
    np.testing.assert_array_equal(cloudpickle.loads(cloudpickle.dumps(program))([draws])[0], batch)
    np.testing.assert_allclose(batch, [one(draw) for draw in draws], rtol=1e-10)


def test_a_failed_check_spoils_its_own_draw():
    x = pt.scalar()
    [batch] = Program([x], [Assert()(2 * x, x > 0)])([np.array([1.0, -1.0])])
    np.testing.assert_array_equal(batch, [2, np.nan])
