"""The SoftDot node, under the mean field and under q(y, x)."""

from typing import Any

import jax.numpy as jnp
from jaxtyping import Array

from ..dispatch import (
    Interface,
    Plate,
    RuleInputError,
    energy_rule,
    marginal_rule,
    message_rule,
    node,
    observed,
    plate_rule,
)
from ..dispatch.inputs import USE_VMAP, described
from ..distributions import (
    Gamma,
    GammaShapeRate,
    MultivariateNormal,
    Normal,
    NormalMeanPrecision,
    PointMass,
    UnivariateNormal,
)
from ..distributions.checks import positive
from ..distributions.joints import pair_moments, residual_moments
from ..distributions.normal_algebra import Gaussian, from_natural, linked_joint, multiply, natural, project, pull_back
from ..numerics.arrays import align
from ..numerics.linalg import dot, einsum, outer, symmetrise
from ..numerics.safe import LOG_2PI, positive_part, ratio

Scalar = UnivariateNormal | PointMass
Positive = Gamma | PointMass


@node(
    Interface("y", ndim=(0,)),
    Interface("theta", ("θ",), ndim=(0, 1)),
    Interface("x", ndim=(0, 1)),
    Interface("gamma", ("γ",), ndim=(0,), checks=(observed(positive, "a precision above 0"),)),
)
class SoftDot:
    """A dot product with Gaussian noise of precision γ: y ~ N(θᵀx, 1/γ)."""


softdot = SoftDot


def _check_lengths(theta: Gaussian, x: Gaussian) -> None:
    if theta.event_shape != x.event_shape:
        raise RuleInputError(
            'SoftDot: "theta" and "x" must both be scalars, or vectors of one length; '
            f"theta is {described(theta)} and x is {described(x)}. {USE_VMAP}"
        )


def _squared_error(theta: Gaussian, *pair: Any) -> Array:
    """⟨(y − θᵀx)²⟩ from q(y, x) or from q(y) and q(x), as a sum of terms that are each at least 0."""
    doubt = theta.covariance
    if len(pair) == 2:
        y, x = pair
        _check_lengths(theta, x)
        mean, variance = y.mean - dot(theta.mean, x.mean), y.variance
        doubt += outer(theta.mean, theta.mean)
    else:
        if pair[0].event_shape != (1 + theta.mean.size,):
            raise RuleInputError(
                f'SoftDot: q["y,x"] must be one longer than "theta", which is {described(theta)}; '
                f"got {described(pair[0])}."
            )
        x = pair_moments(pair[0])[1]
        mean, variance = residual_moments(pair[0], theta.mean)
    if isinstance(theta, Normal):
        variance += theta._variance_along(x.mean.reshape(theta.event_shape))
    if isinstance(x, Normal):
        variance += positive_part(jnp.sum(doubt * x.covariance))
    return mean**2 + variance


def _doubted(x: Normal, theta: Gaussian, gamma: Positive) -> Normal:
    """x(·) exp(−⟨γ⟩ xᵀ Cov(θ) x / 2): the part of the factor that θ's uncertainty adds."""
    if isinstance(theta, PointMass):
        return x
    return multiply(x, from_natural(jnp.zeros_like(theta.mean), gamma.mean * theta.covariance))


@message_rule(SoftDot, "y", q={"theta": Gaussian, "x": Gaussian, "gamma": Positive})
def _to_y(theta: Gaussian, x: Gaussian, gamma: Positive) -> Normal:
    """N(⟨θ⟩ᵀ⟨x⟩, 1/⟨γ⟩)."""
    _check_lengths(theta, x)
    return NormalMeanPrecision(dot(theta.mean, x.mean), gamma.mean)


@message_rule(SoftDot, "y", m={"x": Gaussian}, q={"theta": Gaussian, "gamma": Positive})
def _to_y_structured(x: Gaussian, theta: Gaussian, gamma: Positive) -> Normal:
    """∫ m(x) exp(−⟨γ⟩ xᵀ Cov(θ) x / 2) N(y | ⟨θ⟩ᵀx, 1/⟨γ⟩) dx."""
    _check_lengths(theta, x)
    return project(x if isinstance(x, PointMass) else _doubted(x, theta, gamma), theta.mean, ratio(1.0, gamma.mean))


