"""What the source shows on every path. The line in question is marked `# here`."""

import ast
import textwrap

import pytest

from rewriter.index.facts import ProjectIndex, facts_around
from rewriter.protocol.hazard import Frame

HEAD = """
import random
import numpy as np
import torch
import torch.nn.functional as F
from torch import nn
import outside
net, act = nn.Linear(3, 3), nn.ReLU(inplace=True)
optimizer = torch.optim.SGD(net.parameters(), lr=0.1)
kept = []
"""


def marked(code):
    text = HEAD + textwrap.dedent(code)
    facts = ProjectIndex({"train.py": text})
    [line] = [number for number, content in enumerate(text.split("\n"), 1) if content.endswith("# here")]
    statements = (node for node in ast.walk(facts.index.trees["train.py"]) if isinstance(node, ast.stmt))
    return facts, next(statement for statement in statements if statement.lineno == line)


def frame(node):
    return Frame("train.py", node.lineno, node.end_lineno, node.col_offset, node.end_col_offset, "")


def in_loop(*lines):
    return "for x in outside.batches():\n" + "".join(f"    {line}\n" for line in lines)


WRITE = "h += 1  # here"
BUILDER = "def build(act):\n    return nn.Sequential(nn.Linear(3, 3), act)\nbody = build({}).apply(outside.init)\n"
PRIVATE = {
    "split by sizes from elsewhere": in_loop("h, g = torch.split(net(x), [outside.a, outside.b])", WRITE),
    "dropped at a rate from elsewhere": in_loop("h = F.dropout(net(x), outside.rate)", WRITE),
    "from a builder that is given a layer": BUILDER.format("nn.Tanh()") + in_loop("h = body(x)", WRITE),
    "made after an unknown layer": "body = nn.Sequential(outside.Norm(), nn.Linear(3, 3))\n"
    + in_loop("h = body(x)", WRITE),
    "used before an unknown layer": "body = nn.Sequential(nn.Linear(3, 3), outside.Norm())\n"
    + in_loop("h = net(x)", "y = body(h)", WRITE),
    "a new tensor": in_loop("h = net(x).tanh()", WRITE, "print(h)"),
    "an alias that is never read again": in_loop("first = h = net(x)", WRITE, "print(first.shape)"),
    "an alias that is bound again first": in_loop("g = h = net(x)", WRITE, "g = 0", "print(g)"),
    "listed only after the write": in_loop("h = net(x)", WRITE, "kept.append(h)"),
    "a copy is listed": in_loop("h = net(x)", "kept.append(h.detach().clone())", WRITE),
    "another part of a split": in_loop("h, g = net(x).chunk(2)", WRITE, "print(g)"),
    "the last round's result": "old = 0\n"
    + in_loop("if outside.flag:", "    h = net(x)", "else:", "    h = -x", WRITE, "print(old)", "old = h"),
    "from a helper with keywords": "def make(x, **more):\n    return net(x)\n" + in_loop("h = make(x, **kept)", WRITE),
    "through an in-place layer": in_loop("h = act(net(x))", WRITE),
    "from a helper": "def make(x):\n    return net(x).exp()\n" + in_loop("h = make(x)", WRITE),
    "an argument that no caller reads": f"def bump(h):\n    {WRITE}\n    return h\n" + in_loop("y = bump(net(x))"),
    "an argument that the caller rebinds": f"def bump(h):\n    {WRITE}\n    return h\n"
    + in_loop("y = net(x)", "y = bump(y)", "print(y)"),
}
SEEN = {
    "from a builder that is given an unknown": BUILDER.format("outside.Tap()") + in_loop("h = body(x)", WRITE),
    "handed on from an unknown layer": "body = nn.Sequential(nn.Linear(3, 3), outside.Tap(), nn.Dropout())\n"
    + in_loop("h = body(x)", WRITE),
    "handed on to an unknown layer": "body = nn.Sequential(nn.Identity(), outside.Tap(), nn.Linear(3, 3))\n"
    + in_loop("h = net(x)", "y = body(h)", WRITE),
    "made after an unknown layer only by option": "layers = [outside.Tap()]\n"
    + "if outside.flag:\n    layers.append(nn.Linear(3, 3))\nbody = nn.Sequential(*layers)\n"
    + in_loop("h = body(x)", WRITE),
    "from a builder that is handed on": BUILDER.format("nn.Tanh()")
    + "outside.use(build)\n"
    + in_loop("h = body(x)", WRITE),
    "captured by a pattern": in_loop("h = net(x)", "match [h]:", "    case [g]: pass", WRITE, "print(g)"),
    "picked by Python's max": in_loop("h = net(x)", "g = max([h, x], key=len)", WRITE, "print(g)"),
    "behind a plus": in_loop("h = net(x)", "g = +h", WRITE, "print(g)"),
    "a rarer view": in_loop("h = net(x)", "g = torch.hsplit(h, 1)", WRITE, "print(g)"),
    "listed": in_loop("h = net(x)", "kept.append(h.detach())", WRITE),
    "listed in a branch": in_loop("h = net(x)", "if outside.flag:", "    kept.append(h)", WRITE),
    "a NumPy view": in_loop("h = net(x)", "view = h.detach().numpy()", WRITE, "print(view)"),
    "in a dict": in_loop("h = net(x)", "out = {'h': h}", WRITE, "print(out)"),
    "given to unknown code": in_loop("h = net(x)", "outside.show(h)", WRITE),
    "made by unknown code": in_loop("h = outside.encode(x)", WRITE),
    "the loader's own": in_loop("h = x.float()", WRITE),
    "read in the next round": "old = None\n" + in_loop("print(old)", "old = h = net(x)", WRITE),
    "read after a break": in_loop("g = h = net(x)", WRITE, "if outside.flag:", "    break", "g = 0") + "print(g)",
    "read by a handler": in_loop(
        "g = h = net(x)", "try:", f"    {WRITE}", "    g = 0", "except OSError:", "    print(g)"
    ),
    "read by a closure": "def report():\n    print(g)\n" + in_loop("g = h = net(x)", WRITE),
    "read by a magic": in_loop("g = h = net(x)", WRITE) + "# ipython: %who_ls g\n",
    "the base of a split": in_loop("y = net(x)", "h, g = y.chunk(2)", WRITE, "print(y)"),
    "passed through dropout": in_loop("y = net(x)", "h = F.dropout(y, 0.1)", WRITE, "print(y)"),
    "returned twice": "def make(x):\n    y = net(x)\n    return y, y.detach()\n"
    + in_loop("h, g = make(x)", WRITE, "print(g)"),
    "kept by the helper that made it": "def make(x):\n    y = net(x)\n    kept.append(y)\n    return y\n"
    + in_loop("h = make(x)", WRITE),
    "kept by a hook": "net.register_forward_hook(lambda m, i, o: kept.append(o))\n" + in_loop("h = net(x)", WRITE),
    "an argument that one caller reads": f"def bump(h):\n    {WRITE}\n    return h\n"
    + in_loop("y = bump(net(x))", "z = net(x)", "bump(z)", "print(z)"),
    "an argument read in the same statement": f"def bump(h):\n    {WRITE}\n    return h\n"
    + in_loop("y = net(x)", "z = bump(y) + y"),
    "an argument of a function that is handed on": f"def bump(h):\n    {WRITE}\noutside.register(bump)\nbump(net(0))",
    "an argument of a function without callers": f"def bump(h):\n    {WRITE}\n",
}


