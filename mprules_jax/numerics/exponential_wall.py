"""The moments of a normal, or a mere slope, cut off by exponential walls.

The log density is  slope·(x − origin) − precision·(x − origin)²/2 − ½ Σᵢ exp(log bᵢ + cᵢx + dᵢx²/2).
It is concave for d ≥ 0, so the mass lies between two points on either side of one mode. Those three are
found without derivatives, and the integral between them is differentiated as it stands.
"""

import functools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .quadrature import Moments, legendre_panels, weighted_moments
from .safe import logsumexp, peak

_DROP = 18.0  # the density is integrated down to exp(−18) of its mode
_MAX_SEARCH_STEPS = 200


class WalledDensity(NamedTuple):
    """The coefficients of the log density above."""

    origin: Float[Array, ""]
    slope: Float[Array, ""]
    precision: Float[Array, ""]
    log_b: Float[Array, " walls"]
    c: Float[Array, " walls"]
    d: Float[Array, " walls"]

    def exponents(self, x: Array) -> tuple[Array, Array]:
        """Each wall's exponent at x, and its derivative."""
        return self.log_b + x * (self.c + self.d * x / 2), self.c + self.d * x

    def has_mode(self) -> Array:
        """Whether the density falls off on both sides."""

        def falls(side: int) -> Array:
            walled = jnp.any((self.log_b > -jnp.inf) & ((self.d > 0) | (side * self.c > 0)))
            return walled | (side * self.slope < 0)

        return (self.precision > 0) | (falls(-1) & falls(1))

    def slope_at(self, x: Array) -> Array:
        """The derivative at x of the log density without its walls."""
        return self.slope - self.precision * (x - self.origin)


def walled_moments(density: WalledDensity, points: int) -> Moments:
    """Integrate the density, which must have a mode, with `points` evaluations."""
    mode, unit, nodes, weights = _grid(density, points)
    log_mass, mean, variance = weighted_moments(nodes, weights)
    walls = jnp.sum(jnp.exp(density.exponents(mode)[0]))
    at_mode = ((mode - density.origin) * (density.slope + density.slope_at(mode)) - walls) / 2
    return Moments(at_mode + log_mass + jnp.log(unit), mode + unit * mean, unit**2 * variance)


def walled_quantile(density: WalledDensity, level: Array) -> Float[Array, "..."]:
    """The inverse distribution function, interpolated on a fine grid."""
    mode, unit, nodes, weights = _grid(density, 512)
    return mode + unit * jnp.interp(level * jnp.sum(weights), jnp.cumsum(weights) - weights / 2, nodes)


def _grid(density: WalledDensity, points: int) -> tuple[Array, Array, Array, Array]:
    """The points mode + unit × nodes, and their weights relative to the density at the mode."""
    fixed = lax.stop_gradient(density)
    mode = _mode(fixed)
    low, high = _extent(fixed, mode, -1), _extent(fixed, mode, 1)
    unit = high + low
    nodes, weights = legendre_panels(-low / unit, jnp.zeros_like(mode), high / unit, points)

    exponent, rate = density.exponents(mode)
    height = jnp.exp(exponent)
    gradient = density.slope_at(mode) - jnp.sum(height * rate) / 2
    # Beyond this bound the gradient at the mode is rounding error, and would push the mass off the grid.
    bound = 4 / unit
    gradient = lax.stop_gradient(jnp.clip(gradient, -bound, bound)) + (gradient - lax.stop_gradient(gradient))
    log_density = jax.vmap(lambda step: gradient * step - _fall(density, mode, step)[0])(unit * nodes)
    return mode, unit, nodes, weights * jnp.exp(log_density)


def _fall(density: WalledDensity, mode: Array, step: Array) -> tuple[Array, Array]:
    """How far the log density is below its tangent at the mode, `step` away, and the derivative of that."""
    exponent, rate = density.exponents(mode)
    height, bend = jnp.exp(exponent), density.d * step**2 / 2
    rise = rate * step + bend
    # exp(u) − 1 − u by its series where the terms would cancel.
    near = jnp.abs(rise) < 0.3
    u = jnp.where(near, rise, 0)
    series = functools.reduce(lambda rest, k: rest * u + 1 / math.factorial(k), range(8, 1, -1), 0.0)
    excess = jnp.where(near, height * u**2 * series, jnp.exp(exponent + rise) - height * (1 + rise))
    fall = density.precision * step**2 / 2 + jnp.sum(excess + height * bend) / 2
    steepness = (excess + height * rise) * (rate + density.d * step) + height * density.d * step
    return fall, density.precision * step + jnp.sum(steepness) / 2


