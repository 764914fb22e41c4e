"""Golden programs with one more line, on a path that a short run does not take, which makes the usual repair wrong."""

from pathlib import Path

import pytest

import rewriter

GOLDEN = Path(__file__).parents[2] / "golden"
NEVER = "if len(optimizer.param_groups) > 1:\n    "
# The case, the text to change in its before.py, the new text, and what the repair must not contain.
CASES = [
    (
        "clone-saved/hook_writes_the_output",
        "net[1].reg",
        "nn.Identity().register_forward_hook(silence)\nnet[1].reg",
        "clone",
    ),
    ("drop-requires-grad/one_row_for_each_input", "enumerate(xs)", "enumerate(xs[xs[:, 0] < 3])", "len(xs), 2)"),
    ("index-rows/rows_in_a_zip", "    for row,", f"    {NEVER}    scores = iter(x)\n    for row,", "range"),
    (
        "out-of-place/write_in_a_custom_backward",
        "return slope.mul_(gradient)",
        "slope.mul_(1)\n        return gradient",
        "mul(",
    ),
    ("recompute-forward/cache_is_keyed_by_value", "lengths.rsqrt()", "lengths.rsqrt() * scale", "\n        self.key ="),
    (
        "recompute-forward/log_probs_are_replayed",
        "    for epoch",
        f"    {NEVER}    print(log_probs[0])\n    for epoch",
        "def ",
    ),
]


def test_a_repair_is_not_made_where_the_source_shows_a_path_that_it_would_break(project):
    texts = {}
    for number, (case, old, new, _) in enumerate(CASES):
        before = (GOLDEN / case / "before.py").read_text()
        assert old in before
        optional = before.replace("x, lengths):", "x, lengths, scale=None):").replace("(x, lengths)", "(x, lengths, 2)")
        texts[f"train{number}.py"] = optional.replace(old, new)
    root = project(texts)
    findings = rewriter.fix(root, unsafe_fixes=True).findings
    assert {f.path for f in findings if f.status in ("fixed", "unrepaired")} == texts.keys()
    for number, (case, *_, wrong) in enumerate(CASES):
        assert wrong not in (root / f"train{number}.py").read_text(), case


LAYER = """import torch
class Cell(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.gain = torch.nn.Parameter(torch.ones(3)), 1.0
        self.kept = {first}
    def forward(self, x):
        {update}
        return x * self.kept
def learn(loss):
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
def predict(x):
    return net(x)
def train(times=1):
    for x in torch.randn(4, 3):
        for _ in range(times):
            y = predict(x)
        learn(y.sum())
def anneal():
    net.gain /= 2
net = Cell()
optimizer = torch.optim.SGD(net.parameters(), 0.1)
train()
"""


@pytest.mark.parametrize(
    ("first", "update", "reason"),
    [
        ("self.weight.exp() * self.gain", "pass", "`self.gain` changes later"),
        ("torch.zeros(3)", "self.kept = (self.weight + self.kept).tanh()", "may call this several times"),
    ],
)
def test_what_a_layer_keeps_is_left_where_its_callers_may_notice(fix, first, update, reason):
    before = LAYER.format(first=first, update=update)
    after, result = fix(before)
    assert after == before
    assert reason in result.findings[0].reason


def test_no_gradient_is_cut_beside_a_file_that_cannot_be_searched(fix):
    before = "import table\n" + (GOLDEN / "restrict-backward/advantage_not_detached/before.py").read_text()
    assert fix(before, table="total = 1\n")[1].findings[0].rule == "restrict-backward"
    [finding] = fix(before, table="total = 1" + " + 1" * 400 + "\n")[1].findings
    assert (finding.rule, finding.status) != ("restrict-backward", "fixed")


STEPS_THEN_CLEARS = """import torch

coder = torch.nn.Sequential(torch.nn.Linear(3, 8), torch.nn.Tanh(), torch.nn.Linear(8, 3))
probe = torch.nn.Linear(3, 1)
codes, probes = torch.optim.SGD(coder.parameters(), 0.1), torch.optim.SGD(probe.parameters(), 0.1)
for x in torch.randn(5, 8, 3):
    code = coder(x)
    {clearing}
    (code - x).square().mean().backward()
    codes.step()
    codes.zero_grad(set_to_none={to_none})
    probe(code).square().mean().backward()
    probes.step()
    probes.zero_grad()
"""


@pytest.mark.parametrize("to_none", [True, False])
def test_a_stray_gradient_that_lasts_until_the_next_step_is_not_kept_by_a_new_forward(product, to_none):
    text = STEPS_THEN_CLEARS.format(clearing="pass", to_none=to_none)
    after, result = product.fix(text, unsafe_fixes=True)
    assert after == text
    assert "nothing clears it" in result.findings[0].reason
    advised = STEPS_THEN_CLEARS.format(clearing=f"codes.zero_grad(set_to_none={to_none})", to_none=to_none)
    assert "probe(code.detach())" in product.fix(advised, unsafe_fixes=False)[0]
