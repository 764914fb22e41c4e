"""The import rule that import-linter cannot state: the harness runs where only torch is installed."""

import ast
import sys
from collections import Counter
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "rewriter"
CHILD = ("harness", "protocol", "tables", "stack")


def test_the_harness_imports_only_the_standard_library_and_torch():
    imported = set()
    for path in (path for path in PACKAGE.rglob("*.py") if Path(path.relative_to(PACKAGE).parts[0]).stem in CHILD):
        for node in ast.walk(ast.parse(path.read_text(), feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                if node.level >= len(path.relative_to(PACKAGE).parts):
                    assert node.module.partition(".")[0] in CHILD, path
                imported |= set() if node.level else {node.module.partition(".")[0]}
    assert imported - sys.stdlib_module_names == {"torch"}


def test_no_two_classes_share_a_name():
    paths = [*PACKAGE.rglob("*.py"), *PACKAGE.with_name("codemods").rglob("*.py")]
    nodes = (node for path in paths for node in ast.parse(path.read_text()).body)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []
