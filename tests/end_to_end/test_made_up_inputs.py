"""What a driver takes for a tensor may be something else in the real program, which then works."""

import pytest

BLOCK = """\
import os
import torch
from torch import nn

class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        assert {can_be_built}
        self.layer, self.table = nn.Linear(width, width), nn.Parameter(torch.randn(9, width))

    def forward(self, {parameters}):
        {body}
"""


@pytest.mark.parametrize("can_be_built", ["True", "os.path.exists('weights.pt')"], ids=["unit", "stand-ins"])
@pytest.mark.parametrize(
    ("parameters", "body"),
    [
        ("inputs", "x, at = inputs[0], inputs[1]; y = self.layer(x) + self.table[at]; at += 1; return [y, at]"),
        ("x, gain", "y = self.layer(x) * gain; gain *= 0.5; return y, gain"),
        ("x, state", "y = self.layer(x) / state.seen; state.seen += 1; return y"),
        ("maps", "y = self.layer(maps[0]); maps[1] = y * maps[1]; return maps"),
    ],
)
def test_a_made_up_input_that_may_be_a_number_or_a_list_gets_no_tensors_repair(fix, can_be_built, parameters, body):
    text = BLOCK.format(can_be_built=can_be_built, parameters=parameters, body=body.replace("; ", "\n        "))
    assert fix(text)[0] == text


@pytest.mark.parametrize("can_be_built", ["True", "os.path.exists('weights.pt')"], ids=["unit", "stand-ins"])
@pytest.mark.parametrize(("kind", "is_a_leaf"), [("buffer", False), ("parameter", True)])
def test_a_parameter_among_the_buffers_is_no_leaf_on_a_gpu(fix, can_be_built, kind, is_a_leaf):
    built = f"{can_be_built}\n        self.register_{kind}('used', nn.Parameter(torch.zeros(9)))"
    body = "self.used[:1] = x.detach().max()\n        return self.layer(x)"
    _, result = fix(BLOCK.format(can_be_built=built, parameters="x", body=body))
    assert any(finding.status != "unreproduced" for finding in result.findings) is is_a_leaf


def test_made_up_inputs_run_with_the_gpus_hidden(fix):
    text = """import os
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        assert os.environ["CUDA_VISIBLE_DEVICES"] == ""
        self.mix = nn.Linear(4, 4)

    def forward(self, x):
        h = self.mix(x).tanh()
        h += x
        return h
"""
    assert [(finding.status, finding.evidence) for finding in fix(text)[1].findings] == [("fixed", "unit")]
