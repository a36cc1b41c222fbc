"""Imports point one way."""

import ast
import graphlib
import shutil
import subprocess
import sys

import pytest
from runs import REPOSITORY

pytestmark = pytest.mark.quick

PACKAGE = REPOSITORY / "cobaya_bisq"
# A part may import from its own layer and from earlier ones.
LAYERS = [
    {"arrays", "errors", "files", "options", "parallel"},
    {"basis", "datasets", "measurement", "reduced_basis"},
    {"physics"},
    {"observables"},
    {"model"},
    {"training", "inference"},
    {"cosmology", "mocks"},
    {"spec"},
    {"checks"},
    {"result"},
    {"plugin"},
    {"analysis", "inspection"},
    {"report"},
    {"__init__", "__main__", "cli"},
]
LAYER_OF = {part: index for index, layer in enumerate(LAYERS) for part in layer}
ONLY_IN = {
    "cobaya": {"spec", "result", "plugin", "report", "cli"},
    "getdist": {"result", "report"},
    "matplotlib": {"training", "inspection", "analysis", "report"},
    **{library: {"training"} for library in ("jax", "equinox", "optax", "jaxtyping", "classy")},
}


def imports_of(path):
    """Those in functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def circle_in(package):
    """Modules that import each other in turn, or None."""
    modules = {
        tuple(
            part
            for part in path.relative_to(package.parent).with_suffix("").parts
            if part != "__init__"
        ): path
        for path in package.rglob("*.py")
    }
    graph = {
        module: {tuple(name if tuple(name) in modules else name[:-1]) for name in imports_of(path)}
        for module, path in modules.items()
    }
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return {".".join(module) for module in error.args[1]}
    return None


def test_no_import_runs_in_a_circle():
    assert circle_in(PACKAGE) is None


def test_a_circle_inside_a_package_is_seen(tmp_path):
    copy = shutil.copytree(PACKAGE, tmp_path / PACKAGE.name, ignore=shutil.ignore_patterns("data"))
    with (copy / "result" / "findings.py").open("a") as file:
        file.write("def late():\n    from cobaya_bisq.result import tables\n")
    assert circle_in(copy) == {"cobaya_bisq.result.findings", "cobaya_bisq.result.tables"}


def test_only_observables_and_readers_tell_observables_apart():
    # In the other two, "xi" is ξ_lin: an array of a training bank, and the suffix of its export.
    allowed = ("observables", "measurement", "training", "cli/chains.py")
    naming = [
        path
        for path in PACKAGE.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Constant) and node.value in ("xi", "pk")
        if not any(path.is_relative_to(PACKAGE / part) for part in allowed)
    ]
    assert naming == []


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
        (
            "from cobaya_bisq import fit; "
            "print(fit(dataset='demo', s_range=[50, 150], reconstruction='recsym'))",
            "jax classy matplotlib cobaya_bisq.training cobaya pandas scipy.stats",
        ),
        (
            "import cobaya_bisq.physics.exact",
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