@message_rule(SoftDot, "x", m={"y": Scalar}, q={"theta": Gaussian, "gamma": Positive})
def _to_x_structured(y: Scalar, theta: Gaussian, gamma: Positive) -> Normal:
    """∫ m(y) exp(−⟨γ⟩ xᵀ Cov(θ) x / 2) N(y | ⟨θ⟩ᵀx, 1/⟨γ⟩) dy."""
    return _doubted(pull_back(y, theta.mean, ratio(1.0, gamma.mean)), theta, gamma)


@message_rule(SoftDot, "theta", q={"y": Scalar, "x": Gaussian, "gamma": Positive})
@message_rule(SoftDot, "x", q={"y": Scalar, "theta": Gaussian, "gamma": Positive})
def _to_factor(y: Scalar, other: Gaussian, gamma: Positive) -> Normal:
    """Weighted mean ⟨γ⟩⟨y⟩⟨v⟩ and precision ⟨γ⟩⟨vvᵀ⟩, where v is the other factor."""
    mean = other.mean
    return from_natural(gamma.mean * y.mean * mean, gamma.mean * (outer(mean, mean) + other.covariance))


@plate_rule(SoftDot, _to_factor)
def _to_factor_plate(plate: Plate, y: Scalar, other: Gaussian, gamma: Positive) -> Normal:
    weights = plate.weights * gamma.mean
    means = plate.map(lambda one: one.mean, other)
    weighted = align(weights, means.ndim) * means
    precision = symmetrise(dot(weighted.T, means))
    if isinstance(other, Normal):
        covariance = other.covariance
        precision += einsum("n,n...->...", weights, covariance) if plate.varies(other) else weights.sum() * covariance
    return from_natural(dot(jnp.broadcast_to(y.mean, weights.shape), weighted), precision)


@message_rule(SoftDot, "theta", q={"y,x": MultivariateNormal, "gamma": Positive})
def _to_theta_structured(joint: MultivariateNormal, gamma: Positive) -> Normal:
    """Weighted mean ⟨γ⟩⟨yx⟩ and precision ⟨γ⟩⟨xxᵀ⟩."""
    y, x, cross = pair_moments(joint)
    weighted_mean, precision = natural(_to_factor(y, x, gamma))
    return from_natural(weighted_mean + gamma.mean * cross, precision)


@message_rule(SoftDot, "gamma", q={"theta": Gaussian, "y,x": MultivariateNormal})
@message_rule(SoftDot, "gamma", q={"theta": Gaussian, "y": Scalar, "x": Gaussian})
def _to_gamma(theta: Gaussian, *pair: Any) -> GammaShapeRate:
    """Γ(3/2, ⟨(y − θᵀx)²⟩/2)."""
    return GammaShapeRate(1.5, _squared_error(theta, *pair) / 2)


@marginal_rule(SoftDot, "y,x", m={"y": UnivariateNormal, "x": Normal}, q={"theta": Gaussian, "gamma": Positive})
def _joint(y: UnivariateNormal, x: Normal, theta: Gaussian, gamma: Positive) -> MultivariateNormal:
    """m(y) m(x) exp(−⟨γ⟩ xᵀ Cov(θ) x / 2) N(y | ⟨θ⟩ᵀx, 1/⟨γ⟩)."""
    _check_lengths(theta, x)
    return linked_joint(y, _doubted(x, theta, gamma), ratio(1.0, gamma.mean), theta.mean)


@energy_rule(SoftDot, q={"gamma": Positive, "theta": Gaussian, "y,x": MultivariateNormal})
@energy_rule(SoftDot, q={"gamma": Positive, "theta": Gaussian, "y": Scalar, "x": Gaussian})
def _energy(gamma: Positive, theta: Gaussian, *pair: Any) -> Array:
    """(log 2π − ⟨log γ⟩ + ⟨γ⟩⟨(y − θᵀx)²⟩) / 2."""
    return (LOG_2PI - gamma.mean_log + gamma.mean * _squared_error(theta, *pair)) / 2
