"""Imports between the package's parts run one way, those inside functions included."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import mdpkit

ROOT = Path(mdpkit.__file__).parent


def test_no_part_imports_one_that_imports_it():
    imports = defaultdict(set)
    for path in ROOT.rglob("*.py"):
        part = path.relative_to(ROOT).parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.ImportFrom) and (names := (node.module or "").split("."))[0] == "mdpkit":
                imports[part] |= set(names[1:2] or [alias.name for alias in node.names]) - {part}
    order = list(TopologicalSorter(imports).static_order())  # raises on a cycle
    assert order.index("syntax") < order.index("semantics") < order.index("api") < order.index("cli")
