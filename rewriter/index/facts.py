"""The one model of a project, and the questions that codemods ask of it. Each part is worked out when asked for."""

from __future__ import annotations

import ast
import contextlib
import functools
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Set

from codemods.interface.facts import Onlooker
from rewriter.errors import RewriterError
from rewriter.files.project import Project
from rewriter.files.syntax import walk
from rewriter.index.aliases import Aliases
from rewriter.index.callees import SAME_MEMORY, Callees, bound
from rewriter.index.calls import CallSites
from rewriter.index.definitions import Function, Index, Mention, closeness, last_name
from rewriter.index.dtypes import Dtypes
from rewriter.index.effects import Effects
from rewriter.index.escapes import Escapes
from rewriter.index.gradients import Gradients
from rewriter.index.imports import imported_words, module_name
from rewriter.index.kinds import Kinds
from rewriter.index.liveness import binds, is_read_below
from rewriter.index.optimizers import Optimizers
from rewriter.index.repeats import Repeats
from rewriter.index.scopes import FILLS, Scope, Scopes, blocks, own_nodes, parameters, statement_at
from rewriter.index.shortcuts import Shortcuts
from rewriter.index.training import Training
from rewriter.protocol.hazard import Frame
from rewriter.tables.operations import words

_UNINDEXED = (ast.GeneratorExp, ast.Dict, ast.DictComp, ast.Set, ast.SetComp)
_ITERATORS = words("iter map filter zip reversed chain values keys set parameters buffers")
_LOOKS_UP = SAME_MEMORY | words("getattr get next Parameter requires_grad_")
_MAKES_A_LEAF = re.compile(r"(requires_grad ?= ?True[^()]*\)?|\.requires_grad_\((True)?\)|\bParameter\(.*\))$")


def facts_around(loaded: Collection[str], files: Iterable[str], read: Callable[[str], str]) -> ProjectIndex:
    """Of the files that a run loaded and those that may call into them. No other file changes an answer."""
    texts = {name: read(name) for name in files}
    chosen = [name for name in sorted(loaded) if name in texts]
    others = {name: imported_words(text) for name, text in texts.items() if name not in chosen}
    for module in map(module_name, chosen):
        for importer in [name for name, imported in others.items() if module in imported]:
            chosen.append(importer)
            del others[importer]
    wanted = frozenset().union(*(imported_words(texts[name]) for name in chosen))
    chosen += [name for name in others if module_name(name) in wanted]
    return _facts(tuple((name, texts[name]) for name in chosen))


def index_near(project: Project, near: str) -> ProjectIndex:
    """Of the whole project or, if that is too large, of the files nearest to one."""
    texts = {}
    for file in sorted(project.files, key=lambda name: -closeness(name, near)):
        with contextlib.suppress(RewriterError):  # the scan has reported it
            texts[file] = project.source(file).text
    return ProjectIndex(texts)


@functools.lru_cache(maxsize=4)
def _facts(texts: tuple[tuple[str, str], ...]) -> ProjectIndex:
    return ProjectIndex(dict(texts))


