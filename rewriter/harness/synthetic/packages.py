"""Which package each script could not import. One answer spares a run of every script that would stop there."""

from __future__ import annotations

import importlib.util
import os
import sys
from importlib.machinery import PathFinder

from ..shims.imports import ONLOOKERS


def main(scripts: dict[str, list[str]]) -> dict[str, str]:
    return {script: missing for script, names in scripts.items() if (missing := _first_missing(script, names))}


def _first_missing(script: str, names: list[str]) -> str | None:
    for name in names:
        if PathFinder.find_spec(name, [os.path.dirname(os.path.abspath(script)), os.getcwd()]):
            break  # It is ignored or compiled, but the project's own, and may extend the path.
        if not (name in ONLOOKERS or name in sys.modules or importlib.util.find_spec(name)):
            return name
    return None
