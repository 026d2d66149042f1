"""The product of the messages of many nodes that share one variable."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from ..distributions import Distribution
from ..distributions.products import weighted_product
from ..numerics.arrays import align, float_type
from .errors import RuleInputError
from .evaluation import Given, in_one_type
from .inputs import Input, prepare, unpack
from .matching import check_coverage, find
from .node import NodeSpec


@dataclasses.dataclass(frozen=True)
class Plate:
    """What a `plate_rule` is told: the nodes' `weights`, and which of its arguments differ among them."""

    weights: Float[Array, " n"]
    _varying: tuple[Distribution, ...]

    def varies(self, dist: Distribution) -> bool:
        """Whether the argument `dist` has a leading axis of nodes."""
        return any(dist is other for other in self._varying)

    def map(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """`function` of each node's arguments, with a leading axis of nodes on the result."""

        def axis(dist: Distribution) -> int | None:
            return 0 if self.varies(dist) else None

        axes = jax.tree.map(axis, arguments, is_leaf=lambda item: isinstance(item, Distribution))
        return jax.vmap(function, axes, axis_size=len(self.weights))(*arguments)


def plate_keys(spec: NodeSpec, over: Sequence[str], m: Given, q: Given) -> frozenset[str]:
    """The keys of `m` and `q` that `over` names, by any spelling of them or of all their members."""
    wanted = {name for key in over for name in spec.names(key)}
    keys = frozenset(key for key in (*m, *q) if wanted.issuperset(spec.names(key)))
    if not keys or wanted != {name for key in keys for name in spec.names(key)}:
        raise RuleInputError(
            f"{spec.name}: `over` must name the inputs that have a leading axis of nodes, among "
            f"{[*m, *q]}; got {list(over)}."
        )
    return keys


def evaluate_plate(
    spec: NodeSpec, key: str, over: frozenset[str], m: Given, q: Given, algorithm: Any, weights: Array | None
) -> Distribution:
    """The weighted product of the messages to `key`."""
    (m, q, weights), algorithm = in_one_type((m, q, weights), algorithm)
    entries = [(side, k, dist) for side, given in (("m", m), ("q", q)) for k, dist in given.items()]
    size = _size(spec, {f'{side}["{k}"]': dist for side, k, dist in entries if k in over}, weights)
    inputs, varying = [], []
    for side, k, dist in entries:
        if k in over and weights is not None:
            dist = _fill_ignored(dist, weights)
        for item in unpack(spec, side, k, dist):
            if k in over:
                each = jax.vmap(lambda one, item=item: prepare(spec, item._replace(dist=one)).dist)(item.dist)
                varying.append(each)
                inputs.append(Input(side, spec.ordered(item.names), each))
            else:
                inputs.append(prepare(spec, item))
    target = spec.names(key)
    check_coverage(spec, "message", target, inputs)
    match = find(spec, "message", target, inputs, algorithm)
    ones = jnp.ones(size, float_type(jax.tree.leaves((m, q))))
    plate = Plate(ones if weights is None else weights, tuple(varying))

    def each_message() -> Distribution:
        return plate.map(match.bind(match.rule.function, algorithm), *match.arguments)

    if match.rule.plate_function is None:
        return weighted_product(each_message(), plate.weights)
    jax.eval_shape(each_message)  # for the rule's own checks of shapes
    return match.bind(match.rule.plate_function, algorithm)(plate, *match.arguments)


def _size(spec: NodeSpec, varying: dict[str, Any], weights: Array | None) -> int:
    shapes = {name: jax.tree.leaves(dist)[0].shape[:1] for name, dist in varying.items()}
    if weights is not None:
        shapes["weights"] = weights.shape
    sizes = set(shapes.values())
    if len(sizes) > 1 or len(next(iter(sizes))) != 1 or (0,) in sizes:
        found = ", ".join(f"{name} has {shape or 'none'}" for name, shape in shapes.items())
        raise RuleInputError(
            f"{spec.name}: `weights` and the inputs in `over` need one leading axis of nodes, "
            f"of one length above 0; {found}."
        )
    return sizes.pop()[0]


def _fill_ignored(dist: Distribution, weights: Array) -> Distribution:
    """Give nodes of weight 0 the heaviest node's inputs, so that no NaN reaches a value or a gradient."""

    def fill(leaf: Array) -> Array:
        donor = jax.lax.stop_gradient(leaf[jnp.argmax(weights)])
        donor = jnp.where(jnp.isfinite(donor) | jnp.any(weights > 0), donor, 1)
        return jnp.where(align(weights, leaf.ndim) == 0, donor[None], leaf)

    return jax.tree.map(fill, dist)
