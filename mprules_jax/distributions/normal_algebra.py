"""Products, noise and linear maps for single normals, in whichever form they come.

A point mass counts as a normal with variance 0, and a flat message as one with precision 0. Neither is ever
converted to the form that cannot hold it.
"""

from typing import NamedTuple, TypeGuard

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ..numerics.linalg import cholesky, dot, identity_like, outer, sandwich, shrink, solve, stack_roots, symmetrise
from ..numerics.safe import positive_part, ratio, ratio_or_zero
from .mv_normal import (
    MultivariateNormal,
    MvNormalMeanCovariance,
    MvNormalMeanPrecision,
    MvNormalMeanPrecisionRoot,
    MvNormalWeightedMeanPrecision,
)
from .normal import Normal, NormalMeanPrecision, NormalMeanVariance, NormalWeightedMeanPrecision
from .point_mass import PointMass
from .residual_normal import MvNormalResidual

Gaussian = Normal | PointMass
_WEIGHTED = (NormalWeightedMeanPrecision, MvNormalWeightedMeanPrecision)


def from_moments(mean: Array, covariance: Array) -> Normal:
    """The normal of a scalar or a vector with these moments."""
    return (MvNormalMeanCovariance if mean.ndim else NormalMeanVariance)(mean, covariance)


def from_natural(weighted_mean: Array, precision: Array) -> Normal:
    """The normal of a scalar or a vector with these natural parameters."""
    return _WEIGHTED[weighted_mean.ndim](weighted_mean, precision)


def _from_precision(mean: Array, precision: Array) -> Normal:
    return (MvNormalMeanPrecision if mean.ndim else NormalMeanPrecision)(mean, precision)


def in_precision_form(message: object) -> TypeGuard[Normal]:
    """Whether `message` is a normal that stores a precision, and so may be flat."""
    return isinstance(message, Normal) and message.stores_precision


def natural(message: Normal) -> tuple[Array, Array]:
    """The weighted mean and the precision."""
    return message.weighted_mean, message.precision


class Update(NamedTuple):
    """N(·; μ, V) times a message, for any μ: the normal N(offset + keep · μ, covariance).

    `pull` is I − keep. Both are here because either can be too small to get from the other.
    """

    keep: Float[Array, "..."]
    pull: Float[Array, "..."]
    offset: Float[Array, "..."]
    covariance: Float[Array, "..."]


def update(covariance: Array, message: Normal) -> Update:
    """How `message` changes any normal that has this covariance."""
    if message.stores_precision:
        identity = identity_like(covariance)
        keep = solve(identity + dot(covariance, message.precision), identity)
        if covariance.ndim:
            narrowed = shrink(covariance, message.precision)[0]
        else:
            narrowed = ratio(covariance, 1 + covariance * message.precision)
        return Update(keep, dot(narrowed, message.precision), dot(narrowed, message.weighted_mean), narrowed)
    other = message.covariance
    if covariance.ndim:
        total = cholesky(covariance + other)
        keep, pull = total.solve(other).T, total.solve(covariance).T
        # Where both are certain the factor has no rank, and the first normal stays as it is.
        keep = jnp.where(jnp.all(total.kept), keep, identity_like(keep) - pull)
        narrowed = sandwich(keep, covariance) + sandwich(pull, other)
    else:
        certain = covariance + other == 0
        total = jnp.where(certain, 1, covariance + other)
        keep, pull = jnp.where(certain, 1, ratio(other, total)), ratio(covariance, total)
        narrowed = jnp.where(keep > pull, keep * covariance, pull * other)
    return Update(keep, pull, dot(pull, message.mean), narrowed)


def _mean_shift(prior: Normal, message: Normal, change: Update) -> Array:
    if message.stores_precision:
        return dot(change.covariance, message._score(prior.mean))
    return dot(change.pull, message.mean - prior.mean)


def multiply(first: Normal, second: Normal) -> Normal:
    """The normalised product, in the form of `first`."""
    if not first.stores_precision:
        change = update(first.covariance, second)
        near = first.mean + _mean_shift(first, second, change)
        if first.event_shape:
            return from_moments(near, change.covariance)
        mean = jnp.where(change.keep > change.pull, near, change.offset + change.keep * first.mean)
        return from_moments(mean, change.covariance)
    precision = first.precision + second.precision
    if isinstance(first, _WEIGHTED):
        return from_natural(first.weighted_mean + second.weighted_mean, precision)
    if not first.event_shape:
        return _from_precision(ratio_or_zero(first.weighted_mean + second.weighted_mean, precision), precision)
    if isinstance(first, MvNormalMeanPrecisionRoot):
        other = second.root if isinstance(second, MvNormalMeanPrecisionRoot) else cholesky(second.precision).lower
        factor = stack_roots(first.root, other)
        return MvNormalMeanPrecisionRoot(first.mean + factor.solve(second._score(first.mean)), factor.lower)
    return _from_precision(first.mean + cholesky(precision).solve(second._score(first.mean)), precision)


