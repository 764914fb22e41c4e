"""Starts the recorder in a Python process that the program or its launcher started, once that imports torch."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import os
import sys
import types
from collections.abc import Sequence
from typing import Any

from ...protocol.codec import loads
from ...protocol.request import Attachment
from .family import Family
from .launch import prefer_overlay

VARIABLE = "REWRITER_ATTACH"
SITE = os.path.join(os.path.dirname(os.path.abspath(__file__)), "site")


def when_torch_is_imported() -> None:
    if VARIABLE in os.environ:
        with open(os.environ[VARIABLE], "rb") as file:
            attachment = loads(Attachment, file.read())
        prefer_overlay(attachment.request.root, attachment.request.overlay)
        sys.meta_path.insert(0, TorchImport(attachment))


class TorchImport:
    def __init__(self, attachment: Attachment) -> None:
        self._attachment = attachment
        self._is_searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: types.ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != "torch" or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._is_searching = False
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def executing(module: types.ModuleType) -> None:
            sys.meta_path.remove(self)
            Family(self._attachment.request.results).join()
            execute(module)
            importlib.import_module(".child", __package__).Child(self._attachment, is_leader=False).accompany()

        spec.loader.exec_module = executing
        found: importlib.machinery.ModuleSpec = spec
        return found
