"""Each family against SciPy, its own samples, and its batched form."""

import pickle

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, stats

import mprules_jax as mp
from tests.helpers import close, near, random_covariance, random_flow, same

MEAN, COVARIANCE = np.arange(6.0), random_covariance(np.random.default_rng(0), 6)
PRECISION = np.linalg.inv(COVARIANCE)
JOINT = np.array([[8 / 7, 2 / 7], [2 / 7, 4 / 7]])  # of y ~ N(x, 2), with N(0, 2) on y and N(0, 2/3) on x


def residual():
    m = {"out": mp.NormalMeanVariance(0, 2), "mean": mp.NormalMeanVariance(0, 2 / 3)}
    return mp.marginal(mp.NormalMeanVariance, "out,mean", m=m, q={"variance": mp.PointMass(2)})


WIDE = stats.multivariate_normal(MEAN, COVARIANCE)
CASES = {
    "mean variance": (lambda: mp.NormalMeanVariance(1, 4), stats.norm(1, 2)),
    "mean precision": (lambda: mp.NormalMeanPrecision(1, 0.25), stats.norm(1, 2)),
    "weighted mean": (lambda: mp.NormalWeightedMeanPrecision(0.25, 0.25), stats.norm(1, 2)),
    "mv covariance": (lambda: mp.MvNormalMeanCovariance(MEAN, COVARIANCE), WIDE),
    "mv precision": (lambda: mp.MvNormalMeanPrecision(MEAN, PRECISION), WIDE),
    "mv weighted mean": (lambda: mp.MvNormalWeightedMeanPrecision(PRECISION @ MEAN, PRECISION), WIDE),
    "mv root": (lambda: mp.MvNormalMeanPrecisionRoot(MEAN, np.linalg.cholesky(PRECISION)), WIDE),
    "mv residual": (residual, stats.multivariate_normal([0, 0], JOINT)),
    "gamma rate": (lambda: mp.GammaShapeRate(3, 2), stats.gamma(3, scale=0.5)),
    "gamma scale": (lambda: mp.GammaShapeScale(40, 0.5), stats.gamma(40, scale=0.5)),
    "dirichlet": (lambda: mp.DirichletCollection([0.7, 2, 30]), stats.dirichlet([0.7, 2, 30])),
    "exponential": (lambda: mp.ExponentialLinearQuadratic(3, 2, 1, 0), None),
    "categorical": (lambda: mp.Categorical([0.2, 0, 0.8]), None),
    "contingency": (lambda: mp.Contingency([[0.1, 0.2], [0.3, 0.4]]), None),
}
WITH_PEER = [name for name, case in CASES.items() if case[1]]


@pytest.mark.parametrize("name", WITH_PEER)
def test_density_entropy_and_samples(name, x64):
    dist, peer = CASES[name][0](), CASES[name][1]
    draws = np.asarray(dist.sample(seed=jax.random.key(0), sample_shape=20000))
    close(dist.log_prob(draws[:5]), [peer.logpdf(draw) for draw in draws[:5]], 1e-9)
    close(dist.entropy(), peer.entropy(), 1e-9)
    close(draws.mean(0), dist.mean, 0, 0.03 * np.sqrt(np.max(dist.variance)))
    close(draws.var(0), dist.variance, 0.08)
    if isinstance(dist, mp.MultivariateNormal):
        near(dist.covariance, peer.cov, 1e-10)
        near(dist.precision, np.linalg.inv(peer.cov), 1e-10)
        near(dist.weighted_mean, np.linalg.solve(peer.cov, peer.mean), 1e-10)


@pytest.mark.parametrize("name", [name for name in CASES if name != "exponential"])
def test_a_batch_is_its_members(name):
    dist = CASES[name][0]()
    batch = jax.tree.map(lambda leaf: jnp.broadcast_to(leaf, (3, 2, *leaf.shape)), dist)
    draws = batch.sample(seed=1, sample_shape=(4,))
    assert batch.batch_shape == (3, 2)
    assert draws.shape[:3] == (4, 3, 2)
    close(batch.log_prob(draws)[:, 2, 1], dist.log_prob(draws[:, 2, 1]), 1e-4, 1e-5)
    close(batch.entropy()[2, 1], dist.entropy())
    for moment in ("mean", "variance", "covariance", "precision", "weighted_mean", "mean_log"):
        if hasattr(type(dist), moment):
            near(getattr(batch, moment)[2, 1], getattr(dist, moment), 1e-5)
    same(jax.tree.map(lambda leaf: leaf[2, 1], mp.product(batch, mp.flat_like(dist))), dist, 1e-4)
    close(mp.kl_divergence(batch, dist), np.zeros((3, 2)), 0, 1e-5)


def test_discrete_values_are_indices():
    one, two = CASES["categorical"][0](), CASES["contingency"][0]()
    close(one.log_prob([0, 1, 2, 3, -1]), [np.log(0.2), -np.inf, np.log(0.8), -np.inf, -np.inf])
    close(one.entropy(), stats.entropy([0.2, 0.8]))
    close(two.log_prob([1, 0]), np.log(0.3))
    close(np.mean(two.sample(seed=0, sample_shape=20000), 0), [0.7, 0.6], 0.03)
    assert jax.tree.structure(one) == jax.tree.structure(mp.Categorical(logits=[0, -500, 1]))
    close(mp.Categorical(logits=[0, -500]).logits, [0, -500])


