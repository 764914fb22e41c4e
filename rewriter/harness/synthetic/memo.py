"""What one run has compiled, the later ones load. A large project would otherwise spend most of each run on that."""

from __future__ import annotations

import contextlib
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
    with contextlib.suppress(OSError), open(path, "rb") as known:
        return marshal.loads(known.read())  # type: ignore[no-any-return]
    value = compute(*arguments)
    with contextlib.suppress(OSError, ValueError):  # a full disk, or code that is nested too deeply to store
        with open(f"{path}.{os.getpid()}", "wb") as new:
            new.write(marshal.dumps(value))  # type: ignore[arg-type]
        os.rename(new.name, path)
    return value
