import errno
import os
import signal
import subprocess
import sys

import pytest

from rewriter.files.write import Replacement, WriteError, replace_together


@pytest.fixture
def pair(tmp_path):
    replacements = [Replacement(tmp_path / name, b"old", b"new") for name in ("a.py", "b.py")]
    for item in replacements:
        item.path.write_bytes(item.old)
    return replacements


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_the_mode_is_kept_and_nothing_is_left_behind(tmp_path, pair):
    pair[0].path.chmod(0o751)
    replace_together(tmp_path, pair)
    assert contents(tmp_path) == {"a.py": b"new", "b.py": b"new"}
    assert pair[0].path.stat().st_mode & 0o777 == 0o751


@pytest.mark.parametrize(
    ("spoil", "reason"),
    [
        (lambda path: path.chmod(0o444), "read-only"),
        (lambda path: path.write_bytes(b"the user's edit"), "changed while"),
        (lambda path: path.unlink(), "No such file"),
    ],
)
def test_one_unwritable_file_stops_its_whole_group(tmp_path, pair, spoil, reason):
    spoil(pair[1].path)
    before = contents(tmp_path)
    with pytest.raises(WriteError, match=rf"b\.py.*{reason}"):
        replace_together(tmp_path, pair)
    assert contents(tmp_path) == before


@pytest.mark.parametrize(
    ("link", "target", "name"), [("a.py", "../outside/a.py", "a.py"), ("lib", "../outside", "lib/a.py")]
)
def test_no_write_follows_a_link(tmp_path, link, target, name):
    tree, outside = tmp_path / "tree", tmp_path / "outside"
    tree.mkdir()
    outside.mkdir()
    (outside / "a.py").write_bytes(b"old")
    (tree / link).symlink_to(target)
    with pytest.raises(WriteError, match="symbolic link"):
        replace_together(tree, [Replacement(tree / name, b"old", b"new")])
    assert contents(outside) == {"a.py": b"old"}


@pytest.mark.parametrize("failure", [OSError(errno.ENOSPC, "No space left on device"), KeyboardInterrupt()])
def test_a_failure_at_the_second_file_rolls_the_first_back(tmp_path, pair, monkeypatch, failure):
    replace, seen = os.replace, []

    def failing(source, target):
        if target == pair[1].path:
            seen.append(pair[0].path.read_bytes())
            raise failure
        replace(source, target)

    monkeypatch.setattr(os, "replace", failing)
    with pytest.raises((WriteError, KeyboardInterrupt)):
        replace_together(tmp_path, pair)
    assert seen == [b"new"]
    assert contents(tmp_path) == {"a.py": b"old", "b.py": b"old"}


KILLED_AT_EVERY_CALL = """
import itertools, os, signal, sys
from pathlib import Path
from rewriter.files.write import Replacement, replace_together

old, new = b"old" * 10_000, b"new" * 20_000
for moment in itertools.count():
    folder = Path(sys.argv[1], str(moment))
    folder.mkdir()
    group = [Replacement(folder / name, old, new) for name in ("a.py", "b.py")]
    for item in group:
        item.path.write_bytes(old)
    if os.fork() == 0:
        calls = itertools.count()

        def kill(frame, event, function):
            if event == "c_return" and function.__module__ in ("posix", "io", "_io", None):
                if not isinstance(function.__self__, (str, list, dict)) and next(calls) == moment:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.setprofile(kill)
        replace_together(folder, group)
        os._exit(0)
    code = os.waitstatus_to_exitcode(os.wait()[1])
    print(code, *({old: "old", new: "new"}.get(item.path.read_bytes(), "torn") for item in group))
    if code >= 0:
        break
"""


def test_a_kill_after_any_system_call_leaves_each_file_whole(tmp_path):
    done = subprocess.run([sys.executable, "-c", KILLED_AT_EVERY_CALL, tmp_path], capture_output=True, text=True)
    killed = -signal.SIGKILL
    assert set(done.stdout.splitlines()) == {f"{killed} old old", f"{killed} new old", f"{killed} new new", "0 new new"}
