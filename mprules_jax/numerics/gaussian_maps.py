"""The moments of a nonlinear function of a normal: by Taylor expansion, or by sigma points."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .linalg import cholesky, dot, identity_like, outer, sandwich, symmetric_root, symmetrise

Map = Callable[[Float[Array, " d"]], Float[Array, " d"]]


class Affine(NamedTuple):
    """f(x) ≈ mean + slope · (x − E[x]) + noise of covariance `leftover`, and the `covariance` of that."""

    mean: Float[Array, " out"]
    covariance: Float[Array, "out out"]
    slope: Float[Array, "out d"]
    leftover: Float[Array, "out out"]


def curvature_shift(function: Map, mean: Array, covariance: Array) -> Float[Array, " d"]:
    """½ Σᵢ D²f[eᵢ, Σeᵢ]: how far the second derivatives move the mean. It needs no root of Σ."""

    def second(axis: Array, column: Array) -> Array:
        return jax.jvp(lambda x: jax.jvp(function, (x,), (axis,))[1], (mean,), (column,))[1]

    return jnp.sum(jax.vmap(second)(identity_like(covariance), covariance), axis=0) / 2


def taylor(function: Map, mean: Array, covariance: Array, beta: float | None) -> Affine:
    """The linearisation; or with `beta`, the limit of the unscented transform as α → 0."""
    slope = jax.jacfwd(function)(mean)
    shift = None if beta is None else curvature_shift(function, mean, covariance)
    return with_curvature(function(mean), sandwich(slope, covariance), slope, shift, beta)


def with_curvature(image: Array, covariance: Array, slope: Array, shift: Array | None, beta: float | None) -> Affine:
    """A linearisation with the shift δ added to its mean, and β δ δᵀ to its covariance."""
    if shift is None or beta is None:
        return Affine(image, covariance, slope, jnp.zeros_like(covariance))
    leftover = beta * outer(shift, shift)
    return Affine(image + shift, covariance + leftover, slope, leftover)


def sigma_points(function: Map, mean: Array, covariance: Array, alpha: float, beta: float, kappa: float) -> Affine:
    """The unscented transform, summed as differences from f(mean) so that no large weights cancel."""
    reach = alpha * (len(mean) + kappa) ** 0.5
    root, centre = symmetric_root(covariance), function(mean)

    def change(step: Array) -> Array:
        direct = function(mean + step) - centre
        if alpha >= 0.5 or mean.dtype == jnp.float64:
            return direct
        # A short step drowns in the rounding of f. Integrating f's derivative along it does not, so that is
        # used wherever the two agree to within the rounding.
        nodes = (0.5 - 12**-0.5, 0.5 + 12**-0.5)
        first, second = (jax.jvp(function, (mean + node * step,), (step,))[1] for node in nodes)
        integral = (first + second) / 2
        scale = jnp.max(jnp.abs(lax.stop_gradient(jnp.stack([centre, mean]))))
        return jnp.where(jnp.abs(direct - integral) <= 16 * float(jnp.finfo(mean.dtype).eps) * scale, integral, direct)

    ahead, behind = jnp.split(jax.vmap(change)(reach * jnp.vstack([root, -root])), 2)
    odd, even = (ahead - behind) / (2 * reach), (ahead + behind) / (2 * reach)
    shift = jnp.sum(even, axis=0) / reach
    leftover = symmetrise(dot(even.T, even)) + (beta - alpha**2) * outer(shift, shift)
    slope = cholesky(covariance).solve(dot(root, odd)).T
    return Affine(centre + shift, symmetrise(dot(odd.T, odd)) + leftover, slope, leftover)
