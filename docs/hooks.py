"""MkDocs hooks: coverage tables read from the rule table, and mathematics as MathML, which needs no script."""

import html
import re
from typing import Any

from latex2mathml.converter import convert

import mprules_jax as mp


def on_page_markdown(markdown: str, **_: Any) -> str:
    """Replace each `<!-- coverage: Node -->` with that node's table."""

    def table(match: re.Match[str]) -> str:
        header, *rows = mp.rule_coverage(getattr(mp, match[1])).rows
        return "\n".join(" | ".join(row).replace("*", r"\*") for row in [header, ["---"] * len(header), *rows])

    return re.sub(r"<!-- coverage: (\w+) -->", table, markdown)


def on_page_content(page_html: str, **_: Any) -> str:
    """Typeset what arithmatex has marked."""

    def typeset(match: re.Match[str]) -> str:
        return convert(html.unescape(match[2]), display="block" if match[1] == "div" else "inline")

    return re.sub(r'<(div|span) class="arithmatex">\\[(\[](.*?)\\[)\]]</\1>', typeset, page_html, flags=re.S)
