"""Normals of a vector."""

from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers
from ..numerics.linalg import Cholesky, cholesky, dot, symmetrise
from ..numerics.safe import LOG_2PI
from .base import batched, parameters, require
from .checks import definite, semidefinite, symmetric
from .normal import Normal


class MultivariateNormal(Normal):
    """Any normal of a vector."""

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return jnp.shape(jax.tree.leaves(self)[0])[:-1]

    @property
    def event_shape(self) -> tuple[int, ...]:
        return jnp.shape(jax.tree.leaves(self)[0])[-1:]

    @property
    def variance(self) -> Float[Array, "... d"]:
        """The diagonal of the covariance."""
        return jnp.diagonal(self.covariance, axis1=-2, axis2=-1)

    def defect(self) -> str | None:
        singular = self.stores_precision and not definite(np.asarray(self.precision)).all()
        return "its precision is singular, so it has no mean" if singular else None

    def _factor(self) -> Cholesky:
        """The factor of whichever matrix is stored."""
        return cholesky(self.precision if self.stores_precision else self.covariance)

    def _mode(self) -> Array:
        """The mean, or for a singular precision one of the points of highest density."""
        return self.mean

    def _log_prob(self, value: Array) -> Array:
        factor, gap = self._factor(), value - self._mode()
        constant = -LOG_2PI * jnp.sum(factor.kept, dtype=gap.dtype) / 2
        if self.stores_precision:
            tilt = jnp.where(factor.kept, 0, self._score(self._mode()))
            return constant + (factor.log_det - jnp.sum(dot(gap, factor.lower) ** 2)) / 2 + dot(tilt, value)
        white = factor.whiten(gap)
        stray = jnp.abs(gap - dot(factor.lower, white)) > 1e-3 * jnp.sqrt(self.variance)
        degenerate = jnp.where(jnp.any(stray), -jnp.inf, jnp.inf)
        return jnp.where(jnp.all(factor.kept), constant - (factor.log_det + dot(white, white)) / 2, degenerate)

    def _entropy(self) -> Array:
        factor = self._factor()
        log_det = jnp.where(jnp.all(factor.kept), factor.log_det, -jnp.inf)
        return (self.event_shape[0] * (1 + LOG_2PI) + (-log_det if self.stores_precision else log_det)) / 2

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        factor, noise = self._factor(), jax.random.normal(key, shape + self.event_shape, self.dtype)
        columns = noise.reshape(-1, *self.event_shape).T
        if self.stores_precision:
            offsets = jnp.where(jnp.all(factor.kept), factor.unwhiten(columns), jnp.nan)
        else:
            offsets = dot(factor.lower, columns)
        return (self.mean[:, None] + offsets).T.reshape(noise.shape)


def _sized(owner: MultivariateNormal, **values: Numbers) -> list[Array]:
    (vector_name, vector), (matrix_name, matrix) = values.items()
    vector, matrix = parameters(owner, **{vector_name: (vector, 1), matrix_name: (matrix, 2)})
    size = vector.shape[-1]
    if matrix.shape[-2:] != (size, size):
        raise ValueError(
            f"{type(owner).__name__}: `{matrix_name}` must be {size} × {size}, like `{vector_name}`; "
            f"got shape {matrix.shape}."
        )
    require(owner, vector_name, vector, np.isfinite, "finite")
    require(owner, matrix_name, matrix, np.isfinite, "finite")
    return [vector, matrix]


def _checked(owner: MultivariateNormal, **values: Numbers) -> list[Array]:
    vector, matrix = _sized(owner, **values)
    _, name = values
    require(owner, name, matrix, symmetric, "symmetric, not a Cholesky factor")
    require(owner, name, matrix, semidefinite, "positive semi-definite")
    return [vector, matrix]


@batched
def _inverse(normal: MultivariateNormal) -> Array:
    return normal._factor().inverse()


@batched
def _solve(normal: MultivariateNormal) -> Array:
    factor = normal._factor()
    vector = normal.weighted_mean if normal.stores_precision else normal.mean
    return jnp.where(jnp.all(factor.kept), factor.solve(vector), jnp.nan)


