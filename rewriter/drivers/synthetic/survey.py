"""Finds suspects by running: every backward, training hook, network and write of the project, on stand-ins."""

from __future__ import annotations

import ast
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from rewriter.drivers.synthetic.planning import Planning
from rewriter.files.syntax import walk
from rewriter.index.calls import trains
from rewriter.index.definitions import Definition, Function, last_name, layers_that_may_write, may_write, names_in
from rewriter.index.facts import ProjectIndex
from rewriter.protocol.codec import decode
from rewriter.protocol.report import Line
from rewriter.protocol.shapeless import ShapelessBrief, Sighting, SurveyBrief, SurveyReport
from rewriter.scan.suspect import Fault, Site, Suspect
from rewriter.tables import naming

FIRST_WORK, FURTHER_WORK = 2.5, 9.5
FIRST_GOALS, FURTHER_GOALS = 50, 150
_STARTS = (*naming.CALLED_BY_A_FRAMEWORK, "forward")
_BACKWARD, _HOOK, _WHOLE_MODEL, _WRITE, _HELPER, _LAYER = range(6)
"""In the order of driving. A run that passes a later goal spares it one of its own."""


@dataclass(frozen=True)
class Surveyed:
    suspects: Sequence[Suspect] = ()
    trained: Sequence[Line] = ()
    missed: Sequence[Line] = ()
    problem: str = ""


class Survey:
    def __init__(self, planning: Planning, files: Collection[str]) -> None:
        """Starts at once, if a core is free."""
        self._planning = planning
        self._model = model = planning.model(min(files))
        goals = sorted(goal for file in files if file in model.index.trees for goal in _goals(model, file))
        self._ranks = {line: rank for _, rank, _, line in reversed(goals)}
        self._goals = list(dict.fromkeys(line for *_, line in goals))
        self._untried = self._goals
        self._reports: list[SurveyReport] = []
        self._problem = ""
        self._may_go_further = True
        self._pending = self._ask(self._goals[:FIRST_GOALS], FIRST_WORK)

    def _ask(self, goals: Sequence[Line], work: float) -> SurveyBrief | None:
        brief = SurveyBrief([self._way(line) for line in goals], work) if goals else None
        if brief:
            self._planning.ask_ahead(brief)
        return brief

    def _collect(self) -> None:
        brief, self._pending = self._pending, None
        if brief is None:
            return
        run = self._planning.run(brief)
        if run.failure:
            self._problem, self._may_go_further = run.failure.message, False
            return
        self._reports.append(report := decode(SurveyReport, run.value))
        tried = {way.targets[0] for way in brief.ways} - report.untried
        self._untried = [goal for goal in self._untried if goal not in tried]

    def _way(self, line: Line) -> ShapelessBrief:
        model, rank = self._model, self._ranks[line]
        site, around = Site(*line), model.index.around(*line)
        is_fed = rank == _WRITE and around is not None and model.calls.is_callback(around)
        suspect = Suspect("stepped", "", "", site, backward=site if rank == _BACKWARD else None, is_fed=is_fed)
        way = self._planning.brief_for(suspect, model)
        if rank == _BACKWARD:
            return way
        if rank == _HELPER:  # Only its callers know what the tensor is, and who has saved it.
            return replace(way, entries=[entry for entry in way.entries if entry.trains][:2], detours={})
        # The scripts have run already, on the way to their backwards.
        entries = [entry for entry in way.entries if entry.scope]
        own = [entry for entry in entries if model.training.named(entry.file, entry.scope) is around]
        return replace(way, entries=own if rank != _WRITE or is_fed else [*entries[-2:]], detours={})

    def result(self) -> Surveyed:
        self._collect()
        trained = frozenset[Line]().union(*(report.trained for report in self._reports))
        sightings = dict.fromkeys(it for report in self._reports for it in report.sightings)
        return Surveyed(
            [suspect for sighting in sightings if (suspect := _suspect(sighting))],
            [goal for goal in self._goals if goal in trained],
            [goal for goal in self._goals if goal not in trained],
            self._problem or "its budget ran out. Name fewer files to go further" * bool(self._untried),
        )

    def go_further(self) -> None:
        """Once, to the goals that the first run had no work left for."""
        self._collect()
        if self._may_go_further:
            self._may_go_further = False
            self._pending = self._ask(self._untried[:FURTHER_GOALS], FURTHER_WORK)


