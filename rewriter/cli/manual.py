"""`rewriter explain`."""

from __future__ import annotations

import sys

from rewriter.cli.terminal import page_for
from rewriter.config import suggestion
from rewriter.errors import RewriterError
from rewriter.reports.manual import pages


def show(rule: str | None) -> None:
    manual = pages()
    if rule is None:
        width = max(map(len, manual))
        for name, markdown in manual.items():
            print(f"{page_for(sys.stdout).paint(name.ljust(width), 'cyan')}  {_first_sentence(markdown)}")
        print("\nRun `rewriter explain CODEMOD` for an example, and for what changes in training.")
    elif rule not in manual:
        raise RewriterError(f"there is no codemod `{rule}`; {suggestion(rule, manual)}")
    else:
        page = page_for(sys.stdout)
        for line in manual[rule].rstrip().split("\n"):
            print(page.paint(line, "bold") if line.startswith("#") else line)


def _first_sentence(markdown: str) -> str:
    paragraph = next(
        (block for block in markdown.split("\n\n") if block.strip() and not block.startswith(("#", "<"))), ""
    )
    return " ".join(paragraph.split()).partition(". ")[0].removesuffix(".") + "."
