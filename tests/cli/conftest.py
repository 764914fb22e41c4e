import os
import subprocess
import sysconfig
from pathlib import Path

import pytest

SCRIPTS = sysconfig.get_path("scripts")


@pytest.fixture
def broken():
    """A program whose `h += x`, on line 12, overwrites what relu saved."""
    return (Path(__file__).parent / "samples" / "train.py").read_text()


@pytest.fixture
def tree(tmp_path, monkeypatch):
    """Writes files into the working directory, and has the installed command on PATH."""
    root = tmp_path / "project"
    root.mkdir()
    monkeypatch.chdir(root)
    monkeypatch.setenv("PATH", SCRIPTS + os.pathsep + os.environ["PATH"])
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("REWRITER_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("NO_COLOR", raising=False)
    for role in ("AUTHOR", "COMMITTER"):
        monkeypatch.setenv(f"GIT_{role}_NAME", "test")
        monkeypatch.setenv(f"GIT_{role}_EMAIL", "test@example.com")

    def write(files):
        for name, content in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(content.encode() if isinstance(content, str) else content)

    return write


@pytest.fixture
def sh(tree):
    """Runs a command and requires its exit code."""

    def run(*command, code=0, **options):
        done = subprocess.run(command, capture_output=True, timeout=300, **{"input": b"", **options})
        out, err = (stream.decode("utf-8", "surrogateescape") for stream in (done.stdout, done.stderr))
        assert done.returncode == code, out + err
        assert "rewriter itself failed" not in err
        return subprocess.CompletedProcess(command, code, out, err)

    return run
