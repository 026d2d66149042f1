"""Gaussian state-space models."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.optimize
from statsmodels.tsa.statespace.kalman_smoother import KalmanSmoother

import mprules_jax as mp
from mprules_jax import datasets
from mprules_jax.models import state_space
from tests.helpers import check_gradient, close, random_covariance, random_flow, same

P, V = mp.PointMass, mp.MvNormalMeanCovariance


class Linear(eqx.Module):
    matrix: jax.Array

    def forward(self, x):
        return self.matrix @ x

    def backward(self, y):
        return jnp.linalg.solve(self.matrix, y)


class Damped(eqx.Module):
    flow: mp.CompiledFlowModel

    def forward(self, x):
        return 0.98 * self.flow.forward(x)

    def backward(self, y):
        return self.flow.backward(y / 0.98)


def linear_model(size, seen):
    rng = np.random.default_rng(0)
    return {
        "initial": V(rng.normal(size=size), random_covariance(rng, size)),
        "transition": 0.9 * np.linalg.qr(rng.normal(size=(size, size)))[0],
        "transition_covariance": random_covariance(rng, size),
        "observation": rng.normal(size=(seen, size)),
        "observation_covariance": random_covariance(rng, seen),
    }


def flow_model(params, method=None):
    flow = mp.FlowModel(2, [mp.AdditiveCouplingLayer(mp.PlanarFlow())] * 2).compile(params)
    return {
        "initial": V([1, 0], 0.01 * np.eye(2)),
        "transition": mp.FlowApproximation(Damped(flow), method or mp.Linearization()),
        "transition_covariance": 0.001 * np.eye(2),
        "observation": np.eye(2),
        "observation_covariance": 0.01 * np.eye(2),
    }


OSCILLATOR = np.array([-4.0, 0.4, 0.0, 0.3, 0.5, 0.0])


def simulate(steps):
    rng, flow = np.random.default_rng(0), flow_model(OSCILLATOR)["transition"].model
    states = jax.lax.scan(
        lambda x, e: (flow.forward(x) + e, x), jnp.array([1.0, 0]), rng.normal(0, 0.001**0.5, (steps, 2))
    )[1]
    return states, np.asarray(states) + rng.normal(0, 0.1, (steps, 2))


def test_the_nile(dtype):
    level = {"transition": 1, "transition_covariance": 1469.1, "observation": 1, "observation_covariance": 15099}
    states = state_space.filter(datasets.nile()["volume"], initial=mp.NormalMeanVariance(0, 1e7), **level).states
    close([states.mean[-1, 0], states.covariance[-1, 0, 0]], [798.370, 4032.16], 2e-6)


@pytest.mark.parametrize(
    ("size", "seen", "method", "parallel"),
    [
        (3, 2, None, False),
        (5, 6, None, False),
        (3, 2, None, True),
        (2, 2, mp.Linearization(), False),
        (2, 2, mp.Unscented(), False),
        (2, 2, mp.Unscented(alpha=1), False),
    ],
)
def test_against_statsmodels(size, seen, method, parallel, x64):
    model, rng = linear_model(size, seen), np.random.default_rng(1)
    y = np.where(rng.random((7, seen)) < 0.25, np.nan, rng.normal(size=(7, seen)))
    names = {
        "design": "observation",
        "obs_cov": "observation_covariance",
        "transition": "transition",
        "state_cov": "transition_covariance",
    }
    peer = KalmanSmoother(seen, size, selection=np.eye(size), **{name: model[ours] for name, ours in names.items()})
    peer.bind(y.copy())
    peer.initialize_known(np.array(model["initial"].mean), np.array(model["initial"].covariance))
    expected = peer.smooth()
    if method:
        model |= {
            name: mp.FlowApproximation(Linear(jnp.asarray(model[name])), method)
            for name in ("transition", "observation")
        }
    filtered, smoothed = (run(y, **model, parallel=parallel) for run in (state_space.filter, state_space.smooth))
    close(filtered.log_evidence, expected.llf, 1e-10)
    same(filtered.states, V(expected.filtered_state.T, expected.filtered_state_cov.T), 1e-9)
    same(smoothed.states, V(expected.smoothed_state.T, expected.smoothed_state_cov.T), 1e-9)


def test_the_filter_is_the_rules_and_its_own_step(x64):
    model, y = flow_model(OSCILLATOR, mp.Unscented()), simulate(6)[1]
    predicted, evidence = model["initial"], 0
    for row in y:
        seen = mp.message(V, "mean", m={"out": P(row)}, q={"Σ": P(model["observation_covariance"])})
        belief, own = mp.product_with_evidence(predicted, seen)
        moved, evidence = mp.message(mp.Flow, "out", m={"in": belief}, algorithm=model["transition"]), evidence + own
        predicted = mp.message(V, "out", m={"mean": moved}, q={"Σ": P(model["transition_covariance"])})
    got = state_space.filter(y, **model)
    same([jax.tree.map(lambda leaf: leaf[-1], got.states), got.log_evidence], [belief, evidence], 1e-10)
    state = state_space.init(y[0], **{name: model[name] for name in model if "transition" not in name})
    for row in y[1:]:
        state = state_space.step(state, row, **{name: model[name] for name in model if name != "initial"})
    same(state, (belief, evidence), 1e-10)


def test_gradients_with_gaps(x64):
    y = simulate(8)[1]
    y[2], y[4, 0] = np.nan, np.nan
    model = flow_model(OSCILLATOR) | {"observation": mp.FlowApproximation(random_flow(2), mp.Unscented())}
    check_gradient(lambda y, model: state_space.smooth(y, **model), (y, model), 1e-5, 1e-8)


def test_no_drift_and_honest_intervals_over_ten_thousand_steps():
    truth, y = simulate(10**4)
    for run in (state_space.filter, state_space.smooth):
        states = run(y, **flow_model(OSCILLATOR)).states
        close(states.covariance, states.covariance.mT, 0)
        assert np.linalg.eigvalsh(states.covariance).min() > 0
        assert 0.88 < np.mean((states.mean - truth) ** 2 < 1.645**2 * states.variance) < 0.92


def test_a_flow_is_learned_from_a_series(x64):
    truth, y = simulate(1500)
    loss = jax.jit(jax.value_and_grad(lambda params: -state_space.filter(y, **flow_model(params)).log_evidence))
    learned = scipy.optimize.minimize(loss, [-3.5, 0.5, 0.1, 0.1, 0.8, -0.1], jac=True, tol=1e-2).x
    # By Wilks' theorem, twice the maximum's gain over the truth is χ² with 6 degrees of freedom: under 22.5 at 99.9 %.
    assert 0 < 2 * (loss(np.array(OSCILLATOR))[0] - loss(learned)[0]) < 22.5
    maps = [flow_model(params)["transition"].model.forward(truth) for params in (learned, OSCILLATOR)]
    assert np.sqrt(np.mean((maps[0] - maps[1]) ** 2)) < 0.01


def test_a_batch_is_each_alone():
    model, y = linear_model(2, 1), np.random.default_rng(0).normal(size=(3, 131, 1))
    same(jax.tree.map(lambda leaf: leaf[2], state_space.smooth(y, **model)), state_space.smooth(y[2, :, 0], **model))


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"observations": np.zeros((2, 9))}, "a row for each step"),
        ({"observations": np.full((9, 2), np.inf)}, "must be finite, or NaN"),
        ({"observation": np.ones((3, 2))}, "must map 3 entries to 2"),
        ({"transition_covariance": -np.eye(3)}, "`transition_covariance` must be symmetric and positive"),
        ({"transition": random_flow(3)}, r"write FlowApproximation\(flow\)"),
        ({"initial": mp.MvNormalMeanPrecision(np.zeros(3), np.zeros((3, 3)))}, "must be a proper normal"),
        (
            {"observation": np.zeros((2, 3)), "observation_covariance": np.zeros((2, 2))},
            "an observation has no variance",
        ),
    ],
)
def test_bad_input_under_jit_too(change, text):
    given = {"observations": np.zeros((9, 2)), **linear_model(3, 2), **change}
    with pytest.raises(ValueError, match=text):
        state_space.filter(**given)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=text):
        jax.jit(lambda given: state_space.filter(**given).log_evidence)(given).block_until_ready()
