"""The ways that lead to a suspect: where a run could start, and which branches it must take.

Calls are matched by name alone. That finds too many ways, never too few, and a rehearsal weeds them out.
"""

from __future__ import annotations

import ast
import functools
import posixpath
import re
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.scan.suspect import Site

_DEPTH = 5
_MOST_SCRIPTS = 4
_MOST_FUNCTIONS = 4
_IMPORT = re.compile(r"^\s*(?:from|import) .*", re.MULTILINE)
_MOST_DETOURS = 8
_PASSED_TO_BE_RUN = re.compile("train|main|closure|worker")
_EXITS = (ast.Break, ast.Continue, ast.Return)
_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True, eq=False)
class Scope:
    """A function, a method, or the top level of a file."""

    file: str
    name: str
    node: ast.Module | _Function
    mentions: dict[str, list[int]]
    """The lines on which each name is called or passed on."""
    nested: bool = False

    def called_as(self) -> set[str]:
        *owner, name = self.name.split(".")
        return {*owner[-1:]} if name in ("forward", "__call__", "__init__") else {name}


@dataclass(frozen=True)
class Routes:
    entries: tuple[tuple[str, str, bool], ...]
    """File, scope and whether it runs a backward of its own, those that show most of the program first."""
    guards: tuple[tuple[str, int, bool, int], ...]
    """File and line of an `if`, the outcome that leads on, and the number of calls still to go."""
    classes: tuple[str, ...]
    """Names that a class selected at run time should have: those around the sites, then those that guards test for."""
    detours: tuple[tuple[str, int, tuple[tuple[int, bool, int], ...]], ...]
    """Calls of the suspect's function from branches beside one another, each with its own guards."""


def find_routes(project: Project, start: Site, others: Sequence[Site]) -> Routes:
    """Entries lead to `start`; guards lead to it and to the `others`."""
    callers = _callers(project, start)
    reaches = [callers, *(_callers(project, site) for site in others)]
    guards = [
        (scope.file, line, wanted, distance)
        for reach in reaches
        for scope, (distance, lines) in reach.items()
        for goal in sorted(lines)
        for line, wanted in _guards(scope.node.body, goal)
    ]

    def missed(scope: Scope) -> int:
        """The backward may sit in a helper that many call, of which only some lead to the other sites too."""
        return sum(scope not in reach for reach in reaches)

    def promise(script: Scope) -> tuple[bool, bool, bool, int, int, str]:
        shared = posixpath.commonpath([posixpath.dirname(script.file), posixpath.dirname(start.file)])
        trains = bool(re.search("train|main|run", posixpath.basename(script.file)))
        return (
            script.file != start.file,
            script.file not in importers,
            not trains,
            -len(shared),
            callers[script][0],
            script.file,
        )

    importers = _importers(project, start.file, {scope.file for scope in callers})
    scripts = sorted((scope for scope in callers if not scope.name), key=promise)
    functions = [scope for scope in callers if scope.name and not scope.nested]
    beside = {site.file for site in (start, *others)}
    nearest = sorted(functions, key=lambda scope: (missed(scope), scope.file not in beside, callers[scope][0]))
    outermost_first = sorted(nearest[:_MOST_FUNCTIONS], key=lambda scope: (missed(scope), -callers[scope][0]))
    chosen = [*scripts[:_MOST_SCRIPTS], *outermost_first]
    entries = tuple((scope.file, scope.name, not scope.name or "backward" in scope.mentions) for scope in chosen)
    detours = tuple(
        (scope.file, line, tuple((at, wanted, -1) for at, wanted in _guards(scope.node.body, line)))
        for scope, (distance, lines) in callers.items()
        if distance == 1 and 1 < len(lines) <= _MOST_DETOURS
        for line in sorted(lines)
    )
    around = [scope for reach in reaches for scope, (distance, _) in reach.items() if distance == 0]
    classes = [name for scope in around for name in scope.name.split(".")[:-1]]
    for file, line, wanted, _ in guards:
        classes += re.findall(r"[\"'](\w+)[\"']", project.source(file).text.split("\n")[line - 1]) if wanted else []
    return Routes(entries, tuple(dict.fromkeys(guards)), tuple(dict.fromkeys(classes)), detours)


