"""What the synthetic drivers share in the parent: the model of the project, and the way to a planner."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from dataclasses import replace

from rewriter.drivers.synthetic.hints import settings_in
from rewriter.drivers.synthetic.routes import brief_for
from rewriter.files.project import Project
from rewriter.index.facts import ProjectIndex, index_near
from rewriter.protocol.codec import decode, dumps
from rewriter.protocol.driver import Answer, Blocked, Guess
from rewriter.protocol.real import RealBrief
from rewriter.protocol.report import RunReport
from rewriter.protocol.request import Program
from rewriter.protocol.shapeless import ShapelessBrief, SurveyBrief
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Suspect

Brief = RealBrief | ShapelessBrief | SurveyBrief
_FULL_SEARCHES = 5
_SELECTABLE = re.compile(r"""["']([\w-]+)["']|\n(?:class|def) (\w+)""")
_READERS = {RealBrief: "real.planner", ShapelessBrief: "shapeless.planner", SurveyBrief: "shapeless.survey"}


class Planning:
    def __init__(self, project: Project, pool: Pool) -> None:
        self.project = project
        self._pool = pool
        self._model: ProjectIndex | None = None
        self._ahead: dict[str, Callable[[], RunReport]] = {}

    def model(self, near: str) -> ProjectIndex:
        """The same each time, unless the project is too large to be read at once."""
        if self._model is None or near not in self._model.index.trees:
            self._model = index_near(self.project, near)
        return self._model

    @functools.cached_property
    def settings(self) -> dict[str, list[str]]:
        """The values in the project's settings files, whatever their section."""
        return {key: found for key, found in self._all.items() if "." not in key}

    @functools.cached_property
    def _all(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, text in settings_in(self.project.root):
            found.setdefault(name, []).append(text)
        return found

    def brief_for(self, suspect: Suspect, model: ProjectIndex) -> ShapelessBrief:
        brief = brief_for(suspect, self.project, model)
        return replace(brief, entries=[replace(entry, named=self._named) for entry in brief.entries])

    @functools.cached_property
    def _named(self) -> dict[str, list[str]]:
        """The words in the settings that the source has as a string, or defines."""
        texts = map(self.project.text_or_nothing, self.project.files)
        known = {word for text in texts for found in _SELECTABLE.findall(text) for word in found if word}
        words = {key: [it[1:-1] for it in dict.fromkeys(found) if it[0] == "'"] for key, found in self._all.items()}
        return {key: [word for word in found if word in known] for key, found in words.items() if found}

    def ask_ahead(self, brief: Brief) -> None:
        """A planner sees only the unedited code, so a free core may work on it early."""
        if (key := dumps(brief)) not in self._ahead:
            self._ahead[key] = self._pool.meanwhile(functools.partial(self._run, brief))

    def run(self, brief: Brief) -> RunReport:
        begun = self._ahead.get(dumps(brief))
        return begun() if begun else self._run(brief)

    def _run(self, brief: Brief) -> RunReport:
        """The planner's budget ends its search. The clock only kills one that hangs."""
        planner = Program("call", _READERS[type(brief)], payload=brief)
        with self._pool.borrow() as sandbox:
            return sandbox.run(planner, project=self.project, timeout=2 * sandbox.settings.seconds(planner) + 30)

    def ask(self, brief: RealBrief | ShapelessBrief, doing: str) -> Answer:
        run = self.run(brief)
        if run.failure is None:
            return decode(Answer, run.value)
        advice = " (raise --timeout)" if run.failure.kind == "timeout" else ""
        return Answer(None, Blocked(f"{doing} failed: {run.failure.message}{advice}", "unbuilt"), 0)


def share(work: float, searches: int) -> float:
    """The work for each of these searches. It does not depend on their order, so they may run side by side."""
    return work * min(max(_FULL_SEARCHES / (searches or 1), 0.3), 1.0)


def used_in_training(function: str) -> Guess:
    return Guess("training", f"`{function}` is used in training")
