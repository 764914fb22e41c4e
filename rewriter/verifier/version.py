"""One program on one state of the code, and the runs that have been made of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from codemods.hazard import Stack
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.index.facts import Facts, facts_around
from rewriter.sandbox.pool import Pool
from rewriter.sandbox.program import Probe, Program
from rewriter.sandbox.run import Line, Run
from rewriter.settings import LEAST_STEPS
from rewriter.verifier.alignment import Alignment

CHEAP = 8000  # operations: about a second of a traced run


class Version:
    def __init__(
        self,
        pool: Pool,
        project: Project,
        program: Program,
        edits: Mapping[str, str],
        *,
        base: Version | None = None,
        watch: Collection[Line] = (),
        steps: int | None = None,
    ) -> None:
        """`base` is the version that this one is an edit of. A trace says which lines of `watch` it reached."""
        self.pool = pool
        self.project = project
        self.program = program
        self.edits = dict(edits)
        self.steps: int = base.steps if base else steps or pool.settings.steps or LEAST_STEPS
        self._base = base
        self._watch = watch
        self._weights: str = base._weights if base else pool.shared_file()
        self._runs: dict[Probe, Run] = {}
        self._second_runs: dict[Probe, Run] = {}

    def edited(self, texts: Mapping[str, str], project: Project | None = None) -> Version:
        return Version(self.pool, project or self.project, self.program, {**self.edits, **texts}, base=self)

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
    def facts(self) -> Facts:
        loaded = (self._base or self).traced().files
        return facts_around(loaded, self.project.files, self.text_or_nothing)

    @cached_property
    def whole(self) -> Version:
        """The same with runs that go on to the program's end, if that is near and the user has set no limit."""
        trace = self.traced()
        steps = self.steps * CHEAP // max(trace.work, 1)
        if (
            self.pool.settings.steps
            or self.program.kind == "call"
            or not trace.stopped
            or trace.failure
            or steps <= self.steps
        ):
            return self
        longer = Version(self.pool, self.project, self.program, self.edits, watch=self._watch, steps=steps)
        longer._weights = self._weights
        real = longer._run(longer._complete(Probe(), self._flips(Probe())))
        return self if real.stopped or real.failure or real.unjudged else longer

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
    def plain(self) -> Run:
        """On plain torch, with real steps and no saved-tensor hooks."""
        written = sorted(line for hunk in self.alignment.written for line in hunk.lines)
        return self._run(Probe(self.steps, lines=tuple(written)))

    def traced(self, probe: Probe = Probe(pin=True)) -> Run:  # noqa: B008 (frozen)
        return self._run(self._complete(probe, self._flips(probe)))

    def traced_again(self, probe: Probe = Probe(pin=True)) -> Run:  # noqa: B008 (frozen)
        """A second run, to tell what an edit changes from what differs anyway."""
        if probe not in self._second_runs:
            self._second_runs[probe] = self._execute(self._complete(probe, self._flips(probe)))
        return self._second_runs[probe]

    def _complete(self, probe: Probe, flip: tuple[Stack, ...]) -> Probe:
        lines = probe.lines
        if probe == Probe(pin=True) and self._watch:
            lines = tuple(sorted(line for line in self._watch if line[0] in self.plain.files))
        return replace(
            probe,
            steps=self.steps + probe.sum_loops,  # the last loop may be cut short, and is then left out
            trace=True,
            flip=flip,
            lines=lines,
            repeats=tuple(self.alignment.repeats) if probe.pin else (),
            weights=self._weights if probe.pin else None,
        )

    def _flips(self, probe: Probe) -> tuple[Stack, ...]:
        """A refused write to a leaf is first read by where it stands. How it then behaved may show otherwise."""
        first = self._run(self._complete(Probe(pin=True, sum_loops=probe.sum_loops and self._base is not None), ()))
        several_updates = len(first.losses) > 1
        early = [write for write in first.leaf_writes if write.is_early and write.is_parameter]
        every_forward = [
            write.stack
            for write in early
            if not write.is_copied and write.repeats and not write.in_forward and not write.settles
            if write.is_rebinding or not write.is_beside_backward
        ]
        once_only = [write.stack for write in early if write.is_copied and several_updates and not write.repeats]
        if every_forward:
            second = self._run(self._complete(Probe(pin=True), (*once_only, *every_forward)))
            is_sound = second.failure is None and len(second.hazards) <= len(first.hazards)
            fed = {write.stack for write in second.leaf_writes if write.feeds_backward and write.repeats}
            every_forward = [stack for stack in every_forward if is_sound and stack in fed]
        return (*once_only, *every_forward)

    def _run(self, probe: Probe) -> Run:
        if probe not in self._runs:
            self._runs[probe] = self._execute(probe)
        return self._runs[probe]

    def _execute(self, probe: Probe) -> Run:
        with self.pool.borrow() as sandbox:
            return sandbox.run(self.program, self.edits, probe=probe, project=self.project)


def differing_files(before: Project, after: Project) -> set[str]:
    def content(project: Project, name: str) -> bytes | None:
        return (project.root / name).read_bytes() if name in project.files else None

    return {name for name in {*before.files, *after.files} if content(before, name) != content(after, name)}
