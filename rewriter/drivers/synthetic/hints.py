"""The values that the project gives to each name, as expressions for the planner to try."""

from __future__ import annotations

import ast
import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from rewriter.files.syntax import walk
from rewriter.files.walk import SHELL_SCRIPTS, settings_files
from rewriter.index.definitions import (
    Definition,
    Function,
    Index,
    entries,
    last_name,
    literal,
    passed_arguments,
    registered_name,
)
from rewriter.protocol.real import Hint

_PER_NAME = 6
_CHOICE = "choice of "
_LONGEST = 1500
_SETTINGS_FILES = 40
_WIDEST = 400  # a longer line is data, such as a vocabulary
_SETTING = re.compile(r"""^[ \t]*["']?(\w+)["']?[ \t]*[:=][ \t]*([^#\n]+?),?[ \t]*(?:#.*)?$""", re.MULTILINE)
_INLINE = re.compile(r"""[{,][ \t]*["']?(\w+)["']?:[ \t]*("[^"\n]*"|'[^'\n]*'|[\w.+-]+)[ \t]*(?=[,}])""")
_SECTION = re.compile(r"""[ \t]*["']?(\w+)["']?:[ \t]*(?:[{#].*)?$""")
_FLAG = re.compile(r"""(?<!\S)--(\w[\w-]*)(?:(?:=|[ \t]+)["']?(-?\d[\w.-]*|[^\s"'\\-][^\s"']*))?""")
_SHELL_COMMENT = re.compile(r"(?<!\S)#.*")
_WORDS = {"true": "True", "false": "False", "null": "None"}


class Hints:
    """Keys are a name (`dropout`), or a callee's parameter (`Block.dropout`, `Block.forward.scale`)."""

    def __init__(self, index: Index, settings: Mapping[str, Sequence[str]]) -> None:
        self._index = index
        self._found: dict[str, Counter[Hint]] = defaultdict(Counter)
        choices: list[tuple[str, str]] = []
        for file, tree in index.trees.items():
            for node in walk(tree):
                for name, value in _bindings(node):
                    if (text := literal(value)) and name.startswith(_CHOICE):
                        choices.append((name.removeprefix(_CHOICE), text))
                    elif text:
                        self._add(name, (text, ""))
                if isinstance(node, ast.Call | ast.Dict):
                    self._read_call(node, file)
        for name, texts in settings.items():
            for text in texts:
                self._add(name, (text, ""))
        self._offered: dict[str, set[str]] = defaultdict(set)
        for name, text in choices:
            if (text, "") not in self._found[name] or text in self._offered[name]:
                self._offered[name].add(text)
            self._add(name, (text, ""))

    def table(self) -> dict[str, list[Hint]]:
        return {key: [hint for hint, _ in found.most_common(_PER_NAME)] for key, found in self._found.items()}

    def offered(self) -> dict[str, list[str]]:
        """By option, the values among its `choices` that nothing selects."""
        return {name: sorted(texts) for name, texts in self._offered.items()}

    def _add(self, key: str, hint: Hint) -> None:
        if key and len(hint[0]) <= _LONGEST:
            self._found[key][hint] += 1

    def _read_call(self, node: ast.Call | ast.Dict, file: str) -> None:
        registered = registered_name(node)
        callee = self._index.resolve(str(registered.value) if registered else last_name(node), file)
        if callee is None:
            return
        function = self._index.method(callee, "__init__") if callee.is_class else callee
        passed = passed_arguments(node, function.parameters if function else [])
        scope = self._index.around(file, node.lineno)
        for name, value in passed.items():
            if hint := self._hint(value, file, scope):
                self._add(f"{callee.name}.{name}", hint)
            if isinstance(value, ast.Name | ast.Attribute):
                self._add(f"{callee.name}.{name}=", (last_name(value), ""))
            elif isinstance(value, ast.UnaryOp) and isinstance(value.op, ast.Not):
                self._add(f"{callee.name}.{name}!", (last_name(value.operand), ""))

    def _hint(self, node: ast.expr, file: str, scope: Definition | None) -> Hint | None:
        if text := literal(node):
            return text, ""
        if isinstance(node, ast.List | ast.Tuple):
            # Only the length is known; the planner fits the sizes.
            return "[" + ", ".join(literal(element) or "64" for element in node.elts) + "]", ""
        names = {part.id for part in walk(node) if isinstance(part, ast.Name)}
        defined = any(name in ("nn", "F") or name in self._index.definitions for name in names)
        return (ast.unparse(node), file) if defined and not (scope and names & _local_names(scope.node)) else None


