"""A model's checks of its inputs' values: made once, beside the computation, and raised after it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool

from ..numerics.arrays import is_concrete
from ..numerics.batching import all_in_batch

Result = TypeVar("Result")
Faults = dict[str, Bool[Array, ""]]
"""Each error's text, and whether it applies."""


def raise_faults(result: Result, faults: Mapping[str, Any]) -> Result:
    """`result`, unless a fault applies: then `ValueError`, or under `jit` an error when the program runs."""
    if is_concrete(faults):
        _raise_first(list(faults), jax.device_get(list(faults.values())))
        return result
    found, fail = jnp.stack(list(faults.values())), functools.partial(_raise_first, list(faults))

    # Not `eqx.error_if`: before Python 3.13 it keeps its callers' tracers alive, which fails JAX's leak check.
    def stop(found: Array) -> Array:
        no = jnp.array(False)
        return lax.cond(
            all_in_batch(~found), lambda: no, lambda: jax.pure_callback(fail, no, found, vmap_method="sequential")
        )

    # Raising needs a call to Python, which a program exported for another platform cannot make: it gets NaN.
    here = {"gpu": ("cuda", "rocm")}.get(jax.default_backend(), (jax.default_backend(),))
    failed = lax.platform_dependent(found, default=jnp.any, **dict.fromkeys(here, stop))
    return jax.tree.map(functools.partial(_spoil, failed), result)


def _raise_first(texts: list[str], found: Any) -> np.bool_:
    if np.any(found):
        raise ValueError(texts[np.argmax(found)])
    return np.False_


def _spoil(failed: Array, leaf: Array) -> Array:
    if leaf.dtype == bool:
        return leaf & ~failed
    return jnp.where(failed, jnp.nan if jnp.issubdtype(leaf.dtype, jnp.floating) else -1, leaf)