@pytest.mark.parametrize("name", [*PRIVATE, *SEEN])
def test_who_can_see_a_write(name):
    facts, statement = marked({**PRIVATE, **SEEN}[name])
    assert (facts.escapes.onlooker(statement, statement.target, "h") is None) == (name in PRIVATE)


LINEAR, BLOCK = "nn.Linear(3, 3)", "nn.Sequential(nn.Linear(3, 3), nn.ReLU(True))"


@pytest.mark.parametrize(
    ("built", "is_new"),
    [
        (f"body = {BLOCK}", True),
        (f"body = {BLOCK} if outside.flag else {LINEAR}", True),
        (f"blocks = nn.ModuleList([{BLOCK} for _ in range(3)])\nbody = blocks[1]", True),
        (f"blocks = nn.ModuleList()\nblocks.append({BLOCK})\nfor body in blocks[1:]:\n    pass", True),
        (f"blocks = []\nif outside.flag:\n    blocks.append({BLOCK})\nbody = blocks[0]", True),
        (f"body = nn.Sequential()\nbody.add_module('a', {LINEAR})\nbody.add_module('b', nn.Dropout())", True),
        (f"layers = [{LINEAR}]\nif outside.flag:\n    layers.append(act)\nbody = nn.Sequential(*layers)", True),
        (f"body = {BLOCK} if outside.flag else nn.Identity()", False),
        (f"body = nn.Sequential()\nif outside.flag:\n    body = {BLOCK}", False),
        (f"body = nn.Sequential()\nif outside.flag:\n    body.add_module('a', {LINEAR})", False),
        (f"layers = []\nif outside.flag:\n    layers.append({LINEAR})\nbody = nn.Sequential(*layers)", False),
        (f"body = nn.Sequential({LINEAR} if outside.flag else nn.Identity(), nn.Dropout())", False),
        (f"body = nn.Sequential(*[{LINEAR} if outside.flag else nn.Identity(), nn.Dropout()])", False),
        (f"layers = []\nfor _ in outside.sizes:\n    layers += [{LINEAR}]\nbody = nn.Sequential(*layers)", False),
        (f"layers = [{LINEAR}]\nif outside.flag:\n    layers = []\nbody = nn.Sequential(*layers)", False),
        (f"body = nn.Sequential(*[{LINEAR} for _ in outside.sizes])", False),
        (f"body = nn.Sequential(*[{LINEAR} for _ in outside.sizes], {LINEAR})", True),
        (f"body = nn.Sequential(*([{LINEAR}] if outside.flag else []))", False),
        (f"block = nn.Sequential({LINEAR})\nbody = block[: outside.depth]", False),
        (f"block = {BLOCK}\nbody = block[1]", False),
        (f"block = {BLOCK}\nbody = block[1:]", False),
        (f"block = {BLOCK}\n_, body = block", False),
        (f"block = {BLOCK}\nfor _, body in enumerate(block):\n    pass", False),
        (f"block = {BLOCK}\nfor body in block.children():\n    pass", False),
    ],
)
def test_a_result_is_new_only_if_every_way_through_the_layers_makes_it(built, is_new):
    facts, statement = marked(f"{built}\n" + in_loop("y = net(x)", "h = body(y)", WRITE, "print(y)"))
    assert (facts.escapes.onlooker(statement, statement.target, "h") is None) == is_new