def _extent(density: WalledDensity, mode: Array, side: int) -> Array:
    """The distance on one side of the mode at which the log density has fallen by `_DROP`, or a bit more."""
    exponent, rate = density.exponents(mode)
    rate, d = side * rate, density.d
    # Each term alone bounds the distance: by its wall, by its linear tail, or by its curvature.
    room = 2 * _DROP * jnp.exp(-jnp.maximum(exponent, -60))
    tail = room + jnp.sqrt(2 * room)
    rise = jnp.log1p(tail) + jnp.maximum(-60 - exponent, 0)
    root = jnp.sqrt(rate**2 + 2 * d * rise)
    wall = jnp.where(rate > 0, 2 * rise / (root + rate), (root - rate) / d)
    bounds = jnp.fmin(wall, jnp.where((rate < 0) & (exponent > -60), tail / -rate, jnp.inf))
    curvature = density.precision + jnp.sum(jnp.exp(exponent) * d) / 2
    distance = jnp.fmin(jnp.min(jnp.where(bounds > 0, bounds, jnp.inf)), jnp.sqrt(2 * _DROP / curvature))

    def tighten(_: int, distance: Array) -> Array:  # Newton's method on a convex function stays outside
        fall, steepness = _fall(density, mode, side * distance)
        return distance - (fall - _DROP) / (side * steepness)

    walls = len(exponent)
    return lax.fori_loop(0, 1 + math.ceil(2 * math.log2(walls)), tighten, distance, unroll=walls == 1)


def _first_guess(density: WalledDensity) -> Array:
    """The mode if the walls were one plain exponential, from an approximation of Lambert's W."""
    linear = density.log_b + density.c * density.origin
    if len(linear) == 1:
        level, rate = linear[0], density.c[0]
    else:
        level = logsumexp(linear)
        rate = jnp.sum(jnp.exp(linear - level) * density.c)
    precision = jnp.maximum(density.precision, 1e-8 * rate**2)
    free = density.slope / precision
    offset = level + jnp.log(rate**2 / (2 * precision))
    soft = jax.nn.softplus(offset + rate * free)
    w = soft * (1 - jnp.log1p(soft) / (2 + soft))
    step = jnp.where(w > 1, (jnp.log(w) - offset) / rate, free - w / rate)
    step = jnp.where(jnp.isfinite(step), step, jnp.where(density.precision > 0, free, 0))
    return density.origin + step


def _mode(density: WalledDensity) -> Array:
    """Newton's method, which doubles its steps until it has a bracket and bisects that when it stalls."""
    eps = float(jnp.finfo(density.origin.dtype).eps)

    def search(state: tuple[Array, ...]) -> tuple[Array, ...]:
        x, low, high, stride, previous, _, count = state
        exponent, rate = density.exponents(x)
        shift = jnp.maximum(peak(exponent)[0], 0)
        height, scale = jnp.exp(exponent - shift), jnp.exp(-shift)
        gradient = scale * density.slope_at(x) - jnp.sum(height * rate) / 2
        curvature = scale * density.precision + jnp.sum(height * (rate**2 + density.d)) / 2
        newton = gradient / curvature
        reach = 1 / jnp.max(jnp.where(exponent > -jnp.inf, jnp.abs(rate) + jnp.sqrt(density.d), 0))
        close = jnp.abs(newton) <= 0.1 * jnp.minimum(reach, jnp.sqrt(scale / curvature))

        low, high = jnp.where(gradient > 0, x, low), jnp.where(gradient > 0, high, x)
        inside = (low <= x + newton) & (x + newton <= high)
        stride = jnp.where(count == 0, reach, stride)
        trusted = inside & (jnp.abs(newton) <= jnp.minimum(stride, previous / 2))
        blind = jnp.where(jnp.isfinite(high - low), (low + high) / 2 - x, jnp.where(gradient > 0, stride, -stride))
        step = jnp.where(close | trusted, newton, blind)
        done = close | ~(jnp.abs(step) > eps * jnp.abs(x))
        return x + step, low, high, jnp.where(trusted, stride, 2 * stride), jnp.abs(newton), done, count + 1

    guess = _first_guess(density)
    far = jnp.full_like(guess, jnp.inf)
    start = (guess, -far, far, far, far, jnp.array(False), jnp.array(0))
    return lax.while_loop(lambda state: ~state[-2] & (state[-1] < _MAX_SEARCH_STEPS), search, start)[0]
