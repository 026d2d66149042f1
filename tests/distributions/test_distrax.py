"""distrax's distributions and bijectors."""

import distrax
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import mprules_jax as mp
from tests.helpers import close, near, same

pytestmark = pytest.mark.usefixtures("lenient")
V = mp.MvNormalMeanCovariance
BOTH_HAVE = [
    lambda: mp.NormalMeanPrecision(1, 4),
    lambda: mp.MvNormalMeanPrecision([1, 2], [[2, 0.5], [0.5, 1]]),
    lambda: mp.GammaShapeScale(3, 2),
    lambda: mp.Categorical([0.2, 0.8]),
    lambda: mp.DirichletCollection([[2, 3], [4, 5], [1, 2]]),
    lambda: mp.PointMass([1, 2]),
]


@pytest.mark.parametrize("make", BOTH_HAVE)
def test_both_ways(make):
    dist = make()
    theirs, draw = mp.to_distrax(dist), dist.sample(seed=0)
    close(theirs.log_prob(draw.T if isinstance(dist, mp.DirichletCollection) else draw), dist.log_prob(draw), 1e-4)
    back = jax.jit(jax.vmap(lambda one: mp.from_distrax(mp.to_distrax(one))))(
        jax.tree.map(lambda x: jnp.stack([x, x]), dist)
    )
    same(jax.tree.map(lambda leaf: leaf[1], back), dist)
    if not isinstance(dist, mp.PointMass | mp.Categorical):
        ours, theirs = jax.grad(lambda d: d.entropy())(dist), jax.grad(lambda d: mp.to_distrax(d).entropy())(dist)
        jax.tree.map(lambda a, b: near(a, b, 1e-4), ours, theirs)


def test_other_normals_and_unknown_families():
    expected = V([1, 2], np.diag([4, 9]))
    same(mp.from_distrax(distrax.MultivariateNormalDiag(jnp.array([1.0, 2]), jnp.array([2.0, 3]))), expected)
    same(mp.from_distrax(distrax.Independent(distrax.Normal(jnp.array([1.0, 2]), jnp.array([2.0, 3])), 1)), expected)
    with pytest.raises(mp.RuleInputError, match="Laplace has no counterpart"):
        mp.message(mp.NormalMeanVariance, "out", m={"mean": distrax.Laplace(0, 1), "v": mp.PointMass(1)})


def test_as_rule_inputs():
    def variance(scale):
        q = {"precision": distrax.Gamma(2.0, 4.0)}
        return mp.message(mp.NormalMeanPrecision, "out", m={"mean": distrax.Normal(0.0, scale)}, q=q).variance

    close(variance(3.0), 11)
    close(jax.jit(jax.vmap(jax.grad(variance)))(jnp.array([1.0, 3.0])), [2, 6])


@pytest.mark.parametrize("method", [mp.Linearization(), mp.Unscented(), mp.Unscented(alpha=1)])
@pytest.mark.parametrize("form", [V, mp.MvNormalWeightedMeanPrecision])
def test_a_bijector_whose_determinant_is_not_one(method, form, dtype):
    doubling = mp.FlowApproximation(distrax.Block(distrax.ScalarAffine(0.0, 2.0), 1), method)
    m = {"out": mp.convert(V([2, 2], np.eye(2)), form)}
    same(mp.message(mp.Flow, "in", m=m, algorithm=doubling), V([1, 1], np.eye(2) / 4))
    evidence = jax.jit(lambda a: mp.log_evidence(mp.Flow, m={**m, "in": V([1, 1], np.eye(2))}, algorithm=a))(doubling)
    close(evidence, -np.log(2 * np.pi * 5))


def test_a_bijectors_closure_is_never_frozen():
    scale = [2.0]
    algorithm = mp.FlowApproximation(distrax.Lambda(lambda x: scale[0] * x))

    def mean(value):
        scale[0] = value
        result = mp.message(mp.Flow, "out", m={"in": V([1, 2], np.eye(2))}, algorithm=algorithm).mean
        scale[0] = 0.0
        return result

    close([mean(2.0), mean(3.0)], [[2, 4], [3, 6]])
    close(jax.jit(jax.vmap(jax.jacrev(mean)))(jnp.ones(3)), [[1, 2]] * 3)
