"""Choosing the rule for a call, or saying what the nearest one needs."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..distributions import PointMass
from .errors import RuleInputError, RuleNotFoundError
from .inputs import Input
from .node import NodeSpec
from .rules import ANY, Key, Kind, Rule


class Match(NamedTuple):
    """A rule, and the inputs in the order in which it takes them."""

    rule: Rule
    target: Key
    arguments: list[Any]

    def bind(self, function: Callable[..., Any], algorithm: Any) -> Callable[..., Any]:
        """`function` with the keywords that it asks for."""
        offered = {"algorithm": algorithm, "target": self.target}
        keywords = {name: offered[name] for name in inspect.signature(function).parameters if name in offered}
        return lambda *arguments: function(*arguments, **keywords)


def check_coverage(spec: NodeSpec, kind: Kind, target: Key, inputs: Sequence[Input]) -> None:
    """Refuse an interface that is given twice, or a message to a joint."""
    if kind == "message" and len(target) > 1:
        raise RuleNotFoundError(f'{spec.name}: a message goes to one interface; for "{",".join(target)}" use marginal.')
    for name in spec.ordered({name for item in inputs for name in item.names}):
        holders = [str(item) for item in inputs if name in item.names]
        if len(holders) > 1:
            raise RuleInputError(f'{spec.name}: "{name}" is given twice, in {" and ".join(holders)}. Keep one.')


def candidates(spec: NodeSpec, kind: Kind, target: Key) -> list[Rule]:
    """The rules of this kind for this target."""
    rules = [rule for rule in spec.rules if rule.kind == kind]
    interface = spec.locate(target[0])[0] if len(target) == 1 else None
    own = (f"{interface.name}*",) if interface and interface.group else target
    return [rule for rule in rules if rule.target in (own, target)] or [r for r in rules if r.target == ANY]


def find(spec: NodeSpec, kind: Kind, target: Key, inputs: Sequence[Input], algorithm: Any) -> Match:
    """The rule that reads these inputs. Among several, the one that has the point masses where they are."""
    attempts = [_attempt(rule, target, inputs, algorithm) for rule in candidates(spec, kind, target)]
    best = min(attempts, key=lambda attempt: (attempt.distance, attempt.moves), default=None)
    if best is not None and not best.fixes:
        return best.match
    goal = describe(kind, target)
    given = ", ".join(f"{item}: {type(item.dist).__name__}" for item in inputs) or "nothing"
    lines = [f"{spec.name} has no rule for {goal} from {given}."]
    if best is None:
        offered = dict.fromkeys(describe(rule.kind, rule.target) for rule in spec.rules)
        lines.append(f"It has rules for: {'; '.join(offered) or 'nothing yet'}.")
    else:
        lines += [f"To fix it: {'; '.join(best.fixes)}.", f"Nearest valid call: {best.match.rule!r}"]
    raise RuleNotFoundError("\n".join(lines))


def describe(kind: Kind, target: Key) -> str:
    """What a call asks for, in words."""
    name = "any cluster" if target == ANY else ",".join(target)
    return {"message": f"the message to {name}", "marginal": f"the marginal of {name}"}.get(
        kind, f"the {kind.replace('_', ' ')}"
    )


class _Attempt(NamedTuple):
    match: Match
    fixes: list[str]
    distance: float
    moves: int


def _attempt(rule: Rule, target: Key, inputs: Sequence[Input], algorithm: Any) -> _Attempt:
    named = {read.key: read for read in rule.reads if read.key != ANY}
    wild = {read.side: read for read in rule.reads if read.key == ANY}
    found: dict[Any, Any] = {read: {} for read in wild.values()}
    fixes, moves, misplaced = [], 0, 0
    for item in inputs:
        key, member = ",".join(item.names), any(name in target for name in item.names)
        read = named.get(item.names) or wild.get("m" if member else item.side) or next(iter(wild.values()), None)
        if member and rule.kind == "message":
            fixes.append(f"leave out {item}, since a message never reads its own target")
            continue
        if read is None or (read.side == "m" and read.key == ANY and len(item.names) > 1):
            fixes.append(f"leave out {item}" if read is None else f'move the joint "{key}" to q')
            continue
        if read.key == ANY:
            found[read][item.names] = item.dist
        else:
            found[read] = item.dist
        if not isinstance(item.dist, read.family):
            fixes.append(f"{item} must be {read.family_name.replace(' | ', ' or ')}")
        elif read.side != item.side and not isinstance(item.dist, PointMass):
            fixes.append(f'move "{key}" from {item.side} to {read.side}')
            misplaced += 1
        moves += read.side != item.side

    fixes += [f'add {read.side}["{",".join(key)}"]' for key, read in named.items() if read not in found]
    covered = {name for item in inputs for name in item.names} | set(target if rule.kind == "message" else ())
    if wild:
        missing = [name for name in rule.spec.required({*covered, *target}) if name not in covered]
        fixes += [f'add "{name}" to {" or ".join(wild)}' for name in missing if (name,) not in named]
    if not isinstance(algorithm, rule.algorithm or type(None)):
        fixes.append(f"pass algorithm={rule.algorithm.__name__}(...)" if rule.algorithm else "pass no algorithm")
    match = Match(rule, target, [found.get(read) for read in rule.reads])
    return _Attempt(match, fixes, len(fixes) - misplaced / 4, moves)
