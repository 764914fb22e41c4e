import contextlib
import csv
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

OUTPUT = Path("rewriter-batch")


def summary():
    return {row["name"]: row for row in json.loads((OUTPUT / "summary.json").read_text())["repositories"]}


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (value := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return value


@pytest.fixture
def start(tree):
    """Starts a command in a process group of its own, which ends with the test."""
    started = []

    def spawn(*command):
        started.append(subprocess.Popen(command, start_new_session=True))
        return started[-1]

    yield spawn
    for process in started:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@pytest.fixture
def gated(tree, broken):
    """Makes a repository whose own interpreter notes that it has started, and then waits for the file `open`."""

    def make(name):
        here = Path.cwd()
        script = f'#!/bin/sh\ntouch "{here}/{name}.started"\nuntil [ -e "{here}/open" ]; do sleep 0.1; done\n'
        tree({f"{name}/train.py": broken, f"{name}/.venv/bin/python": f'{script}exec "{sys.executable}" "$@"\n'})
        Path(name, ".venv/bin/python").chmod(0o755)
        return Path(f"{name}.started")

    return make


def test_a_folder_of_repositories_gives_patches_and_a_table_of_errors(tree, sh, broken):
    tree(
        {
            "all/faulty/train.py": broken,
            "all/opted out/train.py": broken,
            "all/opted out/pyproject.toml": "[tool.rewriter]\nexclude = ['train.py']\n",
            "all/misspelt/pyproject.toml": "[tool.rewriter]\n'<b>' = 1\n",
            "all/no-python/train.py": broken,
            "all/no-python/pyproject.toml": "[tool.rewriter]\npython = 'gone/python'\n",
            "all/old/=two.py": "import torch\nprint 'a'\n",
        }
    )
    sh("rewriter", "batch", "all", code=2)
    results = {
        "faulty": "repaired",
        "opted-out": "clean",
        "misspelt": "failed",
        "no-python": "failed",
        "old": "incomplete",
    }
    assert {name: row["result"] for name, row in summary().items()} == results
    with open(OUTPUT / "summary.csv") as table:
        assert {row["name"]: row["result"] for row in csv.DictReader(table)} == results
    with open(OUTPUT / "errors.csv") as table:
        errors = {row["repository"]: row for row in csv.DictReader(table)}
    assert "unknown key `<b>`" in errors["misspelt"]["reason"]
    assert "gone/python" in errors["no-python"]["reason"]
    assert errors["old"]["path"] == "'=two.py"
    assert "unknown key `&lt;b&gt;`" in (OUTPUT / "summary.html").read_text()
    assert "<svg" in (OUTPUT / summary()["faulty"]["report"]).read_text()
    assert Path("all/faulty/train.py").read_text() == broken
    sh("git", "apply", (OUTPUT / summary()["faulty"]["patch"]).resolve(), cwd="all/faulty")
    assert Path("all/faulty/train.py").read_text() == broken.replace("h += x", "h = h + x")


def test_a_list_of_paths_and_urls_gets_commits_on_a_new_branch(tree, sh, broken):
    url = Path("origin").resolve().as_uri()
    tree({"repos.txt": f"# all of ours\r\n\r\nlocal --steps 2\r\n{url}\r\n{url}-gone\r\nnowhere\r\n"})
    for name in ("local", "origin"):
        tree({f"{name}/train.py": broken})
        for command in (["init", "-q", "-b", "main"], ["add", "."], ["commit", "-m", "first"]):
            sh("git", "-C", name, *command)
    sh("rewriter", "batch", "repos.txt", "--branch", "repairs", code=2)
    rows = summary()
    assert "git clone" in rows["origin-gone"]["error"]
    assert "no such folder" in rows["nowhere"]["error"]
    assert [rows[name]["findings"][0]["proof"]["updates"] for name in ("local", "origin")] == [2, 3]
    for name, folder in {"local": "local", "origin": OUTPUT / "clones/origin"}.items():
        assert sh("git", "-C", folder, "show", "repairs:train.py").stdout == broken.replace("h += x", "h = h + x")
        assert sh("git", "-C", folder, "rev-parse", "repairs").stdout.strip() == rows[name]["commit"]
        assert sh("git", "-C", folder, "status", "--short", "--branch").stdout.split("...")[0].strip() == "## main"
    assert sh("git", "-C", "origin", "branch").stdout == "* main\n"


def test_a_killed_run_resumes_without_repeating_finished_work(tree, sh, start, gated):
    tree({"done/a.py": "", "edited/a.py": ""})
    started = gated("waiting")
    command = ["rewriter", "batch", "done", "edited", "waiting", "--jobs", "1"]
    first = start(*command)
    wait_for(started.exists)
    os.killpg(first.pid, signal.SIGKILL)
    first.wait()
    tree({"edited/a.py": "x = 1\n", "open": ""})
    progress = sh(*command, code=1).stderr
    assert "Resuming: 1 of 3" in progress
    assert "done:" not in progress
    assert [row["result"] for row in summary().values()] == ["clean", "clean", "repaired"]
    started.unlink()
    assert "Resuming: 3 of 3" in sh(*command, code=1).stderr
    assert not started.exists()


def test_a_repository_that_hangs_is_stopped(tree, sh, gated):
    gated("hangs")
    sh("rewriter", "batch", "hangs", "--time-limit", "1", code=2)
    tree({"open": ""})
    assert "not finished after 1 seconds" in summary()["hangs"]["error"]


def test_a_folder_with_other_files_is_not_used_for_output(tree, sh):
    tree({"repo/a.py": "", "results/summary.csv": "mine"})
    assert "holds other files" in sh("rewriter", "batch", "repo", "--output", "results", code=2).stderr
    assert Path("results/summary.csv").read_text() == "mine"


def test_a_cluster_finishes_although_a_worker_is_killed_midway(tree, start, gated):
    from distributed import Client, LocalCluster

    started = [gated(name) for name in ("one", "two")]
    tree({"three/a.py": ""})
    with LocalCluster(n_workers=0, processes=True, host="127.0.0.1", dashboard_address=None) as cluster:
        address = cluster.scheduler_address
        options = ["--nthreads=1", "--no-nanny", "--no-dashboard", "--host=127.0.0.1", "--local-directory=../dask"]
        workers = [start("dask", "worker", address, *options) for _ in range(2)]
        with Client(cluster) as client:
            client.wait_for_workers(2, timeout=120)
        batch = start("rewriter", "batch", "one", "two", "three", "--scheduler", address)
        wait_for(lambda: all(path.exists() for path in started))
        os.killpg(workers[0].pid, signal.SIGKILL)
        for path in started:
            path.unlink()
        tree({"open": ""})
        assert batch.wait(timeout=240) == 1
    assert [row["result"] for row in summary().values()] == ["repaired", "repaired", "clean"]
    assert any(path.exists() for path in started), "the dead worker's repository was started again"
