"""Which of PyMC's operations have a factored law."""

from pytensor.graph.basic import Variable

from pymc_ppp.distributions.joint.angles import VonMises
from pymc_ppp.models.pymc.parsing.joint import series, state_space, vectors
from pymc_ppp.models.pymc.parsing.specification import LawParameters, LawSpec, NotInTable

LIBRARIES = ("pymc", "pymc_extras", "pytensor")  # a user's own operation may take any name
VECTORS = {
    "MvNormalRV": vectors.normal,
    "MvStudentTRV": vectors.student_t,
    "MatrixNormalRV": vectors.matrix_normal,
    "KroneckerNormalRV": vectors.kronecker_normal,
    "CARRV": vectors.car,
    "MultinomialRV": vectors.multinomial,
    "DirichletMultinomialRV": vectors.dirichlet_multinomial,
    "DirichletRV": vectors.dirichlet,
}
SERIES = {
    "AutoRegressiveRV": series.autoregression,
    "RandomWalkRV": series.random_walk,
    "GARCH11RV": series.garch,
    "EulerMaruyamaRV": series.diffusion,
}
STATE_SPACE = {
    "KalmanFilterRV": state_space.filtered,
    "StationaryVARRV": state_space.stationary_autoregression,
}


def read_factored(rv: Variable, wanted: LawParameters, ndim: int, read: series.Reader) -> LawSpec:
    """``read`` gives the laws that a series is made of."""
    node, name = rv.owner, type(rv.owner.op).__name__
    if type(node.op).__module__.partition(".")[0] not in LIBRARIES:
        raise NotInTable
    if name == "VonMisesRV":
        shape, places = wanted.shape, [wanted.parameter(x, ndim) for x in node.inputs[-2:]]
        return LawSpec(
            lambda at: VonMises(shape, *map(at, places)),
            kind="circular",
            family="VonMises",
            has_tails=False,
            factored=True,
        )
    if name in VECTORS:
        return VECTORS[name](node.inputs, wanted)
    if name in SERIES:
        return SERIES[name](node, wanted, read)
    if name in STATE_SPACE:
        return STATE_SPACE[name](node, wanted)
    raise NotInTable
