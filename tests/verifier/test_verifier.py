"""Wrong repairs of golden programs, each with the reason for which it must be rejected."""

import re
from pathlib import Path

import pytest

from rewriter.repair.by_hand import judge, open_pair
from rewriter.verifier.alignment import Alignment

GOLDEN = Path(__file__).parents[2] / "golden"
RESIDUAL, ADD = "out-of-place/residual_after_relu", "out = out + (x.flip(-1) if gated else x)"
GENERATOR, PER_SAMPLE = (
    "recompute-forward/thread_003_generator_twice",
    "accumulate-then-step/thread_002_step_per_sample",
)
FOLLOWERS, LOGGED = "delay-step/clipping_and_target_follow_the_step", "recompute-forward/old_score_is_logged"
RESTORED, TRUNK = "delay-step/noise_is_taken_out_too_early", "detach-state/trunk_serves_two_updates"
KEYED = "recompute-forward/cache_is_keyed_by_value"
MASKED = "accumulate-then-step/mask_follows_the_step"

# The case, the text to change in its after.py, the wrong text, and what the verdict must say.
WRONG = [
    (
        RESIDUAL,
        ADD,
        "out = out + (x.flip(-1) if gated else x).detach()",
        r"step 1 of optimizer, .* net\.0\.conv\.weight",
    ),
    (RESIDUAL, ADD, "out = out + 1.001 * (x.flip(-1) if gated else x)", "step 1 of optimizer"),
    (RESIDUAL, ADD, "out += x.flip(-1) if gated else x  # unchanged", "on plain torch"),
    (RESIDUAL, "    if step == 40:", "    if step == 4:", "takes 5 steps"),
    (RESIDUAL, "lr=0.05", "lr=0.06", "other settings"),
    (RESIDUAL, "mean().backward()", "mean().add(1).backward()", "losses differ"),
    (RESIDUAL, "        break", "        break\n    if step == 30:\n        net = None", "raises TypeError"),
    (RESIDUAL, "        break", "        break\n    if step == 50:\n        net = None", "never ran"),
    ("out-of-place/autocast_keeps_dtype", "(h + x).to(h.dtype)", "h + x", "float32"),
    (
        "out-of-place/parameter_alias_in_function",
        "gain = gain * 0.5",
        "with torch.no_grad(): gain *= 0.5",
        "gradient of scale",
    ),
    (
        "clone-saved/write_only_logged",
        "activation += 1",
        "activation = activation + 1",
        "no longer reads the same values",
    ),
    (
        "clone-saved/write_read_after_the_warm_up",
        "p += 0.1",
        "p = p + 0.1",
        "backward 41",
    ),
    ("clone-saved/silent_data_write", "h.data.round_()", "h = h.round()", "is gone"),
    (
        GENERATOR,
        "netG.zero_grad()\n    fake = netG(noise)",
        "netG.zero_grad()\n    fake = netG(torch.randn(6, 3))",
        "differs",
    ),
    (GENERATOR, "netG.zero_grad()\n    fake = netG(noise)", "netG.zero_grad()\n    fake = fake.detach()", "is gone"),
    (GENERATOR, "netG.zero_grad()\n    fake = netG(noise)", "fake = netG(noise)", "is 2 times"),
    (PER_SAMPLE, "loss = -g * logprob", "loss = -g * logprob / 3", "0.333 times the sum"),
    ("accumulate-then-step/scheduler_and_scaler", "        scheduler.step()\n", "", "other settings"),
    ("accumulate-then-step/scheduler_and_scaler", "parameters(), 0.1)", "parameters(), 9.0)", "same clipping"),
    ("accumulate-then-step/skipped_samples", "if has_gradients:", "if has_gradients and episode_is_long:", "NameError"),
    ("delay-step/losses_from_another_method", "inputs=list(self.painter.parameters())", "", "critic_optimizer"),
    ("guard-leaf-write/update_by_hand", "w -= 0.1 * w.grad", "w -= 0.2 * w.grad", "with real steps"),
    (
        "guard-leaf-write/clamp_before_each_forward",
        "p.clamp_(-0.3, 0.3)",
        "p = p.clamp(-0.3, 0.3)",
        "with real steps",
    ),
    (FOLLOWERS, "clamp_(-0.2, 0.2)", "clamp_(-0.1, 0.1)", "with real steps"),
    (FOLLOWERS, "judge.weight.data, 0.1)", "judge.weight.data, 0.2)", "`weight` of Linear number 3|reads the same"),
    (LOGGED, "new_score", "score", "another state of the weights"),
    (LOGGED, "    maker_optimizer.step()", "    maker_optimizer.step()\n    print()", "it prints"),
    (MASKED, "samples += 1", "samples += 2", "it prints"),
    (MASKED, "samples += 1", "samples += 1\n        policy[0].weight.data.mul_(mask)", "now gets `mul_"),
    (
        "recompute-forward/autocast_shares_cast_weights",
        "        maker_loss =",
        "        judge(x)\n        maker_loss =",
        "feeds no backward",
    ),
    ("detach-state/keep_detached", "hidden = cell(x, hidden)", "hidden = cell(x, hidden.detach())", "gradient"),
    ("detach-rollout/ratio_under_dropout", "/ old_prob", "/ actor(states)[:, 0]", "gradient"),
]
# Wrong in ways that are easier to say as a change to before.py.
WRONG_FROM_BEFORE = [
    ("recompute-forward/cached_table", ".mean().backward()", ".mean().backward(retain_graph=True)", "only silenced"),
    ("recompute-forward/forward_outside_the_loop", "lr=0.1)", "lr=0.1, fused=True)", "settings|only silenced"),
    ("recompute-forward/forward_outside_the_loop", "    optimizer.step()", "optimizer.step()", "takes 1 steps"),
    (
        "recompute-forward/derived_from_an_argument",
        ".exp() + floor",
        ".exp().detach().requires_grad_() + floor",
        "is gone",
    ),
    ("out-of-place/keep_after_linear", "out += x", "out = out + x", "does not fail"),
    (RESTORED, "    loss.backward()", "    net(x).square().mean().backward()", "with real steps"),
    (KEYED, "lengths.rsqrt()", "lengths.detach().rsqrt()", "AttributeError"),
    (TRUNK, "cell(x, state)", "cell(x, torch.zeros(4, 3))", "differs"),
]
# Right, but not what a codemod writes. Each is a list of changes to before.py.
BY_HAND = {
    KEYED: [
        ("torch.equal(lengths, self.key):\n            weights = self.weights\n        else", "True"),
        ("self.key = lengths.detach()\n            ", ""),
    ],
    TRUNK: [("cell(x, state)", "cell(x, state.detach())")],
    "clone-saved/layer_is_given_a_leaf": [("inplace=True", "")],
    "clone-saved/hook_writes_the_output": [("    output[:, 0] = 0", "    return output * (torch.arange(4) > 0)")],
    "take-gradients-early/mean_over_tasks": [
        ("net(-x).square().mean()", "torch.autograd.grad(net(-x).square().mean(), list(net.parameters()))"),
        (
            "torch.stack(losses).mean().backward()",
            "for p, a, b in zip(net.parameters(), *losses): p.grad = (a + b) / 2",
        ),
    ],
    "recompute-forward/log_probs_are_replayed": [
        ("scores[action]", "(state, action)"),
        ("torch.stack(log_probs)", "torch.stack([policy(s).log_softmax(0)[a] for s, a in log_probs])"),
    ],
}


