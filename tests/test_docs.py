"""The README, the manual, the notebooks and the demo, run as a user would run them."""

import re
import subprocess
import sys

import jax
import nbformat
import pytest
from nbclient import NotebookClient

from tests.helpers import ROOT

PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if "```python" in page.read_text()]


@pytest.fixture
def fresh_settings(monkeypatch):
    """Child processes run without the leak check."""
    monkeypatch.delenv("JAX_CHECK_TRACER_LEAKS", raising=False)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_print_what_they_say(page, capsys, lenient):
    code = "\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
    with jax.check_tracer_leaks(False):
        exec(code, {})
    expected = re.findall(r"^print\(.*\)  # (.*)$", code, re.M)
    assert expected
    assert capsys.readouterr().out.splitlines() == expected


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_draw(path, fresh_settings):
    notebook = NotebookClient(nbformat.read(path, 4), timeout=600, resources={"metadata": {"path": ROOT}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


def test_the_demo_finds_what_is_known(tmp_path, fresh_settings):
    command = [sys.executable, "-m", "mprules_jax", "--figure", tmp_path / "demo.png"]
    text = subprocess.run(command, check=True, capture_output=True, encoding="utf-8", cwd=ROOT).stdout
    assert "in 1899" in text  # the first year after the change that Cobb found
    before, after = map(float, re.search(r"GDP were ±([\d.]+) % before 1985, ±([\d.]+)", text).groups())
    assert after < 0.7 * before  # the Great Moderation
    learned, naive = map(int, re.search(r"to within (\d+).*off by (\d+)", text, re.S).groups())
    assert learned < 0.8 * naive
    assert (tmp_path / "demo.png").read_bytes().startswith(b"\x89PNG")
