"""Puts `codemods/` inside `rewriter` in the wheel, where its name cannot clash with a package of the user's."""

from __future__ import annotations

import re
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class NestCodemods(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":
            return
        self._folder = tempfile.TemporaryDirectory()
        for package, place in (("rewriter", ""), ("codemods", "rewriter")):
            for path in Path(self.root, package).rglob("*.py"):
                text = path.read_text("utf-8")
                nested = re.sub(r"(?m)^( *)from codemods\b", r"\1from rewriter.codemods", text)
                nested = re.sub(r"(?m)^( *)import codemods$", r"\1from rewriter import codemods", nested)
                name = Path(place, path.relative_to(self.root))
                copy = Path(self._folder.name, name)
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_text(nested, "utf-8")
                build_data["force_include"][str(copy)] = name.as_posix()
