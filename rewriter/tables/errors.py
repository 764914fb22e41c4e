"""The one place that reads the text of autograd's errors."""

from typing import Optional

from ..protocol.hazard import Kind

_WORDS: dict[str, Kind] = {
    "modified by an inplace operation": "overwritten",
    "through the graph a second time": "freed",
    "leaf Variable that requires grad": "leaf-write",
    "modified inplace": "view-write",
    "out=... arguments": "out-argument",
}


def fault_in(text: str) -> Optional[Kind]:
    return next((kind for words, kind in _WORDS.items() if words in text), None)


def is_autograd_fault(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and fault_in(str(error)) is not None


def refusal(error: BaseException) -> Optional[Kind]:
    """The kind of a write that torch refuses on the spot, and not later in a backward."""
    kind = fault_in(str(error))
    return None if kind in ("overwritten", "freed") else kind
