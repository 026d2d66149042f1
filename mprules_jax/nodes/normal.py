"""The three normal nodes. They differ only in how their third interface gives the noise's covariance."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..dispatch import (
    Interface,
    RuleInputError,
    energy_rule,
    evidence_rule,
    marginal_rule,
    message_rule,
    node,
    observed,
)
from ..dispatch.inputs import described
from ..distributions import (
    Distribution,
    ExponentialLinearQuadratic,
    Gamma,
    GammaShapeRate,
    MultivariateNormal,
    MvNormalMeanCovariance,
    Normal,
    NormalMeanPrecision,
    NormalMeanVariance,
    PointMass,
    UnivariateNormal,
    product_with_evidence,
)
from ..distributions.checks import non_negative, positive, semidefinite, symmetric
from ..distributions.exponential_linear_quadratic import has_moments, reduced
from ..distributions.joints import difference, squared_distance
from ..distributions.normal_algebra import add_noise, from_moments, linked_joint
from ..numerics.linalg import cholesky, outer
from ..numerics.safe import LOG_2PI, ratio

Scalar = UnivariateNormal | PointMass
Vector = MultivariateNormal | PointMass
Positive = Gamma | PointMass


def _has_mean_inverse(variance: Distribution) -> str | None:
    if isinstance(variance, Gamma) and np.any(np.asarray(variance.shape) <= 1):
        return "a gamma with a shape above 1, since the rule needs E[1/variance]"
    return None


def _sides(ndim: int) -> list[Interface]:
    return [Interface(name, aliases, (ndim,), (has_moments,)) for name, aliases in (("out", ()), ("mean", ("μ",)))]


_variance_checks = (observed(non_negative, "at least 0"), _has_mean_inverse)
_covariance_checks = (observed(symmetric, "symmetric"), observed(semidefinite, "positive semi-definite"))
node(*_sides(0), Interface("variance", ("v",), (0,), _variance_checks))(NormalMeanVariance)
node(*_sides(0), Interface("precision", ("τ",), (0,), (observed(positive, "above 0"),)))(NormalMeanPrecision)
node(*_sides(1), Interface("covariance", ("Σ",), (2,), _covariance_checks))(MvNormalMeanCovariance)


def _declare_rules(cls: type, name: str, noise_family: Any, family: Any) -> None:
    message = family | ExponentialLinearQuadratic if family is Scalar else family
    noise = {name: noise_family}

    def covariance(spread: Any, *sides: Distribution) -> Array:
        """1/⟨1/variance⟩, which the variational rules use for the noise."""
        if name == "covariance":
            _check_sizes(spread, sides)
        if name == "precision":
            return ratio(1.0, spread.mean)
        return ratio(jnp.maximum(spread.shape - 1, 0), spread.rate) if isinstance(spread, Gamma) else spread.value

    @message_rule(cls, "out", m={"mean": message}, q=noise)
    @message_rule(cls, "mean", m={"out": message}, q=noise)
    def through_noise(other: Any, spread: Any) -> Normal:
        """The other side's message, widened by the noise."""
        return add_noise(reduced(other), covariance(spread, other))

    @message_rule(cls, "out", q={"mean": family, **noise})
    @message_rule(cls, "mean", q={"out": family, **noise})
    def around_mean(other: Any, spread: Any) -> Normal:
        """The noise, centred on the other side's mean."""
        if name == "precision":
            return NormalMeanPrecision(other.mean, spread.mean)
        return from_moments(other.mean, covariance(spread, other))

    @marginal_rule(cls, "out,mean", m={"out": message, "mean": message}, q=noise)
    def joint(out: Any, mean: Any, spread: Any) -> MultivariateNormal:
        """m(out) m(mean) N(out | mean, noise)."""
        return linked_joint(reduced(out), reduced(mean), covariance(spread, out, mean))

    @evidence_rule(cls, m={"out": message, "mean": message}, q={name: PointMass})
    def evidence(out: Any, mean: Any, spread: PointMass) -> Array:
        """log ∫ m(out) m(mean) N(out | mean, noise)."""
        if isinstance(mean, ExponentialLinearQuadratic):
            out, mean = mean, out
        return product_with_evidence(add_noise(reduced(mean), covariance(spread, out, mean)), out)[1]

    @energy_rule(cls, q={**noise, "out,mean": MultivariateNormal})
    @energy_rule(cls, q={**noise, "out": family, "mean": family})
    def energy(spread: Any, *pair: Any) -> Array:
        """(⟨log det 2πΣ⟩ + ⟨(out − mean)ᵀ Σ⁻¹ (out − mean)⟩) / 2."""
        if name != "covariance":
            log_variance = -spread.mean_log if name == "precision" else spread.mean_log
            return (LOG_2PI + log_variance + ratio(squared_distance(*pair), covariance(spread))) / 2
        _check_sizes(spread, pair, members=2 // len(pair))
        gap, scatter = difference(*pair, shape=spread.event_shape[:1])
        factor = cholesky(spread.value)
        total = len(gap) * LOG_2PI + factor.log_det + jnp.trace(factor.solve(scatter + outer(gap, gap)))
        return jnp.where(jnp.all(factor.kept), total / 2, jnp.inf)


def _check_sizes(covariance: PointMass, sides: Any, members: int = 1) -> None:
    rows, columns = covariance.event_shape
    for side in sides:
        if rows != columns or side.event_shape != (members * rows,):
            raise RuleInputError(
                'MvNormalMeanCovariance: "covariance" must be d × d where "out" and "mean" each have length d; '
                f"got a covariance of shape {covariance.event_shape} and {described(side)}."
            )


_declare_rules(NormalMeanVariance, "variance", Positive, Scalar)
_declare_rules(NormalMeanPrecision, "precision", Positive, Scalar)
_declare_rules(MvNormalMeanCovariance, "covariance", PointMass, Vector)


@message_rule(NormalMeanPrecision, "precision", q={"out,mean": MultivariateNormal})
@message_rule(NormalMeanPrecision, "precision", q={"out": Scalar, "mean": Scalar})
def _to_precision(*pair: Any) -> GammaShapeRate:
    """Γ(3/2, ⟨(out − mean)²⟩/2)."""
    return GammaShapeRate(1.5, squared_distance(*pair) / 2)
