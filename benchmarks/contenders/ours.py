"""This library, through its public calls, with all its checks of the input."""

import jax
import jax.numpy as jnp
import numpy as np

import mprules_jax as mp
from mprules_jax.models import hgf, hmm, regression

from .. import data
from ..timing import Task


def smoother(dtype: str, **size: int) -> Task:
    inputs = jax.device_put(data.hmm(dtype, **size))
    return Task(lambda: hmm.smooth(*inputs), lambda result: result._asdict())


def gradient(dtype: str, **size: int) -> Task:
    inputs, both = jax.device_put(data.hmm(dtype, **size)), jax.jit(jax.grad(hmm.log_evidence, (1, 2)))
    return Task(lambda: both(*inputs), lambda result: {"transition": result[0], "log_likelihoods": result[1]})


def variational_fit(dtype: str, states: int, steps: int) -> Task:
    observed, *concentrations = data.symbols(states, steps)
    start = hmm.Parameters(*(mp.DirichletCollection(c.astype(dtype)) for c in (np.ones(states), *concentrations)))
    options = {"n_symbols": data.SYMBOLS, "start": start, "max_iterations": data.ITERATIONS, "tolerance": None}
    return Task(
        lambda: hmm.fit(observed, states, key=0, **options),
        lambda fit: {"free_energy": fit.free_energy, "transition": fit.transition.concentration},
    )


def volatility(dtype: str, steps: int, batch: int = 0, variational: bool = False, **variances: float) -> Task:
    y = jnp.asarray(data.volatile_series(steps, batch, **variances), dtype)
    options = data.HGF | variances | {"algorithm": mp.GCVApproximation() if variational else None}
    return Task(lambda: hgf.filter(y, **options), lambda r: {"x": r.levels[0].mean, "_z": r.levels[1].mean})


def linear_regression(dtype: str, **size: int) -> Task:
    inputs = jax.device_put(data.regression(dtype, **size))
    return Task(lambda: regression.fit(*inputs), lambda fit: {"theta": fit.theta.mean, "gamma": fit.gamma.mean})


def compiled_flow(dtype: str, dim: int) -> mp.CompiledFlowModel:
    params, orders = data.flow(dtype, dim)
    coupling = mp.AdditiveCouplingLayer(mp.PlanarFlow(), permute=False)
    layers = [layer for order in orders for layer in (coupling, mp.PermutationLayer(order))]
    return mp.FlowModel(dim, layers).compile(params.ravel())


def flow(dtype: str, count: int, dim: int, unscented: bool) -> Task:
    algorithm = mp.FlowApproximation(compiled_flow(dtype, dim), mp.Unscented() if unscented else mp.Linearization())
    inputs = jax.device_put(data.normals(dtype, count, dim))

    def one(algorithm: mp.FlowApproximation, *moments: jax.Array) -> mp.MvNormalMeanCovariance:
        return mp.message(mp.Flow, "out", m={"in": mp.MvNormalMeanCovariance(*moments)}, algorithm=algorithm)

    every = jax.jit(jax.vmap(one, (None, 0, 0)))
    return Task(lambda: every(algorithm, *inputs), lambda r: {"mean": r.mean, "covariance": r.covariance})
