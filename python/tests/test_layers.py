"""The package's modules import each other in one direction."""

import ast
import graphlib
from pathlib import Path

import spmill

ROOT = Path(spmill.__file__).parent


def imported_files(path):
    """Yields the file of each relative import, also of those in functions and under `TYPE_CHECKING`."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom) and node.level:
            package = path.parents[node.level - 1]
            for name in [node.module] if node.module else [alias.name for alias in node.names]:
                module = package.joinpath(*name.split("."))
                yield module / "__init__.py" if module.is_dir() else module.with_suffix(".py")
                if module.parent not in path.parents:
                    yield module.parent / "__init__.py"


def test_no_import_leads_in_a_circle():
    imports = {path: set(imported_files(path)) for path in ROOT.rglob("*.py")}
    order = list(graphlib.TopologicalSorter(imports).static_order())
    assert order.index(ROOT / "torch/__init__.py") < order.index(ROOT / "_sparse.py")
