"""Started by path in the user's interpreter, where `rewriter` need not be installed."""

from __future__ import annotations

import importlib
import os
import sys
import types

PACKAGE = "_rewriter"


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # Python put this folder first, where our modules would shadow the user's.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
    package.__path__ = [os.path.dirname(os.path.dirname(folder))]
    codec, request = (importlib.import_module(f"{PACKAGE}.protocol.{name}") for name in ("codec", "request"))
    try:
        importlib.import_module("torch")
    except Exception as error:
        print(codec.dumps(request.Greeting(f"cannot import torch ({type(error).__name__}: {error})")), file=replies)
        return
    importlib.import_module(f"{PACKAGE}.harness.process.server").serve(replies)


if __name__ == "__main__":
    main()
