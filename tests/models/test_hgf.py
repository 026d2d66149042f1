"""The hierarchical Gaussian filter."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax

import mprules_jax as mp
from mprules_jax.models import hgf
from tests.helpers import assert_finite, check_gradient, close, near, reference, same

N, P = mp.NormalMeanVariance, mp.PointMass
MODEL = {"kappa": 1.0, "omega": -1.0, "top_variance": 0.02, "noise_variance": 0.05}
DEEP = MODEL | {"kappa": np.array([1.0, 1.0]), "omega": np.array([0.0, -4.0]), "top_variance": 0.003}


def simulate(shape, kappa, omega, top_variance, noise_variance, seed=0):
    """The levels, x first, and the observations."""
    rng = np.random.default_rng(seed)

    def walk(variance):
        return np.cumsum(rng.normal(size=shape) * variance**0.5, -1)

    levels = [walk(top_variance)]
    for k, w in zip(np.atleast_1d(kappa)[::-1], np.atleast_1d(omega)[::-1], strict=True):
        levels.insert(0, walk(np.exp(k * levels[0] + w)))
    return levels, levels[0] + rng.normal(size=shape) * noise_variance**0.5


@pytest.mark.parametrize("run", reference("models")[3:6], ids=lambda run: run["id"])
def test_the_same_fixed_points_as_rxinfer(run, x64):
    initial = [N(run["initialisation"][name]["mean"], run["initialisation"][name]["variance"]) for name in "xz"]
    parameters = dict(zip(MODEL, run["priors"].values(), strict=True))
    got = hgf.filter(
        run["inputs"]["y"], **parameters, initial=initial, algorithm=mp.GCVApproximation(mp.GaussHermiteCubature(20))
    )
    for level, name in zip(got.levels, "xz", strict=True):
        same(level, N(**run["converged"][name]), 1e-8)


def test_the_filter_is_the_rules_and_its_own_step(x64):
    y = simulate((40,), **MODEL)[1]
    got, known = hgf.filter(y, **MODEL), {"kappa": P(1.0), "omega": P(-1.0)}
    (x, z) = levels = hgf.init(y[0], omega=-1, noise_variance=0.05)
    for t, value in enumerate(y):
        z = mp.message(N, "out", m={"mean": z}, q={"variance": P(0.02)})
        options = {"m": {"y": N(value, 0.05), "x": x, "z": z}, "q": known, "algorithm": mp.GCVMomentMatching()}
        close(got.surprise[t], -mp.log_evidence(mp.GCV, **options), 1e-10)
        x, z = (mp.marginal(mp.GCV, name, **options) for name in "yz")
        levels, report = hgf.step(levels, value, **MODEL)
    last = jax.tree.map(lambda leaf: leaf[-1], (got.levels, got.predictions))
    same(last, ((x, z), report.prediction), 1e-10)
    same(levels, (x, z), 1e-10)


@pytest.mark.parametrize("top_variance", [0.01, 0.1, 0.5])
def test_close_to_the_same_filter_on_a_dense_grid(top_variance):
    model = MODEL | {"top_variance": top_variance}
    y, t = simulate((200,), **model, seed=2)[1], np.linspace(-12, 12, 4001)
    x, v, z, w, expected = y[0], 0.05 + np.exp(-1), 0.0, 1.0, []
    for value in y:
        grid = z + (w + top_variance) ** 0.5 * t
        spread = v + np.exp(grid - 1) + 0.05
        weights = softmax(-(t**2 + np.log(spread) + (value - x) ** 2 / spread) / 2)
        means = value - 0.05 * (value - x) / spread
        x, z = weights @ means, weights @ grid
        v, w = weights @ (0.05 * (1 - 0.05 / spread) + (means - x) ** 2), weights @ (grid - z) ** 2
        expected.append(z)
    assert np.sqrt(np.mean((hgf.filter(y, **model).levels[1].mean - np.array(expected)) ** 2)) < 2e-3


@pytest.mark.parametrize("model", [MODEL, DEEP], ids=["two levels", "three levels"])
def test_intervals_cover_and_smoothing_helps(model):
    truth, y = simulate((60, 400), **model)
    y[:, 200:210] = np.nan
    initial = [N(0, 1e-6)] * len(truth)
    filtered, smoothed = (run(y, **model, initial=initial) for run in (hgf.filter, hgf.smooth))
    for actual, before, after in zip(truth, filtered.levels, smoothed.levels, strict=True):
        for level in (before, after):
            assert 0.85 < np.mean((actual - level.mean) ** 2 < 1.645**2 * level.variance) < 0.95
        assert np.mean(np.abs(actual - after.mean)) < np.mean(np.abs(actual - before.mean))
    same(jax.tree.map(lambda leaf: leaf[59], filtered), hgf.filter(y[59], **model, initial=initial), 1e-3)


def test_a_batch_in_groups_is_each_series_alone(one_device):
    y = simulate((301, 30), **MODEL)[1]
    y[[35, 280], 10:] += 100
    batch = hgf.filter(y, **MODEL)
    for index in (0, 35, 100, 280, 300):
        same(jax.tree.map(lambda leaf, at=index: np.asarray(leaf)[at], batch), hgf.filter(y[index], **MODEL), 1e-4)


def test_three_levels_under_the_variational_rules():
    truth, y = simulate((300,), **DEEP)
    got = hgf.filter(y, **DEEP, algorithm=mp.GCVApproximation())
    assert_finite(got)
    assert np.sqrt(np.mean((got.levels[1].mean - truth[1]) ** 2)) < 0.7


@pytest.mark.parametrize(("model", "algorithm"), [(DEEP, None), (MODEL, mp.GCVApproximation())])
def test_gradients_with_a_gap(model, algorithm, x64):
    y = simulate((12,), **model)[1]
    y[5] = np.nan
    check_gradient(lambda y, model: hgf.smooth(y, **model, algorithm=algorithm), (y, model), 1e-4)


def test_a_table_with_a_series_in_each_column_is_refused():
    with pytest.raises(ValueError, match=r"Pass `table\.T`"):
        hgf.filter(pd.DataFrame(np.zeros((50, 3))), **MODEL)


def test_a_missing_step_is_a_longer_one_for_a_known_volatility():
    model, y = MODEL | {"kappa": 0.0}, [0.3, np.nan, 0.5]
    gap, long = hgf.filter(pd.Series(y, dtype="Float64"), **model), hgf.filter([0.3, 0.5], dt=[1, 2], **model)
    close(gap.log_evidence, long.log_evidence)
    same(*(jax.tree.map(lambda leaf: leaf[-1], own.levels) for own in (gap, long)))
    assert gap.surprise[1] == 0


@pytest.mark.parametrize("model", [MODEL, DEEP], ids=["two levels", "three levels"])
def test_a_shock_and_a_long_gap(model, dtype):
    def evidence(y, model):
        result = hgf.filter(y, **model)
        return result.log_evidence, result

    both = jax.jit(jax.value_and_grad(evidence, (0, 1), has_aux=True))
    shock, gap = np.repeat([0.0, 100.0], [2000, 20]), np.repeat([0, np.nan, 50], [1, 2000, 19])
    first = np.arange(np.size(model["omega"])).reshape(np.shape(model["omega"])) == 0
    for y, omega, top in ((shock, 0, 0.01), (shock, 40, 0.01), (shock, -40, 0.01), (gap, 0, 0.1)):
        (_, got), slope = both(
            y, model | {"omega": np.where(first, omega, -4.0), "top_variance": top, "noise_variance": 1.0}
        )
        assert_finite((got, slope))
        assert all(np.all(level.variance > 0) for level in got.levels)
        close(got.levels[0].mean[-1], y[-1], 0, 1)


@pytest.mark.parametrize("scale", [1e-6, 1e6])
def test_units(scale, dtype):
    y = simulate((200,), **MODEL)[1]
    plain = hgf.smooth(y, **MODEL)
    got = hgf.smooth(y * scale, **MODEL | {"omega": 2 * np.log(scale) - 1, "noise_variance": 0.05 * scale**2})
    same(got.levels[1], plain.levels[1], 1e-4)
    near(got.levels[0].mean / scale, plain.levels[0].mean, 1e-5)
    close(got.log_evidence + 200 * np.log(scale), plain.log_evidence, 1e-4)


def test_a_fit_recovers_the_parameters():
    y = simulate((30, 300), **MODEL | {"kappa": 0.7, "top_variance": 0.02})[1]
    fit = hgf.fit(y, initial=[N(0, 1e-4), N(0, 1e-4)])
    assert fit.converged
    assert np.all(np.diff(fit.free_energy) <= 0)
    close([fit.kappa**2 * fit.top_variance, fit.noise_variance, np.exp(fit.omega)], [0.0098, 0.05, np.exp(-1)], 0.25)
    close(hgf.filter(y, **fit.parameters, initial=[N(0, 1e-4), N(0, 1e-4)]).log_evidence.sum(), fit.log_evidence)
    only = hgf.fit(y, **MODEL, learn=["kappa"], initial=[N(0, 1e-4), N(0, 1e-4)])
    close([only.kappa, only.omega], [0.7, -1], 0.1)


@pytest.mark.parametrize(
    ("change", "text"),
    [
        ({"observations": np.array([0, np.inf])}, "must be finite, or NaN"),
        ({"observations": np.full(2, np.nan)}, "no data"),
        ({"observations": np.zeros(0)}, "not empty"),
        ({"noise_variance": -1.0}, "`noise_variance` must be finite and at least 0"),
        ({"kappa": np.ones(2), "omega": np.ones(3)}, "one entry for each level"),
        ({"dt": np.array([1, 0])}, "`dt` must be positive"),
        ({"initial": [N(0, 1)]}, "must hold 2 single normals"),
    ],
)
def test_bad_input_under_jit_too(change, text):
    given = {"observations": np.zeros(2), **MODEL, **change}
    with pytest.raises(ValueError, match=text):
        hgf.filter(**given)
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match=text):
        jax.jit(lambda given: hgf.filter(**given).levels[0].mean)(given).block_until_ready()
