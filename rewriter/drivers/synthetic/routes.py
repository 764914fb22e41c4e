"""The ways that lead to a suspect: where a run could start, and which branches it must take.

Calls are matched by name alone. That finds too many ways, never too few, and a rehearsal weeds them out.
"""

from __future__ import annotations

import ast
import functools
import posixpath
import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter

from rewriter.files.project import Project
from rewriter.index.definitions import Definition, Function, Mention, last_name, names_in
from rewriter.index.facts import ProjectIndex
from rewriter.index.imports import imported_words
from rewriter.index.scopes import Scope, own_nodes, statement_at
from rewriter.protocol.shapeless import Branch, ShapelessBrief, ShapelessPlan
from rewriter.scan.suspect import Site, Suspect
from rewriter.tables import naming

_DEPTH, _DEPTH_TO_A_SCRIPT = 5, 8
_MOST_SCRIPTS = 4
_MOST_FUNCTIONS = 4
_MOST_HEIRS = 2
_MOST_DETOURS = 8
_EXITS = (ast.Break, ast.Continue, ast.Return)


@dataclass(frozen=True)
class Stage:
    """A function, a method, or the top level of a file, on the way to a site."""

    file: str
    name: str
    node: Scope
    is_nested: bool

    @functools.lru_cache(maxsize=8192)  # noqa: B019 (bounded)
    def guards(self, line: int) -> list[tuple[int, bool]]:
        return list(_guards(self.node.body, line))


Reach = dict[Stage, tuple[int, set[int]]]
"""The stages from which calls lead to a site, with their distance and the lines of those calls."""


def brief_for(suspect: Suspect, project: Project, model: ProjectIndex) -> ShapelessBrief:
    """Entries lead to the backward, if the suspect has one; guards lead to each of its sites."""
    start = suspect.backward or suspect.site
    sites = list(dict.fromkeys(site for site in (start, suspect.site, suspect.changed, suspect.saved) if site))
    reaches = [_callers(model, site) for site in sites]
    guards = [
        Branch(stage.file, line, wanted, distance)
        for reach in reaches
        for stage, (distance, lines) in reach.items()
        for goal in sorted(lines)
        for line, wanted in stage.guards(goal)
    ]
    detours = {
        (stage.file, line): [Branch(stage.file, at, wanted, -1) for at, wanted in stage.guards(line)]
        for stage, (distance, lines) in reaches[0].items()
        if distance == 1 and 1 < len(lines) <= _MOST_DETOURS
        for line in sorted(lines)
    }
    # What is selected at run time should be around the sites, or else a class that a guard tests for.
    around = [stage for reach in reaches for stage, (distance, _) in reach.items() if distance == 0]
    beside = [stage for stage in reaches[0] if stage.file == start.file and "." in stage.name]
    classes = [name for stage in around for name in stage.name.split(".") if name]
    classes += [stage.name.partition(".")[0] for stage in beside]
    for file, line, wanted, _ in guards:
        classes += re.findall(r"[\"'](\w+)[\"']", project.source(file).text.split("\n")[line - 1]) if wanted else []
    plan = functools.partial(ShapelessPlan, wanted=[*dict.fromkeys(classes)])
    if suspect.is_fed and suspect.producer:
        plan = functools.partial(plan, saving="all")
    called = {name: built for stage in around for name, built in _holders(model, stage).items()}
    fed = around if suspect.is_fed else ()
    methods = {stage.name.rpartition(".")[2] for stage in around}
    is_in_a_layer = methods - {"__init__"} == {"forward"}  # An in-place layer is blamed where it is built.
    starts: dict[tuple[str, str], Stage] = {}
    for stage in _entries(project, sites, reaches):
        for start_at in _as_built(model, stage, {site.file for site in sites}, is_in_a_layer):
            starts.setdefault(start_at, stage)
    entries = [plan(*at, _trains(stage) or bool(suspect.backward), is_fed=stage in fed) for at, stage in starts.items()]
    entries = [replace(entry, instances=_passed(model, entry, called)) for entry in entries]
    targets = sorted({(site.file, site.line) for site in sites})
    insist_on = [f"{site.file}:{site.scope}" for site in sites if suspect.confident]
    is_about_a_leaf = suspect.fault == "leaf-write"
    return ShapelessBrief(targets, entries, list(dict.fromkeys(guards)), detours, insist_on, is_about_a_leaf)