def _local_names(node: ast.AST) -> set[str]:
    parts = walk(node)
    stored = {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    return stored | {part.arg for part in parts if isinstance(part, ast.arg)}


def _bindings(node: ast.AST) -> Iterator[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign):
        for target in node.targets:
            key = getattr(getattr(target, "slice", None), "value", None)
            yield key if isinstance(key, str) else getattr(target, "id", getattr(target, "attr", "")), node.value
    elif isinstance(node, ast.AnnAssign) and node.value:
        yield last_name(node.target), node.value
    elif isinstance(node, Function):
        arguments = node.args.posonlyargs + node.args.args
        yield from zip((argument.arg for argument in reversed(arguments)), reversed(node.args.defaults), strict=False)
    elif isinstance(node, ast.Dict):
        yield from entries(node).items()
    elif isinstance(node, ast.Call) and last_name(node) == "add_argument":
        yield from _option(node)
    elif isinstance(node, ast.Call):
        yield from ((keyword.arg, keyword.value) for keyword in node.keywords if keyword.arg)


def _option(node: ast.Call) -> Iterator[tuple[str, ast.expr]]:
    flags = [str(argument.value) for argument in node.args if isinstance(argument, ast.Constant)]
    options = {keyword.arg: keyword.value for keyword in node.keywords}
    name = getattr(options.get("dest"), "value", None) or max(flags, key=len, default="").lstrip("-").replace("-", "_")
    action = getattr(options.get("action"), "value", None)
    if action in ("store_true", "store_false"):
        yield str(name), ast.Constant(action == "store_false")
    elif "default" in options:
        yield str(name), options["default"]
    for choice in getattr(options.get("choices"), "elts", ()):
        yield f"{_CHOICE}{name}", choice


def _pairs_in(text: str) -> Iterator[tuple[str, str]]:
    sections: list[tuple[int, str]] = []
    for line in text.splitlines():
        depth = len(line) - len(line.lstrip())
        while sections and line.strip() and sections[-1][0] >= depth:
            sections.pop()
        if heading := _SECTION.match(line):
            sections.append((depth, heading[1]))
        for key, value in _SETTING.findall(line) + _INLINE.findall(line if len(line) < _WIDEST else ""):
            yield key, value
            yield from ((f"{section}.{key}", value) for _, section in sections[-1:])


def settings_in(root: Path) -> Iterator[tuple[str, str]]:
    """One-line values from YAML, JSON, TOML and INI files, and the flags in shell scripts.

    A value in a section comes twice: under its own key, and under `section.key`.
    """
    for path in itertools.islice(settings_files(root), _SETTINGS_FILES):
        try:
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                text = file.read(20_000)
        except OSError:
            continue
        pairs = list(_pairs_in(text))
        if path.suffix in SHELL_SCRIPTS:
            flags = _FLAG.findall(_SHELL_COMMENT.sub("", text))
            pairs = [(name.replace("-", "_"), value or "true") for name, value in flags]
        for name, value in pairs:
            value = _WORDS.get(value.lower(), value)
            try:
                yield name, repr(ast.literal_eval(value))
            except (ValueError, SyntaxError, TypeError, RecursionError):
                if value.isidentifier():
                    yield name, repr(value)
