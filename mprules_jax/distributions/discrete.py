"""Distributions of one category, and of several together. Both store normalised logarithms."""

import functools
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers, as_float, evaluate_now
from ..numerics.safe import log_normalise, safe_log, weigh
from .base import Distribution, parameters, require
from .checks import non_negative, sums_to_one


class Discrete(Distribution):
    """A table of probabilities."""

    logits: eqx.AbstractVar[Float[Array, "..."]]
    event_ndim: eqx.AbstractVar[int]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.logits.shape[: -self.event_ndim]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.logits.shape[-self.event_ndim :]

    @property
    def probs(self) -> Float[Array, "..."]:
        """The probabilities."""
        return jnp.exp(self.logits)

    @property
    def mean(self) -> Float[Array, "..."]:
        """The mean of the one-hot variable: the probabilities."""
        return self.probs

    @property
    def variance(self) -> Float[Array, "..."]:
        """The variance of each entry of the one-hot variable."""
        return -self.probs * jnp.expm1(self.logits)

    def _log_prob(self, value: Array) -> Array:
        index, sizes = jnp.atleast_1d(value), np.array(self.event_shape, value.dtype)
        valid = jnp.all((index >= 0) & (index < sizes) & (index == jnp.round(index)))
        outside = jnp.where(jnp.isnan(index).any(), jnp.nan, -jnp.inf)
        return jnp.where(valid, self.logits[tuple(index.astype(int))], outside)

    def _entropy(self) -> Array:
        return -jnp.sum(weigh(self.probs, self.logits))

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        flat = jax.random.categorical(key, self.logits.ravel(), shape=shape)
        return jnp.stack(jnp.unravel_index(flat, self.event_shape), -1).reshape(shape + self._value_shape)

    def _shown(self) -> dict[str, Any]:
        return {"probs": self.probs if isinstance(self.logits, jax.Array) else self.logits}

    def _with_logits(self, logits: Array) -> Self:
        """The same class, holding `logits` that are already normalised."""
        return jax.tree.unflatten(jax.tree.structure(self), [logits])


def _normalised(owner: Discrete, probs: Numbers, logits: Numbers, rank: int | None) -> tuple[Array, int]:
    if (probs is None) == (logits is None):
        raise ValueError(f"{type(owner).__name__} takes either `probs` or `logits=`.")
    name = "logits" if probs is None else "probs"
    table = as_float(logits if probs is None else probs, name)
    rank = max(table.ndim if rank is None else rank, 1)
    (table,) = parameters(owner, **{name: (table, rank)})
    axes = tuple(range(-rank, 0))
    if probs is None:
        require(owner, name, table, lambda x: x < np.inf, "finite or −inf")
    else:
        require(owner, name, table, non_negative, "finite and at least 0 (pass logarithms as `logits=`)")
        fix = "" if isinstance(owner, Categorical) else "; a batch of tables needs `event_ndim=`"
        require(owner, name, table, lambda p: sums_to_one(p, axes), f"normalised, with a sum of 1{fix}")
    return evaluate_now(_log_table, table, axes, probs is None), rank


@functools.partial(jax.jit, static_argnums=(1, 2), inline=True)
def _log_table(table: Array, axes: tuple[int, ...], in_logs: bool) -> Array:
    return log_normalise(table if in_logs else safe_log(table), axes)[0]


class Categorical(Discrete):
    """One category out of K, from `probs` or from unnormalised `logits`. Its values are indices from 0."""

    logits: Float[Array, "... k"]

    def __init__(self, probs: Numbers = None, *, logits: Numbers = None) -> None:
        self.logits, _ = _normalised(self, probs, logits, 1)

    @property
    def event_ndim(self) -> int:
        """1: the last axis holds the categories."""
        return 1

    @property
    def _value_shape(self) -> tuple[int, ...]:
        return ()


class Contingency(Discrete):
    """The joint of several categories, one on each of the last `event_ndim` axes (by default, all).

    Its values are vectors of indices.
    """

    logits: Float[Array, "..."]
    event_ndim: int = eqx.field(static=True)

    def __init__(self, probs: Numbers = None, *, logits: Numbers = None, event_ndim: int | None = None) -> None:
        self.logits, self.event_ndim = _normalised(self, probs, logits, event_ndim)

    @property
    def _value_shape(self) -> tuple[int, ...]:
        return (len(self.event_shape),)


def table(logits: Array) -> Discrete:
    """The single distribution over all the axes of unnormalised `logits`."""
    return Categorical(logits=logits) if logits.ndim == 1 else Contingency(logits=logits)
