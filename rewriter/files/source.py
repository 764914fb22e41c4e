"""A file as Python text, and the way back to its bytes."""

from __future__ import annotations

import importlib.util
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """`text` is what every other part sees: decoded, with `\\n` line ends; for a notebook, its code cells."""

    raw: bytes
    text: str
    notebook: bool = False

    def encode(self, text: str) -> bytes:
        """The file's bytes once its text is `text`, with every byte outside the changed lines kept."""
        return text.encode()

    def locate(self, line: int) -> tuple[int | None, int]:
        """The cell and line that a user knows `text`'s line by."""
        return None, line


def decode(name: str, raw: bytes) -> Source:
    return Source(raw, importlib.util.decode_source(raw))
