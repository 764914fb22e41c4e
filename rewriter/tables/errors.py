"""The one place that reads the text of autograd's errors."""

import math
import re
from collections.abc import Iterable
from typing import NamedTuple, Optional

from ..protocol.hazard import Kind

_WORDS: dict[str, Kind] = {
    "modified by an inplace operation": "overwritten",
    "through the graph a second time": "freed",
    "leaf Variable that requires grad": "leaf-write",
    "modified inplace": "view-write",
    "out=... arguments": "out-argument",
}
_IN_A_BACKWARD = ("overwritten", "freed")


def fault_in(text: str) -> Optional[Kind]:
    return next((kind for words, kind in _WORDS.items() if words in text), None)


class Signature(NamedTuple):
    """What an error says that depends neither on the data nor on the release of torch."""

    kind: Kind
    producer: str = ""
    """The operation that made the overwritten tensor; nothing for a leaf."""

    @property
    def is_refusal(self) -> bool:
        return self.kind not in _IN_A_BACKWARD

    @property
    def may_be_a_weight(self) -> bool:
        """A linear layer saves its weight transposed."""
        return self.producer in ("", "T", "AsStrided")

    def is_made_by(self, functions: Iterable[str]) -> bool:
        """Whether the producer is one of these: `log_softmax` makes a `LogSoftmax`."""
        return self.producer.lower() in {name.replace("_", "").lower() for name in functions}


def signature(text: str) -> Optional[Signature]:
    kind = fault_in(text)
    made = re.search(r"is output \d+ of ([\w:]+?)(?:Backward\d*)?,", text)
    return kind and Signature(kind, made[1] if made and kind == "overwritten" else "")


def is_autograd_fault(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and fault_in(str(error)) is not None


def refusal(error: BaseException) -> Optional[Kind]:
    """The kind of a write that torch refuses on the spot, and not later in a backward."""
    kind = fault_in(str(error))
    return None if kind in _IN_A_BACKWARD else kind


def shape_and_version(text: str) -> tuple[int, int]:
    """The number of elements of the tensor that was "modified by an inplace operation", and the version that it has."""
    found = re.search(r"\[([\d, ]*)\]\].* is at version (\d+)", text)
    return (math.prod(map(int, re.findall(r"\d+", found[1]))), int(found[2])) if found else (-1, -1)
