"""`fix --traceback`, on logs that real runs of the projects print."""

import sys
from pathlib import Path

import rewriter
from rewriter.drivers.synthetic.real import RealTensors
from rewriter.protocol.driver import Answer, Blocked

LAYER = """

class {name}(nn.Module):
    def __init__(self, boost=False):
        super().__init__()
        self.linear = nn.Linear(4, 4)
        self.boost = boost

    def forward(self, x):
        {name}_gate = torch.sigmoid(self.linear(x))
        if self.boost:
            {name}_gate *= 2
        return {name}_gate
"""
TRAIN = """\
import sys

import torch

import layers


def train(path):
    options = torch.load(path)
    model = torch.nn.Sequential({layers})
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.randn(3, 4)).sum().backward()
    optimizer.step()


train(sys.argv[1])
"""


def failed_job(tree, sh, used):
    """Only a file that stays on the job's machine switches the faulty branch on."""
    source = "import torch\nfrom torch import nn\n" + LAYER.format(name="First") + LAYER.format(name="Second")
    tree({"layers.py": source, "train.py": TRAIN.format(layers=", ".join(f"layers.{n}(**options)" for n in used))})
    start = (
        "import io, runpy, sys, torch; options = io.BytesIO(); torch.save({'boost': True}, options); "
        "options.seek(0); sys.argv[1:] = [options]; runpy.run_path('train.py')"
    )
    return source, sh(sys.executable, "-B", "-c", start, code=1).stderr


def test_the_log_confirms_a_latent_fault_and_its_unused_twin_is_left(tree, sh):
    source, log = failed_job(tree, sh, ["Second"])
    sh("rewriter", "fix", code=1)
    assert Path("layers.py").read_text() == source

    done = sh("rewriter", "fix", "--traceback", "-", input=log.encode(), code=1)
    assert "raises the error of your traceback" in " ".join(done.stdout.split())
    assert Path("layers.py").read_text() == source.replace("Second_gate *= 2", "Second_gate = Second_gate * 2")


def test_two_places_that_the_log_does_not_tell_apart_are_both_left(tree, sh):
    source, log = failed_job(tree, sh, ["First", "Second"])
    result = rewriter.fix(traceback=log)
    assert [finding.status for finding in result.findings] == ["unsafe", "unsafe"]
    assert "does not tell them apart" in " ".join(result.ran)
    assert Path("layers.py").read_text() == source


def test_a_log_of_another_operation_confirms_nothing_and_is_reported(tree, sh):
    source, log = failed_job(tree, sh, ["Second"])
    tree({"job.log": log.replace("Sigmoid", "Tanh")})
    result = rewriter.fix(traceback=Path("job.log"))
    assert ("train.py", 12, "unreached") in [(found.path, found.line, found.status) for found in result.findings]
    assert Path("layers.py").read_text() == source


def test_on_stand_ins_the_operation_is_the_one_in_the_source(tree, sh, monkeypatch):
    _, log = failed_job(tree, sh, ["Second"])
    monkeypatch.setattr(RealTensors, "answer", lambda *_: Answer(None, Blocked("no real input fits"), 0))
    fixed = [finding for finding in rewriter.fix(traceback=log).findings if finding.status == "fixed"]
    assert [(finding.line, finding.evidence) for finding in fixed] == [(27, "stand-ins")]


def test_a_log_that_cannot_serve_exits_2(tree, sh):
    other = 'File "/job/other.py", line 3\nRuntimeError: Trying to backward through the graph a second time\n'
    tree({"empty.py": "", "oom.log": "RuntimeError: CUDA out of memory", "other.log": other})
    for flags, cause in (
        (["oom.log"], "no error that rewriter repairs"),
        (["other.log"], "none of its lines is in these files"),
        (["missing.log"], "missing.log cannot be read"),
        (["-", "--interactive"], "give the traceback as a file"),
    ):
        done = sh("rewriter", "fix", "--traceback", *flags, code=2)
        assert cause in " ".join((done.stdout + done.stderr).split())
