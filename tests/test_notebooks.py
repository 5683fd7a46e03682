"""The notebooks run, and what is stored in them is small and complete."""

import re
import shutil
from pathlib import Path

import nbclient
import nbformat
import pytest

ROOT = Path(__file__).parents[1]

pytestmark = pytest.mark.parametrize(
    "path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem
)


def check_outputs(notebook):
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert not [x for x in outputs if x.output_type == "error" or "state=failed" in str(x.get("data"))]
    assert any("image/png" in x.get("data", ()) for x in outputs)


def test_stored_outputs(path):
    check_outputs(nbformat.read(path, as_version=4))
    assert path.stat().st_size < 300_000
    assert not re.search(r'[\s"(]/\w+/\w+/|"name": "stderr"', path.read_text("utf-8"))


def test_execution(path, tmp_path, monkeypatch):
    notebook = nbformat.read(path, as_version=4)
    if not shutil.which("dot"):  # the graphs are then made, but not drawn
        for cell in notebook.cells:
            cell.source = re.sub(r"^dr\.graphviz.*", r"\g<0>.source", cell.source, flags=re.MULTILINE)
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND", raising=False)
    nbclient.execute(notebook, cwd=tmp_path, timeout=300)
    check_outputs(notebook)
