"""What lets code run on a machine that it was not written for: no GPU, no display, packages missing."""

from __future__ import annotations

import sys

import torch

from . import cuda, headless, imports
from .notes import Notes


def install(*, stub_everything: bool = False, notes: Notes | None = None) -> Notes:
    """Set this process up, once, before the user's code starts. The notes grow as the shims are used."""
    notes = notes or Notes()
    if not torch.cuda.is_available():
        cuda.map_to_cpu(notes.add)
    sys.meta_path.insert(0, headless.Headless(notes))
    sys.meta_path.append(imports.MissingPackages(notes, everything=stub_everything))
    return notes
