"""`fix` and `diagnose` on projects: commands, several files, several programs, and programs that misbehave."""

import subprocess
import sys

import pytest

import rewriter
from rewriter import api
from rewriter.drivers.command import from_command
from rewriter.files.project import open_project
from rewriter.repair import repair
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings

MODEL = """
    import torch

    class Gate(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(3, 3)

        def forward(self, x):
            h = self.layer(x).tanh()
            h += x
            return h
"""
LOOP = """
    import torch
    from {module} import Gate

    def train(steps=3):
        net = Gate()
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(steps):
            optimizer.zero_grad()
            net(torch.randn(4, 3)).square().mean().backward()
            optimizer.step()
"""
BROKEN = MODEL + LOOP.replace("from {module} import Gate", "") + "\n    train()\n"


def test_each_form_of_command_is_evidence(project):
    files = {}
    for name in ("a", "b", "c"):
        files |= {
            f"{name}/__init__.py": "",
            f"{name}/model.py": MODEL,
            f"{name}/loop.py": LOOP.format(module=f"{name}.model"),
        }
    files["run.py"] = "import os, sys\nfrom a.loop import train\ntrain(int(sys.argv[2]) * int(os.environ['TIMES']))"
    files["b/__main__.py"] = "from .loop import train\ntrain(10**9)"
    files["test_c.py"] = "from c.loop import train\ndef test_trains():\n    train(4)"
    root = project(files)
    commands = ["TIMES=2 python -u run.py --steps 3", "python -m b", "pytest -q test_c.py"]
    result = rewriter.fix(root, run=commands, steps=7)
    assert [(f.path, f.status, f.evidence, f.proof.ran, f.proof.updates) for f in result.findings] == [
        ("a/model.py", "fixed", "program", commands[0], 6),
        ("b/model.py", "fixed", "program", commands[1], 7),
        ("c/model.py", "fixed", "program", commands[2], 4),
    ]
    assert "h = h + x" in (root / "b/model.py").read_text()


def test_a_two_process_job_on_gloo(project):
    job = """
        import torch
        import torch.distributed as dist
        from model import Gate

        dist.init_process_group("gloo")
        torch.manual_seed(dist.get_rank())
        net = torch.nn.parallel.DistributedDataParallel(Gate())
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for _ in range(1000):
            optimizer.zero_grad()
            net(torch.randn(4, 3)).square().mean().backward()
            optimizer.step()
    """
    root = project({"model.py": MODEL, "job.py": job})
    (finding,) = rewriter.fix(root, run=["torchrun --standalone --nproc_per_node 2 job.py"], steps=5).findings
    assert (finding.status, finding.evidence) == ("fixed", "program")
    assert {update.optimizer for update in finding.proof.history} == {
        "optimizer in process 0",
        "optimizer in process 1",
    }


def test_a_repair_must_not_change_another_program_that_works(project):
    loop = """
        import torch
        from shared import shift

        net = torch.nn.Linear(3, 3)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for x in torch.randn(3, 4, 3):
            h = {}
            optimizer.zero_grad()
            h.square().mean().backward()
            optimizer.step()
    """
    shared = "def shift(h):\n    h += 1\n    return h\n"
    root = project(
        {
            "shared.py": shared,
            "broken.py": loop.format("shift(net(x).tanh())"),
            "relies.py": loop.format("net(x); shift(h)"),
        }
    )
    (finding,) = rewriter.fix(root).findings
    assert (finding.rule, finding.status) == ("clone-saved", "fixed")
    assert (root / "shared.py").read_text() == shared


