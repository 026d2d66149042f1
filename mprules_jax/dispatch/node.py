"""Node declarations."""

import dataclasses
import difflib
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

import equinox as eqx

from ..distributions.cluster import members
from .drawing import Edge, card_html, card_text
from .errors import RuleInputError, RuleNotFoundError

Class = TypeVar("Class", bound=type)
Check = Callable[[Any], str | None]


class Algorithm(eqx.Module):
    """The base of every algorithm. Its class selects rules, and its fields are passed on to them."""

    @property
    def cacheable(self) -> bool:
        """Whether a compiled rule may be reused for another algorithm of the same pytree structure."""
        return True


@dataclasses.dataclass(frozen=True)
class Interface:
    """One edge of a node.

    Attributes:
        name: The name used in `m`, `q` and targets.
        aliases: Other spellings.
        ndim: The ranks that the variable may have: 0 for a scalar, 1 for a vector or a category. None is any.
        checks: Tests of concrete inputs. Each gets a distribution with one leading axis of nodes, and
            returns None or what the interface needs.
        group: Whether this stands for any number of edges, named `name` + "1", "2", ….
    """

    name: str
    aliases: tuple[str, ...] = ()
    ndim: tuple[int, ...] | None = None
    checks: tuple[Check, ...] = ()
    group: bool = False

    @property
    def label(self) -> str:
        """The name as it is shown."""
        if self.group:
            return f"{self.name}1, {self.name}2, …"
        return self.name + (f" ({', '.join(self.aliases)})" if self.aliases else "")


@dataclasses.dataclass(eq=False, repr=False)
class NodeSpec:
    """A node's name, interfaces, default algorithm and rules."""

    name: str
    interfaces: tuple[Interface, ...]
    algorithm: Algorithm | None
    deterministic: bool
    rules: list[Any] = dataclasses.field(default_factory=list)
    revision: int = 0

    def locate(self, name: str) -> tuple[Interface, str, tuple[int, int]]:
        """The interface that `name` spells, its standard spelling, and its place in the node's order."""
        for position, interface in enumerate(self.interfaces):
            if not interface.group and name in (interface.name, *interface.aliases):
                return interface, interface.name, (position, 0)
            if interface.group and (match := re.fullmatch(re.escape(interface.name) + "([1-9][0-9]*)", name)):
                return interface, name, (position, int(match[1]))
        spellings = [i.name + "1" * i.group for i in self.interfaces]
        close = difflib.get_close_matches(name.lower(), [spelling.lower() for spelling in spellings], 1, 0.5)
        guess = next((f' Did you mean "{s}"?' for s in spellings if s.lower() in close), "")
        labels = ", ".join(interface.label for interface in self.interfaces)
        raise RuleNotFoundError(f'{self.name} has no interface "{name}"; it has {labels}.{guess}')

    def names(self, key: str) -> tuple[str, ...]:
        """The standard spellings of a key's members, in the key's order."""
        try:
            given = members(key)
        except ValueError as error:
            raise RuleInputError(f"{self.name}: {error}") from None
        names = tuple(self.locate(name)[1] for name in given)
        if len(set(names)) < len(names):
            raise RuleInputError(f'{self.name}: the key "{key}" names an interface twice.')
        return names

    def ordered(self, names: Iterable[str]) -> tuple[str, ...]:
        """`names` in the node's order."""
        return tuple(sorted(names, key=lambda name: self.locate(name)[2]))

    def required(self, given: Iterable[str]) -> tuple[str, ...]:
        """All the edges of a node that has the edges `given`, which say how long its groups are."""
        places = [self.locate(name)[2] for name in given]
        names = []
        for position, interface in enumerate(self.interfaces):
            length = max((index for place, index in places if place == position), default=0)
            names += [f"{interface.name}{i + 1}" for i in range(length)] if interface.group else [interface.name]
        return tuple(names)

    def _card(self) -> tuple[str, str, list[Edge], list[tuple[str, str]]]:
        title = f"{self.name}: a {'deterministic' if self.deterministic else 'stochastic'} node"
        ranks = {(0,): "scalar", (1,): "vector", (0, 1): "scalar or vector", (2,): "matrix"}
        edges = [Edge(i.label, ranks.get(i.ndim or (), "array"), "plain") for i in self.interfaces]
        needed = any(rule.algorithm for rule in self.rules) and all(rule.algorithm for rule in self.rules)
        default = repr(self.algorithm) if self.algorithm else "must be named" if needed else "none"
        return title, self.name, edges, [("algorithm", default), ("rules", str(len(self.rules)))]

    def __repr__(self) -> str:
        return card_text(*self._card())

    def _repr_html_(self) -> str:
        return card_html(*self._card())


_SPECS: dict[Any, NodeSpec] = {}


def node(
    *interfaces: Interface | str, algorithm: Algorithm | None = None, deterministic: bool = False
) -> Callable[[Class], Class]:
    """Declare the decorated class to be a node with these interfaces and this default algorithm."""
    declared = tuple(Interface(item) if isinstance(item, str) else item for item in interfaces)
    spellings = [name for interface in declared for name in (interface.name, *interface.aliases)]
    if len(set(spellings)) < len(spellings) or any(members(name) != (name,) or name == "*" for name in spellings):
        raise ValueError(f"Interface names must differ, and have no commas or outer spaces; got {spellings}.")

    def declare(cls: Class) -> Class:
        _SPECS[cls] = NodeSpec(cls.__name__, declared, algorithm, deterministic)
        return cls

    return declare


def nodespec(node: type) -> NodeSpec:
    """The declaration of `node`. It prints as text, and draws in a notebook."""
    spec = _SPECS.get(node) if isinstance(node, type) else None
    if spec is None:
        known = ", ".join(dict.fromkeys(spec.name for spec in _SPECS.values()))
        raise RuleNotFoundError(
            f"{node!r} is not a node. Pass the class itself, one of {known}; or declare it with @node."
        )
    return spec
