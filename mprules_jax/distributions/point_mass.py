"""An observed value."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers, as_float, evaluate_now
from ..numerics.safe import safe_log
from .base import Distribution, require


class PointMass(Distribution):
    """All the mass on `value`: an observation, or a known parameter.

    The whole array is one event. An observed category is a one-hot vector; see `category`.
    """

    value: Float[Array, "..."]

    def __init__(self, value: Numbers) -> None:
        self.value = as_float(value, "value")

    @classmethod
    def category(cls, index: Numbers, size: int) -> "PointMass":
        """Category `index` of `size`, counted from 0. A traced index out of range gives NaN."""
        point = cls(index)
        needs = f"a whole number from 0 to {size - 1}; categories count from 0"
        require(point, "index", point.value, lambda i: np.isin(i, np.arange(size)), needs)
        return cls(evaluate_now(_one_hot, point.value, np.arange(size)))

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return ()

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.value.shape

    @property
    def mean(self) -> Float[Array, "..."]:
        """The value."""
        return self.value

    @property
    def variance(self) -> Float[Array, "..."]:
        """Zeros, one for each entry."""
        return jnp.zeros_like(self.value)

    @property
    def covariance(self) -> Float[Array, "..."]:
        """Zero, as a matrix for a vector."""
        return jnp.zeros_like(self.value, shape=self.value.shape + self.value.shape[-1:])

    @property
    def probs(self) -> Float[Array, "..."]:
        """The value, read as probabilities."""
        return self.value

    @property
    def logits(self) -> Float[Array, "..."]:
        """The logarithm of the value."""
        return safe_log(self.value)

    mean_log = logits

    def _log_prob(self, value: Array) -> Array:
        return jnp.where(jnp.all(value == self.value), 0, -jnp.inf).astype(value.dtype)

    def _entropy(self) -> Array:
        return jnp.zeros((), self.dtype)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jnp.broadcast_to(self.value, shape + self.value.shape)


@jax.jit
def _one_hot(index: Array, categories: Array) -> Array:
    hits = jnp.equal(*jnp.broadcast_arrays(index[..., None], categories.astype(index.dtype)))
    return jnp.where(jnp.any(hits, axis=-1, keepdims=True), hits.astype(index.dtype), jnp.nan)