@pytest.fixture
def verdict(pool, project):
    def of(before, after):
        root = project({"before.py": before, "after.py": after})
        return judge(open_pair(root / "before.py", root / "after.py", pool.settings), pool, print)

    return of


def text(case, name):
    path = GOLDEN / case / name
    return (path if path.exists() else path.with_name("before.py")).read_text()


@pytest.mark.parametrize(
    ("source", "case", "old", "new", "reason"),
    [("after.py", *row) for row in WRONG] + [("before.py", *row) for row in WRONG_FROM_BEFORE],
)
def test_a_wrong_repair_is_rejected(verdict, source, case, old, new, reason):
    assert old in text(case, source)
    found = verdict(text(case, "before.py"), text(case, source).replace(old, new))
    assert not found.accepted
    assert re.search(reason, found.reason), found.reason


@pytest.mark.parametrize(
    ("case", "relation"),
    [
        (GENERATOR, "same"),
        (PER_SAMPLE, "summed"),
        ("guard-leaf-write/update_by_hand", "leaf"),
        ("detach-state/thread_003_lstm_actor_critic", "truncated"),
        ("detach-rollout/advantages_attached_too", "constant"),
    ],
)
def test_the_relation_of_a_right_repair_is_inferred(verdict, case, relation):
    found = verdict(text(case, "before.py"), text(case, "after.py"))
    assert (found.accepted, found.relation) == (True, relation), found.reason
    assert found.proof.largest_difference < 1e-5


