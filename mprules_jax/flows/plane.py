"""Running a flow of the plane on two scalars, where permutations cost nothing and all layers fuse into one kernel."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, Float

from .layers import Layer, PermutationLayer


def run_plane(layers: Sequence[tuple[Layer, Array]], backward: bool, point: Float[Array, "2"]) -> Float[Array, "2"]:
    """The image of `point` under the layers, each given with its parameters, or under their inverses."""
    first, second = point
    for layer, params in reversed(layers) if backward else layers:
        if not isinstance(layer, PermutationLayer):
            change = layer.f(params, first[None])[0]
            second += -change if backward else change
        elif layer.indices == (1, 0):
            first, second = second, first
    return jnp.stack([first, second])
