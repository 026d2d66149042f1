"""The DiscreteTransition node. Every rule is one contraction, for any rank and any factorisation."""

import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from ..dispatch import (
    Interface,
    Plate,
    RuleInputError,
    energy_rule,
    evidence_rule,
    marginal_rule,
    message_rule,
    node,
    observed,
    plate_rule,
)
from ..dispatch.inputs import USE_VMAP, described
from ..distributions import Categorical, DirichletCollection, Discrete, Distribution, PointMass
from ..distributions.checks import tensor_faults
from ..distributions.discrete import table
from ..numerics.contraction import Axes, contract, log_contract, spread
from ..numerics.linalg import einsum

Tensor = DirichletCollection | PointMass
Belief = Discrete | PointMass
Beliefs = Mapping[tuple[str, ...], Belief]

LOG_FLOOR = math.log(1e-12)
"""Stands for the logarithm of a known tensor's exact zeros in E[log A]."""

# For a gradient, a loop then stores each step's vectors, and not a copy of the tensor as well.
_recomputed = functools.partial(jax.checkpoint, static_argnums=0, prevent_cse=False)

_ONE_HOT = "a one-hot vector: PointMass.category(index, size) for an observation, Categorical(...) for probabilities"
_category = observed(lambda v: (np.abs(v * (1 - v)) < 1e-4).all(-1) & (np.abs(v.sum(-1) - 1) < 1e-3), _ONE_HOT)


def _stochastic(a: Distribution) -> str | None:
    faults = tensor_faults(np.asarray(a.value)) if isinstance(a, PointMass) else {}
    return next((needs for needs, found in faults.items() if found), None)


@node(
    Interface("out", checks=(_category,)),
    Interface("in", checks=(_category,)),
    Interface("a", checks=(_stochastic,)),
    Interface("T", checks=(_category,), group=True),
)
class DiscreteTransition:
    """A transition between categories: p(out | in, T1, …) = A[out, in, T1, …]."""


def _axes(names: tuple[str, ...]) -> Axes:
    return tuple({"out": 0, "in": 1}[name] if name[0] != "T" else 1 + int(name[1:]) for name in names)


def _check_shapes(beliefs: Beliefs, a: Tensor | None = None, target: tuple[str, ...] = ()) -> None:
    if any("a" in names for names in beliefs):
        raise RuleInputError('DiscreteTransition: "a" cannot be part of a joint; give q["a"] on its own.')
    rank = len(target) + sum(map(len, beliefs))
    if a is not None and len(a.event_shape) != rank:
        raise RuleInputError(
            f'DiscreteTransition: "a" must have {rank} axes, one for each of out, in and the Ts given; got '
            f"{described(a)}. Give an input for each T. {USE_VMAP}"
        )
    for names, belief in beliefs.items():
        key, got = ",".join(names), belief.event_shape
        if len(got) != len(names):
            needs = f"one vector. {USE_VMAP}" if got else f"{_ONE_HOT}."
            raise RuleInputError(f'DiscreteTransition: "{key}" is {described(belief)}; it must be {needs}')
        if a is not None and got != (needed := tuple(a.event_shape[axis] for axis in _axes(names))):
            raise RuleInputError(
                f'DiscreteTransition: "{key}" must have shape {needed}, since "a" has shape {a.event_shape} '
                f"with the axes (out, in, T1, …); got {described(belief)}."
            )


def _potential(m: Beliefs, a: Tensor, q: Beliefs, target: tuple[str, ...] = ()) -> tuple[Array, Axes, dict[int, Array]]:
    """⟨log A⟩ under the marginals, the axes that it has left, and the log messages along them."""
    inputs = {**m, **q}
    _check_shapes(inputs, a, target)
    # An observation selects a slice, before the exponential or after. After, zeros need no floor.
    soft = any(isinstance(belief, Discrete) or len(names) > 1 for names, belief in q.items())
    before = {names: b for names, b in inputs.items() if soft and (names in q or isinstance(b, PointMass))}
    messages = {_axes(names)[0]: belief.logits for names, belief in inputs.items() if names not in before}
    axes = tuple(sorted([*messages, *_axes(target)]))
    return _expected_log(axes, a, before) if soft else a.mean_log, axes, messages


@_recomputed
def _expected_log(keep: Axes, a: Tensor, q: Beliefs) -> Array:
    logs = a.mean_log
    logs = jnp.where(logs == -jnp.inf, LOG_FLOOR, logs)
    return contract(logs, tuple(range(logs.ndim)), {_axes(names): b.probs for names, b in q.items()}, keep)


@_recomputed
def _summed(target: tuple[str, ...], m: Beliefs, a: Tensor, q: Beliefs) -> Array:
    return log_contract(*_potential(m, a, q, target))


_READS: dict[str, Any] = {"m": {"*": Categorical | PointMass}, "q": {"a": Tensor, "*": Belief}}


@message_rule(DiscreteTransition, "out", **_READS)
@message_rule(DiscreteTransition, "in", **_READS)
@message_rule(DiscreteTransition, "T*", **_READS)
def _to_category(m: Beliefs, a: Tensor, q: Beliefs, target: tuple[str]) -> Discrete:
    """Σ exp⟨log A⟩ Π m, with ⟨·⟩ over the marginals and Σ over the messages."""
    return table(_summed(target, m, a, q))


@marginal_rule(DiscreteTransition, "*", **_READS)
def _cluster(m: Beliefs, a: Tensor, q: Beliefs, target: tuple[str, ...]) -> Discrete:
    """exp⟨log A⟩ Π m, summed over any messages from outside the cluster."""
    if "a" in target:
        raise RuleInputError('DiscreteTransition: the marginal of "a" is the product of its prior and its message.')
    logs, axes, messages = _potential(m, a, q)
    own = [messages.pop(axis) for axis in _axes(target)]
    logs = log_contract(logs, axes, messages)
    return table(sum((spread(logits, position, logs.ndim) for position, logits in enumerate(own)), logs))


@evidence_rule(DiscreteTransition, **_READS)
def _evidence(m: Beliefs, a: Tensor, q: Beliefs) -> Array:
    """log Σ exp⟨log A⟩ Π m."""
    return _summed((), m, a, q)


@energy_rule(DiscreteTransition, q=_READS["q"])
def _energy(a: Tensor, q: Beliefs) -> Array:
    """−⟨log A⟩."""
    _check_shapes(q, a)
    return -_expected_log((), a, q)


def _counts(q: Beliefs, plate: Plate | None = None) -> Array:
    rank = sum(map(len, q))
    operands: list[Any] = [plate.weights, (rank,)] if plate else []
    for names, belief in q.items():
        operands += [belief.probs, ((rank,) if plate and plate.varies(belief) else ()) + _axes(names)]
    return einsum(*operands, tuple(range(rank)))


@message_rule(DiscreteTransition, "a", q={"*": Belief})
def _to_tensor(q: Beliefs) -> DirichletCollection:
    """One plus the expected counts."""
    _check_shapes(q)
    return DirichletCollection(1 + _counts(q))


@plate_rule(DiscreteTransition, _to_tensor)
def _to_tensor_plate(plate: Plate, q: Beliefs) -> DirichletCollection:
    return DirichletCollection(1 + _counts(q, plate))
