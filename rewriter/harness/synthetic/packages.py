"""Which packages a script could not import. One answer spares a run of each script that would stop there."""

from __future__ import annotations

import importlib.util
import sys

from ..shims.imports import ONLOOKERS


def main(names: list[str]) -> list[str]:
    return [name for name in names if not (name in ONLOOKERS or name in sys.modules or importlib.util.find_spec(name))]
