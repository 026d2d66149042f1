"""Whole programs, written as a user would with only the public rules."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import stats

import mprules_jax as mp
from tests.helpers import close, near, random_tensor, same

P, C, N, TRANSITION = mp.PointMass, mp.Categorical, mp.NormalMeanVariance, mp.DiscreteTransition


def sweep(target, a, start, likelihoods, reverse=False):
    """Each step's belief given one side and its own observation."""

    def step(incoming, likelihood):
        belief, evidence = mp.product_with_evidence(incoming, likelihood)
        return mp.message(TRANSITION, target, m={"in" if target == "out" else "out": belief}, q={"a": a}), (
            belief,
            evidence,
        )

    return lax.scan(step, start, likelihoods, reverse=reverse)[1]


def pairwise(a, initial, likelihoods):
    ahead, evidence = sweep("out", a, initial, likelihoods)
    behind, _ = sweep("in", a, mp.flat_like(initial), likelihoods, reverse=True)
    m = {"in": jax.tree.map(lambda x: x[:-1], ahead), "out": jax.tree.map(lambda x: x[1:], behind)}
    return jax.vmap(lambda m: mp.marginal(TRANSITION, "out,in", m=m, q={"a": a}))(m), evidence.sum()


def small_hmm(steps):
    rng = np.random.default_rng(0)
    return random_tensor(rng, 3, 3), random_tensor(rng, 3), random_tensor(rng, 3, steps).T


def test_forward_pass_and_pairwise_marginals_against_enumeration():
    matrix, initial, likelihoods = small_hmm(5)
    pairs, evidence = jax.jit(pairwise)(P(matrix), C(initial), C(likelihoods))
    expected = np.zeros((4, 3, 3))
    for path in map(np.array, itertools.product(range(3), repeat=5)):
        weight = initial[path[0]] * matrix[path[1:], path[:-1]].prod() * likelihoods[range(5), path].prod()
        expected[range(4), path[1:], path[:-1]] += weight
    close(evidence, np.log(expected[0].sum()))
    close(pairs.probs, expected / expected[0].sum(), 1e-4)


def bethe_free_energy(pairs, a, initial, likelihoods):
    first = mp.marginalize(jax.tree.map(lambda x: x[0], pairs), "out,in", keep="in")
    later = mp.marginalize(pairs, "out,in", keep="out")
    states = jnp.vstack([first.probs, later.probs])
    energy = jax.vmap(lambda pair: mp.average_energy(TRANSITION, q={"out,in": pair, "a": a}))(pairs).sum()
    energy -= jnp.sum(states * likelihoods.logits) + first.probs @ initial.logits
    return energy - pairs.entropy().sum() + later.entropy()[:-1].sum()


def test_variational_em_in_one_jitted_loop(x64):
    matrix, initial, likelihoods = small_hmm(60)
    initial, likelihoods, prior = C(initial), C(likelihoods), mp.DirichletCollection(np.ones((3, 3)))

    def iterate(a, _):
        pairs, _ = pairwise(a, initial, likelihoods)
        a = mp.product(prior, mp.plate_message(TRANSITION, "a", over="out,in", q={"out,in": pairs}))
        return a, bethe_free_energy(pairs, a, initial, likelihoods) + mp.kl_divergence(a, prior)

    a, energies = jax.jit(lambda a: lax.scan(iterate, a, length=30))(mp.DirichletCollection(1 + 20 * matrix))
    assert np.all(np.diff(energies) < 1e-10)
    assert energies[-1] < energies[0] - 0.1
    close(a.concentration.sum(), 9 + 59)
    pairs, evidence = pairwise(P(matrix), initial, likelihoods)
    close(bethe_free_energy(pairs, P(matrix), initial, likelihoods), -evidence, 1e-10)


def test_belief_update_with_an_action():
    rng = np.random.default_rng(0)
    moves, sensor, belief = random_tensor(rng, 4, 4, 3), random_tensor(rng, 2, 4), random_tensor(rng, 4)

    @jax.jit
    def update(belief, action, seen):
        predicted = mp.message(TRANSITION, "out", m={"in": belief}, q={"a": P(moves), "T1": P.category(action, 3)})
        return mp.product(predicted, mp.message(TRANSITION, "in", q={"a": P(sensor), "out": P.category(seen, 2)}))

    expected = sensor[1] * (moves[:, :, 2] @ belief)
    close(update(C(belief), 2, 1).probs, expected / expected.sum())


