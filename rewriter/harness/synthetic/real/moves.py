"""From a failed trial to the choices worth trying next."""

from __future__ import annotations

import itertools
import math
import re
from collections.abc import Iterable, Iterator

import torch

from ....protocol.real import Choices, ValueRecipe
from .guesses import FILLS, SMALL, Guesses, literal, shrunk
from .slots import MISSING, Slot, code, tensor
from .trial import Trial, TrialFailure

Change = dict[str, ValueRecipe]

# Each finds the size that arrived and the size that was wanted, in the order of the two group numbers.
_MISMATCHES = (
    (r"to have (\d+) channels, but got (\d+)", 2, 1),
    (r"\(\d+x(\d+) and (\d+)x\d+\)", 1, 2),
    (r"tensor a \((\d+)\) must match the size of tensor b \((\d+)\)", 1, 2),
    (r"should contain (\d+) elements not (\d+)", 1, 2),
    (r"expanded size of the tensor \((\d+)\) must match the existing size \((\d+)\)", 2, 1),
    (r"normalized_shape=\[(\d+)\].* (\d+)\]$", 2, 1),
    (r"tensor to be: \[\d+, (\d+)\] but got: \[\d+, (\d+)\]", 1, 2),
    (r"[Ee]xpected (?:size )?(\d+),? (?:but )?got (?:size )?(\d+)", 2, 1),
    (r"got (\d+),? expected (\d+)", 1, 2),
)
_RANK = re.compile(r"\dD |\d-D|[Dd]imension|\bdims?\b|too many indices|values to unpack|tuple index|must be a matrix")
_DTYPE = re.compile(r"[Ll]ong|[Bb]ool|dtype|scalar type|indices|integer|out of (range in self|bounds)|finite|between 0")
TOO_SMALL = re.compile(r"too small|[Kk]ernel size|more than 1|[Pp]adding size|greater than 0|non-zero|k out of range")
_WRONG_KIND = re.compile(r"'(\w+)' object|'(\w+)' and '(\w+)'|not '?(\w+)'?$|of type '(\w+)'|got \(?(\w+)")


def mismatch(message: str) -> tuple[int, int] | None:
    if "values to unpack" in message:
        return None
    if found := re.search(r"shape '\[([-\d, ]+)\]' is invalid for input of size (\d+)", message):
        return int(found[2]), abs(math.prod(int(size) for size in found[1].split(",")))
    for pattern, got, wanted in _MISMATCHES:
        if found := re.search(pattern, message):
            return int(found[got]), int(found[wanted])
    return None


def interleaved(streams: Iterable[Iterable[Change]], longest: int = 40) -> Iterator[Change]:
    """Early items of early streams first."""
    lists = [list(itertools.islice(stream, longest)) for stream in streams]
    order = sorted(((i + 1) * (j + 1), i, j) for i, items in enumerate(lists) for j in range(len(items)))
    return (lists[i][j] for _, i, j in order)


