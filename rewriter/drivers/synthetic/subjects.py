"""What could be built and called to reach a suspect: the code around it, then its callers, outward."""

from __future__ import annotations

import ast
from collections import defaultdict
from dataclasses import dataclass

from rewriter.files.syntax import walk
from rewriter.index.arguments import ArgumentFacts
from rewriter.index.calls import ENTRY_METHODS, trains
from rewriter.index.definitions import Definition, last_name, names_in, unique
from rewriter.index.facts import ProjectIndex
from rewriter.protocol.real import Subject
from rewriter.scan.suspect import Site, Suspect

LEVELS = 5
PER_LEVEL = 3


@dataclass(frozen=True)
class Target:
    """A function, or a method with the class to build for it, which may inherit it."""

    function: Definition
    owner: Definition | None


class Subjects:
    def __init__(self, project: ProjectIndex) -> None:
        self.calls = project.calls
        self.index = project.index
        self.arguments = ArgumentFacts(project)
        self.shown = ArgumentFacts(project, is_strict=True)

    def levels(self, innermost: Definition, suspect: Suspect) -> list[list[Target]]:
        path = unique(self.index.around(site.file, site.line) for site in suspect.via)
        named = path[: path.index(innermost) if innermost in path else None][::-1]
        level = self._subjects(innermost)
        seen = set(level)
        levels: list[list[Target]] = []
        while level and len(levels) < LEVELS:
            levels.append(level)
            outer = [caller for subject in level for caller in self._callers(subject)]
            fresh = [subject for subject in dict.fromkeys(outer) if subject not in seen]
            if not any(subject.function in named for subject in fresh):
                # The scan has followed calls that spelling does not reveal.
                known = (subject for definition in named for subject in self._subjects(definition))
                fresh += [subject for subject in known if subject not in seen and self._may_return_a_graph(subject)][:1]
            level = sorted(fresh, key=lambda subject: subject.function not in named)[:PER_LEVEL]
            seen.update(level)
        return levels

    def _subjects(self, definition: Definition) -> list[Target]:
        """A constructor is exercised through its class's `forward`."""
        owner = definition if definition.is_class else definition.owner
        function: Definition | None = definition
        if owner and (definition.is_class or definition.name == "__init__"):
            methods = (self.index.method(owner, name) for name in (*ENTRY_METHODS, "__init__"))
            function = next(filter(None, methods), None)
        if function is None or trains(function.node) or self.calls.only_for_inference(function):
            return []
        return [Target(function, owner)]

    def _callers(self, subject: Target) -> list[Target]:
        scopes = [call.scope for call in self.calls.of(subject.function) if not self.calls.without_grad(call)]
        if subject.owner:
            scopes = [scope for scope in scopes if scope and self._can_hold(scope, subject.owner)]
        if subject.owner and subject.function.name in (*ENTRY_METHODS, "__init__"):
            scopes += [made.scope.owner for made in self.calls.constructions(subject.owner) if made.scope]
        found = [caller for scope in unique(scopes) for caller in self._subjects(scope)]
        return [caller for caller in found if self._may_return_a_graph(caller)]

    def _can_hold(self, scope: Definition, owner: Definition) -> bool:
        """Whether building and calling `scope` can bring a real instance of `owner` with it."""
        homes = {made.scope.owner or made.scope for made in self.calls.constructions(owner) if made.scope}
        family = (owner, *self.index.subclasses(owner), *self.index.bases(owner))
        return (scope.owner or scope) in homes or scope.owner in family

    def _may_return_a_graph(self, subject: Target) -> bool:
        node = subject.function.node
        if subject.owner and trains(subject.owner.node) and not self.index.method(subject.owner, "forward"):
            return False  # A trainer's constructor wants data, loggers and checkpoints.
        if subject.function.name == "__init__":
            return "Module" in names_in(subject.owner.node if subject.owner else node)
        return any(isinstance(part, ast.Return) and part.value for part in walk(node))

    def describe(self, subject: Target, inner: list[list[Target]], *, is_fed: bool = False) -> Subject:
        """The subject as the planner reads it. `inner` holds the levels below its own."""
        function, arguments = subject.function, self.arguments
        makers = []
        if subject.owner:
            heirs = [heir for heir in self.index.subclasses(subject.owner) if function.name not in heir.methods]
            makers = [subject.owner, *self._returning(subject.owner)[:3], *heirs[:3]]
        parameters = [] if function.name == "__init__" else function.parameters
        shown = [name for name in parameters if self.shown.computed(function, name)]
        return Subject(
            level=len(inner),
            parts=sorted({part.owner.name for level in inner for part in level if part.owner}),
            file=function.file,
            function=function.qualified,
            makers=[(maker.file, maker.name) for maker in makers],
            computed=[name for name in parameters if is_fed or name in shown or arguments.computed(function, name)],
            shown=shown,
            given=arguments.given(function),
            is_called=bool(self.calls.of(function)),
            same=arguments.same(function),
            threaded=arguments.threaded(function),
            is_repeated=arguments.repeated(function),
            untrained=arguments.untrained_results(function),
            readers={name: arguments.readers(function, name) for name in parameters},
        )

    def _returning(self, owner: Definition) -> list[Definition]:
        """The factories that return the instance itself, rather than something that holds it."""

        def returns_it(factory: Definition) -> bool:
            nodes = walk(factory.node)
            results = {last_name(node.value) for node in nodes if isinstance(node, ast.Return) and node.value}
            made = (node for node in nodes if isinstance(node, ast.Assign) and last_name(node.value) == owner.name)
            return bool(results & {owner.name, *(last_name(node.targets[0]) for node in made)})

        return list(filter(returns_it, self.calls.factories(owner)))

    def statement(self, site: Site) -> ast.stmt | None:
        around = self.index.around(site.file, site.line)
        for node in walk(around.node) if around else ():
            simple = isinstance(node, ast.stmt) and not hasattr(node, "body")
            if simple and isinstance(node, ast.stmt) and node.lineno <= site.line <= (node.end_lineno or 0):
                return node
        return None

    def lines(self, site: Site) -> list[tuple[str, int]]:
        """The lines of the simple statement at a site, any of which a frame may report."""
        node = self.statement(site)
        first, last = (node.lineno, node.end_lineno or node.lineno) if node else (site.line, site.line)
        return [(site.file, line) for line in range(first, last + 1)]

    def conditions(self, suspect: Suspect, levels: list[list[Target]]) -> dict[str, list[str]]:
        """By file, the names that decide whether the suspect runs, and the calls and constructions that lead to it."""
        places = sites(suspect)
        chain = [subject for level in levels for subject in level]
        homes = {subject.owner or subject.function for subject in chain}
        for subject in chain:
            uses = [
                *self.calls.of(subject.function),
                *(self.calls.constructions(subject.owner) if subject.owner else ()),
            ]
            places += [Site(u.file, u.node.lineno) for u in uses if u.scope and (u.scope.owner or u.scope) in homes]
        found: dict[str, set[str]] = defaultdict(set)
        for place in places:
            found[place.file] |= self._conditions(place, with_statement=place in sites(suspect))
        return {file: sorted(names) for file, names in found.items()}

    def _conditions(self, site: Site, *, with_statement: bool) -> set[str]:
        """The names in the statement at a site and in the conditions that lead to it."""
        around = self.index.around(site.file, site.line)
        names: set[str] = set()
        for node in walk(around.node) if around else ():
            if not isinstance(node, ast.stmt) or node.lineno > site.line:
                continue
            inside = site.line <= (node.end_lineno or 0)
            if isinstance(node, ast.If | ast.While) and (inside or isinstance(node.body[-1], ast.Return)):
                names |= names_in(node.test)
            elif isinstance(node, ast.For) and inside:
                names |= names_in(node.iter)
            elif inside and with_statement and not hasattr(node, "body"):
                names |= names_in(node)
        return names


def sites(suspect: Suspect) -> list[Site]:
    return [site for site in (suspect.changed, suspect.site, suspect.saved) if site]
