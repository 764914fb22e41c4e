"""The commands. Each imports what it needs when it runs, so that `--help` and `check` start quickly."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer
from typer import Argument, Option

import rewriter
from rewriter import machine
from rewriter.cli import flags, output
from rewriter.cli.flags import VerdictFormat
from rewriter.cli.output import Format
from rewriter.cli.terminal import StatusLine, page_for, say
from rewriter.errors import RewriterError
from rewriter.reports import text

if TYPE_CHECKING:
    from rewriter.api import Options


def fix(
    paths: flags.Paths = None,
    diff: Annotated[bool, Option("--diff", help="Write nothing; print a patch for `git apply`.")] = False,
    interactive: Annotated[bool, Option("--interactive", "-i", help="Ask about each repair.")] = False,
    run: flags.Run = None,
    traceback: Annotated[
        str | None, Option(metavar="FILE", help="The log of a job that failed; - for standard input.")
    ] = None,
    python: flags.Python = None,
    unsafe_fixes: flags.UnsafeFixes = None,
    all_inplace: flags.AllInplace = False,
    min_evidence: flags.MinEvidence = None,
    steps: flags.Steps = None,
    timeout: flags.Timeout = None,
    memory: flags.Memory = None,
    no_guard: flags.NoGuard = False,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    jobs: flags.Jobs = None,
    no_cache: flags.NoCache = False,
    output_format: flags.OutputFormat = Format.TEXT,
    report: flags.Report = None,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Run the code, repair its faults, and prove each repair."""
    from rewriter.cli.review import Review
    from rewriter.crash.log import text_of

    request = output.Invocation("fix", output_format, paths or (), run or (), diff, interactive)
    output.require_report_path(report)
    options = _scanning(select, ignore, exclude, jobs, no_cache) | _running(python, steps, timeout, memory, no_guard)
    options |= {"run": run or None, "unsafe_fixes": unsafe_fixes, "all_inplace": all_inplace or None}
    options["min_evidence"] = min_evidence.value if min_evidence else None
    log: str | Path | None = None if traceback is None else Path(traceback)
    if traceback == "-":
        if interactive:
            raise RewriterError("--interactive needs standard input for your answers; give the traceback as a file")
        log = text_of(sys.stdin.buffer, "standard input")
    with StatusLine(quiet=quiet, verbose=verbose) as status:
        review = Review(status) if interactive else None
        result = rewriter.fix(*request.paths, diff=diff, traceback=log, progress=status, review=review, **options)
    output.finish(result, request, report)


def check(
    paths: flags.Paths = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    baseline: Annotated[str | None, Option(metavar="FILE", help="Leave out the findings that this file lists.")] = None,
    write_baseline: Annotated[bool, Option("--write-baseline", help="Record today's findings in that file.")] = False,
    no_baseline: Annotated[bool, Option("--no-baseline", help="Show known findings too.")] = False,
    jobs: flags.Jobs = None,
    no_cache: flags.NoCache = False,
    output_format: flags.OutputFormat = Format.TEXT,
    report: flags.Report = None,
    stdin_filename: Annotated[
        str | None, Option(metavar="NAME", help="Check standard input, as if it were saved under this name.")
    ] = None,
    quiet: flags.Quiet = False,
) -> None:
    """List suspects, without torch and without running anything."""
    request = output.Invocation("check", output_format, paths or ())
    output.require_report_path(report)
    options = _scanning(select, ignore, exclude, jobs, no_cache)
    options["baseline"] = baseline
    mode: Literal["apply", "write", "ignore"] = "write" if write_baseline else "ignore" if no_baseline else "apply"
    progress = None if quiet else say
    if stdin_filename is None:
        result = rewriter.check(*request.paths, baseline_mode=mode, progress=progress, **options)
    elif request.paths not in ((), ["-"]):
        raise RewriterError("--stdin-filename checks standard input alone; leave out the paths")
    else:
        from rewriter import api

        request, path = request._replace(paths=[stdin_filename]), Path(stdin_filename)
        result = api.check_project(*api.open_unsaved(path, {path: sys.stdin.buffer.read()}, options), mode, progress)
    output.finish(result, request, report)


