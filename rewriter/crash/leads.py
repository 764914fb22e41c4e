"""The places worth trying for a logged error: the scan's suspects, then the writes that the scan let pass."""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from rewriter.crash.places import Crash
from rewriter.files.project import Project
from rewriter.index.definitions import last_name, layers_that_may_write, may_write, names_in
from rewriter.index.imports import ImportGraph
from rewriter.index.scopes import own_nodes
from rewriter.protocol.report import Line
from rewriter.scan.suspect import Fault, Site, Suspect
from rewriter.tables.operations import OPERATIONS, OUTPUT

_Definition = ast.FunctionDef | ast.ClassDef


class LoggedJob:
    """The code that the job may have run: the files of its frames and their imports, or else the whole project."""

    def __init__(self, crash: Crash, project: Project) -> None:
        self._crash = crash
        graph = ImportGraph(project)
        files = set[str]().union(*(graph.closure(file) for file, _ in crash.lines)) or project.targets
        self._trees = {file: tree for file in sorted(files) if (tree := graph.tree(file))}
        self._editable = project.targets & files

    def leads(self, suspects: Sequence[Suspect]) -> list[Suspect]:
        """Likeliest first."""
        signature = self._crash.signature
        known = [suspect for suspect in suspects if suspect.site.file in self._editable]
        if signature.is_refusal:  # torch raised at the write itself
            fault: Fault = "leaf-write" if signature.kind == "leaf-write" else "view-write"
            writes = [line for line in self._crash.failed[-1:] if line[0] in self._editable]
            found = [suspect for suspect in known if _write_of(suspect) in writes][:1]
            return [replace(suspect, confident=True) for suspect in found or [_lead(fault, line) for line in writes]]
        found = sorted((suspect for suspect in known if suspect.fault != "leaf-write"), key=lambda it: not it.confident)
        if signature.kind == "overwritten":
            taken = set(map(_write_of, found))
            ranked = sorted(write for file in self._editable & self._trees.keys() for write in self._writes(file))
            found += [_lead("overwritten", at) for at in dict.fromkeys(at for _, at in ranked) if at not in taken]
        found = [replace(suspect, producer=signature.producer) for suspect in found]
        return sorted(found, key=lambda suspect: not self.uses(suspect))

    def uses(self, suspect: Suspect) -> bool:
        """Whether a chain of names leads to the class or function around it, from the top level or from a frame."""
        return not self._unused.intersection(self._around(_write_of(suspect)))

    @functools.cached_property
    def lacks_the_producer(self) -> bool:
        """Whether only a package can have made the tensor, with an operation that saves its result."""
        signature = self._crash.signature
        is_ours = any(signature.is_made_by(names_in(tree)) for tree in self._trees.values())
        return not is_ours and signature.is_made_by(name for name, saves in OPERATIONS.items() if saves == OUTPUT)

    def _around(self, line: Line) -> list[ast.stmt]:
        body = self._trees[line[0]].body if line[0] in self._trees else []
        return [node for node in body if node.lineno <= line[1] <= (node.end_lineno or 0)]

    @functools.cached_property
    def _unused(self) -> set[ast.stmt]:
        nodes = [node for tree in self._trees.values() for node in tree.body]
        # A decorator may register a definition under a name that only a configuration file gives.
        unused = {node for node in nodes if isinstance(node, _Definition) and not node.decorator_list}
        unused.difference_update(*map(self._around, self._crash.lines))
        fresh = [node for node in nodes if node not in unused]
        while fresh:
            parts = [part for node in fresh for part in ast.walk(node)]
            words = set[object]().union(*map(names_in, fresh), (p.value for p in parts if isinstance(p, ast.Constant)))
            words.update(part.name for part in parts if isinstance(part, ast.alias) and part.asname)
            fresh = [node for node in unused if node.name in words]
            unused.difference_update(fresh)
        return set(unused)

    def _writes(self, file: str) -> Iterator[tuple[tuple[bool, ...], Line]]:
        nodes, signature = list(ast.walk(self._trees[file])), self._crash.signature
        is_by_index = signature.producer.lower().endswith("copyslices")
        layers = layers_that_may_write(self._trees[file])
        for function in (node for node in nodes if isinstance(node, ast.FunctionDef) and node.name != "__init__"):
            lines = range(function.lineno, (function.end_lineno or 0) + 1)
            saves = any(name == file and line in lines for name, line in self._crash.saved)
            own = list(own_nodes(function))
            calls_it = signature.is_made_by(last_name(node) for node in own if isinstance(node, ast.Call))
            for node in own:
                if isinstance(node, ast.stmt | ast.Call) and may_write(node, layers):
                    is_named = calls_it or (is_by_index and isinstance(node, ast.Assign))
                    yield (not saves, not is_named, function.name != "forward"), (file, node.lineno)


def _write_of(suspect: Suspect) -> Line:
    site = suspect.changed or suspect.site
    return site.file, site.line


def _lead(fault: Fault, line: Line) -> Suspect:
    site = Site(*line)
    return Suspect(fault, "out-of-place", "this may cause the traceback's error", site, changed=site, confident=False)
