"""The `stand-ins` driver: the user's own statements, with a small differentiable stand-in for each unknown."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from rewriter.drivers.driver import Blocked, Driver
from rewriter.drivers.stand_ins.routes import find_routes
from rewriter.files.project import Project
from rewriter.sandbox.program import Program
from rewriter.scan.suspect import Suspect, is_whole_model

if TYPE_CHECKING:
    from rewriter.sandbox.sandbox import Sandbox

_ALWAYS_ASSUMED = "data, layers and outside packages are small smooth stand-ins, so shapes and dtypes are not checked"


def drivers(project: Project, suspect: Suspect, sandbox: Sandbox) -> Iterator[Driver | Blocked]:
    planner = Program("call", "stand_ins.planner:main", payload=planning_request(project, suspect))
    run = sandbox.run(planner, project=project)
    if run.failure is not None:
        yield Blocked(f"stand-ins could not be set up: {run.failure.message}")
    elif "blocked" in run.value:
        yield Blocked(run.value["blocked"])
    else:
        first, *others = _programs(run.value["plans"])
        path, scope = project.display(first.payload["file"]), first.payload["scope"]
        label = f"`{scope}` of {path} on stand-ins" if scope else f"{path} on stand-ins"
        assumptions = (_ALWAYS_ASSUMED, *run.value["assumptions"])
        yield Driver("stand-ins", label, first, assumptions, tuple(others), _programs(run.value["variants"]))


def _programs(plans: list[dict[str, Any]]) -> tuple[Program, ...]:
    return tuple(Program("call", "stand_ins.replay:main", payload=plan) for plan in plans)


def planning_request(project: Project, suspect: Suspect) -> dict[str, Any]:
    start = suspect.backward or suspect.site
    sites = list(dict.fromkeys(site for site in (start, suspect.site, suspect.changed, suspect.saved) if site))
    routes = find_routes(project, start, sites[1:])
    entries = [
        (file, scope, trains or suspect.backward is not None, is_whole_model(scope))
        for file, scope, trains in routes.entries
    ]
    return {
        "targets": sorted({(site.file, site.line) for site in sites}),
        "entries": entries,
        "guards": routes.guards,
        "detours": routes.detours,
        "wanted": routes.classes,
        "insist_on": [f"{site.file}:{site.scope}" for site in sites if suspect.confident],
    }
