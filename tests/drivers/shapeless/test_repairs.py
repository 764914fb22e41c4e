"""On stand-ins, the verifier tells a right repair from a tempting wrong one."""

import pytest

from rewriter.protocol.request import TraceOptions
from rewriter.verifier.rejection import Rejected

GAN = """
    import argparse, torch, zoo
    parser = argparse.ArgumentParser()
    parser.add_argument("--refine", action="store_true")
    args = parser.parse_args()
    painter, judge, refiner = zoo.Painter().cuda(), zoo.Judge().cuda(), zoo.Refiner().cuda()
    painting = torch.optim.Adam([*painter.parameters(), *refiner.parameters()])
    judging = torch.optim.Adam(judge.parameters())
    for real, _ in zoo.pictures():
        fake = painter(torch.randn(64, 100))
        if args.refine:
            fake = refiner(fake)
        score = judge(fake)
        judging.zero_grad()
        (score - judge(real)).mean().backward(retain_graph=True)
        judging.step()
        painting.zero_grad()
        loss = -score.mean() + 1e-6 * (fake - real).abs().mean()
        loss.backward()  # suspect
        painting.step()
"""
DELAY_STEP = [("    judging.step()\n", ""), ("    painting.step()", "    judging.step()\n    painting.step()")]


def test_a_recomputed_forward_is_accepted(drive):
    assert len(drive(GAN).verify(("-score.mean()", "-judge(fake).mean()")).parameters) == 4


@pytest.mark.parametrize(
    "replacements",
    [
        pytest.param([("-score.mean()", "-score.detach().mean()")], id="cuts the gradient"),
        pytest.param([("-score.mean()", "-judge(painter(torch.randn(64, 100))).mean()")], id="redraws the noise"),
        pytest.param(
            [("-score.mean()", "-judge(fake).mean()"), ("(fake - real)", "(fake.data - real)")], id="small term"
        ),
        pytest.param(DELAY_STEP, id="leaks a loss into the other network"),
    ],
)
def test_a_wrong_repair_is_rejected(drive, replacements):
    with pytest.raises(Rejected, match=r"painting|judging"):
        drive(GAN).verify(*replacements)


def test_a_repair_for_the_default_options_alone_fails_in_a_variant(drive):
    driven = drive(GAN)
    repair = [*DELAY_STEP, ("loss.backward()", "loss.backward(inputs=list(painter.parameters()))")]
    driven.verify(*repair)
    [variant] = driven.driver.variants
    with pytest.raises(Rejected, match="painting"):
        driven.verify(*repair, program=variant)


def test_data_is_the_same_whichever_statement_looks_at_it_first(drive):
    program = """
    import torch, zoo
    class Coder(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Conv1d(3, 3, 1))
        def forward(self, x):
            return self.layers(x.permute(0, 2, 1))
    net = Coder()
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in zoo.signals():
        out = net(x)
        (out - x).abs().mean().backward(retain_graph=True)
        optimizer.step()
        out.mean().backward()  # suspect
        optimizer.step()
    """
    assert drive(program).verify(("out.mean()", "net(x).mean()")).largest == 0


def test_a_branch_that_is_not_taken_does_not_count_as_run(drive):
    late = (
        "        if len(str(real)) < 0:\n            painting.add_param_group({})  # late\n        painting.zero_grad()"
    )
    driven = drive(GAN.replace("        painting.zero_grad()", late))
    [site], [suspect] = driven.marked("# late"), driven.marked("# suspect")
    lines = ((site.file, site.line), (suspect.file, suspect.line))
    assert driven.run(options=TraceOptions(5, trace=True, lines=lines)).reached == {lines[1]}


def test_a_copy_does_not_make_the_rows_of_a_loop_writable(drive):
    program = """
    import torch, zoo
    net = torch.nn.Linear(3, 3)
    optimizer = torch.optim.SGD(net.parameters(), 0.1)
    for x in zoo.signals():
        out = net(x).tanh()
        for row in out:
            row *= 2
        out.mean().backward()  # suspect
        optimizer.step()
    """
    with pytest.raises(Rejected, match="on plain torch"):
        drive(program).verify(("tanh()", "tanh().clone()"))


def test_a_needless_forward_through_an_unknown_network_may_advance_its_statistics(drive):
    with pytest.raises(Rejected, match="feeds no backward"):
        drive(GAN).verify(("    loss = -", "    score, _ = judge(fake), judge(real)\n    loss = -"))
