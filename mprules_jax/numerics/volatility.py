"""The posterior of a log-variance, from one Gaussian error.

With t ~ N(0, 1) and V = exp(centre + spread · t), the error is N(0, known + V). The posterior of t may have
two modes: one near the prior, where `known` explains the error, and one where V does.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .batching import branch
from .quadrature import hermite_rule, legendre_panels
from .safe import LOG_2PI, peak, safe_log

_NEAR_POINTS = 16
_SEARCH_POINTS = 32
_FAR_POINTS = 64
_DROP = 18.0


class Attribution(NamedTuple):
    """The log density of the error, and posterior moments of t and of the share V / (known + V)."""

    log_evidence: Float[Array, ""]
    mean: Float[Array, ""]
    variance: Float[Array, ""]
    share: Float[Array, ""]
    rest: Float[Array, ""]
    """1 − share, kept apart since either may be tiny."""
    share_variance: Float[Array, ""]


def attribute_error(error: Array, known: Array, centre: Array, spread: Array) -> Attribution:
    """Integrate over t: with a few nodes around the prior where that is accurate, else by finding the mass."""
    args = (error, known, centre, spread)
    mild = _is_mild(*lax.stop_gradient(args))

    def either(*args: Array) -> Attribution:
        # Each member of a batch gets the answer that it would get alone.
        near = _near_prior(*(jnp.where(mild, arg, 1) for arg in args))
        return jax.tree.map(lambda a, b: jnp.where(mild, a, b), near, _anywhere(*args))

    return branch(mild, _near_prior, either, *args)


def _is_mild(error: Array, known: Array, centre: Array, spread: Array) -> Array:
    """Whether the posterior is close enough to the prior for `_near_prior` to be right to about 10⁻³."""
    typical, width = jnp.exp(centre), jnp.abs(spread)
    surprise = error**2 / (known + typical)
    in_range = (jnp.abs(centre) < 60) & (known < 1e15 * typical)
    return in_range & (width < 1) & (surprise * width < 10) & (surprise < 40)


def _near_prior(error: Array, known: Array, centre: Array, spread: Array) -> Attribution:
    nodes, log_weights = hermite_rule(_NEAR_POINTS, error.dtype)
    per_unit = jnp.exp(-centre / 2)  # all is measured in the prior's typical noise
    error, known, noise = error * per_unit, known * per_unit**2, jnp.exp(spread * nodes)
    root = lax.rsqrt(known + noise)
    weights = root * jnp.exp(log_weights - (error * root) ** 2 / 2)
    return _summarise(jnp.asarray(nodes), weights, -(LOG_2PI + centre) / 2, noise * root**2, known * root**2)


def _summarise(
    nodes: Array, weights: Array, log_scale: Array | float, share: Array, rest: Array
) -> Attribution:
    mass = jnp.sum(weights)

    def mean(values: Array) -> Array:
        return jnp.sum(weights * values) / mass

    t, p, q = mean(nodes), mean(share), mean(rest)
    deviation = jnp.where(p < q, share - p, rest - q)
    return Attribution(jnp.log(mass) + log_scale, t, mean((nodes - t) ** 2), p, q, mean(deviation**2))


def _log_density(
    origin: Array, step: Array, error: Array, known: Array, centre: Array, spread: Array
) -> tuple[Array, ...]:
    """The log posterior at `origin`, its change over each `step`, and the logarithms of the share and the rest.

    The change is written without differences of large terms, so that a huge surprise costs no digits.
    """
    log_known, log_noise, rise = safe_log(known), centre + spread * origin, spread * step
    log_total, log_totals = jnp.logaddexp(log_known, log_noise), jnp.logaddexp(log_known, log_noise + rise)
    log_surprise = 2 * safe_log(jnp.abs(error)) - log_total
    up, down = jnp.where(rise > 0, rise, 0), jnp.where(rise > 0, 0, rise)
    # The cap is far out in the tail, and keeps the exponentials and their derivatives finite.
    relief = jnp.exp(jnp.minimum(log_surprise + log_noise + up - log_totals, 60)) * (
        jnp.expm1(down) - jnp.expm1(-up)
    )
    level = -(origin**2 + log_total + jnp.exp(jnp.minimum(log_surprise, 60))) / 2
    change = (relief - step * (2 * origin + step) - (log_totals - log_total)) / 2
    return level, change, log_noise + rise - log_totals, log_known - log_totals


def _anywhere(error: Array, known: Array, centre: Array, spread: Array) -> Attribution:
    sign = jnp.where(spread < 0, -1, 1).astype(spread.dtype)
    args = (error, known, centre, sign * spread)
    low, middle, high = _locate_mass(*lax.stop_gradient(args))
    steps, weights = legendre_panels(low - middle, jnp.zeros_like(middle), high - middle, _FAR_POINTS)
    level, logs, log_share, log_rest = _log_density(middle, steps, *args)
    shift = peak(logs)[0]
    weights *= jnp.exp(logs - shift)
    found = _summarise(steps, weights, level + shift - LOG_2PI, jnp.exp(log_share), jnp.exp(log_rest))
    return found._replace(mean=sign * (middle + found.mean))


def _locate_mass(error: Array, known: Array, centre: Array, spread: Array) -> tuple[Array, Array, Array]:
    """The range of t that holds the mass, and a point inside it where the integrand bends most."""
    # The likelihood is flat or rising below the knee, and falls above it.
    knee = (jnp.maximum(safe_log(known), 2 * safe_log(jnp.abs(error))) - centre) / spread
    knee = jnp.where(spread > 1e-12, jnp.maximum(knee, -spread / 2 - 6), 0)
    grid = jnp.linspace(0, 1, _SEARCH_POINTS, dtype=error.dtype)
    rounding = 8 * float(jnp.finfo(error.dtype).eps)

    def zoom(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        low, high, _ = state
        t, cell = low + (high - low) * grid, (high - low) / (_SEARCH_POINTS - 1)
        origin = jnp.clip(knee, low, high)
        _, logs, log_share, _ = _log_density(origin, t - origin, error, known, centre, spread)

        def high_enough(logs: Array) -> Array:
            return logs >= jnp.max(logs) - _DROP - rounding * jnp.abs(jnp.max(logs))

        # A small share has its own mass further out.
        held = high_enough(logs) | high_enough(logs + log_share)
        first, last = jnp.min(jnp.where(held, t, high)), jnp.max(jnp.where(held, t, low))
        return jnp.maximum(first - cell, low), jnp.minimum(last + cell, high), high - low

    low, high = jnp.minimum(jnp.maximum(knee, -spread / 2), 0) - 6, jnp.maximum(knee, 0) + 6
    start = (low, high, jnp.full_like(low, jnp.inf))
    low, high, _ = lax.while_loop(lambda state: state[1] - state[0] < state[2] / 3, zoom, start)
    margin = (high - low) / 8
    return low, jnp.clip(knee, low + margin, high - margin), high
