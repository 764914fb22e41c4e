"""Tells a hazard, and what became of it, in the user's terms."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from codemods.interface.codemod import UNSAFE, RelationName, discover
from rewriter.files import patch
from rewriter.files.project import Project, display
from rewriter.protocol.driver import Driver
from rewriter.protocol.hazard import Frame, Hazard, Stack
from rewriter.protocol.report import Line
from rewriter.repair.merge import carried_over
from rewriter.repair.search import ProposedEdit, Solution
from rewriter.reports.suspects import finding_at, place_at
from rewriter.reports.wording import where
from rewriter.results import Finding, Place, Proof, Role
from rewriter.verifier.alignment import Alignment
from rewriter.verifier.gradients import Comparison
from rewriter.verifier.relations import RELATIONS
from rewriter.verifier.revision import ProgramRevision

IN_A_PACKAGE = (
    "The write is at {}, in an installed package, which is never edited. Give that call a `.clone()` of the tensor, "
    "switch off its `inplace` option if it has one, or upgrade the package."
)
MOST_PLACES = 4
LONGEST_CALL = 5  # lines; the frame of a `for` spans its whole body
MOST_CONDITIONS = 4


class Locator:
    """Turns the frames of an edited revision into places in the files as the user has them."""

    def __init__(self, revision: ProgramRevision) -> None:
        self._project = revision.project
        self._alignment = Alignment({n: (revision.project.source(n).text, text) for n, text in revision.edits.items()})

    def line(self, frame: Frame) -> Line:
        return self._alignment.original((frame.file, frame.line))

    def lines(self, hazard: Hazard) -> set[Line]:
        stacks = [hazard.changed, hazard.backward, hazard.write.module, *hazard.graph.built]
        stacks += [save.stack for save in hazard.saves] + [crossing.consumer for crossing in hazard.graph.crossings]
        frames = {frame for stack in stacks for frame in stack}
        spans = ((f.file, range(f.line, min(f.end_line, f.line + LONGEST_CALL) + 1)) for f in frames)
        return {self._alignment.original((file, line)) for file, span in spans for line in span}

    def place(self, role: Role, stack: Stack) -> Place | None:
        frames = (frame for frame in reversed(stack) if frame.file in self._project.files)
        places = [place_at(self._project, role, *self.line(frame)) for frame in frames]
        callers = tuple(map(where, places[1:]))
        return replace(places[0], callers=callers) if places else None


def rule_for(hazard: Hazard) -> str:
    """The codemod that is most likely to repair it."""
    if hazard.graph.is_carried and not hazard.graph.holds_old_value:
        return "detach-state"
    fallback = "recompute-forward" if hazard.is_stale else "clone-saved"
    return next((codemod.name for codemod in discover() if codemod.applies(hazard)), fallback)


def describe(hazards: Sequence[Hazard], revision: ProgramRevision, driver: Driver) -> Finding:
    """A finding for the first hazard, with the places of them all."""
    locator = Locator(revision)
    stacks: list[tuple[Role, Sequence[Stack]]] = [
        ("saved", [save.stack for hazard in hazards for save in hazard.saves]),
        ("changed", [hazard.changed for hazard in hazards]),
        ("backward", [hazard.backward for hazard in hazards]),
    ]
    if not any(stack for _, found in stacks for stack in found):  # a layer has kept the graph of a made-up caller
        stacks = [("saved", [crossing.producer for crossing in hazards[0].graph.crossings])]
    related: list[Place] = []
    for role, found in stacks:
        distinct: dict[object, Place] = {}
        for place in filter(None, (locator.place(role, stack) for stack in found)):
            distinct.setdefault((place.path, place.cell, place.line), place)
        related += list(distinct.values())[:MOST_PLACES]
    fallback = Place("changed", revision.project.display(driver.program.target), 1)
    main = next((place for place in related if place.role == "changed"), related[0] if related else fallback)
    notes = (*assumed(driver), *revision.plain.notes)
    if library := next(filter(None, (hazard.write.library for hazard in hazards)), None):
        place = Place("changed", display(library[0]), library[1], None, library[2], (where(main), *main.callers))
        related.insert(related.index(main) if main in related else 0, place)
        notes = (IN_A_PACKAGE.format(where(place)), *notes)
    finding = finding_at(main, rule_for(hazards[0]), _why(hazards[0]), "unrepaired", tuple(related))
    return replace(finding, evidence=driver.evidence, notes=notes)


def assumed(driver: Driver) -> tuple[str, ...]:
    conditions = " and ".join(guess.condition for guess in driver.latent[:MOST_CONDITIONS])
    if (more := len(driver.latent) - MOST_CONDITIONS) > 0:
        conditions += f" (and {more} more)"
    latent = f"The code fails only if {conditions}, which the source does not show."
    logged = "This run raises the error of your traceback, and no other place that was tried does."
    return (*[logged] * driver.is_logged, *[latent] * bool(driver.latent), *driver.assumptions)


def _why(hazard: Hazard) -> str:
    graph = hazard.graph
    silently = " torch raises nothing, and trains on a wrong gradient." if hazard.is_silent else ""
    held = min((h.expression for c in graph.crossings for h in c.holders), key=len, default=None)
    subject = f"`{held}`" if held else "A tensor"
    if hazard.kind == "leaf-write":
        if hazard.write.is_update:
            return "A parameter is written in place while autograd is recording, which torch refuses."
        return "The forward writes in place to a leaf that needs a gradient, which torch refuses."
    if hazard.kind == "view-write":
        return "This writes in place to a view that autograd cannot follow, such as one of several from `chunk`."
    if hazard.kind == "out-argument":
        return "`out=` is given to an operation that needs a gradient, which torch refuses."
    if hazard.kind == "overwritten":
        if not hazard.changed:
            return f"A tensor that was saved for the backward changes before it, by no line that was seen.{silently}"
        return f"A tensor that was saved for the backward is overwritten before the backward uses it.{silently}"
    if graph.holds_old_value:
        return f"{subject} holds old values that still have their graph, from weights that a step has since changed."
    if graph.is_carried:
        return f"{subject} carries the graph of one update into the next, whose backward runs into it.{silently}"
    if hazard.kind == "freed" and not graph.is_outdated:
        return "Two backwards share part of a graph, and the first has freed it."
    if graph.is_stored:
        return f"The loop steps once per stored graph, but its first step changes weights that they all need.{silently}"
    if graph.is_needless:
        return (
            f"{subject} leads a later backward into a network that has stepped, and that it does not train.{silently}"
        )
    return (
        f"{subject} was computed before the weights were updated, and a later backward needs the old weights.{silently}"
    )


def repaired(solution: Solution, before: ProgramRevision, driver: Driver, *, may_write: bool) -> Iterator[Finding]:
    """One finding for each edit. `may_write` is false if the set needs `--unsafe-fixes`, and lacks it."""
    for edit in solution.edits:
        finding = describe(edit.hazards, edit.seen_in, driver)
        relation = edit.codemod.relation
        notes = [*edit.candidate.notes, *filter(None, [RELATIONS[relation].assumes])]
        if relation == "summed":
            notes += [
                f"In this run, {old} updates of {name} became {new}." for name, old, new in solution.comparison.summed
            ]
        if off := " and ".join(before.traced().switched_off):
            notes.append(f"Gradients were compared without {off}. The edited program was also run as it is.")
        if before.traced_steps:
            notes.append(
                f"After {before.traced_steps} of these costly updates, only gradients and output were compared."
            )
        reason = None if may_write else _why_unsafe(relation, driver)
        yield replace(
            finding,
            rule=edit.codemod.name,
            status="fixable" if may_write else "unsafe",
            relation=relation,
            repair=edit.candidate.summary,
            patch=_patch(before.project, _alone(edit, solution, before)),
            proof=proof(solution.comparison, driver),
            reason=reason,
            notes=(*notes, *finding.notes),
        )


def _why_unsafe(relation: RelationName, driver: Driver) -> str:
    if driver.latent:
        return "The code may work as it is, so it is not edited. If it fails, use --unsafe-fixes, or give --run."
    own = "It changes which gradients flow" if relation in UNSAFE else "It is verified only with an unsafe repair"
    return f"{own}, so it is not written. Read the patch, then run again with --unsafe-fixes."


def proof(comparison: Comparison, driver: Driver) -> Proof:
    history = tuple(comparison.history)
    return Proof(driver.label, len(history), len(comparison.parameters), comparison.largest, history)


def _alone(edit: ProposedEdit, solution: Solution, before: ProgramRevision) -> Mapping[str, str]:
    """The edit as if it were the only one, unless it builds on another. The last includes the tidying."""

    def original(name: str) -> str:
        return before.project.source(name).text

    is_last = edit is solution.edits[-1]
    texts = dict(edit.candidate.texts)
    if is_last and len(solution.edits) == 1 and edit.seen_in is before:
        texts = {name: text for name, text in solution.after.edits.items() if text != before.text(name)}
    alone = carried_over(edit.seen_in.text, texts, original)
    return alone if alone is not None else {name: solution.after.text(name) for name in texts}


def _patch(project: Project, texts: Mapping[str, str]) -> str:
    sources = {name: project.source(name) for name in sorted(texts)}
    parts = (patch.unified(project.display(n), source.raw, source.encode(texts[n])) for n, source in sources.items())
    return patch.as_text(b"".join(parts))
