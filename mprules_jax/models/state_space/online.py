"""One step of a Gaussian filter whose maps are matrices or flows."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ...distributions import MvNormalMeanCovariance, Normal
from ...distributions.checks import semidefinite, symmetric
from ...nodes import FlowApproximation
from ...numerics.arrays import Numbers, as_float, is_concrete, unify
from ...numerics.gaussian_maps import Affine
from ...numerics.linalg import cholesky, dot, identity_like, sandwich
from ...numerics.safe import LOG_2PI
from ..faults import Faults, raise_faults
from ..series import as_distribution


class Link(NamedTuple):
    """A map, and the covariance of the noise added after it."""

    function: Any
    noise: Float[Array, "out out"]

    def linearise(self, state: MvNormalMeanCovariance) -> Affine:
        """The link as an affine map with noise, around `state`: the Flow node's message, widened by the noise."""
        if isinstance(self.function, FlowApproximation):
            mean, covariance, slope, leftover = self.function.linearise(state.mean, state.covariance)
            return Affine(mean, covariance + self.noise, slope, leftover + self.noise)
        matrix = self.function
        return Affine(dot(matrix, state.mean), sandwich(matrix, state.covariance) + self.noise, matrix, self.noise)


def as_link(function: Any, noise: Numbers, name: str) -> Link:
    """A caller's matrix or `FlowApproximation`, and its noise."""
    if hasattr(function, "forward"):
        raise ValueError(f"`{name}` must be a matrix or a FlowApproximation: write FlowApproximation(flow).")
    function = function if isinstance(function, FlowApproximation) else as_float(function, name)
    return Link(function, as_float(noise, f"{name}_covariance"))


def as_links(
    transition: Any, transition_noise: Numbers, observation: Any, observation_noise: Numbers
) -> tuple[Link, Link]:
    """Both of a model's links."""
    return as_link(transition, transition_noise, "transition"), as_link(observation, observation_noise, "observation")


def checked_link(link: Link, name: str, rows: int, columns: int) -> tuple[Link, Faults]:
    """The link with its numbers as matrices, and the checks of their values."""
    function, noise = link.function, jnp.atleast_2d(link.noise)
    flow = isinstance(function, FlowApproximation)
    shape = (columns, columns) if flow else jnp.atleast_2d(function).shape
    if shape != (rows, columns) or noise.shape != (rows, rows):
        raise ValueError(
            f"`{name}` must map {columns} entries to {rows}, as a {rows} × {columns} matrix does, and "
            f"`{name}_covariance` must be {rows} × {rows}; got {shape} and {link.noise.shape}. "
            "Observations have a row for each step."
        )
    fixed = jax.lax.stop_gradient(noise)
    faults = {
        f"`{name}_covariance` must be symmetric and positive semi-definite.": ~(symmetric(fixed) & semidefinite(fixed))
    }
    if flow:
        return Link(function, noise), faults
    return Link(function.reshape(shape), noise), faults | {f"`{name}` must be finite.": ~jnp.isfinite(function).all()}


def as_state(state: Any, name: str) -> tuple[MvNormalMeanCovariance, Faults]:
    """Any single normal as the moments of a vector, and the check that it has them."""
    if state.batch_shape:
        raise ValueError(f"`{name}` must be a single normal; for a batch of shape {state.batch_shape} use jax.vmap.")
    moments = MvNormalMeanCovariance(jnp.atleast_1d(state.mean), jnp.atleast_2d(state.covariance))
    return moments, {f"`{name}` must be a proper normal, not a flat one.": ~jnp.isfinite(moments.covariance).all()}


class Sensor(NamedTuple):
    """The observation's affine form with its missing entries cut out, and the Kalman gain."""

    slope: Float[Array, "p d"]
    noise: Float[Array, "p p"]
    innovation: Float[Array, " p"]
    factor: Any
    gain: Float[Array, "d p"]


