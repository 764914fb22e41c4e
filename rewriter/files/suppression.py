"""`# rewriter: ignore[rule]` comments."""

from __future__ import annotations

import functools
import io
import re
import tokenize

_COMMENT = re.compile(r"#\s*rewriter:\s*ignore\b(?:\s*\[([^\]]*)\])?")


def ignored(text: str, line: int, rule: str) -> bool:
    """Whether a comment in the statement at `line` names `rule`, or names no rule and so covers all."""
    if "rewriter:" not in text:
        return False
    return any(line in span and (not rules or rule in rules) for span, rules in _comments(text))


@functools.lru_cache(maxsize=16)
def _comments(text: str) -> list[tuple[range, list[str]]]:
    # Formatters move a comment to the last line of a statement that they wrap, so it covers all of them.
    found: list[tuple[range, list[str]]] = []
    pending: list[list[str]] = []
    start = None
    try:
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            if token.type == tokenize.COMMENT:
                if start is not None and (match := _COMMENT.search(token.string)):
                    pending.append(re.findall(r"[\w-]+", match[1] or ""))
            elif token.type == tokenize.NEWLINE:
                found += ((range(start or 0, token.end[0] + 1), rules) for rules in pending)
                pending, start = [], None
            elif start is None and token.string.strip():
                start = token.start[0]
    except (tokenize.TokenError, SyntaxError):
        pass  # parsing reports it; the comments before that point still count
    return found
