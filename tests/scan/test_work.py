"""The scan's work, counted in steps, stays in proportion to the code."""

import pytest

from rewriter.files.project import open_project
from rewriter.scan import scan
from rewriter.scan.evaluate.expressions import Expressions
from rewriter.settings import Settings

SCRIPT = """\
import torch
from library import build_model

model = build_model()
for x in batches:
    p = model(x).sigmoid()
    p *= 2
    p.sum().backward()
"""


@pytest.fixture
def work(monkeypatch, tmp_path_factory):
    """Scans some files, and gives the steps taken and the number of confident suspects."""
    steps, original = [], Expressions.evaluate
    monkeypatch.setattr(Expressions, "evaluate", lambda run, node: steps.append(1) or original(run, node))

    def measure(files):
        folder, settings = tmp_path_factory.mktemp("project"), Settings(cache=False, jobs=1)
        for name, text in files.items():
            (folder / name).write_text(text)
        steps.clear()
        suspects = scan(open_project([folder], settings), settings).suspects
        return len(steps), sum(suspect.confident for suspect in suspects)

    return measure


def test_nested_loops_add_up_and_do_not_multiply(work):
    def nested(depth):
        loops = "".join(f"{' ' * level}for i{level} in range(n):\n" for level in range(depth))
        body = "".join(f"{' ' * depth}{line}\n" for line in ["x = torch.tanh(x + w)"] * 50 + ["x.sum().backward()"])
        return work({"train.py": "import torch\n" + loops + body})[0]

    assert nested(5) < 4 * nested(1)


def test_scripts_over_one_library_share_an_allowance_and_keep_their_own_faults(work):
    helpers = "".join(f"def part{n}():\n" + "    layer = nn.Linear(4, 4)\n" * 40 for n in range(40))
    calls = "".join(f"    part{n}()\n" for n in range(40))
    library = (
        f"from torch import nn\n{helpers}def build_model():\n    model = nn.Linear(4, 4)\n{calls}    return model\n"
    )
    alone, _ = work({"library.py": library, "train.py": SCRIPT})
    together, found = work({"library.py": library} | {f"train{n}.py": SCRIPT for n in range(45)})
    assert together < 45 * alone / 2
    assert found == 45


def test_evaluation_that_is_handed_no_graph_costs_nothing(work):
    def project(lines):
        library = "def build_model(): pass\ndef validate(model):\n" + "    model(x)\n" * lines
        return {"library.py": library, "train.py": SCRIPT + "from library import validate\nvalidate(model)\n"}

    assert work(project(50)) == work(project(1))