def test_exponential_linear_quadratic_alone(x64):
    dist = mp.ExponentialLinearQuadratic([1, 3], [2, 0.5], [-1, -1.5], [0, 0.2])
    grid = np.linspace(-20, 80, 200001)
    logs = np.asarray(dist.log_prob(grid[:, None])).T
    density = np.exp(logs) / integrate.trapezoid(np.exp(logs), grid)[:, None]
    close(dist.entropy(), integrate.trapezoid(-density * np.log(density + 1e-300), grid), 1e-5)
    draws = np.asarray(dist.sample(seed=0, sample_shape=40000))
    close(draws.mean(0), integrate.trapezoid(density * grid, grid), 0, 0.03)
    close(draws.var(0), dist.variance, 0.05)


def test_point_masses_and_clusters():
    cluster = mp.FactorizedCluster({"y": mp.PointMass([1, 2]), "x": mp.NormalMeanVariance(0, 1)})
    draw = cluster.sample(seed=0)
    close(draw["y"], [1, 2])
    close(cluster.log_prob(draw), stats.norm.logpdf(draw["x"]))
    close(cluster.entropy(), stats.norm.entropy())
    close(mp.PointMass([1, 2]).covariance, np.zeros((2, 2)))


def test_large_counts_keep_their_digits_in_float32():
    close(mp.GammaShapeRate(1e7, 2).entropy(), stats.gamma(1e7, scale=0.5).entropy())
    close(mp.GammaShapeRate(1e6, 1).log_prob(1001000), stats.gamma(1e6).logpdf(1001000), 1e-4)
    close(mp.DirichletCollection([1e6, 3e6]).entropy(), stats.beta(1e6, 3e6).entropy())


def test_marginalize():
    same(mp.marginalize(CASES["contingency"][0](), "out, in", keep="in"), mp.Categorical([0.4, 0.6]))
    wide = CASES["mv precision"][0]()
    same(mp.marginalize(wide, "y,x", "x", (1, 5)), mp.MvNormalMeanCovariance(MEAN[1:], COVARIANCE[1:, 1:]))
    same(mp.marginalize(residual(), "y,x", "y"), mp.NormalMeanVariance(0, JOINT[0, 0]))
    with pytest.raises(ValueError, match="pass `sizes=`"):
        mp.marginalize(wide, "y,x", "x")


def test_pickle_and_serialisation_change_nothing(tmp_path):
    flow = random_flow(4, coupling=eqx.nn.MLP(2, 2, 4, 1, jnp.tanh, key=jax.random.key(0)), partition_dim=2)
    trees = [
        *(make() for make, _ in CASES.values()),
        random_flow(3),
        mp.FlowApproximation(random_flow(2), mp.Unscented()),
    ]
    assert eqx.tree_equal(pickle.loads(pickle.dumps(trees)), trees)
    eqx.tree_serialise_leaves(tmp_path / "leaves.eqx", [*trees, flow])
    loaded = eqx.tree_deserialise_leaves(tmp_path / "leaves.eqx", jax.tree.map(jnp.zeros_like, [*trees, flow]))
    assert eqx.tree_equal(loaded, [*trees, flow])


def test_reprs_are_short():
    assert repr(mp.Categorical([0.25, 0.75])) == "Categorical(probs=[0.25, 0.75])"
    assert (
        repr(CASES["mv covariance"][0]()) == "MvNormalMeanCovariance(mean=[0, 1, 2, 3, 4, 5], covariance=float32[6, 6])"
    )


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: mp.NormalMeanVariance(0, -1), "`variance` must be finite and at least 0"),
        (lambda: mp.NormalMeanPrecision(np.nan, 1), "`mean` must be finite"),
        (lambda: mp.NormalMeanVariance([0, 1], [1, 1, 1]), "do not match"),
        (lambda: mp.NormalMeanVariance("0", 1), "`mean` must be a real number"),
        (lambda: mp.MvNormalMeanCovariance([0, 0], [[1, 0.5], [0, 1]]), "`covariance` must be symmetric"),
        (lambda: mp.MvNormalMeanPrecision([0, 0], [[1e-9, 2], [2, 1e9]]), "`precision` must be positive semi-definite"),
        (lambda: mp.MvNormalMeanCovariance([0, 0], [1, 1]), "`covariance` must be a matrix"),
        (lambda: mp.MvNormalMeanCovariance([0, 0], np.eye(3)), "`covariance` must be 2 × 2"),
        (lambda: mp.GammaShapeRate(0, 1), "`shape` must be positive"),
        (lambda: mp.Categorical([1.2, -0.2]), "`probs` must be finite and at least 0"),
        (lambda: mp.Categorical([1, 2]), "`probs` must be normalised"),
        (lambda: mp.Categorical(1), "`probs` must be a vector"),
        (lambda: mp.Contingency(np.full((3, 2, 2), 0.25)), "needs `event_ndim=`"),
        (lambda: mp.DirichletCollection(np.eye(2)), "for a known tensor.*use PointMass"),
        (lambda: mp.ExponentialLinearQuadratic(1, -1, 1, 0), "`b` must be finite and at least 0"),
        (lambda: mp.convert(mp.GammaShapeRate(1, 1), mp.NormalMeanVariance), "stays within a family"),
        (lambda: mp.convert(mp.NormalMeanPrecision(0, 0), mp.NormalMeanVariance), "its precision is 0"),
        (lambda: mp.product(mp.NormalMeanVariance(0, 1), mp.GammaShapeRate(1, 1)), "of one family"),
        (lambda: mp.product(mp.Categorical([1, 0]), mp.Categorical([1, 0, 0])), "of one shape"),
        (lambda: mp.product(mp.GammaShapeRate(0.2, 1), mp.GammaShapeRate(0.3, 1)), "cannot be normalised"),
        (lambda: mp.product(mp.PointMass(1), mp.PointMass(2)), "Point masses must agree"),
    ],
)
def test_invalid_values_name_the_parameter(make, text):
    with pytest.raises(ValueError, match=text):
        make()
