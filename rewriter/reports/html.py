"""Self-contained HTML pages: no script, no request, and users' text stays text."""

from __future__ import annotations

import re
from importlib.metadata import version
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from rewriter.reports import diffs, plot, wording
from rewriter.results import Result, Verdict


def report(outcome: Result | Verdict, title: str) -> bytes:
    if isinstance(outcome, Verdict):
        return page("verdict.html", title=title, verdict=outcome)
    return page("result.html", title=title, result=outcome)


def page(template: str, **values: Any) -> bytes:
    environment = Environment(
        loader=PackageLoader("rewriter.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(wording=wording, diffs=diffs, plot=plot, version=version("rewriter"))
    environment.filters["prose"] = _prose
    return wording.printable(environment.get_template(template).render(values)).encode()


def _prose(text: str) -> Markup:
    """An escaped sentence, with what it has in backticks set as code."""
    return Markup(re.sub(r"`([^`\n]+)`", r"<code>\1</code>", str(escape(wording.sentence(text)))))
