"""One step of the hierarchical Gaussian filter."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...distributions import NormalMeanVariance, UnivariateNormal, convert
from ...distributions.checks import non_negative, positive
from ...nodes import GCVApproximation, GCVMomentMatching
from ...nodes.gcv.moment_matching import Belief, expected_noise, match_moments
from ...numerics.arrays import Numbers, as_float, is_concrete, unify
from ...numerics.safe import ratio, safe_sqrt
from ..faults import Faults, raise_faults
from ..series import as_distribution
from .variational import refine

Levels = tuple[NormalMeanVariance, ...]

# A log-variance this uncertain already spans every float, and more would overflow the level below.
_MAX_LOG_VARIANCE_DOUBT = 1e4
_LEAST_GAIN = 0.05


class Parameters(NamedTuple):
    """The model's parameters. `kappa` and `omega` have one entry for each level below the top."""

    kappa: Float[Array, " links"]
    omega: Float[Array, " links"]
    top_variance: Float[Array, ""]
    noise_variance: Float[Array, ""]


class Report(NamedTuple):
    """What one step says about its observation."""

    prediction: NormalMeanVariance
    """The moments of p(y | earlier observations)."""
    surprise: Float[Array, "..."]
    """−log p(y | earlier observations); 0 where y is missing."""


def as_parameters(kappa: Numbers, omega: Numbers, top_variance: Numbers, noise_variance: Numbers) -> Parameters:
    """The parameters as arrays."""
    return Parameters(*map(as_float, (kappa, omega, top_variance, noise_variance), Parameters._fields))


def shaped(given: Parameters) -> tuple[Parameters, Faults]:
    """The parameters with an axis of links on `kappa` and `omega`, and the checks of their values."""
    kappa, omega, *variances = given
    sizes = {value.shape for value in (kappa, omega) if value.ndim}
    if len(sizes) > 1 or any(len(size) > 1 or 0 in size for size in sizes) or any(v.ndim for v in variances):
        raise ValueError(
            "`kappa` and `omega` must be numbers, or sequences with one entry for each level below the top, and the "
            f"variances must be numbers; got the shapes {[value.shape for value in given]}. For a batch use jax.vmap."
        )
    faults = {
        f"`{name}` must be finite.": ~jnp.isfinite(value).all() for name, value in (("kappa", kappa), ("omega", omega))
    }
    for name, value in zip(Parameters._fields[2:], variances, strict=True):
        faults[f"`{name}` must be finite and at least 0."] = ~non_negative(value)
    return Parameters(*jnp.broadcast_arrays(*jnp.atleast_1d(kappa, omega)), *variances), faults


def as_levels(levels: Sequence[Any]) -> Levels:
    """One normal for each level, as moments."""
    if not isinstance(levels, tuple | list):
        raise ValueError("`initial` must be a sequence with one normal for each level, x first.")
    return tuple(convert(as_distribution(level, "initial", UnivariateNormal), NormalMeanVariance) for level in levels)


def checked_algorithm(algorithm: Any) -> GCVApproximation | GCVMomentMatching:
    """`algorithm`, or the default."""
    if not isinstance(algorithm, GCVApproximation | GCVMomentMatching | None):
        raise ValueError(f"`algorithm` must be GCVMomentMatching() or GCVApproximation(); got {algorithm!r}.")
    return algorithm or GCVMomentMatching()


def init(first: Numbers, *, omega: Numbers, noise_variance: Numbers) -> Levels:
    """The default levels before the first step: x around the `first` observation, and the others N(0, 1)."""
    first, omega, noise = unify(
        [as_float(first, "first"), as_float(omega, "omega"), as_float(noise_variance, "noise_variance")]
    )
    standard = NormalMeanVariance(jnp.zeros_like(first), jnp.ones_like(first))
    return (NormalMeanVariance(first, noise + jnp.exp(omega.ravel()[0])), *[standard] * omega.size)


def step(
    levels: Sequence[UnivariateNormal],
    observation: Numbers,
    *,
    kappa: Numbers,
    omega: Numbers,
    top_variance: Numbers,
    noise_variance: Numbers,
    dt: Numbers = 1.0,
    algorithm: GCVApproximation | GCVMomentMatching | None = None,
) -> tuple[Levels, Report]:
    """The levels after one more observation, which may be NaN, a time `dt` after the last."""
    floats = (
        as_parameters(kappa, omega, top_variance, noise_variance),
        as_levels(levels),
        as_float(observation, "observation"),
        as_float(dt, "dt"),
    )
    result, faults = _step(floats, checked_algorithm(algorithm))
    # This runs inside users' loops, where a check at run time would cost more than the step.
    return raise_faults(result, faults) if is_concrete(faults) else result


