"""GCV on hard input, and its belief propagation against a dense grid."""

import jax
import numpy as np
import pytest
from scipy.special import logsumexp

import mprules_jax as mp
from tests.helpers import check_gradient, close, finite_gradient, near, reference, same

N, P, V = mp.NormalMeanVariance, mp.PointMass, mp.MvNormalMeanCovariance
PLAIN = {"kappa": P(1.0), "omega": P(0.0)}


def test_overflow_that_cancels(dtype):
    known, pair = {"z": P(800.0), "kappa": P(1.0), "omega": P(-800.0)}, {"y": N(1, 0.5), "x": N(0, 0.5)}
    same(finite_gradient(lambda x, q: mp.message(mp.GCV, "y", m={"x": x}, q=q), N(1, 2), known), N(1, 3))
    close(finite_gradient(lambda q: mp.average_energy(mp.GCV, q=q), known | pair), (np.log(2 * np.pi) + 2) / 2)
    centred = mp.product(N(0, 1), mp.ExponentialLinearQuadratic(1, 2, -1, 0))
    for target, unit in (("z", 1), ("kappa", 1 / 800), ("omega", 1)):
        prior, q = N(known[target].value, unit**2), {k: v for k, v in (known | pair).items() if k != target}
        got = finite_gradient(lambda p, q, t=target: mp.product(p, mp.message(mp.GCV, t, q=q)), prior, q)
        near([(got.mean - prior.mean) / unit, got.variance / unit**2], [centred.mean, centred.variance], 3e-4)


def test_nothing_to_learn_and_no_residual(dtype):
    def posterior(prior, q):
        return mp.product(prior, mp.message(mp.GCV, "z", q=q))

    same(finite_gradient(posterior, N(2, 3), {"y": N(1, 1), "x": P(0.0), "kappa": P(0.0), "omega": P(0.0)}), N(2, 3))
    exact = {"y": P(1.0), "x": P(1.0), **PLAIN}
    same(finite_gradient(posterior, N(0, 1), exact), N(-0.5, 1))
    same(finite_gradient(posterior, N(3, 0), exact), N(3, 0))
    with pytest.raises(ValueError, match="it has no moments"):
        _ = mp.message(mp.GCV, "z", q=exact).mean


def test_gradients_far_from_unit_scale(x64):
    lines = [line for line in reference("elq_exact") if line["prior"]]
    columns = np.array(
        [
            [r["a"], np.log(r["b"]), r["c"], r["d"] + 1e-4, r["prior"]["mean"], np.log(r["prior"]["variance"])]
            for r in lines
        ]
    )

    def moments(row):
        message = mp.ExponentialLinearQuadratic(row[0], None, row[2], row[3], log_b=row[1])
        posterior = mp.product(N(row[4], jax.numpy.exp(row[5])), message)
        return jax.numpy.stack([posterior.mean, jax.numpy.log(posterior.variance)])

    every, slopes = jax.jit(jax.vmap(moments)), np.asarray(jax.jit(jax.vmap(jax.jacrev(moments)))(columns))
    for index, step in enumerate(1e-6 * np.eye(6)):
        close(slopes[..., index], (every(columns + step) - every(columns - step)) / 2e-6, 2e-3, 5e-4)


def test_large_means_and_small_noise_in_float32():
    joint = V([10001.0, 10000.0], [[1, 0.5], [0.5, 1]])
    close(mp.message(mp.GCV, "z", q={"y,x": joint, **PLAIN}).b, 2, 1e-3)
    quiet = {"kappa": P(1), "omega": P(-20)}
    for form in (N, mp.NormalWeightedMeanPrecision):
        m = {"y": mp.convert(N(1e4, 1), form), "x": mp.convert(N(1e4 + 1, 1), form)}
        joint = mp.marginal(mp.GCV, "y,x", m=m, q={"z": P(0), **quiet})
        close(mp.message(mp.GCV, "z", q={"y,x": joint, **quiet}).b, 1, 1e-4)
        close(joint.entropy(), np.log(2 * np.pi * np.e) + (np.log(0.5) - 20) / 2)


