"""Normals of one variable in three forms, and what they share with normals of several."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers
from ..numerics.linalg import dot, sandwich
from ..numerics.safe import LOG_2PI, ratio, ratio_or_zero, safe_sqrt
from .base import Distribution, parameters, require
from .checks import non_negative


class Normal(Distribution):
    """Any normal. Each form offers every moment; only a precision form can be flat or singular."""

    mean: eqx.AbstractVar[Float[Array, "..."]]
    variance: eqx.AbstractVar[Float[Array, "..."]]
    covariance: eqx.AbstractVar[Float[Array, "..."]]
    precision: eqx.AbstractVar[Float[Array, "..."]]
    weighted_mean: eqx.AbstractVar[Float[Array, "..."]]
    stores_precision: ClassVar[bool] = True

    def _score(self, x: Array) -> Array:
        """The gradient of the log density, for a single normal."""
        return dot(self.precision, self.mean - x)

    def _variance_along(self, direction: Array) -> Array:
        """The variance of directionᵀx, for a single normal."""
        return sandwich(direction, self.covariance)


class UnivariateNormal(Normal):
    """Any normal of a scalar."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(jax.tree.leaves(self)[0])

    @property
    def covariance(self) -> Float[Array, "..."]:
        """The variance."""
        return self.variance

    def defect(self) -> str | None:
        flat = self.stores_precision and (np.asarray(self.precision) == 0).any()
        return "its precision is 0, so it has no mean" if flat else None

    def _log_prob(self, value: Array) -> Array:
        if not self.stores_precision:
            point, gap = self.variance == 0, value - self.mean
            variance = jnp.where(point, 1, self.variance)
            spread = -(LOG_2PI + jnp.log(variance) + gap * ratio(gap, variance)) / 2
            return jnp.where(point, jnp.where(gap == 0, jnp.inf, -jnp.inf), spread)
        flat, score = self.precision == 0, self._score(value)
        precision = jnp.where(flat, 1, self.precision)
        proper = (jnp.log(precision) - LOG_2PI - score * ratio_or_zero(score, self.precision)) / 2
        return jnp.where(flat, self.weighted_mean * value, proper)

    def _entropy(self) -> Array:
        return (1 + LOG_2PI + jnp.log(self.variance)) / 2

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        return self.mean + safe_sqrt(self.variance) * jax.random.normal(key, shape, self.dtype)


def _checked(owner: UnivariateNormal, **values: Numbers) -> list[Array]:
    centre, spread = parameters(owner, **{name: (value, 0) for name, value in values.items()})
    centre_name, spread_name = values
    require(owner, centre_name, centre, np.isfinite, "finite")
    require(owner, spread_name, spread, non_negative, "finite and at least 0 (`flat_like` gives a flat message)")
    return [centre, spread]


class NormalMeanVariance(UnivariateNormal):
    """N(mean, variance). As a node: out ~ N(mean, variance)."""

    mean: Float[Array, "..."]
    variance: Float[Array, "..."]
    stores_precision: ClassVar[bool] = False

    def __init__(self, mean: Numbers, variance: Numbers) -> None:
        self.mean, self.variance = _checked(self, mean=mean, variance=variance)

    @property
    def precision(self) -> Float[Array, "..."]:
        """1 / variance."""
        return ratio(1.0, self.variance)

    @property
    def weighted_mean(self) -> Float[Array, "..."]:
        """mean / variance."""
        return ratio(self.mean, self.variance)


class NormalMeanPrecision(UnivariateNormal):
    """N(mean, 1 / precision). As a node: out ~ N(mean, 1 / precision)."""

    mean: Float[Array, "..."]
    precision: Float[Array, "..."]

    def __init__(self, mean: Numbers, precision: Numbers) -> None:
        self.mean, self.precision = _checked(self, mean=mean, precision=precision)

    @property
    def variance(self) -> Float[Array, "..."]:
        """1 / precision."""
        return ratio(1.0, self.precision)

    @property
    def weighted_mean(self) -> Float[Array, "..."]:
        """precision × mean."""
        return self.precision * self.mean


class NormalWeightedMeanPrecision(UnivariateNormal):
    """N(weighted_mean / precision, 1 / precision), the form in which messages multiply by addition."""

    weighted_mean: Float[Array, "..."]
    precision: Float[Array, "..."]

    def __init__(self, weighted_mean: Numbers, precision: Numbers) -> None:
        self.weighted_mean, self.precision = _checked(self, weighted_mean=weighted_mean, precision=precision)

    @property
    def mean(self) -> Float[Array, "..."]:
        """weighted_mean / precision, which is NaN for a flat message."""
        return ratio(self.weighted_mean, self.precision)

    @property
    def variance(self) -> Float[Array, "..."]:
        """1 / precision."""
        return ratio(1.0, self.precision)

    def _score(self, x: Array) -> Array:
        return self.weighted_mean - self.precision * x
