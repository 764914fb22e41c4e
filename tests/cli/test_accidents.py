"""Signals, limits and odd systems: nothing is harmed or left behind, and the cause is named."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from rewriter import machine


def marked(mark):
    found = []
    for process in Path("/proc").glob("[0-9]*"):
        try:
            found += [int(process.name)] * (f"MARK={mark}".encode() in (process / "environ").read_bytes())
        except OSError:
            continue
    return found


def wait_for(condition):
    for _ in range(2400):
        if condition():
            return
        time.sleep(0.05)
    pytest.fail("it never happened")


@pytest.fixture
def start(tree, tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))

    def started(*arguments):
        variables = {**os.environ, "MARK": str(tmp_path)}
        return subprocess.Popen(["rewriter", *arguments], env=variables, stderr=subprocess.PIPE, text=True)

    return started


def runs(tmp_path, name):
    lines = (Path(f"/proc/{pid}/comm") for pid in marked(tmp_path))
    return any(line.exists() and line.read_text().strip() == name for line in lines)


@pytest.mark.parametrize(
    ("command", "number"), [("fix", signal.SIGKILL), ("fix", signal.SIGHUP), ("batch", signal.SIGKILL)]
)
def test_no_process_and_no_folder_outlives_a_signal(tree, sh, start, broken, tmp_path, command, number):
    daemon = "import subprocess; subprocess.run(['sleep', '600'], start_new_session=True)\n"
    tree({"train.py": daemon + broken, "pyproject.toml": ""})
    with start(command, ".", *["--output", "../out"] * (command == "batch")) as process:
        wait_for(lambda: runs(tmp_path, "sleep"))
        process.send_signal(number)
    wait_for(lambda: not marked(tmp_path))
    if number == signal.SIGKILL:
        sh("rewriter", "fix", "--run", "true", code=2)
    assert not list((tmp_path / "scratch").iterdir())


@pytest.mark.parametrize("victim", ["check", "a worker"])
def test_the_workers_of_check(tree, start, broken, tmp_path, victim):
    tree({f"train{number}.py": broken * 40 for number in range(600)})
    with start("check", "--no-cache", "--jobs", "2") as process:
        wait_for(lambda: len(marked(tmp_path)) == 3)
        os.kill(process.pid if victim == "check" else max({*marked(tmp_path)} - {process.pid}), signal.SIGKILL)
        wait_for(lambda: not marked(tmp_path))
        assert victim == "check" or "a worker was killed" in process.stderr.read()


def test_a_repair_that_was_cut_off_between_two_files_is_undone(tree, sh):
    tree({"a.py": "old", "b/b.py": "old"})
    killed_midway = (
        "import os, pathlib; from rewriter.files.write import *; replace = os.replace; root = pathlib.Path.cwd()\n"
        "os.replace = lambda *paths: (replace(*paths), os.kill(os.getpid(), 9))\n"
        "replace_together(root, [Replacement(root / name, b'old', b'new') for name in ('a.py', 'b/b.py')])"
    )
    sh(sys.executable, "-c", killed_midway, code=-9)
    assert Path("a.py").read_text() == "new"
    assert "Put back a.py" in sh("rewriter", "fix").stderr
    assert {str(path): path.read_text() for path in Path().rglob("*.*")} == {"a.py": "old", "b/b.py": "old"}


def test_a_hard_limit_on_memory_is_kept_to(tree, sh, broken):
    tree({"train.py": broken})
    sh("bash", "-c", f"ulimit -d {machine.megabytes() * 512}; rewriter fix --min-evidence program")


def test_a_file_too_large_to_edit_is_refused(tree, sh, broken):
    tree({"train.py": broken + f"TABLE = [{'1.5,' * 210_000}]\n"})
    assert "too large to edit" in sh("rewriter", "fix", "--min-evidence", "program", code=1).stdout


def test_a_deleted_working_directory(sh):
    done = sh("bash", "-c", "mkdir gone; cd gone; rmdir ../gone; rewriter check", code=2)
    assert "working directory no longer exists" in done.stderr


def test_a_working_directory_that_is_deleted_midway(sh):
    job = "import os, rewriter.cli as c; c.check_if_plain = lambda _: (os.rmdir('../gone'), os.getcwd()); c.main()"
    done = sh("bash", "-c", 'mkdir gone; cd gone; "$0" -c "$1"', sys.executable, job, code=2)
    assert "working directory no longer exists" in done.stderr


def test_a_full_disk(tree, sh, broken):
    tree({"train.py": broken})
    assert "No space left" in sh("bash", "-c", "rewriter check > /dev/full", code=2).stderr


def test_without_fork_check_works_and_the_rest_point_to_wsl(tree, sh, broken):
    tree({"train.py": broken})
    windows = (
        "import os, signal, sys; del os.fork, signal.SIGALRM, signal.SIGHUP, os.sched_getaffinity\n"
        "sys.modules.update(fcntl=None, resource=None); from rewriter.cli import main; main()"
    )
    assert "train.py:12" in sh(sys.executable, "-c", windows, "check", code=1).stdout
    for command in (["fix"], ["batch", "."], ["diagnose", "python train.py"]):
        assert "WSL" in sh(sys.executable, "-c", windows, *command, code=2).stderr


@pytest.mark.parametrize(
    ("group", "files"),
    [
        ("0::/job/step", {"job/cpu.max": "50000 100000", "job/step/memory.max": "max", "job/memory.max": 1 << 30}),
        (
            "3:cpu,cpuacct:/\n2:memory:/",
            {"cpu/cpu.cfs_quota_us": 1, "cpu/cpu.cfs_period_us": 1, "memory/memory.limit_in_bytes": 1 << 30},
        ),
    ],
)
def test_a_containers_limits_are_the_defaults(tree, monkeypatch, group, files):
    tree({"group": group, **{name: str(value) for name, value in files.items()}})
    monkeypatch.setattr(machine, "PROCESS", Path("group"))
    monkeypatch.setattr(machine, "GROUPS", Path())
    assert (machine.cores(), machine.megabytes()) == (1, 1024)


def test_batch_on_odd_names_crlf_checkouts_and_unread_code(tree, sh, broken):
    tree({"c#net/train.py": broken, "c#net/.gitattributes": "*.py text eol=crlf", "vision\\seg/old.py": "print 'x'"})
    tree({"list": "c#net --steps 3  # a comment\nvision\\seg --steps 3\nplain\n", "plain/train.py": broken})
    sh("bash", "-c", "cd 'c#net'; git init -q; git add -A; git commit -qm first; rm train.py; git checkout -q .")
    said = sh("rewriter", "batch", "list", "--branch", "repairs", "--output", "my out", code=2).stdout
    rows = json.loads(Path("my out/summary.json").read_text())["repositories"]
    assert [row["result"] for row in rows] == ["repaired", "incomplete", "failed"]
    assert sh("git", "-C", "c#net", "show", "repairs:train.py").stdout == broken.replace("h += x", "h = h + x")
    sh("bash", "-c", said.rpartition("run: ")[2], cwd="plain")
    assert "h = h + x" in Path("plain/train.py").read_text()