@batched
def _times_mean(normal: MultivariateNormal) -> Array:
    return dot(normal.precision, normal.mean)


class MvNormalMeanCovariance(MultivariateNormal):
    """N(mean, covariance), where the covariance may be singular. As a node: out ~ N(mean, covariance)."""

    mean: Float[Array, "... d"]
    covariance: Float[Array, "... d d"]
    stores_precision: ClassVar[bool] = False

    def __init__(self, mean: Numbers, covariance: Numbers) -> None:
        self.mean, self.covariance = _checked(self, mean=mean, covariance=covariance)

    @property
    def precision(self) -> Float[Array, "... d d"]:
        """The inverse of the covariance."""
        return _inverse(self)

    @property
    def weighted_mean(self) -> Float[Array, "... d"]:
        """precision · mean."""
        return _solve(self)


class MvNormalMeanPrecision(MultivariateNormal):
    """N(mean, precision⁻¹), where the precision may be singular."""

    mean: Float[Array, "... d"]
    precision: Float[Array, "... d d"]

    def __init__(self, mean: Numbers, precision: Numbers) -> None:
        self.mean, self.precision = _checked(self, mean=mean, precision=precision)

    @property
    def covariance(self) -> Float[Array, "... d d"]:
        """The inverse of the precision."""
        return _inverse(self)

    @property
    def weighted_mean(self) -> Float[Array, "... d"]:
        """precision · mean."""
        return _times_mean(self)


class MvNormalWeightedMeanPrecision(MultivariateNormal):
    """The normal with precision · mean = weighted_mean, where the precision may be singular."""

    weighted_mean: Float[Array, "... d"]
    precision: Float[Array, "... d d"]

    def __init__(self, weighted_mean: Numbers, precision: Numbers) -> None:
        self.weighted_mean, self.precision = _checked(self, weighted_mean=weighted_mean, precision=precision)

    @property
    def mean(self) -> Float[Array, "... d"]:
        """The mean, which is NaN if the precision is singular."""
        return _solve(self)

    @property
    def covariance(self) -> Float[Array, "... d d"]:
        """The inverse of the precision."""
        return _inverse(self)

    def _mode(self) -> Array:
        return self._factor().solve(self.weighted_mean)

    def _score(self, x: Array) -> Array:
        return self.weighted_mean - dot(self.precision, x)


class MvNormalMeanPrecisionRoot(MultivariateNormal):
    """N(mean, (root · rootᵀ)⁻¹) for a lower-triangular `root`, which holds twice a precision's range.

    A regression's posterior has this form, so that its predictions are right for an ill-conditioned design.
    """

    mean: Float[Array, "... d"]
    root: Float[Array, "... d d"]

    def __init__(self, mean: Numbers, root: Numbers) -> None:
        self.mean, self.root = _sized(self, mean=mean, root=root)
        needs = "lower triangular with a positive diagonal"
        require(self, "root", self.root, lambda r: (np.triu(r, 1) == 0).all((-1, -2)), needs)
        require(self, "root", self.root, lambda r: (np.diagonal(r, axis1=-2, axis2=-1) > 0).all(-1), needs)

    @property
    @batched
    def precision(self) -> Float[Array, "... d d"]:
        """root · rootᵀ."""
        return symmetrise(dot(self.root, self.root.T))

    @property
    def covariance(self) -> Float[Array, "... d d"]:
        """The inverse of the precision."""
        return _inverse(self)

    @property
    def weighted_mean(self) -> Float[Array, "... d"]:
        """precision · mean."""
        return _times_mean(self)

    def defect(self) -> str | None:
        return None

    def _factor(self) -> Cholesky:
        return Cholesky(self.root)

    def _variance_along(self, direction: Array) -> Array:
        # The inverse is shared by all directions under `vmap`, which leaves one matrix product.
        return jnp.sum(dot(self._factor().whiten(jnp.eye(len(self.root), dtype=self.dtype)), direction) ** 2)
