"""What `check`, `fix`, `diagnose` and `verify` return. Paths are relative to the working directory, with `/`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

Status = Literal["suspect", "fixed", "fixable", "unsafe", "unrepaired", "unreproduced", "unreached"]
Evidence = Literal["program", "unit", "stand-ins"]
Role = Literal["saved", "changed", "backward"]
Choice = Literal["accept", "skip", "another", "quit"]

STRONGEST_FIRST: tuple[Evidence, ...] = ("program", "unit", "stand-ins")


@dataclass(frozen=True)
class Place:
    """One line of a fault's story. In a notebook, `line` counts within `cell`."""

    role: Role
    path: str
    line: int
    cell: int | None = None
    code: str = ""
    callers: tuple[str, ...] = ()
    """The calls that led here, innermost first, each as `path:line`."""
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None
    """Columns count characters from 1. The end is the first character after the code."""


@dataclass(frozen=True)
class Update:
    """The gradient norm that one update received before and after an edit."""

    optimizer: str
    step: int
    before: float
    after: float
    difference: float


@dataclass(frozen=True)
class Proof:
    """What the verifier ran and compared."""

    ran: str
    updates: int
    parameters: int
    largest_difference: float
    """Relative to the size of the parameter's gradient."""
    history: tuple[Update, ...] = ()


@dataclass(frozen=True)
class Finding:
    """One fault or suspect, and what became of it."""

    rule: str
    message: str
    path: str
    line: int
    status: Status
    related: tuple[Place, ...] = ()
    cell: int | None = None
    evidence: Evidence | None = None
    relation: str | None = None
    repair: str | None = None
    """The edit in one sentence."""
    patch: str | None = None
    proof: Proof | None = None
    reason: str | None = None
    """Why there is no written repair, and what to do next."""
    notes: tuple[str, ...] = ()
    """What changes in training, and what was assumed."""
    column: int | None = None
    end_line: int | None = None
    end_column: int | None = None


@dataclass(frozen=True)
class Skipped:
    """A file or a command that could not be used."""

    path: str
    reason: str


@dataclass(frozen=True)
class Result:
    findings: tuple[Finding, ...] = ()
    skipped: tuple[Skipped, ...] = ()
    patch: str = ""
    """Every verified repair that the settings allow, as one patch."""
    ran: tuple[str, ...] = ()
    """One line on each program that ran without a fault, and on what was left untried."""


@dataclass(frozen=True)
class Verdict:
    """The judgement on a repair made by hand."""

    accepted: bool
    reason: str
    relation: str | None = None
    proof: Proof | None = None
    notes: tuple[str, ...] = ()
    judged: bool = True
    """False if the repair was shown neither right nor wrong. It is then not accepted."""