def _goals(model: ProjectIndex, file: str) -> Iterator[tuple[bool, int, bool, Line]]:
    """Each after what orders it: tests and the like go last, and of the networks those that keep nothing."""
    tree = model.index.trees[file]
    layers, is_aside = layers_that_may_write(tree), naming.FILE_BESIDE_TRAINING.search(file)
    for node in walk(tree):
        if isinstance(node, ast.Call) and last_name(node) in ("backward", "manual_backward"):
            around = model.index.around(file, node.lineno)
            is_custom = around is not None and around.name == "backward" and bool(around.node.decorator_list)
            if not is_custom and not (around and any("raises" in name.lower() for name in names_in(around.node))):
                yield is_aside, _BACKWARD, False, (file, node.lineno)
        elif isinstance(node, Function) and node.name in _STARTS:
            method = model.index.around(file, node.lineno)
            first = next((s for s in node.body if not isinstance(getattr(s, "value", None), ast.Constant)), None)
            if first and not isinstance(first, ast.Raise | ast.Pass) and _is_trainable(model, method):
                assert method is not None
                yield is_aside, _rank(model, method), not _keeps_state(method), (file, first.lineno)
        elif isinstance(node, ast.stmt | ast.Call) and may_write(node, layers):
            around = model.index.around(file, node.lineno)
            if around is None or not _is_trainable(model, around):
                continue
            if _is_called_from_outside(model, around):
                yield is_aside, _WRITE, False, (file, node.lineno)
            elif _writes_to_what_it_is_given(node, around) and _serves_training(model, around):
                yield is_aside, _HELPER, False, (file, node.lineno)


def _writes_to_what_it_is_given(write: ast.AST, function: Definition) -> bool:
    """To an argument, or into an attribute. A sum in an attribute is nearly always a number."""
    match write:
        case (
            ast.Assign([ast.Subscript(target)]) | ast.Call(ast.Attribute(target)) | ast.AugAssign(ast.Subscript(target))
        ):
            return not names_in(target).isdisjoint({"self", *function.parameters})
        case ast.AugAssign(ast.Name(name)) | ast.Call(args=[ast.Name(name), *_]):
            return name in function.parameters
    return False


def _serves_training(model: ProjectIndex, function: Definition, depth: int = 4) -> bool:
    """Calls lead to it from a network, or from beside a backward."""
    if function.name in _STARTS or trains(function.node):
        return True
    if not depth or naming.NOT_A_TRAINING_METHOD.search(function.name):
        return False
    if function.owner and any(model.index.method(function.owner, name) for name in _STARTS):
        return True
    callers = {call.scope or model.index.trees[call.file] for call in model.calls.of(function)}
    return any(trains(it) if isinstance(it, ast.AST) else _serves_training(model, it, depth - 1) for it in callers)


def _rank(model: ProjectIndex, method: Definition) -> int:
    if method.name in naming.CALLED_BY_A_FRAMEWORK:
        return _HOOK
    made = model.calls.constructions(method.owner) if method.owner else []
    return _LAYER if any(use.scope and use.scope.owner for use in made) else _WHOLE_MODEL


def _keeps_state(method: Definition) -> bool:
    """Whether its class stores or writes to an attribute once it is built, so that a second call may fail."""
    methods = method.owner.methods.values() if method.owner else ()
    nodes = (node for each in methods if not naming.NOT_A_TRAINING_METHOD.search(each.name) for node in walk(each.node))
    stored = (node for node in nodes if isinstance(getattr(node, "ctx", None), ast.Store))
    return any(ast.unparse(node).startswith("self.") for node in stored if not isinstance(node, ast.Name))


def _is_trainable(model: ProjectIndex, function: Definition | None) -> bool:
    if function is None or function.is_class:
        return False
    is_custom_function = function.name == "forward" and "staticmethod" in map(last_name, function.node.decorator_list)
    return not is_custom_function and not model.calls.only_for_inference(function)


def _is_called_from_outside(model: ProjectIndex, function: Definition) -> bool:
    """A method of a network, or a function or a callable object that the project hands to other code."""
    if function.owner is None:
        return model.calls.is_callback(function)
    if function.name == "__call__":  # unlike a transform of the data, which only a loader calls
        uses = (use for name in model.calls.holders(function.owner) for use in model.index.mentions[name])
        if any(getattr(model.index.parent(use.node), "func", None) is use.node for use in uses):
            return True
    is_network = any(model.index.method(function.owner, name) for name in _STARTS)
    return is_network and not naming.NOT_A_TRAINING_METHOD.search(function.name)


def _suspect(sighting: Sighting) -> Suspect | None:
    changed, saved, backward = (line and Site(*line) for line in (sighting.changed, sighting.saved, sighting.backward))
    fault: Fault
    if sighting.kind in ("stepped", "freed"):
        fault, site = ("stepped", backward) if backward else ("derived-once", saved)
        rule, changed = "recompute-forward", None
    else:
        fault, site = "leaf-write" if sighting.kind == "out-argument" else sighting.kind, changed
        rule = "guard-leaf-write" if fault == "leaf-write" else "out-of-place"
    message = "a run on stand-ins fails here"
    if site is None:
        return None
    return Suspect(
        fault, rule, message, site, saved, changed, backward, confident=False, is_sighted=True, is_fed=sighting.is_fed
    )