@pytest.mark.parametrize(
    ("use", "is_private"),
    [
        ("body = nn.Sequential(nn.Linear(3, 3), Gate())", True),
        ("body = nn.Sequential(Gate(), nn.Linear(3, 3))", False),
        ("gate = Gate()\n" + in_loop("y = net(x)", "gate(y)", "print(y)"), False),
        ("body = nn.Sequential(nn.Linear(3, 3), Gate())\noutside.register(Gate)", False),
        ("", False),
    ],
)
def test_a_refused_write_to_a_layers_input_is_judged_by_each_use_of_the_layer(use, is_private):
    layer = f"class Gate(nn.Module):\n    def forward(self, x):\n        h, g = x.chunk(2)\n        {WRITE}\n"
    facts, statement = marked(f"{layer}        return h * g\n{use}")
    assert facts.escapes.onlooker(statement, statement.target, "h") is not None
    assert (facts.escapes.onlooker_of_refused(statement, statement.target, "h") is None) == is_private


@pytest.mark.parametrize(
    ("code", "is_private"),
    [
        ("body = nn.Sequential(nn.Linear(3, 3), nn.ReLU(True))  # here", True),
        ("body = nn.Sequential(nn.Dropout(), nn.ReLU(True))  # here", False),
        ("body = nn.Sequential(outside.Layer(), nn.ReLU(True))  # here", False),
        ("relu = nn.ReLU(True)  # here\n" + in_loop("y = relu(net(x))"), True),
        ("relu = nn.ReLU(True)  # here\n" + in_loop("y = relu(net(x))", "z = net(y)", "relu(z)", "print(z)"), False),
    ],
)
def test_every_use_of_an_in_place_layer_counts(code, is_private):
    facts, statement = marked(code)
    [layer] = [node for node in ast.walk(statement) if ast.unparse(node) == "nn.ReLU(True)"]
    assert (facts.escapes.onlooker_of_layer(layer) is None) == is_private


