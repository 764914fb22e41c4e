"""A way to execute some of the user's code, and what had to be guessed for it."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, Optional

from .report import Line
from .request import Program

Use = Literal[
    "failing",  # the project's own training fails at the suspect, with no guess of ours
    "trained",  # a script sends a backward through its lines
    "idle",  # the scripts run its lines, and no backward goes through them
    "seems idle",  # likewise, but parts of the scripts could not be followed
    "unknown",
]


class Guess(NamedTuple):
    """Something that the source does not bear out, and without which there is no fault."""

    about: Literal[
        "inputs",  # an argument needs a gradient
        "type",  # one is a tensor, and no number
        "training",  # a backward goes through the code at all
        "weights",  # a layer has some, and is not frozen
        "graph",  # an unknown callee neither detaches nor freezes
        "saving",  # one saves its result, or stand-ins save what the real operations do
        "branch",  # a test comes out as no run with these settings would have it
        "option",
        "calls",  # how the code is called
    ]
    condition: str
    """Completes "The code fails only if ..."."""


@dataclass(frozen=True)
class Driver:
    evidence: Literal["program", "unit", "stand-ins"]
    label: str
    """What runs, for the proof: `python train.py`, or `Block(4, 4) on a 2x4x8x8 input`."""
    program: Program
    assumptions: tuple[str, ...] = ()
    alternatives: tuple[Program, ...] = ()
    """The same code under every other consistent assumption. A verdict must hold under each."""
    variants: tuple[Program, ...] = ()
    """The same code under other settings. An edit must change no gradient there, though other faults may remain."""
    latent: tuple[Guess, ...] = ()
    file: str = ""
    function: str = ""
    """What a synthetic driver calls in `file`; nothing if it runs the file as a script."""
    is_logged: bool = False
    """It raises the error of the user's traceback, which settles its guesses."""


@dataclass(frozen=True)
class Blocked:
    """Why there is no driver."""

    reason: str
    code: Literal[
        "inference",  # the project runs the code without autograd, so any fault would be the driver's own
        "unbuilt",  # the function did not run at all, for any of its suspects
        "unreached",
    ] = "unreached"


@dataclass(frozen=True)
class Answer:
    """What a planner found for a suspect, with either kind of tensor."""

    driver: Optional[Driver]
    blocked: Optional[Blocked]
    work: float
    """What the search spent."""
    use: Use = "unknown"
    reached: frozenset[Line] = frozenset()
    """The lines that its calls ran under autograd, and in `faulty` those of a hazard. One plan may serve several."""
    faulty: frozenset[Line] = frozenset()
    frozen: tuple[str, ...] = ()
    """The parts that the project freezes, if that ends the fault."""
