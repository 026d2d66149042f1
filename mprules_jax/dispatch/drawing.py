"""A node and its edges, as text for a terminal and as HTML for a notebook. All labels are escaped."""

from collections.abc import Sequence
from html import escape
from typing import Literal, NamedTuple


class Edge(NamedTuple):
    """A labelled edge. Messages are solid, marginals dashed, and the result points away from the node."""

    name: str
    detail: str
    style: Literal["plain", "message", "marginal", "result"]


_ARROWS = {"plain": "────", "message": "───▶", "marginal": "- -▶", "result": "◀═══"}
_ROW, _LETTER = 26, 7.9
_BOX = 'fill="#8882" stroke="currentColor"'
_CELL = "text-align:left;vertical-align:top;padding:2px 14px 2px 0;overflow-wrap:anywhere"


def card_text(title: str, name: str, edges: Sequence[Edge], facts: Sequence[tuple[str, str]]) -> str:
    """The card as aligned lines."""
    width = max(len(edge.name) for edge in edges)
    lines = [f"  {e.name:<{width}} {_ARROWS[e.style]}┤ {e.detail}".rstrip() for e in edges]
    return "\n".join([title, *lines, *(f"  {label}: {text}" for label, text in facts)])


def card_html(title: str, name: str, edges: Sequence[Edge], facts: Sequence[tuple[str, str]]) -> str:
    """The card as a drawing above a table. It takes the page's text colour, so it suits any theme."""
    rows = [(edge.name, edge.detail) for edge in edges if edge.detail and edge.style != "result"]
    return _framed(title, _drawing(name, edges) + _rows([*rows, *facts]))


def table_text(title: str, rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its header."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in rows]
    return "\n".join([title, *(f"  {line}".rstrip() for line in lines)])


def table_html(title: str, rows: Sequence[Sequence[str]]) -> str:
    """A table whose first row is its header."""
    header = "".join(f'<th style="{_CELL}">{escape(cell)}</th>' for cell in rows[0])
    return _framed(title, _rows(rows[1:], f"<tr>{header}</tr>"))


def _framed(title: str, body: str) -> str:
    style = "display:inline-block;border:1px solid #8886;border-radius:6px;padding:10px 14px;font:13px monospace"
    return f'<div style="{style}"><div style="font-weight:bold;margin-bottom:6px">{escape(title)}</div>{body}</div>'


def _rows(rows: Sequence[Sequence[str]], header: str = "") -> str:
    def cells(row: Sequence[str]) -> str:
        first = f'<td style="{_CELL};white-space:nowrap;opacity:.7">{escape(row[0])}</td>'
        return first + "".join(f'<td style="{_CELL}">{escape(cell)}</td>' for cell in row[1:])

    body = "".join(f"<tr>{cells(row)}</tr>" for row in rows)
    return f'<table style="border-collapse:collapse;font:inherit;color:inherit">{header}{body}</table>'


def _drawing(name: str, edges: Sequence[Edge]) -> str:
    inputs = [edge for edge in edges if edge.style != "result"]
    height = _ROW * len(inputs) + 8
    start = _LETTER * max(len(edge.name) for edge in inputs) + 10
    left, middle = start + 70, height / 2
    width = right = left + _LETTER * len(name) + 24
    parts = [f'<rect x="{left}" y="2" width="{right - left}" height="{height - 4}" rx="4" {_BOX}/>']
    parts.append(_label((left + right) / 2, middle, "middle", name))
    for row, edge in enumerate(inputs):
        y = 4 + _ROW * (row + 0.5)
        parts += [_label(start - 6, y, "end", edge.name), _line(start, left, y, edge.style)]
    for edge in (edge for edge in edges if edge.style == "result"):
        parts += [_line(right, right + 70, middle, edge.style), _label(right + 76, middle, "start", edge.name)]
        width = right + 80 + _LETTER * len(edge.name)
    look = 'role="img" fill="currentColor" style="display:block;margin-bottom:6px"'
    return f'<svg width="{width + 2}" height="{height}" {look}>{"".join(parts)}</svg>'


def _label(x: float, y: float, anchor: str, text: str) -> str:
    return f'<text x="{x}" y="{y}" text-anchor="{anchor}" dominant-baseline="central">{escape(text)}</text>'


def _line(start: float, end: float, y: float, style: str) -> str:
    colour = "#e8710a" if style == "result" else "currentColor"
    dashes = ' stroke-dasharray="5 4"' if style == "marginal" else ""
    head = "" if style == "plain" else f'<path d="M{end} {y}l-9 -4.5v9z" fill="{colour}"/>'
    return f'<path d="M{start} {y}H{end - 4 * bool(head)}" stroke="{colour}" stroke-width="1.6"{dashes}/>{head}'
