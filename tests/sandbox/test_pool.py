"""All sandboxes come from one interpreter, and are as far apart as if each had its own."""

import sys

import pytest

from rewriter.files.project import open_project
from rewriter.protocol.request import Program
from rewriter.sandbox.pool import Pool
from rewriter.settings import Settings

SURROUNDINGS = """
import os, tempfile, torch
print(tempfile.gettempdir(), os.environ["TORCHINDUCTOR_CACHE_DIR"], os.getppid())
"""
KILLS = """
import os, torch
def parent(pid):
    return int(open(f"/proc/{pid}/stat").read().rpartition(")")[2].split()[1])
victims = [os.getppid()]
for _ in range(HIGHER):
    victims.append(parent(victims[-1]))
for pid in reversed(victims):
    os.kill(pid, 9)
import time; time.sleep(60)
"""


@pytest.fixture(scope="module")
def wide(tmp_path_factory):
    root = tmp_path_factory.mktemp("project")
    (root / "run.py").touch()
    with Pool(open_project([root], Settings()), Settings(guard=False)) as pool:
        pool.widen(2)
        yield pool


def run(sandbox, text):
    return sandbox.run(Program("script", "run.py"), {"run.py": text})


def test_each_sandbox_has_its_own_folders_and_server(wide):
    with wide.borrow() as one, wide.borrow() as other:
        seen = [set(run(sandbox, SURROUNDINGS).output.split()) for sandbox in (one, other)]
    assert len(seen[0] | seen[1]) == 6


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("higher", [0, 2], ids=["the server", "the interpreter too"])
def test_a_run_after_a_kill_starts_afresh(wide, higher):
    with wide.borrow() as sandbox:
        assert "killed by SIGKILL" in run(sandbox, KILLS.replace("HIGHER", str(higher))).failure.message
        assert run(sandbox, "import torch; print('well')").output == "well\n"
