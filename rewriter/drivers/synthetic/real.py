"""The `unit` driver: the code around a suspect on real tensors, with arguments that a search finds."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence, Set
from dataclasses import replace

from rewriter.drivers.synthetic.hints import Hints
from rewriter.drivers.synthetic.planning import Planning, share, used_in_training
from rewriter.drivers.synthetic.subjects import Subjects
from rewriter.index.calls import trains
from rewriter.index.definitions import Definition
from rewriter.index.facts import ProjectIndex
from rewriter.protocol.driver import Answer, Blocked, Driver
from rewriter.protocol.real import RealBrief
from rewriter.protocol.report import Line
from rewriter.scan.suspect import Site, Suspect

_INFERENCE = Blocked("the project runs this code only for inference, or with the layers before it frozen", "inference")
_IN_ONE_FORWARD = ("overwritten", "leaf-write", "view-write")
WORK = 10.0
"""For one search."""
_FOR_A_DOUBT = 0.5


class RealTensors:
    def __init__(self, planning: Planning) -> None:
        self._planning = planning
        self._subjects = functools.cache(Subjects)
        self._hints = functools.cache(lambda model: Hints(model.index, planning.settings))
        self._answers: dict[object, list[Answer]] = {}
        self._followed: set[Definition] = set()
        self.work = WORK
        self._asking = functools.cache(self._what_to_ask)

    def study(self, suspect: Suspect) -> None:
        if isinstance(start := self._start(suspect), Definition):
            self._asking(suspect, start)

    def briefs(self, suspects: Sequence[Suspect]) -> dict[Suspect, RealBrief]:
        """For the first suspect of each function, since its answer often serves the others too."""
        first: dict[object, tuple[Suspect, Definition]] = {}
        for suspect in suspects:
            if isinstance(start := self._start(suspect), Definition):
                first.setdefault(_question(suspect, start), (suspect, start))
        self.work = share(WORK, len(first))
        return {suspect: brief for suspect, start in first.values() if (brief := self._brief(suspect, start)).levels}

    def answer(self, suspect: Suspect) -> Answer | None:
        start = self._start(suspect)
        if not isinstance(start, Definition):
            return start
        model = self._planning.model(suspect.site.file)
        lines = frozenset(self._subjects(model).lines(_site(suspect)))
        known = self._answers.setdefault(_question(suspect, start), [])
        for answer in known:
            is_clean = not suspect.confident and not answer.faulty and lines & answer.reached
            if lines & answer.faulty or is_clean or (answer.blocked and answer.blocked.code == "unbuilt"):
                return answer
        brief = self._brief(suspect, start)
        if not brief.levels:
            return None
        known.append(_in_context(self._planning.ask(brief, f"building {start.qualified}"), suspect, model))
        return known[-1]

    def in_other_callers(self, suspect: Suspect, edited: Callable[[], Set[Line]]) -> Iterator[Driver]:
        """A repair that was made in one caller of the suspect's function leaves the others as they were."""
        start, model = self._start(suspect), self._planning.model(suspect.site.file)
        if not isinstance(start, Definition) or start in self._followed:
            return
        self._followed.add(start)
        brief, tried = self._brief(suspect, start), set[tuple[str, str]]()
        for depth, level in list(enumerate(brief.levels))[1:]:
            for _ in level[1:]:
                repaired = {
                    (file, around.qualified) for file, at in edited() if (around := model.index.around(file, at))
                }
                left = {(each.file, each.function): each for each in level}
                if not repaired & left.keys():
                    break
                left = {place: each for place, each in left.items() if place not in repaired | tried}
                narrowed = replace(brief, levels=[*brief.levels[:depth], list(left.values())])
                answer = _in_context(self._planning.ask(narrowed, ""), suspect, model) if left else None
                if not (answer and answer.driver and (answer.driver.file, answer.driver.function) in left):
                    break
                tried.add((answer.driver.file, answer.driver.function))
                yield answer.driver

    def _start(self, suspect: Suspect) -> Definition | Answer | None:
        """The innermost function to run. Nothing for a fault in a training loop: the loop here is the driver's own."""
        # Whether a real loop resets a module's state is the scan's knowledge, so a doubtful case is not driven.
        if suspect.fault not in _IN_ONE_FORWARD and not (suspect.fault == "derived-once" and suspect.confident):
            return None
        model = self._planning.model(suspect.site.file)
        for site in filter(None, (_site(suspect), suspect.saved)):  # a write under `no_grad` spoils a save all the same
            around = model.index.around(site.file, site.line)
            if around is None or trains(around.node):
                return None
            if not self._runs_without_autograd(model, site):
                return around
        return Answer(None, _INFERENCE, 0)

    def _runs_without_autograd(self, model: ProjectIndex, site: Site) -> bool:
        around, statement = model.index.around(site.file, site.line), self._subjects(model).statement(site)
        in_branch = statement is not None and model.calls.in_inference_branch(statement)
        return in_branch or (around is not None and model.calls.only_for_inference(around))

    def _brief(self, suspect: Suspect, innermost: Definition) -> RealBrief:
        return replace(self._asking(suspect, innermost), work=self.work * (1 if suspect.confident else _FOR_A_DOUBT))

    def _what_to_ask(self, suspect: Suspect, innermost: Definition) -> RealBrief:
        model = self._planning.model(suspect.site.file)
        subjects, hints = self._subjects(model), self._hints(model)
        lines = frozenset(subjects.lines(_site(suspect)))
        levels = subjects.levels(innermost, suspect)[: 1 if suspect.is_fed else None]
        describe = functools.partial(subjects.describe, is_fed=suspect.is_fed)
        return RealBrief(
            fault=suspect.fault,
            work=WORK,
            levels=[[describe(each, levels[:depth]) for each in level] for depth, level in enumerate(levels)],
            lines=lines,
            blamed=lines.union(subjects.lines(suspect.site)),
            saved=(suspect.saved.file, suspect.saved.line) if suspect.saved else None,
            conditions=subjects.conditions(suspect, levels),
            hints=hints.table(),
            offered=hints.offered(),
            frozen=frozenset(model.training.frozen),
            producer=suspect.producer,
        )


def _site(suspect: Suspect) -> Site:
    return suspect.site if suspect.fault == "derived-once" else suspect.changed or suspect.site


def _question(suspect: Suspect, function: Definition) -> object:
    """The same for suspects that one plan may serve."""
    fault = suspect.fault if suspect.fault in ("leaf-write", "derived-once") else ""
    return function.file, function.qualified, fault, suspect.is_fed, suspect.producer


def _in_context(answer: Answer, suspect: Suspect, model: ProjectIndex) -> Answer:
    """With what the source shows of how the function is used."""
    driver, training = answer.driver, model.training
    if driver is None:
        return answer
    function = training.named(driver.file, driver.function)
    if answer.frozen and function and function.owner and training.stays_frozen(function.owner, list(answer.frozen)):
        return Answer(None, _INFERENCE, answer.work)
    around = model.index.around(suspect.site.file, suspect.site.line)
    is_set_up = suspect.fault == "leaf-write" and around is not None and around.name == "__init__"
    if is_set_up or (function is not None and training.needs_autograd(function, suspect.fault)):
        return answer
    return replace(answer, driver=replace(driver, latent=(*driver.latent, used_in_training(driver.function))))
