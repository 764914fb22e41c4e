"""All that a user can observe of two runs: values that leave torch, printed text, and the state that is kept."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rewriter.protocol.codec import Sketch
from rewriter.protocol.report import Line, Observations, Read, RunReport
from rewriter.protocol.request import TraceOptions
from rewriter.verifier.alignment import Alignment
from rewriter.verifier.checks.check import Case, Check, by_process
from rewriter.verifier.gradients import distance, norm, tolerance_of
from rewriter.verifier.rejection import Rejected

_NUMBER = re.compile(r"(-?\d+\.\d*(?:e[-+]?\d+)?|-?\d+e[-+]?\d+)")
_ABOUT_THE_GRAPH = re.compile(r",\s*(grad_fn=<.*?>|requires_grad=True)| at 0x\w+")


def differs(was: Sketch, now: Sketch, tolerance: float, scale: float = 0.0) -> bool:
    """Beyond rounding. `tolerance` is that of the run's gradients."""
    return math.isfinite(norm(was)) and not distance(was, now) <= 10 * tolerance * (max(norm(was), scale) + 0.01)


def paired_reads(
    before: Observations, after: Observations, alignment: Alignment
) -> Iterator[tuple[Line, Read, Read, float]]:
    """Each with its line in the original, and the size of the largest value that the line read."""
    for line, reads in after.reads.items():
        original = alignment.unchanged(line)
        earlier = before.reads.get(original, ()) if original else ()
        scale = max(filter(math.isfinite, (norm(read.value) for read in earlier)), default=0.0)
        yield from ((original or line, was, now, scale) for was, now in zip(earlier, reads, strict=False))


def same_observations(case: Case, options: TraceOptions, edited: RunReport, tolerance: float) -> None:
    for rank, (was, now) in (
        enumerate(by_process(case.before.traced(options), edited)) if not case.resets_a_loss else ()
    ):
        Observed(case, options, rank, was, tolerance).check(now)


@dataclass(frozen=True)
class Observed:
    """One process of the original, as it ran with `options`."""

    case: Case
    options: TraceOptions
    rank: int
    before: Observations
    tolerance: float

    def check(self, after: Observations) -> None:
        for line, was, now, scale in paired_reads(self.before, after, self.case.after.alignment):
            if differs(was.value, now.value, self.tolerance, scale):
                raise Rejected("related", f"{self.case.before.show(line)} no longer reads the same values")
        changed = {name: when for name, when in self._state(after) if not self._is_dropped_cache(name)}
        for name in sorted(changed.keys() - dict(self._state(self._again())).keys() if changed else ()):
            raise Rejected("related", f"{name} is no longer the same {changed[name]}")
        self.check_printed(after)

    def check_printed(self, after: Observations) -> None:
        printed = dict(self._printed(after))
        for number in sorted(printed.keys() - dict(self._printed(self._again())).keys() if printed else ()):
            raise Rejected("related", f"it prints {printed[number]}")

    def _is_dropped_cache(self, name: str) -> bool:
        """An attribute, such as a cache's key, that the original read and nothing reads now."""
        attribute = re.match(r"`(?:.*\.)?(\w+)`", name)
        if attribute is None or not any(hazard.graph.is_cached for hazard in self.case.before.traced().hazards):
            return False
        return self.case.before.facts.is_loaded(attribute[1]) and not self.case.after.facts.is_loaded(attribute[1])

    def _again(self) -> Observations:
        """A second run of the original. What differs in that too, such as a date, says nothing about the edit."""
        return self.case.before.traced_again(self.options).processes[self.rank]

    def _state(self, other: Observations) -> Iterator[tuple[str, str]]:
        states = self.before.states
        # A statement may have moved past the step at which the state is taken, so a neighbour counts as a match.
        for number, state in list(enumerate(other.states[: len(states) - 1]))[:0:-1]:
            around = states[number - 1 : number + 2]
            for name, value in state.items():
                if all(name in each and differs(each[name], value, self.tolerance) for each in around):
                    yield name, f"after update {number + 1}"
        if not self.before.stopped and not other.stopped:
            yield from ((name, "at the end") for name in self._changed(self.before.final_state, other.final_state))

    def _changed(self, was: Mapping[str, Sketch], now: Mapping[str, Sketch]) -> list[str]:
        return [name for name in was if name in now and differs(was[name], now[name], self.tolerance)]

    def _printed(self, other: Observations) -> Iterator[tuple[int, str]]:
        old, new = (_ABOUT_THE_GRAPH.sub("", run.printed).split("\n") for run in (self.before, other))
        if self.before.stopped or other.stopped:
            old, new = (lines[: min(len(old), len(new)) - 1] for lines in (old, new))
        for number, (was, now) in enumerate(zip([*old, ""], [*new, ""], strict=False)):
            if not self._same_text(was, now):
                yield number, f"{now[:80]!r} instead of {was[:80]!r}"

    def _same_text(self, was: str, now: str) -> bool:
        old, new = _NUMBER.split(was), _NUMBER.split(now)
        if [word.split() for word in old[::2]] != [word.split() for word in new[::2]]:
            return False
        for a, b in zip(old[1::2], new[1::2], strict=True):
            digits, _, exponent = max(a, b, key=len).partition("e")
            last_place = 10.0 ** min(int(exponent or 0) - len(digits.partition(".")[2]), 300)
            if abs(float(a) - float(b)) > 1.01 * last_place and differs([float(a)], [float(b)], self.tolerance):
                return False
        return True


def _observed(case: Case) -> None:
    # A weight is pinned from its first recorded use on, and `no_grad` may remove that. Real steps will tell.
    if not case.options.sum_loops and "leaf" not in case.relations:
        same_observations(case, case.options, case.edited, tolerance_of(case.reference))


CHECK = Check("each", _observed)
