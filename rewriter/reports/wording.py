"""The phrases that every readable report shares."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from rewriter.results import Evidence, Finding, Place, Proof, Role, Status

ROLES: dict[Role, str] = {"saved": "saved here", "changed": "changed here", "backward": "needed here"}

STATUSES: dict[Status, str] = {
    "fixed": "fixed",
    "fixable": "verified, not written",
    "unsafe": "verified, needs --unsafe-fixes",
    "unrepaired": "reproduced, not repaired",
    "unreached": "could not be run",
    "unreproduced": "ran without a failure",
    "suspect": "suspect",
}

EVIDENCE: dict[Evidence, str] = {
    "program": "your own program",
    "unit": "your class or function, called with synthesized arguments",
    "stand-ins": "your statements, with stand-ins for whatever could not be run",
}

RELATIONS = {
    "same": "each step receives the same gradients",
    "summed": "one step receives the sum of the gradients that the loop's steps received",
    "leaf": "the same gradients, with that one write left unrecorded",
    "truncated": "the same gradients, with the graph of earlier updates cut off",
    "constant": "the same gradients, with the stored old values held constant",
}

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class Announcement(str):
    """A message of progress that is worth keeping on the screen."""


class Gap(str):
    """A line of `Result.ran` that only tells what did not run."""


def printable(text: str) -> str:
    """Users' text with nothing left that would steer a terminal, or that cannot be encoded."""
    return _UNPRINTABLE.sub("\ufffd", text)


def where(place: Place | Finding) -> str:
    return f"{place.path}:{place.line}" if place.cell is None else f"{place.path}:cell {place.cell}:{place.line}"


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"


def sentence(text: str) -> str:
    text = text.strip()
    if re.match(r"(?!(?:torch|python|pytest|rewriter|torchrun)\b)[a-z-]+,? ", text):  # a word, not a name or a path
        text = text[0].upper() + text[1:]
    return text if text.endswith((".", "?", "!")) or "\n" in text else f"{text}."


def proof_rows(proof: Proof, evidence: Evidence | None, relation: str | None) -> list[tuple[str, str]]:
    rows = [("Ran", f"{proof.ran}, before and after the edit")]
    if evidence:
        rows.append(("Evidence", f"{evidence}: {EVIDENCE[evidence]}"))
    if relation:
        rows.append(("Relation", f"{relation}: {RELATIONS[relation]}" if relation in RELATIONS else relation))
    compared = f"{count(proof.updates, 'update')} of {count(proof.parameters, 'parameter')}"
    return [*rows, ("Compared", f"{compared}; largest relative difference {proof.largest_difference:.2g}")]


def tally(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.status for finding in findings)
    return "; ".join(
        count(counts[status], "suspect") if status == "suspect" else f"{counts[status]} {words}"
        for status, words in STATUSES.items()
        if counts[status]
    )
