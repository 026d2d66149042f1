"""Observations: their layout, their log-likelihoods, and simulating them."""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from ...distributions import DirichletCollection, Gamma, PointMass
from ...distributions.base import as_key
from ...numerics.arrays import Numbers, as_float, checked_size, is_concrete, unify
from ...numerics.safe import safe_log
from ..faults import Faults, raise_faults
from ..series import as_distribution, padded, refuse_columns
from .chain import Layout, Tensor, as_initial, as_layout, as_transition, build_steps, by_choice, parameter_faults
from .emissions import FAMILIES, Family, family_of, state_count
from .normal_wishart import NormalWishart
from .paths import best_walk


def as_emission(emission: Any, name: str) -> Any:
    """Emission parameters, with a plain matrix B[symbol, state] as a `PointMass`."""
    if isinstance(emission, NormalWishart):
        return emission
    return as_distribution(emission, name, DirichletCollection | PointMass | Gamma | NormalWishart)


def as_points(
    observations: Numbers, family: Family, lengths: Numbers = None
) -> tuple[Float[Array, "*b t d"], Array | None]:
    """The observations with a last axis of dimensions, and the sequences' lengths if they have any.

    Two axes are (B, T), or for Gaussians without lengths (T, D).
    """
    vectors = family is FAMILIES["gaussian"]
    if not vectors:
        refuse_columns(observations)
    data, own_lengths = padded(observations, "observations")
    spans = own_lengths if lengths is None else as_float(lengths, "lengths")
    batched = spans is not None and spans.shape == data.shape[:1]
    if data.size == 0 or data.ndim not in (1, 2, 3) or (data.ndim == 3 and not vectors and data.shape[2] > 1):
        shapes = "(T,), (T, D) or (B, T, D)" if vectors else "(T,) or (B, T)"
        raise ValueError(f"`observations` must be {shapes}, and not empty; got shape {data.shape}.")
    if data.ndim == 3 or (data.ndim == 2 and not batched and (vectors or data.shape[1] == 1)):
        return data, spans
    return data[..., None], spans


def missing_as_zeros(points: Array, observed: Array | bool) -> tuple[Float[Array, "b t d"], Bool[Array, "b t"]]:
    """The points as a batch, and which are observed. One NaN makes a whole point missing."""
    points = points.reshape(-1, *points.shape[-2:])
    observed = observed & ~jnp.any(jnp.isnan(points), -1)
    return jnp.where(observed[..., None], points, 0), observed


def log_likelihoods(emission: Any, observations: Numbers) -> Any:
    """E[log p(observation | state)] under a fit's `emission`, as `smooth` takes it. It is 0 where missing.

    The result is (T, K) or (B, T, K), or a list of (T, K) arrays for sequences of different lengths.
    """
    emission = as_emission(emission, "emission")
    points, lengths = as_points(observations, family_of(emission))
    logs = raise_faults(*_log_likelihoods(emission, points))
    if lengths is None:
        return logs
    # Left padded, the short sequences would go on making transitions.
    rows = jax.device_get(logs) if is_concrete(logs) else logs
    return [row[: len(sequence)] for row, sequence in zip(rows, observations, strict=True)]


@jax.jit
def _log_likelihoods(emission: Any, given: Array) -> tuple[Array, Faults]:
    emission, given = unify((emission, given))
    family, (points, observed) = family_of(emission), missing_as_zeros(given, True)
    faults = family.faults(emission, points)
    return jnp.where(observed[..., None], family.log_likelihoods(emission, points), 0).reshape(
        *given.shape[:-1], -1
    ), faults


class Simulation(NamedTuple):
    """The result of `simulate`."""

    states: Int[Array, " t"]
    observations: Array | None
    """None if no emission was given."""


def simulate(
    initial: Any,
    transition: Any,
    steps: int,
    *,
    key: PRNGKeyArray | int,
    emission: Any = None,
    inputs: Sequence[Numbers] = (),
) -> Simulation:
    """Draw a sequence of states, and observations if `emission` is a matrix B[symbol, state] or a fit's.

    Uncertain parameters are taken at their means.
    """
    emission = None if emission is None else as_emission(emission, "emission")
    model = (as_initial(initial), as_transition(transition), emission)
    return raise_faults(*_simulate(model, as_layout(inputs, None, None), as_key(key), checked_size(steps, "steps")))


@functools.partial(jax.jit, static_argnums=3)
def _simulate(
    model: tuple[Any, Tensor, Any], layout: Layout, key: PRNGKeyArray, length: int
) -> tuple[Simulation, Faults]:
    initial, transition, emission = unify(model)
    faults, size = parameter_faults(initial, transition), transition.event_shape[0]
    steps, step_faults = build_steps(layout, (length,), transition.event_shape[2:])
    # The matrix for "no transition" has the initial distribution in every column.
    start = jnp.broadcast_to(initial.mean[None, :, None], (1, size, size))
    table = safe_log(jnp.swapaxes(jnp.concatenate([by_choice(transition.mean), start]), 1, 2))
    state_key, emission_key = jax.random.split(key)
    states = best_walk(table, jax.random.gumbel(state_key, (length, size), table.dtype), steps.choice[0], reverse=False)
    if emission is None:
        return Simulation(states, None), faults | step_faults
    if state_count(emission) != (size,):
        raise ValueError(
            f"`emission` must describe {size} states, as B[symbol, state] if it is a matrix; got {emission!r}."
        )
    family = family_of(emission)
    observations = family.draw(emission, states, emission_key)
    faults |= family.faults(emission, observations.reshape(1, length, -1).astype(table.dtype))
    return Simulation(states, observations), faults | step_faults
