"""What a codemod is, what it proposes, and how codemods are found."""

from __future__ import annotations

import functools
import importlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import codemods
from rewriter.protocol.hazard import Hazard

if TYPE_CHECKING:
    from codemods.syntax.code import Code

RelationName = Literal["same", "summed", "leaf", "truncated", "constant"]
UNSAFE: frozenset[RelationName] = frozenset({"truncated", "constant"})


@dataclass(frozen=True)
class Candidate:
    texts: Mapping[str, str]
    """The new text of each edited file."""
    summary: str
    notes: tuple[str, ...] = ()
    covers_unrun: bool = False
    """It also edits branches that a run may not take, in a way that is right by construction."""


@dataclass(frozen=True)
class Codemod:
    name: str
    preference: int
    """Lower is tried first."""
    relation: RelationName
    applies: Callable[[Hazard], bool]
    propose: Callable[[Hazard, Code], Iterator[Candidate]]


@functools.cache
def discover() -> tuple[Codemod, ...]:
    found = (
        importlib.import_module(f"{codemods.__name__}.{rule.replace('-', '_')}").CODEMOD for rule in codemods.rules()
    )
    return tuple(sorted(found, key=lambda codemod: codemod.preference))
