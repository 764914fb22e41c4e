"""The program that the verifier runs: a few updates by a plan."""

from __future__ import annotations

import torch

from ....protocol.codec import decode
from ....protocol.real import RealPlan
from .exercise import Exercise, prepare
from .values import Values

LEARNING_RATE = 1e-4
STEPPED_ELEMENTS = 2_000_000
"""Of a larger model only the smaller tensors are stepped, and so compared. Gradients still flow through the rest."""


def stepped(parameters: list[torch.Tensor]) -> list[torch.Tensor]:
    room = STEPPED_ELEMENTS
    chosen = set()
    for parameter in sorted(parameters, key=torch.numel):
        room -= parameter.numel()
        if room >= 0:
            chosen.add(id(parameter))
    return [parameter for parameter in parameters if id(parameter) in chosen]


def main(payload: object) -> None:
    plan = decode(RealPlan, payload)
    exercise = Exercise(plan, Values(prepare()[0], plan.choices, plan.computed))
    with exercise.installed():
        exercise.build()
        exercise.arguments("networks among the arguments are made now, for the optimizer")
        optimizer = torch.optim.SGD(stepped(exercise.parameters()), lr=LEARNING_RATE)
        for update in range(plan.updates):
            with exercise.update():
                optimizer.zero_grad()
                exercise.loss(update).backward()  # type: ignore[no-untyped-call]
                optimizer.step()
