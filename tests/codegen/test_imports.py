"""The direction of imports between the packages and the modules."""

import ast
import graphlib
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]
LAYERS = ["ptx_templates", "codegen", "jitarrays"]  # each may import those before it
HEAVY = [
    "numba",
    "llvmlite",
    "sympy",
    "mpmath",
    "jinja2",
    "cuda",
    "torch",
    "jax",
    "dask",
    "ml_dtypes",
    "tqdm",
    "matplotlib",
]

PATHS = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): path
    for package in LAYERS
    for path in (ROOT / package).rglob("*.py")
}
TREES = {name: ast.parse(path.read_text("utf-8")) for name, path in PATHS.items()}


def own_imports(tree):
    """Our modules that are imported anywhere below a syntax node, if only for type checking."""
    found = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            found |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "imports are absolute"
            names = [f"{node.module}.{alias.name}" for alias in node.names]
            found |= {name if name in PATHS else node.module for name in names}
    return {name for name in found if name.split(".")[0] in [*LAYERS, "tests", "benchmarks"]}


def test_packages_import_only_downwards():
    def is_allowed(importer, imported):
        return imported.split(".")[0] in LAYERS[: LAYERS.index(importer.split(".")[0]) + 1]

    assert not [(a, b) for a, tree in TREES.items() for b in own_imports(tree) if not is_allowed(a, b)]


def test_there_is_no_cycle():
    graph = {name: own_imports(tree) for name, tree in TREES.items()}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(TREES)


def test_there_is_no_cycle_between_subpackages():
    def get_subpackage(name):
        return ".".join(name.split(".")[:2])

    graph = defaultdict(set)
    for name, tree in TREES.items():
        graph[get_subpackage(name)] |= set(map(get_subpackage, own_imports(tree))) - {get_subpackage(name)}
    assert set(graphlib.TopologicalSorter(graph).static_order()) == set(graph)


def test_no_function_imports_a_module_of_ours():
    kinds = (ast.FunctionDef, ast.AsyncFunctionDef)
    functions = [
        (name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, kinds)
    ]
    assert not [(name, node.name) for name, node in functions if own_imports(node)]


def test_heavy_packages_are_loaded_only_when_needed():
    program = f"import sys, jitarrays; print([name for name in {HEAVY} if name in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True).strip() == "[]"


def test_optional_subpackages_are_loaded_on_first_use():
    program = """
import sys, jitarrays
(jitarrays.llvm.Float(1, 2) + 1)[0]
areas = ["rewriter", "opt", "freezing", "testing", "transforms", "dask", "interop.wrapping", "display.graphs"]
assert not [area for area in areas if f"jitarrays.{area}" in sys.modules]
members = set(vars(jitarrays.ArrayBase))
assert {"freeze", "testing", "sin"} <= set(dir(jitarrays))
from jitarrays import *
assert freeze(sin)(llvm.Float(0))[0] == 0 and testing is sys.modules["jitarrays.testing"]
assert set(vars(ArrayBase)) == members
"""
    subprocess.run([sys.executable, "-c", program], cwd=ROOT, check=True)