class Moves:
    def __init__(self, trial: Trial, guesses: Guesses) -> None:
        assert trial.failure is not None
        self.trial = trial
        self.failure: TrialFailure = trial.failure
        self.choices: Choices = trial.plan.choices
        self.guesses = guesses
        self.size = int(self.choices["size"].text)
        # Among equals, the value that was asked for last comes first.
        self.blamed = sorted((path for path in trial.slots if path != "self"), key=self._blame)[::-1]
        self.tensors = [path for path in self.blamed if self.choices[path].kind == "tensor"]

    def _blame(self, path: str) -> tuple[int, int]:
        failure, slot = self.failure, self.trial.slots[path]
        held = self.trial.types.get(path, type(slot.default).__name__)
        wrong_kind = any(held in found for found in _WRONG_KIND.findall(failure.message))
        if self.choices[path].kind == "tensor" and not failure.about_tensors and not wrong_kind:
            return 0, 0
        in_statement = next((3 - i for i, names in enumerate(failure.names) if slot.name in names), 0)
        in_message = len(slot.name) > 2 and slot.name in failure.message.partition(":")[2]
        weight = in_statement + 2 * in_message + 3 * wrong_kind + 3 * (path in failure.inputs)
        return weight, self.trial.first_use.get(path, 0)

    def __iter__(self) -> Iterator[Change]:
        message = self.failure.message
        if self.failure.undefined:
            file, name, _ = self.failure.undefined.removeprefix("global.").split(":")
            slot = Slot(self.failure.undefined, name, "", file)
            return ({slot.path: value} for value in self.guesses.candidates(slot, self.size)[:4])
        if self.failure.is_too_large:
            return itertools.islice(self._reduced(), 4)
        alternatives = interleaved(map(self._alternatives, self.blamed[:10]))
        if sizes := mismatch(message):
            streams = [*self._for_mismatch(*sizes), alternatives, self._reranked(), self._enlarged()]
            swaps = (c for path in self.blamed for pair in (sizes, sizes[::-1]) for c in self._renumbered(path, *pair))
            first = [*itertools.islice(self._replaced(*sizes), 1), *itertools.islice(swaps, 3)]
            return itertools.chain(first, interleaved(streams))
        numbers = dict.fromkeys([*map(int, re.findall(r"\b\d+\b", message)), *self.failure.numbers])
        pairs = itertools.permutations([number for number in numbers if number][:6], 2)
        streams = [alternatives, interleaved(itertools.starmap(self._replaced, pairs))]
        if self.failure.about_tensors:
            streams += [self._to_three_channels(), self._reranked(), self._enlarged()]
        if _DTYPE.search(message) and self.failure.about_tensors:
            streams.insert(0, interleaved(map(self._refilled, self.tensors)))
        elif _RANK.search(message):
            streams.insert(0, self._reranked())
        return itertools.chain(self._obvious(), interleaved(streams))

    def _obvious(self) -> Iterator[Change]:
        message = self.failure.message
        if re.search(r"width of zero|must be a positive|divisible|by zero", message):
            small = [path for path in self.blamed if self.choices[path] == code(self.size)]
            yield from ({path: code(self.size * factor) for path in small} for factor in (4, 12))
        elif TOO_SMALL.search(message):
            yield from itertools.islice(filter(None, self._enlarged()), 3)
        elif found := re.search(r"values to unpack \(expected (\d+)", message):
            for path in [path for path in self.blamed if self.choices[path].kind == "result"][:1]:
                yield {path: self.choices[path]._replace(shape=(self.choices[path].shape[0], int(found[1])))}
        elif "UnboundLocalError" in message:
            yield {path: code(True) for path in self.blamed if self.choices[path] == code(False)}
        elif any("len" in names for names in self.failure.names[:1]):
            lengths = {len(known) for known in map(literal, self.choices.values()) if isinstance(known, (list, tuple))}
            lists = [path for path in self.blamed if self.choices[path].kind == "list"]
            yield from ({path: ValueRecipe("list", shape=(length,)) for path in lists} for length in sorted(lengths))

    def _for_mismatch(self, got: int, wanted: int) -> Iterator[Iterable[Change]]:
        yield self._resized(got, wanted)
        if len(self.failure.inputs) > 1:
            yield itertools.chain([self._as_pyramid()], self._as_weights((got, wanted)))
        if "is invalid for input" in self.failure.message:
            yield (self._reshaped(paths, (self.choices[paths[0]].shape[0], wanted)) for paths in self._groups())
        yield self._resized(wanted, got)

    def _as_pyramid(self) -> Change:
        """A list of feature maps, each half the size of the one before."""
        levels = sorted(path for path in self.tensors if path.endswith("]") and len(self.choices[path].shape) == 4)
        change: Change = {}
        for level, path in enumerate(levels[:5]):
            change.update(self._reshaped([path], (*self.choices[path].shape[:2], 32 >> level, 32 >> level)))
        return change

    def _groups(self) -> Iterator[list[str]]:
        """The tensors to change together: all those of one shape, then each alone."""
        involved = [path for path in self.tensors if path in self.failure.inputs]
        for path in (involved or self.tensors)[:4]:
            alike = [other for other in self.tensors if self.choices[other].shape == self.choices[path].shape]
            yield from [alike, [path]] if len(alike) > 1 else [alike]

    def _reshaped(self, paths: list[str], shape: Iterable[int]) -> Change:
        shape = tuple(shape)
        return {path: self.choices[path]._replace(shape=shape) for path in paths} if min(shape, default=1) > 0 else {}

    def _resized(self, got: int, wanted: int) -> Iterator[Change]:
        return interleaved([self._replaced(got, wanted), self._scaled(got, wanted)] if got and wanted else [])

    def _replaced(self, got: int, wanted: int) -> Iterator[Change]:
        """Put the wanted size wherever the one that arrived was chosen."""
        if wanted < 1:
            return iter(())
        axes = (
            self._reshaped(paths, (wanted if i in chosen else size for i, size in enumerate(shape)))
            for paths in self._groups()
            for shape in [self.choices[paths[0]].shape]
            for chosen in sorted(_axes(shape), key=lambda axes: len(axes) == 1 and axes != (1,) and wanted > 4)
            if all(shape[i] == got for i in chosen)
        )
        results = (
            {path: ValueRecipe("result", form, "", (wanted, *self.choices[path].shape[1:]))}
            for path in self.blamed
            if self.choices[path].kind == "result"
            for form in (
                ("channels", "pooled") if "channels" in self.failure.message else ("last", "pooled", "channels")
            )
        )
        numbers = [change for path in self.blamed for change in self._renumbered(path, got, wanted)]
        together = {path: value for change in numbers for path, value in change.items()}
        return interleaved([axes, results, [together, *numbers]])

    def _renumbered(self, path: str, got: int, wanted: int) -> Iterator[Change]:
        value = self.choices[path]
        known = self.trial.slots[path].default if value.kind == "default" else literal(value)
        if known is not MISSING and isinstance(known, (int, list, tuple, dict)):
            text = repr(known)
            places = list(re.finditer(rf"(?<![\w.]){got}(?![\w.])", text))
            for place in places if len(places) > 1 else ():
                yield {path: ValueRecipe("code", f"{text[: place.start()]}{wanted}{text[place.end() :]}")}
            if places:
                yield {path: ValueRecipe("code", re.sub(places[0].re, str(wanted), text))}

    def _scaled(self, got: int, wanted: int) -> Iterator[Change]:
        """For a size that is a product or a sum of chosen ones, as after a flatten or a concatenation."""

        def solutions(size: int, power: int) -> list[int]:
            scaled = round(size * (wanted / got) ** (1 / power))
            nudged = size + (1 if wanted > got else -1)
            return [scaled if scaled != size else nudged, *([size + wanted - got] if power == 1 else [])]

        def axes(paths: list[str]) -> Iterator[Change]:
            shape = self.choices[paths[0]].shape
            order = sorted(_axes(shape), key=lambda axes: (len(axes), shape[axes[0]]), reverse=True)
            for chosen in order if len(shape) < 4 or "channels" not in self.failure.message else [(1,)]:
                for new in solutions(shape[chosen[0]], len(chosen)):
                    yield self._reshaped(paths, (new if i in chosen else size for i, size in enumerate(shape)))

        def numbers() -> Iterator[Change]:
            for path in self.blamed:
                value = self.choices[path]
                if value.kind == "result" and value.text != "same":
                    yield from (
                        {path: value._replace(shape=(new, *value.shape[1:]))}
                        for new in solutions(value.shape[0], 1)
                        if new > 0
                    )
                elif type(known := literal(value)) is int and known > 2:
                    yield from ({path: code(new)} for new in solutions(known, 1) if new > 0)

        return itertools.chain(itertools.islice(interleaved(map(axes, self._groups())), 6), numbers())

    def _as_weights(self, sizes: tuple[int, int]) -> Iterator[Change]:
        """The input that joined last may be one number for each feature or sample, or be shaped like another."""
        path = max(self.failure.inputs & set(self.tensors), key=lambda p: self.trial.first_use.get(p, 0), default="")
        if path:
            vectors = (self._reshaped([path], (size,)) for size in sizes)
            yield from interleaved([vectors, (self._reshaped([path], shape) for shape in self._shapes([path]))])

    def _to_three_channels(self) -> Iterator[Change]:
        for paths in self._groups():
            shape = self.choices[paths[0]].shape
            if len(shape) > 2:
                yield self._reshaped(paths, (shape[0], 3, *shape[2:]))
                yield self._reshaped(paths, (*shape[:-1], 3))

    def _enlarged(self) -> Iterator[Change]:
        """Longer sides, in images with their channels first or last and in sequences."""
        shapes = {path: self.choices[path].shape for path in self.tensors}
        for side in (16, 32, 64, 128, 224, 256):
            for channels_last in sorted(
                (False, True), key=lambda last: last != any(s[-1] < 4 for s in shapes.values() if s)
            ):
                change: Change = {}
                for path, shape in shapes.items():
                    axes = range(1, len(shape) - 1) if channels_last else range(2, len(shape))
                    if any(shape[axis] < side for axis in axes) and (
                        len(shape) == 3 or channels_last == (shape[-1] < 4)
                    ):
                        change.update(self._reshaped([path], (side if i in axes else n for i, n in enumerate(shape))))
                yield change

    def _reduced(self) -> Iterator[Change]:
        for path in self.blamed:
            value, slot = self.choices[path], self.trial.slots[path]
            known = slot.default if value.kind == "default" else literal(value)
            if type(known) in (int, list, tuple) and (small := shrunk(slot.name, known, SMALL)) != known:
                yield {path: code(small)}

    def _reranked(self) -> Iterator[Change]:
        return interleaved((self._reshaped(paths, shape) for shape in self._shapes(paths)) for paths in self._groups())

    def _shapes(self, paths: list[str]) -> Iterator[tuple[int, ...]]:
        shape = self.choices[paths[0]].shape or (SMALL,)
        batch, last = shape[0], shape[-1]
        stated = re.findall(r"expected (\d)[,)]|(\d)-?D\b", self.failure.message)
        ranks = [int(a or b) for a, b in reversed(stated)] + [len(shape) - 1, len(shape) + 1, 4, 3, 2, 1, 5]
        for rank in dict.fromkeys(ranks):
            if rank > len(shape):
                yield (*shape, *[SMALL] * (rank - len(shape))) if rank > 3 else (batch, SMALL, last)[-rank:]
            elif 0 < rank < len(shape):
                yield (batch, *shape[len(shape) - rank + 1 :])
        for other in (self.choices[path].shape for path in self.tensors if path not in paths):
            yield from (other, other[:-1], other[:1] + other[2:], (*other[:1], 1, *other[2:]), (*other[:-1], 1))
        yield from ((batch, 1, *shape[1:]), (1, *shape[1:]), (SMALL, SMALL), (last,), (batch, 1), (2, SMALL), (1,))

    def _refilled(self, path: str) -> Iterator[Change]:
        value = self.choices[path]
        message = self.failure.message
        first = "bool" if "ool" in message and "ong" not in message else "unit" if "finite" in message else "index"
        for fill in dict.fromkeys([first, *FILLS]):
            if fill == "index" and value.text == "normal":
                # Indices have no feature dimension.
                yield from ({path: tensor(value.shape[:rank], fill)} for rank in (2, 1))
            yield {path: tensor(value.shape, fill)}

    def _alternatives(self, path: str) -> Iterator[Change]:
        value, message = self.choices[path], self.failure.message
        candidates = self.guesses.candidates(self.trial.slots[path], self.size)
        wanted: tuple[str, ...] = ()
        if re.search(r"not callable|not a Module|ModuleList", message):
            wanted = ("layer",)
        elif attribute := re.search(r"has no attribute '(\w+)'", message):
            wanted = ("tensor",) if hasattr(torch.Tensor, attribute[1]) else ("options", "layer")
        elif "UnboundLocalError" in message:
            wanted = ("T", "'")
        elif re.search(
            r"subscriptable|concatenate list|iterable|has no len|to unpack|a sequence|index out of range", message
        ):
            wanted = ("list", "[", "(")
        elif "IndexError" in message:
            wanted = ("0", "1")
        elif re.search(r"Tensor|NoneType", message) and value.kind != "tensor":
            wanted = ("tensor",)
        elif re.search(r"\bstr\b|KeyError|NotImplemented", message):
            wanted = ("'",)
        elif "multiple values" in message:
            wanted = ("default",)
        if not re.search(r"unpack|index out of range|len\(|AssertionError", message):
            lists = [other for other in candidates if other.text[:1] == "[" or other.kind == "list"]
            candidates = [other for other in candidates if other not in lists[2:]]
        ranked = sorted(candidates, key=lambda other: other.kind not in wanted and other.text[:1] not in wanted)
        changes = ({path: other} for other in ranked if other.kind != "tensor" or value.kind != "tensor")
        if value.kind != "tensor":
            return changes
        shapes = (self._reshaped([path], shape) for shape in self._shapes([path]))
        fills = self._refilled(path)
        return interleaved([changes, shapes, fills] if wanted else [shapes, fills, changes])


def _axes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    """The dimensions that may change together, likeliest first."""
    rank = len(shape)
    if rank > 3:
        return [(1,), (rank - 1,), tuple(range(2, rank)), *((axis,) for axis in range(rank - 2, 1, -1)), (0,)]
    return [(axis,) for axis in reversed(range(rank))] + ([(1, 2)] if rank == 3 and shape[1] == shape[2] else [])
