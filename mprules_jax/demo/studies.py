"""Four small studies. Each returns what it found in words, and the results behind them."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array

import mprules_jax as mp

from .. import datasets
from ..models import hgf, hmm, regression, state_space


class Study(NamedTuple):
    """A title, the findings, and the arrays to plot."""

    title: str
    findings: list[str]
    results: dict[str, Any]


def regimes() -> Study:
    """A hidden Markov model of the Nile."""
    year, volume = datasets.nile().values()
    fit = hmm.fit(volume, 2, key=0, emission="gaussian")
    marginals = np.asarray(hmm.smooth(fit.initial, fit.transition, hmm.log_likelihoods(fit.emission, volume)).marginals)
    means = np.asarray(fit.emission.mean)[:, 0]
    low = marginals[:, np.argmin(means)]
    change = np.argmax(low > 0.5)
    findings = [
        f"The river has two regimes, with yearly flows near {means.max() / 10:.0f} and {means.min() / 10:.0f} km³.",
        f"It dropped to the lower one in {year[change]:.0f}, and was there in {np.sum(low[change:] > 0.5)} of the "
        f"{len(low) - change} years from then on.",
    ]
    title = "Did the Nile change? (DiscreteTransition: a hidden Markov model)"
    return Study(title, findings, {"year": year, "volume": volume, "level": marginals @ means})


def volatility() -> Study:
    """A hierarchical Gaussian filter on three economic series at once."""
    economy, names = datasets.us_economy(), ("GDP", "consumption", "investment")
    growth = 100 * np.diff(np.log([economy[name.lower()] for name in names]))
    paths, year = np.cumsum(growth - growth.mean(1, keepdims=True), 1), economy["year"][1:]

    def smooth(path: Array, omega: Array) -> mp.NormalMeanVariance:
        z = hgf.smooth(path, kappa=1, omega=omega, top_variance=0.03, noise_variance=jnp.exp(omega) / 100).levels[1]
        return mp.NormalMeanVariance(z.mean + omega, z.variance)

    log_variance = jax.jit(jax.vmap(smooth))(paths, np.log(growth.var(1)))
    swings, calm = np.exp(np.asarray(log_variance.mean) / 2), (year >= 1985) & (year < 2007)
    findings = [
        f"Quarterly swings in {name} were ±{own[year < 1985].mean():.2f} % before 1985, ±{own[calm].mean():.2f} % "
        f"until 2006, and ±{own[-1]:.2f} % in 2009."
        for name, own in zip(names, swings, strict=True)
    ]
    title = "How turbulent was the US economy? (GCV: a hierarchical Gaussian filter)"
    return Study(title, findings, {"year": year, "log_variance": jax.tree.map(lambda leaf: leaf[0], log_variance)})


def okun() -> Study:
    """A regression of the yearly change in unemployment on growth."""
    economy = datasets.us_economy()
    growth, change = 100 * np.diff(np.log(economy["gdp"][::4])), np.diff(economy["unemployment"][::4])
    fit = regression.fit(np.column_stack([np.ones_like(growth), growth]), change)
    (intercept, slope), doubt = np.asarray(fit.theta.mean), np.sqrt(fit.theta.variance[1])
    findings = [
        f"Each extra 1 % of growth in a year lowers unemployment by {-slope:.2f} ± {doubt:.2f} points.",
        f"It takes {-intercept / slope:.1f} % growth just to keep unemployment steady.",
    ]
    title = "Does growth make jobs? (SoftDot: Bayesian regression)"
    return Study(title, findings, {"growth": growth, "change": change, "fit": fit})


def cycle() -> Study:
    """A state-space model of sunspots, whose transition is a flow learned by gradient."""
    year, count = datasets.sunspots().values()
    root, known = np.sqrt(count), year < 1950
    centre, scale = root[known].mean(), root[known].std()
    y = (root - centre) / scale
    model = mp.FlowModel(2, [mp.AdditiveCouplingLayer(mp.PlanarFlow())] * 2)

    def run(params: dict[str, Array], y: Any) -> state_space.Result:
        return state_space.filter(
            y,
            initial=mp.MvNormalMeanCovariance([0, 0], np.eye(2)),
            transition=mp.FlowApproximation(model.compile(params["flow"])),
            transition_covariance=jnp.diag(jnp.exp(params["noise"][:2])),
            observation=[[1, 0]],
            observation_covariance=jnp.exp(params["noise"][2]),
        )

    optimiser = optax.chain(optax.clip_by_global_norm(10.0), optax.adam(optax.cosine_decay_schedule(0.02, 300)))

    def step(_: int, state: Any) -> Any:
        gradient = jax.grad(lambda params: -run(params, y[known]).log_evidence)(state[0])
        updates, memory = optimiser.update(gradient, state[1])
        return optax.apply_updates(state[0], updates), memory

    # The start is a rough oscillator: the first coupling pulls back towards 0, and the second moves on.
    start = {"flow": jnp.array([-4.0, 0.35, 0.0, 0.1, 0.5, 0.0]), "noise": jnp.full(3, -2.0)}
    params = jax.lax.fori_loop(0, 300, step, (start, optimiser.init(start)))[0]
    states = run(params, y).states.mean[:-1]
    ahead = (centre + scale * np.asarray(model.compile(params["flow"]).forward(states))[:, 0]) ** 2
    errors = [np.abs(guess - count[1:])[~known[1:]].mean() for guess in (ahead, count[:-1])]
    findings = [
        f"Trained on 1700–1949, it predicts each later year's sunspot number to within {errors[0]:.0f} on average.",
        f"Guessing the same as last year is off by {errors[1]:.0f}.",
    ]
    title = "Can we predict the sun's cycle? (Flow: a learned state-space model)"
    return Study(title, findings, {"year": year[~known], "count": count[~known], "ahead": ahead[~known[1:]]})


STUDIES = (regimes, volatility, okun, cycle)
