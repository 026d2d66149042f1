"""Where a fit starts, and which of its runs wins."""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from ...distributions import DirichletCollection
from ...numerics.arrays import align
from ..iteration import Run
from .chain import Steps
from .emissions import family_of


class Parameters(NamedTuple):
    """Distributions of an HMM's three parameters. A known one is a `PointMass`."""

    initial: Any
    transition: Any
    emission: Any


def with_counts(prior: Any, counts: Array) -> Any:
    return DirichletCollection(prior.concentration + counts) if isinstance(prior, DirichletCollection) else prior


def random_start(priors: Parameters, points: Array, steps: Steps, key: PRNGKeyArray) -> Parameters:
    """Random emissions, and transitions that stay in their state with a random probability."""
    shape, (stay_key, emission_key) = priors.transition.event_shape, jax.random.split(key)
    stay = jax.random.uniform(stay_key, (), points.dtype, 0.3, 0.9)
    matrix = stay * jnp.eye(shape[0], dtype=points.dtype) + (1 - stay) / shape[0]
    counts = jnp.sum(steps.live, dtype=points.dtype) / math.prod(shape[1:]) * align(matrix, len(shape))
    emission = family_of(priors.emission).guess(priors.emission, points, steps.observed, shape[0], emission_key)
    return Parameters(priors.initial, with_counts(priors.transition, counts), emission)


def best_of(
    run: Callable[[Parameters], Run],
    guess: Callable[[PRNGKeyArray], Parameters],
    priors: Parameters,
    key: PRNGKeyArray,
    restarts: int,
) -> Run:
    """The best of the random starts, and of one more start from that with its least used state emptied.

    Random starts tend to split a true state in two when there are states to spare, and never undo it.
    """
    keys = jax.random.split(key, restarts + (restarts > 1))

    def attempt(best: Run, index: Array) -> tuple[Run, None]:
        start = jax.tree.map(
            functools.partial(jnp.where, index < restarts), guess(keys[index]), _emptied(best.state, priors)
        )
        new = run(start)
        better = (index == 0) | (new.free_energy[-1] < best.free_energy[-1])
        return jax.tree.map(functools.partial(jnp.where, better), new, best), None

    nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(run, priors))
    return jax.lax.scan(attempt, nothing, jnp.arange(len(keys)))[0]


def _emptied(current: Parameters, priors: Parameters) -> Parameters:
    """The parameters with all that concerns the least entered state back at its prior."""
    table = jax.tree.leaves(current.transition)[0]
    spare = jnp.arange(len(table)) == jnp.argmin(jnp.sum(table.reshape(len(table), -1), 1))
    symbols = isinstance(priors.emission, DirichletCollection)
    masks = (spare, spare[:, None] | spare[None], spare[None] if symbols else spare)
    return Parameters._make(
        jax.tree.map(lambda new, old, mask=mask: jnp.where(align(mask, new.ndim), old, new), own, prior)
        for own, prior, mask in zip(current, priors, masks, strict=True)
    )
