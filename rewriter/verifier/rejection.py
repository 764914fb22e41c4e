"""Why an edit is not verified."""

from __future__ import annotations

from typing import Literal

Rule = Literal["reproduced", "reached", "related", "alive", "clean", "unchecked"]


class Rejected(Exception):
    def __init__(self, rule: Rule, reason: str, *, is_crash: bool = False) -> None:
        """`is_crash`: the edited program raised an error that has nothing to do with autograd."""
        super().__init__(reason)
        self.rule = rule
        self.reason = reason
        self.is_crash = is_crash

    @property
    def is_judgement(self) -> bool:
        """False if the edit was not shown wrong, but only could not be shown right."""
        return self.rule not in ("reached", "unchecked")
