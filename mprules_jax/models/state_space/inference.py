"""Filtering and smoothing a whole series."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...distributions import MvNormalMeanCovariance, Normal
from ...nodes import FlowApproximation
from ...numerics.arrays import Numbers, as_float
from ...numerics.batching import blocked_scan
from ...numerics.linalg import cholesky, dot, sandwich, symmetrise
from ...numerics.tuning import parallel_in_time
from ..faults import Faults, raise_faults
from ..series import as_distribution
from .online import Link, as_links, as_state, call, checked_link, corrected, infinity_fault, observe, predict
from .parallel import filter_in_parallel


class Result(NamedTuple):
    """The result of `filter` and `smooth`."""

    states: MvNormalMeanCovariance
    """Each state, given the observations up to it or given all of them."""
    log_evidence: Float[Array, "*b"]
    """log p(all observations)."""


def filter(
    observations: Numbers,
    *,
    initial: Normal,
    transition: Any,
    transition_covariance: Numbers,
    observation: Any,
    observation_covariance: Numbers,
    parallel: bool | None = None,
) -> Result:
    """Track xₜ = f(xₜ₋₁) + noise from yₜ = g(xₜ) + noise. With two matrices this is Kalman's filter.

    Args:
        observations: (T,), (T, p) or (B, T, p). Any entry may be NaN for missing.
        initial: The normal of the first step's state.
        transition: f, as a matrix or a `FlowApproximation`, whose method says how it is approximated.
        transition_covariance: The covariance of the noise added to f.
        observation: g, likewise.
        observation_covariance: The covariance of the noise added to g.
        parallel: Whether to run in parallel over time, which needs two matrices. By default, on accelerators.
    """
    links = as_links(transition, transition_covariance, observation, observation_covariance)
    return _run(_Job(False, parallel), observations, initial, *links)


def smooth(
    observations: Numbers,
    *,
    initial: Normal,
    transition: Any,
    transition_covariance: Numbers,
    observation: Any,
    observation_covariance: Numbers,
    parallel: bool | None = None,
) -> Result:
    """`filter`, and then Rauch, Tung and Striebel's backward pass."""
    links = as_links(transition, transition_covariance, observation, observation_covariance)
    return _run(_Job(True, parallel), observations, initial, *links)


def _run(job: "_Job", observations: Numbers, initial: Any, transition: Link, observation: Link) -> Result:
    y, initial = as_float(observations, "observations"), as_distribution(initial, "initial", Normal)
    if y.ndim not in (1, 2, 3) or y.size == 0:
        raise ValueError(f"`observations` must be (T,), (T, p) or (B, T, p), and not empty; got shape {y.shape}.")
    return raise_faults(*call(job, y, initial, transition, observation))


@dataclasses.dataclass(frozen=True)
class _Job:
    smooth: bool
    parallel: bool | None

    def __call__(self, y: Array, given: Normal, transition: Link, observation: Link) -> tuple[Result, Faults]:
        (initial, faults), y = as_state(given, "initial"), y[:, None] if y.ndim == 1 else y
        size = len(initial.mean)
        transition, moving = checked_link(transition, "transition", size, size)
        observation, seeing = checked_link(observation, "observation", y.shape[-1], size)
        linear = not any(isinstance(link.function, FlowApproximation) for link in (transition, observation))
        if self.parallel and not linear:
            raise ValueError("`parallel=True` needs matrices for both `transition` and `observation`.")
        parallel = linear and parallel_in_time(size) if self.parallel is None else self.parallel

        def series(y: Array) -> Result:
            states, evidence = (filter_in_parallel if parallel else _filter)(initial, transition, observation, y)
            states = _smooth(states, transition, parallel) if self.smooth else states
            # Inside a fused loop, XLA may round the two halves of a symmetric matrix differently.
            return Result(
                MvNormalMeanCovariance(states.mean, jax.vmap(symmetrise)(states.covariance)), jnp.sum(evidence)
            )

        result = (series if y.ndim == 2 else jax.vmap(series))(y)
        faults |= moving | seeing | infinity_fault(y)
        text = "The log evidence is not finite: an observation has no variance, or the states overflowed."
        faults[text] = ~jnp.isfinite(result.log_evidence).all() & ~jnp.any(jnp.stack(list(faults.values())))
        return result, faults


def _filter(initial: MvNormalMeanCovariance, transition: Link, observation: Link, y: Array) -> tuple[Any, Array]:
    def step(predicted: MvNormalMeanCovariance, y: Array) -> tuple[MvNormalMeanCovariance, Any]:
        state, evidence = observe(predicted, observation, y)
        return predict(state, transition), (state, evidence)

    return blocked_scan(step, initial, y)


class _Backward(NamedTuple):
    """A state given a later one, x: N(mean + gain · (x − anchor), covariance)."""

    mean: Array
    covariance: Array
    gain: Array
    anchor: Array


def _chain(later: _Backward, earlier: _Backward) -> _Backward:
    mean = earlier.mean + dot(earlier.gain, later.mean - earlier.anchor)
    covariance = earlier.covariance + sandwich(earlier.gain, later.covariance)
    return _Backward(mean, covariance, dot(earlier.gain, later.gain), later.anchor)


def _smooth(filtered: MvNormalMeanCovariance, transition: Link, parallel: bool) -> MvNormalMeanCovariance:
    def look_back(state: MvNormalMeanCovariance, last: Array) -> _Backward:
        image = transition.linearise(state)
        gain = jnp.where(last, 0, cholesky(image.covariance).solve(dot(image.slope, state.covariance)).T)
        given = corrected(state, gain, image.slope, jnp.zeros_like(state.mean), image.leftover)
        return _Backward(given.mean, given.covariance, gain, image.mean)

    length = len(filtered.mean)
    steps = jax.vmap(look_back)(filtered, jnp.arange(length) == length - 1)
    if parallel:
        return MvNormalMeanCovariance(*lax.associative_scan(jax.vmap(_chain), steps, reverse=True)[:2])

    def step(later: _Backward, earlier: _Backward) -> tuple[_Backward, tuple[Array, ...]]:
        both = _chain(later, earlier)
        return both, both[:2]

    return MvNormalMeanCovariance(*blocked_scan(step, jax.tree.map(lambda leaf: leaf[-1], steps), steps, reverse=True))
