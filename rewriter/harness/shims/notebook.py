"""What a notebook's cells expect of Jupyter. They arrive as one text, with IPython's own lines masked as comments."""

from __future__ import annotations

import ast
import asyncio
import inspect
import os
import re
from typing import Any
from unittest import mock

_SETS_THE_SCENE = re.compile(r"^(?:([ \t]+)pass  )?# ipython: %?(cd|env|set_env)[ \t]+(.+)$", re.MULTILINE)


def run(text: str, path: str, names: dict[str, Any]) -> None:
    def magic(name: str, argument: str) -> None:
        argument = re.sub(r"\{(\w+)\}|\$(\w+)", lambda use: str(names.get(use[1] or use[2], use[0])), argument).strip()
        if name == "cd":
            folder = os.path.expanduser(argument.removeprefix("-q ").strip("'\""))
            if os.path.isdir(folder):  # as in IPython, a missing one is no error
                os.chdir(folder)
        elif setting := re.fullmatch(r"(\w+)\s*[= ]\s*(.*)", argument):
            os.environ[setting[1]] = setting[2]

    names.update(display=lambda *shown, **_: print(*map(repr, shown)), get_ipython=mock.MagicMock, __magic__=magic)
    text = _SETS_THE_SCENE.sub(lambda line: f"{line[1] or ''}__magic__({line[2]!r}, {line[3]!r})", text)
    result = eval(compile(text, path, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True), names)
    if inspect.iscoroutine(result):
        asyncio.run(result)
