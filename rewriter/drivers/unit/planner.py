"""Briefs the probe on a suspect, and turns the plan that it finds into a driver."""

from __future__ import annotations

import time
import weakref
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rewriter.drivers.driver import Blocked, Driver
from rewriter.drivers.training import Training, training_in, untrained
from rewriter.drivers.unit import wording
from rewriter.drivers.unit.hints import Hints
from rewriter.drivers.unit.subjects import Subjects
from rewriter.files.project import Project
from rewriter.index.calls import trains
from rewriter.index.definitions import Definition
from rewriter.sandbox.program import Program
from rewriter.scan.suspect import Suspect

if TYPE_CHECKING:
    from rewriter.sandbox.sandbox import Sandbox

INFERENCE_ONLY = Blocked("the project runs this code only for inference, or with the layers before it frozen")
_IN_ONE_FORWARD = ("overwritten", "leaf-write", "view-write")
SECONDS = {True: 10.0, False: 8.0}
"""CPU time for one search, by whether the scan is confident."""
HURRIED_AFTER = 45.0
"""Once a project's searches have taken this long, each further one gets a third of its time."""

_planners: weakref.WeakKeyDictionary[Sandbox, Planner] = weakref.WeakKeyDictionary()


def drivers(project: Project, suspect: Suspect, sandbox: Sandbox) -> Iterator[Driver | Blocked]:
    """Nothing for a fault that lies in a training loop: the loop here is the driver's own."""
    # Whether a real loop resets a module's state is the scan's knowledge, so a doubtful case is not driven.
    if suspect.fault not in _IN_ONE_FORWARD and not (suspect.fault == "derived-once" and suspect.confident):
        return
    planner = _planners.get(sandbox)
    training = training_in(project, suspect.site.file, sandbox)
    if planner is None or planner.training is not training:
        planner = _planners[sandbox] = Planner(training)
    yield from planner.drivers(suspect, sandbox)


class Planner:
    """What is known of one project, and the plans found so far, which often serve several suspects."""

    def __init__(self, training: Training) -> None:
        self.training = training
        self.index = training.index
        self.calls = training.calls
        self.subjects = Subjects(training)
        self.hints = Hints(self.index, training.project.root)
        self._found: list[tuple[object, dict[str, Any], Driver]] = []
        self._spent = 0.0
        self._blocked: dict[object, Blocked] = {}

    def drivers(self, suspect: Suspect, sandbox: Sandbox) -> Iterator[Driver | Blocked]:
        site = suspect.site if suspect.fault == "derived-once" else suspect.changed or suspect.site
        innermost = self.index.around(site.file, site.line)
        if innermost is None or trains(innermost.node):
            return
        statement = self.subjects.statement(site)
        if self.calls.only_for_inference(innermost) or (statement and self.calls.in_inference_branch(statement)):
            yield INFERENCE_ONLY
            return
        lines = self.subjects.lines(site)
        kind = suspect.fault == "leaf-write", suspect.fault == "derived-once"
        for key, found, driver in self._found:
            same_code = key == (innermost, kind)
            is_faulty = any(list(line) in found["faults"] for line in lines)
            is_clean = not suspect.confident and not found["faults"] and any(list(at) in found["lines"] for at in lines)
            if same_code and (is_faulty or is_clean):
                yield driver
                return
        if (innermost, kind) in self._blocked:
            yield self._blocked[innermost, kind]
            return
        brief = self._brief(suspect, innermost, lines)
        if not brief["levels"]:
            return
        started = time.monotonic()
        probe = Program("call", "unit.probe:main", payload=brief)
        run = sandbox.run(probe, project=self.training.project, timeout=brief["seconds"] * 4 + 30)
        self._spent += time.monotonic() - started
        if run.failure:
            self._blocked[innermost, kind] = Blocked(f"building {innermost.qualified} failed: {run.failure.message}")
            yield self._blocked[innermost, kind]
            return
        for found in run.value["plans"]:
            subject = self.training.named(found["plan"]["file"], found["plan"]["function"])
            if (
                found["frozen"]
                and subject
                and subject.owner
                and self.training.stays_frozen(subject.owner, found["frozen"])
            ):
                yield INFERENCE_ONLY
                return
            program = Program("call", "unit.replay:main", payload=found["plan"])
            assumptions = wording.assumptions(found, run.value["notes"])
            driver = Driver(
                "unit", wording.label(found["plan"]), program, assumptions, latent=self._latent(found, suspect)
            )
            self._found.append(((innermost, kind), found, driver))
            yield driver
        if not run.value["plans"]:
            blocked = Blocked(wording.obstacle(run.value["attempts"]))
            if all(attempt["failure"] for attempt in run.value["attempts"]):
                self._blocked[innermost, kind] = blocked
            yield blocked

    def _latent(self, found: dict[str, Any], suspect: Suspect) -> tuple[str, ...]:
        name = found["plan"]["function"]
        function = self.training.named(found["plan"]["file"], name)
        around = self.index.around(suspect.site.file, suspect.site.line)
        is_set_up = suspect.fault == "leaf-write" and around is not None and around.name == "__init__"
        is_used = is_set_up or (function is not None and self.training.needs_autograd(function, suspect.fault))
        return (*found["doubts"], *([] if is_used else [untrained(name)]))

    def _brief(self, suspect: Suspect, innermost: Definition, lines: list[tuple[str, int]]) -> dict[str, Any]:
        levels = self.subjects.levels(innermost, suspect)
        return {
            "fault": suspect.fault,
            "seconds": SECONDS[suspect.confident] / (3 if self._spent > HURRIED_AFTER else 1),
            "levels": [
                [self.subjects.describe(s, levels[:depth]) for s in level] for depth, level in enumerate(levels)
            ],
            "lines": lines,
            "saved": suspect.saved and (suspect.saved.file, suspect.saved.line),
            "blamed": lines + self.subjects.lines(suspect.site),
            "conditions": self.subjects.conditions(suspect, levels),
            "hints": self.hints.table(),
            "offered": self.hints.offered(),
            "frozen": sorted(self.training.frozen),
        }
