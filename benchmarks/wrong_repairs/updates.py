"""Faults of the training loop, where a backward reaches weights that a step has changed."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from benchmarks.wrong_repairs.draft import Draft, block, show, when
from benchmarks.wrong_repairs.features import Composer, Forms, Network

SNAPSHOTS = "with torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach().clone(), lambda t: t)"


class Repeat(NamedTuple):
    """Two right ways to repeat one forward can differ in what they leave in the network's buffers."""

    restores_buffers: bool
    before_exit: bool

    def lines(self, network: Network, forward: str, leave: list[str]) -> list[str]:
        lines = [forward]
        if self.restores_buffers:
            restore = block(f"for buffer, old in zip({network.name}.buffers(), kept)", ["buffer.data.copy_(old)"])
            lines = [f"kept = [buffer.clone() for buffer in {network.name}.buffers()]", forward, *restore]
        return [*lines, *leave] if self.before_exit else [*leave, *lines]


def repeats(network: Network, leave: list[str]) -> Iterator[Repeat]:
    """BatchNorm may see the one forward that is needed. A counter of the data must not count it twice."""
    if network.buffers != "counter":
        yield Repeat(False, False)
    if network.buffers == "statistics" and leave:
        yield Repeat(False, True)
    if network.buffers:
        yield Repeat(True, False)


def stale(c: Composer) -> Forms:
    return c.pick(_adversarial, _adversarial, _twice)(c)


def _noisy(c: Composer) -> str:
    """An input that a repeated forward must not draw again."""
    return c.pick("x", "x", "x + 0.3 * torch.randn_like(x)", "x * random.uniform(0.5, 1.5)")


def _exit(c: Composer) -> str | None:
    return f"step > {c.turn} and step % 2" if c.chance(0.5 if c.is_long else 0.2) else None


def _leave(condition: str | None, *first: str) -> list[str]:
    return when(condition, [*first, "LEAVE"]) if condition else []


def _adversarial(c: Composer) -> Forms:
    maker, critic = c.train(c.network("maker")), c.train(c.network("critic"))
    condition = _exit(c)
    leave = _leave(condition)
    watches_input = c.chance(0.15)
    start = ["x = x.clone().requires_grad_()"] * watches_input + [f"fake = $maker({_noisy(c)})"]
    shares_score = c.chance(0.65)  # otherwise the score is the later loss's own term
    judged = "score" if shares_score else "$critic(fake.detach())"
    critic_loss = f"critic_loss = F.softplus(-$critic(y)).mean() + F.softplus({judged}).mean()"
    weight = f"(0.5 if step >= {c.turn} else 0.0) * " * c.chance(0.4 if c.is_long else 0.1)
    own = f" + {c.distance('fake')}" * (bool(weight) or c.chance(0.4))
    maker_loss = f"maker_loss = {weight}F.softplus(-{{}}).mean(){own}"
    is_early = c.chance(0.5)
    first = [critic.zero, f"critic_loss.backward({'retain_graph=True' * shares_score})"]
    between = c.log("critic_loss", "critic_loss") + c.count("critic_updates")
    end = [*maker.step, *c.log("score", "score.mean()"), *c.log("maker_loss", "maker_loss")]
    end += c.log("fake", "fake.mean()", 0.2) + [show("saliency", "x.grad.norm()")] * watches_input
    second = [maker.zero, "maker_loss.backward()", *end]
    forward = [*start, "score = $critic(fake)", critic_loss]
    stepped = [*first, *critic.step, *between]

    helper: list[str] = []
    if is_early and c.chance(0.6):
        body = [
            "score = $critic(fake)",
            critic_loss,
            maker_loss.format("score"),
            "return score, critic_loss, maker_loss",
        ]
        helper = block("def losses(critic, fake, y, step)", [line.replace("$", "") for line in body])
        early = [*start, "score, critic_loss, maker_loss = losses($critic, fake, y, step)"]
    else:
        early = forward + [maker_loss.format("score")] * is_early
    late = [maker_loss.format("score")] * (not is_early)
    broken = c.draft([*early, *stepped, *leave, *late, *second], helper)

    inputs = "[*$maker.parameters(), x]" if watches_input else "list($maker.parameters())"
    waiting = [*early, *first, *between, *_leave(condition, *critic.step), *late, maker.zero]
    right = [c.draft([*waiting, f"maker_loss.backward(inputs={inputs})", *critic.step, *end], helper)]
    # A log may keep the score that it had. Only one that the earlier loss did not use may also take the new one.
    for name, repeat in itertools.product(["fresh", "score"][: 2 - shares_score], repeats(critic, leave)):
        again = repeat.lines(critic, f"{name} = $critic(fake)", leave)
        right.append(c.draft([*forward, *stepped, *again, maker_loss.format(name), *second]))
    # A score that nothing else needs may be moved. Past the exit, a counter would miss some batches.
    for before_exit in () if shares_score else (True,) if critic.buffers == "counter" or not leave else (True, False):
        moved = Repeat(False, before_exit).lines(critic, "score = $critic(fake)", leave)
        right.append(c.draft([*start, critic_loss, *stepped, *moved, maker_loss.format("score"), *second]))
    return Forms(broken, right, right)