def _importers(project: Project, target: str, files: set[str]) -> set[str]:
    """Those of the files whose imports name the target or its package, directly or through one another."""
    imported = {file: set(re.findall(r"\w+", " ".join(_IMPORT.findall(project.source(file).text)))) for file in files}
    found, grown = {target}, True
    while grown:
        names = {name for file in found for name in posixpath.splitext(file)[0].split("/")[-2:]}
        grown = bool(new := {file for file in files - found if imported[file] & names})
        found |= new
    return found


def _callers(project: Project, site: Site) -> dict[Scope, tuple[int, set[int]]]:
    """The scopes from which calls lead to the site, with their distance and the lines of those calls."""
    around = [scope for scope in _scopes_of(project, site.file) if _holds(scope.node, site.line)]
    if not around:
        return {}
    found = {around[-1]: (0, {site.line})}
    frontier, seen = [around[-1]], set[str]()
    for distance in range(1, _DEPTH + 1):
        names = {name for scope in frontier if scope.name for name in scope.called_as()} - seen
        seen |= names
        frontier = []
        for file in project.files if names else ():
            for scope in _scopes_of(project, file, names):
                if lines := {line for name in names for line in scope.mentions.get(name, ())}:
                    if scope not in found:
                        frontier.append(scope)
                    found.setdefault(scope, (distance, set()))[1].update(lines)
    return found


def _holds(node: ast.AST, line: int) -> bool:
    return not isinstance(node, ast.stmt) or node.lineno <= line <= (node.end_lineno or node.lineno)


def _scopes_of(project: Project, file: str, mentioning: set[str] | None = None) -> tuple[Scope, ...]:
    try:
        text = project.source(file).text
    except (RewriterError, OSError):
        return ()
    return _parse(file, text) if mentioning is None or any(name in text for name in mentioning) else ()


@functools.lru_cache(maxsize=512)
def _parse(file: str, text: str) -> tuple[Scope, ...]:
    """The file's scopes, each before those inside it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return ()
    scopes = [Scope(file, "", tree, {})]
    pending: list[tuple[ast.AST, Scope, str]] = [(tree, scopes[0], "")]
    while pending:
        node, scope, prefix = pending.pop()
        if isinstance(node, _Function):
            scope = Scope(file, prefix + node.name, node, {}, nested=bool(scope.name))
            scopes.append(scope)
        if isinstance(node, _Function | ast.ClassDef):
            prefix += node.name + "."
        elif isinstance(node, ast.Call):
            targets = [keyword.value for keyword in node.keywords if keyword.arg in ("target", "fn")]
            for used in (node.func, *node.args, *(keyword.value for keyword in node.keywords)):
                name = getattr(used, "id", None) or getattr(used, "attr", None)
                if name and (used is node.func or used in targets or _PASSED_TO_BE_RUN.search(name)):
                    scope.mentions.setdefault(name, []).append(node.lineno)
        pending.extend((child, scope, prefix) for child in ast.iter_child_nodes(node))
    return tuple(scopes)


def _guards(body: Sequence[ast.stmt], goal: int) -> Iterator[tuple[int, bool]]:
    """The outcome that each `if` must have for the line to run: those around it, and early exits before it."""
    for statement in body:
        if _holds(statement, goal):
            for field in ("body", "orelse", "finalbody"):
                block = getattr(statement, field, ())
                if any(_holds(inner, goal) for inner in block):
                    if isinstance(statement, ast.If):
                        yield statement.lineno, field == "body"
                    yield from _guards(block, goal)
            return
        if isinstance(statement, ast.If):
            if isinstance(statement.body[-1], _EXITS):
                yield statement.lineno, False
            elif statement.orelse and isinstance(statement.orelse[-1], _EXITS):
                yield statement.lineno, True
