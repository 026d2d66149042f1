"""Filtering and smoothing a whole series."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...distributions import NormalMeanVariance, UnivariateNormal
from ...distributions.normal_algebra import update
from ...nodes import GCVApproximation, GCVMomentMatching
from ...nodes.gcv.moment_matching import Belief, expected_noise
from ...numerics.arrays import Numbers, as_float, unify
from ...numerics.batching import blocked_scan
from ...numerics.lanes import in_blocks
from ...numerics.tuning import series_group
from ..faults import Faults, raise_faults
from ..series import padded, refuse_columns
from .online import (
    Levels,
    Parameters,
    advance,
    as_levels,
    as_parameters,
    checked_algorithm,
    data_faults,
    init,
    over_time,
    predict,
    shaped,
)


class Result(NamedTuple):
    """The result of `filter` and `smooth`. Each array has a time axis, after the batch's if there is one."""

    levels: Levels
    """x, then z, and so on up: given the observations up to each step, or given all of them."""
    log_evidence: Float[Array, "*b"]
    """log p(all observations)."""
    predictions: NormalMeanVariance
    """The moments of p(y | earlier observations)."""
    surprise: Float[Array, "*b t"]
    """−log p(y | earlier observations); 0 where y is missing."""


def filter(
    observations: Numbers,
    *,
    kappa: Numbers,
    omega: Numbers,
    top_variance: Numbers,
    noise_variance: Numbers,
    initial: Sequence[UnivariateNormal] | None = None,
    dt: Numbers = None,
    algorithm: GCVApproximation | GCVMomentMatching | None = None,
) -> Result:
    """Track a series and its changing volatility: y = x + noise, and xₜ ~ N(xₜ₋₁, exp(κ zₜ + ω)).

    Args:
        observations: (T,) or (B, T), or a list of series of different lengths; NaN is missing.
        kappa: A number for two levels; for more, one entry for each level below the top.
        omega: Likewise.
        top_variance: The variance of a step of the top level's random walk.
        noise_variance: The variance of y around x.
        initial: One normal for each level, for the step before the first. By default, as `init` gives.
        dt: The time since the previous step, as one number or one for each step. It scales every step's variance.
        algorithm: `GCVMomentMatching()` by default; `GCVApproximation()` iterates the variational rules.
    """
    parameters = as_parameters(kappa, omega, top_variance, noise_variance)
    return raise_faults(
        *_compiled(filter_series, parameters, as_data(observations, initial, dt), checked_algorithm(algorithm))
    )


def smooth(
    observations: Numbers,
    *,
    kappa: Numbers,
    omega: Numbers,
    top_variance: Numbers,
    noise_variance: Numbers,
    initial: Sequence[UnivariateNormal] | None = None,
    dt: Numbers = None,
    algorithm: GCVApproximation | GCVMomentMatching | None = None,
) -> Result:
    """`filter`, and then a backward pass that gives each level all the observations.

    Each level is smoothed as a random walk whose step variance is its expectation under the smoothed level above.
    """
    parameters = as_parameters(kappa, omega, top_variance, noise_variance)
    return raise_faults(
        *_compiled(_smooth_series, parameters, as_data(observations, initial, dt), checked_algorithm(algorithm))
    )


class Data(NamedTuple):
    """A series or a batch of them, with the start and the step lengths if the caller gave any."""

    y: Float[Array, "*b t"]
    initial: Levels | None
    dt: Float[Array, "..."] | None


def as_data(observations: Numbers, initial: Any, dt: Numbers) -> Data:
    """The caller's data as arrays. A single column is a single series."""
    refuse_columns(observations)
    y, dt = padded(observations, "observations")[0], None if dt is None else as_float(dt, "dt")
    y = y[:, 0] if y.ndim == 2 and y.shape[1] == 1 else y
    if y.ndim not in (1, 2) or y.size == 0:
        raise ValueError(f"`observations` must be (T,) or (B, T), and not empty; got shape {y.shape}.")
    if dt is not None and dt.shape not in ((), y.shape[-1:], y.shape):
        raise ValueError(f"`dt` must be one number, or one for each of the {y.shape[-1]} steps; got shape {dt.shape}.")
    return Data(y, None if initial is None else as_levels(initial), dt)


def each_series(
    job: Callable[..., Result], parameters: Parameters, data: Data, algorithm: Any
) -> tuple[Result, Faults]:
    """Check the inputs, and run `job` on the series or on each of the batch."""
    parameters, faults = shaped(parameters)

    def single(y: Array, dt: Array | None) -> tuple[Result, Faults]:
        seen = ~jnp.isnan(y)
        levels = data.initial or init(
            y[jnp.argmax(seen)], omega=parameters.omega, noise_variance=parameters.noise_variance
        )
        own = data_faults(parameters, levels, y, dt)
        if data.initial is None:
            own["`observations` has no data from which to start: pass `initial`."] = ~jnp.any(seen)
        run = functools.partial(job, algorithm)
        return in_blocks(run, jax.vmap(run, (None, 0, 0, 0)), series_group, parameters, levels, y, dt), own

    dt = None if data.dt is None else jnp.broadcast_to(data.dt, data.y.shape)
    result, own = (single if data.y.ndim == 1 else jax.vmap(single))(data.y, dt)
    return result, faults | jax.tree.map(jnp.any, own)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(job: Callable[..., Result], parameters: Parameters, data: Data, algorithm: Any) -> tuple[Result, Faults]:
    return each_series(job, *unify((parameters, data)), algorithm)


def filter_series(algorithm: Any, parameters: Parameters, levels: Levels, y: Array, dt: Array | None) -> Result:
    """The filter on one series."""

    def step(levels: Levels, inputs: tuple[Array, Array | None]) -> tuple[Levels, Any]:
        levels, report = advance(parameters, algorithm, levels, *inputs)
        return levels, (levels, report)

    levels, (predictions, surprise) = blocked_scan(step, levels, (y, dt))
    return Result(levels, -jnp.sum(surprise), predictions, surprise)


def _smooth_series(algorithm: Any, parameters: Parameters, levels: Levels, y: Array, dt: Array | None) -> Result:
    filtered = filter_series(algorithm, parameters, levels, y, dt)

    def step(later: Levels, inputs: tuple[Levels, Array, Array | None]) -> tuple[Levels, Levels]:
        now, missing, dt = inputs
        own, smoothed = over_time(parameters, dt), []
        for link, (level, predicted) in enumerate(zip(now, predict(own, now), strict=True)):
            noise = own.top_variance
            if link < len(own.kappa):
                # Across a gap, the filter's variances grew by the predicted noise, so the same is taken back.
                above = Belief(later[link + 1].mean, later[link + 1].variance)
                noise = jnp.where(
                    missing,
                    predicted.variance - level.variance,
                    expected_noise(above, own.kappa[link], own.omega[link]),
                )
            change = update(level.variance, NormalMeanVariance(later[link].mean, noise))
            variance = change.covariance + change.pull**2 * later[link].variance
            smoothed.append(NormalMeanVariance(level.mean + change.pull * (later[link].mean - level.mean), variance))
        return tuple(smoothed), tuple(smoothed)

    earlier, last = (jax.tree.map(lambda leaf, at=at: leaf[at], filtered.levels) for at in (slice(-1), -1))
    smoothed = blocked_scan(step, last, (earlier, jnp.isnan(y[1:]), None if dt is None else dt[1:]), reverse=True)
    return filtered._replace(levels=jax.tree.map(jnp.append, smoothed, last))
