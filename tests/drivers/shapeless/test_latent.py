"""What the weaker drivers make of code that works, of code that may fail, and of code that does."""

import textwrap

import pytest

from rewriter.drivers.synthetic import Synthetic
from rewriter.files.project import open_project
from rewriter.protocol.driver import Driver
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings

GATE = """
import os
import torch
from torch import nn
import depot

class Gate(nn.Module):
    def __init__(self, {options}):
        super().__init__()
        self.inner, self.outer = {inner}, nn.Linear(5, 1)
        self.loud = loud

    def forward(self, x):
        h = torch.sigmoid({source})
        if {test}:
            h *= 3  # suspect
        return self.outer(h)

gate = Gate({arguments})
"""
LOOP = """
optimizer = torch.optim.SGD(gate.parameters(), 0.1)
for x in depot.batches():
    gate(x).sum().backward()
    optimizer.step()
"""
FRAMEWORK = "depot.fit(gate, torch.optim.SGD(gate.parameters(), 0.1))"
TEACHES = """
student = nn.Linear(5, 1)
optimizer = torch.optim.SGD(student.parameters(), 0.1)
for x in depot.batches():
    with torch.no_grad():
        target = gate(x)
    (student(x) - target).sum().backward()
    optimizer.step()
"""
SCRIPT = """
import os
import torch
import depot
{before}
net = torch.nn.Linear(5, 5)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for step in range({steps}):
    x, extra = depot.batch()
    h = torch.sigmoid(net(x)){then}
    if {test}:
        h += 1  # suspect
    h.sum().backward()
    optimizer.step()
"""


def gate(use, options="loud=False", arguments="", test="True", source="self.inner(x)", inner="nn.Linear(5, 5)"):
    return GATE.format(options=options, arguments=arguments, test=test, source=source, inner=inner) + use


def script(test="True", before="", then="", steps=10):
    return SCRIPT.format(test=test, before=before, then=then, steps=steps)


@pytest.fixture
def guesses(tmp_path, shared_pool):
    """For each driver that fails, what its fault rests on."""

    def guesses(text, fault="overwritten", **files):
        (tmp_path / "train.py").write_text(text := textwrap.dedent(text))
        for name, content in files.items():
            (tmp_path / f"{name}.yaml").write_text(content)
        project = open_project([tmp_path], Settings())
        line = next(number for number, code in enumerate(text.split("\n"), 1) if code.endswith("# suspect"))
        sandbox = shared_pool.any()
        drivers = Synthetic(project, shared_pool).drivers(Suspect(fault, "out-of-place", "", Site("train.py", line)))
        drivers = [driver for driver in drivers if isinstance(driver, Driver)]
        return [
            " and ".join(guess.condition for guess in d.latent)
            for d in drivers
            if sandbox.run(d.program, project=project).failure
        ]

    return guesses


WORKING = {
    "no_grad": gate(TEACHES),
    "frozen by a helper": gate("def lock(part):\n    part.requires_grad_(False)\nlock(gate.inner)" + LOOP),
    "frozen for a framework": gate("gate.inner.requires_grad_(False)\n" + FRAMEWORK),
    "plain data": gate(LOOP, source="x"),
    "eval branch": gate(LOOP, test="not self.training and x is not None"),
    "inference alone": gate("with torch.inference_mode():\n    print(gate(depot.batch()))"),
    "list index": script(then="[:, [0, 2]]"),
}
LATENT = {
    "`Gate.forward` is used in training": gate("depot.serve(gate)"),
    "`loud` is True": gate(FRAMEWORK, options="loud=True", arguments="False", test="self.loud"),
    "Net` has weights": gate(LOOP, inner="depot.MelNet()"),
    "`os.environ.get('LOUD')` is true": script("os.environ.get('LOUD')"),
    "`rate > 0.5` is true": script("config.rate > 0.5", "config = depot.config()"),
    "`RATE > 0 and len(x) > 1` is true": script("RATE > 0 and len(x) > 1", "RATE = 0.0"),
    "`step > 50` is true": script("step > 50"),
    "is not None": script("extra is not None"),
    "`turbo` is installed": script(
        "FAST", "try:\n    import turbo\n    FAST = True\nexcept ImportError:\n    FAST = False"
    ),
    "`depot.quiet` leaves autograd on": gate(TEACHES.replace("torch.no_grad()", "depot.quiet()")),
    "`depot.lock` does not freeze": gate("depot.lock(gate.inner)" + LOOP.replace("gate.param", "gate.outer.param")),
    "`back` is True": gate(FRAMEWORK).replace(
        "def forward(self, x):",
        "def forward(self, x, back=False):\n        if back:\n            return self.undo(x)\n"
        "        return self.outer(x)\n\n    def undo(self, x):",
    ),
    "gives no copy": script(before="columns = depot.config().columns", then="[:, columns]"),
}
FAILING = {
    "script": gate(LOOP),
    "framework": gate(FRAMEWORK),
    "option turned on": gate(LOOP, arguments="loud=True", test="self.loud"),
    "late step": script("step > 5000", steps="depot.config().steps"),
    "dropout at rate 0": script(then="\n    h = torch.nn.functional.dropout(h, 0.0)"),
}


@pytest.mark.parametrize("name", WORKING)
def test_no_fault_is_made_up_where_the_source_shows_none(guesses, name):
    assert guesses(WORKING[name]) == []


@pytest.mark.parametrize("guess", LATENT)
def test_a_fault_that_needs_a_guess_names_it(guesses, guess):
    found = guesses(LATENT[guess])
    assert found
    assert all(found)
    assert guess in found[0]


@pytest.mark.parametrize("name", FAILING)
def test_a_fault_that_the_source_shows_needs_no_guess(guesses, name):
    assert guesses(FAILING[name])[0] == ""


def test_a_settings_file_settles_an_option(guesses):
    assert guesses(script("config.loud", "config = depot.config()"), settings="loud: true") == [""]


def test_an_unknown_call_may_detach_the_state(guesses):
    program = """
    import torch, depot
    cell = torch.nn.GRUCell(5, 5)
    optimizer = torch.optim.SGD(cell.parameters(), 0.1)
    state = torch.zeros(5)
    for x in depot.batches():
        state = cell(x, depot.carry(state))
        depot.score(state).sum().backward()  # suspect
        optimizer.step()
    """
    assert guesses(program, "carried") == ["`depot.carry` does not detach what it is given"]
