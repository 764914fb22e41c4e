import re
from pathlib import Path

import rewriter
from rewriter.reports.manual import pages

DOCS = Path(__file__).parents[2] / "docs" / "codemods"


def side(page, dropped):
    diff = re.search(r"```diff\n(.*?)```", page, re.DOTALL)[1]
    return "".join(line[1:] + "\n" for line in diff.splitlines() if not line.startswith(dropped))


def test_the_docs_are_the_docstrings():
    assert {path.stem: path.read_text() for path in DOCS.glob("*.md")} == pages(), "run `make pages`"


def test_each_page_says_why_and_what_changes():
    for page in pages().values():
        assert re.findall(r"^## (.*)", page, re.MULTILINE) == ["Why", "Example", "What changes in training"]


def test_each_example_is_what_fix_writes(project):
    root = project({f"{rule}.py": side(page, "+") for rule, page in pages().items()})
    result = rewriter.fix(root, unsafe_fixes=True)
    assert {finding.path: finding.rule for finding in result.findings} == {f"{rule}.py": rule for rule in pages()}
    for rule, page in pages().items():
        assert (root / f"{rule}.py").read_text() == side(page, "-")
