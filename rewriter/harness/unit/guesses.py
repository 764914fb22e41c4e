"""Candidate values for a slot, likeliest first: from call sites, defaults, annotations, usage and the name itself."""

from __future__ import annotations

import ast
import inspect
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any

from .frames import syntax
from .loader import Loader
from .plan import MISSING, Slot, Value, code, tensor
from .usage import last_name, usage

SMALL = 8
"""Every size starts out the same, so that most of what must match does."""


def _words(pattern: str) -> re.Pattern[str]:
    return re.compile(pattern, re.IGNORECASE)


_HEADS = _words(r"(^|_|n)heads?$|groups?$|cardinality|^G$")
_DEPTH = _words(r"layers?$|depths?$|blocks?$|^n_?iter|iterations?$|steps$|repeats?$|^[KL]$")
_IMAGE = _words(r"im(g|age)?_?(size|shape)|resolution|height|^[hw]$")
_EXACT = _words(r"seed|theta|range|scale|_base$|^base$|_id$|_idx$|_index$|temperature")
_DROPOUT = _words(r"drop|^p$")
_WEIGHTS = _words(r"pretrain|checkpoint|ckpt|resume|cuda|gpu|fp16|amp$|half|distributed|sync|parallel")
_INFERENCE = _words(
    r"^(is_?|for_)?(test|eval|val|infer|inference|deploy|export|onnx|trace|sample|predict)(ing|_mode)?$"
)
_REVERSE = _words(r"^(rev|reverse|inverse|invert)$")
_SCALARS: tuple[tuple[re.Pattern[str], list[object]], ...] = (
    (_words(r"^device|_device$"), ["cpu"]),
    (_words(r"^(phase|mode|split|stage)$"), ["train"]),
    (_words(r"^(is_?)?train(ing)?$"), [True]),
    (_words(r"(^|_)(name|file|prefix)$"), ["unit"]),
    (_words(r"colou?rs$|^nc$|in_chans"), [3]),
    (_DROPOUT, [0.1]),
    (_words(r"kernel|^k_?size$|^ks$"), [3, 1]),
    (_words(r"stride|dilation|padding$|^pad$|_(id|idx|index|level)$|^(dim|axis)$"), [1, 0]),
    (_HEADS, [2, 1]),
    (_DEPTH, [2, 1]),
    (_IMAGE, [32]),
    (_words(r"^(use|is|has|with|do|no|return)_|^bias$"), [False, True]),
    (_words(r"^eps|epsilon"), [1e-5]),
    (_words(r"alpha|beta|gamma|lambda|^lam|tau|temp|margin|momentum|rate|prob$|thresh|^lr$|coef"), [0.5, 1]),
    (_words(r"ratio|reduction|factor|scale|expan|mult"), [2, 1]),
)
_SIZE = _words(r"size$|dim|^n_|^num|num$|channels?$|planes$|width|^d_|_len$|length$|^nf$|^n[a-z]{1,5}$")
_CONFIG = _words(r"^(args?|opts?|options|cfg|conf|config|configs|hp|hps|h?params|settings|flags)$|_(cfg|config|args)$")
_LAYER = _words(r"(model|net|network|encoder|decoder|backbone|module|criterion|embeddings|bert|_fn|func|layer\d*)$")
_FILLS = (
    (_words(r"lengths?$|lens?$"), "lengths"),
    (_words(r"masks?$|done"), "mask"),
    (_words(r"(^|_)(ids?|idx|inds?|index|indices|tokens?|labels?|words?|text|captions?|actions?|graph)$"), "index"),
    (_words(r"std|var$|sigma|prob|weight|adj"), "unit"),
)
FILLS = ("normal", "index", "unit", "bool", "mask", "binary", "lengths")
_RANKS = (("Conv3d", 5), ("Conv2d", 4), ("BatchNorm2d", 4), ("Conv1d", 3), ("LSTM", 3), ("GRU", 3), ("bmm", 3))


