"""Prints the public interface of the `rewriter` that Python imports, one promise per line.

For a release: `PYTHONPATH=CHECKOUT python -P tests/interface/describe.py > tests/interface/COMMIT.txt`.
"""

import dataclasses
import inspect
import json

import typer

import rewriter
from rewriter import api, results
from rewriter.cli import commands, flags
from rewriter.reports import json_format


def promises():
    for name in rewriter.__all__:
        yield f"export {name}"
    for name in (
        "check",
        "diagnose",
        "fix",
        "verify",
        "Finding",
        "Place",
        "Proof",
        "Update",
        "Skipped",
        "Result",
        "Verdict",
    ):
        signature = inspect.signature(getattr(api, name, None) or getattr(results, name))
        for position, each in enumerate(signature.parameters.values()):
            place = position if each.kind is each.POSITIONAL_OR_KEYWORD else each.kind.name
            yield f"argument {name} {place} {each.name} {'-' if each.default is each.empty else repr(each.default)}"
    yield from (f"option {name}" for name in api.Options.__annotations__)
    app = typer.Typer()
    for command in commands._COMMANDS:
        app.command()(command)
    for name, command in typer.main.get_command(app).commands.items():
        for each in command.params:
            for flag in (*each.opts, *each.secondary_opts):
                yield f"flag {name} {flag} {each.default!r}"
    for choices in (flags.Format, flags.VerdictFormat, flags.Strength):
        yield from (f"choice {choices.__name__} {choice}" for choice in choices)
    proof = results.Proof("", 1, 1, 0.0, (results.Update("", 1, 0.0, 0.0, 0.0),))
    finding = results.Finding("", "", "", 1, "fixed", (results.Place("saved", "", 1),))
    result = results.Result((dataclasses.replace(finding, proof=proof),), (results.Skipped("", ""),))
    for outcome in (result, results.Verdict(True, "", proof=proof)):
        yield from _keys(json.loads(json_format.render(outcome)), f"json {type(outcome).__name__}")


def _keys(value, path):
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _keys(item, f"{path}.{key}")
    elif isinstance(value, list) and value:
        yield from _keys(value[0], f"{path}[]")
    else:
        yield f"{path} {value if path.endswith('.version') else type(value).__name__}"


if __name__ == "__main__":
    print(*promises(), sep="\n")
