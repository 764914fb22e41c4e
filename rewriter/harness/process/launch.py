"""Starts the user's program as its own interpreter would, but in the overlay."""

from __future__ import annotations

import functools
import importlib
import importlib.machinery
import importlib.util
import os
import runpy
import sys
import types
from collections.abc import Sequence
from typing import Any

from ...protocol.request import Program
from ...stack import in_one_chunk


class OverlayFirst:
    """Sends imports that would find the user's real tree (an editable install, an absolute path) to the overlay."""

    def __init__(self, root: str, overlay: str) -> None:
        self._root = root + os.sep
        self._overlay = overlay

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        for finder in sys.meta_path:
            if finder is not self and hasattr(finder, "find_spec"):
                spec = finder.find_spec(name, path, target)
                if spec is not None:
                    return self._in_overlay(spec)
        return None

    def _in_overlay(self, spec: importlib.machinery.ModuleSpec) -> importlib.machinery.ModuleSpec | None:
        if not spec.origin or not spec.origin.endswith(".py"):
            return spec
        origin = os.path.realpath(spec.origin)
        if not origin.startswith(self._root):
            return spec
        copy = os.path.join(self._overlay, origin[len(self._root) :])
        if os.path.realpath(copy) == origin:  # linked, not copied: an environment inside the tree
            return spec
        return importlib.util.spec_from_file_location(spec.name, copy)


def prefer_overlay(root: str, overlay: str) -> None:
    if overlay != root:
        sys.meta_path.insert(0, OverlayFirst(root, overlay))


def launch(program: Program, overlay: str) -> Any:
    entries = dict(program.environment).get("PYTHONPATH", "").split(os.pathsep)
    sys.path[:0] = [os.path.abspath(entry) for entry in entries if entry]
    sys.path.append(overlay)
    target = program.target
    if program.kind == "script":
        return _run_script(os.path.join(overlay, target), program.args)
    sys.path.insert(0, os.getcwd())
    sys.argv = [target, *program.args]
    if program.kind == "module":
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return None
    return in_one_chunk(functools.partial(importlib.import_module(module_of(program)).main, program.payload))


def module_of(call: Program) -> str:
    return importlib.util.resolve_name(f"..synthetic.{call.target}", __package__)


def _run_script(path: str, args: Sequence[str]) -> None:
    sys.path.insert(0, os.path.dirname(path))
    sys.argv = [path, *args]
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = path
    with open(path, "rb") as file:
        source = file.read()
    if path.lower().endswith(".ipynb"):
        importlib.import_module("..shims.notebook", __package__).run(source.decode(), path, main.__dict__)
    else:
        exec(compile(source, path, "exec", dont_inherit=True), main.__dict__)
