"""What every distribution offers, and the checks that constructors share."""

import abc
import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers, as_float, evaluate_now, float_type, is_concrete, unify
from ..numerics.batching import broadcast_call

Owner = TypeVar("Owner", bound="Distribution")
Result = TypeVar("Result")


def batched(method: Callable[[Owner], Result]) -> Callable[[Owner], Result]:
    """Compile a method written for one distribution, and map it over the batch axes."""

    @functools.partial(jax.jit, inline=True)
    def mapped(self: Owner) -> Result:
        return broadcast_call(method, [unify(self)], [self.batch_shape])

    @functools.wraps(method)
    def call(self: Owner) -> Result:
        return mapped(self)

    return call


class Distribution(eqx.Module):
    """A distribution, or an unnormalised message, as a pytree of float arrays.

    Leading axes, such as those that `vmap` and `scan` add, are a batch. A subclass writes `_log_prob`,
    `_entropy` and `_sample` for a single distribution.
    """

    @property
    @abc.abstractmethod
    def batch_shape(self) -> tuple[int, ...]:
        """The leading axes, which index separate distributions."""

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of the variable. A category counts as a one-hot array."""
        return ()

    @property
    def dtype(self) -> np.dtype:
        """The float type of the parameters."""
        return float_type(jax.tree.leaves(self))

    def log_prob(self, value: Numbers) -> Float[Array, "..."]:
        """The log density at `value`, whose leading axes broadcast against the batch."""
        point = as_float(value, "value")
        shape = self._value_shape
        if point.shape[point.ndim - len(shape) :] != shape:
            raise ValueError(f"`value` must end in the shape {shape}; got {point.shape}.")
        return _log_prob(self, point)

    @batched
    def entropy(self) -> Float[Array, "..."]:
        """−E[log p], in nats."""
        return self._entropy()

    def sample(self, *, seed: int | PRNGKeyArray, sample_shape: int | Sequence[int] = ()) -> Array:
        """Independent draws, with the axes `sample_shape` before the batch."""
        return _sample(self, as_key(seed), tuple(np.atleast_1d(sample_shape).astype(int).tolist()))

    def defect(self) -> str | None:
        """Why these concrete parameters cannot be normalised, or None if they can."""
        return None

    @property
    def _value_shape(self) -> tuple[int, ...]:
        return self.event_shape

    def _log_prob(self, value: Array) -> Array:
        raise NotImplementedError(f"{type(self).__name__} defines no log density.")

    def _entropy(self) -> Array:
        raise NotImplementedError(f"{type(self).__name__} defines no entropy.")

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        raise NotImplementedError(f"{type(self).__name__} defines no sampler.")

    def _shown(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self) if not f.metadata.get("static")}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={show(v)}' for k, v in self._shown().items())})"


@functools.partial(jax.jit, inline=True)
def _log_prob(dist: Distribution, point: Array) -> Array:
    shapes = [dist.batch_shape, point.shape[: point.ndim - len(dist._value_shape)]]
    return broadcast_call(type(dist)._log_prob, unify([dist, point]), shapes)


@functools.partial(jax.jit, static_argnums=2, inline=True)
def _sample(dist: Distribution, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    batch = dist.batch_shape
    keys = jax.random.split(key, batch) if batch else key
    draws = broadcast_call(lambda one, k: one._sample(k, shape), [unify(dist), keys], [batch, batch])
    return jnp.moveaxis(draws, range(len(batch)), range(len(shape), len(shape) + len(batch)))


def as_key(seed: int | PRNGKeyArray) -> PRNGKeyArray:
    """A random key, from a key or from a whole number."""
    if isinstance(seed, int | np.integer):
        return jax.random.key(seed)
    if not isinstance(seed, jax.Array | np.ndarray):
        raise ValueError(f"A key or seed must be a whole number or a jax.random.key; got {seed!r}.")
    return seed


def show(value: Any) -> str:
    """A short text for a parameter: its values if they are few and known, else its type and shape."""
    if not isinstance(value, jax.Array | np.ndarray):
        return repr(value)
    if not is_concrete(value) or math.prod(value.shape) > 12:
        return f"{value.dtype.name}[{', '.join(map(str, value.shape))}]"

    def nested(item: Any) -> str:
        return f"[{', '.join(map(nested, item))}]" if isinstance(item, list) else f"{item:.5g}"

    return nested(np.asarray(value).tolist())


def parameters(owner: object, **values: tuple[Numbers, int]) -> list[Array]:
    """Each (value, rank of one event) as an array, all of one float type and one batch shape."""
    arrays = [as_float(value, name) for name, (value, _) in values.items()]
    batches = []
    for array, (name, (_, rank)) in zip(arrays, values.items(), strict=True):
        if array.ndim < rank or 0 in array.shape[array.ndim - rank :]:
            kind = {1: "a vector", 2: "a matrix"}.get(rank, f"an array with {rank} axes")
            raise ValueError(f"{type(owner).__name__}: `{name}` must be {kind}; got shape {array.shape}.")
        batches.append(array.shape[: array.ndim - rank])
    if len({(batch, array.dtype) for batch, array in zip(batches, arrays, strict=True)}) == 1:
        return arrays
    try:
        full = jnp.broadcast_shapes(*batches)
    except ValueError:
        shapes = " and ".join(f"`{name}` {a.shape}" for name, a in zip(values, arrays, strict=True))
        raise ValueError(f"{type(owner).__name__}: the shapes of {shapes} do not match.") from None
    pairs = zip(evaluate_now(unify, arrays), batches, strict=True)
    return [evaluate_now(jnp.broadcast_to, array, full + array.shape[len(batch) :]) for array, batch in pairs]


def require(owner: object, name: str, value: Array, test: Callable[[Any], Any], needs: str) -> None:
    """Raise `ValueError` if `value` is concrete and `test` fails anywhere on it."""
    if not is_concrete(value):
        return
    host = np.asarray(value)
    passed = np.asarray(test(host))
    if not passed.all():
        raise ValueError(f"{type(owner).__name__}: `{name}` must be {needs}. Got {show(host[~passed][0, ...])}.")
