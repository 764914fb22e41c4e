"""What one run has compiled, the later ones load. A large project would otherwise spend most of each run on that."""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import marshal
import os
from collections.abc import Callable
from typing import TypeVar

from ...protocol.request import SHARED_FOLDER

Value = TypeVar("Value")


def remembered(compute: Callable[..., Value], *arguments: object) -> Value:
    """The result must follow from the arguments' `repr` alone, and be of the types that `marshal` takes."""
    key = hashlib.sha256(ascii((compute.__module__, compute.__name__, arguments)).encode()).hexdigest()
    path = os.path.join(os.environ[SHARED_FOLDER], key)
    with contextlib.ExitStack() as closing:
        with contextlib.suppress(OSError, EOFError, ValueError):  # it is new, or its writer was killed
            file = closing.enter_context(open(path, "a+b", buffering=0))
            fcntl.flock(file, fcntl.LOCK_EX)  # planners start together, and need the same files
            file.seek(0)
            return marshal.loads(file.read())  # type: ignore[no-any-return]
        value = compute(*arguments)
        # The disk may be full, or the code nested too deeply to store.
        with contextlib.suppress(OSError, ValueError), open(path, "wb") as new:
            new.write(marshal.dumps(value))  # type: ignore[arg-type]
        return value
