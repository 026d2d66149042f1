"""Imports point up the list of layers, and no node knows another."""

import ast
import importlib.util

import pytest

from tests.helpers import ROOT

LAYERS = ["numerics", "distributions", "dispatch", "flows", "nodes", "models"]
FILES = [path.relative_to(ROOT) for layer in LAYERS for path in sorted((ROOT / "mprules_jax" / layer).rglob("*.py"))]


def imported(path):
    for node in ast.walk(ast.parse((ROOT / path).read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = importlib.util.resolve_name("." * node.level + (node.module or ""), ".".join(path.parent.parts))
            yield from ([*module.split("."), alias.name] for alias in node.names)


@pytest.mark.parametrize("path", FILES, ids=str)
def test_imports(path):
    _, layer, part, *_ = path.with_suffix("").parts
    for package, *inside in imported(path):
        assert "_src" not in inside
        if package == "mprules_jax":
            assert inside[0] in LAYERS[: LAYERS.index(layer) + 1]
            assert not (layer == inside[0] == "nodes") or part in (inside[1], "__init__")