def test_programs_that_misbehave_are_named_and_the_others_go_on(project):
    causes = {
        "crashes": ("{}['dataset']", "crashes.py:2 raises KeyError: 'dataset'"),
        "segfaults": ("import ctypes; ctypes.string_at(0)", "SIGSEGV"),
        "exits": ("raise SystemExit(3)", "called exit(3)"),
        "leaves": ("import os; os._exit(0)", "without training"),
        "asks": ("input('epochs? ')", "asks for input"),
        "idles": ("raise SystemExit", "without training"),
    }
    files = {
        f"{name}.py": f"def main(loss=None):\n    {line}\n    loss.backward()\nmain()\n"
        for name, (line, _) in causes.items()
    }
    files |= {"unreadable.py": "def train(:\n", "good.py": BROKEN}
    root = project(files)
    result = rewriter.fix(root, timeout=600)
    reasons = {skipped.path: skipped.reason for skipped in result.skipped}
    for name, (_, cause) in causes.items():
        assert cause in reasons[f"{name}.py"]
        assert (root / f"{name}.py").read_text() == files[f"{name}.py"]
    assert "line 1" in reasons["unreadable.py"]
    assert [(finding.path, finding.status) for finding in result.findings] == [("good.py", "fixed")]


def test_a_program_that_hangs_is_killed_and_the_limit_is_named(project):
    root = project({"hangs.py": "def main(loss=None):\n    while True: pass\n    loss.backward()\nmain()\n"})
    (skipped,) = rewriter.fix(root, timeout=8).skipped
    assert skipped.path == "hangs.py"
    assert "raise --timeout" in skipped.reason


def test_an_exception_in_the_tracer_is_not_blamed_on_the_program(project):
    without_a_call_that_the_tracer_needs = BROKEN.replace("    train()", "    torch.equal = None\n    train()")
    root = project({"train.py": without_a_call_that_the_tracer_needs})
    (skipped,) = rewriter.fix(root, run=["python train.py"]).skipped
    assert skipped.reason.startswith("rewriter itself failed, with TypeError")
    assert "train.py:" not in skipped.reason


def test_what_a_second_process_observes_is_compared(project):
    job = """
        import torch

        def train(rank):
            net = torch.nn.Linear(3, 3)
            optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
            for x in torch.randn(3, 4, 3):
                h = net(x).tanh()
                {}
                optimizer.zero_grad()
                h.square().mean().backward()
                optimizer.step()
                print((h + {}).mean().item())

        torch.multiprocessing.start_processes(train, nprocs=2, start_method="fork")
    """
    before = project({"job.py": job.format("h += x", "rank")})
    after = project({"job.py": job.format("h = h + x", "2 * rank")})
    verdict = rewriter.verify(before, after, run=["python job.py"])
    assert (verdict.accepted, verdict.judged) == (False, True)
    assert "it prints" in verdict.reason


def test_an_unrelated_file_does_not_change_a_patch(project):
    derived = BROKEN.replace("Linear(3, 3)", "Linear(3, 3)\n            self.scale = self.layer.bias.exp()")
    derived = derived.replace("h += x", "h = h * self.scale")
    other = "class Ruler:\n    def __init__(self):\n        self.scale = 2\n\nprint(Ruler().scale)\n"
    alone, beside = (
        rewriter.fix(project({"train.py": derived, **more}), diff=True).patch for more in ({}, {"ruler.py": other})
    )
    assert "+        scale = self.layer.bias.exp()" in alone
    assert beside == alone


def test_a_fault_is_not_repaired_while_the_program_fails_for_another_reason(project):
    root = project({"train.py": BROKEN + "    open('missing.csv')\n"})
    before = (root / "train.py").read_text()
    (finding,) = rewriter.fix(root, min_evidence="program").findings
    assert finding.status == "unrepaired"
    assert "missing.csv" in finding.reason
    assert (root / "train.py").read_text() == before


def test_an_error_in_a_backward_is_not_blamed_on_a_write_that_does_not_cause_it(project):
    script = """
        import numpy as np, torch

        w = torch.ones(6, requires_grad=True)
        w.register_hook(lambda gradient: 1 / 0)
        rows = np.array([0, 3])
        loss = w[rows].square().sum()
        rows += 1
        loss.backward()
        torch.optim.SGD([w], lr=0.1).step()
    """
    result = rewriter.fix(project({"train.py": script}), min_evidence="program")
    assert {finding.status for finding in result.findings} == {"unreached"}
    assert "ZeroDivisionError" in result.skipped[0].reason


