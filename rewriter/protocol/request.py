"""What the parent asks of the harness, and the fork server's replies."""

from dataclasses import dataclass, field
from typing import Any, Literal, Optional

from .hazard import Stack
from .report import Line


@dataclass(frozen=True)
class Program:
    """A script (a project file's name), a module, a shell command, or a call of a `main` in `harness.synthetic`.

    A call receives `payload` as JSON, and gives the report's `value`.
    Every kind starts in the overlay's copy of `cwd`.
    """

    kind: Literal["script", "module", "shell", "call"]
    target: str
    args: tuple[str, ...] = ()
    payload: Any = field(default=None, hash=False)
    cwd: str = "."
    accommodate: bool = False
    """Map CUDA to the CPU where there is none, and stub missing logging and plotting packages."""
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
    truncate: Optional[Literal["update", "backward"]] = None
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
    keep_graphs: bool = False
    """Keep even a large graph after its backward, at the price of twice the memory."""
    brief: Optional[int] = None
    """Stop after this many updates already, if the run is costly and has only shown overwritten tensors."""
    copy_saved: tuple[str, ...] = ()
    """Without a trace: copy what autograd saves of these kinds (`RunReport.overwritten_kinds`), and nothing more."""
    count_only: bool = False
    """Without `steps`: run on, and only count the backwards."""


@dataclass(frozen=True)
class Request:
    program: Program
    options: TraceOptions
    root: str
    """The user's project. The run finds its own version of it at `overlay`."""
    overlay: str
    layer: Optional[str]
    """A folder of edited files, to lay over the project where it is. None if `overlay` is a copy."""
    scratch: str
    shared: str
    """A folder that outlasts the run, and that the runs of other sandboxes use too."""
    results: str
    """A folder for the output, and for each process's marks and report."""
    timeout: float
    patience: float
    """The time until the first backward."""
    memory: int
    cap: int
    """What a run may write. Both are in megabytes."""
    threads: int
    guard: bool
    is_distributed: bool
    """It may need the loopback network, even where that cannot be made private."""
    preload: frozenset[str]


@dataclass(frozen=True)
class Attachment:
    """What a run's first process tells the others."""

    request: Request
    writable: list[str]
    has_loopback: bool
    is_confined: bool
    """The kernel guards the run too."""
    started: float


@dataclass(frozen=True)
class Greeting:
    problem: Optional[str]
    """Why this interpreter cannot run anything."""


@dataclass(frozen=True)
class ServerHome:
    """The first thing that a new server is told: its folder, and the variables that point there."""

    folder: str
    environment: dict[str, str]


@dataclass(frozen=True)
class Reply:
    state: Literal["running", "ended", "killed", "lost"]
    number: int
    """The backwards so far, or the exit code of the first process; of the server, if that is lost."""


SHARED_FOLDER = "REWRITER_SHARED"
"""The variable that tells a call of `Request.shared`."""

NOT_ISOLATED = 71
"""The exit code of a first process that could not lay the `layer`, and so ran nothing."""
