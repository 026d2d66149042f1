"""An HMM's inputs, checked and put in the one form that every recursion reads."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from ...distributions import Categorical, DirichletCollection, PointMass
from ...distributions.checks import non_negative, sums_to_one, tensor_faults
from ...numerics.arrays import Numbers, as_float
from ...numerics.batching import branch
from ..faults import Faults
from ..series import as_distribution, padded

Tensor = PointMass | DirichletCollection


class Layout(NamedTuple):
    """What a caller may say about the steps, as arrays with or without a batch axis."""

    inputs: tuple[Array, ...]
    mask: Array | None
    lengths: Array | None


class Steps(NamedTuple):
    """Which steps exist, which have an observation, and which transition leads into each."""

    live: Bool[Array, "b t"]
    observed: Bool[Array, "b t"]
    choice: Int[Array, "b t"]
    """The inputs as one index. One past the last index marks a step with no transition into it."""

    @property
    def first(self) -> Bool[Array, "b t"]:
        """The first step of each sequence that has one."""
        return self.live & (jnp.arange(self.live.shape[1]) == 0)[None]

    @property
    def leaving(self) -> Int[Array, "b t"]:
        """The choice of the transition out of each step. The first step's marks the last as having none."""
        return jnp.roll(self.choice, -1, axis=1)


class Chain(NamedTuple):
    """A batch of sequences. The log-likelihoods are left as given, so that no pass has to copy them."""

    log_initial: Float[Array, " k"]
    log_tensor: Float[Array, "choices out in"]
    logs: Float[Array, "b t k"]
    steps: Steps

    @property
    def potentials(self) -> Float[Array, "b t k"]:
        """The log-likelihoods, with 0 where missing and the initial distribution added to the first step."""
        logs = jnp.where(self.steps.observed[..., None], self.logs, 0)
        return logs + jnp.where(self.steps.first[..., None], self.log_initial[None, None], 0)


def as_initial(initial: Any) -> Categorical | Tensor:
    """The first state's distribution, with plain probabilities as a `PointMass`."""
    return as_distribution(initial, "initial", Categorical | Tensor)


def as_transition(transition: Any) -> Tensor:
    """The transition tensor, with a plain array as a `PointMass`."""
    return as_distribution(transition, "transition", Tensor)


def as_layout(inputs: Sequence[Numbers], mask: Numbers, lengths: Numbers) -> Layout:
    """The caller's description of the steps, as arrays."""
    if not isinstance(inputs, tuple | list) or any(isinstance(item, int | float) for item in inputs):
        raise ValueError("`inputs` must be a tuple with one integer array for each T: write inputs=(actions,).")
    mask = None if mask is None else padded(mask, "mask")[0]
    lengths = None if lengths is None else as_float(lengths, "lengths")
    return Layout(tuple(padded(item, "inputs")[0] for item in inputs), mask, lengths)


def build_steps(layout: Layout, shape: tuple[int, ...], sizes: Sequence[int]) -> tuple[Steps, Faults]:
    """The steps of sequences of `shape`, (T,) or (B, T), whose inputs take `sizes` values."""
    *batch, length = shape
    full, faults = (math.prod(batch), length), {}
    live = jnp.ones(full, bool)
    if layout.lengths is not None:
        if layout.lengths.shape != tuple(batch):
            raise ValueError(
                f"`lengths` must have shape {tuple(batch)}, one for each padded sequence; got {layout.lengths.shape}. "
                "Sequences go along a leading axis or in a list, not end to end."
            )
        lengths = layout.lengths.reshape(-1, 1)
        faults[f"`lengths` must be whole numbers from 0 to {length}."] = ~in_range(lengths, length + 1).all()
        live = jnp.arange(length)[None] < lengths.astype(int)

    def rows(array: Array, name: str, steps: int, why: str) -> Array:
        if array.shape not in ((steps,), (*batch, steps)):
            raise ValueError(f"{name} must have shape {(*batch, steps)}, {why}; got {array.shape}.")
        return jnp.broadcast_to(array, (full[0], steps))

    observed = live
    if layout.mask is not None:
        mask = rows(layout.mask, "`mask`", length, "one entry for each step")
        faults["`mask` must hold only True and False."] = jnp.any(live & ~in_range(mask, 2))
        observed &= mask == 1
    if len(layout.inputs) != len(sizes):
        raise ValueError(
            f"`transition` has {len(sizes)} axes after (out, in), so `inputs` needs as many arrays; got "
            f"{len(layout.inputs)}. For a batch of transitions use jax.vmap."
        )
    choice = jnp.zeros((full[0], length - 1), jnp.int32)
    for index, (values, size) in enumerate(zip(layout.inputs, sizes, strict=True)):
        values = rows(values, f"`inputs[{index}]`", length - 1, "one entry for each transition, T − 1")
        valid = in_range(values, size)
        faults[f"`inputs[{index}]` must be whole numbers from 0 to {size - 1}."] = jnp.any(live[:, 1:] & ~valid)
        choice = choice * size + jnp.where(valid, values, 0).astype(jnp.int32)
    none = math.prod(sizes)
    return Steps(live, observed, jnp.where(live, jnp.pad(choice, ((0, 0), (1, 0)), constant_values=none), none)), faults