@functools.partial(jax.jit, inline=True)
def _step(floats: Any, algorithm: Any) -> tuple[tuple[Levels, Report], Faults]:
    parameters, levels, y, dt = unify(floats)
    parameters, faults = shaped(parameters)
    if y.ndim or dt.ndim:
        raise ValueError("`step` takes one observation and one `dt`. For a series use `filter`.")
    return advance(parameters, algorithm, levels, y, dt), faults | data_faults(parameters, levels, y, dt)


def data_faults(parameters: Parameters, levels: Levels, y: Array, dt: Array | None) -> Faults:
    """Check the number of levels, and return the checks of the data."""
    if len(levels) != len(parameters.kappa) + 1 or any(level.batch_shape for level in levels):
        raise ValueError(
            f"`initial` must hold {len(parameters.kappa) + 1} single normals, one for each level; got {levels}."
        )
    faults = {"`observations` must be finite, or NaN where missing.": jnp.isinf(y).any()}
    return faults if dt is None else faults | {"`dt` must be positive and finite.": ~positive(dt).all()}


def over_time(parameters: Parameters, dt: Array | None) -> Parameters:
    """The parameters of a step of length `dt`, over which every level's variance grows in proportion."""
    if dt is None:
        return parameters
    return parameters._replace(omega=parameters.omega + jnp.log(dt), top_variance=parameters.top_variance * dt)


def predict(parameters: Parameters, levels: Levels) -> list[Belief]:
    """Each level one step later, before the observation."""
    kappa, omega, top_variance, _ = parameters
    predicted = [Belief(levels[-1].mean, levels[-1].variance + top_variance)]
    for link in reversed(range(len(kappa))):
        noise = expected_noise(predicted[0], kappa[link], omega[link])
        if link > 0:
            noise = jnp.minimum(noise, _MAX_LOG_VARIANCE_DOUBT / jnp.maximum(kappa[link - 1] ** 2, 1e-12))
        predicted.insert(0, Belief(levels[link].mean, levels[link].variance + noise))
    return predicted


def advance(
    parameters: Parameters, algorithm: Any, levels: Levels, y: Array, dt: Array | None
) -> tuple[Levels, Report]:
    """Predict from the top down, and then match moments at each GCV node from the bottom up."""
    parameters, missing = over_time(parameters, dt), jnp.isnan(y)
    predicted, y = predict(parameters, levels), jnp.where(missing, 0, y)
    message, posteriors = Belief(y, parameters.noise_variance, missing), []
    for link, level in enumerate(levels[:-1]):
        before = Belief(level.mean, level.variance)
        posteriors.append(
            match_moments(message, before, predicted[link + 1], parameters.kappa[link], parameters.omega[link])
        )
        message = _observation_of(posteriors[-1].z, predicted[link + 1], missing)
    updated = (posteriors[0].y, *(posterior.z for posterior in posteriors))
    if isinstance(algorithm, GCVApproximation):
        refined = refine(algorithm, parameters, levels, jnp.where(missing, levels[0].mean, y), updated)
        updated = jax.tree.map(functools.partial(jnp.where, missing), updated, refined)
    prediction = NormalMeanVariance(predicted[0].mean, predicted[0].variance + parameters.noise_variance)
    return updated, Report(prediction, -posteriors[0].log_evidence)


def _observation_of(posterior: NormalMeanVariance, prior: Belief, missing: Array) -> Belief:
    """A noisy observation of a level that tells the level above what `posterior` does.

    It is posterior ÷ prior where that has a clearly positive precision. Otherwise the precision is raised, and
    the error is chosen to keep the derivative of the evidence with respect to the prior's variance.
    """
    known = prior.variance == 0
    variance = jnp.where(known, 1, prior.variance)
    narrowing = ratio(posterior.variance, variance)
    gain = jnp.maximum(1 - narrowing, _LEAST_GAIN)
    error = (
        safe_sqrt((posterior.mean - prior.mean) ** 2 + variance * jnp.maximum(narrowing - 1 + _LEAST_GAIN, 0)) / gain
    )
    return Belief(prior.mean + error, variance * jnp.minimum(narrowing, 1 - _LEAST_GAIN) / gain, missing | known)