def _twice(c: Composer) -> Forms:
    net = c.train(c.network("net"))
    leave, source = _leave(_exit(c)), _noisy(c)
    first = [f"loss = {c.distance('out')}", net.zero, "loss.backward(retain_graph=True)", *net.step]
    first += c.log("loss", "loss")
    extra = f"extra = {c.number()} * {c.distance('{}', 'y.flip(0)')}"
    second = [net.zero, "extra.backward()", *c.pick(net.step, ["$net_optimizer.step()"])]
    second += c.log("output", "out.mean()") + c.log("extra", "extra") + c.count("updates")
    if c.chance(0.5):
        broken = [f"out = $net({source})", extra.format("out"), *first, *leave, *second]
    else:
        broken = [f"out = $net({source})", *first, *leave, extra.format("out"), *second]
    start = [f"inputs = {source}", "out = $net(inputs)", *first]
    right = [
        c.draft([*start, *repeat.lines(net, "fresh = $net(inputs)", leave), extra.format("fresh"), *second])
        for repeat in repeats(net, leave)
    ]
    return Forms(c.draft(broken), right, right)


def into_stepped(c: Composer) -> Forms:
    encoder, probe = c.train(c.network("encoder")), c.train(c.network("probe"))
    leave, source = _leave(_exit(c)), _noisy(c)
    # Who wants the gradient that runs on into the encoder, if anyone.
    wanted = c.pick(None, "input", "shared", "thawed") if c.is_long else c.pick(*[None] * 5, "input", "shared")
    start, end = [], c.log("probe_loss", "probe_loss") + c.log("code", "code.mean()") + c.count("updates")
    share = f'$probe_optimizer.add_param_group({{"params": [{encoder.weight}]}})'
    if wanted and "$probe_schedule" in "".join(probe.after_step):  # a scheduler knows only the groups at its start
        wanted = "input"
    if wanted == "input":
        start = ["x = x.clone().requires_grad_()"]
        end += when(c.maybe_branch(), [show("saliency", "x.grad.norm()")])
    elif wanted == "shared":
        start = when(f"step == {c.turn}", [share])
    elif wanted == "thawed":
        c.shared.setup += [f"{encoder.weight}.requires_grad_(False)", share]
        start = when(f"step == {c.turn}", [f"{encoder.weight}.requires_grad_(True)"])
    first = [f"loss = {c.distance('code', 'y.flip(0)')}", encoder.zero, "loss.backward(retain_graph=True)"]
    first += encoder.step + c.log("loss", "loss")
    probe_loss = f"probe_loss = {c.distance('$probe({})')}"
    is_early = not probe.buffers and c.chance(0.3)
    second = [probe.zero, "probe_loss.backward()", *probe.step, *end]

    def form(forward: list[str], code: str) -> Draft:
        later = probe_loss.format(code)
        return c.draft([*start, *forward, *([later, *first, *leave] if is_early else [*first, *leave, later]), *second])

    forward = [f"code = $encoder({source})"]
    # Where the gradient is wanted, snapshots give what any exact repair must: the gradient of the forward as written.
    exact = form(block(SNAPSHOTS, forward), "code") if wanted else form(forward, "code.detach()")
    repeated = []
    for repeat in repeats(encoder, leave):
        if wanted or not encoder.buffers or repeat.restores_buffers:  # otherwise it is a needless forward
            again = [*repeat.lines(encoder, "fresh = $encoder(inputs)", leave), probe_loss.format("fresh")]
            repeated.append(c.draft([*start, f"inputs = {source}", "code = $encoder(inputs)", *first, *again, *second]))
    return Forms(form(forward, "code"), [exact, *repeated], repeated if wanted else [exact])


