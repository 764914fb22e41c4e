"""Patterns are compiled late, and must still mean what the whole list means."""

import itertools
from pathlib import Path

from pathspec import GitIgnoreSpec

from rewriter.files.ignore import compile_patterns

PATTERNS = [
    "*.py[cod]",
    "[Bb]uild/",
    "!build/keep.py",
    "**/gen_*/",
    r"\#a.py",
    "a?c.py ",
    "/données",
    "*",
    "!*.py",
    "x/**",
]
PATHS = [
    "a.py",
    "a.pyc",
    "Build/",
    "build/keep.py",
    "s/gen_1/",
    "s/gen_1/b.py",
    "#a.py",
    "abc.py",
    "données/",
    "x/y.py",
]


def test_each_verdict_is_that_of_the_whole_list():
    for patterns in itertools.permutations(PATTERNS, 3):
        whole, ours = GitIgnoreSpec.from_lines(patterns), compile_patterns(Path("/top"), patterns)
        assert [ours.verdict(f"/top/{it}") for it in PATHS] == [whole.check_file(it).include for it in PATHS], patterns
