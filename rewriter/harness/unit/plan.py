"""A plan: what to build and call, and a value for everything that the code asks for."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

MISSING: Any = inspect.Parameter.empty


class Value(NamedTuple):
    """How to make one value.

    kind     text                          file               shape
    default                                                   (the argument is left out)
    code     an expression                 whose names it uses
    tensor   how it is filled                                 its shape
    list                                                      (its length,)
    options  an object whose fields are made on demand
    layer    a stand-in for a network that the project does not define
    new      a class or function to call   where it is defined
    same     the path of another tensor
    result   how a stand-in reshapes                          (the width that it gives, how many tensors)
    """

    kind: str
    text: str = ""
    file: str = ""
    shape: tuple[int, ...] = ()


Choices = Mapping[str, Value]
"""By path: `self.width` for a constructor's argument, `call.x` for the call's, `self.config.depth` for a field."""


def code(value: object) -> Value:
    return Value("code", repr(value))


def tensor(shape: tuple[int, ...], fill: str) -> Value:
    return Value("tensor", fill, "", tuple(shape))


@dataclass(frozen=True)
class Slot:
    """A place where the code asks for a value."""

    path: str
    name: str
    callee: str = ""
    file: str = ""
    default: Any = field(default=MISSING, compare=False)
    annotation: str = ""

    @property
    def in_call(self) -> bool:
        return self.path.startswith("call.")


@dataclass(frozen=True)
class Stop:
    """An error, unrelated to the suspect, at which the call ends; the variables still in use are its result."""

    message: str
    variables: list[list[str]]
    """For each frame that `frames.callers` gives."""
    place: str


@dataclass(frozen=True)
class Plan:
    file: str
    function: str
    choices: Choices
    computed: list[str]
    """The parameters whose tensors need a gradient."""
    threaded: dict[str, Any]
    untrained: list[int]
    calls: int = 1
    updates: int = 1
    keep_state: bool = False
    """Whether tensors that the object keeps from one update to the next keep their graph."""
    train_parameters: bool = False
    """Whether the loss is formed from the parameters, for code that only sets them up."""
    read_arguments: list[tuple[str, str, str]] = field(default_factory=list)
    """File, function and parameter of each written argument that a caller is taken to read."""
    read_state: list[str] = field(default_factory=list)
    stop: Stop | None = None
    frozen: list[str] = field(default_factory=list)
    """Parts that have nothing to train: attributes by their name, and stand-in layers by their path."""

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> Plan:
        chosen = fields["choices"].items()
        choices = {path: Value(kind, text, file, tuple(shape)) for path, (kind, text, file, shape) in chosen}
        return cls(**{**fields, "choices": choices, "stop": fields["stop"] and Stop(**fields["stop"])})
