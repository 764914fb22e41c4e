"""One program on one state of the code, and the runs that have been made of it."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Collection, Mapping, Set
from dataclasses import replace
from functools import cache, cached_property, partial

from codemods.interface.codemod import RelationName
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.index.facts import ProjectIndex, facts_around
from rewriter.protocol.hazard import Stack
from rewriter.protocol.report import Failure, Line, RunReport
from rewriter.protocol.request import Program, TraceOptions
from rewriter.sandbox.pool import Pool
from rewriter.settings import LEAST_STEPS
from rewriter.verifier.alignment import Alignment

CHEAP = 8000  # operations: about a second of a traced run
MOST_RETRACED = 60_000  # nodes: about four seconds


class ProgramRevision:
    def __init__(
        self,
        pool: Pool,
        project: Project,
        program: Program,
        edits: Mapping[str, str],
        *,
        base: ProgramRevision | None = None,
        watch: Collection[Line] = (),
        steps: int | None = None,
        may_be_brief: bool = False,
    ) -> None:
        """`base` is the revision that this one is an edit of. A trace says which lines of `watch` it reached."""
        self._may_be_brief = may_be_brief
        self._keeps_graphs: bool = base._keeps_graphs if base else False
        self.pool = pool
        self.project = project
        self.program = program
        self.edits = dict(edits)
        self.steps: int = base.steps if base else steps or pool.settings.steps or LEAST_STEPS
        self._base = base
        self._watch = watch
        self._weights: str = base._weights if base else pool.shared_file()
        self._runs: dict[TraceOptions, Callable[[], RunReport]] = {}
        self.searched: RunReport | None = None
        """A longer run, in which no error was raised."""
        self._second_runs: dict[TraceOptions, RunReport] = {}

    def edited(self, texts: Mapping[str, str], project: Project | None = None) -> ProgramRevision:
        return ProgramRevision(self.pool, project or self.project, self.program, {**self.edits, **texts}, base=self)

    def in_full(self, steps: int | None = None) -> ProgramRevision:
        """The same, with every update traced."""
        steps = steps or self.steps
        return ProgramRevision(self.pool, self.project, self.program, self.edits, watch=self._watch, steps=steps)

    @cached_property
    def traced_steps(self) -> int | None:
        """The updates that a trace covers, if the program is so costly that they are fewer than `steps`."""
        if self._base is not None:
            return self._base.traced_steps
        return self._brief if self._brief and self.traced().was_brief else None

    @cached_property
    def _brief(self) -> int | None:
        """One update past the error."""
        fails = self._may_be_brief and self.plain.failure and self.plain.failure.kind == "autograd"
        return self.plain.backwards + 2 if fails and self.plain.backwards + 2 < self.steps else None

    def until_it_fails(self, seconds: float) -> RunReport:
        with self.pool.borrow() as sandbox:
            options = TraceOptions(count_only=True)
            return sandbox.run(self.program, self.edits, options, project=self.project, timeout=seconds)

    def text(self, name: str) -> str:
        if name in self.edits:
            return self.edits[name]
        return self.project.source(name).text if name in self.project.files else ""

    def text_or_nothing(self, name: str) -> str:
        try:
            return self.text(name)
        except RewriterError:
            return ""

    @cached_property
    def facts(self) -> ProjectIndex:
        loaded = (self._base or self).traced().files
        return facts_around(loaded, self.project.files, self.text_or_nothing)

    @cached_property
    def whole(self) -> ProgramRevision:
        """The same with runs that go on to the program's end, if that is near and the user has set no limit."""
        trace = self.traced()
        # Where each backward runs on into all the earlier updates, the cost grows with the square of their number.
        steps = int(self.steps * min(CHEAP / max(trace.work, 1), (MOST_RETRACED / max(trace.retraced, 1)) ** 0.5))
        if (
            self.pool.settings.steps
            or self.program.kind == "call"
            or not trace.stopped
            or trace.failure
            or steps <= self.steps
        ):
            return self
        longer = self.in_full(steps)
        longer._weights = self._weights
        real = longer._run(longer._complete(TraceOptions(), self._flips(TraceOptions())))
        return self if real.stopped or real.failure or real.unsupported else longer

    @cached_property
    def alignment(self) -> Alignment:
        if self._base is None:
            return Alignment({})
        names = self.edits.keys() | self._base.edits.keys()
        if self.project is not self._base.project:
            names |= differing_files(self._base.project, self.project)
        pairs = {name: (self._base.text(name), self.text(name)) for name in sorted(names)}
        return Alignment({name: pair for name, pair in pairs.items() if pair[0] != pair[1]})

    @property
    def plain(self) -> RunReport:
        """On plain torch, with real steps and no saved-tensor hooks."""
        return self._run(self._plainly())

    def _plainly(self) -> TraceOptions:
        written = sorted(line for hunk in self.alignment.written for line in hunk.lines)
        return TraceOptions(self.steps, lines=tuple(written))

    def run_ahead(self) -> None:
        """Gives a free core the runs with real steps. A job of the user's may need the whole machine's memory."""
        if self.program.kind == "call":
            self.trace_ahead(TraceOptions())
            self._begin(self._plainly())

    def trace_ahead(self, options: TraceOptions | None = None) -> None:
        """By default the first trace, on which all others depend."""
        if self.program.kind == "call":
            self._begin(self._complete(options or TraceOptions(pin=True), self._flips(options) if options else ()))

    def _begin(self, options: TraceOptions) -> None:
        if options not in self._runs:
            self._runs[options] = self.pool.meanwhile(partial(self._execute, options))

    def traced(self, options: TraceOptions = TraceOptions(pin=True)) -> RunReport:  # noqa: B008 (frozen)
        return self._run(self._complete(options, self._flips(options)))

    def pinned(self, relations: Set[RelationName]) -> RunReport:
        return self.traced(TraceOptions(pin=True, sum_loops="summed" in relations))

    def traced_again(self, options: TraceOptions = TraceOptions(pin=True)) -> RunReport:  # noqa: B008 (frozen)
        """A second run, to tell what an edit changes from what differs anyway."""
        if options not in self._second_runs:
            self._second_runs[options] = self._execute(self._complete(options, self._flips(options)))
        return self._second_runs[options]

    def show(self, line: Line) -> str:
        cell, number = None, line[1]
        with contextlib.suppress(Exception):  # a frame may lie in a file that is not the project's own
            cell, number = self.project.source(line[0]).locate(line[1])
        return f"{self.project.display(line[0])}:{'' if cell is None else f'cell {cell}:'}{number}"

    def show_stack(self, stack: Stack) -> str:
        return self.show((stack[-1].file, stack[-1].line)) if stack else "an unknown line"

    def describe(self, failure: Failure) -> str:
        if failure.kind == "bug":
            return f"rewriter itself failed, with {failure.message}. Please report this"
        where = self.show_stack(failure.stack) if failure.stack else "the program"
        message = re.split(r"\n|\. [A-Z]|: \[torch| \(or directly", failure.message.strip())[0]
        if failure.kind in ("autograd", "exception"):
            return f"{where} raises {message}"
        if failure.kind == "guard":
            return f"{where} failed because {message} (--no-guard allows that)"
        advice = " (raise --timeout, or lower --steps)" if failure.kind == "timeout" else ""
        return f"{where} {message}{advice}"

    def _complete(self, options: TraceOptions, flip: tuple[Stack, ...]) -> TraceOptions:
        if options.copy_saved:
            return replace(options, steps=self.steps)
        is_first = options == TraceOptions(pin=True) and self._base is None
        brief = self._brief if is_first else self.traced_steps
        lines = options.lines
        if options == TraceOptions(pin=True) and self._watch:
            lines = tuple(sorted(line for line in self._watch if line[0] in self.plain.files))
        return replace(
            options,
            # The last loop may be cut short, and is then left out.
            steps=brief if brief and not is_first else self.steps + options.sum_loops,
            brief=brief,
            trace=True,
            flip=flip,
            lines=lines,
            repeats=tuple(self.alignment.repeats) if options.pin else (),
            weights=self._weights if options.pin else None,
        )

    def _flips(self, options: TraceOptions) -> tuple[Stack, ...]:
        """A refused write to a leaf is first read by where it stands. How it then behaved may show otherwise."""
        first = self._run(
            self._complete(TraceOptions(pin=True, sum_loops=options.sum_loops and self._base is not None), ())
        )
        several_updates = first.backwards > 1
        early = [write for write in first.leaf_writes if write.is_early and write.is_parameter]
        every_forward = [
            write.stack
            for write in early
            if not write.is_copied and write.repeats and not write.in_forward and not write.settles
            if write.is_rebinding or not write.is_beside_backward
        ]
        once_only = [write.stack for write in early if write.is_copied and several_updates and not write.repeats]
        if every_forward:
            second = self._run(self._complete(TraceOptions(pin=True), (*once_only, *every_forward)))
            is_sound = second.failure is None and len(second.hazards) <= len(first.hazards)
            fed = {write.stack for write in second.leaf_writes if write.feeds_backward and write.repeats}
            every_forward = [stack for stack in every_forward if is_sound and stack in fed]
        return (*once_only, *every_forward)

    def _run(self, options: TraceOptions) -> RunReport:
        if options not in self._runs:
            self._runs[options] = cache(partial(self._execute, options))
        return self._runs[options]()

    def _execute(self, options: TraceOptions) -> RunReport:
        with self.pool.borrow() as sandbox:
            frugal = replace(options, keep_graphs=self._keeps_graphs)
            report = sandbox.run(self.program, self.edits, frugal, project=self.project)
        if report.lost_graph and not self._keeps_graphs:
            self._keeps_graphs = True
            return self._execute(options)
        return report


def differing_files(before: Project, after: Project) -> set[str]:
    def content(project: Project, name: str) -> bytes | None:
        return (project.root / name).read_bytes() if name in project.files else None

    return {name for name in {*before.files, *after.files} if content(before, name) != content(after, name)}
