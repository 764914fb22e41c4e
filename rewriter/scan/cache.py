"""Keeps each file's report, with digests of all the files that it depends on."""

from __future__ import annotations

import hashlib
import json
import os
import sys
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

from rewriter.files.project import Project
from rewriter.scan.suspect import Report, Site, Suspect

VERSION = 1
MOST_PROJECTS = 200


def directory() -> Path:
    if chosen := os.environ.get("REWRITER_CACHE_DIR"):
        return Path(chosen)
    return Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")) / "rewriter"


def _digest(data: bytes) -> str:
    return hashlib.sha1(data, usedforsecurity=False).hexdigest()


def _analyser() -> str:
    """Changes whenever the code that makes reports does."""
    package = Path(__file__).parent
    sources = sorted(path for name in ("scan", "tables", "files") for path in package.with_name(name).rglob("*.py"))
    sources.append(package.with_name("index") / "imports.py")
    return _digest(b"".join(path.read_bytes() for path in sources) + sys.version.encode())


class Cache:
    """One JSON file per project, replaced atomically. Whatever is wrong with it, it counts as empty."""

    def __init__(self, project: Project, allowance: int) -> None:
        self._allowance = allowance
        self._root = project.root
        self._path = directory() / f"scan-{_digest(os.fsencode(project.root))}.json"
        # A new or removed file can change what any import means.
        self._header = [VERSION, _analyser(), _digest(os.fsencode("\0".join(project.files)))]
        self._digests: dict[str, str] = {}
        self._entries = self._load()

    def _load(self) -> dict[str, Any]:
        with suppress(OSError, ValueError, RecursionError):
            checksum, _, body = self._path.read_bytes().partition(b"\n")
            if checksum.decode() == _digest(body):
                header, entries = json.loads(body)
                if header == self._header:
                    return dict(entries)
        return {}

    def digest(self, name: str) -> str:
        if name not in self._digests:
            try:
                with open(os.path.join(self._root, name), "rb") as file:
                    self._digests[name] = _digest(file.read())
            except OSError:
                self._digests[name] = ""
        return self._digests[name]

    def _fingerprint(self, names: tuple[str, ...]) -> str:
        return _digest(" ".join([str(self._allowance), *map(self.digest, names)]).encode())

    def get(self, name: str) -> Report | None:
        if name not in self._entries:
            return None
        fingerprint, read, problem, suspects = self._entries[name]
        if fingerprint != self._fingerprint(read):
            return None
        return Report(tuple(map(_suspect, suspects)), problem, tuple(read))

    def put(self, reports: dict[str, Report], started: int) -> None:
        """`started` is when the analysis began, in nanoseconds: a file changed since then is not recorded."""
        read = {name for report in reports.values() for name in report.read}
        for name in read:
            self.digest(name)
        moving = {name for name in read if self._changed_since(name, started)}
        for name, report in reports.items():
            if moving.isdisjoint(report.read):
                suspects = [astuple(suspect) for suspect in report.suspects]
                self._entries[name] = [self._fingerprint(report.read), report.read, report.problem, suspects]
        body = json.dumps([self._header, self._entries]).encode()
        partial = self._path.with_suffix(f".{os.urandom(6).hex()}.partial")
        with suppress(OSError):
            try:
                self._path.parent.mkdir(parents=True, exist_ok=True)
                partial.write_bytes(_digest(body).encode() + b"\n" + body)
                partial.replace(self._path)
            finally:
                partial.unlink(missing_ok=True)
            self._evict()

    def _changed_since(self, name: str, started: int) -> bool:
        try:
            return (self._root / name).stat().st_ctime_ns >= started
        except OSError:
            return True

    def _evict(self) -> None:
        stored = list(self._path.parent.glob("scan-*"))
        if len(stored) > MOST_PROJECTS:
            for path in sorted(stored, key=lambda path: path.stat().st_mtime)[: -MOST_PROJECTS // 2]:
                path.unlink()


def _suspect(fields: list[Any]) -> Suspect:
    fault, rule, message, site, saved, changed, backward, via, *rest = fields
    saved, changed, backward = (place and Site(*place) for place in (saved, changed, backward))
    return Suspect(fault, rule, message, Site(*site), saved, changed, backward, tuple(Site(*at) for at in via), *rest)
