"""First on the PYTHONPATH of a run, so every Python that it starts imports this. Any Python 3 can read it."""

import importlib
import os
import runpy
import sys


def start() -> None:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    boot = runpy.run_path(os.path.join(os.path.dirname(here), "boot.py"))
    if sys.version_info[:2] >= boot["OLDEST_PYTHON"] and boot["PACKAGE"] not in sys.modules:
        boot["load"]("attach").when_torch_is_imported()
    if __name__ == "sitecustomize":  # we stand in front of the environment's own
        ours = sys.modules.pop(__name__)
        try:
            importlib.import_module(__name__)
        except ModuleNotFoundError:
            sys.modules[__name__] = ours


start()
