"""What is written is what was verified, on the evidence that was asked for."""

from pathlib import Path

import pytest

import rewriter
from rewriter.files.freshness import Snapshot
from rewriter.files.project import open_project
from rewriter.settings import Settings


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda: Path("caller.py").write_text("y = 2"), ("caller.py", "changed")),
        (lambda: Path("caller.py").unlink(), ("caller.py", "vanished")),
        (lambda: Path("new.py").touch(), ("new.py", "appeared")),
        (lambda: Path("sizes.yaml").unlink(), ("sizes.yaml", "vanished")),
        (lambda: Path("caller.py").write_text("open('sizes.yaml')"), None),
        (lambda: Path("log.json").write_text("{}"), None),
    ],
)
def test_a_change_to_the_project_is_named(tree, change, expected):
    tree({"caller.py": "open('sizes.yaml')", "sizes.yaml": "width: 1"})
    project = open_project([Path()], Settings())
    snapshot = Snapshot(project)
    project.source("caller.py")
    change()
    found = snapshot.difference(open_project([Path()], Settings()), (), ())
    assert (found and (found[0].name, found[1])) == expected


def test_nothing_is_written_once_another_file_has_changed(tree, broken):
    tree({"train.py": broken, "other.py": "x = 1"})

    def accept(finding):
        Path("other.py").write_text("x = 2")
        return "accept"

    (finding,) = rewriter.fix(review=accept, steps=3).findings
    assert "other.py: it changed" in finding.reason
    assert Path("train.py").read_text() == broken


@pytest.mark.parametrize(
    ("command", "reason"), [("python trian.py", "no script"), ("python idle.py", "without training")]
)
def test_a_command_that_cannot_be_used_stops_every_repair(tree, broken, command, reason):
    tree({"train.py": broken, "idle.py": "print()"})
    result = rewriter.fix(run=["python train.py", command], steps=3)
    assert [(item.path, reason in item.reason) for item in result.skipped] == [(command, True)]
    assert Path("train.py").read_text() == broken


def test_a_program_that_ends_well_makes_other_faults_in_its_files_latent(tree):
    program = """
import torch

def train(sharpen):
    net = torch.nn.Linear(2, 2)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for step in range(2):
        h = net(torch.ones(2)).exp()
        if sharpen:
            h *= 2
        h.sum().backward()
        optimizer.step()

if __name__ == "__main__":
    train(False)
"""
    tree({"train.py": program, "sweep.py": "import depot\nfrom train import train\ntrain(True)"})
    (finding,) = rewriter.fix().findings
    assert finding.status == "unsafe"
    assert "python train.py, which ended without a fault" in finding.notes[0]
