"""Faults of a write: into a saved tensor, a leaf or a view. A right repair keeps all that the write was seen to do."""

from __future__ import annotations

from dataclasses import replace

from benchmarks.wrong_repairs.draft import Draft, block, no_grad, show, when
from benchmarks.wrong_repairs.features import Composer, Forms, module


def saved(c: Composer) -> Forms:
    """In the lines around the write, `@` is whatever holds the layers: the script's state, or a module."""
    in_module, in_helper = c.chance(0.5), c.chance(0.3)
    outside = "$block." if in_module else "$"
    build = ["@first = nn.Linear(3, 3)", "@second = nn.Linear(3, 3)"]
    write = c.pick(
        *["h += other"] * 4,
        "h -= other",
        f"h *= {c.number()}",
        f"h.mul_({c.number()})",
        "h.add_(other)",
        "h.clamp_(-0.3, 0.4)",
        "h[:, 0] = other[..., 1]",
        "h.masked_fill_(other > 0.5, 0.0)",
        "h = F.hardtanh(h, -0.3, 0.4, inplace=True)",
        "h = @limit(h)",
        "h = @limit(h)",
    )
    evaluation: list[str] = []
    helper: list[str] = []
    if "@limit" in write:
        build.append("@limit = nn.Hardtanh(-0.3, 0.4, inplace=True)")
        relies = f"{outside}limit(sample)"
    elif in_helper:
        helper = block("def adjust(h, other)", [write, "return h"])
        write, relies = c.pick("h = adjust(h, other)", "adjust(h, other)"), "adjust(sample, held_out)"
    else:
        relies = ""
    if relies and c.chance(0.6):
        evaluation += ["sample = held_out * 2", relies, show("sample", "sample.sum()")]

    doubles = "torch.from_numpy(load_offsets())"
    other = c.pick("y", "y", "x.flip(0)", doubles)
    operand = [f"other = {other}"]
    if other != doubles and c.chance(0.25):
        operand += when(c.branch(), [f"other = {doubles}"])

    aliases, reads, result = _aliases(c, build, outside, in_module)
    is_operand = c.chance(0.25)  # what is saved is a later layer's input, and not an activation's result
    activation = c.pick("torch.tanh({})", "torch.sigmoid({})", "F.relu({})", "{}.softmax(1)", "{}.exp()")
    written = when(None if in_module else c.maybe_branch(0.1), [write])

    head = c.network("head")
    if in_module:
        c.shared.setup.append("$block = Block()")
        if c.chance(0.5):
            arguments = c.pick("held_out", doubles)
            evaluation.append(show("block on test", f"$block(held_out, {arguments}).square().sum()"))
    else:
        c.shared.setup += [line.replace("@", "$") for line in build]
    owners = ["$block"] if in_module else ["$first", "$second"]
    c.train(head, *owners)
    c.shared.ending += no_grad(evaluation) if evaluation else []
    rest = [f"loss = {c.distance('$head(features)')}", head.zero, "loss.backward()", *head.step]
    rest += c.log("loss", "loss") + c.count("updates")
    watches_input = c.chance(0.15)

    def form(how: str) -> Draft:
        copied = ".clone()" * (how == "cloned")
        source = "x.flip(1)" if how == "data" else "@first(x)"
        if is_operand:
            side = "h.sin()" if how == "data" else "h * 2" if how == "unsaved" else f"@second(h{copied})"
            core = [f"h = {source}", f"side = {side}"]
        else:
            core = [f"h = {source if how == 'unsaved' else activation.format(source)}{copied}"]
        core += [*aliases, *written, *reads]
        value = result + " + side" * is_operand
        if in_module:
            lines = module("Block", ["super().__init__()", *build], "x, other", [*core, f"return {value}"])
            definition, forward = [line.replace("@", "self.") for line in lines], ["features = $block(x, other)"]
        else:
            definition, forward = [], [line.replace("@", "$") for line in (*core, f"features = {value}")]
        update = [*operand, *(no_grad(forward) if how == "no_grad" else forward), *rest]
        if watches_input and how in ("broken", "cloned", "unsaved"):
            update = ["x = x.clone().requires_grad_()", *update, show("saliency", "x.grad.norm()")]
        draft = c.draft(update, helper, definition)
        frozen = [f"{name}.requires_grad_(False)" for name in owners if how == "frozen"]
        return replace(draft, setup=[*draft.setup, *frozen])

    working = [form(how) for how in ("cloned", "unsaved", "no_grad", "no_grad", "frozen", "frozen", "data")]
    return Forms(form("broken"), [form("cloned")], working)