class ProjectIndex:
    """A node is named by its `Frame`. What cannot be found gets the cautious answer."""

    def __init__(self, texts: dict[str, str]) -> None:
        self.index = Index(texts.items())
        self.scopes = Scopes(self.index)
        self._callees = Callees(self.scopes)
        aliases = Aliases(self._callees)
        self.escapes = Escapes(aliases, texts, knows_all_callers=len(self.index.trees) == len(texts))
        self._shortcuts = Shortcuts(aliases)
        self.dtypes = Dtypes(self._callees)
        self.effects = Effects(self._callees)
        self.kinds = Kinds(self._callees)
        self.gradients = Gradients(self._callees, self.effects)
        self._repeats = Repeats(self._callees, self.effects, self.gradients, self.kinds)
        self._optimizers = Optimizers(self._callees)
        self.calls = CallSites(self.index)
        self.training = Training(self.calls)

    def statement(self, place: Frame) -> ast.stmt | None:
        tree = self.index.trees.get(place.file)
        column = sys.maxsize if place.column is None else place.column
        return statement_at(tree, (place.line, column)) if tree else None

    def expression(self, place: Frame) -> ast.expr | None:
        statement = self.statement(place)
        nodes = (node for node in (walk(statement) if statement else ()) if isinstance(node, ast.expr))
        return next((n for n in nodes if (n.lineno, n.end_lineno, n.col_offset, n.end_col_offset) == place[1:5]), None)

    def onlooker(self, tensor: Frame, rebound: str = "", *, is_refused: bool = False) -> Onlooker | None:
        node, ask = self.expression(tensor), self.escapes.onlooker_of_refused if is_refused else self.escapes.onlooker
        return ask(self.index.statement(node), node, rebound) if node else _lost(tensor)

    def onlooker_at(self, statement: Frame, variable: str) -> Onlooker | None:
        node = self.statement(statement)
        return self.escapes.onlooker(node, ast.Name(variable, ast.Load()), variable) if node else _lost(statement)

    def onlooker_of_layer(self, built: Frame) -> Onlooker | None:
        node = self.expression(built)
        return self.escapes.onlooker_of_layer(node) if node else _lost(built)

    def is_input_seen_after(self, call: Frame, writes: Collection[Frame]) -> bool:
        node, statements = self.expression(call), [it for it in map(self.statement, writes) if it]
        if not isinstance(node, ast.Call):
            return False
        given = [*node.args, *(keyword.value for keyword in node.keywords)][:1]
        return any(self._shortcuts.is_seen_after(node, it, statements) for it in given)

    def only_reads(self, call: Frame, argument: Frame) -> bool:
        outer, inner = self.expression(call), self.expression(argument)
        return isinstance(outer, ast.Call) and inner is not None and self.escapes.only_reads(outer, inner)

    def may_promote(self, operand: Frame, target: str, *, was_number: bool) -> bool:
        node = self.expression(operand)
        return node is None or self.dtypes.may_promote(node, target, was_number=was_number)

    def may_be_number(self, variable: Frame) -> bool:
        node = self.expression(variable)
        return isinstance(node, ast.Name) and any(isinstance(v, ast.Constant) for v in self.scopes.values(node))

    def reaching(self, variable: ast.Name | ast.Attribute) -> list[ast.AST]:
        """The values that it may hold here: only one, if the same block has just assigned it."""
        statement = self.index.statement(variable)
        block = next(block for block in blocks(self.index.parent(statement) or statement) if statement in block)
        for earlier in reversed(block[: block.index(statement)]) if isinstance(variable, ast.Name) else ():
            if isinstance(earlier, ast.Assign) and binds(earlier, last_name(variable)):
                return [earlier.value]
            if any(isinstance(n, ast.Name) and n.id == last_name(variable) and _is_stored(n) for n in walk(earlier)):
                break
        return self.scopes.values(variable)

    def may_be_a_list(self, variable: Frame) -> bool:
        node = self.expression(variable)
        return isinstance(node, ast.Name) and any(isinstance(it, ast.List) for it in self.kinds.alternatives(node))

    def may_be_computed(self, variable: Frame) -> bool:
        node = self.expression(variable)
        values = self.kinds.alternatives(node) if isinstance(node, ast.Name) else []
        made = (it for it in values if isinstance(it, ast.BinOp | ast.Call))
        return len(values) > 1 and any(isinstance(it, ast.BinOp) or last_name(it) not in _LOOKS_UP for it in made)

    def optional_weights(self, optimizers: Collection[str]) -> set[str]:
        return self._optimizers.optional_weights(optimizers)

    def freezes_by_option(self) -> bool:
        return self._optimizers.freeze_by_option

    def is_leaf(self, variable: Frame) -> bool:
        node = self.expression(variable)
        if not isinstance(node, ast.Name | ast.Attribute):
            return False
        values = self.reaching(node)
        # Only a leaf lets its flag be assigned.
        flags = (mention.node for mention in self.index.mentions.get("requires_grad", ()) if _is_stored(mention.node))
        is_flagged = len(values) == 1 and any(
            ast.unparse(flag) == f"{ast.unparse(node)}.requires_grad"
            and self.index.parent(self.index.statement(flag)) is self.index.parent(self.index.statement(node))
            for flag in flags
        )
        return is_flagged or (bool(values) and all(_MAKES_A_LEAF.search(ast.unparse(value)) for value in values))

    def may_lack_an_index(self, variable: Frame) -> bool:
        return any(isinstance(it, _UNINDEXED) or last_name(it) in _ITERATORS for it in self._given(variable))

    def may_be_lazy(self, variable: Frame) -> bool:
        values = self._given(variable)
        functions = (function for it in values if isinstance(it, ast.Call) for function in self.functions_called(it))
        yields = any(isinstance(node, ast.Yield) for function in functions for node in walk(function))
        return yields or any(isinstance(it, ast.GeneratorExp) or last_name(it) == "map" for it in values)

    def _given(self, variable: Frame) -> list[ast.AST]:
        """What it may hold, with what callers pass for a parameter."""
        node = self.expression(variable)
        values = self.reaching(node) if isinstance(node, ast.Name | ast.Attribute) else []
        for parameter in [value for value in values if isinstance(value, ast.arg)]:
            calls = (n for tree in self.index.trees.values() for n in walk(tree) if isinstance(n, ast.Call))
            function = self.scopes.of(parameter)
            for call in calls:
                if isinstance(function, Function) and function in self.functions_called(call):
                    passed = bound(call, function).get(parameter.arg, call)
                    values += self.reaching(passed) if isinstance(passed, ast.Name | ast.Attribute) else [passed]
        return [arm for it in values for arm in ((it.body, it.orelse) if isinstance(it, ast.IfExp) else (it,))]

    def only_computes(self, call: Frame, *, whole: bool = True) -> bool:
        node = self.expression(call)
        return isinstance(node, ast.Call) and self.effects.only_computes(node, whole=whole)

    def is_changed_by_reading(self, statement: Frame) -> bool:
        node = self.statement(statement)
        return node is None or self._repeats.is_changed_by_reading(node)

    def is_differentiated(self, variable: Frame) -> bool:
        node = self.expression(variable)
        return isinstance(node, ast.Name | ast.Attribute) and self.gradients.is_differentiated(node)

    def only_sets_a_mode(self, manager: Frame) -> bool:
        node = self.expression(manager)
        return node is not None and self._repeats.only_sets_a_mode(node)

    def is_known(self, call: Frame) -> bool:
        node = self.expression(call)
        return isinstance(node, ast.Call) and not self._callees.of(node).is_unknown

    def functions_called(self, call: ast.Call) -> tuple[Function, ...]:
        return self._callees.of(call).functions

    def is_called_repeatedly(self, inside: Frame) -> bool:
        function = self.index.around(inside.file, inside.line)
        return function is None or self.calls.repeats(function)

    def runs_layers(self, call: Frame) -> bool:
        node = self.expression(call)
        return isinstance(node, ast.Call) and self.effects.runs_layers(node)

    def disturbs(self, statement: Frame, computation: Frame) -> bool:
        one, other = self.statement(statement), self.statement(computation)
        return one is None or other is None or self._repeats.disturbs(one, other)

    def may_draw(self, statement: Frame) -> bool:
        node = self.statement(statement)
        return node is None or self.effects.may_draw(node)

    def is_used_outside(self, inside: Frame, attribute: str) -> bool:
        home = self.index.around(inside.file, inside.line)
        owner = home and (home.owner or home)
        return any(not (use.scope and use.scope.owner is owner) for use in self._uses(inside, attribute))

    def is_reset_elsewhere(self, inside: Frame, name: str) -> bool:
        home = self.index.around(inside.file, inside.line)
        uses = self.index.mentions.get(name, ())
        if any(getattr(self.index.parent(use.node), "attr", "").startswith("cache_") for use in uses):
            return True
        others = (use.node for use in self._uses(inside, name) if use.scope is not home)
        return any(not isinstance(getattr(node, "ctx", None), ast.Load) for node in others)

    def _uses(self, inside: Frame, attribute: str) -> Iterator[Mention]:
        """Those that may be of an instance of the class around a place."""
        home = self.index.around(inside.file, inside.line)
        owner = home and (home.owner or home)
        for use in self.index.mentions.get(attribute, ()):
            if isinstance(node := use.node, ast.Attribute) and (
                last_name(node.value) != "self" or owner in self.scopes.family(node)
            ):
                yield use

    def setters(self, attributes: Set[str]) -> list[str]:
        return self.effects.setters(attributes)

    def is_hook_output(self, statement: Frame, variable: str) -> bool:
        node = self.statement(statement)
        return node is not None and self.escapes.is_hook_output(node, variable)

    def is_total_reported(self, statement: Frame, variable: str, losses: Collection[Frame]) -> bool:
        node = self.statement(statement)
        if node is None:
            return True
        scope, (owner, _, name) = self.scopes.of(node), variable.rpartition(".")
        nest = [node, *self.index.ancestors(node)]
        if not owner and (name in parameters(scope) or is_read_below(nest[nest.index(scope) :: -1], name)):
            return True
        own = {self.scopes.of(it) for it in map(self.statement, losses) if it}
        for use in self._uses(statement, name) if owner == "self" else self.index.mentions.get(name, ()):
            if isinstance(use.node, ast.Attribute) != bool(owner) or self._only_adds(use.node):
                continue
            home = self.scopes.of(use.node)
            if home is scope:
                is_seen = bool(owner) and use.node.lineno > (node.end_lineno or 0)
            else:
                is_global = scope in self.index.ancestors(home) and not _is_local(home, name)
                is_seen = home not in own and (bool(owner) or is_global)
            if is_seen:
                return True
        return False

    def _only_adds(self, total: ast.expr) -> bool:
        targets = getattr(self.index.statement(total), "targets", ())
        is_filled = getattr(self.index.parent(total), "attr", "") in FILLS
        return is_filled or _is_stored(total) or ast.unparse(total) in map(ast.unparse, targets)

    def is_read_elsewhere(self, file: str, name: str) -> bool:
        return any(mention.file != file for mention in self.index.mentions.get(name, ()))

    def is_loaded(self, name: str) -> bool:
        return any(not _is_stored(mention.node) for mention in self.index.mentions.get(name, ()))

    def touches_weights(self, statement: Frame) -> bool:
        node = self.statement(statement)
        return node is None or self.effects.touches_weights(node)


def _is_stored(node: ast.expr) -> bool:
    return isinstance(getattr(node, "ctx", None), ast.Store)


def _is_local(scope: Scope, name: str) -> bool:
    nodes = own_nodes(scope)
    is_bound = any(isinstance(it, ast.Name) and it.id == name and _is_stored(it) for it in nodes)
    is_shared = any(isinstance(it, ast.Global | ast.Nonlocal) and name in it.names for it in nodes)
    return name in parameters(scope) or (is_bound and not is_shared)


def _lost(place: Frame) -> Onlooker:
    return Onlooker("is written where it cannot be followed", (place.file, place.line))
