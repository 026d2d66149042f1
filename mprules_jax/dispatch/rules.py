"""The rule table, and the decorators that fill it."""

import dataclasses
import inspect
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypeVar, get_args

from .node import NodeSpec, nodespec

Kind = Literal["message", "marginal", "average_energy", "log_evidence"]
Key = tuple[str, ...]
Function = TypeVar("Function", bound=Callable[..., Any])
Families = Mapping[str, Any] | None

ANY: Key = ("*",)


class Read(NamedTuple):
    """One input of a rule: its side ("m" or "q"), its key, and a class or a union of classes."""

    side: str
    key: Key
    family: Any

    @property
    def family_name(self) -> str:
        """The accepted classes, as text."""
        return " | ".join(cls.__name__ for cls in get_args(self.family) or (self.family,))


@dataclasses.dataclass(eq=False, repr=False)
class Rule:
    """One row of the table."""

    spec: NodeSpec
    kind: Kind
    target: Key
    reads: tuple[Read, ...]
    algorithm: type | None
    function: Callable[..., Any]
    plate_function: Callable[..., Any] | None = None

    @property
    def summary(self) -> str:
        """The first line of the rule's docstring."""
        return (inspect.getdoc(self.function) or self.function.__name__).splitlines()[0]

    def __repr__(self) -> str:
        """The call that reaches this rule."""
        parts = [self.spec.name] + ([f'"{",".join(self.target)}"'] if self.target else [])
        for side in "mq":
            items = [f'"{",".join(r.key)}": {r.family_name}' for r in self.reads if r.side == side]
            parts += [f"{side}={{{', '.join(items)}}}"] if items else []
        parts += [f"algorithm={self.algorithm.__name__}(...)"] if self.algorithm else []
        return f"{self.kind}({', '.join(parts)})"


def _declare(
    kind: Kind, node: type, target: str | None, m: Families, q: Families, algorithm: type | None
) -> Callable[[Function], Function]:
    spec = nodespec(node)

    def parse(key: str) -> Key:
        groups = {f"{interface.name}*" for interface in spec.interfaces if interface.group}
        if key == "*" or key in groups:
            return (key,)
        names = spec.names(key)
        if names != spec.ordered(names):
            raise ValueError(f'A rule names a joint in the node\'s order: "{",".join(spec.ordered(names))}".')
        return names

    reads = tuple(Read(side, parse(k), v) for side, given in (("m", m), ("q", q)) for k, v in (given or {}).items())
    default = type(spec.algorithm) if spec.algorithm else None

    def register(function: Function) -> Function:
        rule = Rule(spec, kind, () if target is None else parse(target), reads, algorithm or default, function)
        spec.rules[:] = [old for old in spec.rules if repr(old) != repr(rule)] + [rule]
        spec.revision += 1
        return function

    return register


def message_rule(
    node: type, target: str, *, m: Families = None, q: Families = None, algorithm: type | None = None
) -> Callable[[Function], Function]:
    """Declare the decorated function to be a rule for the message to `target`.

    `m` and `q` map keys to the class, or union of classes, that the rule accepts. The function gets them by
    position, `m` first, and gets `algorithm` and `target` too if it has parameters of those names. The key
    "*" takes all other inputs of its side as one dict, keyed by tuples of names. The target "*" is any target
    with no rule of its own, and "T*" is any member of the group T. `algorithm` is a class, by default that of
    the node's default. Declaring the same rule again replaces it.
    """
    return _declare("message", node, target, m, q, algorithm)


def marginal_rule(
    node: type, cluster: str, *, m: Families = None, q: Families = None, algorithm: type | None = None
) -> Callable[[Function], Function]:
    """Declare a rule for the marginal of `cluster`, as `message_rule` does.

    Observed members are split off before a rule is sought, so a rule never meets one.
    """
    return _declare("marginal", node, cluster, m, q, algorithm)


def energy_rule(node: type, *, q: Families, algorithm: type | None = None) -> Callable[[Function], Function]:
    """Declare a rule for the average energy, as `message_rule` does."""
    return _declare("average_energy", node, None, None, q, algorithm)


def evidence_rule(
    node: type, *, m: Families, q: Families = None, algorithm: type | None = None
) -> Callable[[Function], Function]:
    """Declare a rule for the log evidence, as `message_rule` does."""
    return _declare("log_evidence", node, None, m, q, algorithm)


def plate_rule(node: type, rule: Callable[..., Any]) -> Callable[[Function], Function]:
    """Declare a way to sum the message rule `rule` over a plate without building each node's message.

    The function gets a `Plate` and then `rule`'s arguments, some of which have a leading axis of nodes.
    """
    spec = nodespec(node)
    rows = [row for row in spec.rules if row.function is rule and row.kind == "message"]
    if not rows:
        raise ValueError(f"{rule!r} is not a message rule of {spec.name}.")

    def register(function: Function) -> Function:
        for row in rows:
            row.plate_function = function
        spec.revision += 1
        return function

    return register