def in_range(values: Array, size: float) -> Array:
    """Where `values` are whole numbers from 0 to size − 1."""
    return (values >= 0) & (values < size) & (values == jnp.round(values))


def parameter_faults(initial: Categorical | Tensor | None, transition: Tensor) -> Faults:
    """Check the shapes of the two parameters, and return the checks of their values."""
    shape = transition.event_shape
    if transition.batch_shape or len(shape) < 2 or shape[0] != shape[1]:
        raise ValueError(f"`transition` must have the axes (out, in, T1, …), with out and in of one size; got {shape}.")
    if initial is not None and initial.batch_shape + initial.event_shape != shape[:1]:
        got = initial.batch_shape + initial.event_shape
        raise ValueError(f"`initial` must have one probability for each of the {shape[0]} states; got shape {got}.")
    faults = {}
    if isinstance(transition, PointMass):
        faults = {f"`transition` must be {needs}.": bad for needs, bad in tensor_faults(transition.value[None]).items()}
    if isinstance(initial, PointMass):
        valid = non_negative(initial.value).all() & sums_to_one(initial.value, 0)
        faults["`initial` must be probabilities that sum to 1."] = ~valid
    return faults


def log_initial(initial: Categorical | Tensor) -> Float[Array, " k"]:
    """E[log p] of the first state."""
    return initial.logits if isinstance(initial, Categorical) else initial.mean_log


def by_choice(tensor: Array) -> Float[Array, "choices out in"]:
    """A tensor (out, in, T1, …) as a stack of matrices."""
    return jnp.moveaxis(tensor.reshape(*tensor.shape[:2], -1), -1, 0)


def from_choices(stack: Array, shape: tuple[int, ...]) -> Array:
    """Undo `by_choice`."""
    return jnp.moveaxis(stack, 0, -1).reshape(shape)


def link(initial: Categorical | Tensor, transition: Tensor, logs: Float[Array, "b t k"], steps: Steps) -> Chain:
    """The chain of these parameters and log-likelihoods."""
    return Chain(log_initial(initial), by_choice(transition.mean_log), logs, steps)


def build_chain(initial: Categorical | Tensor, transition: Tensor, logs: Array, layout: Layout) -> tuple[Chain, Faults]:
    """The chain of a caller's arguments."""
    faults = parameter_faults(initial, transition)
    states = transition.event_shape[0]
    if logs.ndim not in (2, 3) or logs.shape[-1] != states or logs.size == 0:
        raise ValueError(
            f"`log_likelihoods` must be (T, {states}) or (B, T, {states}), with a row for each of at least "
            f"one step and a column for each state; got shape {logs.shape}."
        )
    steps, step_faults = build_steps(layout, logs.shape[:-1], transition.event_shape[2:])
    logs = logs.reshape(*steps.live.shape, states)
    missing = jnp.isnan(logs[..., 0])

    def scrutinise() -> Array:
        return jnp.any(steps.observed[..., None] & jnp.where(missing[..., None], ~jnp.isnan(logs), ~(logs < jnp.inf)))

    bad = branch(jnp.sum(jax.lax.stop_gradient(logs)) < jnp.inf, lambda: jnp.array(False), scrutinise)
    steps = steps._replace(observed=steps.observed & ~missing)
    faults["`log_likelihoods` must be finite or −inf. A missing step is NaN for every state, or masked."] = bad
    return link(initial, transition, logs, steps), faults | step_faults


def chunked(array: Array, chunks: int, fill: float = 0) -> Array:
    """(b, t, …) as (b, chunks, length, …), padded with `fill`."""
    widths = [(0, 0), (0, -array.shape[1] % chunks)] + [(0, 0)] * (array.ndim - 2)
    return jnp.pad(array, widths, constant_values=fill).reshape(len(array), chunks, -1, *array.shape[2:])


def unchunked(array: Array, chain: Chain) -> Float[Array, "b t k"]:
    """Undo `chunked` for an array with a last axis of states."""
    size, steps, states = chain.logs.shape
    return array.reshape(size, -1, states)[:, :steps]
