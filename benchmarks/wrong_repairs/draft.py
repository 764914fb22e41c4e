"""A program in parts, and the layouts that make a script of it.

In a part, `$name` is state that outlives an update, and `LEAVE` ends an update early. The layout spells both.
"""

from __future__ import annotations

import re
import textwrap
from dataclasses import dataclass, field

LAYOUTS = ("module", "main", "function", "class")
IMPORTS = "import copy\nimport random\n\nimport torch\nimport torch.nn.functional as F\nfrom torch import nn"
DATA_MODULE = "private_data"
DATA = """\
def load_batches(count):
    return list(torch.randn(count, 2, 4, 3, generator=torch.Generator().manual_seed(count)))


def load_offsets():
    return torch.linspace(-0.4, 0.7, 3).double().numpy()


class Simulator:
    def __init__(self):
        self.received = []

    def send(self, action):
        self.received.append(action)

    def total(self):
        return sum(float(action.sum()) for action in self.received)
"""


@dataclass
class Draft:
    definitions: list[str] = field(default_factory=list)
    setup: list[str] = field(default_factory=list)
    update: list[str] = field(default_factory=list)
    """Sees `step`, and the batch as `x` and `y`."""
    ending: list[str] = field(default_factory=list)
    """Sees one more batch as `held_out`."""


def indent(lines: list[str], depth: int = 1) -> list[str]:
    return [textwrap.indent(line, "    " * depth) for line in lines]


def block(header: str, lines: list[str]) -> list[str]:
    return [f"{header}:", *indent(lines)]


def when(condition: str | None, lines: list[str]) -> list[str]:
    return block(f"if {condition}", lines) if condition else lines


def no_grad(lines: list[str]) -> list[str]:
    return block("with torch.no_grad()", lines)


def show(label: str, value: str) -> str:
    return f'print("{label}", round(float({value}), 6))'


def render(draft: Draft, layout: str, seed: int, updates: int, hidden: bool) -> str:
    loop = f"for step, (x, y) in enumerate(load_batches({updates}))"
    ending = ["held_out = load_batches(1)[0][0]", *draft.ending]
    if layout in ("module", "main"):
        body = [*draft.setup, "", *block(loop, draft.update), "", *ending]
        if layout == "main":
            body = [*block("def main()", body), "", "", *block('if __name__ == "__main__"', ["main()"])]
    elif layout == "function":
        rebound = sorted(set(re.findall(r"\$(\w+) \+?= ", "\n".join(draft.update))))
        update = block("def update(step, x, y)", [f"global {name}" for name in rebound] + draft.update)
        body = [*draft.setup, "", "", *update, "", "", *block(loop, ["update(step, x, y)"]), *ending]
    else:
        methods = [*block("def __init__(self)", draft.setup), "", *block("def update(self, step, x, y)", draft.update)]
        body = block("class Experiment", [*methods, "", *block("def finish(self)", ending)])
        body += ["", "", "experiment = Experiment()", *block(loop, ["experiment.update(step, x, y)"])]
        body += ["experiment.finish()"]
    script = "\n".join(body).replace("$", "self." if layout == "class" else "")
    script = script.replace("LEAVE", "continue" if layout in ("module", "main") else "return")
    used = [name for name in re.findall(r"^(?:def|class) (\w+)", DATA, re.MULTILINE) if name in script]
    if hidden:
        data = [f"from {DATA_MODULE} import {', '.join(used)}"]
    else:
        data = [part.strip() for part in DATA.split("\n\n\n") if any(f" {name}" in part for name in used)]
    seeding = f"torch.manual_seed({seed})\nrandom.seed({seed})"
    return "\n\n\n".join([IMPORTS, *data, *draft.definitions, f"{seeding}\n{script}\n"])
