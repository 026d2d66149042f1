"""Quadrature nodes, and the moments of weighted points."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float


class Moments(NamedTuple):
    """The log mass of a function of one variable, and the mean and variance of its density."""

    log_mass: Float[Array, ""]
    mean: Float[Array, ""]
    variance: Float[Array, ""]


@functools.cache
def hermite_rule(points: int, dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """Nodes and log weights for an expectation under N(0, 1)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(points)
    return nodes.astype(dtype), np.log(weights / weights.sum()).astype(dtype)


def legendre_panels(low: Array, middle: Array, high: Array, points: int) -> tuple[Array, Array]:
    """Nodes and weights of two Gauss–Legendre panels, which crowd at `middle` and at both ends."""
    nodes, weights = np.polynomial.legendre.leggauss(points // 2)
    nodes = np.concatenate([(nodes - 1) / 2, (nodes + 1) / 2]).astype(middle.dtype)
    weights = np.tile(weights / 2, 2).astype(middle.dtype)
    width = jnp.where(nodes < 0, middle - low, high - middle)
    return middle + width * nodes, width * weights


def weighted_moments(nodes: Array, weights: Array) -> Moments:
    """The moments of unnormalised `weights` on `nodes`."""
    mass = jnp.sum(weights)
    mean = jnp.sum(weights * nodes) / mass
    return Moments(jnp.log(mass), mean, jnp.sum(weights * (nodes - mean) ** 2) / mass)
