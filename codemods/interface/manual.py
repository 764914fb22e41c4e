"""The manual pages that `rewriter explain` prints and docs/codemods/ holds."""

from __future__ import annotations

from codemods.interface.codemod import discover


def pages() -> dict[str, str]:
    return {codemod.name: f"# {codemod.name}\n\n{codemod.page}" for codemod in discover()}
