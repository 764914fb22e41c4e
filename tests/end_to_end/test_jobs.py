"""Jobs as people run them: through launchers, in several processes, under torch's own machinery, failing late."""

import json
import textwrap

import pytest

import rewriter
from rewriter.files.project import open_project
from rewriter.protocol.request import Program
from rewriter.settings import Settings

BLOCK = """
import torch

class Block(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(3, 3)

    def forward(self, x):
        h = self.layer(x).tanh()
        h += x
        return h
"""
TRAIN = """
def train(*_):
    net = Block()
    optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
    {setup}
    for step in range({steps}):
        x = torch.randn(4, 3, requires_grad=True)
        optimizer.zero_grad()
        {forward}.square().mean().backward()
        optimizer.step()
"""


def program(start="train()", *, setup="pass", forward="net(x)", steps=3, block=BLOCK):
    return f"{block}{TRAIN.format(setup=setup, forward=forward, steps=steps)}\n{textwrap.dedent(start)}\n"


def repaired(product, text):
    after, result = product.fix(text, unsafe_fixes=False)
    (finding,) = result.findings
    assert (finding.status, finding.evidence) == ("fixed", "program"), result
    return after, finding


@pytest.mark.parametrize(
    "start",
    [
        "import threading; threading.Thread(target=train).start()",
        "import multiprocessing; multiprocessing.get_context('fork').Process(target=train).start()",
        "train(); import os; os._exit(0)",
    ],
)
def test_wherever_the_program_trains(product, start):
    assert "h = h + x" in repaired(product, program(start))[0]


def test_a_graph_that_two_threads_build(product):
    setup = "from concurrent.futures import ThreadPoolExecutor; threads = ThreadPoolExecutor(1)"
    after, finding = repaired(product, program(setup=setup, forward="threads.submit(net, x.exp()).result()"))
    assert "h = h + x" in after
    assert [(place.role, place.line) for place in finding.related][:2] == [("saved", 10), ("changed", 11)]


def test_a_shell_script_that_sets_its_own_path(project):
    script = "set -e\ncd scripts\nPYTHONPATH=../src python train.py | tee log.txt\npython evaluate.py\n"
    files = {"src/block.py": BLOCK, "scripts/train.py": program(block="from block import *\n", steps=10**9)}
    root = project({**files, "train.sh": script, "pyproject.toml": ""})
    (finding,) = rewriter.fix(root, run=["bash train.sh > out.txt"], min_evidence="program", steps=3).findings
    assert (finding.path, finding.status, finding.proof.updates) == ("src/block.py", "fixed", 3)
    assert not list(root.rglob("*.txt"))


def test_a_command_that_trains_nothing_says_so(project):
    root = project({"train.py": program()})
    for command, cause in {"echo done": "started no Python", "no-such-launcher train.py": "not found"}.items():
        (skipped,) = rewriter.fix(root, run=[command]).skipped
        assert cause in skipped.reason
    assert "h += x" in (root / "train.py").read_text()


CHECKPOINT = "from torch.utils.checkpoint import checkpoint"


@pytest.mark.parametrize(
    ("feature", "setup", "forward"),
    [
        ("checkpointing", CHECKPOINT, "checkpoint(net, x, use_reentrant=True)"),
        ("checkpointing", CHECKPOINT, "checkpoint(lambda x: net(x).sin(), x, use_reentrant=False)"),
        ("torch.compile", "net = torch.compile(net, backend='aot_eager')", "net(x)"),
        ("TorchScript", "net = torch.jit.script(net)", "net(x)"),
        ("torch.func", "pass", "torch.func.grad(lambda x: net(x).sum())(x)"),
    ],
)
def test_a_verdict_under_torchs_machinery(product, feature, setup, forward):
    after, finding = repaired(product, program(setup=setup, forward=forward))
    assert "h = h + x" in after
    assert any(f"without {feature}" in note for note in finding.notes)


@pytest.mark.parametrize(
    ("setup", "forward"),
    [
        ("net = torch.compile(net, backend='aot_eager')", "net(x)"),
        ("pass", "torch.func.vmap(torch.func.jacrev(net))(x)"),
    ],
)
def test_code_that_works_under_it_is_left_alone(product, setup, forward):
    text = program(setup=setup, forward=forward).replace(".tanh()", "")
    after, result = product.fix(text, unsafe_fixes=True)
    assert (after, result.findings, result.skipped) == (text, (), ())


def test_a_function_that_keeps_a_tensor_on_ctx(product):
    function = textwrap.dedent("""
        class Tanh(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.y = x.tanh()
                return ctx.y

            @staticmethod
            def backward(ctx, gradient):
                return gradient * (1 - ctx.y**2)
    """)
    block = BLOCK.replace("self.layer(x).tanh()", "Tanh.apply(self.layer(x))") + function
    after, finding = repaired(product, program(block=block))
    assert "Tanh.apply(self.layer(x)).clone()" in after
    assert "torch raises nothing" in finding.message


