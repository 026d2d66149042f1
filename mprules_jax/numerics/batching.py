"""Control flow that stays cheap under `vmap`."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

from .tuning import scan_block

Result = TypeVar("Result")


@custom_vmap
def all_in_batch(flags: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`jnp.all`, over the axes of every enclosing `vmap` too."""
    return jnp.all(flags)


@all_in_batch.def_vmap
def _all_in_batch_vmap(_size: int, _batched: Sequence[bool], flags: Array) -> tuple[Array, bool]:
    return all_in_batch(flags), False


def branch(easy: Array, fast: Callable[..., Result], general: Callable[..., Result], *args: Any) -> Result:
    """`fast(*args)` if the whole batch is `easy`, else `general(*args)`, which must be right for any input.

    A plain `cond` on batched data runs both sides. This one runs one, and stores nothing of the general
    side for a gradient.
    """
    return lax.cond(all_in_batch(easy), fast, jax.checkpoint(general), *args)


def broadcast_call(function: Callable[..., Any], args: Sequence[Any], shapes: Sequence[Sequence[int]]) -> Any:
    """Map `function` over the leading `shapes` of the pytrees `args`, which broadcast as in NumPy."""
    full = jnp.broadcast_shapes(*map(tuple, shapes))
    padded = [(None,) * (len(full) - len(shape)) + tuple(shape) for shape in shapes]
    for axis in reversed(range(len(full))):
        function = jax.vmap(function, tuple(0 if shape[axis] == full[axis] else None for shape in padded))

    def squeeze(arg: Any, shape: Sequence[int]) -> Any:
        axes = [i for i, size in enumerate(shape) if size != full[i - len(shape)]]
        return jax.tree.map(lambda leaf: jnp.squeeze(leaf, axes), arg) if axes else arg

    return function(*map(squeeze, args, shapes))


def blocked_scan(step: Callable[[Any, Any], tuple[Any, Any]], start: Any, inputs: Any, reverse: bool = False) -> Any:
    """The outputs of `lax.scan`, a block at a time: XLA makes one CPU kernel only of a loop with small buffers."""
    length = len(jax.tree.leaves(inputs)[0])
    size = scan_block(length)
    extra = -length % size

    def block(carry: Any, items: Any) -> tuple[Any, Any]:
        return lax.scan(step, carry, items, reverse=reverse)

    def blocked(leaf: Array) -> Array:
        widths = [(extra, 0) if reverse else (0, extra)] + [(0, 0)] * (leaf.ndim - 1)
        return (jnp.pad(leaf, widths, mode="edge") if extra else leaf).reshape(-1, size, *leaf.shape[1:])

    outputs = lax.scan(block, start, jax.tree.map(blocked, inputs), reverse=reverse)[1]
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[extra * reverse :][:length], outputs)
