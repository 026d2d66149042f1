"""A model's checks of its inputs' values: made once, beside the computation, and raised after it."""

import functools
from collections.abc import Mapping
from typing import Any, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from ..numerics.arrays import is_concrete

Result = TypeVar("Result")
Faults = dict[str, Bool[Array, ""]]
"""Each error's text, and whether it applies."""


def raise_faults(result: Result, faults: Mapping[str, Any]) -> Result:
    """`result`, unless a fault applies: then `ValueError`, or under `jit` an error when the program runs."""
    if is_concrete(faults):
        for text, found in jax.device_get(faults).items():
            if found:
                raise ValueError(text)
        return result
    found = jnp.stack(list(faults.values()))

    def stop(found: Array) -> Array:
        return eqx.branched_error_if(jnp.any(found), jnp.any(found), jnp.argmax(found), list(faults))

    # Raising needs a call to Python, which a program exported for another platform cannot make: it gets NaN.
    here = {"gpu": ("cuda", "rocm")}.get(jax.default_backend(), (jax.default_backend(),))
    failed = lax.platform_dependent(found, default=jnp.any, **dict.fromkeys(here, stop))
    return jax.tree.map(functools.partial(_spoil, failed), result)


def _spoil(failed: Array, leaf: Array) -> Array:
    if leaf.dtype == bool:
        return leaf & ~failed
    return jnp.where(failed, jnp.nan if jnp.issubdtype(leaf.dtype, jnp.floating) else -1, leaf)
