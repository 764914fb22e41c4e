"""Turns the protocol's types into JSON and back. A missing key, an extra one or a wrong type is an error."""

import base64
import collections.abc
import dataclasses
import functools
import json
from array import array
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar, Union, get_args, get_origin, get_type_hints

Sketch = Sequence[float]
"""A tensor's values if they are few, else a fixed random projection of them. Empty stands for zero."""

Decoded = TypeVar("Decoded")
Decoder = Callable[[Any], Any]


class ProtocolError(Exception):
    """The two sides disagree, which is a bug of ours."""


def dumps(message: object) -> str:
    return json.dumps(message, default=_plain)


def loads(kind: type[Decoded], text: Union[str, bytes]) -> Decoded:
    try:
        return decode(kind, json.loads(text))
    except ValueError as error:
        raise ProtocolError(f"{kind.__name__} is no JSON: {error}") from error


def decode(kind: type[Decoded], data: object) -> Decoded:
    hint: Any = kind
    decoded: Decoded = _decoder(hint)(data)
    return decoded


def _plain(value: Any) -> object:
    if isinstance(value, array):
        return base64.b64encode(value).decode()
    if isinstance(value, (set, frozenset)):
        return sorted(value, key=repr)
    fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    # JSON's keys are strings.
    return {
        name: list(item.items()) if isinstance(item, dict) and type(next(iter(item), "")) is not str else item
        for name, item in fields.items()
    }


def _require(holds: bool, wanted: object, data: object) -> None:
    if not holds:
        raise ProtocolError(f"expected {wanted}, and got {data!r:.200}")


def _typed(data: Any, *kinds: type) -> Any:
    _require(type(data) in kinds, kinds[0], data)
    return data


@functools.cache
def _decoder(hint: Any) -> Decoder:
    origin, arguments = get_origin(hint), get_args(hint)
    if hint is Any:
        return lambda data: data
    if hint == Sketch:
        return lambda data: array("d", base64.b64decode(_typed(data, str)))
    if origin is Literal:
        return lambda data: _require(data in arguments, hint, data) or data  # type: ignore[func-returns-value]
    if origin is Union:
        options = [_decoder(option) for option in arguments]
        return lambda data: _first(options[::-1] if data is None else options, data)
    if origin is None and hasattr(hint, "__annotations__"):
        return _record(hint)
    if origin is None:
        return lambda data: _typed(data, hint, int if hint is float else hint)
    first = _decoder(arguments[0])
    if origin in (dict, collections.abc.Mapping):
        value, pair = _decoder(arguments[1]), _row(arguments)
        return lambda data: (
            {first(key): value(item) for key, item in data.items()}
            if type(data) is dict
            else dict(map(pair, _typed(data, list)))
        )
    if origin is tuple and arguments[-1] is not Ellipsis:
        return _row(arguments)
    return lambda data: origin(map(first, _typed(data, list)))


def _first(options: list[Decoder], data: object) -> Any:
    try:
        return options[0](data)
    except ProtocolError:
        if len(options) == 1:
            raise
    return _first(options[1:], data)


def _row(hints: Sequence[Any]) -> Decoder:
    parts = [_decoder(hint) for hint in hints]

    def row(data: Any) -> tuple[Any, ...]:
        _require(type(data) is list and len(data) == len(parts), hints, data)
        return tuple([part(item) for part, item in zip(parts, data)])

    return row


def _record(kind: Any) -> Decoder:
    hints = get_type_hints(kind)
    if not dataclasses.is_dataclass(kind):  # a named tuple
        row = _row(list(hints.values()))
        return lambda data: kind(*row(data))
    parts = {name: _decoder(hint) for name, hint in hints.items()}
    make: Any = kind

    def record(data: Any) -> Any:
        if _typed(data, dict).keys() != parts.keys():
            raise ProtocolError(f"{make.__name__} lacks or does not know {sorted(data.keys() ^ parts.keys())}")
        return make(**{name: part(data[name]) for name, part in parts.items()})

    return record
