"""For the repairs that change the training on purpose: all else happens to each weight in the same order."""

from __future__ import annotations

import itertools
import re
from collections.abc import Sequence

from rewriter.protocol.report import Event, Observations
from rewriter.verifier.checks.check import Case
from rewriter.verifier.checks.observed import differs, paired_reads
from rewriter.verifier.rejection import Rejected


def same_order(before: Observations, after: Observations, case: Case, tolerance: float, *, summed: bool) -> None:
    """Both runs are pinned, and were asked for the order of effects."""
    alignment, show, is_whole = case.after.alignment, case.before.show, not before.stopped and not after.stopped
    for key, (name, old) in before.events.items():
        new = after.events.get(key, (name, ()))[1]
        if problem := _rounds(old, new) if summed else _changes(old, new, tolerance, is_whole):
            raise Rejected("related", f"{name} {problem}")
    for line, was, now, scale in paired_reads(before, after, alignment):
        if summed and not was.may_change and differs(was.value, now.value, tolerance, scale):
            raise Rejected("related", f"{show(line)} no longer reads the same values")
        if not summed and not was.may_change and was.ages != now.ages:
            raise Rejected("related", f"{show(line)} now reads a value from another state of the weights")
    for number, (old_ages, new_ages) in enumerate(zip(before.loss_ages, after.loss_ages, strict=False), 1):
        if not summed and any(new_ages.get(owner, 0) < age for owner, age in old_ages.items()):
            raise Rejected("related", f"the loss of backward {number} now comes from weights before their update")


def _changes(old: Sequence[Event], new: Sequence[Event], tolerance: float, is_whole: bool) -> str | None:
    """The same steps and writes, and each read between the same two of them."""
    (old_changes, old_reads), (new_changes, new_reads) = map(_split, (old, new))
    for was, now in zip(old_changes, new_changes, strict=False):
        same_operation = was.call.partition("(")[0] == now.call.partition("(")[0]
        if was.kind != now.kind or (same_operation and was.call != now.call):
            return f"now gets {_named([now])} where it got {_named([was])}"
        if differs(was.value, now.value, tolerance):
            return f"is now given other values by {_named([now])}"
    shared = min(len(old_changes), len(new_changes))
    if len(old_changes) != len(new_changes) and (is_whole or not shared):
        return f"is now changed {len(new_changes)} times instead of {len(old_changes)}"
    is_moved = any(position < shared or is_whole for position in old_reads - new_reads)
    return "is now read at another point between its updates" if is_moved else None


def _split(events: Sequence[Event]) -> tuple[list[Event], set[int]]:
    changes: list[Event] = []
    reads = set()
    for event in events:
        if event.kind == "read":
            reads.add(len(changes))
        elif event.kind != "forward":
            changes.append(event)
    return changes, reads


def _rounds(old: Sequence[Event], new: Sequence[Event]) -> str | None:
    """Between two forwards, what a loop did again and again is now done once."""
    symbols: dict[tuple[str, str], Event] = {(event.kind, event.call): event for event in (*old, *new)}
    letters = {key: chr(ord("a") + number) for number, key in enumerate(symbols)}

    def rounds(events: Sequence[Event]) -> list[list[Event]]:
        found = []
        for is_forward, group in itertools.groupby(events, key=lambda event: event.kind == "forward"):
            word, count = "".join(letters[event.kind, event.call] for event in group), 1
            while count:
                word, count = re.subn(r"(.{1,40}?)\1+", r"\1", word)
            once = [list(symbols.values())[ord(letter) - ord("a")] for letter in word]
            found += [once] if not is_forward and any(event.kind != "read" for event in once) else []
        return found

    # A forward inside the loop cuts its round in pieces, so it is the kinds of round that must agree.
    had, has = rounds(old), rounds(new)
    if lost := next((events for events in had[:-1] or had if events not in has), None):
        now = next((events for events in has if events not in had), has[0] if has else [])
        return f"now gets {_named(now)} where it got {_named(lost)}"
    return None


def _named(events: Sequence[Event]) -> str:
    return ", then ".join(f"`{event.call}`" if event.call else f"a {event.kind}" for event in events) or "nothing"
