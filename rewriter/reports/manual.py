"""The codemods' manual pages, which are their docstrings. Reading them loads no codemod."""

from __future__ import annotations

import ast
import functools
from importlib.resources import files

import codemods


@functools.cache
def pages() -> dict[str, str]:
    texts = {rule: (files(codemods) / f"{rule.replace('-', '_')}.py").read_text("utf-8") for rule in codemods.rules()}
    return {rule: f"# {rule}\n\n{ast.get_docstring(ast.parse(text), clean=False)}" for rule, text in texts.items()}
