"""Everything that a flag or `[tool.rewriter]` can set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from rewriter.results import Evidence

if TYPE_CHECKING:
    from rewriter.protocol.request import Program

LEAST_STEPS = 20
TIMEOUT, COMMAND_TIMEOUT = 60.0, 900.0


@dataclass(frozen=True, kw_only=True)
class Settings:
    select: tuple[str, ...] = ()
    """Rules to use; empty means all."""
    ignore: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    run: tuple[str, ...] = ()
    """Commands that train; empty means that entry scripts are looked for."""
    run_from: Path | None = None
    """The folder in which they start; None means the working directory."""
    python: str | None = None
    steps: int | None = None
    """Updates after which a run stops; None means `LEAST_STEPS`, or the whole program if that is cheap."""
    timeout: float | None = None
    """Seconds for one run; None means `TIMEOUT`, or `COMMAND_TIMEOUT` for a command that the user gave."""
    memory: int | None = None
    """Megabytes for one run; None means most of the machine's."""
    guard: bool = True
    unsafe_fixes: bool = False
    all_inplace: bool = False
    min_evidence: Evidence = "stand-ins"
    jobs: int | None = None
    cache: bool = True

    def seconds(self, program: Program) -> float:
        return self.timeout or (TIMEOUT if program.kind == "call" or program.accommodate else COMMAND_TIMEOUT)

    def allows(self, rule: str) -> bool:
        return rule not in self.ignore and (not self.select or rule in self.select)