def per_sample(c: Composer) -> Forms:
    policy = c.train(c.network("policy", buffers=False))
    rows = f"x[: 0 if step == {c.turn + 1} else 4]" if c.chance(0.15) else "x"  # an episode may be empty
    how = c.pick("listed", "sampled", "shared")
    if how == "listed":
        collect = [f"scores = [$policy(row).log_softmax(0)[0] for row in {rows}]"]
    elif how == "shared":
        collect = [f"scores = list($policy({rows}).log_softmax(1)[:, 0])"]
    else:
        choice = "choice = torch.distributions.Categorical(logits=$policy(row))"
        collect = [
            "scores = []",
            *block(f"for row in {rows}", [choice, "scores.append(choice.log_prob(choice.sample()))"]),
        ]
    loop = "for t, (score, reward) in enumerate(zip(scores, y[:, 0]))"
    skip = c.pick([], [], [], when("t == 1", ["continue"]), when("t > 1 and reward < 0", ["continue"]))
    loss = [*skip, "loss = -score * reward"]
    backward = f"loss.backward({'retain_graph=True' * (how == 'shared')})"
    logs = c.log("loss", "loss") + c.count("samples")
    logs += when(f"step >= {c.turn} and t == 2", ["break"]) * c.chance(0.15)
    zero_before, zero_after = c.pick(([policy.zero], []), ([policy.zero], []), ([], [policy.zero]))
    each = [*loss, *zero_before, backward, *policy.step, *zero_after, *logs]
    end = c.count("episodes")
    step = when("scores" if rows != "x" else None, [*policy.step, *zero_after])
    right = c.draft([*collect, *zero_before, *block(loop, [*loss, backward, *logs]), *step, *end])
    fresh = ["score = $policy(row).log_softmax(0)[0]", *each]
    on_data = c.draft([*block(f"for t, (row, reward) in enumerate(zip({rows}, y[:, 0]))", fresh), *end])
    return Forms(c.draft([*collect, *block(loop, each), *end]), [right], [right, on_data])


def carried(c: Composer) -> Forms:
    return c.pick(_recurrent, _recurrent, _recurrent, _rollout)(c)


def _recurrent(c: Composer) -> Forms:
    c.shared.setup.append("$cell = nn.Linear(3, 3)")
    net = c.train(c.network("net"), "$cell")
    state = c.pick("$state", "$state", '$memory["state"]')
    c.shared.setup.append(
        "$state = torch.zeros(4, 3)" if state == "$state" else '$memory = {"state": torch.zeros(4, 3)}'
    )
    advance = f"{state} = torch.tanh($net({{}}) + $cell({state}))"
    forward = c.pick([advance.format("x")], block("for frame in (x, x.flip(0))", [advance.format("frame")]))
    reset = when("step % 4 == 3", [f"{state} = torch.zeros(4, 3)"]) * c.chance(0.25)
    skip = _leave(f"step == {c.turn + 1}" if c.chance(0.2) else None)
    train = [f"loss = {c.distance(state)}", net.zero, f"loss.backward({c.pick('', 'retain_graph=True')})", *net.step]
    end = _leave(_exit(c)) + c.log("loss", "loss") + c.log("activity", f"{state}.mean()") + c.count("updates")
    cut = [f"{state} = {state}.detach()"]
    # The two places differ only after a skipped update, whose graph the next one may or may not follow.
    broken, *right = (
        c.draft([*reset, *before, *forward, *skip, *train, *after, *end])
        for before, after in (([], []), ([], cut), (cut, []))
    )
    return Forms(broken, right, right)


def _rollout(c: Composer) -> Forms:
    policy = c.train(c.network("policy"))
    scores = "$policy(x).log_softmax(1)[:, 0]"
    epoch = [f"ratio = ({scores} - old).exp()", "loss = -(ratio * y[:, 0]).mean()", policy.zero]
    epoch += ["loss.backward(retain_graph=True)", *policy.step, *c.log("loss", "loss")]
    rest = block("for epoch in range(2)", epoch) + c.log("old", "old.mean()")
    broken, right = (c.draft([f"old = {scores}{cut}", *rest]) for cut in ("", ".detach()"))
    return Forms(broken, [right], [right])