def allowed(slot: Slot, values: Iterable[Value]) -> list[Value]:
    return [value for value in dict.fromkeys(values) if not _forbidden(slot, value)]


def _forbidden(slot: Slot, value: Value) -> bool:
    """Whether a value would switch to a path that is only run without autograd."""
    if _INFERENCE.match(slot.name) or (slot.in_call and _REVERSE.match(slot.name)):
        return value.kind != "default" and value.text not in ("False", "None", "0")
    if re.fullmatch(r"(is_?)?train(ing|able)?", slot.name, re.IGNORECASE):
        return value.text in ("False", "None", "0")
    return value.kind == "code" and bool(_INFERENCE.match(value.text.strip("'\"")))


def literal(value: Value) -> Any:
    try:
        return eval(value.text, {"__builtins__": {"dict": dict}}) if value.kind == "code" else MISSING
    except Exception:
        return MISSING


def shrunk(name: str, value: Any, size: int) -> Any:
    if type(value) in (list, tuple):
        return type(value)(shrunk(name, part, size) for part in value)
    if type(value) is not int or not size or _EXACT.search(name):
        return value
    if _HEADS.search(name) or _DEPTH.search(name):
        return min(value, 2)
    return min(value, 32) if _IMAGE.search(name) else size if value > 16 else value


