"""GCV's rules under the mean field and under q(y, x). Variances stay logarithms until they are added."""

import jax.numpy as jnp
from jaxtyping import Array

from ...dispatch import energy_rule, marginal_rule, message_rule
from ...distributions import ExponentialLinearQuadratic, MultivariateNormal, Normal, PointMass, UnivariateNormal
from ...distributions.exponential_linear_quadratic import reduced
from ...distributions.joints import squared_distance
from ...distributions.normal_algebra import add_noise, from_moments, linked_joint
from ...numerics.safe import LOG_2PI, safe_log
from .node import GCV, GCVApproximation

Scalar = UnivariateNormal | PointMass
Message = Scalar | ExponentialLinearQuadratic

_NOISE = {"z": Scalar, "kappa": Scalar, "omega": Scalar}
_JOINT = {"y,x": MultivariateNormal}
_APART = {"y": Scalar, "x": Scalar}


def _log_noise(z: Scalar, kappa: Scalar, omega: Scalar) -> Array:
    """−log⟨exp(−κz − ω)⟩, taking κz to be normal."""
    spread = kappa.mean**2 * z.variance + (z.mean**2 + z.variance) * kappa.variance + omega.variance
    return kappa.mean * z.mean + omega.mean - spread / 2


def _log_square(pair: tuple[Normal, ...]) -> Array:
    """log⟨(y − x)²⟩, from q(y, x) or from q(y) and q(x)."""
    return safe_log(squared_distance(*pair))


@message_rule(GCV, "y", m={"x": Message}, q=_NOISE)
@message_rule(GCV, "x", m={"y": Message}, q=_NOISE)
def _through_noise(other: Message, z: Scalar, kappa: Scalar, omega: Scalar) -> Normal:
    """The other side's message, widened by the variance 1/⟨exp(−κz − ω)⟩."""
    return add_noise(reduced(other), jnp.exp(_log_noise(z, kappa, omega)))


@message_rule(GCV, "y", q={"x": Scalar, **_NOISE})
@message_rule(GCV, "x", q={"y": Scalar, **_NOISE})
def _around_mean(other: Scalar, z: Scalar, kappa: Scalar, omega: Scalar) -> Normal:
    """N(the other side's mean, 1/⟨exp(−κz − ω)⟩)."""
    return from_moments(other.mean, jnp.exp(_log_noise(z, kappa, omega)))


@message_rule(GCV, "z", q={"kappa": Scalar, "omega": Scalar, **_JOINT})
@message_rule(GCV, "z", q={"kappa": Scalar, "omega": Scalar, **_APART})
@message_rule(GCV, "kappa", q={"z": Scalar, "omega": Scalar, **_JOINT})
@message_rule(GCV, "kappa", q={"z": Scalar, "omega": Scalar, **_APART})
def _to_factor(other: Scalar, omega: Scalar, *pair: Normal, algorithm: GCVApproximation) -> ExponentialLinearQuadratic:
    """a = −c = the other factor's mean, d = its variance, b = ⟨(y − x)²⟩⟨exp(−ω)⟩."""
    log_b = _log_square(pair) - omega.mean + omega.variance / 2
    return ExponentialLinearQuadratic(other.mean, None, -other.mean, other.variance, algorithm.method, log_b=log_b)


@message_rule(GCV, "omega", q={"z": Scalar, "kappa": Scalar, **_JOINT})
@message_rule(GCV, "omega", q={"z": Scalar, "kappa": Scalar, **_APART})
def _to_omega(z: Scalar, kappa: Scalar, *pair: Normal, algorithm: GCVApproximation) -> ExponentialLinearQuadratic:
    """a = −c = 1, d = 0, b = ⟨(y − x)²⟩⟨exp(−κz)⟩."""
    zero = jnp.zeros_like(z.mean)
    log_b = _log_square(pair) - _log_noise(z, kappa, PointMass(zero))
    return ExponentialLinearQuadratic(zero + 1, None, zero - 1, zero, algorithm.method, log_b=log_b)


@marginal_rule(GCV, "y,x", m={"y": Message, "x": Message}, q=_NOISE)
def _joint(y: Message, x: Message, z: Scalar, kappa: Scalar, omega: Scalar) -> MultivariateNormal:
    """m(y) m(x) N(y | x, 1/⟨exp(−κz − ω)⟩)."""
    return linked_joint(reduced(y), reduced(x), jnp.exp(_log_noise(z, kappa, omega)))


@energy_rule(GCV, q={**_NOISE, **_JOINT})
@energy_rule(GCV, q={**_NOISE, **_APART})
def _energy(z: Scalar, kappa: Scalar, omega: Scalar, *pair: Normal) -> Array:
    """(log 2π + ⟨κ⟩⟨z⟩ + ⟨ω⟩ + ⟨(y − x)²⟩⟨exp(−κz − ω)⟩) / 2."""
    misfit = jnp.exp(_log_square(pair) - _log_noise(z, kappa, omega))
    return (LOG_2PI + kappa.mean * z.mean + omega.mean + misfit) / 2
