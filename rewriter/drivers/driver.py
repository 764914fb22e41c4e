"""A way to execute some of the user's code, or the reason why there is none."""

from __future__ import annotations

from dataclasses import dataclass

from rewriter.results import Evidence
from rewriter.sandbox.program import Program


@dataclass(frozen=True)
class Driver:
    evidence: Evidence
    label: str
    """What runs, for the proof: `python train.py`, or `Block(4, 4) on a 2x4x8x8 input`."""
    program: Program
    assumptions: tuple[str, ...] = ()
    alternatives: tuple[Program, ...] = ()
    """The same code under every other consistent assumption. A verdict must hold under each."""
    variants: tuple[Program, ...] = ()
    """The same code under other settings. An edit must change no gradient there, though other faults may remain."""
    latent: tuple[str, ...] = ()
    """Guesses that the source does not bear out, and without which there is no fault: "`x` needs a gradient"."""


@dataclass(frozen=True)
class Blocked:
    reason: str
