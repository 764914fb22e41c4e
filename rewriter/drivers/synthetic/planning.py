"""What the two kinds of synthetic driver share in the parent: the model of the project, and the way to a planner."""

from __future__ import annotations

from rewriter.files.project import Project
from rewriter.index.facts import ProjectIndex, index_near
from rewriter.protocol.codec import decode
from rewriter.protocol.driver import Answer, Blocked, Guess
from rewriter.protocol.real import RealBrief
from rewriter.protocol.request import Program
from rewriter.protocol.shapeless import ShapelessBrief
from rewriter.sandbox.sandbox import Sandbox


class Planning:
    def __init__(self, project: Project, sandbox: Sandbox) -> None:
        self.project = project
        self._sandbox = sandbox
        self._model: ProjectIndex | None = None

    def model(self, near: str) -> ProjectIndex:
        """The same each time, unless the project is too large to be read at once."""
        if self._model is None or near not in self._model.index.trees:
            self._model = index_near(self.project, near)
        return self._model

    def ask(self, brief: RealBrief | ShapelessBrief, doing: str) -> Answer:
        """The planner's budget ends its search. The clock only kills one that hangs."""
        planner = Program(
            "call", "real.planner" if isinstance(brief, RealBrief) else "shapeless.planner", payload=brief
        )
        run = self._sandbox.run(planner, project=self.project, timeout=2 * self._sandbox.settings.seconds(planner) + 30)
        if run.failure is None:
            return decode(Answer, run.value)
        advice = " (raise --timeout)" if run.failure.kind == "timeout" else ""
        return Answer(None, Blocked(f"{doing} failed: {run.failure.message}{advice}", "unbuilt"), 0)


def used_in_training(function: str) -> Guess:
    return Guess("training", f"`{function}` is used in training")
