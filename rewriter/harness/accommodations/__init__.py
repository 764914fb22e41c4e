"""What lets code run on a machine that it was not written for: no GPU, no display, packages missing."""

from __future__ import annotations

import sys

import torch

from . import cuda, headless, imports


def install(notes: list[str], *, stub_everything: bool = False) -> None:
    """Set this process up before the user's code starts. `notes` gains a sentence for each accommodation used.

    A second call only changes where the notes go and what is stubbed.
    """
    for finder in sys.meta_path:
        if isinstance(finder, imports.MissingPackages):
            finder.notes.sentences = notes
            finder.everything = stub_everything
            return
    shared = imports.Notes(notes)
    if not torch.cuda.is_available():
        cuda.map_to_cpu(shared.add)
    sys.meta_path.insert(0, headless.Headless(shared.add))
    sys.meta_path.append(imports.MissingPackages(shared, everything=stub_everything))
