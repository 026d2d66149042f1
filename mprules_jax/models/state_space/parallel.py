"""The linear filter in parallel over time, after Särkkä and García-Fernández's associative form."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...distributions import MvNormalMeanCovariance
from ...numerics.linalg import dot, identity_like, solve, symmetrise
from .online import Link, corrected, observe, predict, sense


class _Stretch(NamedTuple):
    """Some steps, as seen from the state x before them.

    The state after them is N(slope · x + offset, covariance), and their observations' likelihood of x has the
    natural parameters `weighted_mean` and `precision`.
    """

    slope: Float[Array, "d d"]
    offset: Float[Array, " d"]
    covariance: Float[Array, "d d"]
    weighted_mean: Float[Array, " d"]
    precision: Float[Array, "d d"]


def _join(first: _Stretch, second: _Stretch) -> _Stretch:
    damping = solve(identity_like(first.slope) + dot(first.covariance, second.precision), identity_like(first.slope))
    onward, back = dot(second.slope, damping), dot(damping, first.slope).T
    return _Stretch(
        dot(onward, first.slope),
        dot(onward, first.offset + dot(first.covariance, second.weighted_mean)) + second.offset,
        symmetrise(dot(dot(onward, first.covariance), second.slope.T)) + second.covariance,
        dot(back, second.weighted_mean - dot(second.precision, first.offset)) + first.weighted_mean,
        symmetrise(dot(dot(back, second.precision), first.slope)) + first.precision,
    )


def filter_in_parallel(
    initial: MvNormalMeanCovariance, transition: Link, observation: Link, y: Array
) -> tuple[MvNormalMeanCovariance, Array]:
    """The filtered states and each step's log evidence."""
    matrix, noise = (transition.function, MvNormalMeanCovariance(jnp.zeros_like(initial.mean), transition.noise))

    def stretch(start: MvNormalMeanCovariance, matrix: Array, y: Array) -> _Stretch:
        slope, sensor_noise, innovation, factor, gain = sense(start, observation, y)
        after, white = (corrected(start, gain, slope, innovation, sensor_noise), factor.whiten(dot(slope, matrix)))
        moved = matrix - dot(gain, dot(slope, matrix))
        return _Stretch(moved, after.mean, after.covariance, dot(factor.whiten(innovation), white), dot(white.T, white))

    first, rest = (
        stretch(initial, jnp.zeros_like(matrix), y[0]),
        jax.vmap(stretch, (None, None, 0))(noise, matrix, y[1:]),
    )
    joined = lax.associative_scan(jax.vmap(_join), jax.tree.map(_prepend, first, rest))
    predicted = jax.vmap(predict, (0, None))(
        MvNormalMeanCovariance(joined.offset[:-1], joined.covariance[:-1]), transition
    )
    return jax.vmap(observe, (0, None, 0))(jax.tree.map(_prepend, initial, predicted), observation, y)


def _prepend(first: Array, rest: Array) -> Array:
    return jnp.concatenate([first[None], rest])
