"""A plan and what it assumes, in the user's terms."""

from __future__ import annotations

import re

from ....protocol.real import Choices, RealPlan
from ....protocol.report import Line
from ...shims.notes import Notes
from .values import needs_gradient

_LONGEST_VALUE = 24


def label(plan: RealPlan) -> str:
    """`Block(width=8).forward(x=<2x8x8x8>)`."""
    choices = plan.choices
    name = plan.function.rpartition(".")[2]
    built = _value(choices, "self") if "self" in choices else ""
    if name == "__init__":
        return built
    text = f"{built}{'.' if built else ''}{name}({_parts(choices, 'call')})"
    return f"{text}, called twice for each update" if plan.calls > 1 else text


def _parts(choices: Choices, path: str) -> str:
    fields = (re.fullmatch(rf"{re.escape(path)}\.(\w+)", other) for other in choices)
    names = [found[1] for found in fields if found and choices[found[0]][0] != "default"]
    return ", ".join(f"{name}={_value(choices, f'{path}.{name}')}" for name in names)


def _value(choices: Choices, path: str) -> str:
    kind, text, _, shape = choices[path]
    if kind == "new":
        return f"{text}({_parts(choices, path)})"
    if kind == "list":
        return f"[{', '.join(_value(choices, f'{path}[{i}]') for i in range(shape[0]))}]"
    return {
        "tensor": f"<{'x'.join(map(str, shape))}>",
        "same": text.removeprefix("call."),
        "code": text if len(text) <= _LONGEST_VALUE else "...",
        "layer": "<stand-in>",
    }.get(kind, "<synthesized>")


def assumptions(plan: RealPlan, notes: Notes, unseen_save: Line | None, *, is_partly_compared: bool) -> tuple[str, ...]:
    choices = plan.choices
    said = ["the arguments and the loss were synthesized"]
    graded = [path.removeprefix("call.") for path in choices if needs_gradient(path, choices[path], plan.computed)]
    if graded:
        said.append(f"an earlier layer computes {_listed(graded)}, so a gradient is needed there")
    switches = [
        f"{path.rpartition('.')[2]}={text}"
        for path, (kind, text, *_) in choices.items()
        if kind == "code"
        and (text == "True" or text.startswith("'"))
        and choices.get(_holder(path), [""])[0] == "options"
    ]
    if switches:
        said.append(f"the options include {_listed(switches)}")
    if layers := [path.removesuffix("()").rpartition(".")[2] for path in choices if path.endswith("()")]:
        said.append(f"a stand-in layer took the place of {_listed(layers)}")
    said += [f"a caller reads what {function} writes into {name}" for _, function, name in plan.read_arguments]
    if plan.read_state:
        said.append(f"what is written into {_listed(plan.read_state)} is read later")
    if plan.keep_state:
        said.append("nothing resets the module between updates")
    if plan.stop:
        said.append(f"the call was run as far as {plan.stop.place}, and the variables in use there made the loss")
    if unseen_save:
        file, line = unseen_save
        said.append(f"{file}:{line} may also save this tensor and was not run, so a fault may remain there")
    if is_partly_compared:
        said.append("the gradients of the largest parameters were not compared")
    if notes.stubbed:
        said.append(f"missing packages were stubbed: {_listed(list(notes.stubbed))}")
    return (*said, *notes.sentences)


def _holder(path: str) -> str:
    return path.rpartition(".")[0]


def _listed(names: list[str], most: int = 6) -> str:
    unique = list(dict.fromkeys(names))
    return ", ".join(unique[:most]) + (f" and {len(unique) - most} more" if len(unique) > most else "")
