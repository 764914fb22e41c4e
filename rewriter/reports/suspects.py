"""Which suspects the user wants to hear of, and how they read as findings."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from typing import TYPE_CHECKING

from rewriter.files.project import Project
from rewriter.files.spans import span
from rewriter.files.suppression import ignored
from rewriter.results import Finding, Place, Role, Status
from rewriter.settings import Settings

if TYPE_CHECKING:
    from rewriter.scan.suspect import Site, Suspect


def wanted(project: Project, suspects: Iterable[Suspect], settings: Settings) -> tuple[Suspect, ...]:
    """Those whose rule is selected, and that no comment on any of their lines suppresses."""
    return tuple(
        suspect
        for suspect in suspects
        if settings.allows(suspect.rule)
        and not any(
            ignored(project.source(site.file).text, site.line, suspect.rule)
            for site in (suspect.site, *_story(suspect).values())
        )
    )


def as_finding(project: Project, suspect: Suspect) -> Finding:
    main = place_at(project, "changed", suspect.site.file, suspect.site.line)
    related = tuple(place_at(project, role, site.file, site.line) for role, site in _story(suspect).items())
    return finding_at(main, suspect.rule, suspect.message, "suspect", related)


def finding_at(main: Place, rule: str, message: str, status: Status, related: tuple[Place, ...]) -> Finding:
    finding = Finding(rule, message, main.path, main.line, status, related, main.cell)
    return replace(finding, column=main.column, end_line=main.end_line, end_column=main.end_column)


def _story(suspect: Suspect) -> dict[Role, Site]:
    sites: dict[Role, Site | None] = {"saved": suspect.saved, "changed": suspect.changed, "backward": suspect.backward}
    return {role: site for role, site in sites.items() if site}


def place_at(project: Project, role: Role, name: str, line: int) -> Place:
    source = project.source(name)
    cell, number = source.locate(line)
    return Place(role, project.display(name), number, cell, source.line(line).strip(), **span(source, line))
