"""For a driver on shapeless tensors: what its planner is told, and the plan that it makes."""

from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Optional

from .hazard import Kind
from .report import Line


@dataclass(frozen=True)
class ShapelessPlan:
    """Every decision that one run needs, by name and never by line, so that it holds for an edited program too."""

    file: str
    scope: str = ""
    """The function or `Class.method` to call repeatedly; "" runs the file as a script."""
    trains: bool = True
    """False: the entry has no backward of its own, so one is run on what it returns."""
    takes_data: bool = False
    """No layer comes before the entry."""
    is_fed: bool = False
    """One does, although the entry is a plain function."""
    defaults: bool = True
    """Options, of the command line or of the entry's constructor, take their defaults; otherwise they are unknown."""
    instances: dict[str, tuple[str, str]] = field(default_factory=dict)
    """By name, arguments that are no unknowns: the file and the class of which the project passes an instance."""
    passes_all: bool = False
    """The entry is also given an unknown for each argument that is None by default."""
    only_writes: bool = False
    """The run has no backward, and writes to leaves. One is added at its end, on what they then hold."""
    choices: dict[str, bool] = field(default_factory=dict)
    """Answers to questions about unknown settings."""
    wanted: list[str] = field(default_factory=list)
    """The classes and functions to pick where an unknown setting selects one by name."""
    named: dict[str, list[str]] = field(default_factory=dict)
    """By key, the words in the project's settings files by which its code can select something."""
    forced: dict[str, bool] = field(default_factory=dict)
    """Tests that never came out as the suspect needs, and the outcome that they are given."""
    leaving: list[str] = field(default_factory=list)
    """Tests whose made-up comparison may end a function early, as the test of a cache does."""
    periodic: bool = False
    """A forced threshold is met every few times, as by a buffer that is emptied, instead of from some time on."""
    rare_flags: bool = False
    """A flag such as `done` is true less often, so that a rollout of a few steps may end before its episode."""
    joined: bool = False
    """The results of an unknown call share one graph."""
    detaching: list[str] = field(default_factory=list)
    """Unknown callees that take what they are given out of the graph."""
    saving: Literal["none", "activations", "all"] = "activations"
    """The unknown callees that save their result, as a ReLU or a softmax does."""
    weightless: list[str] = field(default_factory=list)
    """Unknown layers that have nothing to train."""
    weighted: list[str] = field(default_factory=list)
    """Unknown callees that have weights, although nothing shows it: a pretrained network that is not frozen."""
    hooked: list[str] = field(default_factory=list)
    """Unknown layers that are frozen, and whose output a hook makes a leaf that needs a gradient."""
    copying: bool = False
    """An unknown index is a list, and a cast changes the dtype, so both copy."""
    owners: Optional[dict[str, list[str]]] = None
    """For optimizers built out of sight: the unknown callees that each one owns."""
    missing: dict[str, list[str]] = field(default_factory=dict)
    """By class, attributes that are read but were never set; under "", such global names. They are unknowns."""
    outer: Optional[str] = None
    """The outermost training loop, which runs for as long as is needed."""
    stop: Optional[tuple[str, int]] = None
    """The run ends when this loop begins an iteration for this time: a clock that no repair shifts."""
    cuts: list[tuple[str, int]] = field(default_factory=list)
    """By the same clock, where training loops end early that come before the suspect and only repeat themselves."""
    costly: dict[str, int] = field(default_factory=dict)
    """Loops that end after so many turns, since nested in others they would take most of the run."""
    tolerated: Optional[list[str]] = None
    """Statements that stand-ins cannot execute. Any other failure is the program's; None tolerates all."""
    keywords: list[str] = field(default_factory=list)
    """Those that the project gives to the `backward` of an unknown, which need take no other."""
    functions: Optional[list[str]] = None
    """The functions that run, and so are worth transforming; None means all."""


class Branch(NamedTuple):
    """An `if` on the way to the suspect, the outcome that leads there, and how many calls away it is."""

    file: str
    line: int
    wanted: bool
    distance: int


@dataclass(frozen=True)
class ShapelessBrief:
    targets: list[Line]
    entries: list[ShapelessPlan]
    """Where a run could start, those that show most of the program first."""
    guards: list[Branch]
    detours: dict[Line, list[Branch]]
    """Calls of the suspect's function from branches beside one another, each with its own guards."""
    insist_on: list[str]
    """The suspect's functions, if a first clean run should not be the end of the matter."""
    is_about_a_leaf: bool = False
    settings: dict[str, list[str]] = field(default_factory=dict)
    """The values in the project's settings files."""
    work: float = 0.0


@dataclass(frozen=True)
class SurveyBrief:
    ways: list[ShapelessBrief]
    """Each to one line that should run in training."""
    work: float


class Sighting(NamedTuple):
    """Where plain torch would have failed. A backward that the driver adds has no line."""

    kind: Kind
    changed: Optional[Line]
    saved: Optional[Line]
    backward: Optional[Line]
    is_fed: bool

    @property
    def cause(self) -> Optional[Line]:
        return self.changed or self.backward or self.saved


@dataclass(frozen=True)
class SurveyReport:
    sightings: list[Sighting]
    trained: frozenset[Line]
    untried: frozenset[Line]
    """The goals that the work did not suffice for."""


def key_of(file: str, scope: str, text: str) -> str:
    """How a plan names a statement, a test or a loop; with no text, a function."""
    return f"{file}:{scope}:{text}"


def scope_of(key: str) -> str:
    return ":".join(key.split(":", 2)[:2])


def text_of(key: str) -> str:
    return key.split(":", 2)[2]
