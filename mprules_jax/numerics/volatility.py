"""The posterior of a log-variance, from one Gaussian error.

With t ~ N(0, 1) and V = exp(centre + spread · t), the error is N(0, known + V). The posterior of t may have
two modes: one near the prior, where `known` explains the error, and one where V does.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .batching import all_in_batch, mended
from .derivatives import in_forward_mode
from .quadrature import hermite_rule, legendre_panels, weighted_moments
from .safe import LOG_2PI, peak, safe_log
from .tuning import has_fast_rsqrt


class _Rule(NamedTuple):
    """Gauss–Hermite `points`, good while |spread| < `width` and |spread| × error² / variance < `pull`."""

    points: int
    width: float
    pull: float


_FEW, _MANY = _Rule(8, 1.0, 20.0), _Rule(24, 1.8, 45.0)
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


@in_forward_mode
def attribute_error(error: Array, known: Array, centre: Array, spread: Array) -> Attribution:
    """Integrate over t by the cheapest of three rules that is right to 3 × 10⁻³ at worst.

    A batch runs only the rules that its members need, and each member gets the answer that it would get alone.
    """
    args = (error, known, centre, spread)
    suited = _suits(_MANY, *args)
    return mended(suited, _hermite(_suits(_FEW, *args) | ~suited, *args), _anywhere, *args)


def _suits(rule: _Rule, error: Array, known: Array, centre: Array, spread: Array) -> Array:
    typical, width = jnp.exp(centre), jnp.abs(spread)
    in_range = (jnp.abs(centre) < 60) & (known < 1e15 * typical)
    return (
        in_range
        & (width < rule.width)
        & (error**2 * jnp.maximum(width, rule.width / 2) < rule.pull * (known + typical))
    )


def _inverse_and_root(x: Array) -> tuple[Array, Array]:
    """1 / x and 1 / √x."""
    if has_fast_rsqrt(x.dtype.itemsize):
        root = lax.rsqrt(x)
        return root**2, root
    inverse = 1 / x
    return inverse, jnp.sqrt(inverse)


def _hermite(few: Array, error: Array, known: Array, centre: Array, spread: Array) -> Attribution:
    """Gauss–Hermite nodes, moved and narrowed by a damped Newton step from the prior."""
    per_unit = jnp.exp(-centre)  # all is measured in the prior's typical noise
    square, known = error**2 * per_unit, known * per_unit
    share = 1 / (known + 1)
    bend = (spread * share) ** 2 * square / 4
    damping = 1 / (1 + bend)
    middle = spread * (share * (square * share - 1) * damping / 2 + jnp.abs(spread) / 10)
    scale = _inverse_and_root(1 + bend * damping + spread**2 * share / 2)[1]

    # Node by node, which keeps a filter's whole step in one kernel and a batch along the vector lanes.
    def add_node(sums: list[Array], node: Array, log_weight: Array) -> list[Array]:
        t = middle + scale * node
        noise = jnp.exp(spread * t)
        precision, root = _inverse_and_root(known + noise)
        weight = root * jnp.exp(log_weight + (node**2 - t**2 - square * precision) / 2)
        change = precision - share
        terms = (1, node, node**2, noise * precision, change, change**2)
        return [total + weight * term for total, term in zip(sums, terms, strict=True)]

    def total(rule: _Rule) -> list[Array]:
        points: Any = hermite_rule(rule.points, error.dtype)
        start = [jnp.zeros_like(middle)] * 6
        return lax.scan(lambda sums, point: (add_node(sums, *point), None), start, points, unroll=rule is _FEW)[0]

    sums = total(_FEW)
    sums = lax.cond(
        all_in_batch(few),
        lambda: sums,
        lambda: [jnp.where(few, *pair) for pair in zip(sums, total(_MANY), strict=True)],
    )
    first, second, noise_share, change, change_square = (total * (1 / sums[0]) for total in sums[1:])
    return Attribution(
        jnp.log(sums[0] * scale) - (LOG_2PI + centre) / 2,
        middle + scale * first,
        scale**2 * (second - first**2),
        noise_share,
        known * (share + change),
        known**2 * (change_square - change**2),
    )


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
    relief = jnp.exp(jnp.minimum(log_surprise + log_noise + up - log_totals, 60)) * (jnp.expm1(down) - jnp.expm1(-up))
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
    log_mass, mean, variance = weighted_moments(steps, weights)
    _, share, share_variance = weighted_moments(jnp.exp(log_share), weights)
    _, rest, rest_variance = weighted_moments(jnp.exp(log_rest), weights)
    smaller = jnp.where(share < rest, share_variance, rest_variance)
    return Attribution(log_mass + level + shift - LOG_2PI, sign * (middle + mean), variance, share, rest, smaller)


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