def test_an_interpreter_that_cannot_be_used_is_named(project, tmp_path):
    root = project({"train.py": BROKEN})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    with pytest.raises(rewriter.RewriterError, match=r"bare.*cannot import torch.*--python"):
        rewriter.fix(root, python=tmp_path / "bare")
    with pytest.raises(rewriter.RewriterError, match="no such Python"):
        rewriter.fix(root, python="python-that-is-not-there")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("python absent.py", "no script absent.py"),
        ("python 'train.py", "cannot be read"),
        ("python", "nothing to run"),
    ],
)
def test_a_command_that_cannot_be_used_says_why(project, command, cause):
    root = project({"train.py": ""})
    with pytest.raises(rewriter.RewriterError, match=cause):
        from_command(command, open_project([root], Settings()), root)


def test_all_inplace_migrates_working_code_but_keeps_a_write_that_is_read(project):
    program = """
        import torch

        def shift(h):
            h += 1

        net, count = torch.nn.Linear(3, 3), 0
        optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
        for x in torch.randn(3, 4, 3):
            out = net(x)
            out += x
            out *= 2
            shift(out)
            count += 1
            optimizer.zero_grad()
            out.square().mean().backward()
            optimizer.step()
    """
    root = project({"train.py": program, "ruff.toml": '[lint]\npreview = true\nselect = ["PLR6104"]\n'})
    before = (root / "train.py").read_text()
    result = rewriter.fix(root, all_inplace=True)
    wanted = before.replace("out += x", "out = out + x  # noqa: PLR6104").replace(
        "out *= 2", "out = out * 2  # noqa: PLR6104"
    )
    assert (root / "train.py").read_text() == wanted
    assert any("train.py:4 stays in place" in line for line in result.ran)


def test_diagnose_lists_every_hazard_with_the_line_that_wrote(project):
    program = """
        import torch

        net = torch.nn.Linear(3, 3)
        first = net(torch.randn(3)).exp()
        first[0] = 0
        second = net(first).sigmoid()
        second.mul_(2)
        second.sum().backward()
    """
    project({"train.py": program})
    stories = [[(place.role, place.line) for place in f.related] for f in api.diagnose("python train.py").findings]
    assert stories == [[("saved", 4), ("changed", 5), ("backward", 8)], [("saved", 6), ("changed", 7), ("backward", 8)]]


def test_diagnose_takes_a_driver_from_outside_the_project(project, tmp_path_factory):
    project({"model.py": MODEL, "train.py": LOOP.format(module="model") + "\n"})
    driver = tmp_path_factory.mktemp("elsewhere") / "driver.py"
    driver.write_text("from train import train\ntrain()\n")
    assert [finding.path for finding in api.diagnose(f"python {driver}").findings] == ["model.py"]


def test_verify_takes_two_trees_and_a_command(project):
    files = {"model.py": MODEL, "train.py": LOOP.format(module="model") + "\n    train()\n"}
    before = project(files)
    after = project(files | {"model.py": MODEL.replace("h += x", "h = h + x")})
    verdict = rewriter.verify(before, after, run=["python train.py"])
    assert (verdict.accepted, verdict.relation, verdict.proof.updates) == (True, "same", 3)


def test_a_suspect_that_a_program_runs_without_failing_is_not_put_to_weaker_drivers(project):
    root = project({"train.py": BROKEN.replace("        return h", "        return self.layer(h.detach())")})
    suspect = Suspect("overwritten", "out-of-place", "Doubtful.", Site("train.py", 10, "Gate.forward"))
    settings = Settings()
    (finding,) = repair(open_project([root], settings), lambda: ([suspect], ()), settings).findings
    assert (finding.status, finding.evidence) == ("unreproduced", "program")


def test_a_doubtful_suspect_that_cannot_be_run_is_named(project):
    root = project({"model.py": MODEL})
    suspect = Suspect("overwritten", "out-of-place", "Doubtful.", Site("model.py", 10, "Gate.forward"), confident=False)
    settings = Settings(min_evidence="program")
    repairs = repair(open_project([root], settings), lambda: ([suspect], ()), settings)
    assert repairs.findings == ()
    assert "model.py:10" in " ".join(repairs.ran)
