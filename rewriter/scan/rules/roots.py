"""Chooses where in a file a walk should start. Searching text keeps this much cheaper than walking trees."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from rewriter.errors import RewriterError
from rewriter.scan.evaluate.values import Def
from rewriter.scan.modules import MOST_TEXTS_KEPT, Library, SourceModule, flattened
from rewriter.tables import naming

IMPORT_HOPS = 3
MOST_CALLS_ON_THE_WAY = 5

# Counters, tuples, strings and dictionaries with literal keys are left out. Each alternative starts with a
# plain character, which lets `re` skip the rest of the text quickly.
WRITE = re.compile(
    r"""=(?:(?<=[-+*/]=)(?! ?(?:1$|\[|f?["']|\([\w.\[\]]+,\)))|(?<=\bout=))|_\((?<=[a-z0-9]_\()(?<!requires_grad_\()"""
    r"""|\n[ \t]*+[\w.]++\[(?!["'][^]]*\] *=).*\] *=[^=]"""
    r"|place(?<=inplace)|LU\(.*True|Dropout\w*\(.*True",
    re.MULTILINE,
)
KEEPS = re.compile(
    r"self\.(?:(\w+)(?:, self\.\w+)* = (?!self\.\1(?:\.to\(| \+ 1\n)).*self\.\1\b|\w*cache\w* = (?!None))"
)
"""State that is computed from its own last value, or a cache."""
_DERIVES = re.compile(r"self\.\w+ = .*self\.(?!_?(?:make|build|get|init|config))\w+(?:\(|\.\w+\(|\.weight)|cached")
_DERIVES_FROM_PARAMETER = re.compile(r"self\.(\w+) = [\w.]*Parameter\((?:.*\n)+?\s*self\.\w+ = .*self\.\1\b")
_SAVES_OR_LEAF = re.compile(
    r"(?:relu|sigmoid|tanh|exp|softmax|sqrt|norm|normalize|pow|matmul|bmm|chunk|unbind|parameters|Parameter|"
    r"[ .](?:model|net)|_loss|criterion|torch\.(?:sum|split|mean))\("
    r"|\.(?:weight|bias)(?:\.view|\[|\.\w+_\()|requires_grad|nn\.[A-Z]\w+\(|saved_tensors"
)
_RECURRENCE = re.compile(r"\n[ \t]*+(\w++)\[.*\] = (?=.*[*/@]).*\b\1\[")
_BACKWARD = re.compile(r"backward\((?:(?<=\.backward\()|(?<=manual_backward\())")
_PROSE = re.compile(r"[#`>]|^[^\"']*[\"'][^\"']*$|[a-z]+ [a-z]+ [a-z]+ [\w.]*$")
_CALLED_BACKWARDS = re.compile(r"\((\w+)")  # a pattern that starts with a plain character is far quicker
_CLOSURE = re.compile(r"\.step\((?:closure=)?(\w+)")
_NAMED = re.compile(r"\b(?:\w++(?=\()|[A-Z]\w++)")
_OPTIMIZES = re.compile(r"\.parameters\(|loss")
_TRAINING_WORDS = ("optim", "train", "Train", "agent", "Agent", "solver", "Solver", "learn")

Heights = dict[str, int]
"""The names of definitions that lead to something, each with the number of calls on the way."""


class Root(NamedTuple):
    kind: Literal["training", "forward", "function"]
    function: Def | None
    """None for the top level of a script or, with an `owner`, for the method that it inherits."""
    owner: ast.ClassDef | None = None


class Roots:
    def __init__(self, library: Library) -> None:
        self._library = library
        self._known: dict[tuple[object, str, int], tuple[Heights, set[str]]] = {}

    def trainers(self, module: SourceModule) -> Heights:
        """The functions, here or imported, that lead to a backward."""
        return self._heights(self._find_trainers, module.name, IMPORT_HOPS)

    def of(self, module: SourceModule) -> list[Root]:
        """Callers come before the functions that they call, since they know more about the arguments."""
        trainers = self.trainers(module)
        if not trainers and not module.mentions_torch:
            return []
        training: list[tuple[int, Root]] = []
        forwards, others = [], []
        writes = cache(lambda: WRITE.search(module.text) is not None)
        for function, owner in _functions(module):
            text = module.segment(function)
            if any(name in text for name in trainers) and (height := _height(_called(text), trainers)):
                training.append((height, Root("training", function, owner)))
            elif owner is not None and function.name in naming.CALLED_BY_A_FRAMEWORK:
                forwards.append(Root("forward", function, owner))
            elif owner is not None and function.name == "forward":
                if self._may_go_wrong(module, owner) or module.matches(function, KEEPS):
                    forwards.append(Root("forward", function, owner))
            elif naming.NEVER_TRAINS.match(function.name):
                continue
            elif owner is not None and owner.bases and function.name != "__init__" and module.matches(function, KEEPS):
                others.append(Root("function", function, owner))
            elif module.matches(function, WRITE):
                is_recurrence = "torch." in text and _RECURRENCE.search(text)
                if is_recurrence or _SAVES_OR_LEAF.search(text) or (_is_network(owner) and function.name != "__init__"):
                    others.append(Root("function", function, owner))
            elif "zeros(" in text and _is_network(owner) and function.name != "__init__" and writes():
                # It may allocate the state that another function writes.
                others.append(Root("function", function, owner))
        ordered = [root for _, root in sorted(training, key=lambda pair: -pair[0])]
        ordered += [
            Root("training", None, statement)
            for statement in (module.statements if trainers else ())
            if isinstance(statement, ast.ClassDef) and statement.bases and module.matches(statement, _OPTIMIZES)
        ]
        # A subclass may write in a method that the forward of its base class calls.
        heirs = [it for it in module.statements if isinstance(it, ast.ClassDef) and it.bases and not _is_network(it)]
        forwards += [Root("forward", None, heir) for heir in heirs if _writes_when_called(module, heir)]
        script = "\n".join(module.segment(s) for s in module.statements if not isinstance(s, (Def, ast.ClassDef)))
        if trainers and _height(_called(script), trainers):
            ordered.insert(0, Root("training", None))
        elif (WRITE.search("\n" + script) or ".apply(" in script) and _SAVES_OR_LEAF.search(script):
            others.insert(0, Root("function", None))
        return ordered + forwards[::-1] + others

    def _may_go_wrong(self, module: SourceModule, network: ast.ClassDef) -> bool:
        """Whether a network, or a part of it, writes in place or keeps a tensor that it has computed."""
        if any(module.matches(network, pattern) for pattern in (WRITE, _DERIVES, _DERIVES_FROM_PARAMETER)):
            return True
        return network.name in self._heights(self._find_writers, module.name, 2)

    def _heights(self, find: Callable[[str, int], Heights], name: str, hops: int) -> Heights:
        """Remembers the answer of `find`, along with the files that it read."""
        library, key = self._library, (find, name, hops)
        if key not in self._known:
            outer, library.read = library.read, set()
            try:
                self._known[key] = find(name, hops), library.read
            except RewriterError:
                self._known[key] = {}, library.read
            finally:
                library.read = outer
        found, read = self._known[key]
        library.read |= read
        return found

    def _imported(self, find: Callable[[str, int], Heights], module: SourceModule, hops: int) -> Heights:
        files = self._library.imports(module) if hops else []
        return {name: height for file in files for name, height in self._heights(find, file, hops - 1).items()}

    def _find_trainers(self, name: str, hops: int) -> Heights:
        text = self._library.text(name)
        has_backward, speaks_of_training = _signs_of_training(text)
        own = {"backward": 0, "manual_backward": 0} if has_backward else {}
        passes_on = hops > 0 and (name.endswith("__init__.py") or speaks_of_training)
        if not own and not passes_on:
            return {}
        module = self._library.module(name)
        found = self._imported(self._find_trainers, module, hops if passes_on else 0) | own
        functions = [function for function, _ in _functions(module) if found and not function.name.startswith("__")]
        return _spread(found, [(function.name, _called(module.segment(function))) for function in functions])

    def _find_writers(self, name: str, hops: int) -> Heights:
        text = self._library.text(name)
        if not name.endswith("__init__.py") and "nn" not in text and "torch" not in text:
            return {}
        module = self._library.module(name)
        found = self._imported(self._find_writers, module, hops)
        definitions = [
            statement
            for statement in module.statements
            if isinstance(statement, Def) or (isinstance(statement, ast.ClassDef) and _is_network(statement))
        ]
        found |= {definition.name: 0 for definition in definitions if module.matches(definition, WRITE)}
        return _spread(
            found, [(it.name, _named(module.segment(it))) for it in definitions if found and it.name not in found]
        )


def _functions(module: SourceModule) -> list[tuple[Def, ast.ClassDef | None]]:
    found: list[tuple[Def, ast.ClassDef | None]] = []
    for statement in module.statements:
        if isinstance(statement, Def):
            found.append((statement, None))
        elif isinstance(statement, ast.ClassDef):
            found += [(member, statement) for member in flattened(statement.body) if isinstance(member, Def)]
    return found


def _writes_when_called(module: SourceModule, owner: ast.ClassDef) -> bool:
    return any(isinstance(it, Def) and it.name != "__init__" and module.matches(it, WRITE) for it in owner.body)


def _spread(found: Heights, definitions: list[tuple[str, set[str]]]) -> Heights:
    """Add the definitions that use what has been found, and those that use them."""
    for _ in range(MOST_CALLS_ON_THE_WAY):
        for name, used in definitions:
            if name not in found and (height := _height(used, found)):
                found[name] = height
    return found


@lru_cache(MOST_TEXTS_KEPT)
def _signs_of_training(text: str) -> tuple[bool, bool]:
    return _calls_backward(text), any(word in text for word in _TRAINING_WORDS)


def _calls_backward(text: str) -> bool:
    """Comments, strings and examples in docstrings do not count."""
    starts = (found.start() for found in _BACKWARD.finditer(text))
    return any(not _PROSE.search(text[text.rfind("\n", 0, start) + 1 : start]) for start in starts)


@lru_cache(4096)
def _called(text: str) -> set[str]:
    # The first call in a function's text is its own `def`.
    backwards = _CALLED_BACKWARDS.findall(text[::-1])
    names = set(" ".join(backwards[: len(backwards) - text.lstrip().startswith("def ")])[::-1].split())
    names.update(_CLOSURE.findall(text))
    return names if "backward" not in names or _calls_backward(text) else names - {"backward"}


@lru_cache(1024)
def _named(text: str) -> set[str]:
    return set(_NAMED.findall(text))


def _height(used: set[str], known: Heights) -> int:
    heights = (known[name] + 1 for name in used if name in known)
    return max((height for height in heights if height <= MOST_CALLS_ON_THE_WAY), default=0)


def _is_network(owner: ast.ClassDef | None) -> bool:
    if owner is None:
        return False
    sequential = any(isinstance(base, ast.Attribute) and base.attr == "Sequential" for base in owner.bases)
    return sequential or any(isinstance(member, Def) and member.name == "forward" for member in owner.body)