class Guesses:
    def __init__(self, loader: Loader, hints: dict[str, list[list[str]]], subject: dict[str, Any]) -> None:
        self._loader = loader
        self._hints = hints
        self._subject = subject
        self._cache: dict[tuple[Slot, int], list[Value]] = {}

    def candidates(self, slot: Slot, size: int) -> list[Value]:
        """`size` replaces large sizes; with 0 they stay as the project has them."""
        if (slot, size) not in self._cache:
            self._cache[slot, size] = allowed(slot, self._all(slot, size))
        return self._cache[slot, size]

    def _all(self, slot: Slot, size: int) -> Iterator[Value]:
        if slot.path == "self":
            yield from (Value("new", name, file) for file, name in self._subject["makers"])
            return
        if slot.path.endswith("()"):
            forms = ("same", "last", "channels", "pooled")
            yield from (Value("result", form, "", (size or SMALL,)) for form in forms)
            return
        if _WEIGHTS.search(slot.name) and not slot.in_call and type(slot.default) in (bool, type):
            yield code(False)
        if re.search(r"^device|_device$", slot.name):
            yield code("cpu")
        passed = self._hinted(f"{slot.callee}.{slot.name}")
        for alias, _ in self._hints.get(f"{slot.callee}.{slot.name}=", ()):
            passed += self._hinted(alias) if alias != slot.name else []
        # `block=Bottleneck`, when the suspect lies in `Bottleneck`.
        yield from (value for value in passed if set(re.findall(r"\w+", value.text)) & set(self._subject["parts"]))
        if _SIZE.search(slot.name) and slot.default is MISSING and slot.name != "dim":
            passed = [value for value in passed if value.text != "0"]
        required = slot.default is MISSING or self._is_main_input(slot) or self._is_unset_field(slot)
        if not required:
            if _DROPOUT.search(slot.name):
                yield from (value for value in passed if type(literal(value)) is float)
            if (small := shrunk(slot.name, slot.default, size)) is not slot.default and small != slot.default:
                yield code(small)
            yield Value("default")
        if slot.in_call and slot.path == f"call.{slot.name}" and slot.name in self._subject["same"] and required:
            yield Value("same", f"call.{self._subject['same'][slot.name]}")
        if not slot.path.endswith("]"):
            yield from self._sized(slot, passed, size)
        yield from self._annotated(slot)
        yield from self._by_usage(slot, size)
        yield from self._fallbacks(slot, size)
        if slot.callee:
            yield Value("default")  # A subclass may supply what its base requires.

    def given(self, slot: Slot, offered: dict[str, list[str]]) -> list[Value]:
        """The values that the project itself uses. Empty if the source does not tell."""

        def named(name: str) -> list[Value]:
            return [value for value in self._hinted(name) if value.text not in offered.get(name, ())]

        default = [] if slot.default is MISSING else [Value("default")]
        if slot.path == f"call.{slot.name}":
            texts = self._subject["given"].get(slot.name) or [""]
            values = [Value("code", text) for text in texts if text[:1] not in ("", "=", "?")]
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
        first = re.fullmatch(r"x|inputs?|input_ids|images?|img", slot.name)
        return bool(first) and slot.path == f"call.{slot.name}" and slot.default is None

    @staticmethod
    def _is_unset_field(slot: Slot) -> bool:
        return slot.annotation in ("int", "<class 'int'>") and (slot.default is None or repr(slot.default) == "-1")

    def _hinted(self, key: str) -> list[Value]:
        return [
            Value("code", text, file) for text, file in self._hints.get(key, ()) if text not in ("None", "[]", "()")
        ]

    @staticmethod
    def _sized(slot: Slot, values: list[Value], size: int) -> Iterator[Value]:
        for value in values:
            known = literal(value)
            yield value if known is MISSING else code(shrunk(slot.name, known, size))
        yield from values

    def _annotated(self, slot: Slot) -> Iterator[Value]:
        for word in re.findall(r"\w+", slot.annotation):
            for file in self._loader.files():
                found = vars(self._loader.module(file)).get(word)
                if inspect.isclass(found) and found.__module__ == self._loader.module(file).__name__:
                    yield Value("new", word, file)

    def uses(self, slot: Slot) -> Counter[str]:
        """In the slot's own file, or failing that in any that is loaded."""
        for files in ([slot.file] if slot.file else [], self._loader.files()):
            found: Counter[str] = Counter()
            for known in map(usage, files):
                for name in known.family(slot.name):
                    found.update(known.uses.get(name, ()))
            if found or self._hinted(slot.name) or (slot.in_call and slot.file and slot.path.count(".") == 1):
                break
        return found

    def compared(self, slot: Slot) -> list[Value]:
        known = [usage(file) for file in dict.fromkeys([slot.file, *self._loader.files()]) if file]
        return [code(value) for k in known for name in k.family(slot.name) for value in k.compared.get(name, ())][:8]

    def _by_usage(self, slot: Slot, size: int) -> Iterator[Value]:
        uses = self.uses(slot)
        element = slot.path.endswith("]")
        if slot.in_call and (element or re.search(r"Tensor", slot.annotation)):
            if re.search(r"(?i)(list|tuple|sequence)\[", slot.annotation) and not element:
                yield self._list(slot)
            yield self.first_tensor(slot, size)
        scalar = re.fullmatch(r"(<class ')?(int|float|bool|str)('>)?", slot.annotation)
        if _CONFIG.search(slot.name) or (uses["options"] > uses["tensor"] and not scalar):
            yield Value("layer" if uses["layer"] or _LAYER.search(slot.name) else "options")
        if not slot.in_call and slot.name == "embedding":
            yield Value("code", f"torch.nn.Embedding(16, {size or SMALL})")
        if uses["layer"] > uses["tensor"] and not scalar:
            yield from self._layers(slot)
        sized = _SIZE.search(slot.name) and not _FILLS[0][0].search(slot.name) and not uses["tensor"]
        scalar_like = (
            scalar or sized or uses["count"] or uses["flag"] > uses["tensor"] or _SCALARS[0][0].search(slot.name)
        )
        if slot.in_call and not scalar_like:
            if uses["list"] > uses["tensor"]:
                yield self._list(slot)
            yield self.first_tensor(slot, size)
        if re.search(r"(?i)(^|_)(dir|path|root|folder)$", slot.name):
            yield code("unit")
        named = [v for v in self._sized(slot, self._hinted(slot.name), size) if not (sized and v.text == "0")]
        if slot.name in ("phase", "mode", "split", "stage"):
            yield code("train")
        is_list = uses["list"] > 0
        if sized and size and named and type(first := literal(named[0])) is int and first > 3:
            yield code(shrunk(slot.name, 64, size))  # Elsewhere the name may mean another size.
        yield from (value for value in named if isinstance(literal(value), (list, tuple)) == is_list)
        yield from (value for value in self.compared(slot) if value.text.startswith("'"))
        if _LAYER.search(slot.name) and not _DEPTH.search(slot.name) and not scalar:
            yield from self._layers(slot)
        if is_list:
            entry = next((options[0] for words, options in _SCALARS if words.search(slot.name)), size or SMALL)
            yield code([entry] * self._list(slot).shape[0])
        if uses["tensor"] and not slot.in_call and not sized:
            yield tensor((size or SMALL,) * 2, "normal")
        if (uses["flag"] and len(uses) == 1 and not sized) or "bool" in slot.annotation:
            yield from (code(False), code(True))
        for pattern, options in _SCALARS:
            if pattern.search(slot.name) and not (slot.name == "dim" and not slot.in_call):
                yield from map(code, options)
        if slot.path.startswith("stub.") and not sized:
            yield Value("layer")
        yield code(0.5 if "float" in slot.annotation else size or SMALL)
        yield from named
        yield from self.compared(slot)

    def _layers(self, slot: Slot) -> Iterator[Value]:
        if not slot.in_call and re.fullmatch(r"conv(_layer)?", slot.name):
            defined = ((file, name) for file in self._loader.files() for name in vars(self._loader.module(file)))
            yield from (Value("code", name, file) for file, name in defined if re.search(r"conv$|^conv\d", name))
        if "norm" in slot.name:
            yield from (Value("code", f"torch.nn.{name}") for name in ("BatchNorm2d", "LayerNorm"))
        yield Value("layer")

    def _list(self, slot: Slot) -> Value:
        return Value("list", shape=(max(2, usage(slot.file).lengths.get(slot.name, 0) if slot.file else 0),))

    def _fallbacks(self, slot: Slot, size: int) -> Iterator[Value]:
        yield from map(code, (2, 1, 32, 4, None, True, False, 0.5, 0, "unit"))
        yield from (Value("options"), Value("layer"), self.first_tensor(slot, size))
        for length in (2, 3, 4, 5):
            yield Value("list", shape=(length,)) if slot.in_call else code([size or SMALL] * length)

    def first_tensor(self, slot: Slot, size: int) -> Value:
        fill = next((fill for pattern, fill in _FILLS if pattern.search(slot.name)), "normal")
        usual = self._usual_rank()
        rank = (usage(slot.file).ranks.get(slot.name) if slot.file else None) or usual
        if rank == usual and fill != "normal":
            rank = {"lengths": 1, "index": 2, "mask": usual if usual > 3 else 2}.get(fill, usual)
        batch = 2 if usual > 3 else SMALL
        width = size if size and fill in ("normal", "unit") else SMALL
        shape = (batch, width, *[SMALL] * (rank - 2)) if rank > 3 else (*(batch, SMALL)[: rank - 1], width)
        return tensor(shape if rank > 1 else (batch,), fill)

    def _usual_rank(self) -> int:
        """Judged by the layers that the subject's class names, or failing that its file."""
        tree = syntax(self._subject["file"])
        name = self._subject["function"].partition(".")[0]
        for scope in (*(node for node in tree.body if getattr(node, "name", "") == name), tree):
            words = {last_name(node) for node in ast.walk(scope)}
            for word, rank in (*_RANKS, ("Linear", 3 if words & {"transpose", "permute", "LayerNorm"} else 2)):
                if word in words:
                    return rank
        return usage(self._subject["file"]).ranks.get("x", 4)
