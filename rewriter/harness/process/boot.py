"""Started by path in the user's interpreter, where `rewriter` need not be installed. Any Python 3 can read this."""

import gc
import importlib
import json
import os
import re
import sys
import types

PACKAGE = "_rewriter"
OLDEST_PYTHON, OLDEST_TORCH = (3, 9), (2, 4)


def load(name: str) -> types.ModuleType:
    if PACKAGE not in sys.modules:
        package = sys.modules[PACKAGE] = types.ModuleType(PACKAGE)
        package.__path__ = [os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))]
    return importlib.import_module(PACKAGE + ".harness.process." + name)


def too_old(what: str, version: str, oldest: "tuple[int, int]") -> str:
    if tuple(map(int, re.findall(r"\d+", version)[:2])) >= oldest:
        return ""
    return "has " + what + " " + version + ", and rewriter needs " + ".".join(map(str, oldest)) + " or later"


def main() -> None:
    folder = os.path.dirname(os.path.abspath(__file__))
    # Python put this folder first, where our modules would shadow the user's.
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != os.path.realpath(folder)]
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    problem = too_old("Python", sys.version.split()[0], OLDEST_PYTHON)
    if not problem:
        gc.disable()  # or a third of the start goes into looking for garbage
        try:
            problem = too_old("torch", importlib.import_module("torch").__version__, OLDEST_TORCH)
        except Exception as error:
            problem = "cannot import torch (" + type(error).__name__ + ": " + str(error) + ")"
    print(json.dumps({"problem": problem or None}), file=replies)
    replies.close()
    if not problem:
        load("nursery").raise_servers(sys.argv[1:])


if __name__ == "__main__":
    main()