def _as_built(model: ProjectIndex, stage: Stage, files: set[str], is_in_a_layer: bool = False) -> list[tuple[str, str]]:
    """A method of a class that the project only derives from runs on a subclass: one near the suspect, if any is."""
    method = model.training.named(stage.file, stage.name)
    if method is None or method.owner is None:
        return [(stage.file, stage.name)]
    if method.name == "__init__" and is_in_a_layer:  # It only builds the layer, perhaps through a factory.
        users = (name for name in (*naming.CALLED_BY_A_FRAMEWORK, "forward") if model.index.method(method.owner, name))
        return [(stage.file, f"{method.owner.name}.{next(users, method.name)}")]
    if model.calls.of(method.owner):
        return [(stage.file, stage.name)]
    heirs = _heirs(model, stage)
    heirs.sort(key=lambda heir: (heir.file not in files, not model.calls.of(heir), bool(model.index.subclasses(heir))))
    return [(heir.file, f"{heir.name}.{method.name}") for heir in heirs[:_MOST_HEIRS]] or [(stage.file, stage.name)]


def _heirs(model: ProjectIndex, stage: Stage) -> list[Definition]:
    """The classes that inherit this method."""
    method = model.training.named(stage.file, stage.name)
    if method is None or method.owner is None:
        return []
    heirs = list(model.index.subclasses(method.owner))
    for heir in heirs:
        heirs += [each for each in model.index.subclasses(heir) if each not in heirs]
    return [heir for heir in heirs if model.index.method(heir, method.name) is method]


def _called_as(model: ProjectIndex, stage: Stage) -> set[str]:
    *owner, name = stage.name.split(".")
    is_of_the_class = name in ("forward", "__call__", "__init__")
    own = {*owner[-1:], *(heir.name for heir in _heirs(model, stage))} if is_of_the_class else {name}
    return {*own, *_holders(model, stage), *_attributes(model, stage)}


def _holders(model: ProjectIndex, stage: Stage) -> dict[str, tuple[str, str]]:
    """A callable object runs where a name that holds it is called, which may be far from where it is built."""
    if not stage.name.endswith(".__call__"):
        return {}
    owners = (name.partition(".")[0] for _, name in _as_built(model, stage, {stage.file}))
    built = filter(None, (model.index.resolve(name, stage.file) for name in owners))
    return {name: (owner.file, owner.name) for owner in [*built][::-1] for name in sorted(model.calls.holders(owner))}


def _attributes(model: ProjectIndex, stage: Stage) -> set[str]:
    """The names under which other classes call a layer."""
    method = model.training.named(stage.file, stage.name) if stage.name.endswith(".forward") else None
    calls = model.calls.of(method) if method else ()
    return {last_name(call.node) for call in calls if call.scope and call.scope.owner} - {"forward", "self"}


def _passed(model: ProjectIndex, entry: ShapelessPlan, held: dict[str, tuple[str, str]]) -> dict[str, tuple[str, str]]:
    """Those that the entry or its constructor takes as arguments."""
    function = model.training.named(entry.file, entry.scope) if entry.scope and held else None
    takers = filter(None, (function, function and function.owner and model.index.method(function.owner, "__init__")))
    return {name: held[name] for taker in takers for name in taker.parameters if name in held}


def _trains(stage: Stage) -> bool:
    return not stage.name or any(isinstance(n, ast.Call) and last_name(n) == "backward" for n in own_nodes(stage.node))


def _entries(project: Project, sites: Sequence[Site], reaches: Sequence[Reach]) -> list[Stage]:
    start, callers = sites[0], reaches[0]

    def missed(stage: Stage) -> int:
        """The backward may sit in a helper that many call, of which only some lead to the other sites too."""
        return sum(stage not in reach for reach in reaches)

    def promise(script: Stage) -> tuple[bool, bool, bool, int, int, str]:
        shared = posixpath.commonpath([posixpath.dirname(script.file), posixpath.dirname(start.file)])
        trains = naming.TRAINING_SCRIPT.search(posixpath.basename(script.file))
        is_apart = script.file not in importers
        return script.file != start.file, is_apart, not trains, -len(shared), callers[script][0], script.file

    importers = _importers(project, start.file, {stage.file for stage in callers})
    scripts = sorted((stage for stage in callers if not stage.name), key=promise)
    functions = [stage for stage in callers if stage.name and not stage.is_nested]
    beside = {site.file for site in sites}
    nearest = sorted(functions, key=lambda stage: (missed(stage), stage.file not in beside, callers[stage][0]))
    outermost_first = sorted(nearest[:_MOST_FUNCTIONS], key=lambda stage: (missed(stage), -callers[stage][0]))
    return [*scripts[:_MOST_SCRIPTS], *outermost_first]


