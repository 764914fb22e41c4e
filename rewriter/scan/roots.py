"""Chooses where in a file a walk should start. Searching text keeps this much cheaper than walking trees."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from typing import Literal

from rewriter.errors import RewriterError
from rewriter.scan.modules import Library, Module, flattened
from rewriter.scan.values import Def

IMPORT_HOPS = 3

MOST_CALLS_TO_BACKWARD = 5

_BACKWARD = re.compile(r"backward\((?:(?<=\.backward\()|(?<=manual_backward\())")
_PROSE = re.compile(r"[#`>]|^[^\"']*[\"'][^\"']*$|[a-z]+ [a-z]+ [a-z]+ [\w.]*$")
WRITE = re.compile(r"[-+*/]= |[-+*/]=\w|[a-z0-9]_\(|\] *=[^=]|inplace|\bout=|LU\(.*True")
_SAVES_OR_LEAF = re.compile(
    r"(?:relu|sigmoid|tanh|exp|softmax|sqrt|norm|normalize|pow|matmul|bmm|chunk|unbind|parameters|Parameter|"
    r"model|net|_loss|criterion|torch\.(?:sum|split|mean))\(|requires_grad|nn\.[A-Z]\w+\("
)
_CALLED = re.compile(r"\b(\w++)\(")
_OPTIMIZES = re.compile(r"\.parameters\(|loss")
_TRAINING_WORDS = re.compile(r"optim|[Tt]rain|[Aa]gent|[Ss]olver|learn")


@dataclass(frozen=True)
class Root:
    kind: Literal["training", "forward", "function"]
    function: Def | None
    """None for the top level of a script or, with an `owner`, for the training method that it inherits."""
    owner: ast.ClassDef | None = None


def _functions(module: Module) -> list[tuple[Def, ast.ClassDef | None]]:
    found: list[tuple[Def, ast.ClassDef | None]] = []
    for statement in module.statements:
        if isinstance(statement, Def):
            found.append((statement, None))
        elif isinstance(statement, ast.ClassDef):
            found += [(member, statement) for member in flattened(statement.body) if isinstance(member, Def)]
    return found


class Roots:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._trainers: dict[tuple[str, int], tuple[dict[str, int], set[str]]] = {}

    def trainers(self, module: Module) -> dict[str, int]:
        return self._training_names(module.name, IMPORT_HOPS)

    def of(self, module: Module) -> list[Root]:
        """Callers come before the functions that they call, since they know more about the arguments."""
        trainers = self.trainers(module)
        if not trainers and not module.mentions_torch:
            return []
        training: list[tuple[int, Root]] = []
        forwards, others = [], []
        for function, owner in _functions(module):
            text = module.segment(function)
            if trainers and (height := _height(_called(text), trainers)):
                training.append((height, Root("training", function, owner)))
            elif owner is not None and function.name in ("forward", "training_step"):
                forwards.append(Root("forward", function, owner))
            elif WRITE.search(text) and (_SAVES_OR_LEAF.search(text) or _is_network(owner)):
                others.append(Root("function", function, owner))
            elif owner is not None and "zeros(" in text and _is_network(owner) and module.matches(owner, WRITE):
                # It may allocate the state that another method writes.
                others.append(Root("function", function, owner))
        ordered = [root for _, root in sorted(training, key=lambda pair: -pair[0])]
        ordered += [
            Root("training", None, statement)
            for statement in (module.statements if trainers else ())
            if isinstance(statement, ast.ClassDef) and statement.bases and module.matches(statement, _OPTIMIZES)
        ]
        script = "\n".join(module.segment(s) for s in module.statements if not isinstance(s, Def | ast.ClassDef))
        if trainers and _height(_called(script), trainers):
            ordered.insert(0, Root("training", None))
        elif (WRITE.search(script) or ".apply(" in script) and _SAVES_OR_LEAF.search(script):
            others.insert(0, Root("function", None))
        return ordered + forwards[::-1] + others

    def _training_names(self, name: str, hops: int) -> dict[str, int]:
        """The functions, here or imported, that lead to a backward, each with the number of calls on the way."""
        library = self._library
        if (name, hops) not in self._trainers:
            outer, library.read = library.read, set()
            try:
                self._trainers[name, hops] = self._find_training_names(name, hops), library.read
            finally:
                library.read = outer
        found, read = self._trainers[name, hops]
        library.read |= read
        return found

    def _find_training_names(self, name: str, hops: int) -> dict[str, int]:
        try:
            text = self._library.text(name)
            found = {"backward": 0, "manual_backward": 0} if _calls_backward(text) else {}
            passes_on = hops > 0 and (name.endswith("__init__.py") or bool(_TRAINING_WORDS.search(text)))
            if not found and not passes_on:
                return {}
            module = self._library.module(name)
        except RewriterError:
            return {}
        for imported in self._library.imports(module) if passes_on else ():
            found = self._training_names(imported, hops - 1) | found
        functions = [(f.name, _called(module.segment(f))) for f, _ in _functions(module)] if found else []
        for _ in range(MOST_CALLS_TO_BACKWARD):
            for function, called in functions:
                if function not in found and not function.startswith("__") and (height := _height(called, found)):
                    found[function] = height
        return found


def _calls_backward(text: str) -> bool:
    """Comments, strings and examples in docstrings do not count."""
    starts = (found.start() for found in _BACKWARD.finditer(text))
    return any(not _PROSE.search(text[text.rfind("\n", 0, start) + 1 : start]) for start in starts)


def _called(text: str) -> set[str]:
    # The first call in a function's text is its own `def`.
    names = set(_CALLED.findall(text)[text.lstrip().startswith("def ") :])
    return names if "backward" not in names or _calls_backward(text) else names - {"backward"}


def _height(called: set[str], trainers: dict[str, int]) -> int:
    heights = (trainers[name] + 1 for name in trainers.keys() & called)
    return max((height for height in heights if height <= MOST_CALLS_TO_BACKWARD), default=0)


def _is_network(owner: ast.ClassDef | None) -> bool:
    return owner is not None and any(isinstance(member, Def) and member.name == "forward" for member in owner.body)
