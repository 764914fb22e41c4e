"""The golden cases with their data behind a missing import. What `fix` writes is judged on the real program."""

import ast
import functools
import itertools
import re
from pathlib import Path

import pytest

from benchmarks.wrong_repairs.draft import DATA_MODULE
from benchmarks.wrong_repairs.oracle import difference, observe
from benchmarks.wrong_repairs.programs import Program
from benchmarks.wrong_repairs.trial import FAILURES, attempt

GOLDEN = Path(__file__).parents[2] / "golden"
CASES = sorted(path.parent.relative_to(GOLDEN).as_posix() for path in GOLDEN.glob("*/*/before.py"))
UNSAFE = ("detach-state", "detach-rollout")
DATA = "from torch import rand as load_rand, randint as load_randint, randn as load_randn\n"
DRAW = re.compile(r"\b(?:torch|T)\.(rand|randint|randn)\(")
# Gives each backward the gradient of the forward as it was written, which is what a delayed step receives.
AS_WRITTEN = """\
import torch
torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t).__enter__()
torch.Tensor.backward = lambda loss, backward=torch.Tensor.backward, **options: backward(
    loss, **options | {"retain_graph": True}
)
"""


def hide(text):
    """The same program, but its random data comes from a module that only the oracle has."""
    lines = [
        line if "Parameter(" in line else DRAW.sub(rf"{DATA_MODULE}.load_\1(", line)
        for line in text.splitlines(keepends=True)
    ]
    imports = (node for node in ast.parse(text).body if isinstance(node, ast.Import | ast.ImportFrom))
    lines.insert(next(imports).end_lineno, f"import {DATA_MODULE}\n")
    return "".join(lines)


def hidden(case):
    codemod, after = case.partition("/")[0], GOLDEN / case / "after.py"
    right = (hide(after.read_text()),) if after.exists() else ()
    before = hide((GOLDEN / case / "before.py").read_text())
    return Program(case, codemod, before, right, DATA, unsafe_fixes=bool(right) and codemod in UNSAFE)


def delays_instead(result):
    """Between two optimizers, delaying the first step is as right as repeating the forward."""
    if result.outcome != "wrong" or result.program.kind != "recompute-forward":
        return False
    wanted = observe(AS_WRITTEN + result.program.text, DATA)
    return wanted.optimizers > 1 and difference(observe(result.text, DATA), wanted) is None


@pytest.fixture(scope="module")
def trial(product):
    return functools.cache(lambda case: attempt(product, hidden(case)))


@pytest.mark.sampled
@pytest.mark.parametrize("case", CASES)
def test_what_is_written_is_right_on_the_real_program(trial, case):
    result = trial(case)
    assert "program" not in result.evidence
    assert result.outcome not in FAILURES or delays_instead(result), f"{result.explanation}\n\n{result.text}"


@pytest.mark.parametrize("evidence", ["unit", "stand-ins"])
def test_right_edits_are_written_on_each_kind_of_evidence(trial, evidence):
    """It stops at the third, since a worker that has not run the cases above would run them all again."""
    right = (case for case in CASES if trial(case).outcome == "right" and evidence in trial(case).evidence)
    assert len(list(itertools.islice(right, 3))) == 3
