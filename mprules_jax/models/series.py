"""Data and parameters in the forms in which people have them."""

from typing import Any, get_args

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..distributions import Distribution, PointMass
from ..distributions.interop import adopt, is_distrax
from ..numerics.arrays import Numbers, as_float, host_floats, is_concrete


def padded(data: Numbers, name: str) -> tuple[Array, Array | None]:
    """`data` as an array. A list of sequences of different lengths is padded with NaN, and gives its lengths."""
    if getattr(data, "dtype", None) == np.dtype(object) and data.ndim == 1:  # such as a groupby's column of lists
        data = list(data)
    if isinstance(data, list | tuple) and data and hasattr(data[0], "__len__") and getattr(data[0], "ndim", 1):
        lengths = [len(item) if hasattr(item, "__len__") else 0 for item in data]
        if len(set(lengths)) > 1:
            # On the host where possible, since JAX would compile a kernel for each length.
            xp: Any = np if is_concrete(data) else jnp
            rows = [host_floats(item, name) if xp is np else as_float(item, name) for item in data]
            if len({row.shape[1:] for row in rows}) > 1 or any(row.ndim == 0 for row in rows):
                raise ValueError(f"The sequences in `{name}` may differ only in length.")
            others = [(0, 0)] * (rows[0].ndim - 1)
            rows = [xp.pad(row, [(0, max(lengths) - len(row)), *others], constant_values=np.nan) for row in rows]
            return as_float(xp.stack(rows), name), jnp.asarray(lengths)
    return as_float(data, name), None


def refuse_columns(observations: Numbers) -> None:
    """Refuse a table with a series in each column, which as an array would be many short series."""
    if hasattr(observations, "columns") and observations.shape[0] > observations.shape[1] > 1:
        raise ValueError(
            f"`observations` is a table of shape {observations.shape}, but a batch has a series in each row. "
            "Pass `table.T` if each column is a series, or `table.to_numpy()` if each row is one."
        )


def as_distribution(value: Any, name: str, accepted: Any) -> Any:
    """`value` as one of the classes `accepted`, with plain numbers as a `PointMass`."""
    plain = not isinstance(value, Distribution) and not is_distrax(value, "Distribution")
    dist = PointMass(as_float(value, name)) if plain else adopt(value, name)
    if not isinstance(dist, accepted):
        classes = " or ".join(cls.__name__ for cls in get_args(accepted) or (accepted,))
        raise ValueError(f"`{name}` must be a {classes}; got a {type(value).__name__}.")
    return dist
