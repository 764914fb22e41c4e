"""Why an edit is not verified."""

from __future__ import annotations

from typing import Literal

Rule = Literal["reproduced", "reached", "related", "alive", "clean", "unchecked"]


class Rejected(Exception):
    def __init__(self, rule: Rule, reason: str) -> None:
        super().__init__(reason)
        self.rule = rule
        self.reason = reason

    @property
    def is_judgement(self) -> bool:
        """False if the edit was not shown wrong, but only could not be shown right."""
        return self.rule not in ("reached", "unchecked")