@pytest.mark.parametrize("case", BY_HAND)
def test_a_textbook_repair_is_accepted(verdict, case):
    before = after = text(case, "before.py")
    for old, new in BY_HAND[case]:
        assert old in after
        after = after.replace(old, new)
    found = verdict(before, after)
    assert found.accepted, found.reason


def test_a_quick_program_runs_to_its_end_and_an_endless_one_for_twenty_updates(verdict):
    pair = [text(RESIDUAL, name) for name in ("before.py", "after.py")]
    assert verdict(*pair).proof.updates == 41
    assert verdict(*(program.replace("step == 40", "step < 0") for program in pair)).proof.updates == 20


def test_a_graph_that_grows_with_each_update_is_not_followed_to_a_far_end(verdict):
    program = """
        import torch
        net = torch.nn.Linear(3, 3)
        optimizer = torch.optim.SGD(net.parameters(), lr=0.01)
        total = 0
        for x in torch.randn(300, 3):
            total = total + net(x).square().sum()
            optimizer.zero_grad()
            total.backward()
            optimizer.step()
    """
    assert verdict(program, program + "        total = total.detach()\n").proof.updates == 20


def test_a_change_in_a_branch_that_never_ran_is_not_passed(verdict):
    branch = "        if not gated:\n            out = out * 2\n        return out"
    before, after = (text(RESIDUAL, name).replace("        return out", branch) for name in ("before.py", "after.py"))
    found = verdict(before, after.replace("out * 2", "out * 3"))
    assert not found.accepted
    assert "never ran" in found.reason


def test_a_layer_of_zeros_does_not_hide_a_cut_gradient(verdict):
    program = """
        import torch
        stem, branch = torch.nn.Linear(3, 3), torch.nn.Linear(3, 3)
        torch.nn.init.zeros_(branch.weight)
        h = stem(torch.randn(4, 3))
        {}
        h.square().sum().backward()
    """
    assert not verdict(program.format("h += branch(h)"), program.format("h = h + branch(h.detach())")).accepted


def test_what_cannot_be_judged_is_said_and_never_passed(verdict):
    program = """
        import torch

        class Checkpoint(torch.autograd.Function):
            @staticmethod
            def forward(ctx, function, x):
                ctx.run_function = function
                return function(x)

            @staticmethod
            def backward(ctx, gradient):
                return None, gradient

        net, x = torch.nn.Linear(3, 3), torch.randn(4, 3)
        h = Checkpoint.apply(torch.clone, net(x)).tanh()
        {}
        h.sum().backward()
    """
    found = verdict(program.format("h += 1"), program.format("h = h + 1"))
    assert not found.accepted and not found.judged
    assert "checkpointing that is not torch's own" in found.reason and "cannot be judged" in found.reason


