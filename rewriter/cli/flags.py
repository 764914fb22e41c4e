"""The flags that several commands share. None means not given, so that `[tool.rewriter]` decides."""

from __future__ import annotations

from enum import StrEnum
from typing import Annotated

from typer import Argument, Option

import codemods
from rewriter.cli.output import Format
from rewriter.settings import COMMAND_TIMEOUT, LEAST_STEPS, TIMEOUT


class VerdictFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class Strength(StrEnum):
    PROGRAM = "program"
    UNIT = "unit"
    STAND_INS = "stand-ins"


def complete_rule(incomplete: str) -> list[str]:
    return [rule for rule in codemods.rules() if rule.startswith(incomplete)]


def rules(given: list[str] | None) -> list[str] | None:
    """Rules may be repeated or separated by commas."""
    return [rule.strip() for value in given for rule in value.split(",") if rule.strip()] if given else None


Paths = Annotated[
    list[str] | None,
    Argument(metavar="PATH", help="Files, notebooks and folders. Default: the working directory."),
]
Select = Annotated[
    list[str] | None, Option(metavar="RULES", help="Use only these rules.", autocompletion=complete_rule)
]
Ignore = Annotated[
    list[str] | None, Option(metavar="RULES", help="Leave these rules out.", autocompletion=complete_rule)
]
Exclude = Annotated[list[str] | None, Option(metavar="PATTERN", help="Leave out paths that match, as in .gitignore.")]
Run = Annotated[
    list[str] | None,
    Option(metavar="COMMAND", help="A command that trains, as you type it in a shell. May be repeated."),
]
Python = Annotated[
    str | None, Option(metavar="PATH", help="The project's interpreter; it needs only torch. Default: the active one.")
]
Steps = Annotated[
    int | None,
    Option(metavar="N", help=f"Updates after which a run stops. Default: {LEAST_STEPS}, or all if they are quick."),
]
Timeout = Annotated[
    float | None,
    Option(
        metavar="SECONDS",
        help=f"Time for one run. Default: {TIMEOUT:g}, or {COMMAND_TIMEOUT:g} for a command of yours.",
    ),
]
Memory = Annotated[int | None, Option(metavar="MB", help="Memory for one run. Default: most of the machine's.")]
NoGuard = Annotated[bool, Option("--no-guard", help="Let the code use the network and write outside its scratch copy.")]
UnsafeFixes = Annotated[
    bool | None,
    Option(
        "--unsafe-fixes/--no-unsafe-fixes",
        help="Allow repairs that cut a graph: detached state, and rollouts held constant.",
        show_default=False,
    ),
]
AllInplace = Annotated[
    bool, Option("--all-inplace", help="Also rewrite working augmented assignments on tensors in a graph.")
]
MinEvidence = Annotated[Strength | None, Option(help="The weakest evidence to repair on. Default: stand-ins.")]
Jobs = Annotated[int | None, Option("--jobs", "-j", metavar="N", help="Processes to use. Default: one for each core.")]
NoCache = Annotated[bool, Option("--no-cache", help="Neither read nor write the cache.")]
OutputFormat = Annotated[Format, Option(help="How to print the results.")]
Report = Annotated[str | None, Option(metavar="FILE", help="Also write the results as one HTML page.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]
Verbose = Annotated[bool, Option("--verbose", "-v", help="Show each run and rejected candidate, and keep the logs.")]
