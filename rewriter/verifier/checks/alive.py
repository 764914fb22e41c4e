"""The gradients agree, and all that was trained still is."""

from __future__ import annotations

from dataclasses import replace

from rewriter.verifier import gradients
from rewriter.verifier.checks.check import Case, Check
from rewriter.verifier.gradients import RESIDUE
from rewriter.verifier.rejection import Rejected

_KEPT = 0.01  # of its own gradient: a deep layer's may be so faint that any cut takes it below the residue


def _alive(case: Case) -> None:
    if not case.comparison.parameters:
        raise Rejected("reached", "no gradient other than zero was compared, which proves nothing")
    uncut, reference, after = case.before.pinned(case.relations), case.reference, case.edited
    for stack in reference.dead_terms:
        raise Rejected("alive", f"the loss term at {case.before.show_stack(stack)} no longer feeds any gradient")
    for key in sorted(uncut.waiting.keys() - after.waiting.keys()):
        reason = f"it cuts a gradient to {uncut.waiting[key]}, which took no step in this run and may need it later"
        raise Rejected("alive", f"{reason} (raise --steps)")
    for key, old in gradients.compared_streams(uncut).items():
        new = after.streams.get(key)
        if new is None:
            raise Rejected("alive", f"{old.name} no longer takes any step")
        # Over the same stretch, unless a loop's steps have become one.
        summed = any(step.continues_loop for step in old.steps) and len(new.steps) < len(old.steps)
        stretch = old if summed else replace(old, steps=old.steps[: len(new.steps)])
        had, has = gradients.peaks(stretch), gradients.peaks(new)
        least = 0.0 if reference is uncut else _KEPT
        for parameter in sorted(gradients.trained(stretch) - gradients.trained(new)):
            if has.get(parameter, 0.0) <= least * had[parameter]:
                raise Rejected("alive", f"{old.parameters[parameter]} is no longer trained by {old.name}")
        for number, (was, now) in enumerate(zip(old.steps, new.steps, strict=False) if not summed else (), 1):
            if gradients.size(now) < RESIDUE * gradients.size(was) and reference is not uncut:
                raise Rejected("alive", f"step {number} of {old.name} no longer receives a gradient")


CHECK = Check("each", _alive)
