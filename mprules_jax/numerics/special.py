"""Special functions in forms that keep their digits in float32."""

import jax.numpy as jnp
from jax.scipy.special import digamma, gammaln
from jaxtyping import Array, Float

from .safe import LOG_2PI, ratio

_STIRLING_FROM = 15.0


def log_gamma_rest(a: Array) -> Float[Array, "..."]:
    """log Γ(a) − a log a + a, whose terms cancel for large a."""
    large = a > _STIRLING_FROM
    low, u = jnp.where(large, 1, a), 1 / jnp.where(large, a, 1)
    series = (LOG_2PI + jnp.log(u)) / 2 + u * (1 / 12 - u**2 * (1 / 360 - u**2 * (1 / 1260 - u**2 / 1680)))
    return jnp.where(large, series, gammaln(low) - low * jnp.log(low) + low)


def digamma_rest(a: Array) -> Float[Array, "..."]:
    """ψ(a) − log a, whose terms cancel for large a."""
    large = a > _STIRLING_FROM
    low, u = jnp.where(large, 1, a), 1 / jnp.where(large, a, 1)
    series = -u / 2 - u**2 * (1 / 12 - u**2 * (1 / 120 - u**2 * (1 / 252 - u**2 / 240)))
    return jnp.where(large, series, digamma(low) - jnp.log(low))


def log_ratio_excess(a: Array, b: Array) -> Float[Array, "..."]:
    """a/b − 1 − log(a/b): the divergence between two scales, second order in their difference."""
    quotient = ratio(a, b)
    return quotient - 1 - jnp.log(quotient)


def add_counts(a: Array, b: Array) -> Float[Array, "..."]:
    """a + b − 1, with the 1 taken from the larger so that a tiny concentration survives."""
    return jnp.where(a > b, (a - 1) + b, (b - 1) + a)
