"""The project's tests serve as programs, unless they commit the fault on purpose."""

import textwrap

import pytest

LIBRARY = textwrap.dedent("""
    import torch

    class Gate(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.dense = torch.nn.Linear(4, 4)

        def forward(self, x, quick=False):
            h = self.dense(x).sigmoid()
            if quick:
                h *= 2
            return h
""")
HEAD = "import unittest\nimport pytest\nimport torch\nfrom train import Gate\n"
BACKWARD = "Gate()(torch.ones(4), True).sum().backward()"


@pytest.mark.parametrize(
    "test",
    [
        f"@pytest.mark.parametrize('n', [1, 2])\ndef test_gate(n):\n    {BACKWARD}\n",
        f"class Case(unittest.TestCase):\n    def check(self):\n        {BACKWARD}\n"
        "    def test_gate(self):\n        self.check()\n",
    ],
)
def test_a_test_that_fails(fix, test):
    after, result = fix(LIBRARY, unsafe=False, test_gate=HEAD + test)
    assert "h = h * 2" in after
    assert result.findings[0].proof.ran == "pytest test_gate.py"


@pytest.mark.parametrize(
    "test",
    [
        f"def test_gate():\n    with pytest.raises(RuntimeError):\n        {BACKWARD}\n",
        f"def expect(run):\n    pytest.raises(RuntimeError, run)\ndef test_gate():\n    expect(lambda: {BACKWARD})\n",
        f"pytestmark = pytest.mark.xfail(strict=True)\ndef test_gate():\n    {BACKWARD}\n",
    ],
)
def test_a_test_that_expects_the_error(fix, test):
    after, result = fix(LIBRARY, unsafe=False, test_gate=HEAD + test)
    assert after == LIBRARY
    assert not [finding for finding in result.findings if finding.status in ("fixed", "fixable")]
