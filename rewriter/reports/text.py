"""Results for a person at a terminal."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from rewriter.reports import wording
from rewriter.reports.wording import printable, sentence, where
from rewriter.results import Finding, Place, Result, Skipped, Status, Verdict

_CODES = {"bold": 1, "dim": 2, "red": 31, "green": 32, "yellow": 33, "cyan": 36}
_STATUS_COLOURS: dict[Status, str] = {"fixed": "green", "fixable": "green", "unrepaired": "red", "unreproduced": "dim"}
_LABEL_WIDTH = 10
_CALLERS_SHOWN = 3


class Page(NamedTuple):
    """How text is laid out on one stream."""

    colour: bool = False
    width: int = 100

    def paint(self, text: str, style: str) -> str:
        return f"\x1b[{_CODES[style]}m{printable(text)}\x1b[0m" if self.colour else printable(text)

    def prose(self, text: str, label: str = "") -> Iterator[str]:
        """Wrapped under its label. Lines that the text indents are commands or code, and stay whole."""
        margin = _LABEL_WIDTH if label else 0
        lead = self.paint(label.ljust(margin), "bold") if label else ""
        for paragraph in printable(text).split("\n"):
            wrapped = textwrap.wrap(paragraph, self.width - 2 - margin, break_long_words=False, break_on_hyphens=False)
            for line in [paragraph] if paragraph.startswith(" ") else wrapped:
                yield f"  {lead}{line}"
                lead = " " * margin


def full(result: Result, page: Page, *, diffs: bool = True) -> str:
    """Everything about each finding. A suspect that ran without a failure takes one line."""
    blocks = [describe(finding, page, diff=diffs) for finding in result.findings if finding.status != "unreproduced"]
    cleared = [
        line
        for finding in result.findings
        if finding.status == "unreproduced"
        for line in (_heading(finding, page), *page.prose(sentence(finding.reason or finding.message)))
    ]
    clean = [page.paint(sentence(line), "dim") for line in result.ran]
    blocks += ("\n".join(lines) for lines in (cleared, clean, _skipped(result.skipped, page)) if lines)
    return "".join(f"{block}\n\n" for block in blocks)


def concise(result: Result, page: Page) -> str:
    lines = [
        f"{_heading(finding, page, column=True)} {printable(' '.join(finding.message.split()))}"
        for finding in result.findings
    ]
    return "".join(f"{line}\n" for line in (*lines, *_skipped(result.skipped, page)))


def after_review(result: Result, page: Page) -> str:
    """One line on each repair, which the user has just read, and the rest in full."""
    seen = tuple(finding for finding in result.findings if finding.status in ("fixed", "fixable"))
    rest = replace(result, findings=tuple(finding for finding in result.findings if finding not in seen))
    lines = [
        line
        for finding in seen
        for line in (_heading(finding, page), *(page.prose(sentence(finding.reason)) if finding.reason else ()))
    ]
    return full(rest, page) + "".join(f"{line}\n" for line in lines)


def describe(finding: Finding, page: Page, *, diff: bool = True) -> str:
    parts = [[_heading(finding, page), *page.prose(sentence(finding.message))], list(_story(finding.related, page))]
    edit = list(page.prose(sentence(finding.repair), "Repair" if finding.patch else "Try")) if finding.repair else []
    if diff and finding.patch:
        edit += _diff(finding, page)
    rows = wording.proof_rows(finding.proof, finding.evidence, finding.relation) if finding.proof else []
    if finding.evidence and not finding.proof:
        rows.append(("Evidence", f"{finding.evidence}: {wording.EVIDENCE[finding.evidence]}"))
    rows += (("Note", sentence(note)) for note in finding.notes)
    if finding.reason:
        rows.append(("Next", sentence(finding.reason)))
    parts += [edit, [line for label, text in rows for line in page.prose(text, label)]]
    return "\n\n".join("\n".join(part) for part in parts if part)


def verdict(judged: Verdict, page: Page) -> str:
    refusal = "Rejected" if judged.judged else "Cannot judge"
    lines = [page.paint("Accepted", "green") if judged.accepted else page.paint(refusal, "red")]
    lines += page.prose(sentence(judged.reason))
    rows = wording.proof_rows(judged.proof, None, judged.relation if judged.accepted else None) if judged.proof else []
    rows += (("Note", sentence(note)) for note in judged.notes)
    lines += [""] * bool(rows) + [line for label, text in rows for line in page.prose(text, label)]
    return "\n".join(lines) + "\n"


def _heading(finding: Finding, page: Page, *, column: bool = False) -> str:
    place = where(finding) + (f":{finding.column}" if column and finding.column else "")
    status = page.paint(f"[{wording.STATUSES[finding.status]}]", _STATUS_COLOURS.get(finding.status, "yellow"))
    return f"{page.paint(place, 'bold')}: {page.paint(finding.rule, 'cyan')} {status}"


def _story(places: Sequence[Place], page: Page) -> Iterator[str]:
    width = max((len(where(place)) for place in places), default=0)
    # Long paths would push the code off the screen.
    beside = all(18 + width + len(place.code.strip()) <= page.width for place in places)
    margin = " " * 16
    for place in places:
        start = f"  {page.paint(wording.ROLES[place.role].ljust(14), 'yellow')}"
        code = printable(place.code.strip())
        if beside:
            yield f"{start}{page.paint(where(place).ljust(width), 'dim')}  {code}".rstrip()
        else:
            yield start + page.paint(where(place), "dim")
            yield from (f"{margin}  {line}" for line in code.splitlines())
        if place.callers:
            yield margin + page.paint("  called from " + ", from ".join(place.callers[:_CALLERS_SHOWN]), "dim")


def _diff(finding: Finding, page: Page) -> Iterator[str]:
    from rewriter.reports.diffs import readable  # `check` has no patches, and should not pay for unidiff

    lines = readable(finding.patch or "")
    one_file = [line.text for line in lines if line.kind == "file"] == [finding.path]
    for line in lines:
        number = page.paint(str(line.number or "").rjust(8), "dim")
        if line.kind == "file":
            yield "" if one_file else f"\n  {page.paint(line.text, 'bold')}"
        elif line.kind == "gap":
            yield page.paint("...".rjust(8), "dim")
        elif line.kind == "kept":
            yield f"{number}    {line.text}".rstrip()
        else:
            sign, colour = ("+", "green") if line.kind == "added" else ("-", "red")
            yield f"{number}  {page.paint(f'{sign} {line.text}'.rstrip(), colour)}"


def _skipped(skipped: Sequence[Skipped], page: Page) -> list[str]:
    return [
        f"{page.paint(item.path, 'bold')}: {page.paint('skipped', 'yellow')}: {printable(item.reason)}"
        for item in skipped
    ]
