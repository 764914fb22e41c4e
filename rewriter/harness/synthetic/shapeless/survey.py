"""Trains whatever can be trained for a few updates, with no suspect, and notes where autograd would object."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace

from ....protocol.codec import decode
from ....protocol.report import Line
from ....protocol.shapeless import ShapelessBrief, Sighting, SurveyBrief, SurveyReport
from ..budget import Budget
from .loader import Sources
from .rehearsal import Rehearsal
from .steering import Steering, Unplannable, forces_only_thresholds
from .world import DEFAULTS

_WORK_FOR_ONE = 1.5


def main(payload: object) -> SurveyReport:
    brief = decode(SurveyBrief, payload)
    goals = [way.targets[0] for way in brief.ways]
    sources, budget = Sources(None, goals), Budget(brief.work)
    sightings: dict[object, Sighting] = {}
    trained: set[Line] = set()
    untried = set(goals)
    for way in _in_turn(brief, budget):
        if (goal := way.targets[0]) in trained or not budget.left:
            continue
        untried.discard(goal)
        for run in _runs(sources, way):
            trained.update(line for line in goals if run.visits_of(line) > 1)  # the second time may fail
            trained.update(() if run.missed else [goal])
            for sighting in run.sightings:
                sightings.setdefault(sighting.cause, sighting)
    return SurveyReport(list(sightings.values()), frozenset(trained), frozenset(untried - trained))


def _in_turn(brief: SurveyBrief, budget: Budget) -> Iterator[ShapelessBrief]:
    """Training loops come first, but they may fail at length. After half of the work, the networks get their turn."""
    later = []
    for way in brief.ways:
        if budget.left < brief.work / 2 and any(entry.trains for entry in way.entries):
            later.append(way)
        else:
            yield way
    yield from later


def _runs(sources: Sources, way: ShapelessBrief) -> list[Rehearsal]:
    """Those that train something without overruling the project's own tests, up to the first that meets the goal."""
    found = []
    steering = Steering(sources, way.targets, way.guards, _WORK_FOR_ONE, brief=True)
    for entry in steering.in_turn(way.entries):
        with contextlib.suppress(Unplannable):
            run = steering.arrive(entry)
            if (run.missed or not forces_only_thresholds(run)) and run.backwards and DEFAULTS in run.assumptions:
                found += [run] * forces_only_thresholds(run)
                run = steering.arrive(replace(entry, defaults=False))
            for statement, error in [*run.failures.items(), ("crash", run.crash)] if run.missed else ():
                print(f"{entry.file}:{entry.scope}: {statement}: {error}")  # for the log that --verbose keeps
            if run.backwards and forces_only_thresholds(run):
                found.append(steering.with_a_second_update(run))
                if not run.missed:
                    break
    return found
