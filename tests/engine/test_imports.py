"""The import rule that import-linter cannot state: the harness runs where only torch is installed."""

import ast
import sys
from pathlib import Path

HARNESS = Path(__file__).parents[2] / "rewriter" / "harness"


def test_the_harness_imports_only_the_standard_library_and_torch():
    imported = set()
    for path in HARNESS.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                assert node.level <= len(path.relative_to(HARNESS).parts), path
                imported |= set() if node.level else {node.module.partition(".")[0]}
    assert imported - sys.stdlib_module_names == {"torch"}
