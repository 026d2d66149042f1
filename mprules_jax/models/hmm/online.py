"""The filter one step at a time, written with the rules: for data as they arrive, and for forecasts."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from ...dispatch import log_evidence, message
from ...distributions import Categorical, DirichletCollection, PointMass, flat_like, product_with_evidence
from ...nodes import DiscreteTransition
from ...numerics.arrays import Numbers, as_float, checked_size, unify
from ...numerics.safe import logsumexp
from ..faults import Faults, raise_faults
from .chain import (
    Layout,
    Tensor,
    as_initial,
    as_layout,
    as_transition,
    build_steps,
    by_choice,
    log_initial,
    parameter_faults,
)


class State(NamedTuple):
    """What the filter carries from step to step."""

    belief: Categorical
    """p(the latest state | observations so far)."""
    log_evidence: Float[Array, ""]
    """log p(observations so far)."""


def init(initial: Any, log_likelihood: Numbers) -> State:
    """The filter after the first observation, whose `log_likelihood` has one entry for each state."""
    initial = as_initial(initial)
    prior = Categorical(initial.value) if isinstance(initial, PointMass) else Categorical(logits=log_initial(initial))
    mass = logsumexp(initial.mean_log) if isinstance(initial, DirichletCollection) else jnp.zeros((), prior.dtype)
    return _observe(State(prior, mass), log_likelihood)


def step(state: State, transition: Any, log_likelihood: Numbers, inputs: Sequence[Numbers] = ()) -> State:
    """The filter after one more transition and observation. `inputs` holds one integer for each T.

    A `log_likelihood` of NaN is a missing observation.
    """
    tensor = as_transition(transition)
    if len(inputs) != len(tensor.event_shape) - 2:
        raise ValueError(
            f"`transition` has shape {tensor.event_shape}, (out, in, T1, …), but got {len(inputs)} `inputs`."
        )
    chosen = zip(inputs, tensor.event_shape[2:], strict=True)
    q = {"a": tensor} | {f"T{i + 1}": PointMass.category(*choice) for i, choice in enumerate(chosen)}
    q = {name: jax.tree.map(lambda leaf: leaf.astype(state.belief.dtype), dist) for name, dist in q.items()}
    predicted = message(DiscreteTransition, "out", m={"in": state.belief}, q=q)
    # The message is normalised, and the columns of exp E[log A] are not.
    mass = log_evidence(DiscreteTransition, m={"in": state.belief, "out": flat_like(predicted)}, q=q)
    return _observe(State(predicted, state.log_evidence + mass + math.log(predicted.event_shape[0])), log_likelihood)


def _observe(state: State, log_likelihood: Numbers) -> State:
    logs = as_float(log_likelihood, "log_likelihood")
    if logs.shape != state.belief.event_shape:
        raise ValueError(
            f"`log_likelihood` must have shape {state.belief.event_shape}, one for each state; got {logs.shape}."
        )
    logs = jnp.where(jnp.all(jnp.isnan(logs)), 0, logs)
    belief, evidence = product_with_evidence(state.belief, Categorical(logits=logs))
    return State(belief, state.log_evidence + evidence + logsumexp(logs))


def forecast(
    belief: Any, transition: Any, horizon: int, *, inputs: Sequence[Numbers] = ()
) -> Float[Array, "horizon k"]:
    """The probabilities of the states 1, 2, …, `horizon` steps after `belief`, such as a filter's last marginal.

    A Dirichlet enters as its mean. `inputs` holds `horizon` integers for each T.
    """
    model = (as_initial(belief), as_transition(transition))
    return raise_faults(*_forecast(model, as_layout(inputs, None, None), checked_size(horizon, "horizon")))


@functools.partial(jax.jit, static_argnums=2)
def _forecast(model: tuple[Any, Tensor], layout: Layout, horizon: int) -> tuple[Array, Faults]:
    belief, transition = unify(model)
    faults = parameter_faults(belief, transition)
    steps, step_faults = build_steps(layout, (horizon + 1,), transition.event_shape[2:])
    matrices = by_choice(transition.mean)

    def advance(belief: Categorical, choice: Array) -> tuple[Categorical, Array]:
        belief = message(DiscreteTransition, "out", m={"in": belief}, q={"a": PointMass(matrices[choice])})
        return belief, belief.probs

    return lax.scan(advance, Categorical(belief.mean), steps.choice[0, 1:])[1], faults | step_faults
