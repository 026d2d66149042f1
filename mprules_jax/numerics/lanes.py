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

from .tuning import lane_count


def with_shortcut(plain: Callable[..., Any], shortcut: Callable[..., Any]) -> Callable[..., Any]:
    """A function whose values come from `shortcut` and whose derivatives come from the equal `plain`."""
    function = jax.custom_jvp(lambda *args: shortcut(*args))
    function.defjvp(functools.partial(jax.jvp, plain))
    return function


def in_lanes(kernel: Callable[..., Any], shared: Any, *arrays: Array) -> Any:
    """`kernel(shared, *arrays)` for one problem, where the kernel takes and gives a trailing axis of lanes."""

    def single(shared: Any, *arrays: Array) -> Any:
        return jax.tree.map(
            lambda leaf: leaf[..., 0], kernel(shared, *(array[..., None] for array in arrays))
        )

    mappable = custom_vmap(single)

    @mappable.def_vmap
    def _(size: int, batched: Sequence[Any], shared: Any, *arrays: Array) -> tuple[Any, Any]:
        if any(jax.tree.leaves(batched[0])):
            axes = jax.tree.map(lambda flag: 0 if flag else None, tuple(batched))
            result = jax.vmap(single, axes)(shared, *arrays)
        else:
            full = [
                a if flag else lax.broadcast(a, (size,)) for a, flag in zip(arrays, batched[1:], strict=True)
            ]
            result = _by_blocks(functools.partial(kernel, shared), full)
        return result, jax.tree.map(lambda _: True, result)

    return with_shortcut(single, mappable)(shared, *arrays)


def _by_blocks(kernel: Callable[..., Any], arrays: Sequence[Array]) -> Any:
    size = len(arrays[0])
    lanes = min(size, lane_count(size, sum(array.size for array in arrays) // max(size, 1)))

    def block(start: Any) -> Any:
        parts = (lax.dynamic_slice_in_dim(array, start, lanes) for array in arrays)
        result = kernel(*(_transposed(part, 1) for part in parts))
        return jax.tree.map(lambda leaf: _transposed(leaf, -1), result)

    if lanes == size:
        return block(0)

    def write(index: Array, done: Any) -> Any:
        start = jnp.minimum(index * lanes, size - lanes)  # the last block overlaps the one before
        return jax.tree.map(
            lambda old, new: lax.dynamic_update_slice_in_dim(old, new, start, 0), done, block(start)
        )

    empty = jax.tree.map(
        lambda leaf: lax.empty((size, *leaf.shape[1:]), leaf.dtype), jax.eval_shape(block, 0)
    )
    return lax.fori_loop(0, -(-size // lanes), write, empty)


def _transposed(array: Array, split: int) -> Array:
    """Swap the axes before `split` with those after it, as one 2-D transpose."""
    before, after = array.shape[:split], array.shape[split:]
    return array.reshape(math.prod(before), math.prod(after)).T.reshape(after + before)
