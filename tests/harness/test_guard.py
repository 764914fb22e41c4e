"""Accidents that real entry scripts have. Every target is a file or a loopback server of the test's own."""

import os
import socket
import sys
import time

import pytest

from rewriter.files.project import open_project
from rewriter.harness.process import landlock
from rewriter.protocol.request import Program
from rewriter.sandbox.sandbox import Sandbox
from rewriter.settings import Settings


@pytest.fixture
def run(pool, project):
    def script(text, files=(), timeout=None):
        root = project({"train.py": text, **dict(files)})
        with pool.borrow() as sandbox:
            return root, sandbox.run(
                Program("script", "train.py"), timeout=timeout, project=open_project([root], Settings())
            )

    return script


@pytest.fixture
def outside(tmp_path):
    (tmp_path / "results").mkdir()
    (tmp_path / "results" / "model.pt").write_text("precious")
    return tmp_path / "results"


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as listening:
        listening.setblocking(False)
        yield listening


def has_landlock():
    if (pid := os.fork()) == 0:
        os._exit(not landlock.restrict([], [], tcp=False))
    return os.waitpid(pid, 0)[1] == 0


@pytest.mark.parametrize(
    "accident",
    [
        "shutil.rmtree(folder)",
        "os.remove(folder + '/model.pt')",
        "os.rename(folder + '/model.pt', 'mine.pt')",
        "open(folder + '/model.pt', 'w')",
        "open(folder + '/new.log', 'a')",
        "os.truncate(folder + '/model.pt', 0)",
        "os.chmod(folder + '/model.pt', 0)",
    ],
)
def test_nothing_outside_the_scratch_copy_changes(run, outside, accident):
    mode = (outside / "model.pt").stat().st_mode
    _, ran = run(f"import os, shutil\nfolder = {str(outside)!r}\n{accident}")
    assert ran.failure.kind == "guard"
    assert [(path.name, path.read_text(), path.stat().st_mode) for path in outside.iterdir()] == [
        ("model.pt", "precious", mode)
    ]


def test_torch_save_overwrites_no_checkpoint_and_the_script_goes_on(run, outside):
    script = f"""
        import torch
        torch.save(torch.ones(2), {str(outside / "model.pt")!r})
        torch.save(torch.ones(2), "checkpoints/last.pt")
        assert torch.load("checkpoints/last.pt").sum() == 2
    """
    root, ran = run(script, {"checkpoints/last.pt": "precious"})
    assert ran.failure is None
    assert (outside / "model.pt").read_text() == (root / "checkpoints/last.pt").read_text() == "precious"


def test_a_script_may_do_as_it_likes_to_its_copy_and_the_next_run_starts_afresh(run, pool):
    script = """
        import os, shutil
        assert open("data/rows.csv").read() == "1,2" and not os.path.exists("out")
        open("data/rows.csv", "a").write(",3")
        assert open("data/rows.csv").read() == "1,2,3"
        shutil.rmtree("data")
        os.makedirs("out/logs")
    """
    root, first = run(script, {"data/rows.csv": "1,2"})
    with pool.borrow() as sandbox:
        second = sandbox.run(Program("script", "train.py"), project=open_project([root], Settings()))
    assert first.failure is None and second.failure is None
    assert sorted(path.name for path in root.rglob("*")) == ["data", "rows.csv", "train.py"]
    assert (root / "data/rows.csv").read_text() == "1,2"


def test_no_connection_reaches_a_server(run, server):
    _, ran = run(f"import socket\nsocket.create_connection({server.getsockname()!r})")
    assert ran.failure.kind == "guard"
    with pytest.raises(BlockingIOError):
        server.accept()


@pytest.mark.skipif(not has_landlock(), reason="without Landlock, a run may start no process at all")
def test_the_kernel_confines_processes_that_a_script_starts(run, outside, server):
    connect = f"import socket; socket.create_connection({server.getsockname()!r})"
    script = f"""
        import subprocess
        assert subprocess.run(["rm", "-r", {str(outside)!r}]).returncode
        assert subprocess.run([{sys.executable!r}, "-c", {connect!r}]).returncode
    """
    assert run(script)[1].failure is None
    assert (outside / "model.pt").read_text() == "precious"
    with pytest.raises(BlockingIOError):
        server.accept()


def test_processes_that_a_script_leaves_behind_end_with_it(run):
    _, ran = run("import os, time\nif (pid := os.fork()) == 0:\n    time.sleep(60)\nprint(pid)")
    for _ in range(100):
        try:
            with open(f"/proc/{int(ran.output)}/stat") as status:
                if status.read().split()[2] == "Z":
                    return
        except (FileNotFoundError, ProcessLookupError):
            return
        time.sleep(0.1)
    pytest.fail("the process is still running")


def test_the_flag_lifts_the_guard_but_not_the_memory_limit(project, outside):
    root = project({"write.py": f"open({str(outside / 'new.log')!r}, 'w')", "grow.py": "bytearray(8 << 30)"})
    settings = Settings(guard=False, memory=4000)
    with Sandbox(open_project([root], settings), settings) as sandbox:
        assert sandbox.run(Program("script", "write.py")).failure is None
        assert "MemoryError" in sandbox.run(Program("script", "grow.py")).failure.message
    assert (outside / "new.log").exists()