def sense(state: MvNormalMeanCovariance, observation: Link, y: Array) -> Sensor:
    """How y bears on `state`. A missing entry becomes an independent N(0, 1) observed at 0, which says nothing."""
    image, seen = observation.linearise(state), ~jnp.isnan(y)
    both, slope = seen[:, None] & seen[None], jnp.where(seen[:, None], image.slope, 0)
    factor = cholesky(jnp.where(both, image.covariance, identity_like(image.covariance)))
    innovation = jnp.where(seen, jnp.where(seen, y, 0) - image.mean, 0)
    return Sensor(
        slope, jnp.where(both, image.leftover, 0), innovation, factor, factor.solve(dot(slope, state.covariance)).T
    )


def corrected(
    state: MvNormalMeanCovariance, gain: Array, slope: Array, innovation: Array, noise: Array
) -> MvNormalMeanCovariance:
    """The state moved by gain · innovation. Joseph's form keeps the covariance positive in float32."""
    kept = identity_like(state.covariance) - dot(gain, slope)
    return MvNormalMeanCovariance(
        state.mean + dot(gain, innovation), sandwich(kept, state.covariance) + sandwich(gain, noise)
    )


def observe(state: MvNormalMeanCovariance, observation: Link, y: Array) -> tuple[MvNormalMeanCovariance, Array]:
    """The state given y, and the log density of y."""
    slope, noise, innovation, factor, gain = sense(state, observation, y)
    evidence = (
        -(jnp.sum(~jnp.isnan(y), dtype=y.dtype) * LOG_2PI + factor.log_det + jnp.sum(factor.whiten(innovation) ** 2))
        / 2
    )
    return corrected(state, gain, slope, innovation, noise), jnp.where(jnp.all(factor.kept), evidence, jnp.nan)


def predict(state: MvNormalMeanCovariance, transition: Link) -> MvNormalMeanCovariance:
    """The state one step later."""
    return MvNormalMeanCovariance(*transition.linearise(state)[:2])


class State(NamedTuple):
    """What the filter carries from step to step."""

    belief: MvNormalMeanCovariance
    """p(the latest state | observations so far)."""
    log_evidence: Float[Array, ""]
    """log p(observations so far)."""


def init(y: Numbers, *, initial: Normal, observation: Any, observation_covariance: Numbers) -> State:
    """The filter after the first observation. The arguments are those of `filter`."""
    state = State(as_distribution(initial, "initial", Normal), as_float(0.0, "log_evidence"))
    return _run(state, y, None, as_link(observation, observation_covariance, "observation"))


def step(
    state: State,
    y: Numbers,
    *,
    transition: Any,
    transition_covariance: Numbers,
    observation: Any,
    observation_covariance: Numbers,
) -> State:
    """The filter after one more transition and observation. The arguments are those of `filter`."""
    return _run(state, y, *as_links(transition, transition_covariance, observation, observation_covariance))


def _run(state: State, y: Numbers, *links: Link | None) -> State:
    result, faults = call(_advance, state, as_float(y, "y"), *links)
    # This runs inside users' loops, where a check at run time would cost more than the step.
    return raise_faults(result, faults) if is_concrete(faults) else result


def _advance(state: State, y: Array, transition: Link | None, observation: Link) -> tuple[State, Faults]:
    (belief, faults), y = as_state(state.belief, "initial"), jnp.atleast_1d(y)
    size = len(belief.mean)
    if y.ndim > 1:
        raise ValueError("`init` and `step` take one observation. For a series use `filter`.")
    if transition is not None:
        transition, more = checked_link(transition, "transition", size, size)
        belief, faults = predict(belief, transition), faults | more
    observation, more = checked_link(observation, "observation", len(y), size)
    belief, evidence = observe(belief, observation, y)
    return State(belief, state.log_evidence + evidence), faults | more | infinity_fault(y)


def infinity_fault(y: Array) -> Faults:
    """The check of the observations."""
    return {"`observations` must be finite, or NaN where missing.": jnp.isinf(y).any()}


def call(job: Any, *args: Any) -> Any:
    """`job(*args)` in one float type: compiled and cached, unless a flow holds a foreign bijector."""
    foreign = any(isinstance(arg, Link) and not getattr(arg.function, "cacheable", True) for arg in args)
    return job(*args) if foreign else _compiled(job, *args)


@functools.partial(jax.jit, static_argnums=0)
def _compiled(job: Any, *args: Any) -> Any:
    return job(*unify(args))
