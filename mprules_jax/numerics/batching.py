"""Control flow that stays cheap under `vmap`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap
from jaxtyping import Array, Bool

from .derivatives import with_shortcut
from .tuning import on_accelerator, scan_block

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


def mended(right: Bool[Array, ""], result: Result, general: Callable[..., Result], *args: Array) -> Result:
    """`result` if it is `right`, else `general(*args)`, which is seldom needed.

    A CPU visits only the members of a batch that are wrong, one by one.
    """

    def member(right: Array, result: Result, args: Any) -> Result:
        return lax.cond(right, lambda: result, lambda: general(*args))

    one_by_one = custom_vmap(member)

    @one_by_one.def_vmap
    def _(size: int, batched: Sequence[Any], *inputs: Any) -> tuple[Result, Any]:
        right, result, args = whole_batch(inputs, batched, size)
        wrong_first = jnp.argsort(right)

        def mend(index: Array, result: Result) -> Result:
            at = wrong_first[index]
            new = general(*(array[at] for array in args))
            return jax.tree.map(lambda array, value: array.at[at].set(value), result, new)

        result = lax.fori_loop(0, jnp.sum(~right), mend, result)
        return result, jax.tree.map(lambda _: True, result)

    mend = member if on_accelerator() else with_shortcut(member, one_by_one)
    return lax.cond(all_in_batch(right), lambda: result, lambda: mend(right, result, args))


def whole_batch(inputs: Sequence[Any], batched: Sequence[Any], size: int) -> tuple[Any, ...]:
    """The `inputs` of a `custom_vmap` rule, each with the batch axis."""
    return jax.tree.map(lambda leaf, flag: leaf if flag else lax.broadcast(leaf, (size,)), (*inputs,), (*batched,))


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
    size = scan_block(length, jax.tree.leaves(start)[0].dtype.itemsize)
    extra = -length % size

    def blocked(leaf: Array) -> Array:
        widths = [(extra, 0) if reverse else (0, extra)] + [(0, 0)] * (leaf.ndim - 1)
        return (jnp.pad(leaf, widths, mode="edge") if extra else leaf).reshape(-1, size, *leaf.shape[1:])

    # Blocks are written in place. Stacked, a batch's outputs would need a second copy in another order.
    def block(state: tuple[Any, Any], part: tuple[Array, Any]) -> tuple[tuple[Any, Any], None]:
        (carry, done), (offset, items) = state, part
        carry, new = lax.scan(step, carry, items, reverse=reverse)
        write = functools.partial(lax.dynamic_update_slice_in_dim, start_index=offset, axis=0)
        return (carry, jax.tree.map(write, done, new)), None

    shapes = jax.eval_shape(step, start, jax.tree.map(lambda leaf: jnp.zeros(leaf.shape[1:], leaf.dtype), inputs))[1]
    empty = jax.tree.map(lambda leaf: jnp.zeros((length + extra, *leaf.shape), leaf.dtype), shapes)
    parts = jnp.arange(0, length + extra, size), jax.tree.map(blocked, inputs)
    outputs = lax.scan(block, (start, empty), parts, reverse=reverse)[0][1]
    return jax.tree.map(lambda leaf: leaf[extra * reverse :][:length], outputs)
