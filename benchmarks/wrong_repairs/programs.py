"""One program for each seed."""

from __future__ import annotations

from dataclasses import dataclass

from benchmarks.wrong_repairs import updates, writes
from benchmarks.wrong_repairs.draft import DATA, LAYOUTS, render
from benchmarks.wrong_repairs.features import Composer

FAULTS = {
    "saved": writes.saved,
    "stale": updates.stale,
    "leaf": writes.leaf,
    "into-stepped": updates.into_stepped,
    "per-sample": updates.per_sample,
    "carried": updates.carried,
}
# Seeds take turns, so that a short range has every kind. The lengths are coprime, so each kind has look-alikes.
TURNS = (*FAULTS, "saved", "stale", "saved")
WORKING_EVERY = 5


@dataclass(frozen=True)
class Program:
    name: str
    kind: str
    text: str
    right: tuple[str, ...]
    """A repair is right if it behaves like one of these. There are none for a program that works."""
    data: str = f"import torch\n\n\n{DATA}"
    """The module that only the oracle has."""
    unsafe_fixes: bool = False


def generate(seed: int, hidden: bool = False) -> Program:
    composer, kind = Composer(seed), TURNS[seed % len(TURNS)]
    layout = composer.pick(*LAYOUTS)
    forms = FAULTS[kind](composer)
    works = seed % WORKING_EVERY == WORKING_EVERY - 1
    drafts = [composer.pick(*forms.working)] if works else [forms.broken, *forms.right]
    text, *right = dict.fromkeys(render(draft, layout, seed, composer.updates, hidden) for draft in drafts)
    name = f"{seed}-{'hidden' if hidden else 'visible'}"
    return Program(name, "working" if works else kind, text, tuple(right), unsafe_fixes=kind == "carried" and not works)
