"""Follows every branch in one pass: which conditions hold, and how the arms' assignments merge."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass
from typing import Any

from rewriter.scan.evaluate.values import AbstractLayer, AbstractValue, Choice, Const, Guard, Plain, Truth

MOST_OPTIONS = 6
MOST_EXITS = 12

Slots = dict[Any, AbstractValue]
Snapshot = dict[tuple[int, object], tuple[Slots, object, AbstractValue | None]]


@dataclass(slots=True, eq=False, repr=False)
class Junction:
    """A point where paths meet again: the end of an `if`, a loop's turn, a loop or a call."""

    mark: int
    arrivals: list[tuple[Guard, Snapshot, AbstractValue]]
    private: Slots | None
    """Names that die here, and so need no merging."""
    guard: Guard = -1


class Paths:
    """Each condition has two bits in a guard, for "holds" and "fails". A guard with both set is impossible."""

    def __init__(self) -> None:
        self.guard: Guard = 0
        self._bits: dict[Hashable, Guard] = {}
        self._rivals: dict[Hashable, Guard] = {}
        self._holds: Guard = 0
        self._undo: list[tuple[Slots, object, AbstractValue | None]] = []

    def condition(self, key: Hashable, subject: Hashable | None = None) -> Truth:
        """The same key is the same condition. At most one condition on a `subject` holds, as in `mode == "a"`."""
        bit = self._bits.get(key)
        if bit is None:
            bit = self._bits[key] = 1 << 2 * len(self._bits)
            self._holds |= bit
        if subject is None:
            return Truth(bit, bit << 1)
        rivals = self._rivals[subject] = self._rivals.get(subject, 0) | bit << 1
        return Truth(bit | rivals & ~(bit << 1), bit << 1)

    def possible(self, guard: Guard) -> bool:
        return not guard & (guard >> 1) & self._holds

    def whether(self, guards: Iterable[Guard]) -> dict[Guard, Truth]:
        """When each item of a list is present, and when absent. An item implies those with fewer conditions."""
        own = {guard: guard & ~self.guard for guard in guards}
        joint = {bits: self.condition(("all", bits)) for bits in own.values() if bits.bit_count() > 1}
        found = {}
        for guard, bits in own.items():
            if bits in joint:
                implied = sum(truth.true or 0 for fewer, truth in joint.items() if not fewer & ~bits)
                found[guard] = Truth(bits | implied, joint[bits].false)
            else:
                found[guard] = Truth(bits, (bits << 1 if bits & self._holds else bits >> 1) or None)
        return found

    def store(self, slots: Slots, key: object, value: AbstractValue) -> None:
        self._undo.append((slots, key, slots.get(key)))
        slots[key] = value

    def choose(self, candidates: Iterable[tuple[Guard, AbstractValue]]) -> AbstractValue:
        """One value for the candidates that are possible here."""
        merged: dict[object, tuple[Guard, AbstractValue]] = {}
        here, holds = self.guard, self._holds
        for outer, candidate in candidates:
            for inner, value in candidate.options if type(candidate) is Choice else ((0, candidate),):
                guard = outer | inner
                both = guard | here
                if not both & (both >> 1) & holds:  # `possible`, in the scan's busiest loop
                    key = (type(value.value), value.value) if type(value) is Const else value
                    known = merged.get(key)
                    merged[key] = (guard if known is None else guard & known[0], value)
        kept = [*merged.values()]
        if len(kept) > MOST_OPTIONS:
            # Among many activations, those that save their output are the ones that can fail.
            kept.sort(key=lambda it: not (isinstance(it[1], AbstractLayer) and it[1].kind.saves.output))
        if len(kept) > 1:
            return Choice(kept[:MOST_OPTIONS])
        return kept[0][1] if kept else Plain()

    def narrow(self, value: AbstractValue) -> AbstractValue:
        """As `choose`, for options that are distinct already."""
        if type(value) is not Choice:
            return value
        kept = self.among(value.options)
        return Choice(kept) if len(kept) > 1 else kept[0][1] if kept else Plain()

    def among(self, options: list[tuple[Guard, AbstractValue]], guard: Guard = 0) -> list[tuple[Guard, AbstractValue]]:
        """The options that are possible here, if `guard` holds too."""
        here, holds = self.guard | guard, self._holds
        kept = []
        for option in options:
            both = option[0] | here
            if not both & (both >> 1) & holds:
                kept.append(option)
        return kept

    def junction(self, private: Slots | None = None) -> Junction:
        return Junction(len(self._undo), [], private)

    def arrive(self, junction: Junction, value: AbstractValue) -> None:
        """Note that the current path jumps to `junction`."""
        junction.guard &= self.guard
        if len(junction.arrivals) == MOST_EXITS:
            return
        snapshot: Snapshot = {}
        for slots, key, _ in self._undo[junction.mark :]:
            if slots is not junction.private:
                snapshot[id(slots), key] = slots, key, slots.get(key)
        junction.arrivals.append((self.guard, snapshot, value))

    def join(self, junction: Junction, value: AbstractValue | None) -> AbstractValue | None:
        """Merge the paths that jumped here with the current one, unless `value` is None. None if there are none."""
        if not junction.arrivals:
            if junction.private is not None and len(self._undo) > junction.mark:
                changes = self._undo[junction.mark :]
                self._undo[junction.mark :] = [change for change in changes if change[0] is not junction.private]
            return value
        if value is not None:
            del junction.arrivals[MOST_EXITS - 1 :]
            self.arrive(junction, value)
        self._rewind(junction)
        self.guard = junction.guard
        changed: Snapshot = {}
        for _, snapshot, _ in junction.arrivals:
            changed.update(snapshot)
        for slot, (slots, key, _) in changed.items():
            # New values come first, so that they outlast old ones when there are too many.
            new: list[tuple[Guard, AbstractValue]] = []
            old, before = [], slots.get(key)
            for guard, snapshot, _ in junction.arrivals:
                if slot not in snapshot:
                    if before is not None:
                        old.append((guard, before))
                elif (held := snapshot[slot][2]) is not None:
                    new.append((guard, held))
            self.store(slots, key, self.choose(new + old))
        return self.choose([(guard, result) for guard, _, result in junction.arrivals])

    def fork(self, arms: Iterable[tuple[Guard | None, Callable[[], AbstractValue | None]]]) -> AbstractValue | None:
        """Run each possible arm from the same state. An arm returns None when it jumps elsewhere."""
        before = self.guard
        live = []
        for guard, arm in arms:
            if guard is not None and self.possible(before | guard):
                live.append((before | guard, arm))
        if len(live) == 1:
            self.guard = live[0][0]
            return live[0][1]()
        junction = self.junction()
        for self.guard, arm in live:
            if (value := arm()) is not None:
                self.arrive(junction, value)
            self._rewind(junction)
        self.guard = before
        return self.join(junction, None) if live else Plain()

    def _rewind(self, junction: Junction) -> None:
        undo = self._undo
        while len(undo) > junction.mark:
            slots, key, old = undo.pop()
            # A closure may still read the names of a call that has ended.
            if slots is junction.private:
                continue
            if old is None:
                slots.pop(key, None)
            else:
                slots[key] = old
