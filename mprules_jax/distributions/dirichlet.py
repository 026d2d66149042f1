"""The distribution of a tensor of probabilities."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jax.scipy.special import xlogy
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers, as_float
from ..numerics.safe import ratio
from ..numerics.special import digamma_rest, log_gamma_rest
from .base import Distribution, batched, parameters, require
from .checks import positive


class DirichletCollection(Distribution):
    """Independent Dirichlets, one for each fibre along the `out` axis of `concentration[out, in, ...]`.

    The tensor is the last `event_ndim` axes (by default, all), and `out` is the first of them.
    """

    concentration: Float[Array, "..."]
    event_ndim: int = eqx.field(static=True)

    def __init__(self, concentration: Numbers, event_ndim: int | None = None) -> None:
        array = as_float(concentration, "concentration")
        self.event_ndim = max(array.ndim if event_ndim is None else event_ndim, 1)
        (self.concentration,) = parameters(self, concentration=(array, self.event_ndim))
        needs = "positive and finite; for a known tensor, which may have zeros, use PointMass"
        require(self, "concentration", self.concentration, positive, needs)

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.concentration.shape[: -self.event_ndim]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return self.concentration.shape[-self.event_ndim :]

    @property
    def total(self) -> Float[Array, "..."]:
        """The sum of each fibre's concentrations, with an `out` axis of length 1."""
        return jnp.sum(self.concentration, len(self.batch_shape), keepdims=True)

    @property
    def mean(self) -> Float[Array, "..."]:
        """E[A]."""
        return ratio(self.concentration, self.total)

    @property
    def variance(self) -> Float[Array, "..."]:
        """The variance of each entry."""
        return self.mean * (1 - self.mean) / (self.total + 1)

    @property
    @batched
    def mean_log(self) -> Float[Array, "..."]:
        """E[log A]."""
        return jnp.log(self.mean) + digamma_rest(self.concentration) - digamma_rest(self.total)

    def _log_prob(self, value: Array) -> Array:
        a, mean = self.concentration, self.mean
        entries = xlogy(a - 1, ratio(value, mean)) - jnp.log(mean) - log_gamma_rest(a)
        return jnp.where(jnp.any(value < 0), -jnp.inf, jnp.sum(entries) + jnp.sum(log_gamma_rest(self.total)))

    def _entropy(self) -> Array:
        def excess(a: Array) -> Array:
            return jnp.sum(log_gamma_rest(a) - a * digamma_rest(a))

        return excess(self.concentration) - excess(self.total) + jnp.sum(self.mean_log)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        logs = jax.random.loggamma(key, self.concentration, shape + self.event_shape, self.dtype)
        return jax.nn.softmax(logs, axis=len(shape))
