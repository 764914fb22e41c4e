"""What the statement that a frame is running does with the result of its current operation."""

from __future__ import annotations

import dis
import functools
from types import CodeType, FrameType
from typing import NamedTuple

STORES_VARIABLE = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


class Use(NamedTuple):
    augments: str | None = None
    """For an augmented assignment: whether it is to a "variable", or to some "part" of an object."""
    target: str | None = None
    """The variable or attribute that is given the result of an operator."""
    is_discarded: bool = False


def use_in(frame: FrameType | None) -> Use:
    return _uses(frame.f_code).get(frame.f_lasti, Use()) if frame else Use()


@functools.lru_cache(maxsize=256)
def _uses(code: CodeType) -> dict[int, Use]:
    instructions = [i for i in dis.get_instructions(code) if i.opname != "EXTENDED_ARG"]
    found = {}
    for index, (this, following) in enumerate(zip(instructions, instructions[1:])):
        if this.opname.startswith(("INPLACE_", "BINARY_")):
            is_variable = following.opname.startswith(STORES_VARIABLE)
            stores = [following] if is_variable else [i for i in instructions[index:][:3] if i.opname == "STORE_ATTR"]
            name = stores[0].argval if stores else None
            is_augmented = this.opname.startswith("INPLACE_") or this.argrepr.endswith("=")
            augments = ("variable" if is_variable else "part") if is_augmented else None
            found[this.offset] = Use(augments, name[0] if isinstance(name, tuple) else name)
        elif this.opname.startswith("CALL") and following.opname == "POP_TOP":
            # While a Python function runs, its caller may stand in the caches that follow the call.
            found.update(dict.fromkeys(range(this.offset, following.offset), Use(is_discarded=True)))
    return found