def log_overlap(first: Normal, second: Normal) -> Array:
    """log ∫ first × second, where a flat message is the constant 1."""
    if first.stores_precision and second.stores_precision:
        both = from_natural(*(a + b for a, b in zip(natural(first), natural(second), strict=True)))
        mode = both._mode() if isinstance(both, MultivariateNormal) else ratio_or_zero(*natural(both))
        return first._log_prob(mode) + second._log_prob(mode) - both._log_prob(mode)
    if first.stores_precision:
        return log_overlap(second, first)
    if not second.stores_precision:
        return from_moments(second.mean, first.covariance + second.covariance)._log_prob(first.mean)
    shift = _mean_shift(first, second, update(first.covariance, second))
    distance = jnp.sum(cholesky(first.covariance).whiten(jnp.atleast_1d(shift)) ** 2)
    log_det = shrink(*jnp.atleast_2d(first.covariance, second.precision))[1]
    return second._log_prob(first.mean + shift) - (distance + log_det) / 2


def add_noise(message: Gaussian, covariance: Array) -> Normal:
    """`message` convolved with N(0, covariance). A precision form stays one."""
    if isinstance(message, PointMass):
        return from_moments(message.mean, covariance)
    if not message.stores_precision:
        return from_moments(message.mean, message.covariance + covariance)
    widening = identity_like(covariance) + dot(message.precision, covariance)
    precision = symmetrise(solve(widening, message.precision))
    if isinstance(message, _WEIGHTED):
        return from_natural(solve(widening, message.weighted_mean), precision)
    return _from_precision(message.mean, precision)


def project(x: Gaussian, slope: Array, variance: Array) -> Normal:
    """The message about the scalar slopeᵀx + N(0, variance). It is flat if x's is flat along `slope`."""
    if isinstance(x, PointMass):
        return from_moments(dot(slope, x.mean), variance)
    if not x.stores_precision:
        return from_moments(dot(slope, x.mean), x._variance_along(slope) + variance)
    weighted_mean, spread, precision = _project_precision(x, slope)
    total = spread + precision * variance
    if isinstance(x, _WEIGHTED):
        return from_natural(ratio(weighted_mean, total), ratio(precision, total))
    return _from_precision(dot(slope, x.mean), ratio(precision, total))


def _project_precision(x: Normal, slope: Array) -> tuple[Array, Array, Array]:
    """(n, s, t) such that slopeᵀx has the weighted mean n/s and the precision t/s."""
    if slope.ndim == 0:
        return slope * x.weighted_mean, slope**2, jnp.where(slope == 0, 1, x.precision)
    # Adding ρ·slope·slopeᵀ makes the precision solvable along `slope`; Sherman–Morrison takes it out again.
    reach = jnp.sum(ratio_or_zero(slope**2, jnp.diagonal(x.precision)))
    rho = lax.stop_gradient(ratio_or_zero(1.0, jnp.where(reach > 0, reach, dot(slope, slope))))
    solved = cholesky(x.precision + rho * outer(slope, slope)).solve(slope)
    spread = dot(slope, solved)
    remaining = ratio_or_zero(sandwich(solved, x.precision), spread)
    precision = jnp.where(rho * spread > 0.5, positive_part(remaining), 1 - rho * spread)
    return dot(solved, x.weighted_mean), spread, precision


def pull_back(y: Gaussian, slope: Array, variance: Array) -> Normal:
    """The message about x, from one about the scalar y = slopeᵀx + N(0, variance)."""
    weighted_mean, precision = natural(add_noise(y, variance))
    return from_natural(weighted_mean * slope, precision * outer(slope, slope))


def linked_joint(y: Normal, x: Normal, noise: Array, slope: Array | None = None) -> MvNormalResidual:
    """The joint ∝ y(·) x(·) N(y | slope · x, noise). Without a slope, y and x have one shape."""
    if slope is None:
        slope, towards_x = identity_like(noise), add_noise(y, noise)
    else:
        towards_x = pull_back(y, slope, noise)
    change = update(noise, y)
    gain, leak = dot(change.keep, slope), dot(change.pull, slope)
    fields = (multiply(x, towards_x), slope, gain, leak, change.offset, change.covariance)
    return MvNormalResidual(*fields)  # pyright: ignore[reportCallIssue]