def test_a_fault_at_step_200_needs_no_flag(project):
    late = BLOCK.replace("h += x", "self.calls = getattr(self, 'calls', 0) + 1\n        if self.calls > 200: h += x")
    root = project({"train.py": program(block=late, steps=10**9)})
    (finding,) = rewriter.fix(root, run=["python train.py"], min_evidence="program").findings
    assert finding.status == "fixed"
    assert finding.proof.updates > 200


COSTLY = "(net(x) * torch.ones(()).expand(100_000_000).amax())"


def test_a_costly_program_is_traced_briefly_unless_a_later_update_disagrees(product):
    costly = program(forward=COSTLY, steps=5)
    after, finding = repaired(product, costly)
    assert "h = h + x" in after
    assert finding.proof.updates == 5
    assert any("After 2 of these costly updates" in note for note in finding.notes)
    second_fault = f"y = net(x).sigmoid()\n        if step == 3: y *= 2\n        (y + {COSTLY})"
    after, _ = product.fix(program(forward=second_fault, steps=5), unsafe_fixes=False)
    assert "h = h + x" in after and "y = y * 2" in after


def test_a_large_graph_that_is_needed_again_is_kept_after_all(product):
    forward = "y = (net(x).sum() * torch.ones(17_000_000)).tanh()\n        y.mean().backward()\n        y"
    _, result = product.fix(program(forward=forward, steps=1).replace("h += x", "pass"), unsafe_fixes=False)
    assert [finding.status for finding in result.findings] == ["fixed"]


def test_a_notebook_as_jupyter_runs_it(project):
    cells = [
        "import asyncio\nawait asyncio.sleep(0)\ndisplay('hello')\nfolder = 'data'",
        "%cd {folder}\n%env SIZE=3\nimport os\nassert open('size').read() == os.environ['SIZE']",
        "this cell is prose, not Python",
        program("%time train()"),
    ]
    document = {"cells": [{"cell_type": "code", "source": cell} for cell in cells], "nbformat": 4}
    root = project({"train.ipynb": json.dumps(document), "data/size": "3"})
    result = rewriter.fix(root, run=["ipython train.ipynb"], min_evidence="program")
    assert [(finding.status, finding.cell) for finding in result.findings] == [("fixed", 4)]
    assert "cell 3 is left out" in result.skipped[0].reason
    assert "this cell is prose" in (root / "train.ipynb").read_text()


def test_a_run_draws_the_same_numbers_whether_or_not_it_loads_a_package(project, pool, tmp_path):
    draw = "random.random(), numpy.random.rand(), torch.rand(1)"
    library = tmp_path / "site-packages" / "dice.py"
    library.parent.mkdir()
    library.write_text(f"import numpy, random, torch\n{draw}\n")
    script = f"import numpy, random, sys, torch\nsys.path.append({str(library.parent)!r})\n%s\nprint({draw})\n"
    root = project({"loads.py": script % "import dice", "bare.py": script % ""})
    with pool.borrow() as sandbox:
        loads, bare = (
            sandbox.run(Program("script", name), project=open_project([root], Settings()))
            for name in ("loads.py", "bare.py")
        )
    assert "tensor" in loads.output
    assert loads.output == bare.output


def test_a_write_in_an_installed_package_is_named_and_not_edited(project, tmp_path):
    library = tmp_path / "site-packages" / "zoo.py"
    library.parent.mkdir()
    library.write_text("def add(h, x):\n    h += x\n    return h\n")
    root = project({"train.py": "import zoo\n" + program().replace("h += x", "h = zoo.add(h, x)")})
    (finding,) = rewriter.fix(root, run=[f"PYTHONPATH={library.parent} python train.py"]).findings
    write = next(place for place in finding.related if place.role == "changed")
    assert (write.path, write.line, write.code) == ("../site-packages/zoo.py", 2, "h += x")
    assert "never edited" in finding.notes[0]
    assert "h += x" in library.read_text()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("sys.version = '3.8.10 (default)'", "has Python 3.8.10, and rewriter needs 3.9"),
        ("sys.modules['torch'] = types.SimpleNamespace(__version__='1.13.1+cu117')", r"has torch 1.13.1\+cu117, and"),
    ],
)
def test_an_interpreter_that_is_too_old_is_refused_by_name(project, tmp_path, monkeypatch, change, cause):
    (tmp_path / "sitecustomize.py").write_text(f"import sys, types\n{change}")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    with pytest.raises(rewriter.RewriterError, match=cause):
        rewriter.fix(project({"train.py": program()}))
