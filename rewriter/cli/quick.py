"""A `check` as hooks and CI call it does not pass through Typer, whose imports take longer than checking a file."""

from __future__ import annotations

from collections.abc import Sequence

import rewriter
from rewriter.cli import output
from rewriter.cli.terminal import say


def check_if_plain(arguments: Sequence[str]) -> None:
    """Returns if there is anything that it does not know, or that Typer should complain of."""
    words = iter(arguments)
    if next(words, None) != "check":
        return
    paths, form, jobs, cache = [], output.Format.TEXT, None, None
    for word in words:
        flag, _, value = word.partition("=")
        if word == "--no-cache":
            cache = False
        elif flag == "--output-format" and (value := value or next(words, "")) in list(output.Format):
            form = output.Format(value)
        elif flag in ("--jobs", "-j") and (value := value or next(words, "")).isdecimal():
            jobs = int(value)
        elif word.startswith("-"):
            return
        else:
            paths.append(word)
    output.finish(rewriter.check(*paths, progress=say, jobs=jobs, cache=cache), output.Invocation("check", form, paths))
