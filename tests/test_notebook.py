"""The notebook runs in a Jupyter kernel, draws its figures, and finds the true cosmology."""

import nbformat
from nbclient import NotebookClient
from runs import REPOSITORY

CHECK = """
assert low.problems + high.problems + cosmology.problems == []
for name, truth in {"Omega_m": 0.3153, "h": 0.6737}.items():
    found = cosmology.cosmology.constraints[name]
    assert abs(found.median - truth) < 2.5 * found.width
"""


def test_from_files_to_a_cosmology(tmp_path):
    notebook = nbformat.read(REPOSITORY / "notebooks" / "from_files_to_cosmology.ipynb", 4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECK))
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    shown = [own.get("data", {}) for cell in notebook.cells for own in cell.get("outputs", ())]
    assert sum("image/png" in own for own in shown) == 6
    assert sum("text/html" in own for own in shown) == 3
