"""`[tool.rewriter]` in pyproject.toml, and the one thing that we read from ruff's configuration."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import codemods
from rewriter.errors import RewriterError
from rewriter.files.project import display
from rewriter.files.roots import enclosing
from rewriter.results import STRONGEST_FIRST
from rewriter.settings import Settings


class Config(NamedTuple):
    settings: Settings
    baseline: Path | None = None


class _Kind(NamedTuple):
    description: str
    accepts: Callable[[Any], bool]


_TEXT = _Kind("a string", lambda value: isinstance(value, str) and bool(value.strip()))
_TEXTS = _Kind("a list of strings", lambda value: isinstance(value, list | tuple) and all(map(_TEXT.accepts, value)))
_SWITCH = _Kind("true or false", lambda value: isinstance(value, bool))
_COUNT = _Kind("a whole number above 0", lambda value: type(value) is int and value > 0)
_SECONDS = _Kind("a number of seconds above 0", lambda value: type(value) in (int, float) and 0 < value < 1e9)
_EVIDENCE = _Kind(f"one of {', '.join(STRONGEST_FIRST)}", lambda value: value in STRONGEST_FIRST)

_OPTIONS = {
    "select": _TEXTS,
    "ignore": _TEXTS,
    "exclude": _TEXTS,
    "run": _TEXTS,
    "python": _TEXT,
    "steps": _COUNT,
    "timeout": _SECONDS,
    "memory": _COUNT,
    "guard": _SWITCH,
    "unsafe_fixes": _SWITCH,
    "all_inplace": _SWITCH,
    "min_evidence": _EVIDENCE,
    "jobs": _COUNT,
    "cache": _SWITCH,
    "baseline": _TEXT,
}
# A project's own file must not be able to lift the guard around its code, or ask for edits of working code.
_CALLER_ONLY = ("guard", "all_inplace")


def load(root: Path, overrides: Mapping[str, Any]) -> Config:
    """The nearest `[tool.rewriter]` at or above `root`, with the caller's options over it."""
    values: dict[str, Any] = {}
    for folder in enclosing(root):
        table = _section(folder / "pyproject.toml", "rewriter")
        if table is not None:
            values = _from_table(table, folder)
            break
    for option, value in given(overrides).items():
        values[option] = (*values.get(option, ()), *value) if option in ("exclude", "ignore") else value
        if option == "run":
            values["run_from"] = None
    baseline = values.pop("baseline", None)
    return Config(replace(Settings(), **values), Path(baseline) if baseline else None)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The options that are not None. Raises `RewriterError` for an unknown one, or a value of the wrong kind."""
    for option in options:
        if option not in _OPTIONS:
            raise RewriterError(f"unknown option `{option}`; {suggestion(option, _OPTIONS)}")
    return {
        option: _checked(option, os.fspath(value) if isinstance(value, Path) else value, f"`{option}`")
        for option, value in options.items()
        if value is not None
    }


def suggestion(word: str, known: Iterable[str]) -> str:
    from rapidfuzz import fuzz, process

    choices = list(known)
    nearest = process.extractOne(word, choices, scorer=fuzz.ratio, score_cutoff=70)
    return f"did you mean `{nearest[0]}`?" if nearest else f"choose from {', '.join(choices)}"


def ruff_undoes_repairs(root: Path) -> bool:
    """Whether the project enables PLR6104, a preview rule that turns `x = x + y` back into `x += y`."""
    table = _ruff_table(root)
    lint = {**table, **table["lint"]} if isinstance(table.get("lint"), dict) else table

    def precision(*keys: str) -> int:
        """Of the longest selector that covers the rule: in ruff, the more precise one wins."""
        selectors = [selector for key in keys if _TEXTS.accepts(lint.get(key)) for selector in lint[key]]
        prefixes = ["" if selector == "ALL" else selector for selector in selectors]
        return max((len(prefix) for prefix in prefixes if "PLR6104".startswith(prefix)), default=-1)

    selected = precision("select", "extend-select")
    # Naming the rule in full shows the intent even where `--preview` is passed on the command line.
    in_reach = selected == len("PLR6104") or (lint.get("preview") and not lint.get("explicit-preview-rules"))
    return bool(in_reach) and selected > precision("ignore", "extend-ignore")


def _ruff_table(root: Path) -> dict[str, Any]:
    try:
        for folder in enclosing(root):
            for name in (".ruff.toml", "ruff.toml"):
                if (folder / name).is_file():
                    return _read(folder / name)
            if isinstance(table := _section(folder / "pyproject.toml", "ruff"), dict):
                return table
    except RewriterError:
        pass  # ruff cannot read it either
    return {}


def _section(path: Path, tool: str) -> Any:
    try:
        if not path.is_file() or tool.encode() not in path.read_bytes():
            return None  # a fault in a file that says nothing to us is not ours to report
    except OSError as error:
        raise RewriterError(f"{display(path)} cannot be read: {error.strerror}") from error
    tools = _read(path).get("tool")
    return tools.get(tool) if isinstance(tools, dict) else None


def _read(path: Path) -> dict[str, Any]:
    import tomllib  # only for a project that has the file: `check` must start quickly

    try:
        return tomllib.loads(path.read_text("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise RewriterError(f"{display(path)} is not UTF-8, which TOML requires") from error
    except (OSError, tomllib.TOMLDecodeError) as error:
        raise RewriterError(f"{display(path)} cannot be read as TOML: {error}") from error


def _from_table(table: Any, folder: Path) -> dict[str, Any]:
    where = f"{display(folder / 'pyproject.toml')}: [tool.rewriter]"
    if not isinstance(table, dict):
        raise RewriterError(f"{where} must be a table")
    keys = {option.replace("_", "-"): option for option in _OPTIONS if option not in _CALLER_ONLY}
    values = {}
    for key, value in table.items():
        if key.replace("-", "_") in _CALLER_ONLY:
            raise RewriterError(f"{where} cannot set `{key}`; only the command line can")
        if key not in keys:
            raise RewriterError(f"{where} has an unknown key `{key}`; {suggestion(key, keys)}")
        values[keys[key]] = _checked(keys[key], value, f"{where} {key}")
    if values.get("run"):
        values["run_from"] = folder
    if "baseline" in values:
        values["baseline"] = str(folder / values["baseline"])
    if "/" in values.get("python", "") or os.sep in values.get("python", ""):
        values["python"] = str(folder / os.path.expanduser(values["python"]))
    return values


def _checked(option: str, value: Any, where: str) -> Any:
    kind = _OPTIONS[option]
    if kind is _TEXTS and isinstance(value, str):
        value = [value]
    if not kind.accepts(value):
        raise RewriterError(f"{where} must be {kind.description}, not {value!r}")
    if option in ("select", "ignore"):
        for rule in value:
            if rule not in codemods.rules():
                raise RewriterError(f"{where} names an unknown rule `{rule}`; {suggestion(rule, codemods.rules())}")
    return tuple(value) if kind is _TEXTS else value