def _importers(project: Project, target: str, files: set[str]) -> set[str]:
    """Those of the files whose imports name the target or its package, directly or through one another."""
    found, grown = {target}, True
    while grown:
        names = {name for file in found for name in posixpath.splitext(file)[0].split("/")[-2:]}
        grown = bool(new := {file for file in files - found if imported_words(project.source(file).text) & names})
        found |= new
    return found


def _callers(model: ProjectIndex, site: Site) -> Reach:
    tree = model.index.trees.get(site.file)
    statement = tree and statement_at(tree, (site.line, sys.maxsize))
    if not statement:
        return {}
    frontier, seen = [_stage(model, site.file, statement)], set[str]()
    found = {frontier[0]: (0, {site.line})}
    for distance in range(1, _DEPTH_TO_A_SCRIPT + 1):
        if distance > _DEPTH and any(not it.name and naming.TRAINING_SCRIPT.search(it.file) for it in found):
            break
        names = {name for at in frontier if at.name for name in _called_as(model, at)} - seen
        seen |= names
        frontier = []
        for _, stage, line in sorted(
            (call for name in sorted(names) for call in _calls(model, name)), key=itemgetter(0)
        ):
            frontier += [stage] * (stage not in found)
            found.setdefault(stage, (distance, set()))[1].add(line)
    return found


@functools.lru_cache(maxsize=4096)
def _calls(model: ProjectIndex, name: str) -> list[tuple[tuple[str, int, int], Stage, int]]:
    """Each with what puts it in order."""
    uses = model.index.mentions.get(name, ())
    calls = [(use, _call_that_runs(model, use.node)) for use in uses]
    calls += [(lookup, lookup.node) for use in uses for lookup in _lookups(model, use)]
    return [
        ((use.file, -use.node.lineno, use.node.col_offset), _stage(model, use.file, call), call.lineno)
        for use, call in calls
        if call and not model.scopes.imported(use.node).startswith("torch.")
    ]


def _lookups(model: ProjectIndex, entry: Mention) -> list[Mention]:
    """For a value in a table at the top of a file, where something is selected from that table."""
    match model.index.statement(entry.node):
        case ast.Assign([ast.Name(table)], ast.Dict(values=values)) if entry.scope is None and entry.node in values:
            return [it for it in model.index.mentions[table] if isinstance(model.index.parent(it.node), ast.Subscript)]
    return []


def _call_that_runs(model: ProjectIndex, name: ast.expr) -> ast.expr | None:
    """The call of it, the call that is given it to run, or the table from which a function selects it."""
    parent = model.index.parent(name)
    if isinstance(parent, ast.Dict) and name in parent.values and isinstance(model.scopes.of(name), Function):
        return parent
    call = model.index.parent(parent) if isinstance(parent, ast.keyword) else parent
    is_handed_on = getattr(parent, "arg", "") in ("target", "fn") or naming.PASSED_TO_BE_RUN.search(last_name(name))
    return call if isinstance(call, ast.Call) and (call.func is name or is_handed_on) else None


def _stage(model: ProjectIndex, file: str, node: ast.AST) -> Stage:
    scope = model.scopes.of(node)
    around = [part for part in (scope, *model.index.ancestors(scope)) if isinstance(part, Function | ast.ClassDef)]
    is_nested = any(isinstance(part, Function) for part in around[1:])
    return Stage(file, ".".join(part.name for part in reversed(around)), scope, is_nested)


def _holds(node: ast.AST, line: int) -> bool:
    return not isinstance(node, ast.stmt) or node.lineno <= line <= (node.end_lineno or node.lineno)


def _guards(body: Sequence[ast.stmt], goal: int) -> Iterator[tuple[int, bool]]:
    """The outcome that each `if` must have for the line to run: those around it, and early exits before it."""
    for statement in body:
        if _holds(statement, goal):
            for field in ("body", "orelse", "finalbody"):
                block = getattr(statement, field, ())
                if any(_holds(inner, goal) for inner in block):
                    if isinstance(statement, ast.If) and "__name__" not in names_in(statement.test):
                        yield statement.lineno, field == "body"
                    yield from _guards(block, goal)
            return
        if isinstance(statement, ast.If):
            if isinstance(statement.body[-1], _EXITS):
                yield statement.lineno, False
            elif statement.orelse and isinstance(statement.orelse[-1], _EXITS):
                yield statement.lineno, True
