"""What the parent asks of the harness, and the fork server's replies."""

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

from .hazard import Stack
from .report import Line


@dataclass(frozen=True)
class Program:
    """A script (a project file's name), a module, or a call of `main` in a module of `harness.synthetic`.

    A call receives `payload` as JSON, and gives the report's `value`.
    Every kind starts in the overlay's copy of `cwd`.
    """

    kind: Literal["script", "module", "call"]
    target: str
    args: tuple[str, ...] = ()
    payload: Any = field(default=None, hash=False)
    cwd: str = "."
    accommodate: bool = False
    """Map CUDA to the CPU where there is none, and stub missing logging and plotting packages."""
    processes: int = 1
    """More than one: a `torchrun` job."""
    environment: tuple[tuple[str, str], ...] = ()


@dataclass(frozen=True)
class TraceOptions:
    """What to do to a run, and record of it. The default is plain torch, watched from outside."""

    steps: Optional[int] = None
    """Stop after this many updates."""
    trace: bool = False
    """Snapshot saved tensors, retain graphs, and report hazards."""
    pin: bool = False
    """Nudge the weights, then put them back after every update."""
    sum_loops: bool = False
    """Count a loop that steps per stored graph as one update, and keep gradients from before clipping."""
    truncate: Literal["update", "backward"] | None = None
    """Cut the nodes that the backward of an earlier update, or any earlier iteration, traversed."""
    hold: tuple[Stack, ...] = ()
    """Operations whose results are held constant."""
    flip: tuple[Stack, ...] = ()
    """Writes to a leaf that get the other reading: to a copy instead of unrecorded, or the reverse."""
    repeats: tuple[Line, ...] = ()
    """Lines that may recompute an earlier forward."""
    lines: tuple[Line, ...] = ()
    """Lines to report as reached or not."""
    order: Optional[tuple[Stack, ...]] = None
    """Record the order of effects. The operations named are those whose results the relation lets change."""
    weights: Optional[str] = None
    """A file through which runs share the pins of weights that were used before they were initialised."""


@dataclass(frozen=True)
class Request:
    program: Program
    options: TraceOptions
    root: str
    """The user's project, and in `overlay` its scratch copy."""
    overlay: str
    scratch: str
    report: str
    """Each process adds its rank to this path."""
    log: str
    timeout: float
    patience: float
    """The time until the first backward."""
    memory: Optional[int]
    threads: int
    guard: bool
    preload: frozenset[str]


@dataclass(frozen=True)
class Greeting:
    problem: Optional[str]
    """Why this interpreter cannot run anything."""


@dataclass(frozen=True)
class Reply:
    exits: list[Optional[int]]
    """Each process's exit code: None for one that had to be killed."""
