"""`fix --interactive`."""

from __future__ import annotations

import sys

from rewriter.cli.terminal import StatusLine, page_for, say
from rewriter.errors import RewriterError
from rewriter.reports import text
from rewriter.results import Choice, Finding

_PROMPT = "[a]ccept, [s]kip, see an[o]ther repair, or [q]uit? "
_ANSWERS: dict[str, Choice] = {
    **dict.fromkeys(("a", "accept", "y", "yes"), "accept"),
    **dict.fromkeys(("s", "skip", "n", "no"), "skip"),
    **dict.fromkeys(("o", "other", "another"), "another"),
    **dict.fromkeys(("q", "quit"), "quit"),
}


class Review:
    """Asks about each repair on standard error, which leaves standard output to the patch or the JSON."""

    def __init__(self, status: StatusLine) -> None:
        if not sys.stdin.isatty():
            raise RewriterError("--interactive needs a terminal; use --diff to read the repairs without one")
        self._status = status

    def __call__(self, finding: Finding) -> Choice:
        self._status.clear()
        page = page_for(sys.stderr)
        print(text.describe(finding, page), end="\n\n", file=sys.stderr)
        while True:
            print(page.paint(_PROMPT, "bold"), end="", file=sys.stderr, flush=True)
            answer = sys.stdin.readline() or "quit"
            if choice := _ANSWERS.get(answer.strip().lower()):
                say("")
                return choice
            say("Type a, s, o or q. Quitting keeps the repairs that you have accepted; Ctrl-C drops them.")
