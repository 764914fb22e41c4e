"""The `stand-ins` driver: the user's own statements, with a small differentiable stand-in for each unknown."""

from __future__ import annotations

from dataclasses import replace

from rewriter.drivers.synthetic.planning import Planning, used_in_training
from rewriter.index.arguments import ArgumentFacts
from rewriter.index.definitions import names_in
from rewriter.index.facts import ProjectIndex
from rewriter.protocol.codec import decode
from rewriter.protocol.driver import Answer, Driver, Guess
from rewriter.protocol.shapeless import ShapelessBrief, ShapelessPlan
from rewriter.scan.suspect import Suspect

WORK = 8.0
"""For one search among scripts, and as much again among functions."""


class ShapelessTensors:
    def __init__(self, planning: Planning) -> None:
        self._planning = planning
        self.work = WORK

    def brief(self, suspect: Suspect) -> ShapelessBrief:
        brief = self._planning.brief_for(suspect, self._planning.model(suspect.site.file))
        return replace(brief, settings=self._planning.settings, work=self.work)

    def answer(self, suspect: Suspect) -> Answer:
        project = self._planning.project
        answer = self._planning.ask(self.brief(suspect), "setting up stand-ins")
        if answer.driver is None:
            return answer
        plan, model = plan_of(answer.driver), self._planning.model(answer.driver.file)
        label = f"{f'`{plan.scope}` of ' * bool(plan.scope)}{project.display(plan.file)} on stand-ins"
        latent = _guesses(plan, answer.driver.latent, suspect, model) if plan.scope else answer.driver.latent
        use = "unknown" if latent and answer.use == "failing" else answer.use
        files = {plan.file, *(function.partition(":")[0] for function in plan.functions or ())}
        if use == "idle" and model.training.thaws(files):  # perhaps later than the run went
            use = "seems idle"
        return replace(answer, driver=replace(answer.driver, label=label, latent=tuple(dict.fromkeys(latent))), use=use)


def plan_of(driver: Driver) -> ShapelessPlan:
    return decode(ShapelessPlan, driver.program.payload)


def _guesses(plan: ShapelessPlan, tried: tuple[Guess, ...], suspect: Suspect, model: ProjectIndex) -> tuple[Guess, ...]:
    """For a function that is run on its own, the source adds to the guesses that the planner tried, or settles one."""
    training = model.training
    function = training.named(plan.file, plan.scope)
    overridden = training.overridden(function) if function and plan.defaults else ()
    guesses = [*tried, *(Guess("option", f"`{name}` has its default") for name in overridden)]
    if plan.trains:
        return tuple(guesses)
    # The backward is ours, and so are the inputs.
    if function is None or not training.needs_autograd(function, suspect.fault):
        guesses.append(used_in_training(plan.scope))
    frozen = sorted(names_in(function.node) & training.frozen.keys()) if function else ()
    guesses += [Guess("weights", f"`{name}` is not frozen") for name in frozen]
    shown = ArgumentFacts(model, is_strict=True)
    is_fed = function is not None and any(shown.computed(function, name) for name in function.parameters[:1])
    return tuple(guess for guess in guesses if not (is_fed and guess.about == "inputs"))
