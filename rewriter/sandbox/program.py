"""What the sandbox can run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from codemods.hazard import Stack


@dataclass(frozen=True)
class Program:
    """A script (a project file's name), a module, or a call of `module:function` in the harness.

    A call receives `payload` and may return JSON. Every kind starts in the overlay's copy of `cwd`.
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
class Probe:
    """What to do to a run, and record of it. The default is plain torch, watched from outside."""

    steps: int | None = None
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
    repeats: tuple[tuple[str, int], ...] = ()
    """Lines that may recompute an earlier forward."""
    lines: tuple[tuple[str, int], ...] = ()
    """Lines to report as reached or not."""
    order: tuple[Stack, ...] | None = None
    """Record the order of effects. The operations named are those whose results the relation lets change."""
    weights: str | None = None
    """A file through which runs share the pins of weights that were used before they were initialised."""
