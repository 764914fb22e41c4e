"""What a run reports, as types. The only place that knows the harness's JSON."""

from __future__ import annotations

import base64
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from codemods.hazard import Backward, Crossing, Frame, Hazard, Holder, Save, Stack, StaleGraph, Write

Line = tuple[str, int]
Sketch = Sequence[float]
"""A tensor's values if they are few, else a fixed random projection of them. Empty stands for zero."""


@dataclass(frozen=True)
class Failure:
    kind: Literal["exception", "exit", "input", "guard", "timeout", "crash"]
    message: str
    stack: Stack = ()


@dataclass(frozen=True)
class Step:
    """What one update received."""

    gradients: Mapping[str, Sketch]
    settings: str
    unclipped: Mapping[str, Sketch]
    clipping: tuple[str, ...]
    continues_loop: bool
    """It consumed another of the graphs that were stored before the previous step."""
    is_stale: bool
    """Its backward needed weights that this optimizer had changed."""


@dataclass(frozen=True)
class Stream:
    """The updates of one optimizer, of hand-written code, or the results of backwards that nothing steps on."""

    kind: Literal["optimizer", "by hand", "backward"]
    name: str
    parameters: Mapping[str, str]
    """Key in `Step.gradients`: name for people."""
    layout: Mapping[str, str]
    """Key: dtype and shape."""
    steps: tuple[Step, ...]


@dataclass(frozen=True)
class LeafWrite:
    """How a refused write to a leaf behaved over the run, which tells an update from part of a forward."""

    stack: Stack
    is_copied: bool
    is_rebinding: bool
    is_early: bool
    is_parameter: bool
    in_forward: bool
    settles: bool
    """It is a projection, a fixed mask or a moving average, and so makes sense however often it is made."""
    repeats: bool
    feeds_backward: bool
    is_beside_backward: bool
    """It stands in the function that runs the backward, or in one of its callers."""


class Read(NamedTuple):
    """A value that left torch."""

    value: Sketch
    ages: Mapping[str, int]
    """For each optimizer, how often its weights had changed when they went into the value."""
    may_change: bool


class Event(NamedTuple):
    """Something that happened to a weight. A write gives its call, and the values that it left."""

    kind: Literal["step", "write", "read", "forward"]
    call: str
    value: Sketch


@dataclass(frozen=True)
class Run:
    value: Any = None
    failure: Failure | None = None
    output: str = ""
    stopped: bool = False
    """It was ended by `--steps` or `--timeout`, not by itself."""
    notes: tuple[str, ...] = ()
    files: frozenset[str] = frozenset()
    reached: frozenset[Line] = frozenset()
    streams: Mapping[str, Stream] = field(default_factory=dict)
    losses: tuple[float, ...] = ()
    loss_dtypes: frozenset[str] = frozenset()
    caught: Failure | None = None
    """An autograd error that a backward raised, whether or not the program then handled it."""
    hazards: tuple[Hazard, ...] = ()
    unjudged: tuple[tuple[str, Stack], ...] = ()
    """Features under which a snapshot is no reference."""
    leaf_writes: tuple[LeafWrite, ...] = ()
    augmented: tuple[Hazard, ...] = ()
    """Augmented assignments that acted on a tensor in a graph, harmful or not."""
    rollout: tuple[Stack, ...] = ()
    """The operations that built the stale graph of a backward which holds an old value."""
    outdated: tuple[Stack, ...] = ()
    """Operations that fed a second update although their weights had changed, with no error."""
    cached: tuple[Stack, ...] = ()
    """Operations whose graph one backward call ran through in several updates."""
    dead_terms: tuple[Stack, ...] = ()
    """Loss terms that a cut left without any gradient."""
    retained: Mapping[Frame, bool] = field(default_factory=dict)
    """Each backward that kept its graph: did a later one use it?"""
    backward_lines: frozenset[Line] = frozenset()
    step_lines: frozenset[Line] = frozenset()
    schedule: tuple[tuple[str, int, int], ...] = ()
    """Each step, by its optimizer, and each "write" to weights: how many weight reads and backwards came before."""
    dtypes: Mapping[Line, frozenset[tuple[str, ...]]] = field(default_factory=dict)
    """What each line ran: an operation, then the dtypes of its operands and of its result."""
    shapes: Mapping[Line, str] = field(default_factory=dict)
    reads: Mapping[Line, Sequence[Read]] = field(default_factory=dict)
    """The values that each line took out of torch."""
    printed: str = ""
    states: tuple[Mapping[str, Sketch], ...] = ()
    """What the program kept after each update, by name."""
    final_state: Mapping[str, Sketch] = field(default_factory=dict)
    events: Mapping[str, tuple[str, Sequence[Event]]] = field(default_factory=dict)
    """For each weight: its name for people, and what happened to it."""
    loss_ages: tuple[Mapping[str, int], ...] = ()
    stale_only: tuple[Stack, ...] = ()
    """The operations that serve only a backward with a stale graph, and so may be evaluated anew."""
    needless_repeats: tuple[Stack, ...] = ()
    work: int = 0
    waiting: Mapping[str, str] = field(default_factory=dict)
    """Parameters that received a gradient but no step, each with the name of its optimizer."""


