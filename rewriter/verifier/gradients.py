"""Compares the gradients of two runs, update by update and parameter by parameter."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from rewriter.protocol.codec import Sketch
from rewriter.protocol.report import RunReport, Step, Stream
from rewriter.results import Update
from rewriter.verifier.rejection import Rejected

TOLERANCES = {"bfloat16": 1e-2, "float16": 2e-3, "float32": 2e-5, "complex64": 2e-5, "float64": 1e-9}
FLOOR = 0.05  # of the update's largest gradient: below it, a parameter's own size is no measure of rounding
RESIDUE = 1e-6  # of the largest gradient: what rounding leaves of an exact zero
DRIFT, MOST_DRIFT = 1.5, 0.05  # real steps feed rounding back into the weights


@dataclass
class Comparison:
    history: list[Update] = field(default_factory=list)
    parameters: set[tuple[str, str]] = field(default_factory=set)
    """Those that received a gradient."""
    largest: float = 0.0
    summed: list[tuple[str, int, int]] = field(default_factory=list)
    """For each optimizer whose loop now steps once: how many steps became how many."""


@dataclass(frozen=True)
class Received:
    """What one step, or one loop of steps, received."""

    gradients: Mapping[str, Sketch]
    sizes: Mapping[str, float]
    """The norms added up, since the rounding of a sum goes with its terms."""
    steps: Sequence[Step]


def tolerance_of(run: RunReport) -> float:
    """That of the coarsest dtype that the run computed in."""
    dtypes = run.loss_dtypes | {
        signature[-1] for each in run.processes for signatures in each.dtypes.values() for signature in signatures
    }
    dtypes |= {layout.partition("[")[0] for stream in run.streams.values() for layout in stream.layout.values()}
    return max((TOLERANCES[dtype] for dtype in dtypes if dtype in TOLERANCES), default=TOLERANCES["float32"])


def compared_streams(run: RunReport, *, pinned: bool = True) -> dict[str, Stream]:
    """The updates, or where there are none what each backward left. A plain run cannot see hand-written updates."""
    kinds = ("optimizer", "by hand") if pinned else ("optimizer",)
    updates = {key: stream for key, stream in run.streams.items() if stream.kind in kinds}
    return updates or {key: stream for key, stream in run.streams.items() if stream.kind == "backward"}


def compare(
    before: RunReport, after: RunReport, *, pinned: bool = True, may_sum: bool = False, may_drift: bool = True
) -> Comparison:
    """Raises `Rejected` at the first update that differs. With real steps and `may_drift`, rounding may build up."""
    old, new = compared_streams(before, pinned=pinned), compared_streams(after, pinned=pinned)
    for key in old.keys() ^ new.keys():
        if key in old:
            raise Rejected("alive", f"{old[key].name} no longer takes any step")
        raise Rejected("related", f"{new[key].name} now takes steps, and took none before")
    total = Comparison()
    for key in old:
        pair = _Pair(before, after, key, pinned, may_drift and not pinned)
        try:
            found = pair.step_for_step(lenient=may_sum)
        except Rejected:
            if not (may_sum and any(step.continues_loop for step in old[key].steps)):
                raise
            found = pair.loop_for_loop()
        total.history += found.history
        total.parameters |= found.parameters
        total.summed += found.summed
        total.largest = max(total.largest, found.largest)
    return total


class _Pair:
    def __init__(self, before: RunReport, after: RunReport, key: str, pinned: bool, may_drift: bool) -> None:
        self._before, self._after = before, after
        self._key = key
        self._old, self._new = before.streams[key], after.streams[key]
        self._pinned, self._may_drift = pinned, may_drift
        self._tolerance = tolerance_of(before)

    def step_for_step(self, *, lenient: bool) -> Comparison:
        old, new = ([_received([step], raw=False) for step in stream.steps] for stream in (self._old, self._new))
        found = self._gradients(old, new, "")
        self._check_counts(len(old), len(new), slack=math.inf if lenient else max(2, len(old) // 10))
        for number, (left, right) in enumerate(zip(self._old.steps, self._new.steps, strict=False), 1):
            if left.settings != right.settings and self._pinned:
                raise self._other_settings(number, left, right)
        return found

    def loop_for_loop(self) -> Comparison:
        name = self._old.name
        if any(step.is_stale and not step.continues_loop for step in self._old.steps):
            raise Rejected("related", f"the steps of {name} are the training loop itself, and cannot become one")
        raw = any(step.clipping for step in self._old.steps)
        old = [_received(loop, raw=raw) for loop in _loops(self._old.steps)]
        loops = _loops(self._new.steps) if self._after.hazards else [[step] for step in self._new.steps]
        new = [_received(loop, raw=raw) for loop in loops]
        old, new = (old[:-1] if self._before.stopped else old), (new[:-1] if self._after.stopped else new)
        found = self._gradients(old, new, "the sum over the loop of ")
        self._check_counts(len(old), len(new), slack=math.inf)
        is_scheduled = any(step.settings != loop.steps[0].settings for loop in old for step in loop.steps)
        taken = 0
        for number, (left, right) in enumerate(zip(old, new, strict=False), 1):
            expected = self._old.steps[taken] if is_scheduled else left.steps[0]
            taken += len(right.steps)
            if expected.settings != right.steps[0].settings:
                raise self._other_settings(number, expected, right.steps[0])
            if left.steps[-1].clipping != right.steps[-1].clipping:
                had = ", ".join(left.steps[-1].clipping) or "nothing"
                raise Rejected("related", f"step {number} of {name} is no longer preceded by the same clipping ({had})")
        count = min(len(old), len(new))
        found.summed.append((name, sum(len(loop.steps) for loop in old[:count]), count))
        return found

    def _other_settings(self, number: int, before: Step, after: Step) -> Rejected:
        pairs = zip(before.settings.split(", "), after.settings.split(", "), strict=False)
        old, new = next(((a, b) for a, b in pairs if a != b), (before.settings, after.settings))
        return Rejected("related", f"step {number} of {self._old.name} has other settings: {new} instead of {old}")

    def _check_counts(self, old: int, new: int, *, slack: float) -> None:
        """A run that was stopped may have been stopped a little earlier or later than the other."""
        too_few = new < old and (not self._after.stopped or old - new > slack)
        too_many = new > old and (not self._before.stopped or new - old > slack)
        if too_few or too_many:
            raise Rejected("related", f"{self._old.name} takes {new} steps where it should take {old}")

    def _gradients(self, old: Sequence[Received], new: Sequence[Received], summing: str) -> Comparison:
        found = Comparison()
        for key, layout in self._old.layout.items():
            if self._new.layout.get(key, layout) != layout:
                raise Rejected("related", f"{self._old.parameters[key]} is now {self._new.layout[key]}, not {layout}")
        for number, (left, right) in enumerate(zip(old, new, strict=False), 1):
            tolerance = self._tolerance
            if self._may_drift:
                tolerance = max(tolerance, min(5 * tolerance * DRIFT ** min(number, 60), MOST_DRIFT))
            floor = FLOOR * max(filter(math.isfinite, left.sizes.values()), default=0.0)
            differences = []
            for key in {**left.gradients, **right.gradients}:
                was, now = left.gradients.get(key, ()), right.gradients.get(key, ())
                if not math.isfinite(norm(was)) and not math.isfinite(norm(now)):
                    continue
                differences.append(distance(was, now))
                relative = differences[-1] / (left.sizes.get(key, 0.0) + floor) if norm(was) or floor else 0.0
                if not relative <= tolerance or (differences[-1] and not floor):
                    parameter = self._old.parameters.get(key) or self._new.parameters[key]
                    how = _how(was, now, f"{summing}what it received before")
                    raise Rejected(
                        "related", f"at step {number} of {self._old.name}, the gradient of {parameter} {how}"
                    )
                found.largest = max(found.largest, relative)
                if norm(was):
                    found.parameters.add((self._key, key))
            norms = (math.hypot(*filter(math.isfinite, map(norm, side.gradients.values()))) for side in (left, right))
            found.history.append(Update(self._old.name, number, *norms, math.hypot(*differences)))  # type: ignore[call-arg]
        return found


def _loops(steps: Sequence[Step]) -> Iterator[list[Step]]:
    loop: list[Step] = []
    for step in steps:
        if loop and not step.continues_loop:
            yield loop
            loop = []
        loop.append(step)
    yield loop


def _received(steps: Sequence[Step], *, raw: bool) -> Received:
    terms: dict[str, list[Sketch]] = {}
    for step in steps:
        for key, gradient in (step.unclipped if raw else step.gradients).items():
            terms.setdefault(key, []).extend([gradient] if gradient else [])
    sums = {
        key: parts[0] if len(parts) == 1 else list(map(sum, zip(*parts, strict=True))) for key, parts in terms.items()
    }
    return Received(sums, {key: sum(map(norm, parts)) for key, parts in terms.items()}, steps)


def norm(sketch: Sketch) -> float:
    return math.hypot(*sketch)


def distance(left: Sketch, right: Sketch) -> float:
    if not left or not right:
        return norm(left or right)
    return math.dist(left, right) if len(left) == len(right) else math.inf


def _how(was: Sketch, now: Sketch, reference: str) -> str:
    if not math.isfinite(norm(now)):
        return "is no longer finite"
    if not norm(now):
        return f"is gone: it is zero, where {reference} has norm {norm(was):.3g}"
    if not norm(was) or len(was) != len(now) or not math.isfinite(norm(was)):
        return f"has norm {norm(now):.3g}, where {reference} has norm {norm(was):.3g}"
    ratio = sum(a * b for a, b in zip(was, now, strict=True)) / norm(was) ** 2
    if distance([ratio * value for value in was], now) < 1e-3 * norm(now) and abs(ratio - 1) > 1e-2 and len(was) > 1:
        return f"is {ratio:.3g} times {reference}"
    return f"differs by {100 * distance(was, now) / norm(was):.3g}% from {reference}"


def peaks(stream: Stream) -> dict[str, float]:
    """The norm of each parameter's largest gradient."""
    found = dict.fromkeys(stream.parameters, 0.0)
    for step in stream.steps:
        for key, gradient in step.gradients.items():
            found[key] = max(found[key], norm(gradient)) if math.isfinite(norm(gradient)) else found[key]
    return found


def trained(stream: Stream) -> set[str]:
    """The parameters that some step gave more than rounding residue."""
    found = peaks(stream)
    residue = RESIDUE * max(found.values(), default=0.0)
    return {key for key, peak in found.items() if peak > residue}


def size(step: Step) -> float:
    return math.hypot(*map(norm, step.gradients.values()))