@pytest.mark.parametrize(
    ("operand", "may_promote"),
    [
        *((operand, False) for operand in ("0.5", "x", "x.flip(0) * 2", "y > 0", "h.norm()", "torch.randn_like(h)")),
        *((operand, False) for operand in ("net(x)", "net.bias", "y.to(h.dtype)", "y.float()", "len(y)")),
        *((operand, True) for operand in ("y", "x * y", "x.double()", "torch.from_numpy(np.ones(3))", "outside.f(x)")),
        ("torch.ones(3, dtype=torch.float64)", True),
        ("torch.ones(3, dtype=torch.float32)", False),
        ("torch.ones(3, dtype=h.dtype)", False),
        ("torch.ones(3, dtype=torch.float64 if exact else torch.float32)", True),
        ("torch.ones(3).to((torch.float, torch.double)[exact])", True),
        ("torch.ones(3).to(h.dtype if exact else load().dtype)", True),
        ("torch.softmax(h, 0, torch.double)", True),
    ],
)
def test_which_operands_may_widen_a_dtype(operand, may_promote):
    facts, statement = marked(f"for x, y in outside.batches():\n    h = net(x)\n    h += {operand}  # here")
    assert facts.dtypes.may_promote(statement.value, "h", was_number=False) == may_promote


def test_under_autocast_an_input_no_longer_has_the_dtype_of_a_layers_result():
    facts, statement = marked(in_loop("with torch.autocast('cpu'):", "    h = net(x)", "    h += x  # here"))
    assert facts.dtypes.may_promote(statement.value, "h", was_number=False)


@pytest.mark.parametrize(
    ("body", "only_computes"),
    [
        ("return F.dropout(net(x)) + torch.randn_like(x)", True),
        ("parts = []; parts.append(net(x)); return parts", True),
        ("return x.flip(0) if random.random() < 0.5 else x", False),
        ("self.calls += 1", False),
        ("self.calls = self.calls + 1", False),
        ("self.seen.add_(1)", False),
        ("kept.append(x)", False),
        ("self.last = x", False),
        ("print(x)", False),
    ],
)
def test_what_may_run_twice(body, only_computes):
    module = f"class Part(nn.Module):\n    def forward(self, x):\n        {body}\npart = Part()\n"
    facts, statement = marked(f"{module}y = part(0)  # here\nprint(part.last)")
    assert facts.effects.only_computes(statement.value, whole=True) == only_computes


@pytest.mark.parametrize(
    ("line", "touches"),
    [
        ("net.weight.data.mul_(0.5)", True),
        ("clip()", True),
        ("outside.save(net)", True),
        ("optimizer.param_groups[0]['lr'] = 1", True),
        ("kept.append(loss.item())", False),
        ("print(number, loss)", False),
    ],
)
def test_what_touches_the_weights(line, touches):
    helper = "def clip():\n    for p in net.parameters():\n        p.data.clamp_(-1, 1)\n"
    facts, statement = marked(f"{helper}for number, x in enumerate(kept):\n    loss = net(x)\n    {line}  # here")
    assert facts.effects.touches_weights(statement) == touches


def test_only_files_that_ran_or_may_call_them_are_read():
    texts = {"block.py": "", "train.py": "import block, tools", "tools.py": "", "other.py": "import torch"}
    assert set(facts_around({"block.py"}, texts, texts.get).index.trees) == {"block.py", "train.py", "tools.py"}


