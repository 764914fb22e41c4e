"""The `stand-ins` driver: the user's own statements, with a small differentiable stand-in for each unknown."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from rewriter.drivers.driver import Blocked, Driver
from rewriter.drivers.stand_ins.routes import find_routes
from rewriter.drivers.training import training_in, untrained
from rewriter.drivers.unit.arguments import Arguments
from rewriter.drivers.unit.hints import settings_in
from rewriter.files.project import Project
from rewriter.index.definitions import names_in
from rewriter.sandbox.program import Program
from rewriter.scan.suspect import Suspect

if TYPE_CHECKING:
    from rewriter.sandbox.sandbox import Sandbox

_ALWAYS_ASSUMED = "data, layers and outside packages are small smooth stand-ins, so shapes and dtypes are not checked"


Use = Literal[
    "failing",  # the project's own training fails at the suspect, with no guess of ours
    "trained",  # a script sends a backward through its lines
    "idle",  # the scripts run its lines, and no backward goes through them
    "seems idle",  # likewise, but parts of the scripts could not be followed
    "unknown",
]


@dataclass(frozen=True)
class Rehearsed:
    driver: Driver | Blocked
    use: Use = "unknown"
    """How the project uses the suspect's lines, which a unit on its own cannot know."""
    shared: tuple[str, ...] = ()
    """A script's guesses that hold for a unit too: what had to be switched on, and packages that may cut the graph."""
    fed: str | None = None
    """The method that was run on its own, if it fails only on inputs that were given a gradient."""


def rehearse(project: Project, suspect: Suspect, sandbox: Sandbox) -> Rehearsed:
    planner = Program("call", "stand_ins.planner:main", payload=planning_request(project, suspect))
    run = sandbox.run(planner, project=project)
    if run.failure is not None:
        return Rehearsed(Blocked(f"stand-ins could not be set up: {run.failure.message}"))
    if "blocked" in run.value:
        return Rehearsed(Blocked(run.value["blocked"]))
    first, *others = _programs(run.value["plans"])
    file, scope = first.payload["file"], first.payload["scope"]
    label = f"`{scope}` of {project.display(file)} on stand-ins" if scope else f"{project.display(file)} on stand-ins"
    assumptions = (_ALWAYS_ASSUMED, *run.value["assumptions"])
    doubts: dict[str, str] = run.value["doubts"]
    training = training_in(project, file, sandbox) if scope else None
    function = training.named(file, scope) if training else None
    for name in training.overridden(function) if training and function and first.payload["defaults"] else ():
        doubts[name] = f"`{name}` has its default"
    if training and not first.payload["trains"]:  # the backward is ours, and so are the inputs
        if function is None or not training.needs_autograd(function, suspect.fault):
            doubts["loss"] = untrained(scope)
        for name in sorted(names_in(function.node) & training.frozen.keys()) if function else ():
            doubts[name] = f"`{name}` is not frozen"
        shown = Arguments(training, is_strict=True)
        if function and any(shown.computed(function, name) for name in function.parameters[:1]):
            doubts.pop("inputs", None)
    variants = _programs(run.value["variants"])
    driver = Driver(
        "stand-ins", label, first, assumptions, tuple(others), variants, tuple(dict.fromkeys(doubts.values()))
    )
    use: Use = "unknown" if doubts and run.value["use"] == "failing" else run.value["use"]
    files = {file, *(function.partition(":")[0] for function in first.payload["functions"])}
    if use == "idle" and training_in(project, file, sandbox).thaws(files):  # perhaps later than the run went
        use = "seems idle"
    is_steered = not first.payload["defaults"] or any(test in doubts for test in first.payload["forced"])
    shared = {said: None for key, said in doubts.items() if not scope and (is_steered or key.startswith("graph "))}
    return Rehearsed(driver, use, tuple(shared), scope if "inputs" in doubts else None)


def _programs(plans: list[dict[str, Any]]) -> tuple[Program, ...]:
    return tuple(Program("call", "stand_ins.replay:main", payload=plan) for plan in plans)


def planning_request(project: Project, suspect: Suspect) -> dict[str, Any]:
    start = suspect.backward or suspect.site
    sites = list(dict.fromkeys(site for site in (start, suspect.site, suspect.changed, suspect.saved) if site))
    routes = find_routes(project, start, sites[1:])
    entries = [(file, scope, trains or suspect.backward is not None) for file, scope, trains in routes.entries]
    settings: dict[str, list[str]] = defaultdict(list)
    for name, text in settings_in(project.root):
        settings[name].append(text)
    return {
        "targets": sorted({(site.file, site.line) for site in sites}),
        "entries": entries,
        "settings": dict(settings),
        "guards": routes.guards,
        "detours": routes.detours,
        "wanted": routes.classes,
        "insist_on": [f"{site.file}:{site.scope}" for site in sites if suspect.confident],
    }
