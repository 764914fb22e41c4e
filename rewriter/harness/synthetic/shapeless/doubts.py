"""The guesses that a fault on stand-ins rests on. Each is tried at its harmless setting."""

from __future__ import annotations

import ast
import contextlib
import operator
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from ....protocol.driver import Guess
from ....protocol.shapeless import ShapelessPlan, text_of
from ..budget import Budget
from .rehearsal import Rehearsal
from .steering import Settled, Steering
from .training import parameters_of

_WORK = 5
"""For the variations of one plan. After it, a guess that decides the way counts untried."""

_FEWEST_TOGETHER = 4
_CUT_GRAPHS = ("graph", "weights")
_ORDER = re.compile(r"(.* [<>]=?) -?[\d.e-]+$")
_RELATIONS = {
    "==": operator.eq,
    "is": operator.is_,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def doubts(steering: Steering, found: Settled, settings: Mapping[str, Sequence[str]]) -> tuple[Guess, ...]:
    """`settings` holds the values in the project's files."""
    plan = found.reopened
    base = found.run
    if base.faults and base.is_more_than_brief:
        brief = Rehearsal(plan, steering.targets, "complete", brief=True).perform(steering.sources)
        base = brief if brief.faults == base.faults else base
    budget = Budget(_WORK)
    said = [Guess("branch", _condition(text_of(test), plan.forced[test])) for test in sorted(found.run.overruled)]
    said += [Guess("branch", _condition(text_of(test), True)) for test in plan.leaving]
    said += [Guess("option", f"a hook makes the output of `{name}` a leaf") for name in plan.hooked]
    said += [_trained(name) for name in plan.weighted]

    def rehearse(other: ShapelessPlan, questions: Sequence[str] = ()) -> Rehearsal:
        def is_decided(run: Rehearsal) -> bool:
            if run.backwards > base.backwards + 1 and not run.visits:  # It has gone another way.
                return True
            return base.faults <= run.faults and all(question in run.asked for question in questions)

        run = Rehearsal(other, steering.targets, "complete", brief=not base.is_more_than_brief, until=is_decided)
        return run.perform(steering.sources)

    def is_harmless(other: ShapelessPlan, *, untried: bool, keeps: set[int]) -> bool:
        """A reading in which the project no longer trains what it means to train is no reading."""
        if not base.faults or not budget.left:
            return untried
        run = rehearse(other)
        trains = run.backwards and len(run.fed) >= min(len(base.fed), 1) and keeps <= run.graded
        return bool((trains or other.takes_data) and not base.faults <= run.faults)

    tested = " ".join(text_of(steering.test_of(guard)) for guard in steering.guards if steering.test_of(guard))
    questions = [question for question in base.choices if not _is_set(question, base.choices[question], settings)]
    bounded = Counter(order[1] for order in map(_ORDER.match, questions) if order)
    # A setting that meets many numbers is a counter's threshold, which some run passes.
    questions = [each for each in questions if not (order := _ORDER.match(each)) or bounded[order[1]] == 1]
    on_the_way = [question for question in questions if question in plan.choices or _name(question) in tested]
    # Once a fault is latent for good, further guesses would only lengthen its note.
    is_steered = any(guess.about == "branch" for guess in said)
    readings = [it for it in _readings(plan, base) if not (is_steered and it[0].about in _CUT_GRAPHS)]

    def outlasted(cuts: list[ShapelessPlan]) -> list[ShapelessPlan]:
        """A fault that outlasts several cuts together outlasts each."""
        if len(cuts) < _FEWEST_TOGETHER or not base.faults or not budget.left:
            return []
        if base.faults <= rehearse(_together(cuts)).faults:
            return cuts
        return [*outlasted(cuts[: len(cuts) // 2]), *outlasted(cuts[len(cuts) // 2 :])]

    cleared = outlasted([other for guess, other, _ in readings if guess.about in _CUT_GRAPHS])
    for guess, other, keeps in (it for it in readings if it[1] not in cleared):
        if is_harmless(other, untried=guess.about == "inputs" or bool(base.faults), keeps=keeps):
            said.append(guess)

    def suspicious(group: list[str]) -> list[str]:
        """Most answers do not matter, and one run that keeps the fault clears all those that it was asked for."""
        if len(group) < _FEWEST_TOGETHER or not base.faults or not budget.left:
            return group
        other = replace(plan, choices={**plan.choices, **{question: not base.choices[question] for question in group}})
        run = rehearse(other, group)
        left = [question for question in group if not (base.faults <= run.faults and question in run.asked)]
        if len(left) < len(group):
            return suspicious(left)
        return [*suspicious(group[: len(group) // 2]), *suspicious(group[len(group) // 2 :])]

    def candidates() -> Iterator[str]:
        yield from (question for question in on_the_way if question in plan.choices)
        yield from suspicious([question for question in on_the_way if question not in plan.choices])
        if not any(guess.about in ("branch", "option") for guess in said):
            yield from suspicious([question for question in questions if question not in on_the_way])

    for question in candidates():
        answer = base.choices[question]
        other = replace(plan, choices={**plan.choices, question: not answer})
        if is_harmless(other, untried=question in on_the_way, keeps=set()):
            said.append(Guess("option", _condition(question.rpartition(").")[2], answer)))
    if not plan.defaults and not said:
        other = replace(plan, defaults=True, choices={})
        is_explained = any(question not in questions for question in base.choices)
        if not is_explained and is_harmless(other, untried=True, keeps=set()):
            said.append(Guess("option", "an option is changed from its default"))
    return tuple(said)


def _readings(plan: ShapelessPlan, base: Rehearsal) -> Iterator[tuple[Guess, ShapelessPlan, set[int]]]:
    """Each with the parameters that must still receive a gradient."""
    if base.counts["called caller"]:
        yield Guess("inputs", f"an input of `{plan.scope}` needs a gradient"), replace(plan, takes_data=True), set()
    if base.counts["may copy"]:
        condition = "an index or a cast that the source leaves open gives no copy"
        yield Guess("option", condition), replace(plan, copying=True), set()
    if names := " or ".join(f"`{name}`" for name in sorted(base.saving)[:3]):
        condition = f"{names} saves its result, as a ReLU or a softmax does"
        yield Guess("saving", condition), replace(plan, saving="none"), set()
    stepped = {id(real) for optimizer in base.optimizers for real in parameters_of(optimizer)}
    meant = {at for at in base.graded if id(base.parameters[at]) in stepped or not stepped}
    for name, behaviour in base.passing.items():
        yield (
            Guess("graph", f"{f'`{name}`' if name else 'an unknown call'} {behaviour}"),
            replace(plan, detaching=[name]),
            meant,
        )
    for name, network in base.networks.items():
        if (
            name not in (*base.listed, *plan.hooked, *plan.weighted)
            and base.counts[f"called {name}"]
            and not plan.owners
        ):
            own = {at for at, real in enumerate(base.parameters) if any(real is p for p in network.parameters())}
            yield _trained(name), replace(plan, weightless=[name]), meant - own


def _together(plans: list[ShapelessPlan]) -> ShapelessPlan:
    detaching, weightless = [it for p in plans for it in p.detaching], [it for p in plans for it in p.weightless]
    return replace(plans[0], detaching=detaching, weightless=weightless)


def _trained(name: str) -> Guess:
    return Guess("weights", f"`{name}` has weights that are trained")


def _condition(text: str, outcome: bool) -> str:
    if text.endswith((" is None", " is installed")):
        subject, _, state = text.rpartition(" is ")
        return f"`{subject}` is {'' if outcome else 'not '}{state}"
    return f"`{text}` is {str(outcome).lower()}"


def _name(question: str) -> str:
    """`noise` for `config.noise > 0`."""
    words: list[str] = re.findall(r"[A-Za-z_]\w*", re.split(r" (?:[<>=]=?|is|in) ", question)[0])
    return words[-1] if words else question


def _is_set(question: str, answer: bool, settings: Mapping[str, Sequence[str]]) -> bool:
    """Whether one of the project's settings files gives this answer."""
    _, relation, other = [*re.split(r" (==|[<>]=?|is) ", question, maxsplit=1), "", ""][:3]
    for text in settings.get(_name(question), ()):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            value = ast.literal_eval(text)
            if bool(_RELATIONS[relation](value, ast.literal_eval(other)) if relation else value) == answer:
                return True
    return False
