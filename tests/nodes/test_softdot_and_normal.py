"""SoftDot and the normal nodes on hard input, and against their definitions."""

import numpy as np
import pytest
from scipy import stats

import mprules_jax as mp
from tests.helpers import close, near, random_covariance, same

N, P, V = mp.NormalMeanVariance, mp.PointMass, mp.MvNormalMeanCovariance


def test_softdot_energy_has_the_factor_of_gamma(dtype):
    q = dict.fromkeys(["y", "theta", "x"], N(1, 1)) | {"gamma": mp.GammaShapeRate(3, 1)}
    close(mp.average_energy(mp.SoftDot, q=q), 6.457546, 1e-6)


def test_large_means_in_float32():
    close(mp.message(mp.SoftDot, "gamma", q={"y": N(10001, 1), "theta": P([1, 1]), "x": P([4000, 6000])}).rate, 1, 1e-3)
    joint = V([10001, 10000], [[1, 0.5], [0.5, 1]])
    close(mp.message(mp.SoftDot, "gamma", q={"y,x": joint, "theta": P(1)}).rate, 1, 1e-3)
    close(mp.message(mp.NormalMeanPrecision, "precision", q={"out,mean": joint}).rate, 1, 1e-3)


@pytest.mark.parametrize(
    "x", [lambda: N(0.5, 1), lambda: V([0.5, 1], np.eye(2)), lambda: mp.MvNormalMeanPrecision(np.ones(6), np.eye(6))]
)
def test_small_noise_in_float32(x):
    theta = P(np.full(x().event_shape, 0.7))
    joint = mp.marginal(mp.SoftDot, "y,x", m={"y": N(1, 1), "x": x()}, q={"theta": theta, "gamma": P(1e8)})
    close(mp.message(mp.SoftDot, "gamma", q={"y,x": joint, "theta": theta}).rate, 0.5e-8, 1e-4)


def test_small_noise_in_the_multivariate_node():
    q = {"covariance": P(1e-9 * np.eye(2))}
    joint = mp.marginal(V, "out,mean", m={"out": V([1, 2], np.eye(2)), "mean": V([0, 0], np.eye(2))}, q=q)
    close(mp.average_energy(V, q={"out,mean": joint, **q}), np.log(2 * np.pi * 1e-9) + 1)


@pytest.mark.parametrize("form", [V, mp.MvNormalMeanPrecision, mp.MvNormalWeightedMeanPrecision])
def test_the_multivariate_node_by_dense_algebra(form, x64):
    rng = np.random.default_rng(0)
    (a, b), (p, q, noise) = rng.normal(size=(2, 3)), (random_covariance(rng, 3) for _ in range(3))
    m, known = {"out": mp.convert(V(a, p), form), "mean": mp.convert(V(b, q), form)}, {"Σ": P(noise)}
    same(mp.message(V, "out", m={"mean": m["mean"]}, q=known), V(b, q + noise), 1e-10)
    evidence = mp.log_evidence(V, m=m, q=known)
    close(evidence, stats.multivariate_normal(b, p + q + noise).logpdf(a), 1e-10)
    joint, (p, q, link) = mp.marginal(V, "out,mean", m=m, q=known), np.linalg.inv([p, q, noise])
    precision = np.block([[p + link, -link], [-link, q + link]])
    near(joint.precision, precision, 1e-10)
    near(joint.mean, np.linalg.solve(precision, np.hstack([p @ a, q @ b])), 1e-10)
    # At the exact posterior the free energy is minus the log evidence.
    sides = {name: mp.marginalize(joint, "out,mean", name) for name in m}
    crossed = sum(mp.kl_divergence(sides[name], m[name]) + sides[name].entropy() for name in m)
    for stored in (joint, mp.convert(joint, form)):
        close(mp.average_energy(V, q={"out,mean": stored, **known}) + crossed - joint.entropy(), -evidence, 1e-9)


def test_a_gamma_on_the_variance_enters_by_its_mean_inverse(x64):
    variance, peer = mp.GammaShapeRate(3, 2), stats.gamma(3, scale=0.5)
    close(mp.message(N, "out", q={"mean": P(0), "variance": variance}).precision, peer.expect(lambda v: 1 / v), 1e-8)
    expected = peer.expect(lambda v: np.log(2 * np.pi * v) + 1.5 / v) / 2
    close(mp.average_energy(N, q={"out": N(1, 0.5), "mean": P(0), "variance": variance}), expected, 1e-8)
