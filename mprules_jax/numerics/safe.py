"""Elementary functions whose derivatives stay finite at zeros and at extreme scales."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, ArrayLike, Float

LOG_2PI = math.log(2 * math.pi)

Axes = int | Sequence[int] | None


@jax.custom_jvp
def ratio(numerator: ArrayLike, denominator: ArrayLike) -> Float[Array, "..."]:
    """Division. JAX's own derivative squares the denominator, which overflows at half the exponent range."""
    return jnp.divide(numerator, denominator)


@ratio.defjvp
def _ratio_jvp(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    quotient = ratio(*primals)
    return quotient, (tangents[0] - quotient * tangents[1]) / primals[1]


def ratio_or_zero(numerator: ArrayLike, denominator: Array) -> Float[Array, "..."]:
    """Division that gives 0 for a denominator of 0."""
    zero = denominator == 0
    return jnp.where(zero, 0, ratio(numerator, jnp.where(zero, 1, denominator)))


def safe_log(x: Array) -> Float[Array, "..."]:
    """The logarithm, with derivative 0 at 0."""
    zero = x == 0
    return jnp.where(zero, -jnp.inf, jnp.log(jnp.where(zero, 1, x)))


def safe_sqrt(x: Array) -> Float[Array, "..."]:
    """The square root of the positive part, with derivative 0 at 0."""
    zero = x <= 0
    return jnp.where(zero, 0, jnp.sqrt(jnp.where(zero, 1, x)))


def positive_part(x: Array) -> Float[Array, "..."]:
    """A quantity that only rounding can make negative, with its whole derivative at 0."""
    return jnp.where(x < 0, 0, x)


def weigh(weight: Array, value: Array) -> Float[Array, "..."]:
    """weight × value, where a weight of 0 cancels an infinite value."""
    weight, value = jnp.broadcast_arrays(weight, value)
    return weight * jnp.where((weight == 0) & jnp.isinf(value), 0, value)


def peak(logs: Array, axis: Axes = None) -> Float[Array, "..."]:
    """The constant to subtract before exponentiating: the maximum, or 0 where all is −inf. Keeps `axis`."""
    largest = jnp.max(lax.stop_gradient(logs), axis=axis, keepdims=True)
    return jnp.where(largest == -jnp.inf, 0, largest)


def logsumexp(logs: Array, axis: Axes = None) -> Float[Array, "..."]:
    """log Σ exp, with derivative 0 where every term is −inf."""
    shift = peak(logs, axis)
    return safe_log(jnp.sum(jnp.exp(logs - shift), axis=axis)) + jnp.squeeze(shift, axis)


def log_normalise(logs: Array, axis: Axes = None) -> tuple[Float[Array, "..."], Float[Array, "..."]]:
    """Log probabilities and their log normaliser. Where all is −inf they are uniform, and it is −inf."""
    shift = peak(logs, axis)
    shifted = logs - shift
    total = jnp.sum(jnp.exp(shifted), axis=axis, keepdims=True)
    log_total, empty = safe_log(total), total == 0
    uniform = -math.log(logs.size // total.size) if total.size else 0.0
    normalised = jnp.where(empty, uniform, shifted - jnp.where(empty, 0, log_total))
    return normalised, jnp.squeeze(log_total + shift, axis)


def add_compensated(running: Sequence[Array] | Array, term: Array) -> tuple[Array, Array]:
    """One step of Kahan's summation: `running` and the result are a total, and what rounding took from it."""
    total, lost = running
    term = term + lost
    new = total + term
    return new, term - (new - total)
