"""Every decision that one run needs, by name and never by line, so that it holds for an edited program too."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Plan:
    file: str
    scope: str = ""
    """The function or `Class.method` to call repeatedly; "" runs the file as a script."""
    trains: bool = True
    """False: the entry has no backward of its own, so one is run on what it returns."""
    takes_data: bool = False
    """No layer comes before the entry."""
    defaults: bool = True
    """Options, of the command line or of the entry's constructor, take their defaults; otherwise they are unknown."""
    choices: dict[str, bool] = field(default_factory=dict)
    """Answers to questions about unknown settings."""
    wanted: list[str] = field(default_factory=list)
    """The classes to pick where an unknown setting selects one by name."""
    forced: dict[str, bool] = field(default_factory=dict)
    """Tests that never came out as the suspect needs, and the outcome that they are given."""
    periodic: bool = False
    """A forced threshold is met every few times, as by a buffer that is emptied, instead of from some time on."""
    joined: bool = False
    """The results of an unknown call share one graph."""
    detaching: list[str] = field(default_factory=list)
    """Unknown callees that take what they are given out of the graph."""
    weightless: list[str] = field(default_factory=list)
    """Unknown layers that have nothing to train."""
    copying: bool = False
    """An unknown index is a list, and a cast changes the dtype, so both copy."""
    owners: dict[str, list[str]] | None = None
    """For optimizers built out of sight: the unknown callees that each one owns."""
    missing: dict[str, list[str]] = field(default_factory=dict)
    """By class, attributes that are read but were never set; under "", such global names. They are unknowns."""
    outer: str | None = None
    """The outermost training loop, which runs for as long as is needed."""
    stop: tuple[str, int] | None = None
    """The run ends when this loop begins an iteration for this time: a clock that no repair shifts."""
    tolerated: list[str] | None = None
    """Statements that stand-ins cannot execute. Any other failure is the program's; None tolerates all."""
    functions: list[str] | None = None
    """The functions that run, and so are worth transforming; None means all."""


def key_of(file: str, scope: str, text: str) -> str:
    """How a plan names a statement, a test or a loop; with no text, a function."""
    return f"{file}:{scope}:{text}"


def scope_of(key: str) -> str:
    return ":".join(key.split(":", 2)[:2])


def text_of(key: str) -> str:
    return key.split(":", 2)[2]
