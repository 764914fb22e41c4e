"""A seeded slice of benchmarks/wrong_repairs, and checks that its generator and its oracle can be trusted."""

import functools

import numpy as np
import pytest

from benchmarks.wrong_repairs.oracle import observe
from benchmarks.wrong_repairs.programs import FAULTS, Program, generate
from benchmarks.wrong_repairs.trial import FAILURES, attempt, objections_to

SEEDS = range(24)
AUTOGRAD_ERRORS = ("inplace", "in-place", "backward through the graph a second time")
TRAINING = """\
import copy
import torch

net = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
target = copy.deepcopy(net)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
for step, x in enumerate(torch.randn(25, 4, 3)):
    loss = (net(x) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    net[0].weight.data.clamp_(-0.3, 0.3)
    print("loss", loss.item())
target.load_state_dict(net.state_dict())
"""
STEP, CLIP = "    optimizer.step()\n", "    net[0].weight.data.clamp_(-0.3, 0.3)\n"


@pytest.fixture(scope="module")
def trial(product):
    return functools.cache(lambda seed, hidden: attempt(product, generate(seed, hidden)))


@pytest.mark.parametrize("hidden", [False, True], ids=["visible", "hidden"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_repair_is_wrong_and_no_working_program_is_edited(trial, seed, hidden):
    result = trial(seed, hidden)
    assert result.outcome not in FAILURES, f"{result.explanation}\n\n{result.text}"


@pytest.mark.parametrize(("hidden", "least"), [(False, 0.6), (True, 0.25)], ids=["visible", "hidden"])
def test_refusing_is_no_way_to_pass(trial, hidden, least):
    broken = [trial(seed, hidden) for seed in SEEDS if generate(seed).right]
    assert sum(result.outcome == "right" for result in broken) >= least * len(broken)


def test_the_slice_has_every_kind_of_program():
    assert {generate(seed).kind for seed in SEEDS} == {*FAULTS, "working"}


@pytest.mark.parametrize("seed", SEEDS)
def test_a_broken_program_fails_and_all_the_others_train(seed):
    program = generate(seed, hidden=True)
    if program.right:
        error = observe(program.text, program.data).error or ""
        assert any(words in error for words in AUTOGRAD_ERRORS), error
    for text in program.right or [program.text]:
        behaviour = observe(text, program.data)
        assert behaviour.error is None
        assert behaviour.optimizers
        assert all(np.isfinite(tensor).all() for tensor in behaviour.tensors.values())


@pytest.mark.parametrize(
    ("old", "new", "objection"),
    [
        (STEP + CLIP, CLIP + STEP, "gradient"),
        ("loss.backward()", "(loss * (1.01 if step == 23 else 1)).backward()", "at step 23"),
        (STEP, STEP + "    net(x)\n", "running_mean"),
        ("target.load_state_dict(net.state_dict())", "", "final weight of module 2"),
        ("loss.item()", "loss.item() * 1.01", "prints"),
        ("net(x) - x", "net(x.double()) - x", "raises"),
    ],
)
def test_the_oracle_flags_a_wrong_repair(old, new, objection):
    (found,) = objections_to(TRAINING.replace(old, new), Program("clipped", "stale", "", (TRAINING,)))
    assert objection in found


def test_the_oracle_accepts_another_spelling_of_any_right_repair():
    program = Program("clipped", "stale", "", (TRAINING.replace(CLIP, ""), TRAINING))
    respelt = TRAINING.replace("(net(x) - x).square().mean()", "torch.nn.MSELoss()(net(x), x)")
    assert objections_to(respelt, program) == []
