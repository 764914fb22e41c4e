import functools
import json
import shutil
from pathlib import Path

import pytest

from rewriter.drivers.synthetic import Synthetic
from rewriter.files.project import open_project
from rewriter.protocol.driver import Blocked, Driver
from rewriter.protocol.request import TraceOptions
from rewriter.sandbox.pool import Pool
from rewriter.scan.suspect import Site, Suspect
from rewriter.settings import Settings

SLOW = """from torch import nn
class Net(nn.Linear):
    def forward(self, x):
        bytes(PAUSE).count(1)
        y = super().forward(x)
        y = y.exp()
        y += 1
        return y
"""
CELLS = [
    "%matplotlib inline\nimport torch\nfrom torch import nn\nwidth = 5",
    "class Cell(nn.Module):\n"
    "    def __init__(self):\n"
    "        super().__init__()\n"
    "        self.head = nn.Linear(width, 2)\n"
    "    def forward(self, x):\n"
    "        y = self.head(x).exp()\n"
    "        y += 1  # notebook\n"
    "        return y",
    "while True:\n    Cell()(torch.ones(width)).sum().backward()",
]


@pytest.fixture(scope="module")
def own_pool(tmp_path_factory):
    root = shutil.copytree(Path(__file__).with_name("samples"), tmp_path_factory.mktemp("unit") / "project")
    cells = [{"cell_type": "code", "metadata": {}, "outputs": [], "source": source} for source in CELLS]
    (root / "lesson.ipynb").write_text(json.dumps({"cells": cells, "metadata": {}, "nbformat": 4, "nbformat_minor": 5}))
    with Pool(open_project([root], Settings()), Settings()) as running:
        yield running


@pytest.fixture
def sandbox(own_pool):
    own_pool.any().synthetic = synthetic(own_pool)
    return own_pool.any()


def site(sandbox, mark):
    for name in sandbox.project.files:
        for number, line in enumerate(sandbox.project.source(name).text.splitlines(), 1):
            if line.endswith(f"# {mark}"):
                return Site(name, number)
    raise LookupError(mark)


@functools.cache
def synthetic(pool):
    return Synthetic(pool.any().project, pool)


def drive(sandbox, mark, fault="overwritten"):
    answer = sandbox.synthetic.real.answer(Suspect(fault, "out-of-place", "", site(sandbox, mark)))
    return [answer.driver or answer.blocked] if answer else []


@pytest.mark.parametrize(
    ("mark", "fault", "label", "error"),
    [
        ("flattened", "overwritten", "Classifier().forward(image=<2x1x2", "inplace operation"),
        ("option", "overwritten", "Optional(config=", "inplace operation"),
        ("parent", "overwritten", "Shifted(width=8)", "inplace operation"),
        ("second call", "overwritten", "called twice", "inplace operation"),
        ("view", "view-write", "Gate(width=8)", "is a view"),
        ("leaf", "leaf-write", "Table(", "leaf Variable"),
        ("derived", "derived-once", "Tied(width=8)", "a second time"),
        ("stand-in", "overwritten", "layer=<stand-in>", "inplace operation"),
        ("partial", "overwritten", "Unfinished()", "inplace operation"),
        ("script", "overwritten", "Policy()", "inplace operation"),
        ("trained evaluate", "overwritten", "evaluate(states=", "inplace operation"),
        ("package", "overwritten", "Block(width=8, heads=2)", "inplace operation"),
        ("notebook", "overwritten", "Cell().forward(x=<8x5>)", "inplace operation"),
    ],
)
def test_a_real_fault_is_reproduced(sandbox, mark, fault, label, error):
    [driver] = drive(sandbox, mark, fault)
    assert isinstance(driver, Driver), driver
    assert label in driver.label
    assert error in sandbox.run(driver.program).failure.message


