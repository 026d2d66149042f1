"""Users' numbers, lists, NumPy and pandas objects as JAX arrays of one float type."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import jax
import jax.core
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

Tree = TypeVar("Tree")
Numbers = Any
"""A number, a nested list of numbers, or a NumPy, JAX or pandas array."""


def is_concrete(tree: Any) -> bool:
    """Whether every value in a pytree is known now, rather than traced."""
    return not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def evaluate_now(function: Callable[..., Any], *args: Any) -> Any:
    """Call `function` so that constants stay concrete under `jit`, where checks can still see them."""
    if not is_concrete(args):
        return function(*args)
    with jax.ensure_compile_time_eval():
        return function(*args)


def as_float(value: Numbers, name: str) -> Float[Array, "..."]:
    """`value` as a float32 or float64 array. Missing values (None, pandas' NA, masked) become NaN."""
    if isinstance(value, jax.Array):
        if value.dtype in (np.float32, np.float64):
            return value
        if not jnp.iscomplexobj(value):
            half = jnp.issubdtype(value.dtype, jnp.floating)
            return evaluate_now(lambda array: array.astype(np.float32 if half else float), value)
    if isinstance(value, list | tuple) and not is_concrete(value):
        return as_float(jnp.asarray(value), name)
    # A Python number stays weakly typed, so that it never promotes float32 to float64.
    if isinstance(value, int | float) and not isinstance(value, np.generic) and jax.enable_x64.value:
        return evaluate_now(jnp.asarray, float(value))
    return evaluate_now(jnp.asarray, host_floats(value, name))


def host_floats(value: Any, name: str) -> np.ndarray:
    """Concrete `value` as a NumPy array of floats."""
    try:
        if value is None:
            raise TypeError
        if isinstance(value, np.ma.MaskedArray):
            return value.astype(float).filled(np.nan)
        array = np.asarray(value)
        if array.dtype == object and (pandas := sys.modules.get("pandas")):
            array = np.where(pandas.isna(array), np.nan, array)
        if array.dtype.kind not in "fiubO":
            raise TypeError
        return array if array.dtype == np.float32 else array.astype(float, copy=False)
    except (TypeError, ValueError):
        shown = " ".join(repr(value).split())[:60]
        raise ValueError(f"`{name}` must be a real number or a regular array of them; got {shown}.") from None


def float_type(arrays: Iterable[Any]) -> np.dtype:
    """The widest float type among `arrays`, in which Python numbers have no say."""
    types = [array.dtype for array in arrays if _is_float(array) and not jax.typeof(array).weak_type]
    return jax.dtypes.canonicalize_dtype(np.result_type(*types) if types else float)


def unify(tree: Tree) -> Tree:
    """`tree` with all its float leaves in one float type."""
    dtype = float_type(jax.tree.leaves(tree))
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype) if _is_float(leaf) else leaf, tree)


def _is_float(leaf: Any) -> bool:
    return hasattr(leaf, "dtype") and jnp.issubdtype(leaf.dtype, jnp.floating)


def align(array: Array, ndim: int) -> Array:
    """`array` with trailing axes of length 1, so that its own axes lead in a broadcast of rank `ndim`."""
    return array.reshape(array.shape + (1,) * (ndim - array.ndim))


def checked_size(value: Any, name: str) -> int:
    """`value`, if it is a whole number above 0."""
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or value < 1:
        raise ValueError(f"`{name}` must be a whole number above 0; got {value!r}.")
    return int(value)
