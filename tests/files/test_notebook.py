import ast
import json

import pytest

from rewriter.errors import RewriterError
from rewriter.files.source import decode


def notebook(*cells, as_lines=True):
    def cell(text):
        source = text.splitlines(keepends=True) if as_lines else text
        outputs = [{"output_type": "stream", "name": "stdout", "text": ["x += y\n", "é"]}]
        return {"cell_type": "code", "metadata": {"source": "x += y"}, "outputs": outputs, "source": source}

    prose = {"cell_type": "markdown", "metadata": {}, "source": ["x += y"]}
    return {"cells": [prose, *map(cell, cells)], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}


def load(*cells):
    return decode("a.ipynb", json.dumps(notebook(*cells), indent=1).encode())


LAYOUTS = {
    "jupyter": lambda document: (json.dumps(document, indent=1, ensure_ascii=False) + "\n").encode(),
    "escaped": lambda document: json.dumps(document, indent=2).encode(),
    "compact": lambda document: json.dumps(document, separators=(",", ":")).encode(),
    "windows": lambda document: json.dumps(document, indent="\t").replace("\n", "\r\n").encode("utf-8-sig"),
}


@pytest.mark.parametrize("as_lines", [True, False])
@pytest.mark.parametrize("dump", LAYOUTS.values(), ids=LAYOUTS)
def test_an_edit_changes_only_the_source_of_its_cells(dump, as_lines):
    def cells(statement):
        return "%matplotlib inline\na = 'é'", f"b = 1\n!ls\n{statement}  # é \\n", "", statement

    source = decode("a.ipynb", dump(notebook(*cells("x += y"), as_lines=as_lines)))
    edited = source.encode(source.text.replace("x += y", "z = 0\nx = x + y"))
    assert edited == dump(notebook(*cells("z = 0\nx = x + y"), as_lines=as_lines))


def test_lines_are_located_by_cell():
    source = load("a = 1\nb = 2", "", "c = 3\nd = 4\n")
    line = source.text.split("\n").index("d = 4") + 1
    assert (source.locate(1), source.locate(line), source.text_line(4, 2)) == ((2, 1), (4, 2), line)


@pytest.mark.parametrize(
    ("cell", "python"),
    [
        ("%load_ext autoreload\nx = 1", "x = 1"),
        ("!rm -rf \\\n   data\nx = 1", "x = 1"),
        ("files = !ls 'it\nx = 1", "x = 1"),
        ("t = %timeit -o f()", "f()"),
        ("%timeit -n 10 -r3 y = f(-x)", "f(-x)"),
        ("%time y = f(x)  # slow", "y = f(x)"),
        ("%time -x", "-x"),
        ("a, b = %time f(x, \\\n  y)\nz = 1", "a, b = f(x, y)\nz = 1"),
        ("for i in x:\n    %prun -s cumulative -q f(i)", "for i in x:\n    f(i)"),
        ("%%timeit -n1 x = 1\nf(x)", "x = 1\nf(x)"),
        ("%time !ls\n%time", ""),
        ("torch.relu?\n??torch.relu", ""),
        ("pip install torch", ""),
        ("cd ..", ""),
        ("if x:\n    !nvidia-smi", "if x:\n    pass"),
        ("%%bash\nrm data\nx=1", ""),
        ("%%writefile a.py\nimport os", ""),
        ("%%time\ntrain()", "train()"),
        ("  x = 1\n  y = 2", "x = 1\ny = 2"),
        ("x = (a\n     % b\n     != c)", "x = a % b != c"),
        ("x = a \\\n  % b", "x = a % b"),
        ("s = '''\n%d (\n!'''\n%pwd", "s = '\\n%d (\\n!'"),
        ("run = 1\nenv (2)\ncat = a  # what?", "run = 1\nenv(2)\ncat = a"),
    ],
)
def test_only_ipython_lines_are_masked(cell, python):
    assert ast.dump(ast.parse(load(cell).text)) == ast.dump(ast.parse(python))


def test_a_later_cell_may_import_from_the_future():
    scope = {}
    exec(load("x = 1", "from __future__ import division\ny = x / 2").text, scope)
    assert scope["y"] == 0.5


def test_a_timed_line_keeps_its_bytes_or_its_magic():
    source = load("y =  %time   f(x)\n%timeit -n1 g(y)\n%time x += y\nx *= 2")
    edited = source.text.replace("x += y", "x = x + y").replace("x *= 2", "x = x * 2")
    assert source.encode(edited) == load("y =  %time   f(x)\n%timeit -n1 g(y)\n%time x = x + y\nx = x * 2").raw
    with pytest.raises(RewriterError, match="change a magic"):
        source.encode(source.text.replace("g(y)", "g(y.clone())"))


def test_an_indented_cell_stays_indented():
    source = load("  a = 1\n  x += y")
    assert load("  a = 1\n  x = x + y").raw == source.encode(source.text.replace("x += y", "x = x + y"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda lines: [line for line in lines if "notebook cell" not in line], "merge or reorder"),
        (lambda lines: [line for line in lines if "!ls" not in line], "magic or a shell line in cell 2"),
        (lambda lines: [line.replace("a = 1", "if a:") for line in lines], "does not fit the notebook"),
    ],
)
def test_an_edit_that_breaks_the_cells_is_refused(change, reason):
    source = load("!ls\na = 1", "b = 2")
    with pytest.raises(RewriterError, match=reason):
        source.encode("\n".join(change(source.text.split("\n"))))


@pytest.mark.parametrize(
    ("document", "reason"),
    [
        ("{", "JSON is invalid"),
        ("[]", "no list of cells"),
        (json.dumps({"worksheets": []}), "format 4"),
        (json.dumps({"cells": [], "metadata": {"kernelspec": {"language": "R"}}}), "in R, not Python"),
        (json.dumps({"cells": [{"cell_type": "Code", "source": "x"}]}), "cell 1 has the unknown type 'Code'"),
        (json.dumps({"cells": [{"cell_type": "code", "source": 3}]}), "cell 1 is not text"),
    ],
)
def test_an_unusable_notebook_is_refused_with_the_reason(document, reason):
    with pytest.raises(RewriterError, match=reason):
        decode("a.ipynb", document.encode())


def test_a_cell_that_does_not_parse_is_left_out():
    source = load("a = 1", "b = 1\nb = = 2", "c = 3")
    assert source.problem.startswith("cell 3 is left out: syntax error on line 2")
    assert b"c = 4" in source.encode(source.text.replace("c = 3", "c = 4"))
