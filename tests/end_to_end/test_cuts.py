"""When a gradient may be cut, and what may not take the place of a cut."""

from tests.end_to_end.samples import program


def test_returns_that_keep_a_graph_are_not_cut_as_if_they_were_state(fix):
    text = program("""
        critic = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 1))
        optimizer = torch.optim.SGD(critic.parameters(), 0.1)
        returns = torch.zeros(4, 1)
        for states in torch.randn(6, 4, 4):
            returns[3] = critic(states[3])
            for step in (2, 1, 0):
                returns[step] = 0.9 * returns[step + 1] + 1
            optimizer.zero_grad()
            (critic(states[:3]) - returns[:3]).square().mean().backward()
            optimizer.step()
    """).replace("import depot\n", "")
    after, result = fix(text)
    assert after == text
    assert "`returns` seems to be a target" in result.findings[0].reason


MODELS = """
    class Model:
        def __init__(self):
            self.maker = nn.Sequential(nn.Linear(4, 4), nn.Tanh(), nn.Linear(4, 4))
            self.judge = nn.Linear(4, 1)
            self.makes = torch.optim.SGD(self.maker.parameters(), 0.1)
            self.judges = torch.optim.SGD(self.judge.parameters(), 0.1)

        def update(self, x):
            {plain}

    class Adversarial(Model):
        def update(self, x):
            self.makes.zero_grad()
            made = self.maker(x)
            self.judge(made).mean().backward()
            self.makes.step()
            self.judges.zero_grad()
            self.judge(made{cut}).square().mean().backward()
            self.judges.step()

    model = Adversarial()
    for x in depot.batches():
        model.update(x)
"""


def test_a_method_that_is_overridden_wants_no_gradient(fix):
    plain = "self.makes.zero_grad(); self.maker(x).sum().backward(); self.makes.step()".replace("; ", "\n        ")
    assert fix(program(MODELS, plain=plain, cut=""))[0] == program(MODELS, plain=plain, cut=".detach()")


def test_fakes_are_not_made_anew_where_they_may_not_be_detached(fix):
    text = program(MODELS, plain="self.makes.step()", cut="")
    after, result = fix(text)
    assert after == text
    assert "takes a step in a way that no run has shown" in result.findings[0].reason


def test_a_faint_gradient_that_a_cut_only_weakens_is_still_trained(fix):
    text = program("""
        keep = nn.Parameter(0.9 * torch.eye(4))
        faint, strong = nn.Parameter(torch.ones(4)), nn.Parameter(torch.ones(4))
        optimizer = torch.optim.SGD([keep, faint, strong], 0.01)
        state = torch.zeros(4)
        for _ in range(12):
            state = state @ keep + 4e-7 * faint
            optimizer.zero_grad()
            (state + strong).sum().backward()
            optimizer.step()
    """).replace("import depot\n", "")
    assert "state = state.detach()" in fix(text)[0]
