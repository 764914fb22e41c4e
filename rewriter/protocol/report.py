"""What a run reports. Each process writes one report, and the parent joins them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, NamedTuple, Optional

from .codec import Sketch
from .hazard import Frame, Hazard, Stack

Line = tuple[str, int]


@dataclass(frozen=True)
class Failure:
    kind: Literal[
        "autograd",  # an error of the family that we repair
        "exception",  # any other that the program raised
        "bug",  # one that we raised
        "exit",
        "input",
        "guard",
        "limit",  # of memory or disk
        "timeout",
        "crash",
    ]
    message: str
    stack: Stack = ()
    error: str = ""
    """The name of the exception's class."""
    module: str = ""
    """The module that could not be found."""
    in_backward: bool = False
    """A backward raised it, as one does that meets a saved index which has since moved out of range."""
    in_test: bool = False
    """It was raised while pytest ran a test, which may have been waiting for it."""


@dataclass(frozen=True)
class Step:
    """What one update received."""

    gradients: dict[str, Sketch]
    settings: str
    unclipped: dict[str, Sketch]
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
    parameters: dict[str, str]
    """Key in `Step.gradients`: name for people."""
    layout: dict[str, str]
    """Key: dtype and shape."""
    steps: list[Step]


@dataclass
class LeafWrite:
    """How a refused write to a leaf behaved over the run, which tells an update from part of a forward."""

    stack: Stack
    is_copied: bool
    is_rebinding: bool
    is_early: bool
    is_parameter: bool
    in_forward: bool
    settles: bool = True
    """It is a projection, a fixed mask or a moving average, and so makes sense however often it is made."""
    repeats: bool = False
    feeds_backward: bool = False
    is_beside_backward: bool = False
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
class Observations:
    """What one process computed, in order. It is compared with the process of the same rank in another run."""

    stopped: bool = False
    """It was ended by `--steps` or `--timeout`, not by itself."""
    losses: tuple[float, ...] = ()
    schedule: tuple[tuple[str, int, int], ...] = ()
    """Each step, by its optimizer, and each "write" to weights: how many weight reads and backwards came before."""
    dtypes: Mapping[Line, frozenset[tuple[str, ...]]] = field(default_factory=dict)
    """What each line ran: an operation, then the dtypes of its operands and of its result."""
    shapes: Mapping[Line, str] = field(default_factory=dict)
    reads: Mapping[Line, list[Read]] = field(default_factory=dict)
    """The values that each line took out of torch."""
    printed: str = ""
    states: tuple[Mapping[str, Sketch], ...] = ()
    """What the program kept after each update, by name."""
    final_state: Mapping[str, Sketch] = field(default_factory=dict)
    events: Mapping[str, tuple[str, list[Event]]] = field(default_factory=dict)
    """For each weight: its name for people, and what happened to it."""
    loss_ages: tuple[Mapping[str, int], ...] = ()
    forward_ages: tuple[int, ...] = ()
    """For each backward: how many entries of `schedule` came before the last use of a weight in its graph."""
    gradients_taken: int = 0
    """The calls of `autograd.grad` that built no graph, and so may stand for a backward."""


@dataclass(frozen=True)
class RunReport:
    processes: tuple[Observations, ...] = (Observations(),)
    value: Any = None
    failure: Optional[Failure] = None
    output: str = ""
    notes: tuple[str, ...] = ()
    files: frozenset[str] = frozenset()
    preload: frozenset[str] = frozenset()
    """Slow packages that it imported, for the fork server to take over."""
    work: int = 0
    retraced: int = 0
    """How often a backward ran a node that an earlier one had run."""
    reached: frozenset[Line] = frozenset()
    streams: Mapping[str, Stream] = field(default_factory=dict)
    waiting: Mapping[str, str] = field(default_factory=dict)
    """Parameters that received a gradient but no step, each with the name of its optimizer."""
    loss_dtypes: frozenset[str] = frozenset()
    caught: Optional[Failure] = None
    """An autograd error that a backward raised, whether or not the program then handled it."""
    hazards: tuple[Hazard, ...] = ()
    unsupported: tuple[tuple[str, Stack], ...] = ()
    """Features under which a snapshot is no reference."""
    switched_off: tuple[str, ...] = ()
    """Features that mean nothing to the program, and that the trace ran without."""
    lost_graph: bool = False
    """A backward needed a graph that was released to save memory."""
    overwritten_kinds: frozenset[str] = frozenset()
    """What kind of operation made each saved tensor that was overwritten."""
    was_brief: bool = False
    """It stopped as `TraceOptions.brief` allows."""
    leaf_writes: tuple[LeafWrite, ...] = ()
    augmented: tuple[Hazard, ...] = ()
    """Augmented assignments that acted on a tensor in a graph, harmful or not."""
    targets: tuple[Stack, ...] = ()
    """The operations behind values that a network gave once, and that it is then trained against."""
    rollout: tuple[Stack, ...] = ()
    """The operations that built the stale graph of a backward which holds an old value."""
    outdated: tuple[Stack, ...] = ()
    """Operations that fed a second update although their weights had changed, with no error."""
    cached: tuple[Stack, ...] = ()
    """Operations whose graph one backward call ran through in several updates."""
    stale_only: tuple[Stack, ...] = ()
    """The operations that serve only a backward with a stale graph, and so may be evaluated anew."""
    needless_repeats: tuple[Stack, ...] = ()
    dead_terms: tuple[Stack, ...] = ()
    """Loss terms that a cut left without any gradient."""
    retained: frozenset[Frame] = frozenset()
    """Each backward that kept its graph, and in `reused` those whose graph a later one used."""
    reused: frozenset[Frame] = frozenset()
    backward_lines: frozenset[Line] = frozenset()
    step_lines: frozenset[Line] = frozenset()

    @property
    def stopped(self) -> bool:
        return any(process.stopped for process in self.processes)

    @property
    def backwards(self) -> int:
        return max(len(process.losses) for process in self.processes)


@dataclass(frozen=True)
class ProcessReport:
    report: RunReport
    order: tuple[str, ...]
    """Sorts the processes alike in every run: by rank, by who spawned them, and only then by time."""
    is_leader: bool
    is_worker: bool
    """`multiprocessing` started it."""


def joined(reports: Sequence[RunReport]) -> RunReport:
    """One report for a job. Each field takes in every process, in the way that its type suggests."""
    if sum(bool(report.streams) for report in reports) > 1:
        reports = [_of_rank(report, rank) for rank, report in enumerate(reports)]
    merged = {each.name: _merged([getattr(report, each.name) for report in reports]) for each in fields(RunReport)}
    merged["processes"] = tuple(process for report in reports for process in report.processes)
    for name in ("hazards", "augmented"):
        distinct: dict[object, Hazard] = {}
        for hazard in merged[name]:
            distinct.setdefault((hazard.kind, hazard.changed, hazard.backward), hazard)
        merged[name] = tuple(distinct.values())
    return RunReport(**merged)


def _of_rank(report: RunReport, rank: int) -> RunReport:
    streams = {f"{rank}/{key}": replace(s, name=f"{s.name} in process {rank}") for key, s in report.streams.items()}
    return replace(report, streams=streams, waiting={f"{rank}/{key}": name for key, name in report.waiting.items()})


def _merged(values: list[Any]) -> Any:
    first = values[0]
    if isinstance(first, tuple):
        return first + tuple(item for value in values[1:] for item in value if item not in first)
    if isinstance(first, frozenset):
        return first.union(*values)
    if isinstance(first, dict):
        return {key: item for value in values for key, item in value.items()}
    return max(values) if isinstance(first, int) else next((value for value in values if value), first)
