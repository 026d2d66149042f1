"""The Flow node."""

import jax
from jaxtyping import Array

from ...dispatch import Interface, RuleInputError, evidence_rule, message_rule, node, proper
from ...distributions import (
    MultivariateNormal,
    MvNormalMeanCovariance,
    MvNormalMeanPrecision,
    PointMass,
    product_with_evidence,
)
from ...numerics.linalg import sandwich
from .algorithm import FlowApproximation, Linearization

Vector = MultivariateNormal | PointMass


@node(Interface("out", ndim=(1,), checks=(proper,)), Interface("in", ndim=(1,), checks=(proper,)), deterministic=True)
class Flow:
    """An invertible map, out = f(in). Its algorithm, `FlowApproximation(model)`, must always be named."""


@message_rule(Flow, "out", m={"in": Vector}, algorithm=FlowApproximation)
@message_rule(Flow, "in", m={"out": Vector}, algorithm=FlowApproximation)
def _through(other: Vector, algorithm: FlowApproximation, target: tuple[str]) -> MultivariateNormal:
    """The other side's message, carried through f or f⁻¹ by the algorithm's method."""
    backward = target == ("in",)
    mean, covariance, _, _ = algorithm.linearise(other.mean, other.covariance, backward)
    if isinstance(algorithm.method, Linearization) and isinstance(other, MultivariateNormal) and other.stores_precision:
        mean = algorithm.apply(other.mean, backward)
        undo = jax.jacfwd(algorithm.apply)(mean, not backward)
        return MvNormalMeanPrecision(mean, sandwich(undo.T, other.precision))
    return MvNormalMeanCovariance(mean, covariance)


@evidence_rule(Flow, m={"out": Vector, "in": Vector}, algorithm=FlowApproximation)
def _evidence(out: Vector, in_: Vector, algorithm: FlowApproximation) -> Array:
    """log ∫ m(out) × the message to out."""
    if out.event_shape != in_.event_shape:
        raise RuleInputError(f'Flow: "out" and "in" must have one length; got {out.event_shape} and {in_.event_shape}.')
    return product_with_evidence(_through(in_, algorithm, ("out",)), out)[1]