@pytest.mark.parametrize(
    ("use", "is_callback"),
    [("outside.fit(warp)", True), ("outside.fit(hook=warp)", True), ("warp(1)", False), ("get = lambda: warp", False)],
)
def test_a_callback_is_a_function_that_is_an_argument(use, is_callback):
    facts, _ = marked(f"def warp(x):\n    return x\n{use}  # here\n")
    assert facts.calls.is_callback(facts.index.resolve("warp", "train.py")) == is_callback


THAW = "net.weight.requires_grad = True  # here"
EPOCHS = "def epochs():\n    for x in kept:\n        net(x).sum().backward()\n        yield x\n"


@pytest.mark.parametrize(
    ("code", "is_late"),
    [
        (f"for layer in kept:\n    {THAW}", False),
        (f"for layer in kept:\n    {THAW}\n    outside.train()", True),
        (f"{EPOCHS}for epoch in epochs():\n    {THAW}", True),
        (f"{EPOCHS}training = epochs()\nfor epoch in training:\n    {THAW}", True),
        (f"def stages():\n    yield\n    {THAW}\nschedule = stages()", True),
    ],
)
def test_a_thaw_counts_if_it_may_follow_a_backward(code, is_late):
    facts, statement = marked(code)
    assert (statement in [user for user, _, _ in facts.gradients.users("train.py")]) is is_late


HELPERS = """
class Meter:
    def update(self, value):
        self.sum += value
class Schedule:
    @property
    def rate(self):
        self.turn += 1
    @property
    def size(self):
        return 3
    def __getitem__(self, at):
        return torch.randn(3)
def refill(buffer):
    if outside.flag:
        buffer.normal_()
schedule, options, other = Schedule(), {}, {}
"""


@pytest.mark.parametrize(
    ("between", "disturbs"),
    [
        ("Meter().update(1)", False),
        ("refill(other)", False),
        ("if outside.flag: other['scale'] = 2", False),
        ("if outside.flag: net.weight.data.clamp_(0, 1)", False),
        ("net.requires_grad_(True)", False),
        ("refill(x)", True),
        ("if outside.flag: options['scale'] = 2", True),
        ("if outside.flag: options.update(scale=2)", True),
        ("if outside.flag: del x", True),
        ("schedule.tanh = torch.sigmoid", True),
        ("net.requires_grad_(True)\n    if outside.flag: optimizer.zero_grad()", True),
    ],
)
def test_what_may_change_a_repeated_forward(between, disturbs):
    forward = "y = torch.sum(schedule.tanh(net(x)).sum() * options['scale'])  # here"
    facts, statement = marked(HELPERS + in_loop(forward, between))
    passed = facts.index.parent(statement).body[1]
    assert facts.disturbs(frame(passed), frame(statement)) is disturbs


@pytest.mark.parametrize(
    ("read", "is_changed"),
    [
        ("schedule.size", False),
        ("next(views)", False),
        ("schedule.rate", True),
        ("schedule[0]", True),
        ("*views", True),
    ],
)
def test_what_changes_when_it_is_read(read, is_changed):
    views = "views = [x] if outside.flag else (x * k for k in kept)"
    facts, statement = marked(HELPERS + in_loop(views, f"y = net({read})  # here"))
    assert facts.is_changed_by_reading(frame(statement)) is is_changed


@pytest.mark.parametrize("around", ["if outside.flag: ", ""])
def test_a_hook_that_only_an_option_adds_counts_as_part_of_the_forward(around):
    facts, statement = marked(f"{around}net.register_forward_hook(lambda m, i, o: kept.append(o))\nnet(0)  # here")
    assert facts.only_computes(frame(statement.value)) is not bool(around)


@pytest.mark.parametrize(
    ("manager", "is_mode"),
    [
        ("torch.autocast('cpu')", True),
        ("precision", True),
        ("open('log', 'w')", False),
        ("outside.accumulate()", False),
    ],
)
def test_which_with_may_be_entered_twice(manager, is_mode):
    precision = "precision = outside.nullcontext() if outside.flag else torch.autocast('cpu')"
    facts, statement = marked(f"{precision}\nwith {manager}:  # here\n    pass")
    assert facts.only_sets_a_mode(frame(statement.items[0].context_expr)) is is_mode