def test_unseeded_noise_is_reported_as_such(verdict):
    noise = "net(T.randn(4, 2, 6) * __import__('secrets').randbelow(10**6) / 10**6)"
    before, after = (text(RESIDUAL, name).replace("net(T.randn(4, 2, 6))", noise) for name in ("before.py", "after.py"))
    found = verdict(before, after)
    assert not found.accepted
    assert "other gradients on each run" in found.reason


def test_gradients_that_are_all_zero_prove_nothing(verdict):
    before, after = (text(RESIDUAL, name).replace(".mean()", ".mean().mul(0)") for name in ("before.py", "after.py"))
    assert "proves nothing" in verdict(before, after).reason


def test_a_cut_is_not_passed_while_the_optimizer_behind_it_has_yet_to_step(verdict):
    program = """
        import torch
        body, head = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)
        late, early = (torch.optim.SGD(part.parameters(), lr=0.1) for part in (body, head))
        for step, x in enumerate(torch.randn(5000, 4, 3)):
            features = body(x).tanh()
            {}
            early.zero_grad()
            head(features).square().mean().backward()
            early.step()
            if step >= 4000:
                late.step()
    """
    found = verdict(program.format("features += 1"), program.format("features = features.detach() + 1"))
    assert not found.accepted
    assert "took no step in this run" in found.reason
    assert verdict(program.format("features += 1"), program.format("features = features + 1")).accepted


ENDLESS = """
    import itertools, torch
    maker, judge = torch.nn.Linear(3, 3), torch.nn.Linear(3, 1)
    making, judging = (torch.optim.SGD(part.parameters(), lr=0.01) for part in (maker, judge))
    for step in itertools.count():
        x = torch.randn(4, 3)
        {}
"""
TWO_STEPS = "score = judge(maker(x)).mean(); judging.zero_grad(); score.backward(retain_graph=True); {}"
LATE_EXIT = "\n        if step > 10**6:\n            continue\n        making.zero_grad(); {}; making.step()"
LATE_READ = "h = first = maker(x).tanh(); {}; making.zero_grad(); h.sum().backward(); making.step()"
LATE_READ += "\n        if step > 10**6:\n            print(first)"


@pytest.mark.parametrize(
    ("before", "after", "reason"),
    [
        (LATE_READ.format("h += 1"), LATE_READ.format("h = h + 1"), "is read later as `first`"),
        (
            TWO_STEPS.format("judging.step()") + LATE_EXIT.format("score.backward()"),
            TWO_STEPS.format("pass") + LATE_EXIT.format("score.backward(inputs=[*maker.parameters()]); judging.step()"),
            "`judging.step()` no longer comes before",
        ),
    ],
)
def test_what_rests_on_a_line_that_did_not_run_is_not_judged(verdict, before, after, reason):
    found = verdict(*(ENDLESS.format(body.replace("; ", "\n        ")) for body in (before, after)))
    assert not found.accepted and not found.judged
    assert reason in found.reason


def test_the_time_and_the_date_in_a_log_are_no_difference(verdict):
    log = "    print(f'{time.perf_counter() - start:.3f}', datetime.datetime.now(), os.getpid())\n    if step == 40:"
    head = "import datetime, os, time\nstart = time.perf_counter()\n"
    pair = (head + text(RESIDUAL, name).replace("    if step == 40:", log) for name in ("before.py", "after.py"))
    assert verdict(*pair).accepted


def test_a_line_that_only_gains_a_copy_repeats_no_forward():
    old = "def run(x):\n    return drop(net(x))\n"
    assert not Alignment({"a.py": (old, old.replace("net(x)", "net(x).clone()"))}).repeats
    assert Alignment({"a.py": (old, old.replace("net(x)", "net(net(x))"))}).repeats