def test_a_regression_that_switches_with_a_regime():
    rng, truth = np.random.default_rng(0), np.array([[2.0, -1.0], [-1.0, 0.5]])
    regime, x = np.arange(400) // 50 % 2, rng.normal(size=(400, 2))
    data = {"x": P(x), "y": P(np.sum(x * truth[regime], 1) + rng.normal(0, 0.2, 400))}
    prior, gamma, a = mp.MvNormalMeanCovariance([0, 0], 100 * np.eye(2)), P(25), P([[0.98, 0.02], [0.02, 0.98]])

    def learn(weights):
        return mp.product(
            prior, mp.plate_message(mp.SoftDot, "theta", over=("x", "y"), q={**data, "gamma": gamma}, weights=weights)
        )

    def iterate(_, weights):
        def energies(theta):
            return jax.vmap(lambda row: mp.average_energy(mp.SoftDot, q={**row, "theta": theta, "gamma": gamma}))(data)

        pairs, _ = pairwise(a, C([0.5, 0.5]), C(logits=-jax.vmap(energies)(jax.vmap(learn)(weights)).T))
        return jnp.vstack([pairs.probs[0].sum(0), pairs.probs.sum(2)]).T

    early = np.arange(400) < 50
    weights = lax.fori_loop(0, 10, iterate, jnp.array([early, ~early], float))
    assert np.mean(np.argmax(weights, 0) == regime) > 0.99
    separate = [np.linalg.lstsq(x[regime == k], np.asarray(data["y"].value)[regime == k])[0] for k in range(2)]
    near(jax.vmap(learn)(weights).mean, separate, 2e-3)


def test_gradient_descent_through_the_node_recovers_a_map():
    model = mp.FlowModel(2, [mp.AdditiveCouplingLayer(mp.PlanarFlow(), permute=False)])
    x = np.random.default_rng(0).normal(size=(100, 2))
    y = x + (x[:, :1] + 1.5 * np.tanh(2 * x[:, :1] - 0.5)) * [0, 1]

    def loss(params):
        algorithm = mp.FlowApproximation(model.compile(params))

        def miss(x, y):
            out = mp.message(mp.Flow, "out", m={"in": mp.MvNormalMeanCovariance(x, np.eye(2))}, algorithm=algorithm)
            return jnp.sum((out.mean - y) ** 2)

        return jax.vmap(miss)(x, y).mean()

    params = lax.fori_loop(0, 2000, lambda _, params: params - 0.3 * jax.grad(loss)(params), jnp.array([1.0, 1.0, 0.0]))
    close(params, [1.5, 2, -0.5], 1e-3)


@mp.node(mp.Interface("out", ndim=(0,)), mp.Interface("in", ndim=(0,)), mp.Interface("drift", ("δ",), ndim=(0,)))
class Drift:
    """out ~ N(in + drift, 1)."""


Scalar = mp.UnivariateNormal | P


@mp.message_rule(Drift, "out", m={"in": Scalar}, q={"drift": Scalar})
def to_out(before, drift):
    return N(before.mean + drift.mean, before.variance + 1)


@mp.message_rule(Drift, "in", m={"out": Scalar}, q={"drift": Scalar})
def to_in(after, drift):
    return N(after.mean - drift.mean, after.variance + 1)


@mp.message_rule(Drift, "drift", q={"out": Scalar, "in": Scalar})
def to_drift(after, before):
    return N(after.mean - before.mean, 1)


@mp.marginal_rule(Drift, "out,in", m={"out": mp.Normal, "in": mp.Normal}, q={"drift": Scalar})
def joint(after, before, drift):
    precision = jnp.array([[after.precision + 1, -1], [-1, before.precision + 1]])
    return mp.MvNormalWeightedMeanPrecision(
        [after.weighted_mean + drift.mean, before.weighted_mean - drift.mean], precision
    )


@mp.energy_rule(Drift, q={"out": Scalar, "in": Scalar, "drift": Scalar})
def energy(*q):
    return (jnp.log(2 * jnp.pi) + (q[0].mean - q[1].mean - q[2].mean) ** 2 + sum(own.variance for own in q)) / 2


@mp.evidence_rule(Drift, m={"out": Scalar, "in": Scalar}, q={"drift": P})
def evidence(after, before, drift):
    return mp.product_with_evidence(to_out(before, drift), after)[1]


def test_a_node_from_outside_works_in_every_call():
    m, q = {"out": N(3, 2), "in": N(1, 1)}, {"δ": P(1)}
    same(mp.explain(Drift, "out", m={"in": m["in"]}, q=q).result, N(2, 2))
    same(mp.marginalize(mp.marginal(Drift, "in,out", m=m, q=q), "in,out", "out"), N(2.5, 1))
    split = mp.marginal(Drift, "out,in", m=m | {"out": P(3)}, q=q)
    same(split.blocks["in"], N(1.5, 0.5))
    close(mp.average_energy(Drift, q={"out,in": split, **q}), (np.log(2 * np.pi) + 0.75) / 2)
    close(mp.log_evidence(Drift, m=m, q=q), stats.norm(2, 2).logpdf(3))
    slopes = jax.jit(jax.vmap(jax.grad(lambda drift: mp.log_evidence(Drift, m=m, q={"drift": P(drift)}))))
    close(slopes(jnp.array([0.0, 1.0])), [0.5, 0.25])
    same(mp.plate_message(Drift, "drift", over="out", q={"out": P([1, 2, 6]), "in": P(0)}), N(3, 1 / 3))
    assert len(mp.rule_coverage(Drift).rules) == 6
    assert [interface.name for interface in mp.nodespec(Drift).interfaces] == ["out", "in", "drift"]
    with pytest.raises(mp.RuleNotFoundError, match='move "in" from q to m'):
        mp.message(Drift, "out", q={"in": m["in"], **q})