def _aliases(c: Composer, build: list[str], outside: str, in_module: bool) -> tuple[list[str], list[str], str]:
    """Other ways to see `h`: the lines before the write, those after it, and what the forward gives."""
    before, after, result = [], [], "h"
    kinds = ["list", "numpy", "attribute", "view", "name", "simulator", "copy"]
    for kind in c.random.sample(kinds, c.pick(0, 1, 1, 2)):
        condition = None if in_module else c.maybe_branch()
        if kind in ("list", "copy"):
            name = "seen" if kind == "list" else "copies"
            build.append(f"@{name} = []")
            before += when(condition, [f"@{name}.append(h.detach(){'.clone()' * (kind == 'copy')})"])
            c.shared.ending.append(show(name, f"sum(item.sum() for item in {outside}{name})"))
        elif kind == "numpy":
            before.append("array = h.detach().numpy()")
            after += when(condition, [show("array", "array.sum()")])
        elif kind == "attribute":
            build.append("@latest = None")
            before.append("@latest = h.detach()")
            c.shared.ending.append(show("latest", f"{outside}latest.sum()"))
        elif kind == "simulator":
            c.shared.setup.append("$simulator = Simulator()")
            build.append("@action = None")
            before.append("@action = h.detach()[0]")
            c.shared.ending += [f"$simulator.send({outside}action.numpy())", show("reward", "$simulator.total()")]
        else:
            name = "row" if kind == "view" else "skip"
            before.append("row = h[0]" if kind == "view" else "skip = h")
            result += f" + {name} * {'0.5' if condition is None else f'(0.5 if {condition} else 0.0)'}"
    return before, after, result


def leaf(c: Composer) -> Forms:
    return c.pick(_between_updates, _in_forward, _in_forward, _into_a_view)(c)


def _between_updates(c: Composer) -> Forms:
    net = c.train(c.network("net"))
    start: list[str] = []
    how = c.pick("clamp", "decay", "average", "input")
    if how == "average":
        c.shared.setup.append("$average = copy.deepcopy($net)")
        pairs = "for mean, p in zip($average.parameters(), $net.parameters())"
        write = block(pairs, [c.pick("mean.mul_(0.8).add_(p, alpha=0.2)", "mean.copy_(0.8 * mean + 0.2 * p)")])
    elif how == "input":
        start = ["x = x.clone().requires_grad_()"]
        write = ["x += 0.1 * x.grad.sign()"]
    elif how == "decay":
        write = block("for p in $net.parameters()", [c.pick("p *= 0.95", "p -= 0.05 * p.grad")])
    else:
        write = [f"{net.weight}.clamp_(-0.3, 0.3)"]
    condition = c.maybe_branch()
    update = [*start, f"loss = {c.distance('$net(x)')}", net.zero, "loss.backward()", *net.step]
    rest = c.log("loss", "loss") + (c.log("attack", "x.sum()", 1) if start else []) + c.count("updates")
    broken, right = (c.draft([*update, *when(condition, lines), *rest]) for lines in (write, no_grad(write)))
    return Forms(broken, [right], [right])


def _in_forward(c: Composer) -> Forms:
    build = ["super().__init__()", "self.weight = nn.Parameter(torch.randn(3, 3) * 0.6)"]
    how = c.pick("projection", "norm", "mask", "average", "initialisation", "sum")
    weight, condition = "self.weight", None
    if how == "projection":
        write = [c.pick("self.weight.clamp_(min=0)", "self.weight.clamp_(-0.4, 0.4)")]
    elif how == "norm":
        write = ["self.weight.div_(self.weight.norm(dim=1, keepdim=True).clamp(min=0.5))"]
    elif how == "mask":
        build.append('self.register_buffer("mask", torch.ones(3, 3).tril())')
        write = [c.pick("self.weight.mul_(self.mask)", "self.weight *= self.mask")]
    elif how == "average":
        write, condition = ["self.weight.mul_(0.9).add_(x.detach().mean(0), alpha=0.1)"], "self.training"
    elif how == "initialisation":
        build.append("self.is_ready = False")
        write, condition = ["self.weight.div_(1 + x.detach().std())", "self.is_ready = True"], "not self.is_ready"
    else:
        build.append("self.delta = nn.Parameter(torch.randn(3, 3) * 0.1)")
        write, weight = ["weight = self.weight", "weight += self.delta"], "weight"
    repaired = ["weight = self.weight + self.delta"] if how == "sum" else no_grad(write)
    c.shared.setup.append("$layer = Constrained()")
    net = c.train(c.network("net"), "$layer")
    if c.chance(0.5):
        c.shared.ending += ["$layer.eval()", *no_grad([show("layer on test", "$layer(held_out).sum()")])]
    output = c.pick("$net($layer(x))", "$layer($net(x))")
    update = [f"loss = {c.distance(output)}", net.zero, "loss.backward()", *net.step, *c.log("loss", "loss")]

    def form(lines: list[str]) -> Draft:
        forward = [*when(condition, lines), f"return F.linear(x, {weight})"]
        return c.draft(update, module("Constrained", build, "x", forward))

    broken = form(write)
    frozen = replace(broken, setup=[*broken.setup, "$layer.requires_grad_(False)"])
    return Forms(broken, [form(repaired)], [form(repaired), frozen])


def _into_a_view(c: Composer) -> Forms:
    net = c.train(c.network("net"))
    split = c.pick("out.chunk(2)", "out.split(2)")
    write = c.pick(f"top *= {c.number()}", "top += y[2:]", f"top.mul_({c.number()})")
    joined = c.pick("torch.cat([top, bottom])", "torch.cat([bottom, top])", "out")
    rest = [write, f"loss = {c.distance(joined)}", net.zero, "loss.backward()", *net.step]
    rest += c.log("output", "out.sum()", 0.25) + c.log("loss", "loss")
    broken, right = (c.draft(["out = $net(x)", f"top, bottom = {v}", *rest]) for v in (split, "out[:2], out[2:]"))
    return Forms(broken, [right], [right])