def diagnose(
    command: Annotated[list[str], Argument(metavar="COMMAND", help="The command that fails, as you type it.")],
    python: flags.Python = None,
    steps: flags.Steps = None,
    timeout: flags.Timeout = None,
    memory: flags.Memory = None,
    no_guard: flags.NoGuard = False,
    output_format: flags.OutputFormat = Format.TEXT,
    report: flags.Report = None,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Run a command once and explain every hazard in it."""
    # One word is a whole command in quotes, unless it is a script's name with a space in it.
    line = command[0] if len(command) == 1 and not os.path.exists(command[0]) else shlex.join(command)
    output.require_report_path(report)
    with StatusLine(quiet=quiet, verbose=verbose) as status:
        result = rewriter.diagnose(line, progress=status, **_running(python, steps, timeout, memory, no_guard))
    output.finish(result, output.Invocation("diagnose", output_format), report)


def verify(
    before: Annotated[str, Argument(metavar="BEFORE", help="The file or tree that fails.")],
    after: Annotated[str, Argument(metavar="AFTER", help="The same, repaired.")],
    run: flags.Run = None,
    python: flags.Python = None,
    unsafe_fixes: flags.UnsafeFixes = None,
    steps: flags.Steps = None,
    timeout: flags.Timeout = None,
    memory: flags.Memory = None,
    no_guard: flags.NoGuard = False,
    output_format: Annotated[VerdictFormat, Option(help="How to print the verdict.")] = VerdictFormat.TEXT,
    report: flags.Report = None,
    quiet: flags.Quiet = False,
    verbose: flags.Verbose = False,
) -> None:
    """Judge a repair made by hand, by comparing gradients."""
    from rewriter.reports import json_format

    output.require_report_path(report)
    options = _running(python, steps, timeout, memory, no_guard)
    options |= {"run": run or None, "unsafe_fixes": unsafe_fixes}
    with StatusLine(quiet=quiet, verbose=verbose) as status:
        verdict = rewriter.verify(before, after, progress=status, **options)
    as_json = output_format is VerdictFormat.JSON
    sys.stdout.write(json_format.render(verdict) if as_json else text.verdict(verdict, page_for(sys.stdout)))
    output.write_report(report, verdict, f"rewriter verify: {before} and {after}")
    sys.exit(0 if verdict.accepted else 1 if verdict.judged else 2)


def explain(
    codemod: Annotated[str | None, Argument(metavar="CODEMOD", autocompletion=flags.complete_rule)] = None,
    quiet: flags.Quiet = False,
) -> None:
    """Show a codemod's manual page, or list the codemods."""
    from rewriter.cli import manual

    manual.show(codemod)


def batch(
    sources: Annotated[
        list[str],
        Argument(metavar="SOURCE", help="Repositories, folders of them, git URLs, or files that list them."),
    ],
    out: Annotated[str, Option("--output", "-o", metavar="FOLDER", help="For patches, summaries and state.")] = (
        "rewriter-batch"
    ),
    branch: Annotated[str | None, Option(metavar="NAME", help="Also commit each patch on this new branch.")] = None,
    jobs: Annotated[int | None, Option("--jobs", "-j", metavar="N", min=1, help="Repositories at a time.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this dask.distributed cluster.")] = None,
    time_limit: Annotated[float, Option(metavar="SECONDS", min=0.001, help="Time for one repository.")] = 1800,
    restart: Annotated[bool, Option("--restart", help="Repeat what an earlier run has finished.")] = False,
    python: Annotated[
        str | None, Option(metavar="PATH", help="The interpreter for repositories that have none of their own.")
    ] = None,
    unsafe_fixes: flags.UnsafeFixes = None,
    all_inplace: flags.AllInplace = False,
    min_evidence: flags.MinEvidence = None,
    steps: flags.Steps = None,
    timeout: flags.Timeout = None,
    memory: flags.Memory = None,
    select: flags.Select = None,
    ignore: flags.Ignore = None,
    exclude: flags.Exclude = None,
    output_format: Annotated[VerdictFormat, Option(help="How to print the summary.")] = VerdictFormat.TEXT,
    quiet: flags.Quiet = False,
) -> None:
    """Repair many repositories: a patch for each, and one summary."""
    machine.require_fork()
    from rewriter.batch import migrate, summary
    from rewriter.batch.job import Plan, fix_arguments

    options = _scanning(select, ignore, exclude, None, False) | _running(None, steps, timeout, memory, False)
    options |= {"unsafe_fixes": unsafe_fixes, "all_inplace": all_inplace or None}
    options["min_evidence"] = min_evidence.value if min_evidence else None
    if python and os.path.dirname(python):
        python = os.path.abspath(python)  # each job starts in its own repository
    plan = Plan(Path(out).resolve(), fix_arguments(options), python, branch, time_limit)
    outcomes = migrate(
        sources, plan, jobs=jobs, scheduler=scheduler, restart=restart, progress=lambda m: None if quiet else say(m)
    )
    as_json = output_format is VerdictFormat.JSON
    sys.stdout.write(summary.as_json(outcomes) if as_json else summary.as_text(outcomes, plan.output))
    sys.exit(summary.exit_code(outcomes))


def server(
    stdio: Annotated[bool, Option("--stdio", hidden=True)] = False,  # some editors add it
    quiet: flags.Quiet = False,
) -> None:
    """Serve an editor, over the Language Server Protocol."""
    from importlib.metadata import version

    from rewriter.lsp.server import build

    build(version("rewriter")).start_io()


_COMMANDS: tuple[Callable[..., None], ...] = (fix, check, diagnose, verify, explain, batch, server)


def run_command(arguments: Sequence[str]) -> None:
    """Always ends in an exception: `SystemExit`, if all goes well."""
    app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"]})(_rewriter)
    for command in _COMMANDS:
        app.command(context_settings={"allow_interspersed_args": command is not diagnose})(command)
    app(arguments, prog_name="rewriter")


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"rewriter {version('rewriter')}")
        sys.exit(0)


def _rewriter(
    version: Annotated[
        bool, Option("--version", "-V", help="Show the version and exit.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """Repair PyTorch's "modified by an inplace operation" errors, and prove each repair by comparing gradients.

    Start with `rewriter fix PATH`. Exit code 0: nothing is left to do. 1: findings remain. 2: it could not do its job.
    """


def _scanning(
    select: list[str] | None, ignore: list[str] | None, exclude: list[str] | None, jobs: int | None, no_cache: bool
) -> Options:
    return {
        "select": flags.rules(select),
        "ignore": flags.rules(ignore),
        "exclude": exclude or None,
        "jobs": jobs,
        "cache": False if no_cache else None,
    }


def _running(
    python: str | None, steps: int | None, timeout: float | None, memory: int | None, no_guard: bool
) -> Options:
    return {
        "python": python,
        "steps": steps,
        "timeout": timeout,
        "memory": memory,
        "guard": False if no_guard else None,
    }
