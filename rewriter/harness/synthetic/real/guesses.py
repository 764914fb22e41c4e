"""Candidate values for a slot, likeliest first: from call sites, defaults, annotations, usage and the name itself."""

from __future__ import annotations

import ast
import functools
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from ....protocol.real import Hint, Subject, ValueRecipe
from ....tables import naming
from ..frames import syntax
from .loader import RealLoader
from .slots import MISSING, Slot, code, tensor
from .usage import last_name, usage, usages_of

SMALL = 8
"""Every size starts out the same, so that most of what must match does."""


FILLS = ("normal", "index", "unit", "bool", "mask", "binary", "lengths")
_RANKS = (("Conv3d", 5), ("Conv2d", 4), ("BatchNorm2d", 4), ("Conv1d", 3), ("LSTM", 3), ("GRU", 3), ("bmm", 3))


def allowed(slot: Slot, values: Iterable[ValueRecipe]) -> list[ValueRecipe]:
    return [value for value in dict.fromkeys(values) if not _forbidden(slot, value)]


def _forbidden(slot: Slot, value: ValueRecipe) -> bool:
    """Whether a value would switch to a path that is only run without autograd."""
    if naming.INFERENCE_OPTION.match(slot.name) or (slot.in_call and naming.REVERSE_OPTION.match(slot.name)):
        return value.kind != "default" and value.text not in ("False", "None", "0")
    if naming.TRAINING_OPTION.fullmatch(slot.name):
        return value.text in ("False", "None", "0")
    return value.kind == "code" and bool(naming.INFERENCE_OPTION.match(value.text.strip("'\"")))


def literal(value: ValueRecipe) -> Any:
    try:
        return eval(value.text, {"__builtins__": {"dict": dict}}) if value.kind == "code" else MISSING
    except Exception:
        return MISSING


def shrunk(name: str, value: Any, size: int) -> Any:
    if type(value) in (list, tuple):
        return type(value)(shrunk(name, part, size) for part in value)
    if type(value) is not int or not size or naming.EXACT_NUMBER.search(name):
        return value
    if naming.HEADS.search(name) or naming.DEPTH.search(name):
        return min(value, 2)
    return min(value, 32) if naming.IMAGE_SIZE.search(name) else size if value > 16 else value