@pytest.mark.parametrize("mark", ["data", "no leaf", "report", "one call", "state", "upload"])
def test_working_code_runs_without_a_hazard(sandbox, mark):
    [driver] = drive(sandbox, mark)
    assert isinstance(driver, Driver), driver
    run = sandbox.run(driver.program, options=TraceOptions(20, trace=True))
    assert (run.failure, run.hazards) == (None, ())
    assert run.backwards > 2


@pytest.mark.parametrize(("mark", "reason"), [("reverse", "lead to this line"), ("no_grad", "only for inference")])
def test_inference_code_is_not_run_under_autograd(sandbox, mark, reason):
    [blocked] = drive(sandbox, mark)
    assert reason in blocked.reason


def test_the_cause_of_a_block_is_named(sandbox):
    [blocked] = drive(sandbox, "blocked")
    assert isinstance(blocked, Blocked)
    assert "no licence server" in blocked.reason
    assert "blocks/faulty.py:" in blocked.reason


def test_faults_of_the_training_loop_are_left_to_others(sandbox):
    assert drive(sandbox, "state", "carried") == drive(sandbox, "state", "stepped") == []


@pytest.mark.parametrize(
    ("mark", "assumption"),
    [
        ("option", "merge='sum'"),
        ("stand-in", "a stand-in layer took the place of layer"),
        ("partial", "run as far as blocks/faulty.py:"),
        ("script", "absent_simulator"),
        ("script", "CUDA was mapped to the CPU"),
    ],
)
def test_assumptions_are_stated(sandbox, mark, assumption):
    [driver] = drive(sandbox, mark)
    assert any(assumption in sentence for sentence in driver.assumptions)


@pytest.mark.parametrize(("mark", "is_read"), [("read again", True), ("uncalled", True), ("never read", False)])
def test_losing_a_write_changes_the_loss_only_where_a_caller_may_read_it(sandbox, mark, is_read):
    [driver] = drive(sandbox, mark)
    file = site(sandbox, mark).file
    lost = sandbox.project.source(file).text.replace("prediction -= 1", "prediction = prediction - 1")
    kept = sandbox.project.source(file).text.replace("prediction * prediction", "prediction.clone() ** 2")
    losses = [
        sandbox.run(driver.program, {file: text}, options=TraceOptions(20, trace=True)).processes[0].losses
        for text in (lost, kept)
    ]
    assert losses[0]
    assert (losses[0] != pytest.approx(losses[1])) == is_read


def test_a_replay_repeats_itself_even_over_uninitialised_memory(sandbox):
    [driver] = drive(sandbox, "parent")
    file = site(sandbox, "parent").file
    repaired = {file: sandbox.project.source(file).text.replace("x += self.offset", "x = x + self.offset")}
    first, second = (sandbox.run(driver.program, repaired, options=TraceOptions(20, trace=True)) for _ in range(2))
    assert first.failure is None
    assert len(set(first.processes[0].losses)) > 2
    assert first.processes[0].losses == second.processes[0].losses


def test_a_search_is_the_same_however_slow_the_machine(own_pool, tmp_path):
    """The second copy burns time in a call into C at each forward, which is no work that the search can see."""
    answers = []
    for pause in ("0", "30_000_000"):
        (tmp_path / pause).mkdir()
        (tmp_path / pause / "net.py").write_text(SLOW.replace("PAUSE", pause))
        search = Synthetic(open_project([tmp_path / pause], Settings()), own_pool).real
        answers.append(search.answer(Suspect("overwritten", "out-of-place", "", Site("net.py", 7))))
    assert answers[0].driver.label == answers[1].driver.label
    assert answers[0].work == answers[1].work > 0


def test_an_edit_must_also_work_where_a_made_up_tensor_is_a_number(sandbox):
    [driver] = drive(sandbox, "number")
    assert "`gain` is a tensor" in [guess.condition for guess in driver.latent]
    [variant], file = driver.variants, site(sandbox, "number").file
    cloned = sandbox.project.source(file).text.replace("* gain", "* gain.clone()")
    assert sandbox.run(variant).failure is None
    assert "no attribute 'clone'" in sandbox.run(variant, {file: cloned}).failure.message
