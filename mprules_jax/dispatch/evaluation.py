"""Running one node's rule. Everything here happens while tracing, and leaves only the rule's arithmetic."""

from collections.abc import Mapping, Sequence
from typing import Any

from ..distributions import Distribution, FactorizedCluster, PointMass, product
from ..distributions.cluster import members
from ..numerics.arrays import unify
from .errors import RuleNotFoundError
from .inputs import Input, arrange, prepare, unpack
from .matching import check_coverage, find
from .node import NodeSpec
from .rules import Key, Kind, Rule

Given = Mapping[str, Distribution]


def evaluate(
    spec: NodeSpec, kind: Kind, key: str | None, m: Given, q: Given, algorithm: Any
) -> tuple[Any, Rule | None]:
    """The result of a call and the rule that gave it, which is None if every member was observed."""
    (m, q), algorithm = in_one_type((m, q), algorithm)
    target = () if key is None else spec.names(key)
    sides = (("m", m), ("q", q))
    inputs = [prepare(spec, item) for side, given in sides for k in given for item in unpack(spec, side, k, given[k])]
    check_coverage(spec, kind, target, inputs)
    if kind == "marginal" and key is not None:
        return _marginal(spec, dict(zip(target, members(key), strict=True)), inputs, algorithm)
    return _apply(spec, kind, target, inputs, algorithm)


def in_one_type(inputs: Any, algorithm: Any) -> tuple[Any, Any]:
    """The inputs and the algorithm in one float type. An algorithm that holds foreign objects is left alone."""
    if algorithm is None or algorithm.cacheable:
        return unify((inputs, algorithm))
    return unify(inputs), algorithm


def _apply(spec: NodeSpec, kind: Kind, target: Key, inputs: Sequence[Input], algorithm: Any) -> tuple[Any, Rule]:
    match = find(spec, kind, target, inputs, algorithm)
    return match.bind(match.rule.function, algorithm)(*match.arguments), match.rule


def _marginal(
    spec: NodeSpec, spelling: dict[str, str], inputs: Sequence[Input], algorithm: Any
) -> tuple[Any, Rule | None]:
    """Split off the observed members, and give the others' joint in the caller's order and spelling."""
    single = {item.names[0]: item.dist for item in inputs if len(item.names) == 1}
    blocks: dict[str, Any] = {
        spelling[name]: single[name] for name in spelling if isinstance(single.get(name), PointMass)
    }
    free = tuple(name for name in spelling if spelling[name] not in blocks)
    rule = None
    if free:
        ordered = spec.ordered(free)
        joint, rule = _free_marginal(spec, ordered, inputs, algorithm)
        blocks[",".join(map(spelling.__getitem__, free))] = (
            joint if free == ordered else arrange(spec, Input("q", ordered, joint), free)
        )
    return next(iter(blocks.values())) if len(blocks) == 1 else FactorizedCluster(blocks), rule


def _free_marginal(spec: NodeSpec, cluster: Key, inputs: Sequence[Input], algorithm: Any) -> tuple[Any, Rule]:
    try:
        return _apply(spec, "marginal", cluster, inputs, algorithm)
    except RuleNotFoundError as no_marginal:
        # One variable's marginal is the product of the two messages on its edge.
        own = [item for item in inputs if item.names == cluster and item.side == "m"]
        if len(cluster) > 1 or not own:
            raise
        try:
            message, rule = _apply(spec, "message", cluster, [i for i in inputs if i is not own[0]], algorithm)
        except RuleNotFoundError:
            if any(rule.kind == "marginal" and rule.target == cluster for rule in spec.rules):
                raise no_marginal from None
            raise
        return product(own[0].dist, message), rule
