"""Which suspects the user wants to hear of, and how they read as findings."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rewriter.files.project import Project
from rewriter.files.suppression import ignored
from rewriter.results import Finding, Place, Role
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
    cell, line = project.source(suspect.site.file).locate(suspect.site.line)
    related = tuple(_place(project, role, site) for role, site in _story(suspect).items())
    return Finding(suspect.rule, suspect.message, project.display(suspect.site.file), line, "suspect", related, cell)


def _story(suspect: Suspect) -> dict[Role, Site]:
    sites: dict[Role, Site | None] = {"saved": suspect.saved, "changed": suspect.changed, "backward": suspect.backward}
    return {role: site for role, site in sites.items() if site}


def _place(project: Project, role: Role, site: Site) -> Place:
    source = project.source(site.file)
    cell, line = source.locate(site.line)
    return Place(role, project.display(site.file), line, cell, source.line(site.line).strip())