def test_a_precise_y_under_large_noise_keeps_its_variance():
    joint = mp.marginal(mp.GCV, "y,x", m={"y": N(1, 1e-8), "x": N(0, 1e4)}, q={"z": P(10), **PLAIN})
    close(joint.variance[0], 1e-8)


def on_a_grid(y, x, z, kappa, omega):
    grid = np.linspace(-150, 150, 300001)
    noise, gap = np.exp(kappa * grid + omega), y[0] - x[0]
    spread = y[1] + x[1] + noise
    logs = -(np.log(spread * z[1] * 4 * np.pi**2) + gap**2 / spread + (grid - z[0]) ** 2 / z[1]) / 2
    weights = np.exp(logs - logsumexp(logs))

    def moments(means, variances):
        return weights @ means, weights @ (variances + (means - weights @ means) ** 2)

    return logsumexp(logs) + np.log(grid[1] - grid[0]), {
        "y": moments(y[0] - y[1] * gap / spread, y[1] * (x[1] + noise) / spread),
        "x": moments(x[0] + x[1] * gap / spread, x[1] * (y[1] + noise) / spread),
        "z": moments(grid, 0),
    }


def matched(m, q):
    options = {"m": m, "q": q, "algorithm": mp.GCVMomentMatching()}
    return mp.log_evidence(mp.GCV, **options), *(mp.marginal(mp.GCV, name, **options) for name in "yxz")


@pytest.mark.parametrize(
    "case",
    [
        ((0.5, 0.1), (0, 0.3), (0, 0.2), 1, 0),
        ((3, 0.1), (0, 0.3), (0.5, 2.5), -1, -1),
        ((100, 0.5), (0, 0.5), (0, 0.1), 1, 0),  # a shock
        ((6, 0.5), (0, 0.5), (0, 4), 1, -9),  # two modes
        ((1, 0.01), (0, 0.01), (0, 200), 1, 0),
        ((1e-6, 1e-13), (0, 1e-13), (0, 0.5), 1, -27),
        ((1, 1), (0, 1), (0, 1), 0.7, 40),
        ((100, 1), (0, 1), (0, 20), 1, -40),
    ],
)
def test_moment_matching_against_a_grid(case, dtype):
    m, q = {name: N(*own) for name, own in zip("yxz", case, strict=False)}, {"kappa": P(case[3]), "omega": P(case[4])}
    (evidence, *got), (expected_evidence, expected) = matched(m, q), on_a_grid(*case)
    near(evidence, expected_evidence, 2e-4)
    for posterior, (mean, variance) in zip(got, expected.values(), strict=True):
        close(posterior.mean, mean, 1e-6, 1e-3 * variance**0.5)
        close(posterior.variance, variance, 1e-3)


def test_moment_matching_gives_each_member_of_a_batch_its_own_answer(x64):
    m = {"y": N([0.5, 3, 100], 0.1), "x": N(np.zeros(3), 0.3), "z": N(0, [0.2, 2.5, 0.1])}
    batch = jax.vmap(matched, (0, None))(m, PLAIN)
    for index in range(3):
        own = jax.tree.map(lambda leaf, index=index: leaf[index], (m, batch))
        same(own[1], matched(own[0], PLAIN), 1e-12)
    check_gradient(lambda m: jax.vmap(matched, (0, None))(m, PLAIN), (m,), 1e-5)


def test_moment_matching_with_flat_and_observed_inputs(dtype):
    x, z = N(1, 2), N(0.5, 0.3)
    got = finite_gradient(matched, {"y": mp.flat_like(x), "x": x, "z": z}, PLAIN)
    same(got, (0.0, N(1, 2 + np.exp(0.65)), x, z))
    evidence, *_, posterior = finite_gradient(matched, {"y": P(1.0), "x": P(1.0), "z": z}, PLAIN)
    same([evidence, posterior], [-np.log(2 * np.pi) / 2 - 0.25 + 0.3 / 8, N(0.35, 0.3)], 1e-4)
