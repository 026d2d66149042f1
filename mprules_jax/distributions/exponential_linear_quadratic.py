"""The message about a log-variance, and the two ways to integrate it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from ..numerics.arrays import Numbers, evaluate_now, is_concrete
from ..numerics.exponential_wall import WalledDensity, walled_moments, walled_quantile
from ..numerics.quadrature import Moments, hermite_rule, weighted_moments
from ..numerics.safe import LOG_2PI, peak, ratio, ratio_or_zero, safe_log, safe_sqrt
from .base import Distribution, batched, parameters, require
from .checks import non_negative
from .normal import NormalMeanVariance, UnivariateNormal


def _check_points(points: int, least: int) -> None:
    if not isinstance(points, int | np.integer) or not least <= points <= 300:
        raise ValueError(f"`points` must be a whole number from {least} to 300; got {points!r}.")


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class AdaptiveQuadrature:
    """Gauss–Legendre `points` on either side of the mode, wherever it is, out to where the mass ends."""

    points: int = 32

    def __post_init__(self) -> None:
        _check_points(self.points, 16)

    def integrate(self, message: "ExponentialLinearQuadratic", normal: UnivariateNormal | None) -> Moments:
        """The moments of `message`, times `normal` if there is one."""
        zero = jnp.zeros((), message.dtype)
        if normal is None or normal.stores_precision:
            precision = zero if normal is None else normal.precision
            origin = zero if normal is None else ratio_or_zero(normal.weighted_mean, precision)
            tilt = zero if normal is None else jnp.where(precision == 0, normal.weighted_mean, 0)
            at_origin = zero if normal is None else normal._log_prob(origin)
            return message._integrate(origin, tilt, precision, at_origin, self.points)
        point = normal.variance == 0
        variance = jnp.where(point, 1, normal.variance)
        at_mean = -(LOG_2PI + jnp.log(variance)) / 2
        spread = message._integrate(normal.mean, zero, ratio(1.0, variance), at_mean, self.points)
        exact = Moments(message._log_prob(jnp.where(point, normal.mean, spread.mean)), normal.mean, zero)
        return Moments(*(jnp.where(point, a, b) for a, b in zip(exact, spread, strict=True)))


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class GaussHermiteCubature:
    """ReactiveMP's rule: `points` nodes around the other factor, or around N(0, 1) if there is none.

    It is accurate only when the mass lies near those nodes.
    """

    points: int

    def __post_init__(self) -> None:
        _check_points(self.points, 2)

    def integrate(self, message: "ExponentialLinearQuadratic", normal: UnivariateNormal | None) -> Moments:
        """The moments of `message`, times `normal` if there is one."""
        nodes, log_weights = hermite_rule(self.points, message.dtype)
        mean, variance = jnp.zeros((), message.dtype), jnp.ones((), message.dtype)
        alone = True
        if normal is not None:
            alone = normal.precision == 0
            proper = jax.tree.map(lambda leaf: jnp.where(alone, 1, leaf), normal)
            mean, variance = jnp.where(alone, mean, proper.mean), proper.variance
        spread = safe_sqrt(variance)
        logs = jnp.where(alone, (LOG_2PI + nodes**2) / 2, 0) + log_weights
        logs += jax.vmap(message._log_prob)(mean + spread * nodes)
        found = weighted_moments(jnp.asarray(nodes), jnp.exp(logs - peak(logs)))
        return Moments(found.log_mass + peak(logs)[0], mean + spread * found.mean, variance * found.variance)


Quadrature = AdaptiveQuadrature | GaussHermiteCubature


def checked_quadrature(method: Any) -> Quadrature:
    """`method`, if it can integrate an `ExponentialLinearQuadratic`."""
    if not isinstance(method, Quadrature):
        raise ValueError(f"`method` must be AdaptiveQuadrature() or GaussHermiteCubature(n); got {method!r}.")
    return method


class ExponentialLinearQuadratic(Distribution):
    """The unnormalised density exp(−(a·x + b·exp(c·x + d·x²/2)) / 2), which GCV sends to z, κ and ω.

    b is kept as `log_b`, which may be given instead. If `stacked`, the last axis of the coefficients lists
    several factors: a product keeps them together until they meet a normal in one quadrature.
    """

    a: Float[Array, "..."]
    log_b: Float[Array, "..."]
    c: Float[Array, "..."]
    d: Float[Array, "..."]
    method: Quadrature = eqx.field(static=True)
    stacked: bool = eqx.field(static=True)

    def __init__(
        self,
        a: Numbers,
        b: Numbers = None,
        c: Numbers = None,
        d: Numbers = None,
        method: Quadrature = AdaptiveQuadrature(),
        *,
        log_b: Numbers = None,
        stacked: bool = False,
    ) -> None:
        if (b is None) == (log_b is None):
            raise ValueError("ExponentialLinearQuadratic takes either `b` or `log_b=`.")
        given = log_b if b is None else b
        self.a, given, self.c, self.d = parameters(self, a=(a, 0), b=(given, 0), c=(c, 0), d=(d, 0))
        require(self, "a", self.a, np.isfinite, "finite")
        require(self, "c", self.c, np.isfinite, "finite")
        require(self, "d", self.d, non_negative, "finite and at least 0")
        if b is None:
            require(self, "log_b", given, lambda x: x < np.inf, "finite or −inf")
        else:
            require(self, "b", given, non_negative, "finite and at least 0")
        self.log_b = given if b is None else evaluate_now(safe_log, given)
        self.method, self.stacked = checked_quadrature(method), stacked

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.a.shape[:-1] if self.stacked else self.a.shape

    @property
    def b(self) -> Float[Array, "..."]:
        """exp(log_b)."""
        return jnp.exp(self.log_b)

    @property
    def mean(self) -> Float[Array, "..."]:
        """The mean, by the quadrature `method`."""
        return self.as_normal().mean

    @property
    def variance(self) -> Float[Array, "..."]:
        """The variance, by the quadrature `method`."""
        return self.as_normal().variance

    def as_normal(self) -> NormalMeanVariance:
        """The normal with the same moments. If there are none: `ValueError`, or NaN where traced."""
        self._require_moments()
        return _matched_normal(self)

    def entropy(self) -> Float[Array, "..."]:
        """The entropy of the normalised density."""
        self._require_moments()
        return super().entropy()

    def sample(self, *, seed: int | PRNGKeyArray, sample_shape: int | Sequence[int] = ()) -> Array:
        """Draws from the normalised density, by its interpolated inverse distribution function."""
        self._require_moments()
        return super().sample(seed=seed, sample_shape=sample_shape)

    def defect(self) -> str | None:
        if np.all(evaluate_now(_has_moments, self)):
            return None
        return "it has no moments, since it does not fall off on both sides; multiply it by a normal first"

    def _require_moments(self) -> None:
        if is_concrete(self) and (defect := self.defect()):
            raise ValueError(f"{self!r}: {defect}.")

    def _walled(self, origin: Any = 0.0, tilt: Any = 0.0, precision: Any = 0.0) -> WalledDensity:
        slope = tilt - jnp.sum(self.a) / 2
        origin, precision = jnp.asarray(origin, self.dtype), jnp.asarray(precision, self.dtype)
        return WalledDensity(origin, slope, precision, *jnp.atleast_1d(self.log_b, self.c, self.d))

    def _integrate(self, origin: Array, tilt: Array, precision: Array, level: Array, points: int) -> Moments:
        density = self._walled(origin, tilt, precision)
        found = walled_moments(density, points)
        found = found._replace(log_mass=found.log_mass + level - jnp.sum(self.a) * origin / 2)
        return Moments(*(jnp.where(density.has_mode(), moment, jnp.nan) for moment in found))

    def _log_prob(self, value: Array) -> Array:
        return -(jnp.sum(self.a) * value + jnp.sum(jnp.exp(self._walled().exponents(value)[0]))) / 2

    def _entropy(self) -> Array:
        density = self._walled()

        def log_mass(power: Array) -> Array:
            raised = density._replace(slope=power * density.slope, log_b=density.log_b + jnp.log(power))
            return walled_moments(raised, 64).log_mass

        one = jnp.ones((), self.dtype)
        value, mean_log_density = jax.jvp(log_mass, (one,), (one,))
        return jnp.where(density.has_mode(), value - mean_log_density, jnp.nan)

    def _sample(self, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
        draws = walled_quantile(self._walled(), jax.random.uniform(key, shape, self.dtype))
        return jnp.where(self._walled().has_mode(), draws, jnp.nan)


@batched
def _has_moments(message: ExponentialLinearQuadratic) -> Array:
    return message._walled().has_mode()


@batched
def _matched_normal(message: ExponentialLinearQuadratic) -> NormalMeanVariance:
    _, mean, variance = message.method.integrate(message, None)
    return NormalMeanVariance(*(jnp.where(_has_moments(message), x, jnp.nan) for x in (mean, variance)))


def reduced(message: Any) -> Any:
    """The normal with the moments of an `ExponentialLinearQuadratic`; any other message as it is."""
    return message.as_normal() if isinstance(message, ExponentialLinearQuadratic) else message


def has_moments(message: Distribution) -> str | None:
    """The check for an interface whose messages are `reduced`."""
    defect = isinstance(message, ExponentialLinearQuadratic) and message.defect()
    return f"reducible to a normal, but {defect}" if defect else None
