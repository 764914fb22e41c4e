"""The finder of last resort: a stub for a package that the user's code imports and this machine lacks."""

from __future__ import annotations

import ast
import functools
import importlib.abc
import linecache
import sys
import sysconfig
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType

from .notes import Notes
from .stubs import Stub
from .substitutes import substitute

# Nothing that these return takes part in training.
_ONLOOKERS = (
    "IPython aim alive_progress clearml colorama coloredlogs colorlog comet_ml dvclive fastprogress graphviz icecream "
    "ipdb livelossplot loguru logzero matplotlib mlflow mpl_toolkits neptune plotly prettytable progress progressbar "
    "pylab rich seaborn setproctitle swanlab tabulate tensorboard tensorboardX tensorboard_logger termcolor "
    "terminaltables torchinfo torchsummary torchviz tqdm visdom wandb"
)
ONLOOKERS = frozenset(_ONLOOKERS.split())
_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")})


class StubModule(ModuleType):
    def __getattr__(self, name: str) -> object:
        if name == "__version__":
            return "99.0.0"
        if name.startswith("__"):
            raise AttributeError(name)
        value = substitute(self.__name__, name) or Stub(f"{self.__name__}.{name}")
        setattr(self, name, value)
        return value


class StubLoader(importlib.abc.Loader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return StubModule(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__all__"] = []


class MissingPackages:
    def __init__(self, notes: Notes, *, everything: bool) -> None:
        self.notes = notes
        self.everything = everything

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        parent = name.rpartition(".")[0]
        if not isinstance(sys.modules.get(parent), StubModule):
            if not (self.everything or name in ONLOOKERS) or not _is_required(sys._getframe(1)):
                return None
            self.notes.stub(name)
        return ModuleSpec(name, StubLoader(), is_package=True)


def _is_required(frame: FrameType | None) -> bool:
    """Whether the user's own code imports the module, with no fallback for its absence."""
    machinery = set()
    while frame is not None and "importlib" in frame.f_globals.get("__name__", ""):
        machinery.add(frame.f_code.co_name)
        frame = frame.f_back
    # `find_spec` only asks, `from package import name` tries a submodule before it reports the name,
    # and `import_module` loads a plug-in whose absence matters.
    if frame is None or "_find_and_load" not in machinery or machinery & {"_handle_fromlist", "import_module"}:
        return False
    file = frame.f_code.co_filename
    return not file.startswith(_LIBRARIES) and frame.f_lineno not in _lines_with_fallback(file)


@functools.cache
def _lines_with_fallback(file: str) -> frozenset[int]:
    text = "".join(linecache.getlines(file))
    try:
        tree = ast.parse(text if "except" in text else "")
    except (SyntaxError, ValueError):
        return frozenset()
    lines: set[int] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Try) and any(not isinstance(handler.body[-1], ast.Raise) for handler in node.handlers):
            lines.update(range(node.lineno, node.handlers[0].lineno))
    return frozenset(lines)
