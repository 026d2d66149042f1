"""Bayesian regression."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import ARDRegression, BayesianRidge

import mprules_jax as mp
from mprules_jax.models import regression
from tests.helpers import ROOT, assert_finite, close, near, random_covariance, reference, same

P, V = mp.PointMass, mp.MvNormalMeanCovariance
# NIST's certified coefficients for Longley's data, the intercept first.
LONGLEY = [
    -3482258.63459582,
    15.0618722713733,
    -0.0358191792925910,
    -2.02022980381683,
    -1.03322686717359,
    -0.0511041056535807,
    1829.15146461355,
]


def data(rows=200, columns=4, seed=0):
    rng = np.random.default_rng(seed)
    x, theta = rng.normal(size=(rows, columns)), rng.normal(size=columns)
    return x, x @ theta + rng.normal(0, 0.5, rows), theta


@pytest.mark.parametrize("run", reference("models")[6:], ids=lambda run: run["id"])
def test_the_same_fixed_point_as_rxinfer(run, x64):
    def build(item):
        return getattr(mp, item["type"])(**{name: item[name] for name in item if name != "type"})

    priors = {f"{name}_prior": build(item) for name, item in run["priors"].items()}
    fit = regression.fit(**run["inputs"], **priors, tolerance=None, max_iterations=30)
    near(fit.free_energy[-1], run["free_energy"][-1], 1e-8)
    for name, item in run["posteriors"].items():
        same(getattr(fit, name), build(item), 1e-8)


@pytest.mark.parametrize("uncertain", [False, True])
def test_the_fused_fit_is_the_plates_of_the_rules(uncertain, x64):
    (x, y, _), rng = data(50, 3), np.random.default_rng(1)
    inputs, weights = V(x, random_covariance(rng, 3) / 9) if uncertain else P(x), rng.uniform(0, 2, 50)
    priors = V(np.ones(3), random_covariance(rng, 3)), mp.GammaShapeRate(2, 1)
    theta, gamma = priors

    def plate(target, **q):
        return mp.plate_message(mp.SoftDot, target, over=("x", "y"), q={"x": inputs, "y": P(y), **q}, weights=weights)

    for _ in range(30):
        theta = mp.product(priors[0], plate("theta", gamma=gamma))
        gamma = mp.product(priors[1], plate("gamma", theta=theta))
    fit = regression.fit(inputs, y, weights=weights, theta_prior=priors[0], gamma_prior=priors[1], tolerance=None)
    same([fit.theta, fit.gamma], [theta, gamma], 1e-10)
    assert np.all(np.diff(fit.free_energy) < 1e-10)


def test_least_squares_and_scikit_learn(dtype):
    x, y, _ = data(3001)
    fit, (theta, (misfit,), *_) = regression.fit(x, y), np.linalg.lstsq(x, y)
    assert fit.converged
    close(fit.theta.mean, theta, 1e-5)
    near(fit.theta.covariance, misfit / 2997 * np.linalg.inv(x.T @ x), 1e-4, 0)
    predicted, peer = regression.predict(fit, 20 * x[:5]), BayesianRidge(fit_intercept=False).fit(x, y)
    close([predicted.mean, predicted.variance**0.5], peer.predict(20 * x[:5], return_std=True), 2e-3)


def test_intervals_cover_under_jit_and_vmap():
    x, y, theta = map(np.stack, zip(*(data(120, seed=seed) for seed in range(300)), strict=True))

    def run(x, y):
        fit = regression.fit(x[:100], y[:100])
        return fit.theta, regression.predict(fit, x[100:])

    for normal, truth in zip(jax.jit(jax.vmap(run))(x, y), (theta, y[:, 100:]), strict=True):
        assert 0.875 < np.mean((normal.mean - truth) ** 2 < 1.645**2 * normal.variance) < 0.925


def test_batches_weights_and_gaps_agree_with_one_pass():
    x, y, _ = data()
    expected, statistics = regression.fit(x, y), regression.init(4)
    for rows in np.split(np.arange(200), [2, 101]):
        statistics = regression.step(statistics, x[rows], y[rows])
    frame = pd.DataFrame(np.vstack([x, x, x[:2] * [[1], [np.nan]]])).convert_dtypes()
    halves = regression.fit(frame, [*y, *y, None, 1], weights=np.full(402, 0.5))
    for got in (regression.posterior(statistics), halves):
        same([got.theta, got.gamma, got.free_energy[-1]], [expected.theta, expected.gamma, expected.free_energy[-1]])


def test_relevance_switches_columns_off(dtype):
    x, noisy, theta = data(100, 12)
    y = noisy - x[:, 3:] @ theta[3:]
    fit = regression.fit(x, y, relevance=True, max_iterations=1000)
    near(fit.theta.mean, ARDRegression(fit_intercept=False).fit(x, y).coef_, 0.02)
    assert np.median(fit.relevance.mean[3:]) > 100 * np.max(fit.relevance.mean[:3])
    assert np.all(np.diff(fit.free_energy) < 1e-5 * np.abs(fit.free_energy[-1]))


@pytest.mark.parametrize(
    ("x_scale", "y_scale"), [(1e-6, 1e-6), (1e6, 1e6), (1e-6, 1e6), (np.array([1e-6, 1, 1e3, 1e6]), 1e-6)]
)
def test_units(x_scale, y_scale, dtype):
    x, y, _ = data()
    plain, got = regression.fit(x, y), regression.fit(x * x_scale, y * y_scale)
    close(np.asarray(got.theta.mean) * x_scale / y_scale, plain.theta.mean, 1e-4)
    close(got.gamma.mean * y_scale**2, plain.gamma.mean, 1e-4)


def test_degenerate_designs(dtype):
    x, y, _ = data(50)
    with_ones = np.column_stack([np.ones(50), x])
    for constant in (0, 7):
        predicted = regression.predict(regression.fit(with_ones, np.full(50, constant)), with_ones)
        close(predicted.mean, np.full(50, constant), 0, 1e-5)
        assert np.all((predicted.variance > 0) & (predicted.variance < 1e-9))
    twice = np.column_stack([x, x[:, 0]])
    same(regression.predict(regression.fit(twice, y), twice), regression.predict(regression.fit(x, y), x), 1e-3)
    x, y, _ = data(5, 20)
    fit = regression.fit(x, y)
    assert_finite((fit, fit.theta.covariance))
    predicted = regression.predict(fit, x)
    near(predicted.mean, y, 1e-3)
    close(predicted.variance, np.full(5, 2 / fit.gamma.mean), 1e-3)


def test_longley(dtype):
    table = pd.read_csv(ROOT / "tests/reference/longley.csv")
    fit = regression.fit(table.assign(totemp=1), table["totemp"])
    assert np.max(np.abs(fit.theta.mean - np.array(LONGLEY)) / np.sqrt(fit.theta.variance)) < 0.01
    close(fit.gamma.mean**-0.5, 304.854073561965, 2e-3)


# Relevance priors are meant to shrink: a coefficient that they keep moves by less than its standard deviation.
@pytest.mark.parametrize(("relevance", "deviations"), [(False, 0.2), (True, 1)])
def test_timestamps_and_squared_years_keep_their_coefficients(relevance, deviations, dtype):
    rng, step = np.random.default_rng(0), np.arange(500)
    year = 1950 + step % 70
    for columns in ([step % 2, 1.7e9 + 1024 * step], [year, year**2]):
        x, y = np.column_stack([np.ones(500), *columns]), 0.6 * step + (year - 1980) ** 2 / 10 + rng.normal(size=500)
        expected = np.linalg.lstsq(x / x.max(0), y, rcond=0)[0] / x.max(0)
        theta = regression.fit(x, y, relevance=relevance).theta
        close(theta.mean[2], expected[2], 0, deviations * float(theta.variance[2]) ** 0.5)


def test_a_repeated_column_among_a_million_rows_in_float32():
    x, y, _ = data(10**6)
    once, twice = (regression.fit(own, y).theta.mean for own in (x, np.column_stack([x, x[:, 0]])))
    close(twice[1:-1], once[1:], 1e-4)


def test_memory_beyond_the_data_does_not_grow_with_the_rows():
    shapes = (jax.ShapeDtypeStruct(shape, jnp.float32) for shape in ((10**6, 16), (10**6,)))
    assert jax.jit(regression.fit).lower(*shapes).compile().memory_analysis().temp_size_in_bytes < 3e6


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"x": np.ones((2, 3))}, "Transpose `x`"),
        ({"y": np.ones(4)}, "a row for each"),
        ({"y": np.array([1, np.inf, 0])}, "must be finite"),
        ({"y": np.full(3, np.nan)}, "no data"),
        ({"weights": np.array([1, -1, 1])}, "`weights` must be finite and at least 0"),
        ({"theta_prior": V(np.zeros(3), np.eye(3))}, "of length 2"),
    ],
)
def test_bad_input_under_jit_too(change, text):
    given = {"x": np.eye(3, 2), "y": np.ones(3), **change}
    with pytest.raises(ValueError, match=text):
        regression.fit(**given)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=text):
        jax.jit(lambda given: regression.fit(**given).theta.mean)(given).block_until_ready()
