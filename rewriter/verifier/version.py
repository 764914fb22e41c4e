"""One program on one state of the code, and the runs that have been made of it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cached_property

from codemods.hazard import Stack
from rewriter.files.project import Project
from rewriter.sandbox.pool import Pool
from rewriter.sandbox.program import Probe, Program
from rewriter.sandbox.run import Line, Run
from rewriter.verifier.alignment import Alignment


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
    ) -> None:
        """`base` is the version that this one is an edit of. A trace says which lines of `watch` it reached."""
        self.pool = pool
        self.project = project
        self.program = program
        self.edits = dict(edits)
        self.steps = pool.settings.steps
        self._base = base
        self._watch = watch
        self._weights: str = base._weights if base else pool.shared_file()
        self._runs: dict[Probe, Run] = {}

    def edited(self, texts: Mapping[str, str], project: Project | None = None) -> Version:
        return Version(self.pool, project or self.project, self.program, {**self.edits, **texts}, base=self)

    def text(self, name: str) -> str:
        if name in self.edits:
            return self.edits[name]
        return self.project.source(name).text if name in self.project.files else ""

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

    @cached_property
    def traced_again(self) -> Run:
        return self._execute(self._complete(Probe(pin=True), self._flips(Probe(pin=True))))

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
        once_only = [
            write.stack
            for write in first.leaf_writes
            if write.is_copied and write.is_early and write.is_parameter and several_updates
            if not write.is_rebinding and not write.repeats
        ]
        every_forward = [
            write.stack
            for write in first.leaf_writes
            if not write.is_copied and (write.is_rebinding or write.compounds) and write.is_early and write.repeats
        ]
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
