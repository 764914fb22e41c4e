"""Results for code review: GitHub Actions annotations, and SARIF 2.1.0."""

from __future__ import annotations

import json
import os
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

import codemods
from rewriter.reports import wording
from rewriter.reports.manual import pages
from rewriter.results import Finding, Place, Result, Status

_SCHEMA = "https://docs.oasis-open.org/sarif/sarif/v2.1.0/errata01/os/schemas/sarif-schema-2.1.0.json"
_GITHUB_NAMES = {"startLine": "line", "startColumn": "col", "endLine": "endLine", "endColumn": "endColumn"}
_LEVELS: dict[Status, str] = {"fixed": "note", "unreproduced": "note", "suspect": "warning", "unreached": "warning"}


def github(result: Result) -> str:
    commands = [
        _annotation(
            _LEVELS.get(finding.status, "error").replace("note", "notice"),
            _message(finding),
            title=f"rewriter ({finding.rule})",
            file=finding.path,
            **{_GITHUB_NAMES[key]: str(value) for key, value in _region(finding).items()},
        )
        for finding in result.findings
    ]
    commands += (
        _annotation("warning", item.reason, title="rewriter (skipped)", file=item.path) for item in result.skipped
    )
    return "".join(commands)


def sarif(result: Result) -> str:
    rules = list(dict.fromkeys([*codemods.rules(), *(finding.rule for finding in result.findings)]))
    descriptors = [_descriptor(rule) for rule in rules]
    notifications = [
        {
            "level": "warning",
            "message": {"text": item.reason},
            "locations": [{"physicalLocation": _artifact(item.path)}],
        }
        for item in result.skipped
    ]
    run = {
        "tool": {"driver": {"name": "rewriter", "version": version("rewriter"), "rules": descriptors}},
        "columnKind": "unicodeCodePoints",
        "originalUriBaseIds": {"SRCROOT": {"uri": Path.cwd().as_uri().removesuffix("/") + "/"}},
        "invocations": [{"executionSuccessful": True, "toolExecutionNotifications": notifications}],
        "results": [_sarif_result(finding, rules) for finding in result.findings],
    }
    return json.dumps({"$schema": _SCHEMA, "version": "2.1.0", "runs": [run]}, indent=2) + "\n"


def _descriptor(rule: str) -> dict[str, Any]:
    page = pages().get(rule, f"# {rule}\n\n{rule}")
    _, short, *rest = (" ".join(paragraph.split()) for paragraph in page.split("\n\n"))
    return {
        "id": rule,
        "shortDescription": {"text": short},
        "fullDescription": {"text": " ".join([short, *rest[1:2]])},
        "help": {"text": f"Run `rewriter explain {rule}`.", "markdown": page},
    }


def _message(finding: Finding) -> str:
    lines = [f"{wording.where(finding)} [{wording.STATUSES[finding.status]}] {wording.sentence(finding.message)}"]
    lines += (
        f"{wording.ROLES[place.role]}: {wording.where(place)}  {place.code}".rstrip() for place in finding.related
    )
    lines += (wording.sentence(text) for text in (finding.repair, finding.reason) if text)
    return wording.printable("\n".join(lines))


def _region(place: Finding | Place) -> dict[str, int]:
    """A cell's line is no line of the notebook's JSON; the message names the cell."""
    if place.cell is not None:
        return {"startLine": 1}
    ends = {"startColumn": place.column, "endLine": place.end_line, "endColumn": place.end_column}
    return {"startLine": max(place.line, 1), **{key: value for key, value in ends.items() if value}}


def _annotation(level: str, message: str, **properties: str) -> str:
    def escape(text: str, special: str) -> str:
        coded = text.translate({ord(character): f"%{ord(character):02X}" for character in "%\r\n" + special})
        return wording.printable(coded)

    listed = ",".join(f"{key}={escape(value, ':,')}" for key, value in properties.items())
    return f"::{level} {listed}::{escape(message, '')}\n"


def _sarif_result(finding: Finding, rules: list[str]) -> dict[str, Any]:
    facts = {
        "status": finding.status,
        "evidence": finding.evidence,
        "relation": finding.relation,
        "patch": finding.patch,
    }
    return {
        "ruleId": finding.rule,
        "ruleIndex": rules.index(finding.rule),
        "level": _LEVELS.get(finding.status, "error"),
        # In SARIF's messages, braces are placeholders and brackets are links.
        "message": {"text": _message(finding).translate(str.maketrans({"{": "{{", "}": "}}", "[": "\\[", "]": "\\]"}))},
        "locations": [_location(finding)],
        "relatedLocations": [
            {"id": index, **_location(place), "message": {"text": wording.ROLES[place.role]}}
            for index, place in enumerate(finding.related)
        ],
        "properties": {key: value for key, value in facts.items() if value},
    }


def _location(place: Finding | Place) -> dict[str, Any]:
    return {"physicalLocation": {**_artifact(place.path), "region": _region(place)}}


def _artifact(path: str) -> dict[str, Any]:
    return {"artifactLocation": {"uri": quote(os.fsencode(path)), "uriBaseId": "SRCROOT"}}
