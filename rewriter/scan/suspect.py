"""A place that static analysis distrusts."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Fault = Literal[
    "overwritten",  # a saved tensor is written before its backward
    "leaf-write",  # a leaf that needs a gradient is written while autograd records
    "view-write",  # one of several views from one call is written
    "stepped",  # a backward needs weights that a step has changed, or a graph that a backward has freed
    "step-loop",  # a loop steps once per stored graph
    "carried",  # state keeps the graph of the previous update
    "derived-once",  # a tensor computed once from parameters is used by every update
    "rollout",  # old values of a rollout keep their graph
]


@dataclass(frozen=True)
class Site:
    """A line of a project file's text, and the `Class.method` around it ("" at the top level)."""

    file: str
    line: int
    scope: str = ""


@dataclass(frozen=True)
class Suspect:
    fault: Fault
    rule: str
    message: str
    site: Site
    saved: Site | None = None
    changed: Site | None = None
    backward: Site | None = None
    via: tuple[Site, ...] = ()
    """Calls that join the sites above, outermost first: where a driver should start."""
    confident: bool = True
    """`check` reports only these; `fix` also tries to reproduce the others."""
    is_fed: bool = False
    """Every argument of its function is taken to need a gradient, as it may when a library calls it."""
    is_sighted: bool = False
    """Only a run on stand-ins speaks for it."""
    producer: str = ""
    """The operation that made the tensor, if a traceback names it."""


@dataclass(frozen=True)
class Report:
    """What the walks that start in one file found."""

    suspects: tuple[Suspect, ...]
    problem: str | None
    """Why the file could not be analysed."""
    read: tuple[str, ...]
    """The files that the result depends on."""
