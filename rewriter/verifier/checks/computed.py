"""The losses, dtypes and shapes that two runs computed."""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable

from rewriter.protocol.report import Line, Observations
from rewriter.verifier.alignment import Alignment
from rewriter.verifier.checks.check import Case, Check, by_process
from rewriter.verifier.gradients import tolerance_of
from rewriter.verifier.rejection import Rejected


def _computed(case: Case) -> None:
    before, after = case.reference, case.edited
    if after.loss_dtypes - before.loss_dtypes:
        now, was = ", ".join(sorted(after.loss_dtypes)), ", ".join(sorted(before.loss_dtypes))
        raise Rejected("related", f"the loss is now {now} instead of {was}")
    is_stale = any(hazard.is_stale for hazard in case.before.pinned(case.relations).hazards)
    for old, new in by_process(before, after):
        _same_dtypes(old, new, case.after.alignment, case.before.show)
        # A backward that has become `autograd.grad` of its terms has no loss to compare.
        is_taken_apart = new.gradients_taken > old.gradients_taken and len(new.losses) < len(old.losses)
        if not case.resets_a_loss and not is_taken_apart:
            _same_losses(old, new, tolerance_of(before))
        if _same_schedule(old, new) or not is_stale:
            _same_shapes(old, new, case.after.alignment, case.before.show)


def _same_schedule(before: Observations, after: Observations) -> bool:
    return all(a == b for a, b in zip(before.schedule, after.schedule, strict=False)) and (
        len(before.schedule) == len(after.schedule) or (before.stopped and after.stopped)
    )


def _same_losses(before: Observations, after: Observations, tolerance: float) -> None:
    """Backwards may be reordered, joined or split, so it is the running totals that must meet."""
    old, new = ([loss if math.isfinite(loss) else 0.0 for loss in run.losses] for run in (before, after))
    if not old or not new:
        return
    old_totals, new_totals = list(itertools.accumulate(old)), sorted(itertools.accumulate(new))
    slacks = [tolerance * total for total in itertools.accumulate(map(abs, old))]
    if not before.stopped and not after.stopped:
        meet = abs(old_totals[-1] - sum(new)) <= slacks[-1]
    else:
        meet = any(
            bisect.bisect_left(new_totals, total - slack) < bisect.bisect_right(new_totals, total + slack)
            for total, slack in list(zip(old_totals, slacks, strict=True))[min(len(old), len(new)) // 2 :]
        )
    if not meet:
        number, a, b = next(
            ((n, a, b) for n, (a, b) in enumerate(zip(old, new, strict=False), 1) if a != b), (1, old[0], new[0])
        )
        raise Rejected("related", f"the losses differ: backward {number} starts from {b:.6g} instead of {a:.6g}")


def _same_dtypes(before: Observations, after: Observations, alignment: Alignment, show: Callable[[Line], str]) -> None:
    for line, signatures in after.dtypes.items():
        original = alignment.unchanged(line)
        known = before.dtypes.get(original, frozenset()) if original else frozenset()
        for operation, *dtypes in sorted(signatures - known):
            for _, *had in sorted(signature for signature in known - signatures if signature[0] == operation):
                now, was = next(((a, b) for a, b in zip(dtypes, had, strict=False) if a != b), ("", ""))
                if original and now:
                    raise Rejected("related", f"{show(original)} now computes with {now} instead of {was}")


def _same_shapes(before: Observations, after: Observations, alignment: Alignment, show: Callable[[Line], str]) -> None:
    for line, shape in after.shapes.items():
        original = alignment.unchanged(line)
        if original and original in before.shapes and before.shapes[original] != shape:
            raise Rejected("related", f"{show(original)} now gives shape {shape} instead of {before.shapes[original]}")


CHECK = Check("each", _computed)
