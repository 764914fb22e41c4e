"""What could be built and called to reach a suspect: the code around it, then its callers, outward."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from typing import Any

from rewriter.drivers.unit.arguments import Arguments
from rewriter.drivers.unit.calls import ENTRY_METHODS, Calls, trains
from rewriter.drivers.unit.index import Definition, names_in, unique
from rewriter.scan.suspect import Site, Suspect

LEVELS = 5
PER_LEVEL = 3


@dataclass(frozen=True)
class Subject:
    """A function, or a method with the class to build for it, which may inherit it."""

    function: Definition
    owner: Definition | None


class Subjects:
    def __init__(self, calls: Calls) -> None:
        self.calls = calls
        self.index = calls.index
        self.arguments = Arguments(calls)

    def levels(self, innermost: Definition, suspect: Suspect) -> list[list[Subject]]:
        named = unique(self.index.around(site.file, site.line) for site in (*suspect.via, *sites(suspect)))
        level = self._subjects(innermost)
        seen = set(level)
        levels = []
        while level and len(levels) < LEVELS:
            levels.append(level)
            outer = [caller for subject in level for caller in self._callers(subject)]
            if len(levels) == 1:
                outer += [subject for definition in named for subject in self._subjects(definition)]
            fresh = [subject for subject in dict.fromkeys(outer) if subject not in seen]
            level = sorted(fresh, key=lambda subject: subject.function not in named)[:PER_LEVEL]
            seen.update(level)
        return levels

    def _subjects(self, definition: Definition) -> list[Subject]:
        """A constructor is exercised through its class's `forward`."""
        owner = definition if definition.is_class else definition.owner
        function: Definition | None = definition
        if owner and (definition.is_class or definition.name == "__init__"):
            methods = (self.index.method(owner, name) for name in (*ENTRY_METHODS, "__init__"))
            function = next(filter(None, methods), None)
        if function is None or trains(function.node) or self.calls.only_for_inference(function):
            return []
        return [Subject(function, owner)]

    def _callers(self, subject: Subject) -> list[Subject]:
        scopes = [call.scope for call in self.calls.of(subject.function) if not self.calls.without_grad(call)]
        if subject.owner and subject.function.name in (*ENTRY_METHODS, "__init__"):
            scopes += [made.scope for made in self.calls.constructions(subject.owner) if made.scope and made.scope.owner]
        elif subject.owner is None:
            scopes += [made.scope for made in self.index.references(subject.function) if made.scope and made.scope.owner]
        found = [caller for scope in unique(scopes) for caller in self._subjects(scope)]
        return [caller for caller in found if self._may_return_a_graph(caller)]

    def _may_return_a_graph(self, subject: Subject) -> bool:
        node = subject.function.node
        if subject.function.name == "__init__":
            return "Module" in names_in(subject.owner.node if subject.owner else node)
        return any(isinstance(part, ast.Return) and part.value for part in ast.walk(node))

    def describe(self, subject: Subject) -> dict[str, Any]:
        """The subject as the probe reads it."""
        function, arguments = subject.function, self.arguments
        makers = []
        if subject.owner:
            heirs = [heir for heir in self.index.subclasses(subject.owner) if function.name not in heir.methods]
            makers = [subject.owner, *self.calls.factories(subject.owner)[:3], *heirs[:3]]
        parameters = [] if function.name == "__init__" else function.parameters
        return {
            "file": function.file,
            "function": function.qualified,
            "makers": [(maker.file, maker.name) for maker in makers],
            "computed": [name for name in parameters if arguments.computed(function, name)],
            "same": arguments.same(function),
            "threaded": arguments.threaded(function),
            "repeated": arguments.repeated(function),
            "untrained": arguments.untrained_results(function),
            "readers": {name: arguments.readers(function, name) for name in parameters},
        }

    def lines(self, site: Site) -> list[tuple[str, int]]:
        """The lines of the simple statement at a site, any of which a frame may report."""
        for node in ast.walk(self.index.trees.get(site.file, ast.Pass())):
            if isinstance(node, ast.stmt) and not hasattr(node, "body"):
                span = range(node.lineno, (node.end_lineno or node.lineno) + 1)
                if site.line in span:
                    return [(site.file, line) for line in span]
        return [(site.file, site.line)]

    def conditions(self, site: Site) -> set[str]:
        """The names in the statement at a site and in the conditions that lead to it."""
        around = self.index.around(site.file, site.line)
        names: set[str] = set()
        for node in ast.walk(around.node) if around else ():
            if not isinstance(node, ast.stmt) or node.lineno > site.line:
                continue
            inside = site.line <= (node.end_lineno or 0)
            if isinstance(node, ast.If | ast.While) and (inside or isinstance(node.body[-1], ast.Return)):
                names |= names_in(node.test)
            elif isinstance(node, ast.For) and inside:
                names |= names_in(node.iter)
            elif inside and not hasattr(node, "body"):
                names |= names_in(node)
        return names


def sites(suspect: Suspect) -> list[Site]:
    return [site for site in (suspect.changed, suspect.site, suspect.saved) if site]
