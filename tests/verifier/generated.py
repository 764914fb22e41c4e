"""Seeded training programs with one injected fault, mutations of their right form, and an oracle on plain torch.

In a template, a line that starts with `R` is only in the right program, and one with `B` only in the broken one.
"""

import random
import re
import textwrap
from dataclasses import dataclass

import torch
from torch.optim.optimizer import register_optimizer_step_pre_hook

FAULTS = {
    "augmented": """
         for x in data:
             h = first(x).{saving}()
        R    h = h {operator} ({constant} + second(x))
        B    h {operator}= {constant} + second(x)
             loss = (h - x).{distance}().mean()
             {zero}
             loss.backward()
             {step}
    """,
    "method": """
         for x in data:
             h = first(x).{saving}()
        R    h = h.mul({constant})
        B    h.mul_({constant})
             loss = (second(h) - x).{distance}().mean()
             {zero}
             loss.backward()
             {step}
    """,
    "item": """
         for x in data:
        R    h = first(x).{saving}().clone()
        B    h = first(x).{saving}()
             h[:, 0] = second(x)[:, 1] * {constant}
             loss = (h - x).{distance}().mean()
             {zero}
             loss.backward()
             {step}
    """,
    "index": """
         for x in data:
             features = first(x)
             rows = torch.tensor([0, 2])
             loss = 0
             for _ in range(2):
                 loss = loss + second(features[rows]).{distance}().mean() * {constant}
        R        rows = rows + 1
        B        rows += 1
             {zero}
             loss.backward()
             {step}
    """,
    "step loop": """
         for x in data:
             scores = [second(first(row)).log_softmax(0)[0] for row in x]
        R    {zero}
             for reward, score in zip(x[:, 0], scores):
        B        {zero}
                 loss = -reward * score * {constant}
                 loss.backward()
        B        {step}
        R    {step}
    """,
    "through stepped": """
         for x in data:
             fake = first(torch.randn_like(x))
             verdict = second(fake)
             loss = verdict.{distance}().mean() - second(x).mean() * {constant}
             second_optimizer.zero_grad()
             loss.backward(retain_graph=True)
             second_optimizer.step()
        R    verdict = second(fake)
             loss = (verdict - 1).{distance}().mean()
             first_optimizer.zero_grad()
             loss.backward()
             first_optimizer.step()
    """,
    "into stepped": """
         for x in data:
             code = first(x)
             loss = (code - x).{distance}().mean() * {constant}
             first_optimizer.zero_grad()
             loss.backward(retain_graph=True)
             first_optimizer.step()
        R    loss = second(code.detach()).{distance}().mean()
        B    loss = second(code).{distance}().mean()
             second_optimizer.zero_grad()
             loss.backward()
             second_optimizer.step()
    """,
    "twice": """
         for x in data:
             out = second(first(x))
             loss = (out - x).{distance}().mean()
             {zero}
             loss.backward(retain_graph=True)
             {step}
        R    out = second(first(x))
             loss = (out - {constant}).{distance}().mean()
             {zero}
             loss.backward()
             {step}
    """,
    "leaf": """
         for x in data:
             loss = (second(first(x)) - x).{distance}().mean() * {constant}
             {zero}
             loss.backward()
             {step}
        R    with torch.no_grad():
        R        first[0].weight.clamp_(-0.3, 0.3)
        B    first[0].weight.clamp_(-0.3, 0.3)
    """,
    "carried": """
         state = torch.zeros(data.shape[2])
         for x in data:
             for row in x:
                 state = (first(row) + second(state) * {constant}).tanh()
             loss = (state - x[0]).{distance}().mean()
             {zero}
             loss.backward()
             {step}
        R    state = state.detach()
    """,
    "rollout": """
         for x in data:
        R    old = second(first(x)).log_softmax(1)[:, 0].detach()
        B    old = second(first(x)).log_softmax(1)[:, 0]
             for _ in range(2):
                 new = second(first(x)).log_softmax(1)[:, 0]
                 loss = ((new - old).exp() * x[:, 0]).mean() + new.mean() * {constant}
                 {zero}
                 loss.backward(retain_graph=True)
                 {step}
    """,
}
SETUP = """\
import torch
from torch import nn

torch.manual_seed({seed})
first = nn.Sequential(nn.Linear({width}, {hidden}), nn.{activation}(), nn.Linear({hidden}, {width}))
second = nn.Sequential(nn.Linear({width}, {hidden}), nn.{activation}(), nn.Linear({hidden}, {width}))
data = torch.randn({updates}, 4, {width})
"""
ONE_OPTIMIZER = "optimizer = torch.optim.{optimizer}([*first.parameters(), *second.parameters()], lr=0.05)\n"
TWO_OPTIMIZERS = "".join(
    f"{n}_optimizer = torch.optim.{{optimizer}}({n}.parameters(), lr=0.05)\n" for n in ("first", "second")
)
SUBSTITUTIONS = [
    (r"(first|second)\((\w+)\)", r"\1(\2).detach()"),
    (r"(first|second)\((\w+)\)", r"\1(\2.data)"),
    (r"(first|second)\((\w+)\)", r"\1(torch.randn_like(\2))"),
    (r"= (\w+) ([-+*]) ", r"= \1.detach() \2 "),
    (r"\.clone\(\)", ".detach().clone()"),
    (r"\.detach\(\)", ".clone()"),
    (r" \+ ", " - "),
    (r" - ", " + "),
    (r"\.mean\(\)", ".sum()"),
    (r"\d\.\d+", lambda number: f"{float(number[0]) * 1.02:.4f}"),
    (r"loss\.backward", "(loss / 2).backward"),
    (r"loss\.backward", "loss.detach().requires_grad_().backward"),
    (r"backward\(", "backward(inputs=list(second.parameters()), "),
    (r"^(\s*)(\w+ = .*)", r"\1with torch.no_grad(): \2"),
    (r"^(\s*)(\w+\.step\(\))", r"\1\2; \2"),
    (r"^(\s*)(\w+\.(step|zero_grad)\(\))", r"\1if x[0, 0] > -0.5: \2"),
    (r"^(\s*)[^:]*$", r"\1pass"),
    (r"^    (?=\s)", ""),
    (r"^", "    "),
]