def read_run(reports: Sequence[dict[str, Any]], output: str) -> Run:
    """Join the reports of a job's processes. What is keyed by line is the first one's."""
    first = reports[0]

    def every(key: str) -> list[Any]:
        return [item for report in reports for item in report.get(key, ())]

    def any_failure(key: str) -> Failure | None:
        found = next((report[key] for report in reports if report.get(key)), None)
        return None if found is None else Failure(found["kind"], found["message"], _stack(found["stack"]))

    hazards: dict[tuple[str, Stack, Stack], Hazard] = {}
    for hazard in map(_hazard, every("hazards")):
        hazards.setdefault((hazard.kind, hazard.changed, hazard.backward), hazard)
    return Run(
        value=first.get("value"),
        failure=any_failure("failure"),
        output=output,
        stopped=any(report.get("stopped") for report in reports),
        notes=tuple(dict.fromkeys(every("notes"))),
        files=frozenset(every("files")),
        reached=frozenset((file, line) for file, line in every("reached")),
        streams={
            f"{rank}/{key}": _stream(stream, f" in process {rank}" if len(reports) > 1 else "")
            for rank, report in enumerate(reports)
            for key, stream in report.get("streams", {}).items()
        },
        losses=tuple(first.get("losses", ())),
        loss_dtypes=frozenset(every("loss_dtypes")),
        caught=any_failure("caught"),
        hazards=tuple(hazards.values()),
        unjudged=tuple(dict.fromkeys((what, _stack(stack)) for what, stack in every("unjudged"))),
        leaf_writes=tuple(LeafWrite(**{**w, "stack": _stack(w["stack"])}) for w in first.get("leaf_writes", ())),
        augmented=tuple(map(_hazard, first.get("augmented", ()))),
        rollout=tuple(dict.fromkeys(map(_stack, every("rollout")))),
        outdated=tuple(map(_stack, every("outdated"))),
        cached=tuple(map(_stack, every("cached"))),
        dead_terms=tuple(map(_stack, every("dead_terms"))),
        retained={Frame(*frame): used for frame, used in first.get("retained", ())},
        backward_lines=frozenset((file, line) for file, line in every("backward_lines")),
        step_lines=frozenset((file, line) for file, line in every("step_lines")),
        schedule=tuple(map(tuple, first.get("schedule", ()))),
        dtypes={(file, line): frozenset(map(tuple, dtypes)) for file, line, dtypes in first.get("dtypes", ())},
        shapes={(file, line): shape for file, line, shape in first.get("shapes", ())},
        reads={
            (file, line): [Read(_sketch(value), *origin) for value, origin in values]
            for file, line, values in first.get("reads", ())
        },
        printed=first.get("printed", ""),
        states=tuple(map(_sketches, first.get("states", ()))),
        final_state=_sketches(first.get("final_state", {})),
        events={
            name.partition(" ")[0]: (name.partition(" ")[2], [Event(k, call, _sketch(v)) for k, call, v in events])
            for name, events in first.get("events", {}).items()
        },
        loss_ages=tuple(first.get("loss_ages", ())),
        stale_only=tuple(sorted(map(_stack, first.get("stale_only", ())), key=repr)),
        needless_repeats=tuple(map(_stack, every("needless_repeats"))),
        work=first.get("work", 0),
        waiting=first.get("waiting", {}),
    )


def _stack(frames: Sequence[Sequence[Any]]) -> Stack:
    return tuple(Frame(*frame) for frame in frames)


def _sketch(packed: str) -> Sketch:
    return array("d", base64.b64decode(packed))


def _sketches(packed: Mapping[str, str]) -> dict[str, Sketch]:
    return {key: _sketch(value) for key, value in packed.items()}


def _stream(stream: dict[str, Any], suffix: str) -> Stream:
    steps = tuple(
        Step(
            gradients=_sketches(step["gradients"]),
            settings=step["settings"],
            unclipped=_sketches(step["unclipped"]),
            clipping=tuple(step["clipping"]),
            continues_loop=step["continues_loop"],
            is_stale=step["is_stale"],
        )
        for step in stream["steps"]
    )
    return Stream(stream["kind"], stream["name"] + suffix, stream["parameters"], stream["layout"], steps)


def _hazard(seen: dict[str, Any]) -> Hazard:
    write = seen.get("write", {})
    return Hazard(
        kind=seen["kind"],
        changed=_stack(seen["changed"]),
        saves=tuple(Save(_stack(stack), result, tuple(aliases)) for stack, result, aliases in seen.get("saves", ())),
        backward=_stack(seen.get("backward", ())),
        is_silent=seen.get("is_silent", False),
        write=Write(**{**write, "module": _stack(write.get("module", ()))}),
        graph=_graph(seen["graph"]) if seen.get("graph") else StaleGraph(),
    )


def _graph(graph: dict[str, Any]) -> StaleGraph:
    def backward(call: Sequence[Any]) -> Backward:
        return Backward(_stack(call[0]), call[1])

    crossings = tuple(
        Crossing(
            _stack(producer),
            _stack(consumer),
            tuple(Holder(_stack(stack), expression, tuple(nesting)) for stack, expression, nesting in holders),
            is_scalar,
        )
        for producer, consumer, holders, is_scalar in graph["crossings"]
    )
    return StaleGraph(
        built=tuple(map(_stack, graph["built"])),
        crossings=crossings,
        needed_by=backward(graph["needed_by"]),
        earlier=backward(graph["earlier"]) if graph["earlier"] else None,
        **graph["flags"],
    )
