"""The demo and the golden cases on another device or interpreter. `make test-gpu` and `make test-oldest` name one."""

import os
import re
import shutil
import subprocess
import sys

import pytest

import rewriter
from tests.end_to_end.test_golden import CASES, GOLDEN, expected

DEVICE = os.environ.get("REWRITER_TEST_DEVICE")
PYTHON = os.path.abspath(os.environ.get("REWRITER_TEST_PYTHON", sys.executable))
ONLY_ON_THE_CPU = re.compile(r'numpy|DataLoader|lightning|"cpu"|FloatTensor|LongTensor')
NEEDS_MORE = re.compile(r"lightning|fused=True")  # than the oldest environment has

pytestmark = pytest.mark.skipif(not DEVICE and "REWRITER_TEST_PYTHON" not in os.environ, reason="none was named")


def moved(text):
    return f'__import__("torch").set_default_device("{DEVICE}")\n{text}' if DEVICE else text


@pytest.fixture(scope="module", autouse=True)
def device():
    if DEVICE and subprocess.run([PYTHON, "-c", moved("__import__('torch').ones(1)")], capture_output=True).returncode:
        pytest.skip(f"there is no {DEVICE} device")


def test_the_demo(tmp_path):
    demo = shutil.copytree(GOLDEN.with_name("demo"), tmp_path / "demo")
    (demo / "train.py").write_text(moved((demo / "train.py").read_text()))
    result = rewriter.fix(demo, python=PYTHON, min_evidence="program", cache=False)
    assert [finding.status for finding in result.findings] == ["fixed", "fixed"], result
    subprocess.run([PYTHON, "train.py"], cwd=demo, check=True)


def test_the_golden_cases(tmp_path):
    cases = [case for case in CASES if not (ONLY_ON_THE_CPU if DEVICE else NEEDS_MORE).search(expected(case))]
    for case in cases:
        (tmp_path / case).mkdir(parents=True)
        (tmp_path / case / "before.py").write_text(moved((GOLDEN / case / "before.py").read_text()))
    result = rewriter.fix(tmp_path, python=PYTHON, min_evidence="program", unsafe_fixes=True, cache=False)
    assert [skipped.reason for skipped in result.skipped] == []
    others = [case for case in cases if (tmp_path / case / "before.py").read_text() != moved(expected(case))]
    assert not others, " ".join(others)
