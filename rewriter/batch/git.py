"""Cloning, and committing a patch without touching the work tree, the index or the current branch."""

from __future__ import annotations

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from rewriter.batch import processes
from rewriter.errors import RewriterError

_LOCAL_SECONDS = 300


def require_branch_name(name: str) -> None:
    if processes.run(["git", "check-ref-format", "--branch", name], Path.cwd(), _LOCAL_SECONDS).returncode:
        raise RewriterError(f"`{name}` is not a valid branch name")


def clone(url: str, folder: Path, seconds: float) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    _git(folder.parent, "clone", "--quiet", "--depth", "1", "--", url, str(folder), seconds=seconds)


def commit_on_branch(folder: Path, branch: str, patch: bytes, message: str, scratch: Path) -> str:
    """Returns the commit. Asked again for the same branch and patch, it returns the one that it made before."""
    if not (folder / ".git").exists():
        raise RewriterError("it is not a git repository")
    # Repairs were verified on the work tree, so that must be what they are committed on.
    if changed := _git(folder, "diff", "--name-only", "HEAD", "--", "*.py", "*.ipynb"):
        raise RewriterError(f"it has uncommitted changes in {', '.join(changed.splitlines()[:3])}")
    patch_file = str(scratch / "patch")
    Path(patch_file).write_bytes(patch)
    index = scratch / "index"
    _git(folder, "read-tree", "HEAD", index=index)
    # The patch is of the work tree, whose line ends and filters may not be the repository's. So a copy is added.
    copy = scratch / "patched"
    names = [row.split("\t", 2)[2] for row in _git(folder, "apply", "--numstat", "-z", patch_file).split("\0") if row]
    _git(folder, "ls-files", "--error-unmatch", "--", *names)
    for name in names:
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(folder / name, copy / name)
    elsewhere = ("--git-dir", _git(folder, "rev-parse", "--absolute-git-dir"), "--work-tree", str(copy))
    _git(copy, "apply", "--whitespace=nowarn", patch_file, options=elsewhere, index=index)
    _git(copy, "update-index", "--", *names, options=elsewhere, index=index)
    tree = _git(folder, "write-tree", index=index)
    head = _git(folder, "rev-parse", "HEAD")
    existing = _git(folder, "for-each-ref", "--format=%(tree) %(parent) %(objectname)", f"refs/heads/{branch}")
    if existing.startswith(f"{tree} {head} "):
        return existing.split()[-1]
    if existing:
        raise RewriterError(f"the branch {branch} exists already, with other content")
    commit = _git(folder, "commit-tree", tree, "-p", head, "-m", message)
    _git(folder, "branch", branch, commit)
    return commit


def _git(
    folder: Path,
    *arguments: str,
    seconds: float = _LOCAL_SECONDS,
    index: Path | None = None,
    options: Sequence[str] = (),
) -> str:
    environment = {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    if index:
        environment["GIT_INDEX_FILE"] = str(index)
    done = processes.run(["git", *options, *arguments], folder, seconds, environment)
    if done.returncode:
        raise RewriterError(f"git {arguments[0]}: {processes.complaint(done)}")
    return os.fsdecode(done.stdout).strip()
