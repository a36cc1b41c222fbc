"""Imports point one way."""

import ast
import subprocess
import sys

import pytest
from runs import REPOSITORY

PACKAGE = REPOSITORY / "cobaya_bisq"
# A part may import from its own layer and from earlier ones.
LAYERS = [
    {"arrays", "errors", "files", "options", "parallel"},
    {"basis", "datasets", "measurement", "reduced_basis"},
    {"physics"},
    {"training"},
    {"inference"},
    {"inputs", "mocks"},
    {"result"},
    {"plugin"},
    {"analysis", "inspection"},
    {"report"},
    {"__init__", "__main__", "cli"},
]
LAYER_OF = {part: index for index, layer in enumerate(LAYERS) for part in layer}
ONLY_IN = {
    "cobaya": {"inputs", "result", "plugin", "report", "cli"},
    "getdist": {"result", "report"},
    "matplotlib": {"training", "inspection", "report", "cli"},
    **{library: {"training"} for library in ("jax", "equinox", "optax", "jaxtyping", "classy")},
}


def imports_of(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_each_module_imports_only_from_below():
    wrong = []
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for library, *rest in imports_of(path):
            if library == "cobaya_bisq":
                allowed = LAYER_OF[rest[0]] <= LAYER_OF[part]
                allowed &= rest[0] != "training" or part in ("training", "mocks", "cli")
            else:
                allowed = part in ONLY_IN.get(library, {part})
            wrong += [] if allowed else [f"{path.name} in {part} imports {library}.{rest}"]
    assert not wrong


@pytest.mark.parametrize(
    ("code", "absent"),
    [
        (
            "import runs; runs.sample(runs.make_info({'basis': 'default'}), max_samples=9)",
            "jax classy matplotlib cobaya_bisq.training",
        ),
        ("import runs; print(runs.make_fit())", "jax classy matplotlib cobaya_bisq.training"),
        (
            "import cobaya_bisq.mocks.signal",
            "cobaya_bisq.physics.power cobaya_bisq.physics.quadrature",
        ),
        ("import cobaya_bisq.report, cobaya_bisq.analysis.calibration", "jax classy"),
        ("import cobaya_bisq.reduced_basis, cobaya_bisq.inference.compression", "cobaya getdist"),
        ("from cobaya_bisq.cli import main\ntry: main(['-h'])\nexcept SystemExit: pass", "numpy"),
    ],
)
def test_what_each_path_loads(code, absent):
    script = f"{code}\nimport sys; print('loaded:', set({absent.split()}) & set(sys.modules))"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=REPOSITORY / "tests", capture_output=True, text=True
    )
    assert done.stdout.endswith("loaded: set()\n"), done.stdout + done.stderr
