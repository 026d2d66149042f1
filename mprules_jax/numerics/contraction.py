"""Sums of products of a tensor with arrays along its axes, with the range of logarithms."""

import functools
import math
from collections.abc import Callable, Mapping, Sequence

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .batching import all_in_batch, branch
from .derivatives import with_shortcut
from .linalg import einsum
from .safe import logsumexp, peak, safe_log
from .tuning import LOG_DOMAIN_ENTRIES, SUMMED_AT_ONCE

Axes = tuple[int, ...]


def contract(tensor: Array, axes: Axes, factors: Mapping[Axes, Array], keep: Sequence[int]) -> Float[Array, "..."]:
    """Σ tensor × Π factors over all but the axes `keep`. `axes` and the keys of `factors` number the axes."""
    operands = [item for covered, factor in factors.items() for item in (factor, covered)]
    return einsum(*operands, tensor, axes, keep) if factors else tensor


def spread(vector: Array, position: int, ndim: int) -> Array:
    """`vector` along one axis of a broadcast."""
    return vector.reshape([-1 if axis == position else 1 for axis in range(ndim)])


def log_contract(log_tensor: Array, axes: Axes, log_vectors: Mapping[int, Array]) -> Float[Array, "..."]:
    """log Σ exp(log_tensor + Σ log_vectors) over the vectors' axes. Each vector is normalised.

    This is one `einsum` of exponentials wherever that cannot underflow, and is done in logarithms otherwise.
    """
    keep = [axis for axis in axes if axis not in log_vectors]

    def in_logs(log_tensor: Array, log_vectors: Mapping[int, Array]) -> Array:
        for position in reversed(range(len(axes))):
            if axes[position] in log_vectors:
                log_tensor = _log_product(log_tensor, log_vectors[axes[position]], position)
        return log_tensor

    def quickly(log_tensor: Array, log_vectors: Mapping[int, Array]) -> Array:
        shift = peak(log_tensor).reshape(())
        shifted = log_tensor - shift
        tensor = jnp.exp(shifted)  # outside the branch, so that a loop with a fixed tensor takes it once

        def scaled(_: Array, log_vectors: Mapping[int, Array]) -> Array:
            factors: dict[Axes, Array] = {(axis,): jnp.exp(logs) for axis, logs in log_vectors.items()}
            return safe_log(contract(tensor, axes, factors, keep))

        safe = _cannot_underflow(shifted, list(log_vectors.values()))
        return shift + branch(safe, scaled, in_logs, shifted, log_vectors)

    if not log_vectors:
        return log_tensor
    route = with_shortcut(in_logs, quickly) if log_tensor.size <= LOG_DOMAIN_ENTRIES else quickly
    return route(log_tensor, dict(log_vectors))


def _log_product(log_tensor: Array, logs: Array, position: int) -> Array:
    """log Σ exp(log_tensor + logs) along one axis. A long one goes term by term, or a batch would hold N tensors."""
    if len(logs) <= SUMMED_AT_ONCE:
        return logsumexp(log_tensor + spread(logs, position, log_tensor.ndim), position)
    terms = (jnp.moveaxis(log_tensor, position, 0), logs)

    def fold(combine: Callable[[Array, Array], Array], start: float, terms: tuple[Array, Array]) -> Array:
        step = jax.checkpoint(lambda total, term: (combine(total, term[0] + term[1]), None), prevent_cse=False)
        return lax.scan(step, jnp.full_like(terms[0][0], start), terms)[0]

    shift = peak(fold(jnp.maximum, -jnp.inf, lax.stop_gradient(terms)), ())
    return safe_log(fold(lambda total, term: total + jnp.exp(term - shift), 0, terms)) + shift


def _cannot_underflow(log_tensor: Array, log_vectors: Sequence[Array]) -> Array:
    """Whether every sum has a large term, as with a dense tensor, or every term is either large or zero."""
    limit = math.log(jnp.finfo(log_tensor.dtype).tiny) / 2
    operands = lax.stop_gradient([log_tensor, *log_vectors])

    def narrow() -> Array:
        lowest = (jnp.min(jnp.where(logs == -jnp.inf, 0, logs)) for logs in operands)
        return all_in_batch(functools.reduce(jnp.add, lowest) > limit)

    return lax.cond(all_in_batch(jnp.min(operands[0]) > limit), lambda: jnp.array(True), narrow)
