"""Projects that bring their own optimizer."""

import pytest

from tests.end_to_end.samples import program

TRAINING = """
    class Sign(torch.optim.{base}):
        def __init__(self, params):
            super().__init__(params, {settings})

        {guard}
        def step(self, closure=None):
            {rule}

    maker, judge = nn.Linear(4, 4), nn.Sequential(nn.Linear(4, 8), nn.Tanh(), nn.Linear(8, 1))
    makes, judges = Sign(maker.parameters()), Sign(judge.parameters())
    for x in {data}:
        fake = maker(x)
        {early}
        judges.zero_grad()
        (judge(fake.detach()) - judge(x)).mean().backward()
        judges.step()
        {late}
        makes.zero_grad()
        loss.backward()
        makes.step()
"""
BY_HAND = """for p in self.param_groups[0]["params"]:
                {weight}.sub_(0.01 * p.grad.sign())"""
LOSS = "loss = -judge(fake).mean()"


def training(*, guard="@torch.no_grad()", weight="p", is_early=False, data="depot.batches()", **others):
    parts = {"base": "Optimizer", "settings": "{}", "rule": BY_HAND.format(weight=weight), **others}
    text = program(TRAINING, guard=guard, early=LOSS * is_early, late=LOSS * (not is_early), data=data, **parts)
    return text if "depot" in data else text.replace("import depot\n", "")


@pytest.mark.parametrize("parts", [{}, {"base": "SGD", "settings": "0.01", "rule": "return super().step(closure)"}])
def test_its_steps_are_compared_on_stand_ins(fix, parts):
    after, result = fix(training(is_early=True, **parts), unsafe=False)
    assert after.index("judges.step()") < after.index(LOSS)
    assert result.findings[0].evidence == "stand-ins"


@pytest.mark.parametrize(("data", "evidence"), [("depot.batches()", "stand-ins"), ("torch.randn(6, 5, 4)", "program")])
def test_a_step_that_lacks_no_grad(fix, data, evidence):
    after, result = fix(training(guard="", data=data))
    assert "with torch.no_grad():" in after
    assert [(finding.rule, finding.evidence) for finding in result.findings] == [("guard-leaf-write", evidence)]


def test_its_momentum_collects_no_graph_either(fix):
    rule = """for group in self.param_groups:
                for p in group["params"]:
                    momentum = self.state[p].setdefault("momentum", torch.zeros_like(p))
                    momentum.mul_(0.9).add_(p.grad + 0.1 * p)
                    p.sub_(0.01 * momentum)"""
    after, _ = fix(training(guard="", rule=rule, data="torch.randn(6, 5, 4)"))
    assert after.index("no_grad") < after.index("for group")


def test_one_that_writes_through_data_is_left_alone(fix):
    text = training(guard="", weight="p.data")
    assert fix(text)[0] == text


def test_a_rule_that_selects_by_the_weights(fix):
    rule = """for group in self.param_groups:
                for p in group["params"]:
                    size = p.norm()
                    p.sub_(0.01 * p.grad * torch.where(size > 0, size, torch.ones_like(size)))"""
    assert "with torch.no_grad():" in fix(training(guard="", rule=rule))[0]
