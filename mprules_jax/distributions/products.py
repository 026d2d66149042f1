"""Products of messages about one variable."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..numerics.arrays import align, is_concrete, unify
from ..numerics.batching import broadcast_call
from ..numerics.safe import log_normalise, safe_log, weigh
from ..numerics.special import add_counts
from .base import Distribution
from .checks import positive
from .dirichlet import DirichletCollection
from .discrete import Discrete
from .exponential_linear_quadratic import ExponentialLinearQuadratic
from .forms import convert
from .gamma import Gamma, GammaShapeRate
from .interop import adopt
from .mv_normal import MultivariateNormal, MvNormalWeightedMeanPrecision
from .normal import Normal, NormalMeanVariance, NormalWeightedMeanPrecision, UnivariateNormal
from .normal_algebra import in_precision_form, log_overlap, multiply
from .point_mass import PointMass

_FAMILIES = (UnivariateNormal | ExponentialLinearQuadratic, MultivariateNormal, Gamma, Discrete, DirichletCollection)


def product(*factors: Distribution) -> Any:
    """The normalised product, in the class of the first normal, gamma or discrete factor.

    A normal times `ExponentialLinearQuadratic`s is the normal with the product's moments. Anything times a
    `PointMass` is that point mass. Batches broadcast.
    """
    factors = _checked(factors)
    return _finished(_product(factors), factors)


def product_with_evidence(*factors: Distribution) -> tuple[Any, Float[Array, "..."]]:
    """`product`, and the log of its normaliser, ∫ Π factors.

    A flat normal or gamma counts as the constant 1. Discrete factors that exclude each other give a uniform
    product and −inf.
    """
    factors = _checked(factors)
    result, evidence = _product_with_evidence(factors)
    return _finished(result, factors), evidence


def _checked(factors: Sequence[Any]) -> tuple[Distribution, ...]:
    if not factors:
        raise ValueError("A product needs at least one distribution.")
    return tuple(adopt(factor, f"factor {i + 1}") for i, factor in enumerate(factors))


def _finished(result: Distribution, factors: Sequence[Distribution]) -> Distribution:
    """Refuse a concrete product that is no distribution. Only a few kinds of product can be one."""
    risky = (
        isinstance(result, Gamma | DirichletCollection | PointMass)
        or any(isinstance(factor, ExponentialLinearQuadratic) for factor in factors)
        or (in_precision_form(result) and not all(map(in_precision_form, factors)))
    )
    if not risky or isinstance(result, ExponentialLinearQuadratic) or not is_concrete(result):
        return result
    first = np.asarray(jax.tree.leaves(result)[0])
    if isinstance(result, Gamma | DirichletCollection):
        if not positive(first).all():
            raise ValueError(
                "The product cannot be normalised: its shapes or concentrations, less 1, sum to −1 or less."
            )
    elif not np.isfinite(first).all():
        raise ValueError(
            f"The product of {', '.join(map(repr, factors))} is not finite. Point masses must agree, a normal "
            "of variance 0 must come first, and an ExponentialLinearQuadratic may need a proper normal."
        )
    return result


@functools.partial(jax.jit, inline=True)
def _product(factors: tuple[Distribution, ...]) -> Distribution:
    return _broadcast(factors, with_evidence=False)[0]


@functools.partial(jax.jit, inline=True)
def _product_with_evidence(factors: tuple[Distribution, ...]) -> tuple[Distribution, Array]:
    return _broadcast(factors, with_evidence=True)


def _broadcast(factors: Sequence[Distribution], with_evidence: bool) -> tuple[Distribution, Array]:
    spread = [factor for factor in factors if not isinstance(factor, PointMass)] or factors[:1]
    names = ", ".join(type(factor).__name__ for factor in factors)
    if len(spread) > 1 and not any(all(isinstance(f, family) for f in spread) for family in _FAMILIES):
        raise ValueError(f"A product needs factors of one family, about one variable; got {names}.")
    event = spread[0].event_shape
    shapes = [
        f.event_shape[max(len(f.event_shape) - len(event), 0) :] if isinstance(f, PointMass) else f.event_shape
        for f in factors
    ]
    if any(shape != event for shape in shapes):
        raise ValueError(f"A product needs factors of one shape; {names} have {[f.event_shape for f in factors]}.")
    batches = [f.batch_shape + f.event_shape[: len(f.event_shape) - len(event)] for f in factors]
    return broadcast_call(lambda *single: _fold(single, with_evidence), unify(factors), batches)


def _fold(factors: Sequence[Any], with_evidence: bool) -> tuple[Distribution, Array]:
    points = [factor for factor in factors if isinstance(factor, PointMass)]
    if points:
        return _at_point(points, [factor for factor in factors if not isinstance(factor, PointMass)])
    walls = [factor for factor in factors if isinstance(factor, ExponentialLinearQuadratic)]
    plain = [factor for factor in factors if not isinstance(factor, ExponentialLinearQuadratic)]
    result: Any = plain[0] if plain else None
    evidence = jnp.zeros((), factors[0].dtype)
    for factor in plain[1:]:
        both = _multiply(result, factor)
        evidence += _log_overlap(result, factor, both) if with_evidence else 0
        result = both
    if walls:
        stack = _stack(walls)
        if result is None:
            return stack, stack.method.integrate(stack, None).log_mass if with_evidence else evidence
        log_mass, mean, variance = stack.method.integrate(stack, result)
        result, evidence = convert(NormalMeanVariance(mean, variance), type(result)), evidence + log_mass
    return result, evidence


def _at_point(points: list[PointMass], others: list[Distribution]) -> tuple[PointMass, Array]:
    value = points[0].value
    evidence = jnp.zeros((), value.dtype)
    for other in others:
        observed = isinstance(other, Discrete)
        evidence += jnp.sum(weigh(value, other.logits)) if observed else other._log_prob(value)
    for point in points[1:]:
        evidence += point._log_prob(value)
        value = jnp.where(jnp.all(point.value == value), value, jnp.nan)
    return PointMass(value), evidence


def _multiply(a: Any, b: Any) -> Any:
    if isinstance(a, Normal):
        return multiply(a, b)
    if isinstance(a, Discrete):
        return a._with_logits(log_normalise(a.logits + b.logits)[0])
    if isinstance(a, Gamma):
        return convert(GammaShapeRate(add_counts(a.shape, b.shape), a.rate + b.rate), type(a))
    return jax.tree.map(lambda own: add_counts(own, b.concentration), a)


def _log_overlap(a: Any, b: Any, both: Any) -> Array:
    if isinstance(a, Normal):
        return log_overlap(a, b)
    if isinstance(a, Discrete):
        return log_normalise(a.logits + b.logits)[1]
    # a(x) b(x) = evidence × both(x) at any x, and the terms are smallest where the mass is.
    point = both.mean if isinstance(both, DirichletCollection) else both.shape / jnp.where(both.rate > 0, both.rate, 1)
    point = jax.lax.stop_gradient(point)
    return a._log_prob(point) + b._log_prob(point) - both._log_prob(point)


def _stack(walls: list[ExponentialLinearQuadratic]) -> ExponentialLinearQuadratic:
    if len(walls) == 1:
        return walls[0]
    methods = {wall.method for wall in walls}
    if len(methods) > 1:
        raise ValueError(f"ExponentialLinearQuadratics in one product need one `method`; got {methods}.")
    a, log_b, c, d = (jnp.hstack(column) for column in zip(*map(jax.tree.leaves, walls), strict=True))
    return ExponentialLinearQuadratic(a, None, c, d, walls[0].method, log_b=log_b, stacked=True)


def weighted_product(messages: Any, weights: Float[Array, " n"]) -> Distribution:
    """Πₙ messagesₙ^weightsₙ, for messages with one batch axis."""

    def total(values: Array) -> Array:
        weight = align(weights, values.ndim)
        return jnp.sum(weight * jnp.where(weight == 0, 0, values), axis=0)

    if isinstance(messages, Normal):
        form = MvNormalWeightedMeanPrecision if messages.event_shape else NormalWeightedMeanPrecision
        return form(total(messages.weighted_mean), total(messages.precision))
    if isinstance(messages, Gamma):
        return GammaShapeRate(1 + total(messages.shape - 1), total(messages.rate))
    if isinstance(messages, Discrete):
        return messages._with_logits(log_normalise(total(messages.logits))[0])
    if isinstance(messages, DirichletCollection):
        return DirichletCollection(1 + total(messages.concentration - 1))
    if isinstance(messages, ExponentialLinearQuadratic):
        weight = align(weights, messages.a.ndim)
        a, log_b, c, d = (jnp.where(weight == 0, 0, leaf) for leaf in jax.tree.leaves(messages))
        a, log_b, c, d = map(jnp.ravel, (weight * a, log_b + safe_log(weight), c, d))
        return ExponentialLinearQuadratic(a, None, c, d, messages.method, log_b=log_b, stacked=True)
    raise ValueError(f"Messages of the class {type(messages).__name__} cannot be raised to a power.")