@dataclass(frozen=True)
class Generated:
    fault: str
    right: str
    broken: str


def generate(seed):
    rng = random.Random(seed)
    fault = list(FAULTS)[seed % len(FAULTS)]
    choices = {
        "seed": seed,
        "width": rng.randint(2, 5),
        "hidden": rng.randint(3, 24),
        "updates": rng.randint(3, 5),
        "activation": rng.choice(["Tanh", "GELU", "Sigmoid", "ELU"]),
        "saving": rng.choice(["tanh", "sigmoid", "exp", "relu"]),
        "operator": rng.choice("+-*"),
        "distance": rng.choice(["square", "cosh", "exp"]),
        "constant": round(rng.uniform(0.3, 1.7), 2),
        "optimizer": rng.choice(["SGD", "Adam", "Adagrad", "AdamW"]),
        "zero": "optimizer.zero_grad()",
        "step": "optimizer.step()",
    }
    setup = SETUP + (TWO_OPTIMIZERS if "second_optimizer" in FAULTS[fault] else ONE_OPTIMIZER)
    lines = [line[8:] for line in FAULTS[fault].splitlines() if line.strip()]
    wrapper = rng.choice(["{}", "def train():\n{}\ntrain()\n", 'if __name__ == "__main__":\n{}'])

    def program(omitted):
        loop = "".join(line[1:] + "\n" for line in lines if line[0] != omitted)
        return (
            setup + "# training\n" + wrapper.format(loop if wrapper == "{}" else textwrap.indent(loop, "    "))
        ).format(**choices)

    return Generated(fault, program("B"), program("R"))


def mutants(program, seed):
    """Each differs from the program in one place of its training loop. Some are still right."""
    lines = program.splitlines()
    found = {}
    for index in range(lines.index("# training") + 1, len(lines)):
        for pattern, replacement in SUBSTITUTIONS:
            found[
                "\n".join(
                    [*lines[:index], re.sub(pattern, replacement, lines[index], count=1), *lines[index + 1 :], ""]
                )
            ] = None
        if index + 1 < len(lines):
            found["\n".join([*lines[:index], lines[index + 1], lines[index], *lines[index + 2 :], ""])] = None
    valid = [text for text in found if text != program and compiles(text)]
    return random.Random(seed).sample(valid, len(valid))


def compiles(text):
    try:
        compile(text, "mutant", "exec")
    except SyntaxError:
        return False
    return True


def gradients(program):
    """What each step receives on plain torch, or None if the program raises. Uses none of the product's code."""
    received = []

    def record(optimizer, *_):
        parameters = optimizer.param_groups[0]["params"]
        received.append(torch.cat([(torch.zeros_like(p) if p.grad is None else p.grad).flatten() for p in parameters]))

    with register_optimizer_step_pre_hook(record):
        try:
            exec(program, {"__name__": "__main__"})
        except Exception:
            return None
    return received


def agree(left, right):
    if left is None or right is None or [len(step) for step in left] != [len(step) for step in right]:
        return False
    return all((a - b).norm() <= 1e-3 * b.norm() for a, b in zip(left, right, strict=True))
