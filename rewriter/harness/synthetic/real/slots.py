"""The places where the code asks for a value, and recipes for the plain kinds."""

from __future__ import annotations

import inspect
from dataclasses import dataclass, field
from typing import Any

from ....protocol.real import ValueRecipe

MISSING: Any = inspect.Parameter.empty


def code(value: object) -> ValueRecipe:
    return ValueRecipe("code", repr(value))


def tensor(shape: tuple[int, ...], fill: str) -> ValueRecipe:
    return ValueRecipe("tensor", fill, "", tuple(shape))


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
