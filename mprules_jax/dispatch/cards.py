"""What the rule table holds, and what one call did."""

import dataclasses
from typing import Any

import jax

from .calls import Inputs, checked_algorithm, marginal, message
from .drawing import Edge, card_html, card_text, table_html, table_text
from .evaluation import evaluate
from .inputs import adopt_all
from .matching import describe
from .node import Algorithm, NodeSpec, nodespec
from .rules import ANY, Rule


@dataclasses.dataclass(frozen=True, repr=False)
class Coverage:
    """The `rules` of a node. It prints as a table."""

    spec: NodeSpec
    rules: tuple[Rule, ...]

    @property
    def rows(self) -> list[tuple[str, ...]]:
        """The table as text, starting with its header."""

        def keys(rule: Rule, side: str) -> str:
            reads = [read for read in rule.reads if read.side == side]
            return " ".join(f"{side}({'any' if r.key == ANY else ','.join(r.key)})" for r in reads) or "–"

        rows = [("result", "messages", "marginals", "algorithm")]
        for rule in self.rules:
            result = describe(rule.kind, rule.target).removeprefix("the ")
            rows.append((result, keys(rule, "m"), keys(rule, "q"), rule.algorithm.__name__ if rule.algorithm else "–"))
        return [row if any(rule.algorithm for rule in self.rules) else row[:3] for row in rows]

    def __repr__(self) -> str:
        return table_text(f"{self.spec.name}: {len(self.rules)} rules", self.rows)

    def _repr_html_(self) -> str:
        return table_html(f"{self.spec.name}: {len(self.rules)} rules", self.rows)


def rule_coverage(node: type) -> Coverage:
    """The rules of `node`, read from the table."""
    spec = nodespec(node)
    kinds = ["message", "marginal", "average_energy", "log_evidence"]

    def place(rule: Rule) -> tuple[int, int, list[tuple[int, int]]]:
        places = [(len(spec.interfaces), 0) if "*" in name else spec.locate(name)[2] for name in rule.target]
        return kinds.index(rule.kind), len(places), places

    return Coverage(spec, tuple(sorted(spec.rules, key=place)))


@dataclasses.dataclass(frozen=True, repr=False)
class RuleCard:
    """One call: the `rule` chosen, the messages `m` and marginals `q` that it read, and its `result`."""

    spec: NodeSpec
    title: str
    target: str
    rule: Rule | None
    m: dict[str, Any]
    q: dict[str, Any]
    algorithm: Algorithm | None
    result: Any

    def _card(self) -> tuple[str, str, list[Edge], list[tuple[str, str]]]:
        edges = [Edge(f"m({key})", repr(dist), "message") for key, dist in self.m.items()]
        edges += [Edge(f"q({key})", repr(dist), "marginal") for key, dist in self.q.items()]
        facts = [("rule", self.rule.summary if self.rule else "Every member is observed.")]
        facts += [("algorithm", repr(self.algorithm))] if self.algorithm else []
        return (
            self.title,
            self.spec.name,
            [*edges, Edge(self.target, "", "result")],
            [*facts, ("result", repr(self.result))],
        )

    def __repr__(self) -> str:
        return card_text(*self._card())

    def _repr_html_(self) -> str:
        return card_html(*self._card())


def explain(
    node: type, target: str, *, m: Inputs = None, q: Inputs = None, algorithm: Algorithm | None = None
) -> RuleCard:
    """The card of the message to `target`, or of the marginal if `target` is a joint or has a message in `m`."""
    spec = nodespec(node)
    names, m, q = spec.names(target), adopt_all(spec, "m", m), adopt_all(spec, "q", q)
    kind = "marginal" if len(names) > 1 or names in map(spec.names, m) else "message"
    result = (marginal if kind == "marginal" else message)(node, target, m=m, q=q, algorithm=algorithm)
    algorithm, chosen = checked_algorithm(spec, algorithm), []
    jax.eval_shape(lambda: chosen.append(evaluate(spec, kind, target, m, q, algorithm)[1]))
    return RuleCard(spec, f"{spec.name}: {describe(kind, names)}", target, chosen[0], m, q, algorithm, result)
