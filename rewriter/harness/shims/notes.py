"""What the shims have had to do, for the user to know."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass
class Notes:
    sentences: dict[str, None] = field(default_factory=dict)
    stubbed: dict[str, None] = field(default_factory=dict)
    """The missing packages."""

    def add(self, sentence: str) -> None:
        self.sentences[sentence] = None

    def stub(self, package: str) -> None:
        self.stubbed[package] = None

    def each(self) -> tuple[str, ...]:
        return (*(f"{name} is not installed and was stubbed" for name in self.stubbed), *self.sentences)
