"""Results as JSON. Fields may be added within a version; none is removed or changes its meaning."""

from __future__ import annotations

import json
import math
from dataclasses import asdict
from typing import Any

from rewriter.results import Result, Verdict

VERSION = 1


def render(outcome: Result | Verdict) -> str:
    return json.dumps({"version": VERSION, **_finite(asdict(outcome))}, indent=2) + "\n"


def _finite(value: Any) -> Any:
    """JSON has no infinity and no NaN."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
