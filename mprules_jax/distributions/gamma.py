"""Gamma distributions, for precisions and variances."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import digamma, xlogy
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers
from ..numerics.safe import ratio
from ..numerics.special import digamma_rest, log_gamma_rest
from .base import Distribution, parameters, require
from .checks import non_negative, positive


class Gamma(Distribution):
    """Any gamma. A rate of 0 makes it the unnormalised message x^(shape − 1)."""

    shape: eqx.AbstractVar[Float[Array, "..."]]
    rate: eqx.AbstractVar[Float[Array, "..."]]
    scale: eqx.AbstractVar[Float[Array, "..."]]

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.shape.shape

    @property
    def mean(self) -> Float[Array, "..."]:
        """shape / rate."""
        return ratio(self.shape, self.rate)

    @property
    def variance(self) -> Float[Array, "..."]:
        """shape / rate²."""
        return ratio(self.mean, self.rate)

    @property
    def mean_log(self) -> Float[Array, "..."]:
        """E[log x]."""
        return digamma(self.shape) - jnp.log(self.rate)

    def defect(self) -> str | None:
        stored = np.asarray(jax.tree.leaves(self)[1])
        return None if positive(stored).all() else "its rate is 0, so it has no mean"

    def _log_prob(self, value: Array) -> Array:
        a, flat = self.shape, self.rate == 0
        mean = ratio(a, jnp.where(flat, 1, self.rate))
        relative = ratio(value, mean)
        proper = xlogy(a - 1, relative) - a * (relative - 1) - log_gamma_rest(a) - jnp.log(mean)
        return jnp.where(value < 0, -jnp.inf, jnp.where(flat, xlogy(a - 1, value), proper))

    def _entropy(self) -> Array:
        return jnp.log(self.mean) + log_gamma_rest(self.shape) + (1 - self.shape) * digamma_rest(self.shape)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return jax.random.gamma(key, self.shape, shape, self.dtype) * self.scale


class GammaShapeRate(Gamma):
    """The gamma with density ∝ x^(shape − 1) exp(−rate · x)."""

    shape: Float[Array, "..."]
    rate: Float[Array, "..."]

    def __init__(self, shape: Numbers, rate: Numbers) -> None:
        self.shape, self.rate = parameters(self, shape=(shape, 0), rate=(rate, 0))
        require(self, "shape", self.shape, positive, "positive and finite")
        require(self, "rate", self.rate, non_negative, "finite and at least 0")

    @property
    def scale(self) -> Float[Array, "..."]:
        """1 / rate."""
        return ratio(1.0, self.rate)


class GammaShapeScale(Gamma):
    """The gamma with density ∝ x^(shape − 1) exp(−x / scale)."""

    shape: Float[Array, "..."]
    scale: Float[Array, "..."]

    def __init__(self, shape: Numbers, scale: Numbers) -> None:
        self.shape, self.scale = parameters(self, shape=(shape, 0), scale=(scale, 0))
        require(self, "shape", self.shape, positive, "positive and finite")
        require(self, "scale", self.scale, positive, "positive and finite")

    @property
    def rate(self) -> Float[Array, "..."]:
        """1 / scale."""
        return ratio(1.0, self.scale)
