"""`here` reuses the callers that it saw last time. It must still give what a fresh look does."""

import weakref
from pathlib import Path

import torch

from rewriter.harness.trace.stacks import Stacks


def test_a_remembered_stack_follows_calls_recursion_and_generators():
    stacks, pairs = Stacks(str(Path(__file__).parent)), []

    def look():
        pairs.append([stacks.here()[1][:-1], stacks.of(stacks.frames())[:-1]])

    def items():
        while True:
            yield [look() for _ in range(2)]

    def descend(depth):
        look()
        next(shared)
        if depth:
            descend(depth - 1)
        next(shared)

    shared = items()
    descend(2)
    next(shared)
    assert all(remembered == fresh for remembered, fresh in pairs)
    assert len({fresh for _, fresh in pairs}) == 10


def test_a_finished_forward_is_let_go_before_the_backward():
    stacks = Stacks(str(Path(__file__).parent))

    def forward():
        activation = torch.ones(1)
        stacks.here()
        return weakref.ref(activation)

    kept = forward()
    stacks.capture()
    assert kept() is None
