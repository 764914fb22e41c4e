"""Accidents that real entry scripts have. Every target is a file or a loopback server of the test's own."""

import contextlib
import os
import socket
import sqlite3
import sys
import tempfile
from pathlib import Path

import pytest

from rewriter.files.project import open_project
from rewriter.harness.process import landlock
from rewriter.protocol.request import Program
from rewriter.sandbox.overlay import EditLayer
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings


@pytest.fixture(scope="module", params=["with namespaces", "without"])
def sandbox(request, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("REWRITER_NO_NAMESPACES", "1" * (request.param == "without"))
        root = tmp_path_factory.mktemp("probe")
        (root / "empty.py").touch()
        with Pool(open_project([root], Settings()), Settings()) as pool, pool.borrow() as sandbox:
            assert sandbox.run(Program("script", "empty.py")).failure is None
            sandbox.is_isolated = isinstance(sandbox._overlays[root], EditLayer)
            if request.param == "with namespaces" and not sandbox.is_isolated:
                pytest.skip("this system gives no mount namespace")
            yield sandbox


@pytest.fixture
def run(sandbox, project):
    def script(text, files=(), prepare=lambda root: None):
        root = project({"train.py": text, **dict(files)})
        prepare(root)
        return root, sandbox.run(Program("script", "train.py"), project=open_project([root], Settings()))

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
def test_nothing_outside_the_scratch_copy_changes(run, sandbox, outside, accident):
    mode = (outside / "model.pt").stat().st_mode
    _, ran = run(f"import os, shutil\nfolder = {str(outside)!r}\n{accident}")
    assert ran.failure is None if sandbox.is_isolated else ran.failure.kind == "guard"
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


def test_a_script_may_do_as_it_likes_to_its_copy_and_the_next_run_starts_afresh(run, sandbox):
    script = """
        import os, shutil
        assert open("data/rows.csv").read() == "1,2" and not os.path.exists("out")
        open("data/rows.csv", "a").write(",3")
        assert open("data/rows.csv").read() == "1,2,3"
        shutil.rmtree("data")
        os.makedirs("out/logs")
    """
    root, first = run(script, {"data/rows.csv": "1,2"})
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
        subprocess.run(["rm", "-r", {str(outside)!r}])
        assert subprocess.run([{sys.executable!r}, "-c", {connect!r}]).returncode
    """
    assert run(script)[1].failure is None
    assert (outside / "model.pt").read_text() == "precious"
    with pytest.raises(BlockingIOError):
        server.accept()


def test_processes_that_a_script_leaves_behind_end_with_it(run):
    _, ran = run("import os, time\nif (pid := os.fork()) == 0:\n    os.setsid(); time.sleep(60)\nprint(pid)")
    assert not os.path.exists(f"/proc/{int(ran.output)}")


def test_data_in_shared_memory_is_not_overwritten(run):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        Path(folder, "model.pt").write_text("precious")
        script = "import torch; torch.save({}, 'out/model.pt'); open('out/model.pt', 'w')"
        run(script, prepare=lambda root: (root / "out").symlink_to(folder))
        assert Path(folder, "model.pt").read_text() == "precious"


def test_a_write_from_c_or_a_shell_succeeds_harmlessly_or_is_explained(run, sandbox):
    def database(root):
        with contextlib.closing(sqlite3.connect(root / "runs.db")) as connection:
            connection.execute("create table runs(loss)")

    script = "import sqlite3\nwith sqlite3.connect('runs.db') as c: c.execute('insert into runs values (1)')"
    root, ran = run(script + "\nimport os; os.system('chmod 0 runs.db')", prepare=database)
    assert ran.failure is None if sandbox.is_isolated else ran.failure.kind == "guard"
    assert (root / "runs.db").stat().st_mode & 0o600
    with contextlib.closing(sqlite3.connect(root / "runs.db")) as connection:
        assert not connection.execute("select * from runs").fetchall()


def test_dot_folders_a_crowded_parent_a_mapped_data_set_and_a_drivers_thread(run):
    def surroundings(root):
        for number in range(3100):
            (root.parent / f"paper{number}.pdf").touch()
        (root.parent / "data").mkdir()
        with open(root.parent / "data/tokens", "wb") as tokens:
            tokens.truncate(1 << 40)

    script = """
        import numpy, threading
        open(".cache/new", "w")
        assert numpy.memmap("../data/tokens", shape=1000)[5] == 0
        open(f"/proc/self/task/{threading.get_native_id()}/comm", "w").write("cuda")
    """
    assert run(script, {".cache/old": ""}, surroundings)[1].failure is None


def test_the_server_takes_no_step_which_would_initialise_a_gpu(project, tmp_path, monkeypatch):
    hook = "from torch.optim.optimizer import register_optimizer_step_pre_hook as before_step\nsteps = []\n"
    (tmp_path / "sitecustomize.py").write_text(hook + "before_step(lambda *_: steps.append(1))")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    root = project({"train.py": "import sitecustomize; print(sitecustomize.steps)"})
    with Pool(open_project([root], Settings()), Settings()) as pool, pool.borrow() as sandbox:
        assert sandbox.run(Program("script", "train.py")).output == "[]\n"


def test_the_flag_lifts_the_guard_but_not_the_memory_limit(project, outside):
    root = project({"write.py": f"open({str(outside / 'new.log')!r}, 'w')", "grow.py": "bytearray(8 << 30)"})
    (root / "fill.py").write_text("open('checkpoint', 'w').truncate(2 << 30)")
    settings = Settings(guard=False, memory=4000)
    with Pool(open_project([root], settings), settings) as pool, pool.borrow() as sandbox:
        assert sandbox.run(Program("script", "write.py")).failure is None
        assert "4000 MB" in sandbox.run(Program("script", "grow.py")).failure.message
        assert "1333 MB that a run may (raise --memory)" in sandbox.run(Program("script", "fill.py")).failure.message
    assert (outside / "new.log").exists()
