"""Code that cannot be run as it is, and in which nothing is suspected."""

import re
import textwrap
from pathlib import Path

import pytest

import rewriter
from rewriter.reports.wording import Gap
from rewriter.scan import Scan

HEAD = "import torch\nfrom torch import nn\nimport depot\n"
LOOP = """
model = Net()
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for x in depot.batches():
    optimizer.zero_grad()
    model(x).sum().backward()
    optimizer.step()
"""
NET = """
class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner, self.outer = nn.Linear(4, 4), nn.Linear(4, 1)
        {setup}

    def {method}(self, x):
        {body}
        return self.outer(h)
"""


def net(*body, setup="pass", method="forward"):
    return HEAD + NET.format(setup=setup, method=method, body="\n        ".join(body))


SCALED = ("h = torch.sigmoid(self.inner(x))", "h *= 2")
BROKEN = {
    "a script": (net(*SCALED) + LOOP, "h = h * 2"),
    "a framework's hook": (net(*SCALED, method="training_step"), "h = h * 2"),
    "a library's layer": (net(*SCALED), "h = h * 2"),
    "a callback": (
        HEAD + "def warp(x):\n    x[:, 0] = x[:, 0] * x[:, 1]\n    return x\ndepot.solve(warp)\n",
        ".clone()",
    ),
    "a hook that makes a leaf": (
        net(
            "h = self.inner(x)",
            "h += self.outer.weight",
            setup="self.inner.requires_grad_(False).register_forward_hook(lambda m, i, o: o.requires_grad_())",
        )
        + LOOP,
        "h = h + self.outer.weight",
    ),
    "an activation from a table": (
        net("h = self.act_fn(self.inner(x))", "h *= 2", setup="self.act_fn = depot.ACTIVATIONS[depot.name]") + LOOP,
        ".clone()",
    ),
    "a write under no_grad": (
        net(
            "h = self.inner(x) * self.bank",
            "with torch.no_grad():",
            "    self.bank[0] = h[0]",
            setup="self.register_buffer('bank', torch.ones(2, 4))",
        ),
        "self.bank.clone()",
    ),
    "an update in a base class": (
        HEAD
        + """
class Learner:
    def update(self, x):
        first = self.score(x)
        first.sum().backward(retain_graph=True)
        self.optimizer.step()
        self.optimizer.zero_grad()
        first.pow(2).sum().backward()
        self.optimizer.step()

class Critic(Learner):
    def __init__(self):
        self.score = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 1))
        self.optimizer = torch.optim.SGD(self.score.parameters(), lr=0.1)
""",
        "step()\n        first = self.score(x)",
    ),
    "a set of indexes": (
        net(*SCALED, "h = h * depot.pick(list({*depot.order(x)}))") + LOOP,
        "h = h * 2",
    ),
}


@pytest.fixture(autouse=True)
def blind(monkeypatch):
    monkeypatch.setattr("rewriter.api._scan", lambda *_, **__: Scan())


@pytest.mark.parametrize("name", BROKEN)
def test_a_run_finds_what_no_scan_has(product, name):
    text, repair = BROKEN[name]
    assert repair in product.fix(text, unsafe_fixes=True)[0]


@pytest.mark.parametrize("name", ["a callback", "an activation from a table"])
def test_what_only_stand_ins_or_guesses_speak_for_is_not_written_unasked(product, name):
    text, _ = BROKEN[name]
    after, result = product.fix(text, unsafe_fixes=False)
    assert after == text
    assert [finding.status for finding in result.findings] == ["unsafe"]


def test_real_tensors_overrule_a_fault_that_a_shortened_loop_makes_up(product):
    layers = "self.layers = nn.ModuleList([nn.Tanh(), nn.Tanh(), *(nn.Linear(4, 4) for _ in range(6)), nn.ReLU(True)])"
    text = net("h = self.inner(x)", "for k in range(9):", "    h = self.layers[k](h)", setup=layers) + LOOP
    after, result = product.fix(text, unsafe_fixes=True)
    assert (after, result.findings) == (text, ())


ENDLESS = {
    "a generator over nothing": "def cycle(items):\n    while True:\n        yield from items\nnext(cycle([]))\n",
    "a recursion": "def grow(depth):\n    return depth and [grow(depth - 1), grow(depth - 1)]\ngrow(60)\n",
    "a tree of unknown depth": "def grow(n):\n    return n and [twig(n - 1), twig(n - 1)]\ntwig = grow\ngrow(60)\n",
}


@pytest.mark.parametrize("name", ENDLESS)
def test_work_ends_code_that_would_never_end(product, name):
    _, result = product.fix(HEAD + ENDLESS[name] + net("h = self.inner(x)") + LOOP, unsafe_fixes=False)
    [line] = result.ran
    assert "still running" not in line
    assert isinstance(line, Gap) == (name == "a tree of unknown depth")


def test_a_librarys_loop_that_never_ends_on_stand_ins_is_left(product):
    endless = "import itertools\nlist(itertools.takewhile(depot.is_open, itertools.repeat(1)))\n"
    _, result = product.fix(HEAD + endless + net("h = self.inner(x)") + LOOP, unsafe_fixes=False)
    [line] = result.ran
    assert "still running" not in line


def test_a_backward_hook_of_a_module_hides_no_fault(product):
    hook = "self.inner.register_full_backward_hook(depot.record); self.outer.register_backward_hook(depot.record)"
    after, result = product.fix(net(*SCALED, setup=hook) + LOOP, unsafe_fixes=True)
    assert "h = h * 2" in after
    assert any("backward hooks of modules are not called" in note for note in result.findings[0].notes)


def test_a_miss_names_what_was_not_covered(product):
    text = net("h = self.inner(x)", "if 1 == 2:", "    h *= x") + LOOP
    [line] = product.fix(text, unsafe_fixes=False)[1].ran
    assert "2 of 3 places" in line
    assert f"Not covered: train.py:{text.splitlines().index('            h *= x') + 1}" in line


def test_the_skeleton_shows_the_fault_once_it_is_filled_in(project, monkeypatch):
    monkeypatch.undo()
    model = net(*SCALED).replace("import depot\n", "")
    monkeypatch.chdir(project({"layers.py": model}))
    [finding] = rewriter.fix(min_evidence="program", cache=False).findings
    outline = textwrap.dedent(finding.reason.partition("fill in:\n")[2])
    Path("driver.py").write_text(re.sub(r"\.\.\.", "torch.randn(2, 4)", outline))
    assert rewriter.diagnose("python driver.py").findings[0].line == finding.line


@pytest.mark.parametrize("first", ["pass", SCALED[1]])
def test_the_run_goes_further_only_while_no_fault_has_shown(product, monkeypatch, first):
    monkeypatch.setattr("rewriter.drivers.synthetic.survey.FIRST_WORK", 0.001)
    other = net(*SCALED).removeprefix(HEAD).replace("Net", "Unused")
    _, result = product.fix(net(SCALED[0], first) + other + LOOP, unsafe_fixes=True)
    assert [finding.status for finding in result.findings] == ["fixed"]
    assert ("budget ran out" in result.ran[-1]) == (first != "pass")


def test_a_very_long_expression_costs_only_its_own_file(product, monkeypatch):
    monkeypatch.undo()
    table = "import torch\ndef f(x):\n    y = x.exp()\n    y *= 2\n    return y\ntotal = 1" + " + 1" * 400 + "\n"
    after, _ = product.fix(net(*SCALED) + LOOP, True, {"table.py": table})
    assert "h = h * 2" in after
