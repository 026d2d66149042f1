"""GCV's belief propagation: the exact posterior moments of y, x and z, in one pass."""

import math
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from ...dispatch import evidence_rule, marginal_rule
from ...distributions import NormalMeanVariance, PointMass
from ...distributions.exponential_linear_quadratic import reduced
from ...distributions.normal_algebra import in_precision_form
from ...numerics.safe import ratio_or_zero, safe_sqrt
from ...numerics.volatility import attribute_error
from .node import GCV, GCVMomentMatching
from .variational import Message, Scalar

# A flat message on z has no posterior, only a limit; a variance this large stands for it.
_FLAT_LOG_VARIANCE = 1e8


class Belief(NamedTuple):
    """A scalar message as moments, which mean nothing if it is `flat`."""

    mean: Float[Array, ""]
    variance: Float[Array, ""]
    flat: Array | bool = False


class Posterior(NamedTuple):
    """The moments of each variable given all three messages, and the log normaliser."""

    y: NormalMeanVariance
    x: NormalMeanVariance
    z: NormalMeanVariance
    log_evidence: Float[Array, ""]


def expected_noise(z: Belief, kappa: Array, omega: Array) -> Array:
    """⟨exp(κz + ω)⟩. It saturates well below overflow, where a variance says "unknown" either way."""
    ceiling = 0.75 * math.log(jnp.finfo(z.mean.dtype).max)
    return jnp.exp(jnp.minimum(kappa * z.mean + omega + kappa**2 * z.variance / 2, ceiling))


def match_moments(y: Belief, x: Belief, z: Belief, kappa: Array, omega: Array) -> Posterior:
    """The posterior ∝ m(y) m(x) m(z) N(y | x, exp(κz + ω))."""
    blind = y.flat | x.flat
    error, known = jnp.where(blind, 0, y.mean - x.mean), y.variance + x.variance
    deviation = safe_sqrt(z.variance)
    centre, spread = jnp.where(blind, 0, kappa * z.mean + omega), jnp.where(blind, 0, kappa * deviation)
    found = attribute_error(error, jnp.where(blind, 1, known), centre, spread)
    noise = expected_noise(z, kappa, omega)

    def side(own: Belief, other: Belief, gap: Array) -> NormalMeanVariance:
        # Given z this is a Kalman update that moves `own` towards `other` by the fraction mine × rest.
        mine, theirs = ratio_or_zero(own.variance, known), ratio_or_zero(other.variance, known)
        moved, stayed = mine * found.rest, found.share + theirs * found.rest
        mean = jnp.where(moved < 0.5, own.mean + moved * gap, other.mean - stayed * gap)
        variance = own.variance * found.share + mine * other.variance * found.rest
        variance += (mine * gap) ** 2 * found.share_variance
        return NormalMeanVariance(
            jnp.where(own.flat, other.mean, jnp.where(other.flat, own.mean, mean)),
            jnp.where(
                other.flat,
                jnp.where(own.flat, jnp.inf, own.variance),
                jnp.where(own.flat, other.variance + noise, variance),
            ),
        )

    posterior_z = NormalMeanVariance(
        z.mean + jnp.where(blind, 0, deviation * found.mean), z.variance * jnp.where(blind, 1, found.variance)
    )
    return Posterior(side(y, x, -error), side(x, y, error), posterior_z, jnp.where(blind, 0, found.log_evidence))


def _belief(message: Message, flat_variance: float = 1.0) -> Belief:
    message = reduced(message)
    if not in_precision_form(message):
        return Belief(message.mean, message.variance)
    flat = message.precision == 0
    mean = ratio_or_zero(message.weighted_mean, message.precision)
    return Belief(mean, jnp.where(flat, flat_variance, ratio_or_zero(1.0, message.precision)), flat)


def _posterior(y: Message, x: Message, z: Scalar, kappa: PointMass, omega: PointMass) -> Posterior:
    return match_moments(_belief(y), _belief(x), _belief(z, _FLAT_LOG_VARIANCE), kappa.value, omega.value)


_READS: dict = {
    "m": {"y": Message, "x": Message, "z": Scalar},
    "q": {"kappa": PointMass, "omega": PointMass},
    "algorithm": GCVMomentMatching,
}


@marginal_rule(GCV, "y", **_READS)
@marginal_rule(GCV, "x", **_READS)
@marginal_rule(GCV, "z", **_READS)
def _matched(
    y: Message, x: Message, z: Scalar, kappa: PointMass, omega: PointMass, target: tuple[str]
) -> NormalMeanVariance:
    """The normal with the exact posterior's mean and variance."""
    return getattr(_posterior(y, x, z, kappa, omega), target[0])


@evidence_rule(GCV, **_READS)
def _evidence(y: Message, x: Message, z: Scalar, kappa: PointMass, omega: PointMass) -> Array:
    """log ∫ m(z) N(⟨y⟩ − ⟨x⟩ | 0, Var y + Var x + exp(κz + ω)) dz."""
    return _posterior(y, x, z, kappa, omega).log_evidence
