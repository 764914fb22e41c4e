"""Started by path in the user's interpreter, where `rewriter` need not be installed."""

from __future__ import annotations

import importlib
import importlib.util
import json
import os
import sys

PACKAGE = "_rewriter_harness"


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # Python put this folder first, where our modules would shadow the user's.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    try:
        importlib.import_module("torch")
    except Exception as error:
        print(json.dumps({"error": f"cannot import torch ({type(error).__name__}: {error})"}), file=replies)
        return
    spec = importlib.util.spec_from_file_location(
        PACKAGE, os.path.join(folder, "__init__.py"), submodule_search_locations=[folder]
    )
    assert spec is not None
    sys.modules[PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(f"{PACKAGE}.server").serve(replies)


if __name__ == "__main__":
    main()
