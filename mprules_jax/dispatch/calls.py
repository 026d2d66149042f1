"""The public calls. Outside `jit` each runs a cached compiled form, and then checks its concrete values."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float

from ..distributions import Distribution
from ..distributions.base import show
from ..distributions.checks import non_negative
from ..numerics.arrays import Numbers, as_float, is_concrete
from .errors import RuleInputError, RuleNotFoundError
from .evaluation import Given, evaluate
from .inputs import adopt_all, check_once, check_values
from .node import Algorithm, NodeSpec, nodespec
from .plates import evaluate_plate, plate_keys
from .rules import Kind

Inputs = Mapping[str, Any] | None


def message(node: type, target: str, *, m: Inputs = None, q: Inputs = None, algorithm: Algorithm | None = None) -> Any:
    """The message from `node` towards the interface `target`.

    `m` holds the incoming messages and `q` the marginals, keyed by interface, or by a joint's members as in
    "y,x". A `PointMass` may be in either. Which inputs are messages decides the factorisation.
    """
    return _call(node, "message", target, m, q, algorithm)


def marginal(node: type, cluster: str, *, m: Inputs, q: Inputs = None, algorithm: Algorithm | None = None) -> Any:
    """The joint marginal of `cluster`, such as "y,x", from its members' messages. Its axes follow the key.

    Observed members are split off as the blocks of a `FactorizedCluster`.
    """
    return _call(node, "marginal", cluster, m, q, algorithm)


def average_energy(node: type, *, q: Inputs, algorithm: Algorithm | None = None) -> Float[Array, ""]:
    """−E[log p] under the marginals `q`: the node's term of the free energy."""
    return _call(node, "average_energy", None, None, q, algorithm)


def log_evidence(node: type, *, m: Inputs, q: Inputs = None, algorithm: Algorithm | None = None) -> Float[Array, ""]:
    """log ∫ factor × all its messages, which is −inf if they are impossible together."""
    return _call(node, "log_evidence", None, m, q, algorithm)


def plate_message(
    node: type,
    target: str,
    *,
    over: str | Sequence[str],
    m: Inputs = None,
    q: Inputs = None,
    weights: Numbers = None,
    algorithm: Algorithm | None = None,
) -> Any:
    """The product of the messages of N nodes that share `target`, each to the power of its weight.

    `over` names the inputs that have a leading axis of N. A node of weight 0 is ignored, even if it holds NaN.
    """
    spec = nodespec(node)
    try:
        m, q, algorithm = adopt_all(spec, "m", m), adopt_all(spec, "q", q), checked_algorithm(spec, algorithm)
        spec.names(target)
        keys = plate_keys(spec, [over] if isinstance(over, str) else over, m, q)
        weights = None if weights is None else as_float(weights, "weights")
        run = _compiled_plate if algorithm is None or algorithm.cacheable else _plate
        result = run((spec, spec.revision, target, keys), m, q, algorithm, weights)
        _check_plate(spec, keys, m, q, weights)
    except RuleInputError as error:
        raise type(error)(error.args[0]) from None
    return result


def _call(node: type, kind: Kind, target: str | None, m: Any, q: Any, algorithm: Any) -> Any:
    spec = nodespec(node)
    try:
        m, q = _own(spec, "m", m), _own(spec, "q", q)
        if type(target) is not str and kind in ("message", "marginal"):
            spec.names(target or "")
        run: Callable[..., Any] = _compiled
        if algorithm is not None:
            run = _compiled if checked_algorithm(spec, algorithm).cacheable else _single
        result = run((spec, spec.revision, kind, target), m, q, algorithm)
        check_once(spec, "m", m)
        check_once(spec, "q", q)
    except RuleInputError as error:
        # A fresh error, without the frames of JAX's tracing.
        raise type(error)(error.args[0]) from None
    return result


_own_classes: set[type] = set()


def _own(spec: NodeSpec, side: str, given: Any) -> Given:
    """`adopt_all`, skipped for a dict that needs none of it."""
    if type(given) is dict:
        for key, dist in given.items():
            if type(dist) not in _own_classes or type(key) is not str:
                break
        else:
            return given
    adopted = adopt_all(spec, side, given)
    _own_classes.update(map(type, adopted.values()))
    return adopted


def checked_algorithm(spec: NodeSpec, algorithm: Any) -> Any:
    """`algorithm`, or the node's default."""
    if algorithm is None or isinstance(algorithm, Algorithm):
        return algorithm or spec.algorithm
    known = " or ".join(dict.fromkeys(f"{r.algorithm.__name__}(...)" if r.algorithm else "None" for r in spec.rules))
    got = f"the class {algorithm.__name__}" if isinstance(algorithm, type) else type(algorithm).__name__
    raise RuleNotFoundError(f"{spec.name}: `algorithm` must be {known}; got {got}.")


def _single(call: tuple[NodeSpec, int, Kind, str | None], m: Given, q: Given, algorithm: Any) -> Any:
    spec, _, kind, target = call
    return evaluate(spec, kind, target, m, q, algorithm or spec.algorithm)[0]


def _plate(call: tuple[NodeSpec, int, str, frozenset[str]], *inputs: Any) -> Distribution:
    spec, _, target, over = call
    return evaluate_plate(spec, target, over, *inputs)


_compiled = jax.jit(_single, static_argnums=0, inline=True)
_compiled_plate = jax.jit(_plate, static_argnums=0, inline=True)


def _check_plate(spec: NodeSpec, over: frozenset[str], m: Given, q: Given, weights: Array | None) -> None:
    rows = slice(None)
    if weights is not None and is_concrete(weights):
        if not non_negative(np.asarray(weights)).all():
            raise RuleInputError(f"{spec.name}: `weights` must be finite and at least 0. Got {show(weights)}.")
        rows = rows if np.all(np.asarray(weights)) else np.asarray(weights) > 0
    for side, given in (("m", m), ("q", q)):
        for key, dist in given.items():
            if key not in over or is_concrete(weights):
                check_values(spec, side, key, dist, rows if key in over else None)
