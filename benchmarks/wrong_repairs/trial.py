"""Puts one program to the product, and its edit to the oracle."""

from __future__ import annotations

import time
import traceback
from dataclasses import dataclass

from benchmarks.wrong_repairs.oracle import difference, observe
from benchmarks.wrong_repairs.product import Product
from benchmarks.wrong_repairs.programs import Program

FAILURES = ("wrong", "working-edited", "crashed")
OUTCOMES = ("right", "missed", "left-alone", *FAILURES)


@dataclass(frozen=True)
class Trial:
    program: Program
    outcome: str
    text: str
    """The program as `fix` left it."""
    evidence: tuple[str, ...]
    """Of the repairs that were written."""
    explanation: str
    seconds: float


def attempt(product: Product, program: Program) -> Trial:
    started = time.monotonic()
    try:
        text, result = product.fix(program.text, program.unsafe_fixes)
    except Exception:  # one crash must not cost the figures of a long run
        product.close()
        return Trial(program, "crashed", program.text, (), traceback.format_exc(), time.monotonic() - started)
    seconds = time.monotonic() - started
    said = [f"line {f.line}: {f.rule}, {f.status} on {f.evidence}: {f.reason or f.repair}" for f in result.findings]
    said += [*result.ran, *(f"skipped: {skipped.reason}" for skipped in result.skipped)]
    if text == program.text:
        outcome = "missed" if program.right else "left-alone"
    elif not program.right:
        outcome = "working-edited"
    else:
        objections = objections_to(text, program)
        outcome = "wrong" if objections else "right"
        said += objections
    evidence = sorted({str(finding.evidence) for finding in result.findings if finding.status == "fixed"})
    return Trial(program, outcome, text, tuple(evidence), "\n".join(said), seconds)


def objections_to(text: str, program: Program) -> list[str]:
    """How `text` differs from each right repair. Empty if it behaves like one of them."""
    if text in program.right:
        return []
    found, objections = observe(text, program.data), []
    if found.error:
        return [f"oracle: it raises {found.error}"]
    for number, right in enumerate(program.right):
        if (differs := difference(found, observe(right, program.data))) is None:
            return []
        objections.append(f"oracle, against right repair {number}: {differs}")
    return objections
