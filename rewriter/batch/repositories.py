"""From the sources that the user names to a list of repositories."""

from __future__ import annotations

import os
import re
import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from hashlib import sha256
from pathlib import Path

from rewriter.errors import RewriterError
from rewriter.files.roots import is_project
from rewriter.files.walk import is_code, is_environment

_URL = re.compile(r"[a-z][a-z0-9+]*://|[\w.-]+@[\w.-]+:")
_CREDENTIALS = re.compile(r"(?<=://)[^/@\s]+@")


@dataclass(frozen=True)
class Repository:
    name: str
    """Distinct within a batch, and safe as a file name."""
    source: str
    """An absolute path or a git URL."""
    arguments: tuple[str, ...] = ()
    """Flags of `fix` for this repository alone."""

    @property
    def remote(self) -> bool:
        return bool(_URL.match(self.source))


def resolve(sources: Sequence[str], output: Path) -> list[Repository]:
    found = list(dict.fromkeys(item for source in sources for item in _expand(source) if item.source != str(output)))
    if not found:
        raise RewriterError(f"no repository was found in {', '.join(sources)}")
    # A namesake's suffix depends on itself alone, so that a reordered list still resumes.
    names = Counter(item.name.lower() for item in found)
    return [
        replace(item, name=f"{item.name}-{sha256(ascii(item).encode()).hexdigest()[:6]}")
        if names[item.name.lower()] > 1
        else item
        for item in found
    ]


def without_credentials(text: str) -> str:
    """A URL may carry a token, and summaries are passed around."""
    return _CREDENTIALS.sub("", text)


def _expand(source: str) -> Iterator[Repository]:
    if _URL.match(source):
        yield _repository(source, Path.cwd())
    elif os.path.isfile(source):
        yield from _listed(Path(source))
    elif os.path.isdir(source):
        yield from (_repository(str(folder), Path.cwd()) for folder in _folders(Path(source)))
    else:
        yield _repository(source, Path.cwd())  # its failure goes into the table of errors


def _folders(folder: Path) -> list[Path]:
    """The repositories in a folder, which may be one itself."""
    try:
        children = sorted(child for child in folder.iterdir() if not child.name.startswith((".", "__")))
    except OSError as error:
        raise RewriterError(f"{folder} cannot be read: {error.strerror}") from error
    inside = [child for child in children if os.path.isdir(child) and not is_environment(child)]
    holds_code = any(is_code(child.name) for child in children)
    return [folder] if is_project(folder) or (holds_code and not any(map(is_project, inside))) else inside


def _listed(listing: Path) -> Iterator[Repository]:
    """Each line is a path or a URL, and then any flags of `fix`."""
    if is_code(listing.name):
        raise RewriterError(f"{listing} is neither a repository nor a list of them; use `rewriter fix` for a file")
    try:
        raw = listing.read_bytes()
        lines = raw.decode("utf-16" if raw[:2] in (b"\xff\xfe", b"\xfe\xff") else "utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        raise RewriterError(f"{listing} cannot be read as a list of repositories: {error}") from error
    for number, line in enumerate(map(str.strip, lines), 1):
        try:
            words = [line] if line and os.path.isdir(listing.parent / line) else _words(line)
        except ValueError as error:
            raise RewriterError(f"{listing}:{number}: {error}") from error
        if len(words) > 1 and not words[1].startswith("-"):
            words = [" ".join(words)]
        if words:
            yield _repository(words[0], listing.parent, tuple(words[1:]))


def _words(line: str) -> list[str]:
    """As in a shell, `#` starts a comment only at the start of a word. A path keeps its backslashes."""
    code = re.sub(r"""("[^"]*"|'[^']*')|(?:^|\s)#.*""", lambda part: part[1] or "", line)
    return shlex.split(re.sub(r"""^[^\s"']+""", lambda path: re.sub(r"\\(?!$)", r"\\\\", path[0]), code))


def _repository(source: str, base: Path, arguments: tuple[str, ...] = ()) -> Repository:
    if not _URL.match(source):
        source = os.path.realpath(base / os.path.expanduser(source))
    last = re.split(r"[/\\:]", source.removesuffix("/.git").rstrip("/"))[-1].removesuffix(".git")
    return Repository(re.sub(r"[^\w.-]+", "-", last).strip(".-")[:80] or "repository", source, arguments)
