"""Laws that hold at any scale, in float32."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import mprules_jax as mp
from tests.helpers import assert_finite, close, near, random_covariance, random_flow, random_tensor, total

N, P, V = mp.NormalMeanVariance, mp.PointMass, mp.MvNormalMeanCovariance
scales = st.floats(-6, 6).map(lambda exponent: 10**exponent)
seeds = st.integers(0, 2**16)
forms = st.sampled_from([N, mp.NormalMeanPrecision, mp.NormalWeightedMeanPrecision])
normals = st.builds(lambda form, z, s: mp.convert(N(z * s, s**2), form), forms, st.integers(-30, 30), scales)
gammas = st.builds(mp.GammaShapeRate, scales.map(lambda shape: 1 + shape), scales)
categoricals = st.lists(st.floats(-50, 0), min_size=3, max_size=3).map(lambda logits: mp.Categorical(logits=logits))


def agree(a, b, tolerance=1e-4):
    close(a.mean, b.mean, tolerance, tolerance * np.sqrt(np.max(b.variance)))
    close(a.variance, b.variance, tolerance, 1e-6 * isinstance(a, mp.Categorical))


@pytest.mark.parametrize("family", [normals, gammas, categoricals], ids=["normal", "gamma", "categorical"])
@given(st.data())
def test_products_commute_and_associate(family, data):
    a, b, c = (data.draw(family) for _ in range(3))
    agree(mp.product(a, b), mp.product(b, a))
    agree(mp.product(mp.product(a, b), c), mp.product(a, mp.product(b, c)))


@given(normals, normals, st.floats(-25, 25))
def test_a_joint_does_not_depend_on_the_forms_or_the_order_of_its_key(y, x, omega):
    q = {"z": P(0), "kappa": P(1), "omega": P(omega)}
    one = mp.marginal(mp.GCV, "y,x", m={"y": y, "x": x}, q=q)
    other = mp.marginal(mp.GCV, "x,y", m={"y": mp.convert(y, N), "x": mp.convert(x, N)}, q=q)
    for name in "yx":
        agree(mp.marginalize(one, "y,x", name), mp.marginalize(other, "x,y", name))


@jax.jit
def volatility_step(y, x, z, omega):
    known = {"kappa": P(1), "omega": P(omega)}
    joint = mp.marginal(mp.GCV, "y,x", m={"y": y, "x": x}, q={"z": z, **known})
    matched = mp.marginal(mp.GCV, "z", m={"y": y, "x": x, "z": z}, q=known, algorithm=mp.GCVMomentMatching())
    return mp.product(z, mp.message(mp.GCV, "z", q={"y,x": joint, **known})), matched


volatility_gradient = jax.jit(jax.grad(lambda *inputs: total(volatility_step(*inputs)), (0, 1, 2, 3)))


@given(scales, st.floats(-100, 100), st.floats(-3, 1.5))
def test_rescaled_data_leave_the_volatility_as_it_was(scale, gap, log_doubt):
    z = N(0.3, 10**log_doubt)
    rescaled = volatility_step(N(gap * scale, scale**2), N(0, scale**2), z, 2 * np.log(scale))
    for got, expected in zip(rescaled, volatility_step(N(gap, 1), N(0, 1), z, 0.0), strict=True):
        agree(got, expected, 2e-4)


@given(scales, scales, scales, st.floats(-4, 1.5), st.floats(-40, 40))
def test_gradients_are_finite_wherever_values_are(gap, y_variance, x_variance, log_doubt, omega):
    inputs = (N(gap, y_variance), N(0, x_variance), N(0, 10**log_doubt), omega)
    posteriors = volatility_step(*inputs)
    assert_finite((posteriors, volatility_gradient(*inputs)))
    assert all(posterior.variance > 0 for posterior in posteriors)


@given(seeds, scales)
def test_a_variational_message_is_the_derivative_of_the_energy(seed, scale):
    rng = np.random.default_rng(seed)
    q = {name: V(rng.normal(size=3) * s, random_covariance(rng, 3) * s**2) for name, s in (("theta", 1), ("x", scale))}
    q |= {"y": N(rng.normal() * scale, scale**2), "gamma": P(scale**-2)}
    slope = energy_gradient(q)
    to_theta = mp.message(mp.SoftDot, "theta", q={name: q[name] for name in ("y", "x", "gamma")})
    near(2 * slope["theta"].covariance, to_theta.precision, 1e-5)
    near(slope["theta"].mean, to_theta.precision @ q["theta"].mean - to_theta.weighted_mean, 1e-4)
    to_gamma = mp.message(mp.SoftDot, "gamma", q={name: q[name] for name in ("y", "x", "theta")})
    close(slope["gamma"].value, to_gamma.rate - (to_gamma.shape - 1) * scale**2, 1e-4)


energy_gradient = jax.jit(jax.grad(lambda q: mp.average_energy(mp.SoftDot, q=q)))


@jax.jit
def energies_and_log_messages(z, q, a, out, index):
    others = {name: q[name] for name in q if name != "z"}
    gcv = (
        jax.vmap(lambda z: mp.average_energy(mp.GCV, q=q | {"z": P(z)}))(z),
        mp.message(mp.GCV, "z", q=others).log_prob(z),
    )
    energies = jax.vmap(
        lambda i: mp.average_energy(mp.DiscreteTransition, q={"a": a, "out": out, "in": P.category(i, 3)})
    )
    return gcv, (energies(index), mp.message(mp.DiscreteTransition, "in", q={"a": a, "out": out}).logits)


@given(seeds, scales)
def test_a_log_message_is_minus_the_energy_at_a_point(seed, scale):
    rng = np.random.default_rng(seed)
    q = {"y": N(scale, scale**2), "x": P(0), "kappa": N(rng.normal(), 0.1), "omega": N(2 * np.log(scale), 0.2)}
    a, out = mp.DirichletCollection(0.1 + scale * random_tensor(rng, 4, 3)), mp.Categorical(random_tensor(rng, 4))
    for energy, logs in energies_and_log_messages(rng.normal(size=3), q, a, out, jnp.arange(3)):
        near(np.diff(energy), -np.diff(logs), 1e-4)


@given(seeds, st.lists(st.floats(-3, 3), min_size=4, max_size=4), st.integers(1, 4), scales)
def test_covariances_stay_symmetric_and_positive(seed, units, rank, gamma):
    rng, units = np.random.default_rng(seed), 10 ** np.array(units)
    root = rng.normal(size=(4, rank)) * units[:, None]
    x, q = V(rng.normal(size=4), root @ root.T), {"theta": P(rng.normal(size=4) / units), "gamma": P(gamma)}
    for result in (
        mp.marginal(mp.SoftDot, "y,x", m={"y": N(0, 1), "x": x}, q=q),
        mp.product(x, V(np.zeros(4), np.diag(units**2))),
        mp.message(mp.Flow, "out", m={"in": x}, algorithm=mp.FlowApproximation(random_flow(4), mp.Unscented())),
    ):
        covariance = np.asarray(result.covariance)
        close(covariance, covariance.T, 0)
        assert np.linalg.eigvalsh(covariance)[0] > -1e-6 * np.trace(covariance)
