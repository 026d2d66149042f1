"""A joint that is a product of independent blocks, and the keys that name joints."""

from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from .base import Distribution, as_key


def members(key: Any) -> tuple[str, ...]:
    """The names in a key such as "y, x"."""
    if not isinstance(key, str):
        written = ",".join(map(str, key)) if isinstance(key, tuple | list) else "y,x"
        raise ValueError(f'A key is one string, with commas between the members of a joint: "{written}", not {key!r}.')
    return tuple(name.strip() for name in key.split(","))


class FactorizedCluster(Distribution):
    """A joint whose `blocks`, a dict from keys to distributions, are independent.

    Its values, moments and samples are dicts with the same keys.
    """

    blocks: dict[str, Any]

    def __init__(self, blocks: Mapping[str, Distribution]) -> None:
        self.blocks = {",".join(members(key)): block for key, block in blocks.items()}
        names = [name for key in blocks for name in members(key)]
        if not names or len(set(names)) < len(names):
            raise ValueError(f"FactorizedCluster: `blocks` must name each member once; got {list(blocks)}.")
        for key, block in blocks.items():
            if not isinstance(block, Distribution):
                raise ValueError(f"FactorizedCluster: `blocks[{key!r}]` must be a distribution; got {block!r}.")

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(block.batch_shape for block in self.blocks.values()))

    @property
    def mean(self) -> dict[str, Array]:
        """Each block's mean."""
        return {key: block.mean for key, block in self.blocks.items()}

    @property
    def variance(self) -> dict[str, Array]:
        """Each block's variance."""
        return {key: block.variance for key, block in self.blocks.items()}

    def log_prob(self, value: Any) -> Float[Array, "..."]:
        """The sum of the blocks' log densities at `value`, a dict with their keys."""
        return sum(jnp.broadcast_arrays(*(b.log_prob(value[key]) for key, b in self.blocks.items())), jnp.asarray(0.0))

    def entropy(self) -> Float[Array, "..."]:
        """The sum of the blocks' entropies."""
        return sum(jnp.broadcast_arrays(*(block.entropy() for block in self.blocks.values())), jnp.asarray(0.0))

    def sample(self, *, seed: int | PRNGKeyArray, sample_shape: int | Sequence[int] = ()) -> Any:
        """A dict of independent draws from each block."""
        keys = zip(sorted(self.blocks), jax.random.split(as_key(seed), len(self.blocks)), strict=True)
        return {name: self.blocks[name].sample(seed=key, sample_shape=sample_shape) for name, key in keys}
