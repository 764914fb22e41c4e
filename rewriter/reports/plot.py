"""The geometry of a plot of gradient norms by step, before and after an edit."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from rewriter.results import Update

WIDTH, HEIGHT = 420, 200
LEFT, RIGHT, TOP, BOTTOM = 58, 408, 12, 164


@dataclass(frozen=True)
class Point:
    x: float
    before: float
    after: float
    update: Update


@dataclass(frozen=True)
class Plot:
    optimizer: str
    points: tuple[Point, ...]
    x_ticks: tuple[tuple[float, str], ...]
    y_ticks: tuple[tuple[float, str], ...]


def plots(history: Sequence[Update]) -> list[Plot]:
    """One for each optimizer."""
    by_optimizer: dict[str, list[Update]] = {}
    for update in history:
        if math.isfinite(update.before) and math.isfinite(update.after):
            by_optimizer.setdefault(update.optimizer, []).append(update)
    return [_plot(optimizer, updates) for optimizer, updates in by_optimizer.items()]


def _plot(optimizer: str, updates: Sequence[Update]) -> Plot:
    first, last = min(update.step for update in updates), max(update.step for update in updates)
    highest = max(max(update.before, update.after) for update in updates) or 1.0
    unit = _round_up(highest / 4)
    units = math.ceil(highest / unit)

    def x(step: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step - first + 0.5) / (last - first + 1), 1)

    def y(norm: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * norm / (unit * units), 1)

    stride = int(_round_up(max((last - first) / 8, 1)))
    return Plot(
        optimizer,
        tuple(Point(x(update.step), y(update.before), y(update.after), update) for update in updates),
        tuple((x(step), str(step)) for step in range(first, last + 1) if step % stride == 0),
        tuple((y(unit * index), f"{unit * index:.4g}") for index in range(units + 1)),
    )


def _round_up(value: float) -> float:
    """To 1, 2 or 5 times a power of ten."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(factor * power for factor in (1, 2, 5, 10) if factor * power >= value)
