"""How an edited program's gradients may relate to the original's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from codemods.interface.codemod import RelationName
from rewriter.protocol.report import RunReport
from rewriter.protocol.request import TraceOptions


def _unaltered(trace: RunReport, options: TraceOptions) -> Iterator[TraceOptions]:
    yield options


@dataclass(frozen=True)
class Relation:
    name: RelationName
    meaning: str
    has_ground: Callable[[RunReport], bool]
    """Whether the original's trace shows the fault that this relation is for."""
    references: Callable[[RunReport, TraceOptions], Iterator[TraceOptions]] = _unaltered
    """How to alter the original's run, so that it gives the right gradients. Never from what the edit does."""
    is_forced: Callable[[RunReport], bool] = lambda trace: False
    """Given that it has ground, whether no repair can do without it."""
    assumes: str | None = None
    """What the user must agree to, for one that changes which gradients flow."""
