"""Programs that do something new after step 30. Only five steps run, so the source alone must show what is right."""

import textwrap

import pytest

from benchmarks.wrong_repairs.product import Product

HEAD = """import torch
from torch import nn
G = nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 4))
D = nn.Sequential(nn.Linear(4, 8), nn.BatchNorm1d(8), nn.Tanh(), nn.Linear(8, 1))
og, od = torch.optim.SGD(G.parameters(), lr=0.1), torch.optim.SGD(D.parameters(), lr=0.1)
"""
LOOP = "for step, x in enumerate(torch.randn(40, 5, 4)):\n"
GAN = """
    fake = G(x)
    score = D(fake)
    od.zero_grad()
    (score.mean() - D(x).mean()).backward(retain_graph=True)
    od.step()
    if step > 30:
        {between}
    loss = score.square().mean()
    if step > 30:
        {term}
    og.zero_grad()
    loss.backward()
    og.step()
    if step > 30:
        {after}
"""
PROBE = """
    z = G(x)
    {clear}
    z.square().mean().backward(retain_graph=True)
    og.step()
    od.zero_grad()
    D(z).square().mean().backward()
    od.step()
    if step == 30:
        {late}
"""
PER_SAMPLE = """
    outputs = [G(row).sum() for row in x]
    for t, output in enumerate(outputs):
        if step > 30:
            {ahead}
        og.zero_grad()
        output.backward()
        og.step()
        if step > 30:
            {after}
"""


@pytest.fixture(scope="module")
def fix():
    with Product(steps=5) as product:

        def fix(body, **lines):
            names = ("between", "term", "after", "late", "ahead")
            text = HEAD + LOOP + body.lstrip("\n").format(**{**dict.fromkeys(names, "pass"), **lines})
            edited, result = product.fix(text, unsafe_fixes=False)
            return None if edited == text else textwrap.dedent(edited.partition(LOOP)[2]), result.findings[0]

        yield fix


def test_a_logged_score_keeps_its_value_and_a_late_term_takes_the_new_one(fix):
    edited, _ = fix(GAN, term="loss = loss + score.var()", after="print(score.mean())")
    assert "new_score = D(fake)\nloss = new_score.square()" in edited
    assert "loss + new_score.var()" in edited
    assert "print(score.mean())" in edited


def test_a_forward_is_not_repeated_after_a_late_switch_of_mode(fix):
    edited, finding = fix(GAN, between="D.eval()")
    assert finding.rule == "delay-step"
    assert edited.index("loss.backward(inputs=") < edited.index("od.step()\nif step > 30:\n    D.eval()")


def test_a_delayed_step_is_still_taken_before_a_late_exit(fix):
    edited, _ = fix(
        GAN.replace("    od.step()\n", "    od.step()\n    D.train(step < 99)\n    if step < 0: D.eval()\n"),
        between="continue",
    )
    assert "if step > 30:\n    od.step()\n" in edited
    assert edited.count("od.step()") == 2


def test_a_needless_gradient_is_cut(fix):
    assert "D(z.detach())" in fix(PROBE, clear="og.zero_grad()")[0]


@pytest.mark.parametrize(
    "lines",
    [
        {"clear": "og.zero_grad()", "late": "od.add_param_group({'params': G.parameters()})"},
        {"clear": "og.zero_grad()", "late": "print(G[0].weight.grad)"},
        {"clear": "og.zero_grad()", "late": "G[0].weight.register_hook(print)"},
        {"clear": "if step < 30: og.zero_grad()"},
    ],
)
def test_a_gradient_that_is_wanted_later_is_not_cut(fix, lines):
    edited, finding = fix(PROBE, **lines)
    assert edited is None
    assert "cuts a gradient" in finding.reason


def test_a_late_clamp_leaves_the_loop_with_its_step_and_logging_stays(fix):
    edited, _ = fix(PER_SAMPLE + "        print(t)\n", after="G[0].weight.data.clamp_(-1, 1)")
    assert edited.index("print(t)") < edited.index("og.step()") < edited.index("clamp_")


@pytest.mark.parametrize(
    "lines", [{"ahead": "og.param_groups[0]['lr'] = 0.1 / (t + 1)"}, {"after": "print(t, G[0].weight.norm())"}]
)
def test_a_step_stays_in_its_loop_if_a_late_line_needs_both_sample_and_weights(fix, lines):
    edited, finding = fix(PER_SAMPLE, **lines)
    assert edited is None
    assert "cannot leave the loop" in finding.reason


def test_of_a_tuple_assignment_only_the_needed_half_is_repeated(fix):
    body = """
    g_loss, d_loss = 0, 0
    fake = G(x)
    d_loss += D(fake.detach()).mean() - D(x).mean()
    g_loss += D(fake).square().mean()
    print(g_loss.item())
    od.zero_grad()
    d_loss.backward()
    od.step()
    og.zero_grad()
    g_loss.backward()
    og.step()
    """
    edited, _ = fix(body.rstrip(" "))
    assert edited.count("d_loss = 0") == 1
    assert "od.step()\ng_loss = 0\n" in edited


def test_a_new_forward_that_goes_unused_is_pointed_at(fix):
    body = """
    out = G(x)
    out.sum().backward()
    G[0].weight.data.add_(0.1)
    perturbed = G(x)
    out.square().sum().backward()
    og.step()
    """
    edited, finding = fix(body.rstrip(" "))
    assert edited is None
    assert "`perturbed` at train.py:10" in finding.reason