class Guesses:
    def __init__(self, loader: RealLoader, hints: dict[str, list[Hint]], subject: Subject) -> None:
        self._loader = loader
        self._hints = hints
        self._subject = subject
        self._cache: dict[tuple[Slot, int], list[ValueRecipe]] = {}

    def candidates(self, slot: Slot, size: int) -> list[ValueRecipe]:
        """`size` replaces large sizes; with 0 they stay as the project has them."""
        if (slot, size) not in self._cache:
            self._cache[slot, size] = allowed(slot, self._all(slot, size))
        return self._cache[slot, size]

    def _all(self, slot: Slot, size: int) -> Iterator[ValueRecipe]:
        if slot.path == "self":
            yield from (ValueRecipe("new", name, file) for file, name in self._subject.makers)
            return
        if slot.path.endswith("()"):
            forms = ("same", "last", "channels", "pooled")
            yield from (ValueRecipe("result", form, "", (size or SMALL,)) for form in forms)
            return
        if naming.NEEDS_FILES_OR_DEVICES.search(slot.name) and not slot.in_call and type(slot.default) in (bool, type):
            yield code(False)
        if naming.DEVICE.search(slot.name):
            yield code("cpu")
        passed = self._hinted(f"{slot.callee}.{slot.name}")
        for alias, _ in self._hints.get(f"{slot.callee}.{slot.name}=", ()):
            passed += self._hinted(alias) if alias != slot.name else []
        # `block=Bottleneck`, when the suspect lies in `Bottleneck`.
        yield from (value for value in passed if set(re.findall(r"\w+", value.text)) & set(self._subject.parts))
        if naming.SIZE.search(slot.name) and slot.default is MISSING and slot.name != "dim":
            passed = [value for value in passed if value.text != "0"]
        required = slot.default is MISSING or self._is_main_input(slot) or self._is_unset_field(slot)
        if not required:
            if naming.DROPOUT.search(slot.name):
                yield from (value for value in passed if type(literal(value)) is float)
            if (small := shrunk(slot.name, slot.default, size)) is not slot.default and small != slot.default:
                yield code(small)
            yield ValueRecipe("default")
        if slot.in_call and slot.path == f"call.{slot.name}" and slot.name in self._subject.same and required:
            yield ValueRecipe("same", f"call.{self._subject.same[slot.name]}")
        if not slot.path.endswith("]"):
            yield from self._sized(slot, passed, size)
        yield from self._annotated(slot)
        yield from self._by_usage(slot, size)
        yield from self._fallbacks(slot, size)
        if slot.callee:
            yield ValueRecipe("default")  # A subclass may supply what its base requires.

    def given(self, slot: Slot, offered: dict[str, list[str]]) -> list[ValueRecipe]:
        """The values that the project itself uses. Empty if the source does not tell."""

        def named(name: str) -> list[ValueRecipe]:
            return [value for value in self._hinted(name) if value.text not in offered.get(name, ())]

        default = [] if slot.default is MISSING else [ValueRecipe("default")]
        if slot.path == f"call.{slot.name}":
            texts = self._subject.given.get(slot.name) or [""]
            values = [ValueRecipe("code", text) for text in texts if text[:1] not in ("", "=", "?")]
            aliased = [value for text in texts if text.startswith("=") for value in named(text[1:])]
            return [*values, *aliased, *(default if "" in texts else ())]
        if not slot.callee:  # A field of a configuration.
            return named(slot.name) or default
        aliases = [alias for alias, _ in self._hints.get(f"{slot.callee}.{slot.name}=", ())]
        passed = [*self._hinted(f"{slot.callee}.{slot.name}"), *(value for name in aliases for value in named(name))]
        negated = self._hints.get(f"{slot.callee}.{slot.name}!", ())  # `use_bias=not args.no_bias`
        passed += [code(not literal(value)) for name, _ in negated for value in named(name)]
        return passed or ([] if aliases else default or named(slot.name))

    def is_passed(self, slot: Slot) -> bool:
        return bool(self._hinted(f"{slot.callee}.{slot.name}"))

    def _is_main_input(self, slot: Slot) -> bool:
        first = naming.MAIN_INPUT.fullmatch(slot.name)
        return first and slot.path == f"call.{slot.name}" and slot.default is None

    @staticmethod
    def _is_unset_field(slot: Slot) -> bool:
        return slot.annotation in ("int", "<class 'int'>") and (slot.default is None or repr(slot.default) == "-1")

    def _hinted(self, key: str) -> list[ValueRecipe]:
        return [
            ValueRecipe("code", text, file)
            for text, file in self._hints.get(key, ())
            if text not in ("None", "[]", "()")
        ]

    @staticmethod
    def _sized(slot: Slot, values: list[ValueRecipe], size: int) -> Iterator[ValueRecipe]:
        for value in values:
            known = literal(value)
            yield value if known is MISSING else code(shrunk(slot.name, known, size))
        yield from values

    def _annotated(self, slot: Slot) -> Iterator[ValueRecipe]:
        for word in re.findall(r"\w+", slot.annotation):
            for file in self._loader.files():
                found = vars(self._loader.module(file)).get(word)
                if inspect.isclass(found) and found.__module__ == self._loader.module(file).__name__:
                    yield ValueRecipe("new", word, file)

    def uses(self, slot: Slot) -> Counter[str]:
        """In the slot's own file, or failing that in any that is loaded."""
        for files in ([slot.file] if slot.file else [], self._loader.files()):
            found: Counter[str] = Counter()
            for known in usages_of(slot.name, files):
                for name in known.family(slot.name):
                    found.update(known.uses.get(name, ()))
            if found or self._hinted(slot.name) or (slot.in_call and slot.file and slot.path.count(".") == 1):
                break
        return found

    def compared(self, slot: Slot) -> list[ValueRecipe]:
        known = usages_of(slot.name, dict.fromkeys([slot.file, *self._loader.files()]))
        return [code(value) for k in known for name in k.family(slot.name) for value in k.compared.get(name, ())][:8]

    def _by_usage(self, slot: Slot, size: int) -> Iterator[ValueRecipe]:
        uses = self.uses(slot)
        element = slot.path.endswith("]")
        if slot.in_call and (element or re.search(r"Tensor", slot.annotation)):
            if re.search(r"(?i)(list|tuple|sequence)\[", slot.annotation) and not element:
                yield self._list(slot)
            yield self.first_tensor(slot, size)
        scalar = re.fullmatch(r"(<class ')?(int|float|bool|str)('>)?", slot.annotation)
        if naming.CONFIGURATION.search(slot.name) or (uses["options"] > uses["tensor"] and not scalar):
            yield ValueRecipe("layer" if uses["layer"] or naming.LAYER_ARGUMENT.search(slot.name) else "options")
        if not slot.in_call and slot.name == "embedding":
            yield ValueRecipe("code", f"torch.nn.Embedding(16, {size or SMALL})")
        if uses["layer"] > uses["tensor"] and not scalar:
            yield from self._layers(slot)
        sized = naming.SIZE.search(slot.name) and not naming.LENGTHS.search(slot.name) and not uses["tensor"]
        scalar_like = (
            scalar or sized or uses["count"] or uses["flag"] > uses["tensor"] or naming.DEVICE.search(slot.name)
        )
        if slot.in_call and not scalar_like:
            if uses["list"] > uses["tensor"]:
                yield self._list(slot)
            yield self.first_tensor(slot, size)
        if naming.FOLDER.search(slot.name):
            yield code("unit")
        named = [v for v in self._sized(slot, self._hinted(slot.name), size) if not (sized and v.text == "0")]
        if slot.name in ("phase", "mode", "split", "stage"):
            yield code("train")
        is_list = uses["list"] > 0
        if sized and size and named and type(first := literal(named[0])) is int and first > 3:
            yield code(shrunk(slot.name, 64, size))  # Elsewhere the name may mean another size.
        yield from (value for value in named if isinstance(literal(value), (list, tuple)) == is_list)
        yield from (value for value in self.compared(slot) if value.text.startswith("'"))
        if naming.LAYER_ARGUMENT.search(slot.name) and not naming.DEPTH.search(slot.name) and not scalar:
            yield from self._layers(slot)
        if is_list:
            entry = next((options[0] for words, options in naming.SCALARS if words.search(slot.name)), size or SMALL)
            yield code([entry] * self._list(slot).shape[0])
        if uses["tensor"] and not slot.in_call and not sized:
            yield tensor((size or SMALL,) * 2, "normal")
        if (uses["flag"] and len(uses) == 1 and not sized) or "bool" in slot.annotation:
            yield from (code(False), code(True))
        for pattern, options in naming.SCALARS:
            if pattern.search(slot.name) and not (slot.name == "dim" and not slot.in_call):
                yield from map(code, options)
        if slot.path.startswith("stub.") and not sized:
            yield ValueRecipe("layer")
        yield code(0.5 if "float" in slot.annotation else size or SMALL)
        yield from named
        yield from self.compared(slot)

    def _layers(self, slot: Slot) -> Iterator[ValueRecipe]:
        if not slot.in_call and re.fullmatch(r"conv(_layer)?", slot.name):
            defined = ((file, name) for file in self._loader.files() for name in vars(self._loader.module(file)))
            yield from (ValueRecipe("code", name, file) for file, name in defined if re.search(r"conv$|^conv\d", name))
        if "norm" in slot.name:
            yield from (ValueRecipe("code", f"torch.nn.{name}") for name in ("BatchNorm2d", "LayerNorm"))
        yield ValueRecipe("layer")

    def _list(self, slot: Slot) -> ValueRecipe:
        return ValueRecipe("list", shape=(max(2, usage(slot.file).lengths.get(slot.name, 0) if slot.file else 0),))

    def _fallbacks(self, slot: Slot, size: int) -> Iterator[ValueRecipe]:
        yield from map(code, (2, 1, 32, 4, None, True, False, 0.5, 0, "unit"))
        yield from (ValueRecipe("options"), ValueRecipe("layer"), self.first_tensor(slot, size))
        for length in (2, 3, 4, 5):
            yield ValueRecipe("list", shape=(length,)) if slot.in_call else code([size or SMALL] * length)

    def first_tensor(self, slot: Slot, size: int) -> ValueRecipe:
        fill = next((fill for pattern, fill in naming.FILLS if pattern.search(slot.name)), "normal")
        usual = self._usual_rank
        rank = (usage(slot.file).ranks.get(slot.name) if slot.file else None) or usual
        if rank == usual and fill != "normal":
            rank = {"lengths": 1, "index": 2, "mask": usual if usual > 3 else 2}.get(fill, usual)
        batch = 2 if usual > 3 else SMALL
        width = size if size and fill in ("normal", "unit") else SMALL
        shape = (batch, width, *[SMALL] * (rank - 2)) if rank > 3 else (*(batch, SMALL)[: rank - 1], width)
        return tensor(shape if rank > 1 else (batch,), fill)

    @functools.cached_property
    def _usual_rank(self) -> int:
        """Judged by the layers that the subject's class names, or failing that its file."""
        tree = syntax(self._subject.file)
        name = self._subject.function.partition(".")[0]
        for scope in (*(node for node in tree.body if getattr(node, "name", "") == name), tree):
            words = {last_name(node) for node in ast.walk(scope)}
            for word, rank in (*_RANKS, ("Linear", 3 if words & {"transpose", "permute", "LayerNorm"} else 2)):
                if word in words:
                    return rank
        return usage(self._subject.file).ranks.get("x", 4)
