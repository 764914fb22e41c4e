"""Repair autograd mutation faults, and prove each repair by running it."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rewriter.api import (
        Finding,
        Options,
        Place,
        Proof,
        Result,
        RewriterError,
        Skipped,
        Update,
        Verdict,
        check,
        diagnose,
        fix,
        verify,
        watch,
    )

__all__ = [
    "Finding",
    "Options",
    "Place",
    "Proof",
    "Result",
    "RewriterError",
    "Skipped",
    "Update",
    "Verdict",
    "check",
    "diagnose",
    "fix",
    "verify",
    "watch",
]


def __getattr__(name: str) -> object:
    # Loaded on first use, so that importing one module of the package does not pay for the API.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    import importlib

    return getattr(importlib.import_module("rewriter.api"), name)