def test_a_parameter_write_with_two_readings_gets_both_and_no_edit(fix):
    body = """
    def forward(x):
        G[0].bias.mul_(0.5)
        return G(x)
    forward(x).sum().backward()
    og.step()
    """
    edited, finding = fix(body.rstrip(" "))
    assert edited is None
    assert "torch.no_grad()" in finding.reason and "local variable" in finding.reason


def test_of_a_helpers_results_only_the_loss_is_bound_again(fix):
    body = """
    def losses():
        score = D[0](G(x))
        return score, score.mean(), score.square().mean()
    score, d_loss, g_loss = losses()
    od.zero_grad()
    d_loss.backward(retain_graph=True)
    od.step()
    og.zero_grad()
    g_loss.backward()
    og.step()
    if step > 30:
        print(score, g_loss)
    """
    edited, _ = fix(body.rstrip(" "))
    assert "new_score, d_loss, g_loss = losses()" in edited


def test_a_repeat_enters_every_mode_of_its_original_and_no_file(fix):
    inside = "    with torch.autocast('cpu', enabled=step > 30):\n        with {}:\n            score = D(fake)\n"
    edited, _ = fix(GAN.replace("    score = D(fake)\n", inside.format("torch.enable_grad()")))
    assert "with torch.autocast('cpu', enabled=step > 30), torch.enable_grad():" in edited
    edited, finding = fix(GAN.replace("    score = D(fake)\n", inside.format("open('log', 'w')")))
    assert (edited.count("open("), finding.rule) == (1, "delay-step")


def test_a_step_is_not_delayed_past_a_helpers_late_look_at_the_weights(fix):
    helper = "    def weight():\n        if step > 30:\n            return D(x).mean().item()\n        return 1\n"
    body = GAN.replace("    loss = score.square().mean()", "    loss = score.square().mean() * weight()")
    edited, finding = fix(helper + body, between="D.eval()")
    assert edited is None
    assert "no longer comes before" in finding.reason


def test_a_tensor_that_a_late_penalty_differentiates_is_not_detached(fix):
    penalty = (
        "    loss = D(z).square().mean()\n    if step > 30:\n        torch.autograd.grad(loss, z)\n    loss.backward()"
    )
    edited, _ = fix(PROBE.replace("    D(z).square().mean().backward()", penalty), clear="og.zero_grad()")
    assert "loss.backward(inputs=" in edited


def test_a_value_that_the_next_round_reads_as_the_old_one_is_not_rebound(fix):
    body = """
    def evaluate(x):
        return D(x), G(x)
    value, old = evaluate(x)
    for _ in range(2):
        og.zero_grad()
        (G(x) - old.detach()).exp().mean().backward()
        og.step()
        od.zero_grad()
        value.square().mean().backward(retain_graph=True)
        od.step()
    """
    edited, _ = fix(body.rstrip(" "))
    assert edited.count("value, old = ") == 1
    assert "value, new_old = evaluate(x)" in edited


def test_a_step_is_not_delayed_past_a_late_call_of_a_callback(fix):
    once = "    weigh = globals().get('weigh')\n    with open('log', 'w'):\n        score = "
    edited, finding = fix(GAN.replace("    score = ", once), term="loss = loss * weigh()")
    assert edited is None
    assert "no longer comes before" in finding.reason


def test_a_tensor_that_gets_a_hook_late_is_not_replaced(fix):
    body = PROBE.replace("    od.zero_grad()", "    if step > 30:\n        z.register_hook(print)\n    od.zero_grad()")
    edited, finding = fix(body, clear="og.zero_grad()")
    assert (edited, finding.status) == (None, "unrepaired")


def test_no_grad_does_not_cover_a_helper_that_keeps_a_graph_late(fix):
    body = """
    penalties = []
    def bound():
        if step > 30:
            penalties.append(G[0].bias.square().sum())
        return 0.3
    G[0].weight.clamp_(-0.3, bound())
    og.zero_grad()
    (G(x).square().mean() + sum(penalties)).backward()
    og.step()
    """.rstrip(" ")
    edited, finding = fix(body)
    assert edited is None
    assert "may keep a tensor" in finding.reason
    assert "no_grad" in fix(body.replace("penalties.append(G[0].bias.square().sum())", "return 0.1"))[0]


CHOSEN_BY_NAME = """import torch

def optimizer_for(kind, model):
    weights = list(model.parameters())
    if kind == "adam":
        optimizer = torch.optim.Adam(weights, 0.1)
    elif kind == "sgd":
        {other}
    return optimizer

body = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh())
for kind in ["adam"]:
    features, head = body(torch.randn(8, 4)), torch.nn.Linear(4, 1)
    optimizer = optimizer_for(kind, head)
    for _ in range(5):
        optimizer.zero_grad()
        head(features).square().mean().backward()
        optimizer.step()
"""


@pytest.mark.parametrize(
    ("other", "may_cut"),
    [
        ("optimizer = torch.optim.SGD(weights, 0.1)", True),
        ("optimizer = torch.optim.SGD([*weights, *body.parameters()], 0.1)", False),
        ("weights += body.parameters()\n        optimizer = torch.optim.SGD(weights, 0.1)", False),
    ],
)
def test_another_kind_of_optimizer_may_or_may_not_train_the_same_weights(product, other, may_cut):
    after, result = product.fix(CHOSEN_BY_NAME.format(other=other), unsafe_fixes=True)
    assert result.findings
    assert ("detach()" in after) == may_cut
