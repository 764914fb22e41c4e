"""Everything that a flag or `[tool.rewriter]` can set."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

from rewriter.results import Evidence

LEAST_STEPS = 20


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
    timeout: float = 60.0
    """Seconds for one run."""
    memory: int | None = None
    """Megabytes for one run; None means most of the machine's."""
    guard: bool = True
    unsafe_fixes: bool = False
    all_inplace: bool = False
    min_evidence: Evidence = "stand-ins"
    jobs: int | None = None
    cache: bool = True

    def allows(self, rule: str) -> bool:
        return rule not in self.ignore and (not self.select or rule in self.select)
