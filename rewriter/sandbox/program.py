"""What the sandbox can run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal


@dataclass(frozen=True)
class Program:
    """A script (a project file's name), a module, or a call of `module:function` in the harness.

    A call receives `payload` and may return JSON. Every kind starts in the overlay's copy of `cwd`.
    """

    kind: Literal["script", "module", "call"]
    target: str
    args: tuple[str, ...] = ()
    payload: Any = field(default=None, hash=False)
    cwd: str = "."
    accommodate: bool = False
    """Map CUDA to the CPU where there is none, and stub missing logging and plotting packages."""
    processes: int = 1
    """More than one: a `torchrun` job."""
