"""Parsing, with a plain reason for each way that it can fail. Reasons leave naming the file to the caller."""

from __future__ import annotations

import ast
import functools
import io
import itertools
import re
import sys
import tokenize
import warnings

from rewriter.errors import RewriterError

MAX_NESTING = 120
"""LibCST overflows the stack from 140 levels on, and crashes further on."""
MAX_NODES = 200_000
"""About 25,000 lines of code. LibCST needs a minute and a gigabyte for a few more."""

_PYTHON_2 = re.compile(
    r"""(?:^|[:;])\s*(?:print|exec)(?:\s+[^\s(=]|["'])  # statements that became functions
      | ^\s*except\s[^:]+,\s*[a-z_]\w*\s*:
      | ^\s*raise\s+[\w.]+\s*,
      | <> | \bur["'] | \b\d+L\b | `[\w.]+` | [\s(,=]0[0-7]{3}\b""",
    re.VERBOSE,
)
_NEWER = (
    ((3, 12), re.compile(r"^\s*(?:type\s+\w+\s*[\[=]|(?:class|def|async\s+def)\s+\w+\s*\[)")),
    ((3, 12), re.compile(r"""\b[rR]?[fF][rR]?(["'])(?:(?!\1).)*\{[^{}]*(?:\1|\\)[^{}]*\}""")),
    ((3, 13), re.compile(r"^\s*(?:type|class|def|async\s+def)\s+\w+\s*\[[^\]]*=")),
    ((3, 14), re.compile(r"""[\s(=,]t["']|^\s*except\s+[\w.]+(?:\s*,\s*[A-Z][\w.]*)+\s*:""")),
)
_TOO_DEEP = ("too many nested", "too many levels", "too complex")


def parse(name: str, text: str) -> ast.Module:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the user's odd escapes are not ours to report
            return ast.parse(text, name)
    except SyntaxError as error:
        raise RewriterError(_explain(error, text)) from error
    except (RecursionError, MemoryError) as error:
        raise RewriterError("nested too deeply for Python's parser") from error
    except ValueError as error:
        raise RewriterError(f"not Python source: {error}") from error


shared_tree = functools.lru_cache(maxsize=1024)(parse)
"""The same tree for the same file and text, so that what is known of its nodes outlives an edit of another file."""


@functools.lru_cache(maxsize=50_000)
def walk(node: ast.AST) -> tuple[ast.AST, ...]:
    """As `ast.walk`, for trees that nothing changes."""
    found = [node]
    for each in found:
        found += children(each)
    return tuple(found)


def children(node: ast.AST) -> list[ast.AST]:
    """As `ast.iter_child_nodes`, without its two generators."""
    found = []
    for name in node._fields:
        value = getattr(node, name, None)
        if type(value) is list:
            found += [item for item in value if isinstance(item, ast.AST)]
        elif isinstance(value, ast.AST):
            found.append(value)
    return found


@functools.lru_cache(maxsize=32)
def require_shallow(name: str, text: str) -> None:
    """Raise `RewriterError` unless LibCST can be given this text."""
    pending: list[tuple[ast.AST, int, int]] = [(parse(name, text), 0, 1)]
    for count in itertools.count():
        if not pending:
            break
        if count > MAX_NODES:
            raise RewriterError(
                f"too large to edit: it has more than {MAX_NODES:,} expressions. Move its data elsewhere"
            )
        node, depth, line = pending.pop()
        line = getattr(node, "lineno", line)
        # `a or b or c` is flat here and a chain in LibCST.
        depth += len(node.values) if isinstance(node, ast.BoolOp) else 1
        if depth > MAX_NESTING:
            raise _too_deep(line)
        pending += ((child, depth, line) for child in ast.iter_child_nodes(node))
    # So are adjacent string literals.
    adjacent = 0
    for token in tokenize.generate_tokens(io.StringIO(text).readline):
        if token.type not in (tokenize.NL, tokenize.COMMENT):
            adjacent = adjacent + 1 if token.type == tokenize.STRING else 0
        if adjacent > MAX_NESTING:
            raise _too_deep(token.start[0])


def _too_deep(line: int) -> RewriterError:
    return RewriterError(f"line {line} is nested or chained past the limit of {MAX_NESTING} levels")


def _explain(error: SyntaxError, text: str) -> str:
    number = error.lineno or 1
    line = "".join(text.split("\n")[number - 1 : number])
    if any(words in error.msg for words in _TOO_DEEP):
        return f"line {number} is nested too deeply for Python's parser"
    if "Missing parentheses in call" in error.msg or _PYTHON_2.search(line):
        return f"Python 2 source (line {number}: {line.strip()[:60]}); port it to Python 3 first"
    for version, pattern in reversed(_NEWER):
        if sys.version_info < version and pattern.search(line):
            return (
                f"line {number} uses syntax of Python {version[0]}.{version[1]}, newer than the "
                f"{sys.version_info[0]}.{sys.version_info[1]} that runs rewriter; install rewriter under that version"
            )
    return f"syntax error on line {number}: {error.msg}"
