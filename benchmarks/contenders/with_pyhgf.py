"""pyhgf, from an environment of its own: its step in one jitted scan that keeps only what ours returns."""

import math
from typing import Any

from pyhgf.model import Network  # before JAX, as pyhgf asks

# isort: split
import jax
import jax.numpy as jnp

from .. import data
from ..timing import Task


def volatility(dtype: str, steps: int, batch: int = 0, update: str = "unbounded", **variances: float) -> Task:
    _, omega, top_variance, noise = (data.HGF | variances).values()
    network = (
        Network(volatility_updates=update)
        .add_nodes(precision=1 / noise, expected_precision=1 / noise)
        .add_nodes(value_children=0, tonic_volatility=omega, precision=1 / (noise + math.exp(omega)))
        .add_nodes(volatility_children=1, tonic_volatility=math.log(top_variance))
        .create_belief_propagation_fn()
    )

    def step(state: Any, y: jax.Array) -> tuple[Any, list[jax.Array]]:
        state, _ = network.scan_fn(state, ((y[None],), (1,), 1.0, None))
        filtered = [state[node][name] for node in (1, 2) for name in ("mean", "precision")]
        return state, [*filtered, state[1]["expected_mean"], state[1]["expected_precision"]]

    def series(y: jax.Array) -> list[jax.Array]:
        start = network.attributes | {1: network.attributes[1] | {"mean": y[0]}}
        return jax.lax.scan(step, start, y)[1]

    y = jnp.asarray(data.volatile_series(steps, batch, **variances), dtype)
    every = jax.jit(jax.vmap(series) if batch else series)
    return Task(lambda: every(y), lambda result: {"x": result[0], "_z": result[2]})
