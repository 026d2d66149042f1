"""Kernels on small arrays, run on many problems at once with the batch axis last.

`vmap` puts the batch first, which leaves a CPU's vector units idle and streams every temporary through
memory. A kernel written with a trailing axis of lanes fills them, and runs a cache-sized block at a time.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array

from .batching import whole_batch
from .derivatives import with_shortcut
from .tuning import lane_count


def in_blocks(
    single: Callable[..., Any], many: Callable[..., Any], block: Callable[[int], int], shared: Any, *own: Any
) -> Any:
    """`single(shared, *own)`. A `vmap` of it over N problems runs `many` on `block(N)` of them at a time."""
    mappable = custom_vmap(single)

    @mappable.def_vmap
    def _(size: int, batched: Sequence[Any], shared: Any, *own: Any) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[0])) or size == 0:
            result = jax.vmap(single, jax.tree.map(lambda flag: 0 if flag else None, tuple(batched)))(shared, *own)
        else:
            result = by_blocks(functools.partial(many, shared), whole_batch(own, batched[1:], size), size, block(size))
        return result, jax.tree.map(lambda _: True, result)

    return with_shortcut(single, mappable)(shared, *own)


def by_blocks(many: Callable[..., Any], own: Any, size: int, count: int) -> Any:
    """`many(*own)` on `count` of the `size` problems at a time, which lie along every leading axis."""
    if count >= size:
        return many(*own)

    def block(start: Any) -> Any:
        return many(*jax.tree.map(lambda array: lax.dynamic_slice_in_dim(array, start, count), own))

    def write(index: Array, done: Any) -> Any:
        start = jnp.minimum(index * count, size - count)  # the last block overlaps the one before
        return jax.tree.map(lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), done, block(start))

    empty = jax.tree.map(lambda leaf: jnp.zeros((size, *leaf.shape[1:]), leaf.dtype), jax.eval_shape(block, 0))
    return lax.fori_loop(0, -(-size // count), write, empty)


def in_lanes(kernel: Callable[..., Any], shared: Any, *arrays: Array) -> Any:
    """`kernel(shared, *arrays)` for one problem, where the kernel takes and gives a trailing axis of lanes."""

    def single(shared: Any, *arrays: Array) -> Any:
        return jax.tree.map(lambda leaf: leaf[..., 0], kernel(shared, *(array[..., None] for array in arrays)))

    def many(shared: Any, *arrays: Array) -> Any:
        result = kernel(shared, *(_transposed(array, 1) for array in arrays))
        return jax.tree.map(lambda leaf: _transposed(leaf, -1), result)

    return in_blocks(single, many, functools.partial(lane_count, sum(array.size for array in arrays)), shared, *arrays)


def _transposed(array: Array, split: int) -> Array:
    """Swap the axes before `split` with those after it, as one 2-D transpose."""
    before, after = array.shape[:split], array.shape[split:]
    return array.reshape(math.prod(before), math.prod(after)).T.reshape(after + before)
