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


def added(text: str, line: int, rule: str) -> str:
    """`text` with a comment that silences `rule`, at the end of the statement: no string or backslash is there."""
    from rewriter.files import lines

    stored = lines.split(text)
    tokens = tokenize.generate_tokens(iter(line + "\n" for line in lines.bare(text)).__next__)
    last = next(token.start[0] for token in tokens if token.type == tokenize.NEWLINE and token.start[0] >= line)
    code = stored[last - 1].rstrip("\r\n")
    widened, count = _COMMENT.subn(lambda old: f"# rewriter: ignore[{old[1]}, {rule}]", code)
    stored[last - 1] = (widened if count else f"{code}  # rewriter: ignore[{rule}]") + stored[last - 1][len(code) :]
    return "".join(stored)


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
